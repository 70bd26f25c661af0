/* opal_heap_lock() and opal_heap_unlock(). Each thread records the mutexes that it holds in
 * thread-local storage. The id in a mutex is not enough, because a thread in another PID namespace
 * may have the same id. */
#include "mca/shmem/heap/heap.h"

#include "opal/util/os.h"

#include <pthread.h>
#include <string.h>

_Static_assert(sizeof(opal__mutex) == sizeof(opal_heap_mutex), "the two are one");

static _Thread_local struct {
    size_t count;
    opal__hold at[OPAL_HEAP_MAX_HELD]; /* in the order that they were taken */
} held;

/* Runs in a forked child, which does not inherit its parent's mutexes. */
static void forget_held(void) {
    held.count = 0;
}

static void watch_forks(void) {
    opal__os_after_fork(forget_held);
}

static opal__mutex *held_mutex(size_t index) {
    return index < held.count ? held.at[index].mutex : NULL;
}

/* Returns a mutex's index in `held`, whichever mapping of the heap it was locked through, or
 * `held.count` if this thread does not hold it. */
static size_t index_of(const opal_heap *heap, opal_offset offset) {
    size_t i = 0;
    while (i < held.count && (held.at[i].key != heap->key || held.at[i].offset != offset))
        i++;
    return i;
}

static bool release(size_t index, bool abandon) {
    bool intact = opal__mutex_release(&held.at[index], index ? held_mutex(index - 1) : NULL,
                                      held_mutex(index + 1), abandon);
    memmove(held.at + index, held.at + index + 1, (--held.count - index) * sizeof *held.at);
    return intact;
}

static opal_status locate(const opal_heap *heap, const opal_heap_mutex *mutex,
                          opal_offset *offset) {
    if (!heap)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a mutex needs its heap, not NULL");
    *offset = opal_heap_offset(heap, mutex);
    if (!*offset || *offset % sizeof(heap_word) != 0 || heap->end - *offset < sizeof *mutex)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a mutex must lie at a multiple of 8 bytes in a block "
                                            "of its heap, as this handle maps it");
    return heap->read_only ? opal__heap_refuse_read_only() : OPAL_OK;
}

opal_status opal_heap_lock(opal_heap *heap, opal_heap_mutex *mutex, int64_t timeout,
                           bool *holder_died) {
    if (!holder_died)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "opal_heap_lock needs a place to tell of a holder's death, not NULL");
    *holder_died = false;
    opal_offset offset;
    opal_status status = locate(heap, mutex, &offset);
    if (status)
        return status;
    size_t count = held.count;
    if (index_of(heap, offset) < count)
        return OPAL_FAIL(OPAL_ERR_STATE, "this thread holds the mutex at %" PRIu64 " already",
                         offset);
    if (count == OPAL_HEAP_MAX_HELD)
        return OPAL_FAIL(OPAL_ERR_STATE, "a thread can hold %d mutexes at a time; unlock one first",
                         OPAL_HEAP_MAX_HELD);

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    opal__hold hold = {
        .lock = &heap->lock, .mutex = (opal__mutex *)mutex, .key = heap->key, .offset = offset};
    status = opal__mutex_acquire(&hold, count ? held_mutex(count - 1) : NULL, timeout, holder_died);
    if (status == OPAL_ERR_TIMEOUT)
        return OPAL_FAIL(status,
                         "the mutex at %" PRIu64 " was not free in time; wait longer, or, if the "
                         "heap is a copy or older than the system's start, attach it with "
                         "OPAL_HEAP_RECOVER",
                         offset);
    if (status)
        return status;
    held.at[held.count++] = hold;
    if (*holder_died)
        opal_count(&heap->counters->mutex_deaths, 1);
    return OPAL_OK;
}

opal_status opal_heap_unlock(opal_heap *heap, opal_heap_mutex *mutex) {
    opal_offset offset;
    opal_status status = locate(heap, mutex, &offset);
    if (status)
        return status;
    size_t index = index_of(heap, offset);
    if (index == held.count)
        return OPAL_FAIL(OPAL_ERR_STATE,
                         "this thread does not hold the mutex at %" PRIu64
                         "; only the thread that locked it can unlock it",
                         offset);
    if (!release(index, false))
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "the mutex at %" PRIu64 " was overwritten while this thread held it, and "
                         "so kept nobody out; clear or free a mutex only when nobody uses it",
                         offset);
    return OPAL_OK;
}

void opal__heap_abandon_mutexes(const opal_heap *heap) {
    for (size_t i = held.count; i-- > 0;)
        if (held.at[i].lock == &heap->lock)
            release(i, true);
}
