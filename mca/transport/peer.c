/* The table of peers: learning of them, and giving them up. */
#include "mca/transport/worker.h"

#include <stdlib.h>

/* Whether the worker was told of this id when it was created. */
static bool is_promised(const opal_worker *worker, int id) {
    return id == worker->options.id || (id >= 0 && id < worker->options.peers);
}

static opal_status make_peer(opal_worker *worker, int id, opal__peer **made) {
    if ((size_t)id >= worker->capacity) {
        size_t capacity = (size_t)(id < worker->count ? worker->count : 2 * id);
        opal__peer **peers = calloc(capacity, sizeof(opal__peer *));
        if (!peers)
            return OPAL_FAIL_MEMORY();
        opal__copy(peers, worker->peers, worker->capacity * sizeof(opal__peer *));
        free(worker->peers);
        worker->peers = peers;
        worker->capacity = capacity;
        if (!worker->shared)
            worker->unlocked_capacity = capacity;
    }
    opal__peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return OPAL_FAIL_MEMORY();
    peer->link.peer = id;
    peer->worker = worker;
    peer->owed_at = worker->self.card.window / 4;
    opal__list *lists[] = {
        &peer->held,      &peer->queued,      &peer->to_fetch,  &peer->fetching,  &peer->to_confirm,
        &peer->to_cancel, &peer->to_withdraw, &peer->cancelled, &peer->in_chores, &peer->in_news};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);

    worker->others += !is_promised(worker, id);
    worker->count = id < worker->count ? worker->count : id + 1;
    worker->next_to_watch = id < worker->next_to_watch ? id : worker->next_to_watch;
    *made = worker->peers[id] = peer;
    return OPAL_OK;
}

void opal__peer_free(opal__peer *peer) {
    if (!peer)
        return;
    free(peer->address);
    free(peer->attempts);
    free(peer->reason);
    free(peer);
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

opal_status opal__peer_meet(opal_worker *worker, const opal__card *card, opal__peer **met) {
    opal_status status;
    if (!(*met = opal__peer_find(worker, card->id)) && (status = make_peer(worker, card->id, met)))
        return status;
    opal__peer *peer = *met;
    if (peer->card.window == 0) {
        peer->card = *card;
        peer->credit = card->window;
    }
    if (peer->card.instance != card->instance)
        return OPAL_FAIL(OPAL_ERR_EXISTS,
                         "two workers have the id %d; give each its own in opal_worker_options",
                         card->id);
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
    if (wanted != OPAL_ANY_PEER && wanted != address.card.id)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the lookup gave that of worker %d", address.card.id);
    void *copy = malloc(length);
    if (!copy)
        return OPAL_FAIL_MEMORY();
    if ((status = opal__peer_meet(worker, &address.card, peer)) || (*peer)->address) {
        free(copy);
        return status;
    }
    (*peer)->address = memcpy(copy, bytes, length);
    (*peer)->address_length = length;
    return OPAL_OK;
}

opal_status opal__peer_address(opal__peer *peer, opal__address *address) {
    opal_worker *worker = peer->worker;
    int id = peer->link.peer;
    if (!peer->address) {
        const void *bytes = NULL;
        size_t length = 0;
        if (!is_promised(worker, id))
            return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "its address has not been added");
        opal_last_error_set("the lookup failed");
        opal_status status =
            worker->options.lookup(worker->options.lookup_arg, id, &bytes, &length);
        if (status || (status = learn(worker, id, bytes, length, &peer)))
            return OPAL_FAIL(status, "its address cannot be had: %s", opal_last_error());
    }
    return opal__address_read(peer->address, peer->address_length, address);
}

opal_status opal_worker_add_peer(opal_worker *worker, const void *address, size_t length, int *id) {
    opal__worker_enter(worker);
    opal__peer *peer = NULL;
    opal_status status = learn(worker, OPAL_ANY_PEER, address, length, &peer);
    if (!status && id)
        *id = peer->link.peer;
    if (!status && worker->on_gone)
        status = opal__peer_use(worker, peer->link.peer, &peer);
    if (!status && worker->live == 0 && !opal__list_empty(&worker->posted.order))
        worker->wildcards_at_risk = worker->fresh_chores = true;
    return opal__worker_leave(worker, status);
}

static void fail_all(opal__list *requests, opal_status failure) {
    OPAL_LIST_EACH (node, requests)
        opal__request_complete(opal__request_at(node), failure);
    opal__list_init(requests);
}

