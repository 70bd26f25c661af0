#include "mca/transport/core/snapshot.h"

#include "mca/transport/core/link.h"
#include "mca/transport/wait/wait.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct pendings {
    opal_pending *items;
    size_t listed, capacity, count;
} pendings;

struct opal__collector {
    opal_worker *worker;
    size_t most;
    int64_t tick;
    pendings requests, unmatched;
    bool out_of_memory;
};

static void append(opal__collector *collector, pendings *list, const opal_pending *pending) {
    if (list->count++ >= collector->most && !pending->awaited)
        return;
    if (list->listed == list->capacity) {
        size_t capacity = 2 * list->capacity + 16;
        opal_pending *items = realloc(list->items, capacity * sizeof *items);
        if (!items) {
            collector->out_of_memory = true;
            return;
        }
        list->items = items;
        list->capacity = capacity;
    }
    /* Copy field by field into zeroed memory, since the padding is sent to another process too. */
    opal_pending *item = memset(&list->items[list->listed++], 0, sizeof *item);
    item->envelope.peer = pending->envelope.peer;
    item->envelope.tag = pending->envelope.tag;
    item->envelope.channel = pending->envelope.channel;
    item->operation = pending->operation;
    item->stage = pending->stage;
    item->members = pending->members;
    item->awaited = pending->awaited;
    item->has_timeout = pending->has_timeout;
    item->length = pending->length;
    item->age = pending->age;
}

static void note_waits(const opal_worker *worker, const opal__request *request,
                       opal_pending *pending) {
    OPAL_LIST_EACH (node, &worker->idle.waits) {
        const opal__long_wait *listed = opal__long_wait_at(node);
        if (listed->wait->request == request) {
            pending->awaited = true;
            pending->has_timeout |= listed->has_timeout;
        }
    }
}

static int64_t age_of(const opal__collector *collector, const opal__request *request) {
    uint32_t since = (uint32_t)collector->tick;
    if (request->is.dated)
        since = request->since;
    else if (request->is.state == OPAL__HELD)
        since = opal__peer_find(request->worker, request->received.envelope.peer)->wire.held_since;
    return opal__ticks_between(since, collector->tick);
}

void opal__snapshot_add(opal__collector *collector, opal_pending pending,
                        const opal__request *request) {
    if (request) {
        pending.age = age_of(collector, request);
        note_waits(collector->worker, request, &pending);
    }
    append(collector, &collector->requests, &pending);
}

void opal__snapshot_add_request(opal__collector *collector, const opal__request *request) {
    opal_pending pending;
    if (opal__request_describe(request, &pending))
        opal__snapshot_add(collector, pending, request);
}

void opal__snapshot_add_unmatched(opal__collector *collector, opal_operation operation,
                                  opal_envelope envelope, size_t length) {
    append(collector, &collector->unmatched,
           &(opal_pending){.envelope = envelope, .operation = operation, .length = length});
}

static void add_requests(opal__collector *collector, const opal__list *requests) {
    OPAL_LIST_EACH (node, requests)
        opal__snapshot_add_request(collector, opal__request_at(node));
}

static void add_peer(opal__collector *collector, const opal__peer *peer, opal_peer_summary *item) {
    const opal__wire *wire = &peer->wire;
    const opal__rendezvous *own = &wire->rendezvous;
    const opal__list *lists[] = {&own->offered,  &own->cancelling, &own->answered, &own->matched,
                                 &own->fetching, &own->confirming, &wire->held,    &wire->queued};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        add_requests(collector, lists[i]);
    OPAL_LIST_EACH (node, &wire->backlog)
        add_requests(collector, &OPAL_CONTAINER(node, opal__channel, in_backlog)->queued);

    item->peer = peer->link.peer;
    item->state = opal__peer_public_state(peer);
    item->instance = peer->identity.instance;
    if (peer->dialing.chosen)
        snprintf(item->transport, sizeof item->transport, "%s",
                 opal__endpoint_name(peer->dialing.chosen));
    item->messages_sent = peer->messages_sent;
    item->bytes_sent = peer->bytes_sent;
    item->messages_received = peer->messages_received;
    item->bytes_received = peer->bytes_received;
    item->waited = peer->waited;
}

