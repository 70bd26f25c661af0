/* Both sides of a rendezvous, from the offer to the receiver's answer. */
#include "mca/transport/tag/message.h"
#include "mca/transport/tag/tag.h"
#include "mca/transport/wire/queue.h"
#include "opal/util/bytes.h"

static opal_transfer *transfer_of(opal__request *request) {
    return &opal__body_of(request)->rendezvous.transfer;
}

static opal__request *request_of(opal__tag_body *body) {
    return OPAL_CONTAINER(body, opal__request, body);
}

/* Moves a request from its list to that of a state which has deferred work. */
static void advance(opal__peer *peer, opal__request *request, uint8_t state, opal__list *list) {
    opal__list_remove(&request->node);
    opal__request_enter(request, state, list);
    opal__peer_defer(peer, &opal__tag_peer_of(peer)->work);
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
    opal__tag_peer *own = opal__tag_peer_of(peer);
    opal_transfer *transfer = transfer_of(request);
    *transfer =
        (opal_transfer){.id = ++own->last_offer, .data = request->data, .length = request->length};
    if (opal__peer_ops(peer)->offer)
        opal__peer_ops(peer)->offer(&peer->link, transfer);
    unsigned char offer[OPAL_OFFER_SIZE];
    opal__put64(offer, transfer->id);
    opal__put64(offer + 8, transfer->length);
    memcpy(offer + 16, transfer->key, OPAL_KEY_SIZE);
    opal_status answer =
        peer->wire.send(&peer->link, opal__header(OPAL__OFFER, request->received.envelope) | bits,
                        offer, sizeof offer, flags);
    if (answer == OPAL_AGAIN) {
        withdraw(peer, request);
        return answer;
    }
    opal__request_enter(request, OPAL__OFFERED, &own->offered);
    opal__map_add(&own->our_offers, &opal__body_of(request)->rendezvous.by_id, transfer->id);
    return answer;
}

static opal__request *find_offer(const opal__peer *peer, uint64_t id) {
    opal__map_node *node = opal__map_find(&opal__tag_peer_of(peer)->our_offers, id);
    return node ? request_of(OPAL_CONTAINER(node, opal__tag_body, rendezvous.by_id)) : NULL;
}

opal_transfer *opal_link_offered(opal_link *link, uint64_t id) {
    opal__request *request = find_offer((opal__peer *)link, id);
    return request ? transfer_of(request) : NULL;
}

void opal__offer_cancel(opal__request *request) {
    opal__peer *peer = opal__peer_find(request->worker, request->received.envelope.peer);
    advance(peer, request, OPAL__CANCELLING, &opal__tag_peer_of(peer)->cancelling);
}

static opal_status close_offer(opal__peer *peer, uint64_t id, opal_status outcome) {
    opal__tag_peer *own = opal__tag_peer_of(peer);
    opal__request *request = find_offer(peer, id);
    if (!request)
        return OPAL_ERR_DAMAGED;
    opal__map_remove(&own->our_offers, &opal__body_of(request)->rendezvous.by_id);
    request->is.outcome = (uint8_t)outcome;
    request->is.decided = true;
    advance(peer, request, OPAL__ANSWERED, &own->answered);
    /* After its last send the program most likely receives what follows, so that is left to it. */
    return own->our_offers.count ? OPAL_OK : OPAL_PENDING;
}

opal_status opal__fetched_arrived(opal__peer *peer, uint64_t header, uint64_t number) {
    bool unreadable = opal__header_envelope(0, header).tag == OPAL_TRANSFER_BAD_SOURCE;
    return close_offer(peer, number, unreadable ? OPAL_ERR_ARGUMENT : OPAL_OK);
}

opal_status opal__cancelled_arrived(opal__peer *peer, uint64_t header, uint64_t number) {
    (void)header;
    return close_offer(peer, number, OPAL_ERR_CANCELLED);
}

static void finish_answered(opal__peer *peer, opal__tag_peer *own) {
    OPAL_LIST_EACH (node, &own->answered) {
        opal__request *request = opal__request_at(node);
        withdraw(peer, request);
        opal__request_complete(request, request->is.outcome);
    }
    opal__list_init(&own->answered);
}

