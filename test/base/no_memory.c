/*
 * A preloaded library that fails allocation number $OPAL_TEST_FAIL, and creates the file `failed`
 * to show that the program got that far.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *memory, size_t size) __asm__("__libc_realloc");

static bool fails(const void *caller) {
    static long count;
    /* libltdl 2.4.7 crashes in lt_dlopen() when some of its own allocations fail. */
    Dl_info place;
    if (dladdr(caller, &place) && strstr(place.dli_fname, "libltdl"))
        return false;
    const char *turn = getenv("OPAL_TEST_FAIL");
    if (!turn || ++count != strtol(turn, NULL, 10))
        return false;
    close(creat("failed", 0600));
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size) {
    return fails(__builtin_return_address(0)) ? NULL : real_malloc(size);
}

void *calloc(size_t nmemb, size_t size) {
    return fails(__builtin_return_address(0)) ? NULL : real_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size) {
    return fails(__builtin_return_address(0)) ? NULL : real_realloc(ptr, size);
}
