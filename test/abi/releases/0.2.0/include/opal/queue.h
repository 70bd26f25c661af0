/** @file
 *  Completion queues, which return a worker's requests in the order in which they complete.
 *
 *  Each request costs constant time, wherever it is in memory. Any thread that may call the worker
 *  may call these functions. */
#ifndef OPAL_QUEUE_H
#define OPAL_QUEUE_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

/** A completion queue of one worker. */
typedef struct opal_queue opal_queue;

/** A completed request, from opal_queue_take(). */
typedef struct opal_completion {
    opal_request *request; /**< The request, which is the caller's again. */
    void *arg;             /**< The `arg` of opal_queue_attach(). */
    /** The request's result. opal_request_test() sets the error message of a failure. */
    opal_status status;
} opal_completion;

/** Creates an empty queue. Destroying the worker destroys its queues too. */
OPAL_API opal_status opal_queue_create(opal_worker *worker, opal_queue **queue);

/** Frees a queue. Calls that are waiting on it fail with OPAL_ERR_STATE. Requests that were not
 *  taken continue as if they had never been attached. Accepts NULL. */
OPAL_API void opal_queue_destroy(opal_queue *queue);

/** Attaches a started request of the queue's worker, so that opal_queue_take() returns it once it
 *  is complete. The request may be complete already. Attaching replaces testing or waiting, but the
 *  request can still be cancelled. Fails with OPAL_ERR_STATE if the request is already in a queue
 *  or has a callback. */
OPAL_API opal_status opal_queue_attach(opal_queue *queue, opal_request *request, void *arg);

/** Waits until an attached request is complete, and takes up to `capacity` completed requests,
 *  oldest first. Returns OPAL_OK and their number in `*count`, even if the requests failed, or
 *  OPAL_ERR_TIMEOUT and a count of 0. Many threads may wait on one queue, and each request goes to
 *  one of them. */
OPAL_API opal_status opal_queue_take(opal_queue *queue, opal_completion *completions,
                                     size_t capacity, int64_t timeout, size_t *count);

OPAL_END_DECLS

#endif
