/* OpenCL devices, through the ICD loader. Each driver is a module, so each gets its own helper. */
#include "components/device/opencl.h"

#include <stdlib.h>
#include <sys/stat.h>

#define PARAMS(P)                               \
    OPAL_DEVICE_KINDS(P, "cpu,gpu,accelerator") \
    P(path, library, USUAL_LOADER, 6, "The ICD loader: a path, or a name for the dynamic linker")
typedef OPAL_CONFIG(PARAMS) config;

typedef struct found_device {
    struct found_device *next;
    cl_platform_id platform;
    cl_device_id id;
    size_t index; /* in its platform */
} found_device;

/* One probe or test of one driver. */
typedef struct session {
    const opal_module *module;
    opal__opencl api;
    opal__arena arena;
    found_device *devices, **end;
    struct stat library; /* the driver's file; zeros if it cannot be found */
} session;

static opal_status load_loader(const char *library, opal__opencl *api) {
    void *handle;
    opal_status status =
        load_vendor(library, strcmp(library, USUAL_LOADER) ? "device_opencl_library" : NULL,
                    RTLD_LAZY, &handle);
    if (status)
        return status;
    OPENCL_CALLS(VENDOR_BIND)
    return OPAL_OK;
}

/* The ICD loader silently skips a bad driver, so the driver is also opened directly. The loader has
 * already run. If it loaded the driver, lazily or from its own run-time path, dlopen() returns that
 * copy. If it could not, RTLD_NOW reveals what the driver lacks. */
static opal_status load_driver(session *self, clIcdGetPlatformIDsKHR_fn *list) {
    const opal__icd *driver = self->module->state;
    void *handle;
    opal_status status = load_vendor(driver->library, driver->setting, RTLD_NOW, &handle);
    if (status)
        return status;

    void *(*lookup)(const char *name);
    void *address = NULL;
    if (find_function(handle, "clGetExtensionFunctionAddress", (void *)&lookup))
        address = lookup("clIcdGetPlatformIDsKHR");
    if (!address)
        address = dlsym(handle, "clIcdGetPlatformIDsKHR");
    memcpy((void *)list, (const void *)&address, sizeof address);
    if (!*list)
        return BROKEN_DRIVER("%s is no installable OpenCL driver; remove %s", driver->library,
                             driver->name);
    Dl_info info;
    if (dladdr(address, &info))
        stat(info.dli_fname, &self->library);
    return OPAL_OK;
}

static opal_status list_platforms(session *self, clIcdGetPlatformIDsKHR_fn list,
                                  cl_platform_id **platforms, cl_uint *count) {
    *count = 0;
    cl_int error = list(0, NULL, count);
    if (error == CL_PLATFORM_NOT_FOUND_KHR || (!error && !*count)) {
        *count = 0;
        return OPAL_OK;
    }
    if (!error) {
        *platforms = opal__arena_alloc(&self->arena, *count * sizeof(cl_platform_id));
        if (!*platforms)
            return OPAL_FAIL_MEMORY();
        error = list(*count, *platforms, NULL);
    }
    return error ? BROKEN_DRIVER("%s fails to list its platforms, with OpenCL error %d",
                                 self->module->name, error)
                 : OPAL_OK;
}

static opal_status add_devices(session *self, cl_platform_id platform, cl_device_type type,
                               size_t *index) {
    cl_uint count = 0;
    cl_int error = self->api.clGetDeviceIDs(platform, type, 0, NULL, &count);
    /* A driver from before OpenCL 1.2 knows no custom devices. */
    if (error == CL_DEVICE_NOT_FOUND || (error ? type == CL_DEVICE_TYPE_CUSTOM : !count))
        return OPAL_OK;
    cl_device_id *ids = opal__arena_alloc(&self->arena, (error ? 0 : count) * sizeof(cl_device_id));
    if (!ids)
        return OPAL_FAIL_MEMORY();
    if (!error)
        error = self->api.clGetDeviceIDs(platform, type, count, ids, NULL);
    if (error)
        return BROKEN_DRIVER("%s fails to list a platform's devices, with OpenCL error %d",
                             self->module->name, error);

    for (cl_uint i = 0; i < count; i++) {
        const found_device *known = self->devices;
        while (known && known->id != ids[i])
            known = known->next;
        if (known)
            continue;
        found_device *device = opal__arena_alloc(&self->arena, sizeof *device);
        if (!device)
            return OPAL_FAIL_MEMORY();
        *device = (found_device){.platform = platform, .id = ids[i], .index = (*index)++};
        *self->end = device;
        self->end = &device->next;
    }
    return OPAL_OK;
}

/* `loaded` is the ICD loader's list of platforms. Without a helper process, it includes every
 * driver's. */
static opal_status add_platform(session *self, cl_platform_id platform,
                                const cl_platform_id *loaded, cl_uint count) {
    while (count && loaded[count - 1] != platform)
        count--;
    if (!count)
        return BROKEN_DRIVER("the ICD loader does not accept a platform of %s; update or remove it",
                             self->module->name);
    /* CL_DEVICE_TYPE_ALL leaves custom devices out, in most drivers. */
    size_t index = 0;
    opal_status status = add_devices(self, platform, CL_DEVICE_TYPE_ALL, &index);
    return status ? status : add_devices(self, platform, CL_DEVICE_TYPE_CUSTOM, &index);
}

