/* <opal/reent.h> on host threads, and its host calls. */
#include "test/device/reent_cases.h"

#include <pthread.h>

enum { THREADS = 4 };

typedef struct share {
    const test_launch *launch;
    size_t first;
} share;

static void *run_share(void *arg) {
    const share *ours = arg;
    const test_launch *launch = ours->launch;
    const size_t *grid = launch->grid;
    for (size_t i = ours->first; i < grid[0] * grid[1] * grid[2]; i += THREADS) {
        uint64_t id[3] = {i % grid[0], i / grid[0] % grid[1], i / grid[0] / grid[1]};
        test_work_item(launch->scratch, id, launch->results, launch->culprit, launch->deed);
    }
    return NULL;
}

static void launch_threads(void *arg, const test_launch *launch) {
    (void)arg;
    pthread_t threads[THREADS];
    share shares[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        shares[i] = (share){launch, i};
        ck_assert_int_eq(pthread_create(&threads[i], NULL, run_share, &shares[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

START_TEST(host_threads_act_as_work_items) {
    test_reent_cases(launch_threads, NULL);
}
END_TEST

#define PLAN(header, ...) \
    opal_reent_plan(&(opal_reent_options){.size = sizeof(opal_reent_options), __VA_ARGS__}, header)

START_TEST(a_plan_takes_all_that_fits_and_no_more) {
    uint64_t seed = 1;
    for (int i = 0; i < 2000; i++) {
        uint64_t stack = test_random(&seed) % 300, extra = test_random(&seed) % 50;
        uint64_t limit = 1000 + test_random(&seed) % (UINT64_C(1) << (i % 31));
        opal_reent_header most, exact;
        ASSERT_OK(PLAN(&most, .stack_size = stack, .extra_size = extra, .max_bytes = limit));
        ck_assert(most.buffer_size <= limit && most.slices % 16 == 0 && most.slice_size % 16 == 0);
        ck_assert_uint_ge(most.slice_size, stack + sizeof(opal_reent_block) + extra);
        ck_assert_uint_ge(most.slices, sizeof most + 8 * most.items);
        ASSERT_OK(opal_reent_begin(&most, 1, &(size_t){most.items}, 0));

        uint64_t more = most.items + 1;
        ASSERT_OK(PLAN(&exact, .items = more, .stack_size = stack, .extra_size = extra));
        ck_assert_uint_gt(exact.buffer_size, limit);
        ASSERT_STATUS(PLAN(&exact, .items = more, .stack_size = stack, .extra_size = extra,
                           .max_bytes = limit),
                      OPAL_ERR_NO_SPACE);
    }
}
END_TEST

START_TEST(impossible_plans_and_launches_are_refused) {
    opal_reent_header header = {0};
    ASSERT_STATUS(opal_reent_begin(&header, 1, &(size_t){1}, 0), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_reent_plan(NULL, &header), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(PLAN(&header, .items = 1, .stack_size = UINT32_MAX), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(PLAN(&header, .items = UINT64_MAX / 8), OPAL_ERR_NO_SPACE);
    ASSERT_STATUS(PLAN(&header, .max_bytes = 100), OPAL_ERR_NO_SPACE);
    ASSERT_REFUSED(PLAN(&header, .items = 100, .stack_size = 960, .max_bytes = 10000),
                   OPAL_ERR_NO_SPACE, "room for 9 work-items");

    ASSERT_OK(PLAN(&header, .items = 100));
    ASSERT_REFUSED(opal_reent_begin(&header, 2, (size_t[]){10, 11}, 0), OPAL_ERR_NO_SPACE,
                   "10 x 11 x 1");
    size_t half = SIZE_MAX / 2 + 1;
    ASSERT_STATUS(opal_reent_begin(&header, 3, (size_t[]){half, half, 4}, 0), OPAL_ERR_NO_SPACE);
    ASSERT_STATUS(opal_reent_begin(&header, 2, (size_t[]){10, 0}, 0), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_reent_begin(&header, 4, (size_t[]){1, 1, 1, 1}, 0), OPAL_ERR_ARGUMENT);
}
END_TEST

START_TEST(a_buffer_without_a_sound_header_is_left_alone) {
    _Alignas(16) unsigned char buffer[1024] = {0};
    opal_reent none = opal_reent_at(buffer, 0, 0, 0);
    ck_assert(!none.block && !opal_reent_check(none) && !opal_reent_push(none, 1) &&
              !opal_reent_extra(none) && !opal_reent_random(none));
    ck_assert(all_are(buffer, sizeof buffer, 0));
    ASSERT_STATUS(opal_reent_report(buffer, sizeof buffer, NULL), OPAL_ERR_DAMAGED);
    ASSERT_STATUS(opal_reent_report(buffer, 8, NULL), OPAL_ERR_ARGUMENT);

    /* Whatever a kernel does to the header, the host stays inside the buffer. */
    opal_reent_header header;
    ASSERT_OK(PLAN(&header, .stack_size = 16, .max_bytes = sizeof buffer));
    ASSERT_OK(opal_reent_begin(&header, 1, &(size_t){header.items}, 0));
    for (size_t bit = 0; bit < 8 * sizeof header; bit++) {
        memcpy(buffer, &header, sizeof header);
        ck_assert_ptr_nonnull(opal_reent_at(buffer, header.items - 1, 0, 0).block);
        buffer[bit / 8] ^= 1 << bit % 8;
        opal_status status = opal_reent_report(buffer, sizeof buffer, NULL);
        size_t field = bit / 64 * 8;
        if (field != offsetof(opal_reent_header, buffer_size) &&
            field < offsetof(opal_reent_header, launch))
            ck_assert_msg(status == OPAL_ERR_DAMAGED, "bit %d went unnoticed", (int)bit);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("reent");
    TCase *group = test_group(suite, "host");
    tcase_add_test(group, host_threads_act_as_work_items);
    tcase_add_test(group, a_plan_takes_all_that_fits_and_no_more);
    tcase_add_test(group, impossible_plans_and_launches_are_refused);
    tcase_add_test(group, a_buffer_without_a_sound_header_is_left_alone);
    return suite;
}
