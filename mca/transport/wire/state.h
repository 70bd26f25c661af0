/* What wire/ keeps for each peer. credit.h, queue.h and rendezvous.h describe its use. */
#ifndef OPAL_MCA_TRANSPORT_WIRE_STATE_H
#define OPAL_MCA_TRANSPORT_WIRE_STATE_H

#include "mca/transport/core/work.h"
#include "opal/util/map.h"

#include <opal/transport_component.h>

/* A window as its sender sees it. */
typedef struct opal__credit {
    int64_t left, size;
    uint64_t bits; /* header bits for each message charged to this window */
} opal__credit;

/* A window as its receiver sees it. */
typedef struct opal__window {
    int64_t owed;    /* bytes freed but not yet returned to the sender */
    int64_t owed_at; /* credit is returned when `owed` reaches this */
    int64_t kept, size;
    opal__peer *peer;
    uint64_t header; /* the header of its OPAL__CREDIT messages */
    opal__work repay;
} opal__window;

/* A channel's flow control state. It exists only while the channel has a backlog, or once the
 * channel has had its own window. */
typedef struct opal__channel {
    opal__map_node by_number;
    opal__credit credit; /* its `size` is 0 until the peer has opened it */
    opal__window window; /* its `size` is 0 until we have opened it */
    opal__list queued;   /* requests */
    opal__list in_backlog, in_funded, in_opened;
} opal__channel;

/* Requests, by their states. */
typedef struct opal__rendezvous {
    opal__list matched, fetching, confirming; /* receives */
    opal__list offered, cancelling, answered; /* sends */
    opal__map by_id;                          /* sends that have no answer yet */
    uint64_t last_offer;
    opal__work work;
} opal__rendezvous;

typedef struct opal__wire {
    opal_status (*send)(opal_link *, uint64_t, const void *, size_t, unsigned);
    size_t direct;       /* messages shorter than this skip the queue; 0 while anything is queued */
    bool holding;        /* the transport has taken messages that have not left */
    uint32_t held_since; /* the tick at which `holding` was set */
    bool said_stalled;   /* we have sent OPAL__STALLED, and no credit has come since */
    opal__credit credit;
    opal__window window;
    opal__list held, queued; /* requests */
    size_t held_unowned;     /* held messages that have no request */
    size_t eager_limit;
    opal__map channels;
    opal__list backlog; /* channels whose requests wait for credit; they take turns */
    opal__list funded;  /* backlog channels that may have their own credit */
    opal__list opened;  /* channels for which we have opened a window */
    opal__list in_stalled;
    opal__rendezvous rendezvous;
} opal__wire;

#endif
