#include "mca/transport/wait/progress.h"

#include "mca/transport/core/callback.h"
#include "mca/transport/core/link.h"
#include "mca/transport/core/shortage.h"
#include "mca/transport/wait/threads.h"
#include "mca/transport/wire/queue.h"

enum { SWEPT_IN_A_TICK = 256 }; /* departed peers examined per tick */

void opal__endpoint_use(opal__endpoint *endpoint) {
    opal__progress *progress = &endpoint->worker->progress;
    if (!endpoint->in_use)
        progress->polled[progress->polled_count++] = endpoint;
    endpoint->in_use = true;
}

/* Control messages go before the send queue. Returns false if the transport had no room. */
static bool run_for_peer(opal__peer *peer) {
    if (peer->state != OPAL__LINKED)
        opal__link_advance(peer);
    if (peer->state != OPAL__LINKED) /* it is scheduled again if its link comes up */
        return true;
    for (opal__list *node = peer->deferred.next, *next; node != &peer->deferred; node = next) {
        opal__work *work = OPAL_CONTAINER(node, opal__work, node);
        bool done = work->run(peer, work);
        next = node->next; /* read only now, since `run` may have deferred more work */
        if (done)
            opal__list_leave(node);
    }
    return opal__list_empty(&peer->deferred) && opal__queue_flush(peer) &&
           opal__list_empty(&peer->deferred) && peer->state == OPAL__LINKED;
}

void opal__run_deferred(opal_worker *worker) {
    opal__progress *progress = &worker->progress;
    do {
        while (!opal__list_empty(&progress->deferred)) {
            opal__task *task = OPAL_CONTAINER(progress->deferred.next, opal__task, node);
            opal__list_leave(&task->node);
            task->run(task);
        }
        progress->activity += progress->new_work;
        progress->new_work = false;
        for (opal__list *node = progress->scheduled.next, *next; node != &progress->scheduled;
             node = next) {
            bool done = run_for_peer(OPAL_CONTAINER(node, opal__peer, in_scheduled));
            next = node->next; /* read only now, since the work may have scheduled other peers */
            if (done)
                opal__list_leave(node);
        }
        if (OPAL_UNLIKELY(worker->shortage.unreported))
            opal__shortage_report(worker);
        if (OPAL_UNLIKELY(worker->peers.check_wildcards))
            opal__peers_check_wildcards(worker);
    } while (!opal__list_empty(&progress->deferred));
}

void opal__task_postpone(opal_worker *worker, opal__task *task) {
    opal__progress *progress = &worker->progress;
    if (opal__list_empty(&progress->postponed))
        progress->postponed_until = opal__now() + OPAL_MILLISECONDS(20);
    opal__list_remove(&task->node);
    opal__list_append(&progress->postponed, &task->node);
}

static void defer_postponed(opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->progress.postponed) {
        opal__list_leave(node);
        opal__task_defer(worker, OPAL_CONTAINER(node, opal__task, node));
    }
}

/* A host that has made no call for several ticks, and has not armed the worker, has been computing.
 * That counts as activity. */
void opal__note_activity(opal_worker *worker, int64_t tick) {
    enum { AWAY_TICKS = 8 };
    opal__progress *progress = &worker->progress;
    bool active = progress->activity != progress->activity_noted ||
                  (!progress->armed && tick - progress->tick > AWAY_TICKS);
    for (int i = 0; i < OPAL_PROTOCOLS_MAX; i++)
        active |= opal__protocols[i]->date && opal__protocols[i]->date(worker);
    progress->activity_noted = progress->activity;
    if (active)
        progress->active_tick = tick;
}

bool opal__epoll(opal_worker *worker, int timeout) {
    opal__progress *progress = &worker->progress;
    uint64_t before = progress->activity;
    /* A listener that is still starved sets `starved` again. */
    if (!opal__poller_has_paused(progress->poller))
        worker->shortage.starved = false;
    bool found = opal__poller_dispatch(progress->poller, timeout, worker->threads.asleep);
    int64_t tick = opal__tick();
    progress->activity += found;
    if (tick != progress->tick) {
        opal__note_activity(worker, tick);
        opal__departed_sweep(&worker->peers, SWEPT_IN_A_TICK);
        opal__traffic_publish_if_due(worker, tick);
        opal__worker_update_config(worker);
    }
    progress->tick = tick;
    progress->armed = false;
    if (found)
        progress->epoll_gap = 0;
    for (size_t i = 0; i < worker->self.count; i++) {
        bool worked = worker->endpoints[i].ops->progress(&worker->endpoints[i].base);
        progress->activity += worked;
        found |= worked;
    }
    if (!opal__list_empty(&worker->peers.connect_failed))
        opal__links_give_up(worker, !found);
    if (!opal__list_empty(&worker->peers.looking_up))
        opal__links_look_up(worker);
    if (!opal__list_empty(&progress->postponed) && opal__now() >= progress->postponed_until)
        defer_postponed(worker);
    opal__run_deferred(worker);
    if (worker->thread_safe)
        opal__host_loop_pass_on(worker);
    return progress->activity != before;
}

bool opal__needs_epolls(const opal_worker *worker) {
    for (size_t i = 0; i < worker->progress.polled_count; i++)
        if (worker->progress.polled[i]->base.spin_on_watches)
            return true;
    return false;
}

void opal__catch_up(opal_worker *worker) {
    worker->progress.arrivals = 0;
    if (++worker->progress.catch_ups % 64 == 0 || opal__needs_epolls(worker) ||
        !opal__is_up_to_date(worker))
        opal__epoll(worker, 0);
}

bool opal__arm(opal_worker *worker) {
    worker->progress.next_epoll = 0;
    if (worker->thread_safe)
        opal__host_loop_pass_on(worker);
    bool giving_up =
        !opal__list_empty(&worker->peers.connect_failed) &&
        !(worker->shortage.starved && opal__poller_has_paused(worker->progress.poller));
    if (worker->progress.new_work || giving_up || opal__callbacks_due(worker))
        return false;
    for (size_t i = 0; i < worker->self.count; i++)
        if (!worker->endpoints[i].ops->arm(&worker->endpoints[i].base))
            return false;
    for (int i = 0; i < OPAL_PROTOCOLS_MAX; i++)
        if (opal__protocols[i]->arm && !opal__protocols[i]->arm(worker))
            return false;
    if (!opal__list_empty(&worker->progress.postponed))
        opal__poller_wake_at(worker->progress.poller, worker->progress.postponed_until);
    if (!opal__list_empty(&worker->peers.looking_up))
        opal__poller_wake_at(worker->progress.poller, worker->peers.next_lookup);
    int64_t tick = opal__tick();
    opal__note_activity(worker, tick);
    opal__traffic_publish_if_due(worker, tick);
    opal_count(&worker->counters->sleeps, 1);
    worker->progress.armed = true;
    return true;
}

static opal__poller *poller_of(const opal_endpoint *endpoint) {
    return ((const opal__endpoint *)endpoint)->worker->progress.poller;
}

opal_status opal_watch_set(opal_endpoint *endpoint, opal_watch *watch, unsigned events) {
    if (endpoint->forked) /* a child shares the epoll set with its parent */
        return OPAL_OK;
    return opal__poller_set(poller_of(endpoint), watch, events);
}

void opal_watch_pause(opal_endpoint *endpoint, opal_watch *watch) {
    opal__poller_pause(poller_of(endpoint), watch);
}
