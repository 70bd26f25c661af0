/* Works out which ICD loader the host would use, and how that loader finds drivers.
 *
 * A loader cannot be asked without starting every driver, so its file is searched for strings
 * instead. It can honour only the variables whose names are in the file, which also holds its
 * default directory. */
#include "components/device/opencl.h"

#include <stdlib.h>

#define USUAL_FOLDER "/etc/OpenCL/vendors"
#define FOLDER_END "/OpenCL/vendors"
#define OCL_ICD_MARK "OCL_ICD_ASSUME_ICD_EXTENSION"
/* Replaces the contents of a loader that is missing or damaged, so that ocl-icd's rules apply. */
#define USUAL_RULES OCL_ICD_MARK "\0" VENDORS "\0" VENDOR_PATH

/* Finds `text` followed by a NUL, or returns NULL. */
static const char *find(opal__span bytes, const char *text) {
    return memmem(bytes.at, bytes.length, text, strlen(text) + 1);
}

/* Finds the loader's default directory. Unrelated bytes may directly precede the string. */
static const char *built_in_folder(opal__span bytes) {
    const char *start = find(bytes, FOLDER_END);
    if (!start && !(start = find(bytes, FOLDER_END "/")))
        return USUAL_FOLDER;
    while (start > bytes.at && (unsigned char)start[-1] >= ' ')
        start--;
    return strchr(start, '/');
}

/* conda-forge patches ocl-icd to enter subdirectories, so that a symbolic link can bring in the
 * system's drivers. */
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
    loader->is_ocl_icd = find(bytes, OCL_ICD_MARK);
    loader->enters_subfolders = loader->is_ocl_icd && is_in_conda_environment(arena, folder);
    loader->needs_slash = !loader->is_ocl_icd && folder[strlen(folder) - 1] == '/';
    loader->vendors = variable(bytes, VENDORS);
    loader->vendor_path = variable(bytes, VENDOR_PATH);
    loader->filenames = variable(bytes, FILENAMES);
}

opal_status opal__opencl_inspect_loader(opal__arena *arena, const char *library,
                                        opal__icd_loader *loader) {
    const char *file = opal__opencl_find_library(arena, library);
    size_t length = 0;
    char *bytes = file ? opal__opencl_read_file(file, &length) : NULL;
    loader->file = file ? file : library;
    if (bytes && find((opal__span){bytes, length}, VENDORS))
        learn_rules(arena, (opal__span){bytes, length}, loader);
    else /* If there is a driver to load, its helper will report what is wrong with the loader. */
        learn_rules(arena, (opal__span){USUAL_RULES, sizeof USUAL_RULES}, loader);
    free(bytes);
    return arena->exhausted ? OPAL_FAIL_MEMORY() : OPAL_OK;
}
