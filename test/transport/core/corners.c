/* Races and corner cases in the front end, staged with several workers of one process over sm. */
#include "opal/util/clock.h"
#include "opal/util/list.h"
#include "test/support/harness.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define PATIENCE OPAL_MILLISECONDS(20000)
enum { LARGE = 100000, RELEASE = 99 /* the tag that ends the sleeper's receive */ };

static opal_worker *workers[3];
static pthread_t sleeper;
static const char large[LARGE];

static void create_workers(unsigned flags_of_first) {
    opal_context *context = TEST_CONTEXT("transport", "self,sm");
    for (int id = 0; id < (int)OPAL_COUNT(workers); id++) {
        opal_worker_options options = {
            .size = sizeof options, .id = id, .flags = id ? 0 : flags_of_first};
        ASSERT_OK(opal_worker_create(context, &options, &workers[id]));
    }
    opal_context_destroy(context);
}

static void destroy_worker(int id) {
    ASSERT_OK(opal_worker_destroy(workers[id]));
    workers[id] = NULL;
}

static void destroy_workers(void) {
    for (int id = 0; id < (int)OPAL_COUNT(workers); id++)
        destroy_worker(id);
}

static void add_to_first(int id) {
    size_t length;
    const void *address = opal_worker_address(workers[id], &length);
    ASSERT_OK(opal_worker_add_peer(workers[0], address, length, NULL));
}

/* Long enough, as a rule, for another thread to fall asleep. If not, a test passes too easily. */
static void let_others_settle(void) {
    poll(NULL, 0, 200);
}

/* ---- One thread ---- */

/* The receive's buffer lies just before the send's, at it, or just after. */
START_TEST(a_worker_may_receive_over_what_it_sends) {
    static unsigned char bytes[LARGE + 32], sent[LARGE];
    unsigned char *from = bytes + 16, *to = &bytes[(size_t)_i * 16];
    uint64_t seed = (uint64_t)_i;
    for (size_t i = 0; i < LARGE; i++)
        from[i] = sent[i] = (unsigned char)test_random(&seed);
    create_workers(0);
    opal_request request;
    ASSERT_OK(opal_irecv(workers[0], (opal_envelope){0}, to, LARGE, &request));
    ASSERT_OK(opal_send(workers[0], (opal_envelope){0}, from, LARGE));
    ASSERT_OK(opal_request_wait(&request, PATIENCE));
    ck_assert(memcmp(to, sent, LARGE) == 0);
    destroy_workers();
}
END_TEST

START_TEST(time_out_of_wait_all_repeats_no_report) {
    create_workers(0);
    opal_request requests[2];
    size_t index;
    ASSERT_OK(opal_isend(workers[0], (opal_envelope){OPAL_NULL_PEER, 0, 0}, NULL, 0, &requests[0]));
    ASSERT_OK(opal_irecv(workers[0], (opal_envelope){0}, NULL, 0, &requests[1]));
    ASSERT_OK(opal_request_wait_any(requests, 2, 0, &index));
    ASSERT_STATUS(opal_request_wait_all(requests, 2, 0), OPAL_ERR_TIMEOUT);
    ASSERT_STATUS(opal_request_wait_any(requests, 2, 0, &index), OPAL_ERR_TIMEOUT);
    destroy_workers();
}
END_TEST

START_TEST(a_deadline_in_the_past_ends_a_wait) {
    create_workers(0);
    opal_request request;
    ASSERT_OK(opal_irecv(workers[0], (opal_envelope){0}, NULL, 0, &request));
    const int64_t left[] = {-1, -OPAL_MILLISECONDS(5), INT64_MIN};
    for (size_t i = 0; i < OPAL_COUNT(left); i++) {
        ASSERT_STATUS(opal_request_wait(&request, left[i]), OPAL_ERR_TIMEOUT);
        ASSERT_STATUS(opal_probe(workers[0], (opal_envelope){0}, left[i], NULL, NULL),
                      OPAL_ERR_TIMEOUT);
    }
    destroy_workers();
}
END_TEST

START_TEST(flush_counts_the_losses_of_each_rank) {
    create_workers(0);
    for (int id = 1; id <= 2; id++) {
        add_to_first(id);
        for (int i = 0; i < id + 2; i++)
            ASSERT_OK(opal_bsend(workers[0], (opal_envelope){id, 0, 0}, large, LARGE));
        destroy_worker(id);
    }
    ASSERT_REFUSED(opal_worker_flush(workers[0], PATIENCE), OPAL_ERR_PEER_GONE,
                   "7 buffered messages were lost (3 to rank 1, 4 to rank 2)");
    destroy_workers();
}
END_TEST

