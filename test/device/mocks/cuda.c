/* A CUDA driver with two GPUs of one name, or as "mig" two MIG instances of the first. With
 * -DREAL_HEADER, its symbols, types and constants are those of NVIDIA's own header, which is how
 * the component's declarations are checked. */
#include "test/device/mocks/driver.h"

#ifdef REAL_HEADER
#include <cuda.h>
#undef cuDeviceGetUuid
#else
typedef enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_STUB_LIBRARY = 34,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_NOT_PERMITTED = 800,
    CUDA_ERROR_UNKNOWN = 999
} CUresult;
typedef enum {
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK,
    CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY,
    CU_DEVICE_ATTRIBUTE_WARP_SIZE,
    CU_DEVICE_ATTRIBUTE_CLOCK_RATE = 13,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_INTEGRATED = 18,
    CU_DEVICE_ATTRIBUTE_ECC_ENABLED = 32,
    CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE = 36,
    CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
    CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
} CUdevice_attribute;
typedef int CUdevice;
typedef struct {
    char bytes[16];
} CUuuid;
#define cuDeviceTotalMem cuDeviceTotalMem_v2
#endif

/* As with the real driver, once a process has initialised it, its forked children cannot use it. */
static pid_t starter;
static int visible[2], visible_count;

CUresult cuInit(unsigned int Flags) {
    mock_start();
    if (starter && starter != getpid())
        return CUDA_ERROR_NOT_INITIALIZED;
    starter = getpid();
    if (Flags || mock_is("fails"))
        return CUDA_ERROR_UNKNOWN;
    if (mock_is("denied"))
        return CUDA_ERROR_NOT_PERMITTED;
    if (mock_is("stub"))
        return CUDA_ERROR_STUB_LIBRARY;

    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    visible_count = 0;
    for (list = list ? list : "0,1"; *list && visible_count < 2; list++)
        if (*list == '0' || *list == '1')
            visible[visible_count++] = *list - '0';
    return visible_count && !mock_is("empty") ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
    *pStr = error ? "mock trouble" : "no error";
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion) {
    *driverVersion = 12040;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = visible_count;
    return starter ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = visible[ordinal];
    return mock_is("partly") && ordinal == 0 ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    (void)dev;
    snprintf(name, (size_t)len, "%s",
             mock_name(mock_is("mig") ? "Mock GPU MIG 3g.40gb" : "Mock GPU"));
    return CUDA_SUCCESS;
}

static CUresult give_uuid(CUuuid *uuid, int first_byte) {
    for (int i = 0; i < 16; i++)
        uuid->bytes[i] = (char)(first_byte + i);
    return CUDA_SUCCESS;
}

/* For a MIG instance this gives its GPU's. */
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev) {
    return give_uuid(uuid, mock_is("mig") ? 0x10 : 0x10 * (dev + 1));
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev) {
    return give_uuid(uuid, 0x10 * (dev + (mock_is("mig") ? 8 : 1)));
}

/* The GPUs' addresses differ in their domain alone. A MIG instance has its GPU's. */
CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev) {
    snprintf(pciBusId, (size_t)len, "%04X:3B:00.0", dev == 0 || mock_is("mig") ? 1U : 0U);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
    *bytes = (size_t)(dev || mock_is("mig") ? 40 : 80) << 30;
    return mock_is("refuse") ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    static const int values[] = {[CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
                                 [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1000,
                                 [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 512,
                                 [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
                                 [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT_MAX,
                                 [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
                                 [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65534,
                                 [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 49152,
                                 [CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY] = 65536,
                                 [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
                                 [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1980000,
                                 [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
                                 [CU_DEVICE_ATTRIBUTE_ECC_ENABLED] = 1,
                                 [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 2619000,
                                 [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
                                 [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 50 << 20,
                                 [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
                                 [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
                                 [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = 6};
    (void)dev;
    *pi = (size_t)attrib < sizeof values / sizeof *values ? values[attrib] : 0;
    bool known = *pi || attrib == CU_DEVICE_ATTRIBUTE_INTEGRATED;
    return known && !mock_is("refuse") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
