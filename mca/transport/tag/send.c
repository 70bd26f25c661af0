/* Standard, synchronous and gathered sends. */
#include "mca/transport/tag/send.h"

#include "mca/transport/wait/wait.h"

opal_status opal__send_prepare(opal_worker *worker, opal_envelope to, const void *data,
                               size_t length, opal__peer **peer) {
    *peer = NULL;
    if (to.peer == OPAL_ANY_PEER || to.tag == OPAL_ANY_TAG)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a send cannot have a wildcard for its peer or tag");
    opal_status status = opal__check_message(to, data, length);
    if (status || to.peer == OPAL_NULL_PEER)
        return status;
    return opal__queue_prepare(worker, to.peer, peer);
}

/* Sends an eager message directly if possible. Returns the transport's result, or OPAL_AGAIN if the
 * message must be queued. */
static opal_status try_eager(opal__peer *peer, const opal__request *request, unsigned flags) {
    opal_envelope to = request->received.envelope;
    if (request->is.mode == OPAL__NEVER_EAGER || request->length >= peer->wire.direct)
        return OPAL_AGAIN;
    if (!request->is.gathered)
        return opal__send_eager(peer, to, request->data, request->length, flags);
    /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a gathered request has its count */
    return opal__queue_bypass_pieces(peer, opal__header(OPAL__EAGER, to), request->data,
                                     request->piece_count, request->length, flags);
}

opal_status opal__tag_send(opal__request *request, opal_envelope to) {
    request->received = (opal_received){to, request->length};
    opal_status status = opal__peer_expect(request->worker, to.peer);
    if (status)
        return opal__request_refuse(request, status);
    opal__peer *peer = opal__peer_find(request->worker, to.peer);
    opal__queue_place(peer, request, try_eager(peer, request, 0));
    return OPAL_OK;
}

/* Whether a non-blocking send can skip opal__queue_prepare(). During a burst, while the transport
 * still holds an earlier message, the clock is not read. */
OPAL_INLINE bool is_ready(const opal__peer *peer) {
    return peer->wire.holding || (peer->state == OPAL__LINKED && opal__is_up_to_date(peer->worker));
}

/* The general path for the host's sends. The request must have been begun. */
static opal_status start(opal__request *request, unsigned flags) {
    opal_worker *worker = request->worker;
    opal_envelope to = request->received.envelope;
    opal__peer *peer = opal__send_peer(worker, to, request->data, request->length);
    opal_status status =
        peer && flags && is_ready(peer) && !opal__threads_need_poll(worker)
            ? OPAL_OK
            : opal__send_prepare(worker, to, request->data, request->length, &peer);
    if (status)
        return opal__request_refuse(request, status);
    if (peer)
        opal__queue_place(peer, request, try_eager(peer, request, flags));
    else
        opal__request_complete(request, OPAL_OK);
    return OPAL_OK;
}

static opal_status isend(opal_worker *worker, opal_envelope to, const void *data, size_t length,
                         opal_request *public, bool synchronous) {
    opal_status status = opal__request_enter_worker(worker, public);
    if (status)
        return status;
    opal__request *request = opal__send_begin(worker, to, data, length, public);
    request->is.mode = synchronous ? OPAL__NEVER_EAGER : OPAL__EAGER_IF_SHORT;
    return opal__leave(worker, start(request, OPAL_SEND_MAY_HOLD));
}

OPAL_NOINLINE static opal_status isend_slowly(opal_worker *worker, opal_envelope to,
                                              const void *data, size_t length,
                                              opal_request *public) {
    return isend(worker, to, data, length, public, false);
}

OPAL_NOINLINE static opal_status place_and_leave(opal__peer *peer, opal__request *request,
                                                 opal_status answer) {
    opal__queue_place(peer, request, answer);
    return opal__leave(peer->worker, OPAL_OK);
}

