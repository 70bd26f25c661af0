/* The owner's side of an access that it serves. A short put and an atomic take effect on arrival,
 * and a get when its reply leaves. */
#include "mca/transport/core/link.h"
#include "mca/transport/rma/rma.h"
#include "mca/transport/rma/state.h"
#include "mca/transport/wire/credit.h"
#include "mca/transport/wire/pieces.h"

#include <stdlib.h>

typedef struct ask {
    opal__list node; /* in its peer's `asks` or `moving` */
    opal__window *window;
    size_t charge;
    uint64_t id;
    opal__grant grant;
    opal__access access;
    opal_status status;
    uint64_t before;         /* an atomic's result */
    uint64_t refused;        /* the id of an offer that is yet to be declined, or 0 */
    opal_region *region;     /* set while the ask is in `moving` */
    unsigned char prefix[8]; /* the prefix of a get's reply */
    opal__request request;   /* the rendezvous that moves the data */
} ask;

static ask *ask_at(opal__list *node) {
    return OPAL_CONTAINER(node, ask, node);
}

static void drop(ask *self) {
    opal__rma_of(self->window->peer->worker)->unreplied--;
    opal__window_release(self->window, self->charge);
    opal__list_remove(&self->node);
    free(self);
}

void opal__asks_drop(opal__rma_peer *own) {
    OPAL_LIST_EACH (node, &own->asks)
        drop(ask_at(node));
}

static void reply_soon(ask *self) {
    opal__peer *peer = self->window->peer;
    opal__list_remove(&self->node);
    opal__list_append(&opal__rma_peer_of(peer)->asks, &self->node);
    opal__peer_defer(peer, &opal__rma_peer_of(peer)->reply);
}

/* Returns the region if the access is allowed. Otherwise stores the reason in the ask's `status`
 * and returns NULL. */
static opal_region *admit(ask *self) {
    const opal__access *access = &self->access;
    opal_region *region = opal__region_granted(self->window->peer->worker, &self->grant);
    if (!region)
        self->status = OPAL_ERR_NOT_FOUND;
    else if (access->kind != OPAL__OPEN &&
             (opal__access_rights(access->kind) & ~self->grant.rights ||
              !opal__access_fits(access, region->size) ||
              !opal__access_is_aligned(access, (uintptr_t)region->address)))
        self->status = OPAL_ERR_PERMISSION;
    return self->status ? NULL : region;
}

/* ---- Long data ---- */

static void on_moved(opal_request *request, void *arg) {
    ask *self = arg;
    self->region->moving--;
    self->status = request->status ? OPAL_ERR_ARGUMENT : OPAL_OK;
    if (self->access.kind == OPAL__PUT && self->access.flags & OPAL_RMA_SIGNAL && !self->status)
        opal__region_signal(self->region);
    if (self->access.kind == OPAL__PUT && self->window->peer->link.endpoint)
        reply_soon(self);
    else
        drop(self);
}

static opal__request *begin_moving(ask *self, opal_region *region) {
    opal__request *request =
        opal__request_begin(region->worker, (opal_request *)&self->request, OPAL__RMA_PROTOCOL,
                            region->address + self->access.offset, self->access.length);
    request->received = (opal_received){{self->window->peer->link.peer, 0, OPAL_REPLY_CHANNEL},
                                        self->access.length};
    request->is.notify = OPAL__NOTIFY_OWNER;
    request->done = on_moved;
    request->arg = self;
    return request;
}

static void hold(ask *self, opal_region *region) {
    self->region = region;
    region->moving++;
    opal__list_remove(&self->node);
    opal__list_append(&opal__rma_peer_of(self->window->peer)->moving, &self->node);
}

int opal__asks_mover(const opal_region *region) {
    OPAL_LIST_EACH (each, &region->worker->peers.all) {
        opal__rma_peer *own = opal__rma_peer_of(opal__peer_at(each));
        if (own)
            OPAL_LIST_EACH (node, &own->moving)
                if (ask_at(node)->region == region)
                    return own->peer->link.peer;
    }
    return -1;
}

/* ---- An ask arrives ---- */

/* Parses and allocates an incoming ask. `length` is the length of its data, of which `eager` bytes
 * came with it. On failure, ends the link and returns NULL. */
static ask *take(opal__peer *peer, uint64_t header, const void *prefix, size_t length,
                 size_t eager) {
    ask *self = opal__rma_peer_get(peer) ? malloc(sizeof *self) : NULL;
    if (!self) {
        opal__link_out_of_memory(peer);
        return NULL;
    }
    self->window = opal__window_of(peer, header);
    self->charge = opal__charge(self->window->size, OPAL_ASK_SIZE + eager);
    self->status = OPAL_OK;
    self->before = self->refused = 0;
    opal__list_init(&self->node);
    bool sound =
        opal__ask_read(prefix, opal__header_tag(header), &self->id, &self->grant, &self->access) &&
        length == (self->access.kind == OPAL__PUT ? self->access.length : 0);
    if (!sound || !opal__window_keep(self->window, self->charge)) {
        opal__link_break(peer, sound ? "more than its window" : "a damaged access");
        free(self);
        return NULL;
    }
    opal__rma_of(peer->worker)->unreplied++;
    peer->messages_received++;
    peer->bytes_received += OPAL_ASK_SIZE + length;
    return self;
}

