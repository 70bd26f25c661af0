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
    opal__list probes;  /* probes that are waiting */
    opal__list claimed; /* messages that a probe has claimed */
    opal__list spare;   /* the free list of small messages */
    struct opal__slab *slabs;

    /* Buffered sends. */
    size_t buffered, lost; /* messages in the buffer, and those lost since the last flush */
    int last_lost;         /* the receiver of the last lost message; `loss` is the cause */
    opal_status loss;
    bool has_space;
    void *own_buffer;
    opal__space space;
} opal__tag;

typedef struct opal__tag_peer {
    opal__map their_offers; /* its unmatched offers, which it can still cancel */
    opal__list dropped;     /* cancelled offers whose sender has not been told yet */
    opal__work confirm_dropped;
    size_t buffered, lost; /* this peer's share of the worker's counts */
} opal__tag_peer;

_Static_assert(OPAL__TAG_PROTOCOL == 0, "its state is the first behind the worker");

/* The state directly follows the worker, which saves each message a load from `protocols`. */
OPAL_INLINE opal__tag *opal__tag_of(const opal_worker *worker) {
    return (opal__tag *)(worker + 1);
}

OPAL_INLINE opal__tag_peer *opal__tag_peer_of(const opal__peer *peer) {
    return peer->protocols[OPAL__TAG_PROTOCOL];
}

/* ---- tag.c ---- */

/* These validate the arguments of a send and of a receive, except for the peer. */
opal_status opal__check_message(opal_envelope envelope, const void *buffer, size_t length);
opal_status opal__check_pattern(opal_envelope from, const void *buffer, size_t capacity);

/* Turns a request into a gathered one. It must have been begun with the array of pieces as its data
 * and their count as its length. */
opal_status opal__adopt_pieces(opal__request *request);

/* What a receive from OPAL_NULL_PEER finds. */
OPAL_INLINE opal_received opal__from_nobody(int channel) {
    return (opal_received){{OPAL_NULL_PEER, OPAL_ANY_TAG, channel}, 0};
}

/* ---- receive.c and probe.c ---- */

void opal__receives_fail(opal_worker *worker, int id, opal_status failure);
void opal__probes_fail(opal_worker *worker, int id, opal_status failure);

/* Wakes the threads whose probes match a new unexpected message. */
void opal__probes_wake(opal__tag *tag, opal_envelope message);

/* The first returns whether a probe waits for OPAL_ANY_PEER. The second opens a window for each
 * channel on which a probe waits for this peer. */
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
