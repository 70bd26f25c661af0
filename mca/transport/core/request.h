/* Requests, and the one path by which they complete. */
#ifndef OPAL_MCA_TRANSPORT_CORE_REQUEST_H
#define OPAL_MCA_TRANSPORT_CORE_REQUEST_H

#include "mca/transport/core/worker.h"
#include "opal/util/clock.h"

/* Each state of a pending request names the one list that its `node` is in. */
enum {
    OPAL__QUEUED,         /* a send that waits for its link, for credit or for room */
    OPAL__HELD,           /* its last message is with the transport, and has not left */
    OPAL__MATCHED,        /* a receive whose offer has come */
    OPAL__FETCHING,       /* the transport moves the data */
    OPAL__CONFIRMING,     /* the sender is yet to be told */
    OPAL__OFFERED,        /* a send that waits for the receiver's answer */
    OPAL__CANCELLING,     /* the same; the receiver is yet to be asked to drop it */
    OPAL__CANCEL_SENT,    /* it has been asked */
    OPAL__ANSWERED,       /* the transport is yet to let go of its buffer */
    OPAL__PROTOCOL_STATES /* a protocol numbers its own from here */
};

/* A request's mode: whether a send is eager, or that it is no send. */
enum {
    OPAL__EAGER_IF_SHORT,
    OPAL__NEVER_EAGER,
    OPAL__EAGER_IF_IT_FITS, /* its window */
    OPAL__ALWAYS_EAGER,     /* it has at most OPAL_SEND_LEAST bytes */
    OPAL__RECEIVES,
    OPAL__PROTOCOL_MODES /* a protocol numbers its own from here */
};

/* Who is told of a completion. */
enum {
    OPAL__NOTIFY_CALLBACK = 1 << 0, /* the host's `done`, later */
    OPAL__NOTIFY_OWNER = 1 << 1,    /* the library's `done`, at once; it may free the request */
    OPAL__NOTIFY_WAITER = 1 << 2,   /* the thread that sleeps in `waiter` */
    OPAL__NOTIFY_ARRAYS = 1 << 3,   /* wait_any.c */
    OPAL__NOTIFY_QUEUE = 1 << 4,    /* its completion `queue` */
    OPAL__NOTIFY_BLOCK = 1 << 5     /* free(), of its `block` */
};

/* An opal_request, as the library sees it. A small message touches only its first 128 bytes. */
struct __attribute__((may_alias)) opal__request {
    opal_status status;
    uint32_t since; /* the low bits of opal__tick() at its start */
    opal_received received;
    opal_worker *worker;
    opal__request_flags is;
    void *data;    /* its bytes, or the array of its pieces */
    size_t length; /* a send's, or a receive's capacity */
    union {
        opal_done_fn *done;
        struct opal_queue *queue;
    };
    void *arg;
    struct opal__wait *waiter;
    union {
        opal__list node;
        uint64_t body[19]; /* what its state needs, in a struct that starts with `node` */
    };
    void *block;        /* a send's prefix, or the copy of its pieces in one buffer */
    size_t piece_count; /* if it is gathered */
};

_Static_assert(sizeof(opal__request) <= sizeof(opal_request) &&
                   offsetof(opal__request, received) == offsetof(opal_request, received),
               "the public request has room for ours");

OPAL_INLINE opal__request *opal__request_at(opal__list *node) {
    return OPAL_CONTAINER(node, opal__request, node);
}

OPAL_INLINE opal__request *opal__request_begin(opal_worker *worker, opal_request *public,
                                               uint8_t protocol, const void *data, size_t length) {
    opal__request *request = (opal__request *)public;
    request->status = OPAL_PENDING;
    request->worker = worker;
    request->is = worker->new_request;
    if (protocol)
        request->is.protocol = protocol;
    request->data = (void *)data;
    request->length = length;
    return request;
}

/* For a request that may stay pending. The fastest paths leave this to a protocol's `date`. */
OPAL_INLINE void opal__request_date(opal__request *request) {
    if (!request->is.dated)
        request->since = (uint32_t)opal__tick();
    request->is.dated = true;
}

/* Gives a request that is in no list a state, and puts it in that state's list. */
OPAL_INLINE void opal__request_enter(opal__request *request, uint8_t state, opal__list *list) {
    request->is.state = state;
    opal__list_append(list, &request->node);
}

void opal__request_notify(opal__request *request);

/* Completes a request that is in no list. */
OPAL_INLINE void opal__request_complete(opal__request *request, opal_status status) {
    request->status = status;
    if (OPAL_UNLIKELY(request->is.notify))
        opal__request_notify(request);
}

/* Completes a request that never started, with the status of its call, and returns that. It
 * puts the request's name before the error. */
opal_status opal__request_refuse(opal__request *request, opal_status status);

/* The same for one that has not reached a worker. */
OPAL_INLINE opal_status opal__request_reject(opal_request *public, opal_status status) {
    *(opal__request *)public = (opal__request){.status = status, .is.refused = true};
    return status;
}

/* Empties a list of requests whose link has ended. */
void opal__requests_fail(opal__list *requests, opal_status failure);

/* Returns its result once it is complete; or OPAL_ERR_TIMEOUT or OPAL_ERR_INTERRUPTED, without
 * setting the error. */
opal_status opal__request_wait(opal__request *request, int64_t timeout);

/* Returns the result of a blocking call's own request. That is complete afterwards, even if the
 * wait is interrupted or an exception leaves it. The second runs the callbacks that are due even if
 * the request is complete.
 */
opal_status opal__request_finish(opal__request *request);
opal_status opal__request_finish_after_callbacks(opal__request *request);

/* Polls once for such a request, and returns its result or OPAL_PENDING. */
opal_status opal__request_test_own(opal__request *request);

void opal__request_cancel(opal__request *request);

/* As a protocol's `describe`. */
bool opal__request_describe(const opal__request *request, opal_pending *pending);

/* ---- explain.c. Each sets the error and returns a status. ---- */

/* For a buffer that the kernel has refused. */
opal_status opal__bad_buffer(const void *buffer, size_t length);

/* A complete request's status; no error is set for OPAL_OK. */
opal_status opal__request_result(const opal__request *request);

/* These put an operation's name before the error, which is its cause. */
opal_status opal__request_failed(const opal__request *request, opal_status status);
opal_status opal__operation_failed(opal_operation operation, opal_envelope envelope,
                                   opal_status status);

/* For a wait that has ended with OPAL_ERR_TIMEOUT or OPAL_ERR_INTERRUPTED. They are cheap. */
opal_status opal__request_unfinished(const opal__request *request, opal_status status);
opal_status opal__operation_unfinished(opal_operation operation, opal_envelope envelope,
                                       opal_status status);

/* ---- completion_queue.c ---- */

/* Whether a request is attached to a queue. It takes one out of a queue that has been destroyed. */
bool opal__completion_queue_has(opal__request *request);

/* For one that is, and has just ended. */
void opal__completion_queue_add(opal__request *request);
void opal__completion_queues_free(opal_worker *worker);

/* ---- wait_any.c ---- */

void opal__arrays_note(opal__request *request);
void opal__arrays_free(opal_worker *worker);

#endif
