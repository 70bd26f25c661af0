/* What standard and buffered sends share. */
#ifndef OPAL_MCA_TRANSPORT_TAG_SEND_H
#define OPAL_MCA_TRANSPORT_TAG_SEND_H

#include "mca/transport/tag/state.h"
#include "mca/transport/wait/progress.h"
#include "mca/transport/wire/queue.h"

/* Validates a send's arguments and finds its peer. `*peer` is NULL for OPAL_NULL_PEER. */
opal_status opal__send_prepare(opal_worker *worker, opal_envelope to, const void *data,
                               size_t length, opal__peer **peer);

/* Returns the peer if it exists and the arguments are valid. NULL sends the caller to the slow
 * path. */
OPAL_INLINE opal__peer *opal__send_peer(const opal_worker *worker, opal_envelope to,
                                        const void *data, size_t length) {
    if (OPAL_UNLIKELY(to.tag < 0 || (unsigned)to.channel > OPAL_CHANNEL_MAX || (!data && length)))
        return NULL;
    return opal__peer_find(worker, to.peer);
}

/* opal__send_peer() for a caller that has not entered the worker. It also returns NULL unless this
 * thread owns the worker. */
OPAL_INLINE opal__peer *opal__send_fast_peer(const opal_worker *worker, opal_envelope to,
                                             const void *data, size_t length) {
    return opal__is_owner(worker) ? opal__send_peer(worker, to, data, length) : NULL;
}

OPAL_INLINE opal_status opal__send_eager(opal__peer *peer, opal_envelope to, const void *data,
                                         size_t length, unsigned flags) {
    return opal__queue_bypass(peer, opal__header(OPAL__EAGER, to), data, length, flags);
}

/* The fast path of a send with no request. OPAL_AGAIN sends the caller to the slow one. */
OPAL_INLINE opal_status opal__send_at_once(const opal_worker *worker, opal__peer *peer,
                                           opal_envelope to, const void *data, size_t length) {
    return OPAL_LIKELY(peer && opal__is_up_to_date(worker))
               ? opal__send_eager(peer, to, data, length, 0)
               : OPAL_AGAIN;
}

OPAL_INLINE opal__request *opal__send_begin(opal_worker *worker, opal_envelope to, const void *data,
                                            size_t length, opal_request *public) {
    opal__request *request = opal__request_begin(worker, public, OPAL__TAG_PROTOCOL, data, length);
    memcpy(&request->received.envelope, &to, sizeof to); /* two stores instead of one per field */
    request->received.length = length;
    return request;
}

#endif
