/* The memory of messages that come before their receives, and its bound. */
#include "mca/transport/worker.h"

#include <stdlib.h>

/* Small messages come from slabs, which the worker keeps: a steady flow allocates nothing. */
struct opal__slab {
    struct opal__slab *next;
    opal_message messages[128];
};

static size_t eager_bytes(const opal_message *message) {
    return message->offer ? 0 : message->length;
}

static bool is_small(size_t bytes) {
    return bytes <= sizeof((opal_message *)NULL)->bytes;
}

static opal_message *allocate(opal_worker *worker, size_t bytes) {
    if (!is_small(bytes))
        return malloc(offsetof(opal_message, bytes) + bytes);
    if (opal__list_empty(&worker->spare)) {
        struct opal__slab *slab = malloc(sizeof *slab);
        if (!slab)
            return NULL;
        slab->next = worker->slabs;
        worker->slabs = slab;
        for (size_t i = OPAL_COUNT(slab->messages); i-- > 0;)
            opal__list_append(&worker->spare, &slab->messages[i].place.entry.order);
    }
    opal_message *message = opal__message_at(worker->spare.prev);
    opal__list_remove(worker->spare.prev);
    return message;
}

void opal__message_keep(opal__peer *peer, opal_envelope envelope, size_t length, uint64_t offer,
                        const void *bytes) {
    opal_worker *worker = peer->worker;
    size_t eager = offer ? 0 : length;
    int64_t room = worker->self.card.window - peer->kept - OPAL_MESSAGE_COST;
    if (room < 0 || eager > (uint64_t)room) {
        opal__link_break(peer, "more than its window");
        return;
    }
    opal_message *message = allocate(worker, eager);
    if (!message) {
        opal_last_error_set("the link was ended, since there is no memory for the peer's message");
        opal_link_down(&peer->link);
        return;
    }
    message->peer = peer;
    message->length = length;
    message->offer = offer;
    opal__copy(opal__message_bytes(message), bytes, offer ? OPAL_KEY_SIZE : length);
    opal__match_add(&worker->unexpected, &message->place.entry, envelope);
    peer->kept += OPAL_MESSAGE_COST + (int64_t)eager;
}

void opal__message_free(opal_message *message) {
    opal__peer *peer = message->peer;
    size_t eager = eager_bytes(message);
    if (OPAL_LIKELY(is_small(eager)))
        opal__list_append(&peer->worker->spare, &message->place.entry.order);
    else
        free(message);
    peer->kept -= OPAL_MESSAGE_COST + (int64_t)eager;
    opal__peer_owe(peer, OPAL_MESSAGE_COST + (int64_t)eager);
}

void opal__messages_free(opal_worker *worker) {
    const opal__list *lists[] = {&worker->unexpected.order, &worker->claimed};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        OPAL_LIST_EACH (node, lists[i])
            if (!is_small(eager_bytes(opal__message_at(node))))
                free(opal__message_at(node));
    while (worker->slabs) {
        struct opal__slab *slab = worker->slabs;
        worker->slabs = slab->next;
        free(slab);
    }
}
