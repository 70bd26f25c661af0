/* The hooks of tagged messages, and the checks of their arguments. */
#include "mca/transport/tag/tag.h"

#include "mca/transport/core/snapshot.h"
#include "mca/transport/tag/message.h"

#include <stdlib.h>

opal_status opal__check_message(opal_envelope envelope, const void *buffer, size_t length) {
    if (envelope.tag < 0)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a tag is 0 to %d, not %d", INT_MAX, envelope.tag);
    if (envelope.channel < 0 || envelope.channel > OPAL_CHANNEL_MAX)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a channel is 0 to %d, not %d", OPAL_CHANNEL_MAX,
                         envelope.channel);
    if (length && !buffer)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the buffer is NULL, and its length %zu", length);
    return OPAL_OK;
}

opal_status opal__check_pattern(opal_envelope from, const void *buffer, size_t capacity) {
    from.tag = from.tag == OPAL_ANY_TAG ? 0 : from.tag;
    return opal__check_message(from, buffer, capacity);
}

opal_status opal__adopt_pieces(opal__request *request) {
    const opal_piece *pieces = request->data;
    size_t count = request->length, length = 0;
    if (count && !pieces)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the array of %zu pieces is NULL", count);
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].length && !pieces[i].data)
            return OPAL_FAIL(OPAL_ERR_ARGUMENT, "piece %zu is NULL, and its length %zu", i,
                             pieces[i].length);
        if (pieces[i].length > PTRDIFF_MAX - length)
            return OPAL_FAIL(OPAL_ERR_ARGUMENT, "with piece %zu the message is longer than memory",
                             i);
        length += pieces[i].length;
    }
    request->data = count == 1 ? pieces->data : request->data;
    request->length = length;
    request->is.gathered = count > 1;
    request->piece_count = count;
    return OPAL_OK;
}

static void worker_init(opal_worker *worker) {
    opal__tag *tag = opal__tag_of(worker);
    opal__match_init(&tag->posted, true);
    opal__match_init(&tag->unexpected, false);
    opal__list_init(&tag->probes);
    opal__list_init(&tag->claimed);
    opal__list_init(&tag->spare);
}

static void worker_free(opal_worker *worker) {
    opal__tag *tag = opal__tag_of(worker);
    opal__match_free(&tag->posted);
    opal__match_free(&tag->unexpected);
    opal__messages_free(tag);
    free(tag->own_buffer);
}

static void peer_init(opal__peer *peer) {
    opal__tag_peer *own = opal__tag_peer_of(peer);
    opal__list_init(&own->dropped);
    opal__work_init(&own->confirm_dropped, opal__messages_confirm_dropped);
}

static void peer_free(opal__peer *peer) {
    opal__map_clear(&opal__tag_peer_of(peer)->their_offers, NULL);
}

/* The peer's stored messages can still be received. Its offers stay too, and fail the receives that
 * match them. Otherwise a later message would be mistaken for the lost one. */
static void peer_end(opal__peer *peer, opal_status failure) {
    opal__buffered_note_loss(peer, peer->wire.held_unowned, failure);
    OPAL_LIST_EACH (node, &opal__tag_peer_of(peer)->dropped)
        opal__message_free(opal__message_at(node));
    opal__list_init(&opal__tag_peer_of(peer)->dropped);
}

static void no_sender(opal_worker *worker, int id, opal_status failure) {
    opal__receives_fail(worker, id, failure);
    opal__probes_fail(worker, id, failure);
}

static bool awaits_any(opal_worker *worker) {
    opal__tag *tag = opal__tag_of(worker);
    return opal__probes_await_any(tag) || opal__match_naming(&tag->posted, OPAL_ANY_PEER);
}

static void open_window(const opal__match_entry *receive, void *peer) {
    opal__window_open(peer, receive->key.channel);
}

static void peer_stalled(opal__peer *peer) {
    opal__match_queue *posted = &opal__tag_of(peer->worker)->posted;
    opal__match_visit_naming(posted, peer->link.peer, open_window, peer);
    opal__match_visit_naming(posted, OPAL_ANY_PEER, open_window, peer);
    opal__probes_open_windows(peer);
}

static void cancel(opal__request *request) {
    if (request->is.state == OPAL__OFFERED) {
        opal__offer_cancel(request);
    } else if (request->is.state == OPAL__POSTED) {
        opal__match_entry *entry = opal__entry_of(request);
        opal__match_remove(&opal__tag_of(request->worker)->posted, entry);
        request->received = (opal_received){entry->key, 0};
        opal__request_complete(request, OPAL_ERR_CANCELLED);
    }
}

/* ---- For snapshots ---- */

/* Whether the envelope is on one of the host's channels. Higher channels belong to groups. */
static bool is_hosts(opal_envelope envelope) {
    return envelope.channel <= OPAL_CHANNEL_MAX;
}

static bool describe(const opal__request *request, opal_pending *pending) {
    bool is_posted = request->status == OPAL_PENDING && request->is.state == OPAL__POSTED;
    pending->operation =
        request->is.mode == OPAL__RECEIVES ? OPAL_OPERATION_RECEIVE : OPAL_OPERATION_SEND;
    pending->envelope =
        is_posted ? opal__entry_of((opal__request *)request)->key : request->received.envelope;
    return is_hosts(pending->envelope);
}

static void list(opal_worker *worker, opal__collector *collector) {
    const opal__tag *tag = opal__tag_of(worker);
    OPAL_LIST_EACH (node, &tag->posted.order)
        opal__snapshot_add_request(collector, opal__request_at(node));
    OPAL_LIST_EACH (node, &tag->unexpected.order)
        if (is_hosts(opal__match_at(node)->key))
            opal__snapshot_add_unmatched(collector, OPAL_OPERATION_SEND, opal__match_at(node)->key,
                                         opal__message_at(node)->length);
}

static bool date(opal_worker *worker) {
    opal__list *posted = &opal__tag_of(worker)->posted.order, *node = posted->prev;
    for (; node != posted && !opal__request_at(node)->is.dated; node = node->prev)
        opal__request_date(opal__request_at(node));
    return node != posted->prev;
}

static int awaited_peer(opal_worker *worker) {
    opal__list *posted = &opal__tag_of(worker)->posted.order;
    return opal__list_empty(posted) ? OPAL_NULL_PEER : opal__match_at(posted->prev)->key.peer;
}

const opal__protocol opal__tag_protocol = {.worker_size = sizeof(opal__tag),
                                           .peer_size = sizeof(opal__tag_peer),
                                           .worker_init = worker_init,
                                           .worker_free = worker_free,
                                           .peer_init = peer_init,
                                           .peer_free = peer_free,
                                           .peer_end = peer_end,
                                           .peer_forget = opal__messages_drop,
                                           .peer_renumbered = opal__messages_renumber,
                                           .no_sender = no_sender,
                                           .awaits_any = awaits_any,
                                           .peer_stalled = peer_stalled,
                                           .flush = opal__buffered_flush,
                                           .report_losses = opal__buffered_report_losses,
                                           .describe = describe,
                                           .cancel = cancel,
                                           .list = list,
                                           .date = date,
                                           .awaited_peer = awaited_peer};
