#include "tools/common/diagnosis.h"

#include "opal/util/text.h"
#include "tools/common/reporter.h"

/* How many of a worker's waits are compared with its unmatched messages. */
enum { EDGES_MATCHED = 32 };

/* Adds a node to a set unless it is a member. Members carry the current `self->mark`. */
static void add_once(reporter *self, const wait_node **set, size_t *count, const wait_node *node) {
    if (note_of(self, node)->mark != self->mark)
        set[(*count)++] = node;
    note_of(self, node)->mark = self->mark;
}

/* ---- Unmatched messages ---- */

/*
 * Scores how nearly an unmatched message fits a receive; 0 means that it was not meant for that
 * receive. A message from another peer is common in a healthy run, so it counts only in a deadlock
 * cycle.
 */
static int nearness(const wait_job *job, const opal_pending *request, const opal_pending *message,
                    bool on_cycle) {
    opal_envelope wanted = request->envelope, got = message->envelope;
    if (request->operation == OPAL_OPERATION_SEND || !phrase_is_tagged(request) ||
        message->operation != OPAL_OPERATION_SEND || request->stage != OPAL_STAGE_UNMATCHED ||
        phrase_is_collective(job, request) || phrase_is_collective(job, message))
        return 0;
    bool tag_fits = wanted.tag == OPAL_ANY_TAG || wanted.tag == got.tag;
    if (wanted.peer != OPAL_ANY_PEER && wanted.peer != got.peer)
        return on_cycle && tag_fits && wanted.channel == got.channel;
    if (wanted.channel == got.channel)
        return tag_fits ? 0 : 3;
    return tag_fits ? 3 : 2;
}

static item find_mismatch(const reporter *self, const wait_node *node) {
    item best = {0};
    int nearest = 0;
    for (size_t i = 0; i < node->edge_count && i < EDGES_MATCHED; i++) {
        const opal__top_reply *reply = node->worker->reply;
        for (size_t j = 0; j < reply->unmatched; j++) {
            int near = nearness(node->job, node->edges[i].request, &reply->snapshot.unmatched[j],
                                note_of(self, node)->on_cycle);
            if (near > nearest) {
                nearest = near;
                best = (item){node, &node->edges[i], &reply->snapshot.unmatched[j]};
            }
        }
    }
    return best;
}

/*
 * Finds an active message with no handler. Only the first is reported, since a sender's later ones
 * merely queue behind it.
 */
static item find_unhandled(const reporter *self, const wait_node *node) {
    (void)self;
    bool quiet = node->edge_count > 0 || node->activity == ACTIVITY_IDLE;
    const opal__top_reply *reply = node->worker->reply;
    for (size_t i = 0; quiet && i < reply->unmatched; i++)
        if (reply->snapshot.unmatched[i].operation == OPAL_OPERATION_AM_SEND)
            return (item){node, NULL, &reply->snapshot.unmatched[i]};
    return (item){0};
}

static const char *say_mismatch(reporter *self, const fold *some) {
    const wait_job *job = self->job;
    const opal_pending *request = some->first.edge->request, *message = some->first.message;
    bool channels = request->envelope.channel != message->envelope.channel;
    phrase sender = phrase_peer(job, message->envelope.peer);
    bool same_peer = request->envelope.peer == message->envelope.peer;
    if (same_peer)
        sender = some->count > 1 ? phrase_of("that peer") : some->peer;
    else if (some->count > 1)
        sender = phrase_of(is_wildcard(some->first.edge) ? "a peer" : "another peer");
    for (size_t i = 0; i < some->count; i++)
        note_of(self, self->some[i])->told = request;
    return reporter_sentence(self, "%s %s for %s from %s, while %s from %s lies unmatched",
                             some->workers.text, each_waits(some->count),
                             phrase_subject(job, request, channels).text, some->peer.text,
                             phrase_subject(job, message, channels).text, sender.text);
}

static const char *say_unhandled(reporter *self, const fold *some) {
    return reporter_sentence(self, "%s %s no handler for %s, which has come from %s",
                             some->workers.text, some->count > 1 ? "each have" : "has",
                             phrase_subject(self->job, some->first.message, false).text,
                             some->peer.text);
}

