/* Testing, waiting, cancelling, and completion callbacks. */
#include "test/support/ranks/parcel.h"

static void wait_times_out_and_leaves_the_request(void) {
    parcel *in = parcel_receive(at(me.previous, 1), SMALL);
    CHECK_STATUS(opal_request_test(&in->request), OPAL_PENDING);
    CHECK_STATUS(opal_request_wait(&in->request, 0), OPAL_ERR_TIMEOUT);
    int64_t start = opal__now();
    CHECK_STATUS(opal_request_wait(&in->request, MOMENT), OPAL_ERR_TIMEOUT);
    CHECK(opal__now() - start >= MOMENT);
    AT(check_soon(start, 10 * MOMENT));
    CHECK_STATUS(in->request.status, OPAL_PENDING);
    AT(rank_meet());
    PUT(at(me.next, 1), SMALL, 1);
    CHECK_OK(opal_request_wait(&in->request, INT64_MAX));
    AT(parcel_expect(in, at(me.previous, 1), SMALL, 1));
}

/* Testing alone must make the link and move every kind of message. */
static void testing_moves_messages(void) {
    parcel *in = parcel_receive(ANYTHING, LARGE);
    parcel *out = parcel_send(SYNCHRONOUS, at(me.next, 1), LARGE, 1);
    MARK();
    while (opal_request_test(&in->request) == OPAL_PENDING ||
           opal_request_test(&out->request) == OPAL_PENDING)
        continue;
    AT(parcel_expect(in, at(me.previous, 1), LARGE, 1));
    AT(parcel_end(out, OPAL_OK));
}

static void wait_for_all(void) {
    opal_request requests[4];
    char buffers[4][SMALL];
    CHECK_OK(opal_request_wait_all(requests, 0, OPAL_FOREVER));
    for (int i = 0; i < 4; i++)
        CHECK_OK(opal_irecv(me.worker, at(me.previous, i), buffers[i], i == 1 ? 3 : SMALL,
                            &requests[i]));
    for (int i = 0; i < 3; i++)
        PUT(at(me.next, i), SMALL, i);
    CHECK_OK(opal_request_wait(&requests[2], OPAL_FOREVER));
    CHECK_STATUS(opal_request_wait_all(requests, 4, MOMENT), OPAL_ERR_TIMEOUT);
    CHECK_STATUS(requests[3].status, OPAL_PENDING);
    AT(rank_meet());

    PUT(at(me.next, 3), SMALL, 3);
    CHECK_STATUS(opal_request_wait_all(requests, 4, OPAL_FOREVER), OPAL_ERR_TRUNCATED);
    for (int i = 0; i < 4; i++) {
        CHECK_STATUS(requests[i].status, i == 1 ? OPAL_ERR_TRUNCATED : OPAL_OK);
        AT(pattern_check(buffers[i], i == 1 ? 3 : SMALL, i));
    }
    CHECK_OK(opal_request_wait_all(requests + 2, 2, 0));
}

static void wait_for_any(void) {
    enum { COUNT = 6, UNUSED = 2 };
    static const int order[] = {4, 0, 5, 1, 3};
    opal_request requests[COUNT] = {0};
    char buffers[COUNT][SMALL];
    size_t index = 0;
    CHECK_STATUS(opal_request_wait_any(requests, COUNT, OPAL_FOREVER, &index), OPAL_ERR_NOT_FOUND);
    CHECK_EQUAL(index, COUNT);
    for (int i = 0; i < COUNT; i++)
        if (i != UNUSED)
            CHECK_OK(opal_irecv(me.worker, at(me.previous, i), buffers[i], i == 5 ? 1 : SMALL,
                                &requests[i]));
    for (size_t i = 0; i < OPAL_COUNT(order); i++) {
        CHECK_STATUS(opal_request_wait_any(requests, COUNT, MOMENT / 4, &index), OPAL_ERR_TIMEOUT);
        CHECK_EQUAL(index, COUNT);
        AT(rank_meet());
        PUT(at(me.next, order[i]), SMALL, i);
        CHECK_STATUS(opal_request_wait_any(requests, COUNT, OPAL_FOREVER, &index),
                     order[i] == 5 ? OPAL_ERR_TRUNCATED : OPAL_OK);
        CHECK_EQUAL(index, order[i]);
    }
    CHECK_STATUS(opal_request_wait_any(requests, COUNT, OPAL_FOREVER, &index), OPAL_ERR_NOT_FOUND);

    /* A slot that is used again is reported again, also when it is complete from the start. */
    CHECK_OK(opal_isend(me.worker, at(OPAL_NULL_PEER, 0), NULL, 0, &requests[1]));
    CHECK_OK(opal_request_wait_any(requests, COUNT, 0, &index));
    CHECK_EQUAL(index, 1);
}

