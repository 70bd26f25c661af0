/* Buffered sends, and flushing. A message in the buffer is a request followed by its bytes. */
#include "mca/transport/worker.h"

#include <stdlib.h>

_Static_assert(sizeof(opal_request) + OPAL_SPACE_OVERHEAD <= OPAL_BSEND_OVERHEAD,
               "the promise in <opal/worker.h>");

static opal_status make_space(opal_worker *worker) {
    if (worker->has_space)
        return OPAL_OK;
    size_t size = worker->config->bsend_buffer;
    if (size && !(worker->own_buffer = malloc(size)))
        return OPAL_FAIL(OPAL_ERR_NO_MEMORY,
                         "no memory for a buffer of %zu bytes; lower transport_base_bsend_buffer",
                         size);
    opal__space_init(&worker->space, worker->own_buffer, size);
    worker->has_space = true;
    return OPAL_OK;
}

static opal_status copy_in(opal__peer *peer, opal_envelope to, const void *data, size_t length) {
    opal_worker *worker = peer->worker;
    opal_status status = make_space(worker);
    if (status)
        return status;
    if (length > worker->space.largest || sizeof(opal_request) > worker->space.largest - length)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "a message of %zu bytes can never fit the buffer; raise "
                         "transport_base_bsend_buffer, or attach a larger one",
                         length);
    opal_request *block = opal__space_take(&worker->space, sizeof *block + length);
    if (!block)
        return OPAL_FAIL(OPAL_AGAIN,
                         "the buffer is full, with %zu messages; make progress and send again, or "
                         "raise transport_base_bsend_buffer",
                         worker->buffered);
    opal__request *request = opal__request_begin(worker, block);
    request->is.buffered = true;
    request->received = (opal_received){to, length};
    opal__copy(block + 1, data, length);
    worker->buffered++;
    peer->buffered++;
    opal__send_queue(peer, request, block + 1, length);
    return OPAL_OK;
}

static opal_status try_bsend(opal_worker *worker, opal_envelope to, const void *data,
                             size_t length) {
    opal__peer *peer;
    opal_status status = opal__send_prepare(worker, to, data, length, &peer);
    if (status || !peer)
        return status;
    if ((status = opal__send_direct(peer, to, data, length, 0)) == OPAL_AGAIN)
        return copy_in(peer, to, data, length);
    peer->held_buffered += status == OPAL_PENDING;
    return OPAL_OK;
}

OPAL_NOINLINE static opal_status bsend(opal_worker *worker, opal_envelope to, const void *data,
                                       size_t length) {
    opal__worker_enter(worker);
    /* A program that does nothing but send must still see its buffer drain. */
    if (worker->buffered)
        opal__worker_turn(worker);
    opal_status status = try_bsend(worker, to, data, length);
    if (status == OPAL_AGAIN && opal__worker_look(worker, 0))
        status = try_bsend(worker, to, data, length);
    return opal__worker_leave(worker, status);
}

opal_status opal_bsend(opal_worker *worker, opal_envelope to, const void *data, size_t length) {
    opal__peer *peer = opal__send_quickly(worker, to, data, length);
    opal_status status = OPAL_AGAIN;
    if (OPAL_LIKELY(peer && opal__tick() == worker->tick))
        status = opal__send_direct(peer, to, data, length, 0);
    if (OPAL_UNLIKELY(status == OPAL_AGAIN))
        return bsend(worker, to, data, length);
    peer->held_buffered += status == OPAL_PENDING;
    return OPAL_OK;
}

void opal__buffered_release(opal__request *request, opal_status status) {
    opal_worker *worker = request->worker;
    opal__peer *peer = worker->peers[request->received.envelope.peer];
    worker->lost += status != OPAL_OK;
    peer->lost += status != OPAL_OK;
    worker->buffered--;
    peer->buffered--;
    opal__space_give(&worker->space, request);
}

