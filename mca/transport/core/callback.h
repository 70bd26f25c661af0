/* Running the host's callbacks: for completed requests, for peers that have gone, and those that a
 * protocol defines, such as active message handlers. */
#ifndef OPAL_MCA_TRANSPORT_CORE_CALLBACK_H
#define OPAL_MCA_TRANSPORT_CORE_CALLBACK_H

#include "mca/transport/core/worker.h"

OPAL_INLINE bool opal__callbacks_due(const opal_worker *worker) {
    const opal__callbacks *callbacks = &worker->callbacks;
    return (!opal__list_empty(&callbacks->requests) || callbacks->others_due) &&
           !callbacks->running;
}

/* Whether this thread's call comes from a callback, so that no other can run until it returns. */
OPAL_INLINE bool opal__in_callback(const opal_worker *worker) {
    return worker->callbacks.running == opal__thread();
}

/* Runs the callbacks that are due, with the lock released. An exception thrown by a callback also
 * propagates out of the host's call, so it unwinds that call's `wait` (unless NULL) and leaves the
 * worker. */
void opal__callbacks_run(opal_worker *worker, struct opal__wait *wait);

/* Runs the due callbacks if a peer's departure is still to be reported. A call that waits for a
 * message starts with this, because it could fail before running any callback, and a new worker
 * cannot take over an id until the host has been told that the earlier worker has gone. */
OPAL_INLINE void opal__callbacks_tell_of_ends(opal_worker *worker, struct opal__wait *wait) {
    if (OPAL_UNLIKELY(!opal__list_empty(&worker->callbacks.peers)) && opal__callbacks_due(worker))
        opal__callbacks_run(worker, wait);
}

/* opal__callbacks_announce() queues the host's `on_gone` callback for a peer, if there is one and
 * the peer has not been reported yet. opal__callbacks_announcing() returns whether that callback is
 * still queued or running, for a peer that has gone. */
void opal__callbacks_announce(opal__peer *peer);
bool opal__callbacks_announcing(const opal__peer *peer);

#endif