static void report_messages(reporter *self, const char *kind,
                            item (*find)(const reporter *, const wait_node *),
                            const char *(*say)(reporter *, const fold *)) {
    size_t count = 0;
    for (size_t i = 0; i < self->job->count; i++) {
        self->items[count] = find(self, &self->job->members[i]);
        count += self->items[count].node != NULL;
    }
    for (int told = 0; count > 0 && told < SPELT_OUT_MOST - 1; told++) {
        fold some = reporter_fold(self, &count, false);
        reporter_add(self, kind, self->some, some.count, say(self, &some));
    }
    if (count > 0)
        reporter_add(self, kind, self->some, count,
                     reporter_sentence(self, "Messages lie unmatched at %s too",
                                       reporter_list_items(self, count).text));
}

/* ---- Collective calls ---- */

static const opal_pending *collective_of(const wait_node *node) {
    for (size_t i = 0; node->activity == ACTIVITY_BLOCKED && i < node->edge_count; i++)
        if (phrase_is_collective(node->job, node->edges[i].request))
            return node->edges[i].request;
    return NULL;
}

static bool is_in(const wait_node *node, const opal_pending *call) {
    const opal_pending *own = collective_of(node);
    return own && reporter_same_subject(node->job, own, call);
}

/* Whether it is known where the worker is. If not, it may well be in the collective call. */
static bool is_placed(const wait_node *node) {
    return node->activity <= ACTIVITY_LISTENING || node->activity == ACTIVITY_BLOCKED;
}

static phrase whereabouts(const reporter *self, const wait_node *node) {
    const opal_pending *call = collective_of(node);
    if (call)
        return phrase_of("is in %s", phrase_subject(node->job, call, false).text);
    if (node->activity != ACTIVITY_BLOCKED)
        return phrase_of("%s", phrase_activity(node->job, node->activity, 1));
    return phrase_of("waits %s", phrase_request(node->job, node->edges->request,
                                                phrase_worker(self->job, node->edges->to).text)
                                     .text);
}

/*
 * Names the ranks in the call, and the ranks outside it for which they wait. Open MPI's barrier for
 * a few ranks uses a wildcard receive, whose possible senders are known only on MPI_COMM_WORLD.
 */
static void report_collective(reporter *self, const opal_pending *call) {
    const wait_job *job = self->job;
    size_t inside = 0, outside = 0;
    self->mark++;
    for (size_t i = 0; i < job->count; i++)
        if (is_in(&job->members[i], call))
            add_once(self, self->some, &inside, &job->members[i]);
    bool wildcard = false;
    for (size_t i = 0; i < inside; i++)
        for (size_t j = 0; j < self->some[i]->edge_count; j++) {
            const wait_edge *edge = &self->some[i]->edges[j];
            if (!reporter_same_subject(job, call, edge->request))
                continue;
            wildcard |= is_wildcard(edge);
            if (!is_wildcard(edge) && is_placed(edge->to))
                add_once(self, self->others, &outside, edge->to);
        }
    for (size_t i = 0; wildcard && call->envelope.channel == 1 && i < job->count; i++)
        if (is_placed(&job->members[i]))
            add_once(self, self->others, &outside, &job->members[i]);
    if (outside == 0)
        return;
    for (size_t i = 0; i < inside; i++)
        note_of(self, self->some[i])->told = call;
    phrase absent = reporter_list(self, self->others, outside),
           where = whereabouts(self, self->others[0]);
    if (outside > 1)
        where =
            phrase_of("are elsewhere: %s %s", phrase_worker(job, self->others[0]).text, where.text);
    reporter_add(self, "collective", self->others, outside,
                 reporter_sentence(self, "%s %s in %s, while %s %s",
                                   reporter_list(self, self->some, inside).text,
                                   inside > 1 ? "are" : "is", phrase_subject(job, call, false).text,
                                   absent.text, where.text));
}

