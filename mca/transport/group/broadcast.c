/* Broadcast: down a binomial tree, or for long data a scatter and an allgather. */
#include "mca/transport/group/tree.h"

enum { SHORT_MOST = 32 << 10 }; /* bytes */

static bool side_has_root(const opal__call *call, opal__team team, int seat) {
    return opal__range_has(opal__team_side(team, seat), call->root);
}

/* The barrier's messages that come from the root's side form a binomial tree, and carry the
 * data. */
static bool start_short(const opal__call *call, size_t round) {
    if (round == opal__tree_levels(call))
        return false;
    opal__team team = opal__team_at(call, round);
    opal_piece all = {call->result, call->count}, none = {0};
    opal__team_exchange(call, team, side_has_root(call, team, team.seat) ? all : none,
                        side_has_root(call, team, team.seat ^ 1) ? all : none);
    return true;
}

/* Halving scatters the root's bytes, and doubling gathers them. The root's side of a team has all
 * that it needs already, so each member receives each byte once. */
static bool start_long(const opal__call *call, size_t round) {
    size_t levels = opal__tree_levels(call);
    if (round == 2 * levels)
        return false;
    bool scatters = round < levels;
    opal__team team = opal__team_at(call, scatters ? round : 2 * levels - 1 - round);
    bool we_have = side_has_root(call, team, team.seat);
    bool they_have = side_has_root(call, team, team.seat ^ 1);
    bool sends = scatters ? we_have : !they_have, receives = scatters ? they_have : !we_have;

    opal__trade trades[2];
    for (int i = opal__team_trades(team, call->count, trades); i-- > 0;) {
        opal__range out = scatters ? trades[i].given : trades[i].taken;
        opal__range in = scatters ? trades[i].taken : trades[i].given;
        if (sends && out.count)
            opal__round_send(call, trades[i].rank, call->result + out.first, out.count);
        if (receives && in.count)
            opal__round_receive(call, trades[i].rank, call->result + in.first, in.count);
    }
    return true;
}

static const opal__algorithm short_broadcast = {.start = start_short};
static const opal__algorithm long_broadcast = {.follows_barrier = true, .start = start_long};

opal_status opal_group_broadcast(opal_group *group, int root, void *buffer, size_t length,
                                 opal_request *request) {
    if (!group)
        return opal__call_lacks_group(request);
    opal__call call;
    opal__call_init(&call, group, OPAL__BROADCAST);
    call.algorithm = length > SHORT_MOST && call.size > 2 ? &long_broadcast : &short_broadcast;
    call.signature = opal__sign(opal__sign(call.signature, length), (uint64_t)root);
    call.result = buffer;
    call.count = length;
    call.root = root;
    if (root < 0 || root >= call.size)
        opal__call_refuse(&call, OPAL__FAULT_ARGUMENT, "the root is not a rank of the group");
    else if (length && !buffer)
        opal__call_refuse(&call, OPAL__FAULT_ARGUMENT, "the buffer is NULL");
    else if (length > PTRDIFF_MAX)
        opal__call_refuse(&call, OPAL__FAULT_ARGUMENT, "the length is more than memory holds");
    return opal__call_enter(&call, request);
}
