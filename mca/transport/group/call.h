/* A collective call: its arguments, and the running of its rounds.
 *
 * Every call opens with the messages of a barrier, whatever its kind and length, and short data
 * travels in them. So members that disagree about a call still exchange the same messages, find
 * that out from the signatures, and stop before their algorithms part ways. */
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

/* Members choose one by the call's size and length alone, so that all choose alike. */
typedef struct opal__algorithm {
    bool follows_barrier; /* otherwise its rounds are those of a barrier */
    /* Optional. Runs when the group's earlier calls have ended, and may refuse this one. */
    void (*prepare)(opal__call *call);
    /* Starts a round's messages, or returns false if the last round is over. */
    bool (*start)(const opal__call *call, size_t round);
    /* Optional. Uses what a round has brought, unless there is news. */
    void (*finish)(const opal__call *call, size_t round);
} opal__algorithm;

/* The body of its request. */
struct __attribute__((may_alias)) opal__call {
    opal__list node;
    opal_group *group;
    const opal__algorithm *algorithm;
    opal__operation operation;
    int signature;
    int rank, size;   /* among those who take part */
    const int *ranks; /* theirs in the group, or NULL if all do */

    const char *own;
    char *result;
    size_t count; /* of elements in a reduction, and otherwise of bytes */
    union {
        int root;
        opal_reduction reduction;
    };

    struct opal__formation *formation; /* split.c's, or NULL */
    uint32_t number;                   /* among the calls of all members, from 1 */
    opal__news news;
    const char *refusal; /* what is wrong with this member's own call, or NULL */
};

_Static_assert(sizeof(opal__call) <= sizeof((opal__request *)NULL)->body, "it fits a request");

extern const opal__algorithm opal__barrier_algorithm;

/* Makes a barrier of all the group's members, for the caller to add arguments and an algorithm to.
 * An initialiser would clear the whole struct, for which gcc takes the slow `rep stos`. */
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

/* NULL if none is. */
static inline opal__call *opal__call_running(const opal_group *group) {
    return opal__list_empty(&group->calls) ? NULL
                                           : OPAL_CONTAINER(group->calls.next, opal__call, node);
}

/* For a call that has begun. A subset works on a group that has failed. */
static inline bool opal__call_is_revoked(const opal__call *call) {
    const opal_group *group = call->group;
    return OPAL_UNLIKELY(group->failure.fault) && !call->ranks &&
           (int32_t)(call->number - group->first_failed) >= 0;
}

/* Turns a call that has not begun into one that only tells the others. `why` is a constant. */
void opal__call_refuse(opal__call *call, opal__fault fault, const char *why);

/* Starts a copy of the call in a request, or with NULL waits for it. */
opal_status opal__call_start(const opal__call *call, opal_request *public);

/* The same for a public function, which has not entered the worker. */
opal_status opal__call_enter(const opal__call *call, opal_request *request);

/* Fails a public function that was given no group. */
opal_status opal__call_lacks_group(opal_request *request);

/* For a new group, and for one whose worker is being destroyed. */
void opal__calls_init(opal_group *group);
void opal__calls_fail(opal_group *group);

/* For the protocol's `abandon`, `describe` and `list`. */
void opal__call_abandon(opal__request *request, bool by_force);
bool opal__call_describe(const opal__request *request, opal_pending *pending);
void opal__calls_list(const opal_group *group, opal__collector *collector);

/* Gives an allgather its arguments and its algorithm. */
void opal__allgather_plan(opal__call *call, const void *own, size_t length, void *all);

/* Hands the group of a split or a subset that has ended to the host, or frees it. */
void opal__formation_end(const opal__call *call);

#endif
