/* Unexpected messages: those that have arrived before their receives. */
#ifndef OPAL_MCA_TRANSPORT_TAG_MESSAGE_H
#define OPAL_MCA_TRANSPORT_TAG_MESSAGE_H

#include "mca/transport/tag/state.h"
#include "mca/transport/wire/credit.h"

#include <stdlib.h>

enum { OPAL_SMALL_MESSAGE = 32 };

/* An eager message longer than OPAL_SMALL_MESSAGE is allocated with room for all its bytes. */
struct opal_message {
    opal__matchable place;
    opal__window *window;
    size_t length;
    uint64_t offer; /* the offer's id; 0 for an eager message */
    union {
        unsigned char bytes[OPAL_SMALL_MESSAGE];
        struct {
            unsigned char key[OPAL_TRANSFER_KEY_SIZE];
            opal__map_node by_id; /* while it is unexpected */
        };
    };
};

OPAL_INLINE opal_message *opal__message_at(opal__list *node) {
    return OPAL_CONTAINER(node, opal_message, place.entry.order);
}

/* Returns `bytes` without its declared bound, since a long message extends past it. */
OPAL_INLINE void *opal__message_bytes(opal_message *message) {
    return (char *)message + offsetof(opal_message, bytes);
}

OPAL_INLINE size_t opal__message_eager_bytes(const opal_message *message) {
    return message->offer ? 0 : message->length;
}

/* Stores an unexpected message. `bytes` is its data, or the transfer key of an offer. */
void opal__message_keep(opal__peer *peer, uint64_t header, size_t length, uint64_t offer,
                        const void *bytes);

/* Call this when a message leaves the unexpected queue. Its sender can then no longer cancel it. */
OPAL_INLINE void opal__message_matched(opal_message *message) {
    if (OPAL_UNLIKELY(message->offer))
        opal__map_remove(&opal__tag_peer_of(message->window->peer)->their_offers, &message->by_id);
}

/* Frees a message that is in no list, and gives its part of the window back. */
OPAL_INLINE void opal__message_free(opal_message *message) {
    opal__window *window = message->window;
    size_t eager = opal__message_eager_bytes(message);
    opal__window_release(window, eager);
    if (OPAL_LIKELY(eager <= OPAL_SMALL_MESSAGE))
        opal__list_append(&opal__tag_of(window->peer->worker)->spare, &message->place.entry.order);
    else
        free(message);
}

void opal__messages_free(opal__tag *tag);

#endif
