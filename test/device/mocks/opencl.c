/* An installable OpenCL driver, against Khronos' headers. Its first device is the CUDA mock's first
 * GPU, described as by NVIDIA's driver. The GPU of kfd.h follows, as ROCm's describes it. They
 * refuse most queries, and a kernel that they run does nothing. */
#include "test/device/mocks/kfd.h"

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-function-size): OpenCL dictates the signatures */

/* Every object starts with the dispatch table. */
static cl_icd_dispatch dispatch;
static struct object {
    cl_icd_dispatch *dispatch;
    unsigned location; /* of an AMD GPU */
} platforms[2] = {{&dispatch}, {&dispatch}}, devices[1 + KFD_MOST_NODES], anything = {&dispatch};

static cl_int give(const void *answer, size_t length, size_t size, void *value, size_t *needed) {
    if (value && size < length)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, answer, length);
    if (needed)
        *needed = length;
    return CL_SUCCESS;
}

#define GIVE(type, ...) give(&(type){__VA_ARGS__}, sizeof(type), size, value, needed)
#define GIVE_TEXT(text) give(text, strlen(text) + 1, size, value, needed)

static cl_int list_platforms(cl_uint room, cl_platform_id *ids, cl_uint *count) {
    mock_start();
    if (mock_is("fails"))
        return CL_OUT_OF_RESOURCES;
    cl_uint ours = mock_is("partly") ? 2 : 1;
    for (cl_uint i = 0; i < ours && i < room; i++)
        ids[i] = (cl_platform_id)&platforms[i];
    if (count)
        *count = ours;
    return CL_SUCCESS;
}

static cl_int describe_platform(cl_platform_id platform, cl_platform_info query, size_t size,
                                void *value, size_t *needed) {
    if (query == CL_PLATFORM_EXTENSIONS)
        return GIVE_TEXT(mock_is("foreign") ? "" : "cl_khr_icd");
    if (query == CL_PLATFORM_NAME) {
        const char *name = mock_base_name();
        char stem[NAME_MAX];
        snprintf(stem, sizeof stem, "%.*s", (int)strcspn(name, "."), name);
        return GIVE_TEXT(stem);
    }
    return GIVE_TEXT(query == CL_PLATFORM_VERSION ? "OpenCL 1.2 Mock" : "Mock");
}

static cl_int list_devices(cl_platform_id platform, cl_device_type type, cl_uint room,
                           cl_device_id *ids, cl_uint *count) {
    if (platform != (cl_platform_id)platforms)
        return CL_OUT_OF_HOST_MEMORY;
    if (mock_is("empty") || !(type & CL_DEVICE_TYPE_GPU))
        return CL_DEVICE_NOT_FOUND;
    unsigned locations[1 + KFD_MOST_NODES] = {0}, ours = 1 + kfd_locations(locations + 1);
    for (cl_uint i = 0; i < ours && i < room; i++) {
        devices[i] = (struct object){&dispatch, locations[i]};
        ids[i] = (cl_device_id)&devices[i];
    }
    if (count)
        *count = ours;
    return CL_SUCCESS;
}