/* Adds the waits that have no request (probes and waits for a signal). Returns the number of all
 * long waits. */
static int add_waits(opal__collector *collector) {
    int count = 0;
    int64_t now = opal__now();
    OPAL_LIST_EACH (node, &collector->worker->idle.waits) {
        opal__long_wait *listed = opal__long_wait_at(node);
        opal__long_wait_account(collector->worker, listed, now);
        count++;
        if (listed->wait->from)
            opal__snapshot_add(collector,
                               (opal_pending){.envelope = *listed->wait->from,
                                              .operation = listed->wait->operation,
                                              .awaited = true,
                                              .has_timeout = listed->has_timeout,
                                              .age = now - listed->began},
                               NULL);
    }
    return count;
}

static int compare_requests(const void *left, const void *right) {
    const opal_pending *a = left, *b = right;
    if (a->awaited != b->awaited)
        return b->awaited - a->awaited;
    return (a->age < b->age) - (a->age > b->age);
}

static int compare_peers(const void *left, const void *right) {
    const opal_peer_summary *a = left, *b = right;
    return (a->peer > b->peer) - (a->peer < b->peer);
}

opal_status opal__snapshot_take(opal_worker *worker, size_t most, opal_snapshot **taken,
                                size_t *listed, size_t *unmatched) {
    opal_snapshot *snapshot = calloc(1, sizeof *snapshot);
    opal_peer_summary *peers = calloc(worker->peers.count, sizeof *peers);
    if (!snapshot || !peers) {
        free(snapshot);
        free(peers);
        return OPAL_FAIL_MEMORY();
    }
    /* This timestamps receives, so it comes first: no start may be later than `collector.tick`. */
    opal__note_activity(worker, opal__tick());
    opal__collector collector = {.worker = worker, .most = most, .tick = opal__tick()};
    opal__traffic_publish(worker);
    snapshot->waiting = add_waits(&collector);
    OPAL_EACH_PROTOCOL(list, worker, &collector);
    OPAL_LIST_EACH (node, &worker->peers.all) {
        const opal__peer *peer = opal__peer_at(node);
        if (!peer->forgotten && !(opal__peer_is_self(peer) && peer->state == OPAL__UNUSED))
            add_peer(&collector, peer, &peers[snapshot->peer_count++]);
    }
    if (collector.requests.listed)
        qsort(collector.requests.items, collector.requests.listed, sizeof(opal_pending),
              compare_requests);
    qsort(peers, snapshot->peer_count, sizeof *peers, compare_peers);

    snapshot->id = worker->options.id;
    snapshot->ranks = worker->options.peers;
    snapshot->flags = worker->options.flags;
    snapshot->instance = worker->self.identity.instance;
    snapshot->idle = opal__ticks_between((uint32_t)worker->progress.active_tick, collector.tick);
    snapshot->request_count = collector.requests.count;
    snapshot->unmatched_count = collector.unmatched.count;
    snapshot->requests = collector.requests.items;
    snapshot->unmatched = collector.unmatched.items;
    snapshot->peers = peers;
    if (collector.out_of_memory) {
        opal_snapshot_destroy(snapshot);
        return OPAL_FAIL_MEMORY();
    }
    *taken = snapshot;
    *listed = collector.requests.listed;
    *unmatched = collector.unmatched.listed;
    return OPAL_OK;
}

opal_status opal_worker_snapshot(opal_worker *worker, opal_snapshot **snapshot) {
    if (!snapshot)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_worker_snapshot needs a place for the snapshot");
    *snapshot = NULL;
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    size_t listed, unmatched;
    return opal__leave(worker,
                       opal__snapshot_take(worker, SIZE_MAX, snapshot, &listed, &unmatched));
}

void opal_snapshot_destroy(opal_snapshot *snapshot) {
    if (!snapshot)
        return;
    free((void *)snapshot->requests);
    free((void *)snapshot->unmatched);
    free((void *)snapshot->peers);
    free(snapshot);
}
