/* Flow control, which bounds the memory of the messages that come before their receives.
 *
 * Each peer has a window of transport_base_unexpected_limit bytes, which all channels share. A
 * message spends the sender's credit, and the receiver returns that once it has freed the message.
 *
 * A sender that runs out says so. If the window is really full, the receiver opens a small window
 * of its own for each channel on which it waits for that peer. So one channel's backlog stops no
 * other, and only the receiver's own calls can raise the bound. */
#ifndef OPAL_MCA_TRANSPORT_WIRE_CREDIT_H
#define OPAL_MCA_TRANSPORT_WIRE_CREDIT_H

#include "mca/transport/core/peer.h"
#include "mca/transport/wire/kinds.h"

enum { OPAL_MESSAGE_COST = 192 /* what a message takes of a window, beyond its eager bytes */ };

OPAL_INLINE int64_t opal__cost(size_t eager_bytes) {
    return OPAL_MESSAGE_COST + (int64_t)eager_bytes;
}

/* How many of a message's bytes count against a window of that size. Only a short message that has
 * to be eager, in a window of a few kilobytes, has more. */
OPAL_INLINE size_t opal__charge(int64_t window, size_t bytes) {
    uint64_t most = (uint64_t)(window / 2 - OPAL_MESSAGE_COST);
    return most < bytes ? (size_t)most : bytes;
}

/* For a new peer; once its window is known; and when it has gone. */
void opal__credit_init(opal__peer *peer);
void opal__credit_start(opal__peer *peer);
void opal__credit_stop(opal__peer *peer);

opal__control_fn opal__credit_arrived, opal__stalled_arrived;

/* ---- The sender's side ---- */

OPAL_INLINE bool opal__credit_covers(const opal__credit *credit, size_t eager_bytes) {
    return credit->left >= opal__cost(eager_bytes);
}

OPAL_INLINE void opal__credit_spend(opal__credit *credit, size_t eager_bytes) {
    credit->left -= opal__cost(eager_bytes);
}

/* An eager message must fit the window even while credit is on its way back. */
OPAL_INLINE size_t opal__credit_eager_most(const opal__credit *credit) {
    return opal__charge(credit->size, SIZE_MAX / 2);
}

/* Tells the peer, once, that such a message waits for credit. False if there is no room to. */
bool opal__credit_request(opal__peer *peer, size_t eager_bytes);

/* ---- The receiver's side ---- */

opal__window *opal__window_of_channel(opal__peer *peer, uint64_t header);

/* The window that has paid for a message. */
OPAL_INLINE opal__window *opal__window_of(opal__peer *peer, uint64_t header) {
    return OPAL_UNLIKELY(header & OPAL_OWN_WINDOW) ? opal__window_of_channel(peer, header)
                                                   : &peer->wire.window;
}

/* A message has been used up on arrival. */
OPAL_INLINE void opal__window_consume(opal__window *window, size_t eager_bytes) {
    if (OPAL_UNLIKELY((window->owed += opal__cost(eager_bytes)) >= window->owed_at))
        opal__peer_defer(window->peer, &window->repay);
}

/* A message is to be kept; false if its sender had no credit for it. */
OPAL_INLINE bool opal__window_keep(opal__window *window, size_t eager_bytes) {
    int64_t room = window->size - window->kept - OPAL_MESSAGE_COST;
    if (OPAL_UNLIKELY(room < 0 || eager_bytes > (uint64_t)room))
        return false;
    window->kept += opal__cost(eager_bytes);
    return true;
}

OPAL_INLINE void opal__window_release(opal__window *window, size_t eager_bytes) {
    window->kept -= opal__cost(eager_bytes);
    opal__window_consume(window, eager_bytes);
}

/* What the peer's kept messages cost, in all its windows. Each of them points to it. */
int64_t opal__peer_kept(const opal__peer *peer);

/* Gives the channel of that number a window of its own, unless it has one. */
void opal__window_open(opal__peer *peer, int number);

void opal__windows_open(opal_worker *worker, opal_envelope from);

/* Something has begun to wait for a message: opens its channel for the stalled peers that fit. */
OPAL_INLINE void opal__windows_await(opal_worker *worker, opal_envelope from) {
    if (OPAL_UNLIKELY(!opal__list_empty(&worker->stalled_peers)))
        opal__windows_open(worker, from);
}

/* ---- Channels ---- */

/* NULL if there is none; or if there is no memory to make it, which ends the link. */
opal__channel *opal__channel_find(opal__peer *peer, int number);
opal__channel *opal__channel_get(opal__peer *peer, int number);

/* Takes a channel whose queue is empty out of the backlog, and frees it unless it has a window. */
void opal__channel_release(opal__peer *peer, opal__channel *channel);

void opal__channels_free(opal__peer *peer);

#endif
