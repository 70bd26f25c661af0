/* What the device components share: loading a vendor's library, and the forms of identifiers. */
#ifndef OPAL_DEVICE_COMMON_H
#define OPAL_DEVICE_COMMON_H

#include "opal/util/list.h"
#include "opal/util/os.h"
#include "opal/util/text.h"

#include <opal/device_component.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define NO_RUNTIME(...) OPAL_FAIL(OPAL_DECLINED, "no runtime: " __VA_ARGS__)
#define NO_DEVICE(...) OPAL_FAIL(OPAL_DECLINED, "no device: " __VA_ARGS__)
#define NO_PERMISSION(...) OPAL_FAIL(OPAL_ERR_PERMISSION, "no permission: " __VA_ARGS__)
#define BROKEN_DRIVER(...) OPAL_FAIL(OPAL_ERR_DAMAGED, "broken driver: " __VA_ARGS__)

/* Whether a dlerror() message reports the errno value `error` for `library` itself, rather than for
 * a dependency. */
static inline bool linker_says(const char *complaint, const char *library, int error) {
    char buffer[128];
    opal__span rest = opal__span_of(complaint);
    opal__span_skip(&rest, "Error loading shared library "); /* musl's */
    return opal__span_skip(&rest, library) && *rest.at == ':' &&
           strstr(rest.at, opal__os_error_text(error, buffer, sizeof buffer));
}

/* Loads a vendor's library and never unloads it, because its threads and exit handlers may outlive
 * any call. `setting` names the parameter or variable that chose the library. If it is NULL, the
 * library is a default, and its absence only makes the component decline. `binding` is RTLD_LAZY or
 * RTLD_NOW. */
static inline opal_status load_vendor(const char *library, const char *setting, int binding,
                                      void **handle) {
    *handle = dlopen(library, binding | RTLD_LOCAL);
    if (*handle)
        return OPAL_OK;
    const char *complaint = dlerror();
    if (linker_says(complaint, library, EACCES))
        return NO_PERMISSION("%s; make it readable", complaint);
    if (!linker_says(complaint, library, ENOENT))
        return BROKEN_DRIVER("%s cannot be loaded (%s); repair or remove it", library, complaint);
    if (setting)
        return OPAL_FAIL(OPAL_ERR_SETTING, "no runtime: %s names %s, which does not exist", setting,
                         library);
    return NO_RUNTIME("%s is not installed", library);
}

static inline opal_status check_library_setting(const opal_component *self, const char *library) {
    if (!*library)
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "device_%s_library is empty; name a library, or set device=^%s",
                         self->name, self->name);
    return OPAL_OK;
}

/* Adds a component's one module, named for its library so that every warning names that. */
static inline opal_status add_vendor_module(opal_component *self, const char *library,
                                            const opal_device_ops *ops) {
    opal_status status = check_library_setting(self, library);
    return status ? status : opal_module_add(self, library, ops, sizeof *ops, NULL);
}

/* Fills in a function pointer, which ISO C will not convert from an object pointer. */
static inline bool find_function(void *handle, const char *name, void *pointer) {
    void *address = dlsym(handle, name);
    memcpy(pointer, (const void *)&address, sizeof address);
    return address != NULL;
}

/* X macros for a list of function names F(a) F(b). VENDOR_MEMBER declares a struct member for each.
 * VENDOR_BIND fills in `api` from `handle`, or returns an error that names `library`. */
#define VENDOR_MEMBER(name) __typeof__(name) *name;
#define VENDOR_BIND(name)                                  \
    if (!find_function(handle, #name, (void *)&api->name)) \
        return BROKEN_DRIVER("%s lacks %s; update or remove it", library, #name);

/* Whether a driver's device file exists and this process is denied access to it. */
static inline bool is_forbidden(const char *device_file) {
    return faccessat(AT_FDCWD, device_file, R_OK | W_OK, AT_EACCESS) != 0 &&
           (errno == EACCES || errno == EPERM);
}

/* `id` is 16 bytes, or NULL if unknown. */
static inline void report_uuid(opal_device_report *report, const unsigned char *id) {
    char text[37] = "";
    for (size_t i = 0; id && i < 16; i++)
        opal__append(text, sizeof text, i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x", id[i]);
    opal_device_report_text(report, "uuid", id ? text : NULL);
}

typedef struct pci_address {
    unsigned domain, bus, device, function;
} pci_address;

#define NO_DOMAIN UINT_MAX

/* `name` is "pci_address" or "pci_location". `at` is NULL if unknown. */
static inline void report_pci(opal_device_report *report, const char *name, const pci_address *at) {
    char text[40] = "";
    if (at && at->domain != NO_DOMAIN)
        opal__append(text, sizeof text, "%04x:", at->domain);
    if (at)
        opal__append(text, sizeof text, "%02x:%02x.%x", at->bus, at->device, at->function);
    opal_device_report_text(report, name, at ? text : NULL);
}

/* Reports <stem>_x, <stem>_y and <stem>_z. `sizes` is NULL if unknown. */
static inline void report_dimensions(opal_device_report *report, const char *stem,
                                     const uint64_t sizes[3]) {
    for (int i = 0; i < 3; i++) {
        char name[64];
        snprintf(name, sizeof name, "%s_%c", stem, 'x' + i);
        opal_device_report_number(report, name, sizes != NULL, sizes ? sizes[i] : 0);
    }
}

#endif
