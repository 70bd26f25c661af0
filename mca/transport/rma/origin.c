/* The calling side of an access that the owner serves, or that a transport performs. */
#include "mca/transport/core/link.h"
#include "mca/transport/core/snapshot.h"
#include "mca/transport/rma/rma.h"
#include "mca/transport/rma/state.h"
#include "mca/transport/wire/queue.h"

#include <stdlib.h>

/* The events that an access still waits for. It ends when none is left. */
enum { SEND = 1 << 0, REPLY = 1 << 1, FETCH = 1 << 2, TRANSPORT = 1 << 3 };

typedef struct pending {
    opal__list in_peer, in_remote;
    opal__map_node by_id; /* in a map only while it waits for its REPLY */
    opal_remote *remote;
    opal__request *request; /* the caller's, or NULL */
    opal__access access;
    unsigned awaited;
    bool only_signals;  /* a transport has done the put, so the ask carries only its signal */
    opal_status status; /* the first failure */
    uint32_t since;     /* its start time, as in a request */
    unsigned char ask[OPAL_ASK_SIZE];
    opal__request send;
    union {
        opal__request fetch; /* receives the data of a long get */
        opal_transfer transfer;
    };
} pending;

/* The body of the caller's request. */
typedef struct __attribute__((may_alias)) caller_body {
    opal__list node;
    pending *access;
} caller_body;

static void finish(pending *self) {
    opal_remote *remote = self->remote;
    if (self->access.flags & OPAL_RMA_UNTIL_FLUSH) {
        remote->failure = remote->failure ? remote->failure : self->status;
        remote->unflushed--;
        opal__rma_of(remote->worker)->unflushed--;
    }
    if (self->request)
        opal__request_complete(self->request, self->status);
    remote->stale |= self->status == OPAL_ERR_NOT_FOUND;
    opal__list_remove(&self->in_remote);
    remote->worker->progress.activity++;
    opal__list_remove(&self->in_peer);
    free(self);
    opal__remote_free_if_unused(remote);
}

/* Marks `events` as having happened, or as never going to. Finishes the access if no event is
 * left. */
static void settle(pending *self, unsigned events, opal_status status) {
    opal_remote *remote = self->remote;
    events &= self->awaited;
    if (events & REPLY)
        opal__map_remove(&opal__rma_peer_of(remote->peer)->awaiting, &self->by_id);
    if (events & TRANSPORT && --remote->lease.moving == 0 && remote->lease.ending)
        opal__lease_end(remote);
    self->status = self->status || !events ? self->status : status;
    if (!(self->awaited &= ~events))
        finish(self);
}

static opal__request *begin_inner(pending *self, opal__request *request, opal_done_fn *done,
                                  size_t length) {
    opal__request_begin(self->remote->worker, (opal_request *)request, OPAL__RMA_PROTOCOL,
                        self->access.buffer, length);
    request->received = (opal_received){{self->remote->info.peer, 0, OPAL_ASK_CHANNEL}, length};
    request->is.notify = OPAL__NOTIFY_OWNER;
    request->done = done;
    request->arg = self;
    return request;
}

/* An ask that was never sent gets no reply. A declined offer is not an error here, since the reply
 * gives the reason. */
static void on_sent(opal_request *public, void *arg) {
    const opal__request *send = (opal__request *)public;
    bool lost = send->status && !send->is.decided;
    settle(arg, SEND | (lost ? REPLY : 0), send->status == OPAL_DECLINED ? OPAL_OK : send->status);
}

