/* Arriving active messages, running their handlers, and receiving or declining long bodies. A long
 * body is one that travels by rendezvous. */
#include "mca/transport/am/am.h"
#include "mca/transport/am/state.h"
#include "mca/transport/core/link.h"
#include "mca/transport/core/snapshot.h"
#include "mca/transport/wait/wait.h"
#include "mca/transport/wire/credit.h"
#include "mca/transport/wire/rendezvous.h"

#include <stdlib.h>

enum { ALIGNMENT = alignof(max_align_t), INBOX_LEAST = 4096, INBOX_KEPT = 1 << 20 /* bytes */ };

/* An arrived message of any kind. It starts in the inbox, and moves to its own allocation if it has
 * to wait or has a long body. The host sees this type only for long bodies. */
struct opal_am_body {
    opal__list node;
    opal__window *window;
    uint64_t offer; /* the offer's id; 0 for a short message */
    size_t length;  /* of the body */
    uint16_t charge, id;
    uint8_t header_length, holders;
    bool used_up; /* its long body has been received or declined */
    /* The header; then, aligned, the body or the offer's key. */
    alignas(ALIGNMENT) unsigned char bytes[];
};

typedef opal_am_body arrival;

_Static_assert(sizeof(arrival) + 2 * (size_t)ALIGNMENT + OPAL_TRANSFER_KEY_SIZE <=
                   OPAL_MESSAGE_COST,
               "a window bounds the memory");

static arrival *arrival_at(opal__list *node) {
    return OPAL_CONTAINER(node, arrival, node);
}

OPAL_INLINE size_t aligned(size_t length) {
    return length + -length % ALIGNMENT;
}

OPAL_INLINE size_t size_for(size_t header_length, size_t length, uint64_t offer) {
    return sizeof(arrival) + aligned(header_length) +
           aligned(offer ? OPAL_TRANSFER_KEY_SIZE : length);
}

OPAL_INLINE size_t size_of(const arrival *message) {
    return size_for(message->header_length, message->length, message->offer);
}

OPAL_INLINE arrival *arrival_in(const opal__am_inbox *inbox, size_t offset) {
    return (arrival *)(void *)(inbox->bytes + offset);
}

OPAL_INLINE opal__am_peer *sender_of(const arrival *message) {
    return message->window->peer->protocols[OPAL__AM_PROTOCOL];
}

/* ---- A message arrives ---- */

static size_t header_length_in(uint64_t header) {
    return (size_t)opal__header_tag(header) >> OPAL_AM_ID_BITS;
}

OPAL_NOINLINE static bool make_room(opal__am_inbox *inbox, size_t size) {
    size_t capacity = inbox->used + inbox->used / 2 + size + INBOX_LEAST;
    unsigned char *bytes = realloc(inbox->bytes, capacity);
    if (bytes)
        *inbox = (opal__am_inbox){bytes, inbox->used, capacity};
    return bytes;
}

/* Copies a message into the inbox. `rest` is the body, or the transfer key if `offer` is not 0. */
OPAL_INLINE bool keep(opal__peer *peer, uint64_t header, const void *prefix, const void *rest,
                      size_t length, uint64_t offer) {
    size_t header_length = header_length_in(header), size = size_for(header_length, length, offer);
    opal__window *window = opal__window_of(peer, header);
    size_t charge = opal__charge(window->size, header_length + (offer ? 0 : length));
    if (OPAL_UNLIKELY(!opal__window_keep(window, charge)))
        return opal__link_break(peer, "more than its window");
    opal__am_inbox *inbox = opal__am_peer_get(peer) ? &opal__am_of(peer->worker)->inbox : NULL;
    if (OPAL_UNLIKELY(!inbox || (size > inbox->capacity - inbox->used && !make_room(inbox, size))))
        return opal__link_out_of_memory(peer);

    arrival *message = arrival_in(inbox, inbox->used);
    inbox->used += size;
    message->window = window;
    message->offer = offer;
    message->length = length;
    message->charge = (uint16_t)charge;
    message->id = (uint16_t)header;
    message->header_length = (uint8_t)header_length;
    opal__copy(message->bytes, prefix, header_length);
    opal__copy(message->bytes + aligned(header_length), rest,
               offer ? OPAL_TRANSFER_KEY_SIZE : length);
    peer->worker->callbacks.others_due = true;
    peer->messages_received++;
    peer->bytes_received += header_length + length;
    return true;
}

