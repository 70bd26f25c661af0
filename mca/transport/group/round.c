#include "mca/transport/group/round.h"

#include "mca/transport/core/peer.h"
#include "mca/transport/core/shortage.h"
#include "mca/transport/group/call.h"
#include "mca/transport/protocols.h"
#include "mca/transport/wait/progress.h"
#include "mca/transport/wire/queue.h"

/* Stored as a message's status when the message must be started again. */
#define PUT_OFF OPAL_AGAIN

OPAL_INLINE opal__request *begin(opal_worker *worker, opal__round_message *message,
                                 const void *data, size_t length) {
    opal__request *request = opal__request_begin(worker, (opal_request *)&message->request,
                                                 OPAL__TAG_PROTOCOL, data, length);
    request->is.notify = 0;
    return request;
}

OPAL_INLINE void start(opal_worker *worker, opal__round_message *message, opal_envelope envelope,
                       const void *data, size_t length) {
    opal__request *request = begin(worker, message, data, length);
    if (envelope.tag != OPAL_ANY_TAG)
        opal__tag_send(request, envelope);
    else
        opal__tag_receive(request, envelope);
}

OPAL_INLINE opal_envelope envelope_of(const opal__call *call, int peer, int tag, int channel) {
    channel |= call->ranks ? OPAL_SUBSET_BIT : 0;
    return (opal_envelope){peer, tag, OPAL_CHANNEL_OF(OPAL__GROUP_PROTOCOL, channel)};
}

OPAL_INLINE opal__round_message *add(const opal__call *call, opal__member other,
                                     opal_envelope envelope, size_t length) {
    opal__round *round = &call->group->round;
    opal__round_message *message = &round->messages[round->count++];
    message->envelope = envelope;
    message->channel = other.channel;
    message->length = length;
    return message;
}

/* A message that leaves at once needs no place in the round. */
void opal__round_send(const opal__call *call, int rank, const void *data, size_t length) {
    opal_worker *worker = call->group->worker;
    opal__member other = opal__call_member(call, rank);
    int tag = call->news.fault ? opal__news_tag(call->news) : call->signature;
    opal_envelope to = envelope_of(call, other.peer, tag, other.channel);
    size_t sent = call->news.fault ? 0 : length;
    opal__peer *peer = opal__peer_find(worker, other.peer);
    opal_status answer =
        peer && peer->state == OPAL__LINKED
            ? opal__queue_bypass(peer, opal__header(OPAL__EAGER, to), data, sent, 0)
            : OPAL_AGAIN;
    if (answer == OPAL_OK)
        return;
    opal__round_message *message = add(call, other, to, length);
    if (answer == OPAL_AGAIN) {
        start(worker, message, to, data, sent);
        return;
    }
    opal__request *request = begin(worker, message, data, sent);
    request->received = (opal_received){to, sent};
    opal__queue_place(peer, request, answer);
}

void opal__round_receive(const opal__call *call, int rank, void *buffer, size_t length) {
    opal__member other = opal__call_member(call, rank);
    opal_envelope from = envelope_of(call, other.peer, OPAL_ANY_TAG, call->group->channel);
    start(call->group->worker, add(call, other, from, length), from, buffer,
          call->news.fault ? 0 : length);
}

/* Whether the message failed because this process lacks a descriptor or memory for the link. The
 * other members could not be told of a failure either, so a call that has begun can only wait and
 * retry. */
static bool lacked_link(const opal__request *request) {
    return request->status == OPAL_SHORTAGE || request->status == OPAL_ERR_NO_MEMORY;
}

static void put_off(opal_group *group, opal__request *request) {
    if (!group->round.warned && request->is.refused) {
        opal_log(&group->worker->framework->base, OPAL_LOG_WARNING,
                 "a collective call waits until it can link to rank %d: %s",
                 request->received.envelope.peer,
                 request->status == OPAL_SHORTAGE ? group->worker->shortage.cause
                                                  : "out of memory");
        group->round.warned = true;
    }
    request->status = PUT_OFF;
    opal__task_postpone(group->worker, &group->round.task);
}

/* This may run in a transport's upcall, where no message may be started, so it defers the next
 * round. */