/* This only queues the ask, since it may run in an upcall. */
static void send_ask(pending *self) {
    opal_remote *remote = self->remote;
    uint64_t id = self->by_id.key;
    size_t length = self->access.kind == OPAL__PUT ? self->access.length : 0;
    opal__request *send = begin_inner(self, &self->send, on_sent, length);
    send->received.envelope.tag = opal__ask_write(self->ask, id, &remote->grant, &self->access);
    send->block = self->ask;
    send->is.prefix = sizeof self->ask;
    send->is.mode =
        length <= OPAL_SEND_LEAST - OPAL_ASK_SIZE ? OPAL__ALWAYS_EAGER : OPAL__EAGER_IF_SHORT;
    self->awaited |= SEND | REPLY;
    opal__map_add(&opal__rma_peer_of(remote->peer)->awaiting, &self->by_id, id);
    opal__queue_place(remote->peer, send, OPAL_AGAIN);
}

opal_status opal__origin_start(opal_remote *remote, const opal__access *access,
                               opal__request *request) {
    opal__rma_peer *own = opal__rma_peer_get(remote->peer);
    pending *self = own ? malloc(sizeof *self) : NULL;
    if (!self)
        return OPAL_FAIL_MEMORY();
    self->remote = remote;
    self->request = request;
    self->access = *access;
    self->awaited = 0;
    self->only_signals = false;
    self->status = OPAL_OK;
    self->since = (uint32_t)remote->worker->progress.tick;
    opal__list_append(&own->accesses, &self->in_peer);
    opal__list_append(&remote->pending, &self->in_remote);
    self->by_id.key = ++opal__rma_of(remote->worker)->last_id;
    if (request) {
        request->is.state = OPAL__PROTOCOL_STATES;
        opal__request_date(request);
        ((caller_body *)request->body)->access = self;
    } else {
        remote->unflushed++;
        opal__rma_of(remote->worker)->unflushed++;
    }

    if (!remote->lease.mapping || !access->length || access->kind == OPAL__ATOMIC) {
        send_ask(self);
        return OPAL_OK;
    }
    self->awaited = TRANSPORT;
    self->transfer = (opal_transfer){.data = access->buffer, .length = access->length};
    remote->lease.moving++;
    opal__peer_ops(remote->peer)
        ->access(&remote->peer->link, remote->lease.mapping, access->offset,
                 access->kind == OPAL__PUT, &self->transfer);
    return OPAL_OK;
}

uint64_t opal__origin_oldest(const opal_remote *remote) {
    return opal__list_empty(&remote->pending)
               ? UINT64_MAX
               : OPAL_CONTAINER(remote->pending.next, pending, in_remote)->by_id.key;
}

void opal__origin_abandon(opal__request *request) {
    ((caller_body *)request->body)->access->request = NULL;
    opal__request_complete(request, OPAL_ERR_CANCELLED);
}

void opal__origin_list(const opal__rma_peer *own, opal__collector *collector) {
    OPAL_LIST_EACH (node, &own->accesses) {
        const pending *self = OPAL_CONTAINER(node, pending, in_peer);
        opal__snapshot_add(collector,
                           (opal_pending){.envelope.peer = own->peer->link.peer,
                                          .operation = OPAL_OPERATION_PUT + self->access.kind,
                                          .stage = OPAL_STAGE_MOVING,
                                          .length = self->access.length,
                                          .age = opal__ticks_between(self->since, opal__tick())},
                           self->request);
    }
}

/* An access can be cancelled only while its ask is queued. If the ask carries only a signal, the
 * put has already taken effect and cannot be cancelled. */
void opal__origin_cancel(opal__request *request) {
    pending *self = ((caller_body *)request->body)->access;
    if (self->awaited & SEND && self->send.is.state == OPAL__QUEUED && !self->only_signals)
        opal__queue_cancel(&self->send);
}

/* Fails the accesses to a peer whose link has ended. wire/ fails their internal send and fetch
 * requests. */
void opal__origin_fail(opal__rma_peer *own, opal_status failure) {
    OPAL_LIST_EACH (node, &own->accesses)
        settle(OPAL_CONTAINER(node, pending, in_peer), REPLY | TRANSPORT, failure);
}

