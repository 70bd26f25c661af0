/* Finding the OpenCL drivers by the ICD loaders' rules, which libOpenCL(7) gives for ocl-icd. */
#include "components/device/opencl.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#define VENDORS "OCL_ICD_VENDORS"
#define VENDOR_PATH "OPENCL_VENDOR_PATH"
#define FILENAMES "OCL_ICD_FILENAMES"

typedef struct listing {
    opal__arena *arena;
    opal__icd *first;
} listing;

static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static bool is_icd_file(const char *name) {
    size_t length = strlen(name);
    return length > strlen(".icd") && strcmp(name + length - strlen(".icd"), ".icd") == 0;
}

/* A library that is named twice is one driver. */
static void add(listing *self, opal__icd driver) {
    opal__icd **end = &self->first;
    for (; *end; end = &(*end)->next)
        if (driver.library && (*end)->library && strcmp((*end)->library, driver.library) == 0)
            return;
    *end = opal__arena_alloc(self->arena, sizeof driver);
    if (*end)
        **end = driver;
}

static void add_library(listing *self, opal__span library, const char *setting) {
    const char *copy = opal__arena_slice(self->arena, library.at, library.length);
    add(self, (opal__icd){.name = copy, .library = copy, .setting = setting});
}

/* The first line of an .icd file names the library. */
static opal_status read_icd_file(opal__arena *arena, const char *path, const char **library) {
    int fd;
    uint64_t size;
    opal_status status = opal__os_open_file(path, &fd, &size);
    if (status == OPAL_ERR_PERMISSION)
        return NO_PERMISSION("%s: %s; make it readable", path, opal_last_error());
    if (status)
        return BROKEN_DRIVER("%s: %s; repair or remove it", path, opal_last_error());

    char text[PATH_MAX] = "";
    bool whole = opal__os_read_at(fd, text, size < sizeof text ? size : sizeof text - 1, 0);
    close(fd);
    opal__span line = opal__span_trim((opal__span){text, strcspn(text, "\n")});
    if (!whole || !line.length)
        return BROKEN_DRIVER("the first line of %s names no library; repair or remove it", path);
    *library = opal__arena_slice(arena, line.at, line.length);
    return OPAL_OK;
}

/* A file of no use is listed too, so that it is reported like any other broken driver. */
static void add_file(listing *self, const char *path) {
    if (!path)
        return;
    opal__icd driver = {.name = path};
    opal_status status = read_icd_file(self->arena, path, &driver.library);
    driver.forbidden = status == OPAL_ERR_PERMISSION;
    if (status)
        driver.problem = opal__arena_copy(self->arena, opal_last_error());
    add(self, driver);
}

static int names_driver(const struct dirent *entry) {
    return is_icd_file(entry->d_name);
}

static int by_name(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* `setting` is the variable that names the folder, or NULL. */
static opal_status add_folder(listing *self, const char *folder, const char *setting) {
    struct dirent **entries;
    int count = scandir(folder, &entries, names_driver, by_name);
    if (count < 0 && errno == EACCES)
        return NO_PERMISSION("the OpenCL drivers in %s cannot be listed; make it readable", folder);
    if (count < 0 && errno != ENOENT && errno != ENOTDIR)
        return OPAL_FAIL_ERRNO("cannot list the OpenCL drivers in %s", folder);
    if (count < 0)
        return setting ? OPAL_FAIL(OPAL_ERR_SETTING, "no runtime: %s names %s, which is no folder",
                                   setting, folder)
                       : OPAL_OK;

    for (int i = 0; i < count; i++) {
        add_file(self, opal__arena_printf(self->arena, "%s/%s", folder, entries[i]->d_name));
        free(entries[i]);
    }
    free((void *)entries);
    return OPAL_OK;
}

/* A bare name is looked for among the installed files first. */
static opal_status add_chosen_file(listing *self, const char *folder, const char *name) {
    const char *installed = opal__arena_printf(self->arena, "%s/%s", folder, name);
    if (installed && !strchr(name, '/') && access(installed, F_OK) == 0)
        add_file(self, installed);
    else if (access(name, F_OK) == 0 || errno != ENOENT)
        add_file(self, opal__arena_copy(self->arena, name));
    else
        return OPAL_FAIL(OPAL_ERR_SETTING, "no runtime: " VENDORS " names %s, which does not exist",
                         name);
    return OPAL_OK;
}

opal_status opal__opencl_list_drivers(opal__arena *arena, opal__icd **drivers) {
    listing self = {.arena = arena};
    const char *chosen = variable(VENDORS), *moved = variable(VENDOR_PATH);
    const char *folder = moved ? moved : "/etc/OpenCL/vendors", *more = variable(FILENAMES);

    struct stat file;
    opal_status status = OPAL_OK;
    if (!chosen) {
        status = add_folder(&self, folder, moved ? VENDOR_PATH : NULL);
    } else if (stat(chosen, &file) == 0 && S_ISDIR(file.st_mode)) {
        folder = chosen;
        status = add_folder(&self, folder, VENDORS);
    } else if (is_icd_file(chosen)) {
        status = add_chosen_file(&self, folder, chosen);
    } else {
        add_library(&self, opal__span_of(chosen), VENDORS);
    }
    opal__span rest = opal__span_of(more ? more : ""), library;
    while (opal__span_next(&rest, ':', &library))
        add_library(&self, library, FILENAMES);

    *drivers = self.first;
    if (arena->exhausted)
        return OPAL_FAIL_MEMORY();
    if (!status && !self.first)
        return NO_RUNTIME("%s names no OpenCL driver", folder);
    return status;
}
