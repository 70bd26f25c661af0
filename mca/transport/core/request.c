/* Completing, testing, waiting for and cancelling requests. */
#include "mca/transport/core/request.h"

#include "mca/transport/wait/wait.h"
#include "mca/transport/wire/queue.h"

#include <stdlib.h>

void opal__request_notify(opal__request *request) {
    opal_worker *worker = request->worker;
    unsigned notify = request->is.notify;
    if (notify & OPAL__NOTIFY_BLOCK)
        free(request->block);
    if (notify & OPAL__NOTIFY_OWNER) {
        request->done((opal_request *)request, request->arg);
        return;
    }
    if (notify & OPAL__NOTIFY_WAITER)
        opal__wait_wake(request->waiter);
    if (notify & OPAL__NOTIFY_CALLBACK)
        opal__list_append(&worker->callbacks.requests, &request->node);
    else if (notify & OPAL__NOTIFY_QUEUE && opal__completion_queue_has(request))
        opal__completion_queue_add(request);
    else if (notify & OPAL__NOTIFY_ARRAYS)
        opal__arrays_note(request);
}

opal_status opal__request_refuse(opal__request *request, opal_status status) {
    request->is.refused = true;
    opal__request_failed(request, status);
    opal__request_complete(request, status);
    return status;
}

void opal__requests_fail(opal__list *requests, opal_status failure) {
    OPAL_LIST_EACH (node, requests) {
        opal__request *request = opal__request_at(node);
        opal__request_complete(request, request->is.decided ? request->is.outcome : failure);
    }
    opal__list_init(requests);
}

bool opal__request_describe(const opal__request *request, opal_pending *pending) {
    unsigned state = request->is.state;
    *pending = (opal_pending){
        .stage = state == OPAL__QUEUED || state == OPAL__HELD        ? OPAL_STAGE_QUEUED
                 : state >= OPAL__OFFERED && state != OPAL__ANSWERED ? OPAL_STAGE_UNMATCHED
                                                                     : OPAL_STAGE_MOVING,
        .length = request->length};
    return opal__protocols[request->is.protocol]->describe(request, pending);
}

static bool is_complete(void *request) {
    return ((opal__request *)request)->status != OPAL_PENDING;
}

OPAL_INLINE opal_status result_of(const opal__request *request) {
    return OPAL_LIKELY(request->status == OPAL_OK) ? OPAL_OK : opal__request_result(request);
}

opal_status opal__request_wait(opal__request *request, int64_t timeout) {
    opal__wait wait = {.ready = is_complete, .arg = request, .request = request};
    opal_status status = opal__wait_for(request->worker, &wait, timeout);
    return status ? status : result_of(request);
}

/* ---- The request of a blocking call ---- */

/* How long a peer has to release the request when the call must return early. After that the peer
 * is disconnected. */
#define GRACE OPAL_MILLISECONDS(1000)

static void abandon_once(opal__request *request, bool by_force) {
    const opal__protocol *protocol = opal__protocols[request->is.protocol];
    if (protocol->abandon) {
        protocol->abandon(request, by_force);
        return;
    }
    opal__request_cancel(request);
    if (by_force && !is_complete(request))
        opal__peer_abandon(request->worker, request->received.envelope.peer);
}

static void abandon(opal__wait *ended);

static opal__wait wait_for_own(opal__request *request) {
    return (opal__wait){.ready = is_complete,
                        .arg = request,
                        .request = request,
                        .unwind = abandon,
                        .owns_request = true};
}

static void abandon(opal__wait *ended) {
    opal__request *request = ended->request;
    opal__wait wait = wait_for_own(request);
    wait.ignores_interrupts = true;
    int64_t deadline = opal__deadline(GRACE);
    do {
        abandon_once(request, opal__now() >= deadline);
        opal__run_deferred(request->worker);
    } while (opal__wait_for(request->worker, &wait, GRACE / 50));
}

OPAL_NOINLINE static opal_status end_interrupted(opal__wait *wait) {
    const opal__request *request = wait->request;
    abandon(wait);
    if (request->status == OPAL_ERR_CANCELLED)
        return opal__request_unfinished(request, OPAL_ERR_INTERRUPTED);
    opal_status status = result_of(request);
    return status == OPAL_ERR_PEER_GONE
               ? OPAL_FAIL(OPAL_ERR_INTERRUPTED, "the worker was interrupted, and %s",
                           opal_last_error())
               : status;
}

