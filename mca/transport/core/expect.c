/* Whether a message can still come from a peer, or from any. */
#include "mca/transport/core/link.h"
#include "mca/transport/wait/progress.h"

enum { ADMIT_EPOLLS_MOST = 8 };

/* How many ids lie between ours and `id`, counting upwards and wrapping to 0. */
static int distance_to(const opal_worker *worker, int id) {
    return (id - worker->options.id - 1) & OPAL_PEER_MAX;
}

/* The first id after our own that is known and unused, or -1. A job's ranks go first. */
static int next_unused(opal_worker *worker) {
    int ranks = worker->options.peers, best = -1;
    for (int *passed = &worker->peers.ranks_passed; *passed < ranks - 1; ++*passed) {
        int id = (worker->options.id + 1 + *passed) % ranks;
        const opal__peer *peer = opal__peer_find(worker, id);
        if (!peer || peer->state == OPAL__UNUSED)
            return id;
    }
    OPAL_LIST_EACH (node, &worker->peers.all) {
        const opal__peer *peer = opal__peer_at(node);
        if (peer->state == OPAL__UNUSED && !opal__peer_is_self(peer) &&
            (best < 0 || distance_to(worker, peer->link.peer) < distance_to(worker, best)))
            best = peer->link.peer;
    }
    return best;
}

static bool all_have_gone(const opal_worker *worker) {
    return worker->peers.has_had_others && worker->peers.gone == worker->peers.others;
}

/* A worker that waits for any peer needs one live link, or it would not notice when the last peer
 * has gone. Each worker connects to the next id after its own, so that they do not all connect to
 * the same rank. */
static opal_status expect_any(opal_worker *worker) {
    const opal__peers *peers = &worker->peers;
    for (int id; !peers->live && peers->gone < peers->others && (id = next_unused(worker)) >= 0;) {
        opal__peer *peer;
        opal_status status = opal__peer_use(worker, id, &peer);
        if (status)
            return status;
    }
    if (!all_have_gone(worker))
        return OPAL_OK;
    const opal__peer *self = opal__peer_find(worker, worker->options.id);
    if (self->state == OPAL__GONE || self->messages_received == self->messages_sent)
        return opal__peer_explain(worker, OPAL_ANY_PEER, OPAL_ERR_PEER_GONE);
    opal__peers_recheck(worker); /* check again once its messages to itself have arrived */
    return OPAL_OK;
}

opal_status opal__peer_expect_slowly(opal_worker *worker, int id) {
    if (id == OPAL_ANY_PEER)
        return worker->peers.live || opal__is_server(worker) ? OPAL_OK : expect_any(worker);
    opal__peer *peer;
    opal_status status = opal__peer_use(worker, id, &peer);
    return !status && peer->state == OPAL__GONE ? opal__peer_explain(worker, id, peer->failure)
                                                : status;
}

static bool would_fail(const opal_worker *worker, int id) {
    if (id == OPAL_ANY_PEER)
        return all_have_gone(worker) && !opal__is_server(worker);
    const opal__peer *peer = opal__peer_find(worker, id);
    return (!peer || peer->state == OPAL__GONE) && id >= 0 && !opal__id_is_number(id) &&
           !opal__is_rank_or_self(worker, id);
}

void opal__peers_admit_slowly(opal_worker *worker, int id) {
    for (int i = 0; i < ADMIT_EPOLLS_MOST && would_fail(worker, id) && opal__epoll(worker, 0); i++)
        continue;
}

void opal__peers_recheck(opal_worker *worker) {
    if (worker->peers.live == 0)
        worker->peers.check_wildcards = worker->progress.new_work = true;
}

void opal__peers_check_wildcards(opal_worker *worker) {
    worker->peers.check_wildcards = false;
    bool awaited = false;
    for (int i = 0; i < OPAL_PROTOCOLS_MAX; i++)
        awaited |= opal__protocols[i]->awaits_any && opal__protocols[i]->awaits_any(worker);
    opal_status status = awaited ? opal__peer_expect(worker, OPAL_ANY_PEER) : OPAL_OK;
    if (status)
        OPAL_EACH_PROTOCOL(no_sender, worker, OPAL_ANY_PEER, status);
}
