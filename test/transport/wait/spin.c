/* The wait policy, on a simulated clock and scheduler. */
#include "mca/transport/wait/spin.h"
#include "opal/util/os.h"
#include "test/support/harness.h"

#include <opal/declare.h>

#include <math.h>
#include <pthread.h>

enum { US = 1000, MS = 1000 * US, POLL_TIME = 500, YIELD_TIME = 900, SLICE = 3 * MS };

static struct {
    int64_t now;
    int64_t others; /* how long other threads keep the core in each yield */
    int turns;      /* the yields for which that still holds */
    long switches;
    int cpus;
    double quota;
} machine;

long opal__os_preemptions(void) {
    return machine.switches;
}

int opal__os_cpus(void) {
    return machine.cpus;
}

double opal__os_cpu_quota(void) {
    return machine.quota;
}

static opal__spin spin;

static void start(int64_t setting, int local_ranks, int cpus, double quota) {
    memset(&machine, 0, sizeof machine);
    machine.now = 1000LL * MS;
    machine.cpus = cpus;
    machine.quota = quota;
    opal__spin_init(&spin, setting, local_ranks);
    opal__spin_count_cpus(&spin);
}

static void share_core(int64_t others, int turns) {
    machine.others = others;
    machine.turns = turns;
}

typedef struct outcome {
    int64_t spun; /* the worker's own time on the core */
    int polls, yields;
    bool slept;
} outcome;

/* Waits for a message that comes after `delay`. */
static outcome wait_for(int64_t delay, bool may_sleep) {
    outcome wait = {0};
    int64_t arrival = machine.now + delay;
    opal__spin_restart(&spin, machine.now);
    while (machine.now < arrival) {
        int64_t before = machine.now;
        switch (opal__spin_next(&spin, before, may_sleep)) {
        case OPAL__POLL:
            wait.polls++;
            wait.spun += POLL_TIME;
            machine.now += POLL_TIME;
            break;
        case OPAL__YIELD:
            wait.yields++;
            wait.spun += YIELD_TIME;
            machine.now += YIELD_TIME + (machine.turns ? machine.others : 0);
            machine.switches += machine.turns > 0;
            machine.turns -= machine.turns > 0;
            opal__spin_yielded(&spin, before, machine.now);
            break;
        case OPAL__SLEEP:
            wait.slept = true;
            machine.now = arrival;
            opal__spin_woken(&spin, arrival);
        }
    }
    return wait;
}

static outcome await(int64_t delay) {
    return wait_for(delay, true);
}

static void assert_sleeps_after(int64_t spun) {
    outcome wait = await(1000LL * MS);
    ck_assert(wait.slept);
    ck_assert_int_ge(wait.spun, spun * 8 / 10);
    ck_assert_int_le(wait.spun, spun + 2 * US);
}

START_TEST(the_spin_follows_the_setting_the_job_and_the_quota) {
    static const struct {
        int64_t setting;
        int ranks, cpus;
        double quota;
        int64_t spin;
    } cases[] = {{OPAL_AUTO, 0, 8, INFINITY, 50 * US}, {OPAL_AUTO, 1, 8, INFINITY, 8 * MS},
                 {OPAL_AUTO, 64, 1, INFINITY, 8 * MS}, {OPAL_AUTO, 2, 8, 2, 8 * MS},
                 {OPAL_AUTO, 2, 8, 1.5, 50 * US},      {OPAL_AUTO, 1, 8, 0.5, 50 * US},
                 {20 * MS, 0, 8, INFINITY, 20 * MS},   {20 * MS, 2, 8, 0.5, 20 * MS},
                 {20 * US, 2, 8, INFINITY, 20 * US},   {0, 2, 8, INFINITY, 0}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        start(cases[i].setting, cases[i].ranks, cases[i].cpus, cases[i].quota);
        assert_sleeps_after(cases[i].spin);
        if (cases[i].setting != OPAL_AUTO)
            assert_sleeps_after(cases[i].spin);
    }
}
END_TEST

START_TEST(long_waits_shorten_the_spin_and_one_short_sleep_restores_it) {
    start(OPAL_AUTO, 2, 1, INFINITY);
    for (int64_t expected = 8 * MS; expected > 50 * US; expected /= 2)
        assert_sleeps_after(expected);
    assert_sleeps_after(50 * US);
    assert_sleeps_after(50 * US);
    ck_assert(await(MS).slept);
    ck_assert(!await(7 * MS).slept);
}
END_TEST

START_TEST(a_service_spins_less_between_rare_messages) {
    start(OPAL_AUTO, 0, 1, INFINITY);
    assert_sleeps_after(50 * US);
    assert_sleeps_after(25 * US);
    assert_sleeps_after(12 * US);
    assert_sleeps_after(12 * US);
    ck_assert(await(100 * US).slept);
    assert_sleeps_after(50 * US);
}
END_TEST

