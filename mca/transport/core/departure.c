/* What happens when a peer goes: its requests fail with an explanation, and it is later forgotten
 * and freed. */
#include "mca/transport/core/callback.h"
#include "mca/transport/core/link.h"
#include "mca/transport/core/shortage.h"
#include "mca/transport/wait/progress.h"
#include "mca/transport/wait/threads.h"
#include "mca/transport/wire/queue.h"
#include "mca/transport/wire/rendezvous.h"

/* This many departed peers that the host has not asked to forget are kept, so that error messages
 * can say why they went. */
enum { DEPARTED_KEPT = 64 };

/* ---- Freeing departed peers ---- */

static bool is_in_use(const opal__peer *peer) {
    return peer->holds || opal__peer_kept(peer) || opal__callbacks_announcing(peer);
}

static void uncount(opal__peer *peer) {
    peer->worker->peers.others -= !peer->forgotten;
    peer->worker->peers.gone -= !peer->forgotten;
    peer->forgotten = true;
}

void opal__departed_sweep(opal__peers *peers, size_t limit) {
    for (; limit && peers->departed_count; limit--) {
        opal__peer *peer = OPAL_CONTAINER(peers->departed.next, opal__peer, in_departed);
        if (!peer->forgotten && peers->departed_count <= DEPARTED_KEPT)
            break;
        if (is_in_use(peer)) {
            opal__list_remove(&peer->in_departed);
            opal__list_append(&peers->departed, &peer->in_departed);
        } else {
            uncount(peer);
            peers->departed_count--;
            opal__peer_free(peer);
        }
    }
}

/* Examines twice as many peers as have departed since the last run, so the cost per peer is
 * constant. */
void opal__departed_sweep_new(opal__task *task) {
    opal__peers *peers = OPAL_CONTAINER(task, opal__peers, sweep);
    opal__departed_sweep(peers, 2 * peers->unswept);
    peers->unswept = 0;
}

void opal__peer_depart(opal__peer *peer) {
    opal__peers *peers = &peer->worker->peers;
    peers->departed_count += opal__list_empty(&peer->in_departed);
    opal__list_remove(&peer->in_departed);
    opal__list_append(peer->forgotten ? peers->departed.next : &peers->departed,
                      &peer->in_departed);
    peers->unswept++;
    opal__task_defer(peer->worker, &peers->sweep);
}

/* ---- Failing ---- */

void opal__peer_fail_requests(opal__peer *peer, opal_status failure) {
    peer->worker->progress.activity++;
    OPAL_EACH_PROTOCOL(peer_end, peer, failure);
    opal__rendezvous_fail(peer, failure);
    opal__queue_fail(peer, failure);
    OPAL_EACH_PROTOCOL(no_sender, peer->worker, peer->link.peer, failure);
}

static void end(opal__peer *peer, opal_status failure) {
    opal_worker *worker = peer->worker;
    int id = peer->link.peer;
    opal__link_disconnect(peer);
    opal__list_leave(&peer->in_state);
    if (!opal__peer_is_self(peer)) {
        worker->peers.gone++;
        worker->peers.live -= peer->state != OPAL__UNUSED;
        opal__peers_recheck(worker);
    }
    peer->state = OPAL__GONE;
    peer->failure = failure;
    opal__credit_stop(peer);
    opal__peer_fail_requests(peer, failure);
    opal__callbacks_announce(peer);
    opal_log(&worker->framework->base, OPAL_LOG_INFO, "%s %d has gone: %s", opal__id_word(id), id,
             opal__peer_reason(peer));

    if (opal__id_is_number(id))
        opal__map_remove(&worker->peers.by_instance, &peer->by_instance);
    bool is_named = peer->dialing.address || opal__is_rank_or_self(worker, id);
    if (opal__id_is_number(id) || (opal__is_server(worker) && !is_named))
        opal__peer_depart(peer);
}

