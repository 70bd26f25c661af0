/* What the heap's tests share. */
#ifndef OPAL_TEST_HEAP_SUPPORT_H
#define OPAL_TEST_HEAP_SUPPORT_H

#include "test/support/harness.h"

/* One mapping of a segment, and perhaps a handle on its heap. */
typedef struct test_heap {
    opal_context *context;
    opal_segment *segment;
    opal_heap *heap;
    unsigned char *bytes;
    size_t size;
} test_heap;

/* A new segment, with no heap or with one. */
test_heap test_heap_blank(size_t size, bool debug);
test_heap test_heap_new(size_t size, bool debug);

/* Another mapping of the same segment, with the segment's `flags`: without a handle, or with. */
test_heap test_heap_map(const test_heap *of, unsigned flags);
test_heap test_heap_attach(const test_heap *of, unsigned flags);

void test_heap_close(test_heap *heap);

opal_offset test_heap_alloc(opal_heap *heap, size_t size);
opal_heap_usage test_heap_usage(opal_heap *heap);

/* A block of free mutexes. */
opal_heap_mutex *test_heap_mutexes(opal_heap *heap, size_t count);

/* Both lock a mutex that must be free, and tell whether its holder died. The second unlocks it. */
bool test_heap_lock(opal_heap *heap, opal_heap_mutex *mutex);
bool test_heap_finds_death(opal_heap *heap, opal_heap_mutex *mutex);

/* To be asked once, after a heap was made. If they are not, it records a skip. */
bool test_deaths_are_noticed(void);

/* A hash of the walk and the statistics, leaving out processes and recoveries. */
uint64_t test_heap_digest(opal_heap *heap);

bool test_all_are(const void *bytes, size_t size, unsigned char value);

#endif
