/* A group's private state. */
#ifndef OPAL_MCA_TRANSPORT_GROUP_GROUP_H
#define OPAL_MCA_TRANSPORT_GROUP_GROUP_H

#include "mca/transport/group/news.h"
#include "mca/transport/group/round.h"
#include "opal/util/map.h"

#include <opal/group.h>

/* Subset calls use the group's channel with this bit set, since not all members take part in
 * them. */
enum { OPAL_SUBSET_BIT = 1 << 27, OPAL_GROUP_CHANNEL_MAX = OPAL_SUBSET_BIT - 1 };

/* Each member has chosen the channel on which it receives a group's messages. */
typedef struct opal__member {
    int peer, channel;
} opal__member;

struct opal_group {
    /* These never change once the host has the group. */
    opal_worker *worker;
    int rank, size, channel;
    opal__member *members; /* NULL in the job's group, where ranks are ids and all use `channel` */

    opal__map_node by_channel;
    opal__list in_all;
    opal__list calls; /* the first is running */
    opal__round round;
    opal_piece scratch;
    bool destroyed; /* by the host, while calls were pending */
    bool linked;    /* opal_barrier() has started all the connections that it needs */

    /* Used by failure.c. */
    uint64_t made_at; /* the worker's `numbered` at creation; compare a peer's `restarted_at` */
    uint32_t calls_begun, first_failed;
    opal__news failure;  /* why the calls from `first_failed` on fail; else no fault */
    opal__task announce; /* sends `failure` to the neighbours */
    bool confirmed;      /* all members are known to have the group */
    opal__list asked;    /* answers held back until the group is confirmed or freed */
};

static inline opal__member opal__group_member(const opal_group *group, int rank) {
    return group->members ? group->members[rank] : (opal__member){rank, group->channel};
}

/* Returns the group of the whole job, as the worker currently knows it, or sets the error. */
opal_status opal__group_of_job(opal_worker *worker, opal_group **group);

/* Creates a group on the parent's worker, with its own channel and room for `capacity` members. The
 * caller fills in the members, the rank and the size. Returns NULL if there is no memory. */
opal_group *opal__group_create(const opal_group *parent, int capacity);

/* Accepts NULL. No call may be pending. */
void opal__group_free(opal_group *group);

/* The group that receives on that channel, or NULL. */
opal_group *opal__group_find(opal_worker *worker, uint32_t channel);

/* ---- failure.c ---- */

/* Fails the calls numbered `call` and later, on this member and on all the others. */
void opal__group_revoke(opal_group *group, uint32_t call, opal__news news);
void opal__group_announce(opal__task *task);

/* Revokes the group if one of its members has gone. The host may have learnt of that in another
 * way, and may make no further call on the group. */
void opal__group_revoke_if_member_gone(opal_group *group);

/* Revokes the group if `id` is a member. Call it when that worker is forgotten or a new worker
 * takes over the id. */
void opal__group_lose_id(opal_group *group, int id);

/* opal__group_ask() asks a member that the running call waits for whether it has the group.
 * opal__group_answer() resolves the other members' questions, once the group is confirmed or about
 * to be freed. */
void opal__group_ask(const opal_group *group, opal__member member);
void opal__group_answer(opal_group *group);

void opal__notices_free(opal__peer *peer);

#endif
