/* Finding the OpenCL drivers that an ICD loader would open. libOpenCL(7) has ocl-icd's rules. */
#include "components/device/opencl.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Limits the depth, because symbolic links to directories can form a cycle. */
enum { DEEPEST_SUBFOLDER = 4 };

typedef struct listing {
    opal__arena *arena;
    const opal__icd_loader *loader;
    opal__icd *first;
} listing;

static bool is_folder(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

static bool is_icd_file(const char *name) {
    size_t length = strlen(name);
    return length > strlen(".icd") && strcmp(name + length - strlen(".icd"), ".icd") == 0;
}

/* Adds a driver unless its name is already listed. One library may be listed under two names; its
 * devices are then merged after probing, by their `driver_key`. */
static void add(listing *self, opal__icd driver) {
    opal__icd **end = &self->first;
    for (; *end; end = &(*end)->next)
        if (driver.name && strcmp((*end)->name, driver.name) == 0)
            return;
    *end = driver.name ? opal__arena_alloc(self->arena, sizeof driver) : NULL;
    if (*end)
        **end = driver;
}

static void add_library(listing *self, opal__span library, const char *setting) {
    const char *copy = opal__arena_slice(self->arena, library.at, library.length);
    add(self, (opal__icd){.name = copy, .library = copy, .setting = setting});
}

/* ocl-icd takes the library's name from the first line of an .icd file. Khronos' loader uses the
 * whole file, except for a final newline. */
static opal_status read_icd_file(listing *self, const char *path, const char **library) {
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
    opal__span line = {text, strcspn(text, "\n")}, name = opal__span_trim(line);
    if (!whole || !name.length)
        return BROKEN_DRIVER("the first line of %s names no library; repair or remove it", path);
    if (name.length < line.length || opal__span_skip(&name, "\xef\xbb\xbf"))
        return BROKEN_DRIVER("%s has a blank, a carriage return or a byte order mark beside its "
                             "library's name, and the ICD loader takes it as part of the name; "
                             "remove it from the file",
                             path);
    if (!self->loader->is_ocl_icd && size > line.length + 1)
        return BROKEN_DRIVER("%s has more than one line, which %s cannot read; remove the others",
                             path, self->loader->file);
    *library = opal__arena_slice(self->arena, line.at, line.length);
    return OPAL_OK;
}

/* An unusable .icd file is listed too, so that it is reported like any other broken driver. */
static void add_file(listing *self, const char *path) {
    if (!path)
        return;
    opal__icd driver = {.name = path};
    driver.status = read_icd_file(self, path, &driver.library);
    if (driver.status)
        driver.problem = opal__arena_copy(self->arena, opal_last_error());
    add(self, driver);
}

static int is_child(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_name(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* `setting` is the variable that names the directory, or NULL. */
/* NOLINTNEXTLINE(misc-no-recursion): down to DEEPEST_SUBFOLDER */
static opal_status add_folder(listing *self, const char *folder, const char *setting, int depth) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_child, by_name);
    if (count < 0 && errno == EACCES)
        return NO_PERMISSION("the OpenCL drivers in %s cannot be listed; make it readable", folder);
    if (count < 0 && errno != ENOENT && errno != ENOTDIR)
        return OPAL_FAIL_ERRNO("cannot list the OpenCL drivers in %s", folder);
    if (count < 0)
        return setting ? OPAL_FAIL(OPAL_ERR_SETTING, "no runtime: %s names %s, which is no folder",
                                   setting, folder)
                       : OPAL_OK;

    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int i = 0; i < count; i++) {
        const char *path = OPAL_JOIN(self->arena, folder, slash, entries[i]->d_name);
        if (is_icd_file(entries[i]->d_name))
            add_file(self, path);
        else if (path && self->loader->enters_subfolders && depth < DEEPEST_SUBFOLDER)
            add_folder(self, path, NULL, depth + 1); /* errors are ignored, as by the loader */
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

/* This function and the next set `*folder` to the directory that they read, or would have read. */
static opal_status list_as_ocl_icd(listing *self, const char **folder) {
    const char *chosen = self->loader->vendors, *moved = self->loader->vendor_path;
    bool has_moved = moved && *moved;
    if (has_moved)
        *folder = moved;
    if (!chosen || !*chosen)
        return add_folder(self, *folder, has_moved ? VENDOR_PATH : NULL, 0);
    if (is_folder(chosen))
        return add_folder(self, *folder = chosen, VENDORS, 0);
    if (is_icd_file(chosen))
        return add_chosen_file(self, *folder, chosen);
    add_library(self, opal__span_of(chosen), VENDORS);
    return OPAL_OK;
}

static opal_status list_as_khronos(listing *self, const char **folder) {
    const opal__icd_loader *loader = self->loader;
    opal__span rest = opal__span_of(loader->filenames ? loader->filenames : ""), library;
    while (opal__span_next(&rest, ':', &library))
        add_library(self, library, FILENAMES);

    const char *chosen = loader->vendors;
    if (!chosen)
        return add_folder(self, *folder, NULL, 0);
    *folder = "the empty " VENDORS;
    if (!*chosen)
        return OPAL_OK;
    if (loader->needs_slash && is_folder(chosen) && chosen[strlen(chosen) - 1] != '/')
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "no runtime: %s finds nothing in " VENDORS "=%s; end it with a slash",
                         loader->file, chosen);
    return add_folder(self, *folder = chosen, VENDORS, 0);
}

opal_status opal__opencl_list_drivers(opal__arena *arena, const opal__icd_loader *loader,
                                      opal__icd **drivers) {
    listing self = {.arena = arena, .loader = loader};
    const char *folder = loader->folder;
    opal_status status =
        loader->is_ocl_icd ? list_as_ocl_icd(&self, &folder) : list_as_khronos(&self, &folder);
    /* If the directory is unusable, keep the drivers that were named individually, and report it as
     * one more broken driver. */
    if (status && self.first)
        add(&self, (opal__icd){.name = folder,
                               .problem = opal__arena_copy(arena, opal_last_error()),
                               .status = status});
    *drivers = self.first;
    if (arena->exhausted)
        return OPAL_FAIL_MEMORY();
    if (self.first)
        return OPAL_OK;
    return status ? status : NO_RUNTIME("%s names no OpenCL driver for %s", folder, loader->file);
}
