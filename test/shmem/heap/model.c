/* Seeded random calls through two mappings, against a model: a list of what should be allocated. */
#include "test/shmem/heap/support.h"

#include "mca/shmem/heap/format.h"

enum { SIZE = 512 * 1024, SLOTS = 400, NAMES = 4 };
static const char *const names[NAMES] = {"a", "ab", "with a blank", "\xc3\xa9t\xc3\xa9"};

typedef struct slot {
    opal_offset block;
    size_t size;
    unsigned char fill;
} slot;

typedef struct model {
    slot slots[SLOTS];
    opal_offset roots[NAMES];
    size_t overhead; /* of each block, as the manual states it */
    uint64_t seed, peak, refusals;
} model;

static uint64_t below(model *m, uint64_t limit) {
    return test_random(&m->seed) % limit;
}

/*
 * The most by which a block may exceed the request: rounding, and a remainder too small to split
 * off.
 */
static size_t spare(const model *m, size_t size) {
    size_t quarter = (size + m->overhead + 16) / 4;
    return 16 + (quarter < 16 ? 16 : quarter > 240 ? 240 : quarter);
}

static const slot *slot_of(const model *m, opal_offset block) {
    for (int i = 0; i < SLOTS; i++)
        if (m->slots[i].block == block)
            return &m->slots[i];
    return NULL;
}

static bool is_root(const model *m, opal_offset block, const char *name) {
    for (int i = 0; i < NAMES; i++)
        if (m->roots[i] == block && (!name || strcmp(name, names[i]) == 0))
            return true;
    return false;
}

typedef struct survey {
    const model *m;
    opal_offset end;
    bool after_free;
    size_t used_blocks, largest_free;
} survey;

static bool survey_block(void *arg, const opal_heap_block *block) {
    survey *seen = arg;
    const slot *known = slot_of(seen->m, block->offset);
    bool sound = block->offset >= seen->end;
    if (block->used) {
        seen->used_blocks++;
        sound = sound && known && block->size >= known->size &&
                block->size <= known->size + spare(seen->m, known->size) &&
                is_root(seen->m, block->offset, block->root) == (block->root != NULL);
    } else {
        sound = sound && !known && !seen->after_free && !block->root;
        if (block->size > seen->largest_free)
            seen->largest_free = block->size;
    }
    if (!sound)
        ck_abort_msg("the walk's block at %d is not the model's", (int)block->offset);
    seen->end = block->offset + block->size;
    seen->after_free = !block->used;
    return true;
}

static survey compare(const model *m, opal_heap *heap) {
    ASSERT_OK(opal_heap_check(heap));
    survey seen = {.m = m};
    ASSERT_OK(opal_heap_walk(heap, survey_block, &seen));

    size_t blocks = 0, least = 0, most_spare = 0, roots = 0;
    for (const slot *s = m->slots; s < m->slots + SLOTS; s++) {
        if (s->block) {
            blocks++;
            least += s->size + m->overhead;
            most_spare += spare(m, s->size);
        }
    }
    for (int i = 0; i < NAMES; i++)
        roots += m->roots[i] != 0;
    opal_heap_usage usage = test_heap_usage(heap);
    ck_assert_uint_eq(seen.used_blocks, blocks);
    ck_assert_uint_eq(usage.blocks, blocks);
    ck_assert_uint_eq(usage.roots, roots);
    ck_assert(usage.used >= least && usage.used <= least + most_spare);
    ck_assert_uint_eq(usage.peak, m->peak);
    ck_assert_uint_le(usage.largest_free, seen.largest_free);
    return seen;
}

static void allocate(model *m, opal_heap *heap, slot *into) {
    uint64_t largest = test_heap_usage(heap).largest_free;
    bool at_the_edge = below(m, 50) == 0;
    size_t size = at_the_edge ? largest + below(m, 2) : below(m, (uint64_t)2 << below(m, 16));
    size_t alignment = at_the_edge || below(m, 3) ? 0 : (size_t)1 << below(m, 13);
    opal_status status = opal_heap_alloc(heap, size, alignment, &into->block);
    if (!alignment && size)
        ck_assert_int_eq(status, size <= largest ? OPAL_OK : OPAL_ERR_NO_SPACE);

    if (status == OPAL_ERR_NO_SPACE) {
        /* Only a block within a sixteenth of the need may be passed over. */
        size_t need = size + m->overhead + alignment + 32;
        ck_assert_uint_lt(compare(m, heap).largest_free + m->overhead, need + need / 16);
        ck_assert_uint_eq(into->block, 0);
        m->refusals++;
        return;
    }
    ASSERT_OK(status);
    void *bytes = opal_heap_address(heap, into->block);
    ck_assert_uint_eq((uintptr_t)bytes % (alignment > 16 ? alignment : 16), 0);
    into->size = size;
    into->fill = (unsigned char)below(m, 256);
    memset(bytes, into->fill, size);
    uint64_t used = test_heap_usage(heap).used;
    m->peak = used > m->peak ? used : m->peak;
}