static bool send_cancels(opal__peer *peer, opal__tag_peer *own) {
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

void opal__offer_accept(opal__peer *peer, opal__request *request, uint64_t id, const void *key) {
    if (peer->state == OPAL__GONE) {
        opal__request_complete(request, peer->failure);
        return;
    }
    size_t length = request->received.length;
    opal_transfer *transfer = transfer_of(request);
    *transfer = (opal_transfer){.id = id,
                                .data = request->data,
                                .length = length < request->length ? length : request->length};
    memcpy(transfer->key, key, OPAL_KEY_SIZE);
    request->is.outcome = length <= request->length ? OPAL_OK : OPAL_ERR_TRUNCATED;
    opal__request_enter(request, OPAL__MATCHED, &opal__tag_peer_of(peer)->matched);
    opal__peer_defer(peer, &opal__tag_peer_of(peer)->work);
    if (transfer->length == 0)
        opal_transfer_done(&peer->link, transfer, OPAL_TRANSFER_WHOLE);
}

void opal_transfer_done(opal_link *link, opal_transfer *transfer, opal_transfer_outcome outcome) {
    opal__peer *peer = (opal__peer *)link;
    opal__tag_body *body = OPAL_CONTAINER(transfer, opal__tag_body, rendezvous.transfer);
    opal__request *request = request_of(body);
    body->rendezvous.outcome = outcome;
    if (outcome != OPAL_TRANSFER_WHOLE)
        request->is.outcome =
            outcome == OPAL_TRANSFER_BAD_TARGET ? OPAL_ERR_ARGUMENT : OPAL_ERR_DAMAGED;
    request->is.decided = true;
    advance(peer, request, OPAL__CONFIRMING, &opal__tag_peer_of(peer)->confirming);
}

/* If the offer has been matched, its OPAL__FETCHED is the answer. */
opal_status opal__cancel_arrived(opal__peer *peer, uint64_t header, uint64_t number) {
    (void)header;
    opal__tag_peer *own = opal__tag_peer_of(peer);
    opal__map_node *node = opal__map_find(&own->their_offers, number);
    if (node) {
        opal_message *message = OPAL_CONTAINER(node, opal_message, by_id);
        opal__match_remove(&opal__tag_of(peer->worker)->unexpected, &message->place.entry);
        opal__message_matched(message);
        opal__list_append(&own->dropped, &message->place.entry.order);
        opal__peer_defer(peer, &own->work);
    }
    return number ? OPAL_OK : OPAL_ERR_DAMAGED;
}

static void start_fetches(opal__peer *peer, opal__tag_peer *own) {
    OPAL_LIST_EACH (node, &own->matched) {
        opal__list_remove(node);
        opal__request_enter(opal__request_at(node), OPAL__FETCHING, &own->fetching);
        opal__peer_ops(peer)->fetch(&peer->link, transfer_of(opal__request_at(node)));
    }
}

/* A receive is complete only when its sender has been told, since the program may then make no
 * further call for hours. */
static bool confirm(opal__peer *peer, opal__tag_peer *own) {
    OPAL_LIST_EACH (node, &own->confirming) {
        opal__request *request = opal__request_at(node);
        if (!send_id(peer, OPAL__FETCHED, (int)opal__body_of(request)->rendezvous.outcome,
                     transfer_of(request)->id))
            return false;
        opal__list_remove(node);
        opal__queue_complete_when_drained(peer, request);
    }
    return true;
}

static bool confirm_dropped(opal__peer *peer, opal__tag_peer *own) {
    OPAL_LIST_EACH (node, &own->dropped) {
        if (!send_id(peer, OPAL__CANCELLED, 0, opal__message_at(node)->offer))
            return false;
        opal__list_remove(node);
        opal__message_free(opal__message_at(node));
    }
    return true;
}

/* ---- Both ---- */

bool opal__rendezvous_run(opal__peer *peer, opal__work *work) {
    opal__tag_peer *own = OPAL_CONTAINER(work, opal__tag_peer, work);
    finish_answered(peer, own);
    start_fetches(peer, own);
    return confirm(peer, own) && send_cancels(peer, own) && confirm_dropped(peer, own);
}

void opal__rendezvous_fail(opal__peer *peer, opal_status failure) {
    opal__tag_peer *own = opal__tag_peer_of(peer);
    opal__map_clear(&own->our_offers, NULL);
    opal__list *lists[] = {&own->confirming, &own->fetching,   &own->matched,
                           &own->answered,   &own->cancelling, &own->offered};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__requests_fail(lists[i], failure);
    OPAL_LIST_EACH (node, &own->dropped)
        opal__message_free(opal__message_at(node));
    opal__list_init(&own->dropped);
}
