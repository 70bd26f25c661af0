/* A heap inside a segment, from which every attached process allocates and frees.
 *
 * Each process maps the segment at its own address, so blocks are known by their offsets. A process
 * that is killed inside any of these calls blocks no other, and its call has either happened or
 * not. Any thread may make them, but no signal handler; a forked child may use its parent's handle.
 *
 * A call that meets damage fails with OPAL_ERR_DAMAGED and changes nothing. Through a read-only
 * segment, the calls that would change the heap fail with OPAL_ERR_PERMISSION, and the others take
 * no lock. */
#ifndef OPAL_HEAP_H
#define OPAL_HEAP_H

#include <opal/segment.h>

#include <stdbool.h>
#include <stdint.h>

OPAL_BEGIN_DECLS

/** One process's handle on a heap. */
typedef struct opal_heap opal_heap;

/** A place in a heap, in bytes from the start of its segment. 0 is no place, as NULL is. */
typedef uint64_t opal_offset;

enum {
    OPAL_HEAP_MAX_NAME = 63,       /**< bytes in the name of a root */
    OPAL_HEAP_MAX_ALIGNMENT = 4096 /**< what every process's mapping is sure to have */
};

/** Set `size`, and leave zero what should keep its default. */
typedef struct opal_heap_options {
    size_t size;      /**< sizeof(opal_heap_options) */
    size_t max_roots; /**< 64; at most 4,096 */
} opal_heap_options;

/** Makes a heap of a whole new segment; `options` may be NULL. If the segment holds a heap already,
 *  the status is OPAL_ERR_EXISTS. The parameter shmem_base_heap_debug decides, for the heap's whole
 *  life, whether it has debug aids. The segment must outlive the handle. */
OPAL_API opal_status opal_heap_create(opal_context *context, opal_segment *segment,
                                      const opal_heap_options *options, opal_heap **heap);

enum {
    /** Checks only the heap's header, in constant time, and not each block. */
    OPAL_HEAP_QUICK = 1 << 0,
    /** The caller vouches that nobody is using the heap, so that a lock which looks held is stale:
     *  for a heap that comes from before the system's start, or from a copy. */
    OPAL_HEAP_RECOVER = 1 << 1
};

/** Checks the heap in a segment and gives a handle on it. The segment must outlive the handle.
 *  Fails with OPAL_ERR_NOT_FOUND if there is no heap (yet), with OPAL_ERR_VERSION or
 *  OPAL_ERR_DAMAGED, or with OPAL_ERR_TIMEOUT if one holder keeps the lock for 5 seconds. */
OPAL_API opal_status opal_heap_attach(opal_context *context, opal_segment *segment, unsigned flags,
                                      opal_heap **heap);

/** Frees the handle. The heap and its blocks stay. Accepts NULL. */
OPAL_API void opal_heap_detach(opal_heap *heap);

/** Allocates `size` bytes, in constant time; they are not cleared. `alignment` is a power of two,
 *  or 0, and blocks are aligned to at least 16 bytes. With no room, the status is
 *  OPAL_ERR_NO_SPACE. A heap with debug aids keeps the last 63 bytes of `place`, which may be NULL.
 */
OPAL_API opal_status opal_heap_alloc_from(opal_heap *heap, size_t size, size_t alignment,
                                          const char *place, opal_offset *block);

/** The same, with the caller's file and line as the place. */
#define opal_heap_alloc(heap, size, alignment, block) \
    opal_heap_alloc_from(heap, size, alignment, OPAL_HEAP_PLACE_(__LINE__), block)
#define OPAL_HEAP_PLACE_(line) __FILE__ ":" OPAL_HEAP_TEXT_(line)
#define OPAL_HEAP_TEXT_(line) #line

/** Frees a block that any process allocated, in constant time. Accepts 0. A double or foreign free
 *  is OPAL_ERR_ARGUMENT, and a block that is still a root is OPAL_ERR_STATE. */
OPAL_API opal_status opal_heap_free(opal_heap *heap, opal_offset block);

/** Convert between offsets and this process's addresses, inside a block too. What lies outside the
 *  heap's blocks, as 0 and NULL do, gives NULL or 0. */
OPAL_API void *opal_heap_address(const opal_heap *heap, opal_offset offset);
OPAL_API opal_offset opal_heap_offset(const opal_heap *heap, const void *address);

/** Makes a block a root, which others find by name. Whoever finds it sees all that the caller wrote
 *  before. If the name is taken and `replaced` is NULL, the status is OPAL_ERR_EXISTS; otherwise
 *  the name moves in one step, and `*replaced` is the block that had it, or 0. */
OPAL_API opal_status opal_heap_publish(opal_heap *heap, const char *name, opal_offset block,
                                       opal_offset *replaced);

/** Finds a root, or fails with OPAL_ERR_NOT_FOUND. Never waits. `size` may be NULL; it receives the
 *  bytes that the block has room for, which are at least those asked for. */
OPAL_API opal_status opal_heap_find(opal_heap *heap, const char *name, opal_offset *block,
                                    size_t *size);

/** Removes a name. The block stays allocated, and goes to `*block` unless that is NULL. */
OPAL_API opal_status opal_heap_unpublish(opal_heap *heap, const char *name, opal_offset *block);

/** Bytes are counted with each block's overhead, except in `largest_free`. */
typedef struct opal_heap_usage {
    size_t size;           /**< sizeof(opal_heap_usage), set by the caller */
    uint64_t capacity;     /**< bytes for blocks: the segment's, less the heap's tables */
    uint64_t used;         /**< bytes in allocated blocks */
    uint64_t peak;         /**< the most that `used` has been */
    uint64_t blocks;       /**< allocated blocks */
    uint64_t largest_free; /**< the largest size that opal_heap_alloc() would give now */
    uint64_t roots;
    uint64_t recoveries; /**< calls that were undone because their process died */
    bool debug;          /**< whether the heap has debug aids */
} opal_heap_usage;

/** Gives a heap's statistics, in a time that does not depend on its blocks. Through a read-only
 *  segment it never waits, and a heap that is never at rest may give figures of nearby moments. */
OPAL_API opal_status opal_heap_stats(opal_heap *heap, opal_heap_usage *usage);

/** A block, as a walk shows it. The library allocates it. */
typedef struct opal_heap_block {
    opal_offset offset;
    size_t size; /**< the bytes that it has room for; with debug aids, those asked for */
    bool used;
    const char *root;  /**< a name that it is published under, or NULL */
    const char *place; /**< with debug aids, where a used block was allocated; else NULL */
    long process;      /**< with debug aids, the id of the process that allocated it; else 0 */
} opal_heap_block;

/** Returns false to end the walk. `block` and its texts live until the function returns. */
typedef bool opal_heap_visit_fn(void *arg, const opal_heap_block *block);

/** Shows every block, used or free, as it was at one moment, in the order of their offsets. `visit`
 *  runs with no lock held, and may call the heap. Through a read-only segment the status is
 *  OPAL_AGAIN if the heap keeps changing. */
OPAL_API opal_status opal_heap_walk(opal_heap *heap, opal_heap_visit_fn *visit, void *arg);

/** Checks every block, list, root and count, and with debug aids every guard. Through a read-only
 *  segment the status is OPAL_AGAIN if the heap keeps changing. */
OPAL_API opal_status opal_heap_check(opal_heap *heap);

OPAL_END_DECLS

#endif
