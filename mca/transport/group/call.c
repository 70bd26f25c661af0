#include "mca/transport/group/call.h"

#include "mca/transport/core/snapshot.h"
#include "mca/transport/protocols.h"
#include "mca/transport/wait/wait.h"

void opal__call_refuse(opal__call *call, opal__fault fault, const char *why) {
    call->algorithm = &opal__barrier_algorithm;
    call->news = (opal__news){fault, call->group->worker->options.id};
    call->refusal = why;
}

/* Each of the next three starts a round, or returns false if the call has no more. */
static bool start_algorithm(opal__call *call, const opal__algorithm *algorithm) {
    call->group->round.algorithm = algorithm;
    call->group->round.number = 0;
    return algorithm->start(call, 0);
}

static bool start_first_round(opal__call *call) {
    if (call->ranks)
        opal__group_revoke_if_member_gone(call->group);
    else
        call->number = ++call->group->calls_begun;
    if (opal__call_is_revoked(call))
        return false;
    if (call->algorithm->prepare)
        call->algorithm->prepare(call);
    return start_algorithm(call, call->algorithm->follows_barrier ? &opal__barrier_algorithm
                                                                  : call->algorithm);
}

static bool start_next_round(opal__call *call) {
    opal__round *round = &call->group->round;
    if (opal__call_is_revoked(call))
        return false;
    if (round->algorithm->finish && !call->news.fault)
        round->algorithm->finish(call, round->number);
    if (round->algorithm->start(call, ++round->number))
        return true;
    return round->algorithm != call->algorithm && !opal__news_stops_all(call->news) &&
           start_algorithm(call, call->algorithm);
}

OPAL_INLINE void end_call(opal__call *call) {
    opal_group *group = call->group;
    if (opal__call_is_revoked(call))
        call->news = group->failure;
    if (!group->confirmed && !call->news.fault && !call->ranks) {
        group->confirmed = true;
        opal__group_answer(group);
    }
    if (call->formation)
        opal__formation_end(call);
    opal__list_remove(&call->node);
    opal__request_complete(opal__request_at(&call->node), opal__news_status(call->news));
}

/* Runs the group's calls until one has to wait. `in_round` is false if the first call has no more
 * rounds. Most rounds end within one batch of polls, so a caller that would block anyway
 * (`may_poll`) polls here, which saves scheduling the round's task. */
OPAL_INLINE void advance(opal_group *group, bool in_round, bool may_poll) {
    for (;;) {
        opal__call *call = opal__call_running(group);
        for (; in_round; in_round = start_next_round(call)) {
            if (may_poll && group->round.count)
                opal__poll_for(group->worker,
                               &group->round.messages[group->round.count - 1].request);
            if (!opal__round_end(call))
                return;
        }
        end_call(call);
        if (opal__list_empty(&group->calls))
            break;
        in_round = start_first_round(opal__call_running(group));
    }
    opal__list_leave(&group->round.task.node);
    if (group->destroyed)
        opal__group_free(group);
}

static void resume(opal__task *task) {
    advance(OPAL_CONTAINER(task, opal_group, round.task), true, false);
}

void opal__calls_fail(opal_group *group) {
    OPAL_LIST_EACH (node, &group->calls)
        free(OPAL_CONTAINER(node, opal__call, node)->formation);
    opal__requests_fail(&group->calls, OPAL_ERR_CANCELLED);
}

/* The number that a call has, or will have when its turn comes. */
static uint32_t number_of(const opal__call *call) {
    const opal__call *each = opal__call_running(call->group);
    uint32_t number = call->group->calls_begun;
    while (each != call) {
        each = OPAL_CONTAINER(each->node.next, opal__call, node);
        number += !each->ranks;
    }
    return number;
}

typedef struct orphan {
    opal__request request;
    int ranks[];
} orphan;

static void free_orphan(opal_request *request, void *arg) {
    (void)arg;
    free(request);
}

/* A subset call cannot be revoked, and if it just stopped, the next one would receive its messages.
 * So a copy of the call continues without its caller, and creates no group. If there is no memory
 * for the copy, the caller keeps waiting. */
static void leave_subset(opal__request *request, opal__call *call) {
    orphan *copy = malloc(sizeof *copy + (size_t)call->size * sizeof *copy->ranks);
    if (!copy)
        return;
    call->ranks = memcpy(copy->ranks, call->ranks, (size_t)call->size * sizeof *copy->ranks);
    copy->request = *request;
    copy->request.is.notify = OPAL__NOTIFY_OWNER;
    copy->request.done = free_orphan;
    opal__list_append(&request->node, &copy->request.node);
    opal__list_remove(&request->node);
    opal__request_complete(request, OPAL_ERR_CANCELLED);
}

