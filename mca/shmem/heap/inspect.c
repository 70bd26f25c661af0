/* opal_heap_stats(), opal_heap_walk() and opal_heap_check().
 *
 * A writable handle inspects the heap under the lock. A read-only handle cannot take the lock. It
 * overlays the undo log on what it reads, and so sees the heap as it was before the call in
 * progress, whether that call's process is running, stopped or dead. The result is valid only if
 * `progress` did not change meanwhile. */
#include "mca/shmem/heap/heap.h"

#include "opal/util/arena.h"
#include "opal/util/clock.h"

#include <stdlib.h>
#include <string.h>

/* How long a read-only handle keeps trying, in nanoseconds. */
enum { ONE_TRY = 0, STATS_EFFORT = 100 * 1000, WALK_EFFORT = 200 * 1000 * 1000 };

typedef struct view {
    const opal_heap *heap;
    heap_log log;
} view;

static uint64_t peek(const view *seen, const heap_word *word) {
    for (unsigned i = 0; i < seen->log.length; i++)
        if (seen->log.entries[i].word == word)
            return seen->log.entries[i].old;
    return heap_load(word);
}

static bool peek_span(const view *seen, uint64_t at, heap_span *span) {
    const opal_heap *heap = seen->heap;
    return (at == heap->end || heap_may_hold_block(heap, at)) &&
           heap_decode(heap, at, peek(seen, &heap_block_at(heap, at)->tag), span);
}

static heap_origin peek_origin(const view *seen, heap_span span) {
    const heap_debug_block *block = heap_at(seen->heap, span.at);
    return opal__heap_origin(seen->heap, span, peek(seen, &block->asked),
                             peek(seen, &block->process));
}

/* With a read-only handle, an inspector may run several times, while other processes change the
 * heap. */
typedef opal_status inspector(const view *seen, void *arg);

static opal_status inspect(opal_heap *heap, bool patient, int64_t effort, inspector *visit,
                           void *arg) {
    view seen = {.heap = heap};
    if (!heap->read_only) {
        heap_call call;
        opal_status status = heap_enter(heap, patient, &call);
        return status ? status : heap_leave(&call, visit(&seen, arg));
    }

    int64_t deadline = opal__deadline(effort);
    do {
        uint64_t progress = heap_load(&heap->header->progress);
        opal_status status = opal__heap_read_log(heap, progress, &seen.log);
        if (!status)
            status = visit(&seen, arg);
        if (progress == heap_load(&heap->header->progress))
            return status;
    } while (opal__now() < deadline);
    return OPAL_FAIL(OPAL_AGAIN, "the heap keeps changing; try again, or attach its segment "
                                 "without OPAL_SEGMENT_READ_ONLY, so that it can be locked");
}

/* ---- Statistics ---- */

/* An allocation examines only the first block of a free list, so the first block of the highest
 * class is the largest that can be allocated. */
static opal_status find_largest(const view *seen, uint64_t *largest) {
    const opal_heap *heap = seen->heap;
    for (unsigned bin = HEAP_CLASSES; bin-- > 0;) {
        uint64_t first = peek(seen, &heap->header->lists[bin]);
        if (!first)
            continue;
        heap_span span;
        bool sound = peek_span(seen, first, &span) && !span.flags;
        uint64_t size = sound ? span.size : heap_class_floor(bin);
        uint64_t overhead = heap->prefix + heap->suffix;
        *largest = size > overhead ? size - overhead : 0;
        return sound ? OPAL_OK : HEAP_DAMAGED_LIST(bin);
    }
    return OPAL_OK;
}

static opal_status gather_usage(const view *seen, void *arg) {
    const opal_heap *heap = seen->heap;
    const heap_header *header = heap->header;
    opal_heap_usage *usage = arg;
    *usage = (opal_heap_usage){.capacity = heap->end - heap->first,
                               .used = peek(seen, &header->used),
                               .blocks = peek(seen, &header->blocks),
                               .recoveries = heap_load(&header->recoveries),
                               .debug = heap->debug};
    uint64_t peak = peek(seen, &header->peak);
    usage->peak = peak > usage->used ? peak : usage->used;
    for (size_t i = 0; i < heap->max_roots; i++)
        usage->roots += (heap_load(&header->roots[i].target) & HEAP_VALUE_MASK) != 0;
    return find_largest(seen, &usage->largest_free);
}

