/* What the parts of the opencl component share. */
#ifndef OPAL_DEVICE_OPENCL_H
#define OPAL_DEVICE_OPENCL_H

#include "components/device/common.h"

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>

/* The ICD loader's functions; all are of OpenCL 1.0. */
/* clang-format off */
#define OPENCL_CALLS(F)                                                                     \
    F(clGetPlatformIDs) F(clGetPlatformInfo) F(clGetDeviceIDs) F(clGetDeviceInfo)           \
    F(clCreateContext) F(clCreateCommandQueue) F(clCreateBuffer) F(clCreateKernel)          \
    F(clCreateProgramWithSource) F(clBuildProgram) F(clGetProgramBuildInfo)                 \
    F(clSetKernelArg) F(clEnqueueWriteBuffer) F(clEnqueueNDRangeKernel)                     \
    F(clEnqueueReadBuffer) F(clReleaseMemObject) F(clReleaseKernel) F(clReleaseProgram)     \
    F(clReleaseCommandQueue) F(clReleaseContext)
/* clang-format on */

typedef struct opal__opencl {
    OPENCL_CALLS(VENDOR_MEMBER)
} opal__opencl;

#define USUAL_LOADER "libOpenCL.so.1"
#define VENDORS "OCL_ICD_VENDORS"
#define VENDOR_PATH "OPENCL_VENDOR_PATH"
#define FILENAMES "OCL_ICD_FILENAMES"

/* An ICD loader: ocl-icd, or Khronos' or one derived from it, such as the CUDA toolkit's. */
typedef struct opal__icd_loader {
    const char *file;
    const char *folder; /* the default directory of .icd files */
    bool is_ocl_icd;
    bool enters_subfolders;
    bool needs_slash;                              /* it adds no slash after the directory */
    const char *vendors, *vendor_path, *filenames; /* NULL unless set, and known to the loader */
} opal__icd_loader;

/* Returns the file that the host has loaded, or would load, under this name; or NULL. */
const char *opal__opencl_find_library(opal__arena *arena, const char *library);

/* A file's bytes and a NUL, which the caller frees; or NULL. */
char *opal__opencl_read_file(const char *file, size_t *length);

/* Finds the ICD loader and works out its rules for finding drivers, without running its code. */
opal_status opal__opencl_inspect_loader(opal__arena *arena, const char *library,
                                        opal__icd_loader *loader);

/* An installable client driver. */
typedef struct opal__icd {
    struct opal__icd *next;
    const char *name;    /* its .icd file, or its library if it has none */
    const char *library; /* NULL if the .icd file is unusable */
    const char *setting; /* the variable that names the library, or NULL */
    const char *problem; /* why the .icd file is unusable */
    opal_status status;  /* the status for `problem` */
} opal__icd;

/* Lists the drivers that the loader would open, by name, and loads none. */
opal_status opal__opencl_list_drivers(opal__arena *arena, const opal__icd_loader *loader,
                                      opal__icd **drivers);

/* Reports a device's attributes, and those of its platform. False if memory ran out. */
bool opal__opencl_describe(const opal__opencl *api, cl_platform_id platform, cl_device_id device,
                           opal_device_report *report);

/* Runs a kernel on the device and checks what it computed. */
opal_status opal__opencl_test(const opal__opencl *api, cl_platform_id platform,
                              cl_device_id device);

/* The text of <opal/reent.h>, which the build generates. */
extern const unsigned char opal__reent_source[];

#endif