/*
 * Reports the call that a majority of the ranks in collective calls are in. With no majority, it
 * reports any one.
 */
static void report_collectives(reporter *self) {
    const opal_pending *leader = NULL;
    size_t lead = 0;
    for (size_t i = 0; i < self->job->count; i++) {
        const opal_pending *call = collective_of(&self->job->members[i]);
        if (!call)
            continue;
        leader = lead == 0 ? call : leader;
        lead = reporter_same_subject(self->job, leader, call) ? lead + 1 : lead - 1;
    }
    if (leader)
        report_collective(self, leader);
}

/* ---- The workers for which others wait ---- */

/*
 * Whether a wait passes along the edge to a worker whose activity is `cause`. A wildcard counts
 * only if the waiter has no other wait, and only towards workers that are stopped or computing.
 * Otherwise it would blame every client that has nothing to send to a server. Idle workers count
 * too once the whole job is waiting or idle.
 */
static bool passes_blame(const wait_edge *edge, activity cause) {
    if (edge->from->deadlock)
        return false;
    return !is_wildcard(edge) || (is_wildcard(edge->from->edges) &&
                                  (cause == ACTIVITY_STOPPED || cause == ACTIVITY_COMPUTING ||
                                   (cause == ACTIVITY_IDLE && edge->from->job->at_rest)));
}

static void find_causes(reporter *self, activity cause) {
    const wait_node **queue = self->some;
    size_t count = 0;
    for (size_t i = 0; i < self->graph->count; i++) {
        const wait_node *node = self->graph->nodes[i];
        if (node->activity == cause)
            queue[count++] = note_of(self, node)->causes[cause] = node;
    }
    for (size_t i = 0; i < count; i++) {
        for (const wait_edge *edge = queue[i]->incoming; edge; edge = edge->next_in) {
            if (note_of(self, edge->from)->causes[cause] || !passes_blame(edge, cause))
                continue;
            note_of(self, edge->from)->causes[cause] = note_of(self, queue[i])->causes[cause];
            queue[count++] = edge->from;
        }
    }
}

/*
 * Adds to `self->others` the workers with activity `cause` for which the node waits. Returns the
 * first edge that leads directly to one, or NULL. A hub's workers are added only once.
 */
static const wait_edge *add_causes(reporter *self, const wait_node *node, activity cause,
                                   size_t *count) {
    const wait_edge *direct = NULL;
    for (const wait_edge *edge = node->edges; edge < node->edges + node->edge_count; edge++) {
        note *target = note_of(self, edge->to);
        if (!target->causes[cause] || !passes_blame(edge, cause))
            continue;
        bool hub = edge->to->activity == ACTIVITY_HUB;
        for (size_t i = 0; hub && target->mark != self->mark && i < edge->to->edge_count; i++)
            if (edge->to->edges[i].to->activity == cause)
                add_once(self, self->others, count, edge->to->edges[i].to);
        if (hub)
            target->mark = self->mark;
        add_once(self, self->others, count, target->causes[cause]);
        if (!direct && edge->to->activity != ACTIVITY_BLOCKED)
            direct = edge;
    }
    return direct;
}

static void report_cause(reporter *self, activity cause) {
    size_t waiters = 0, causes = 0, direct = 0, untold = 0;
    self->mark++;
    for (size_t i = 0; i < self->job->count; i++) {
        const wait_node *node = &self->job->members[i];
        if (node->activity != ACTIVITY_BLOCKED || !note_of(self, node)->causes[cause])
            continue;
        self->some[waiters++] = node;
        const wait_edge *edge = add_causes(self, node, cause, &causes);
        const opal_pending *told = note_of(self, node)->told;
        direct += edge != NULL;
        if (edge && !(told && reporter_same_subject(self->job, told, edge->request)))
            self->items[untold++] = (item){node, edge, NULL};
    }
    if (waiters == 0)
        return;
    const char *text = reporter_sentence(
        self, "%s %s%s for %s, which %s", reporter_list(self, self->some, waiters).text,
        waits(waiters), direct < waiters ? ", directly or through others," : "",
        reporter_list(self, self->others, causes).text, phrase_activity(self->job, cause, causes));
    reporter_detail(self, reporter_add(self, "waiting", self->others, causes, text), untold, false);
}

