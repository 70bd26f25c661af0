/* The header of a message between front ends: a kind (4 bits), a channel (28), the bit
 * OPAL_OWN_WINDOW, and a tag (31).
 *
 * Each protocol has its own channels. Inside the front end, a channel number includes the
 * protocol's number as two extra high bits. In a header those two bits are the low bits of the
 * kind. */
#ifndef OPAL_MCA_TRANSPORT_WIRE_HEADER_H
#define OPAL_MCA_TRANSPORT_WIRE_HEADER_H

#include "opal/util/fast.h"

#include <opal/worker.h>

#include <limits.h>

enum {
    /* Window bytes that are free again; with OPAL_OWN_WINDOW the tag is the channel. */
    OPAL__CREDIT,
    OPAL__STALLED,    /* bytes that the next message needs, and the shared window lacks */
    OPAL__ANSWER,     /* id: the receiver is done with an offer; the tag is the send's status */
    OPAL__CANCEL,     /* id: drop the offer unless it has been matched */
    OPAL__WIRE_KINDS, /* the protocols number their other kinds from here */
    OPAL__EAGER = 8,  /* plus the protocol: a prefix and the message's bytes */
    OPAL__OFFER = 12, /* plus the protocol: id, length, key and a prefix, for a rendezvous */
    OPAL_KINDS_MAX = 16
};

enum { OPAL_CHANNEL_BITS = 28, OPAL_ANY_CHANNEL_MAX = (4 << OPAL_CHANNEL_BITS) - 1 };

#define OPAL_CHANNEL_OF(protocol, number) ((protocol) << OPAL_CHANNEL_BITS | (number))

/* The message, or the credit, counts against its channel's own window: see credit.h. */
#define OPAL_OWN_WINDOW ((uint64_t)1 << 31)

OPAL_INLINE uint64_t opal__header(unsigned kind, opal_envelope envelope) {
    return (uint64_t)kind << 60 | (uint64_t)(unsigned)envelope.channel << 32 |
           (unsigned)envelope.tag;
}

OPAL_INLINE unsigned opal__header_kind(uint64_t header) {
    return (unsigned)(header >> 60);
}

OPAL_INLINE int opal__header_tag(uint64_t header) {
    return (int)(header & INT_MAX);
}

/* Valid only for an OPAL__EAGER or an OPAL__OFFER. */
OPAL_INLINE opal_envelope opal__header_envelope(int peer, uint64_t header) {
    return (opal_envelope){peer, opal__header_tag(header),
                           (int)(header >> 32 & OPAL_ANY_CHANNEL_MAX)};
}

#endif
