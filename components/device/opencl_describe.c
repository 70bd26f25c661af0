/* The attributes of an OpenCL device and its platform. */
#include "components/device/opencl.h"
#include "opal/util/words.h"

/* What a query gives: a text, cl_uint, size_t, cl_ulong, cl_bool or cl_device_fp_config. */
typedef enum form { TEXT, UINT, SIZE, ULONG, BOOLEAN, FLOATS } form;

typedef struct field {
    const char *name;
    cl_uint query;
    form form;
} field;

static const field platform_fields[] = {
    {"platform_name", CL_PLATFORM_NAME, TEXT},
    {"platform_vendor", CL_PLATFORM_VENDOR, TEXT},
    {"platform_version", CL_PLATFORM_VERSION, TEXT},
    {"platform_profile", CL_PLATFORM_PROFILE, TEXT},
    {"platform_extensions", CL_PLATFORM_EXTENSIONS, TEXT},
};

static const field device_fields[] = {
    {"name", CL_DEVICE_NAME, TEXT},
    {"vendor", CL_DEVICE_VENDOR, TEXT},
    {"vendor_id", CL_DEVICE_VENDOR_ID, UINT},
    {"version", CL_DEVICE_VERSION, TEXT},
    {"driver_version", CL_DRIVER_VERSION, TEXT},
    {"opencl_c_version", CL_DEVICE_OPENCL_C_VERSION, TEXT},
    {"profile", CL_DEVICE_PROFILE, TEXT},
    {"extensions", CL_DEVICE_EXTENSIONS, TEXT},
    {"available", CL_DEVICE_AVAILABLE, BOOLEAN},
    {"compiler_available", CL_DEVICE_COMPILER_AVAILABLE, BOOLEAN},
    {"compute_units", CL_DEVICE_MAX_COMPUTE_UNITS, UINT},
    {"clock_mhz", CL_DEVICE_MAX_CLOCK_FREQUENCY, UINT},
    {"address_bits", CL_DEVICE_ADDRESS_BITS, UINT},
    {"memory_bytes", CL_DEVICE_GLOBAL_MEM_SIZE, ULONG},
    {"max_allocation_bytes", CL_DEVICE_MAX_MEM_ALLOC_SIZE, ULONG},
    {"local_memory_bytes", CL_DEVICE_LOCAL_MEM_SIZE, ULONG},
    {"constant_memory_bytes", CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE, ULONG},
    {"cache_bytes", CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, ULONG},
    {"cache_line_bytes", CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE, UINT},
    {"ecc", CL_DEVICE_ERROR_CORRECTION_SUPPORT, BOOLEAN},
    {"fp16", CL_DEVICE_HALF_FP_CONFIG, FLOATS},
    {"fp32", CL_DEVICE_SINGLE_FP_CONFIG, FLOATS},
    {"fp64", CL_DEVICE_DOUBLE_FP_CONFIG, FLOATS},
    {"max_work_group_size", CL_DEVICE_MAX_WORK_GROUP_SIZE, SIZE},
    {"max_work_group_dimensions", CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS, UINT},
};

/* The bits of cl_device_fp_config and cl_device_type, from the lowest. */
#define FLOAT_BITS                                                               \
    "denorm inf_nan round_to_nearest round_to_zero round_to_inf fma soft_float " \
    "correctly_rounded_divide_sqrt"
#define TYPE_BITS "default cpu gpu accelerator custom"

/* What is being asked: the device, or its platform while `device` is NULL. */
typedef struct subject {
    const opal__opencl *api;
    cl_platform_id platform;
    cl_device_id device;
    opal_device_report *report;
    opal__arena arena;
} subject;

static bool ask(const subject *self, cl_uint query, size_t size, void *value, size_t *needed) {
    return (self->device ? self->api->clGetDeviceInfo(self->device, query, size, value, needed)
                         : self->api->clGetPlatformInfo(self->platform, query, size, value,
                                                        needed)) == CL_SUCCESS;
}

/* Returns a query's result of any length, followed by a NUL. Returns NULL if the query fails or its
 * length is implausible. */
static void *ask_whole(subject *self, cl_uint query, size_t *size) {
    *size = 0;
    if (!ask(self, query, 0, NULL, size) || *size > OPAL_INVENTORY_LIMIT)
        return NULL;
    void *value = opal__arena_alloc(&self->arena, *size + 1);
    return value && (!*size || ask(self, query, *size, value, NULL)) ? value : NULL;
}

static const char *ask_text(subject *self, cl_uint query) {
    size_t size;
    return ask_whole(self, query, &size);
}

static bool ask_number(const subject *self, cl_uint query, size_t size, uint64_t *number) {
    cl_uint narrow = 0;
    cl_ulong wide = 0;
    bool known = ask(self, query, size, size == sizeof narrow ? (void *)&narrow : &wide, NULL);
    *number = narrow | wide;
    return known;
}

