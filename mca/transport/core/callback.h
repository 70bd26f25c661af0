/* The host's callbacks: for complete requests, for peers that have gone, and the protocols' own. */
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

/* Runs those that are due, with the lock released. If an exception leaves one, it leaves the host's
 * call too: the `wait` of that call is unwound unless it is NULL, and the worker is left. */
void opal__callbacks_run(opal_worker *worker, struct opal__wait *wait);

/* At the start of a call that waits for a message. It could fail before it has run any callback,
 * and a new worker cannot take an id until the host has been told of the earlier one's end. */
OPAL_INLINE void opal__callbacks_tell_of_ends(opal_worker *worker, struct opal__wait *wait) {
    if (OPAL_UNLIKELY(!opal__list_empty(&worker->callbacks.peers)) && opal__callbacks_due(worker))
        opal__callbacks_run(worker, wait);
}

/* Has the host told of a peer's end, if it wants that and has not been. The second tells whether
 * that is still to come or under way, for a peer that has gone. */
void opal__callbacks_announce(opal__peer *peer);
bool opal__callbacks_announcing(const opal__peer *peer);

#endif