OPAL_INLINE opal_status finish(opal__request *request, bool runs_callbacks) {
    opal_worker *worker = request->worker;
    opal__wait wait = wait_for_own(request);
    if (opal__callbacks_due(worker) && (runs_callbacks || !is_complete(request)))
        opal__callbacks_run(worker, &wait);
    return is_complete(request) || !opal__wait_timed(worker, &wait, OPAL_FOREVER)
               ? result_of(request)
               : end_interrupted(&wait);
}

opal_status opal__request_finish(opal__request *request) {
    return finish(request, false);
}

opal_status opal__request_finish_after_callbacks(opal__request *request) {
    return finish(request, true);
}

opal_status opal__request_test_own(opal__request *request) {
    opal__wait wait = wait_for_own(request);
    return opal__poll_once(request->worker, &wait) ? OPAL_PENDING : result_of(request);
}

/* ---- The host's requests ---- */

OPAL_INLINE opal_status wait_for(opal_request *public, int64_t timeout, bool explains) {
    opal__request *request = (opal__request *)public;
    if (!request)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the request is NULL");
    opal_worker *worker = request->worker;
    if (!worker) /* the request is all zeros, or failed before it had a worker */
        return opal__request_result(request);
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    /* Otherwise a loop whose requests always complete immediately would never run a callback. */
    if (OPAL_UNLIKELY(opal__callbacks_due(worker)) && !(request->is.notify & OPAL__NOTIFY_CALLBACK))
        opal__callbacks_run(worker, NULL);
    status = opal__request_wait(request, timeout);
    request->is.reported = !opal__is_unfinished(status);
    if (explains && !request->is.reported)
        opal__request_unfinished(request, status);
    return opal__leave(worker, status);
}

opal_status opal_request_test(opal_request *request) {
    opal_status status = wait_for(request, 0, false);
    return status == OPAL_ERR_TIMEOUT ? OPAL_PENDING : status;
}

opal_status opal_request_wait(opal_request *request, int64_t timeout) {
    return wait_for(request, timeout, true);
}

typedef struct waiting_for_all {
    opal__wait wait;          /* its `request` is the first pending request */
    opal_request *next, *end; /* those before `next` are complete */
    opal__request *failed;    /* the first request that has failed, or NULL */
} waiting_for_all;

static bool all_complete(void *arg) {
    waiting_for_all *all = arg;
    opal_request *next = all->next;
    for (; next != all->end; next++) {
        if (OPAL_LIKELY(next->status == OPAL_OK))
            continue;
        if (next->status == OPAL_PENDING)
            break;
        all->failed = all->failed ? all->failed : (opal__request *)next;
    }
    all->next = next;
    all->wait.request = (opal__request *)next;
    return next == all->end;
}

opal_status opal_request_wait_all(opal_request *requests, size_t count, int64_t timeout) {
    if (!requests)
        return count ? OPAL_FAIL(OPAL_ERR_ARGUMENT, "the array of requests is NULL") : OPAL_OK;
    waiting_for_all all = {
        .wait = {.ready = all_complete, .arg = &all}, .next = requests, .end = requests + count};
    opal_worker *worker = NULL;
    for (size_t i = 0; i < count && !worker; i++)
        worker = ((opal__request *)&requests[i])->worker;
    if (!worker)
        return all_complete(&all) && all.failed ? opal__request_result(all.failed) : OPAL_OK;

    opal_status status = opal__enter(worker);
    if (status)
        return status;
    if ((status = opal__wait_for(worker, &all.wait, timeout)))
        return opal__leave(worker, opal__request_unfinished(all.wait.request, status));
    for (size_t i = 0; i < count; i++)
        ((opal__request *)&requests[i])->is.reported = true;
    return opal__leave(worker, all.failed ? opal__request_result(all.failed) : OPAL_OK);
}

void opal__request_cancel(opal__request *request) {
    if (request->status != OPAL_PENDING || request->is.state == OPAL__HELD)
        return;
    request->worker->progress.activity++;
    if (request->is.state == OPAL__QUEUED)
        opal__queue_cancel(request);
    else if (opal__protocols[request->is.protocol]->cancel)
        opal__protocols[request->is.protocol]->cancel(request);
}

void opal_request_cancel(opal_request *public) {
    opal__request *request = (opal__request *)public;
    opal_worker *worker = request ? request->worker : NULL;
    if (!worker || opal__enter(worker))
        return;
    opal__request_cancel(request);
    opal__leave(worker, OPAL_OK);
}
