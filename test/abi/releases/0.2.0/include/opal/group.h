/** @file
 *  Groups, which are ordered sets of peers, and their collective calls.
 *
 *  Every member must make a group's collective calls in the same order, with the same lengths, root
 *  and reduction. Different groups may be used at the same time, also by different threads. A
 *  group's messages never mix with another group's or the host's. Destroying a worker destroys its
 *  groups.
 *
 *  With a NULL `request` a call blocks. Otherwise it starts a request, which cannot be cancelled.
 *  One group's requests run in the order in which they were started.
 *
 *  If a member has gone before making a call, that call fails with OPAL_ERR_PEER_GONE on all other
 *  members. If it goes during the call, each other member gets either that error or the correct
 *  result. All later calls fail, so a member may stop at its first such error. Until then it must
 *  make every call, or exit. */
#ifndef OPAL_GROUP_H
#define OPAL_GROUP_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

/** An ordered set of peers. A member's position in it is its rank. */
typedef struct opal_group opal_group;

/* ---- Making groups ---- */

/** Gets the job's group, which has the members of opal_barrier(), each with its id as its rank. The
 *  call is not collective, and the worker owns the group. If a worker without a `lookup` has learnt
 *  of more ids since the last call, it returns a new group, and the earlier group is unchanged. */
OPAL_API opal_status opal_worker_group(opal_worker *worker, opal_group **group);

/** Creates a group from `count` of the parent's ranks, in the order given. Only those members call,
 *  all with the same list, so the survivors of a failure can form a new group. Two members must
 *  create the subsets that they share in the same order. `*group` is set when the call is complete,
 *  and both `group` and `ranks` must stay valid until then. Free the group with
 *  opal_group_destroy(). */
OPAL_API opal_status opal_group_subset(opal_group *parent, const int *ranks, int count,
                                       opal_group **group, opal_request *request);

/** Special colors for opal_group_split(). */
enum {
    OPAL_COLOR_NONE = -1,   /**< The caller joins no group, and gets NULL. */
    OPAL_COLOR_MACHINE = -2 /**< Groups the members on one machine that pass this color. */
};

/** Splits a group into one new group for each `color`. All members of the parent must call. `color`
 *  is 0 or more, OPAL_COLOR_NONE or OPAL_COLOR_MACHINE. Members are ordered by `order`, and then by
 *  their rank in the parent. `*group` is set and freed as for opal_group_subset(). */
OPAL_API opal_status opal_group_split(opal_group *parent, int color, int order, opal_group **group,
                                      opal_request *request);

/** Frees a group once its pending requests have completed, without waiting for them. Does nothing
 *  for NULL or for the job's group. */
OPAL_API void opal_group_destroy(opal_group *group);

/** Returns the caller's rank in a group, or -1 for a NULL group. Any thread may call this. */
OPAL_API int opal_group_rank(const opal_group *group);

/** Returns the number of members, or -1 for a NULL group. Any thread may call this. */
OPAL_API int opal_group_size(const opal_group *group);

/** Returns the peer id of a rank, or -1 for a NULL group or an invalid rank. Any thread may call
 *  this. */
OPAL_API int opal_group_peer(const opal_group *group, int rank);

/* ---- Collective calls ---- */

/** Runs a barrier, which completes when every member has called it. */
OPAL_API opal_status opal_group_barrier(opal_group *group, opal_request *request);

/** Copies `length` bytes from the `buffer` of rank `root` into every other member's `buffer`. */
OPAL_API opal_status opal_group_broadcast(opal_group *group, int root, void *buffer, size_t length,
                                          opal_request *request);

/** Gathers `length` bytes from each member's `own` into every member's `all`, in rank order. `own`
 *  may point to the caller's slot in `all`. */
OPAL_API opal_status opal_group_allgather(opal_group *group, const void *own, void *all,
                                          size_t length, opal_request *request);

/** The element types of the built-in reductions. */
typedef enum opal_type {
    OPAL_TYPE_INT8,   /**< `int8_t` */
    OPAL_TYPE_UINT8,  /**< `uint8_t` */
    OPAL_TYPE_INT16,  /**< `int16_t` */
    OPAL_TYPE_UINT16, /**< `uint16_t` */
    OPAL_TYPE_INT32,  /**< `int32_t` */
    OPAL_TYPE_UINT32, /**< `uint32_t` */
    OPAL_TYPE_INT64,  /**< `int64_t` */
    OPAL_TYPE_UINT64, /**< `uint64_t` */
    OPAL_TYPE_FLOAT,  /**< `float` */
    OPAL_TYPE_DOUBLE  /**< `double` */
} opal_type;

/** The built-in reductions. Integer arithmetic wraps around. */
typedef enum opal_reduce_op {
    OPAL_REDUCE_SUM,     /**< The sum. */
    OPAL_REDUCE_PRODUCT, /**< The product. */
    OPAL_REDUCE_MIN,     /**< The minimum; NaN if any input is NaN. */
    OPAL_REDUCE_MAX,     /**< The maximum; NaN if any input is NaN. */
    OPAL_REDUCE_AND,     /**< Bitwise AND, for integers only. */
    OPAL_REDUCE_OR,      /**< Bitwise OR, for integers only. */
    OPAL_REDUCE_XOR      /**< Bitwise XOR, for integers only. */
} opal_reduce_op;

/** A custom reduction, which combines each of `count` elements of `right` into the same element of
 *  `left`. `right` comes from higher ranks. The operation must be associative, but need not be
 *  commutative. The callback runs inside the worker's lock, in any thread that calls the worker,
 *  and must make no call on the worker. */
typedef void opal_reduce_fn(void *arg, void *left, const void *right, size_t count);

/** Selects a reduction. Set either `op` and `type`, or `function`, `element_size` and `arg`. */
typedef struct opal_reduction {
    opal_reduce_op op;        /**< A built-in operation. */
    opal_type type;           /**< The element type for `op`. */
    opal_reduce_fn *function; /**< A custom operation, or NULL. */
    size_t element_size;      /**< The bytes in an element, for `function`. */
    void *arg;                /**< Passed to `function`. */
} opal_reduction;

/** Combines the members' `own` arrays of `count` elements into every member's `result`. `result`
 *  must either equal `own` or not overlap it. For the same input and group size, every member gets
 *  the same bits in every run. */
OPAL_API opal_status opal_group_allreduce(opal_group *group, const void *own, void *result,
                                          size_t count, opal_reduction reduction,
                                          opal_request *request);

OPAL_END_DECLS

#endif
