/** @file
 *  Active messages, which run a handler at the receiver and need no posted receive.
 *
 *  Handlers run like completion callbacks (see ::opal_done_fn): one at a time, inside a call that
 *  tests or waits on the worker. One sender's messages are handled in the order in which they were
 *  sent. Any thread that may call the worker may call these functions. */
#ifndef OPAL_AM_H
#define OPAL_AM_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

/** The limits of active messages. */
enum {
    OPAL_AM_ID_MAX = 65535,   /**< The highest handler id. */
    OPAL_AM_HEADER_MAX = 128, /**< The most bytes in a header. */
    /** The most bytes in a short body. A long body stays at its sender until it is received. */
    OPAL_AM_SHORT_MAX = 8192
};

/** A handle on a long body that is still at its sender. */
typedef struct opal_am_body opal_am_body;

/** An active message, valid while its handler runs. */
typedef struct opal_am_message {
    int peer,                /**< The sender. */
        id;                  /**< The handler's id. */
    const void *header;      /**< The header, aligned for any type. */
    size_t header_length;    /**< The length of the header in bytes. */
    const void *body;        /**< A short body, aligned for any type; otherwise NULL. */
    size_t length;           /**< The length of the body, short or long. */
    opal_am_body *long_body; /**< A long body; otherwise NULL. */
} opal_am_message;

/** Handles an active message. The handler may make any call on the worker except
 *  opal_worker_destroy(). It returns OPAL_PENDING to keep `long_body` for a later opal_am_recv() or
 *  opal_am_decline(), and otherwise OPAL_OK. The status is not sent to the sender. A long body that
 *  the handler neither receives nor keeps is declined. */
typedef opal_status opal_am_fn(void *arg, const opal_am_message *message);

/** Sets the handler for an id from 0 to OPAL_AM_ID_MAX. Fails with OPAL_ERR_EXISTS if the id has a
 *  handler. A NULL `handler` removes the handler, and waits for it if another thread is running it.
 *  A message whose id has no handler waits for one, and so do its sender's later active
 *  messages. */
OPAL_API opal_status opal_am_register(opal_worker *worker, int id, opal_am_fn *handler, void *arg);

/** Sends an active message, with a header that is copied immediately and a body of any length. The
 *  send is complete when a short message has left, or when a long body has been received. If the
 *  receiver declines the body, the status is OPAL_DECLINED. Only a send that has not left can be
 *  cancelled. The request's `received` holds the peer and the body's length; its tag and channel
 *  have no meaning for the caller.
 *
 *  With a NULL `request` the call blocks until the send is complete, except in a handler or another
 *  callback. There it copies what cannot leave yet, and opal_worker_flush() reports whether a copy
 *  was lost. Once the copies for one peer exceed `transport_base_unexpected_limit`, the call sends
 *  nothing and returns OPAL_AGAIN, unless the callback is for an active message. */
OPAL_API opal_status opal_am_send(opal_worker *worker, int peer, int id, const void *header,
                                  size_t header_length, const void *body, size_t length,
                                  opal_request *request);

/** Receives a long body directly into `buffer`. The call consumes `body`, unless an argument is
 *  invalid. With a NULL `request` the call blocks. If `capacity` is too small, the status is
 *  OPAL_ERR_TRUNCATED. */
OPAL_API opal_status opal_am_recv(opal_am_body *body, void *buffer, size_t capacity,
                                  opal_request *request);

/** Declines a long body, so that its send completes with OPAL_DECLINED. The call consumes `body`.
 *  Accepts NULL. */
OPAL_API void opal_am_decline(opal_am_body *body);

OPAL_END_DECLS

#endif