bool opal__am_short_arrived(opal__peer *peer, uint64_t header, const void *data, size_t length) {
    size_t prefix = header_length_in(header);
    if (OPAL_UNLIKELY(prefix > OPAL_AM_HEADER_MAX || length - prefix > OPAL_AM_SHORT_MAX))
        return opal__link_break(peer, "a damaged active message");
    return keep(peer, header, data, prefix ? (const char *)data + prefix : data, length - prefix,
                0);
}

bool opal__am_long_arrived(opal__peer *peer, uint64_t header, const void *data, size_t length) {
    opal__offer offer;
    if (!opal__offer_read(peer, data, length, &offer))
        return false;
    if (offer.prefix_length != header_length_in(header) ||
        offer.prefix_length > OPAL_AM_HEADER_MAX || offer.length <= OPAL_AM_SHORT_MAX)
        return opal__link_break(peer, "a damaged active message");
    keep(peer, header, offer.prefix, offer.key, offer.length, offer.id);
    return false; /* stop delivering: the data may follow at once, and the fetch must start first */
}

/* ---- Long bodies ---- */

/* Drops one reference. The host's handle, the running handler and an unsent decline each hold
 * one. */
static void unref(arrival *body) {
    if (--body->holders)
        return;
    opal__window_release(body->window, body->charge);
    opal__list_remove(&body->node);
    free(body);
}

bool opal__am_send_declines(opal__peer *peer, opal__work *work) {
    OPAL_LIST_EACH (node, &OPAL_CONTAINER(work, opal__am_peer, decline)->declined) {
        if (!opal__offer_answer(peer, arrival_at(node)->offer,
                                opal__am_of(peer->worker)->closing ? OPAL_ERR_PEER_GONE
                                                                   : OPAL_DECLINED))
            return false;
        opal__list_leave(node);
        unref(arrival_at(node));
    }
    return true;
}

void opal__am_drop_declines(opal__am_peer *sender) {
    OPAL_LIST_EACH (node, &sender->declined) {
        opal__list_leave(node);
        unref(arrival_at(node));
    }
}

static void decline(arrival *body) {
    opal__peer *peer = body->window->peer;
    opal__am_peer *sender = sender_of(body);
    body->used_up = true;
    if (peer->state == OPAL__GONE) {
        unref(body);
        return;
    }
    opal__list_remove(&body->node);
    opal__list_append(&sender->declined, &body->node);
    opal__peer_defer(peer, &sender->decline);
}

void opal_am_decline(opal_am_body *body) {
    opal_worker *worker = body ? body->window->peer->worker : NULL;
    if (!worker || opal__enter(worker))
        return;
    if (!body->used_up)
        decline(body);
    opal__leave(worker, OPAL_OK);
}

static opal_status receive(arrival *body, opal__request *request) {
    opal__peer *peer = body->window->peer;
    request->received = (opal_received){{peer->link.peer, body->id, 0}, body->length};
    request->is.mode = OPAL__RECEIVES;
    if (body->used_up)
        return OPAL_FAIL(OPAL_ERR_STATE, "the body has been received or declined already");
    if (request->length && !request->data)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the buffer is NULL, and its length %zu",
                         request->length);
    opal__offer_accept(peer, request, body->offer, body->bytes + aligned(body->header_length));
    body->used_up = true;
    unref(body);
    return OPAL_OK;
}

opal_status opal_am_recv(opal_am_body *body, void *buffer, size_t capacity, opal_request *public) {
    opal_request storage;
    opal_request *place = public ? public : &storage;
    if (!body)
        return opal__request_reject(
            place, OPAL_FAIL(OPAL_ERR_ARGUMENT, "only a long body is received, and this is NULL"));
    opal_worker *worker = body->window->peer->worker;
    opal_status status = opal__request_enter_worker(worker, place);
    if (status)
        return status;
    opal__request *request =
        opal__request_begin(worker, place, OPAL__AM_PROTOCOL, buffer, capacity);
    if ((status = receive(body, request)))
        opal__request_refuse(request, status);
    else if (!public)
        status = opal__request_finish(request);
    return opal__leave(worker, status);
}

/* ---- Handlers ---- */

OPAL_INLINE bool has_handler(const opal__am *am, const arrival *message) {
    return message->id < am->handler_count && am->handlers[message->id].run;
}

