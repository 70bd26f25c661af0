/* Receives, and matching them with what arrives. */
#include "mca/transport/tag/receive.h"

#include "mca/transport/core/link.h"
#include "mca/transport/tag/tag.h"
#include "mca/transport/wait/wait.h"
#include "mca/transport/wire/pieces.h"

void opal__receive_fill_slowly(opal__request *request, const void *data, size_t length) {
    size_t fits = length < request->length ? length : request->length;
    if (request->is.gathered)
        opal__pieces_scatter(request->data, data, fits);
    else
        opal__copy(request->data, data, fits);
    opal__request_complete(request, fits < length ? OPAL_ERR_TRUNCATED : OPAL_OK);
}

/* ---- A message arrives ---- */

static opal__match_entry *find_receive(const opal__peer *peer, uint64_t header) {
    return opal__match_pattern(&opal__tag_of(peer->worker)->posted,
                               opal__header_envelope(peer->link.peer, header));
}

bool opal__eager_arrived(opal__peer *peer, uint64_t header, const void *data, size_t length) {
    return opal__arrive(peer, find_receive(peer, header), header, length, 0, data);
}

bool opal__offer_arrived(opal__peer *peer, uint64_t header, const void *data, size_t length) {
    opal__offer offer;
    if (!opal__offer_read(peer, data, length, &offer))
        return false;
    if (offer.prefix_length)
        return opal__link_break(peer, "a damaged offer");
    return opal__arrive(peer, find_receive(peer, header), header, offer.length, offer.id,
                        offer.key);
}

void opal__receives_fail(opal_worker *worker, int id, opal_status failure) {
    opal__match_queue *posted = &opal__tag_of(worker)->posted;
    for (opal__match_entry *entry; (entry = opal__match_naming(posted, id));) {
        opal__request *request = opal__request_at(&entry->order);
        opal__match_remove(posted, entry);
        request->received = (opal_received){entry->key, 0};
        opal__request_complete(request, failure);
        worker->progress.activity++;
    }
}

/* ---- A receive starts ---- */

OPAL_INLINE opal__request *begin(opal_worker *worker, void *buffer, size_t capacity,
                                 opal_request *public) {
    opal__request *request =
        opal__request_begin(worker, public, OPAL__TAG_PROTOCOL, buffer, capacity);
    request->is.mode = OPAL__RECEIVES;
    return request;
}

/* Delivers a stored message, which has been removed from its list, to a receive. */
OPAL_INLINE void take(opal_message *message, opal__request *request) {
    request->received = (opal_received){message->place.entry.key, message->length};
    if (OPAL_UNLIKELY(message->offer))
        opal__offer_accept(message->window->peer, request, message->offer, message->key);
    else
        opal__receive_fill(request, opal__message_bytes(message), message->length);
    opal__message_free(message);
}

/* Takes the oldest unexpected message that fits, if there is one. */
OPAL_INLINE bool take_unexpected(opal_worker *worker, opal_envelope from, opal__request *request) {
    opal__match_queue *unexpected = &opal__tag_of(worker)->unexpected;
    opal__match_entry *entry =
        opal__list_empty(&unexpected->order) ? NULL : opal__match_take(unexpected, from);
    if (!entry)
        return false;
    opal__message_matched(opal__message_at(&entry->order));
    take(opal__message_at(&entry->order), request);
    return true;
}

OPAL_INLINE void post(opal_worker *worker, opal_envelope from, opal__request *request) {
    request->is.state = OPAL__POSTED;
    opal__match_add(&opal__tag_of(worker)->posted, opal__entry_of(request), from);
}

static opal_status refuse(opal__request *request, opal_envelope from, opal_status status) {
    request->received = (opal_received){from, 0};
    return opal__request_refuse(request, status);
}

opal_status opal__tag_receive(opal__request *request, opal_envelope from) {
    opal_worker *worker = request->worker;
    if (take_unexpected(worker, from, request))
        return OPAL_OK;
    opal_status status = opal__peer_expect(worker, from.peer);
    if (status)
        return refuse(request, from, status);
    post(worker, from, request);
    opal__windows_await(worker, from);
    return OPAL_OK;
}

/* The general path for the host's receives. The request must have been begun. */
static opal_status start(opal_envelope from, opal__request *request) {
    opal_status status = opal__check_pattern(from, request->data, request->length);
    if (status)
        return refuse(request, from, status);
    if (from.peer != OPAL_NULL_PEER) {
        opal__peers_admit_waiting(request->worker, from.peer);
        return opal__tag_receive(request, from);
    }
    request->received = opal__from_nobody(from.channel);
    opal__request_complete(request, OPAL_OK);
    return OPAL_OK;
}