START_TEST(a_rank_with_its_own_core_yields_once_a_millisecond) {
    start(OPAL_AUTO, 2, 1, INFINITY);
    await(4 * MS);
    int yields = 0;
    for (int i = 0; i < 1000; i++)
        yields += await(100 * US).yields;
    ck_assert_int_ge(yields, 50);
    ck_assert_int_le(yields, 101);
    ck_assert_int_eq(await(5 * US).yields, 0);
}
END_TEST

START_TEST(a_passing_daemon_does_not_end_the_spin) {
    start(OPAL_AUTO, 2, 1, INFINITY);
    await(4 * MS);
    share_core(30 * US, 2);
    outcome wait = await(7 * MS);
    ck_assert_int_eq(machine.turns, 0);
    ck_assert(!wait.slept);
    ck_assert_int_le(wait.yields, 30);
}
END_TEST

static void *await_in_thread(void *result) {
    *(outcome *)result = await(7 * MS);
    return NULL;
}

/* The kernel gives each thread its own count, and the difference between two means nothing. */
START_TEST(another_threads_switches_are_no_crowd) {
    start(OPAL_AUTO, 2, 1, INFINITY);
    await(4 * MS);
    outcome own = await(7 * MS), other;
    machine.switches = 1000;
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, await_in_thread, &other), 0);
    pthread_join(thread, NULL);
    ck_assert(!other.slept);
    ck_assert_int_le(other.yields, own.yields + 1);
}
END_TEST

START_TEST(among_other_ranks_it_yields_and_then_sleeps) {
    start(OPAL_AUTO, 8, 2, INFINITY);
    share_core(10 * US, INT32_MAX);
    await(400 * US);
    outcome wait = await(100 * US);
    ck_assert(wait.polls == 0 && !wait.slept);
    assert_sleeps_after(50 * US);

    /* The others fall asleep, and are not forgotten at once. */
    await(700 * US);
    share_core(0, 0);
    for (int i = 0; i < 10; i++) {
        wait = await(MS);
        ck_assert(wait.polls == 0 && wait.slept);
    }
    for (int i = 0; i < 50; i++)
        await(MS);
    ck_assert(!await(7 * MS).slept);
}
END_TEST

START_TEST(a_job_with_enough_cpus_soon_forgets_a_crowd) {
    start(OPAL_AUTO, 2, 2, INFINITY);
    share_core(10 * US, INT32_MAX);
    ck_assert(await(MS).slept);
    share_core(0, 0);
    for (int i = 0; i < 3; i++)
        await(MS);
    ck_assert(!await(7 * MS).slept);
}
END_TEST

START_TEST(beside_a_process_that_computes_it_sleeps_early) {
    start(OPAL_AUTO, 2, 1, INFINITY);
    share_core(SLICE, INT32_MAX);
    int yields = 0;
    for (int i = 0; i < 10000; i++) {
        outcome wait = await(100 * US);
        ck_assert_int_le(wait.spun, 20 * US);
        yields += wait.yields;
    }
    ck_assert_int_le(yields, 5);
}
END_TEST

START_TEST(a_wait_that_may_not_sleep_yields) {
    start(OPAL_AUTO, 0, 1, INFINITY);
    outcome wait = wait_for(MS, false);
    ck_assert(!wait.slept && wait.yields > 1000);
}
END_TEST

/*
 * Whatever came before, no wait spins longer than the maximum, and the long spin returns once the
 * core is uncontended.
 */
START_TEST(any_history_keeps_to_the_bounds) {
    uint64_t seed = (uint64_t)_i;
    start(OPAL_AUTO, 1 + test_random(&seed) % 4, 1 + test_random(&seed) % 4, INFINITY);
    for (int i = 0; i < 300; i++) {
        if (test_random(&seed) % 8 == 0)
            share_core(US << test_random(&seed) % 13, test_random(&seed) % 200);
        outcome wait = await((int64_t)US << test_random(&seed) % 16);
        ck_assert_int_le(wait.spun, 8 * MS + 2 * US);
    }
    share_core(0, 0);
    await(2000LL * MS);
    for (int i = 0; i < 4; i++)
        await(7 * MS);
    ck_assert(!await(7 * MS).slept);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("spin");
    TCase *group = test_group(suite, "policy");
    tcase_add_test(group, the_spin_follows_the_setting_the_job_and_the_quota);
    tcase_add_test(group, long_waits_shorten_the_spin_and_one_short_sleep_restores_it);
    tcase_add_test(group, a_service_spins_less_between_rare_messages);
    tcase_add_test(group, a_rank_with_its_own_core_yields_once_a_millisecond);
    tcase_add_test(group, a_passing_daemon_does_not_end_the_spin);
    tcase_add_test(group, another_threads_switches_are_no_crowd);
    tcase_add_test(group, among_other_ranks_it_yields_and_then_sleeps);
    tcase_add_test(group, a_job_with_enough_cpus_soon_forgets_a_crowd);
    tcase_add_test(group, beside_a_process_that_computes_it_sleeps_early);
    tcase_add_test(group, a_wait_that_may_not_sleep_yields);
    tcase_add_loop_test(group, any_history_keeps_to_the_bounds, 0, 20);
    return suite;
}