OPAL_INLINE opal_status handle(opal_worker *worker, opal__am *am, arrival *message) {
    opal__am_handler handler = am->handlers[message->id];
    const unsigned char *body = message->bytes + aligned(message->header_length);
    opal_am_message seen = {.peer = message->window->peer->link.peer,
                            .id = message->id,
                            .header = message->bytes,
                            .header_length = message->header_length,
                            .body = message->offer ? NULL : body,
                            .length = message->length,
                            .long_body = message->offer ? message : NULL};
    am->current = message;
    opal__leave(worker, OPAL_OK);
    opal_status answer = handler.run(handler.arg, &seen);
    opal__reenter(worker);
    am->current = NULL;
    am->handled++;
    return answer;
}

opal__am_peer *opal__am_current_sender(const opal__am *am) {
    return am->current ? sender_of(am->current) : NULL;
}

/* Handles a sender's waiting messages, until one has to keep waiting. */
OPAL_NOINLINE static void run_waiting(opal_worker *worker, opal__am *am, opal__am_peer *sender) {
    while (!opal__list_empty(&sender->waiting)) {
        opal__list *node = sender->waiting.next;
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed message has left the list */
        arrival *message = arrival_at(node);
        if (sender->is_paused)
            return;
        if (!has_handler(am, message)) {
            opal__list_remove(&sender->in_state);
            opal__list_append(&am->unhandled, &sender->in_state);
            opal_log(&worker->framework->base, OPAL_LOG_INFO,
                     "the active messages from rank %d wait until handler %d is registered",
                     sender->peer->link.peer, message->id);
            return;
        }
        opal__list_remove(node);
        opal__list_append(&am->kept, node);
        message->holders = message->offer ? 2 : 1;
        message->used_up = !message->offer;
        if (handle(worker, am, message) != OPAL_PENDING && !message->used_up)
            decline(message);
        unref(message); /* NOLINT(clang-analyzer-unix.Malloc): it had two holders */
    }
}

/* Moves a message from the inbox to its sender's waiting list. Returns whether it is the first in
 * that list. */
static bool set_aside(const arrival *message) {
    opal__am_peer *sender = sender_of(message);
    arrival *block = sender->has_gap ? NULL : malloc(size_of(message));
    if (!block) {
        if (!sender->has_gap)
            opal__link_out_of_memory(sender->peer);
        sender->has_gap = true;
        opal__window_release(message->window, message->charge);
        return false;
    }
    bool is_first = opal__list_empty(&sender->waiting);
    memcpy(block, message, size_of(message));
    opal__list_append(&sender->waiting, &block->node);
    return is_first;
}

/* A handler may poll, and what arrives then goes into the other of two inboxes. */
OPAL_INLINE void run_batch(opal_worker *worker, opal__am *am, opal__am_inbox batch) {
    for (size_t at = 0; at < batch.used;) {
        arrival *message = arrival_in(&batch, at);
        const opal__am_peer *sender = sender_of(message);
        at += size_of(message);
        if (OPAL_UNLIKELY(message->offer || !opal__list_empty(&sender->waiting) ||
                          sender->is_paused || sender->has_gap || !has_handler(am, message))) {
            am->batch_rest = at;
            if (set_aside(message))
                run_waiting(worker, am, sender_of(message));
            continue;
        }
        handle(worker, am, message);
        opal__window_release(message->window, message->charge);
    }
}

OPAL_NOINLINE static void run_due(opal_worker *worker, opal__am *am) {
    opal__list_move(&am->running, &am->due);
    while (!opal__list_empty(&am->running)) {
        opal__am_peer *sender = OPAL_CONTAINER(am->running.next, opal__am_peer, in_state);
        opal__list_leave(&sender->in_state);
        run_waiting(worker, am, sender);
    }
}

void opal__am_run_handlers(opal_worker *worker) {
    opal__am *am = opal__am_of(worker);
    if (!am)
        return;
    opal__am_inbox batch = {am->inbox.bytes, am->inbox.used, am->inbox.capacity};
    am->inbox = (opal__am_inbox){am->batch.bytes, 0, am->batch.capacity};
    am->batch = batch;
    am->batch_rest = 0;
    if (OPAL_UNLIKELY(!opal__list_empty(&am->due)))
        run_due(worker, am);
    run_batch(worker, am, batch);
    am->batch.used = 0;
    if (OPAL_UNLIKELY(batch.capacity > INBOX_KEPT)) {
        free(batch.bytes);
        am->batch = (opal__am_inbox){0};
    }
    if (worker->progress.new_work) /* sends credit and declines */
        opal__run_deferred(worker);
}

/* Cleans up after a handler has thrown an exception. The handler counts as having returned
 * OPAL_OK. */
