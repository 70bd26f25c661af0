/* Copying straight between two processes' memories. */
#include "components/transport/sm/sm.h"

#include <sys/uio.h>

bool opal__sm_remote_usable(const sm_link *link) {
    return link->endpoint->config->process_vm && link->remote.process && link->remote.cookie_at &&
           !link->remote.refused;
}

static struct iovec over_there(uint64_t address, size_t length) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
    return (struct iovec){(void *)(uintptr_t)address, length};
}

/* The cookie is read after the data. The peer clears its cookie before it releases its buffers, so
 * an intact cookie proves that the data came from the right process and was still valid. */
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