static opal_status find_devices(session *self) {
    const config *settings = self->module->component->config;
    clIcdGetPlatformIDsKHR_fn list_own = NULL;
    cl_platform_id *own = NULL, *loaded = NULL;
    cl_uint own_count = 0, loaded_count = 0;
    self->end = &self->devices;
    const opal__icd *driver = self->module->state;
    if (driver->status)
        return OPAL_FAIL(driver->status, "%s", driver->problem);
    opal_status status = load_loader(settings->library, &self->api);
    if (!status)
        status = list_platforms(self, self->api.clGetPlatformIDs, &loaded, &loaded_count);
    if (!status)
        status = load_driver(self, &list_own);
    if (!status)
        status = list_platforms(self, list_own, &own, &own_count);
    if (status)
        return status;

    /* If a platform fails, the other platforms' devices are still reported. */
    char failure[OPAL_LINE_MAX] = "";
    for (cl_uint i = 0; i < own_count; i++) {
        status = add_platform(self, own[i], loaded, loaded_count);
        if (status == OPAL_ERR_NO_MEMORY)
            return status;
        if (status && !*failure)
            opal__append(failure, sizeof failure, "%s", opal_last_error());
    }
    if (!self->devices)
        return *failure ? OPAL_FAIL(OPAL_ERR_DAMAGED, "%s", failure)
                        : NO_DEVICE("%s finds none", self->module->name);
    if (*failure)
        opal_log(self->module->component, OPAL_LOG_WARNING, "%s", failure);
    return OPAL_OK;
}

/* Identifies a device by its driver's inode and its position. The dynamic linker loads a file once,
 * so two names for one driver have the same devices. */
static void report_key(const session *self, size_t place, opal_device_report *report) {
    char key[64];
    snprintf(key, sizeof key, "%ju:%ju:%zu", (uintmax_t)self->library.st_dev,
             (uintmax_t)self->library.st_ino, place);
    opal_device_report_text(report, "driver_key", self->library.st_ino ? key : NULL);
}

static opal_status probe(opal_module *module, const opal_device_request *request,
                         opal_device_report *report) {
    (void)request;
    session self = {.module = module};
    opal_status status = find_devices(&self);
    size_t place = 0;
    for (const found_device *device = self.devices; !status && device; device = device->next) {
        if (!opal__opencl_describe(&self.api, device->platform, device->id, report))
            status = OPAL_FAIL_MEMORY();
        opal_device_report_text(report, "driver", module->name);
        report_key(&self, place++, report);
        opal_device_report_number(report, "index", true, device->index);
    }
    opal__arena_free(&self.arena);
    return status;
}

static opal_status test(opal_module *module, size_t index) {
    session self = {.module = module};
    opal_status status = find_devices(&self);
    const found_device *device = self.devices;
    for (; device && index; index--)
        device = device->next;
    if (!status && !device)
        status = NO_DEVICE("%s no longer lists it", module->name);
    if (!status)
        status = opal__opencl_test(&self.api, device->platform, device->id);
    opal__arena_free(&self.arena);
    return status;
}

/* Adds a module for one driver. The ICD loader in its helper must see only that driver. ocl-icd
 * follows OCL_ICD_VENDORS. Khronos' loader treats that value as an empty directory, and follows
 * OCL_ICD_FILENAMES. */
static opal_status add_driver(opal_component *self, const opal__icd_loader *loader,
                              opal__icd *driver) {
    const char *library = driver->library ? driver->library : "/dev/null";
    const struct lists {
        const char *environment[5], *settings[3];
    } wanted = {{VENDORS, library, FILENAMES, library}, {"device_opencl_library", loader->file}};
    struct lists *kept = opal__arena_alloc(self->state, sizeof *kept);
    if (!kept)
        return OPAL_FAIL_MEMORY();
    *kept = wanted;
    opal_device_ops ops = {.probe = probe,
                           .test = test,
                           .environment = kept->environment,
                           .settings = kept->settings,
                           /* These wait for the same kernel drivers as CUDA and HSA do. */
                           .starts_slowly =
                               strstr(library, "libnvidia-opencl") || strstr(library, "libamdocl")};
    return opal_module_add(self, driver->name, &ops, sizeof ops, driver);
}

static opal_status init(opal_component *self) {
    const config *settings = self->config;
    self->state = calloc(1, sizeof(opal__arena));
    if (!self->state)
        return OPAL_FAIL_MEMORY();
    opal__icd_loader loader = {0};
    opal__icd *driver = NULL;
    opal_status status = check_library_setting(self, settings->library);
    if (!status)
        status = opal__opencl_inspect_loader(self->state, settings->library, &loader);
    if (!status)
        status = opal__opencl_list_drivers(self->state, &loader, &driver);
    for (; !status && driver; driver = driver->next)
        status = add_driver(self, &loader, driver);
    return status;
}

static void close_component(opal_component *self) {
    if (self->state)
        opal__arena_free(self->state);
    free(self->state);
}

OPAL_COMPONENT(device, opencl, OPAL_DEVICE_ABI, OPAL_LIBRARY_VERSION, 20, OPAL_THREAD_SAFE,
               "OpenCL devices, from each driver of the ICD loader", PARAMS, .init = init,
               .close = close_component);
