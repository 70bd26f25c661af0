/* Waiting among slow system calls and in a crowd, which stand-ins for two of libc's calls mimic. */
#include "mca/transport/worker.h"
#include "opal/util/clock.h"
#include "opal/util/os.h"
#include "test/support.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { YIELDS = 2000, SLOW = 2000, CLOSE = 6000 /* nanoseconds */, AFTER_A_PREEMPTION = 40 };
enum { SEND_AT = 20, TRIES = 5000 /* since a preemption can spoil any one wait */ };

static long yields, close_yields;
static bool crowded;        /* each yield counts as a switch to another process */
static opal_worker *sender; /* sends to peer 0 in yield number SEND_AT */

/* Makes a call that began at `start` take SLOW. */
static void end_slowly(int64_t start) {
    while (opal__now() - start < SLOW)
        continue;
}

__attribute__((visibility("default"))) int getrusage(__rusage_who_t who, struct rusage *usage) {
    int result = (int)syscall(SYS_getrusage, who, usage);
    usage->ru_nivcsw += crowded ? yields : 0;
    return result;
}

__attribute__((visibility("default"))) int sched_yield(void) {
    static int64_t last;
    int64_t start = opal__now();
    yields++;
    close_yields += start - last < CLOSE;
    last = start;
    if (sender && yields == SEND_AT) {
        opal_worker *once = sender;
        sender = NULL;
        ASSERT_OK(opal_send(once, (opal_envelope){.peer = 0}, "", 1));
    }
    end_slowly(start);
    return 0;
}

START_TEST(a_slow_yield_is_not_taken_for_a_crowd) {
    opal_context *context = TEST_CONTEXT("transport", "self", "transport_base_spin", "1s");
    opal_worker *worker;
    ASSERT_OK(opal_worker_create(context, NULL, &worker));
    long before = opal__os_preemptions();
    while (yields < YIELDS)
        opal_worker_progress(worker, OPAL_MILLISECONDS(5));
    ck_assert_int_le(close_yields, AFTER_A_PREEMPTION * (opal__os_preemptions() - before + 1));
    ASSERT_OK(opal_worker_destroy(worker));
    opal_context_destroy(context);
}
END_TEST

/* Only descriptors tell of a link's first message. */
START_TEST(a_crowded_worker_soon_looks_at_its_descriptors) {
    opal_context *context = TEST_CONTEXT("transport", "self,sm", "transport_base_spin", "1s");
    opal_worker *workers[2];
    for (int id = 0; id < 2; id++) {
        opal_worker_options options = {.size = sizeof options, .id = id};
        ASSERT_OK(opal_worker_create(context, &options, &workers[id]));
    }
    size_t length;
    const void *address = opal_worker_address(workers[0], &length);
    ASSERT_OK(opal_worker_add_peer(workers[1], address, length, NULL));
    crowded = true;
    for (yields = 0; yields < 10;)
        opal_worker_progress(workers[0], OPAL_MILLISECONDS(1));

    sender = workers[1];
    yields = 0;
    opal_envelope any = {.peer = OPAL_ANY_PEER};
    opal_status status;
    do /* a real preemption can end the yielding for a while */
        status = opal_probe(workers[0], any, OPAL_MILLISECONDS(100), NULL, NULL);
    while (status == OPAL_ERR_TIMEOUT);
    ASSERT_OK(status);
    ck_assert_int_le(yields, 3 * SEND_AT);

    crowded = false;
    for (int id = 0; id < 2; id++)
        ASSERT_OK(opal_worker_destroy(workers[id]));
    opal_context_destroy(context);
}
END_TEST

/* A worker whose only transport, self, is polled through `ops`. */
static opal_worker *create_lone_worker(opal_context *context, opal_transport_ops *ops) {
    opal_worker *worker;
    ASSERT_OK(opal_worker_create(context, NULL, &worker));
    opal_envelope self = {.peer = 0};
    char byte;
    ASSERT_OK(opal_bsend(worker, self, "", 1));
    ASSERT_OK(opal_recv(worker, self, &byte, 1, NULL));
    *ops = *worker->polled[0]->ops;
    worker->polled[0]->ops = ops;
    return worker;
}

static long polls;

static bool poll_slowly(opal_endpoint *endpoint) {
    (void)endpoint;
    polls++;
    end_slowly(opal__now());
    return false;
}

