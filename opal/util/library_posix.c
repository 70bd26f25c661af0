/* The part of os.h that deals with the dynamic linker. */
#include "opal/util/os.h"

#ifndef OPAL_NO_DLOPEN /* glibc warns of dlopen() in a static link, even if it is never called */

#include "opal/util/text.h"

#include <dlfcn.h>
#include <link.h>
#include <signal.h>

static bool is_loaded(const char *path, int flags) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD | flags);
    if (library)
        dlclose(library);
    else
        dlerror(); /* the host must not find our error */
    return library;
}

/* Whether a library may already be loaded under this path. Only glibc can tell once the file has
 * been replaced, so elsewhere assume that it is. */
static bool may_be_known(const char *path) {
#ifdef __GLIBC__
    return is_loaded(path, 0);
#else
    return path != NULL;
#endif
}

/* For a path that they have loaded before, glibc and libltdl return the loaded library without
 * checking the disk. For a new spelling of the path, the inodes are compared. So the stamp's bits
 * are encoded in the path as "/" and "/.". Unlike a path in /proc/self/fd, that keeps $ORIGIN and
 * debuggers working. */
void opal__os_library_name(const char *path, uint64_t stamp, char *name, size_t size) {
    const char *file = strrchr(path, '/');
    *name = '\0';
    if (file && may_be_known(path)) {
        opal__append(name, size, "%.*s", (int)(file - path), path);
        for (int bit = 0; bit < 32; bit++)
            opal__append(name, size, "%s", stamp >> bit & 1 ? "/." : "/");
        path = file;
    }
    opal__append(name, size, "%s", path);
}

opal_status opal__os_bind_library(const char *path, void **library) {
    *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return *library ? OPAL_OK : OPAL_FAIL(OPAL_ERR_DAMAGED, "%s", dlerror());
}

void opal__os_release_library(void *library) {
    dlclose(library);
}

/* A dl_iterate_phdr() callback. Stops at the first object that contains either address, and returns
 * 1 for the first address or 2 for the second. */
static int find_either(struct dl_phdr_info *object, size_t size, void *arg) {
    (void)size;
    void *const *addresses = arg;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++)
        for (int i = 0; i < 2 && part->p_type == PT_LOAD; i++)
            if ((uintptr_t)addresses[i] - object->dlpi_addr - part->p_vaddr < part->p_memsz)
                return i + 1;
    return 0;
}

/* Whether `code` is in an object that was loaded after libopal. Unloading a plugin cannot unmap the
 * program or an earlier library. */
static bool may_be_a_plugins(void *code) {
    static char ours;
    return dl_iterate_phdr(find_either, (void *[]){code, &ours}) == 2;
}

void opal__os_pin_signal_handlers(void) {
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) != 0 || action.sa_handler == SIG_DFL ||
            action.sa_handler == SIG_IGN)
            continue;
        void *code;
        memcpy(&code, &action.sa_handler, sizeof code);
        Dl_info owner;
        if (may_be_a_plugins(code) && dladdr(code, &owner))
            is_loaded(owner.dli_fname, RTLD_NODELETE);
    }
}

#endif
