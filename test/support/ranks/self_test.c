/* The harness itself: what it makes of ranks that fail, skip, crash or hang. */
#include "test/support/process.h"
#include "test/support/ranks/rank.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

/* No rank here makes a worker, but for those that swap addresses. */
static job_result run(void (*body)(void), int ranks, unsigned flags, int jobs) {
    static const variant over = {.name = "tcp", .transport = "tcp"};
    static scenario plan;
    plan = (scenario){.run = body, .ranks = ranks, .flags = flags | MANUAL};
    return jobs_run(&plan, &over, 1, jobs);
}

static void assert_outcome(const job_result *result, int skipped) {
    ck_assert_msg(!*result->failure, "%s", result->failure);
    ck_assert_int_eq(result->skipped, skipped);
}

/* ---- Skips ---- */

static int way; /* a loop test's index, for its ranks */

static const char *const failures[] = {"its own fault", "rank 1 died of signal 10",
                                       "rank 1 died of signal 9", "rank 1 exited with 3"};

static _Noreturn void go_wrong(void) {
    if (way == 0)
        rank_fail("its own fault");
    if (way < 3)
        raise(way == 1 ? SIGUSR1 : SIGKILL);
    _exit(3);
}

static void one_skips_and_then_one_fails(void) {
    if (me.id == 0) {
        rank_tell(1);
        rank_skip("no reason");
    }
    rank_hear(0);
    nap(MOMENT);
    go_wrong();
}

static void one_fails_and_then_one_skips(void) {
    if (me.id == 1)
        go_wrong();
    rank_await_end(1);
    rank_skip("no reason");
}

START_TEST(a_skip_hides_no_failure) {
    way = _i / 2;
    job_result result =
        run(_i % 2 ? one_skips_and_then_one_fails : one_fails_and_then_one_skips, 2, 0, 1);
    ASSERT_CONTAINS(result.failure, failures[way]);
}
END_TEST

/* Ranks 1 and 2 would fail at the end of rank 0, and rank 3 at the end of any. */
static void others_depend_on_the_skipper(void) {
    rank_join(NULL);
    if (me.id == 0)
        rank_skip("no reason");
    if (me.id == 1)
        rank_hear(0);
    opal_envelope from = {.peer = me.id == 2 ? 0 : 2};
    CHECK_OK(opal_recv(me.worker, from, NULL, 0, NULL));
}

START_TEST(a_skip_causes_no_failure) {
    job_result result = run(others_depend_on_the_skipper, 4, 0, 1);
    assert_outcome(&result, 1);
    ck_assert_str_eq(result.skip, "no reason");
}
END_TEST

static void odd_seeds_skip_and_the_sixth_fails(void) {
    if (me.id == 0 && me.seed % 2)
        rank_skip("an odd seed");
    CHECK(me.seed != 6);
}

START_TEST(the_seeds_after_a_skip_run) {
    job_result result = run(odd_seeds_skip_and_the_sixth_fails, 2, 0, 5);
    assert_outcome(&result, 3);
    result = run(odd_seeds_skip_and_the_sixth_fails, 2, 0, 9);
    ASSERT_CONTAINS(result.failure, "with seed 6:");
    ck_assert_int_eq(result.skipped, 3);
}
END_TEST

static const struct {
    const char *text;
    unsigned flags;
    bool skips;
} aborts[] = {{"got REP message", KILLS, true},
              {"got REP message", LEAVES, true},
              {"got REP message", 0, false},
              {"something new", KILLS | LEAVES, false}};

static void ucx_aborts(void) {
    if (me.id == 1)
        ucs_fatal_error_format("ucx.c", 1, "connect", "%s", aborts[way].text);
}

START_TEST(only_a_known_abort_of_ucx_where_a_peer_ends_is_a_skip) {
    way = _i;
    job_result result = run(ucx_aborts, 2, aborts[way].flags, 1);
    if (aborts[way].skips)
        assert_outcome(&result, 1);
    else
        ASSERT_CONTAINS(result.failure, aborts[way].text);
}
END_TEST

