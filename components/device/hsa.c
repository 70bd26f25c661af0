/* HSA agents, such as AMD's GPUs, through the ROCm runtime. */
#include "components/device/common.h"

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#define RUNTIME "libhsa-runtime64.so.1"
#define PARAMS(P)                                                        \
    OPAL_DEVICE_KINDS(P, "cpu,gpu,accelerator")                          \
    P(path, library, RUNTIME, 6,                                         \
      "The runtime's library: a path, or a name for the dynamic linker") \
    P(path, device_file, "/dev/kfd", 9,                                  \
      "The file that tells whether a runtime that fails has no device, or no access to it")
typedef OPAL_CONFIG(PARAMS) config;

/* clang-format off */
#define CORE_CALLS(F)                                                                        \
    F(hsa_init) F(hsa_shut_down) F(hsa_status_string) F(hsa_iterate_agents)                  \
    F(hsa_agent_get_info) F(hsa_agent_iterate_isas) F(hsa_isa_get_info_alt)
/* Another vendor's runtime lacks these. */
#define AMD_CALLS(F) F(hsa_amd_agent_iterate_memory_pools) F(hsa_amd_memory_pool_get_info)
/* clang-format on */

typedef struct hsa_api {
    CORE_CALLS(VENDOR_MEMBER)
    AMD_CALLS(VENDOR_MEMBER)
} hsa_api;

typedef struct walk {
    hsa_api api;
    opal_device_report *report;
    opal__arena arena;
    uint64_t agents;

    /* The agent being reported. */
    hsa_agent_t agent;
    const char *isas;
    unsigned pools;
    uint64_t memory, largest_allocation, local_memory; /* 0 until a pool reports it */
} walk;

/* Attributes that are a uint32_t. */
static const struct field {
    const char *name;
    int attribute;
    bool of_kernels; /* undefined for an agent that runs none */
} fields[] = {
    {"compute_units", HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT, false},
    {"clock_mhz", HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY, false},
    {"cache_line_bytes", HSA_AMD_AGENT_INFO_CACHELINE_SIZE, false},
    {"max_queues", HSA_AGENT_INFO_QUEUES_MAX, false},
    {"min_queue_size", HSA_AGENT_INFO_QUEUE_MIN_SIZE, false},
    {"max_queue_size", HSA_AGENT_INFO_QUEUE_MAX_SIZE, false},
    {"wavefront_size", HSA_AGENT_INFO_WAVEFRONT_SIZE, true},
    {"max_wavefronts_per_unit", HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU, true},
    {"max_work_group_size", HSA_AGENT_INFO_WORKGROUP_MAX_SIZE, true},
    {"max_grid_size", HSA_AGENT_INFO_GRID_MAX_SIZE, true},
};

static opal_status load(const char *library, hsa_api *api) {
    void *handle;
    opal_status status = load_vendor(
        library, strcmp(library, RUNTIME) ? "device_hsa_library" : NULL, RTLD_LAZY, &handle);
    if (status)
        return status;
    CORE_CALLS(VENDOR_BIND)
#define BIND_IF_THERE(name) find_function(handle, #name, (void *)&api->name);
    AMD_CALLS(BIND_IF_THERE)
    return OPAL_OK;
}

static bool ask(const walk *self, int attribute, void *value) {
    return self->api.hsa_agent_get_info(self->agent, (hsa_agent_info_t)attribute, value) ==
           HSA_STATUS_SUCCESS;
}

/* Returns an agent's string attribute, which has at most 64 bytes, or NULL if it has none. */
static const char *ask_text(walk *self, int attribute) {
    char *text = opal__arena_alloc(&self->arena, 64 + 1);
    return text && ask(self, attribute, text) && *text ? text : NULL;
}

static hsa_status_t add_isa(hsa_isa_t isa, void *arg) {
    walk *self = arg;
    uint32_t length = 0;
    if (self->api.hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME_LENGTH, &length) ||
        length > OPAL_INVENTORY_LIMIT)
        return HSA_STATUS_ERROR;
    char *name = opal__arena_alloc(&self->arena, (size_t)length + 1);
    if (!name || self->api.hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME, name))
        return HSA_STATUS_ERROR;
    self->isas =
        opal__arena_printf(&self->arena, "%s%s%s", self->isas, *self->isas ? " " : "", name);
    return self->isas ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR;
}

/* The name of an attribute of the current memory pool. */
typedef struct pool_key {
    char text[48];
} pool_key;

