/* What the heap's files share. Nothing read from the segment is trusted: any process may have
 * overwritten it, so every offset is checked against the handle's own bounds before its use. */
#ifndef OPAL_SHMEM_HEAP_H
#define OPAL_SHMEM_HEAP_H

#include "mca/shmem/framework.h"
#include "mca/shmem/heap/format.h"

#include <inttypes.h>

struct opal_heap {
    heap_header *header; /* at offset 0 */
    uint64_t first, end; /* the offsets of the first block and of the end marker */
    uint64_t key;
    uint64_t prefix, suffix; /* a used block's overhead, before and after its contents */
    size_t max_roots;
    bool debug, read_only;
    opal__lock lock;
    opal_context *context; /* retained, since it owns the counters */
    opal__shmem_counters *counters;
};

static inline void *heap_at(const opal_heap *heap, uint64_t offset) {
    return (char *)heap->header + offset;
}

static inline uint64_t heap_offset_of(const opal_heap *heap, const void *address) {
    return (uintptr_t)address - (uintptr_t)heap->header;
}

/* ---- Blocks ---- */

/* A block's offset, size and flags, decoded from its tag. */
typedef struct heap_span {
    uint64_t at, size;
    unsigned flags;
} heap_span;

static inline heap_block *heap_block_at(const opal_heap *heap, uint64_t at) {
    return heap_at(heap, at);
}

static inline uint64_t heap_tag(const opal_heap *heap, uint64_t at, uint64_t size_and_flags) {
    return size_and_flags | (heap_fold(at ^ heap->key, size_and_flags) & ~HEAP_VALUE_MASK);
}

/* What the next block's `before` holds. */
static inline uint64_t heap_before(heap_span span) {
    return span.size | (span.flags & HEAP_USED);
}

/* Whether a block could start at `at`, so that a heap_block there may be read. */
static inline bool heap_may_hold_block(const opal_heap *heap, uint64_t at) {
    return at >= heap->first && at <= heap->end - HEAP_MIN_BLOCK && at % HEAP_GRAIN == 0;
}

/* False unless the tag belongs at `at`, and its block ends inside the heap. The end marker is a
 * used block of size 0. */
static inline bool heap_decode(const opal_heap *heap, uint64_t at, uint64_t tag, heap_span *span) {
    uint64_t value = tag & HEAP_VALUE_MASK;
    *span = (heap_span){at, value - value % HEAP_GRAIN, (unsigned)(value % HEAP_GRAIN)};
    if (tag != heap_tag(heap, at, value))
        return false;
    if (at == heap->end)
        return value == HEAP_USED;
    uint64_t least = span->flags & HEAP_USED ? heap->prefix + heap->suffix : 0;
    return span->size >= HEAP_MIN_BLOCK && span->size >= least && span->size <= heap->end - at;
}

static inline bool heap_read_span(const opal_heap *heap, uint64_t at, heap_span *span) {
    return heap_may_hold_block(heap, at) &&
           heap_decode(heap, at, heap_load(&heap_block_at(heap, at)->tag), span);
}

#define HEAP_DAMAGED(format, ...)                                                  \
    OPAL_FAIL(OPAL_ERR_DAMAGED,                                                    \
              "the heap is damaged: " format "; make a new one, and look for the " \
              "stray write with shmem_base_heap_debug=true",                       \
              __VA_ARGS__)
#define HEAP_DAMAGED_LIST(bin) \
    HEAP_DAMAGED("its list of free blocks of %" PRIu64 " bytes is broken", heap_class_floor(bin))

/* ---- heap.c: calls that hold the lock ---- */

/* The state of a call that holds the lock. The functions that use it are inline, so that it stays
 * in registers. */
typedef struct heap_call {
    opal_heap *heap;
    heap_header *header;
    uint64_t progress; /* as in the header */
} heap_call;

opal_status opal__heap_refuse_read_only(void);

/* Takes the lock, but gives up on a holder that makes no progress. */
opal_status opal__heap_lock_unless_stuck(opal_heap *heap);

/* Plays the log backwards. Fails only if the log is damaged. */
opal_status opal__heap_undo(const opal_heap *heap, uint64_t progress);

/* Undoes what a dead holder left half done. If it cannot, it unlocks. */
opal_status opal__heap_recover(opal_heap *heap);

