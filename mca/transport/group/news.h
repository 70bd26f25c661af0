/* How a collective call fails on all its members.
 *
 * A message's tag is the signature of its call: a hash of the arguments that all members must
 * share. A member that knows of a fault still plays its part, but sends empty messages whose tag is
 * the news. So the news travels as the data would have, and nobody waits for one that has given up.
 * Except in the making of a subset, the loss of a member ends a call at once: see failure.c. */
#ifndef OPAL_MCA_TRANSPORT_GROUP_NEWS_H
#define OPAL_MCA_TRANSPORT_GROUP_NEWS_H

#include "mca/transport/core/protocol.h"

/* Of two faults, a member passes on the later in this list. */
typedef enum opal__fault {
    OPAL__NO_FAULT,

    /* These may strike at any moment, so some members may not have heard of them. */
    OPAL__FAULT_ABSENT,
    OPAL__FAULT_GONE,
    OPAL__FAULT_INTERRUPTED,
    OPAL__FAULT_UNREACHABLE,
    OPAL__FAULT_BUFFER,

    /* These exist from the start, so all have heard after the opening rounds, and stop there. */
    OPAL__FAULT_MISMATCH,
    OPAL__FAULT_MEMORY,
    OPAL__FAULT_SYSTEM,
    OPAL__FAULT_ARGUMENT,
    OPAL__FAULTS
} opal__fault;

typedef struct opal__news {
    opal__fault fault;
    int peer; /* whose it is */
} opal__news;

static inline void opal__news_add(opal__news *news, opal__fault fault, int peer) {
    if (fault > news->fault)
        *news = (opal__news){fault, peer};
}

/* Whether a member is lost to the group for good. */
static inline bool opal__fault_is_loss(opal__fault fault) {
    return fault >= OPAL__FAULT_ABSENT && fault <= OPAL__FAULT_UNREACHABLE;
}

static inline bool opal__news_stops_all(opal__news news) {
    return news.fault >= OPAL__FAULT_MISMATCH;
}

/* A tag is a signature below this bit; or the bit, a fault and a peer. */
enum { OPAL_SIGNATURE_BITS = 30, OPAL_NEWS_BIT = 1 << OPAL_SIGNATURE_BITS };

/* Adds a number to a signature. */
static inline int opal__sign(int signature, uint64_t number) {
    uint64_t mixed = ((uint64_t)signature << 32 ^ (uint64_t)signature ^ number) + 1;
    return (int)(mixed * 0x9e3779b97f4a7c15 >> (64 - OPAL_SIGNATURE_BITS));
}

int opal__news_tag(opal__news news);

/* Adds what follows from a message of `sender` that is not the one expected. */
void opal__news_hear(opal__news *news, int sender, int tag);

/* The status of a call that ends with this news. */
opal_status opal__news_status(opal__news news);

/* The protocol's `explain`. */
bool opal__news_explain(const opal__request *request);

#endif
