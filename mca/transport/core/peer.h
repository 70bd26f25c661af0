/* Peers: the table of them, the state of each one's link, and their end.
 *
 * A peer is known by its worker's own id, or by a number above OPAL_PEER_MAX that only this worker
 * uses. Both are called its id here. */
#ifndef OPAL_MCA_TRANSPORT_CORE_PEER_H
#define OPAL_MCA_TRANSPORT_CORE_PEER_H

#include "mca/transport/core/worker.h"
#include "mca/transport/wire/state.h"

typedef enum opal__peer_state {
    OPAL__UNUSED,
    OPAL__LOOKING_UP, /* the host's lookup has not given its address yet */
    OPAL__CONNECTING,
    OPAL__RETRYING, /* the next transport is due: an attempt has failed, or the address has come */
    OPAL__CONNECT_FAILED, /* all have failed, but a connection from the peer may still be waiting */
    OPAL__LINKED,
    OPAL__BROKEN, /* the link has ended, and its requests are yet to fail */
    OPAL__GONE
} opal__peer_state;

/* link.c's account of how the peer is reached. */
typedef struct opal__dialing {
    void *address;
    size_t address_length;
    unsigned tried;               /* bit i: endpoint i */
    const opal__endpoint *chosen; /* the one that links it, or did */
    int epolls;                   /* in OPAL__CONNECT_FAILED */
    int64_t failed_at;            /* the first of them */
    char *attempts;               /* why transports failed to connect, or NULL */
} opal__dialing;

/* succession.c's test of whether a peer still lives. */
typedef struct opal__succession {
    opal__task task;
    opal__work ping;
    int turns;
    bool is_unread; /* the worker before it left messages that the host had not taken */
} opal__succession;

struct opal__peer {
    opal_link link; /* its endpoint is NULL while no transport holds it */
    opal_worker *worker;
    opal__peer_state state;
    uint64_t messages_sent, bytes_sent, messages_received, bytes_received;
    opal__wire wire;
    void *protocols[OPAL_PROTOCOLS_MAX];
    opal__list deferred; /* opal__work */
    opal__list in_scheduled, in_all;
    opal__list in_state; /* in `looking_up`, `connect_failed` or the callbacks that are due */

    opal__peer *next_by_id;
    opal__map_node by_instance;
    int64_t waited; /* as in opal_peer_info */

    opal__identity identity; /* its window is 0 until the peer is known by address or greeting */
    opal__dialing dialing;
    opal_status failure;
    char *reason; /* why it has gone, or NULL */
    bool announced, forgotten;
    int announced_id;      /* it may have got a number since */
    uint64_t restarted_at; /* the worker's `numbered` when it took its id from another; or 0 */
    /* Pointers to it that outlast a call, beside those of its messages. It is not freed until there
     * is none. */
    size_t holds;
    opal__list in_departed;
    opal__succession succession;
};

OPAL_INLINE opal__peer *opal__peer_at(opal__list *in_all) {
    return OPAL_CONTAINER(in_all, opal__peer, in_all);
}

OPAL_INLINE bool opal__id_is_number(int id) {
    return id > OPAL_PEER_MAX;
}

/* What an error calls it. */
OPAL_INLINE const char *opal__id_word(int id) {
    return opal__id_is_number(id) ? "peer" : "rank";
}

/* Whether the worker was told of this id when it was created. */
OPAL_INLINE bool opal__is_rank_or_self(const opal_worker *worker, int id) {
    return id == worker->options.id || (id >= 0 && id < worker->options.peers);
}

/* Every message takes this path, for which opal__map has too many instructions. */
OPAL_INLINE opal__peer **opal__peer_bucket(const opal__peers *peers, int id) {
    return &peers->buckets[(uint32_t)id * 0x9e3779b9U >> peers->shift];
}

/* The peer with that id if it has been needed before; any id may be asked for. */
OPAL_INLINE opal__peer *opal__peer_find(const opal_worker *worker, int id) {
    opal__peer *peer = *opal__peer_bucket(&worker->peers, id);
    while (OPAL_LIKELY(peer) && OPAL_UNLIKELY(peer->link.peer != id))
        peer = peer->next_by_id;
    return peer;
}

/* The same for a call that has not entered the worker: NULL for every id if it must. */
OPAL_INLINE opal__peer *opal__peer_find_owned(const opal_worker *worker, int id) {
    return opal__is_owner(worker) ? opal__peer_find(worker, id) : NULL;
}

OPAL_INLINE opal_peer_state opal__peer_public_state(const opal__peer *peer) {
    return peer->state == OPAL__UNUSED   ? OPAL_PEER_UNUSED
           : peer->state < OPAL__LINKED  ? OPAL_PEER_CONNECTING
           : peer->state == OPAL__LINKED ? OPAL_PEER_LINKED
                                         : OPAL_PEER_GONE;
}

OPAL_INLINE bool opal__peer_is_self(const opal__peer *peer) {
    return peer->link.peer == peer->worker->options.id;
}

OPAL_INLINE const opal_transport_ops *opal__peer_ops(const opal__peer *peer) {
    return peer->dialing.chosen->ops;
}