/* ---- Jobs ---- */

/*
 * Describes the job's missing ranks. Ranks that wait for them in a join have no pending request
 * that would show it.
 */
static phrase absentees(const wait_job *job) {
    if (!job->numbered || !job->one_host || job->count >= (size_t)job->ranks)
        return (phrase){""};
    size_t first = 0, more = (size_t)job->ranks - job->count - 1;
    while (first < job->count && (size_t)job->members[first].id == first)
        first++;
    if (more == 0)
        return phrase_of("rank %zu has not joined, or has left", first);
    return phrase_of("rank %zu and %zu more have not joined, or have left", first, more);
}

static const char *summarise(reporter *self) {
    char text[OPAL_LINE_MAX] = "";
    for (activity doing = 0; doing <= ACTIVITY_BLOCKED; doing++) {
        size_t count = 0;
        for (size_t i = 0; i < self->job->count; i++)
            if (self->job->members[i].activity == doing)
                self->some[count++] = &self->job->members[i];
        if (count > 0)
            opal__append(text, sizeof text, "%s%s %s", *text ? "; " : "",
                         reporter_list(self, self->some, count).text,
                         phrase_activity(self->job, doing, count));
    }
    phrase absent = absentees(self->job);
    return reporter_sentence(self, "%s%s%s", text, *absent.text ? "; " : "", absent.text);
}

/* A wildcard in a deadlock may have been meant for a rank that has left. */
static void add_absentees(reporter *self, finding *deadlocked) {
    phrase absent = absentees(self->job);
    const wait_node *hub = self->job->hub;
    if (deadlocked && *absent.text && hub && note_of(self, hub)->on_cycle)
        deadlocked->details[deadlocked->detail_count++] =
            reporter_sentence(self, "%s", absent.text);
}

opal_status diagnosis_make(const survey *all, diagnosis *made) {
    *made = (diagnosis){0};
    wait_graph *graph = &made->graph;
    opal_status status = waits_build(all, graph);
    if (status != OPAL_OK)
        return status;
    opal__arena *arena = &graph->arena;
    made->findings = opal__arena_alloc(arena, graph->job_count * sizeof *made->findings);
    made->summaries = opal__arena_alloc(arena, graph->job_count * sizeof *made->summaries);
    reporter self = {.graph = graph,
                     .notes = opal__arena_alloc(arena, graph->count * sizeof *self.notes),
                     .deadlocked = opal__arena_alloc(arena, graph->job_count * sizeof(wait_node *)),
                     .items = opal__arena_alloc(arena, graph->count * sizeof *self.items),
                     .some = opal__arena_alloc(arena, graph->count * sizeof *self.some),
                     .others = opal__arena_alloc(arena, graph->count * sizeof *self.others)};
    if (arena->exhausted)
        return OPAL_FAIL_MEMORY();
    reporter_find_cycles(&self);
    for (activity cause = 0; cause < ACTIVITY_BLOCKED; cause++)
        find_causes(&self, cause);
    for (size_t i = 0; i < graph->job_count; i++) {
        self.job = &graph->jobs[i];
        self.tail = &made->findings[i];
        reporter_deadlock(&self, DEADLOCK_CERTAIN);
        reporter_deadlock(&self, DEADLOCK_PROBABLE);
        add_absentees(&self, made->findings[i]);
        report_messages(&self, "mismatch", find_mismatch, say_mismatch);
        report_messages(&self, "no-handler", find_unhandled, say_unhandled);
        report_collectives(&self);
        for (activity cause = 0; cause < ACTIVITY_BLOCKED; cause++)
            report_cause(&self, cause);
        made->summaries[i] = summarise(&self);
    }
    return arena->exhausted ? OPAL_FAIL_MEMORY() : OPAL_OK;
}

void diagnosis_release(diagnosis *made) {
    opal__arena_free(&made->graph.arena);
}
