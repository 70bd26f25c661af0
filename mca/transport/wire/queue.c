#include "mca/transport/wire/queue.h"

#include "mca/transport/wait/progress.h"
#include "mca/transport/wait/threads.h"
#include "mca/transport/wire/pieces.h"
#include "mca/transport/wire/rendezvous.h"

/* send_first() returns OPAL_OK, OPAL_AGAIN if the transport has no room, or this. */
#define NO_CREDIT OPAL_ERR_NO_SPACE

void opal__queue_init(opal__peer *peer) {
    opal__wire *wire = &peer->wire;
    opal__list *lists[] = {&wire->held, &wire->queued, &wire->backlog, &wire->funded};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
}

static void open_direct_if_empty(opal__wire *wire) {
    if (opal__list_empty(&wire->queued) && opal__list_empty(&wire->backlog))
        wire->direct = wire->eager_limit + 1;
}

void opal__queue_start(opal__peer *peer) {
    opal__wire *wire = &peer->wire;
    size_t most = opal__credit_eager_most(&wire->credit), limit = peer->link.endpoint->eager_limit;
    wire->send = opal__peer_ops(peer)->send;
    wire->eager_limit = limit < most ? limit : most;
    open_direct_if_empty(wire);
    opal__peer_schedule(peer);
}

opal_status opal__queue_prepare(opal_worker *worker, int id, opal__peer **peer) {
    opal__epoll_if_stale(worker);
    if (OPAL_UNLIKELY(opal__threads_need_poll(worker)))
        opal__poll(worker);
    opal_status status = opal__peer_expect(worker, id);
    *peer = opal__peer_find(worker, id);
    return status;
}

opal_status opal__queue_bypass_pieces(opal__peer *peer, uint64_t header, const opal_piece *pieces,
                                      size_t count, size_t length, unsigned flags) {
    opal__credit *credit = &peer->wire.credit;
    if (!peer->wire.direct || !opal__credit_covers(credit, opal__charge(credit->size, length)))
        return OPAL_AGAIN;
    opal_status answer = opal__pieces_send(peer, header, pieces, count, length, flags);
    if (answer == OPAL_OK || answer == OPAL_PENDING) {
        opal__credit_spend(credit, opal__charge(credit->size, length));
        opal__queue_count_sent(peer, length, answer);
    }
    return answer;
}

static bool is_eager(const opal__peer *peer, const opal__request *request,
                     const opal__credit *credit) {
    size_t length = request->length + request->is.prefix;
    if (request->is.mode == OPAL__NEVER_EAGER || request->is.mode == OPAL__ALWAYS_EAGER)
        return request->is.mode == OPAL__ALWAYS_EAGER;
    return length <= opal__credit_eager_most(credit) &&
           (request->is.mode == OPAL__EAGER_IF_IT_FITS || length <= peer->wire.eager_limit);
}

static size_t charge_for(const opal__request *request, bool eager, const opal__credit *credit) {
    return opal__charge(credit->size, request->is.prefix + (eager ? request->length : 0));
}

static opal_status send_eager(opal__peer *peer, const opal__request *request, uint64_t bits,
                              unsigned flags) {
    uint64_t header = opal__header(OPAL__EAGER, request->received.envelope) | bits;
    if (request->is.gathered)
        return opal__pieces_send(peer, header, request->data, request->piece_count, request->length,
                                 flags);
    if (!request->is.prefix)
        return peer->wire.send(&peer->link, header, request->data, request->length, flags);
    opal_piece both[] = {{request->block, request->is.prefix}, {request->data, request->length}};
    return opal__pieces_send(peer, header, both, 2, request->is.prefix + request->length, flags);
}

static opal_status send_first(opal__peer *peer, opal__list *queued, opal__credit *credit) {
    opal__request *request = opal__request_at(queued->next);
    bool eager = is_eager(peer, request, credit);
    size_t length = request->length + request->is.prefix;
    size_t charge = charge_for(request, eager, credit);
    if (!opal__credit_covers(credit, charge))
        return NO_CREDIT;
    opal__list_remove(&request->node);
    unsigned flags = opal__list_empty(queued) ? 0 : OPAL_SEND_MAY_HOLD;
    opal_status answer = eager ? send_eager(peer, request, credit->bits, flags)
                               : opal__offer_send(peer, request, credit->bits, flags);
    if (answer == OPAL_AGAIN) {
        opal__list_append(queued->next, &request->node);
        return OPAL_AGAIN;
    }
    peer->worker->progress.activity++;
    if (answer == OPAL_OK || answer == OPAL_PENDING) {
        opal__credit_spend(credit, charge);
        opal__queue_count_sent(peer, length, answer);
    }
    if (eager)
        opal__queue_place(peer, request, answer);
    return OPAL_OK;
}

void opal__queue_note_funds(opal__peer *peer, opal__channel *channel) {
    if (channel->credit.size && !opal__list_empty(&channel->queued) &&
        opal__list_empty(&channel->in_funded))
        opal__list_append(&peer->wire.funded, &channel->in_funded);
}

/* Moves all queued requests to their channels' queues. If there is no memory, ends the link and
 * returns false. */