void opal__peer_fail(opal__peer *peer, opal_status failure) {
    const opal_worker_options *options = &peer->worker->options;
    opal__worker_counters *counters = peer->worker->counters;
    opal_count(peer->dialing.chosen ? &counters->peers_lost : &counters->peers_unreachable, 1);
    if (options->lost && failure == OPAL_ERR_PEER_GONE)
        options->lost(options->lookup_arg, peer->link.peer);
    end(peer, failure);
}

void opal__peer_disconnect(opal__peer *peer, const char *why) {
    if (peer->state == OPAL__BROKEN)
        opal__peer_fail(peer, OPAL_ERR_PEER_GONE);
    if (peer->state == OPAL__GONE)
        return;
    free(peer->reason);
    peer->reason = strdup(why);
    end(peer, OPAL_ERR_PEER_GONE);
}

void opal__peer_abandon(opal_worker *worker, int id) {
    opal__peer_disconnect(opal__peer_find(worker, id),
                          "this worker has disconnected it, since it held up an interrupted call");
}

opal_status opal__peer_explain(const opal_worker *worker, int id, opal_status failure) {
    if (failure == OPAL_SHORTAGE)
        return OPAL_FAIL(failure, "rank %d cannot make another link now: %s", worker->options.id,
                         worker->shortage.cause);
    if (id == OPAL_ANY_PEER)
        return OPAL_FAIL(failure, "no message can come, since every peer has gone; a worker that "
                                  "awaits new ones needs OPAL_WORKER_SERVER");
    const opal__peer *peer = opal__peer_find(worker, id);
    const char *word = opal__id_word(id);
    if (!peer || peer->forgotten)
        return OPAL_FAIL(failure, "%s %d has gone and been forgotten%s", word, id,
                         opal__id_is_number(id) ? "" : ", or has never connected");
    if (peer->state != OPAL__GONE && (peer->restarted_at || peer->state == OPAL__LINKED))
        return OPAL_FAIL(failure, "%s %d has gone: %s", word, id,
                         peer->restarted_at ? "a new worker has its id now"
                                            : "it is closing its worker");
    return OPAL_FAIL(failure, "%s %d %s: %s", word, id,
                     peer->dialing.chosen            ? "has gone"
                     : failure == OPAL_ERR_PEER_GONE ? "has gone, or cannot be reached"
                                                     : "cannot be reached",
                     opal__peer_reason(peer));
}

/* ---- The host's calls ---- */

static const char by_host[] = "this worker has disconnected it";

void opal__peer_forget(opal__peer *peer) {
    opal__peer_disconnect(peer, by_host);
    opal__list_leave(&peer->in_state);
    peer->announced = true;
    OPAL_EACH_PROTOCOL(peer_forget, peer);
    uncount(peer);
    /* Free its id at once, even if the peer is still in use. */
    if (!opal__id_is_number(peer->link.peer))
        opal__peer_renumber(peer);
    opal__peer_depart(peer);
}

static opal_status disconnect_or_forget(opal_worker *worker, int id, bool forget) {
    if (id == worker->options.id)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "%d is this worker's own id", id);
    if (forget && opal__is_rank_or_self(worker, id))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "rank %d is one of the job's, which can only be disconnected", id);
    opal__peer *peer;
    opal_status status = opal__peer_get(worker, id, &peer);
    if (status)
        return status == OPAL_ERR_PEER_GONE ? OPAL_OK : status;
    if (forget)
        opal__peer_forget(peer);
    else
        opal__peer_disconnect(peer, by_host);
    return OPAL_OK;
}

opal_status opal_worker_disconnect(opal_worker *worker, int peer) {
    opal_status status = opal__enter(worker);
    return status ? status : opal__leave(worker, disconnect_or_forget(worker, peer, false));
}

opal_status opal_worker_forget(opal_worker *worker, int peer) {
    opal_status status = opal__enter(worker);
    return status ? status : opal__leave(worker, disconnect_or_forget(worker, peer, true));
}
