/* Copying straight between two processes' memories. */
#include "components/transport/sm/sm.h"

#include <sys/uio.h>

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_DEFINED(bytes, length) ((void)(bytes), (void)(length))
#endif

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

bool opal__sm_remote_write(sm_link *link, uint64_t to, const void *from, size_t length) {
    struct iovec here = {(void *)from, length}, there = over_there(to, length);
    return opal__sm_remote_read(link, NULL, 0, 0) &&
           process_vm_writev(link->remote.process, &here, 1, &there, 1, 0) == (ssize_t)length;
}

/* Valgrind sees no write by another process, and would take the bytes for uninitialised. */
void opal__sm_remote_written(const void *bytes, size_t length) {
    (void)VALGRIND_MAKE_MEM_DEFINED(bytes, length);
}
