/* Receives and probes, and matching them with what arrives. */
#include "mca/transport/worker.h"

#include "opal/util/bytes.h"

/* Copies an eager message to its receive, and gives the status that follows. */
OPAL_INLINE opal_status store(void *buffer, size_t capacity, const void *data, size_t length) {
    opal__copy(buffer, data, length < capacity ? length : capacity);
    return length <= capacity ? OPAL_OK : OPAL_ERR_TRUNCATED;
}

/* Has an offer fetched for a receive, whose `received` is set. */
static void accept_offer(opal__peer *peer, opal__request *request, uint64_t id, const void *key) {
    size_t length = request->received.length;
    request->transfer =
        (opal_transfer){.id = id,
                        .data = request->data,
                        .length = length < request->length ? length : request->length};
    memcpy(request->transfer.key, key, OPAL_KEY_SIZE);
    request->is.step = OPAL__UNDER_WAY;
    request->is.outcome = length <= request->length ? OPAL_OK : OPAL_ERR_TRUNCATED;
    if (peer->phase == OPAL__GONE) {
        opal__request_complete(request, peer->failure);
        return;
    }
    request->is.fetched = request->transfer.length == 0;
    opal__list_append(request->is.fetched ? &peer->to_confirm : &peer->to_fetch,
                      &request->place.entry.order);
    opal__peer_chore(peer);
}

void opal_transfer_done(opal_link *link, opal_transfer *transfer, opal_transfer_outcome outcome) {
    opal__peer *peer = (opal__peer *)link;
    opal__request *request = OPAL_CONTAINER(transfer, opal__request, transfer);
    if (outcome != OPAL_TRANSFER_WHOLE)
        request->is.outcome = OPAL_ERR_ARGUMENT;
    request->is.fetched = true;
    opal__list_remove(&request->place.entry.order);
    opal__list_append(&peer->to_confirm, &request->place.entry.order);
    opal__peer_chore(peer);
}

/* Counts a message in, and gives it to the oldest receive that it fits or keeps it. */
OPAL_NOINLINE static bool arrive(opal__peer *peer, uint64_t header, size_t length, uint64_t offer,
                                 const void *bytes) {
    opal_worker *worker = peer->worker;
    opal_envelope envelope = opal__envelope(peer->link.peer, header);
    peer->messages_received++;
    peer->bytes_received += length;
    opal__match_entry *entry = opal__match_pattern(&worker->posted, envelope);
    if (!entry) {
        opal__message_keep(peer, envelope, length, offer, bytes);
        return true;
    }
    opal__match_remove(&worker->posted, entry);
    opal__request *request = opal__request_at(&entry->order);
    request->received = (opal_received){envelope, length};
    if (offer)
        accept_offer(peer, request, offer, bytes);
    else
        opal__request_complete(request, store(request->data, request->length, bytes, length));
    opal__peer_owe(peer, OPAL_MESSAGE_COST + (offer ? 0 : (int64_t)length));
    /* An offer's data may be right behind it, and needs its fetch to have begun. */
    return !offer && !opal__list_empty(&worker->posted.order);
}

OPAL_NOINLINE static bool deliver(opal__peer *peer, uint64_t header, const unsigned char *data,
                                  size_t length) {
    opal__kind kind = opal__kind_of(header);
    if (peer->phase != OPAL__LINKED)
        return false;
    if (kind == OPAL__EAGER)
        return arrive(peer, header, length, 0, data);
    if (kind != OPAL__OFFER)
        return opal__control_receive(peer, header, data, length);
    uint64_t id = length == OPAL_OFFER_SIZE ? opal__get64(data) : 0;
    if (id)
        return arrive(peer, header, (size_t)opal__get64(data + 8), id, data + 16);
    opal__link_break(peer, "a damaged offer");
    return false;
}

bool opal_link_deliver(opal_link *link, uint64_t header, const void *data, size_t length) {
    /* The quick way: a tiny message for the oldest receive, with nothing else to see to. */
    opal__peer *peer = (opal__peer *)link;
    opal__list *posted = &peer->worker->posted.order, *first = posted->next;
    opal__request *request = opal__request_at(first);
    const opal_envelope *key = &request->place.entry.key;
    if (OPAL_UNLIKELY(
            length > OPAL_TINY || first == posted || opal__header(OPAL__EAGER, *key) != header ||
            (key->peer != link->peer && key->peer != OPAL_ANY_PEER) || key->tag == OPAL_ANY_TAG ||
            request->place.entry.indexed || request->is.has_callback || length > request->length ||
            peer->owed + OPAL_MESSAGE_COST + OPAL_TINY >= peer->owed_at ||
            peer->phase != OPAL__LINKED))
        return deliver(peer, header, data, length);

    request->status = OPAL_OK;
    request->received = (opal_received){{link->peer, key->tag, key->channel}, length};
    peer->owed += OPAL_MESSAGE_COST + (int64_t)length;
    peer->messages_received++;
    peer->bytes_received += length;
    opal__list *next = first->next;
    posted->next = next;
    next->prev = posted;
    opal__copy_tiny(request->data, data, length);
    return next != posted;
}

