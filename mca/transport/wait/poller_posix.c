#include "mca/transport/wait/poller.h"

#include "opal/util/list.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { BATCH = 64, PAUSE = 10000000 /* nanoseconds */ };

struct opal__poller {
    int fd;
    opal_watch kicks; /* an eventfd */
    /* Resumes paused watches; created up front, since pauses start when descriptors run out. */
    opal_watch timer;
    const opal_watch *overlooked;
    int count; /* how many `events` are being dispatched */
    struct epoll_event events[BATCH];
    opal__list watches, paused;
    opal__list in_pollers;
    void (*forked)(void *);
    void *arg;
};

/* Stored in a watch's `internal`. */
typedef struct __attribute__((may_alias)) listing {
    opal__list node;
    bool paused;
} listing;

_Static_assert(sizeof(listing) <= sizeof((opal_watch *)NULL)->internal, "it fits the watch");

static listing *listing_of(opal_watch *watch) {
    return (listing *)watch->internal;
}

static opal_watch *watch_at(opal__list *node) {
    return OPAL_CONTAINER(node, opal_watch, internal);
}

/* ---- Forks ----
 *
 * A child inherits every socket, and a peer sees a connection end only when every process has
 * closed it. There is no close-on-fork flag, so a fork handler closes the sockets. It finds them
 * through a process-wide list of pollers. The list's lock also guards each poller's lists of
 * watches. */

static pthread_mutex_t pollers_lock = PTHREAD_MUTEX_INITIALIZER;
static opal__list pollers = {&pollers, &pollers};
static bool handles_forks;

static void lock_pollers(void) {
    pthread_mutex_lock(&pollers_lock);
}

static void unlock_pollers(void) {
    pthread_mutex_unlock(&pollers_lock);
}

/* Replaces the descriptors instead of closing them, so that their numbers stay in use and their
 * owners can still close them. A duplicate of the epoll descriptor is a safe placeholder, since it
 * can be neither read nor written. */
static void replace_descriptors(const opal__poller *poller, const opal__list *watches) {
    OPAL_LIST_EACH (node, watches)
        dup3(poller->fd, watch_at(node)->fd, O_CLOEXEC);
}

/* Runs in the child. The pollers leave the list, because the child may close and reuse their
 * descriptor numbers, which its own forks must then not replace. */
static void enter_child(void) {
    int error = errno;
    OPAL_LIST_EACH (node, &pollers) {
        opal__poller *poller = OPAL_CONTAINER(node, opal__poller, in_pollers);
        replace_descriptors(poller, &poller->watches);
        replace_descriptors(poller, &poller->paused);
        if (poller->forked)
            poller->forked(poller->arg);
        opal__list_leave(node);
    }
    errno = error;
    unlock_pollers();
}

static void handle_forks(void) {
    handles_forks = pthread_atfork(lock_pollers, unlock_pollers, enter_child) == 0;
}

static opal_status enlist(opal__poller *poller) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handle_forks);
    lock_pollers();
    opal__list_append(&pollers, &poller->in_pollers);
    unlock_pollers();
    return handles_forks ? OPAL_OK : OPAL_FAIL_MEMORY();
}

/* Moves a watch to `list`, or only removes it from its current list if that is NULL. */
static void relist(opal_watch *watch, opal__list *list, bool paused) {
    listing *place = listing_of(watch);
    lock_pollers();
    if (watch->events)
        opal__list_remove(&place->node);
    if (list)
        opal__list_append(list, &place->node);
    place->paused = paused;
    unlock_pollers();
}

/* ---- Watches ---- */

static int control(const opal__poller *poller, int change, opal_watch *watch, uint32_t events) {
    return epoll_ctl(poller->fd, change, watch->fd,
                     &(struct epoll_event){.events = events, .data.ptr = watch});
}

static uint32_t to_epoll(unsigned events) {
    return (events & OPAL_READABLE ? EPOLLIN : 0U) | (events & OPAL_WRITABLE ? EPOLLOUT : 0U);
}

opal_status opal__poller_set(opal__poller *poller, opal_watch *watch, unsigned events) {
    if (events == watch->events)
        return OPAL_OK;
    int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    bool deferred = change == EPOLL_CTL_MOD && listing_of(watch)->paused;
    if (!deferred && control(poller, change, watch, to_epoll(events)) != 0 && events)
        return OPAL_FAIL_ERRNO("cannot watch a descriptor");
    if (change != EPOLL_CTL_MOD)
        relist(watch, events ? &poller->watches : NULL, false);
    watch->events = events;
    for (int i = 0; !events && i < poller->count; i++)
        if (poller->events[i].data.ptr == watch)
            poller->events[i].data.ptr = NULL;
    return OPAL_OK;
}

/* The watch stays in the set, since adding it again could fail. The kernel always reports a
 * hang-up, so the watch is made one-shot. */
