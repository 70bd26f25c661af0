/* NVIDIA's GPUs, through the CUDA driver API.
 *
 * The little that is used of that interface is declared here, so that the build needs no CUDA. */
#include "components/device/common.h"

#include <stdlib.h>

#define DRIVER "libcuda.so.1"
#define PARAMS(P)                                                                                 \
    OPAL_DEVICE_KINDS(P, "gpu")                                                                   \
    P(path, library, DRIVER, 6, "The driver's library: a path, or a name for the dynamic linker") \
    P(path, device_file, "/dev/nvidiactl", 9,                                                     \
      "The file whose permissions tell whether a driver that fails was denied access")
typedef OPAL_CONFIG(PARAMS) config;

/* Each call returns a CUresult, and a CUdevice is an int. */
typedef struct cuda_api {
    int (*cuInit)(unsigned flags);
    int (*cuGetErrorString)(int error, const char **text);
    int (*cuDriverGetVersion)(int *version);
    int (*cuDeviceGetCount)(int *count);
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDeviceGetName)(char *name, int size, int device);
    int (*cuDeviceGetPCIBusId)(char *address, int size, int device);
    int (*cuDeviceGetAttribute)(int *value, int attribute, int device);
    int (*cuDeviceTotalMem_v2)(size_t *bytes, int device); /* the first version counts in 32 bits */
    int (*get_uuid)(unsigned char uuid[16], int device);   /* NULL in an old driver */
} cuda_api;

/* Values of CUresult, and of CUdevice_attribute. */
enum { STUB_LIBRARY = 34, FOUND_NO_DEVICE = 100, NOT_PERMITTED = 800 };
enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

enum { PCI_VENDOR_NVIDIA = 0x10de };

static const struct field {
    const char *name;
    int attribute;
    int divisor; /* 0 for a flag */
} fields[] = {
    {"compute_units", 16, 1},           /* MULTIPROCESSOR_COUNT */
    {"clock_mhz", 13, 1000},            /* CLOCK_RATE, in kHz */
    {"memory_clock_mhz", 36, 1000},     /* MEMORY_CLOCK_RATE */
    {"memory_bus_bits", 37, 1},         /* GLOBAL_MEMORY_BUS_WIDTH */
    {"local_memory_bytes", 8, 1},       /* MAX_SHARED_MEMORY_PER_BLOCK */
    {"constant_memory_bytes", 9, 1},    /* TOTAL_CONSTANT_MEMORY */
    {"cache_bytes", 38, 1},             /* L2_CACHE_SIZE */
    {"ecc", 32, 0},                     /* ECC_ENABLED */
    {"integrated", 18, 0},              /* INTEGRATED */
    {"wavefront_size", 10, 1},          /* WARP_SIZE */
    {"max_work_items_per_unit", 39, 1}, /* MAX_THREADS_PER_MULTIPROCESSOR */
    {"max_work_group_size", 1, 1},      /* MAX_THREADS_PER_BLOCK */
    {"max_work_group_x", 2, 1},         /* MAX_BLOCK_DIM_X */
    {"max_work_group_y", 3, 1},
    {"max_work_group_z", 4, 1},
    {"max_groups_x", 5, 1}, /* MAX_GRID_DIM_X */
    {"max_groups_y", 6, 1},
    {"max_groups_z", 7, 1},
};

static opal_status load(const char *library, cuda_api *api) {
    void *handle;
    opal_status status = load_vendor(
        library, strcmp(library, DRIVER) ? "device_cuda_library" : NULL, RTLD_LAZY, &handle);
    if (status)
        return status;
    /* clang-format off */
    VENDOR_BIND(cuInit) VENDOR_BIND(cuGetErrorString) VENDOR_BIND(cuDriverGetVersion)
    VENDOR_BIND(cuDeviceGetCount) VENDOR_BIND(cuDeviceGet) VENDOR_BIND(cuDeviceGetName)
    VENDOR_BIND(cuDeviceGetPCIBusId) VENDOR_BIND(cuDeviceGetAttribute)
    VENDOR_BIND(cuDeviceTotalMem_v2)
        /* clang-format on */
        /* For a MIG instance, cuDeviceGetUuid returns the whole GPU's UUID, and _v2 the instance's
         * own. */
        if (!find_function(handle, "cuDeviceGetUuid_v2", (void *)&api->get_uuid))
            find_function(handle, "cuDeviceGetUuid", (void *)&api->get_uuid);
    return OPAL_OK;
}

static opal_status explain(const cuda_api *api, const config *settings, int error) {
    if (error == STUB_LIBRARY)
        return NO_RUNTIME("%s is the toolkit's stub, not a driver", settings->library);
    /* A driver that cannot open its device file may well say that it found no device. */
    if (error == NOT_PERMITTED || is_forbidden(settings->device_file))
        return NO_PERMISSION("%s may not use the GPUs; ask for access to %s", settings->library,
                             settings->device_file);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (error == FOUND_NO_DEVICE && visible)
        return NO_DEVICE("%s finds no GPU with CUDA_VISIBLE_DEVICES=\"%s\"", settings->library,
                         visible);
    if (error == FOUND_NO_DEVICE)
        return NO_DEVICE("%s finds no GPU", settings->library);

    const char *text = NULL;
    if (api->cuGetErrorString(error, &text) || !text)
        text = "unknown";
    return BROKEN_DRIVER("%s fails with CUDA error %d (%s); see what nvidia-smi says",
                         settings->library, error, text);
}

