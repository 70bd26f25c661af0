/* Allocating and freeing. No loop here depends on the number of blocks. A function that changes the
 * heap returns false if it finds corruption, and the undo log then reverts its changes. The two
 * public functions are flattened, which keeps a call's state in registers. */
#include "mca/shmem/heap/heap.h"

#include "opal/util/os.h"

enum { SLIVER = 256 };

/* ---- The lists of free blocks ---- */

static void flip_map(heap_call *call, unsigned bin) {
    heap_word *word = &call->header->map[bin / 64];
    heap_put(call, word, heap_load(word) ^ UINT64_C(1) << bin % 64);
}

/* Returns the first size class from `least` up that has a free block, or at least HEAP_CLASSES if
 * there is none. */
static unsigned next_class(const heap_header *header, unsigned least) {
    uint64_t wanted = UINT64_MAX << least % 64;
    for (unsigned i = least / 64; i < HEAP_MAP_WORDS; i++, wanted = UINT64_MAX) {
        uint64_t bits = heap_load(&header->map[i]) & wanted;
        if (bits)
            return i * 64 + (unsigned)__builtin_ctzll(bits);
    }
    return HEAP_CLASSES;
}

/* Changes a free-list link. Returns false if it does not hold `expected`, which means that the list
 * is corrupt. */
static bool relink(heap_call *call, heap_word *link, uint64_t expected, uint64_t value) {
    if (heap_load(link) != expected)
        return false;
    heap_put(call, link, value);
    return true;
}

static bool unlist(heap_call *call, heap_span span) {
    const opal_heap *heap = call->heap;
    unsigned bin = heap_class_of(span.size);
    uint64_t next = heap_load(&heap_block_at(heap, span.at)->next);
    uint64_t previous = heap_load(&heap_block_at(heap, span.at)->previous);
    if ((next && !heap_may_hold_block(heap, next)) ||
        (previous && !heap_may_hold_block(heap, previous)))
        return false;

    if (!next && !previous)
        flip_map(call, bin);
    heap_word *link = previous ? &heap_block_at(heap, previous)->next : &heap->header->lists[bin];
    return relink(call, link, span.at, next) &&
           (!next || relink(call, &heap_block_at(heap, next)->previous, span.at, previous));
}

/* ---- Blocks ---- */

static void put_block(heap_call *call, heap_span span) {
    const opal_heap *heap = call->heap;
    heap_put(call, &heap_block_at(heap, span.at)->tag,
             heap_tag(heap, span.at, span.size | span.flags));
    heap_put(call, &heap_block_at(heap, span.at + span.size)->before, heap_before(span));
}

static bool put_free_block(heap_call *call, uint64_t at, uint64_t size) {
    const opal_heap *heap = call->heap;
    unsigned bin = heap_class_of(size);
    heap_word *list = &heap->header->lists[bin];
    uint64_t next = heap_load(list);
    if (!next)
        flip_map(call, bin);
    else if (!heap_may_hold_block(heap, next) ||
             !relink(call, &heap_block_at(heap, next)->previous, 0, at))
        return false;

    put_block(call, (heap_span){at, size, 0});
    heap_put(call, &heap_block_at(heap, at)->next, next);
    heap_put(call, &heap_block_at(heap, at)->previous, 0);
    heap_put(call, list, at);
    return true;
}

void opal__heap_fill(heap_call *call) {
    const opal_heap *heap = call->heap;
    heap_put(call, &heap_block_at(heap, heap->first)->before, HEAP_USED);
    heap_put(call, &heap_block_at(heap, heap->end)->tag, heap_tag(heap, heap->end, HEAP_USED));
    put_free_block(call, heap->first, heap->end - heap->first);
}

static opal_status damaged_near(const opal_heap *heap, uint64_t at) {
    return HEAP_DAMAGED("the block at %" PRIu64 " does not fit its neighbours or its list",
                        at + heap->prefix);
}

/* ---- Allocating ---- */

static bool read_first(const opal_heap *heap, unsigned bin, heap_span *span) {
    return heap_read_span(heap, heap_load(&heap->header->lists[bin]), span) && !span->flags &&
           heap_class_of(span->size) == bin;
}

