/* An HSA runtime with a CPU agent and the GPU of kfd.h, against the runtime's own headers. */
#include "test/device/mocks/kfd.h"

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

/* A GPU agent's handle is its location. */
enum { CPU = 1 };
enum { SYSTEM_POOL = 1, COARSE_POOL, FINE_POOL, GROUP_POOL };

#define GIVE(type, ...) (memcpy(value, &(type){__VA_ARGS__}, sizeof(type)), HSA_STATUS_SUCCESS)

static hsa_status_t give_text(void *value, size_t size, const char *text) {
    memset(value, 0, size);
    snprintf(value, size, "%s", text);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_init(void) {
    mock_start();
    if (mock_is("empty"))
        return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    return mock_is("fails") ? HSA_STATUS_ERROR : HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_shut_down(void) {
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_status_string(hsa_status_t status, const char **status_string) {
    *status_string = status ? "mock trouble" : "no error";
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t agent, void *data),
                                void *data) {
    hsa_status_t status = callback((hsa_agent_t){CPU}, data);
    unsigned locations[KFD_MOST_NODES], count = kfd_locations(locations);
    for (unsigned i = 0; !status && i < count; i++)
        status = callback((hsa_agent_t){locations[i]}, data);
    return status;
}

/* Like the real runtime's, the CPU gives zeros where it has nothing to say. */
static hsa_status_t give_number(bool gpu, int attribute, void *value) {
    static const struct {
        int attribute;
        uint32_t number;
    } numbers[] = {
        {HSA_AGENT_INFO_WAVEFRONT_SIZE, 64},
        {HSA_AGENT_INFO_WORKGROUP_MAX_SIZE, 1024},
        {HSA_AGENT_INFO_GRID_MAX_SIZE, UINT32_MAX},
        {HSA_AGENT_INFO_QUEUES_MAX, 128},
        {HSA_AGENT_INFO_QUEUE_MIN_SIZE, 4096},
        {HSA_AGENT_INFO_QUEUE_MAX_SIZE, 131072},
        {HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT, 104},
        {HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY, 1700},
        {HSA_AMD_AGENT_INFO_CACHELINE_SIZE, 256},
        {HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU, 32},
        {HSA_AMD_AGENT_INFO_DOMAIN, 0},
    };
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers && !mock_is("refuse"); i++)
        if (numbers[i].attribute == attribute)
            return GIVE(uint32_t, gpu ? numbers[i].number : 0);
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
    typedef uint16_t three[3];
    bool gpu = agent.handle != CPU;
    switch ((int)attribute) {
    case HSA_AGENT_INFO_NAME:
        return give_text(value, 64, gpu ? "gfx90a" : "Mock CPU       ");
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
        return give_text(value, 64, gpu ? "Mock Instinct" : "");
    case HSA_AGENT_INFO_VENDOR_NAME:
        return give_text(value, 64, gpu ? "AMD" : "CPU");
    case HSA_AMD_AGENT_INFO_UUID:
        return give_text(value, 21, gpu ? "GPU-0123456789abcdef" : "CPU-XX");
    case HSA_AMD_AGENT_INFO_BDFID:
        return GIVE(uint32_t, gpu ? (uint32_t)agent.handle : 0);
    case HSA_AGENT_INFO_DEVICE:
        return GIVE(hsa_device_type_t, gpu ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU);
    case HSA_AGENT_INFO_FEATURE:
        return GIVE(hsa_agent_feature_t, gpu ? HSA_AGENT_FEATURE_KERNEL_DISPATCH : 0);
    case HSA_AGENT_INFO_PROFILE:
        return GIVE(hsa_profile_t, gpu ? HSA_PROFILE_BASE : HSA_PROFILE_FULL);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
        return GIVE(three, 1000, 512, 256);
    case HSA_AGENT_INFO_GRID_MAX_DIM:
        return GIVE(hsa_dim3_t, 4000000000U, 70000, 60000);
    default:
        return give_number(gpu, (int)attribute, value);
    }
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent,
                                    hsa_status_t (*callback)(hsa_isa_t isa, void *data),
                                    void *data) {
    hsa_status_t status = HSA_STATUS_SUCCESS;
    for (uint64_t isa = 1; agent.handle != CPU && !status && isa <= 2; isa++)
        status = callback((hsa_isa_t){isa}, data);
    return status;
}

/* By the header, the name has no NUL. */
hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t attribute, void *value) {
    const char *name = isa.handle == 1 ? mock_name("amdgcn-amd-amdhsa--gfx90a") : "gfx9-generic";
    size_t length = strlen(name);
    if (attribute == HSA_ISA_INFO_NAME_LENGTH)
        return GIVE(uint32_t, (uint32_t)length);
    if (attribute != HSA_ISA_INFO_NAME)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    memcpy(value, name, length); // NOLINT(bugprone-not-null-terminated-result): as specified
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent, hsa_status_t (*callback)(hsa_amd_memory_pool_t memory_pool, void *data),
    void *data) {
    if (agent.handle == CPU)
        return callback((hsa_amd_memory_pool_t){SYSTEM_POOL}, data);
    hsa_status_t status = HSA_STATUS_SUCCESS;
    for (uint64_t pool = COARSE_POOL; !status && pool <= GROUP_POOL; pool++)
        status = callback((hsa_amd_memory_pool_t){pool}, data);
    return status;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t memory_pool,
                                          hsa_amd_memory_pool_info_t attribute, void *value) {
    bool group = memory_pool.handle == GROUP_POOL;
    if (attribute == HSA_AMD_MEMORY_POOL_INFO_SEGMENT)
        return GIVE(hsa_amd_segment_t, group ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    if (attribute == HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS)
        return GIVE(uint32_t, memory_pool.handle == COARSE_POOL
                                  ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED
                                  : HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED);
    if (attribute == HSA_AMD_MEMORY_POOL_INFO_SIZE && !mock_is("refuse"))
        return GIVE(size_t, (size_t)64 << (group ? 10 : 30));
    if (attribute == HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE)
        return GIVE(size_t, (size_t)48 << 30);
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}
