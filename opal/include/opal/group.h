/* Groups: ordered sets of peers, and the collective calls among them.
 *
 * Every member makes a group's collective calls in the same order, with the same lengths, root and
 * reduction. Different groups may be used at once, by different threads too; their messages never
 * meet each other or the host's. Destroying a worker destroys its groups.
 *
 * With a NULL `request` a call waits. Otherwise it starts a request, which cannot be cancelled, and
 * those of one group run in the order of their calls. If a member has gone before it made a call,
 * that call is OPAL_ERR_PEER_GONE on all the others. If it goes during the call, each of the others
 * gets that error or the right result. All later calls fail, so a member may stop at its first such
 * error; until then it must make each call, or end. */
#ifndef OPAL_GROUP_H
#define OPAL_GROUP_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

typedef struct opal_group opal_group;

/* ---- Making groups ---- */

/** Gives the job's group: the members of opal_barrier(), each with its id as its rank. It needs no
 *  other member's call, and the worker owns it. A worker with no `lookup` that has learnt of more
 *  ids gives a new group, and the earlier one stays as it was. */
OPAL_API opal_status opal_worker_group(opal_worker *worker, opal_group **group);

/** Makes the group of `count` of the parent's ranks, in the order given. Just those members call,
 *  with the same list, so the survivors of a death can form a new group. Two members make the
 *  subsets that they share in the same order. `*group` is set when the call is complete, and it and
 *  `ranks` must stay in place until then. */
OPAL_API opal_status opal_group_subset(opal_group *parent, const int *ranks, int count,
                                       opal_group **group, opal_request *request);

enum {
    OPAL_COLOR_NONE = -1,   /**< the caller joins no group, and gets NULL */
    OPAL_COLOR_MACHINE = -2 /**< those on the caller's machine that pass this too */
};

/** A collective call. Makes the group of the members that pass the same `color`, which is 0 or more
 *  or one of those above, ordered by `order` and then by their rank in the parent. `*group` is set
 *  as above. */
OPAL_API opal_status opal_group_split(opal_group *parent, int color, int order, opal_group **group,
                                      opal_request *request);

/** Frees a group once its pending requests have ended, and never waits. Accepts NULL, and leaves
 *  the job's group alone. */
OPAL_API void opal_group_destroy(opal_group *group);

/** The caller's rank, the number of members, and the peer id of a rank; -1 for a NULL group or a
 *  rank that it lacks. Any thread may ask. */
OPAL_API int opal_group_rank(const opal_group *group);
OPAL_API int opal_group_size(const opal_group *group);
OPAL_API int opal_group_peer(const opal_group *group, int rank);

/* ---- Collective calls ---- */

/** Is complete when every member has called it. */
OPAL_API opal_status opal_group_barrier(opal_group *group, opal_request *request);

/** Copies the bytes of rank `root` into every other member's `buffer`. */
OPAL_API opal_status opal_group_broadcast(opal_group *group, int root, void *buffer, size_t length,
                                          opal_request *request);

/** Fills `all` with each member's `length` bytes, in the order of the ranks. `own` may be the
 *  caller's place in `all`. */
OPAL_API opal_status opal_group_allgather(opal_group *group, const void *own, void *all,
                                          size_t length, opal_request *request);

typedef enum opal_type {
    OPAL_TYPE_INT8,
    OPAL_TYPE_UINT8,
    OPAL_TYPE_INT16,
    OPAL_TYPE_UINT16,
    OPAL_TYPE_INT32,
    OPAL_TYPE_UINT32,
    OPAL_TYPE_INT64,
    OPAL_TYPE_UINT64,
    OPAL_TYPE_FLOAT,
    OPAL_TYPE_DOUBLE
} opal_type;

/** Integers wrap round. A NaN makes a minimum or a maximum NaN. Floats have no bit operations. */
typedef enum opal_reduce_op {
    OPAL_REDUCE_SUM,
    OPAL_REDUCE_PRODUCT,
    OPAL_REDUCE_MIN,
    OPAL_REDUCE_MAX,
    OPAL_REDUCE_AND,
    OPAL_REDUCE_OR,
    OPAL_REDUCE_XOR
} opal_reduce_op;

/** The host's reduction: sets each of `count` elements of `left` to its combination with that of
 *  `right`, which comes from higher ranks. It must be associative, and need not commute. It runs
 *  inside the worker's lock, in any thread that calls the worker, and must make no call on it. */
typedef void opal_reduce_fn(void *arg, void *left, const void *right, size_t count);

/** Set `op` and `type`; or `function`, with the `element_size` in bytes and any `arg`. */
typedef struct opal_reduction {
    opal_reduce_op op;
    opal_type type;
    opal_reduce_fn *function;
    size_t element_size;
    void *arg;
} opal_reduction;

/** Combines the members' arrays of `count` elements into each one's `result`, which is `own` or
 *  does not overlap it. For the same input and size of group, every member gets the same bits, in
 *  every run. */
OPAL_API opal_status opal_group_allreduce(opal_group *group, const void *own, void *result,
                                          size_t count, opal_reduction reduction,
                                          opal_request *request);

OPAL_END_DECLS

#endif
