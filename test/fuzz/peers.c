/* Fuzzes the life of peers. Workers restart, link by id and by number, send, and disconnect and
 * forget each other, also from their callbacks. No sender's messages may mix with another's. */
#include "mca/transport/core/peer.h"
#include "test/fuzz/script.h"

enum { SIDES = 3, REQUESTS = 16, KNOWN = 8, LONG = 9000 };

typedef unsigned note; /* what a message says: the low bits of its worker's instance */

typedef struct side {
    opal_worker *worker;
    note life;
    int known[KNOWN]; /* peers that it has heard of, whatever has become of them */
    size_t count;
    opal_request requests[REQUESTS];
    void *buffers[REQUESTS];
    opal_am_body *kept;
    opal_region *region;
    opal_remote *remote;
    opal_key key;
} side;

static opal_context *context;
static side sides[SIDES];
static script input;
static unsigned lives;

static int id_of(const side *self) {
    return (int)(self - sides);
}

static void hear_of(side *self, int peer) {
    self->known[(unsigned)peer % KNOWN] = peer;
}

static void let_go(side *self, int peer, uint64_t way) {
    if (way % 4 == 1)
        opal_worker_disconnect(self->worker, peer);
    else if (way % 4 == 2)
        opal_worker_forget(self->worker, peer);
}

/* Messages under an id come only from the worker that the peer table has for that id. */
static void check_sender(side *self, int id, const void *bytes) {
    note seen;
    memcpy(&seen, bytes, sizeof seen);
    const opal__peer *peer = opal__peer_find(self->worker, id);
    require(peer && !peer->forgotten && seen == (note)peer->identity.instance);
    hear_of(self, id);
}

static opal_status handle(void *arg, const opal_am_message *message) {
    side *self = arg;
    uint64_t choice = take(&input, 1);
    check_sender(self, message->peer, message->header);
    if (choice & 4)
        opal_am_send(self->worker, message->peer, 1, &self->life, sizeof(note), NULL, 0, NULL);
    let_go(self, message->peer, choice);
    if (!message->long_body || self->kept || !(choice & 8))
        return OPAL_OK;
    self->kept = message->long_body;
    return OPAL_PENDING;
}

static void on_gone(void *arg, int peer, const char *reason) {
    let_go(arg, peer, take(&input, 1));
    let_go(arg, ((side *)arg)->known[take(&input, 1) % KNOWN], take(&input, 1));
    require(strlen(reason) > 0);
}

static void open_side(side *self, uint64_t choice) {
    static char memory[8];
    opal_worker_options options = {
        .size = sizeof options, .flags = choice & 1 ? OPAL_WORKER_SERVER : 0, .id = id_of(self)};
    *self = (side){.known = {0, 1, 2}};
    require(opal_worker_create(context, &options, &self->worker) == OPAL_OK &&
            opal_am_register(self->worker, 1, handle, self) == OPAL_OK &&
            opal_worker_on_peer_gone(self->worker, choice & 2 ? on_gone : NULL, self) == OPAL_OK &&
            opal_region_register(self->worker, memory, sizeof memory, &self->region) == OPAL_OK &&
            opal_region_key(self->region, OPAL_KEY_READ, &self->key) == OPAL_OK);
    self->life = (note)self->worker->self.identity.instance;
    lives++;
}

static void close_side(side *self) {
    close_worker(self->worker, self->requests, self->buffers, self->count);
}

static void start(side *self, int peer, uint64_t kind) {
    if (self->count == REQUESTS)
        return;
    size_t length = take(&input, 1) % 2 ? LONG : sizeof(note);
    void *buffer = self->buffers[self->count] = calloc(length, 1);
    opal_request *request = &self->requests[self->count++];
    memcpy(buffer, &self->life, sizeof(note));
    if (kind == 0)
        opal_isend(self->worker, (opal_envelope){.peer = peer}, buffer, length, request);
    else if (kind == 1)
        opal_irecv(self->worker, (opal_envelope){.peer = peer}, buffer, length, request);
    else if (kind == 2)
        opal_am_send(self->worker, peer, 1 + (int)(take(&input, 1) % 2), buffer, sizeof(note),
                     buffer, length, request);
    else
        opal_get(self->remote, 0, buffer, sizeof(note), 0, request);
}

static void receive_any(side *self) {
    opal_received found;
    note seen;
    if (!opal_probe(self->worker, (opal_envelope){OPAL_ANY_PEER, 0}, 0, &found, NULL) &&
        found.length == sizeof seen &&
        !opal_recv(self->worker, found.envelope, &seen, sizeof seen, NULL))
        check_sender(self, found.envelope.peer, &seen);
}

/* Adding a worker whose id another has would wait. */
static void link_to(side *self, const side *other, bool by_id) {
    int peer = id_of(other);
    const opal__peer *earlier = opal__peer_find(self->worker, peer);
    if (!by_id &&
        !opal_worker_connect(self->worker, opal_worker_address_text(other->worker), &peer))
        hear_of(self, peer);
    else if (by_id && (!earlier || earlier->state == OPAL__GONE))
        introduce(self->worker, other->worker);
}

static void step(void) {
    uint64_t word = take(&input, 1), action = word / SIDES % 16, choice = take(&input, 1);
    side *self = &sides[word % SIDES], *other = &sides[choice % SIDES];
    int peer = self->known[choice % KNOWN];
    opal_snapshot *snapshot;
    if (action < 4) {
        start(self, peer, action);
    } else if (action < 6) {
        link_to(self, other, action == 4);
    } else if (action == 6) {
        let_go(self, peer, choice / KNOWN);
    } else if (action == 7 && lives < 12) {
        close_side(self);
        open_side(self, choice);
    } else if (action == 8) {
        opal_bsend(self->worker, (opal_envelope){.peer = peer}, &self->life, sizeof(note));
    } else if (action == 9) {
        opal_am_decline(self->kept);
        self->kept = NULL;
        opal_worker_flush(self->worker, 0);
    } else if (action == 10 && !self->remote) {
        opal_remote_open(self->worker, &other->key, 0, &self->remote);
    } else if (action == 11 && opal_worker_snapshot(self->worker, &snapshot) == OPAL_OK) {
        opal_snapshot_destroy(snapshot);
    } else if (action == 12 && self->count) {
        opal_request_cancel(&self->requests[choice % self->count]);
        opal_request_test(&self->requests[choice % self->count]);
    } else {
        opal_worker_wake(self->worker); /* so that it checks its descriptors */
        opal_worker_progress(self->worker, 0);
        receive_any(self);
    }
}

static void check_counts(const opal_worker *worker) {
    int live = 0, others = 0, gone = 0;
    OPAL_LIST_EACH (node, &worker->peers.all) {
        const opal__peer *peer = opal__peer_at(node);
        bool counts = !peer->forgotten && !opal__peer_is_self(peer);
        others += counts;
        gone += counts && peer->state == OPAL__GONE;
        live += counts && peer->state != OPAL__GONE && peer->state != OPAL__UNUSED;
    }
    require(live == worker->peers.live && others == worker->peers.others &&
            gone == worker->peers.gone);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    context = context ? context : create_context();
    input = (script){data, data + size};
    lives = 0;
    for (side *self = sides; self < sides + SIDES; self++)
        open_side(self, take(&input, 1));
    while (input.next < input.end) {
        step();
        for (side *self = sides; self < sides + SIDES; self++)
            check_counts(self->worker);
    }
    for (side *self = sides; self < sides + SIDES; self++)
        close_side(self);
    return 0;
}
