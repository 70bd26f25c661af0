/* Standard and synchronous sends, and the queue of those that cannot leave at once. */
#include "mca/transport/worker.h"

#include "opal/util/bytes.h"

opal_status opal__send_prepare(opal_worker *worker, opal_envelope to, const void *data,
                               size_t length, opal__peer **peer) {
    *peer = NULL;
    if (to.peer == OPAL_ANY_PEER || to.tag == OPAL_ANY_TAG)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a send cannot have a wildcard for its peer or tag");
    opal_status status = opal__check_message(to, data, length);
    if (status || to.peer == OPAL_NULL_PEER)
        return status;
    opal__worker_keep_up(worker);
    if ((status = opal__peer_use(worker, to.peer, peer)))
        return status;
    return (*peer)->phase == OPAL__GONE ? opal__peer_failure(worker, to.peer) : OPAL_OK;
}

void opal__send_queue(opal__peer *peer, opal__request *request, const void *data, size_t length) {
    request->data = (void *)data;
    request->length = length;
    request->is.step = OPAL__QUEUED;
    opal__list_append(&peer->queued, &request->place.entry.order);
    peer->direct = 0;
    opal__peer_chore(peer);
}

/* The key under which an offer is filed. Ids count up from 1, so it never holds a wildcard. */
static opal_envelope offer_key(const opal__peer *peer, uint64_t id) {
    return (opal_envelope){peer->link.peer, (int)(id & INT_MAX), (int)(id >> 31 & INT_MAX)};
}

static opal__request *find_offer(const opal__peer *peer, uint64_t id) {
    opal__match_entry *entry = opal__match_pattern(&peer->worker->offered, offer_key(peer, id));
    return entry ? opal__request_at(&entry->order) : NULL;
}

opal_transfer *opal_link_offered(opal_link *link, uint64_t id) {
    opal__request *request = find_offer((opal__peer *)link, id);
    return request ? &request->transfer : NULL;
}

static void withdraw(opal__peer *peer, opal__request *request) {
    if (peer->link.endpoint && peer->chosen->ops->withdraw)
        peer->chosen->ops->withdraw(&peer->link, &request->transfer);
}

bool opal__offer_close(opal__peer *peer, uint64_t id, opal_status outcome) {
    opal__request *request = find_offer(peer, id);
    if (!request)
        return false;
    opal__match_remove(&peer->worker->offered, &request->place.entry);
    opal__list_leave(&request->to_cancel);
    request->is.step = OPAL__UNDER_WAY;
    request->is.outcome = (uint8_t)outcome;
    opal__list_append(&peer->to_withdraw, &request->place.entry.order);
    return true;
}

void opal__offers_withdraw(opal__peer *peer) {
    OPAL_LIST_EACH (node, &peer->to_withdraw) {
        opal__request *request = opal__request_at(node);
        withdraw(peer, request);
        opal__request_complete(request, request->is.outcome);
    }
    opal__list_init(&peer->to_withdraw);
}

static opal_status send_offer(opal__peer *peer, opal__request *request, unsigned flags) {
    opal_transfer *transfer = &request->transfer;
    *transfer = (opal_transfer){
        .id = ++peer->worker->last_offer, .data = request->data, .length = request->length};
    if (peer->chosen->ops->offer)
        peer->chosen->ops->offer(&peer->link, transfer);
    unsigned char offer[OPAL_OFFER_SIZE];
    opal__put64(offer, transfer->id);
    opal__put64(offer + 8, transfer->length);
    memcpy(offer + 16, transfer->key, OPAL_KEY_SIZE);
    opal_status status =
        peer->send(&peer->link, opal__header(OPAL__OFFER, request->received.envelope), offer,
                   sizeof offer, flags);
    if (status == OPAL_AGAIN)
        withdraw(peer, request);
    return status;
}

/* Sends the first of the queue, which the window has room for. */
static bool send_first(opal__peer *peer, opal__request *request, bool eager) {
    opal__list *node = &request->place.entry.order;
    unsigned flags = node->next != &peer->queued ? OPAL_SEND_MAY_HOLD : 0;
    opal_status status =
        eager ? peer->send(&peer->link, opal__header(OPAL__EAGER, request->received.envelope),
                           request->data, request->length, flags)
              : send_offer(peer, request, flags);
    if (status == OPAL_AGAIN)
        return false;
    peer->worker->activity++;
    peer->holding |= status == OPAL_PENDING;
    peer->messages_sent++;
    peer->bytes_sent += request->length;
    opal__list_remove(node);
    request->is.step = eager ? OPAL__UNDER_WAY : OPAL__OFFERED;
    if (!eager) {
        opal__list_init(&request->to_cancel);
        opal__match_add(&peer->worker->offered, &request->place.entry,
                        offer_key(peer, request->transfer.id));
    } else if (status == OPAL_PENDING) {
        opal__list_append(&peer->held, node);
    } else {
        opal__request_complete(request, OPAL_OK);
    }
    return true;
}

bool opal__send_tend(opal__peer *peer) {
    while (!opal__list_empty(&peer->queued)) {
        opal__request *request = opal__request_at(peer->queued.next);
        size_t limit = request->is.copied ? opal__peer_eager_most(peer) : peer->eager_limit;
        bool eager = !request->is.synchronous && request->length <= limit;
        int64_t cost = OPAL_MESSAGE_COST + (eager ? (int64_t)request->length : 0);
        if (cost > peer->credit) /* the credit that this asks for is a new chore */
            return peer->said_stalled ||
                   (peer->said_stalled = opal__control_send(peer, OPAL__STALLED, (uint64_t)cost));
        if (!send_first(peer, request, eager))
            return false;
        peer->credit -= cost;
    }
    peer->direct = peer->eager_limit + 1;
    return true;
}

