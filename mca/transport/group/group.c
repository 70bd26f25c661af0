/* Creating and destroying groups, and the membership of the job's group. */
#include "mca/transport/group/group.h"

#include "mca/transport/core/peer.h"
#include "mca/transport/group/call.h"
#include "mca/transport/group/protocol.h"
#include "mca/transport/protocols.h"
#include "mca/transport/wait/threads.h"

#include <stdlib.h>

/* The channel of the job's group equals its size. So a worker that learns of more ids gets a new
 * group, on whose channel all members agree without a message, and the earlier group is
 * unchanged. */
enum { FIRST_FREE_CHANNEL = OPAL_PEER_MAX + 2 };

/* A worker's groups. It is allocated with the first group. */
typedef struct registry {
    opal__map by_channel;
    opal__list all;
    opal_group *job; /* the newest group of the whole job */
    int last_channel;
} registry;

static registry *registry_of(const opal_worker *worker) {
    return worker->protocols[OPAL__GROUP_PROTOCOL];
}

static opal_group *create(opal_worker *worker, int channel) {
    opal_group *group = calloc(1, sizeof *group);
    if (!group)
        return NULL;
    group->worker = worker;
    group->channel = channel;
    group->made_at = worker->peers.numbered;
    opal__calls_init(group);
    opal__list_init(&group->asked);
    opal__list_init(&group->announce.node);
    group->announce.run = opal__group_announce;
    opal__map_add(&registry_of(worker)->by_channel, &group->by_channel, (uint64_t)channel);
    opal__list_append(&registry_of(worker)->all, &group->in_all);
    return group;
}

static void release(opal__map_node *node) {
    opal_group *group = OPAL_CONTAINER(node, opal_group, by_channel);
    opal__list_remove(&group->in_all);
    opal__list_leave(&group->round.task.node);
    if (!group->worker->forked)
        opal__calls_fail(group);
    opal__list_leave(&group->announce.node);
    opal__list_free(&group->asked);
    free(group->scratch.data);
    free(group->members);
    free(group);
}

/* Channels are reused as late as possible. The loop ends, since memory runs out before all are in
 * use. */
static int next_channel(registry *groups) {
    do {
        if (++groups->last_channel < FIRST_FREE_CHANNEL ||
            groups->last_channel > OPAL_GROUP_CHANNEL_MAX)
            groups->last_channel = FIRST_FREE_CHANNEL;
    } while (opal__map_find(&groups->by_channel, (uint64_t)groups->last_channel));
    return groups->last_channel;
}

opal_group *opal__group_create(const opal_group *parent, int capacity) {
    opal_group *group = create(parent->worker, next_channel(registry_of(parent->worker)));
    if (group && !(group->members = malloc((size_t)capacity * sizeof *group->members))) {
        opal__group_free(group);
        return NULL;
    }
    return group;
}

void opal__group_free(opal_group *group) {
    if (!group)
        return;
    opal__map_remove(&registry_of(group->worker)->by_channel, &group->by_channel);
    opal__group_answer(group);
    opal__group_revoke_if_member_gone(group);
    if (!opal__list_empty(&group->announce.node))
        opal__group_announce(&group->announce);
    release(&group->by_channel);
}

void opal_group_destroy(opal_group *group) {
    opal_worker *worker = group && group->members ? group->worker : NULL;
    if (!worker || opal__enter(worker))
        return;
    group->destroyed = true;
    if (opal__list_empty(&group->calls))
        opal__group_free(group);
    opal__leave(worker, OPAL_OK);
}

static void worker_free(opal_worker *worker) {
    registry *groups = registry_of(worker);
    if (groups)
        opal__map_clear(&groups->by_channel, release);
    free(groups);
}

static void peer_renumbered(opal__peer *peer, int former) {
    if (registry_of(peer->worker))
        OPAL_LIST_EACH (node, &registry_of(peer->worker)->all)
            opal__group_lose_id(OPAL_CONTAINER(node, opal_group, in_all), former);
}

static void list(opal_worker *worker, opal__collector *collector) {
    if (registry_of(worker))
        OPAL_LIST_EACH (node, &registry_of(worker)->all)
            opal__calls_list(OPAL_CONTAINER(node, opal_group, in_all), collector);
}

const opal__protocol opal__group_protocol = {.worker_free = worker_free,
                                             .peer_free = opal__notices_free,
                                             .peer_renumbered = peer_renumbered,
                                             .describe = opal__call_describe,
                                             .explain = opal__news_explain,
                                             .abandon = opal__call_abandon,
                                             .list = list};

/* ---- The job's group ---- */

/* A job's members are fixed. Outside a job the members are the known ids from 0 up to the first
 * gap, so a peer with a higher id that has merely connected takes no part. On entry, the ids below
 * `*count` are already known. */
static opal_status count_members(opal_worker *worker, int *count) {
    if (worker->options.lookup) {
        *count = worker->options.peers;
        return OPAL_OK;
    }
    while (opal__peer_find(worker, *count))
        ++*count;
    if (*count < worker->peers.added && *count < opal__peers_recount_added(worker))
        return OPAL_FAIL(OPAL_ERR_STATE,
                         "a barrier or a group needs the ids 0 to %d, and %d has not been added",
                         worker->peers.added - 1, *count);
    return OPAL_OK;
}

opal_status opal__group_of_job(opal_worker *worker, opal_group **group) {
    registry *groups = registry_of(worker);
    if (!groups && (groups = worker->protocols[OPAL__GROUP_PROTOCOL] = calloc(1, sizeof *groups)))
        opal__list_init(&groups->all);
    if (!groups)
        return OPAL_FAIL_MEMORY();
    int size = groups->job ? groups->job->size : 0;
    opal_status status = count_members(worker, &size);
    if (status)
        return status;
    if (!groups->job || groups->job->size != size) {
        opal_group *made = create(worker, size);
        if (!made)
            return OPAL_FAIL_MEMORY();
        made->rank = worker->options.id;
        made->size = size;
        made->confirmed = true;
        groups->job = made;
    }
    *group = groups->job;
    return OPAL_OK;
}

/* Creates the job's group if necessary, since other members may send notices for it before our host
 * first uses it. */
opal_group *opal__group_find(opal_worker *worker, uint32_t channel) {
    opal_group *job;
    if (channel < FIRST_FREE_CHANNEL)
        opal__group_of_job(worker, &job);
    registry *groups = registry_of(worker);
    opal__map_node *node = groups ? opal__map_find(&groups->by_channel, channel) : NULL;
    return node ? OPAL_CONTAINER(node, opal_group, by_channel) : NULL;
}

opal_status opal_worker_group(opal_worker *worker, opal_group **group) {
    if (!group)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_worker_group needs a place for the group");
    *group = NULL;
    opal_status status = opal__enter(worker);
    return status ? status : opal__leave(worker, opal__group_of_job(worker, group));
}

/* ---- Accessors ---- */

int opal_group_rank(const opal_group *group) {
    return group ? group->rank : -1;
}

int opal_group_size(const opal_group *group) {
    return group ? group->size : -1;
}

int opal_group_peer(const opal_group *group, int rank) {
    return group && rank >= 0 && rank < group->size ? opal__group_member(group, rank).peer : -1;
}
