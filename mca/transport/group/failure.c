/* How a group fails permanently once it has lost a member.
 *
 * A death can fail a call on some members and not on others. Members whose call failed need not
 * make another, so the rest must not wait for them in the next call. A member that finds another
 * gone therefore revokes the group from that call on: it notifies every member with which it could
 * exchange messages, and each of those does the same. So whoever waits for a member gets either its
 * message or its revocation.
 *
 * A death during a split can also leave only some members with the new group, and the others cannot
 * revoke a group that they do not have. So until a call has confirmed that all have the group, a
 * member that waits for another asks whether that member has it. Only "no" is answered.
 *
 * Revocations, questions and answers are control messages, called notices. The upper half of a
 * notice's number is the receiver's channel. The lower half is the first failing call in a
 * revocation, and otherwise the sender's channel. */
#include "mca/transport/core/link.h"
#include "mca/transport/group/protocol.h"
#include "mca/transport/group/tree.h"
#include "mca/transport/protocols.h"
#include "mca/transport/wait/progress.h"

enum { QUESTION, ABSENT }; /* notice tags; a revocation's tag is its news */

typedef struct notice {
    opal__list node; /* in its peer's outbox, or in a group's `asked` if it is a held answer */
    opal__peer *peer;
    int tag;
    uint64_t number;
} notice;

typedef struct outbox {
    opal__list notices;
    size_t count; /* including those in groups' `asked` lists */
    opal__work send;
} outbox;

/* ---- Sending notices ---- */

static outbox *outbox_of(const opal__peer *peer) {
    return peer->protocols[OPAL__GROUP_PROTOCOL];
}

static void drop(notice *each) {
    outbox_of(each->peer)->count--;
    opal__list_remove(&each->node);
    free(each);
}

static bool send_all(opal__peer *peer, opal__work *work) {
    OPAL_LIST_EACH (node, &OPAL_CONTAINER(work, outbox, send)->notices) {
        notice *each = OPAL_CONTAINER(node, notice, node);
        if (!opal__control_send(peer,
                                opal__header(OPAL__GROUP_NOTICE, (opal_envelope){.tag = each->tag}),
                                each->number))
            return false;
        drop(each);
    }
    return true;
}

/* Allocates a notice that is in no list. If there is no memory, ends the link and returns NULL. */
static notice *make_notice(opal__peer *peer, int tag, uint64_t channel, uint32_t lower) {
    outbox *box = outbox_of(peer);
    if (!box && (box = peer->protocols[OPAL__GROUP_PROTOCOL] = calloc(1, sizeof *box))) {
        opal__list_init(&box->notices);
        opal__work_init(&box->send, send_all);
    }
    notice *made = box ? malloc(sizeof *made) : NULL;
    if (!made) {
        opal__link_out_of_memory(peer);
        return NULL;
    }
    *made = (notice){.peer = peer, .tag = tag, .number = channel << 32 | lower};
    opal__list_init(&made->node);
    box->count++;
    return made;
}

static void post(notice *each) {
    if (!each)
        return;
    opal__list_remove(&each->node);
    opal__list_append(&outbox_of(each->peer)->notices, &each->node);
    opal__peer_defer(each->peer, &outbox_of(each->peer)->send);
}

void opal__notices_free(opal__peer *peer) {
    if (outbox_of(peer))
        opal__list_free(&outbox_of(peer)->notices);
    free(outbox_of(peer));
}

/* ---- Revoking ---- */

void opal__group_revoke(opal_group *group, uint32_t call, opal__news news) {
    if (group->failure.fault && (int32_t)(call - group->first_failed) >= 0)
        return;
    group->failure = news;
    group->first_failed = call;
    opal__task_defer(group->worker, &group->announce);
    const opal__call *running = opal__call_running(group);
    if (running && opal__call_is_revoked(running))
        opal__round_cancel(&group->round, OPAL_ANY_PEER);
}

/* Sends the revocation to one member. A group that is being freed makes no new link, since the job
 * may just be ending. A new worker that has taken over a member's id has only the job's group, in
 * which it numbers its calls from 1. */