/* Reports the names of the bits that are set, with blanks between them. */
static void report_bits(subject *self, const char *name, cl_uint query, const char *bit_names) {
    uint64_t bits;
    bool known = ask_number(self, query, sizeof(cl_bitfield), &bits);
    char text[sizeof FLOAT_BITS] = "";
    opal__span rest = opal__span_of(bit_names), word;
    for (; opal__span_next(&rest, ' ', &word); bits >>= 1)
        if (bits & 1)
            opal__append(text, sizeof text, "%s%.*s", *text ? " " : "", OPAL_SPAN(word));
    opal_device_report_text(self->report, name, known ? text : NULL);
}

static void report_field(subject *self, const field *one) {
    if (one->form == TEXT) {
        opal_device_report_text(self->report, one->name, ask_text(self, one->query));
    } else if (one->form == FLOATS) {
        report_bits(self, one->name, one->query, FLOAT_BITS);
    } else {
        static const size_t sizes[] = {[UINT] = sizeof(cl_uint),
                                       [SIZE] = sizeof(size_t),
                                       [ULONG] = sizeof(cl_ulong),
                                       [BOOLEAN] = sizeof(cl_bool)};
        uint64_t number;
        bool known = ask_number(self, one->query, sizes[one->form], &number);
        if (one->form == BOOLEAN)
            opal_device_report_flag(self->report, one->name, known, number != 0);
        else
            opal_device_report_number(self->report, one->name, known, number);
    }
}

static void report_work_item_sizes(subject *self) {
    size_t size;
    const size_t *given = ask_whole(self, CL_DEVICE_MAX_WORK_ITEM_SIZES, &size);
    uint64_t sizes[3] = {1, 1, 1}; /* a custom device may have fewer dimensions */
    for (size_t i = 0; given && i < 3 && i < size / sizeof *given; i++)
        sizes[i] = given[i];
    report_dimensions(self->report, "max_work_group", given && size ? sizes : NULL);
}

static bool ask_bus(const subject *self, pci_address *address) {
    cl_device_pci_bus_info_khr bus = {0};
    bool known = ask(self, CL_DEVICE_PCI_BUS_INFO_KHR, sizeof bus, &bus, NULL);
    *address = (pci_address){bus.pci_domain, bus.pci_bus, bus.pci_device, bus.pci_function};
    return known;
}

/* AMD's driver for CPUs answers too, with another type. */
static bool ask_amd_topology(const subject *self, pci_address *address) {
    cl_device_topology_amd place = {0};
    bool known = ask(self, CL_DEVICE_TOPOLOGY_AMD, sizeof place, &place, NULL) &&
                 place.raw.type == CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD;
    *address = (pci_address){NO_DOMAIN, (cl_uchar)place.pcie.bus, (cl_uchar)place.pcie.device,
                             (cl_uchar)place.pcie.function};
    return known;
}

/* An extension's query is made only if the driver lists the extension. Otherwise the query's number
 * could mean anything to it. */
static void report_identity(subject *self) {
    const char *extensions = ask_text(self, CL_DEVICE_EXTENSIONS);
    cl_uchar uuid[CL_UUID_SIZE_KHR];
    bool known = opal__has_word(extensions, "cl_khr_device_uuid") &&
                 ask(self, CL_DEVICE_UUID_KHR, sizeof uuid, uuid, NULL);
    report_uuid(self->report, known ? uuid : NULL);

    bool has_amd_queries = opal__has_word(extensions, "cl_amd_device_attribute_query");
    pci_address address;
    known = (opal__has_word(extensions, "cl_khr_pci_bus_info") && ask_bus(self, &address)) ||
            (has_amd_queries && ask_amd_topology(self, &address));
    /* With either query, ROCm may report a partition's number as the PCI function. */
    report_pci(self->report, "pci_address", known && !has_amd_queries ? &address : NULL);
    if (!has_amd_queries)
        return;
    report_pci(self->report, "pci_location", known ? &address : NULL);
    opal_device_report_text(self->report, "board_name", ask_text(self, CL_DEVICE_BOARD_NAME_AMD));
}

/* A simulator reports every device type but runs on the CPU, so check for a CPU first. */
static unsigned kind_of(const subject *self) {
    uint64_t type;
    if (!ask_number(self, CL_DEVICE_TYPE, sizeof(cl_device_type), &type))
        return OPAL_DEVICE_ACCELERATOR;
    if (type & CL_DEVICE_TYPE_CPU)
        return OPAL_DEVICE_CPU;
    return type & CL_DEVICE_TYPE_GPU ? OPAL_DEVICE_GPU : OPAL_DEVICE_ACCELERATOR;
}

bool opal__opencl_describe(const opal__opencl *api, cl_platform_id platform, cl_device_id device,
                           opal_device_report *report) {
    subject self = {.api = api, .platform = platform, .device = device, .report = report};
    opal_device_report_add(report, kind_of(&self), OPAL_DEVICE_NO_PARENT);
    for (size_t i = 0; i < OPAL_COUNT(device_fields); i++)
        report_field(&self, &device_fields[i]);
    report_work_item_sizes(&self);
    report_bits(&self, "type", CL_DEVICE_TYPE, TYPE_BITS);
    report_identity(&self);

    self.device = NULL;
    for (size_t i = 0; i < OPAL_COUNT(platform_fields); i++)
        report_field(&self, &platform_fields[i]);
    bool exhausted = self.arena.exhausted;
    opal__arena_free(&self.arena);
    return !exhausted;
}
