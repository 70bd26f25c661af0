/* The table of peers: learning of them, and giving them up. */
#include "mca/transport/core/peer.h"

#include "mca/transport/core/callback.h"
#include "mca/transport/core/link.h"
#include "mca/transport/core/shortage.h"
#include "mca/transport/wait/threads.h"
#include "mca/transport/wire/credit.h"
#include "mca/transport/wire/queue.h"
#include "mca/transport/wire/rendezvous.h"

#include <stdlib.h>

/* Whether the worker was told of this id when it was created. */
static bool is_promised(const opal_worker *worker, int id) {
    return id == worker->options.id || (id >= 0 && id < worker->options.peers);
}

bool opal__peer_is_other(const opal_worker *worker, int id) {
    return id != worker->options.id && (is_promised(worker, id) || opal__peer_find(worker, id));
}

/* How many ids lie between our own and that one, counting upwards and round to 0. */
static int distance_to(const opal_worker *worker, int id) {
    return (id - worker->options.id - 1) & OPAL_PEER_MAX;
}

static opal_status make_room(opal_worker *worker, int id) {
    opal__peers *peers = &worker->peers;
    size_t capacity = (size_t)(id < peers->count ? peers->count : 2 * id);
    opal__peer **by_id = calloc(capacity, sizeof(opal__peer *));
    if (!by_id)
        return OPAL_FAIL_MEMORY();
    opal__copy(by_id, peers->by_id, peers->capacity * sizeof(opal__peer *));
    free(peers->by_id);
    peers->by_id = by_id;
    peers->capacity = capacity;
    return OPAL_OK;
}

static opal_status make_peer(opal_worker *worker, int id, opal__peer **made) {
    opal__peers *peers = &worker->peers;
    if ((size_t)id >= peers->capacity && make_room(worker, id))
        return OPAL_ERR_NO_MEMORY;
    opal__peer *peer =
        opal__allocate_with_protocols(sizeof *peer, offsetof(opal__peer, protocols), true);
    if (!peer)
        return OPAL_FAIL_MEMORY();
    peer->link = (opal_link){.peer = id, .leads = worker->options.id < id};
    peer->worker = worker;
    opal__list_init(&peer->deferred);
    opal__list_init(&peer->in_scheduled);
    opal__list_init(&peer->in_state);
    opal__list_append(&peers->all, &peer->in_all);
    opal__queue_init(peer);
    opal__credit_init(peer);
    opal__rendezvous_init(peer);
    OPAL_EACH_PROTOCOL(peer_init, peer);

    peers->others += !is_promised(worker, id);
    if (id >= peers->count)
        peers->count = id + 1;
    if (distance_to(worker, id) < peers->next_to_watch)
        peers->next_to_watch = distance_to(worker, id);
    *made = peers->by_id[id] = peer;
    return OPAL_OK;
}

void opal__peers_free(opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->peers.all) {
        opal__peer *peer = OPAL_CONTAINER(node, opal__peer, in_all);
        OPAL_EACH_PROTOCOL(peer_free, peer);
        opal__channels_free(peer);
        opal__map_clear(&peer->wire.rendezvous.by_id, NULL);
        free(peer->dialing.address);
        free(peer->dialing.attempts);
        free(peer->reason);
        free(peer);
    }
    free(worker->peers.by_id);
}

opal_status opal__peer_get(opal_worker *worker, int id, opal__peer **peer) {
    if ((*peer = opal__peer_find(worker, id)))
        return OPAL_OK;
    if (is_promised(worker, id))
        return make_peer(worker, id, peer);
    if (worker->options.lookup)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "there is no peer %d; the ranks are 0 to %d", id,
                         worker->options.peers - 1);
    return OPAL_FAIL(OPAL_ERR_ARGUMENT, "there is no peer %d; add it with opal_worker_add_peer()",
                     id);
}

opal_status opal__peer_meet(opal_worker *worker, const opal__identity *identity, opal__peer **met) {
    opal_status status;
    if (!(*met = opal__peer_find(worker, identity->id)) &&
        (status = make_peer(worker, identity->id, met)))
        return status;
    opal__peer *peer = *met;
    if (peer->identity.window == 0) {
        peer->identity = *identity;
        opal__credit_start(peer);
    }
    if (peer->identity.instance != identity->instance)
        return OPAL_FAIL(OPAL_ERR_EXISTS,
                         "two workers have the id %d; give each its own in opal_worker_options",
                         identity->id);
    return OPAL_OK;
}

/* Keeps a copy of an address, which must be that of `wanted` unless that is OPAL_ANY_PEER. */
static opal_status learn(opal_worker *worker, int wanted, const void *bytes, size_t length,
                         opal__peer **peer) {
    opal__address address;
    if (!bytes)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the address is NULL");
    opal_status status = opal__address_read(bytes, length, &address);
    if (status)
        return status;
    if (wanted != OPAL_ANY_PEER && wanted != address.identity.id)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the lookup gave that of worker %d",
                         address.identity.id);
    void *copy = malloc(length);
    if (!copy)
        return OPAL_FAIL_MEMORY();
    if ((status = opal__peer_meet(worker, &address.identity, peer)) || (*peer)->dialing.address) {
        free(copy);
        return status;
    }
    (*peer)->dialing.address = memcpy(copy, bytes, length);
    (*peer)->dialing.address_length = length;
    return OPAL_OK;
}

