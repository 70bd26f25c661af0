/* The one thing that a worker sleeps on: poller_posix.c or poller_windows.c. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_POLLER_H
#define OPAL_MCA_TRANSPORT_WAIT_POLLER_H

#include <opal/transport_component.h>

#include <pthread.h>

typedef struct opal__poller opal__poller;

/* In a child of fork(), `forked` is called with `arg` unless it is NULL, and the watched
 * descriptors are replaced. */
opal_status opal__poller_create(void (*forked)(void *), void *arg, opal__poller **created);
void opal__poller_destroy(opal__poller *poller);

/* What opal_worker_fd() gives. */
int opal__poller_fd(const opal__poller *poller);

/* As opal_watch_set() and opal_watch_pause(). */
opal_status opal__poller_set(opal__poller *poller, opal_watch *watch, unsigned events);
void opal__poller_pause(opal__poller *poller, opal_watch *watch);
bool opal__poller_has_paused(const opal__poller *poller);

/* A dispatch does not count its calls of this one watch. Windows lacks it. */
void opal__poller_overlook(opal__poller *poller, const opal_watch *watch);

/* Waits up to `timeout` milliseconds (-1: for ever) for a watch or a kick, calls the watches that
 * are ready, and forgets the kicks unless it is to keep them. Returns whether it called any. It may
 * return early. */
bool opal__poller_dispatch(opal__poller *poller, int timeout, bool keep_kicks);

/* Only waits in that way, and so may run while another thread uses the poller. */
void opal__poller_wait(opal__poller *poller, int timeout);

/* Ends the current or next wait. Any thread or signal handler may call it. */
void opal__poller_kick(opal__poller *poller);

/* Has a wait end by the `deadline` of opal__deadline(), or soon after. This may end the pauses. */
void opal__poller_wake_at(opal__poller *poller, int64_t deadline);

/* Waits up to `timeout` milliseconds for any of some descriptors to turn readable. OPAL_OK means
 * that the first has, and OPAL_AGAIN that it has not. */
enum { OPAL__AWAITED_MOST = 64 };
opal_status opal__poller_await_first(const int *fds, size_t count, int timeout);

/* A condition variable for the threads that wait while another polls. A wait on it ends by the
 * `deadline` of opal__deadline(), whatever is done to the time of day. */
void opal__poller_init_condition(pthread_cond_t *condition);
void opal__poller_await_condition(pthread_cond_t *condition, pthread_mutex_t *lock,
                                  int64_t deadline);

#endif
