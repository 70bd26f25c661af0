/* Groups that are made from a parent group. Each member chooses a channel, and the members
 * allgather their choices on the parent. All memory is allocated beforehand, so that a lack of
 * memory fails the call on every member. */
#include "mca/transport/group/call.h"
#include "mca/transport/wait/wait.h"
#include "opal/util/os.h"

#include <stdlib.h>

/* What a member tells the others. A subset is a split with one colour and one order. */
typedef struct candidate {
    uint64_t machine; /* the machine's id with OPAL_COLOR_MACHINE, otherwise 0 */
    int color, order;
    int rank; /* among the call's participants */
    int channel;
} candidate;

struct opal__formation {
    opal_group *group, **place;
    candidate own;
    candidate all[];
};

static int compare(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->order != b->order)
        return a->order < b->order ? -1 : 1;
    return a->rank - b->rank;
}

/* Fills the group with the entries of `all` that have the colour and machine of `own`. This
 * reorders `all`. */
static void admit(opal_group *group, const opal__call *call, candidate own, candidate *all) {
    all[call->rank] = own;
    for (int i = 0; i < call->size; i++) {
        all[i].rank = i; /* never trust an index that a peer has sent */
        if (all[i].color == own.color && all[i].machine == own.machine)
            all[group->size++] = all[i];
    }
    qsort(all, (size_t)group->size, sizeof *all, compare);
    for (int i = 0; i < group->size; i++) {
        group->members[i] = (opal__member){opal__call_member(call, all[i].rank).peer,
                                           all[i].channel & OPAL_GROUP_CHANNEL_MAX};
        if (all[i].rank == call->rank)
            group->rank = i;
    }
    opal__member *fitted = realloc(group->members, (size_t)group->size * sizeof *fitted);
    group->members = fitted ? fitted : group->members;
    if (group->failure.fault)
        opal__task_defer(group->worker, &group->announce);
}

void opal__formation_end(const opal__call *call) {
    struct opal__formation *self = call->formation;
    if (!call->news.fault && self->own.color != OPAL_COLOR_NONE) {
        admit(self->group, call, self->own, self->all);
        *self->place = self->group;
    } else {
        opal__group_free(self->group);
    }
    free(self);
}

static void plan(opal__call *call, candidate own, opal_group **place) {
    struct opal__formation *self = malloc(sizeof *self + (size_t)call->size * sizeof *self->all);
    opal_group *group = self ? opal__group_create(call->group, call->size) : NULL;
    if (!group) {
        free(self);
        opal__call_refuse(call, OPAL__FAULT_MEMORY, "out of memory");
        return;
    }
    own.channel = group->channel;
    *self = (struct opal__formation){group, place, own};
    opal__allgather_plan(call, &self->own, sizeof own, self->all);
    call->formation = self;
}

/* Makes the call, which may have been refused already. */
static opal_status form(opal__call *call, candidate own, opal_group **place,
                        opal_request *request) {
    opal_worker *worker = call->group->worker;
    opal_status status =
        request ? opal__request_enter_worker(worker, request) : opal__enter(worker);
    if (status)
        return status;
    if (!place)
        opal__call_refuse(call, OPAL__FAULT_ARGUMENT, "there is no place for the group");
    else if (!call->refusal)
        plan(call, own, place);
    return opal__leave(worker, opal__call_start(call, request));
}

opal_status opal_group_split(opal_group *parent, int color, int order, opal_group **group,
                             opal_request *request) {
    if (group)
        *group = NULL;
    if (!parent)
        return opal__call_lacks_group(request);
    opal__call call;
    opal__call_init(&call, parent, OPAL__SPLIT);
    candidate own = {.color = color, .order = order};
    if (color < OPAL_COLOR_MACHINE)
        opal__call_refuse(&call, OPAL__FAULT_ARGUMENT,
                          "a colour is 0 or more, OPAL_COLOR_NONE or OPAL_COLOR_MACHINE");
    else if (color == OPAL_COLOR_MACHINE && !opal__os_machine_id(&own.machine))
        opal__call_refuse(&call, OPAL__FAULT_SYSTEM,
                          "the machine's identity cannot be read, for lack of a descriptor or of "
                          "memory");
    return form(&call, own, group, request);
}

/* Restricts a call to the listed ranks. With an invalid list the caller cannot know whom to notify,
 * so only it fails. `seen` has a false entry for each of the parent's ranks, or is NULL if it could
 * not be allocated. */
static opal_status narrow(opal__call *call, const int *ranks, int count, bool *seen) {
    const opal_group *parent = call->group;
    call->ranks = ranks;
    call->size = count;
    call->rank = -1;
    if (!ranks || count < 1)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the list of ranks is NULL, or its count %d is below 1",
                         count);
    for (int i = 0; i < count; i++) {
        if (ranks[i] < 0 || ranks[i] >= parent->size)
            return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the parent has the ranks 0 to %d, and no %d",
                             parent->size - 1, ranks[i]);
        if (seen && seen[ranks[i]])
            return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the subset has rank %d twice", ranks[i]);
        if (seen)
            seen[ranks[i]] = true;
        if (ranks[i] == parent->rank)
            call->rank = i;
        call->signature = opal__sign(call->signature, (uint64_t)ranks[i]);
    }
    if (call->rank < 0)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "only its members make a subset, and it lacks rank %d",
                         parent->rank);
    if (!seen)
        opal__call_refuse(call, OPAL__FAULT_MEMORY, "out of memory");
    return OPAL_OK;
}

opal_status opal_group_subset(opal_group *parent, const int *ranks, int count, opal_group **group,
                              opal_request *request) {
    if (group)
        *group = NULL;
    if (!parent)
        return opal__call_lacks_group(request);
    opal__call call;
    opal__call_init(&call, parent, OPAL__SUBSET);
    bool *seen = calloc((size_t)parent->size, sizeof *seen);
    opal_status status = narrow(&call, ranks, count, seen);
    free(seen);
    if (status)
        return request ? opal__request_reject(request, status) : status;
    return form(&call, (candidate){0}, group, request);
}
