/* The messages that front ends send each other about messages: see opal__kind. */
#include "mca/transport/worker.h"

#include "opal/util/bytes.h"

static bool send_number(opal__peer *peer, uint64_t header, uint64_t number) {
    unsigned char bytes[8];
    opal__put64(bytes, number);
    opal_status status = peer->send(&peer->link, header, bytes, sizeof bytes, 0);
    peer->holding |= status == OPAL_PENDING;
    peer->worker->activity += status != OPAL_AGAIN;
    return status != OPAL_AGAIN;
}

bool opal__control_send(opal__peer *peer, opal__kind kind, uint64_t number) {
    return send_number(peer, opal__header(kind, (opal_envelope){0}), number);
}

/* A receive is complete only when its sender has been told, since the program may then make no
 * further call for hours. */
static bool confirm(opal__peer *peer) {
    OPAL_LIST_EACH (node, &peer->to_confirm) {
        opal__request *request = opal__request_at(node);
        if (!opal__control_send(peer, OPAL__FETCHED, request->transfer.id))
            return false;
        opal__list_remove(node);
        if (peer->holding)
            opal__list_append(&peer->held, node);
        else
            opal__request_complete(request, request->is.outcome);
    }
    return true;
}

static bool tell_cancels(opal__peer *peer) {
    OPAL_LIST_EACH (node, &peer->to_cancel) {
        const opal__request *request = OPAL_CONTAINER(node, opal__request, to_cancel);
        if (!send_number(peer, opal__header(OPAL__CANCEL, request->received.envelope),
                         request->transfer.id))
            return false;
        opal__list_leave(node);
    }
    OPAL_LIST_EACH (node, &peer->cancelled) {
        if (!opal__control_send(peer, OPAL__CANCELLED, opal__message_at(node)->offer))
            return false;
        opal__list_remove(node);
        opal__message_free(opal__message_at(node));
    }
    return true;
}

/* Credit goes back a quarter of the window at a time; to a stalled peer, as soon as it helps. */
static bool repay(opal__peer *peer) {
    int64_t window = peer->worker->self.card.window;
    if (peer->owed < peer->owed_at)
        return true;
    if (!opal__control_send(peer, OPAL__CREDIT, (uint64_t)peer->owed))
        return false;
    peer->owed = 0;
    peer->owed_at = window / 4;
    return true;
}

bool opal__control_tend(opal__peer *peer) {
    if (!confirm(peer) || !tell_cancels(peer) || !repay(peer))
        return false;
    if (peer->barrier_out && opal__control_send(peer, OPAL__BARRIER, peer->barrier_out - 1))
        peer->barrier_out = 0;
    return peer->barrier_out == 0;
}

/* The offer if it is still kept. It is mostly the oldest with its envelope or among the newest of
 * all; only else does the search take long. A peer's ids rise in the order of arrival. */
static opal_message *find_kept_offer(opal__peer *peer, opal_envelope envelope, uint64_t id) {
    opal__match_queue *unexpected = &peer->worker->unexpected;
    opal__match_entry *first = opal__match_message(unexpected, envelope);
    opal_message *oldest = first ? opal__message_at(&first->order) : NULL;
    if (!oldest || oldest->offer >= id)
        return oldest && oldest->offer == id ? oldest : NULL;
    for (opal__list *node = unexpected->order.prev; node != &first->order; node = node->prev)
        if (opal__message_at(node)->peer == peer && opal__message_at(node)->offer == id)
            return opal__message_at(node);
    return NULL;
}

/* If the offer has been matched, its FETCHED is the answer. */
static void cancel_offer(opal__peer *peer, opal_envelope envelope, uint64_t id) {
    opal_message *message = find_kept_offer(peer, envelope, id);
    if (message) {
        opal__match_remove(&peer->worker->unexpected, &message->place.entry);
        opal__list_append(&peer->cancelled, &message->place.entry.order);
    }
}

static void note_stall(opal__peer *peer, int64_t wanted) {
    opal_worker *worker = peer->worker;
    int64_t lacking = peer->kept + wanted - worker->self.card.window;
    peer->owed_at = peer->owed + (lacking > 0 ? lacking : 0);
    if (lacking > 0 && !worker->warned_of_window) {
        worker->warned_of_window = true;
        opal_log(&worker->framework->base, OPAL_LOG_WARNING,
                 "rank %d has sent as much ahead of the receives of rank %d as "
                 "transport_base_unexpected_limit = %zu allows, and now waits for them",
                 peer->link.peer, worker->options.id, worker->config->unexpected_limit);
    }
}

/* Returns false for a message that no front end would send. */
static bool obey(opal__peer *peer, uint64_t header, uint64_t number) {
    switch (opal__kind_of(header)) {
    case OPAL__FETCHED:
        return opal__offer_close(peer, number, OPAL_OK);
    case OPAL__CANCELLED:
        return opal__offer_close(peer, number, OPAL_ERR_CANCELLED);
    case OPAL__CANCEL:
        if (number)
            cancel_offer(peer, opal__envelope(peer->link.peer, header), number);
        return number != 0;
    case OPAL__CREDIT:
        if (number > (uint64_t)(peer->card.window - peer->credit))
            return false;
        peer->credit += (int64_t)number;
        peer->said_stalled = false;
        return true;
    case OPAL__STALLED:
        if (number > (uint64_t)peer->worker->self.card.window)
            return false;
        note_stall(peer, (int64_t)number);
        return true;
    case OPAL__BARRIER:
        if (peer->barrier_in || number > (uint64_t)OPAL_PEER_MAX + 1)
            return false;
        peer->barrier_in = number + 1;
        return true;
    default:
        return false;
    }
}

bool opal__control_receive(opal__peer *peer, uint64_t header, const void *data, size_t length) {
    if (length != 8 || !obey(peer, header, opal__get64(data))) {
        opal__link_break(peer, "a damaged control message");
        return false;
    }
    opal__peer_chore(peer);
    /* The program most likely goes on to receive what follows the end of its send. */
    return opal__kind_of(header) != OPAL__FETCHED ||
           !opal__list_empty(&peer->worker->offered.order);
}