void opal__receives_fail(opal_worker *worker, int peer, opal_status failure) {
    OPAL_LIST_EACH (node, &worker->posted.order) {
        opal__request *request = opal__request_at(node);
        if (request->place.entry.key.peer == peer) {
            opal__match_remove(&worker->posted, &request->place.entry);
            request->received = (opal_received){request->place.entry.key, 0};
            opal__request_complete(request, failure);
            worker->activity++;
        }
    }
}

/* Gives a kept message, which is in no list any more, to a receive. */
static void take(opal_message *message, opal__request *request) {
    request->received = (opal_received){message->place.entry.key, message->length};
    if (message->offer)
        accept_offer(message->peer, request, message->offer, message->bytes);
    else
        request->status =
            store(request->data, request->length, opal__message_bytes(message), message->length);
    opal__message_free(message);
}

static opal_status check_pattern(opal_envelope from, const void *buffer, size_t capacity) {
    from.tag = from.tag == OPAL_ANY_TAG ? 0 : from.tag;
    return opal__check_message(from, buffer, capacity);
}

/* Makes sure that a message from `id` can come and that its end would be noticed. */
static opal_status expect(opal_worker *worker, int id) {
    if (id == OPAL_ANY_PEER)
        return worker->live || opal__peers_remain(worker) ? OPAL_OK
                                                          : opal__peer_failure(worker, id);
    opal__peer *peer;
    opal_status status = opal__peer_use(worker, id, &peer);
    return !status && peer->phase == OPAL__GONE ? opal__peer_failure(worker, id) : status;
}

static const opal_received from_nobody = {{OPAL_NULL_PEER, OPAL_ANY_TAG, 0}, 0};

OPAL_INLINE opal__request *begin(opal_worker *worker, void *buffer, size_t capacity,
                                 opal_request *public) {
    opal__request *request = opal__request_begin(worker, public);
    request->data = buffer;
    request->length = capacity;
    return request;
}

OPAL_INLINE void post(opal_worker *worker, opal__request *request, opal_envelope from) {
    request->is.step = OPAL__POSTED;
    opal__match_add(&worker->posted, &request->place.entry, from);
}

/* Starts any receive, in a request that has been begun. */
static opal_status start(opal_worker *worker, opal_envelope from, opal__request *request) {
    opal_status status = check_pattern(from, request->data, request->length);
    opal__match_entry *entry = status ? NULL : opal__match_take(&worker->unexpected, from);
    if (entry) {
        take(opal__message_at(&entry->order), request);
        return OPAL_OK;
    }
    if (!status && from.peer != OPAL_NULL_PEER && !(status = expect(worker, from.peer))) {
        post(worker, request, from);
        return OPAL_OK;
    }
    request->received = status ? (opal_received){from, 0} : from_nobody;
    request->received.envelope.channel = from.channel;
    request->is.refused = status != OPAL_OK;
    return request->status = status;
}

/* Whether the arguments are good, and a receive that finds no message has only to be posted. */
OPAL_INLINE bool is_plain(const opal_worker *worker, opal_envelope from, const void *buffer,
                          size_t capacity) {
    if (OPAL_UNLIKELY(from.tag < OPAL_ANY_TAG || (unsigned)from.channel > OPAL_CHANNEL_MAX ||
                      (!buffer && capacity)))
        return false;
    const opal__peer *peer = opal__peer_unlocked(worker, from.peer);
    return OPAL_LIKELY(peer) ? peer->phase == OPAL__LINKED
                             : from.peer == OPAL_ANY_PEER && !worker->shared && worker->live;
}

OPAL_NOINLINE static opal_status irecv(opal_worker *worker, opal_envelope from, void *buffer,
                                       size_t capacity, opal_request *public) {
    if (!public)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a non-blocking receive needs a request");
    opal__worker_enter(worker);
    return opal__worker_leave(worker, start(worker, from, begin(worker, buffer, capacity, public)));
}

