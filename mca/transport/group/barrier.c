/* The barrier: recursive doubling, with empty messages. */
#include "mca/transport/core/link.h"
#include "mca/transport/core/shortage.h"
#include "mca/transport/group/tree.h"
#include "mca/transport/wait/threads.h"

static bool start_round(const opal__call *call, size_t round) {
    if (round == opal__tree_levels(call))
        return false;
    opal__team_exchange(call, opal__team_at(call, round), (opal_piece){0}, (opal_piece){0});
    return true;
}

const opal__algorithm opal__barrier_algorithm = {.start = start_round};

opal_status opal_group_barrier(opal_group *group, opal_request *request) {
    if (!group)
        return opal__call_lacks_group(request);
    opal__call call;
    opal__call_init(&call, group, OPAL__BARRIER);
    return opal__call_enter(&call, request);
}

/* opal_barrier() has no timeout. So it starts its connections first, and can then fail for lack of
 * descriptors before it has sent anything. */
static opal_status begin_links(const opal__call *call) {
    for (size_t level = 0; level < opal__tree_levels(call); level++) {
        opal__team team = opal__team_at(call, level);
        opal__peer *peer;
        opal_status status =
            team.size > 1 ? opal__peer_use(call->group->worker, opal__team_source(team), &peer)
                          : OPAL_OK;
        if (status == OPAL_SHORTAGE || status == OPAL_ERR_NO_MEMORY)
            return status;
    }
    call->group->linked = true;
    return OPAL_OK;
}

static opal_status barrier_of_job(opal_worker *worker) {
    opal_group *group;
    opal_status status = opal__group_of_job(worker, &group);
    if (status)
        return status;
    opal__call call;
    opal__call_init(&call, group, OPAL__BARRIER);
    if (!group->linked && (status = begin_links(&call)))
        return status;
    return opal__call_start(&call, NULL);
}

opal_status opal_barrier(opal_worker *worker) {
    opal_status status = opal__enter(worker);
    return status ? status : opal__leave(worker, barrier_of_job(worker));
}
