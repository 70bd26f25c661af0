/* Heaps that were overwritten, cut short or made by another version, and the stored samples. */
#include "test/shmem/heap/support.h"

#include "mca/shmem/heap/format.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 16 * 1024, BLOCKS = 9 };

/* Used and free blocks take turns, the free ones share a list, and the first block is a root. */
static test_heap chequered(opal_offset blocks[BLOCKS], bool debug) {
    test_heap a = test_heap_new(SIZE, debug);
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = test_heap_alloc(a.heap, 96);
    for (int i = 1; i < BLOCKS; i += 2)
        ASSERT_OK(opal_heap_free(a.heap, blocks[i]));
    ASSERT_OK(opal_heap_publish(a.heap, "first", blocks[0], NULL));
    return a;
}

static opal_status try_attach(const test_heap *a, unsigned flags) {
    opal_heap *heap;
    opal_status status = opal_heap_attach(a->context, a->segment, flags, &heap);
    opal_heap_detach(heap);
    return status;
}

/* Frees all, fills the heap and frees again. The first status that is not OPAL_OK ends it. */
static opal_status exercise(opal_heap *heap, const opal_offset blocks[BLOCKS]) {
    opal_offset all;
    opal_heap_usage usage = {.size = sizeof usage};
    opal_status status = opal_heap_unpublish(heap, "first", NULL);
    for (int i = 0; !status && i < BLOCKS; i += 2)
        status = opal_heap_free(heap, blocks[i]);
    if (!status)
        status = opal_heap_stats(heap, &usage);
    if (!status)
        status = opal_heap_alloc(heap, usage.largest_free, 0, &all);
    if (!status)
        status = opal_heap_free(heap, all);
    return status ? status : opal_heap_check(heap);
}

START_TEST(a_changed_byte_is_refused_or_harmless) {
    opal_offset blocks[BLOCKS];
    test_heap a = chequered(blocks, false), reader = test_heap_map(&a, OPAL_SEGMENT_READ_ONLY);
    static unsigned char sound[SIZE];
    memcpy(sound, a.bytes, SIZE);
    uint64_t seed = 1;
    int refused = 0;

    for (size_t at = 0; at < SIZE; at++) {
        a.bytes[at] ^= 1 << test_random(&seed) % 8;
        opal_status status = try_attach(&a, 0);
        if (try_attach(&reader, 0) != status)
            ck_abort_msg("byte %d gets another verdict through a read-only segment", (int)at);
        /* A handle from before the damage must survive it too, whatever it then answers. */
        if (exercise(a.heap, blocks) != OPAL_OK && status == OPAL_OK)
            ck_abort_msg("byte %d passed the check, and then: %s", (int)at, opal_last_error());
        refused += status != OPAL_OK;
        memcpy(a.bytes, sound, SIZE);
    }
    /* At least the fixed words, every list, and every block's head. */
    ck_assert_int_ge(refused, offsetof(heap_header, recoveries) + HEAP_CLASSES * sizeof(heap_word) +
                                  BLOCKS * HEAP_BLOCK_HEAD);
    test_heap_close(&reader);
    test_heap_close(&a);
}
END_TEST

START_TEST(a_call_that_meets_damage_changes_nothing) {
    opal_offset blocks[BLOCKS], block;
    test_heap a = chequered(blocks, false);
    uint64_t before = test_heap_digest(a.heap);

    /* A write after a free hits the links, which this free meets after its first changes. */
    a.bytes[blocks[7]] ^= 0x10;
    ASSERT_STATUS(opal_heap_free(a.heap, blocks[6]), OPAL_ERR_DAMAGED);
    ASSERT_REFUSED(opal_heap_alloc(a.heap, 96, 0, &block), OPAL_ERR_DAMAGED,
                   "shmem_base_heap_debug");
    a.bytes[blocks[7]] ^= 0x10;
    ASSERT_OK(opal_heap_check(a.heap));
    ck_assert_uint_eq(test_heap_digest(a.heap), before);

    /* An overrun hits the next block's tag, which only a full check looks at. */
    a.bytes[blocks[2] + 96] ^= 0x20;
    ASSERT_STATUS(opal_heap_free(a.heap, blocks[2]), OPAL_ERR_DAMAGED);
    ASSERT_STATUS(try_attach(&a, 0), OPAL_ERR_DAMAGED);
    ASSERT_OK(try_attach(&a, OPAL_HEAP_QUICK));
    test_heap_close(&a);
}
END_TEST

