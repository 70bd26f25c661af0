/* transport/self: a worker's messages to itself, through a queue in its own memory. */
#include "opal/util/fast.h"
#include "opal/util/list.h"

#include <opal/transport_component.h>

#include <stdlib.h>

enum { EAGER_LIMIT = 8192, KEPT_CAPACITY = 1 << 20 };

/* Precedes each message's bytes in the queue. */
typedef struct record {
    uint64_t header;
    size_t length;
} record;

typedef struct loop {
    opal_link *link;
    char *queue;
    size_t used, capacity;
    opal__list fetches; /* transfers, linked through their `scratch` */
    bool exhausted;
} loop;

static opal_status self_open(opal_endpoint *endpoint) {
    loop *self = endpoint->state = calloc(1, sizeof *self);
    if (!self)
        return OPAL_FAIL_MEMORY();
    opal__list_init(&self->fetches);
    endpoint->to_self = true;
    endpoint->eager_limit = EAGER_LIMIT;
    endpoint->piece_least = 1;
    return OPAL_OK;
}

static void self_close(opal_endpoint *endpoint) {
    loop *self = endpoint->state;
    free(self->queue);
    free(self);
}

static opal_status self_connect(opal_link *link, const void *address, size_t length) {
    (void)address;
    (void)length;
    loop *self = link->endpoint->state;
    self->link = link;
    return OPAL_OK;
}

static void self_disconnect(opal_link *link) {
    loop *self = link->endpoint->state;
    self->used = 0;
    self->exhausted = false;
    opal__list_init(&self->fetches);
}

/* Adds a record to the queue, and returns the place for its bytes, or NULL. */
OPAL_INLINE char *append(loop *self, uint64_t header, size_t length) {
    size_t needed = self->used + sizeof(record) + length;
    if (needed > self->capacity) {
        char *queue = realloc(self->queue, needed + needed / 2);
        if (!queue) {
            self->exhausted = true;
            return NULL;
        }
        self->queue = queue;
        self->capacity = needed + needed / 2;
    }
    memcpy(self->queue + self->used, &(record){header, length}, sizeof(record));
    self->used = needed;
    return self->queue + needed - length;
}

static opal_status self_send(opal_link *link, uint64_t header, const void *data, size_t length,
                             unsigned flags) {
    (void)flags;
    char *to = append(link->endpoint->state, header, length);
    if (!to)
        return OPAL_AGAIN;
    opal__copy(to, data, length);
    return OPAL_OK;
}

static opal_status self_send_pieces(opal_link *link, uint64_t header, const opal_piece *pieces,
                                    size_t count, size_t length, unsigned flags) {
    (void)flags;
    char *to = append(link->endpoint->state, header, length);
    if (!to)
        return OPAL_AGAIN;
    for (size_t i = 0; i < count; to += pieces[i++].length)
        opal__copy(to, pieces[i].data, pieces[i].length);
    return OPAL_OK;
}

/* A worker may receive into the very buffer that it sends. */
static void move(void *to, const void *from, size_t length) {
    if ((uintptr_t)to - (uintptr_t)from < length || (uintptr_t)from - (uintptr_t)to < length)
        memmove(to, from, length);
    else
        opal__copy(to, from, length);
}

static void move_transfer(opal_transfer *target, opal_transfer *source) {
    for (size_t done = 0, size; done < target->length; done += size) {
        opal_piece to = opal_transfer_at(target, done), from = opal_transfer_at(source, done);
        size = to.length < from.length ? to.length : from.length;
        move(to.data, from.data, size);
    }
}

static void self_fetch(opal_link *link, opal_transfer *transfer) {
    loop *self = link->endpoint->state;
    opal__list_append(&self->fetches, (opal__list *)transfer->scratch);
}

static bool self_arm(opal_endpoint *endpoint) {
    const loop *self = endpoint->state;
    return self->used == 0 && opal__list_empty(&self->fetches) && !self->exhausted;
}

/* Delivers the whole queue. The worker's window bounds the queue, and so bounds this work. */
static bool self_progress(opal_endpoint *endpoint) {
    loop *self = endpoint->state;
    if (self_arm(endpoint))
        return false;
    record next;
    for (size_t at = 0; at < self->used; at += sizeof next + next.length) {
        memcpy(&next, self->queue + at, sizeof next);
        opal_link_deliver(self->link, next.header, self->queue + at + sizeof next, next.length);
    }
    self->used = 0;
    if (self->capacity > KEPT_CAPACITY) {
        free(self->queue);
        self->queue = NULL;
        self->capacity = 0;
    }

    OPAL_LIST_EACH (node, &self->fetches) {
        opal_transfer *transfer = OPAL_CONTAINER(node, opal_transfer, scratch);
        move_transfer(transfer, opal_link_offered(self->link, transfer->id));
        opal_transfer_done(self->link, transfer, OPAL_TRANSFER_WHOLE);
    }
    opal__list_init(&self->fetches);

    if (self->exhausted) {
        opal_last_error_set("out of memory for a message");
        opal_link_down(self->link);
    }
    return true;
}

static opal_status init(opal_component *self) {
    static const opal_transport_ops ops = {.open = self_open,
                                           .close = self_close,
                                           .connect = self_connect,
                                           .disconnect = self_disconnect,
                                           .send = self_send,
                                           .send_pieces = self_send_pieces,
                                           .fetch = self_fetch,
                                           .progress = self_progress,
                                           .arm = self_arm};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(transport, self, OPAL_TRANSPORT_ABI, OPAL_LIBRARY_VERSION, 100,
               OPAL_THREAD_SAFE | OPAL_CHECKPOINT_READY, "A worker's messages to itself",
               OPAL_NO_PARAMS, .init = init);
