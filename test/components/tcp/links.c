/* tcp links that are up: beside sm links, with a busy peer, and across a partition. */
#include "test/components/tcp/support.h"

#include "opal/util/clock.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define IMPATIENT "transport_tcp_partition_timeout", "2s"
#define MIXED "transport", "self,sm,tcp"

/* More than the kernel holds for a connection. */
enum { HUGE = 64 << 20 };

typedef struct bulk {
    char *from, *to;
    opal_request sending, receiving;
} bulk;

/* Gets a huge message moving, and leaves the sender at a full window. */
static void start_bulk(bulk *self, party *sender, party *receiver) {
    static char from_buffer[HUGE], to_buffer[HUGE];
    *self = (bulk){.from = from_buffer, .to = to_buffer};
    self->to[0] = self->to[HUGE - 1] = 0;
    self->from[0] = self->from[HUGE - 1] = 'x';
    opal_envelope to = {.peer = receiver->id, .tag = 1}, from = {.peer = sender->id, .tag = 1};
    ASSERT_OK(opal_isend(sender->worker, to, self->from, HUGE, &self->sending));
    ASSERT_OK(opal_irecv(receiver->worker, from, self->to, HUGE, &self->receiving));
    while (!self->to[0])
        run_all(0);
    run_one(sender, 100);
}

static void end_bulk(bulk *self, opal_status status) {
    ASSERT_STATUS(complete(&self->sending), status);
    ASSERT_STATUS(complete(&self->receiving), status);
    ck_assert_int_eq(self->to[HUGE - 1], status == OPAL_OK ? 'x' : 0);
}

START_TEST(messages_pass_a_huge_one) {
    party *a = PLAIN_PARTY(0), *b = PLAIN_PARTY(1);
    introduce(a, b);
    bulk huge;
    start_bulk(&huge, a, b);
    converse(a, b);
    ck_assert_int_eq(huge.to[HUGE - 1], 0);
    end_bulk(&huge, OPAL_OK);
}
END_TEST

START_TEST(a_busy_peer_is_no_partition) {
    party *a = PARTY(0, IMPATIENT), *full = PARTY(1, IMPATIENT), *idle = PARTY(2, IMPATIENT);
    introduce(a, full);
    introduce(a, idle);
    converse(a, idle);
    bulk huge;
    start_bulk(&huge, a, full);
    run_one(a, test_is_long() ? 30000 : 5000);
    end_bulk(&huge, OPAL_OK);
    converse(a, idle);
}
END_TEST

