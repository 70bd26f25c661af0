/* The protocols that run on a worker, and their kinds of message. A new one adds its numbers here
 * and its rows in protocols.c. docs/internals.md describes the layers. */
#ifndef OPAL_MCA_TRANSPORT_PROTOCOLS_H
#define OPAL_MCA_TRANSPORT_PROTOCOLS_H

#include "mca/transport/wire/header.h"

enum { OPAL__TAG_PROTOCOL, OPAL__GROUP_PROTOCOL };

enum {
    OPAL__EAGER = OPAL__WIRE_KINDS, /* a tagged message itself */
    OPAL__OFFER,                    /* id, length, key: a tagged message to fetch */
    OPAL__FETCHED,                  /* id: the fetch has ended; the tag is its outcome */
    OPAL__CANCEL,                   /* id: drop the offer unless it is matched */
    OPAL__CANCELLED,                /* id: it was dropped */
    OPAL__BARRIER                   /* 0, or 1 more than a rank that has gone */
};

#endif