/* The first block of the size's own class may fit, and any block of a higher class does. */
static opal_status find_free(const opal_heap *heap, uint64_t size, heap_span *span) {
    for (unsigned bin = heap_class_of(size);; bin++) {
        bin = next_class(heap->header, bin);
        if (bin >= HEAP_CLASSES)
            return OPAL_ERR_NO_SPACE;
        if (!read_first(heap, bin, span))
            return HEAP_DAMAGED_LIST(bin);
        if (span->size >= size)
            return OPAL_OK;
    }
}

/* The most bytes that alignment can add. A gap before the block must be large enough to be a free
 * block. */
static uint64_t slack(uint64_t alignment) {
    return alignment > HEAP_GRAIN ? alignment - HEAP_GRAIN + HEAP_MIN_BLOCK : 0;
}

/* Whether to split off the remainder of a block. A small remainder is seldom reused, and costs a
 * split now and a merge later. */
static bool is_worth_cutting(uint64_t rest, uint64_t size) {
    return rest >= HEAP_MIN_BLOCK && (rest >= size / 4 || rest >= SLIVER);
}

/* Cuts a used block of at least `size` bytes from a free one, and frees what is left over. */
static bool carve(heap_call *call, heap_span from, uint64_t size, uint64_t alignment,
                  heap_span *used) {
    uint64_t gap = -(from.at + call->heap->prefix) & (alignment - 1);
    if (gap && gap < HEAP_MIN_BLOCK)
        gap += alignment;
    uint64_t rest = from.size - gap - size;
    if (!is_worth_cutting(rest, size))
        rest = 0;

    *used = (heap_span){from.at + gap, from.size - gap - rest, HEAP_USED};
    if (!unlist(call, from))
        return false;
    put_block(call, *used);
    return (!gap || put_free_block(call, from.at, gap)) &&
           (!rest || put_free_block(call, used->at + used->size, rest));
}

static opal_status allocate(heap_call *call, uint64_t asked, uint64_t alignment, heap_span *used) {
    const opal_heap *heap = call->heap;
    if (asked > heap->end)
        return OPAL_ERR_NO_SPACE;
    uint64_t size =
        (heap->prefix + asked + heap->suffix + HEAP_GRAIN - 1) / HEAP_GRAIN * HEAP_GRAIN;
    if (size < HEAP_MIN_BLOCK)
        size = HEAP_MIN_BLOCK;

    heap_span from;
    opal_status status = find_free(heap, size + slack(alignment), &from);
    if (status)
        return status;
    if (!carve(call, from, size, alignment, used))
        return damaged_near(heap, from.at);

    heap_header *header = heap->header;
    uint64_t total = heap_load(&header->used) + used->size;
    heap_put(call, &header->used, total);
    heap_put(call, &header->blocks, heap_load(&header->blocks) + 1);
    if (total > heap_load(&header->peak))
        heap_put(call, &header->peak, total);
    return OPAL_OK;
}

static void record_origin(heap_call *call, heap_span used, size_t asked, const char *place) {
    /* `asked` and `process` overlay the free block's list links, so they go through the undo
     * log. */
    heap_debug_block *block = heap_at(call->heap, used.at);
    heap_put(call, &block->asked, asked);
    heap_put(call, &block->process, (uint64_t)opal__os_process_id());
    opal__heap_mark(call->heap, used, asked, place);
}

__attribute__((flatten)) opal_status opal_heap_alloc_from(opal_heap *heap, size_t size,
                                                          size_t alignment, const char *place,
                                                          opal_offset *block) {
    if (!heap || !block)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_heap_alloc needs a heap and a place for the "
                                            "block's offset, not NULL");
    *block = 0;
    if (alignment & (alignment - 1) || alignment > OPAL_HEAP_MAX_ALIGNMENT)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "an alignment of %zu is not possible; give 0 or a power of two up to %d",
                         alignment, OPAL_HEAP_MAX_ALIGNMENT);

    heap_call call;
    heap_span used = {0};
    opal_status status = heap_enter(heap, true, &call);
    if (status)
        return status;
    status = allocate(&call, size, alignment ? alignment : 1, &used);
    if (!status && heap->debug)
        record_origin(&call, used, size, place);
    status = heap_leave(&call, status);

    if (status == OPAL_ERR_NO_SPACE) {
        opal_count(&heap->counters->heap_full, 1);
        return OPAL_FAIL(status,
                         "the heap has no free block of %zu bytes, with %" PRIu64 " of its %" PRIu64
                         " in use; free some, or make it in a larger segment",
                         size, heap_load(&heap->header->used), heap->end - heap->first);
    }
    if (status)
        return status;
    if (heap->debug)
        opal__heap_poison(heap, used, false);
    *block = used.at + heap->prefix;
    return OPAL_OK;
}

