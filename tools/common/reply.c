/*
 * Validating a worker's reply. Once it is accepted, its numbers are in range and its strings are
 * safe to print, except those of its counters.
 */
#include "tools/common/survey.h"

#include "opal/util/clock.h"

#include <stdlib.h>
#include <string.h>

#define COUNT_ONE(name, text) +1
enum { OPERATIONS = 0 OPAL_OPERATION_LIST(COUNT_ONE) };

static bool pending_is_sound(const opal_pending *pending) {
    unsigned char awaited, has_timeout; /* a bool above 1 must not be read */
    memcpy(&awaited, &pending->awaited, 1);
    memcpy(&has_timeout, &pending->has_timeout, 1);
    opal_envelope envelope = pending->envelope;
    return awaited <= 1 && has_timeout <= 1 && (unsigned)pending->operation < OPERATIONS &&
           (unsigned)pending->stage <= OPAL_STAGE_MOVING && envelope.peer >= OPAL_NULL_PEER &&
           envelope.channel >= 0 && pending->members >= 0 && pending->age >= 0;
}

static bool peer_is_sound(const opal_peer_summary *peer) {
    size_t length = strnlen(peer->transport, sizeof peer->transport);
    for (size_t i = 0; i < length; i++)
        if (peer->transport[i] <= ' ' || peer->transport[i] > '~')
            return false;
    return length < sizeof peer->transport && peer->peer >= 0 &&
           (unsigned)peer->state <= OPAL_PEER_GONE && peer->waited >= 0;
}

static bool head_is_sound(const surveyed *worker, const opal__top_reply *head, size_t length) {
    const opal_snapshot *snapshot = &head->snapshot;
    return head->requests <= OPAL_TOP_PENDING_MOST && head->requests <= snapshot->request_count &&
           head->unmatched <= OPAL_TOP_PENDING_MOST &&
           head->unmatched <= snapshot->unmatched_count && head->peers <= OPAL_TOP_PEERS_MOST &&
           head->peers <= snapshot->peer_count && head->counters <= OPAL_TOP_COUNTERS_MOST &&
           head->counters <= head->counter_count &&
           length == sizeof *head + (head->requests + head->unmatched) * sizeof(opal_pending) +
                         head->peers * sizeof(opal_peer_summary) +
                         head->counters * sizeof(opal__top_counter) &&
           snapshot->id == worker->id && snapshot->instance == worker->instance &&
           snapshot->ranks >= 0 && snapshot->ranks <= OPAL_PEER_MAX + 1 && snapshot->waiting >= 0 &&
           snapshot->idle >= 0;
}

static int by_peer(const void *left, const void *right) {
    return ((const opal_peer_summary *)left)->peer - ((const opal_peer_summary *)right)->peer;
}

/* Points the snapshot at the arrays that follow it, and validates them. */
static bool unpack(opal__top_reply *reply) {
    opal_pending *pending = (opal_pending *)(reply + 1);
    opal_peer_summary *peers = (opal_peer_summary *)(pending + reply->requests + reply->unmatched);
    for (size_t i = 0; i < reply->requests + reply->unmatched; i++)
        if (!pending_is_sound(&pending[i]))
            return false;
    for (size_t i = 0; i < reply->peers; i++)
        if (!peer_is_sound(&peers[i]))
            return false;
    qsort(peers, reply->peers, sizeof *peers, by_peer);
    reply->snapshot.requests = pending;
    reply->snapshot.unmatched = pending + reply->requests;
    reply->snapshot.peers = peers;
    return true;
}

static traffic traffic_of(const opal__top_reply *reply) {
    traffic sum = {.time = opal__now()};
    for (size_t i = 0; i < reply->peers; i++) {
        const opal_peer_summary *peer = &reply->snapshot.peers[i];
        sum.messages_sent += peer->messages_sent;
        sum.bytes_sent += peer->bytes_sent;
        sum.messages_received += peer->messages_received;
        sum.bytes_received += peer->bytes_received;
    }
    return sum;
}

opal_status survey_take_reply(surveyed *worker, const void *bytes, size_t length) {
    opal__top_reply head = {0};
    memcpy(&head, bytes, length < sizeof head ? length : sizeof head);
    bool foreign = length >= sizeof head.version && head.version != OPAL_TOP_VERSION;
    worker->contact = foreign ? CONTACT_OTHER_RELEASE : CONTACT_DAMAGED;
    if (foreign || !head_is_sound(worker, &head, length))
        return OPAL_OK;
    opal__top_reply *reply = malloc(length);
    if (!reply)
        return OPAL_FAIL_MEMORY();
    if (!unpack(memcpy(reply, bytes, length))) {
        free(reply);
        return OPAL_OK;
    }
    free(worker->reply);
    worker->reply = reply;
    worker->traffic = traffic_of(reply);
    worker->contact = CONTACT_ANSWERED;
    return OPAL_OK;
}

const opal__top_counter *survey_counters(const surveyed *worker) {
    return (const opal__top_counter *)(worker->reply->snapshot.peers + worker->reply->peers);
}

const opal_peer_summary *survey_peer(const surveyed *worker, int peer) {
    return bsearch(&(opal_peer_summary){.peer = peer}, worker->reply->snapshot.peers,
                   worker->reply->peers, sizeof(opal_peer_summary), by_peer);
}
