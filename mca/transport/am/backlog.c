/* Messages that callbacks have sent and that could not leave at once.
 *
 * A callback must not wait for credit, because the peer may be in a handler that waits for credit
 * from us. So such a message is copied into a backlog for its receiver. To bound the copies, a
 * sender is paused when the handling of its messages makes one receiver's backlog exceed
 * transport_base_unexpected_limit. A paused sender's messages are not handled, and so fill its
 * window.
 *
 * Workers that pause each other in a cycle would deadlock, so they detect cycles by edge chasing.
 * Each pause gets a label higher than any that its worker has seen, and the label is sent to the
 * paused sender. That sender forwards the label to the senders that it has paused because of its
 * backlog to us, unless they already have a higher one. A label returns to its origin only in a
 * cycle. That pause then ends, and its sender may cause another limit's worth of copies.
 *
 * The backlog that grows must be the smallest in the cycle. Otherwise the others would drain into
 * it, and admit more messages from outside the cycle. So a label carries the size of its backlog,
 * and a pause with a smaller backlog responds with a new label of its own. */
#include "mca/transport/am/am.h"
#include "mca/transport/am/state.h"
#include "mca/transport/core/link.h"
#include "mca/transport/wait/wait.h"
#include "mca/transport/wire/queue.h"

#include <stdlib.h>

/* A label has its worker's logical clock in the high bits and the worker's rank in the low bits.
 * Outside a job ids need not be unique, so random bits replace the rank. */
enum { ID_BITS = 24 };
#define CLOCK_MOST (UINT64_MAX >> ID_BITS)
_Static_assert(OPAL_PEER_MAX >> ID_BITS == 0, "no two ranks make the same label");

typedef struct copy {
    opal__list node;
    opal__request request;
    unsigned char bytes[]; /* the header and the body */
} copy;

static size_t size_of(const opal__request *request) {
    return sizeof(copy) + request->is.prefix + request->length;
}

/* ---- Pausing ---- */

bool opal__am_send_label(opal__peer *peer, opal__work *work) {
    const opal__am_peer *sender = OPAL_CONTAINER(work, opal__am_peer, tell);
    return opal__control_send(
        peer, opal__header(OPAL__AM_PAUSED, (opal_envelope){.tag = sender->told_kilobytes}),
        sender->told_label);
}

static void tell(opal__am_peer *sender, uint64_t label, int kilobytes) {
    sender->told_label = label;
    sender->told_kilobytes = kilobytes;
    opal__peer_defer(sender->peer, &sender->tell);
}

static int kilobytes_for(const opal__am_peer *receiver) {
    return receiver->backlog / 1024 < INT_MAX ? (int)(receiver->backlog / 1024) : INT_MAX;
}

static void label_anew(opal__am_peer *sender, const opal__am_peer *receiver) {
    const opal_worker *worker = sender->peer->worker;
    opal__am *am = opal__am_of(worker);
    am->clock = am->clock % CLOCK_MOST + 1;
    uint64_t id = worker->options.lookup ? (uint64_t)worker->options.id
                                         : worker->self.identity.instance & OPAL_PEER_MAX;
    sender->label = am->clock << ID_BITS | id;
    tell(sender, sender->label, kilobytes_for(receiver));
}

/* The sender's handler has added `size` bytes to a backlog that is over the limit. */
static void pause_for(opal__am_peer *sender, opal__am_peer *receiver, size_t size) {
    sender->allowance -= size < sender->allowance ? size : sender->allowance;
    if (sender->allowance || sender->is_paused || sender->peer->state != OPAL__LINKED)
        return;
    sender->is_paused = true;
    opal__list_remove(&sender->in_state);
    opal__list_append(&receiver->paused, &sender->in_state);
    label_anew(sender, receiver);
    opal_worker *worker = sender->peer->worker;
    if (!opal__am_of(worker)->warned_of_pause)
        opal_log(&worker->framework->base, OPAL_LOG_WARNING,
                 "rank %d holds back the active messages from rank %d until rank %d has taken what "
                 "their handlers have sent it, which is more than transport_base_unexpected_limit",
                 worker->options.id, sender->peer->link.peer, receiver->peer->link.peer);
    opal__am_of(worker)->warned_of_pause = true;
}

void opal__am_resume(opal__am_peer *sender) {
    sender->is_paused = false;
    opal__am_make_due(sender);
}

opal_status opal__am_paused_arrived(opal__peer *peer, uint64_t header, uint64_t label) {
    uint64_t clock = label >> ID_BITS;
    if (!clock)
        return OPAL_ERR_DAMAGED;
    opal__am_peer *receiver = opal__am_peer_get(peer);
    if (!receiver) {
        opal__link_out_of_memory(peer);
        return OPAL_PENDING;
    }
    opal__am *am = opal__am_of(peer->worker);
    am->clock = clock > am->clock ? clock : am->clock;
    OPAL_LIST_EACH (node, &receiver->paused) {
        opal__am_peer *sender = OPAL_CONTAINER(node, opal__am_peer, in_state);
        if (label == sender->label) {
            sender->allowance = peer->worker->config->unexpected_limit;
            opal__am_resume(sender);
        } else if (label > sender->told_label) {
            if (kilobytes_for(receiver) < opal__header_tag(header))
                label_anew(sender, receiver);
            else
                tell(sender, label, opal__header_tag(header));
        }
    }
    return OPAL_OK;
}