/* Whether the fast path applies: this thread owns the worker, the arguments are valid, and a
 * receive that finds no message only needs to be posted. */
OPAL_INLINE bool is_plain(const opal_worker *worker, opal_envelope from, const void *buffer,
                          size_t capacity) {
    if (OPAL_UNLIKELY(from.tag < OPAL_ANY_TAG || (unsigned)from.channel > OPAL_CHANNEL_MAX ||
                      (!buffer && capacity) || !opal__list_empty(&worker->stalled_peers)))
        return false;
    const opal__peer *peer = opal__peer_find_owned(worker, from.peer);
    return OPAL_LIKELY(peer)
               ? peer->state == OPAL__LINKED
               : from.peer == OPAL_ANY_PEER && opal__is_owner(worker) && worker->peers.live;
}

OPAL_NOINLINE static opal_status irecv_slowly(opal_worker *worker, opal_envelope from, void *buffer,
                                              size_t capacity, opal_request *public) {
    opal_status status = opal__request_enter_worker(worker, public);
    if (status)
        return status;
    return opal__leave(worker, start(from, begin(worker, buffer, capacity, public)));
}

/* The fast path for a receive whose message may be in the unexpected queue. Skipping the checks of
 * start() cuts the time of such a match by a tenth. It is not inline, so that opal_irecv() need not
 * save any registers. */
OPAL_NOINLINE static opal_status irecv_late(opal_worker *worker, opal_envelope from, void *buffer,
                                            size_t capacity, opal_request *public) {
    opal__request *request = begin(worker, buffer, capacity, public);
    if (!take_unexpected(worker, from, request))
        post(worker, from, request);
    return opal__leave(worker, OPAL_OK);
}

opal_status opal_irecv(opal_worker *worker, opal_envelope from, void *buffer, size_t capacity,
                       opal_request *public) {
    if (OPAL_UNLIKELY(!is_plain(worker, from, buffer, capacity) || !public))
        return irecv_slowly(worker, from, buffer, capacity, public);
    if (OPAL_UNLIKELY(!opal__list_empty(&opal__tag_of(worker)->unexpected.order)))
        return irecv_late(worker, from, buffer, capacity, public);
    post(worker, from, begin(worker, buffer, capacity, public));
    return OPAL_OK;
}

opal_status opal_irecvv(opal_worker *worker, opal_envelope from, const opal_piece *pieces,
                        size_t count, opal_request *public) {
    opal_status status = opal__request_enter_worker(worker, public);
    if (status)
        return status;
    opal__request *request = begin(worker, (void *)pieces, count, public);
    status = opal__adopt_pieces(request);
    return opal__leave(worker, status ? refuse(request, from, status) : start(from, request));
}

OPAL_NOINLINE static opal_status recv_slowly(opal_worker *worker, opal_envelope from, void *buffer,
                                             size_t capacity, opal_received *received) {
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    opal__callbacks_tell_of_ends(worker, NULL);
    opal_request storage;
    opal__request *request = begin(worker, buffer, capacity, &storage);
    if (!(status = start(from, request)) && request->status != OPAL_OK)
        status = opal__request_await(worker, request);
    if (received)
        *received = request->received;
    return opal__leave(worker, status);
}

opal_status opal_recv(opal_worker *worker, opal_envelope from, void *buffer, size_t capacity,
                      opal_received *received) {
    if (OPAL_UNLIKELY(!is_plain(worker, from, buffer, capacity)))
        return recv_slowly(worker, from, buffer, capacity, received);
    opal_request storage;
    opal__request *request = begin(worker, buffer, capacity, &storage);
    opal_status status;
    if (take_unexpected(worker, from, request)) {
        status = request->status ? opal__request_finish(request) : OPAL_OK;
    } else {
        post(worker, from, request);
        status = opal__request_await(worker, request);
    }
    if (received)
        *received = request->received;
    return opal__leave(worker, status);
}

opal_status opal_irecv_claimed(opal_worker *worker, opal_message *message, void *buffer,
                               size_t capacity, opal_request *public) {
    opal_status status = opal__request_enter_worker(worker, public);
    if (status)
        return status;
    opal__request *request = begin(worker, buffer, capacity, public);
    request->received = opal__from_nobody(0);
    status = message && message->window->peer->worker != worker
                 ? OPAL_FAIL(OPAL_ERR_ARGUMENT, "another worker has claimed the message")
                 : opal__check_message((opal_envelope){0}, buffer, capacity);
    if (status) {
        opal__request_refuse(request, status);
    } else if (message) {
        opal__list_remove(&message->place.entry.order);
        take(message, request);
    } else {
        opal__request_complete(request, OPAL_OK);
    }
    return opal__leave(worker, status);
}
