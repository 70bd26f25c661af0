/* Making and attaching heaps, and the start and end of each call that holds the lock. */
#include "mca/shmem/heap/heap.h"

#include "opal/util/options.h"
#include "opal/util/os.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_ROOTS = 64, PATIENCE_SECONDS = 5, LEAST_CAPACITY = 256 };

/* ---- Calls that hold the lock ---- */

opal_status opal__heap_read_log(const opal_heap *heap, uint64_t progress, heap_log *log) {
    log->length = heap_log_length(progress);
    if (log->length > HEAP_LOG || (progress & HEAP_LOG_BITS) != log->length * HEAP_LOG_STEP)
        return HEAP_DAMAGED("its undo log has the length 0x%04" PRIx64, progress & HEAP_LOG_BITS);

    for (unsigned i = 0; i < log->length; i++) {
        uint64_t offset = heap_load(&heap->header->log[i].offset);
        if (offset < offsetof(heap_header, used) || offset >= heap->end + HEAP_BLOCK_HEAD ||
            offset % sizeof(heap_word) != 0)
            return HEAP_DAMAGED("its undo log names the offset %" PRIu64, offset);
        log->entries[i].word = heap_at(heap, offset);
        log->entries[i].old = heap_load(&heap->header->log[i].old);
    }
    return OPAL_OK;
}

/* The log is cleared only at the end, so if this process dies too, the next one repeats the
 * undo. */
opal_status opal__heap_undo(const opal_heap *heap, uint64_t progress) {
    heap_log log;
    opal_status status = opal__heap_read_log(heap, progress, &log);
    if (status)
        return status;
    for (unsigned i = log.length; i-- > 0;)
        heap_store(log.entries[i].word, log.entries[i].old);
    heap_store(&heap->header->progress, heap_next_call(progress));
    return OPAL_OK;
}

opal_status opal__heap_lock_unless_stuck(opal_heap *heap) {
    for (;;) {
        uint64_t progress = heap_load(&heap->header->progress);
        opal_status status =
            opal__lock_acquire(&heap->lock, PATIENCE_SECONDS * INT64_C(1000000000));
        if (status != OPAL_ERR_TIMEOUT)
            return status;
        if (progress == heap_load(&heap->header->progress))
            return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                             "the heap has been locked for %d seconds; let the process that is "
                             "stopped in it go on or end it, or, if the heap is a copy or older "
                             "than the system's start, attach it with OPAL_HEAP_RECOVER",
                             PATIENCE_SECONDS);
    }
}

opal_status opal__heap_refuse_read_only(void) {
    return OPAL_FAIL(OPAL_ERR_PERMISSION, "the heap's segment is read-only here; attach it "
                                          "without OPAL_SEGMENT_READ_ONLY to change the heap");
}

opal_status opal__heap_recover(opal_heap *heap) {
    opal_status status = opal__heap_undo(heap, heap_load(&heap->header->progress));
    if (status) {
        opal__lock_release(&heap->lock);
        return status;
    }
    atomic_fetch_add(&heap->header->recoveries, 1);
    opal_count(&heap->counters->heap_recoveries, 1);
    return OPAL_OK;
}

/* ---- Handles ---- */

/* What is fixed when a heap is made. */
typedef struct shape {
    uint64_t key, size, max_roots, debug;
} shape;

static uint64_t checksum(shape of) {
    return heap_fold(
        heap_fold(heap_fold(heap_fold(heap_fold(0, HEAP_VERSION), of.key), of.size), of.max_roots),
        of.debug);
}

static uint64_t first_block(uint64_t max_roots) {
    uint64_t tables = sizeof(heap_header) + max_roots * sizeof(heap_root);
    return (tables + HEAP_GRAIN - 1) / HEAP_GRAIN * HEAP_GRAIN;
}

static uint64_t least_size(uint64_t max_roots) {
    return first_block(max_roots) + LEAST_CAPACITY + HEAP_BLOCK_HEAD;
}

static bool is_read_only(const opal_segment *segment) {
    return opal_segment_flags(segment) & OPAL_SEGMENT_READ_ONLY;
}

static bool wants_debug(const opal_framework *shmem) {
    return ((const opal__shmem_config *)opal_config(&shmem->base))->heap_debug;
}

