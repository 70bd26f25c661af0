/* The ages in a snapshot, under a clock that ticks between any two readings. */
#include "test/transport/rig.h"

#include <opal/snapshot.h>
#include <sys/syscall.h>
#include <unistd.h>

static int seconds_skipped;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
OPAL_EXPORT int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_MONOTONIC_COARSE)
        now->tv_sec += ++seconds_skipped;
    return result;
}

/* A receive that has seen no poll gets its start time from the snapshot. */
START_TEST(no_receive_is_older_than_its_worker) {
    rig_open(1, "self", "mmap");
    opal_request requests[3];
    for (int tag = 0; tag < 3; tag++)
        ASSERT_OK(opal_irecv(workers[0], (opal_envelope){.tag = tag}, NULL, 0, &requests[tag]));
    int before = seconds_skipped;
    opal_snapshot *snapshot;
    ASSERT_OK(opal_worker_snapshot(workers[0], &snapshot));
    ck_assert_int_gt(seconds_skipped, before);
    ck_assert_uint_eq(snapshot->request_count, 3);
    for (int i = 0; i < 3; i++) {
        ck_assert_int_ge(snapshot->requests[i].age, 0);
        ck_assert_int_le(snapshot->requests[i].age, OPAL_MILLISECONDS(1000) * 2 * seconds_skipped);
    }
    opal_snapshot_destroy(snapshot);
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("ages");
    tcase_add_test(test_group(suite, "ages"), no_receive_is_older_than_its_worker);
    return suite;
}
