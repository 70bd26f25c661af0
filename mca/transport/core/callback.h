/* The host's callbacks: for complete requests, and for peers that have gone. */
#ifndef OPAL_MCA_TRANSPORT_CORE_CALLBACK_H
#define OPAL_MCA_TRANSPORT_CORE_CALLBACK_H

#include "mca/transport/core/worker.h"

OPAL_INLINE bool opal__callbacks_due(const opal_worker *worker) {
    const opal__callbacks *callbacks = &worker->callbacks;
    return (!opal__list_empty(&callbacks->requests) || !opal__list_empty(&callbacks->peers)) &&
           !callbacks->running;
}

/* Runs those that are due, with the lock released. */
void opal__callbacks_run(opal_worker *worker);

/* Has the host told of a peer's end, if it wants that and has not been. */
void opal__callbacks_announce(opal__peer *peer);

#endif