static void fail_requests(opal__peer *peer) {
    opal_worker *worker = peer->worker;
    /* A receive that has all its data lacks only a word to a sender who is no more. */
    OPAL_LIST_EACH (node, &peer->held) {
        opal__request *request = opal__request_at(node);
        opal__request_complete(request, request->is.fetched ? request->is.outcome : peer->failure);
    }
    OPAL_LIST_EACH (node, &peer->to_confirm)
        opal__request_complete(opal__request_at(node), opal__request_at(node)->is.outcome);
    opal__list_init(&peer->held);
    opal__list_init(&peer->to_confirm);
    fail_all(&peer->to_fetch, peer->failure);
    fail_all(&peer->fetching, peer->failure);

    OPAL_LIST_EACH (node, &worker->offered.order)
        if (opal__match_at(node)->key.peer == peer->link.peer)
            opal__offer_close(peer, opal__request_at(node)->transfer.id, peer->failure);
    opal__offers_withdraw(peer);
    fail_all(&peer->queued, peer->failure);
    opal__receives_fail(worker, peer->link.peer, peer->failure);
}

static void announce(opal__peer *peer) {
    if (peer->worker->on_gone && !peer->announced && peer->link.peer != peer->worker->options.id)
        opal__list_append(&peer->worker->news, &peer->in_news);
    peer->announced |= peer->worker->on_gone != NULL;
}

void opal__peer_bury(opal__peer *peer, opal_status failure) {
    opal_worker *worker = peer->worker;
    opal__link_disconnect(peer);
    opal__list_leave(&peer->in_chores);
    peer->phase = OPAL__GONE;
    peer->failure = failure;
    peer->direct = 0;
    peer->holding = false;
    peer->owed_at = INT64_MAX;
    worker->activity++;
    peer->lost += peer->held_buffered;
    worker->lost += peer->held_buffered;
    peer->held_buffered = 0;
    fail_requests(peer);

    /* Its messages stay to be received. So do its offers, which fail the receives that match them:
     * else a later message would pass for the one that was lost. */
    OPAL_LIST_EACH (node, &peer->cancelled)
        opal__message_free(opal__message_at(node));
    opal__list_init(&peer->cancelled);

    if (peer->link.peer != worker->options.id) {
        worker->gone++;
        if (--worker->live == 0)
            worker->wildcards_at_risk = worker->fresh_chores = true;
    }
    announce(peer);
    opal_log(&worker->framework->base, OPAL_LOG_INFO, "rank %d has gone: %s", peer->link.peer,
             opal__peer_reason(peer));
}

opal_status opal__peer_failure(const opal_worker *worker, int id) {
    if (id == OPAL_ANY_PEER)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "no message can come, since every peer has gone");
    const opal__peer *peer = worker->peers[id];
    return OPAL_FAIL(peer->failure, "rank %d %s: %s", id,
                     peer->chosen                          ? "has gone"
                     : peer->failure == OPAL_ERR_PEER_GONE ? "has gone, or cannot be reached"
                                                           : "cannot be reached",
                     opal__peer_reason(peer));
}

static bool is_other_peer(const opal_worker *worker, int id) {
    return id != worker->options.id && (is_promised(worker, id) || opal__peer_find(worker, id));
}

bool opal__peers_remain(opal_worker *worker) {
    for (opal__peer *peer; worker->live == 0 && worker->next_to_watch < worker->count;) {
        int id = worker->next_to_watch++;
        if (is_other_peer(worker, id) && opal__peer_use(worker, id, &peer) != OPAL_OK) {
            worker->next_to_watch = id;
            break;
        }
    }
    if (worker->others == 0 || worker->gone < worker->others)
        return true;
    /* What the worker has sent to itself is still to come, so this must be asked again. */
    const opal__peer *self = worker->peers[worker->options.id];
    if (self->messages_received == self->messages_sent)
        return false;
    worker->wildcards_at_risk = worker->fresh_chores = true;
    return true;
}

opal_status opal_worker_on_peer_gone(opal_worker *worker, opal_gone_fn *gone, void *arg) {
    opal__worker_enter(worker);
    worker->on_gone = gone;
    worker->on_gone_arg = arg;
    opal_status status = OPAL_OK;
    opal__peer *peer;
    for (int id = 0; gone && !status && id < worker->count; id++)
        if (is_other_peer(worker, id) && !(status = opal__peer_use(worker, id, &peer)) &&
            peer->phase == OPAL__GONE)
            announce(peer);
    return opal__worker_leave(worker, status);
}
