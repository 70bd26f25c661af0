/* Snapshots: what a worker is waiting for. opal_top shows the same from outside the process.
 *
 * A snapshot holds no message's bytes and no secret. Times are in nanoseconds. */
#ifndef OPAL_SNAPSHOT_H
#define OPAL_SNAPSHOT_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

/* New operations go at the end: the numbers are part of the ABI. */
#define OPAL_OPERATION_LIST(X)                        \
    X(OPAL_OPERATION_SEND, "send")                    \
    X(OPAL_OPERATION_RECEIVE, "receive")              \
    X(OPAL_OPERATION_PROBE, "probe")                  \
    X(OPAL_OPERATION_AM_SEND, "active message")       \
    X(OPAL_OPERATION_AM_RECEIVE, "receive of a body") \
    X(OPAL_OPERATION_PUT, "put")                      \
    X(OPAL_OPERATION_GET, "get")                      \
    X(OPAL_OPERATION_ATOMIC, "atomic")                \
    X(OPAL_OPERATION_OPEN, "open of a region")        \
    X(OPAL_OPERATION_SIGNAL, "wait for a signal")     \
    X(OPAL_OPERATION_BARRIER, "barrier")              \
    X(OPAL_OPERATION_BROADCAST, "broadcast")          \
    X(OPAL_OPERATION_ALLGATHER, "allgather")          \
    X(OPAL_OPERATION_ALLREDUCE, "allreduce")          \
    X(OPAL_OPERATION_SUBSET, "subset")                \
    X(OPAL_OPERATION_SPLIT, "split")

#define OPAL_OPERATION_NAME_(name, text) name,
typedef enum opal_operation { OPAL_OPERATION_LIST(OPAL_OPERATION_NAME_) } opal_operation;

typedef enum opal_stage {
    OPAL_STAGE_UNMATCHED, /**< the other side has not made its call */
    OPAL_STAGE_QUEUED,    /**< it waits for the link, for room, or for the peer to catch up */
    OPAL_STAGE_MOVING     /**< its data is under way */
} opal_stage;

/** An operation that has not ended. A collective call has one for each member that it waits for
 *  now, or one for OPAL_NULL_PEER while it waits for the group's earlier calls. */
typedef struct opal_pending {
    /** Only tagged messages have a channel. An active message's tag is its handler's id, and that
     *  of a collective call is the call's number in its group, from 1. */
    opal_envelope envelope;
    opal_operation operation;
    opal_stage stage;
    int members;   /**< of a collective call; else 0 */
    bool awaited;  /**< a call is waiting for this very operation */
    size_t length; /**< of its data, or a receive's capacity */
    /** Right to about 20 ms. A receive's age counts from the worker's first poll after it. Short
     *  sends that wait in a link's transport all have the age of the first that had to. */
    int64_t age;
    uint64_t reserved[2];
} opal_pending;

/** A peer that the worker has needed. opal_worker_peer_info() tells more of one. */
typedef struct opal_peer_summary {
    int peer;
    opal_peer_state state;
    uint64_t instance;  /**< the peer's, or 0 while that is unknown */
    char transport[36]; /**< the component that links, or linked, the two; else "" */
    uint64_t messages_sent, bytes_sent, messages_received, bytes_received;
    int64_t waited; /**< as in opal_peer_info */
    uint64_t reserved[2];
} opal_peer_summary;

/** Later releases may add fields at the end. */
typedef struct opal_snapshot {
    int id;
    int ranks;         /**< `peers` in the worker's options */
    unsigned flags;    /**< likewise */
    int waiting;       /**< calls that are waiting */
    uint64_t instance; /**< a random number that tells this worker from every other */
    int64_t idle;      /**< since anything last happened, right to about 20 ms */

    size_t request_count, unmatched_count, peer_count;
    const opal_pending *requests; /**< those that are `awaited` first; then the oldest */
    /** Messages that have come and that no receive or handler has taken, oldest first. Each is
     *  shown as its sender's operation, with the sender as its peer and no age. */
    const opal_pending *unmatched;
    const opal_peer_summary *peers; /**< by their ids */
} opal_snapshot;

/** Describes the worker as it is now, without polling it. The caller owns the snapshot. */
OPAL_API opal_status opal_worker_snapshot(opal_worker *worker, opal_snapshot **snapshot);

/** Accepts NULL. */
OPAL_API void opal_snapshot_destroy(opal_snapshot *snapshot);

OPAL_END_DECLS

#endif