static void release(model *m, opal_heap *heap, slot *from) {
    ck_assert(test_all_are(opal_heap_address(heap, from->block), from->size, from->fill));
    bool root = is_root(m, from->block, NULL);
    ASSERT_STATUS(opal_heap_free(heap, from->block), root ? OPAL_ERR_STATE : OPAL_OK);
    if (root)
        return;
    ASSERT_STATUS(opal_heap_free(heap, from->block), OPAL_ERR_ARGUMENT);
    from->block = 0;
}

/* Publishes `block`, or with 0 removes the name. */
static void set_root(model *m, opal_heap *heap, size_t name, opal_offset block) {
    opal_status there = m->roots[name] ? OPAL_OK : OPAL_ERR_NOT_FOUND;
    opal_offset found, old;
    ASSERT_STATUS(opal_heap_find(heap, names[name], &found, NULL), there);
    if (block)
        ASSERT_OK(opal_heap_publish(heap, names[name], block, &old));
    else
        ASSERT_STATUS(opal_heap_unpublish(heap, names[name], &old), there);
    ck_assert(found == m->roots[name] && old == m->roots[name]);
    m->roots[name] = block;
}

START_TEST(the_heap_follows_the_model) {
    bool debug = _i % 2;
    test_heap sides[2] = {test_heap_new(SIZE + _i, debug)};
    sides[1] = test_heap_attach(&sides[0], 0);
    opal_heap_usage empty = test_heap_usage(sides[0].heap);
    model m = {.seed = _i, .overhead = debug ? 128 : 16};
    ck_assert_uint_eq(empty.largest_free, empty.capacity - m.overhead);

    for (int step = 0; step < (test_is_long() ? 100000 : 4000); step++) {
        opal_heap *heap = sides[below(&m, 2)].heap;
        slot *chosen = &m.slots[below(&m, SLOTS)];
        if (below(&m, 20) == 0)
            set_root(&m, heap, below(&m, NAMES), chosen->block);
        else if (chosen->block)
            release(&m, heap, chosen);
        else
            allocate(&m, heap, chosen);
        if (step % 50 == 0)
            compare(&m, heap);
    }
    ck_assert_uint_gt(m.refusals, 0);

    for (size_t name = 0; name < NAMES; name++)
        set_root(&m, sides[0].heap, name, 0);
    for (int i = 0; i < SLOTS; i++)
        if (m.slots[i].block)
            release(&m, sides[1].heap, &m.slots[i]);
    ck_assert_uint_eq(compare(&m, sides[0].heap).largest_free, empty.largest_free);
    test_heap_close(&sides[1]);
    test_heap_close(&sides[0]);
}
END_TEST

/* Up to the largest heap, which no machine that runs this could hold. */
START_TEST(classes_cover_all_sizes_in_order) {
    ck_assert_uint_eq(heap_class_floor(HEAP_CLASSES), HEAP_VALUE_MASK + 1);
    for (unsigned bin = 0; bin < HEAP_CLASSES; bin++) {
        uint64_t least = heap_class_floor(bin), most = heap_class_floor(bin + 1) - HEAP_GRAIN;
        ck_assert(heap_class_of(least) == bin && heap_class_of(most) == bin);
        ck_assert(least <= most && most - least <= least / 16);
    }
}
END_TEST

START_TEST(blocks_and_offsets_pass_4_gib) {
    const uint64_t huge = (UINT64_C(1) << 32) + 100;
    test_heap a = {.context = test_context(NULL)};
    if (huge > SIZE_MAX || opal_segment_create(a.context, NULL, huge + SIZE, &a.segment)) {
        test_skip("a heap of more than 4 GiB", "there is no room for its segment");
        test_heap_close(&a);
        return;
    }
    ASSERT_OK(opal_heap_create(a.context, a.segment, NULL, &a.heap));
    opal_offset first = test_heap_alloc(a.heap, huge), second = test_heap_alloc(a.heap, 1), found;
    ck_assert_uint_ge(second, first + huge);
    ASSERT_OK(opal_heap_publish(a.heap, "high", second, NULL));
    ASSERT_OK(opal_heap_find(a.heap, "high", &found, NULL));
    ck_assert_uint_eq(found, second);
    ASSERT_OK(opal_heap_free(a.heap, first));
    ck_assert_uint_ge(test_heap_usage(a.heap).largest_free, huge);
    ASSERT_OK(opal_heap_check(a.heap));
    test_heap_close(&a);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("heap_model");
    TCase *group = test_group(suite, "model");
    tcase_add_loop_test(group, the_heap_follows_the_model, 0, 6);
    tcase_add_test(group, classes_cover_all_sizes_in_order);
    if (test_is_long())
        tcase_add_test(group, blocks_and_offsets_pass_4_gib);
    return suite;
}