static void expect_partition(party *self, const party *peer, opal_request *request) {
    ASSERT_STATUS(opal_request_wait(request, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    ck_assert_int_eq(info_of(self, peer).state, OPAL_PEER_GONE);
    ASSERT_CONTAINS(opal_last_error(), "stayed silent for transport_tcp_partition_timeout");
}

/*
 * In the test's own network namespace, loopback goes down and no packet passes any more. The peers
 * have a short partition_timeout from the start; `a` gets one only once its connections exist.
 */
START_TEST(a_partition_fails_a_link_in_any_state) {
    if (!enter_network_namespace("a tcp partition"))
        return;
    party *a = PARTY(0, "transport_tcp_partition_timeout", "900s"), *peers[4];
    enum { IDLE, WRITTEN, FULL, UNANSWERED };
    for (int i = IDLE; i <= UNANSWERED; i++)
        introduce(a, peers[i] = PARTY(1 + i, IMPATIENT));
    converse(a, peers[IDLE]);
    converse(a, peers[WRITTEN]);
    bulk huge;
    start_bulk(&huge, a, peers[FULL]);
    opal_request idle, written, unanswered;
    ASSERT_OK(opal_irecv(a->worker, envelope_of(peers[IDLE]), NULL, 0, &idle));
    ASSERT_OK(opal_irecv(a->worker, envelope_of(peers[UNANSWERED]), NULL, 0, &unanswered));
    run_one(a, 10);
    ASSERT_OK(opal_param_set(a->context, IMPATIENT));

    set_loopback(false);
    int64_t cut_at = opal__now();
    ASSERT_OK(opal_issend(a->worker, envelope_of(peers[WRITTEN]), NULL, 0, &written));
    expect_partition(a, peers[IDLE], &idle);
    expect_partition(a, peers[WRITTEN], &written);
    expect_partition(a, peers[FULL], &huge.sending);
    ASSERT_STATUS(opal_request_wait(&unanswered, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    if (test_is_long())
        ck_assert_int_lt(opal__now() - cut_at, OPAL_MILLISECONDS(3500));
    end_bulk(&huge, OPAL_ERR_PEER_GONE);
    ck_assert_int_eq(party_counter(a, "transport_tcp_partitions"), 3);
}
END_TEST

/* The CPU time for each of `count` rendezvous messages that are all pending at once. */
static double time_transfers(party *a, party *b, size_t count) {
    static char bytes[100];
    opal_request *requests = calloc(2 * count, sizeof *requests);
    clock_t start = clock();
    for (size_t i = 0; i < count; i++) {
        opal_irecv(b->worker, envelope_of(a), bytes, sizeof bytes, &requests[count + i]);
        opal_issend(a->worker, envelope_of(b), bytes, sizeof bytes, &requests[i]);
    }
    for (size_t i = 0; i < 2 * count; i++) {
        while (requests[i].status == OPAL_PENDING) {
            opal_worker_progress(a->worker, 0);
            opal_worker_progress(b->worker, 0);
        }
        if (requests[i].status != OPAL_OK)
            ck_abort_msg("request %zu has failed", i);
    }
    free(requests);
    return (double)(clock() - start) / (double)count;
}

START_TEST(a_transfer_costs_no_more_among_100000) {
    party *a = PLAIN_PARTY(0), *b = PLAIN_PARTY(1);
    introduce(a, b);
    double few = time_transfers(a, b, 10000);
    ck_assert_double_lt(time_transfers(a, b, 100000), 3 * few);
}
END_TEST

/* ---- Beside sm ---- */

static party *hub, *spokes[2]; /* the hub reaches one by sm, and the other by tcp */

static void make_mixed_job(void) {
    hub = PARTY(0, MIXED);
    spokes[0] = PARTY(1, MIXED);
    spokes[1] = PLAIN_PARTY(2);
    for (int i = 0; i < 2; i++) {
        introduce(hub, spokes[i]);
        converse(hub, spokes[i]);
        opal_peer_info info = info_of(hub, spokes[i]);
        ck_assert_str_eq(info.transport, i ? "tcp" : "sm");
    }
}

START_TEST(one_descriptor_serves_both_transports) {
    make_mixed_job();
    struct pollfd watched = {.fd = opal_worker_fd(hub->worker), .events = POLLIN};
    for (int round = 0; round < 6; round++) {
        /* A long exchange first, after which tcp reads the link without its watch. */
        party *spoke = spokes[round % 2];
        for (int i = 0; i < 100; i++) {
            ASSERT_OK(opal_send(spoke->worker, envelope_of(hub), NULL, 0));
            ASSERT_OK(opal_recv(hub->worker, envelope_of(spoke), NULL, 0, NULL));
        }
        while (opal_worker_arm(hub->worker) != OPAL_OK || poll(&watched, 1, 0) != 0)
            opal_worker_progress(hub->worker, 0);
        ASSERT_OK(opal_send(spoke->worker, envelope_of(hub), NULL, 0));
        ck_assert_int_eq(poll(&watched, 1, 60000), 1);
        ASSERT_OK(opal_recv(hub->worker, envelope_of(spoke), NULL, 0, NULL));
    }
}
END_TEST

/* The hub is never short of a message on the busy link, so it never sleeps or even waits. */
START_TEST(a_busy_link_starves_no_other) {
    make_mixed_job();
    party *busy = spokes[_i], *quiet = spokes[1 - _i];
    run_all(20);
    for (int i = 0; i < 8; i++)
        ASSERT_OK(opal_send(busy->worker, envelope_of(hub), NULL, 0));
    opal_request request;
    ASSERT_OK(opal_irecv(hub->worker, envelope_of(quiet), NULL, 0, &request));
    ASSERT_OK(opal_send(quiet->worker, envelope_of(hub), NULL, 0));
    for (int passed = 0; request.status == OPAL_PENDING; passed++) {
        ck_assert_int_lt(passed, 100000);
        ASSERT_OK(opal_send(busy->worker, envelope_of(hub), NULL, 0));
        ASSERT_OK(opal_recv(hub->worker, envelope_of(busy), NULL, 0, NULL));
    }
    ASSERT_OK(opal_request_test(&request));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tcp_links");
    TCase *group = test_group(suite, "links");
    tcase_add_checked_fixture(group, NULL, parties_destroy);
    tcase_add_test(group, messages_pass_a_huge_one);
    tcase_add_test(group, a_busy_peer_is_no_partition);
    tcase_add_test(group, a_partition_fails_a_link_in_any_state);
    tcase_add_test(group, one_descriptor_serves_both_transports);
    tcase_add_loop_test(group, a_busy_link_starves_no_other, 0, 2);
    if (test_is_long())
        tcase_add_test(group, a_transfer_costs_no_more_among_100000);
    if ((group = encrypted_group(suite, "encrypted", parties_destroy)))
        tcase_add_test(group, one_descriptor_serves_both_transports);
    if (group && test_is_long()) {
        tcase_add_test(group, messages_pass_a_huge_one);
        tcase_add_test(group, a_busy_peer_is_no_partition);
        tcase_add_loop_test(group, a_busy_link_starves_no_other, 0, 2);
    }
    return suite;
}