static void message_ended(opal_request *request, void *arg) {
    opal_group *group = arg;
    if (--group->round.pending == 0 || lacked_link((opal__request *)request))
        opal__task_defer(group->worker, &group->round.task);
}

/* Only a message that is still pending here gets a `done` callback, so a round that completes at
 * once defers nothing. */
static bool has_ended(const opal__call *call, opal__round_message *message) {
    opal_group *group = call->group;
    opal__request *request = &message->request;
    if (opal__call_is_revoked(call) && request->status != OPAL_PENDING)
        return true;
    if (request->status == PUT_OFF)
        start(group->worker, message, message->envelope, request->data, request->length);
    if (lacked_link(request)) {
        put_off(group, request);
        return false;
    }
    if (request->status != OPAL_PENDING)
        return true;
    if (!(request->is.notify & OPAL__NOTIFY_OWNER)) {
        request->is.notify |= OPAL__NOTIFY_OWNER;
        request->done = message_ended;
        request->arg = group;
        group->round.pending++;
        if (!group->confirmed && !call->ranks)
            opal__group_ask(group, (opal__member){message->envelope.peer, message->channel});
    }
    return false;
}

void opal__round_cancel(opal__round *round, int peer) {
    for (int i = 0; i < round->count; i++)
        if (peer == OPAL_ANY_PEER || round->messages[i].envelope.peer == peer)
            opal__request_cancel(&round->messages[i].request);
}

void opal__round_abandon(opal_group *group, bool by_force) {
    opal__round *round = &group->round;
    opal__round_cancel(round, OPAL_ANY_PEER);
    for (int i = 0; by_force && i < round->count; i++)
        if (round->messages[i].request.status == OPAL_PENDING)
            opal__peer_abandon(group->worker, round->messages[i].envelope.peer);
}

static bool is_awaited(const opal__round_message *message) {
    return message->request.status == OPAL_PENDING || message->request.status == PUT_OFF;
}

int opal__round_awaited(const opal__round *round, int nth) {
    for (int i = 0; i < round->count; i++) {
        int peer = round->messages[i].envelope.peer;
        bool is_new = is_awaited(&round->messages[i]);
        for (int j = 0; j < i; j++)
            is_new &= !is_awaited(&round->messages[j]) || round->messages[j].envelope.peer != peer;
        if (is_new && nth-- == 0)
            return peer;
    }
    return OPAL_NULL_PEER;
}

static void note_loss(opal__call *call, opal__fault fault, int peer) {
    opal__news_add(&call->news, fault, peer);
    if (!call->ranks)
        opal__group_revoke(call->group, call->number, (opal__news){fault, peer});
}

/* A failed send to a member that has gone does not affect our result. If that member's contribution
 * is missing, a receive will fail. */
static void note_outcome(opal__call *call, const opal__round_message *message) {
    const opal_received *received = &message->request.received;
    opal_status status = message->request.status;
    int peer = message->envelope.peer;
    /* In a refused request, this status means that the peer has been forgotten. */
    if (status == OPAL_ERR_ARGUMENT && !message->request.is.refused)
        opal__news_add(&call->news, OPAL__FAULT_BUFFER, call->group->worker->options.id);
    else if (message->envelope.tag != OPAL_ANY_TAG)
        return;
    else if (status == OPAL_ERR_DAMAGED)
        opal__news_add(&call->news, OPAL__FAULT_BUFFER, peer);
    else if (status == OPAL_ERR_CANCELLED)
        note_loss(call, OPAL__FAULT_ABSENT, peer);
    else if (status == OPAL_ERR_UNREACHABLE)
        note_loss(call, OPAL__FAULT_UNREACHABLE, peer);
    else if (status != OPAL_OK && status != OPAL_ERR_TRUNCATED)
        note_loss(call, OPAL__FAULT_GONE, peer);
    else if (received->envelope.tag != call->signature || received->length != message->length)
        opal__news_merge(&call->news, peer, received->envelope.tag);
}

bool opal__round_end(opal__call *call) {
    opal__round *round = &call->group->round;
    bool ended = true;
    for (int i = 0; i < round->count; i++)
        ended &= has_ended(call, &round->messages[i]);
    if (!ended)
        return false;
    for (int i = 0; i < round->count; i++)
        note_outcome(call, &round->messages[i]);
    round->count = 0;
    return true;
}
