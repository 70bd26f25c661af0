/* The heap's interface, case by case, in one process. */
#include "test/shmem/heap/support.h"

#include "opal/util/os.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { SIZE = 256 * 1024 };

/* ---- Making and attaching ---- */

START_TEST(a_segment_holds_one_heap) {
    test_heap a = test_heap_blank(SIZE, false);
    opal_heap *second;
    ASSERT_STATUS(opal_heap_attach(a.context, a.segment, 0, &second), OPAL_ERR_NOT_FOUND);
    ck_assert(test_all_are(a.bytes, SIZE, 0));

    a.bytes[0] = 1;
    ASSERT_REFUSED(opal_heap_create(a.context, a.segment, NULL, &second), OPAL_ERR_ARGUMENT,
                   "other data");
    a.bytes[0] = 0;
    ASSERT_OK(opal_heap_create(a.context, a.segment, NULL, &a.heap));
    test_heap_alloc(a.heap, 1);
    ASSERT_STATUS(opal_heap_create(a.context, a.segment, NULL, &second), OPAL_ERR_EXISTS);
    ck_assert_ptr_null(second);
    ck_assert_uint_eq(test_heap_usage(a.heap).blocks, 1);
    test_heap_close(&a);
}
END_TEST

START_TEST(the_smallest_segment_is_the_one_that_the_error_names) {
    test_heap tiny = test_heap_blank(1, false);
    ASSERT_STATUS(opal_heap_attach(tiny.context, tiny.segment, 0, &tiny.heap), OPAL_ERR_NOT_FOUND);
    ASSERT_REFUSED(opal_heap_create(tiny.context, tiny.segment, NULL, &tiny.heap),
                   OPAL_ERR_ARGUMENT, "at least 11776 bytes");
    test_heap_close(&tiny);

    for (size_t size = 11776; size < 11776 + 20; size++) {
        test_heap a = test_heap_new(size, _i);
        test_heap_alloc(a.heap, test_heap_usage(a.heap).largest_free);
        ASSERT_OK(opal_heap_check(a.heap));
        test_heap_close(&a);
    }
}
END_TEST

