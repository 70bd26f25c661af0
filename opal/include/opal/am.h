/* Active messages: a message runs a handler at its receiver, with no receive posted.
 *
 * Handlers run as completion callbacks do (see opal_done_fn): one at a time, inside a call that
 * tests or waits on the worker. Those of one sender run in the order in which it sent. The threads
 * that may call the worker may make these calls. */
#ifndef OPAL_AM_H
#define OPAL_AM_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

enum {
    OPAL_AM_ID_MAX = 65535,
    OPAL_AM_HEADER_MAX = 128, /**< bytes */
    OPAL_AM_SHORT_MAX = 8192  /**< a longer body stays at its sender until it is received */
};

/** A long body that is still at its sender. */
typedef struct opal_am_body opal_am_body;

/** A message, valid while its handler runs. `header` and `body` are aligned for any type. */
typedef struct opal_am_message {
    int peer, id;
    const void *header;
    size_t header_length;
    const void *body;        /**< a short one; else NULL */
    size_t length;           /**< of the body */
    opal_am_body *long_body; /**< a long one; else NULL */
} opal_am_message;

/** Handles a message, and may make any call on the worker but opal_worker_destroy(). It returns
 *  OPAL_PENDING to keep `long_body` for a later opal_am_recv() or opal_am_decline(), and
 *  otherwise OPAL_OK; no status goes to the sender. A long body that it has neither received nor
 *  kept is declined. */
typedef opal_status opal_am_fn(void *arg, const opal_am_message *message);

/** Sets the handler for an id from 0 to OPAL_AM_ID_MAX, or removes it with NULL, which also waits
 *  for a handler that another thread is running. An id that has one is OPAL_ERR_EXISTS. A message
 *  whose id has none waits for it, and so do that sender's later active messages. */
OPAL_API opal_status opal_am_register(opal_worker *worker, int id, opal_am_fn *handler, void *arg);

/** Sends a header, which is copied at once, and a body of any length. The send is complete when a
 *  short message has left, or when a long body has been received; one that was declined gives
 *  OPAL_DECLINED. Only a send that has not left can be cancelled. Its request's `received` has the
 *  peer and the body's length, and no tag or channel of the caller's.
 *
 *  With a NULL `request` the call waits for that. In a handler or another callback it then never
 *  waits: what cannot leave is copied, and opal_worker_flush() tells whether a copy was lost. Once
 *  the copies for that peer exceed transport_base_unexpected_limit, a callback that is not for an
 *  active message gets OPAL_AGAIN, and nothing is sent. */
OPAL_API opal_status opal_am_send(opal_worker *worker, int peer, int id, const void *header,
                                  size_t header_length, const void *body, size_t length,
                                  opal_request *request);

/** Moves a long body straight into `buffer`, and uses the handle up unless an argument is bad. With
 *  a NULL `request` the call waits. A short `capacity` gives OPAL_ERR_TRUNCATED. */
OPAL_API opal_status opal_am_recv(opal_am_body *body, void *buffer, size_t capacity,
                                  opal_request *request);

/** Uses the handle up, and has the send end with OPAL_DECLINED. Accepts NULL. */
OPAL_API void opal_am_decline(opal_am_body *body);

OPAL_END_DECLS

#endif
