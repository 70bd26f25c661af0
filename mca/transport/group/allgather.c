/* Allgather: recursive doubling, or for long data a ring. Both work in place in the result. */
#include "mca/transport/group/tree.h"

enum { SHORT_MOST = 8 << 10 }; /* bytes per member */

static opal_piece blocks(const opal__call *call, opal__range ranks) {
    return (opal_piece){call->result + ranks.first * call->count, ranks.count * call->count};
}

static void place_own(opal__call *call) {
    char *place = call->result + (size_t)call->rank * call->count;
    if (place != call->own)
        memmove(place, call->own, call->count);
}

static bool start_doubling(const opal__call *call, size_t round) {
    if (round == opal__tree_levels(call))
        return false;
    opal__team team = opal__team_at(call, round);
    opal__team_exchange(call, team, blocks(call, opal__team_side(team, team.seat)),
                        blocks(call, opal__team_side(team, team.seat ^ 1)));
    return true;
}

/* Each member passes on the block that the last round has brought it. */
static bool start_ring(const opal__call *call, size_t round) {
    size_t rank = (size_t)call->rank, size = (size_t)call->size;
    if (round == size - 1)
        return false;
    size_t out = (rank + size - round) % size, in = (out + size - 1) % size;
    opal__round_send(call, (int)((rank + 1) % size), call->result + out * call->count, call->count);
    opal__round_receive(call, (int)((rank + size - 1) % size), call->result + in * call->count,
                        call->count);
    return true;
}

static const opal__algorithm doubling = {.prepare = place_own, .start = start_doubling};
static const opal__algorithm ring = {
    .follows_barrier = true, .prepare = place_own, .start = start_ring};

void opal__allgather_plan(opal__call *call, const void *own, size_t length, void *all) {
    /* Doubling sends no more than a ring, unless some team has an odd size, which makes one member
     * send twice. */
    bool has_odd_team = call->size & (call->size - 1);
    if (length)
        call->algorithm = length > SHORT_MOST && has_odd_team ? &ring : &doubling;
    call->signature = opal__sign(call->signature, length);
    call->own = own;
    call->result = all;
    call->count = length;
}

opal_status opal_group_allgather(opal_group *group, const void *own, void *all, size_t length,
                                 opal_request *request) {
    if (!group)
        return opal__call_lacks_group(request);
    opal__call call;
    opal__call_init(&call, group, OPAL__ALLGATHER);
    opal__allgather_plan(&call, own, length, all);
    if (length && (!own || !all))
        opal__call_refuse(&call, OPAL__FAULT_ARGUMENT, "a buffer is NULL");
    else if (length > PTRDIFF_MAX / (size_t)call.size)
        opal__call_refuse(&call, OPAL__FAULT_ARGUMENT, "the result is more than memory holds");
    return opal__call_enter(&call, request);
}
