/* Credit-based flow control, which bounds the memory used by unexpected messages: those that arrive
 * before their receives.
 *
 * Each peer has a window of transport_base_unexpected_limit bytes, which all channels share.
 * Sending a message spends credit, and the receiver returns the credit once it has freed the
 * message.
 *
 * A sender that runs out of credit sends OPAL__STALLED. If the window is really full, the receiver
 * opens a small separate window for each channel on which it waits for that peer. So one channel's
 * backlog blocks no other channel, and only the receiver's own calls can raise the bound. */
#ifndef OPAL_MCA_TRANSPORT_WIRE_CREDIT_H
#define OPAL_MCA_TRANSPORT_WIRE_CREDIT_H

#include "mca/transport/core/peer.h"
#include "mca/transport/wire/kinds.h"

enum { OPAL_MESSAGE_COST = 192 /* window bytes per message, in addition to its eager bytes */ };

OPAL_INLINE int64_t opal__cost(size_t eager_bytes) {
    return OPAL_MESSAGE_COST + (int64_t)eager_bytes;
}

/* How many of a message's bytes count against a window of that size. That is all of them, except
 * for a short message that must be eager in a window of only a few kilobytes. */
OPAL_INLINE size_t opal__charge(int64_t window, size_t bytes) {
    uint64_t most = (uint64_t)(window / 2 - OPAL_MESSAGE_COST);
    return most < bytes ? (size_t)most : bytes;
}

/* Call these for a new peer, once its window size is known, and when it has gone, respectively. */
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

/* The longest eager message for this window. It must fit even while some credit is on its way
 * back. */
OPAL_INLINE size_t opal__credit_eager_most(const opal__credit *credit) {
    return opal__charge(credit->size, SIZE_MAX / 2);
}

/* Tells the peer, once per stall, that a message of this size waits for credit. Returns false if
 * the transport has no room. */
bool opal__credit_request(opal__peer *peer, size_t eager_bytes);

/* ---- The receiver's side ---- */

opal__window *opal__window_of_channel(opal__peer *peer, uint64_t header);

/* Returns the window that a message was charged to. */
OPAL_INLINE opal__window *opal__window_of(opal__peer *peer, uint64_t header) {
    return OPAL_UNLIKELY(header & OPAL_OWN_WINDOW) ? opal__window_of_channel(peer, header)
                                                   : &peer->wire.window;
}

/* Accounts for a message that was consumed on arrival, so that its credit is returned. */
OPAL_INLINE void opal__window_consume(opal__window *window, size_t eager_bytes) {
    if (OPAL_UNLIKELY((window->owed += opal__cost(eager_bytes)) >= window->owed_at))
        opal__peer_defer(window->peer, &window->repay);
}

/* Accounts for a message that will be stored. Returns false if its sender had no credit for it. */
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

/* The total cost of the peer's stored messages, in all its windows. Each of those messages points
 * to the peer. */
int64_t opal__peer_kept(const opal__peer *peer);

/* Gives the channel of that number a window of its own, unless it has one. */
void opal__window_open(opal__peer *peer, int number);

void opal__windows_open(opal_worker *worker, opal_envelope from);

/* Call this when something starts to wait for a message. It opens the channel's window for each
 * stalled peer that matches `from`. */
OPAL_INLINE void opal__windows_await(opal_worker *worker, opal_envelope from) {
    if (OPAL_UNLIKELY(!opal__list_empty(&worker->stalled_peers)))
        opal__windows_open(worker, from);
}

/* ---- Channels ---- */

/* opal__channel_find() returns NULL if the channel does not exist. opal__channel_get() creates it;
 * if there is no memory, it ends the link and returns NULL. */
opal__channel *opal__channel_find(opal__peer *peer, int number);
opal__channel *opal__channel_get(opal__peer *peer, int number);

/* Takes a channel whose queue is empty out of the backlog, and frees it unless it has a window. */
void opal__channel_release(opal__peer *peer, opal__channel *channel);

void opal__channels_free(opal__peer *peer);

#endif