static opal_status new_handle(const opal_framework *shmem, opal_segment *segment, shape of,
                              opal_heap **handle) {
    opal_heap *heap = *handle = malloc(sizeof *heap);
    if (!heap)
        return OPAL_FAIL_MEMORY();
    *heap = (opal_heap){.header = opal_segment_address(segment),
                        .first = first_block(of.max_roots),
                        .end = of.size - of.size % HEAP_GRAIN - HEAP_BLOCK_HEAD,
                        .key = of.key,
                        .prefix = of.debug ? sizeof(heap_debug_block) : HEAP_BLOCK_HEAD,
                        .suffix = of.debug ? HEAP_GUARD : 0,
                        .max_roots = (size_t)of.max_roots,
                        .debug = of.debug,
                        .read_only = is_read_only(segment),
                        .context = opal_context_retain(shmem->base.context),
                        .counters = shmem->base.counters};
    if (heap->read_only)
        return OPAL_OK;

    if (wants_debug(shmem) && !of.debug)
        opal_log(&shmem->base, OPAL_LOG_WARNING,
                 "shmem_base_heap_debug has no effect on a heap that was made without it; set it "
                 "for the process that creates the heap");
    if (!opal__lock_survives_death())
        opal_log(&shmem->base, OPAL_LOG_WARNING,
                 "this system has no robust futexes, so if this process is killed inside a heap "
                 "call or with a mutex, the others will wait for ever");
    return opal__lock_open(&heap->lock, &heap->header->lock, of.key);
}

void opal_heap_detach(opal_heap *heap) {
    if (!heap)
        return;
    opal__heap_abandon_mutexes(heap);
    opal__lock_close(&heap->lock);
    opal_context_destroy(heap->context);
    free(heap);
}

static opal_status drop_if_failed(opal_heap **heap, opal_status status) {
    if (status) {
        opal_heap_detach(*heap);
        *heap = NULL;
    }
    return status;
}

static opal_status check_arguments(opal_context *context, opal_segment *segment, opal_heap **heap) {
    if (heap)
        *heap = NULL;
    if (!context || !segment || !heap)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "a heap needs a context, a segment and a place for its handle, not NULL");
    return OPAL_OK;
}

/* ---- Making a heap ---- */

static opal_status check_unused(const heap_header *header) {
    uint64_t magic = heap_load(&header->magic);
    if (magic == HEAP_MAGIC)
        return OPAL_FAIL(OPAL_ERR_EXISTS, "the segment holds a heap already; use opal_heap_attach");
    if (magic)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the segment holds other data; a heap needs a new one");
    return OPAL_OK;
}

static opal_status check_fit(const opal_segment *segment, shape of) {
    if (is_read_only(segment))
        return opal__heap_refuse_read_only();
    if (of.max_roots > HEAP_MAX_ROOTS)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a heap has at most %d roots, not %" PRIu64,
                         HEAP_MAX_ROOTS, of.max_roots);
    if (of.size < least_size(of.max_roots) || of.size > HEAP_VALUE_MASK)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "a heap with %" PRIu64 " roots needs a segment of at least %" PRIu64
                         " bytes and under 16 TiB, not one of %" PRIu64 " bytes",
                         of.max_roots, least_size(of.max_roots), of.size);
    return check_unused(opal_segment_address(segment));
}

/* Processes that race to create the heap must share one lock, so the first key stored wins. */
static opal_status agree_on_key(heap_header *header, uint64_t *key) {
    uint64_t ours, theirs = 0;
    opal_status status = opal__os_random(&ours, sizeof ours);
    if (!status)
        *key = atomic_compare_exchange_strong(&header->key, &theirs, ours | 1) ? ours | 1 : theirs;
    return status;
}

/* The magic number comes last. A creator that dies leaves no heap, and another may start over. */
static opal_status format(opal_heap *heap, shape of) {
    heap_header *header = heap->header;
    heap_call call;
    opal_status status = heap_enter(heap, false, &call);
    if (status)
        return status;
    status = check_unused(header);
    if (status)
        return heap_leave(&call, status);

    memset(&header->used, 0, (size_t)heap->first - offsetof(heap_header, used));
    opal__heap_fill(&call);
    heap_commit(&call);
    heap_store(&header->recoveries, 0);
    heap_store(&header->version, HEAP_VERSION);
    heap_store(&header->size, of.size);
    heap_store(&header->max_roots, of.max_roots);
    heap_store(&header->debug, of.debug);
    heap_store(&header->checksum, checksum(of));
    heap_store(&header->magic, HEAP_MAGIC);
    return heap_leave(&call, OPAL_OK);
}

