/* Probes: waiting for a message without receiving it. */
#include "mca/transport/tag/message.h"
#include "mca/transport/wait/wait.h"

typedef struct probe {
    opal__list in_probes;
    opal__wait *wait;
    opal_worker *worker;
    opal_envelope from;
    opal__match_entry *found;
    opal_status failure; /* set when no message can arrive */
} probe;

static probe *probe_at(opal__list *node) {
    return OPAL_CONTAINER(node, probe, in_probes);
}

void opal__probes_wake(opal__tag *tag, opal_envelope message) {
    OPAL_LIST_EACH (node, &tag->probes)
        if (opal__match_fits(probe_at(node)->from, message))
            opal__wait_wake(probe_at(node)->wait);
}

void opal__probes_fail(opal_worker *worker, int id, opal_status failure) {
    OPAL_LIST_EACH (node, &opal__tag_of(worker)->probes) {
        if (probe_at(node)->from.peer != id)
            continue;
        probe_at(node)->failure = failure;
        opal__wait_wake(probe_at(node)->wait);
        worker->progress.activity++;
    }
}

bool opal__probes_await_any(const opal__tag *tag) {
    OPAL_LIST_EACH (node, &tag->probes)
        if (probe_at(node)->from.peer == OPAL_ANY_PEER)
            return true;
    return false;
}

void opal__probes_open_windows(opal__peer *peer) {
    OPAL_LIST_EACH (node, &opal__tag_of(peer->worker)->probes) {
        opal_envelope from = probe_at(node)->from;
        if (opal__match_fits_peer(from, peer->link.peer))
            opal__window_open(peer, from.channel);
    }
}

static bool has_ended(void *arg) {
    probe *self = arg;
    self->found = opal__match_message(&opal__tag_of(self->worker)->unexpected, self->from);
    return self->found || self->failure;
}

static void stop_probing(opal__wait *wait) {
    opal__list_remove(&((probe *)wait->arg)->in_probes);
}

static opal_status failed(const probe *self, opal_status status) {
    return opal__operation_failed(OPAL_OPERATION_PROBE, self->from, status);
}

static opal_status await_message(probe *self, int64_t timeout, bool *undisturbed) {
    opal_worker *worker = self->worker;
    opal_status status;
    opal__callbacks_tell_of_ends(worker, NULL);
    opal__peers_admit_waiting(worker, self->from.peer);
    if (has_ended(self))
        return OPAL_OK;
    if ((status = opal__peer_expect(worker, self->from.peer)))
        return failed(self, status);
    opal__windows_await(worker, self->from);
    opal__list_append(&opal__tag_of(worker)->probes, &self->in_probes);
    status = opal__wait_quietly(worker, self->wait, timeout, undisturbed);
    stop_probing(self->wait);
    if (status)
        return opal__operation_unfinished(OPAL_OPERATION_PROBE, self->from, status);
    return self->found ? OPAL_OK
                       : failed(self, opal__peer_explain(worker, self->from.peer, self->failure));
}

static opal_message *claim(opal__tag *tag, opal__match_entry *entry) {
    opal__match_remove(&tag->unexpected, entry);
    opal__message_matched(opal__message_at(&entry->order));
    opal__list_append(&tag->claimed, &entry->order);
    return opal__message_at(&entry->order);
}

opal_status opal_probe(opal_worker *worker, opal_envelope from, int64_t timeout,
                       opal_received *received, opal_message **claimed) {
    if (claimed)
        *claimed = NULL;
    opal_status status = opal__check_pattern(from, NULL, 0);
    if (status)
        return opal__operation_failed(OPAL_OPERATION_PROBE, from, status);
    if ((status = opal__enter(worker)))
        return status;
    opal__wait wait;
    probe self = {.wait = &wait, .worker = worker, .from = from};
    wait = (opal__wait){.ready = has_ended,
                        .arg = &self,
                        .from = &self.from,
                        .operation = OPAL_OPERATION_PROBE,
                        .unwind = stop_probing,
                        .woken_by_owner = true};
    bool undisturbed = false;
    if (from.peer != OPAL_NULL_PEER && (status = await_message(&self, timeout, &undisturbed)))
        return opal__leave_after_wait(worker, status, undisturbed);
    if (received)
        *received = self.found ? (opal_received){self.found->key,
                                                 opal__message_at(&self.found->order)->length}
                               : opal__from_nobody(from.channel);
    if (claimed && self.found)
        *claimed = claim(opal__tag_of(worker), self.found);
    return opal__leave(worker, OPAL_OK);
}