opal_status opal_worker_attach_buffer(opal_worker *worker, void *buffer, size_t size) {
    opal__worker_enter(worker);
    if (worker->buffered)
        return opal__worker_leave(
            worker, OPAL_FAIL(OPAL_ERR_STATE, "%zu messages are in the buffer; flush them first",
                              worker->buffered));
    free(worker->own_buffer);
    worker->own_buffer = NULL;
    worker->has_space = buffer != NULL;
    opal__space_init(&worker->space, buffer, buffer ? size : 0);
    return opal__worker_leave(worker, OPAL_OK);
}

static bool is_settled(opal__peer *peer) {
    if (!peer || peer->phase != OPAL__LINKED)
        return true;
    return !peer->holding &&
           (!peer->chosen->ops->settled || peer->chosen->ops->settled(&peer->link));
}

/* The lowest peer whose link could still lose what was sent, or -1. */
static int first_unsettled(const opal_worker *worker) {
    for (size_t id = 0; id < worker->capacity; id++)
        if (!is_settled(worker->peers[id]))
            return (int)id;
    return -1;
}

static bool is_empty(void *worker) {
    return ((opal_worker *)worker)->buffered == 0;
}

static bool never(void *arg) {
    (void)arg;
    return false;
}

/* Lists the peers' lost or waiting messages, and gives the last rank that it has listed. */
static int list_counts(const opal_worker *worker, bool lost, char *text, size_t size) {
    int last = 0;
    for (size_t id = 0; id < worker->capacity; id++) {
        const opal__peer *peer = worker->peers[id];
        if (!peer || !(lost ? peer->lost : peer->buffered))
            continue;
        opal__append(text, size, "%s%zu to rank %zu", *text ? ", " : "",
                     lost ? peer->lost : peer->buffered, id);
        last = (int)id;
    }
    return last;
}

static opal_status report_losses(const opal_worker *worker) {
    char counts[256] = "";
    opal__peer_failure(worker, list_counts(worker, true, counts, sizeof counts));
    return OPAL_FAIL(OPAL_ERR_PEER_GONE, "%zu buffered messages were lost (%s); %s", worker->lost,
                     counts, opal_last_error());
}

/* A close has no later flush to tell of the losses, so they are told here too. */
static opal_status report_waiting(const opal_worker *worker) {
    char counts[256] = "";
    opal_last_error_set("%s", "");
    if (worker->lost) {
        report_losses(worker);
        opal_last_error_set("; %s", opal_last_error());
    }
    if (!worker->buffered)
        return OPAL_FAIL(OPAL_ERR_TIMEOUT, "messages to rank %d have not reached it in time%s",
                         first_unsettled(worker), opal_last_error());
    list_counts(worker, false, counts, sizeof counts);
    return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                     "%zu buffered messages were not delivered in time (%s); they wait for their "
                     "receives%s",
                     worker->buffered, counts, opal_last_error());
}

opal_status opal__buffered_flush(opal_worker *worker, int64_t timeout) {
    int64_t deadline = opal__deadline(timeout);
    opal__worker_turn(worker);
    if (opal__worker_wait(worker, is_empty, worker, timeout))
        return report_waiting(worker);
    /* No event tells that a link has settled. Each wait starts by spinning, so they grow. */
    for (int64_t pause = OPAL_MILLISECONDS(1); first_unsettled(worker) >= 0;
         pause += pause < OPAL_MILLISECONDS(50) ? pause / 4 : 0) {
        int64_t left = deadline - opal__now();
        if (left <= 0)
            return report_waiting(worker);
        opal__worker_wait(worker, never, NULL, pause < left ? pause : left);
    }

    if (worker->lost == 0)
        return OPAL_OK;
    opal_status status = report_losses(worker);
    worker->lost = 0;
    for (size_t id = 0; id < worker->capacity; id++)
        if (worker->peers[id])
            worker->peers[id]->lost = 0;
    return status;
}

opal_status opal_worker_flush(opal_worker *worker, int64_t timeout) {
    opal__worker_enter(worker);
    return opal__worker_leave(worker, opal__buffered_flush(worker, timeout));
}
