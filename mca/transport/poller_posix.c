#include "mca/transport/poller.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { BATCH = 64 };

struct opal__poller {
    int fd;
    opal_watch kicks; /* an eventfd */
    int count;        /* of the events that are being dispatched */
    struct epoll_event events[BATCH];
};

opal_status opal__poller_create(opal__poller **created) {
    opal__poller *poller = *created = calloc(1, sizeof *poller);
    if (!poller)
        return OPAL_FAIL_MEMORY();
    poller->kicks.fd = -1;
    if ((poller->fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (poller->kicks.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return OPAL_FAIL_ERRNO("cannot make a worker's descriptors (see `ulimit -n`)");
    return opal__poller_set(poller, &poller->kicks, OPAL_READABLE);
}

void opal__poller_destroy(opal__poller *poller) {
    if (!poller)
        return;
    if (poller->kicks.fd >= 0)
        close(poller->kicks.fd);
    if (poller->fd >= 0)
        close(poller->fd);
    free(poller);
}

int opal__poller_fd(const opal__poller *poller) {
    return poller->fd;
}

opal_status opal__poller_set(opal__poller *poller, opal_watch *watch, unsigned events) {
    if (events == watch->events)
        return OPAL_OK;
    struct epoll_event event = {.events = (events & OPAL_READABLE ? EPOLLIN : 0) |
                                          (events & OPAL_WRITABLE ? EPOLLOUT : 0),
                                .data.ptr = watch};
    int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(poller->fd, change, watch->fd, &event) != 0 && events)
        return OPAL_FAIL_ERRNO("cannot watch a descriptor");
    watch->events = events;
    for (int i = 0; !events && i < poller->count; i++)
        if (poller->events[i].data.ptr == watch)
            poller->events[i].data.ptr = NULL;
    return OPAL_OK;
}

bool opal__poller_dispatch(opal__poller *poller, int timeout) {
    bool called = false;
    poller->count = epoll_wait(poller->fd, poller->events, BATCH, timeout);
    for (int i = 0; i < poller->count; i++) {
        opal_watch *watch = poller->events[i].data.ptr;
        uint32_t events = poller->events[i].events;
        if (watch == &poller->kicks) {
            eventfd_t kicks;
            eventfd_read(watch->fd, &kicks);
        } else if (watch) {
            watch->ready(watch,
                         (events & (EPOLLIN | EPOLLERR | EPOLLHUP) ? OPAL_READABLE : 0U) |
                             (events & (EPOLLOUT | EPOLLERR | EPOLLHUP) ? OPAL_WRITABLE : 0U));
            called = true;
        }
    }
    poller->count = 0;
    return called;
}

void opal__poller_wait(opal__poller *poller, int timeout) {
    poll(&(struct pollfd){.fd = poller->fd, .events = POLLIN}, 1, timeout);
}

void opal__poller_kick(opal__poller *poller) {
    int error = errno;
    eventfd_write(poller->kicks.fd, 1);
    errno = error;
}

void opal__poller_init_condition(pthread_cond_t *condition) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

void opal__poller_await_condition(pthread_cond_t *condition, pthread_mutex_t *lock,
                                  int64_t deadline) {
    struct timespec until = {.tv_sec = deadline / 1000000000, .tv_nsec = deadline % 1000000000};
    if (deadline == INT64_MAX)
        pthread_cond_wait(condition, lock);
    else
        pthread_cond_timedwait(condition, lock, &until);
}
