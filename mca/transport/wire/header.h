/* The header of a message between front ends: a kind (4 bits), a channel (28), the bit
 * OPAL_OWN_WINDOW, and a tag (31). */
#ifndef OPAL_MCA_TRANSPORT_WIRE_HEADER_H
#define OPAL_MCA_TRANSPORT_WIRE_HEADER_H

#include "opal/util/fast.h"

#include <opal/worker.h>

#include <limits.h>

enum {
    OPAL__CREDIT,     /* bytes of a window that are free again */
    OPAL__STALLED,    /* bytes that the next message needs, and the shared window lacks */
    OPAL__WIRE_KINDS, /* the protocols number theirs from here */
    OPAL_KINDS_MAX = 16
};

/* The message, or the credit, counts against its channel's own window: see credit.h. */
#define OPAL_OWN_WINDOW ((uint64_t)1 << 31)

OPAL_INLINE uint64_t opal__header(unsigned kind, opal_envelope envelope) {
    return (uint64_t)kind << 60 | (uint64_t)(unsigned)envelope.channel << 32 |
           (unsigned)envelope.tag;
}

OPAL_INLINE unsigned opal__header_kind(uint64_t header) {
    return (unsigned)(header >> 60);
}

OPAL_INLINE opal_envelope opal__header_envelope(int peer, uint64_t header) {
    return (opal_envelope){peer, (int)(header & INT_MAX), (int)(header >> 32 & OPAL_CHANNEL_MAX)};
}

#endif