/* ---- Copies ---- */

static void release(opal_request *public, void *arg) {
    opal__request *request = (opal__request *)public;
    opal__am_peer *receiver = arg;
    opal__am *am = opal__am_of(request->worker);
    if (request->status != OPAL_OK && request->status != OPAL_DECLINED) {
        am->lost++;
        opal_count(&request->worker->counters->messages_lost, 1);
        am->last_lost = receiver->peer->link.peer;
        am->loss = request->status;
    }
    am->copies--;
    receiver->backlog -= size_of(request);
    if (receiver->backlog <= request->worker->config->unexpected_limit / 2)
        OPAL_LIST_EACH (node, &receiver->paused)
            opal__am_resume(OPAL_CONTAINER(node, opal__am_peer, in_state));
    copy *message = OPAL_CONTAINER(request, copy, request);
    opal__list_remove(&message->node);
    free(message);
}

/* The peer whose active message the running callback handles or has received, or NULL. */
static opal__am_peer *cause_of_callback(const opal_worker *worker) {
    const opal__peer *peer = worker->callbacks.protocol == OPAL__AM_PROTOCOL
                                 ? opal__peer_find(worker, worker->callbacks.peer)
                                 : NULL;
    return peer ? peer->protocols[OPAL__AM_PROTOCOL] : opal__am_current_sender(opal__am_of(worker));
}

opal_status opal__am_backlog_add(opal__peer *peer, const opal__request *original) {
    size_t limit = peer->worker->config->unexpected_limit;
    opal__am_peer *receiver = opal__am_peer_get(peer);
    opal__am_peer *cause = receiver ? cause_of_callback(peer->worker) : NULL;
    if (receiver && !cause && receiver->backlog > limit)
        return OPAL_FAIL(OPAL_AGAIN,
                         "callbacks have sent rank %d more than transport_base_unexpected_limit "
                         "ahead of its handlers; send with a request, or later",
                         peer->link.peer);
    copy *message = receiver && original->length < PTRDIFF_MAX ? malloc(size_of(original)) : NULL;
    if (!message)
        return OPAL_FAIL_MEMORY();
    opal__request *request = &message->request;
    *request = *original;
    request->block = message->bytes;
    request->data = message->bytes + request->is.prefix;
    request->is.notify = OPAL__NOTIFY_OWNER;
    request->done = release;
    request->arg = receiver;
    opal__copy(request->block, original->block, request->is.prefix);
    opal__copy(request->data, original->data, request->length);
    opal__list_append(&receiver->copies, &message->node);
    opal__queue_place(peer, request, OPAL_AGAIN);

    opal__am_of(peer->worker)->copies++;
    if ((receiver->backlog += size_of(request)) > limit && cause)
        pause_for(cause, receiver, size_of(request));
    return OPAL_OK;
}

/* ---- Flushing ---- */

/* A closing worker runs no handlers. If the peer is closing too, each side's long messages would
 * wait for the other's handlers, so incoming long bodies are declined. */
static bool is_empty(void *worker) {
    const opal__am *am = opal__am_of(worker);
    if (am->closing && am->copies)
        opal__am_decline_all(worker);
    return am->copies == 0;
}

opal_status opal__am_backlog_flush(opal_worker *worker, int64_t deadline) {
    opal__am *am = opal__am_of(worker);
    opal_status status =
        am ? opal__wait_for(worker, &(opal__wait){.ready = is_empty, .arg = worker},
                            opal__time_left(deadline))
           : OPAL_OK;
    if (status != OPAL_ERR_TIMEOUT)
        return status;
    char ranks[256] = "";
    OPAL_LIST_EACH (node, &worker->peers.all) {
        const opal__peer *peer = opal__peer_at(node);
        const opal__am_peer *own = peer->protocols[OPAL__AM_PROTOCOL];
        if (own && own->backlog)
            opal__append(ranks, sizeof ranks, "%srank %d", *ranks ? ", " : "", peer->link.peer);
    }
    return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                     "%zu active messages that callbacks have sent were not delivered in time (to "
                     "%s); they wait for their handlers",
                     am->copies, ranks);
}

opal_status opal__am_backlog_report_losses(opal_worker *worker, bool forget) {
    opal__am *am = opal__am_of(worker);
    if (!am || !am->lost)
        return OPAL_OK;
    opal__peer_explain(worker, am->last_lost, am->loss);
    opal_last_error_set("%zu active messages that callbacks have sent were lost; %s", am->lost,
                        opal_last_error());
    am->lost = forget ? 0 : am->lost;
    return OPAL_ERR_PEER_GONE;
}
