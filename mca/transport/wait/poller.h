/* The poller: the one object that a worker sleeps on, implemented in poller_posix.c or
 * poller_windows.c. A watch is a file descriptor with a callback. A kick is a wake-up from another
 * thread or a signal handler. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_POLLER_H
#define OPAL_MCA_TRANSPORT_WAIT_POLLER_H

#include <opal/transport_component.h>

#include <pthread.h>

typedef struct opal__poller opal__poller;

/* In a child of fork(), `forked` is called with `arg` unless it is NULL, and the watched
 * descriptors are replaced. */
opal_status opal__poller_create(void (*forked)(void *), void *arg, opal__poller **created);
void opal__poller_destroy(opal__poller *poller);

/* The descriptor that opal_worker_fd() returns. */
int opal__poller_fd(const opal__poller *poller);

/* These implement opal_watch_set() and opal_watch_pause(). */
opal_status opal__poller_set(opal__poller *poller, opal_watch *watch, unsigned events);
void opal__poller_pause(opal__poller *poller, opal_watch *watch);
bool opal__poller_has_paused(const opal__poller *poller);

/* Excludes one watch from the result of opal__poller_dispatch(), so that it does not count as
 * activity. Not available on Windows. */
void opal__poller_overlook(opal__poller *poller, const opal_watch *watch);

/* Waits up to `timeout` milliseconds (-1: for ever) for a watch or a kick, calls the watches that
 * are ready, and clears the kicks unless `keep_kicks` is set. Returns whether it called any watch.
 * It may return early. */
bool opal__poller_dispatch(opal__poller *poller, int timeout, bool keep_kicks);

/* Waits like opal__poller_dispatch() but calls and clears nothing, so it may run while another
 * thread uses the poller. */
void opal__poller_wait(opal__poller *poller, int timeout);

/* Ends the current or next wait. Any thread or signal handler may call it. */
void opal__poller_kick(opal__poller *poller);

/* Makes a wait end at or soon after `deadline`, from opal__deadline(). This may also resume paused
 * watches. */
void opal__poller_wake_at(opal__poller *poller, int64_t deadline);

/* Waits up to `timeout` milliseconds for any of `fds` to become readable. Returns OPAL_OK if the
 * first is readable, and OPAL_AGAIN if it is not. */
enum { OPAL__AWAITED_MOST = 64 };
opal_status opal__poller_await_first(const int *fds, size_t count, int timeout);

/* A condition variable for the threads that wait while another polls. A wait on it ends by the
 * `deadline` of opal__deadline(), even if the system clock is changed. */
void opal__poller_init_condition(pthread_cond_t *condition);
void opal__poller_await_condition(pthread_cond_t *condition, pthread_mutex_t *lock,
                                  int64_t deadline);

#endif
