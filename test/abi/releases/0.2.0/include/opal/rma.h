/** @file
 *  One-sided calls, which read, write and update memory that a peer has exposed.
 *
 *  The owner of the memory makes a region and passes its key to peers, which open the key as a
 *  remote. Any thread that may call a worker may call these functions, but not on a handle that has
 *  been destroyed or closed. Destroying a worker destroys its regions and closes its remotes.
 *
 *  An access is a put, a get or an atomic. It is complete when it has taken effect in the region,
 *  and its buffer may then be reused. With a NULL `request` the call blocks until then. Accesses
 *  that are pending together take effect in any order. Only an access that has not left can be
 *  cancelled.
 *
 *  These failures of an access change nothing: OPAL_ERR_ARGUMENT for bytes outside the region,
 *  OPAL_ERR_PERMISSION for a right that the key lacks, and OPAL_ERR_NOT_FOUND for a stale key,
 *  whose region has been destroyed. */
#ifndef OPAL_RMA_H
#define OPAL_RMA_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

/* ---- The owner ---- */

/** The owner's handle on memory that peers may access. */
typedef struct opal_region opal_region;

/** Identifies a region, and contains a secret. Copy it to the peers that may use the region. */
typedef struct opal_key {
    unsigned char bytes[384]; /**< Opaque. */
} opal_key;

/** The rights of a key. An atomic needs both. */
enum {
    OPAL_KEY_READ = 1 << 0, /**< Allows opal_get(). */
    OPAL_KEY_WRITE = 1 << 1 /**< Allows opal_put(). */
};

/** Allocates a zero-filled, page-aligned region that peers on this machine can map. The memory at
 *  `*address` belongs to the region. The region may keep one file descriptor open. */
OPAL_API opal_status opal_region_create(opal_worker *worker, size_t size, void **address,
                                        opal_region **region);

/** Makes the caller's memory a region. The memory must stay valid until the region is destroyed,
 *  and must be writable if any key allows writing. */
OPAL_API opal_status opal_region_register(opal_worker *worker, void *address, size_t size,
                                          opal_region **region);

/** Makes the region's keys stale, waits for accesses in progress, and frees the handle. After
 *  OPAL_OK no peer touches the memory. After OPAL_ERR_TIMEOUT, whose error message names the peer,
 *  or OPAL_ERR_INTERRUPTED, keep the memory and call again. Accepts NULL. */
OPAL_API opal_status opal_region_destroy(opal_region *region, int64_t timeout);

/** Gets a key to the region. `rights` is OPAL_KEY_READ, OPAL_KEY_WRITE or both. */
OPAL_API opal_status opal_region_key(const opal_region *region, unsigned rights, opal_key *key);

/** Waits until the region has had more than `*signals` accesses with OPAL_RMA_SIGNAL, from any
 *  peers. The call stores their number in `*signals`, and what they wrote can then be read. It
 *  fails once `peer` has gone or, with OPAL_ANY_PEER, once all peers have gone. It fails with
 *  OPAL_ERR_NOT_FOUND if the region is destroyed. From the first call on, a signal also ends a
 *  sleep on opal_worker_fd(). */
OPAL_API opal_status opal_region_wait(opal_region *region, int peer, int64_t timeout,
                                      uint64_t *signals);

/* ---- Its peers ---- */

/** A peer's handle on a region that it has opened. */
typedef struct opal_remote opal_remote;

/** How accesses reach a region. */
typedef enum opal_remote_path {
    OPAL_REMOTE_MAPPED, /**< By loads, stores and atomics. The owner need not run. */
    /** The kernel or the network does puts and gets. The owner serves atomics. */
    OPAL_REMOTE_DIRECT,
    OPAL_REMOTE_SERVED /**< The owner serves each access, in its next call that tests or waits. */
} opal_remote_path;