START_TEST(bad_arguments_are_refused) {
    test_heap a = test_heap_new(SIZE, false);
    opal_heap *other;
    opal_offset block;
    ASSERT_STATUS(opal_heap_create(a.context, NULL, NULL, &other), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_heap_create(a.context, a.segment, &(opal_heap_options){0}, &other),
                  OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_heap_attach(NULL, a.segment, 0, &other), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_heap_attach(a.context, a.segment, 1 << 9, &other), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_heap_alloc(NULL, 1, 0, &block), OPAL_ERR_ARGUMENT);
    ASSERT_REFUSED(opal_heap_alloc(a.heap, 1, 48, &block), OPAL_ERR_ARGUMENT, "power of two");
    ASSERT_REFUSED(opal_heap_alloc(a.heap, 1, 8192, &block), OPAL_ERR_ARGUMENT, "up to 4096");
    for (size_t less = 0; less < 5000; less += 8)
        ASSERT_STATUS(opal_heap_alloc(a.heap, SIZE_MAX - less, 4096, &block), OPAL_ERR_NO_SPACE);
    ck_assert_int_eq(test_counter(a.context, "shmem_base_heap_full"), 5000 / 8);
    ASSERT_STATUS(opal_heap_find(a.heap, NULL, &block, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_heap_stats(a.heap, &(opal_heap_usage){0}), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_heap_walk(a.heap, NULL, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_OK(opal_heap_free(a.heap, 0));
    opal_heap_detach(NULL);
    ck_assert_uint_eq(test_heap_usage(a.heap).blocks, 0);
    test_heap_close(&a);
}
END_TEST

START_TEST(offsets_mean_the_same_at_every_address) {
    test_heap a = test_heap_new(SIZE, false), b = test_heap_attach(&a, 0);
    opal_offset block = test_heap_alloc(a.heap, 6);
    memcpy(opal_heap_address(a.heap, block), "hello", 6);
    char *there = opal_heap_address(b.heap, block);
    ck_assert_str_eq(there, "hello");
    ck_assert_uint_eq(opal_heap_offset(b.heap, there + 3), block + 3);

    ck_assert_uint_eq(opal_heap_offset(a.heap, there), 0);
    ck_assert_uint_eq(opal_heap_offset(a.heap, NULL), 0);
    ck_assert_ptr_null(opal_heap_address(a.heap, 0));
    ck_assert_ptr_null(opal_heap_address(a.heap, SIZE));
    ASSERT_OK(opal_heap_free(b.heap, block));
    ck_assert_uint_eq(test_heap_usage(a.heap).used, 0);
    test_heap_close(&b);
    test_heap_close(&a);
}
END_TEST

START_TEST(a_read_only_segment_can_be_read_and_not_changed) {
    test_heap a = test_heap_new(SIZE, _i);
    opal_offset block = test_heap_alloc(a.heap, 100), found;
    ASSERT_OK(opal_heap_publish(a.heap, "table", block, NULL));

    test_heap b = test_heap_attach(&a, OPAL_SEGMENT_READ_ONLY);
    ASSERT_OK(opal_heap_check(b.heap));
    ASSERT_OK(opal_heap_find(b.heap, "table", &found, NULL));
    ck_assert_uint_eq(found, block);
    ck_assert_uint_eq(test_heap_digest(b.heap), test_heap_digest(a.heap));

    opal_heap *other;
    ASSERT_REFUSED(opal_heap_alloc(b.heap, 1, 0, &found), OPAL_ERR_PERMISSION, "read-only");
    ASSERT_STATUS(opal_heap_free(b.heap, block), OPAL_ERR_PERMISSION);
    ASSERT_STATUS(opal_heap_publish(b.heap, "x", block, NULL), OPAL_ERR_PERMISSION);
    ASSERT_STATUS(opal_heap_unpublish(b.heap, "table", NULL), OPAL_ERR_PERMISSION);
    ASSERT_STATUS(opal_heap_create(b.context, b.segment, NULL, &other), OPAL_ERR_PERMISSION);
    ASSERT_STATUS(opal_heap_attach(b.context, b.segment, OPAL_HEAP_RECOVER, &other),
                  OPAL_ERR_PERMISSION);
    test_heap_close(&b);
    test_heap_close(&a);
}
END_TEST

/* ---- Freeing ---- */

START_TEST(a_double_or_foreign_free_changes_nothing) {
    test_heap a = test_heap_new(SIZE, _i), other = test_heap_new(SIZE, _i);
    opal_offset blocks[5];
    for (int i = 0; i < 5; i++)
        blocks[i] = test_heap_alloc(a.heap, 1000);
    /* Merged with no neighbour, with the one after, and with the one before. */
    static const int order[] = {2, 1, 3};
    for (int i = 0; i < 3; i++)
        ASSERT_OK(opal_heap_free(a.heap, blocks[order[i]]));
    uint64_t before = test_heap_digest(a.heap);

    for (int i = 1; i <= 3; i++)
        ASSERT_REFUSED(opal_heap_free(a.heap, blocks[i]), OPAL_ERR_ARGUMENT, "free already");
    opal_offset strays[] = {1, 64, blocks[0] + 1, blocks[0] + 16, SIZE, SIZE - 16, UINT64_MAX};
    for (size_t i = 0; i < sizeof strays / sizeof *strays; i++)
        ASSERT_REFUSED(opal_heap_free(a.heap, strays[i]), OPAL_ERR_ARGUMENT, "no block");

    /* Another heap's blocks do not pass, even when their bytes lie at the same offsets. */
    test_heap_alloc(other.heap, 100);
    opal_offset foreign = test_heap_alloc(other.heap, 100);
    memcpy(a.bytes + blocks[0], other.bytes + blocks[0], 1000);
    ASSERT_REFUSED(opal_heap_free(a.heap, foreign), OPAL_ERR_ARGUMENT, "no block");

    ck_assert_uint_eq(test_heap_digest(a.heap), before);
    ASSERT_OK(opal_heap_check(a.heap));
    test_heap_close(&other);
    test_heap_close(&a);
}
END_TEST

static bool free_used(void *heap, const opal_heap_block *block) {
    if (block->used)
        ASSERT_OK(opal_heap_free(heap, block->offset));
    return true;
}

static bool stop_at_once(void *calls, const opal_heap_block *block) {
    (void)block;
    ++*(int *)calls;
    return false;
}

START_TEST(a_walk_may_stop_and_may_call_the_heap) {
    test_heap a = test_heap_new(SIZE, false);
    for (size_t size = 0; size < 300; size++)
        test_heap_alloc(a.heap, size);
    int calls = 0;
    ASSERT_OK(opal_heap_walk(a.heap, stop_at_once, &calls));
    ck_assert_int_eq(calls, 1);
    ASSERT_OK(opal_heap_walk(a.heap, free_used, a.heap));
    ck_assert_uint_eq(test_heap_usage(a.heap).blocks, 0);
    test_heap_close(&a);
}
END_TEST

START_TEST(statistics_fill_only_the_callers_size) {
    test_heap a = test_heap_new(SIZE, false);
    test_heap_alloc(a.heap, 100);
    opal_heap_usage older = {.size = offsetof(opal_heap_usage, peak), .peak = 7};
    ASSERT_OK(opal_heap_stats(a.heap, &older));
    ck_assert_uint_eq(older.used, 128);
    ck_assert_uint_eq(older.peak, 7);
    test_heap_close(&a);
}
END_TEST

/* ---- Roots ---- */

START_TEST(roots_are_published_replaced_and_removed) {
    test_heap a = test_heap_new(SIZE, _i);
    opal_offset one = test_heap_alloc(a.heap, 100), two = test_heap_alloc(a.heap, 200), got;
    size_t size;
    ASSERT_REFUSED(opal_heap_find(a.heap, "table", &got, NULL), OPAL_ERR_NOT_FOUND, "\"table\"");
    ASSERT_STATUS(opal_heap_publish(a.heap, "table", one + 16, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_heap_publish(a.heap, "table", 0, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_OK(opal_heap_publish(a.heap, "table", one, NULL));
    ASSERT_STATUS(opal_heap_publish(a.heap, "table", two, NULL), OPAL_ERR_EXISTS);
    ASSERT_STATUS(opal_heap_find(a.heap, "Table", &got, NULL), OPAL_ERR_NOT_FOUND);
    ASSERT_OK(opal_heap_find(a.heap, "table", &got, &size));
    ck_assert_uint_eq(got, one);
    ck_assert_uint_eq(size, _i ? 100 : 112);
    ASSERT_REFUSED(opal_heap_free(a.heap, one), OPAL_ERR_STATE, "the root \"table\"");

    ASSERT_OK(opal_heap_publish(a.heap, "table", two, &got));
    ck_assert_uint_eq(got, one);
    ASSERT_OK(opal_heap_free(a.heap, one));
    ASSERT_OK(opal_heap_unpublish(a.heap, "table", &got));
    ck_assert_uint_eq(got, two);
    ASSERT_STATUS(opal_heap_unpublish(a.heap, "table", NULL), OPAL_ERR_NOT_FOUND);
    ASSERT_OK(opal_heap_free(a.heap, two));
    test_heap_close(&a);
}
END_TEST

START_TEST(roots_have_limits) {
    test_heap a = test_heap_blank(4 * SIZE, false);
    opal_heap_options options = {.size = sizeof options, .max_roots = 4097};
    ASSERT_REFUSED(opal_heap_create(a.context, a.segment, &options, &a.heap), OPAL_ERR_ARGUMENT,
                   "at most 4096");
    options.max_roots = 300;
    ASSERT_OK(opal_heap_create(a.context, a.segment, &options, &a.heap));

    opal_offset block = test_heap_alloc(a.heap, 1), found;
    char name[80];
    for (int i = 0; i < 300; i++) {
        snprintf(name, sizeof name, "%063d", i);
        ASSERT_OK(opal_heap_publish(a.heap, name, block, NULL));
    }
    ASSERT_OK(opal_heap_find(a.heap, name, &found, NULL));
    ASSERT_REFUSED(opal_heap_publish(a.heap, "more", block, NULL), OPAL_ERR_NO_SPACE, "max_roots");
    snprintf(name, sizeof name, "%064d", 0);
    ASSERT_REFUSED(opal_heap_find(a.heap, name, &found, NULL), OPAL_ERR_ARGUMENT, "1 to 63");
    ASSERT_STATUS(opal_heap_publish(a.heap, "", block, NULL), OPAL_ERR_ARGUMENT);
    ck_assert_uint_eq(test_heap_usage(a.heap).roots, 300);
    test_heap_close(&a);
}
END_TEST

/* ---- Debug aids ---- */

static bool keep_first(void *text, const opal_heap_block *block) {
    snprintf(text, 200, "%d %s %ld", (int)block->size, block->place, block->process);
    return false;
}

START_TEST(a_block_remembers_its_place_and_is_poisoned) {
    test_heap a = test_heap_new(SIZE, true);
    char expected[200], seen[200];
    opal_offset block;
    snprintf(expected, sizeof expected, "interface.c:%d %ld", __LINE__ + 1, opal__os_process_id());
    ASSERT_OK(opal_heap_alloc(a.heap, 50, 0, &block));
    ASSERT_OK(opal_heap_walk(a.heap, keep_first, seen));
    ASSERT_CONTAINS(seen, expected);
    ck_assert(test_all_are(a.bytes + block, 50, 0xcd));
    ASSERT_OK(opal_heap_free(a.heap, block));
    ck_assert(test_all_are(a.bytes + block, 50, 0xdd));

    char place[101];
    snprintf(place, sizeof place, "%0100d", 42);
    ASSERT_OK(opal_heap_alloc_from(a.heap, 7, 0, place, &block));
    ASSERT_OK(opal_heap_walk(a.heap, keep_first, seen));
    snprintf(expected, sizeof expected, "7 %063d %ld", 42, opal__os_process_id());
    ck_assert_str_eq(seen, expected);
    test_heap_close(&a);
}
END_TEST

START_TEST(guards_catch_one_stray_byte) {
    test_heap a = test_heap_new(SIZE, true);
    for (int size = 0; size <= 33; size++) {
        opal_offset block;
        ASSERT_OK(opal_heap_alloc_from(a.heap, size, 0, "parser.c:7", &block));
        int strays[] = {-16, -1, size, size + 15};
        for (int i = 0; i < 4; i++) {
            unsigned char *stray = a.bytes + block + strays[i];
            *stray ^= 1;
            ASSERT_REFUSED(opal_heap_check(a.heap), OPAL_ERR_DAMAGED, "allocated at parser.c:7");
            ASSERT_REFUSED(opal_heap_free(a.heap, block), OPAL_ERR_DAMAGED,
                           i < 2 ? "before the start" : "past the end");
            *stray ^= 1;
        }
        ASSERT_OK(opal_heap_free(a.heap, block));
    }
    test_heap_close(&a);
}
END_TEST

START_TEST(the_creator_decides_on_debug_aids) {
    test_heap a = test_heap_new(SIZE, _i);
    opal_context *opposite = TEST_CONTEXT("shmem_base_heap_debug", _i ? "false" : "true");
    opal_heap *heap;
    ASSERT_OK(opal_heap_attach(opposite, a.segment, 0, &heap));
    ck_assert_int_eq(test_heap_usage(heap).debug, _i);
    ck_assert_int_eq(strstr(test_log(), "shmem_base_heap_debug has no effect") != NULL, !_i);
    opal_heap_detach(heap);
    opal_context_destroy(opposite);
    test_heap_close(&a);
}
END_TEST

/* ---- Threads ---- */

enum { THREADS = 4, ROUNDS = 2000 };

typedef struct crowd {
    opal_heap *heap;
    atomic_int started, finished;
} crowd;

/* Each thread fills a block, publishes it, and frees the one that another had there. */
static void *swap_blocks(void *arg) {
    crowd *all = arg;
    uint64_t seed = (uint64_t)all->started++;
    bool sound = true;
    for (int i = 0; sound && i < ROUNDS; i++) {
        size_t size = 1 + test_random(&seed) % 255;
        opal_offset ours, theirs = 0;
        sound = opal_heap_alloc(all->heap, size, 0, &ours) == OPAL_OK;
        if (sound) {
            memset(opal_heap_address(all->heap, ours), (int)size, size);
            sound = opal_heap_publish(all->heap, "latest", ours, &theirs) == OPAL_OK;
        }
        const unsigned char *bytes = opal_heap_address(all->heap, theirs);
        sound = sound && (!bytes || test_all_are(bytes, *bytes, *bytes)) &&
                opal_heap_free(all->heap, theirs) == OPAL_OK;
    }
    all->finished++;
    return sound ? all : NULL;
}

START_TEST(threads_share_a_handle_while_a_reader_looks_on) {
    test_heap a = test_heap_new(SIZE, _i), reader = test_heap_attach(&a, OPAL_SEGMENT_READ_ONLY);
    ASSERT_OK(opal_heap_publish(a.heap, "fixed", test_heap_alloc(a.heap, 1), NULL));
    crowd all = {.heap = a.heap};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, swap_blocks, &all), 0);

    bool seen = false;
    while (all.finished < THREADS) {
        opal_offset block;
        opal_status found = opal_heap_find(reader.heap, "latest", &block, NULL);
        ck_assert(found == OPAL_OK || (found == OPAL_ERR_NOT_FOUND && !seen));
        seen = found == OPAL_OK;
        ck_assert_uint_le(test_heap_usage(reader.heap).blocks, THREADS + 2);
        opal_status checked = opal_heap_check(reader.heap);
        ck_assert_msg(checked == OPAL_OK || checked == OPAL_AGAIN, "%s", opal_last_error());
    }
    for (int i = 0; i < THREADS; i++) {
        void *sound;
        pthread_join(threads[i], &sound);
        ck_assert_ptr_nonnull(sound);
    }
    ASSERT_OK(opal_heap_check(a.heap));
    ck_assert_uint_eq(test_heap_usage(a.heap).blocks, 2);
    test_heap_close(&reader);
    test_heap_close(&a);
}
END_TEST

static void *create_rival(void *arg) {
    test_heap *rival = arg;
    opal_status status = opal_heap_create(rival->context, rival->segment, NULL, &rival->heap);
    return status == OPAL_OK || status == OPAL_ERR_EXISTS ? rival : NULL;
}

START_TEST(one_of_several_creators_wins) {
    test_heap a = test_heap_blank(SIZE, false), rivals[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        rivals[i] = test_heap_map(&a, 0);
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, create_rival, &rivals[i]), 0);
    int winners = 0;
    for (int i = 0; i < THREADS; i++) {
        void *orderly;
        pthread_join(threads[i], &orderly);
        ck_assert_ptr_nonnull(orderly);
        winners += rivals[i].heap != NULL;
        test_heap_close(&rivals[i]);
    }
    ck_assert_int_eq(winners, 1);
    ASSERT_OK(opal_heap_attach(a.context, a.segment, 0, &a.heap));
    test_heap_close(&a);
}
END_TEST

/* A loop test runs without debug aids, and with. */
Suite *test_suite(void) {
    Suite *suite = suite_create("heap");
    TCase *group = test_group(suite, "interface");
    tcase_add_test(group, a_segment_holds_one_heap);
    tcase_add_loop_test(group, the_smallest_segment_is_the_one_that_the_error_names, 0, 2);
    tcase_add_test(group, bad_arguments_are_refused);
    tcase_add_test(group, offsets_mean_the_same_at_every_address);
    tcase_add_loop_test(group, a_read_only_segment_can_be_read_and_not_changed, 0, 2);
    tcase_add_loop_test(group, a_double_or_foreign_free_changes_nothing, 0, 2);
    tcase_add_test(group, a_walk_may_stop_and_may_call_the_heap);
    tcase_add_test(group, statistics_fill_only_the_callers_size);
    tcase_add_loop_test(group, roots_are_published_replaced_and_removed, 0, 2);
    tcase_add_test(group, roots_have_limits);
    tcase_add_test(group, a_block_remembers_its_place_and_is_poisoned);
    tcase_add_test(group, guards_catch_one_stray_byte);
    tcase_add_loop_test(group, the_creator_decides_on_debug_aids, 0, 2);
    tcase_add_loop_test(group, threads_share_a_handle_while_a_reader_looks_on, 0, 2);
    tcase_add_test(group, one_of_several_creators_wins);
    return suite;
}