opal_status opal_irecv(opal_worker *worker, opal_envelope from, void *buffer, size_t capacity,
                       opal_request *public) {
    if (OPAL_UNLIKELY(!is_plain(worker, from, buffer, capacity) || !public ||
                      !opal__list_empty(&worker->unexpected.order)))
        return irecv(worker, from, buffer, capacity, public);
    post(worker, begin(worker, buffer, capacity, public), from);
    return OPAL_OK;
}

/* `message`: the one that it has matched already, or NULL. */
OPAL_NOINLINE static opal_status receive_and_wait(opal_worker *worker, opal_envelope from,
                                                  void *buffer, size_t capacity,
                                                  opal_received *received, opal_message *message) {
    opal_request storage;
    opal__worker_enter(worker);
    opal__request *request = begin(worker, buffer, capacity, &storage);
    opal_status status = OPAL_OK;
    if (message)
        take(message, request);
    else
        status = start(worker, from, request);
    if (!status && request->status != OPAL_OK)
        status = opal__request_wait(request, OPAL_FOREVER);
    if (received)
        *received = request->received;
    return opal__worker_leave(worker, status);
}

opal_status opal_recv(opal_worker *worker, opal_envelope from, void *buffer, size_t capacity,
                      opal_received *received) {
    if (OPAL_UNLIKELY(!is_plain(worker, from, buffer, capacity)))
        return receive_and_wait(worker, from, buffer, capacity, received, NULL);
    opal__match_entry *entry = opal__list_empty(&worker->unexpected.order)
                                   ? NULL
                                   : opal__match_take(&worker->unexpected, from);
    if (!entry) {
        opal_request storage;
        opal__request *request = begin(worker, buffer, capacity, &storage);
        post(worker, request, from);
        opal_status status = opal__request_await(worker, request);
        if (received)
            *received = request->received;
        return opal__worker_leave(worker, status);
    }

    /* A receive that finds its whole message needs no request. */
    opal_message *message = opal__message_at(&entry->order);
    if (message->offer || message->length > capacity)
        return receive_and_wait(worker, from, buffer, capacity, received, message);
    opal__copy(buffer, opal__message_bytes(message), message->length);
    if (received)
        *received = (opal_received){entry->key, message->length};
    opal__message_free(message);
    return opal__worker_leave(worker, OPAL_OK);
}

opal_status opal_irecv_claimed(opal_worker *worker, opal_message *message, void *buffer,
                               size_t capacity, opal_request *public) {
    if (!public)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a non-blocking receive needs a request");
    opal__worker_enter(worker);
    opal__request *request = begin(worker, buffer, capacity, public);
    opal_status status =
        message && message->peer->worker != worker
            ? OPAL_FAIL(OPAL_ERR_ARGUMENT, "another worker has claimed the message")
            : opal__check_message((opal_envelope){0}, buffer, capacity);
    if (!status && message) {
        opal__list_remove(&message->place.entry.order);
        take(message, request);
    } else {
        request->received = from_nobody;
        request->is.refused = status != OPAL_OK;
        request->status = status;
    }
    return opal__worker_leave(worker, status);
}

typedef struct probing {
    opal_worker *worker;
    opal_envelope from;
    opal__match_entry *found;
    opal_status status;
} probing;

static bool probe_ends(void *arg) {
    probing *probe = arg;
    return (probe->found = opal__match_message(&probe->worker->unexpected, probe->from)) ||
           (probe->status = expect(probe->worker, probe->from.peer));
}

opal_status opal_probe(opal_worker *worker, opal_envelope from, int64_t timeout,
                       opal_received *received, opal_message **claimed) {
    opal_received found = from_nobody;
    found.envelope.channel = from.channel;
    if (claimed)
        *claimed = NULL;
    probing probe = {.worker = worker, .from = from, .status = check_pattern(from, NULL, 0)};
    if (probe.status || from.peer == OPAL_NULL_PEER)
        opal__worker_enter(worker);
    else if (opal__worker_watch(worker, probe_ends, &probe, timeout))
        return opal__timed_out("no such message has come");
    if (probe.found) {
        opal_message *message = opal__message_at(&probe.found->order);
        found = (opal_received){probe.found->key, message->length};
        if (claimed) {
            opal__match_remove(&worker->unexpected, probe.found);
            opal__list_append(&worker->claimed, &probe.found->order);
            *claimed = message;
        }
    }
    if (received && !probe.status)
        *received = found;
    return opal__worker_leave(worker, probe.status);
}