/** Describes a remote. Later releases may add members at the end. */
typedef struct opal_remote_info {
    int peer;              /**< The region's owner. */
    unsigned rights;       /**< The key's rights. */
    size_t size;           /**< The region's size in bytes. */
    opal_remote_path path; /**< How accesses reach the region. */
    /** The address of a mapped region, valid until the remote is closed; otherwise NULL. Once the
     *  region has been destroyed, no other process sees this memory. */
    void *pointer;
} opal_remote_info;

/** Opens the region that a key identifies. Its owner must be this worker or one of its peers. The
 *  call waits for the owner's next call, unless the two share memory and the key is valid. It fails
 *  with OPAL_ERR_NOT_FOUND if the key is stale or forged, and with OPAL_ERR_DAMAGED if the bytes
 *  are not a key. Free the handle with opal_remote_close(). */
OPAL_API opal_status opal_remote_open(opal_worker *worker, const opal_key *key, int64_t timeout,
                                      opal_remote **remote);

/** Flushes a remote with no timeout, frees the handle, and returns the result of the flush. After
 *  OPAL_ERR_INTERRUPTED the handle stays open. Accepts NULL. */
OPAL_API opal_status opal_remote_close(opal_remote *remote);

/** Returns a description of a remote, which lives as long as the remote. */
OPAL_API const opal_remote_info *opal_remote_describe(const opal_remote *remote);

/** Waits for all accesses that have been started on a remote. Fails with OPAL_ERR_TIMEOUT, or with
 *  the status of the first OPAL_RMA_UNTIL_FLUSH access that failed since the last flush. */
OPAL_API opal_status opal_remote_flush(opal_remote *remote, int64_t timeout);

/* ---- Accesses; the comment at the top of this file has their rules ---- */

/** Flags for opal_put(), opal_get() and opal_atomic(). */
enum {
    /** With a NULL `request`, only starts the access; opal_remote_flush() completes it. The call
     *  blocks while a thousand such accesses are pending. */
    OPAL_RMA_UNTIL_FLUSH = 1 << 0,
    OPAL_RMA_SIGNAL = 1 << 1, /**< A put or an atomic counts for opal_region_wait(). */
    OPAL_RMA_32_BITS = 1 << 2 /**< An atomic's word has 32 bits instead of 64. */
};

/** Writes `length` bytes from `data` into the region at `offset`. Needs OPAL_KEY_WRITE. */
OPAL_API opal_status opal_put(opal_remote *remote, size_t offset, const void *data, size_t length,
                              unsigned flags, opal_request *request);

/** Reads `length` bytes at `offset` in the region into `buffer`. Needs OPAL_KEY_READ. */
OPAL_API opal_status opal_get(opal_remote *remote, size_t offset, void *buffer, size_t length,
                              unsigned flags, opal_request *request);

/** The operations of opal_atomic(). */
typedef enum opal_atomic_op {
    OPAL_ATOMIC_ADD,          /**< Adds `operand`, wrapping around. */
    OPAL_ATOMIC_SWAP,         /**< Stores `operand`. */
    OPAL_ATOMIC_COMPARE_SWAP, /**< Stores `operand` if the word equals `expected`. */
    OPAL_ATOMIC_AND,          /**< Bitwise AND with `operand`. */
    OPAL_ATOMIC_OR,           /**< Bitwise OR with `operand`. */
    OPAL_ATOMIC_XOR           /**< Bitwise XOR with `operand`. */
} opal_atomic_op;

/** Updates the aligned word at `offset`, as a sequentially consistent C11 atomic in the owner
 *  would. Unless `before` is NULL, it receives the word's previous value, so OPAL_ATOMIC_ADD is
 *  then a fetch-and-add. A 32-bit word uses the low halves of the operands. */
OPAL_API opal_status opal_atomic(opal_remote *remote, size_t offset, opal_atomic_op op,
                                 uint64_t operand, uint64_t expected, uint64_t *before,
                                 unsigned flags, opal_request *request);

OPAL_END_DECLS

#endif