static pool_key key(const walk *self, const char *what) {
    pool_key name;
    snprintf(name.text, sizeof name.text, "pool_%u_%s", self->pools, what);
    return name;
}

/* The size, or 0 if it is unknown. */
static size_t report_pool_size(walk *self, hsa_amd_memory_pool_t pool, const char *what,
                               hsa_amd_memory_pool_info_t attribute) {
    size_t size = 0;
    bool known = !self->api.hsa_amd_memory_pool_get_info(pool, attribute, &size);
    opal_device_report_number(self->report, key(self, what).text, known, size);
    return known ? size : 0;
}

static hsa_status_t add_pool(hsa_amd_memory_pool_t pool, void *arg) {
    static const char *const segments[] = {[HSA_AMD_SEGMENT_GLOBAL] = "global",
                                           [HSA_AMD_SEGMENT_READONLY] = "readonly",
                                           [HSA_AMD_SEGMENT_PRIVATE] = "private",
                                           [HSA_AMD_SEGMENT_GROUP] = "group"};
    walk *self = arg;
    hsa_amd_segment_t segment = HSA_AMD_SEGMENT_PRIVATE;
    bool known =
        !self->api.hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment) &&
        (size_t)segment < OPAL_COUNT(segments);
    opal_device_report_text(self->report, key(self, "segment").text,
                            known ? segments[segment] : NULL);
    size_t size = report_pool_size(self, pool, "bytes", HSA_AMD_MEMORY_POOL_INFO_SIZE);

    if (known && segment == HSA_AMD_SEGMENT_GROUP)
        self->local_memory = size;
    if (known && segment == HSA_AMD_SEGMENT_GLOBAL) {
        uint32_t flags = 0;
        known = !self->api.hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS,
                                                        &flags);
        opal_device_report_flag(self->report, key(self, "fine_grained").text, known,
                                flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED);
        size_t largest = report_pool_size(self, pool, "max_allocation_bytes",
                                          HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE);
        /* The global pools are ways to reach the same memory, so they are not added up. */
        if (size > self->memory)
            self->memory = size;
        if (largest > self->largest_allocation)
            self->largest_allocation = largest;
    }
    self->pools++;
    return HSA_STATUS_SUCCESS;
}

static void report_memory(walk *self) {
    self->pools = 0;
    self->memory = self->largest_allocation = self->local_memory = 0;
    bool known = self->api.hsa_amd_agent_iterate_memory_pools &&
                 self->api.hsa_amd_memory_pool_get_info &&
                 !self->api.hsa_amd_agent_iterate_memory_pools(self->agent, add_pool, self);
    opal_device_report_number(self->report, "pools", known, self->pools);
    opal_device_report_number(self->report, "memory_bytes", self->memory != 0, self->memory);
    opal_device_report_number(self->report, "max_allocation_bytes", self->largest_allocation != 0,
                              self->largest_allocation);
    opal_device_report_number(self->report, "local_memory_bytes", self->local_memory != 0,
                              self->local_memory);
}

static void report_limits(walk *self) {
    hsa_agent_feature_t features;
    bool runs_kernels = !ask(self, HSA_AGENT_INFO_FEATURE, &features) ||
                        features & HSA_AGENT_FEATURE_KERNEL_DISPATCH;
    for (const struct field *one = fields; one < fields + OPAL_COUNT(fields); one++) {
        uint32_t value = 0;
        bool known = (runs_kernels || !one->of_kernels) && ask(self, one->attribute, &value);
        opal_device_report_number(self->report, one->name, known, value);
    }

    uint16_t group[3];
    bool known = runs_kernels && ask(self, HSA_AGENT_INFO_WORKGROUP_MAX_DIM, group);
    report_dimensions(self->report, "max_work_group",
                      known ? (uint64_t[]){group[0], group[1], group[2]} : NULL);
    hsa_dim3_t grid;
    known = runs_kernels && ask(self, HSA_AGENT_INFO_GRID_MAX_DIM, &grid);
    report_dimensions(self->report, "max_grid",
                      known ? (uint64_t[]){grid.x, grid.y, grid.z} : NULL);
}