void opal__poller_pause(opal__poller *poller, opal_watch *watch) {
    if (!watch->events || listing_of(watch)->paused)
        return;
    if (opal__list_empty(&poller->paused))
        timerfd_settime(poller->timer.fd, 0, &(struct itimerspec){.it_value.tv_nsec = PAUSE}, NULL);
    control(poller, EPOLL_CTL_MOD, watch, EPOLLONESHOT);
    relist(watch, &poller->paused, true);
}

bool opal__poller_has_paused(const opal__poller *poller) {
    return !opal__list_empty(&poller->paused);
}

static void end_pauses(opal_watch *timer, unsigned events) {
    (void)events;
    opal__poller *poller = OPAL_CONTAINER(timer, opal__poller, timer);
    timerfd_settime(timer->fd, 0, &(struct itimerspec){0}, NULL);
    OPAL_LIST_EACH (node, &poller->paused) {
        opal_watch *watch = watch_at(node);
        control(poller, EPOLL_CTL_MOD, watch, to_epoll(watch->events));
        relist(watch, &poller->watches, false);
    }
}

void opal__poller_overlook(opal__poller *poller, const opal_watch *watch) {
    poller->overlooked = watch;
}

bool opal__poller_dispatch(opal__poller *poller, int timeout, bool keep_kicks) {
    bool called = false;
    poller->count = epoll_wait(poller->fd, poller->events, BATCH, timeout);
    for (int i = 0; i < poller->count; i++) {
        opal_watch *watch = poller->events[i].data.ptr;
        uint32_t events = poller->events[i].events;
        if (watch == &poller->kicks) {
            eventfd_t kicks;
            if (!keep_kicks)
                eventfd_read(watch->fd, &kicks);
        } else if (watch && !listing_of(watch)->paused) {
            called |= watch == &poller->timer ? opal__poller_has_paused(poller)
                                              : watch != poller->overlooked;
            watch->ready(watch,
                         (events & (EPOLLIN | EPOLLERR | EPOLLHUP) ? OPAL_READABLE : 0U) |
                             (events & (EPOLLOUT | EPOLLERR | EPOLLHUP) ? OPAL_WRITABLE : 0U));
        }
    }
    poller->count = 0;
    return called;
}

/* ---- The poller itself ---- */

opal_status opal__poller_create(void (*forked)(void *), void *arg, opal__poller **created) {
    opal__poller *poller = *created = calloc(1, sizeof *poller);
    if (!poller)
        return OPAL_FAIL_MEMORY();
    poller->fd = poller->kicks.fd = poller->timer.fd = -1;
    poller->timer.ready = end_pauses;
    poller->forked = forked;
    poller->arg = arg;
    opal__list_init(&poller->watches);
    opal__list_init(&poller->paused);
    opal_status status = enlist(poller);
    if (status)
        return status;
    if ((poller->fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (poller->kicks.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (poller->timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0)
        return OPAL_FAIL_ERRNO("cannot make a worker's descriptors (see `ulimit -n`)");
    status = opal__poller_set(poller, &poller->kicks, OPAL_READABLE);
    return status ? status : opal__poller_set(poller, &poller->timer, OPAL_READABLE);
}

void opal__poller_destroy(opal__poller *poller) {
    if (!poller)
        return;
    lock_pollers();
    opal__list_remove(&poller->in_pollers);
    unlock_pollers();
    const int fds[] = {poller->timer.fd, poller->kicks.fd, poller->fd};
    for (size_t i = 0; i < OPAL_COUNT(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    free(poller);
}

int opal__poller_fd(const opal__poller *poller) {
    return poller->fd;
}

void opal__poller_wait(opal__poller *poller, int timeout) {
    poll(&(struct pollfd){.fd = poller->fd, .events = POLLIN}, 1, timeout);
}

void opal__poller_kick(opal__poller *poller) {
    int error = errno;
    eventfd_write(poller->kicks.fd, 1);
    errno = error;
}

void opal__poller_wake_at(opal__poller *poller, int64_t deadline) {
    struct itimerspec once = {.it_value = {deadline / 1000000000, deadline % 1000000000}};
    timerfd_settime(poller->timer.fd, TFD_TIMER_ABSTIME, &once, NULL);
}

opal_status opal__poller_await_first(const int *fds, size_t count, int timeout) {
    struct pollfd watched[OPAL__AWAITED_MOST] = {0};
    for (size_t i = 0; i < count; i++)
        watched[i] = (struct pollfd){.fd = fds[i], .events = POLLIN};
    if (poll(watched, count, timeout) < 0 && errno != EINTR)
        return OPAL_FAIL_ERRNO("cannot wait for descriptor %d", *fds);
    if (watched->revents & POLLNVAL)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "descriptor %d is not open", *fds);
    return watched->revents ? OPAL_OK : OPAL_AGAIN;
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