static cl_int identify_nvidia(cl_device_info query, size_t size, void *value, size_t *needed) {
    typedef cl_uchar uuid[CL_UUID_SIZE_KHR];
    switch (query) {
    case CL_DEVICE_VENDOR_ID:
        return GIVE(cl_uint, 0x10de);
    case CL_DEVICE_EXTENSIONS:
        return GIVE_TEXT("cl_khr_fp64 cl_khr_device_uuid cl_khr_pci_bus_info");
    case CL_DEVICE_UUID_KHR:
        return GIVE(uuid, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
    case CL_DEVICE_PCI_BUS_INFO_KHR:
        return GIVE(cl_device_pci_bus_info_khr, 1, 0x3b, 0, 0);
    default:
        return CL_INVALID_VALUE;
    }
}

/* The bus is a signed char, and there is no domain. */
static cl_int identify_amd(unsigned location, cl_device_info query, size_t size, void *value,
                           size_t *needed) {
    switch (query) {
    case CL_DEVICE_VENDOR_ID:
        return GIVE(cl_uint, 0x1002);
    case CL_DEVICE_EXTENSIONS:
        return GIVE_TEXT("cl_amd_device_attribute_query ");
    case CL_DEVICE_BOARD_NAME_AMD:
        return GIVE_TEXT("Mock Instinct");
    case CL_DEVICE_TOPOLOGY_AMD:
        return GIVE(cl_device_topology_amd, .pcie = {.type = CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD,
                                                     .bus = (cl_char)(location >> 8),
                                                     .device = (cl_char)(location >> 3 & 0x1f),
                                                     .function = (cl_char)(location & 7)});
    default:
        return CL_INVALID_VALUE;
    }
}

static cl_int describe_device(cl_device_id device, cl_device_info query, size_t size, void *value,
                              size_t *needed) {
    unsigned location = ((struct object *)device)->location;
    switch (query) {
    case CL_DEVICE_NAME:
        if (mock_is("odd"))
            return GIVE_TEXT("Mock: \"\xff\"\n\033[2J");
        return GIVE_TEXT(mock_name(location ? "gfx90a:sramecc+:xnack-" : "Mock GPU"));
    case CL_DEVICE_TYPE:
        return GIVE(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_MAX_COMPUTE_UNITS:
        return GIVE(cl_uint, 7);
    case CL_DEVICE_GLOBAL_MEM_CACHE_SIZE:
        return GIVE(cl_ulong, 0);
    default:
        if (query == CL_DEVICE_EXTENSIONS && mock_is("plain"))
            return GIVE_TEXT("");
        return location ? identify_amd(location, query, size, value, needed)
                        : identify_nvidia(query, size, value, needed);
    }
}

#ifdef MOCK_LAZY
/* Nothing defines it, as a driver may refer to a library that it needs only for OpenGL. */
void mock_unbound(void);
void mock_never_called(void) {
    mock_unbound();
}
#endif

static cl_context create_context(const cl_context_properties *properties, cl_uint count,
                                 const cl_device_id *ids,
                                 void (*notify)(const char *, const void *, size_t, void *),
                                 void *arg, cl_int *error) {
    if (mock_is("fragile") && *ids == (cl_device_id)devices)
        abort();
    if (mock_is("stuck"))
        mock_hang();
    return (cl_context)&anything;
}

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     cl_command_queue_properties properties, cl_int *error) {
    return (cl_command_queue)&anything;
}

static cl_program create_program(cl_context context, cl_uint count, const char **texts,
                                 const size_t *lengths, cl_int *error) {
    return (cl_program)&anything;
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *ids, const char *options,
                    void (*notify)(cl_program, void *), void *arg) {
    return mock_is("illiterate") ? CL_BUILD_PROGRAM_FAILURE : CL_SUCCESS;
}

static cl_int describe_build(cl_program program, cl_device_id device, cl_program_build_info query,
                             size_t size, void *value, size_t *needed) {
    return GIVE_TEXT("mock build log");
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *error) {
    return (cl_kernel)&anything;
}

typedef struct buffer {
    struct object object;
    char bytes[];
} buffer;

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *initial,
                            cl_int *error) {
    buffer *made = calloc(1, sizeof *made + size);
    if (made)
        made->object = anything;
    return (cl_mem)made;
}

static cl_int write_buffer(cl_command_queue queue, cl_mem memory, cl_bool wait, size_t offset,
                           size_t size, const void *from, cl_uint count, const cl_event *events,
                           cl_event *event) {
    memcpy(((buffer *)memory)->bytes + offset, from, size);
    return CL_SUCCESS;
}

static cl_int read_buffer(cl_command_queue queue, cl_mem memory, cl_bool wait, size_t offset,
                          size_t size, void *to, cl_uint count, const cl_event *events,
                          cl_event *event) {
    memcpy(to, ((buffer *)memory)->bytes + offset, size);
    return CL_SUCCESS;
}

static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    return CL_SUCCESS;
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                     const size_t *offset, const size_t *grid, const size_t *group, cl_uint count,
                     const cl_event *events, cl_event *event) {
    return CL_SUCCESS;
}

static cl_int release_buffer(cl_mem memory) {
    free(memory);
    return CL_SUCCESS;
}

#define RELEASE(name, type)           \
    static cl_int name(type object) { \
        return CL_SUCCESS;            \
    }
RELEASE(release_kernel, cl_kernel)
RELEASE(release_program, cl_program)
RELEASE(release_queue, cl_command_queue)
RELEASE(release_context, cl_context)

static cl_icd_dispatch dispatch = {.clGetPlatformInfo = describe_platform,
                                   .clGetDeviceIDs = list_devices,
                                   .clGetDeviceInfo = describe_device,
                                   .clCreateContext = create_context,
                                   .clCreateCommandQueue = create_queue,
                                   .clCreateProgramWithSource = create_program,
                                   .clBuildProgram = build,
                                   .clGetProgramBuildInfo = describe_build,
                                   .clCreateKernel = create_kernel,
                                   .clCreateBuffer = create_buffer,
                                   .clEnqueueWriteBuffer = write_buffer,
                                   .clEnqueueReadBuffer = read_buffer,
                                   .clSetKernelArg = set_argument,
                                   .clEnqueueNDRangeKernel = launch,
                                   .clReleaseMemObject = release_buffer,
                                   .clReleaseKernel = release_kernel,
                                   .clReleaseProgram = release_program,
                                   .clReleaseCommandQueue = release_queue,
                                   .clReleaseContext = release_context};

void *clGetExtensionFunctionAddress(const char *func_name) {
    if (strcmp(func_name, "clIcdGetPlatformIDsKHR") == 0)
        return (void *)list_platforms;
    return strcmp(func_name, "clGetPlatformInfo") == 0 ? (void *)describe_platform : NULL;
}

/* NOLINTEND(misc-unused-parameters,readability-function-size) */
