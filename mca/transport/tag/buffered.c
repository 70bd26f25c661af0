/* Buffered sends. A message in the buffer is a request followed by its bytes. */
#include "mca/transport/tag/send.h"
#include "mca/transport/wait/wait.h"

#include <stdlib.h>

_Static_assert(sizeof(opal_request) + OPAL_SPACE_OVERHEAD <= OPAL_BSEND_OVERHEAD,
               "the promise in <opal/worker.h>");

static opal_status make_space(opal__tag *tag, size_t size) {
    if (tag->has_space)
        return OPAL_OK;
    if (size && !(tag->own_buffer = malloc(size)))
        return OPAL_FAIL(OPAL_ERR_NO_MEMORY,
                         "no memory for a buffer of %zu bytes; lower transport_base_bsend_buffer",
                         size);
    opal__space_init(&tag->space, tag->own_buffer, size);
    tag->has_space = true;
    return OPAL_OK;
}

void opal__buffered_note_loss(opal__peer *peer, size_t count, opal_status cause) {
    opal__tag *tag = opal__tag_of(peer->worker);
    if (!count)
        return;
    opal__tag_peer_of(peer)->lost += count;
    tag->lost += count;
    opal_count(&peer->worker->counters->messages_lost, (int64_t)count);
    tag->last_lost = peer->link.peer;
    tag->loss = cause;
}

static void release(opal_request *request, void *arg) {
    opal__peer *peer = arg;
    opal__tag *tag = opal__tag_of(peer->worker);
    opal__buffered_note_loss(peer, request->status != OPAL_OK, request->status);
    opal__tag_peer_of(peer)->buffered--;
    tag->buffered--;
    opal__space_give(&tag->space, request);
}

static opal_status copy_in(opal__peer *peer, opal_envelope to, const void *data, size_t length) {
    opal__tag *tag = opal__tag_of(peer->worker);
    opal_status status = make_space(tag, peer->worker->config->bsend_buffer);
    if (status)
        return status;
    if (length > tag->space.largest || sizeof(opal_request) > tag->space.largest - length)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "a message of %zu bytes can never fit the buffer; raise "
                         "transport_base_bsend_buffer, or attach a larger one",
                         length);
    opal_request *block = opal__space_take(&tag->space, sizeof *block + length);
    if (!block)
        return OPAL_FAIL(OPAL_AGAIN,
                         "the buffer is full, with %zu messages; make progress and send again, or "
                         "raise transport_base_bsend_buffer",
                         tag->buffered);
    opal__copy(block + 1, data, length);
    opal__request *request = opal__send_begin(peer->worker, to, block + 1, length, block);
    request->is.notify = OPAL__NOTIFY_OWNER;
    request->done = release;
    request->arg = peer;
    tag->buffered++;
    opal__tag_peer_of(peer)->buffered++;
    opal__queue_place(peer, request, OPAL_AGAIN);
    return OPAL_OK;
}

/* Returns the result of a buffered send that went straight to the transport, with no copy in the
 * buffer. */
OPAL_INLINE opal_status sent(opal__peer *peer, opal_status answer, const void *data,
                             size_t length) {
    if (OPAL_UNLIKELY(answer == OPAL_ERR_ARGUMENT))
        return opal__bad_buffer(data, length);
    peer->wire.held_unowned += answer == OPAL_PENDING;
    return OPAL_OK;
}

static opal_status try_bsend(opal_worker *worker, opal_envelope to, const void *data,
                             size_t length) {
    opal__peer *peer;
    opal_status status = opal__send_prepare(worker, to, data, length, &peer);
    if (status || !peer)
        return status;
    opal_status answer = opal__send_eager(peer, to, data, length, 0);
    return answer == OPAL_AGAIN ? copy_in(peer, to, data, length)
                                : sent(peer, answer, data, length);
}

OPAL_NOINLINE static opal_status bsend_slowly(opal_worker *worker, opal_envelope to,
                                              const void *data, size_t length) {
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    /* A program that does nothing but send must still see its buffer drain. */
    if (opal__tag_of(worker)->buffered)
        opal__poll(worker);
    status = try_bsend(worker, to, data, length);
    if (status == OPAL_AGAIN && opal__epoll(worker, 0))
        status = try_bsend(worker, to, data, length);
    return opal__leave(worker, status && status != OPAL_AGAIN
                                   ? opal__operation_failed(OPAL_OPERATION_SEND, to, status)
                                   : status);
}

opal_status opal_bsend(opal_worker *worker, opal_envelope to, const void *data, size_t length) {
    opal__peer *peer = opal__send_fast_peer(worker, to, data, length);
    opal_status answer = opal__send_at_once(worker, peer, to, data, length);
    if (OPAL_UNLIKELY(answer == OPAL_AGAIN))
        return bsend_slowly(worker, to, data, length);
    opal_status status = sent(peer, answer, data, length);
    return OPAL_UNLIKELY(status) ? opal__operation_failed(OPAL_OPERATION_SEND, to, status)
                                 : OPAL_OK;
}

opal_status opal_worker_attach_buffer(opal_worker *worker, void *buffer, size_t size) {
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    opal__tag *tag = opal__tag_of(worker);
    if (tag->buffered)
        return opal__leave(worker, OPAL_FAIL(OPAL_ERR_STATE,
                                             "%zu messages are in the buffer; flush them first",
                                             tag->buffered));
    free(tag->own_buffer);
    tag->own_buffer = NULL;
    tag->has_space = buffer != NULL;
    opal__space_init(&tag->space, buffer, buffer ? size : 0);
    return opal__leave(worker, OPAL_OK);
}

/* ---- Flushing ---- */

/* Lists the numbers of lost or of waiting messages, for each peer that has not been freed yet. */
static void list_counts(const opal_worker *worker, bool lost, char *text, size_t size) {
    OPAL_LIST_EACH (node, &worker->peers.all) {
        int id = opal__peer_at(node)->link.peer;
        const opal__tag_peer *own = opal__tag_peer_of(opal__peer_at(node));
        if (lost ? own->lost : own->buffered)
            opal__append(text, size, "%s%zu to %s %d", *text ? ", " : "",
                         lost ? own->lost : own->buffered, opal__id_word(id), id);
    }
}

static bool is_empty(void *tag) {
    return ((opal__tag *)tag)->buffered == 0;
}

opal_status opal__buffered_flush(opal_worker *worker, int64_t deadline) {
    opal__tag *tag = opal__tag_of(worker);
    opal_status status = opal__wait_for(worker, &(opal__wait){.ready = is_empty, .arg = tag},
                                        opal__time_left(deadline));
    if (status != OPAL_ERR_TIMEOUT)
        return status;
    char counts[256] = "";
    list_counts(worker, false, counts, sizeof counts);
    return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                     "%zu buffered messages were not delivered in time (%s); they wait for their "
                     "receives",
                     tag->buffered, counts);
}

opal_status opal__buffered_report_losses(opal_worker *worker, bool forget) {
    opal__tag *tag = opal__tag_of(worker);
    char counts[256] = "";
    if (!tag->lost)
        return OPAL_OK;
    list_counts(worker, true, counts, sizeof counts);
    opal__peer_explain(worker, tag->last_lost, tag->loss);
    opal_last_error_set("%zu buffered messages were lost (%s); %s", tag->lost,
                        *counts ? counts : "to peers that have been forgotten", opal_last_error());
    if (forget) {
        tag->lost = 0;
        OPAL_LIST_EACH (node, &worker->peers.all)
            opal__tag_peer_of(opal__peer_at(node))->lost = 0;
    }
    return OPAL_ERR_PEER_GONE;
}
