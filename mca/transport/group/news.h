/* How a collective call fails on all its members.
 *
 * A message's tag is the signature of its call: a hash of the arguments on which all members must
 * agree. "News" is a fault together with the member that caused it. A member that has news still
 * runs its rounds, but sends empty messages whose tag encodes the news. So the news spreads as the
 * data would have, and no member waits for one that has given up. The loss of a member instead ends
 * a call at once, except in a subset call: see failure.c. */
#ifndef OPAL_MCA_TRANSPORT_GROUP_NEWS_H
#define OPAL_MCA_TRANSPORT_GROUP_NEWS_H

#include "mca/transport/core/protocol.h"

/* A member that knows of two faults passes on the one that is later in this list. */
typedef enum opal__fault {
    OPAL__NO_FAULT,

    /* These can occur at any moment, so some members may not hear of them. */
    OPAL__FAULT_ABSENT,
    OPAL__FAULT_GONE,
    OPAL__FAULT_INTERRUPTED,
    OPAL__FAULT_UNREACHABLE,
    OPAL__FAULT_BUFFER,

    /* These exist when the call starts, so all members know of them after the opening barrier
     * rounds, and stop there. */
    OPAL__FAULT_MISMATCH,
    OPAL__FAULT_MEMORY,
    OPAL__FAULT_SYSTEM,
    OPAL__FAULT_ARGUMENT,
    OPAL__FAULTS
} opal__fault;

typedef struct opal__news {
    opal__fault fault;
    int peer; /* the member that caused the fault */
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

/* A tag is either a signature, below OPAL_NEWS_BIT, or that bit with a fault and a peer. */
enum { OPAL_SIGNATURE_BITS = 30, OPAL_NEWS_BIT = 1 << OPAL_SIGNATURE_BITS };

/* Mixes a number into a signature. */
static inline int opal__sign(int signature, uint64_t number) {
    uint64_t mixed = ((uint64_t)signature << 32 ^ (uint64_t)signature ^ number) + 1;
    return (int)(mixed * 0x9e3779b97f4a7c15 >> (64 - OPAL_SIGNATURE_BITS));
}

int opal__news_tag(opal__news news);

/* Records the fault implied by an unexpected tag or length from `sender`: the news in the tag, or
 * else a mismatch. */
void opal__news_merge(opal__news *news, int sender, int tag);

/* The status of a call that ends with this news. */
opal_status opal__news_status(opal__news news);

/* The protocol's `explain`. */
bool opal__news_explain(const opal__request *request);

#endif