static void cancel_receives(void) {
    const opal_envelope kinds[] = {at(me.previous, 1), at(OPAL_ANY_PEER, 1),
                                   at(me.previous, OPAL_ANY_TAG), ANYTHING};
    parcel *in[8];
    for (int i = 0; i < 8; i++)
        in[i] = parcel_receive(kinds[i % 4], SMALL);
    for (int i = 0; i < 8; i++) {
        if (i == 6)
            continue;
        opal_request_cancel(&in[i]->request);
        opal_request_cancel(&in[i]->request);
        AT(parcel_end(in[i], OPAL_ERR_CANCELLED));
    }
    AT(rank_meet());
    PUT(at(me.next, 1), SMALL, 1);
    CHECK_OK(opal_request_wait(&in[6]->request, OPAL_FOREVER));
    opal_request_cancel(&in[6]->request);
    AT(parcel_expect(in[6], at(me.previous, 1), SMALL, 1));
}

static void check_announced_send_cancels(send_mode mode, size_t length) {
    parcel *out = parcel_send(mode, at(me.next, 1), length, 1);
    CHECK_OK(opal_probe(me.worker, at(me.previous, 1), OPAL_FOREVER, NULL, NULL));
    AT(rank_meet());
    opal_request_cancel(&out->request);
    opal_request_cancel(&out->request);
    AT(parcel_end(out, OPAL_ERR_CANCELLED));
    AT(rank_meet());
    AT(check_nothing_comes(ANYTHING));
    AT(rank_meet());
    PUT(at(me.next, 1), SMALL, 2);
    GET(at(me.previous, 1), SMALL, 2);
}

static void cancel_announced_sends(void) {
    check_announced_send_cancels(SYNCHRONOUS, 0);
    check_announced_send_cancels(SYNCHRONOUS, MEDIUM);
    check_announced_send_cancels(SYNCHRONOUS, LARGE);
    check_announced_send_cancels(STANDARD, LARGE);
}

static void cancel_before_the_link_is_up(void) {
    if (me.id == 1) {
        AT(rank_hear_idle(0));
        AT(rank_hear(0));
        AT(parcel_expect(parcel_receive(ANYTHING, LARGE), at(0, 2), SMALL, 2));
        return;
    }
    parcel *out = parcel_send(SYNCHRONOUS, at(1, 1), LARGE, 1);
    opal_request_cancel(&out->request);
    rank_tell(1);
    AT(parcel_end(out, OPAL_ERR_CANCELLED));
    rank_tell(1);
    PUT(at(1, 2), SMALL, 2);
}

static void cancel_after_the_match_is_too_late(void) {
    for (int claim = 0; claim < 2; claim++) {
        parcel *out = parcel_send(SYNCHRONOUS, at(me.next, 1), LARGE, 1);
        parcel *in = parcel_create(LARGE);
        opal_message *claimed = NULL;
        CHECK_OK(opal_probe(me.worker, ANYTHING, OPAL_FOREVER, NULL, claim ? &claimed : NULL));
        if (!claim) {
            CHECK_OK(opal_irecv(me.worker, ANYTHING, in->data, LARGE, &in->request));
            opal_request_cancel(&in->request);
        }
        AT(rank_meet());
        opal_request_cancel(&out->request);
        AT(linger());
        if (claim)
            CHECK_OK(opal_irecv_claimed(me.worker, claimed, in->data, LARGE, &in->request));
        AT(parcel_expect(in, at(me.previous, 1), LARGE, 1));
        AT(parcel_end(out, OPAL_OK));
        AT(rank_meet());
    }
}

/* ---- Callbacks ---- */

