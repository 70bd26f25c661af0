/* The hooks of one-sided calls. */
#include "mca/transport/rma/rma.h"

#include "mca/transport/rma/state.h"
#include "mca/transport/wire/credit.h"

#include <stdlib.h>

opal__rma *opal__rma_get(opal_worker *worker) {
    opal__rma *rma = opal__rma_of(worker);
    if (rma || !(rma = worker->protocols[OPAL__RMA_PROTOCOL] = calloc(1, sizeof *rma)))
        return rma;
    opal__list *lists[] = {&rma->regions, &rma->watched, &rma->waits, &rma->remotes};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    opal__windows_await(worker, (opal_envelope){OPAL_ANY_PEER, 0, OPAL_ASK_CHANNEL});
    return rma;
}

opal__rma_peer *opal__rma_peer_get(opal__peer *peer) {
    opal__rma_peer *own = opal__rma_peer_of(peer);
    if (own || !opal__rma_get(peer->worker) || !(own = calloc(1, sizeof *own)))
        return own;
    own->peer = peer;
    opal__list *lists[] = {&own->accesses, &own->asks, &own->moving, &own->revoking,
                           &own->releasing};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    opal__work_init(&own->reply, opal__asks_reply);
    opal__work_init(&own->notify, opal__leases_notify);
    return peer->protocols[OPAL__RMA_PROTOCOL] = own;
}

opal_status opal__rma_notice_arrived(opal__peer *peer, uint64_t header, uint64_t number) {
    opal__rma_peer *own = opal__rma_peer_of(peer);
    int notice = opal__header_tag(header);
    if (own && notice == OPAL__RELEASE)
        return opal__lease_released(own, number);
    if (own && notice == OPAL__REVOKE)
        opal__lease_revoked(own, number);
    return notice == OPAL__WAKE || (own && notice == OPAL__REVOKE) ? OPAL_OK : OPAL_ERR_DAMAGED;
}

opal_status opal__rma_explain(const opal_worker *worker, int id, opal_status failure) {
    const char *word = opal__id_word(id);
    switch (failure) {
    case OPAL_ERR_NOT_FOUND:
        return OPAL_FAIL(failure, "%s %d has no region for this key; it may have destroyed it",
                         word, id);
    case OPAL_ERR_PERMISSION:
        return OPAL_FAIL(failure, "%s %d has refused an access that its key does not allow", word,
                         id);
    case OPAL_ERR_ARGUMENT:
        return OPAL_FAIL(failure,
                         "the buffer of an access, or the region of %s %d, is not all memory "
                         "that the access may use",
                         word, id);
    case OPAL_ERR_PEER_GONE:
    case OPAL_ERR_UNREACHABLE:
        return opal__peer_explain(worker, id, failure);
    default:
        return OPAL_FAIL(failure, "an access to a region of %s %d has ended: %s", word, id,
                         opal_status_text(failure));
    }
}

static bool explain(const opal__request *request) {
    if (request->is.refused && request->status != OPAL_ERR_NOT_FOUND)
        return false;
    opal__rma_explain(request->worker, request->received.envelope.peer, request->status);
    return true;
}

/* Only the requests that stand for the host's accesses have a mode of this protocol's. */
static bool describe(const opal__request *request, opal_pending *pending) {
    bool is_hosts = request->is.mode >= OPAL__PROTOCOL_MODES;
    pending->operation =
        OPAL_OPERATION_PUT + (is_hosts ? request->is.mode - (unsigned)OPAL__PROTOCOL_MODES : 0);
    pending->envelope = (opal_envelope){.peer = request->received.envelope.peer};
    return is_hosts;
}

static void list(opal_worker *worker, opal__collector *collector) {
    OPAL_LIST_EACH (node, &worker->peers.all)
        if (opal__rma_peer_of(opal__peer_at(node)))
            opal__origin_list(opal__rma_peer_of(opal__peer_at(node)), collector);
}

/* Only a forked child still has asks and accesses. */
static void peer_free(opal__peer *peer) {
    opal__rma_peer *own = opal__rma_peer_of(peer);
    if (!own)
        return;
    opal__leases_drop(own);
    opal__map_clear(&own->awaiting, NULL);
    opal__list_free(&own->accesses);
    opal__list_free(&own->asks);
    opal__list_free(&own->moving);
    free(own);
    peer->protocols[OPAL__RMA_PROTOCOL] = NULL;
}

static void worker_free(opal_worker *worker) {
    opal__rma *rma = opal__rma_of(worker);
    if (!rma)
        return;
    OPAL_LIST_EACH (node, &worker->peers.all)
        peer_free(opal__peer_at(node));
    opal__remotes_free(rma);
    opal__regions_free(rma);
    free(rma);
}

static void peer_end(opal__peer *peer, opal_status failure) {
    opal__rma_peer *own = opal__rma_peer_of(peer);
    if (!own)
        return;
    opal__origin_fail(own, failure);
    opal__asks_drop(own);
    opal__leases_drop(own);
}

static void peer_stalled(opal__peer *peer) {
    if (opal__rma_of(peer->worker))
        opal__window_open(peer, OPAL_ASK_CHANNEL);
}

const opal__protocol opal__rma_protocol = {.close = opal__regions_close,
                                           .worker_free = worker_free,
                                           .peer_free = peer_free,
                                           .peer_end = peer_end,
                                           .no_sender = opal__signals_fail,
                                           .awaits_any = opal__signals_await_any,
                                           .peer_stalled = peer_stalled,
                                           .flush = opal__remotes_flush,
                                           .report_losses = opal__remotes_report_losses,
                                           .arm = opal__signals_arm,
                                           .describe = describe,
                                           .explain = explain,
                                           .cancel = opal__origin_cancel,
                                           .list = list};
