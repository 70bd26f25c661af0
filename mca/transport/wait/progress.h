/* The work of a worker that does not wait: polling the transports and its descriptors, and running
 * deferred work. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_PROGRESS_H
#define OPAL_MCA_TRANSPORT_WAIT_PROGRESS_H

#include "mca/transport/core/work.h"
#include "mca/transport/core/worker.h"
#include "opal/util/clock.h"

/* Has the endpoint take part in every poll. */
void opal__endpoint_use(opal__endpoint *endpoint);

/* Has a task run before the current call returns. It may defer itself again, or free itself. */
OPAL_INLINE void opal__task_defer(opal_worker *worker, opal__task *task) {
    worker->progress.new_work = true;
    if (opal__list_empty(&task->node))
        opal__list_append(&worker->progress.deferred, &task->node);
}

/* Has a task run some milliseconds from now, and not before, to try again what no event announces.
 */
void opal__task_postpone(opal_worker *worker, opal__task *task);

void opal__run_deferred(opal_worker *worker);

/* Polls the transports that are in use and runs deferred work. Returns whether anything happened.
 */
OPAL_INLINE bool opal__poll(opal_worker *worker) {
    opal__progress *progress = &worker->progress;
    uint64_t before = progress->activity;
    for (size_t i = 0; i < progress->polled_count; i++)
        progress->activity += progress->polled[i]->ops->progress(&progress->polled[i]->base);
    if (OPAL_UNLIKELY(progress->new_work || !opal__list_empty(&progress->scheduled)))
        opal__run_deferred(worker);
    return progress->activity != before;
}

/* A poll of all transports that first serves the descriptors, waiting up to `timeout` milliseconds
 * for them. */
bool opal__epoll(opal_worker *worker, int timeout);

/* Whether some link's next message would show only in an epoll. */
bool opal__needs_epolls(const opal_worker *worker);

/* Whether there has been an epoll in this tick. The fast paths run only then. */
OPAL_INLINE bool opal__is_up_to_date(const opal_worker *worker) {
    return opal__tick() == worker->progress.tick;
}

void opal__catch_up(opal_worker *worker);

/* A program may be too busy ever to wait. One epoll in each tick still shows it a peer's end or a
 * new link, and delays one message by a microsecond or two. One for every 100 arrivals keeps a busy
 * link from holding back a quiet one that only its descriptor announces. With no such link, one for
 * every 6,400 does that for new ones. */
OPAL_INLINE void opal__epoll_if_stale(opal_worker *worker) {
    if (OPAL_UNLIKELY(!opal__is_up_to_date(worker) || worker->progress.arrivals >= 100))
        opal__catch_up(worker);
}

/* Whether the host has woken or interrupted the worker, and so must not sleep on its descriptor. */
OPAL_INLINE bool opal__is_signalled(const opal_worker *worker) {
    return atomic_load(&worker->progress.woken) || atomic_load(&worker->progress.interrupted);
}

/* Brings `active_tick` and the requests' dates up to date. */
void opal__note_activity(opal_worker *worker, int64_t tick);

/* Has every transport promise a wake-up. False if there is work instead. */
bool opal__arm(opal_worker *worker);

#endif