static void count_call(opal_request *request, void *arg) {
    REQUIRE(request->status != OPAL_PENDING, "a callback ran for a pending request");
    ++*(int *)arg;
}

static void progress_until(const int *counter, int wanted) {
    while (*counter < wanted)
        REQUIRE_OK(opal_worker_progress(me.worker, OPAL_FOREVER));
}

static void callbacks_run_once(void) {
    parcel *all[] = {parcel_receive(at(me.previous, 1), LARGE),
                     parcel_receive(at(me.previous, 2), SMALL),
                     parcel_send(STANDARD, at(me.next, 1), LARGE, 1),
                     parcel_send(SYNCHRONOUS, at(me.next, 2), SMALL, 2),
                     parcel_send(STANDARD, at(OPAL_NULL_PEER, 0), SMALL, 0),
                     parcel_receive(at(me.previous, 3), SMALL)};
    int calls[OPAL_COUNT(all)] = {0};
    for (size_t i = 0; i < OPAL_COUNT(all); i++) {
        opal_request_on_done(&all[i]->request, count_call, &calls[i]);
        CHECK_EQUAL(calls[i], 0);
    }
    opal_request_cancel(&all[5]->request);
    CHECK_EQUAL(calls[5], 0);
    CHECK_OK(opal_request_wait(&all[0]->request, OPAL_FOREVER));
    for (size_t i = 0; i < OPAL_COUNT(all); i++)
        AT(progress_until(&calls[i], 1));
    AT(linger());
    AT(pattern_check(all[0]->data, LARGE, 1));
    for (size_t i = 0; i < OPAL_COUNT(all); i++) {
        CHECK_EQUAL(calls[i], 1);
        CHECK_STATUS(all[i]->request.status, i == 5 ? OPAL_ERR_CANCELLED : OPAL_OK);
        free(all[i]);
    }
}

static void free_parcel(opal_request *request, void *arg) {
    REQUIRE_OK(request->status);
    memset(request, 0xff, sizeof *request);
    free(OPAL_CONTAINER(request, parcel, request));
    ++*(int *)arg;
}

enum { CHAIN_LENGTH = 20000 };

typedef struct chain {
    opal_request request;
    char buffer[SMALL];
    int received, sent;
} chain;

static void continue_chain(opal_request *request, void *arg) {
    chain *links = arg;
    REQUIRE_OK(request->status);
    pattern_check(links->buffer, SMALL, links->received++);
    if (links->received == CHAIN_LENGTH)
        return;
    REQUIRE_OK(opal_irecv(me.worker, at(me.previous, 1), links->buffer, SMALL, request));
    opal_request_on_done(request, continue_chain, links);
}

/* Most messages are there before their receive, so callbacks that nested would use up the stack. */
static void callbacks_reuse_and_free_requests(void) {
    chain links = {0};
    for (int i = 0; i < CHAIN_LENGTH; i++)
        opal_request_on_done(&parcel_send(STANDARD, at(me.next, 1), SMALL, i)->request, free_parcel,
                             &links.sent);
    AT(progress_until(&links.sent, CHAIN_LENGTH));
    CHECK_OK(opal_irecv(me.worker, at(me.previous, 1), links.buffer, SMALL, &links.request));
    opal_request_on_done(&links.request, continue_chain, &links);
    AT(progress_until(&links.received, CHAIN_LENGTH));
}

static void exchange_inside(opal_request *request, void *arg) {
    check_status("the request", request->status, OPAL_ERR_TRUNCATED);
    check_contains(opal_last_error(), "57");
    parcel *out = parcel_send(SYNCHRONOUS, at(me.next, 2), LARGE, 2);
    GET(at(me.previous, 2), LARGE, 2);
    AT(parcel_end(out, OPAL_OK));
    CHECK_OK(opal_barrier(me.worker));
    PUT(at(me.next, 3), SMALL, 3);
    ++*(int *)arg;
}

static void callbacks_may_block(void) {
    int calls = 0;
    parcel *in = parcel_receive(at(me.previous, 1), 5);
    opal_request_on_done(&in->request, exchange_inside, &calls);
    PUT(at(me.next, 1), 57, 1);
    GET(at(me.previous, 3), SMALL, 3); /* which only a callback inside a wait sends */
    AT(progress_until(&calls, 1));
    free(in);
}

