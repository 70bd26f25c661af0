/* Peers: their table, the state of each peer's link, and what happens when a peer goes.
 *
 * A peer is identified by its worker's own id, or by a "number": a value above OPAL_PEER_MAX that
 * this worker assigns and that means nothing to others. "Id" covers both here. A peer has "gone"
 * once it has exited, died, been disconnected or proved unreachable. */
#ifndef OPAL_MCA_TRANSPORT_CORE_PEER_H
#define OPAL_MCA_TRANSPORT_CORE_PEER_H

#include "mca/transport/core/worker.h"
#include "mca/transport/wire/state.h"

typedef enum opal__peer_state {
    OPAL__UNUSED,
    OPAL__LOOKING_UP, /* the host's lookup has not returned its address yet */
    OPAL__CONNECTING,
    OPAL__RETRYING,       /* try the next transport: an attempt failed, or the address arrived */
    OPAL__CONNECT_FAILED, /* every transport failed, but the peer may have connected to us */
    OPAL__LINKED,
    OPAL__BROKEN, /* the link has ended, but its requests have not been failed yet */
    OPAL__GONE
} opal__peer_state;

/* The state of link.c's attempts to connect to the peer. */
typedef struct opal__dialing {
    void *address;
    size_t address_length;
    unsigned tried;               /* bit i is set once endpoint i has been tried */
    const opal__endpoint *chosen; /* the endpoint that links the peer, or last did */
    int epolls;                   /* how many epolls have run in OPAL__CONNECT_FAILED */
    int64_t failed_at;            /* the time of the first of those epolls */
    char *attempts;               /* why transports failed to connect, or NULL */
} opal__dialing;

