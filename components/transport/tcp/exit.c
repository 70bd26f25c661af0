/*
 * Delays the exit of a process until its last packets are acknowledged.
 *
 * The network may lose a packet of a send that is already complete. After the process has exited,
 * the kernel retransmits only as long as nothing arrives from the peer. opal_worker_destroy() waits
 * for the acknowledgement, and this file does so for a process that calls exit() with its worker
 * open. No context is at hand then, so the links are kept in a process-wide list.
 */
#include "components/transport/tcp/tcp.h"

#include <poll.h>
#include <pthread.h>

/* Time for a packet to be lost and resent four times over. */
#define EXIT_WAIT OPAL_MILLISECONDS(5000)

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static opal__list links = {&links, &links};

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

void opal__tcp_unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static void forget_parents_links(void) {
    OPAL_LIST_EACH (node, &links)
        opal__list_leave(node);
    opal__tcp_unlock();
}

static void prepare_for_forks(void) {
    pthread_atfork(lock, opal__tcp_unlock, forget_parents_links);
}

void opal__tcp_lock(void) {
    pthread_once(&once, prepare_for_forks);
    lock();
}

/* Whether a link is connected, and over a path that can lose packets. */
static bool is_exposed(const tcp_link *link) {
    return link->remote.ip.family && !opal__tcp_is_loopback(&link->remote.ip);
}

void opal__tcp_exit_add(tcp_link *link) {
    if (!is_exposed(link))
        return;
    opal__tcp_lock();
    opal__list_append(&links, &link->at_exit);
    opal__tcp_unlock();
}

void opal__tcp_exit_remove(tcp_link *link) {
    if (!is_exposed(link))
        return;
    opal__tcp_lock();
    opal__list_leave(&link->at_exit);
    opal__tcp_unlock();
}

/* Other threads may still be using the links. It reads only their descriptors, which stay open and
 * unchanged while they are in the list. */
__attribute__((destructor)) static void await_acknowledgements(void) {
    int64_t deadline = opal__deadline(EXIT_WAIT);
    lock();
    OPAL_LIST_EACH (node, &links) {
        int fd = OPAL_CONTAINER(node, tcp_link, at_exit)->watch.fd;
        while (opal__tcp_send_state(fd).in_flight > 0 && opal__now() < deadline)
            poll(NULL, 0, 1);
    }
    opal__tcp_unlock();
}
