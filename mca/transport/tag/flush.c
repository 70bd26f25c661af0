/* Flushing: waiting until the buffered sends are delivered, and telling of those that are not. */
#include "mca/transport/tag/state.h"
#include "mca/transport/wait/wait.h"
#include "mca/transport/wire/queue.h"

/* A peer whose link could still lose what was sent, or NULL. */
static const opal__peer *find_unsettled(const opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->peers.all)
        if (!opal__queue_is_settled(OPAL_CONTAINER(node, opal__peer, in_all)))
            return OPAL_CONTAINER(node, opal__peer, in_all);
    return NULL;
}

static bool is_empty(void *tag) {
    return ((opal__tag *)tag)->buffered == 0;
}

static bool never(void *arg) {
    (void)arg;
    return false;
}

/* Lists the peers' lost or waiting messages, and gives the last peer that it has listed. */
static const opal__peer *list_counts(const opal_worker *worker, bool lost, char *text,
                                     size_t size) {
    const opal__peer *last = NULL;
    for (int id = 0; id < worker->peers.count; id++) {
        const opal__peer *peer = opal__peer_find(worker, id);
        const opal__tag_peer *own = peer ? opal__tag_peer_of(peer) : NULL;
        if (!own || !(lost ? own->lost : own->buffered))
            continue;
        opal__append(text, size, "%s%zu to rank %d", *text ? ", " : "",
                     lost ? own->lost : own->buffered, id);
        last = peer;
    }
    return last;
}

static opal_status report_losses(const opal_worker *worker) {
    char counts[256] = "";
    const opal__peer *peer = list_counts(worker, true, counts, sizeof counts);
    if (peer)
        opal__peer_explain(worker, peer->link.peer, opal__tag_peer_of(peer)->loss);
    return OPAL_FAIL(OPAL_ERR_PEER_GONE, "%zu buffered messages were lost (%s); %s",
                     opal__tag_of(worker)->lost, counts, opal_last_error());
}

/* A close has no later flush to tell of the losses, so they are told here too. */
static opal_status report_waiting(const opal_worker *worker, const opal__peer *unsettled) {
    const opal__tag *tag = opal__tag_of(worker);
    char counts[256] = "";
    opal_last_error_set("%s", "");
    if (tag->lost) {
        report_losses(worker);
        opal_last_error_set("; %s", opal_last_error());
    }
    if (unsettled)
        return OPAL_FAIL(OPAL_ERR_TIMEOUT, "messages to rank %d have not reached it in time%s",
                         unsettled->link.peer, opal_last_error());
    list_counts(worker, false, counts, sizeof counts);
    return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                     "%zu buffered messages were not delivered in time (%s); they wait for their "
                     "receives%s",
                     tag->buffered, counts, opal_last_error());
}

static opal_status flush(opal_worker *worker, int64_t timeout) {
    opal__tag *tag = opal__tag_of(worker);
    int64_t deadline = opal__deadline(timeout), pause = OPAL_MILLISECONDS(1);
    opal__poll(worker);
    if (opal__wait_for(worker, &(opal__wait){.ready = is_empty, .arg = tag}, timeout))
        return report_waiting(worker, NULL);
    /* No event tells that a link has settled. Each wait starts by spinning, so they grow. */
    for (const opal__peer *unsettled; (unsettled = find_unsettled(worker));
         pause += pause < OPAL_MILLISECONDS(50) ? pause / 4 : 0) {
        int64_t left = deadline - opal__now();
        if (left <= 0)
            return report_waiting(worker, unsettled);
        opal__wait_for(worker, &(opal__wait){.ready = never}, pause < left ? pause : left);
    }

    if (tag->lost == 0)
        return OPAL_OK;
    opal_status status = report_losses(worker);
    tag->lost = 0;
    OPAL_LIST_EACH (node, &worker->peers.all)
        opal__tag_peer_of(OPAL_CONTAINER(node, opal__peer, in_all))->lost = 0;
    return status;
}

opal_status opal_worker_flush(opal_worker *worker, int64_t timeout) {
    opal_status status = opal__enter(worker);
    return status ? status : opal__leave(worker, flush(worker, timeout));
}