opal_status opal_heap_create(opal_context *context, opal_segment *segment,
                             const opal_heap_options *options, opal_heap **heap) {
    opal_heap_options wanted;
    opal_framework *shmem;
    opal_status status = check_arguments(context, segment, heap);
    if (!status)
        status = OPAL_OPTIONS_COPY(&wanted, options, opal_heap_options);
    if (!status)
        status = opal_framework_open(context, "shmem", &shmem);
    if (status)
        return status;

    shape of = {.size = opal_segment_size(segment),
                .max_roots = wanted.max_roots ? wanted.max_roots : DEFAULT_ROOTS,
                .debug = wants_debug(shmem)};
    status = check_fit(segment, of);
    if (!status)
        status = agree_on_key(opal_segment_address(segment), &of.key);
    if (!status)
        status = new_handle(shmem, segment, of, heap);
    if (!status)
        status = format(*heap, of);
    return drop_if_failed(heap, status);
}

/* ---- Attaching ---- */

static opal_status read_shape(const opal_segment *segment, shape *of) {
    const heap_header *header = opal_segment_address(segment);
    size_t size = opal_segment_size(segment);
    if (size < offsetof(heap_header, recoveries) || heap_load(&header->magic) != HEAP_MAGIC)
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND,
                         "the segment holds no heap, or none yet; opal_heap_create makes one");
    uint64_t version = heap_load(&header->version);
    if (version != HEAP_VERSION)
        return OPAL_FAIL(OPAL_ERR_VERSION,
                         "the heap has format %" PRIu64 ", and libopal " OPAL_LIBRARY_VERSION
                         " reads format %d; use the libopal that made it",
                         version, HEAP_VERSION);

    *of = (shape){heap_load(&header->key), heap_load(&header->size), heap_load(&header->max_roots),
                  heap_load(&header->debug)};
    uint64_t sum = heap_load(&header->checksum);
    if (sum != checksum(*of) || of->max_roots > HEAP_MAX_ROOTS ||
        of->size < least_size(of->max_roots) || of->size > HEAP_VALUE_MASK)
        return HEAP_DAMAGED("its header does not fit the checksum %016" PRIx64, sum);
    if (of->size > size)
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "the heap is cut short: it had %" PRIu64 " bytes, and its segment has %zu",
                         of->size, size);
    return OPAL_OK;
}

opal_status opal_heap_attach(opal_context *context, opal_segment *segment, unsigned flags,
                             opal_heap **heap) {
    opal_framework *shmem;
    shape of;
    opal_status status = check_arguments(context, segment, heap);
    if (status)
        return status;
    if (flags & ~(unsigned)(OPAL_HEAP_QUICK | OPAL_HEAP_RECOVER))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_heap_attach does not know the flags 0x%x", flags);
    if (flags & OPAL_HEAP_RECOVER && is_read_only(segment))
        return opal__heap_refuse_read_only();

    status = opal_framework_open(context, "shmem", &shmem);
    if (!status)
        status = read_shape(segment, &of);
    if (!status)
        status = new_handle(shmem, segment, of, heap);
    if (!status && flags & OPAL_HEAP_RECOVER)
        opal__lock_reset(&(*heap)->header->lock);
    if (!status)
        status = opal__heap_admit(*heap, flags & OPAL_HEAP_QUICK);
    return drop_if_failed(heap, status);
}

/* ---- Offsets ---- */

static bool is_inside(const opal_heap *heap, uint64_t offset) {
    return offset >= heap->first && offset <= heap->end;
}

void *opal_heap_address(const opal_heap *heap, opal_offset offset) {
    return is_inside(heap, offset) ? heap_at(heap, offset) : NULL;
}

opal_offset opal_heap_offset(const opal_heap *heap, const void *address) {
    uint64_t offset = heap_offset_of(heap, address);
    return is_inside(heap, offset) ? offset : 0;
}