void opal__am_unwind_handlers(opal_worker *worker) {
    opal__am *am = opal__am_of(worker);
    arrival *message = am ? am->current : NULL;
    if (!message)
        return;
    size_t at = (uintptr_t)message - (uintptr_t)am->batch.bytes;
    bool is_in_batch = at < am->batch.used;
    for (at = is_in_batch ? at + size_of(message) : am->batch_rest; at < am->batch.used;
         at += size_of(arrival_in(&am->batch, at))) {
        opal__am_peer *sender = sender_of(arrival_in(&am->batch, at));
        if (set_aside(arrival_in(&am->batch, at)) && !sender->is_paused)
            opal__am_make_due(sender);
    }
    opal__list_move(&am->due, &am->running);
    if (!sender_of(message)->is_paused)
        opal__am_make_due(sender_of(message));
    am->current = NULL;
    am->handled++;
    if (is_in_batch) {
        opal__window_release(message->window, message->charge);
        return;
    }
    if (!message->used_up)
        decline(message);
    unref(message); /* NOLINT(clang-analyzer-unix.Malloc): it had two holders */
}

/* Messages that are still in the inboxes are dropped when they would have been handled. */
void opal__am_drop_messages(opal__peer *peer) {
    opal__am_peer *sender = peer->protocols[OPAL__AM_PROTOCOL];
    if (!sender)
        return;
    sender->has_gap = true;
    opal__list_leave(&sender->in_state);
    OPAL_LIST_EACH (node, &sender->waiting) {
        arrival_at(node)->holders = 1;
        unref(arrival_at(node));
    }
}

static void list_message(opal__collector *collector, const arrival *message) {
    if (!sender_of(message)->has_gap)
        opal__snapshot_add_unmatched(
            collector, OPAL_OPERATION_AM_SEND,
            (opal_envelope){message->window->peer->link.peer, message->id, 0}, message->length);
}

void opal__am_list_unhandled(opal_worker *worker, opal__collector *collector) {
    const opal__am *am = opal__am_of(worker);
    if (!am)
        return;
    OPAL_LIST_EACH (each, &worker->peers.all) {
        const opal__am_peer *sender = opal__peer_at(each)->protocols[OPAL__AM_PROTOCOL];
        if (sender)
            OPAL_LIST_EACH (node, &sender->waiting)
                list_message(collector, arrival_at(node));
    }
    for (size_t at = 0; at < am->inbox.used; at += size_of(arrival_in(&am->inbox, at)))
        if (!has_handler(am, arrival_in(&am->inbox, at)))
            list_message(collector, arrival_in(&am->inbox, at));
}

static void decline_all(opal__list *messages) {
    OPAL_LIST_EACH (node, messages) {
        if (arrival_at(node)->offer) {
            arrival_at(node)->holders = 1;
            decline(arrival_at(node));
        }
    }
}

void opal__am_decline_all(opal_worker *worker) {
    opal__am *am = opal__am_of(worker);
    for (size_t at = 0; at < am->inbox.used; at += size_of(arrival_in(&am->inbox, at)))
        set_aside(arrival_in(&am->inbox, at));
    am->inbox.used = 0;
    decline_all(&am->kept);
    OPAL_LIST_EACH (node, &worker->peers.all) {
        opal__am_peer *sender = opal__peer_at(node)->protocols[OPAL__AM_PROTOCOL];
        if (sender)
            decline_all(&sender->waiting);
    }
}

static const arrival *oldest_from(const opal__am *am, const opal__am_peer *sender) {
    if (!opal__list_empty(&sender->waiting))
        return arrival_at(sender->waiting.next);
    for (size_t at = 0; at < am->inbox.used; at += size_of(arrival_in(&am->inbox, at)))
        if (sender_of(arrival_in(&am->inbox, at)) == sender)
            return arrival_in(&am->inbox, at);
    return NULL;
}

void opal__am_warn_unhandled(opal__am_peer *sender) {
    const opal_worker *worker = sender->peer->worker;
    const arrival *oldest = oldest_from(opal__am_of(worker), sender);
    if (sender->warned || !oldest || has_handler(opal__am_of(worker), oldest))
        return;
    sender->warned = true;
    opal_log(&worker->framework->base, OPAL_LOG_WARNING,
             "the active messages from rank %d have not been handled, since rank %d has no "
             "handler with the id %d",
             sender->peer->link.peer, worker->options.id, oldest->id);
}