START_TEST(a_looping_list_or_a_wild_log_is_refused) {
    opal_offset blocks[BLOCKS];
    test_heap a = chequered(blocks, false);
    heap_block *last = (heap_block *)(a.bytes + blocks[1] - HEAP_BLOCK_HEAD);
    last->next = blocks[7] - HEAP_BLOCK_HEAD;
    ASSERT_STATUS(opal_heap_check(a.heap), OPAL_ERR_DAMAGED);
    last->next = 0;

    heap_header *header = (heap_header *)a.bytes;
    header->progress += HEAP_LOG_STEP;
    uint64_t offsets[] = {0, offsetof(heap_header, progress), blocks[0] + 1, SIZE, UINT64_MAX - 7};
    for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++) {
        header->log[0].offset = offsets[i];
        ASSERT_REFUSED(try_attach(&a, OPAL_HEAP_QUICK), OPAL_ERR_DAMAGED, "undo log");
    }
    test_heap_close(&a);
}
END_TEST

START_TEST(another_version_or_a_part_is_refused) {
    test_heap a = test_heap_new(2 * SIZE, false), part = test_heap_blank(SIZE, false);
    memcpy(part.bytes, a.bytes, SIZE);
    ASSERT_REFUSED(try_attach(&part, 0), OPAL_ERR_DAMAGED, "cut short");
    ((heap_header *)a.bytes)->version = 2;
    ASSERT_REFUSED(try_attach(&a, 0), OPAL_ERR_VERSION, "format 2");
    test_heap_close(&part);
    test_heap_close(&a);
}
END_TEST

/* Both samples are heaps of format 1, the second with debug aids. Their maker allocated 100, 200
 * and 300 bytes, published the first block as "greeting" and freed the second. It was killed while
 * it freed the third, so the lock is held and the log is not empty. They must stay readable. */
START_TEST(a_stored_heap_opens) {
    test_heap a = test_heap_blank(SIZE, false);
    size_t size = test_read(a.bytes, SIZE, "%s/test/shmem/heap/samples/heap-1%s.bin",
                            getenv("SOURCE"), _i ? "-debug" : "");
    ck_assert_uint_eq(size, SIZE);

    test_heap reader = test_heap_attach(&a, OPAL_SEGMENT_READ_ONLY);
    uint64_t before = test_heap_digest(reader.heap);
    ASSERT_OK(opal_heap_attach(a.context, a.segment, OPAL_HEAP_RECOVER, &a.heap));
    ASSERT_OK(opal_heap_check(a.heap));
    ck_assert_uint_eq(test_heap_digest(a.heap), before);
    opal_heap_usage usage = test_heap_usage(a.heap);
    ck_assert(usage.blocks == 2 && usage.roots == 1 && usage.recoveries == 1 && usage.debug == _i);
    ck_assert_uint_eq(usage.used, _i ? 240 + 432 : 128 + 320);

    opal_offset greeting;
    ASSERT_OK(opal_heap_find(a.heap, "greeting", &greeting, NULL));
    ck_assert_str_eq(opal_heap_address(a.heap, greeting), "hello from format 1");
    ck_assert_uint_eq(test_heap_alloc(a.heap, 200), greeting + (_i ? 240 : 128));
    test_heap_close(&reader);
    test_heap_close(&a);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("heap_damage");
    TCase *group = test_group(suite, "damage");
    tcase_add_test(group, a_changed_byte_is_refused_or_harmless);
    tcase_add_test(group, a_call_that_meets_damage_changes_nothing);
    tcase_add_test(group, a_looping_list_or_a_wild_log_is_refused);
    tcase_add_test(group, another_version_or_a_part_is_refused);
    tcase_add_loop_test(group, a_stored_heap_opens, 0, 2);
    return suite;
}