static void destroy_cancels_without_callbacks(void) {
    parcel *pending[] = {parcel_receive(at(me.previous, 9), SMALL),
                         parcel_receive(at(OPAL_ANY_PEER, 9), LARGE),
                         parcel_send(SYNCHRONOUS, at(me.next, 1), SMALL, 1),
                         parcel_send(STANDARD, at(me.next, 2), LARGE, 2)};
    int calls = 0;
    opal_message *claimed;
    PUT(at(me.next, 3), SMALL, 3);
    CHECK_OK(opal_probe(me.worker, at(me.previous, 3), OPAL_FOREVER, NULL, &claimed));
    AT(rank_meet());
    /* Rank 0 goes first, so its requests end by its own doing. */
    if (me.id != 0)
        AT(rank_hear_idle(0));
    for (size_t i = 0; i < OPAL_COUNT(pending); i++)
        opal_request_on_done(&pending[i]->request, count_call, &calls);
    CHECK_OK(rank_close());
    for (size_t i = 0; i < OPAL_COUNT(pending); i++) {
        if (me.id == 0)
            CHECK_STATUS(pending[i]->request.status, OPAL_ERR_CANCELLED);
        CHECK(pending[i]->request.status != OPAL_PENDING);
        free(pending[i]);
    }
    if (me.id == 0) {
        CHECK_EQUAL(calls, 0);
        if (me.count > 1)
            rank_tell(1);
    }
}

/* Rank 0 destroys its worker in mid-transfer and takes its buffers back. */
static void destroy_releases_buffers_in_use(void) {
    enum { LENGTH = 16 * LARGE };
    /* UCX is still connecting when the first message arrives, and 1.13 can crash if a peer ends
     * then: see docs/reference/ucx.md. */
    if (strcmp(me.over->transport, "ucx") == 0)
        AT(link_with(me.next));
    parcel *out = parcel_send(STANDARD, at(me.next, 1), LENGTH, 1);
    CHECK_OK(opal_probe(me.worker, at(me.previous, 1), OPAL_FOREVER, NULL, NULL));
    AT(rank_meet());
    parcel *in = parcel_receive(at(me.previous, 1), LENGTH);
    if (me.id == 0) {
        opal_request_wait(&in->request, test_random(&me.seed) % OPAL_MILLISECONDS(3));
        CHECK_OK(rank_close());
        memset(out->data, 0, LENGTH);
        memset(in->data, 0, LENGTH);
        AT(rank_hear(1));
        CHECK(in->data[0] == 0 && memcmp(in->data, in->data + 1, LENGTH - 1) == 0);
    } else {
        opal_status status = opal_request_wait(&in->request, OPAL_FOREVER);
        CHECK(status == OPAL_OK || status == OPAL_ERR_PEER_GONE);
        if (status == OPAL_OK)
            AT(pattern_check(in->data, LENGTH, 1));
        status = opal_request_wait(&out->request, OPAL_FOREVER);
        CHECK(status == OPAL_OK || status == OPAL_ERR_PEER_GONE);
        rank_tell(0);
    }
    free(in);
    free(out);
}

const scenario request_scenarios[] = {
    SCENARIO(wait_times_out_and_leaves_the_request, 2, ALONE),
    SCENARIO(testing_moves_messages, 2, ALONE),
    SCENARIO(wait_for_all, 2, ALONE),
    SCENARIO(wait_for_any, 2, ALONE),
    SCENARIO(cancel_receives, 2, ALONE),
    SCENARIO(cancel_announced_sends, 2, ALONE, {LARGE_WAITS}),
    SCENARIO(cancel_before_the_link_is_up, 2),
    SCENARIO(cancel_after_the_match_is_too_late, 2, ALONE | DATA_PATH),
    SCENARIO(callbacks_run_once, 2, ALONE),
    SCENARIO(callbacks_reuse_and_free_requests, 2, ALONE),
    SCENARIO(callbacks_may_block, 2, ALONE),
    SCENARIO(destroy_cancels_without_callbacks, 2, ALONE | LEAVES, {LARGE_WAITS}),
    SCENARIO(destroy_releases_buffers_in_use, 2, DATA_PATH | LEAVES, .jobs = 2, .long_jobs = 100),
    {0}};