/* The driver silently truncates a name to fit the buffer, so retry with larger buffers. */
static opal_status report_name(const cuda_api *api, int device, opal_device_report *report) {
    for (size_t size = 256;; size *= 16) {
        char *name = calloc(1, size + 1);
        if (!name)
            return OPAL_FAIL_MEMORY();
        bool known = !api->cuDeviceGetName(name, (int)size, device);
        bool done = !known || strlen(name) < size - 1 || size >= OPAL_INVENTORY_LIMIT;
        if (done)
            opal_device_report_text(report, "name", known ? name : NULL);
        free(name);
        if (done)
            return OPAL_OK;
    }
}

/* Reads domain:bus:device.function, in hexadecimal. */
static bool parse_address(const char *text, pci_address *address) {
    unsigned *parts[] = {&address->domain, &address->bus, &address->device, &address->function};
    for (size_t i = 0; i < OPAL_COUNT(parts); i++) {
        char *end;
        *parts[i] = (unsigned)strtoul(text, &end, 16);
        if (end == text || *end != "::."[i])
            return false;
        text = end + 1;
    }
    return true;
}

static void report_identity(const cuda_api *api, int device, opal_device_report *report) {
    unsigned char uuid[16];
    report_uuid(report, api->get_uuid && !api->get_uuid(uuid, device) ? uuid : NULL);

    char text[64] = "";
    pci_address address;
    bool known =
        !api->cuDeviceGetPCIBusId(text, sizeof text - 1, device) && parse_address(text, &address);
    report_pci(report, "pci_address", known ? &address : NULL);
}

static void report_version(opal_device_report *report, const char *name, bool known, int major,
                           int minor) {
    char text[32];
    snprintf(text, sizeof text, "%d.%d", major, minor);
    opal_device_report_text(report, name, known ? text : NULL);
}

static void report_properties(const cuda_api *api, int device, opal_device_report *report) {
    int version = 0, major = 0, minor = 0;
    bool known = !api->cuDriverGetVersion(&version);
    report_version(report, "driver_version", known, version / 1000, version % 1000 / 10);
    known = !api->cuDeviceGetAttribute(&major, CAPABILITY_MAJOR, device) &&
            !api->cuDeviceGetAttribute(&minor, CAPABILITY_MINOR, device);
    report_version(report, "compute_capability", known, major, minor);

    size_t bytes = 0;
    known = !api->cuDeviceTotalMem_v2(&bytes, device);
    opal_device_report_number(report, "memory_bytes", known, bytes);

    for (const struct field *one = fields; one < fields + OPAL_COUNT(fields); one++) {
        int value = 0;
        known = !api->cuDeviceGetAttribute(&value, one->attribute, device) && value >= 0;
        if (one->divisor)
            opal_device_report_number(report, one->name, known, (uint64_t)(value / one->divisor));
        else
            opal_device_report_flag(report, one->name, known, value != 0);
    }
}

static opal_status probe(opal_module *module, const opal_device_request *request,
                         opal_device_report *report) {
    (void)request;
    const config *settings = module->component->config;
    cuda_api api;
    opal_status status = load(settings->library, &api);
    if (status)
        return status;
    int count = 0, error = api.cuInit(0);
    if (!error)
        error = api.cuDeviceGetCount(&count);
    if (error || count <= 0)
        return explain(&api, settings, error ? error : FOUND_NO_DEVICE);

    bool found = false;
    for (int ordinal = 0; !status && ordinal < count; ordinal++) {
        int device;
        error = api.cuDeviceGet(&device, ordinal);
        if (error) {
            opal_status reason = explain(&api, settings, error);
            if (!found && ordinal == count - 1)
                return reason;
            opal_log(module->component, OPAL_LOG_WARNING, "GPU %d is left out: %s", ordinal,
                     opal_last_error());
            continue;
        }
        found = true;
        opal_device_report_add(report, OPAL_DEVICE_GPU, OPAL_DEVICE_NO_PARENT);
        status = report_name(&api, device, report);
        opal_device_report_text(report, "vendor", "NVIDIA");
        opal_device_report_number(report, "vendor_id", true, PCI_VENDOR_NVIDIA);
        report_properties(&api, device, report);
        report_identity(&api, device, report);
        opal_device_report_number(report, "index", true, (uint64_t)ordinal);
    }
    return status;
}

static opal_status init(opal_component *self) {
    static const opal_device_ops ops = {.probe = probe, .starts_slowly = true};
    const config *settings = self->config;
    return add_vendor_module(self, settings->library, &ops);
}

OPAL_COMPONENT(device, cuda, OPAL_DEVICE_ABI, OPAL_LIBRARY_VERSION, 40, OPAL_THREAD_SAFE,
               "NVIDIA GPUs, from the CUDA driver", PARAMS, .init = init);
