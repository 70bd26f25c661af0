/* The allocator of buffered sends against a model that knows only which blocks are out. */
#include "test/support/harness.h"

#include "mca/transport/tag/space.h"

#include <stdalign.h>
#include <stdlib.h>

enum { SIZE = 100000, BLOCKS = 200, STEPS = 20000 };

typedef struct block {
    unsigned char *at;
    size_t size;
} block;

static int by_address(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const block *)left)->at, b = (uintptr_t)((const block *)right)->at;
    return (a > b) - (a < b);
}

/* The widest gap between the blocks that are out; they must not overlap. */
static size_t widest_gap(const block *blocks, const unsigned char *memory) {
    block sorted[BLOCKS];
    memcpy(sorted, blocks, sizeof sorted);
    qsort(sorted, BLOCKS, sizeof *sorted, by_address);
    const unsigned char *end = memory;
    size_t widest = 0;
    for (const block *each = sorted; each < sorted + BLOCKS; each++) {
        if (!each->at)
            continue;
        if (each->at < end || each->at + each->size > memory + SIZE)
            ck_abort_msg("a block overlaps another, or the buffer's end");
        widest = (size_t)(each->at - end) > widest ? (size_t)(each->at - end) : widest;
        end = each->at + each->size;
    }
    return (size_t)(memory + SIZE - end) > widest ? (size_t)(memory + SIZE - end) : widest;
}

static void give(opal__space *space, block *out, unsigned char mark) {
    for (size_t i = 0; i < out->size; i++)
        if (out->at[i] != mark)
            ck_abort_msg("a block was overwritten");
    opal__space_give(space, out->at);
    *out = (block){0};
}

START_TEST(neighbours_merge_and_all_comes_back) {
    uint64_t seed = (uint64_t)_i;
    unsigned char *whole = malloc(SIZE + (size_t)_i), *memory = whole + _i;
    opal__space space;
    opal__space_init(&space, memory, SIZE);
    block blocks[BLOCKS] = {{0}};
    size_t refusals = 0;
    for (int step = 0; step < STEPS; step++) {
        size_t index = test_random(&seed) % BLOCKS,
               size = test_random(&seed) % (step % 5 ? 900 : 9000);
        block *out = &blocks[index];
        if (out->at) {
            give(&space, out, (unsigned char)index);
        } else if ((out->at = opal__space_take(&space, size))) {
            ck_assert_uint_eq((uintptr_t)out->at % alignof(max_align_t), 0);
            memset(out->at, (int)index, out->size = size);
        } else {
            /* A gap also holds the slack of the block before it, and the header of the next. */
            ck_assert_uint_lt(widest_gap(blocks, memory), size + 2 * (size_t)OPAL_SPACE_OVERHEAD);
            refusals++;
        }
    }
    ck_assert_uint_gt(refusals, 100);
    for (size_t index = 0; index < BLOCKS; index++)
        if (blocks[index].at)
            give(&space, &blocks[index], (unsigned char)index);
    ck_assert_ptr_nonnull(opal__space_take(&space, SIZE - OPAL_SPACE_OVERHEAD));
    free(whole);
}
END_TEST

START_TEST(a_tiny_buffer_gives_nothing) {
    char memory[24];
    opal__space space;
    opal__space_init(&space, memory, (size_t)_i);
    ck_assert_ptr_null(opal__space_take(&space, 0));
    ck_assert_ptr_null(opal__space_take(&space, SIZE_MAX));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("space");
    TCase *group = test_group(suite, "model");
    tcase_add_loop_test(group, neighbours_merge_and_all_comes_back, 0, 5);
    tcase_add_loop_test(group, a_tiny_buffer_gives_nothing, 0, 24);
    return suite;
}