OPAL_INLINE const char *opal__peer_reason(const opal__peer *peer) {
    return peer->reason ? peer->reason : "out of memory";
}

/* Has the peer's link, deferred work and send queue seen to before the current call returns. */
OPAL_INLINE void opal__peer_schedule(opal__peer *peer) {
    opal__progress *progress = &peer->worker->progress;
    progress->new_work = true;
    if (opal__list_empty(&peer->in_scheduled))
        opal__list_append(&progress->scheduled, &peer->in_scheduled);
}

OPAL_INLINE void opal__peer_defer(opal__peer *peer, opal__work *work) {
    if (opal__list_empty(&work->node))
        opal__list_append(&peer->deferred, &work->node);
    opal__peer_schedule(peer);
}

/* ---- table.c ---- */

opal_status opal__peers_init(opal_worker *worker);
void opal__peers_free(opal_worker *worker);

enum { OPAL__NEW_NUMBER = -1 };

/* Makes the peer with an id that none has, or with OPAL__NEW_NUMBER. */
opal_status opal__peer_make(opal_worker *worker, int id, opal__peer **made);

/* The peer with that id, made if the worker knows of it. */
opal_status opal__peer_get(opal_worker *worker, int id, opal__peer **peer);

/* A peer with a number that has not gone and is that worker, or NULL. Unless it is OPAL_ANY_PEER,
 * `connection` is the id in its greeting. */
opal__peer *opal__peer_of_instance(opal_worker *worker, uint64_t instance, int connection);

/* Lowers `added` after some of those peers have been forgotten, and returns it. */
int opal__peers_recount_added(opal_worker *worker);

/* For one that has gone. */
void opal__peer_renumber(opal__peer *peer);
void opal__peer_free(opal__peer *peer);

/* ---- peer.c ---- */

/* The peer that has sent this in a greeting, made if need be. OPAL_AGAIN: ask again later. */
opal_status opal__peer_meet(opal_worker *worker, const opal__identity *identity, opal__peer **met);

/* Reads a peer's address, looking it up if need be. OPAL_PENDING: ask again later. */
opal_status opal__peer_address(opal__peer *peer, opal__address *address);

/* ---- succession.c ---- */

void opal__succession_init(opal__peer *peer);

/* Free a peer's id for a new worker, or fail. The first is for a call up, and may answer
 * OPAL_AGAIN. The second is for the host's call, and waits. */
opal_status opal__succession_try(opal_worker *worker, int id);
opal_status opal__succession_await(opal_worker *worker, int id);

/* ---- departure.c ---- */

/* Completes every request that names a peer with no link. */
void opal__peer_fail_requests(opal__peer *peer, opal_status failure);

/* Gives up a peer for good, for the cause in its `reason`. */
void opal__peer_fail(opal__peer *peer, opal_status failure);

/* The same for a peer that may live, unless it has gone already. Neither may run in a call up. */
void opal__peer_disconnect(opal__peer *peer, const char *why);
void opal__peer_forget(opal__peer *peer);

/* Disconnects a peer that holds up an interrupted call. */
void opal__peer_abandon(opal_worker *worker, int id);

/* Has a peer that has gone freed, some time after it is no longer in use. */
void opal__peer_depart(opal__peer *peer);

/* Frees those among the oldest `turns` of them that are due. It runs as a task or in an epoll,
 * across which no caller holds a peer that has gone. */
void opal__departed_sweep(opal__peers *peers, size_t turns);
void opal__departed_sweep_new(opal__task *task);

/* Sets the error for a request that names that id, or OPAL_ANY_PEER, and has failed with a status
 * from opal__peer_fail_requests() or `no_sender`. Returns that status. */
opal_status opal__peer_explain(const opal_worker *worker, int id, opal_status failure);

/* ---- expect.c ---- */

/* Makes sure that a message from that id, or from OPAL_ANY_PEER, can come, and that its sender's
 * end would be noticed. Otherwise sets the error. */
opal_status opal__peer_expect_slowly(opal_worker *worker, int id);

OPAL_INLINE opal_status opal__peer_expect(opal_worker *worker, int id) {
    const opal__peer *peer = opal__peer_find(worker, id);
    return OPAL_LIKELY(peer && peer->state == OPAL__LINKED) ? OPAL_OK
                                                            : opal__peer_expect_slowly(worker, id);
}

/* Before a call of the host's that waits for a message from that id. If it would fail for lack of
 * a sender, this lets in the workers that have connected meanwhile. It may poll. */
void opal__peers_admit_slowly(opal_worker *worker, int id);

OPAL_INLINE void opal__peers_admit_waiting(opal_worker *worker, int id) {
    if (OPAL_UNLIKELY(worker->peers.gone || opal__is_server(worker)))
        opal__peers_admit_slowly(worker, id);
}

/* The deferred work for `check_wildcards`. */
void opal__peers_check_wildcards(opal_worker *worker);

/* The last live peer may have been lost. */
void opal__peers_recheck(opal_worker *worker);

#endif