opal_status opal_heap_stats(opal_heap *heap, opal_heap_usage *usage) {
    if (!heap || !usage || usage->size < sizeof usage->size)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_heap_stats needs a heap, and an opal_heap_usage "
                                            "whose `size` is sizeof(opal_heap_usage)");
    opal_heap_usage ours = {0};
    opal_status status = inspect(heap, true, STATS_EFFORT, gather_usage, &ours);
    /* If the heap kept changing, return the figures of the last attempt, provided that it got
     * any. */
    if (status && (status != OPAL_AGAIN || !ours.capacity))
        return status;
    ours.size = usage->size < sizeof ours ? usage->size : sizeof ours;
    memcpy(usage, &ours, ours.size);
    return OPAL_OK;
}

/* ---- Going through the blocks ---- */

typedef opal_status block_fn(const view *seen, heap_span span, void *arg);

static opal_status each_block(const view *seen, block_fn *visit, void *arg) {
    const opal_heap *heap = seen->heap;
    heap_span last = {.flags = HEAP_USED}, span;
    for (uint64_t at = heap->first;; at += span.size, last = span) {
        if (!peek_span(seen, at, &span) ||
            peek(seen, &heap_block_at(heap, at)->before) != heap_before(last) ||
            !((last.flags | span.flags) & HEAP_USED))
            return HEAP_DAMAGED("the %d bytes at %" PRIu64
                                ", which end one block and start the next, were overwritten",
                                HEAP_BLOCK_HEAD, at);
        if (at == heap->end)
            return OPAL_OK;
        opal_status status = visit(seen, span, arg);
        if (status)
            return status;
    }
}

/* ---- The check ---- */

/* Totals over a set of blocks. Equal sums of hashed offsets show that two passes saw the same
 * blocks. */
typedef struct tally {
    uint64_t count, bytes, hashes;
} tally;

static void count_in(tally *sum, heap_span span) {
    uint64_t hash = heap_fold(0, span.at);
    sum->count++;
    sum->bytes += span.size;
    sum->hashes += heap_fold(hash, hash);
}

typedef struct audit {
    bool guards;
    tally used, free;
} audit;

static opal_status audit_block(const view *seen, heap_span span, void *arg) {
    audit *found = arg;
    count_in(span.flags & HEAP_USED ? &found->used : &found->free, span);
    if (!(span.flags & HEAP_USED) || !found->guards)
        return OPAL_OK;
    heap_origin origin = peek_origin(seen, span);
    return opal__heap_check_guards(seen->heap, span, &origin);
}

/* Checks one free list. `most` bounds the walk in case the list has a cycle. */
static bool audit_list(const view *seen, unsigned bin, uint64_t most, tally *listed) {
    const opal_heap *heap = seen->heap;
    uint64_t at = peek(seen, &heap->header->lists[bin]);
    bool mapped = peek(seen, &heap->header->map[bin / 64]) >> bin % 64 & 1;
    if (mapped != (at != 0))
        return false;
    for (uint64_t previous = 0; at;) {
        heap_span span;
        if (listed->count == most || !peek_span(seen, at, &span) || span.flags ||
            heap_class_of(span.size) != bin ||
            peek(seen, &heap_block_at(heap, at)->previous) != previous)
            return false;
        count_in(listed, span);
        previous = at;
        at = peek(seen, &heap_block_at(heap, at)->next);
    }
    return true;
}

static opal_status audit_roots(const view *seen) {
    const opal_heap *heap = seen->heap;
    for (size_t i = 0; i < heap->max_roots; i++) {
        opal_offset block;
        heap_name name;
        heap_span span;
        if (!opal__heap_read_root(&heap->header->roots[i], &block, &name))
            return HEAP_DAMAGED("the name of the root \"%s\" was overwritten", name.text);
        if (block && (!peek_span(seen, block - heap->prefix, &span) ||
                      span.flags != (HEAP_USED | HEAP_PUBLISHED)))
            return HEAP_DAMAGED("the root \"%s\" names no block", name.text);
    }
    return OPAL_OK;
}

