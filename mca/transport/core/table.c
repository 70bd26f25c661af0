/* The table of peers: making them, finding them by id, and freeing them. */
#include "mca/transport/core/peer.h"

#include "mca/transport/wire/credit.h"
#include "mca/transport/wire/queue.h"
#include "mca/transport/wire/rendezvous.h"

#include <stdlib.h>

enum { BUCKETS_LEAST_BITS = 3, NUMBERS = INT_MAX - OPAL_PEER_MAX };

static void insert(opal__peers *peers, opal__peer *peer) {
    opal__peer **bucket = opal__peer_bucket(peers, peer->link.peer);
    peer->next_by_id = *bucket;
    *bucket = peer;
}

static void unlink_id(opal__peers *peers, const opal__peer *peer) {
    opal__peer **link = opal__peer_bucket(peers, peer->link.peer);
    while (*link != peer)
        link = &(*link)->next_by_id;
    *link = peer->next_by_id;
}

static bool resize(opal__peers *peers, unsigned bits) {
    opal__peer **buckets = calloc((size_t)1 << bits, sizeof(opal__peer *));
    if (!buckets)
        return false;
    free(peers->buckets);
    peers->buckets = buckets;
    peers->shift = 32 - bits;
    OPAL_LIST_EACH (node, &peers->all)
        insert(peers, opal__peer_at(node));
    return true;
}

opal_status opal__peers_init(opal_worker *worker) {
    worker->peers.others = worker->options.lookup ? worker->options.peers - 1 : 0;
    return resize(&worker->peers, BUCKETS_LEAST_BITS) ? OPAL_OK : OPAL_FAIL_MEMORY();
}

/* Numbers are reused as late as possible. The loop ends, since memory runs out before all numbers
 * are in use. */
static int next_number(opal_worker *worker) {
    int number;
    do
        number = OPAL_PEER_MAX + 1 + (int)(worker->peers.numbered++ % NUMBERS);
    while (opal__peer_find(worker, number));
    return number;
}

opal_status opal__peer_make(opal_worker *worker, int id, opal__peer **made) {
    opal__peers *peers = &worker->peers;
    unsigned bits = 32 - peers->shift;
    if (2 * peers->count >= (size_t)1 << bits && !resize(peers, bits + 1))
        return OPAL_FAIL_MEMORY();
    opal__peer *peer =
        opal__allocate_with_protocols(sizeof *peer, offsetof(opal__peer, protocols), true);
    if (!peer)
        return OPAL_FAIL_MEMORY();
    peer->link = id == OPAL__NEW_NUMBER ? (opal_link){.peer = next_number(worker)}
                                        : (opal_link){.peer = id, .leads = worker->options.id < id};
    peer->worker = worker;
    opal__list *lists[] = {&peer->deferred, &peer->in_scheduled, &peer->in_state,
                           &peer->in_departed};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    opal__succession_init(peer);
    opal__queue_init(peer);
    opal__credit_init(peer);
    opal__rendezvous_init(peer);
    OPAL_EACH_PROTOCOL(peer_init, peer);

    opal__list_append(&peers->all, &peer->in_all);
    insert(peers, peer);
    peers->count++;
    peers->others += !opal__is_rank_or_self(worker, id);
    peers->has_had_others = peers->has_had_others || peers->others;
    *made = peer;
    return OPAL_OK;
}

void opal__peer_renumber(opal__peer *peer) {
    int former = peer->link.peer;
    unlink_id(&peer->worker->peers, peer);
    peer->link.peer = next_number(peer->worker);
    insert(&peer->worker->peers, peer);
    OPAL_EACH_PROTOCOL(peer_renumbered, peer, former);
}

static void release(opal__peer *peer) {
    OPAL_EACH_PROTOCOL(peer_free, peer);
    opal__channels_free(peer);
    opal__map_clear(&peer->wire.rendezvous.by_id, NULL);
    free(peer->dialing.address);
    free(peer->dialing.attempts);
    free(peer->reason);
    free(peer);
}

void opal__peer_free(opal__peer *peer) {
    opal__peers *peers = &peer->worker->peers;
    unlink_id(peers, peer);
    opal__list *nodes[] = {&peer->in_all, &peer->in_scheduled, &peer->in_state, &peer->in_departed,
                           &peer->succession.task.node};
    for (size_t i = 0; i < OPAL_COUNT(nodes); i++)
        opal__list_remove(nodes[i]);
    peers->count--;
    opal__traffic_retire(peer);
    release(peer);
}

void opal__peers_free(opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->peers.all)
        release(opal__peer_at(node));
    opal__map_clear(&worker->peers.by_instance, NULL);
    free(worker->peers.buckets);
}

int opal__peers_recount_added(opal_worker *worker) {
    worker->peers.added = 0;
    OPAL_LIST_EACH (node, &worker->peers.all) {
        const opal__peer *peer = opal__peer_at(node);
        int id = peer->link.peer;
        if (peer->dialing.address && !opal__id_is_number(id) && id >= worker->peers.added)
            worker->peers.added = id + 1;
    }
    return worker->peers.added;
}

/* A server cannot tell a client that it has forgotten from one that it has never had. */
static bool may_be_forgotten(const opal_worker *worker, int id) {
    return opal__id_is_number(id) ? (uint64_t)(id - OPAL_PEER_MAX) <= worker->peers.numbered
                                  : id >= 0 && opal__is_server(worker);
}

opal_status opal__peer_get(opal_worker *worker, int id, opal__peer **peer) {
    if ((*peer = opal__peer_find(worker, id)))
        return OPAL_OK;
    if (opal__is_rank_or_self(worker, id))
        return opal__peer_make(worker, id, peer);
    if (may_be_forgotten(worker, id))
        return opal__peer_explain(worker, id, OPAL_ERR_PEER_GONE);
    if (worker->options.lookup)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "there is no peer %d; the ranks are 0 to %d", id,
                         worker->options.peers - 1);
    return OPAL_FAIL(OPAL_ERR_ARGUMENT, "there is no peer %d; add it with opal_worker_add_peer()",
                     id);
}

opal__peer *opal__peer_of_instance(opal_worker *worker, uint64_t instance, int connection) {
    for (opal__map_node *node = opal__map_find(&worker->peers.by_instance, instance); node;
         node = node->next) {
        opal__peer *peer = OPAL_CONTAINER(node, opal__peer, by_instance);
        if (node->key == instance &&
            (connection == OPAL_ANY_PEER || peer->identity.id == connection))
            return peer;
    }
    return NULL;
}
