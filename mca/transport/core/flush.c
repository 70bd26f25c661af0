/* Flushing: waiting until no message that the host was told is sent can still be lost. */
#include "mca/transport/wait/wait.h"
#include "mca/transport/wire/queue.h"

/* A peer whose link could still lose what was sent, or NULL. */
static const opal__peer *find_unsettled(const opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->peers.all)
        if (!opal__queue_is_settled(opal__peer_at(node)))
            return opal__peer_at(node);
    return NULL;
}

/* Waits until no link could lose a sent message. No event signals that, so this checks between
 * short waits. Each wait starts by spinning, so the waits grow longer to save CPU time. */
static opal_status settle(opal_worker *worker, int64_t deadline) {
    int64_t pause = OPAL_MILLISECONDS(1);
    for (const opal__peer *unsettled; (unsettled = find_unsettled(worker));
         pause += pause < OPAL_MILLISECONDS(50) ? pause / 4 : 0) {
        int64_t left = deadline - opal__now();
        if (left <= 0)
            return OPAL_FAIL(OPAL_ERR_TIMEOUT, "messages to %s %d have not reached it in time",
                             opal__id_word(unsettled->link.peer), unsettled->link.peer);
        if (opal__wait_a_while(worker, pause < left ? pause : left) == OPAL_ERR_INTERRUPTED)
            return OPAL_ERR_INTERRUPTED;
    }
    return OPAL_OK;
}

static opal_status report_losses(opal_worker *worker, bool forget) {
    opal_status status = OPAL_OK;
    for (int i = 0; !status && i < OPAL_PROTOCOLS_MAX; i++)
        if (opal__protocols[i]->report_losses)
            status = opal__protocols[i]->report_losses(worker, forget);
    return status;
}

static opal_status flush(opal_worker *worker, int64_t timeout) {
    int64_t deadline = opal__deadline(timeout);
    opal_status status = OPAL_OK;
    opal__poll(worker);
    for (int i = 0; !status && i < OPAL_PROTOCOLS_MAX; i++)
        if (opal__protocols[i]->flush)
            status = opal__protocols[i]->flush(worker, deadline);
    if (!status && !(status = settle(worker, deadline)))
        return report_losses(worker, true);

    if (status == OPAL_ERR_INTERRUPTED)
        return opal__interrupted();

    /* When the worker is closing, no later flush will report the losses, so report them here
     * too. */
    char cause[OPAL_LINE_MAX] = "";
    opal__append(cause, sizeof cause, "%s", opal_last_error());
    return report_losses(worker, false) ? OPAL_FAIL(status, "%s; %s", cause, opal_last_error())
                                        : status;
}

opal_status opal_worker_flush(opal_worker *worker, int64_t timeout) {
    opal_status status = opal__enter(worker);
    return status ? status : opal__leave(worker, flush(worker, timeout));
}
