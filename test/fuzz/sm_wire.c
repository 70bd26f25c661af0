/* Fuzzes what a peer can put in an sm link: packets, records, boxes and any shared word, and in
 * them the messages between front ends. Two real workers trade messages, and an input is a script
 * that mixes such forgeries into their traffic. */
#include "components/transport/sm/sm.h"
#include "mca/transport/core/peer.h"
#include "test/fuzz/script.h"

#include <stdlib.h>
#include <sys/socket.h>

enum { REQUESTS = 16, FORGED_MAX = 64 };

typedef struct side {
    opal_worker *worker;
    int peer;
    size_t count;
    opal_request requests[REQUESTS];
    void *buffers[REQUESTS];
} side;

/* Each buffer is a block of its own, so that ASan sees a write past it. */
static void post(side *self, script *from, bool sends) {
    size_t scale = take(from, 1), length = scale * scale * scale / 128;
    opal_envelope envelope = {
        .peer = self->peer, .tag = (int)take(from, 1) % 4, .channel = (int)scale % 2};
    if (self->count == REQUESTS)
        return;
    void *buffer = self->buffers[self->count] = calloc(length + !length, 1);
    opal_request *request = &self->requests[self->count++];
    if (sends)
        opal_isend(self->worker, envelope, buffer, length, request);
    else
        opal_irecv(self->worker, envelope, buffer, length, request);
}

static void forge(sm_link *link, script *from) {
    unsigned char bytes[sizeof(sm_packet) + FORGED_MAX];
    uint64_t way = take(from, 1) % 4, header = take(from, 8);
    size_t length = take(from, 1) % FORGED_MAX;
    take_bytes(from, bytes, length);
    if (way == 0) {
        send(link->socket->watch.fd, bytes, length, MSG_NOSIGNAL);
    } else if (way == 1 && link->segment) {
        size_t at = header % (opal_segment_size(link->segment) - FORGED_MAX);
        memcpy((char *)opal_segment_address(link->segment) + at, bytes, length);
    } else if (way == 2 && link->writes_ring && length <= SM_BOX_SIZE) {
        link->rings.our_box->header = header;
        memcpy(link->rings.our_box->bytes, bytes, length);
        sm_box_publish(&link->rings, header % 8 ? length : SM_BOX_EMPTY);
    } else if (link->writes_ring && sm_ring_fits(&link->rings, length)) {
        memcpy(link->rings.out + SM_RECORD_HEAD, bytes, length);
        sm_ring_publish(&link->rings, SM_MESSAGE + take(from, 1) % 9, header, length);
    }
}

static void step(side sides[2], script *from) {
    uint64_t word = take(from, 1), action = word / 2 % 8;
    side *self = &sides[word % 2];
    const opal__peer *peer = opal__peer_find(self->worker, self->peer);
    if (action < 2)
        post(self, from, action);
    else if (action == 2 && self->count)
        opal_request_cancel(&self->requests[take(from, 1) % self->count]);
    else if (action == 3 && peer->state == OPAL__LINKED)
        forge(peer->link.state, from);
    else if (opal_worker_arm(self->worker) == OPAL_OK || action % 2)
        opal_worker_progress(self->worker, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static opal_context *context;
    context = context ? context : create_context();
    side sides[2] = {{.peer = 1}, {.peer = 0}};
    for (int id = 0; id < 2; id++) {
        opal_worker_options options = {.size = sizeof options, .id = id, .local_ranks = 1000};
        require(opal_worker_create(context, &options, &sides[id].worker) == OPAL_OK);
        sm_endpoint *endpoint = sides[id].worker->endpoints[1].base.state;
        endpoint->segments_made = size % 2 * 1000; /* half the inputs get the smallest rings */
    }
    introduce(sides[0].worker, sides[1].worker);
    introduce(sides[1].worker, sides[0].worker);
    script from = {data, data + size};
    while (from.next < from.end)
        step(sides, &from);
    for (side *self = sides; self < sides + 2; self++)
        close_worker(self->worker, self->requests, self->buffers, self->count);
    return 0;
}
