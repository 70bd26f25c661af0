/* Which ICD loader the host would use, and by what rules it finds drivers.
 *
 * No call asks a loader that without starting every driver. But a loader can honour only the
 * variables whose names its file holds, and the file holds its built-in folder too. */
#include "components/device/opencl.h"

#include <stdlib.h>

#define USUAL_FOLDER "/etc/OpenCL/vendors"
#define FOLDER_END "/OpenCL/vendors"

/* Only the dynamic linker knows its whole search path, and whether the host has this library open
 * already. A loader starts no driver before its first call. */
static opal_status find_file(opal__arena *arena, const char *library, const char **file) {
    void *handle;
    opal_status status = opal__opencl_open_loader(library, &handle);
    if (status)
        return status;
    Dl_info info;
    void *function = dlsym(handle, "clGetPlatformIDs");
    if (!function || !dladdr(function, &info))
        status = BROKEN_DRIVER("%s lacks clGetPlatformIDs; update or remove it", library);
    else if (!(*file = opal__arena_copy(arena, info.dli_fname)))
        status = OPAL_FAIL_MEMORY();
    dlclose(handle);
    return status;
}

/* The bytes are followed by a NUL. */
static opal_status read_file(const char *file, char **bytes, size_t *length) {
    int fd;
    uint64_t size;
    opal_status status = opal__os_open_file(file, &fd, &size);
    if (status)
        return OPAL_FAIL(status, "cannot read the ICD loader %s: %s", file, opal_last_error());
    *length = (size_t)size;
    *bytes = calloc(1, *length + 1);
    if (!*bytes)
        status = OPAL_FAIL_MEMORY();
    else if (!opal__os_read_at(fd, *bytes, *length, 0))
        status = OPAL_FAIL_ERRNO("cannot read the ICD loader %s", file);
    close(fd);
    return status;
}

/* The end of a string that ends so, or NULL. */
static const char *find(opal__span bytes, const char *text) {
    return memmem(bytes.at, bytes.length, text, strlen(text) + 1);
}

/* Other data may lie right before the text. */
static const char *built_in_folder(opal__span bytes) {
    const char *start = find(bytes, FOLDER_END);
    if (!start && !(start = find(bytes, FOLDER_END "/")))
        return USUAL_FOLDER;
    while (start > bytes.at && (unsigned char)start[-1] >= ' ')
        start--;
    return strchr(start, '/');
}

/* conda-forge patches ocl-icd, so that a link in its folder can bring in the system's drivers. */
static bool is_in_conda_environment(opal__arena *arena, const char *folder) {
    const char *end = strstr(folder, USUAL_FOLDER);
    if (!end || end == folder)
        return false;
    const char *mark = opal__arena_printf(arena, "%.*s/conda-meta", (int)(end - folder), folder);
    return mark && access(mark, F_OK) == 0;
}

static const char *variable(opal__span bytes, const char *name) {
    return find(bytes, name) ? secure_getenv(name) : NULL;
}

static void learn_rules(opal__arena *arena, opal__span bytes, opal__icd_loader *loader) {
    const char *folder = built_in_folder(bytes);
    loader->folder = opal__arena_copy(arena, folder);
    loader->is_ocl_icd = find(bytes, "OCL_ICD_ASSUME_ICD_EXTENSION");
    loader->enters_subfolders = loader->is_ocl_icd && is_in_conda_environment(arena, folder);
    loader->needs_slash = !loader->is_ocl_icd && folder[strlen(folder) - 1] == '/';
    loader->vendors = variable(bytes, VENDORS);
    loader->vendor_path = variable(bytes, VENDOR_PATH);
    loader->filenames = variable(bytes, FILENAMES);
}

opal_status opal__opencl_open_loader(const char *library, void **handle) {
    if (!*library)
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "device_opencl_library is empty; name a library, or set device=^opencl");
    const char *setting = strcmp(library, USUAL_LOADER) ? "device_opencl_library" : NULL;
    return load_vendor(library, setting, RTLD_LAZY, handle);
}

opal_status opal__opencl_study_loader(opal__arena *arena, const char *library,
                                      opal__icd_loader *loader) {
    char *bytes = NULL;
    size_t length = 0;
    opal_status status = find_file(arena, library, &loader->file);
    if (!status)
        status = read_file(loader->file, &bytes, &length);
    if (!status)
        learn_rules(arena, (opal__span){bytes, length}, loader);
    free(bytes);
    return !status && arena->exhausted ? OPAL_FAIL_MEMORY() : status;
}
