/* Gathered messages, whose data is in several buffers (pieces). */
#ifndef OPAL_MCA_TRANSPORT_WIRE_PIECES_H
#define OPAL_MCA_TRANSPORT_WIRE_PIECES_H

#include "mca/transport/core/peer.h"

/* These copy the first `length` bytes out of or into the pieces. */
void opal__pieces_gather(void *to, const opal_piece *from, size_t length);
void opal__pieces_scatter(const opal_piece *to, const void *from, size_t length);

/* Whether a linked peer's transport accepts `length` bytes in `count` pieces without their being
 * joined first. */
OPAL_INLINE bool opal__pieces_are_taken(const opal__peer *peer, size_t count, size_t length) {
    size_t least = peer->link.endpoint->piece_least;
    return least && length / least >= count;
}

/* Sends pieces through the transport, joining them if necessary. Returns what a transport's `send`
 * returns. */
opal_status opal__pieces_send(opal__peer *peer, uint64_t header, const opal_piece *pieces,
                              size_t count, size_t length, unsigned flags);

#endif