opal_status opal_isend(opal_worker *worker, opal_envelope to, const void *data, size_t length,
                       opal_request *public) {
    opal__peer *peer = opal__send_fast_peer(worker, to, data, length);
    if (OPAL_UNLIKELY(!peer || !public || !is_ready(peer)))
        return isend_slowly(worker, to, data, length, public);
    opal__request *request = opal__send_begin(worker, to, data, length, public);
    opal_status answer = opal__send_eager(peer, to, data, length, OPAL_SEND_MAY_HOLD);
    if (OPAL_UNLIKELY(answer != OPAL_PENDING))
        return place_and_leave(peer, request, answer);
    opal__queue_place(peer, request, OPAL_PENDING);
    return OPAL_OK;
}

opal_status opal_isendv(opal_worker *worker, opal_envelope to, const opal_piece *pieces,
                        size_t count, opal_request *public) {
    opal_status status = opal__request_enter_worker(worker, public);
    if (status)
        return status;
    opal__request *request = opal__send_begin(worker, to, pieces, count, public);
    status = opal__adopt_pieces(request);
    request->received.length = status ? 0 : request->length;
    return opal__leave(worker, status ? opal__request_refuse(request, status)
                                      : start(request, OPAL_SEND_MAY_HOLD));
}

opal_status opal_issend(opal_worker *worker, opal_envelope to, const void *data, size_t length,
                        opal_request *request) {
    return isend(worker, to, data, length, request, true);
}

/* In a worker that is not thread-safe, a send to itself that is still pending when there is nothing
 * left to do would never complete, so it fails. */
static opal_status wait_for_self(opal_worker *worker, opal__request *request) {
    for (uint64_t seen = ~worker->progress.activity; seen != worker->progress.activity;) {
        seen = worker->progress.activity;
        opal_status status = opal__request_test_own(request);
        if (status != OPAL_PENDING)
            return status;
    }
    opal__request_cancel(request);
    opal_status status = opal__request_finish(request);
    if (status != OPAL_ERR_CANCELLED)
        return status;
    opal_last_error_set("this send to the worker itself would wait for ever for its receive; post "
                        "that first, or use opal_isend()");
    return opal__request_failed(request, OPAL_ERR_STATE);
}

/* `answer` is the fast path's result, or OPAL_AGAIN if the transport has not taken the message. */
OPAL_NOINLINE static opal_status send_and_wait(opal_worker *worker, opal_envelope to,
                                               const void *data, size_t length, bool synchronous,
                                               opal_status answer) {
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    if (worker->thread_safe && !synchronous && !opal__threads_need_poll(worker) &&
        (answer = opal__send_at_once(worker, opal__send_peer(worker, to, data, length), to, data,
                                     length)) == OPAL_OK)
        return opal__leave(worker, OPAL_OK);
    opal_request storage;
    opal__request *request = opal__send_begin(worker, to, data, length, &storage);
    if (synchronous)
        request->is.mode = OPAL__NEVER_EAGER;
    else if (to.peer == worker->options.id) /* the host's next call may post the receive */
        request->is.mode = OPAL__EAGER_IF_IT_FITS;
    if (answer == OPAL_AGAIN)
        status = start(request, 0);
    else
        opal__queue_place(opal__peer_find(worker, to.peer), request, answer);
    if (!status && request->status != OPAL_OK) {
        opal__run_deferred(worker);
        status = to.peer == worker->options.id && !worker->thread_safe
                     ? wait_for_self(worker, request)
                     : opal__request_finish(request);
    }
    return opal__leave(worker, status);
}

opal_status opal_send(opal_worker *worker, opal_envelope to, const void *data, size_t length) {
    opal__peer *peer = opal__send_fast_peer(worker, to, data, length);
    opal_status answer = opal__send_at_once(worker, peer, to, data, length);
    return OPAL_LIKELY(answer == OPAL_OK) ? OPAL_OK
                                          : send_and_wait(worker, to, data, length, false, answer);
}

opal_status opal_ssend(opal_worker *worker, opal_envelope to, const void *data, size_t length) {
    return send_and_wait(worker, to, data, length, true, OPAL_AGAIN);
}
