/* What tagged messages keep for each worker, peer and request, and what tag/'s files share.
 *
 * A short message is eager: it travels with its header. A long or synchronous one is a rendezvous:
 * the sender offers it, the receiver matches the offer and has the transport fetch the data, and
 * then tells the sender. */
#ifndef OPAL_MCA_TRANSPORT_TAG_STATE_H
#define OPAL_MCA_TRANSPORT_TAG_STATE_H

#include "mca/transport/core/peer.h"
#include "mca/transport/core/request.h"
#include "mca/transport/protocols.h"
#include "mca/transport/tag/match.h"
#include "mca/transport/tag/space.h"

/* ---- Requests ---- */

enum {
    OPAL__POSTED = OPAL__PROTOCOL_STATES, /* a receive that waits for its message */
    OPAL__MATCHED,                        /* its offer has come */
    OPAL__FETCHING,                       /* the transport moves the data */
    OPAL__CONFIRMING,                     /* the sender is yet to be told */
    OPAL__OFFERED,                        /* a send that waits for the receiver's answer */
    OPAL__CANCELLING,                     /* the same; the receiver is yet to be asked to drop it */
    OPAL__CANCEL_SENT,                    /* it has been asked */
    OPAL__ANSWERED                        /* the transport is yet to let go of its buffer */
};

typedef union __attribute__((may_alias)) opal__tag_body {
    opal__pattern posted;
    struct {
        opal__list node;
        union {
            opal__map_node by_id;          /* a send's */
            opal_transfer_outcome outcome; /* a receive's */
        };
        opal_transfer transfer;
    } rendezvous;
} opal__tag_body;

_Static_assert(sizeof(opal__tag_body) <= sizeof((opal__request *)NULL)->body, "it fits a request");

OPAL_INLINE opal__tag_body *opal__body_of(opal__request *request) {
    return (opal__tag_body *)request->body;
}

/* ---- Workers and peers ---- */

typedef struct opal__tag {
    opal__match_queue posted, unexpected;
    opal__list probes;  /* that are waiting */
    opal__list claimed; /* messages */
    opal__list spare;   /* small messages that are free */
    struct opal__slab *slabs;

    /* Buffered sends. */
    size_t buffered, lost; /* messages in the buffer, and those lost since the last flush */
    bool has_space;
    void *own_buffer;
    opal__space space;
} opal__tag;

typedef struct opal__tag_peer {
    opal__list matched, fetching, confirming; /* receives */
    opal__list offered, cancelling, answered; /* sends */
    opal__list dropped;                       /* offers whose sender is yet to be told */
    opal__map our_offers, their_offers;
    uint64_t last_offer;
    opal__work work;
    size_t buffered, lost; /* its share of the worker's */
    opal_status loss;      /* why the last was lost */
} opal__tag_peer;

_Static_assert(OPAL__TAG_PROTOCOL == 0, "its state is the first behind the worker");

/* This spares each message the load from `protocols`. */
OPAL_INLINE opal__tag *opal__tag_of(const opal_worker *worker) {
    return (opal__tag *)(worker + 1);
}

OPAL_INLINE opal__tag_peer *opal__tag_peer_of(const opal__peer *peer) {
    return peer->protocols[OPAL__TAG_PROTOCOL];
}

/* ---- tag.c ---- */

/* Checks all of a send, or of a receive's pattern, but its peer. */
opal_status opal__check_message(opal_envelope envelope, const void *buffer, size_t length);
opal_status opal__check_pattern(opal_envelope from, const void *buffer, size_t capacity);

/* What a receive from OPAL_NULL_PEER finds. */
OPAL_INLINE opal_received opal__from_nobody(int channel) {
    return (opal_received){{OPAL_NULL_PEER, OPAL_ANY_TAG, channel}, 0};
}

/* ---- receive.c and probe.c ---- */

void opal__receives_fail(opal_worker *worker, int id, opal_status failure);
void opal__probes_fail(opal_worker *worker, int id, opal_status failure);

/* Wakes the threads whose probes a new unexpected message fits. */
void opal__probes_wake(opal__tag *tag, opal_envelope message);

/* Whether a probe waits for any peer; and opens the channels on which one waits for this peer. */
bool opal__probes_await_any(const opal__tag *tag);
void opal__probes_open_windows(opal__peer *peer);

/* ---- rendezvous.c ---- */

opal_status opal__offer_send(opal__peer *peer, opal__request *request, uint64_t bits,
                             unsigned flags);
void opal__offer_cancel(opal__request *request);

/* Has an offer fetched for a receive whose `received` is set. */
void opal__offer_accept(opal__peer *peer, opal__request *request, uint64_t id, const void *key);

opal__work_fn opal__rendezvous_run;
void opal__rendezvous_fail(opal__peer *peer, opal_status failure);

/* ---- buffered.c ---- */

void opal__buffered_note_loss(opal__peer *peer, size_t count, opal_status cause);
opal_status opal__buffered_flush(opal_worker *worker, int64_t deadline);
opal_status opal__buffered_report_losses(opal_worker *worker, bool forget);

#endif