static bool sort_into_channels(opal__peer *peer) {
    int64_t moved = 0;
    OPAL_LIST_EACH (node, &peer->wire.queued) {
        opal__channel *channel =
            opal__channel_get(peer, opal__request_at(node)->received.envelope.channel);
        if (!channel)
            return false;
        opal__list_remove(node);
        opal__list_append(&channel->queued, node);
        if (opal__list_empty(&channel->in_backlog))
            opal__list_append(&peer->wire.backlog, &channel->in_backlog);
        opal__queue_note_funds(peer, channel);
        moved++;
    }
    if (moved)
        opal_count(&peer->worker->counters->credit_waits, moved);
    return true;
}

/* Spends the shared credit, on one message of each channel in turn. */
static opal_status send_backlog(opal__peer *peer) {
    opal__list *backlog = &peer->wire.backlog;
    while (!opal__list_empty(backlog)) {
        opal__channel *channel = OPAL_CONTAINER(backlog->next, opal__channel, in_backlog);
        opal_status status = send_first(peer, &channel->queued, &peer->wire.credit);
        if (status)
            return status;
        opal__list_remove(&channel->in_backlog);
        opal__list_append(backlog, &channel->in_backlog);
        opal__queue_note_funds(peer, channel);
        if (opal__list_empty(&channel->queued))
            opal__channel_release(peer, channel);
    }
    return OPAL_OK;
}

/* Spends the channels' own credit. False if there was no room. */
static bool send_funded(opal__peer *peer) {
    OPAL_LIST_EACH (node, &peer->wire.funded) {
        opal__channel *channel = OPAL_CONTAINER(node, opal__channel, in_funded);
        opal_status status = OPAL_OK;
        while (!status && !opal__list_empty(&channel->queued))
            status = send_first(peer, &channel->queued, &channel->credit);
        if (status == OPAL_AGAIN)
            return false;
        opal__list_leave(node);
        if (!status)
            opal__channel_release(peer, channel);
    }
    return true;
}

static bool flush_backlog(opal__peer *peer) {
    opal__wire *wire = &peer->wire;
    if (!sort_into_channels(peer))
        return true;
    /* Alternate between shared and per-channel credit, since either may send a message that was
     * blocking the other. */
    opal_status status;
    while ((status = send_backlog(peer)) == NO_CREDIT && !opal__list_empty(&wire->funded))
        if (!send_funded(peer))
            return false;
    if (status != NO_CREDIT)
        return status == OPAL_OK;
    const opal__channel *first = OPAL_CONTAINER(wire->backlog.next, opal__channel, in_backlog);
    const opal__request *next = opal__request_at(first->queued.next);
    return opal__credit_request(
        peer, charge_for(next, is_eager(peer, next, &wire->credit), &wire->credit));
}

bool opal__queue_flush(opal__peer *peer) {
    opal__wire *wire = &peer->wire;
    opal_status status = opal__list_empty(&wire->backlog) ? OPAL_OK : NO_CREDIT;
    while (!status && !opal__list_empty(&wire->queued))
        status = send_first(peer, &wire->queued, &wire->credit);
    if (status == OPAL_AGAIN || (status == NO_CREDIT && !flush_backlog(peer)))
        return false;
    open_direct_if_empty(wire);
    return true;
}

void opal__queue_cancel(opal__request *request) {
    opal__peer *peer = opal__peer_find(request->worker, request->received.envelope.peer);
    opal__channel *channel = opal__channel_find(peer, request->received.envelope.channel);
    opal__list_remove(&request->node);
    if (channel && opal__list_empty(&channel->queued))
        opal__channel_release(peer, channel);
    else if (channel)
        opal__queue_note_funds(peer, channel);
    peer->wire.said_stalled = false; /* the next queued message may need less credit */
    opal__peer_schedule(peer);
    opal__request_complete(request, OPAL_ERR_CANCELLED);
}

void opal__queue_complete_when_drained(opal__peer *peer, opal__request *request) {
    if (peer->wire.holding)
        opal__request_enter(request, OPAL__HELD, &peer->wire.held);
    else
        opal__request_complete(request, request->is.outcome);
}

void opal_link_drained(opal_link *link) {
    opal__peer *peer = (opal__peer *)link;
    opal__wire *wire = &peer->wire;
    OPAL_LIST_EACH (node, &wire->held)
        opal__request_complete(opal__request_at(node), opal__request_at(node)->is.outcome);
    opal__list_init(&wire->held);
    wire->holding = false;
    wire->held_unowned = 0;
    peer->worker->progress.activity++;
}

void opal__queue_fail(opal__peer *peer, opal_status failure) {
    opal__wire *wire = &peer->wire;
    opal__queue_close_direct(peer);
    wire->holding = false;
    wire->held_unowned = 0;
    opal__requests_fail(&wire->held, failure);
    OPAL_LIST_EACH (node, &wire->backlog) {
        opal__channel *channel = OPAL_CONTAINER(node, opal__channel, in_backlog);
        opal__requests_fail(&channel->queued, failure);
        opal__channel_release(peer, channel);
    }
    opal__requests_fail(&wire->queued, failure);
}

void opal__queue_fail_unbuffered(opal__peer *peer, opal_status failure) {
    OPAL_LIST_EACH (node, &peer->wire.queued) {
        if (opal__request_at(node)->is.notify & OPAL__NOTIFY_OWNER)
            continue;
        opal__list_remove(node);
        opal__request_complete(opal__request_at(node), failure);
        peer->worker->progress.activity++;
    }
}

bool opal__queue_is_settled(opal__peer *peer) {
    if (peer->state != OPAL__LINKED)
        return true;
    const opal_transport_ops *ops = opal__peer_ops(peer);
    return !peer->wire.holding && (!ops->settled || ops->settled(&peer->link));
}
