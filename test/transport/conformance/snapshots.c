/* What a worker reports about its requests, in a snapshot and in error messages. */
#include "test/transport/conformance/operations.h"

#include <opal/group.h>
#include <opal/snapshot.h>

static opal_snapshot *taken;

static const opal_snapshot *snapshot(void) {
    opal_snapshot_destroy(taken);
    CHECK_OK(opal_worker_snapshot(me.worker, &taken));
    return taken;
}

static const opal_pending *find(const opal_pending *list, size_t count, opal_operation operation,
                                opal_envelope envelope) {
    for (const opal_pending *each = list; each < list + count; each++)
        if (each->operation == operation && each->envelope.peer == envelope.peer &&
            each->envelope.tag == envelope.tag && each->envelope.channel == envelope.channel)
            return each;
    rank_fail("no operation %d has peer %d, tag %d and channel %d", operation, envelope.peer,
              envelope.tag, envelope.channel);
}

#define REQUEST(...) AT(find(taken->requests, taken->request_count, __VA_ARGS__))
#define UNMATCHED(...) AT(find(taken->unmatched, taken->unmatched_count, __VA_ARGS__))

static void snapshot_lists_what_is_pending(void) {
    const opal_envelope early = {1, 41, 3};
    link_with(me.next);
    if (me.id == 1) {
        PUT(at(0, 42), MEDIUM, 0);
        CHECK_OK(letter_send(0, (letter){.id = 9, .length = SMALL}));
        PUT(at(0, 1), SMALL, 0);
        AT(rank_hear(0));
        rank_leave();
    }
    GET(at(1, 1), SMALL, 0);
    int64_t start = opal__now();
    parcel *receive = parcel_receive(early, MEDIUM);
    CHECK_STATUS(opal_request_wait(&receive->request, 5 * MOMENT), OPAL_ERR_TIMEOUT);
    parcel *send = parcel_send(STANDARD, at(1, 7), LARGE, 0), *any = parcel_receive(at(-1, 8), 0);
    opal_group *group;
    opal_request calls[2];
    CHECK_OK(opal_worker_group(me.worker, &group));
    CHECK_OK(opal_group_barrier(group, &calls[0]));
    CHECK_OK(opal_group_broadcast(group, 0, &start, 1, &calls[1]));

    CHECK_EQUAL(snapshot()->request_count, 5);
    int64_t elapsed = opal__now() - start;
    CHECK(taken->id == 0 && taken->waiting == 0 && taken->idle <= elapsed - 3 * MOMENT);
    const opal_pending *oldest = REQUEST(OPAL_OPERATION_RECEIVE, early);
    CHECK(oldest == taken->requests && oldest->length == MEDIUM && !oldest->awaited);
    CHECK(oldest->stage == OPAL_STAGE_UNMATCHED && oldest->age <= elapsed + MOMENT);
    CHECK(REQUEST(OPAL_OPERATION_SEND, at(1, 7))->age <= oldest->age);
    CHECK_EQUAL(REQUEST(OPAL_OPERATION_SEND, at(1, 7))->stage, OPAL_STAGE_UNMATCHED);
    REQUEST(OPAL_OPERATION_RECEIVE, at(OPAL_ANY_PEER, 8));
    CHECK_EQUAL(REQUEST(OPAL_OPERATION_BARRIER, at(1, 1))->members, 2);
    CHECK_EQUAL(REQUEST(OPAL_OPERATION_BROADCAST, at(OPAL_NULL_PEER, 2))->stage, OPAL_STAGE_QUEUED);
    CHECK_EQUAL(taken->unmatched_count, 2);
    CHECK_EQUAL(UNMATCHED(OPAL_OPERATION_SEND, at(1, 42))->length, MEDIUM);
    CHECK_EQUAL(UNMATCHED(OPAL_OPERATION_AM_SEND, at(1, 9))->length, SMALL);

    opal_peer_info info = info_on(1);
    const opal_peer_summary *peer = taken->peers;
    CHECK(taken->peer_count == 1 && peer->peer == 1 && peer->state == OPAL_PEER_LINKED);
    CHECK(strcmp(peer->transport, me.over->transport) == 0 && peer->instance != taken->instance);
    CHECK(peer->bytes_sent == info.bytes_sent && peer->bytes_received == info.bytes_received);
    CHECK(peer->waited == info.waited && peer->waited >= 5 * MOMENT);

    rank_tell(1);
    AT(parcel_end(receive, OPAL_ERR_PEER_GONE));
    AT(parcel_end(send, OPAL_ERR_PEER_GONE));
    AT(parcel_end(any, OPAL_ERR_PEER_GONE));
    CHECK_STATUS(opal_request_wait_all(calls, 2, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    CHECK_EQUAL(snapshot()->request_count, 0);
    opal_snapshot_destroy(taken);
}

static void wait_for_rank_1(int number) {
    CHECK_OK(number == 0   ? opal_probe(me.worker, at(1, 0), OPAL_FOREVER, NULL, NULL)
             : number == 1 ? opal_barrier(me.worker)
             : number == 2 ? opal_ssend(me.worker, at(1, 2), NULL, 0)
                           : opal_recv(me.worker, at(1, 3), NULL, 0, NULL));
}

static void watch_the_waits(void) {
    while (snapshot()->waiting < OPS_THREADS || taken->idle < 2 * MOMENT)
        nap(MOMENT / 4);
    CHECK_EQUAL(taken->request_count, OPS_THREADS);
    CHECK(REQUEST(OPAL_OPERATION_PROBE, at(1, 0))->awaited);
    CHECK(REQUEST(OPAL_OPERATION_BARRIER, at(1, 1))->awaited);
    CHECK(REQUEST(OPAL_OPERATION_SEND, at(1, 2))->awaited);
    CHECK(REQUEST(OPAL_OPERATION_RECEIVE, at(1, 3))->age >= MOMENT);
    CHECK(taken->peers->waited >= OPS_THREADS * MOMENT);
    opal_snapshot_destroy(taken);
    rank_tell(1);
}

static void snapshot_shows_who_waits(void) {
    link_with(me.next);
    if (me.id == 0) {
        run_in_threads(wait_for_rank_1, watch_the_waits);
        return;
    }
    AT(rank_hear(0));
    PUT(at(0, 0), 0, 0);
    PUT(at(0, 3), 0, 0);
    GET(at(0, 2), 0, 0);
    CHECK_OK(opal_barrier(me.worker));
}

#define CHECK_SAYS(call, status, text) \
    (CHECK_STATUS(call, status), CHECK_CONTAINS(opal_last_error(), text))

static void errors_name_their_request(void) {
    const opal_envelope from = {1, 41, 3}, to = {1, 42, 4};
    const char *receive = "the receive from rank 1 with tag 41 on channel 3";
    const char *send = "the send to rank 1 with tag 42 on channel 4";
    if (me.id == 1) {
        PUT(((opal_envelope){0, 41, 3}), SMALL, 0);
        AT(rank_hear(0));
        rank_leave();
    }
    CHECK_SAYS(opal_recv(me.worker, from, NULL, 0, NULL), OPAL_ERR_TRUNCATED, receive);
    CHECK_SAYS(opal_recv(me.worker, from, NULL, 1, NULL), OPAL_ERR_ARGUMENT, receive);
    CHECK_SAYS(opal_send(me.worker, to, NULL, 1), OPAL_ERR_ARGUMENT, send);
    CHECK_SAYS(
        opal_probe(me.worker, ANYTHING, 0, NULL, NULL), OPAL_ERR_TIMEOUT,
        "the time ran out while waiting for the probe from any peer with any tag on channel 0");

    opal_request requests[40] = {0}, barrier;
    size_t index;
    CHECK_OK(opal_irecv(me.worker, from, NULL, 0, &requests[1]));
    CHECK_SAYS(opal_request_wait(&requests[1], 0), OPAL_ERR_TIMEOUT, receive);
    CHECK_SAYS(opal_request_wait_all(requests, 2, 1), OPAL_ERR_TIMEOUT, receive);
    CHECK_SAYS(opal_request_wait_any(requests, 2, 1, &index), OPAL_ERR_TIMEOUT, receive);
    CHECK_SAYS(opal_request_wait_any(requests, 40, 1, &index), OPAL_ERR_TIMEOUT, receive);
    opal_request_cancel(&requests[1]);
    CHECK_SAYS(opal_request_wait(&requests[1], 0), OPAL_ERR_CANCELLED, receive);
    CHECK_OK(opal_issend(me.worker, to, NULL, 0, requests));
    CHECK_SAYS(opal_request_wait(requests, 1), OPAL_ERR_TIMEOUT, send);
    opal_group *group;
    CHECK_OK(opal_worker_group(me.worker, &group));
    CHECK_OK(opal_group_barrier(group, &barrier));
    CHECK_SAYS(opal_request_wait(&barrier, 1), OPAL_ERR_TIMEOUT, "the barrier with rank 1");

    rank_tell(1);
    CHECK_SAYS(opal_request_wait(requests, OPAL_FOREVER), OPAL_ERR_PEER_GONE, send);
    CHECK_SAYS(opal_request_wait(&barrier, OPAL_FOREVER), OPAL_ERR_PEER_GONE,
               "the barrier has failed: rank 1 has gone");
    CHECK_SAYS(opal_recv(me.worker, from, NULL, 0, NULL), OPAL_ERR_PEER_GONE, receive);
    CHECK_SAYS(opal_send(me.worker, to, NULL, 0), OPAL_ERR_PEER_GONE, send);
    CHECK_SAYS(opal_bsend(me.worker, to, NULL, 0), OPAL_ERR_PEER_GONE, send);
    CHECK_SAYS(opal_probe(me.worker, from, 0, NULL, NULL), OPAL_ERR_PEER_GONE,
               "the probe from rank 1 with tag 41 on channel 3 has failed: rank 1 has gone");
    CHECK_SAYS(letter_send(1, (letter){.id = 6, .header_length = 5}), OPAL_ERR_PEER_GONE,
               "the active message to rank 1 for handler 6 has failed");
}

const scenario snapshot_scenarios[] = {SCENARIO(snapshot_lists_what_is_pending, 2, LEAVES | WARNS),
                                       SCENARIO(snapshot_shows_who_waits, 2, THREADS),
                                       SCENARIO(errors_name_their_request, 2, LEAVES),
                                       {0}};
