#include "mca/transport/wire/rendezvous.h"

#include "mca/transport/core/link.h"
#include "mca/transport/wire/pieces.h"
#include "mca/transport/wire/queue.h"
#include "opal/util/bytes.h"

#include <stdlib.h>

typedef struct __attribute__((may_alias)) rendezvous_body {
    opal__list node;
    opal__map_node by_id; /* used only by sends */
    opal_transfer transfer;
} rendezvous_body;

_Static_assert(sizeof(rendezvous_body) <= sizeof((opal__request *)NULL)->body, "it fits a request");

static rendezvous_body *body_of(opal__request *request) {
    return (rendezvous_body *)request->body;
}

static opal_transfer *transfer_of(opal__request *request) {
    return &body_of(request)->transfer;
}

static opal__request *request_of(rendezvous_body *body) {
    return OPAL_CONTAINER(body, opal__request, body);
}

/* Points a request's transfer at its data. If the transport does not accept the pieces, they get a
 * contiguous buffer, which a send fills now. If there is no memory for it, ends the link and
 * returns false. */
static bool locate(opal__peer *peer, opal__request *request, bool sending) {
    opal_transfer *transfer = transfer_of(request);
    if (!request->is.gathered || transfer->length == 0) {
        transfer->data = request->data;
    } else if (opal__pieces_are_taken(peer, request->piece_count, request->length)) {
        transfer->piece = request->data;
    } else if (request->is.notify & OPAL__NOTIFY_BLOCK) { /* a retry */
        transfer->data = request->block;
    } else if ((transfer->data = request->block = malloc(transfer->length))) {
        request->is.notify |= OPAL__NOTIFY_BLOCK;
        if (sending)
            opal__pieces_gather(request->block, request->data, transfer->length);
    } else {
        return opal__link_out_of_memory(peer);
    }
    return true;
}

/* Moves a request to a state that needs deferred work, and schedules the work. */
static void advance(opal__peer *peer, opal__request *request, uint8_t state, opal__list *list) {
    opal__list_remove(&request->node);
    opal__request_enter(request, state, list);
    opal__peer_defer(peer, &peer->wire.rendezvous.work);
}

static bool send_id(opal__peer *peer, unsigned kind, int tag, uint64_t id) {
    return opal__control_send(peer, opal__header(kind, (opal_envelope){.tag = tag}), id);
}

/* ---- The sender ---- */

static void withdraw(opal__peer *peer, opal__request *request) {
    if (opal__peer_ops(peer)->withdraw)
        opal__peer_ops(peer)->withdraw(&peer->link, transfer_of(request));
}

opal_status opal__offer_send(opal__peer *peer, opal__request *request, uint64_t bits,
                             unsigned flags) {
    opal__rendezvous *own = &peer->wire.rendezvous;
    opal_transfer *transfer = transfer_of(request);
    *transfer = (opal_transfer){.id = ++own->last_offer, .length = request->length};
    if (!locate(peer, request, true))
        return OPAL_AGAIN;
    if (opal__peer_ops(peer)->offer)
        opal__peer_ops(peer)->offer(&peer->link, transfer);
    unsigned char offer[OPAL_OFFER_SIZE + UINT8_MAX];
    opal__put64(offer, transfer->id);
    opal__put64(offer + 8, transfer->length);
    memcpy(offer + 16, transfer->key, OPAL_TRANSFER_KEY_SIZE);
    if (request->is.prefix)
        memcpy(offer + OPAL_OFFER_SIZE, request->block, request->is.prefix);
    opal_status answer =
        peer->wire.send(&peer->link, opal__header(OPAL__OFFER, request->received.envelope) | bits,
                        offer, OPAL_OFFER_SIZE + request->is.prefix, flags);
    if (answer == OPAL_AGAIN) {
        withdraw(peer, request);
        return answer;
    }
    opal__request_enter(request, OPAL__OFFERED, &own->offered);
    peer->worker->peers.last_offered = peer->link.peer;
    opal__map_add(&own->by_id, &body_of(request)->by_id, transfer->id);
    return answer;
}

static opal__request *find_offer(opal__peer *peer, uint64_t id) {
    opal__map_node *node = opal__map_find(&peer->wire.rendezvous.by_id, id);
    return node ? request_of(OPAL_CONTAINER(node, rendezvous_body, by_id)) : NULL;
}

opal_transfer *opal_link_offered(opal_link *link, uint64_t id) {
    opal__request *request = find_offer((opal__peer *)link, id);
    return request ? transfer_of(request) : NULL;
}

void opal__offer_cancel(opal__request *request) {
    opal__peer *peer = opal__peer_find(request->worker, request->received.envelope.peer);
    advance(peer, request, OPAL__CANCELLING, &peer->wire.rendezvous.cancelling);
}

opal_status opal__answer_arrived(opal__peer *peer, uint64_t header, uint64_t id) {
    int outcome = opal__header_tag(header);
    opal__rendezvous *own = &peer->wire.rendezvous;
    opal__request *request = find_offer(peer, id);
    if (!request ||
        (outcome != OPAL_OK && outcome != OPAL_ERR_ARGUMENT && outcome != OPAL_DECLINED &&
         outcome != OPAL_ERR_PEER_GONE && outcome != OPAL_ERR_CANCELLED))
        return OPAL_ERR_DAMAGED;
    opal__map_remove(&own->by_id, &body_of(request)->by_id);
    request->is.outcome = (uint8_t)outcome;
    request->is.decided = true;
    advance(peer, request, OPAL__ANSWERED, &own->answered);
    /* After its last send completes, the program will most likely post a receive for the next
     * message. Stop delivering, so that the message does not arrive unexpected. */
    return own->by_id.count ? OPAL_OK : OPAL_PENDING;
}

