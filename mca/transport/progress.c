/* The work of a worker that does not wait: polling, chores and callbacks. */
#include "mca/transport/worker.h"

void opal__endpoint_use(opal__endpoint *endpoint) {
    if (!endpoint->in_use)
        endpoint->worker->polled[endpoint->worker->polled_count++] = endpoint;
    endpoint->in_use = true;
}

void opal__worker_rouse(opal_worker *worker) {
    if (worker->asleep || worker->host_asleep)
        opal__poller_kick(worker->poller);
}

static void start_fetches(opal__peer *peer) {
    OPAL_LIST_EACH (node, &peer->to_fetch) {
        opal__list_remove(node);
        opal__list_append(&peer->fetching, node);
        peer->chosen->ops->fetch(&peer->link, &opal__request_at(node)->transfer);
    }
}

/* Returns whether the peer stays among the chores: to be tried again, or since it is in doubt. */
static bool tend_peer(opal__peer *peer) {
    if (peer->phase != OPAL__LINKED)
        opal__link_tend(peer);
    if (peer->phase != OPAL__LINKED)
        return peer->phase == OPAL__DOUBTED;
    opal__offers_withdraw(peer);
    start_fetches(peer);
    return !opal__control_tend(peer) || !opal__send_tend(peer);
}

static bool has_wildcard_peer(const opal__match_queue *posted) {
    OPAL_LIST_EACH (node, &posted->order)
        if (opal__match_at(node)->key.peer == OPAL_ANY_PEER)
            return true;
    return false;
}

void opal__worker_tend(opal_worker *worker) {
    worker->activity += worker->fresh_chores;
    worker->fresh_chores = false;
    OPAL_LIST_EACH (node, &worker->chores)
        if (!tend_peer(OPAL_CONTAINER(node, opal__peer, in_chores)))
            opal__list_leave(node);

    if (worker->wildcards_at_risk) {
        worker->wildcards_at_risk = false;
        if (has_wildcard_peer(&worker->posted) && !opal__peers_remain(worker))
            opal__receives_fail(worker, OPAL_ANY_PEER, OPAL_ERR_PEER_GONE);
    }
}

/* The thread that polls uses up the events and the kicks that other sleepers wait for too. */
static void pass_on(opal_worker *worker) {
    bool woken = atomic_load(&worker->woken);
    if (woken && worker->followers)
        pthread_cond_broadcast(&worker->changed);
    if (!worker->host_asleep) {
        if (worker->host_kicked)
            opal__poller_dispatch(worker->host_poller, 0);
        worker->host_kicked = false;
        worker->host_activity = worker->activity;
    } else if (!worker->host_kicked && (woken || worker->activity != worker->host_activity)) {
        opal__poller_kick(worker->host_poller);
        worker->host_kicked = true;
    }
}

bool opal__worker_look(opal_worker *worker, int timeout) {
    uint64_t before = worker->activity;
    bool stirred = opal__poller_dispatch(worker->poller, timeout);
    worker->tick = opal__tick();
    worker->activity += stirred;
    if (stirred)
        worker->epoll_gap = 0;
    for (opal__endpoint *each = worker->endpoints; each < worker->endpoints + worker->self.count;
         each++) {
        if (!each->ops->progress(&each->base))
            continue;
        worker->activity++;
        stirred = true;
    }
    if (worker->doubted)
        opal__link_end_doubts(worker, !stirred);
    opal__worker_tend(worker);
    if (worker->shared)
        pass_on(worker);
    return worker->activity != before;
}

bool opal__worker_arm(opal_worker *worker) {
    worker->next_epoll = 0;
    if (worker->shared)
        pass_on(worker);
    if (worker->fresh_chores || worker->doubted || opal__worker_has_calls(worker))
        return false;
    for (size_t i = 0; i < worker->self.count; i++)
        if (!worker->endpoints[i].ops->arm(&worker->endpoints[i].base))
            return false;
    return true;
}

static void call_done(opal_worker *worker, opal__request *request) {
    opal_done_fn *done = request->done;
    void *arg = request->arg;
    opal__list_remove(&request->place.entry.order);
    request->is.reported = true;
    opal__worker_leave(worker, opal__request_result(request));
    done((opal_request *)request, arg);
    opal__worker_enter(worker);
}

static void call_gone(opal_worker *worker, opal__peer *peer) {
    opal_gone_fn *gone = worker->on_gone;
    void *arg = worker->on_gone_arg;
    opal__list_leave(&peer->in_news);
    peer->announced = gone != NULL;
    opal__worker_leave(worker, OPAL_OK);
    if (gone) /* a buried peer's id and reason never change */
        gone(arg, peer->link.peer, opal__peer_reason(peer));
    opal__worker_enter(worker);
}

void opal__worker_call(opal_worker *worker) {
    /* Only those that are due now, since a callback may make another due for ever. */
    worker->calling = true;
    worker->activity++;
    bool more = !opal__list_empty(&worker->finished);
    for (const opal__list *last = worker->finished.prev; more;) {
        more = worker->finished.next != last;
        call_done(worker, opal__request_at(worker->finished.next));
    }
    while (!opal__list_empty(&worker->news))
        call_gone(worker, OPAL_CONTAINER(worker->news.next, opal__peer, in_news));
    worker->calling = false;
    /* Another thread may have gone to sleep meanwhile, passing over the callbacks that fell due. */
    opal__worker_rouse(worker);
}
