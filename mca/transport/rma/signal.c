/* Waiting for a region's signals. A peer on this machine increments the count in the slot directly,
 * and sends a notice only if the owner has gone to sleep since that peer's last signal. */
#include "mca/transport/rma/state.h"
#include "mca/transport/wait/wait.h"

typedef struct signal_wait {
    opal__list in_waits;
    opal__wait wait;
    opal_region *region;
    uint64_t seen;
    opal_envelope from;  /* only its `peer` is used */
    opal_status failure; /* that peer has gone */
} signal_wait;

static signal_wait *wait_at(opal__list *node) {
    return OPAL_CONTAINER(node, signal_wait, in_waits);
}

void opal__region_signal(opal_region *region) {
    atomic_fetch_add(&region->place.slot->signals, 1);
    region->worker->progress.activity++;
}

/* The increment and the load pair with those in signal_owner() in access.c, so at least one side
 * sees the other's increment. */
bool opal__signals_arm(opal_worker *worker) {
    opal__rma *rma = opal__rma_of(worker);
    if (!rma)
        return true;
    bool quiet = true;
    OPAL_LIST_EACH (node, &rma->watched) {
        opal_region *region = OPAL_CONTAINER(node, opal_region, in_watched);
        atomic_fetch_add(&region->place.slot->sleeps, 1);
        uint64_t signals = atomic_load(&region->place.slot->signals);
        quiet &= signals == region->noticed;
        region->noticed = signals;
    }
    worker->progress.activity += !quiet;
    return quiet;
}

bool opal__signals_await_any(opal_worker *worker) {
    if (opal__rma_of(worker))
        OPAL_LIST_EACH (node, &opal__rma_of(worker)->waits)
            if (wait_at(node)->from.peer == OPAL_ANY_PEER)
                return true;
    return false;
}

void opal__signals_fail(opal_worker *worker, int id, opal_status failure) {
    if (!opal__rma_of(worker))
        return;
    OPAL_LIST_EACH (node, &opal__rma_of(worker)->waits) {
        if (wait_at(node)->from.peer == id) {
            wait_at(node)->failure = failure;
            worker->progress.activity++;
        }
    }
}

static bool is_signalled(const signal_wait *self) {
    return atomic_load(&self->region->place.slot->signals) > self->seen;
}

static bool has_ended(void *arg) {
    const signal_wait *self = arg;
    return is_signalled(self) || self->failure || self->region->stale;
}

static void stop_waiting(opal__wait *wait) {
    signal_wait *self = wait->arg;
    opal__list_remove(&self->in_waits);
    opal__region_unref(self->region);
}

static opal_status failed(const signal_wait *self, opal_status status) {
    return opal__operation_failed(OPAL_OPERATION_SIGNAL, self->from, status);
}

/* A peer may signal and then go, so a failure is reported only if there is still no signal
 * afterwards. */
static opal_status await(opal_region *region, signal_wait *self, int64_t timeout) {
    opal_worker *worker = region->worker;
    opal__rma *rma = opal__rma_of(worker);
    if (opal__list_empty(&region->in_watched) && !region->stale)
        opal__list_append(&rma->watched, &region->in_watched);
    opal__list_init(&self->in_waits);
    opal__callbacks_tell_of_ends(worker, &self->wait);
    opal__peers_admit_waiting(worker, self->from.peer);
    opal_status status = is_signalled(self) ? OPAL_OK : opal__peer_expect(worker, self->from.peer);
    if (status)
        return is_signalled(self) ? OPAL_OK : failed(self, status);
    opal__list_append(&rma->waits, &self->in_waits);
    status = opal__wait_for(worker, &self->wait, timeout);
    opal__list_remove(&self->in_waits);
    if (is_signalled(self))
        return OPAL_OK;
    if (region->stale)
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND,
                         "the region is being destroyed, and gets no more signals");
    return status ? opal__operation_unfinished(OPAL_OPERATION_SIGNAL, self->from, status)
                  : failed(self, opal__peer_explain(worker, self->from.peer, self->failure));
}

opal_status opal_region_wait(opal_region *region, int peer, int64_t timeout, uint64_t *signals) {
    if (!region || !signals)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the region, or the count of its signals, is NULL");
    opal_worker *worker = region->worker;
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    signal_wait self = {.wait = {.ready = has_ended,
                                 .arg = &self,
                                 .from = &self.from,
                                 .operation = OPAL_OPERATION_SIGNAL,
                                 .unwind = stop_waiting,
                                 .watches_memory = true},
                        .region = region,
                        .seen = *signals,
                        .from.peer = peer};
    region->holders++;
    if (!(status = await(region, &self, timeout)))
        *signals = atomic_load(&region->place.slot->signals);
    opal__region_unref(region);
    return opal__leave(worker, status);
}