/* Takes the lock and starts a call. Unless `patient`, gives up on a holder that makes no
 * progress. */
static inline opal_status heap_enter(opal_heap *heap, bool patient, heap_call *call) {
    opal_status status = heap->read_only ? opal__heap_refuse_read_only()
                         : patient       ? opal__lock_acquire(&heap->lock, INT64_MAX)
                                         : opal__heap_lock_unless_stuck(heap);
    if (!status && heap_load(&heap->header->progress) & HEAP_LOG_BITS)
        status = opal__heap_recover(heap);
    *call = (heap_call){heap, heap->header, heap_load(&heap->header->progress)};
    return status;
}

/* Changes a word so that it can be undone. */
static inline void heap_put(heap_call *call, heap_word *word, uint64_t value) {
    heap_undo *entry = &call->header->log[heap_log_length(call->progress)];
    heap_store(&entry->offset, (uintptr_t)word - (uintptr_t)call->header);
    heap_store(&entry->old, heap_load(word));
    heap_store(&call->header->progress, call->progress += HEAP_LOG_STEP);
    heap_store(word, value);
}

/* Makes the changes so far final, and keeps the lock. */
static inline void heap_commit(heap_call *call) {
    call->progress = heap_next_call(call->progress);
    heap_store(&call->header->progress, call->progress);
}

/* Commits the call if `status` is OPAL_OK and else undoes it, then unlocks. Returns `status`. */
static inline opal_status heap_leave(heap_call *call, opal_status status) {
    if (status == OPAL_OK)
        heap_commit(call);
    else if (opal__heap_undo(call->heap, call->progress))
        status = OPAL_ERR_DAMAGED;
    opal__lock_release(&call->heap->lock);
    return status;
}

/* A private, checked copy of the undo log. */
typedef struct heap_log {
    unsigned length;
    struct {
        heap_word *word;
        uint64_t old;
    } entries[HEAP_LOG];
} heap_log;

opal_status opal__heap_read_log(const opal_heap *heap, uint64_t progress, heap_log *log);

/* ---- alloc.c ---- */

/* Initialises an empty heap as one free block. */
void opal__heap_fill(heap_call *call);

/* Finds the used block whose contents start at `offset`. `verb` names the operation in errors. */
opal_status opal__heap_used_block(const opal_heap *heap, opal_offset offset, const char *verb,
                                  heap_span *span);

/* ---- roots.c ---- */

typedef struct heap_name {
    char text[OPAL_HEAP_MAX_NAME + 1];
} heap_name;

/* Reads a consistent snapshot of a root without the lock; `*block` is 0 if it is vacant. Returns
 * false if its name is corrupt. */
bool opal__heap_read_root(const heap_root *root, opal_offset *block, heap_name *name);

/* Whether `block` is a root, and if so one of its names. */
bool opal__heap_name_of(const opal_heap *heap, opal_offset block, heap_name *name);

/* ---- mutex.c ---- */

/* Releases the mutexes that this thread holds through `heap`, as if the thread had died. */
void opal__heap_abandon_mutexes(const opal_heap *heap);

/* ---- debug.c: only for a heap with debug aids ---- */

typedef struct heap_origin {
    uint64_t asked; /* never more than the block has room for */
    long process;
    char place[HEAP_PLACE];
} heap_origin;

/* Writes a new block's allocation site and guard bytes. These writes need no undo. */
void opal__heap_mark(const opal_heap *heap, heap_span span, size_t asked, const char *place);

/* Fills the contents of a block that has just been allocated, or freed. */
void opal__heap_poison(const opal_heap *heap, heap_span span, bool freed);

/* Returns a block's allocation record. The caller reads `asked` and `process` from the block,
 * possibly through the undo log. */
heap_origin opal__heap_origin(const opal_heap *heap, heap_span span, uint64_t asked,
                              uint64_t process);
heap_origin opal__heap_origin_now(const opal_heap *heap, heap_span span);

opal_status opal__heap_check_guards(const opal_heap *heap, heap_span span,
                                    const heap_origin *origin);

/* ---- inspect.c ---- */

/* Checks a heap that is being attached. With `quick`, only the first block and the end marker are
 * checked. Guard bytes never are. */
opal_status opal__heap_admit(opal_heap *heap, bool quick);

#endif