/* The liveness test that succession.c runs when a new worker claims this peer's id. */
typedef struct opal__succession {
    opal__task task;
    opal__work ping;
    int steps;
    bool is_unread; /* the id's previous worker left messages that the host had not received */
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
    opal__list in_state; /* in `looking_up`, `connect_failed` or a list of due callbacks */

    opal__peer *next_by_id;
    opal__map_node by_instance;
    int64_t waited; /* as in opal_peer_info */

    opal__identity identity; /* its window is 0 until the peer is known by address or greeting */
    opal__dialing dialing;
    opal_status failure;
    char *reason; /* why it has gone, or NULL */
    bool announced, forgotten;
    int announced_id; /* the id to report to the host; the peer may have been renumbered since */
    uint64_t restarted_at; /* the worker's `numbered` when this peer took over its id, or 0 */
    /* Counts the pointers to this peer that outlive a call, not including those in its messages.
     * The peer is not freed until the count is 0. */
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

/* The noun for this id in error messages. */
OPAL_INLINE const char *opal__id_word(int id) {
    return opal__id_is_number(id) ? "peer" : "rank";
}

/* Whether the worker was told of this id when it was created. */
OPAL_INLINE bool opal__is_rank_or_self(const opal_worker *worker, int id) {
    return id == worker->options.id || (id >= 0 && id < worker->options.peers);
}

/* Peers have their own hash table because every message looks one up, and opal__map needs too many
 * instructions. */
OPAL_INLINE opal__peer **opal__peer_bucket(const opal__peers *peers, int id) {
    return &peers->buckets[(uint32_t)id * 0x9e3779b9U >> peers->shift];
}

/* Returns the peer with that id, or NULL if it has not been created. `id` may have any value. */
OPAL_INLINE opal__peer *opal__peer_find(const opal_worker *worker, int id) {
    opal__peer *peer = *opal__peer_bucket(&worker->peers, id);
    while (OPAL_LIKELY(peer) && OPAL_UNLIKELY(peer->link.peer != id))
        peer = peer->next_by_id;
    return peer;
}

/* opal__peer_find() for fast paths, which skip opal__enter(). Returns NULL unless this thread owns
 * the worker. */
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

/* Schedules the peer's link, deferred work and send queue to be processed before the current call
 * returns. */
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

/* Creates a peer. `id` is an id that no peer has, or OPAL__NEW_NUMBER to assign a number. */
opal_status opal__peer_make(opal_worker *worker, int id, opal__peer **made);

/* Finds the peer with that id. One of the job's ranks, or the worker itself, is created on first
 * use. */
opal_status opal__peer_get(opal_worker *worker, int id, opal__peer **peer);

/* Returns a numbered peer that has not gone and has that worker instance, or NULL. The id in its
 * greeting must equal `connection`, unless that is OPAL_ANY_PEER. */
opal__peer *opal__peer_of_instance(opal_worker *worker, uint64_t instance, int connection);

/* Recomputes and returns `added`, which is too high after added peers have been forgotten. */
int opal__peers_recount_added(opal_worker *worker);

/* Gives a peer that has gone a new number, which frees its id. */
void opal__peer_renumber(opal__peer *peer);
void opal__peer_free(opal__peer *peer);

/* ---- peer.c ---- */

/* Finds or creates the peer with this identity, from a greeting or an address. OPAL_AGAIN means try
 * again later. */
opal_status opal__peer_meet(opal_worker *worker, const opal__identity *identity, opal__peer **met);

/* Parses a peer's address, looking it up first if necessary. OPAL_PENDING means try again later. */
opal_status opal__peer_address(opal__peer *peer, opal__address *address);

/* ---- succession.c ---- */

void opal__succession_init(opal__peer *peer);

/* These free a peer's id for a new worker, or fail. opal__succession_try() is for upcalls from a
 * transport, and may return OPAL_AGAIN. opal__succession_await() is for the host's calls, and
 * blocks. */
opal_status opal__succession_try(opal_worker *worker, int id);
opal_status opal__succession_await(opal_worker *worker, int id);

/* ---- departure.c ---- */

/* Fails every request that names this peer, which must have no link. */
void opal__peer_fail_requests(opal__peer *peer, opal_status failure);

/* Fails a peer permanently. The caller has stored the cause in its `reason`. */
void opal__peer_fail(opal__peer *peer, opal_status failure);

/* Ends a peer that may still be alive, unless it has already gone. Neither this nor
 * opal__peer_fail() may run in an upcall. */
void opal__peer_disconnect(opal__peer *peer, const char *why);
void opal__peer_forget(opal__peer *peer);

/* Disconnects a peer that keeps an interrupted call from returning. */
void opal__peer_abandon(opal_worker *worker, int id);

/* Queues a peer that has gone, to be freed some time after its last use. */
void opal__peer_depart(opal__peer *peer);

/* Examines up to `limit` of the oldest departed peers, and frees those that are due. It runs only
 * as a task or in an epoll, because no caller keeps a pointer to a departed peer across those. */
void opal__departed_sweep(opal__peers *peers, size_t limit);
void opal__departed_sweep_new(opal__task *task);

/* Sets the error message for a request that names `id` (or OPAL_ANY_PEER) and that
 * opal__peer_fail_requests() or `no_sender` has failed. Returns `failure`. */
opal_status opal__peer_explain(const opal_worker *worker, int id, opal_status failure);

/* ---- expect.c ---- */

/* Ensures that a message from `id` (or OPAL_ANY_PEER) can arrive, and that we would notice if its
 * sender went. This may start connecting. If no message can arrive, it sets the error. */
opal_status opal__peer_expect_slowly(opal_worker *worker, int id);

OPAL_INLINE opal_status opal__peer_expect(opal_worker *worker, int id) {
    const opal__peer *peer = opal__peer_find(worker, id);
    return OPAL_LIKELY(peer && peer->state == OPAL__LINKED) ? OPAL_OK
                                                            : opal__peer_expect_slowly(worker, id);
}

/* Call this before waiting for a message from `id` on the host's behalf. If the wait would fail for
 * lack of a sender, this first accepts the workers that have connected in the meantime. It may
 * poll. */
void opal__peers_admit_slowly(opal_worker *worker, int id);

OPAL_INLINE void opal__peers_admit_waiting(opal_worker *worker, int id) {
    if (OPAL_UNLIKELY(worker->peers.gone || opal__is_server(worker)))
        opal__peers_admit_slowly(worker, id);
}

/* Deferred work for `check_wildcards`: fails the waits for OPAL_ANY_PEER if no peer can send any
 * more. */
void opal__peers_check_wildcards(opal_worker *worker);

/* Schedules opal__peers_check_wildcards() if no live peer is left. */
void opal__peers_recheck(opal_worker *worker);

#endif
