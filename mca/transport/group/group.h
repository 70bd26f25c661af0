/* The inside of a group. */
#ifndef OPAL_MCA_TRANSPORT_GROUP_GROUP_H
#define OPAL_MCA_TRANSPORT_GROUP_GROUP_H

#include "mca/transport/group/news.h"
#include "mca/transport/group/round.h"
#include "opal/util/map.h"

#include <opal/group.h>

/* Its subsets are made on a channel with one more bit, since not all members take part. */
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
    bool linked;    /* opal_barrier() has begun all its links */

    /* failure.c's. */
    uint64_t made_at; /* as a peer's `restarted_at` */
    uint32_t calls_begun, first_failed;
    opal__news failure;  /* why the calls from `first_failed` on fail; else no fault */
    opal__task announce; /* that to the neighbours */
    bool confirmed;      /* all the members are known to have it */
    opal__list asked;    /* answers for the members that wait for us until then */
};

static inline opal__member opal__group_member(const opal_group *group, int rank) {
    return group->members ? group->members[rank] : (opal__member){rank, group->channel};
}

/* Gives the job's group as the worker knows it now, or sets the error. */
opal_status opal__group_of_job(opal_worker *worker, opal_group **group);

/* A group of the parent's worker with a channel of its own, and room for `capacity` members, which
 * the caller fills in with the rank and the size. NULL if there is no memory. */
opal_group *opal__group_create(const opal_group *parent, int capacity);

/* Accepts NULL. No call may be pending. */
void opal__group_free(opal_group *group);

/* The group that receives on that channel, or NULL. */
opal_group *opal__group_find(opal_worker *worker, uint32_t channel);

/* ---- failure.c ---- */

/* Fails the calls from the one with that number on, here and on all the others. */
void opal__group_revoke(opal_group *group, uint32_t call, opal__news news);
void opal__group_announce(opal__task *task);

/* The host may make no further call on the group, having learnt of a death in another way. */
void opal__group_revoke_if_bereft(opal_group *group);

/* The worker that had this id is forgotten, or a new one is taking the id over. */
void opal__group_lose_id(opal_group *group, int id);

/* Asks a member for which the running call waits whether it has the group. The second deals with
 * the others' questions, once the group has been confirmed or is about to be freed. */
void opal__group_ask(const opal_group *group, opal__member member);
void opal__group_answer(opal_group *group);

void opal__notices_free(opal__peer *peer);

#endif
