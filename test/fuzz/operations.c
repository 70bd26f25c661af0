/* Fuzzes the messages of active messages, one-sided calls and groups, and the bytes of a key. Two
 * real workers make the calls that an input's script names, and the script also damages, drops or
 * repeats a message on its way. So a forgery is close to what its receiver expects. */
#include "mca/transport/core/peer.h"
#include "opal/util/bytes.h"
#include "opal/util/hash.h"
#include "test/fuzz/script.h"

enum { REQUESTS = 24, KEPT = 4, REGION_SIZE = 30000, KEY_FD_AT = 44, MESSAGE_MOST = 512 };

typedef struct side {
    opal_worker *worker;
    opal_queue *queue;
    opal_status (*send)(opal_link *, uint64_t, const void *, size_t, unsigned); /* sm's */
    int until_forgery; /* messages; -1 for none */
    size_t count;
    opal_request requests[REQUESTS];
    void *buffers[REQUESTS];
    opal_am_body *kept[KEPT];
    void *memory;
    opal_region *region;
    opal_key key;
    opal_remote *remote;
} side;

static side sides[2];
static script input;
static bool opening; /* a blocking call is under way, which the other side has to answer */

static int peer_of(const side *self) {
    return self == sides;
}

static opal_status send_perhaps_forged(opal_link *link, uint64_t header, const void *data,
                                       size_t length, unsigned flags) {
    side *self = &sides[!link->peer];
    unsigned char bytes[MESSAGE_MOST + UINT8_MAX] = {0};
    if (self->until_forgery >= 0 && length <= MESSAGE_MOST && self->until_forgery-- == 0) {
        uint64_t way = take(&input, 1) % 5, place = take(&input, 1), value = take(&input, 1);
        opal__copy(bytes, data, length);
        data = bytes;
        if (way == 0)
            header ^= value << place % 64;
        else if (way == 1)
            bytes[place] ^= (unsigned char)value;
        else if (way == 2)
            length = place;
        else if (way == 3)
            self->send(link, header, data, length, flags);
        else
            return OPAL_OK;
    }
    opal_status answer = self->send(link, header, data, length, flags);
    if (opening) {
        opening = false;
        opal_worker_progress(sides[link->peer].worker, 0);
    }
    return answer;
}

/* Each buffer is a block of its own, so that ASan sees a write past it. NULL if none is left. */
static opal_request *new_request(side *self, size_t length, void **buffer) {
    if (self->count == REQUESTS)
        return NULL;
    *buffer = self->buffers[self->count] = calloc(length + !length, 1);
    return &self->requests[self->count++];
}

static size_t take_length(void) {
    size_t scale = take(&input, 1);
    return scale * scale / 2;
}

static void dispose(side *self, opal_am_body *body) {
    void *buffer;
    size_t capacity = take_length();
    opal_request *request = capacity ? new_request(self, capacity, &buffer) : NULL;
    if (request)
        opal_am_recv(body, buffer, capacity, request);
    else
        opal_am_decline(body);
}

static opal_status handle(void *arg, const opal_am_message *message) {
    static unsigned char seen[OPAL_AM_HEADER_MAX + 65536];
    side *self = arg;
    uint64_t choice = take(&input, 1);
    memcpy(seen, message->header, message->header_length);
    if (message->body)
        memcpy(seen, message->body, message->length);
    if (choice & 1)
        opal_am_send(self->worker, message->peer, 1, seen, 8, seen, take_length(), NULL);
    if (message->long_body && choice & 2)
        dispose(self, message->long_body);
    else if (message->long_body && choice & 4 && !self->kept[choice / 8 % KEPT])
        return self->kept[choice / 8 % KEPT] = message->long_body, OPAL_PENDING;
    return OPAL_OK;
}

static void toggle_region(side *self) {
    if (self->region) {
        if (opal_region_destroy(self->region, 0) != OPAL_OK)
            return;
        free(self->memory);
        self->region = self->memory = NULL;
        return;
    }
    self->memory = calloc(REGION_SIZE, 1);
    require(opal_region_register(self->worker, self->memory, REGION_SIZE, &self->region) ==
            OPAL_OK);
    require(opal_region_key(self->region, 3 - take(&input, 1) % 3, &self->key) == OPAL_OK);
}