/* ---- Other ends ---- */

static void all_wait_for_the_next(void) {
    AT(rank_hear(me.next));
}

START_TEST(a_hang_is_reported_with_each_place) {
    setenv("OPAL_TEST_PATIENCE", "1", true);
    job_result result = run(all_wait_for_the_next, 12, 0, 1);
    ASSERT_CONTAINS(result.failure, "it hangs");
    ASSERT_CONTAINS(result.failure, "rank 0 was at ");
    ASSERT_CONTAINS(result.failure, "rank 11 was at ");
}
END_TEST

static void a_child_fails_after_its_rank_has_ended(void) {
    if (me.id == 1 && fork() != 0)
        rank_die();
    if (me.id == 1) {
        rank_await_end(0);
        rank_fail("the child's fault");
    }
}

START_TEST(a_job_lasts_as_long_as_the_children_of_its_ranks) {
    job_result result = run(a_child_fails_after_its_rank_has_ended, 2, KILLS, 1);
    ASSERT_CONTAINS(result.failure, "the child's fault");
}
END_TEST

/* ---- Keeping in step ---- */

static void one_writes_much_and_dies(void) {
    static uint32_t words[100000];
    if (me.id == 1) {
        for (size_t i = 0; i < OPAL_COUNT(words); i++)
            words[i] = i;
        rank_write(0, words, sizeof words);
        rank_tell(0);
        rank_die();
    }
    AT(rank_meet());
    CHECK(rank_read(1, words, 4) && rank_read(1, words + 1, sizeof words - 4));
    for (size_t i = 0; i < OPAL_COUNT(words); i++)
        CHECK_EQUAL(words[i], i);
    CHECK(!rank_read(1, words, 2));
}

START_TEST(what_a_rank_wrote_outlives_it) {
    job_result result = run(one_writes_much_and_dies, 2, KILLS, 1);
    assert_outcome(&result, 0);
}
END_TEST

static int usual_descriptors;

static void all_swap_addresses_and_count(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == RANK_DESCRIPTORS);
    CHECK_EQUAL(count_entries("/proc/self/fd", NULL), usual_descriptors + 2);
    rank_open(NULL, NULL);
    rank_swap_addresses();
    rank_write(me.next, me.address[me.id].bytes, me.address[me.id].length);
    char address[4096];
    size_t length = me.address[me.previous].length;
    CHECK(length > 0 && length <= sizeof address && rank_read(me.previous, address, length));
    CHECK(memcmp(address, me.address[me.previous].bytes, length) == 0);
}

START_TEST(hundreds_of_ranks_fit_the_usual_limit_on_descriptors) {
    struct rlimit usual = {RANK_DESCRIPTORS, RANK_DESCRIPTORS};
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &usual), 0);
    usual_descriptors = count_entries("/proc/self/fd", NULL);
    job_result result = run(all_swap_addresses_and_count, 600, 0, 1);
    assert_outcome(&result, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("harness");
    TCase *group = test_group(suite, "ranks");
    tcase_add_loop_test(group, a_skip_hides_no_failure, 0, 2 * OPAL_COUNT(failures));
    tcase_add_test(group, a_skip_causes_no_failure);
    tcase_add_test(group, the_seeds_after_a_skip_run);
    tcase_add_loop_test(group, only_a_known_abort_of_ucx_where_a_peer_ends_is_a_skip, 0,
                        OPAL_COUNT(aborts));
    tcase_add_test(group, a_hang_is_reported_with_each_place);
    tcase_add_test(group, a_job_lasts_as_long_as_the_children_of_its_ranks);
    tcase_add_test(group, what_a_rank_wrote_outlives_it);
    tcase_add_test(group, hundreds_of_ranks_fit_the_usual_limit_on_descriptors);
    return suite;
}
