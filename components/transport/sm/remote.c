/* Copying straight between two processes' memories. */
#include "components/transport/sm/sm.h"

#include "opal/util/process.h"
#include "opal/util/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_DEFINED(bytes, length) ((void)(bytes), (void)(length))
#endif

enum { TEXT_SIZE = 64 };

bool opal__sm_remote_usable(const sm_link *link) {
    return link->endpoint->config->process_vm && link->remote.process && link->remote.cookie_at &&
           !link->remote.refused;
}

static struct iovec over_there(uint64_t address, size_t length) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
    return (struct iovec){(void *)(uintptr_t)address, length};
}

/* The cookie is read after the data. The peer clears it before it lets go of its buffers, so if it
 * is still there, the data came from the right process and was still on offer. */
bool opal__sm_remote_read(sm_link *link, void *to, uint64_t from, size_t length) {
    sm_remote *remote = &link->remote;
    uint64_t cookie = 0;
    struct iovec here[] = {{to, length}, {&cookie, sizeof cookie}};
    struct iovec there[] = {over_there(from, length), over_there(remote->cookie_at, sizeof cookie)};
    remote->refused = !opal__sm_remote_usable(link) ||
                      process_vm_readv(remote->process, here, 2, there, 2, 0) !=
                          (ssize_t)(length + sizeof cookie) ||
                      cookie != remote->cookie;
    return !remote->refused;
}

bool opal__sm_remote_write(sm_link *link, uint64_t to, const struct iovec *from, size_t length) {
    struct iovec there = over_there(to, length);
    return opal__sm_remote_read(link, NULL, 0, 0) &&
           process_vm_writev(link->remote.process, from, 1, &there, 1, 0) == (ssize_t)length;
}

/* The start of one of a thread's files in /proc; empty if it cannot be read. */
static char *read_about(DIR *threads, const char *thread, const char *file, char text[TEXT_SIZE]) {
    snprintf(text, TEXT_SIZE, "%.20s/%s", thread, file);
    int fd = openat(dirfd(threads), text, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : read(fd, text, TEXT_SIZE - 1);
    if (fd >= 0)
        close(fd);
    text[got > 0 ? got : 0] = '\0';
    return text;
}

/* A thread is stopped or frozen only on its way into or out of the kernel, where `syscall` still
 * names the call. One that merely sleeps may do so in the call, for a page fault. */
static bool is_outside_write(DIR *threads, const char *thread) {
    char text[TEXT_SIZE], *end = strrchr(read_about(threads, thread, "stat", text), ')');
    if (end && end[1] && end[2] && strchr("TtZ", end[2]))
        return true;
    long call = strtol(read_about(threads, thread, "syscall", text), &end, 10);
    if (end == text) /* it is running */
        return false;
    return call != SYS_process_vm_writev ||
           opal__list_index("get_signal,do_freezer_trap,__refrigerator",
                            opal__span_of(read_about(threads, thread, "wchan", text))) >= 0;
}

bool opal__sm_remote_may_be_writing(const sm_link *link) {
    if (!opal__process_table_is_ours())
        return true;
    char path[TEXT_SIZE];
    snprintf(path, sizeof path, "/proc/%ld/task", (long)link->remote.process);
    DIR *threads = opendir(path);
    bool outside = threads != NULL;
    for (const struct dirent *each; outside && (each = readdir(threads));)
        outside = *each->d_name == '.' || is_outside_write(threads, each->d_name);
    if (threads)
        closedir(threads);
    return !outside;
}

/* Valgrind sees no write by another process, and would take the bytes for uninitialised. */
void opal__sm_remote_written(const void *bytes, size_t length) {
    (void)VALGRIND_MAKE_MEM_DEFINED(bytes, length);
}
