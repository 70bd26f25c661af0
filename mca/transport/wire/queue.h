/* The send queue: requests that wait for their link, for credit or for room in the transport.
 *
 * They wait in one list, oldest first. While credit is short they move to a list for each channel,
 * so that a channel with its own credit can overtake the others. */
#ifndef OPAL_MCA_TRANSPORT_WIRE_QUEUE_H
#define OPAL_MCA_TRANSPORT_WIRE_QUEUE_H

#include "mca/transport/core/request.h"
#include "mca/transport/wire/credit.h"

/* Call these for a new peer, and when its link comes up, respectively. */
void opal__queue_init(opal__peer *peer);
void opal__queue_start(opal__peer *peer);

OPAL_INLINE void opal__queue_close_direct(opal__peer *peer) {
    peer->wire.direct = 0;
}

OPAL_INLINE void opal__queue_note_holding(opal__peer *peer, opal_status answer) {
    if (answer == OPAL_PENDING && OPAL_UNLIKELY(!peer->wire.holding)) {
        peer->wire.holding = true;
        peer->wire.held_since = (uint32_t)peer->worker->progress.tick;
    }
}

/* Counts a message that the transport has accepted. `answer` is the transport's result. */
OPAL_INLINE void opal__queue_count_sent(opal__peer *peer, size_t length, opal_status answer) {
    peer->messages_sent++;
    peer->bytes_sent += length;
    opal__queue_note_holding(peer, answer);
}

/* Sends an eager message directly if the link is up, the queue is empty and there is credit.
 * Returns the transport's result, or OPAL_AGAIN if the message must be queued. */
OPAL_INLINE opal_status opal__queue_bypass(opal__peer *peer, uint64_t header, const void *data,
                                           size_t length, unsigned flags) {
    opal__wire *wire = &peer->wire;
    if (OPAL_UNLIKELY(length >= wire->direct || !opal__credit_covers(&wire->credit, length)))
        return OPAL_AGAIN;
    opal_status answer = wire->send(&peer->link, header, data, length, flags);
    if (OPAL_LIKELY(answer == OPAL_OK || answer == OPAL_PENDING)) {
        opal__credit_spend(&wire->credit, length);
        opal__queue_count_sent(peer, length, answer);
    }
    return answer;
}

/* opal__queue_bypass() for `length` bytes in pieces. The caller has checked that they are short
 * enough. */
opal_status opal__queue_bypass_pieces(opal__peer *peer, uint64_t header, const opal_piece *pieces,
                                      size_t count, size_t length, unsigned flags);

/* Holds, completes or queues an eager send, according to the result of the transport's `send` or of
 * opal__queue_bypass(). */
OPAL_INLINE void opal__queue_place(opal__peer *peer, opal__request *request, opal_status answer) {
    if (answer == OPAL_PENDING) {
        opal__request_enter(request, OPAL__HELD, &peer->wire.held);
    } else if (answer != OPAL_AGAIN) {
        opal__request_complete(request, answer);
    } else {
        opal__request_date(request);
        opal__request_enter(request, OPAL__QUEUED, &peer->wire.queued);
        opal__queue_close_direct(peer);
        opal__peer_schedule(peer);
    }
}

/* Finds the peer for a send that is about to start, and polls when necessary so that a program that
 * only sends still makes progress. Fails if the peer has gone. */
opal_status opal__queue_prepare(opal_worker *worker, int id, opal__peer **peer);

/* Completes a request with its `outcome` once all that has been sent so far has left. */
void opal__queue_complete_when_drained(opal__peer *peer, opal__request *request);

/* Sends what it can to a linked peer. Returns false if the transport had no room. */
bool opal__queue_flush(opal__peer *peer);

/* Call this when a channel gains its own credit, or the first request in its queue changes. */
void opal__queue_note_funds(opal__peer *peer, opal__channel *channel);

void opal__queue_cancel(opal__request *request);

/* Fails all queued and held requests. */
void opal__queue_fail(opal__peer *peer, opal_status failure);

/* Fails the sends that are waiting for the link to come up. Buffered sends stay queued, because
 * they have already been reported complete. */
void opal__queue_fail_unbuffered(opal__peer *peer, opal_status failure);

/* Whether all that has been sent would still arrive if the link closed now. */
bool opal__queue_is_settled(opal__peer *peer);

#endif