void opal_link_drained(opal_link *link) {
    opal__peer *peer = (opal__peer *)link;
    OPAL_LIST_EACH (node, &peer->held)
        opal__request_complete(opal__request_at(node), opal__request_at(node)->is.outcome);
    opal__list_init(&peer->held);
    peer->holding = false;
    peer->held_buffered = 0;
    peer->worker->activity++;
}

/* Starts any send, in a request that has been begun. */
static opal_status start(opal_worker *worker, opal_envelope to, const void *data, size_t length,
                         opal__request *request, unsigned flags) {
    opal__peer *peer;
    opal_status status = opal__send_prepare(worker, to, data, length, &peer);
    request->received = (opal_received){to, length};
    request->is.refused = status != OPAL_OK;
    if (status || !peer)
        return request->status = status;
    status =
        request->is.synchronous ? OPAL_AGAIN : opal__send_direct(peer, to, data, length, flags);
    if (status == OPAL_AGAIN) {
        opal__send_queue(peer, request, data, length);
    } else if (status == OPAL_PENDING) {
        opal__list_append(&peer->held, &request->place.entry.order);
    } else {
        return request->status = status;
    }
    return OPAL_OK;
}

static opal_status isend(opal_worker *worker, opal_envelope to, const void *data, size_t length,
                         opal_request *public, bool synchronous) {
    if (!public)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a non-blocking send needs a request");
    opal__worker_enter(worker);
    opal__request *request = opal__request_begin(worker, public);
    request->is.synchronous = synchronous;
    return opal__worker_leave(worker, start(worker, to, data, length, request, OPAL_SEND_MAY_HOLD));
}

OPAL_NOINLINE static opal_status isend_slowly(opal_worker *worker, opal_envelope to,
                                              const void *data, size_t length,
                                              opal_request *public) {
    return isend(worker, to, data, length, public, false);
}

/* The rest of a quick opal_isend() that the transport has not held. */
OPAL_NOINLINE static opal_status isend_not_held(opal__peer *peer, opal__request *request,
                                                opal_status status) {
    if (status == OPAL_OK)
        return request->status = OPAL_OK;
    opal__send_queue(peer, request, request->data, request->received.length);
    return opal__worker_leave(peer->worker, OPAL_OK);
}

opal_status opal_isend(opal_worker *worker, opal_envelope to, const void *data, size_t length,
                       opal_request *public) {
    /* In a burst, behind a message that the transport still holds, the clock is not read. */
    opal__peer *peer = opal__send_quickly(worker, to, data, length);
    if (OPAL_UNLIKELY(
            !peer || !public ||
            (!peer->holding && (peer->phase != OPAL__LINKED || opal__tick() != worker->tick))))
        return isend_slowly(worker, to, data, length, public);
    opal__request *request = opal__request_begin(worker, public);
    request->received = (opal_received){to, length};
    request->data = (void *)data;
    opal_status status = opal__send_direct(peer, to, data, length, OPAL_SEND_MAY_HOLD);
    if (OPAL_UNLIKELY(status != OPAL_PENDING))
        return isend_not_held(peer, request, status);
    opal__list_append(&peer->held, &request->place.entry.order);
    return OPAL_OK;
}

opal_status opal_issend(opal_worker *worker, opal_envelope to, const void *data, size_t length,
                        opal_request *request) {
    return isend(worker, to, data, length, request, true);
}

/* With one thread, a send to itself that is still pending once all is quiet would never end. */
static opal_status wait_for_self(opal_worker *worker, opal__request *request) {
    for (uint64_t seen = ~worker->activity; seen != worker->activity;) {
        seen = worker->activity;
        if (opal__request_wait(request, 0) != OPAL_ERR_TIMEOUT)
            return request->status;
    }
    opal__request_cancel(request);
    if (opal__request_wait(request, OPAL_FOREVER) != OPAL_ERR_CANCELLED)
        return request->status;
    return OPAL_FAIL(OPAL_ERR_STATE, "this send to the worker itself would wait for ever for its "
                                     "receive; post that first, or use opal_isend()");
}

/* `held`: the message is with the transport already, and has only to leave. */
OPAL_NOINLINE static opal_status send_and_wait(opal_worker *worker, opal_envelope to,
                                               const void *data, size_t length, bool synchronous,
                                               opal__peer *held) {
    opal_request storage;
    opal__worker_enter(worker);
    opal__request *request = opal__request_begin(worker, &storage);
    request->is.synchronous = synchronous;
    request->is.copied = to.peer == worker->options.id; /* its receive may be the next call */
    request->received = (opal_received){to, length};
    opal_status status = OPAL_OK;
    if (held)
        opal__list_append(&held->held, &request->place.entry.order);
    else
        status = start(worker, to, data, length, request, 0);
    if (!status && request->status != OPAL_OK) {
        opal__worker_tend(worker);
        status = to.peer == worker->options.id && !worker->shared
                     ? wait_for_self(worker, request)
                     : opal__request_wait(request, OPAL_FOREVER);
    }
    return opal__worker_leave(worker, status);
}

opal_status opal_send(opal_worker *worker, opal_envelope to, const void *data, size_t length) {
    opal__peer *peer = opal__send_quickly(worker, to, data, length);
    opal_status status = OPAL_AGAIN;
    if (OPAL_LIKELY(peer && opal__tick() == worker->tick))
        status = opal__send_direct(peer, to, data, length, 0);
    if (OPAL_LIKELY(status == OPAL_OK))
        return OPAL_OK;
    return send_and_wait(worker, to, data, length, false, status == OPAL_PENDING ? peer : NULL);
}

opal_status opal_ssend(opal_worker *worker, opal_envelope to, const void *data, size_t length) {
    return send_and_wait(worker, to, data, length, true, NULL);
}
