#include "mca/transport/tag/message.h"

#include "mca/transport/core/link.h"

_Static_assert(sizeof(opal_message) <= OPAL_MESSAGE_COST, "a window bounds the memory");

/* Small messages come from slabs, which the worker keeps: a steady flow allocates nothing. */
struct opal__slab {
    struct opal__slab *next;
    opal_message messages[128];
};

static opal_message *allocate(opal__tag *tag, size_t bytes) {
    if (bytes > OPAL_SMALL_MESSAGE)
        return malloc(offsetof(opal_message, bytes) + bytes);
    if (opal__list_empty(&tag->spare)) {
        struct opal__slab *slab = malloc(sizeof *slab);
        if (!slab)
            return NULL;
        slab->next = tag->slabs;
        tag->slabs = slab;
        for (size_t i = OPAL_COUNT(slab->messages); i-- > 0;)
            opal__list_append(&tag->spare, &slab->messages[i].place.entry.order);
    }
    opal_message *message = opal__message_at(tag->spare.prev);
    opal__list_remove(tag->spare.prev);
    return message;
}

void opal__message_keep(opal__peer *peer, uint64_t header, size_t length, uint64_t offer,
                        const void *bytes) {
    opal__tag *tag = opal__tag_of(peer->worker);
    opal__window *window = opal__window_of(peer, header);
    size_t eager = offer ? 0 : length;
    if (!opal__window_keep(window, eager)) {
        opal__link_break(peer, "more than its window");
        return;
    }
    opal_message *message = allocate(tag, eager);
    if (!message) {
        opal__link_out_of_memory(peer);
        return;
    }
    message->window = window;
    message->length = length;
    message->offer = offer;
    opal__copy(opal__message_bytes(message), bytes, offer ? OPAL_KEY_SIZE : length);
    if (offer)
        opal__map_add(&opal__tag_peer_of(peer)->their_offers, &message->by_id, offer);
    opal_envelope envelope = opal__header_envelope(peer->link.peer, header);
    opal__match_add(&tag->unexpected, &message->place.entry, envelope);
    if (!opal__list_empty(&tag->probes))
        opal__probes_wake(tag, envelope);
}

void opal__messages_free(opal__tag *tag) {
    const opal__list *lists[] = {&tag->unexpected.order, &tag->claimed};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        OPAL_LIST_EACH (node, lists[i])
            if (opal__message_eager_bytes(opal__message_at(node)) > OPAL_SMALL_MESSAGE)
                free(opal__message_at(node));
    while (tag->slabs) {
        struct opal__slab *slab = tag->slabs;
        tag->slabs = slab->next;
        free(slab);
    }
}