static void report_identity(walk *self, unsigned kind) {
    /* An agent that has no UUID says GPU-XX, and a CPU gives zeros for its address. */
    const char *uuid = ask_text(self, HSA_AMD_AGENT_INFO_UUID);
    opal_device_report_text(self->report, "uuid", uuid && !strstr(uuid, "-XX") ? uuid : NULL);

    uint32_t domain = 0, place = 0;
    bool known = kind != OPAL_DEVICE_CPU && ask(self, HSA_AMD_AGENT_INFO_DOMAIN, &domain) &&
                 ask(self, HSA_AMD_AGENT_INFO_BDFID, &place);
    pci_address address = {domain, place >> 8 & 0xff, place >> 3 & 0x1f, place & 7};
    report_pci(self->report, "pci_address", NULL); /* derived later from pci_location */
    report_pci(self->report, "pci_location", known ? &address : NULL);
}

static void report_names(walk *self) {
    const char *agent = ask_text(self, HSA_AGENT_INFO_NAME);
    const char *product = ask_text(self, HSA_AMD_AGENT_INFO_PRODUCT_NAME);
    opal_device_report_text(self->report, "name", product ? product : agent);
    opal_device_report_text(self->report, "agent_name", agent);
    opal_device_report_text(self->report, "vendor", ask_text(self, HSA_AGENT_INFO_VENDOR_NAME));

    hsa_profile_t profile = HSA_PROFILE_BASE;
    bool known = ask(self, HSA_AGENT_INFO_PROFILE, &profile);
    const char *name = profile == HSA_PROFILE_FULL ? "full" : "base";
    opal_device_report_text(self->report, "profile", known ? name : NULL);

    self->isas = "";
    known = !self->api.hsa_agent_iterate_isas(self->agent, add_isa, self);
    opal_device_report_text(self->report, "isa", known ? self->isas : NULL);
}

static hsa_status_t add_agent(hsa_agent_t agent, void *arg) {
    walk *self = arg;
    self->agent = agent;
    hsa_device_type_t type;
    unsigned kind = OPAL_DEVICE_ACCELERATOR;
    if (ask(self, HSA_AGENT_INFO_DEVICE, &type) && type <= HSA_DEVICE_TYPE_GPU)
        kind = type == HSA_DEVICE_TYPE_CPU ? OPAL_DEVICE_CPU : OPAL_DEVICE_GPU;

    opal_device_report_add(self->report, kind, OPAL_DEVICE_NO_PARENT);
    report_names(self);
    report_limits(self);
    report_memory(self);
    report_identity(self, kind);
    opal_device_report_number(self->report, "index", true, self->agents++);
    return HSA_STATUS_SUCCESS;
}

/* The runtime reports "out of resources" for any failure to open its device file. */
static opal_status explain(const hsa_api *api, const config *settings, hsa_status_t error) {
    if (error == HSA_STATUS_ERROR_OUT_OF_RESOURCES && is_forbidden(settings->device_file))
        return NO_PERMISSION("%s may not open %s; join the group that owns it", settings->library,
                             settings->device_file);
    if (error == HSA_STATUS_ERROR_OUT_OF_RESOURCES && access(settings->device_file, F_OK) != 0)
        return NO_DEVICE("%s does not exist", settings->device_file);

    const char *text = NULL;
    if (api->hsa_status_string(error, &text) || !text)
        text = "unknown";
    return BROKEN_DRIVER("%s fails with HSA error %#x (%s); see what rocminfo says",
                         settings->library, (unsigned)error, text);
}

static opal_status probe(opal_module *module, const opal_device_request *request,
                         opal_device_report *report) {
    (void)request;
    const config *settings = module->component->config;
    walk self = {.report = report};
    opal_status status = load(settings->library, &self.api);
    if (status)
        return status;
    hsa_status_t error = self.api.hsa_init();
    if (error)
        return explain(&self.api, settings, error);

    error = self.api.hsa_iterate_agents(add_agent, &self);
    if (error)
        status = explain(&self.api, settings, error);
    else if (self.arena.exhausted)
        status = OPAL_FAIL_MEMORY();
    self.api.hsa_shut_down();
    opal__arena_free(&self.arena);
    return status;
}

static opal_status init(opal_component *self) {
    static const opal_device_ops ops = {.probe = probe, .starts_slowly = true};
    const config *settings = self->config;
    return add_vendor_module(self, settings->library, &ops);
}

OPAL_COMPONENT(device, hsa, OPAL_DEVICE_ABI, OPAL_LIBRARY_VERSION, 30, OPAL_THREAD_SAFE,
               "HSA agents such as AMD GPUs, from the ROCm runtime", PARAMS, .init = init);
