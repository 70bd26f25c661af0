/* The barrier: up a binary tree of the ids and down again, so that a worker needs three links.
 *
 * A worker that finds a neighbour gone still plays its whole part, and passes the news along in
 * place of a plain arrival. So nobody is left waiting for a live worker that has given up. */
#include "mca/transport/worker.h"

static bool has_spoken(void *arg) {
    const opal__peer *peer = arg;
    return peer->barrier_in || peer->phase == OPAL__GONE;
}

static bool has_been_told(void *arg) {
    const opal__peer *peer = arg;
    return (!peer->barrier_out && !peer->holding) || peer->phase == OPAL__GONE;
}

/* `*news` is 0, or 1 more than a rank that has gone. */
static void listen_to(opal__peer *peer, uint64_t *news) {
    opal__worker_wait(peer->worker, has_spoken, peer, OPAL_FOREVER);
    uint64_t heard = peer->barrier_in ? peer->barrier_in - 1 : (uint64_t)peer->link.peer + 1;
    peer->barrier_in = 0;
    *news = *news ? *news : heard;
}

static void tell(opal__peer *peer, uint64_t news) {
    if (peer->phase == OPAL__GONE)
        return;
    peer->barrier_out = news + 1;
    opal__peer_chore(peer);
    opal__worker_tend(peer->worker);
}

static opal_status barrier(opal_worker *worker) {
    int id = worker->options.id, children = 0;
    if (worker->others != worker->count - 1)
        return OPAL_FAIL(OPAL_ERR_STATE,
                         "a barrier needs the ids 0 to %d, and only %d have been added",
                         worker->count - 1, worker->others + 1);
    opal__peer *parent = NULL, *child[2];
    opal_status status = id ? opal__peer_use(worker, (id - 1) / 2, &parent) : OPAL_OK;
    for (; !status && children < 2 && 2 * id + 1 + children < worker->count; children++)
        status = opal__peer_use(worker, 2 * id + 1 + children, &child[children]);
    if (status)
        return status;

    uint64_t news = 0;
    for (int i = 0; i < children; i++)
        listen_to(child[i], &news);
    if (parent) {
        tell(parent, news);
        listen_to(parent, &news);
    }
    for (int i = 0; i < children; i++)
        tell(child[i], news);
    for (int i = 0; i < children; i++)
        opal__worker_wait(worker, has_been_told, child[i], OPAL_FOREVER);
    if (news == 0)
        return OPAL_OK;

    const opal__peer *gone = opal__peer_find(worker, (int)news - 1);
    status = gone && gone->phase == OPAL__GONE
                 ? opal__peer_failure(worker, (int)news - 1)
                 : OPAL_FAIL(OPAL_ERR_PEER_GONE, "rank %d has gone", (int)news - 1);
    return OPAL_FAIL(status, "the barrier has failed: %s", opal_last_error());
}

opal_status opal_barrier(opal_worker *worker) {
    opal__worker_enter(worker);
    return opal__worker_leave(worker, barrier(worker));
}
