/* The layout of a heap in its segment. Numbers are 64-bit words in the machine's byte order, and
 * every reference is an offset from the segment's start.
 *
 *     header | roots | block | block | ... | end marker
 *
 * Free blocks are kept in one list for each size class, and a bitmap tells which lists are not
 * empty (two-level segregated fit; Masmano, Ripoll, Crespo and Real, 2004). Two free blocks are
 * never adjacent. Any change to the layout needs a new HEAP_VERSION and a new sample heap for the
 * tests. */
#ifndef OPAL_SHMEM_HEAP_FORMAT_H
#define OPAL_SHMEM_HEAP_FORMAT_H

#include "mca/shmem/heap/lock.h"

#include <opal/heap.h>

#define HEAP_MAGIC UINT64_C(0x504145484c41504f) /* "OPALHEAP", on a little-endian machine */
enum { HEAP_VERSION = 1 };

typedef _Atomic uint64_t heap_word;

/* Sizes and offsets take the low bits of a word. */
enum { HEAP_VALUE_BITS = 44 };
#define HEAP_VALUE_MASK ((UINT64_C(1) << HEAP_VALUE_BITS) - 1)

/* Every store pairs with every load of its word. That keeps stores in program order, both for the
 * process that takes the lock after its holder was killed and for readers that take no lock. */
static inline uint64_t heap_load(const heap_word *word) {
    return atomic_load_explicit(word, memory_order_acquire);
}

static inline void heap_store(heap_word *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_release);
}

/* Folds a word into a checksum. */
static inline uint64_t heap_fold(uint64_t sum, uint64_t word) {
    return ((sum << 20 | sum >> 44) ^ word) * UINT64_C(0x9e3779b97f4a7c15);
}

/* ---- Blocks ---- */

typedef struct heap_block {
    heap_word tag;    /* size and flags; the high bits hash them with the block's offset */
    heap_word before; /* the previous block's size and HEAP_USED; only HEAP_USED in the first */
    /* A free block's neighbours in its free list, or 0. In a used block, the contents start
     * here. */
    heap_word next, previous;
} heap_block;

enum {
    HEAP_GRAIN = 16, /* every size and offset of a block is a multiple */
    HEAP_BLOCK_HEAD = offsetof(heap_block, next),
    HEAP_MIN_BLOCK = sizeof(heap_block),
    HEAP_USED = 1 << 0,
    HEAP_PUBLISHED = 1 << 1 /* it has been a root, and may still be one */
};

/* The header of a used block in a debug heap. At least HEAP_GUARD guard bytes follow the contents
 * too. */
enum { HEAP_GUARD = 16, HEAP_PLACE = 64 };
typedef struct heap_debug_block {
    heap_word tag, before;
    heap_word asked, process;
    char place[HEAP_PLACE];
    unsigned char guard[HEAP_GUARD];
} heap_debug_block;

/* Sizes under 512 have a class each; from there on, each power of two is cut into 16 classes. */
enum {
    HEAP_CUT_BITS = 4,
    HEAP_CLASSES = (HEAP_VALUE_BITS - 7) << HEAP_CUT_BITS,
    HEAP_MAP_WORDS = (HEAP_CLASSES + 63) / 64
};

static inline unsigned heap_class_of(uint64_t size) {
    uint64_t grains = size / HEAP_GRAIN;
    unsigned shift = (unsigned)(63 - __builtin_clzll(grains | 1 << HEAP_CUT_BITS)) - HEAP_CUT_BITS;
    return (shift << HEAP_CUT_BITS) + (unsigned)(grains >> shift);
}

static inline uint64_t heap_class_floor(unsigned bin) {
    unsigned shift = bin >> HEAP_CUT_BITS ? (bin >> HEAP_CUT_BITS) - 1 : 0;
    return ((uint64_t)(bin - (shift << HEAP_CUT_BITS)) << shift) * HEAP_GRAIN;
}

/* ---- The undo log ----
 *
 * Before a call changes a word of the lists, the counts or a block's head, it logs the old value.
 * One store to `progress` commits the call; until then, playing the log backwards undoes it. */

typedef struct heap_undo {
    heap_word offset, old;
} heap_undo;

/* `progress` counts calls in its high bits. Each of its two low bytes holds the log's length, so
 * that corruption of one byte is detected rather than replayed. No call makes more than 22
 * entries. */
enum { HEAP_LOG = 24, HEAP_LOG_STEP = 0x101, HEAP_LOG_BITS = 0xffff };

static inline unsigned heap_log_length(uint64_t progress) {
    return progress & 0xff;
}

static inline uint64_t heap_next_call(uint64_t progress) {
    return (progress | HEAP_LOG_BITS) + 1;
}

/* ---- Roots ----
 *
 * A root is a name for a block. Roots are not in the undo log: a single store to `target` makes
 * each change, so readers need no lock. */

enum { HEAP_NAME_WORDS = (OPAL_HEAP_MAX_NAME + 1) / 8, HEAP_MAX_ROOTS = 4096 };

typedef struct heap_root {
    heap_word target; /* an opal_offset, or 0 if vacant; the bits above it count the changes */
    heap_word checksum;
    heap_word name[HEAP_NAME_WORDS]; /* padded with zeros; written only while vacant */
} heap_root;

/* ---- The header ---- */

typedef struct heap_header {
    /* Constant once `magic` is set. `magic` and `version` keep their offsets in every version. */
    heap_word magic, version;
    heap_word key; /* random, so that another heap's tags are invalid in this one */
    heap_word size, max_roots, debug;
    heap_word checksum; /* of the five words before */

    heap_word recoveries;
    opal__lock_area lock;
    heap_word progress;
    heap_undo log[HEAP_LOG];

    /* From here on, changes go through the log. */
    heap_word used, blocks, peak;
    heap_word map[HEAP_MAP_WORDS];
    heap_word lists[HEAP_CLASSES];

    heap_root roots[];
} heap_header;

#endif