START_TEST(flush_that_times_out_tells_of_losses_too) {
    create_workers(0);
    for (int id = 1; id <= 2; id++) {
        add_to_first(id);
        ASSERT_OK(opal_bsend(workers[0], (opal_envelope){id, 0, 0}, large, LARGE));
    }
    destroy_worker(1);
    ASSERT_STATUS(opal_recv(workers[0], (opal_envelope){1, 0, 0}, NULL, 0, NULL),
                  OPAL_ERR_PEER_GONE);
    ASSERT_STATUS(opal_worker_flush(workers[0], 0), OPAL_ERR_TIMEOUT);
    ASSERT_CONTAINS(opal_last_error(), "not delivered in time (1 to rank 2)");
    ASSERT_CONTAINS(opal_last_error(), "lost (1 to rank 1)");
    destroy_worker(2);
    ASSERT_REFUSED(opal_worker_flush(workers[0], PATIENCE), OPAL_ERR_PEER_GONE,
                   "lost (1 to rank 1, 1 to rank 2)");
    destroy_workers();
}
END_TEST

START_TEST(wildcard_notices_the_end_of_a_peer_added_later) {
    create_workers(0);
    opal_request request;
    ASSERT_OK(opal_irecv(workers[0], (opal_envelope){OPAL_ANY_PEER, 0, 0}, NULL, 0, &request));
    add_to_first(1);
    destroy_worker(1);
    ASSERT_STATUS(opal_request_wait(&request, PATIENCE), OPAL_ERR_PEER_GONE);
    destroy_workers();
}
END_TEST

/* Every second send is cancelled, oldest first. In the first round they all have one tag. */
START_TEST(cancels_find_their_offers) {
    enum { COUNT = 4000 };
    static opal_request sends[COUNT];
    static int numbers[COUNT];
    create_workers(0);
    for (int i = 0; i < COUNT; i++) {
        numbers[i] = i;
        ASSERT_OK(opal_issend(workers[0], (opal_envelope){0, _i * i, 5}, &numbers[i], sizeof(int),
                              &sends[i]));
    }
    for (int i = 0; i < COUNT; i += 2)
        opal_request_cancel(&sends[i]);
    for (int i = 0; i < COUNT; i += 2)
        ASSERT_STATUS(opal_request_wait(&sends[i], PATIENCE), OPAL_ERR_CANCELLED);
    for (int i = 1, number; i < COUNT; i += 2) {
        ASSERT_OK(opal_recv(workers[0], (opal_envelope){0, OPAL_ANY_TAG, 5}, &number, sizeof number,
                            NULL));
        ck_assert_int_eq(number, i);
        ASSERT_OK(opal_request_wait(&sends[i], PATIENCE));
    }
    destroy_workers();
}
END_TEST

/* ---- While another thread sleeps in a receive, and so is the one that polls ---- */

static void *receive_release(void *arg) {
    (void)arg;
    ASSERT_OK(opal_recv(workers[0], (opal_envelope){0, RELEASE, 0}, NULL, 0, NULL));
    return NULL;
}

static void start_sleeper(void) {
    ck_assert_int_eq(pthread_create(&sleeper, NULL, receive_release, NULL), 0);
    let_others_settle();
}

static void stop_sleeper(void) {
    ASSERT_OK(opal_send(workers[0], (opal_envelope){0, RELEASE, 0}, NULL, 0));
    pthread_join(sleeper, NULL);
}

static atomic_bool wake_is_made;

static void *wake_soon(void *arg) {
    (void)arg;
    let_others_settle();
    atomic_store(&wake_is_made, true);
    opal_worker_wake(workers[0]);
    return NULL;
}

/* A wait that has slept to its deadline still polls once more, and so may hide a lost wake-up. */
static void assert_before(int64_t deadline) {
    ck_assert_msg(opal__now() < deadline, "only its timeout has ended the wait");
}

START_TEST(wake_reaches_a_second_waiting_thread) {
    create_workers(OPAL_WORKER_THREAD_SAFE);
    start_sleeper();
    pthread_t waker;
    ck_assert_int_eq(pthread_create(&waker, NULL, wake_soon, NULL), 0);
    int64_t deadline = opal__deadline(PATIENCE);
    while (!atomic_load(&wake_is_made))
        ASSERT_OK(opal_worker_progress(workers[0], PATIENCE));
    assert_before(deadline);
    pthread_join(waker, NULL);
    stop_sleeper();
    destroy_workers();
}
END_TEST

/* Makes itself due again, and lets the sleeper pass that over; in the end it sends tag 1. */
static void chain_to_send(opal_request *request, void *arg) {
    int call = ++*(int *)arg;
    if (call == 4) {
        ASSERT_OK(opal_send(workers[0], (opal_envelope){0, 1, 0}, NULL, 0));
        return;
    }
    ASSERT_OK(opal_isend(workers[0], (opal_envelope){OPAL_NULL_PEER, 0, 0}, NULL, 0, request));
    opal_request_on_done(request, chain_to_send, arg);
    if (call == 1)
        start_sleeper();
    else
        let_others_settle();
}

