/** @file
 *  A heap inside a segment, in which every attached process can allocate and free.
 *
 *  Each process maps the segment at its own address, so blocks are identified by offsets. If a
 *  process is killed inside one of these calls, no other process is blocked, and the call takes
 *  effect either completely or not at all. Any thread may call these functions, but a signal
 *  handler may not. A forked child may use its parent's handle.
 *
 *  A call that finds corruption fails with OPAL_ERR_DAMAGED and changes nothing. Through a
 *  read-only segment, calls that would change the heap fail with OPAL_ERR_PERMISSION, and the other
 *  calls take no lock. */
#ifndef OPAL_HEAP_H
#define OPAL_HEAP_H

#include <opal/segment.h>

#include <stdbool.h>
#include <stdint.h>

OPAL_BEGIN_DECLS

/** One process's handle on a heap. */
typedef struct opal_heap opal_heap;

/** A position in a heap, in bytes from the start of its segment. 0 is the null offset. */
typedef uint64_t opal_offset;

/** The limits of a heap. */
enum {
    OPAL_HEAP_MAX_NAME = 63,        /**< The most bytes in the name of a root. */
    OPAL_HEAP_MAX_ALIGNMENT = 4096, /**< The largest alignment that holds in every process. */
    OPAL_HEAP_MAX_HELD = 32         /**< The most mutexes that a thread may hold, over all heaps. */
};

/** Options for opal_heap_create(). A member left zero has its default. */
typedef struct opal_heap_options {
    size_t size;      /**< Set to `sizeof(opal_heap_options)`. */
    size_t max_roots; /**< How many named blocks there can be: 64 by default, 4,096 at most. */
} opal_heap_options;

/** Creates a heap that fills a new segment. `options` may be NULL. Fails with OPAL_ERR_EXISTS if
 *  the segment already holds a heap. The parameter `shmem_base_heap_debug` decides, for the heap's
 *  whole life, whether it has debug aids. The segment must outlive the handle, which the caller
 *  frees with opal_heap_detach(). */
OPAL_API opal_status opal_heap_create(opal_context *context, opal_segment *segment,
                                      const opal_heap_options *options, opal_heap **heap);

/** Flags for opal_heap_attach(). */
enum {
    /** Checks only the heap's header, in constant time, instead of every block. */
    OPAL_HEAP_QUICK = 1 << 0,
    /** Treats every held lock or mutex as stale. The caller guarantees that nobody is using the
     *  heap. Use it for a heap that was copied, or that dates from before the last boot. */
    OPAL_HEAP_RECOVER = 1 << 1
};

/** Checks the heap in a segment, and creates a handle on it. The segment must outlive the handle.
 *  Fails with OPAL_ERR_NOT_FOUND if there is no heap yet, with OPAL_ERR_VERSION or OPAL_ERR_DAMAGED
 *  if the heap cannot be used, or with OPAL_ERR_TIMEOUT if one holder keeps the heap's lock for 5
 *  seconds. */
OPAL_API opal_status opal_heap_attach(opal_context *context, opal_segment *segment, unsigned flags,
                                      opal_heap **heap);

/** Frees a handle, leaving the heap and its blocks in place. A mutex that this thread holds through
 *  the handle is released as if its holder had died. No other thread may hold a mutex through the
 *  handle. Accepts NULL. */
OPAL_API void opal_heap_detach(opal_heap *heap);

/** Allocates `size` uninitialised bytes, in constant time. `alignment` is a power of two or 0, and
 *  every block is aligned to at least 16 bytes. Fails with OPAL_ERR_NO_SPACE if there is no room.
 *  `place` says where the block was allocated, and may be NULL; a heap with debug aids records its
 *  last 63 bytes. */
OPAL_API opal_status opal_heap_alloc_from(opal_heap *heap, size_t size, size_t alignment,
                                          const char *place, opal_offset *block);

/** Calls opal_heap_alloc_from() with the caller's file and line as the `place`. */
#define opal_heap_alloc(heap, size, alignment, block) \
    opal_heap_alloc_from(heap, size, alignment, OPAL_HEAP_PLACE_(__LINE__), block)
#define OPAL_HEAP_PLACE_(line) __FILE__ ":" OPAL_HEAP_TEXT_(line)
#define OPAL_HEAP_TEXT_(line) #line

/** Frees a block that any process allocated, in constant time. Accepts 0. Fails with
 *  OPAL_ERR_ARGUMENT for a double free or an offset that is not a block of this heap, and with
 *  OPAL_ERR_STATE if the block is still a root. */
OPAL_API opal_status opal_heap_free(opal_heap *heap, opal_offset block);

/** Converts an offset, which may point inside a block, to an address in this process. Returns NULL
 *  for 0 or any other offset outside the heap's blocks. */
OPAL_API void *opal_heap_address(const opal_heap *heap, opal_offset offset);

/** Converts an address, which may point inside a block, to an offset. Returns 0 for NULL or any
 *  other address outside the heap's blocks. */
OPAL_API opal_offset opal_heap_offset(const opal_heap *heap, const void *address);