static opal_status audit_heap(const view *seen, void *guards) {
    const heap_header *header = seen->heap->header;
    audit found = {.guards = *(bool *)guards};
    opal_status status = each_block(seen, audit_block, &found);
    if (status)
        return status;

    tally listed = {0};
    for (unsigned bin = 0; bin < HEAP_CLASSES; bin++)
        if (!audit_list(seen, bin, found.free.count, &listed))
            return HEAP_DAMAGED_LIST(bin);
    if (listed.count != found.free.count || listed.hashes != found.free.hashes)
        return HEAP_DAMAGED("its lists do not hold its %" PRIu64 " free blocks", found.free.count);

    uint64_t peak = peek(seen, &header->peak);
    if (peek(seen, &header->used) != found.used.bytes ||
        peek(seen, &header->blocks) != found.used.count || peak < found.used.bytes ||
        peak > found.used.bytes + found.free.bytes)
        return HEAP_DAMAGED("its counts do not fit its %" PRIu64 " used blocks", found.used.count);
    return audit_roots(seen);
}

opal_status opal_heap_check(opal_heap *heap) {
    if (!heap)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_heap_check needs a heap, not NULL");
    bool guards = heap->debug;
    return inspect(heap, true, WALK_EFFORT, audit_heap, &guards);
}

static opal_status audit_ends(const view *seen, void *arg) {
    (void)arg;
    heap_span span;
    if (peek_span(seen, seen->heap->first, &span) && peek_span(seen, seen->heap->end, &span))
        return OPAL_OK;
    return HEAP_DAMAGED("its first block or its end, at %" PRIu64 ", was overwritten",
                        seen->heap->end);
}

opal_status opal__heap_admit(opal_heap *heap, bool quick) {
    bool guards = false;
    opal_status status = inspect(heap, false, ONE_TRY, quick ? audit_ends : audit_heap, &guards);
    /* Accept a heap that could not be checked because other processes were changing it. */
    return status == OPAL_AGAIN ? OPAL_OK : status;
}

/* ---- The walk ---- */

typedef struct snapshot {
    opal_heap_block *blocks;
    size_t count, capacity;
    opal__arena texts;
} snapshot;

static opal_status copy_block(const view *seen, heap_span span, void *arg) {
    const opal_heap *heap = seen->heap;
    snapshot *copy = arg;
    if (copy->count == copy->capacity) {
        size_t capacity = copy->capacity ? 2 * copy->capacity : 64;
        opal_heap_block *blocks = realloc(copy->blocks, capacity * sizeof *blocks);
        if (!blocks)
            return OPAL_FAIL_MEMORY();
        copy->blocks = blocks;
        copy->capacity = capacity;
    }

    /* In a debug heap, a free block can be smaller than a used block's header. Report it as an
     * empty block at its own end. */
    uint64_t prefix = heap->prefix < span.size ? heap->prefix : span.size;
    uint64_t room = span.size - prefix > heap->suffix ? span.size - prefix - heap->suffix : 0;
    opal_heap_block block = {
        .offset = span.at + prefix, .size = (size_t)room, .used = span.flags & HEAP_USED};
    heap_name name;
    if (span.flags & HEAP_PUBLISHED && opal__heap_name_of(heap, block.offset, &name))
        block.root = opal__arena_copy(&copy->texts, name.text);
    if (block.used && heap->debug) {
        heap_origin origin = peek_origin(seen, span);
        block.size = (size_t)origin.asked;
        block.place = opal__arena_copy(&copy->texts, origin.place);
        block.process = origin.process;
    }
    copy->blocks[copy->count++] = block;
    return copy->texts.exhausted ? OPAL_FAIL_MEMORY() : OPAL_OK;
}

static opal_status copy_heap(const view *seen, void *arg) {
    snapshot *copy = arg;
    copy->count = 0;
    opal__arena_free(&copy->texts);
    return each_block(seen, copy_block, copy);
}

opal_status opal_heap_walk(opal_heap *heap, opal_heap_visit_fn *visit, void *arg) {
    if (!heap || !visit)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_heap_walk needs a heap and a function, not NULL");
    snapshot copy = {0};
    opal_status status = inspect(heap, true, WALK_EFFORT, copy_heap, &copy);
    for (size_t i = 0; !status && i < copy.count; i++)
        if (!visit(arg, &copy.blocks[i]))
            break;
    free(copy.blocks);
    opal__arena_free(&copy.texts);
    return status;
}