static void *cancel_soon(void *request) {
    let_others_settle();
    opal_request_cancel(request);
    return NULL;
}

/* The first callback runs deep in the probe's wait, and meanwhile the sleeper takes over. */
START_TEST(callback_that_a_callback_makes_due_runs) {
    create_workers(OPAL_WORKER_THREAD_SAFE);
    opal_request request;
    ASSERT_OK(opal_irecv(workers[0], (opal_envelope){0, 2, 0}, NULL, 0, &request));
    int calls = 0;
    opal_request_on_done(&request, chain_to_send, &calls);
    pthread_t canceller;
    ck_assert_int_eq(pthread_create(&canceller, NULL, cancel_soon, &request), 0);
    int64_t deadline = opal__deadline(PATIENCE);
    ASSERT_OK(opal_probe(workers[0], (opal_envelope){0, 1, 0}, PATIENCE, NULL, NULL));
    assert_before(deadline);
    pthread_join(canceller, NULL);
    stop_sleeper();
    destroy_workers();
}
END_TEST

static void *destroy_last_then_next(void *arg) {
    (void)arg;
    let_others_settle();
    destroy_worker(2);
    destroy_worker(1);
    return NULL;
}

/* The probe watches rank 1. When that ends it turns to rank 2, which refuses the connection. */
START_TEST(second_waiting_thread_notices_the_last_end) {
    create_workers(OPAL_WORKER_THREAD_SAFE);
    add_to_first(1);
    add_to_first(2);
    start_sleeper();
    pthread_t destroyer;
    ck_assert_int_eq(pthread_create(&destroyer, NULL, destroy_last_then_next, NULL), 0);
    int64_t deadline = opal__deadline(PATIENCE);
    ASSERT_STATUS(
        opal_probe(workers[0], (opal_envelope){OPAL_ANY_PEER, 1, 0}, PATIENCE, NULL, NULL),
        OPAL_ERR_PEER_GONE);
    assert_before(deadline);
    pthread_join(destroyer, NULL);
    stop_sleeper();
    destroy_workers();
}
END_TEST

static struct pollfd arm_host(void) {
    while (opal_worker_arm(workers[0]) == OPAL_AGAIN)
        opal_worker_progress(workers[0], 0);
    return (struct pollfd){.fd = opal_worker_fd(workers[0]), .events = POLLIN};
}

START_TEST(wake_reaches_the_host_past_a_waiting_thread) {
    create_workers(OPAL_WORKER_THREAD_SAFE);
    start_sleeper();
    struct pollfd host = arm_host();
    opal_worker_wake(workers[0]);
    let_others_settle();
    ck_assert_int_eq(poll(&host, 1, 0), 1);

    /* It falls quiet again. */
    do {
        opal_worker_progress(workers[0], 0);
        host = arm_host();
        let_others_settle();
    } while (poll(&host, 1, 0) == 1);
    stop_sleeper();
    destroy_workers();
}
END_TEST

START_TEST(host_hears_of_what_a_waiting_thread_took_in) {
    create_workers(OPAL_WORKER_THREAD_SAFE);
    size_t length;
    const void *address = opal_worker_address(workers[0], &length);
    ASSERT_OK(opal_worker_add_peer(workers[1], address, length, NULL));
    start_sleeper();
    struct pollfd host = arm_host();
    ASSERT_OK(opal_send(workers[1], (opal_envelope){0, 1, 0}, NULL, 0));
    let_others_settle();
    ck_assert_int_eq(poll(&host, 1, (int)(PATIENCE / OPAL_MILLISECONDS(1))), 1);
    stop_sleeper();
    destroy_workers();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("corners");
    TCase *group = test_group(suite, "one thread");
    tcase_add_loop_test(group, a_worker_may_receive_over_what_it_sends, 0, 3);
    tcase_add_test(group, time_out_of_wait_all_repeats_no_report);
    tcase_add_test(group, a_deadline_in_the_past_ends_a_wait);
    tcase_add_test(group, flush_counts_the_losses_of_each_rank);
    tcase_add_test(group, flush_that_times_out_tells_of_losses_too);
    tcase_add_test(group, wildcard_notices_the_end_of_a_peer_added_later);
    tcase_add_loop_test(group, cancels_find_their_offers, 0, 2);
    group = test_group(suite, "threads");
    tcase_add_test(group, wake_reaches_a_second_waiting_thread);
    tcase_add_test(group, callback_that_a_callback_makes_due_runs);
    tcase_add_test(group, second_waiting_thread_notices_the_last_end);
    tcase_add_test(group, wake_reaches_the_host_past_a_waiting_thread);
    tcase_add_test(group, host_hears_of_what_a_waiting_thread_took_in);
    return suite;
}