static void tell(const opal_group *group, int rank) {
    opal__member member = opal__group_member(group, rank);
    opal__peer *peer = opal__peer_find(group->worker, member.peer);
    if (rank != group->rank && !group->destroyed)
        opal__peer_use(group->worker, member.peer, &peer);
    if (rank == group->rank || !peer || peer->state == OPAL__GONE)
        return;
    bool is_new = peer->restarted_at > group->made_at;
    if (!is_new || !group->members)
        post(make_notice(peer, opal__news_tag(group->failure), (uint64_t)member.channel,
                         is_new ? 1 : group->first_failed));
}

void opal__group_announce(opal__task *task) {
    opal_group *group = OPAL_CONTAINER(task, opal_group, announce);
    if (group->size == 0) /* still being formed; split.c announces the failure afterwards */
        return;
    opal__call all;
    opal__call_init(&all, group, OPAL__BARRIER);
    for (size_t level = 0; level < opal__tree_levels(&all); level++) {
        opal__trade trades[2];
        for (int i = opal__team_trades(opal__team_at(&all, level), 0, trades); i-- > 0;)
            tell(group, trades[i].rank);
    }
    tell(group, (group->rank + 1) % group->size);
    tell(group, (group->rank + group->size - 1) % group->size);
}

void opal__group_revoke_if_member_gone(opal_group *group) {
    for (int rank = 0; group->worker->peers.gone && rank < group->size; rank++) {
        const opal__peer *peer =
            opal__peer_find(group->worker, opal__group_member(group, rank).peer);
        if (peer && peer->state == OPAL__GONE && peer->failure == OPAL_ERR_PEER_GONE)
            opal__group_revoke(group, group->calls_begun + 1,
                               (opal__news){OPAL__FAULT_GONE, peer->link.peer});
    }
}

void opal__group_lose_id(opal_group *group, int id) {
    for (int rank = 0; rank < group->size; rank++) {
        if (opal__group_member(group, rank).peer != id)
            continue;
        opal__group_revoke(group, group->calls_begun + 1, (opal__news){OPAL__FAULT_GONE, id});
        opal__task_defer(group->worker, &group->announce); /* again, for the new worker */
    }
}

/* ---- Asking ---- */

void opal__group_ask(const opal_group *group, opal__member member) {
    post(make_notice(opal__peer_find(group->worker, member.peer), QUESTION,
                     (uint64_t)member.channel, (uint32_t)group->channel));
}

void opal__group_answer(opal_group *group) {
    OPAL_LIST_EACH (node, &group->asked) {
        OPAL_CONTAINER(node, notice, node)->peer->holds--;
        (group->confirmed ? drop : post)(OPAL_CONTAINER(node, notice, node));
    }
}

/* An unconfirmed group may still fail to form, or be destroyed unused, so it holds the answer back
 * until that is known. */
static void take_question(opal__peer *peer, opal_group *group, uint64_t number) {
    if (group && group->confirmed)
        return;
    if (group)
        OPAL_LIST_EACH (node, &group->asked)
            if (OPAL_CONTAINER(node, notice, node)->peer == peer)
                return;
    notice *answer = make_notice(peer, ABSENT, (uint32_t)number, (uint32_t)(number >> 32));
    if (answer && group) {
        opal__list_append(&group->asked, &answer->node);
        peer->holds++;
    } else {
        post(answer);
    }
    if (answer && outbox_of(peer)->count > (uint64_t)peer->wire.window.size / sizeof *answer)
        opal__link_break(peer, "more than its window");
}

/* A member that has finished a call and then destroyed the group also answers ABSENT. That is
 * harmless: it has matched all our messages, and its own have arrived, so there is nothing left to
 * cancel. */
opal_status opal__group_notice_arrived(opal__peer *peer, uint64_t header, uint64_t number) {
    if (opal__id_is_number(peer->link.peer)) /* a numbered peer is in no group */
        return OPAL_ERR_DAMAGED;
    int tag = opal__header_tag(header);
    opal_group *group = opal__group_find(peer->worker, (uint32_t)(number >> 32));
    opal__news news = {0};
    if (tag > ABSENT)
        opal__news_merge(&news, peer->link.peer, tag);
    if (tag > ABSENT && !opal__fault_is_loss(news.fault))
        return OPAL_ERR_DAMAGED;
    if (tag == QUESTION)
        take_question(peer, group, number);
    else if (group && tag == ABSENT)
        opal__round_cancel(&group->round, peer->link.peer);
    else if (group)
        opal__group_revoke(group, (uint32_t)number, news);
    return OPAL_OK;
}