static void finish_answered(opal__peer *peer, opal__rendezvous *own) {
    OPAL_LIST_EACH (node, &own->answered) {
        opal__request *request = opal__request_at(node);
        withdraw(peer, request);
        opal__request_complete(request, request->is.outcome);
    }
    opal__list_init(&own->answered);
}

static bool send_cancels(opal__peer *peer, opal__rendezvous *own) {
    OPAL_LIST_EACH (node, &own->cancelling) {
        opal__request *request = opal__request_at(node);
        if (!send_id(peer, OPAL__CANCEL, 0, transfer_of(request)->id))
            return false;
        opal__list_remove(node);
        opal__request_enter(request, OPAL__CANCEL_SENT, &own->offered);
    }
    return true;
}

/* ---- The receiver ---- */

bool opal__offer_read(opal__peer *peer, const void *data, size_t length, opal__offer *offer) {
    const unsigned char *bytes = data;
    if (length < OPAL_OFFER_SIZE || !(offer->id = opal__get64(bytes)))
        return opal__link_break(peer, "a damaged offer");
    offer->length = (size_t)opal__get64(bytes + 8);
    offer->key = bytes + 16;
    offer->prefix = bytes + OPAL_OFFER_SIZE;
    offer->prefix_length = length - OPAL_OFFER_SIZE;
    return true;
}

bool opal__offer_answer(opal__peer *peer, uint64_t id, opal_status status) {
    return send_id(peer, OPAL__ANSWER, (int)status, id);
}

void opal__offer_accept(opal__peer *peer, opal__request *request, uint64_t id, const void *key) {
    if (peer->state == OPAL__GONE) {
        opal__request_complete(request, peer->failure);
        return;
    }
    size_t length = request->received.length;
    opal_transfer *transfer = transfer_of(request);
    *transfer =
        (opal_transfer){.id = id, .length = length < request->length ? length : request->length};
    memcpy(transfer->key, key, OPAL_TRANSFER_KEY_SIZE);
    request->is.outcome = length <= request->length ? OPAL_OK : OPAL_ERR_TRUNCATED;
    opal__request_date(request);
    opal__request_enter(request, OPAL__MATCHED, &peer->wire.rendezvous.matched);
    opal__peer_defer(peer, &peer->wire.rendezvous.work);
    if (transfer->length == 0)
        opal_transfer_done(&peer->link, transfer, OPAL_TRANSFER_WHOLE);
}

void opal_transfer_done(opal_link *link, opal_transfer *transfer, opal_transfer_outcome outcome) {
    opal__peer *peer = (opal__peer *)link;
    rendezvous_body *body = OPAL_CONTAINER(transfer, rendezvous_body, transfer);
    opal__request *request = request_of(body);
    if (request->is.notify & OPAL__NOTIFY_BLOCK && outcome == OPAL_TRANSFER_WHOLE)
        opal__pieces_scatter(request->data, request->block, transfer->length);
    if (outcome != OPAL_TRANSFER_WHOLE)
        request->is.outcome =
            outcome == OPAL_TRANSFER_BAD_TARGET ? OPAL_ERR_ARGUMENT : OPAL_ERR_DAMAGED;
    request->is.decided = true;
    advance(peer, request, OPAL__CONFIRMING, &peer->wire.rendezvous.confirming);
}

static void start_fetches(opal__peer *peer, opal__rendezvous *own) {
    OPAL_LIST_EACH (node, &own->matched) {
        if (!locate(peer, opal__request_at(node), false))
            return;
        opal__list_remove(node);
        opal__request_enter(opal__request_at(node), OPAL__FETCHING, &own->fetching);
        opal__peer_ops(peer)->fetch(&peer->link, transfer_of(opal__request_at(node)));
    }
}

/* A receive completes only after its sender has been told, since the program may then make no
 * further call for hours. */
static bool confirm(opal__peer *peer, opal__rendezvous *own) {
    OPAL_LIST_EACH (node, &own->confirming) {
        opal__request *request = opal__request_at(node);
        bool unreadable = request->is.outcome == OPAL_ERR_DAMAGED;
        if (!opal__offer_answer(peer, transfer_of(request)->id,
                                unreadable ? OPAL_ERR_ARGUMENT : OPAL_OK))
            return false;
        opal__list_remove(node);
        opal__queue_complete_when_drained(peer, request);
    }
    return true;
}

/* ---- Both ---- */

static bool run(opal__peer *peer, opal__work *work) {
    opal__rendezvous *own = OPAL_CONTAINER(work, opal__rendezvous, work);
    finish_answered(peer, own);
    start_fetches(peer, own);
    return confirm(peer, own) && send_cancels(peer, own);
}

void opal__rendezvous_init(opal__peer *peer) {
    opal__rendezvous *own = &peer->wire.rendezvous;
    opal__list *lists[] = {&own->matched, &own->fetching,   &own->confirming,
                           &own->offered, &own->cancelling, &own->answered};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    opal__work_init(&own->work, run);
}

void opal__rendezvous_fail(opal__peer *peer, opal_status failure) {
    opal__rendezvous *own = &peer->wire.rendezvous;
    opal__map_clear(&own->by_id, NULL);
    opal__list *lists[] = {&own->confirming, &own->fetching,   &own->matched,
                           &own->answered,   &own->cancelling, &own->offered};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__requests_fail(lists[i], failure);
}
