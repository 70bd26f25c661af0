/* Testing, waiting for and cancelling requests. */
#include "mca/transport/worker.h"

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

opal_status opal__request_result(const opal__request *request) {
    opal_status status = request->status;
    if (status == OPAL_OK)
        return OPAL_OK;
    if (status == OPAL_ERR_TRUNCATED)
        return OPAL_FAIL(status, "rank %d has sent %zu bytes with tag %d, and the buffer holds %zu",
                         request->received.envelope.peer, request->received.length,
                         request->received.envelope.tag, request->length);
    if (request->worker && (status == OPAL_ERR_PEER_GONE || status == OPAL_ERR_UNREACHABLE))
        return opal__peer_failure(request->worker, request->received.envelope.peer);
    return OPAL_FAIL(status, "the request %s: %s",
                     request->is.refused ? "was refused at its start" : "has ended",
                     opal_status_text(status));
}

static opal_status timed_out(void) {
    return opal__timed_out("the time ran out while a request was still pending");
}

static bool is_complete(void *request) {
    return ((opal__request *)request)->status != OPAL_PENDING;
}

opal_status opal__request_wait(opal__request *request, int64_t timeout) {
    if (opal__worker_wait(request->worker, is_complete, request, timeout))
        return OPAL_ERR_TIMEOUT;
    return OPAL_LIKELY(request->status == OPAL_OK) ? OPAL_OK : opal__request_result(request);
}

static opal_status wait_for(opal_request *public, int64_t timeout) {
    opal__request *request = (opal__request *)public;
    if (!request)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the request is NULL");
    opal_worker *worker = request->worker;
    if (!worker) /* it is all zeros, or has outlived its worker */
        return opal__request_result(request);
    opal__worker_enter(worker);
    opal_status status = opal__request_wait(request, timeout);
    request->is.reported = status != OPAL_ERR_TIMEOUT;
    return opal__worker_leave(worker, status);
}

opal_status opal_request_test(opal_request *request) {
    opal_status status = wait_for(request, 0);
    return status == OPAL_ERR_TIMEOUT ? OPAL_PENDING : status;
}

opal_status opal_request_wait(opal_request *request, int64_t timeout) {
    opal_status status = wait_for(request, timeout);
    return status == OPAL_ERR_TIMEOUT ? timed_out() : status;
}

typedef struct batch {
    opal_request *requests;
    size_t count;
    size_t at;             /* all: those before it are complete. any: the one that is */
    opal__request *failed; /* all: the first that has */
} batch;

OPAL_INLINE opal__request *member(const batch *of, size_t i) {
    return (opal__request *)&of->requests[i];
}

/* The worker of the first request that has one. */
static opal_worker *worker_of(const batch *of) {
    for (size_t i = 0; i < of->count; i++)
        if (member(of, i)->worker)
            return member(of, i)->worker;
    return NULL;
}

static bool all_complete(void *arg) {
    batch *all = arg;
    opal_request *next = all->requests + all->at, *end = all->requests + all->count;
    for (; next != end; next++) {
        opal__request *request = (opal__request *)next;
        if (OPAL_UNLIKELY(request->status != OPAL_OK)) {
            if (request->status == OPAL_PENDING)
                break;
            all->failed = all->failed ? all->failed : request;
        }
    }
    all->at = (size_t)(next - all->requests);
    return next == end;
}

static bool is_awaited(const opal__request *request) {
    return request->worker && !request->is.reported && !request->is.has_callback;
}

static bool any_complete(void *arg) {
    batch *any = arg;
    bool awaited = false;
    for (any->at = 0; any->at < any->count; any->at++) {
        if (is_awaited(member(any, any->at)) && is_complete(member(any, any->at)))
            return true;
        awaited |= is_awaited(member(any, any->at));
    }
    return !awaited;
}

opal_status opal_request_wait_all(opal_request *requests, size_t count, int64_t timeout) {
    batch all = {.requests = requests, .count = count};
    if (!requests)
        return count ? OPAL_FAIL(OPAL_ERR_ARGUMENT, "the array of requests is NULL") : OPAL_OK;
    opal_worker *worker = worker_of(&all);
    if (!worker)
        return all_complete(&all) && all.failed ? opal__request_result(all.failed) : OPAL_OK;

    opal__worker_enter(worker);
    opal_status status = opal__worker_wait(worker, all_complete, &all, timeout);
    if (status)
        return opal__worker_leave(worker, timed_out());
    for (size_t i = 0; i < count; i++)
        ((opal__request *)&requests[i])->is.reported = true;
    return opal__worker_leave(worker, all.failed ? opal__request_result(all.failed) : OPAL_OK);
}

opal_status opal_request_wait_any(opal_request *requests, size_t count, int64_t timeout,
                                  size_t *index) {
    batch any = {.requests = requests, .count = count, .at = count};
    if ((count && !requests) || !index)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "the array of requests, or the place for the index, is NULL");
    *index = count;
    opal_worker *worker = worker_of(&any);
    opal_status status = OPAL_OK;
    if (worker) {
        opal__worker_enter(worker);
        if (opal__worker_wait(worker, any_complete, &any, timeout)) {
            status = timed_out();
        } else if ((*index = any.at) < count) {
            member(&any, any.at)->is.reported = true;
            status = opal__request_result(member(&any, any.at));
        }
        opal__worker_leave(worker, status);
    }
    return status || *index < count
               ? status
               : OPAL_FAIL(OPAL_ERR_NOT_FOUND, "no request is left to wait for");
}

void opal__request_cancel(opal__request *request) {
    if (request->status != OPAL_PENDING || request->is.step == OPAL__UNDER_WAY ||
        request->is.cancelling)
        return;
    request->is.cancelling = true;
    request->worker->activity++;
    if (request->is.step == OPAL__POSTED) {
        opal__match_remove(&request->worker->posted, &request->place.entry);
        request->received = (opal_received){request->place.entry.key, 0};
        opal__request_complete(request, OPAL_ERR_CANCELLED);
        return;
    }
    opal__peer *peer = request->worker->peers[request->received.envelope.peer];
    opal__peer_chore(peer);
    if (request->is.step == OPAL__OFFERED) {
        opal__list_append(&peer->to_cancel, &request->to_cancel);
        return;
    }
    opal__list_remove(&request->place.entry.order);
    peer->said_stalled = false; /* the next in the queue may need less */
    opal__request_complete(request, OPAL_ERR_CANCELLED);
}

void opal_request_cancel(opal_request *public) {
    opal__request *request = (opal__request *)public;
    opal_worker *worker = request ? request->worker : NULL;
    if (!worker)
        return;
    opal__worker_enter(worker);
    opal__request_cancel(request);
    opal__worker_leave(worker, OPAL_OK);
}

void opal_request_on_done(opal_request *public, opal_done_fn *done, void *arg) {
    opal__request *request = (opal__request *)public;
    opal_worker *worker = request && done ? request->worker : NULL;
    if (!worker)
        return;
    opal__worker_enter(worker);
    request->done = done;
    request->arg = arg;
    if (!request->is.has_callback && request->status != OPAL_PENDING)
        opal__list_append(&worker->finished, &request->place.entry.order);
    request->is.has_callback = true;
    opal__worker_leave(worker, OPAL_OK);
}
