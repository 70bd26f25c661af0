#include "test/shmem/heap/support.h"

test_heap test_heap_blank(size_t size, bool debug) {
    test_heap made = {.context = TEST_CONTEXT("shmem_base_heap_debug", debug ? "yes" : "no"),
                      .size = size};
    ASSERT_OK(opal_segment_create(made.context, NULL, size, &made.segment));
    made.bytes = opal_segment_address(made.segment);
    return made;
}

test_heap test_heap_new(size_t size, bool debug) {
    test_heap made = test_heap_blank(size, debug);
    ASSERT_OK(opal_heap_create(made.context, made.segment, NULL, &made.heap));
    return made;
}

test_heap test_heap_map(const test_heap *of, unsigned flags) {
    test_heap made = {.context = opal_context_retain(of->context), .size = of->size};
    ASSERT_OK(
        opal_segment_attach(of->context, opal_segment_describe(of->segment), flags, &made.segment));
    made.bytes = opal_segment_address(made.segment);
    ck_assert_ptr_ne(made.bytes, of->bytes);
    return made;
}

test_heap test_heap_attach(const test_heap *of, unsigned flags) {
    test_heap made = test_heap_map(of, flags);
    ASSERT_OK(opal_heap_attach(made.context, made.segment, 0, &made.heap));
    return made;
}

void test_heap_close(test_heap *heap) {
    opal_heap_detach(heap->heap);
    opal_segment_detach(heap->segment);
    opal_context_destroy(heap->context);
}

opal_offset test_heap_alloc(opal_heap *heap, size_t size) {
    opal_offset block;
    ASSERT_OK(opal_heap_alloc(heap, size, 0, &block));
    return block;
}

opal_heap_usage test_heap_usage(opal_heap *heap) {
    opal_heap_usage usage = {.size = sizeof usage};
    ASSERT_OK(opal_heap_stats(heap, &usage));
    return usage;
}

opal_heap_mutex *test_heap_mutexes(opal_heap *heap, size_t count) {
    size_t size = count * sizeof(opal_heap_mutex);
    return memset(opal_heap_address(heap, test_heap_alloc(heap, size)), 0, size);
}

bool test_heap_lock(opal_heap *heap, opal_heap_mutex *mutex) {
    bool died;
    ASSERT_OK(opal_heap_lock(heap, mutex, OPAL_MILLISECONDS(60000), &died));
    return died;
}

bool test_heap_finds_death(opal_heap *heap, opal_heap_mutex *mutex) {
    bool died = test_heap_lock(heap, mutex);
    ASSERT_OK(opal_heap_unlock(heap, mutex));
    return died;
}

bool test_deaths_are_noticed(void) {
    if (!strstr(test_log(), "no robust futexes"))
        return true;
    test_skip("the death of a heap's user", "this system has no robust futexes");
    return false;
}

static void digest_number(uint64_t *digest, uint64_t number) {
    number ^= *digest;
    *digest = test_random(&number);
}

static void digest_text(uint64_t *digest, const char *text) {
    for (; text && *text; text++)
        digest_number(digest, (unsigned char)*text);
}

static bool digest_block(void *digest, const opal_heap_block *block) {
    digest_number(digest, block->offset);
    digest_number(digest, 2 * block->size + block->used);
    digest_text(digest, block->root);
    digest_text(digest, block->place);
    return true;
}

uint64_t test_heap_digest(opal_heap *heap) {
    uint64_t digest = 0;
    ASSERT_OK(opal_heap_walk(heap, digest_block, &digest));
    opal_heap_usage usage = test_heap_usage(heap);
    uint64_t figures[] = {usage.used, usage.peak, usage.blocks, usage.largest_free, usage.roots};
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        digest_number(&digest, figures[i]);
    return digest;
}

bool test_all_are(const void *bytes, size_t size, unsigned char value) {
    for (size_t i = 0; i < size; i++)
        if (((const unsigned char *)bytes)[i] != value)
            return false;
    return true;
}