/** Makes a block a root, which other processes can find by name. Whoever finds the root sees
 *  everything that the caller wrote before. If the name is taken and `replaced` is NULL, the call
 *  fails with OPAL_ERR_EXISTS. Otherwise the name moves atomically, and `*replaced` receives the
 *  block that had it, or 0. */
OPAL_API opal_status opal_heap_publish(opal_heap *heap, const char *name, opal_offset block,
                                       opal_offset *replaced);

/** Finds a root by name, or fails with OPAL_ERR_NOT_FOUND. The call never blocks. Unless `size` is
 *  NULL, it receives the block's usable size, which is at least the size requested. */
OPAL_API opal_status opal_heap_find(opal_heap *heap, const char *name, opal_offset *block,
                                    size_t *size);

/** Removes a root's name, or fails with OPAL_ERR_NOT_FOUND. The block stays allocated, and its
 *  offset is stored unless `block` is NULL. */
OPAL_API opal_status opal_heap_unpublish(opal_heap *heap, const char *name, opal_offset *block);

/** A mutex for the host's own data, shared by all threads that use a heap, in any process and PID
 *  namespace. It must be inside a block of that heap. A zero-filled mutex is unlocked. It must not
 *  be moved, cleared or freed while a thread holds it or waits for it. */
typedef struct opal_heap_mutex {
    uint64_t opaque[8]; /**< Private to libopal. */
} opal_heap_mutex;

/** Locks a mutex, or fails with OPAL_ERR_TIMEOUT after `timeout` nanoseconds. The timeout may be 0
 *  or OPAL_FOREVER. The holder may call any heap function, and lock other mutexes. Fails with
 *  OPAL_ERR_STATE if the thread already holds this mutex, or holds OPAL_HEAP_MAX_HELD mutexes.
 *
 *  `*holder_died` is true if the last holder ended without unlocking. The caller must then repair
 *  the data that the mutex protects. Every new holder is told this until one of them unlocks. */
OPAL_API opal_status opal_heap_lock(opal_heap *heap, opal_heap_mutex *mutex, int64_t timeout,
                                    bool *holder_died);

/** Unlocks a mutex. Fails with OPAL_ERR_STATE in any thread but the holder, which includes a forked
 *  child. If the mutex was overwritten while held, the call fails with OPAL_ERR_DAMAGED, and the
 *  thread no longer holds it. */
OPAL_API opal_status opal_heap_unlock(opal_heap *heap, opal_heap_mutex *mutex);

/** A heap's statistics. Byte counts include each block's overhead, except in `largest_free`. */
typedef struct opal_heap_usage {
    size_t size;           /**< The caller sets this to `sizeof(opal_heap_usage)`. */
    uint64_t capacity;     /**< Bytes for blocks: the segment without the heap's tables. */
    uint64_t used;         /**< Bytes in allocated blocks. */
    uint64_t peak;         /**< The highest value that `used` has had. */
    uint64_t blocks;       /**< The number of allocated blocks. */
    uint64_t largest_free; /**< The largest size that can be allocated now. */
    uint64_t roots;        /**< The number of roots. */
    uint64_t recoveries;   /**< Calls that were undone because their process died. */
    bool debug;            /**< Whether the heap has debug aids. */
} opal_heap_usage;

/** Gets a heap's statistics, in a time that does not depend on the number of blocks. Set
 *  `usage->size` first. Through a read-only segment the call never blocks, and if the heap changes
 *  constantly, the figures may come from slightly different moments. */
OPAL_API opal_status opal_heap_stats(opal_heap *heap, opal_heap_usage *usage);

/** A block that opal_heap_walk() visits. The library allocates it. */
typedef struct opal_heap_block {
    opal_offset offset; /**< The block's offset. */
    size_t size;        /**< Its usable size; with debug aids, the size requested. */
    bool used;          /**< Whether it is allocated. */
    const char *root;   /**< A name that it is published under, or NULL. */
    const char *place;  /**< With debug aids, where a used block was allocated; otherwise NULL. */
    long process;       /**< With debug aids, the id of the allocating process; otherwise 0. */
} opal_heap_block;

/** Receives one block, and returns false to end the walk. `block` and its strings are valid until
 *  the callback returns. */
typedef bool opal_heap_visit_fn(void *arg, const opal_heap_block *block);

/** Calls `visit` for every block, used or free, in order of offset. The blocks are shown as they
 *  were at one moment. `visit` runs with no lock held, and may call heap functions. Through a
 *  read-only segment the call returns OPAL_AGAIN if the heap keeps changing. */
OPAL_API opal_status opal_heap_walk(opal_heap *heap, opal_heap_visit_fn *visit, void *arg);

/** Checks a heap for corruption. The check covers every block, list, root and count and, with debug
 *  aids, every guard. Through a read-only segment the call returns OPAL_AGAIN if the heap keeps
 *  changing. */
OPAL_API opal_status opal_heap_check(opal_heap *heap);

OPAL_END_DECLS

#endif