/* A delay only ever lowers the count. */
START_TEST(slow_polls_keep_to_the_spin_time) {
    enum { SPIN = 20000 };
    opal_context *context = TEST_CONTEXT("transport", "self", "transport_base_spin", "20us");
    opal_transport_ops ops;
    opal_worker *worker = create_lone_worker(context, &ops);
    worker->habits.round = OPAL__ROUND_MOST;
    opal_worker_arm(worker);
    ops.progress = poll_slowly;
    for (int wait = 0; wait < 20; wait++) {
        polls = 0;
        opal_worker_progress(worker, OPAL_MILLISECONDS(1));
        ck_assert_int_le(polls, 4 * SPIN / SLOW);
    }
    for (int tries = TRIES; tries > 0 && worker->habits.round > 1; tries--)
        opal_worker_progress(worker, OPAL_MILLISECONDS(1));
    ck_assert_int_eq(worker->habits.round, 1);
    ASSERT_OK(opal_worker_destroy(worker));
    opal_context_destroy(context);
}
END_TEST

static bool poll_quickly(opal_endpoint *endpoint) {
    (void)endpoint;
    return false;
}

START_TEST(quick_polls_make_the_rounds_longer) {
    opal_context *context = TEST_CONTEXT("transport", "self", "transport_base_spin", "1s");
    opal_transport_ops ops;
    opal_worker *worker = create_lone_worker(context, &ops);
    ops.progress = poll_quickly;
    worker->habits.round = 1;
    for (int tries = TRIES; tries > 0 && worker->habits.round == 1; tries--)
        opal_worker_progress(worker, OPAL_MILLISECONDS(1));
    ck_assert_int_gt(worker->habits.round, 1);
    ASSERT_OK(opal_worker_destroy(worker));
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_stay_that_ends_in_a_sleep_was_in_vain) {
    opal_context *context = TEST_CONTEXT("transport", "self", "transport_base_spin", "0us");
    opal_worker *worker;
    ASSERT_OK(opal_worker_create(context, NULL, &worker));
    opal__crowd *crowd = &worker->habits.crowd;
    crowd->staying = true;
    for (int tries = TRIES; tries > 0 && crowd->staying; tries--)
        opal_worker_progress(worker, OPAL_MILLISECONDS(1));
    ck_assert_int_gt(crowd->flops, 0);
    ck_assert_int_gt(crowd->barred, 0);
    ASSERT_OK(opal_worker_destroy(worker));
    opal_context_destroy(context);
}
END_TEST

static opal__core_note roster[OPAL_ROSTER_SIZE / sizeof(opal__core_note)];

static void *give_roster(opal_endpoint *endpoint) {
    (void)endpoint;
    return roster;
}

static uint32_t count_turns(void) {
    uint32_t turns = 0;
    for (size_t i = 0; i < OPAL_COUNT(roster); i++)
        turns += roster[i].turns / 2;
    return turns;
}

/* Any transport can give the roster; here self does. */
START_TEST(a_crowded_worker_takes_turns_on_its_transports_roster) {
    opal_context *context = TEST_CONTEXT("transport", "self", "transport_base_spin", "1s");
    opal_transport_ops ops;
    opal_worker *worker = create_lone_worker(context, &ops);
    ops.roster = give_roster;

    crowded = true;
    do { /* a real preemption can end the yielding for a while */
        sender = worker;
        yields = 0;
        opal_worker_progress(worker, OPAL_MILLISECONDS(10));
    } while (!count_turns());
    ck_assert_uint_eq(count_turns(), 1);
    sender = NULL;
    while (opal_worker_progress(worker, 0) == OPAL_OK)
        continue;

    /* One that came late sleeps, unless that would outlast its time-out. */
    opal__crowd *crowd = &worker->habits.crowd;
    for (int wait = 0; wait < 100; wait++) {
        crowd->late = true;
        opal_worker_progress(worker, OPAL_MILLISECONDS(1) / 10);
    }
    ck_assert_int_eq(crowd->sleeps, 0);
    while (!crowd->sleeps) {
        crowd->late = true;
        opal_worker_progress(worker, OPAL_MILLISECONDS(2));
    }

    crowded = false;
    ASSERT_OK(opal_worker_destroy(worker));
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("yields");
    TCase *group = test_group(suite, "waiting");
    tcase_add_test(group, a_slow_yield_is_not_taken_for_a_crowd);
    tcase_add_test(group, a_crowded_worker_soon_looks_at_its_descriptors);
    tcase_add_test(group, slow_polls_keep_to_the_spin_time);
    tcase_add_test(group, quick_polls_make_the_rounds_longer);
    tcase_add_test(group, a_stay_that_ends_in_a_sleep_was_in_vain);
    tcase_add_test(group, a_crowded_worker_takes_turns_on_its_transports_roster);
    return suite;
}
