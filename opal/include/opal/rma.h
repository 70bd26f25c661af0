/* One-sided calls: reading, writing and updating memory that a peer has exposed.
 *
 * The owner makes a region and passes its key to peers, which open it as a remote. The threads that
 * may call a worker may make these calls, but none may start one on a handle that has been ended.
 * Destroying a worker destroys its regions and closes its remotes. */
#ifndef OPAL_RMA_H
#define OPAL_RMA_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

/* ---- The owner ---- */

typedef struct opal_region opal_region;

/** Plain bytes that name a region and hold a secret. Copy them to the peers that may use it. */
typedef struct opal_key {
    unsigned char bytes[384];
} opal_key;

/** A key's rights. An atomic needs both. */
enum { OPAL_KEY_READ = 1 << 0, OPAL_KEY_WRITE = 1 << 1 };

/** Allocates a region of zeros, aligned to a page, that peers on this machine can map. It may keep
 *  one file descriptor open. */
OPAL_API opal_status opal_region_create(opal_worker *worker, size_t size, void **address,
                                        opal_region **region);

/** Makes the caller's memory a region. It must stay valid until the region is destroyed, and be
 *  writable if a key is to allow that. */
OPAL_API opal_status opal_region_register(opal_worker *worker, void *address, size_t size,
                                          opal_region **region);

/** Makes the region's keys stale, and waits for the accesses that are under way. After OPAL_OK the
 *  handle is freed, and no peer touches the memory. After OPAL_ERR_TIMEOUT, whose error names the
 *  peer, or OPAL_ERR_INTERRUPTED, keep the memory and call again. Accepts NULL. */
OPAL_API opal_status opal_region_destroy(opal_region *region, int64_t timeout);

/** Gives the key with one or both of the rights. */
OPAL_API opal_status opal_region_key(const opal_region *region, unsigned rights, opal_key *key);

/** Waits until the region has had more than `*signals` accesses with OPAL_RMA_SIGNAL, from any
 *  peers, and stores their number. What they wrote can then be read. The wait fails once `peer` has
 *  gone, or with OPAL_ANY_PEER once all have, and with OPAL_ERR_NOT_FOUND if the region is
 *  destroyed. From the first call on, a signal also ends a sleep on opal_worker_fd(). */
OPAL_API opal_status opal_region_wait(opal_region *region, int peer, int64_t timeout,
                                      uint64_t *signals);

/* ---- Its peers ---- */

typedef struct opal_remote opal_remote;

/** How accesses reach a region. */
typedef enum opal_remote_path {
    OPAL_REMOTE_MAPPED, /**< by loads, stores and atomics; the owner need not run */
    OPAL_REMOTE_DIRECT, /**< puts and gets by the kernel or the network; atomics are served */
    OPAL_REMOTE_SERVED  /**< the owner's worker serves each, in its next call that tests or waits */
} opal_remote_path;

/** Later releases may add fields at the end. */
typedef struct opal_remote_info {
    int peer;
    unsigned rights;
    size_t size;
    opal_remote_path path;
    /** Where a mapped region is, until the remote is closed; else NULL. Once the region has been
     *  destroyed, nobody else sees that memory. */
    void *pointer;
} opal_remote_info;

/** Opens the region of a key, whose owner must be a peer of this worker or the worker itself.
 *  Unless the two share memory and the key is good, that waits for the owner's next call. A key
 *  that is stale or forged is OPAL_ERR_NOT_FOUND, and bytes that are no key are
 *  OPAL_ERR_DAMAGED. */
OPAL_API opal_status opal_remote_open(opal_worker *worker, const opal_key *key, int64_t timeout,
                                      opal_remote **remote);

/** Flushes with no time limit, frees the handle, and returns the flush's status. After
 *  OPAL_ERR_INTERRUPTED the handle stays open. Accepts NULL. */
OPAL_API opal_status opal_remote_close(opal_remote *remote);

/** Tells what was opened. It lives as long as the remote. */
OPAL_API const opal_remote_info *opal_remote_describe(const opal_remote *remote);

/** Waits for the remote's accesses that have started. Returns OPAL_ERR_TIMEOUT, or the first
 *  failure since the last flush of an access with OPAL_RMA_UNTIL_FLUSH. */
OPAL_API opal_status opal_remote_flush(opal_remote *remote, int64_t timeout);

/* ---- Accesses ----
 *
 * An access is complete when it has taken effect in the region, and its buffer is the caller's
 * again. With a NULL `request` the call waits for that. Accesses that are pending together take
 * effect in any order, and only one that has not left can be cancelled.
 *
 * These failures change nothing: OPAL_ERR_ARGUMENT for bytes outside the region,
 * OPAL_ERR_PERMISSION for a right that the key lacks, and OPAL_ERR_NOT_FOUND for a stale key. */

enum {
    /** With a NULL `request`: only starts the access, and opal_remote_flush() completes it. The
     *  call waits while a thousand such are pending. */
    OPAL_RMA_UNTIL_FLUSH = 1 << 0,
    OPAL_RMA_SIGNAL = 1 << 1, /**< a put or an atomic then counts for opal_region_wait() */
    OPAL_RMA_32_BITS = 1 << 2 /**< an atomic's word has 32 bits, and not 64 */
};

OPAL_API opal_status opal_put(opal_remote *remote, size_t offset, const void *data, size_t length,
                              unsigned flags, opal_request *request);
OPAL_API opal_status opal_get(opal_remote *remote, size_t offset, void *buffer, size_t length,
                              unsigned flags, opal_request *request);

typedef enum opal_atomic_op {
    OPAL_ATOMIC_ADD, /**< wraps round; with `before` it is fetch-and-add */
    OPAL_ATOMIC_SWAP,
    OPAL_ATOMIC_COMPARE_SWAP, /**< stores `operand` if the word equals `expected` */
    OPAL_ATOMIC_AND,
    OPAL_ATOMIC_OR,
    OPAL_ATOMIC_XOR
} opal_atomic_op;

/** Updates an aligned word, as a sequentially consistent C11 atomic of the owner would. `before`
 *  gets its former value, unless it is NULL. A 32-bit word takes the low halves of the operands. */
OPAL_API opal_status opal_atomic(opal_remote *remote, size_t offset, opal_atomic_op op,
                                 uint64_t operand, uint64_t expected, uint64_t *before,
                                 unsigned flags, opal_request *request);

OPAL_END_DECLS

#endif
