#include "mca/transport/tag/message.h"

#include "mca/transport/core/link.h"
#include "mca/transport/tag/tag.h"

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
    opal__copy(opal__message_bytes(message), bytes, offer ? OPAL_TRANSFER_KEY_SIZE : length);
    if (offer)
        opal__map_add(&opal__tag_peer_of(peer)->their_offers, &message->by_id, offer);
    opal_envelope envelope = opal__header_envelope(peer->link.peer, header);
    opal__match_add(&tag->unexpected, &message->place.entry, envelope);
    if (!opal__list_empty(&tag->probes))
        opal__probes_wake(tag, envelope);
}

/* If the offer has already been matched, the cancel is ignored, and the answer is sent when the
 * fetch ends. */
opal_status opal__cancel_arrived(opal__peer *peer, uint64_t header, uint64_t number) {
    (void)header;
    opal__tag_peer *own = opal__tag_peer_of(peer);
    opal__map_node *node = opal__map_find(&own->their_offers, number);
    if (node) {
        opal_message *message = OPAL_CONTAINER(node, opal_message, by_id);
        opal__match_remove(&opal__tag_of(peer->worker)->unexpected, &message->place.entry);
        opal__message_matched(message);
        opal__list_append(&own->dropped, &message->place.entry.order);
        opal__peer_defer(peer, &own->confirm_dropped);
    }
    return number ? OPAL_OK : OPAL_ERR_DAMAGED;
}

bool opal__messages_confirm_dropped(opal__peer *peer, opal__work *work) {
    (void)work;
    OPAL_LIST_EACH (node, &opal__tag_peer_of(peer)->dropped) {
        if (!opal__offer_answer(peer, opal__message_at(node)->offer, OPAL_ERR_CANCELLED))
            return false;
        opal__list_remove(node);
        opal__message_free(opal__message_at(node));
    }
    return true;
}

/* Moves a peer's unexpected messages to a list. It searches from the oldest, and only until it has
 * found all that the peer's windows hold. */
static void take_all_from(opal__peer *peer, opal__list *taken) {
    opal__match_queue *unexpected = &opal__tag_of(peer->worker)->unexpected;
    int64_t left = opal__peer_kept(peer);
    opal__list_init(taken);
    for (opal__list *node = unexpected->order.next, *next; left > 0 && node != &unexpected->order;
         node = next) {
        opal_message *message = opal__message_at(node);
        next = node->next;
        if (message->window->peer != peer)
            continue;
        left -= opal__cost(opal__message_eager_bytes(message));
        opal__match_remove(unexpected, &message->place.entry);
        opal__list_append(taken, node);
    }
}

void opal__messages_drop(opal__peer *peer) {
    opal__list taken;
    take_all_from(peer, &taken);
    OPAL_LIST_EACH (node, &taken) {
        opal__message_matched(opal__message_at(node));
        opal__message_free(opal__message_at(node));
    }
}

void opal__messages_renumber(opal__peer *peer, int former) {
    (void)former;
    opal__list taken;
    take_all_from(peer, &taken);
    OPAL_LIST_EACH (node, &taken) {
        opal__match_entry *entry = opal__match_at(node);
        opal__match_add(&opal__tag_of(peer->worker)->unexpected, entry,
                        (opal_envelope){peer->link.peer, entry->key.tag, entry->key.channel});
    }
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
