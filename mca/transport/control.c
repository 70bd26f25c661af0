/* The messages that front ends send each other about messages: see opal__kind. */
#include "mca/transport/worker.h"

#include "opal/util/bytes.h"

bool opal__control_send(opal__peer *peer, opal__kind kind, uint64_t number) {
    unsigned char bytes[8];
    opal__put64(bytes, number);
    opal_status status =
        peer->send(&peer->link, opal__header(kind, (opal_envelope){0}), bytes, sizeof bytes, 0);
    peer->holding |= status == OPAL_PENDING;
    peer->worker->activity += status != OPAL_AGAIN;
    return status != OPAL_AGAIN;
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
        uint64_t id = OPAL_CONTAINER(node, opal__request, to_cancel)->transfer.id;
        if (!opal__control_send(peer, OPAL__CANCEL, id))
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

/* If the offer has been matched, its FETCHED is the answer. */
static void cancel_offer(opal__peer *peer, uint64_t id) {
    opal__match_queue *unexpected = &peer->worker->unexpected;
    for (opal__list *node = unexpected->order.prev; node != &unexpected->order; node = node->prev) {
        opal_message *message = opal__message_at(node);
        if (message->peer == peer && message->offer == id) {
            opal__match_remove(unexpected, &message->place.entry);
            opal__list_append(&peer->cancelled, node);
            return;
        }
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
static bool obey(opal__peer *peer, opal__kind kind, uint64_t number) {
    switch (kind) {
    case OPAL__FETCHED:
        return opal__offer_close(peer, number, OPAL_OK);
    case OPAL__CANCELLED:
        return opal__offer_close(peer, number, OPAL_ERR_CANCELLED);
    case OPAL__CANCEL:
        if (number)
            cancel_offer(peer, number);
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

bool opal__control_receive(opal__peer *peer, opal__kind kind, const void *data, size_t length) {
    if (length != 8 || !obey(peer, kind, opal__get64(data))) {
        opal__link_break(peer, "a damaged control message");
        return false;
    }
    opal__peer_chore(peer);
    /* The program most likely goes on to receive what follows the end of its send. */
    return kind != OPAL__FETCHED || !opal__list_empty(&peer->worker->offered.order);
}