/* When a transport has done a put with OPAL_RMA_SIGNAL, the signal follows as an empty put. */
void opal_access_done(opal_link *link, opal_transfer *transfer) {
    (void)link;
    pending *self = OPAL_CONTAINER(transfer, pending, transfer);
    if (self->access.flags & OPAL_RMA_SIGNAL) {
        self->only_signals = true;
        self->access.length = 0;
        send_ask(self);
    }
    settle(self, TRANSPORT, OPAL_OK);
}

/* ---- Replies ---- */

static pending *find(const opal__peer *peer, const void *id) {
    opal__rma_peer *own = opal__rma_peer_of(peer);
    opal__map_node *node = own ? opal__map_find(&own->awaiting, opal__get64(id)) : NULL;
    return node ? OPAL_CONTAINER(node, pending, by_id) : NULL;
}

static bool take_opened(pending *self, const unsigned char *bytes, size_t length) {
    opal_remote *remote = self->remote;
    if (length < OPAL_OPENED_SIZE || length - OPAL_OPENED_SIZE > OPAL_EXPOSURE_KEY_MAX)
        return false;
    remote->info.size = (size_t)opal__get64(bytes);
    remote->address = opal__get64(bytes + 8);
    length -= OPAL_OPENED_SIZE;
    if (length && (remote->exposure.data = malloc(length))) {
        memcpy(remote->exposure.data, bytes + OPAL_OPENED_SIZE, length);
        remote->exposure.length = length;
    }
    if (length)
        opal__lease_hold(remote, self->by_id.key);
    return true;
}

/* Stores a reply's data. Returns false if it is not what was asked for. */
static bool take_result(pending *self, const unsigned char *bytes, size_t length) {
    const opal__access *access = &self->access;
    if (access->kind == OPAL__OPEN)
        return take_opened(self, bytes, length);
    if (length != (access->kind == OPAL__GET ? access->length : access->kind == OPAL__PUT ? 0 : 8))
        return false;
    if (access->kind == OPAL__GET)
        opal__copy(access->buffer, bytes, length);
    else if (access->kind == OPAL__ATOMIC && access->buffer)
        *(uint64_t *)access->buffer = opal__get64(bytes);
    return true;
}

bool opal__rma_reply_arrived(opal__peer *peer, uint64_t header, const void *data, size_t length) {
    pending *self = length >= 8 ? find(peer, data) : NULL;
    int status = opal__header_tag(header);
    bool refused = status == OPAL_ERR_NOT_FOUND || status == OPAL_ERR_PERMISSION ||
                   status == OPAL_ERR_ARGUMENT;
    if (!self ||
        (status ? !refused : !take_result(self, (const unsigned char *)data + 8, length - 8)))
        return opal__link_break(peer, "a damaged reply to an access");
    /* The reply proves that a held ask was sent. */
    if (self->awaited & SEND && self->send.is.state == OPAL__HELD)
        self->send.is.decided = true;
    /* If only the signal was refused, the put has still taken effect, so report success. */
    settle(self, REPLY, self->only_signals ? OPAL_OK : (opal_status)status);
    return true;
}

static void on_fetched(opal_request *fetch, void *arg) {
    settle(arg, FETCH, fetch->status == OPAL_ERR_DAMAGED ? OPAL_ERR_ARGUMENT : fetch->status);
}

bool opal__origin_offer_arrived(opal__peer *peer, const opal__offer *offer) {
    pending *self = offer->prefix_length == 8 ? find(peer, offer->prefix) : NULL;
    if (!self || self->access.kind != OPAL__GET || offer->length != self->access.length)
        return opal__link_break(peer, "a damaged reply to an access");
    self->awaited |= FETCH;
    opal__offer_accept(peer, begin_inner(self, &self->fetch, on_fetched, offer->length), offer->id,
                       offer->key);
    settle(self, REPLY, OPAL_OK);
    return false; /* stop delivering: the data may follow at once, and the fetch must start first */
}
