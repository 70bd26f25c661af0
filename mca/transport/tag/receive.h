/* The arrival of a tagged message. */
#ifndef OPAL_MCA_TRANSPORT_TAG_RECEIVE_H
#define OPAL_MCA_TRANSPORT_TAG_RECEIVE_H

#include "mca/transport/tag/message.h"

/* opal__receive_fill() for a receive that is too short or gathered. */
void opal__receive_fill_slowly(opal__request *request, const void *data, size_t length);

/* Completes a receive, whose `received` is set, with an eager message's data. */
OPAL_INLINE void opal__receive_fill(opal__request *request, const void *data, size_t length) {
    if (OPAL_UNLIKELY(length > request->length || request->is.gathered)) {
        opal__receive_fill_slowly(request, data, length);
        return;
    }
    opal__copy(request->data, data, length);
    opal__request_complete(request, OPAL_OK);
}

/* Delivers a message to the matching receive `entry`, or stores it if `entry` is NULL. `bytes` is
 * its data, or the transfer key of an offer. Returns whether the transport should deliver more. */
OPAL_INLINE bool opal__arrive(opal__peer *peer, opal__match_entry *entry, uint64_t header,
                              size_t length, uint64_t offer, const void *bytes) {
    opal__match_queue *posted = &opal__tag_of(peer->worker)->posted;
    if (entry)
        opal__match_remove(posted, entry);
    peer->messages_received++;
    peer->bytes_received += length;
    if (!entry) {
        opal__message_keep(peer, header, length, offer, bytes);
        return true;
    }
    opal__request *request = opal__request_at(&entry->order);
    request->received = (opal_received){opal__header_envelope(peer->link.peer, header), length};
    opal__window_consume(opal__window_of(peer, header), offer ? 0 : length);
    if (offer) { /* stop delivering: the data may follow at once, and the fetch must start first */
        opal__offer_accept(peer, request, offer, bytes);
        return false;
    }
    opal__receive_fill(request, bytes, length);
    return !opal__list_empty(&posted->order);
}

/* Returns the oldest posted receive if the message is tiny, eager and matches it; otherwise NULL.
 * For that case the compiler reduces opal__arrive() to a few stores, with no search and no call.
 * This cuts the time of a stream by a quarter. */
OPAL_INLINE opal__match_entry *opal__receive_in_line(const opal__peer *peer, uint64_t header,
                                                     size_t length) {
    opal__list *posted = &opal__tag_of(peer->worker)->posted.order;
    opal__match_entry *oldest = opal__match_at(posted->next);
    if (OPAL_UNLIKELY(length > OPAL_TINY) || OPAL_UNLIKELY(opal__list_empty(posted)) ||
        OPAL_UNLIKELY(oldest->indexed) || OPAL_UNLIKELY(header & OPAL_OWN_WINDOW))
        return NULL;
    uint64_t expected = opal__header(OPAL__EAGER, oldest->key);
    bool fits = OPAL_LIKELY(header == expected) || (header | (uint32_t)OPAL_ANY_TAG) == expected;
    return OPAL_LIKELY(fits && opal__match_fits_peer(oldest->key, peer->link.peer)) ? oldest : NULL;
}

#endif
