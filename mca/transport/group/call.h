/* A collective call: its arguments, and how its rounds run.
 *
 * Every call starts with the message pattern of a barrier, whatever its kind and length, and short
 * data travels in those messages. So members that disagree about a call still exchange the same
 * messages, detect the mismatch from the signatures (see news.h), and stop before their algorithms
 * diverge. */
#ifndef OPAL_MCA_TRANSPORT_GROUP_CALL_H
#define OPAL_MCA_TRANSPORT_GROUP_CALL_H

#include "mca/transport/group/group.h"
#include "mca/transport/group/news.h"

typedef enum opal__operation {
    OPAL__BARRIER,
    OPAL__BROADCAST,
    OPAL__ALLGATHER,
    OPAL__ALLREDUCE,
    OPAL__SUBSET,
    OPAL__SPLIT
} opal__operation;

_Static_assert(OPAL_OPERATION_BARRIER + OPAL__SPLIT == OPAL_OPERATION_SPLIT,
               "they are in the order of the public ones");

/* The algorithm depends only on the group's size and the data's length, so all members choose the
 * same one. */
typedef struct opal__algorithm {
    /* A barrier runs first; if false, its own rounds follow a barrier's pattern. */
    bool follows_barrier;
    /* Optional. Runs when the group's earlier calls have ended, and may refuse this one. */
    void (*prepare)(opal__call *call);
    /* Starts a round's messages, or returns false if the last round is over. */
    bool (*start)(const opal__call *call, size_t round);
    /* Optional. Processes the data that a round has received. It is skipped after a fault. */
    void (*finish)(const opal__call *call, size_t round);
} opal__algorithm;

/* A collective call, stored in the body of its request. */
struct __attribute__((may_alias)) opal__call {
    opal__list node;
    opal_group *group;
    const opal__algorithm *algorithm;
    opal__operation operation;
    int signature;
    int rank, size;   /* among the participants */
    const int *ranks; /* the participants' ranks in the group, or NULL if all members take part */

    const char *own;
    char *result;
    size_t count; /* of elements in a reduction, and otherwise of bytes */
    union {
        int root;
        opal_reduction reduction;
    };

    struct opal__formation *formation; /* the group that a split or subset is making, or NULL */
    uint32_t number; /* its sequence number among the calls of the whole group, from 1 */
    opal__news news;
    const char *refusal; /* what is wrong with this member's own call, or NULL */
};

_Static_assert(sizeof(opal__call) <= sizeof((opal__request *)NULL)->body, "it fits a request");

extern const opal__algorithm opal__barrier_algorithm;

/* Initialises a call as a barrier of the whole group. The caller then adds arguments and an
 * algorithm. An initialiser would clear the whole struct, for which gcc emits the slow
 * `rep stos`. */
OPAL_INLINE void opal__call_init(opal__call *call, opal_group *group, opal__operation operation) {
    call->group = group;
    call->algorithm = &opal__barrier_algorithm;
    call->operation = operation;
    call->signature = opal__sign(0, operation);
    call->rank = group->rank;
    call->size = group->size;
    call->ranks = NULL;
    call->formation = NULL;
    call->news = (opal__news){0};
    call->refusal = NULL;
}

static inline opal__member opal__call_member(const opal__call *call, int rank) {
    return opal__group_member(call->group, call->ranks ? call->ranks[rank] : rank);
}

/* Returns the group's running call, or NULL. */
static inline opal__call *opal__call_running(const opal_group *group) {
    return opal__list_empty(&group->calls) ? NULL
                                           : OPAL_CONTAINER(group->calls.next, opal__call, node);
}

/* Whether a call that has begun is revoked (see failure.c). A subset call never is, so it works on
 * a failed group. */
static inline bool opal__call_is_revoked(const opal__call *call) {
    const opal_group *group = call->group;
    return OPAL_UNLIKELY(group->failure.fault) && !call->ranks &&
           (int32_t)(call->number - group->first_failed) >= 0;
}

/* Turns a call that has not begun into a barrier that only reports the fault to the other members.
 * `why` must be a string constant. */
void opal__call_refuse(opal__call *call, opal__fault fault, const char *why);

/* Starts a copy of the call in the request `public`. If that is NULL, waits for the call
 * instead. */
opal_status opal__call_start(const opal__call *call, opal_request *public);

/* opal__call_start() for a public function that has not entered the worker. */
opal_status opal__call_enter(const opal__call *call, opal_request *request);

/* Fails a public function that was given no group. */
opal_status opal__call_lacks_group(opal_request *request);

/* Call these for a new group, and for a group whose worker is being destroyed, respectively. */
void opal__calls_init(opal_group *group);
void opal__calls_fail(opal_group *group);

/* For the protocol's `abandon`, `describe` and `list`. */
void opal__call_abandon(opal__request *request, bool by_force);
bool opal__call_describe(const opal__request *request, opal_pending *pending);
void opal__calls_list(const opal_group *group, opal__collector *collector);

/* Gives an allgather its arguments and its algorithm. */
void opal__allgather_plan(opal__call *call, const void *own, size_t length, void *all);

/* When a split or subset call has ended, hands the new group to the host, or frees it. */
void opal__formation_end(const opal__call *call);

#endif
