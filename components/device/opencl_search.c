/* Finds the file that dlopen() would load, without loading it: a damaged library could crash the
 * host. */
#include "components/device/opencl.h"

#include <link.h>
#include <stdlib.h>

/* glibc's cache covers these directories too, and musl searches the last three. */
#define SYSTEM_FOLDERS "/lib64:/usr/lib64:/lib:/usr/local/lib:/usr/lib"

/* The index that ldconfig writes. Its string offsets count from the start of the header. */
#define CACHE "/etc/ld.so.cache"
#define CACHE_MAGIC "glibc-ld.so.cache1.1"
enum { CACHE_HEAD_SIZE = 48 };

typedef struct cache_entry {
    uint32_t flags, name, path, unused[3];
} cache_entry;

extern const ElfW(Ehdr) own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

/* The dynamic linker skips a library that is for another architecture. */
static bool is_loadable(const char *path) {
    ElfW(Ehdr) header;
    int fd;
    uint64_t size;
    if (!path || opal__os_open_file(path, &fd, &size))
        return false;
    bool whole = opal__os_read_at(fd, &header, sizeof header, 0);
    close(fd);
    return !whole || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
           (header.e_machine == own_header.e_machine &&
            header.e_ident[EI_CLASS] == own_header.e_ident[EI_CLASS]);
}

static const char *find_loaded(opal__arena *arena, const char *library) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *loaded;
    const char *file = handle && dlinfo(handle, RTLD_DI_LINKMAP, &loaded) == 0
                           ? opal__arena_copy(arena, loaded->l_name)
                           : NULL;
    if (handle)
        dlclose(handle);
    dlerror(); /* the host must not find our error */
    return file;
}

static const char *find_in_folders(opal__arena *arena, const char *folders, const char *library) {
    opal__span rest = opal__span_of(folders ? folders : ""), folder;
    while (opal__span_next(&rest, ':', &folder)) {
        const char *path = opal__arena_printf(arena, "%.*s/%s", OPAL_SPAN(folder), library);
        if (is_loadable(path))
            return path;
    }
    return NULL;
}

static const char *find_in_cache(opal__arena *arena, const char *library) {
    size_t length;
    char *bytes = opal__opencl_read_file(CACHE, &length);
    const char *head = bytes ? memmem(bytes, length, CACHE_MAGIC, strlen(CACHE_MAGIC)) : NULL;
    size_t size = head ? length - (size_t)(head - bytes) : 0;
    uint32_t count = 0;
    if (size >= CACHE_HEAD_SIZE)
        memcpy(&count, head + strlen(CACHE_MAGIC), sizeof count);

    const char *file = NULL;
    cache_entry entry;
    for (size_t at = CACHE_HEAD_SIZE; !file && count-- && at + sizeof entry <= size;
         at += sizeof entry) {
        memcpy(&entry, head + at, sizeof entry);
        if (entry.name < size && entry.path < size && strcmp(head + entry.name, library) == 0 &&
            is_loadable(head + entry.path))
            file = opal__arena_copy(arena, head + entry.path);
    }
    free(bytes);
    return file;
}

const char *opal__opencl_find_library(opal__arena *arena, const char *library) {
    const char *file = strchr(library, '/') ? library : find_loaded(arena, library);
    if (!file)
        file = find_in_folders(arena, secure_getenv("LD_LIBRARY_PATH"), library);
    if (!file)
        file = find_in_cache(arena, library);
    return file ? file : find_in_folders(arena, SYSTEM_FOLDERS, library);
}

char *opal__opencl_read_file(const char *file, size_t *length) {
    int fd;
    uint64_t size;
    if (opal__os_open_file(file, &fd, &size))
        return NULL;
    *length = (size_t)size;
    char *bytes = calloc(1, *length + 1);
    if (bytes && !opal__os_read_at(fd, bytes, *length, 0)) {
        free(bytes);
        bytes = NULL;
    }
    close(fd);
    return bytes;
}
