/* No transport on Windows has descriptors to watch, so a worker sleeps only until it is kicked. */
#include "mca/transport/wait/poller.h"

#include "opal/util/clock.h"
#include "opal/util/os_windows.h"

#include <stdatomic.h>
#include <stdlib.h>

struct opal__poller {
    HANDLE kicks;            /* an event that stays set until a dispatch resets it */
    _Atomic int64_t wake_at; /* the deadline for the next wait, or 0 */
};

opal_status opal__poller_create(void (*forked)(void *), void *arg, opal__poller **created) {
    (void)forked;
    (void)arg;
    opal__poller *poller = *created = calloc(1, sizeof *poller);
    if (!poller)
        return OPAL_FAIL_MEMORY();
    poller->kicks = CreateEventA(NULL, TRUE, FALSE, NULL);
    return poller->kicks ? OPAL_OK : opal__windows_fail("cannot make a worker's event");
}

void opal__poller_destroy(opal__poller *poller) {
    if (poller && poller->kicks)
        CloseHandle(poller->kicks);
    free(poller);
}

int opal__poller_fd(const opal__poller *poller) {
    (void)poller;
    return -1;
}

opal_status opal__poller_set(opal__poller *poller, opal_watch *watch, unsigned events) {
    (void)poller;
    (void)watch;
    return events ? OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "a worker on Windows cannot watch descriptors")
                  : OPAL_OK;
}

void opal__poller_pause(opal__poller *poller, opal_watch *watch) {
    (void)poller;
    (void)watch;
}

bool opal__poller_has_paused(const opal__poller *poller) {
    (void)poller;
    return false;
}

static bool await_kick(opal__poller *poller, int timeout) {
    int64_t wake_at = atomic_exchange(&poller->wake_at, 0);
    int left = wake_at ? opal__poll_timeout(wake_at) : timeout;
    if (timeout < 0 || left < timeout)
        timeout = left;
    return WaitForSingleObject(poller->kicks, timeout < 0 ? INFINITE : (DWORD)timeout) ==
           WAIT_OBJECT_0;
}

bool opal__poller_dispatch(opal__poller *poller, int timeout, bool keep_kicks) {
    if (await_kick(poller, timeout) && !keep_kicks)
        ResetEvent(poller->kicks);
    return false;
}

void opal__poller_wait(opal__poller *poller, int timeout) {
    await_kick(poller, timeout);
}

void opal__poller_kick(opal__poller *poller) {
    SetEvent(poller->kicks);
}

void opal__poller_wake_at(opal__poller *poller, int64_t deadline) {
    poller->wake_at = deadline;
}

opal_status opal__poller_await_first(const int *fds, size_t count, int timeout) {
    (void)fds;
    (void)count;
    (void)timeout;
    return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "libopal on Windows cannot wait for descriptors");
}

void opal__poller_init_condition(pthread_cond_t *condition) {
    pthread_cond_init(condition, NULL);
}

void opal__poller_await_condition(pthread_cond_t *condition, pthread_mutex_t *lock,
                                  int64_t deadline) {
    /* Winpthreads has no condition variable on the monotonic clock, but it can wait with a relative
     * timeout. */
    int left = opal__poll_timeout(deadline);
    struct timespec length = {.tv_sec = left / 1000, .tv_nsec = left % 1000 * 1000000L};
    if (left < 0)
        pthread_cond_wait(condition, lock);
    else
        pthread_cond_timedwait_relative_np(condition, lock, &length);
}
