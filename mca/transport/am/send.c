/* Sending an active message. */
#include "mca/transport/am/state.h"
#include "mca/transport/wait/wait.h"
#include "mca/transport/wire/queue.h"

#include <stdlib.h>

typedef struct message {
    int peer, id;
    const void *header, *body;
    size_t header_length, length;
} message;

OPAL_INLINE opal_status check(const message *sent) {
    if (OPAL_UNLIKELY(sent->header_length > OPAL_AM_HEADER_MAX))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "a header has at most %d bytes, not %zu; put the rest in the body",
                         OPAL_AM_HEADER_MAX, sent->header_length);
    if (OPAL_UNLIKELY((sent->header_length && !sent->header) || (sent->length && !sent->body)))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the header or the body is NULL, and has a length");
    if (OPAL_UNLIKELY(sent->peer == OPAL_ANY_PEER))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a send cannot have a wildcard for its peer");
    return opal__am_check_id(sent->id);
}

OPAL_INLINE opal_envelope envelope_of(const message *sent) {
    unsigned tag = (unsigned)sent->header_length << OPAL_AM_ID_BITS | (unsigned)sent->id;
    return (opal_envelope){sent->peer, (int)(tag & INT_MAX), OPAL_AM_CHANNEL};
}

/* Sends a short message directly if possible. Returns the transport's result, or OPAL_AGAIN if the
 * message must be queued. */
OPAL_INLINE opal_status try_short(opal__peer *peer, const message *sent, bool has_request) {
    uint64_t header = opal__header(OPAL__EAGER, envelope_of(sent));
    size_t both = sent->header_length + sent->length;
    unsigned flags = has_request ? OPAL_SEND_MAY_HOLD : 0;
    if (sent->length > OPAL_AM_SHORT_MAX)
        return OPAL_AGAIN;
    if ((!sent->header_length || !sent->length) && both < peer->wire.direct)
        return opal__queue_bypass(peer, header, sent->length ? sent->body : sent->header, both,
                                  flags);
    const opal_piece pieces[] = {{(void *)sent->header, sent->header_length},
                                 {(void *)sent->body, sent->length}};
    return opal__queue_bypass_pieces(peer, header, pieces, 2, both, flags);
}

OPAL_INLINE opal__request *begin(opal_worker *worker, const message *sent, opal_request *public) {
    opal__request *request =
        opal__request_begin(worker, public, OPAL__AM_PROTOCOL, sent->body, sent->length);
    request->received = (opal_received){envelope_of(sent), sent->length};
    return request;
}

/* Queues the host's request. The header is copied, since the host may reuse its memory once the
 * call returns. */
static opal_status queue_request(opal__peer *peer, opal__request *request) {
    if (request->is.prefix) {
        void *copy = malloc(request->is.prefix);
        if (!copy)
            return opal__request_refuse(request, OPAL_FAIL_MEMORY());
        request->block = memcpy(copy, request->block, request->is.prefix);
        request->is.notify |= OPAL__NOTIFY_BLOCK;
    }
    opal__queue_place(peer, request, OPAL_AGAIN);
    return OPAL_OK;
}

/* Waits for a blocking send. The header is copied, since callbacks run during the wait and may
 * reuse its memory. */
static opal_status await_request(opal__request *request) {
    unsigned char header[OPAL_AM_HEADER_MAX];
    opal__copy(header, request->block, request->is.prefix);
    request->block = header;
    opal__run_deferred(request->worker);
    opal_status status = opal__request_finish(request);
    request->block = NULL;
    return status;
}

/* Continues a send. `answer` is the transport's result, or OPAL_AGAIN if the transport has not
 * taken the message. */
static opal_status place(opal__peer *peer, opal__request *request, opal_status answer, bool waits) {
    if (answer == OPAL_AGAIN && !waits)
        return queue_request(peer, request);
    bool may_wait = waits && !opal__in_callback(peer->worker);
    if (answer == OPAL_AGAIN && !may_wait) {
        opal_status status = opal__am_backlog_add(peer, request);
        return status ? opal__request_failed(request, status) : OPAL_OK;
    }
    if (answer == OPAL_PENDING && waits && !may_wait) {
        peer->wire.held_unowned++;
        return OPAL_OK;
    }
    opal__queue_place(peer, request, answer);
    return waits ? await_request(request) : OPAL_OK;
}

/* `answer` is the fast path's result, or OPAL_AGAIN if the transport has not taken the message. */
OPAL_NOINLINE static opal_status send_slowly(opal_worker *worker, message sent,
                                             opal_request *public, opal_status answer) {
    opal_request storage;
    opal_status status = opal__request_enter_worker(worker, public ? public : &storage);
    if (status)
        return status;
    opal__request *request = begin(worker, &sent, public ? public : &storage);
    request->is.mode = sent.length <= OPAL_AM_SHORT_MAX ? OPAL__ALWAYS_EAGER : OPAL__NEVER_EAGER;
    request->is.prefix = (uint8_t)sent.header_length;
    request->block = (void *)sent.header;

    opal__peer *peer = opal__peer_find(worker, sent.peer);
    if (!(status = check(&sent)) && sent.peer == OPAL_NULL_PEER) {
        opal__request_complete(request, OPAL_OK);
        return opal__leave(worker, OPAL_OK);
    }
    if (status ||
        (answer == OPAL_AGAIN && (status = opal__queue_prepare(worker, sent.peer, &peer))))
        return opal__leave(worker, opal__request_refuse(request, status));
    if (answer == OPAL_AGAIN)
        answer = try_short(peer, &sent, public);
    return opal__leave(worker, place(peer, request, answer, !public));
}

opal_status opal_am_send(opal_worker *worker, int to, int id, const void *header,
                         size_t header_length, const void *body, size_t length,
                         opal_request *public) {
    const message sent = {to, id, header, body, header_length, length};
    opal__peer *peer = opal__peer_find_owned(worker, to);
    opal_status answer = OPAL_AGAIN;
    /* During a burst, while the transport still holds an earlier message, the clock is not read. */
    if (OPAL_LIKELY(peer && !check(&sent) &&
                    ((public && peer->wire.holding) || opal__is_up_to_date(worker))))
        answer = try_short(peer, &sent, public);
    if (public && (answer == OPAL_OK || answer == OPAL_PENDING))
        opal__queue_place(peer, begin(worker, &sent, public), answer);
    else if (answer != OPAL_OK)
        return send_slowly(worker, sent, public, answer);
    return OPAL_OK;
}