/* After an exception the host cannot know whether its call completed, so the group is revoked even
 * if it did, unless a callback has destroyed the group. */
void opal__call_abandon(opal__request *request, bool by_force) {
    opal__call *call = (opal__call *)request->body;
    opal_group *group =
        opal__group_find(request->worker, (uint32_t)request->received.envelope.channel);
    opal__news news = {OPAL__FAULT_INTERRUPTED, request->worker->options.id};
    if (request->status != OPAL_PENDING) {
        if (group && !call->ranks)
            opal__group_revoke(group, group->calls_begun + 1, news);
        return;
    }
    opal__news_add(&call->news, news.fault, news.peer);
    if (call->ranks) {
        leave_subset(request, call);
        return;
    }
    opal__group_revoke(group, number_of(call), news);
    if (call == opal__call_running(group)) {
        opal__round_abandon(group, by_force);
        return;
    }
    if (call->formation)
        opal__formation_end(call);
    opal__list_remove(&call->node);
    opal__request_complete(request, OPAL_ERR_CANCELLED);
}

static void describe_call(const opal__call *call, opal_pending *pending) {
    pending->operation = OPAL_OPERATION_BARRIER + call->operation;
    pending->members = call->size;
    pending->envelope = (opal_envelope){.peer = OPAL_NULL_PEER};
}

bool opal__call_describe(const opal__request *request, opal_pending *pending) {
    const opal__call *call = (const opal__call *)request->body;
    describe_call(call, pending);
    if (request->status == OPAL_PENDING && call == opal__call_running(call->group))
        pending->envelope.peer = opal__round_awaited(&call->group->round, 0);
    return true;
}

void opal__calls_list(const opal_group *group, opal__collector *collector) {
    uint32_t number = group->calls_begun;
    OPAL_LIST_EACH (node, &group->calls) {
        const opal__call *call = OPAL_CONTAINER(node, opal__call, node);
        bool runs = node == group->calls.next;
        opal_pending pending = {.stage = runs ? OPAL_STAGE_UNMATCHED : OPAL_STAGE_QUEUED};
        describe_call(call, &pending);
        number += !runs && !call->ranks;
        pending.envelope.tag = call->ranks ? 0 : (int)(number & INT_MAX);
        int nth = 0;
        do {
            pending.envelope.peer = runs ? opal__round_awaited(&group->round, nth) : OPAL_NULL_PEER;
            opal__snapshot_add(collector, pending, opal__request_at(node));
        } while (runs && opal__round_awaited(&group->round, ++nth) != OPAL_NULL_PEER);
    }
}

void opal__calls_init(opal_group *group) {
    opal__list_init(&group->calls);
    opal__list_init(&group->round.task.node);
    group->round.task.run = resume;
}

opal_status opal__call_start(const opal__call *call, opal_request *public) {
    opal_group *group = call->group;
    opal_worker *worker = group->worker;
    opal_request storage;
    opal__request *request =
        opal__request_begin(worker, public ? public : &storage, OPAL__GROUP_PROTOCOL, NULL, 0);
    request->received = (opal_received){.envelope = {OPAL_NULL_PEER, 0, group->channel}};
    *(opal__call *)request->body = *call;
    bool is_first = opal__list_empty(&group->calls);
    opal__request_enter(request, OPAL__PROTOCOL_STATES, &group->calls);
    if (is_first)
        advance(group, start_first_round(opal__call_running(group)), !public);
    if (request->status == OPAL_PENDING)
        opal__request_date(request);
    if (public)
        return OPAL_OK;
    opal__epoll_if_stale(worker);
    return request->status || opal__callbacks_due(worker)
               ? opal__request_finish_after_callbacks(request)
               : OPAL_OK;
}

opal_status opal__call_enter(const opal__call *call, opal_request *request) {
    opal_worker *worker = call->group->worker;
    opal_status status =
        request ? opal__request_enter_worker(worker, request) : opal__enter(worker);
    return status ? status : opal__leave(worker, opal__call_start(call, request));
}

opal_status opal__call_lacks_group(opal_request *request) {
    opal_status status = OPAL_FAIL(OPAL_ERR_ARGUMENT, "the group is NULL");
    return request ? opal__request_reject(request, status) : status;
}