/* One byte of the key changes, or its descriptor is one that the owner does not have. */
static void open_remote(side *self) {
    opal_key key = sides[peer_of(self)].key;
    size_t place = take(&input, 2) % sizeof key, checked = sizeof key - 8;
    key.bytes[place ? place : KEY_FD_AT + 2] ^= (unsigned char)(place ? take(&input, 1) : 1);
    opal__put64(key.bytes + checked, opal__hash32(key.bytes, checked));
    opening = true;
    opal_remote_open(self->worker, &key, 0, &self->remote);
    opening = false;
}

static void start(side *self, uint64_t kind) {
    static const unsigned char header[OPAL_AM_HEADER_MAX];
    size_t length = kind == 3 ? 8 : take_length(), other = take(&input, 1);
    unsigned signal = other & OPAL_RMA_SIGNAL;
    opal_group *group;
    void *buffer;
    opal_request *request = new_request(self, 2 * length, &buffer);
    if (!request || opal_worker_group(self->worker, &group))
        return;
    if (kind == 0)
        opal_am_send(self->worker, peer_of(self), (int)(other % 3), header, other / 2, buffer,
                     length, request);
    else if (kind == 1)
        opal_put(self->remote, other * 8, buffer, length, signal, request);
    else if (kind == 2)
        opal_get(self->remote, other * 8, buffer, length, 0, request);
    else if (kind == 3)
        opal_atomic(self->remote, other * 4, other % 6, other, 0, buffer, other & 6, request);
    else if (kind == 4)
        opal_group_allreduce(group, buffer, buffer, length / 4,
                             (opal_reduction){.type = OPAL_TYPE_INT32}, request);
    else if (kind == 5)
        opal_group_allgather(group, (char *)buffer + length * !peer_of(self), buffer, length,
                             request);
    else
        opal_group_broadcast(group, (int)(other % 2), buffer, length, request);
    opal_queue_attach(self->queue, request, NULL);
}

static void step(void) {
    uint64_t word = take(&input, 1), action = word / 2 % 16, choice = word / 32;
    side *self = &sides[word % 2];
    opal_completion done;
    size_t count;
    if (action < 7) {
        start(self, action);
    } else if (action == 7) {
        toggle_region(self);
    } else if (action == 8 && !self->remote) {
        open_remote(self);
    } else if (action == 8 && opal_remote_flush(self->remote, 0) != OPAL_ERR_TIMEOUT) {
        opal_remote_close(self->remote);
        self->remote = NULL;
    } else if (action == 9) {
        self->until_forgery = (int)choice;
    } else if (action == 10 && self->kept[choice % KEPT]) {
        dispose(self, self->kept[choice % KEPT]);
        self->kept[choice % KEPT] = NULL;
    } else if (action == 11 && self->count) {
        opal_request_cancel(&self->requests[take(&input, 1) % self->count]);
    } else if (action == 12) {
        opal_am_register(self->worker, 2, choice % 2 ? handle : NULL, self);
    } else if (opal_worker_arm(self->worker) == OPAL_OK || action % 2) {
        opal_worker_progress(self->worker, 0);
        opal_queue_take(self->queue, &done, 1, 0, &count);
    }
}

static void link_sides(void) {
    introduce(sides[0].worker, sides[1].worker);
    introduce(sides[1].worker, sides[0].worker);
    require(opal_bsend(sides[0].worker, (opal_envelope){.peer = 1}, "", 0) == OPAL_OK);
    for (int i = 0; i < 8; i++) {
        opal_worker_wake(sides[i % 2].worker); /* so that it checks its descriptors */
        opal_worker_progress(sides[i % 2].worker, 0);
    }
    for (side *self = sides; self < sides + 2; self++) {
        opal__peer *peer = opal__peer_find(self->worker, peer_of(self));
        require(peer->state == OPAL__LINKED);
        self->send = peer->wire.send;
        peer->wire.send = send_perhaps_forged;
    }
}

static void close_side(side *self) {
    close_worker(self->worker, self->requests, self->buffers, self->count);
    free(self->memory);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static opal_context *context;
    context = context ? context : create_context();
    input = (script){data, data + size};
    for (int id = 0; id < 2; id++) {
        side *self = &sides[id];
        *self = (side){.until_forgery = -1};
        opal_worker_options options = {.size = sizeof options, .id = id};
        require(opal_worker_create(context, &options, &self->worker) == OPAL_OK &&
                opal_queue_create(self->worker, &self->queue) == OPAL_OK &&
                opal_am_register(self->worker, 0, handle, self) == OPAL_OK &&
                opal_am_register(self->worker, 1, handle, self) == OPAL_OK);
    }
    link_sides();
    while (input.next < input.end)
        step();
    close_side(&sides[0]);
    close_side(&sides[1]);
    return 0;
}
