/* Waiting on a machine whose system calls are slow, which a stand-in for sched_yield() mimics. */
#include "opal/util/clock.h"
#include "opal/util/os.h"
#include "test/support.h"

#include <sched.h>

enum { YIELDS = 2000, SLOW = 2000, CLOSE = 6000 /* nanoseconds */, AFTER_A_PREEMPTION = 40 };

static long yields, close_yields;

__attribute__((visibility("default"))) int sched_yield(void) {
    static int64_t last;
    int64_t start = opal__now();
    yields++;
    close_yields += start - last < CLOSE;
    last = start;
    while (opal__now() - start < SLOW)
        continue;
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

Suite *test_suite(void) {
    Suite *suite = suite_create("yields");
    tcase_add_test(test_group(suite, "waiting"), a_slow_yield_is_not_taken_for_a_crowd);
    return suite;
}
