/* Non-blocking progress. A "poll" calls the transports' `progress` and runs deferred work. An
 * "epoll" also checks the worker's file descriptors, which costs a system call. A "tick" is one
 * value of opal__tick(), and lasts about 17 ms. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_PROGRESS_H
#define OPAL_MCA_TRANSPORT_WAIT_PROGRESS_H

#include "mca/transport/core/work.h"
#include "mca/transport/core/worker.h"
#include "opal/util/clock.h"

/* Includes the endpoint in every poll from now on. */
void opal__endpoint_use(opal__endpoint *endpoint);

/* Schedules a task to run before the current call returns. The task may defer itself again, or free
 * itself. */
OPAL_INLINE void opal__task_defer(opal_worker *worker, opal__task *task) {
    worker->progress.new_work = true;
    if (opal__list_empty(&task->node))
        opal__list_append(&worker->progress.deferred, &task->node);
}

/* Schedules a task to run some milliseconds from now and not earlier. Use it to retry something
 * that no event signals. */
void opal__task_postpone(opal_worker *worker, opal__task *task);

void opal__run_deferred(opal_worker *worker);

/* Polls the transports that are in use and runs deferred work. Returns whether anything
 * happened. */
OPAL_INLINE bool opal__poll(opal_worker *worker) {
    opal__progress *progress = &worker->progress;
    uint64_t before = progress->activity;
    for (size_t i = 0; i < progress->polled_count; i++)
        progress->activity += progress->polled[i]->ops->progress(&progress->polled[i]->base);
    if (OPAL_UNLIKELY(progress->new_work || !opal__list_empty(&progress->scheduled)))
        opal__run_deferred(worker);
    return progress->activity != before;
}

/* Dispatches the ready descriptors, waiting up to `timeout` milliseconds for them, and then polls
 * all transports. Returns whether anything happened. */
bool opal__epoll(opal_worker *worker, int timeout);

/* Whether some link's next message can be detected only by an epoll. */
bool opal__needs_epolls(const opal_worker *worker);

/* Whether there has been an epoll in this tick. The fast paths run only then. */
OPAL_INLINE bool opal__is_up_to_date(const opal_worker *worker) {
    return opal__tick() == worker->progress.tick;
}

void opal__catch_up(opal_worker *worker);

/* A program may be too busy ever to wait. One epoll per tick still detects departed peers and new
 * links, and delays one message by a microsecond or two. If some link is signalled only by its
 * descriptor, one epoll per 100 arrivals keeps busy links from starving it. Otherwise one per 6,400
 * arrivals does the same for new links. */
OPAL_INLINE void opal__epoll_if_stale(opal_worker *worker) {
    if (OPAL_UNLIKELY(!opal__is_up_to_date(worker) || worker->progress.arrivals >= 100))
        opal__catch_up(worker);
}

/* Whether the host has woken or interrupted the worker, and so must not sleep on its descriptor. */
OPAL_INLINE bool opal__is_signalled(const opal_worker *worker) {
    return atomic_load(&worker->progress.woken) || atomic_load(&worker->progress.interrupted);
}

/* Updates `active_tick`, and timestamps the requests that have no start time yet. */
void opal__note_activity(opal_worker *worker, int64_t tick);

/* Prepares to sleep: asks every transport to signal a descriptor on its next event. Returns false
 * if there is work to do instead. */
bool opal__arm(opal_worker *worker);

#endif