/* ---- Freeing ---- */

opal_status opal__heap_used_block(const opal_heap *heap, opal_offset offset, const char *verb,
                                  heap_span *span) {
    bool tagged = heap_read_span(heap, offset - heap->prefix, span);
    if (tagged && !(span->flags & HEAP_USED))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "cannot %s the block at %" PRIu64 ": it is free already", verb, offset);
    if (!tagged ||
        heap_load(&heap_block_at(heap, span->at + span->size)->before) != heap_before(*span))
        return OPAL_FAIL(tagged ? OPAL_ERR_DAMAGED : OPAL_ERR_ARGUMENT,
                         "cannot %s the offset %" PRIu64 ": no block of this heap starts there, or "
                         "the bytes around it were overwritten; opal_heap_check tells which",
                         verb, offset);
    return OPAL_OK;
}

/* A used block on the left is not read, which spares a cache miss. */
static bool read_neighbours(const opal_heap *heap, heap_span span, heap_span *left,
                            heap_span *right) {
    uint64_t after = span.at + span.size;
    if (!heap_decode(heap, after, heap_load(&heap_block_at(heap, after)->tag), right))
        return false;
    uint64_t before = heap_load(&heap_block_at(heap, span.at)->before);
    *left = (heap_span){.flags = HEAP_USED};
    return before & HEAP_USED ||
           (heap_read_span(heap, span.at - before, left) && heap_before(*left) == before);
}

static bool merge_and_list(heap_call *call, heap_span span) {
    const opal_heap *heap = call->heap;
    heap_span left, right;
    if (!read_neighbours(heap, span, &left, &right))
        return false;

    if (!(left.flags & HEAP_USED)) {
        if (!unlist(call, left))
            return false;
        /* Mark the old tag as free. It remains inside the merged block, where it detects a double
         * free. */
        heap_put(call, &heap_block_at(heap, span.at)->tag, heap_tag(heap, span.at, span.size));
        span = (heap_span){left.at, left.size + span.size, 0};
    }
    if (!(right.flags & HEAP_USED)) {
        if (!unlist(call, right))
            return false;
        span.size += right.size;
    }
    return put_free_block(call, span.at, span.size);
}

static opal_status release(heap_call *call, opal_offset block) {
    const opal_heap *heap = call->heap;
    heap_span span;
    heap_name name;
    opal_status status = opal__heap_used_block(heap, block, "free", &span);
    if (status)
        return status;
    if (span.flags & HEAP_PUBLISHED && opal__heap_name_of(heap, block, &name))
        return OPAL_FAIL(OPAL_ERR_STATE,
                         "cannot free the block at %" PRIu64
                         ": it is the root \"%s\"; unpublish it",
                         block, name.text);
    if (heap->debug) {
        heap_origin origin = opal__heap_origin_now(heap, span);
        status = opal__heap_check_guards(heap, span, &origin);
        if (status)
            return status;
    }

    if (!merge_and_list(call, span))
        return damaged_near(heap, span.at);
    heap_put(call, &heap->header->used, heap_load(&heap->header->used) - span.size);
    heap_put(call, &heap->header->blocks, heap_load(&heap->header->blocks) - 1);
    if (heap->debug) {
        /* Poisoning is not in the undo log, so commit the free first. */
        heap_commit(call);
        opal__heap_poison(heap, span, true);
    }
    return OPAL_OK;
}

__attribute__((flatten)) opal_status opal_heap_free(opal_heap *heap, opal_offset block) {
    if (!heap)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_heap_free needs a heap, not NULL");
    if (!block)
        return OPAL_OK;
    /* The block's header is seldom cached. Prefetch it while the lock is being taken. */
    if (heap_may_hold_block(heap, block - heap->prefix))
        __builtin_prefetch(heap_at(heap, block - heap->prefix), 1);
    heap_call call;
    opal_status status = heap_enter(heap, true, &call);
    return status ? status : heap_leave(&call, release(&call, block));
}
