/** @file
 *  Snapshots, which show what a worker is waiting for.
 *
 *  opal_top shows the same information from outside the process. A snapshot contains no message
 *  data and no secret. Times are in nanoseconds. */
#ifndef OPAL_SNAPSHOT_H
#define OPAL_SNAPSHOT_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

/** Expands `X(name, text)` for each ::opal_operation. New operations go at the end, because the
 *  numbers are part of the ABI. */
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
/** The kind of a pending operation. */
typedef enum opal_operation { OPAL_OPERATION_LIST(OPAL_OPERATION_NAME_) } opal_operation;

/** @var OPAL_OPERATION_SEND
 *  The send of a tagged message.
 *  @var OPAL_OPERATION_RECEIVE
 *  The receive of a tagged message.
 *  @var OPAL_OPERATION_PROBE
 *  An opal_probe().
 *  @var OPAL_OPERATION_AM_SEND
 *  The send of an active message.
 *  @var OPAL_OPERATION_AM_RECEIVE
 *  The receive of an active message's long body.
 *  @var OPAL_OPERATION_PUT
 *  An opal_put().
 *  @var OPAL_OPERATION_GET
 *  An opal_get().
 *  @var OPAL_OPERATION_ATOMIC
 *  An opal_atomic().
 *  @var OPAL_OPERATION_OPEN
 *  An opal_remote_open().
 *  @var OPAL_OPERATION_SIGNAL
 *  An opal_region_wait().
 *  @var OPAL_OPERATION_BARRIER
 *  An opal_barrier() or opal_group_barrier().
 *  @var OPAL_OPERATION_BROADCAST
 *  An opal_group_broadcast().
 *  @var OPAL_OPERATION_ALLGATHER
 *  An opal_group_allgather().
 *  @var OPAL_OPERATION_ALLREDUCE
 *  An opal_group_allreduce().
 *  @var OPAL_OPERATION_SUBSET
 *  An opal_group_subset().
 *  @var OPAL_OPERATION_SPLIT
 *  An opal_group_split(). */

/** How far a pending operation has come. */
typedef enum opal_stage {
    OPAL_STAGE_UNMATCHED, /**< The other side has not made its call. */
    OPAL_STAGE_QUEUED,    /**< It waits for the link, for room, or for the peer to catch up. */
    OPAL_STAGE_MOVING     /**< Its data is being transferred. */
} opal_stage;

/** An operation that has not completed. A collective call has one entry for each member that it is
 *  waiting for, or one for OPAL_NULL_PEER while it waits for the group's earlier calls. */
typedef struct opal_pending {
    /** The peer, tag and channel. Only tagged messages have a channel. An active message's tag is
     *  its handler's id. A collective call's tag is its sequence number in the group, from 1. */
    opal_envelope envelope;
    opal_operation operation; /**< The kind of operation. */
    opal_stage stage;         /**< How far it has come. */
    int members;              /**< The number of members in a collective call; otherwise 0. */
    bool awaited;             /**< A call is waiting for this particular operation. */
    bool has_timeout;         /**< That call has a timeout. */
    size_t length;            /**< The length of the data, or a receive's capacity. */
    /** The time since it started, accurate to about 20 ms. A receive's age counts from the worker's
     *  next poll. Short sends that a transport holds for one link all have the age of the first. */
    int64_t age;
    uint64_t reserved[2]; /**< For later releases. */
} opal_pending;

/** A peer that the worker has used. opal_worker_peer_info() has more detail. */
typedef struct opal_peer_summary {
    int peer;               /**< The peer's id. */
    opal_peer_state state;  /**< The state of the link. */
    uint64_t instance;      /**< The peer's opal_snapshot::instance, or 0 if unknown. */
    char transport[36];     /**< The component that carries or carried the link, or "". */
    uint64_t messages_sent, /**< Messages sent to the peer. */
        bytes_sent,         /**< Bytes sent to the peer. */
        messages_received,  /**< Messages received from the peer. */
        bytes_received;     /**< Bytes received from the peer. */
    int64_t waited;         /**< See opal_peer_info::waited. */
    uint64_t reserved[2];   /**< For later releases. */
} opal_peer_summary;

/** A worker's state at one moment. Later releases may add members at the end. */
typedef struct opal_snapshot {
    int id;            /**< The worker's id. */
    int ranks;         /**< The worker's opal_worker_options::peers. */
    unsigned flags;    /**< The worker's opal_worker_options::flags. */
    int waiting;       /**< The number of calls that are waiting. */
    uint64_t instance; /**< A random number that identifies this worker. */
    int64_t idle;      /**< The time since anything happened, accurate to about 20 ms. */

    size_t request_count,         /**< The length of `requests`. */
        unmatched_count,          /**< The length of `unmatched`. */
        peer_count;               /**< The length of `peers`. */
    const opal_pending *requests; /**< Pending operations: `awaited` first, then oldest first. */
    /** Messages that have arrived and that no receive or handler has taken, oldest first. Each
     *  appears as its sender's operation, with the sender as its peer and no age. */
    const opal_pending *unmatched;
    const opal_peer_summary *peers; /**< The peers, ordered by id. */
} opal_snapshot;

/** Takes a snapshot of a worker, without polling it. The caller frees the snapshot with
 *  opal_snapshot_destroy(). */
OPAL_API opal_status opal_worker_snapshot(opal_worker *worker, opal_snapshot **snapshot);

/** Frees a snapshot. Accepts NULL. */
OPAL_API void opal_snapshot_destroy(opal_snapshot *snapshot);

OPAL_END_DECLS

#endif