bool opal__rma_eager_arrived(opal__peer *peer, uint64_t header, const void *data, size_t length) {
    if (length < OPAL_ASK_SIZE)
        return opal__link_break(peer, "a damaged access");
    length -= OPAL_ASK_SIZE;
    ask *self = take(peer, header, data, length, length);
    if (!self)
        return false;
    const opal__access *access = &self->access;
    bool writes = access->kind == OPAL__PUT || access->kind == OPAL__ATOMIC;
    opal_region *region = writes ? admit(self) : NULL;
    if (region && access->kind == OPAL__ATOMIC)
        self->before = opal__access_update(access, region->address + access->offset);
    else if (region && length)
        opal__copy(region->address + access->offset, (const char *)data + OPAL_ASK_SIZE, length);
    if (region && access->flags & OPAL_RMA_SIGNAL)
        opal__region_signal(region);
    reply_soon(self);
    return true;
}

bool opal__rma_offer_arrived(opal__peer *peer, uint64_t header, const void *data, size_t length) {
    opal__offer offer;
    if (!opal__offer_read(peer, data, length, &offer))
        return false;
    if (opal__header_envelope(0, header).channel == OPAL_REPLY_CHANNEL)
        return opal__origin_offer_arrived(peer, &offer);
    if (offer.prefix_length != OPAL_ASK_SIZE || offer.length == 0)
        return opal__link_break(peer, "a damaged access");
    ask *self = take(peer, header, offer.prefix, offer.length, 0);
    opal_region *region = self ? admit(self) : NULL;
    if (region) {
        hold(self, region);
        opal__offer_accept(peer, begin_moving(self, region), offer.id, offer.key);
    } else if (self) {
        self->refused = offer.id;
        reply_soon(self);
    }
    return false; /* stop delivering: the data may follow at once, and the fetch must start first */
}

/* ---- Replies ---- */

/* Writes the ask's id into the first 8 bytes of `head`, and sends `start` bytes of `head` followed
 * by `rest`. Returns the transport's result. */
static opal_status send_reply(const ask *self, unsigned char *head, size_t start, opal_piece rest,
                              unsigned flags) {
    opal__put64(head, self->id);
    const opal_piece pieces[] = {{head, start}, rest};
    return opal__pieces_send(
        self->window->peer,
        opal__header(OPAL__RMA_REPLY, (opal_envelope){.tag = (int)self->status}), pieces, 2,
        start + rest.length, flags);
}

static opal_status reply_plainly(const ask *self, unsigned flags) {
    unsigned char head[16];
    bool has_value = self->access.kind == OPAL__ATOMIC && !self->status;
    opal__put64(head + 8, self->before);
    return send_reply(self, head, has_value ? 16 : 8, (opal_piece){0}, flags);
}

static opal_status reply_to_open(ask *self, opal_region *region, unsigned flags) {
    opal__peer *peer = self->window->peer;
    unsigned char head[8 + OPAL_OPENED_SIZE];
    opal__put64(head + 8, region->size);
    opal__put64(head + 16, (uintptr_t)region->address % sizeof(uint64_t));
    const opal_exposure *exposure = opal__lease_expose(region, peer, self->grant.rights);
    bool leased = exposure && opal__lease_grant(region, peer, self->id);
    opal_status answer = send_reply(
        self, head, sizeof head,
        leased ? (opal_piece){(void *)exposure->key, exposure->key_length} : (opal_piece){0},
        flags);
    if (leased && answer == OPAL_AGAIN)
        opal__lease_released(opal__rma_peer_of(peer), self->id);
    return answer;
}

static bool is_long(const ask *self) {
    size_t length = self->access.length + 8;
    return length > OPAL_SEND_LEAST && length > self->window->peer->wire.eager_limit;
}

static bool offer_data(ask *self, opal_region *region, unsigned flags) {
    opal__peer *peer = self->window->peer;
    opal__request *request = begin_moving(self, region);
    opal__put64(self->prefix, self->id);
    request->block = self->prefix;
    request->is.prefix = sizeof self->prefix;
    if (!opal__note_sent(peer, opal__offer_send(peer, request, 0, flags)))
        return false;
    hold(self, region);
    return true;
}

static opal_status reply_to_get(ask *self, const opal_region *region, unsigned flags) {
    size_t length = self->access.length;
    opal_piece data = {length ? region->address + self->access.offset : NULL, length};
    opal_status answer = send_reply(self, self->prefix, sizeof self->prefix, data, flags);
    if (answer != OPAL_ERR_ARGUMENT)
        return answer;
    self->status = answer;
    return reply_plainly(self, flags);
}

/* Replies to one ask. Returns false if the transport has no room. */
static bool reply(opal__peer *peer, ask *self, unsigned flags) {
    if (self->refused && !opal__offer_answer(peer, self->refused, OPAL_DECLINED))
        return false;
    self->refused = 0;
    opal__access_kind kind = self->access.kind;
    opal_region *region = kind == OPAL__GET || kind == OPAL__OPEN ? admit(self) : NULL;
    if (region && kind == OPAL__GET && is_long(self))
        return offer_data(self, region, flags);
    if (!opal__note_sent(peer, !region             ? reply_plainly(self, flags)
                               : kind == OPAL__GET ? reply_to_get(self, region, flags)
                                                   : reply_to_open(self, region, flags)))
        return false;
    drop(self);
    return true;
}

bool opal__asks_reply(opal__peer *peer, opal__work *work) {
    opal__list *asks = &OPAL_CONTAINER(work, opal__rma_peer, reply)->asks;
    OPAL_LIST_EACH (node, asks)
        if (!reply(peer, ask_at(node), node->next == asks ? 0 : OPAL_SEND_MAY_HOLD))
            return false;
    return true;
}
