/* <opal/reent.h> in real kernels: on POCL, and on Oclgrind, which also looks for races and for
 * accesses outside the buffers. */
#include "test/device/reent_cases.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <stdio.h>
#include <stdlib.h>

#define POCL "Portable Computing Language"
#define ASSERT_CL(call) ck_assert_int_eq(call, CL_SUCCESS)

typedef struct runner {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    cl_program program;
    cl_kernel kernel;
} runner;

static bool find_device(const char *platform_name, cl_device_id *device) {
    cl_platform_id platforms[16];
    cl_uint count = 0;
    clGetPlatformIDs(16, platforms, &count);
    for (cl_uint i = 0; i < count && i < 16; i++) {
        char name[256] = "";
        clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
        if (strcmp(name, platform_name) == 0)
            return clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, device, NULL) == CL_SUCCESS;
    }
    return false;
}

static bool find_usable(const char *platform, cl_device_id *device) {
    const char *sanitizer = getenv("SANITIZER");
    if (sanitizer && *sanitizer)
        test_skip(platform, "its own leaks and threads trip the sanitizers");
    else if (!find_device(platform, device))
        test_skip(platform, "this OpenCL platform is not installed");
    else
        return true;
    return false;
}

static void build(runner *r) {
    cl_int error;
    r->context = clCreateContext(NULL, 1, &r->device, NULL, NULL, &error);
    ASSERT_CL(error);
    r->queue = clCreateCommandQueue(r->context, r->device, 0, &error);
    ASSERT_CL(error);
    const char *source = "#include <test/device/reent_kernel.h>\n";
    r->program = clCreateProgramWithSource(r->context, 1, &source, NULL, &error);
    ASSERT_CL(error);

    char options[2048], log[3000] = "";
    snprintf(options, sizeof options, "-Werror -I%s/include -I%s", getenv("PREFIX"),
             getenv("SOURCE"));
    error = clBuildProgram(r->program, 1, &r->device, options, NULL, NULL);
    clGetProgramBuildInfo(r->program, r->device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    ck_assert_msg(error == CL_SUCCESS, "the kernel does not build: %s", log);
    r->kernel = clCreateKernel(r->program, "test_kernel", &error);
    ASSERT_CL(error);
}

static cl_mem upload(const runner *r, cl_uint argument, void *bytes, size_t size) {
    cl_int error;
    cl_mem buffer = clCreateBuffer(r->context, CL_MEM_COPY_HOST_PTR, size, bytes, &error);
    ASSERT_CL(error);
    ASSERT_CL(clSetKernelArg(r->kernel, argument, sizeof(cl_mem), &buffer));
    return buffer;
}

static void download(const runner *r, cl_mem buffer, void *bytes, size_t size) {
    ASSERT_CL(clEnqueueReadBuffer(r->queue, buffer, CL_TRUE, 0, size, bytes, 0, NULL, NULL));
    ASSERT_CL(clReleaseMemObject(buffer));
}

static void launch_kernel(void *arg, const test_launch *launch) {
    const runner *r = arg;
    cl_mem scratch = upload(r, 0, launch->scratch, launch->scratch_size);
    cl_mem results = upload(r, 1, launch->results, launch->results_size);
    ASSERT_CL(clSetKernelArg(r->kernel, 2, sizeof launch->culprit, &launch->culprit));
    ASSERT_CL(clSetKernelArg(r->kernel, 3, sizeof launch->deed, &launch->deed));
    static const size_t offset[] = {1000, 7, 3}, group[] = {2, 2, 2};
    ASSERT_CL(clEnqueueNDRangeKernel(r->queue, r->kernel, launch->dimensions, offset, launch->grid,
                                     group, 0, NULL, NULL));
    download(r, scratch, launch->scratch, launch->scratch_size);
    download(r, results, launch->results, launch->results_size);
}

static bool run_on(const char *platform) {
    runner r;
    if (!find_usable(platform, &r.device))
        return false;
    build(&r);
    test_reent_cases(launch_kernel, &r);
    clReleaseKernel(r.kernel);
    clReleaseProgram(r.program);
    clReleaseCommandQueue(r.queue);
    clReleaseContext(r.context);
    return true;
}

START_TEST(kernels_run_on_pocl) {
    setenv("POCL_CACHE_DIR", test_folder(), 1);
    run_on(POCL);
}
END_TEST

START_TEST(kernels_run_on_oclgrind_with_no_complaint) {
    char path[600], complaints[2000] = "";
    snprintf(path, sizeof path, "%s/oclgrind.log", test_folder());
    setenv("OCL_ICD_VENDORS", "/usr/lib/oclgrind/liboclgrind-rt-icd.so", 1);
    setenv("OCLGRIND_DATA_RACES", "1", 1);
    setenv("OCLGRIND_LOG", path, 1);
    if (!run_on("Oclgrind"))
        return;
    ck_assert_msg(test_read(complaints, sizeof complaints - 1, "%s", path) == 0, "%s", complaints);
}
END_TEST

START_TEST(the_inventory_sizes_a_buffer_as_the_driver_would) {
    setenv("POCL_CACHE_DIR", test_folder(), 1);
    /* POCL's limits otherwise follow the memory that is free at the moment. */
    setenv("POCL_MEMORY_LIMIT", "1", 1);
    cl_device_id id;
    if (!find_usable(POCL, &id))
        return;
    cl_uint units;
    size_t group;
    cl_ulong most;
    ASSERT_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL));
    ASSERT_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof group, &group, NULL));
    ASSERT_CL(clGetDeviceInfo(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof most, &most, NULL));

    opal_context *context = TEST_CONTEXT("device", "opencl");
    opal_inventory *inventory;
    ASSERT_OK(opal_inventory_discover(context, NULL, &inventory));
    opal_reent_options options = {.size = sizeof options};
    do {
        options.device = opal_inventory_next(inventory, options.device, OPAL_DEVICE_COMPUTE, NULL);
        ck_assert_ptr_nonnull(options.device);
    } while (strcmp(opal_device_text(options.device, "platform_name"), POCL) != 0);

    opal_reent_header header;
    ASSERT_OK(opal_reent_plan(&options, &header));
    ck_assert_uint_eq(header.items, units * group);
    options.stack_size = most / 10;
    ASSERT_OK(opal_reent_plan(&options, &header));
    ck_assert_uint_eq(header.items, 9);
    options.max_bytes = most / 2;
    ASSERT_OK(opal_reent_plan(&options, &header));
    ck_assert_uint_eq(header.items, 4);
    options.max_bytes = 2 * most;
    options.items = 10;
    ASSERT_STATUS(opal_reent_plan(&options, &header), OPAL_ERR_NO_SPACE);
    opal_inventory_destroy(inventory);
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("reent_opencl");
    TCase *group = test_group(suite, "kernels");
    tcase_add_test(group, kernels_run_on_pocl);
    tcase_add_test(group, kernels_run_on_oclgrind_with_no_complaint);
    tcase_add_test(group, the_inventory_sizes_a_buffer_as_the_driver_would);
    return suite;
}
