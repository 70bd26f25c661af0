/* Requests, and the one path by which they complete. */
#ifndef OPAL_MCA_TRANSPORT_CORE_REQUEST_H
#define OPAL_MCA_TRANSPORT_CORE_REQUEST_H

#include "mca/transport/core/worker.h"
#include "opal/util/clock.h"

/* Each state of a pending request names the one list that its `node` is in. */
enum {
    OPAL__QUEUED,         /* a send that waits for its link, for credit or for room */
    OPAL__HELD,           /* its last message is still buffered in the transport */
    OPAL__MATCHED,        /* a receive that has matched a rendezvous offer */
    OPAL__FETCHING,       /* the transport is moving the data */
    OPAL__CONFIRMING,     /* the data has arrived, but the sender has not been told */
    OPAL__OFFERED,        /* a send that waits for the receiver's answer */
    OPAL__CANCELLING,     /* an offered send whose cancel message is still to be sent */
    OPAL__CANCEL_SENT,    /* an offered send whose cancel message has been sent */
    OPAL__ANSWERED,       /* the transport has not released its buffer yet */
    OPAL__PROTOCOL_STATES /* protocols number their own states from here */
};

/* A request's mode: when a send goes eagerly, or that the request is not a send. */
enum {
    OPAL__EAGER_IF_SHORT,
    OPAL__NEVER_EAGER,
    OPAL__EAGER_IF_IT_FITS, /* eager if it fits the flow control window */
    OPAL__ALWAYS_EAGER,     /* it has at most OPAL_SEND_LEAST bytes */
    OPAL__RECEIVES,
    OPAL__PROTOCOL_MODES /* protocols number their own modes from here */
};

/* Who is told of a completion. */
enum {
    OPAL__NOTIFY_CALLBACK = 1 << 0, /* the host's `done` callback, which runs later */
    OPAL__NOTIFY_OWNER = 1 << 1, /* the library's `done`, called at once; it may free the request */
    OPAL__NOTIFY_WAITER = 1 << 2, /* the thread that sleeps in `waiter` */
    OPAL__NOTIFY_ARRAYS = 1 << 3, /* wait_any.c */
    OPAL__NOTIFY_QUEUE = 1 << 4,  /* its completion `queue` */
    OPAL__NOTIFY_BLOCK = 1 << 5   /* nobody; its `block` is freed */
};

/* The private layout of an opal_request. A small message touches only the first 128 bytes. */
struct __attribute__((may_alias)) opal__request {
    opal_status status;
    uint32_t since; /* the low bits of opal__tick() at its start */
    opal_received received;
    opal_worker *worker;
    opal__request_flags is;
    void *data;    /* its bytes, or the array of its pieces */
    size_t length; /* a send's length, or a receive's capacity */
    union {
        opal_done_fn *done;
        struct opal_queue *queue;
    };
    void *arg;
    struct opal__wait *waiter;
    union {
        opal__list node;
        uint64_t body[19]; /* data for the current state, in a struct that starts with `node` */
    };
    void *block;        /* a send's prefix (protocol header), or a contiguous copy of the pieces */
    size_t piece_count; /* valid only if `is.gathered` */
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

/* Records the start time of a request that may stay pending. The fastest paths skip this, and the
 * protocol's `date` hook does it later. */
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

/* Fails a request that never started, and returns `status`. It prefixes the current error message
 * with the request's name. */
opal_status opal__request_refuse(opal__request *request, opal_status status);

/* Fails a request that has not been associated with a worker, and returns `status`. */
OPAL_INLINE opal_status opal__request_reject(opal_request *public, opal_status status) {
    *(opal__request *)public = (opal__request){.status = status, .is.refused = true};
    return status;
}

/* Completes all the requests in a list because their link has ended, and empties the list. */
void opal__requests_fail(opal__list *requests, opal_status failure);

/* Waits for a request and returns its result. May instead return OPAL_ERR_TIMEOUT or
 * OPAL_ERR_INTERRUPTED, without setting the error. */
opal_status opal__request_wait(opal__request *request, int64_t timeout);

/* Waits for the internal request of a blocking call, and returns its result. The request is always
 * complete afterwards, even after an interrupt or an exception. The _after_callbacks form runs the
 * due callbacks even if the request is already complete. */
opal_status opal__request_finish(opal__request *request);
opal_status opal__request_finish_after_callbacks(opal__request *request);

/* Polls once for a blocking call's internal request, and returns its result or OPAL_PENDING. */
opal_status opal__request_test_own(opal__request *request);

void opal__request_cancel(opal__request *request);

/* Describes any request. Returns what the protocol's `describe` hook returns. */
bool opal__request_describe(const opal__request *request, opal_pending *pending);

/* ---- explain.c. Each sets the error and returns a status. ---- */

/* For a buffer that the kernel has refused. */
opal_status opal__bad_buffer(const void *buffer, size_t length);

/* Returns a completed request's status, and sets the error unless that is OPAL_OK. */
opal_status opal__request_result(const opal__request *request);

/* These prefix the current error message, which gives the cause, with the operation's name. */
opal_status opal__request_failed(const opal__request *request, opal_status status);
opal_status opal__operation_failed(opal_operation operation, opal_envelope envelope,
                                   opal_status status);

/* For a wait that has ended with OPAL_ERR_TIMEOUT or OPAL_ERR_INTERRUPTED. These are cheap, because
 * the message is formatted only if it is read. */
opal_status opal__request_unfinished(const opal__request *request, opal_status status);
opal_status opal__operation_unfinished(opal_operation operation, opal_envelope envelope,
                                       opal_status status);

/* ---- completion_queue.c ---- */

/* Whether a request is attached to a completion queue. If that queue has been destroyed, this
 * detaches the request and returns false. */
bool opal__completion_queue_has(opal__request *request);

/* Adds an attached request that has just completed to its queue. */
void opal__completion_queue_add(opal__request *request);
void opal__completion_queues_free(opal_worker *worker);

/* ---- wait_any.c ---- */

void opal__arrays_note(opal__request *request);
void opal__arrays_free(opal_worker *worker);

#endif
