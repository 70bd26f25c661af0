#undef _FORTIFY_SOURCE   /* which would define some of these functions inline */
#undef _FILE_OFFSET_BITS /* which would rename them */
#include "test/transport/conformance/scarcity.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* These run before a sanitizer is ready. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))
#define STAND_IN EARLY __attribute__((visibility("default")))

static _Thread_local struct {
    bool active;
    scarcity plan;
    const char *failed;
    void *blocks[4096];
    int block_count;
} state;

void scarcity_begin(scarcity plan) {
    state.plan = plan;
    state.failed = NULL;
    state.active = true;
}

const char *scarcity_end(void) {
    state.active = false;
    return state.failed;
}

int scarcity_blocks_held(void) {
    return state.block_count;
}

typedef enum origin { SPARED, FROM_LIBOPAL, FROM_ELSEWHERE } origin;

EARLY static origin origin_of(void *caller) {
    Dl_info found, own;
    if (!state.active || !dladdr(caller, &found) || !dladdr((void *)scarcity_begin, &own) ||
        found.dli_fbase == own.dli_fbase)
        return SPARED;
    const char *name = basename(found.dli_fname);
    if (strncmp(name, "libltdl.", 8) == 0)
        return SPARED;
    return strncmp(name, "libopal.", 8) == 0 || strncmp(name, "mca_", 4) == 0 ? FROM_LIBOPAL
                                                                              : FROM_ELSEWHERE;
}

EARLY static bool must_fail(origin from, const char *name, int error) {
    if (from == SPARED || (from == FROM_ELSEWHERE && state.plan.only_own))
        return false;
    if (state.failed ? !state.plan.lasting : state.plan.spared-- > 0)
        return false;
    state.failed = state.failed ? state.failed : name;
    errno = error;
    return true;
}

EARLY static void *hold(origin from, void *block) {
    if (from == FROM_LIBOPAL && block) {
        if (state.block_count == sizeof state.blocks / sizeof state.blocks[0])
            abort();
        state.blocks[state.block_count++] = block;
    }
    return block;
}

EARLY static void release(const void *block) {
    for (int i = state.block_count - 1; i >= 0; i--)
        if (state.blocks[i] == block) {
            state.blocks[i] = state.blocks[--state.block_count];
            return;
        }
}

/*
 * Begins an interposed function: declares `real` and `from`, and returns `failure` if this call is
 * to fail.
 */
#define ENTER(name, error, failure)                         \
    static __typeof__(name) *real;                          \
    if (!real)                                              \
        real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name); \
    origin from = origin_of(__builtin_return_address(0));   \
    if (must_fail(from, #name, error))                      \
    return failure

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved

#define ALLOCATES(type, name, parameters, ...) \
    STAND_IN type name parameters {            \
        ENTER(name, ENOMEM, NULL);             \
        return hold(from, real(__VA_ARGS__));  \
    }

ALLOCATES(void *, malloc, (size_t size), size)
ALLOCATES(void *, calloc, (size_t count, size_t size), count, size)
ALLOCATES(void *, aligned_alloc, (size_t alignment, size_t size), alignment, size)
ALLOCATES(char *, strdup, (const char *text), text)
ALLOCATES(char *, strndup, (const char *text, size_t length), text, length)

STAND_IN void *realloc(void *block, size_t size) {
    ENTER(realloc, ENOMEM, NULL);
    release(block);
    return hold(from, real(block, size));
}

STAND_IN void free(void *block) {
    static __typeof__(free) *real;
    static bool looking; /* dlsym() frees its last error's text */
    if (!real && !looking) {
        looking = true;
        real = (__typeof__(free) *)dlsym(RTLD_NEXT, "free");
    }
    release(block);
    if (real)
        real(block);
}

#define MAKES(type, name, error, failure, parameters, ...) \
    STAND_IN type name parameters {                        \
        ENTER(name, error, failure);                       \
        return real(__VA_ARGS__);                          \
    }
#define OPENS(name, parameters, ...) MAKES(int, name, EMFILE, -1, parameters, __VA_ARGS__)

MAKES(void *, mmap64, ENOMEM, MAP_FAILED,
      (void *at, size_t size, int access, int flags, int fd, off64_t offset), at, size, access,
      flags, fd, offset)
MAKES(void *, shmat, ENOMEM, (void *)-1, (int id, const void *at, int flags), id, at, flags)
MAKES(int, shmget, ENOSPC, -1, (key_t key, size_t size, int flags), key, size, flags)
MAKES(DIR *, opendir, EMFILE, NULL, (const char *path), path)
OPENS(socket, (int family, int type, int protocol), family, type, protocol)
OPENS(socketpair, (int family, int type, int protocol, int fds[2]), family, type, protocol, fds)
#ifndef __GLIBC__
#define __SOCKADDR_ARG struct sockaddr * /* NOLINT(bugprone-reserved-identifier) */
#endif
OPENS(accept4, (int fd, __SOCKADDR_ARG address, socklen_t *length, int flags), fd, address, length,
      flags)
OPENS(epoll_create1, (int flags), flags)
OPENS(eventfd, (unsigned count, int flags), count, flags)
OPENS(timerfd_create, (clockid_t clock, int flags), clock, flags)
OPENS(memfd_create, (const char *name, unsigned flags), name, flags)
OPENS(shm_open, (const char *name, int flags, mode_t mode), name, flags, mode)
OPENS(pipe2, (int fds[2], int flags), fds, flags)

/* Only adding takes memory. */
STAND_IN int epoll_ctl(int set, int action, int fd, struct epoll_event *event) {
    static __typeof__(epoll_ctl) *real;
    if (!real)
        real = (__typeof__(epoll_ctl) *)dlsym(RTLD_NEXT, "epoll_ctl");
    if (action == EPOLL_CTL_ADD &&
        must_fail(origin_of(__builtin_return_address(0)), "epoll_ctl", ENOMEM))
        return -1;
    return real(set, action, fd, event);
}

/* In a coverage build a plugin writes its counts as it is unloaded, which must not fail. */
STAND_IN int dlclose(void *handle) {
    bool active = state.active;
    state.active = false;
    int result = ((__typeof__(dlclose) *)dlsym(RTLD_NEXT, "dlclose"))(handle);
    state.active = active;
    return result;
}

STAND_IN int open64(const char *path, int flags, ...) {
    ENTER(open64, EMFILE, -1);
    va_list args;
    va_start(args, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;
    va_end(args);
    return real(path, flags, mode);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
