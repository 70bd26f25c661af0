/* What tagged messages keep for each worker, peer and request, and what tag/'s files share.
 *
 * A short message is eager: it travels with its header. A long or synchronous one is a rendezvous
 * (wire/rendezvous.h), whose offer is matched as a message would be. */
#ifndef OPAL_MCA_TRANSPORT_TAG_STATE_H
#define OPAL_MCA_TRANSPORT_TAG_STATE_H

#include "mca/transport/core/peer.h"
#include "mca/transport/core/request.h"
#include "mca/transport/protocols.h"
#include "mca/transport/tag/match.h"
#include "mca/transport/tag/space.h"
#include "mca/transport/wire/rendezvous.h"

/* ---- Requests ---- */

enum { OPAL__POSTED = OPAL__PROTOCOL_STATES /* a receive that waits for its message */ };

_Static_assert(sizeof(opal__pattern) <= sizeof((opal__request *)NULL)->body, "it fits a request");

OPAL_INLINE opal__match_entry *opal__entry_of(opal__request *posted) {
    return (opal__match_entry *)posted->body;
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
    int last_lost;         /* the receiver of the last that was lost, and why it was */
    opal_status loss;
    bool has_space;
    void *own_buffer;
    opal__space space;
} opal__tag;

typedef struct opal__tag_peer {
    opal__map their_offers; /* those that are unexpected, and so can be cancelled */
    opal__list dropped;     /* cancelled ones whose sender is yet to be told */
    opal__work confirm_dropped;
    size_t buffered, lost; /* its share of the worker's */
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

/* Makes a request that has been begun with an array, and its number of pieces, a gathered one. */
opal_status opal__adopt_pieces(opal__request *request);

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

/* ---- message.c ---- */

opal__work_fn opal__messages_confirm_dropped;

/* The protocol's `peer_forget` and `peer_renumbered`. */
void opal__messages_drop(opal__peer *peer);
void opal__messages_renumber(opal__peer *peer, int former);

/* ---- buffered.c ---- */

void opal__buffered_note_loss(opal__peer *peer, size_t count, opal_status cause);
opal_status opal__buffered_flush(opal_worker *worker, int64_t deadline);
opal_status opal__buffered_report_losses(opal_worker *worker, bool forget);

#endif