opal_status opal__peer_address(opal__peer *peer, opal__address *address) {
    opal_worker *worker = peer->worker;
    int id = peer->link.peer;
    if (!peer->dialing.address) {
        const void *bytes = NULL;
        size_t length = 0;
        if (!is_promised(worker, id))
            return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "its address has not been added");
        opal_last_error_set("the lookup failed");
        opal_status status =
            worker->options.lookup(worker->options.lookup_arg, id, &bytes, &length);
        if (status == OPAL_PENDING)
            return status;
        if (status || (status = learn(worker, id, bytes, length, &peer)))
            return OPAL_FAIL(status, "its address cannot be had: %s", opal_last_error());
    }
    return opal__address_read(peer->dialing.address, peer->dialing.address_length, address);
}

opal_status opal_worker_add_peer(opal_worker *worker, const void *address, size_t length, int *id) {
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    opal__peer *peer = NULL;
    if ((status = learn(worker, OPAL_ANY_PEER, address, length, &peer)))
        return opal__leave(worker, status);
    if (id)
        *id = peer->link.peer;
    if (peer->link.peer >= worker->peers.added)
        worker->peers.added = peer->link.peer + 1;
    if (worker->callbacks.on_gone)
        status = opal__peer_use(worker, peer->link.peer, &peer);
    opal__peers_recheck(worker);
    return opal__leave(worker, status);
}

/* ---- A peer's end ---- */

void opal__peer_fail_requests(opal__peer *peer, opal_status failure) {
    peer->worker->progress.activity++;
    OPAL_EACH_PROTOCOL(peer_end, peer, failure);
    opal__rendezvous_fail(peer, failure);
    opal__queue_fail(peer, failure);
    OPAL_EACH_PROTOCOL(no_sender, peer->worker, peer->link.peer, failure);
}

void opal__peer_fail(opal__peer *peer, opal_status failure) {
    opal_worker *worker = peer->worker;
    if (worker->options.lost && failure == OPAL_ERR_PEER_GONE)
        worker->options.lost(worker->options.lookup_arg, peer->link.peer);
    opal__link_disconnect(peer);
    opal__list_leave(&peer->in_state);
    peer->state = OPAL__GONE;
    peer->failure = failure;
    opal__credit_stop(peer);
    opal__peer_fail_requests(peer, failure);
    if (!opal__peer_is_self(peer)) {
        worker->peers.gone++;
        worker->peers.live--;
        opal__peers_recheck(worker);
    }
    opal__callbacks_announce(peer);
    opal_log(&worker->framework->base, OPAL_LOG_INFO, "rank %d has gone: %s", peer->link.peer,
             opal__peer_reason(peer));
}

opal_status opal__peer_explain(const opal_worker *worker, int id, opal_status failure) {
    if (failure == OPAL_SHORTAGE)
        return OPAL_FAIL(failure, "rank %d cannot make another link now: %s", worker->options.id,
                         worker->shortage.cause);
    if (id == OPAL_ANY_PEER)
        return OPAL_FAIL(failure, "no message can come, since every peer has gone");
    const opal__peer *peer = worker->peers.by_id[id];
    if (peer->state == OPAL__LINKED)
        return OPAL_FAIL(failure, "rank %d has gone: it is closing its worker", id);
    return OPAL_FAIL(failure, "rank %d %s: %s", id,
                     peer->dialing.chosen            ? "has gone"
                     : failure == OPAL_ERR_PEER_GONE ? "has gone, or cannot be reached"
                                                     : "cannot be reached",
                     opal__peer_reason(peer));
}

/* A worker that waits for any peer needs one live link, to notice when the last has gone. Each
 * takes the next id after its own, so that no rank is linked by all the others. */
static opal_status watch_one_peer(opal_worker *worker) {
    opal__peers *peers = &worker->peers;
    while (peers->live == 0 && peers->next_to_watch < OPAL_PEER_MAX) {
        int id = (worker->options.id + 1 + peers->next_to_watch) & OPAL_PEER_MAX;
        opal__peer *peer;
        opal_status status =
            opal__peer_is_other(worker, id) ? opal__peer_use(worker, id, &peer) : OPAL_OK;
        if (status)
            return status;
        peers->next_to_watch =
            id < peers->count ? distance_to(worker, id) + 1 : distance_to(worker, 0);
    }
    return OPAL_OK;
}

static opal_status expect_any(opal_worker *worker) {
    opal_status status = watch_one_peer(worker);
    if (status || worker->peers.others == 0 || worker->peers.gone < worker->peers.others)
        return status;
    const opal__peer *self = opal__peer_find(worker, worker->options.id);
    if (self->messages_received == self->messages_sent)
        return opal__peer_explain(worker, OPAL_ANY_PEER, OPAL_ERR_PEER_GONE);
    opal__peers_recheck(worker); /* once what it has sent to itself has come */
    return OPAL_OK;
}

opal_status opal__peer_expect_slowly(opal_worker *worker, int id) {
    if (id == OPAL_ANY_PEER)
        return worker->peers.live ? OPAL_OK : expect_any(worker);
    opal__peer *peer;
    opal_status status = opal__peer_use(worker, id, &peer);
    return !status && peer->state == OPAL__GONE ? opal__peer_explain(worker, id, peer->failure)
                                                : status;
}

void opal__peers_recheck(opal_worker *worker) {
    if (worker->peers.live == 0)
        worker->peers.check_wildcards = worker->progress.new_work = true;
}

void opal__peers_check_wildcards(opal_worker *worker) {
    worker->peers.check_wildcards = false;
    bool awaited = false;
    for (int i = 0; i < OPAL_PROTOCOLS_MAX; i++)
        awaited |= opal__protocols[i]->awaits_any && opal__protocols[i]->awaits_any(worker);
    opal_status status = awaited ? opal__peer_expect(worker, OPAL_ANY_PEER) : OPAL_OK;
    if (status)
        OPAL_EACH_PROTOCOL(no_sender, worker, OPAL_ANY_PEER, status);
}
