#include "tools/common/waits.h"

#include "opal/util/list.h"

#include <string.h>

/* How the adapter for Open MPI names its workers. */
#define MPI_PREFIX "mpi."

typedef struct builder {
    wait_graph *graph;
    opal__map instances, ids;
    wait_node *anyone; /* the target of a wildcard if workers outside the job can send too */
    wait_node *extras; /* the nodes that are not workers of the survey */
} builder;

static const opal_snapshot *snapshot_of(const wait_node *node) {
    return &node->worker->reply->snapshot;
}

static bool has_answered(const wait_node *node) {
    return node->worker && node->worker->contact == CONTACT_ANSWERED;
}

static uint64_t key_of(const builder *build, const wait_job *job, int id) {
    return (uint64_t)(job - build->graph->jobs) << 32 | (uint32_t)id;
}

/* When memory has run out, `anyone` stands in. */
static wait_node *add_extra(builder *build, wait_job *job, int id, activity doing) {
    wait_node *node = opal__arena_alloc(&build->graph->arena, sizeof *node);
    if (!node)
        return build->anyone;
    *node = (wait_node){.job = job, .id = id, .activity = doing, .next = build->extras};
    node->index = build->graph->count++;
    return build->extras = node;
}

/* ---- Workers and jobs ---- */

/*
 * Whether nothing has happened in the worker since well before the survey. A probe's age is
 * ignored, since a caller may repeat a probe with short timeouts.
 */
static bool is_quiet(const survey *all, const surveyed *worker) {
    const opal_snapshot *snapshot = &worker->reply->snapshot;
    int64_t least = SURVEY_QUIET + worker->traffic.time - all->started;
    for (size_t i = 0; i < worker->reply->requests; i++)
        if (snapshot->requests[i].age < least &&
            snapshot->requests[i].operation != OPAL_OPERATION_PROBE)
            return false;
    return snapshot->idle >= least;
}

static activity activity_of(const survey *all, const surveyed *worker) {
    static const activity by_contact[] = {[CONTACT_SILENT] = ACTIVITY_COMPUTING,
                                          [CONTACT_STOPPED] = ACTIVITY_STOPPED,
                                          [CONTACT_OTHER_RELEASE] = ACTIVITY_OTHER_RELEASE,
                                          [CONTACT_DAMAGED] = ACTIVITY_DAMAGED};
    if (worker->contact != CONTACT_ANSWERED)
        return by_contact[worker->contact];
    if (!is_quiet(all, worker))
        return ACTIVITY_ACTIVE;
    return worker->reply->requests > 0 ? ACTIVITY_BLOCKED : ACTIVITY_IDLE;
}

static void add_workers(builder *build, const survey *all, wait_node *nodes) {
    wait_graph *graph = build->graph;
    wait_job *job = NULL;
    for (size_t i = 0; i < all->count; i++) {
        const surveyed *worker = &all->workers[i];
        if (!job || strcmp(job->name, worker->name) != 0) {
            job = &graph->jobs[graph->job_count++];
            *job = (wait_job){.name = worker->name,
                              .members = &nodes[i],
                              .numbered = *worker->name,
                              .at_rest = true,
                              .mpi = strncmp(worker->name, MPI_PREFIX, strlen(MPI_PREFIX)) == 0};
        }
        if (job->count++ > 0 && worker->id == worker[-1].id)
            job->numbered = false;
        activity doing = activity_of(all, worker);
        if (worker->reply && *job->name) {
            job->ranks = worker->reply->snapshot.ranks;
            job->one_host = worker->reply->snapshot.flags & OPAL_WORKER_ONE_HOST;
        }
        nodes[i] = (wait_node){
            .worker = worker, .job = job, .id = worker->id, .activity = doing, .index = i};
        opal__map_add(&build->instances, &nodes[i].by_instance, worker->instance);
        opal__map_add(&build->ids, &nodes[i].by_id, key_of(build, job, worker->id));
    }
}

/*
 * A thread that waits in one worker cannot answer for its process's other workers. They are marked
 * ACTIVITY_OCCUPIED instead of ACTIVITY_COMPUTING.
 */
static void relate_by_process(builder *build, wait_node *nodes, size_t count) {
    typedef struct process {
        opal__map_node by_id;
        size_t workers;
        bool waits;
    } process;
    opal__map ids = {0};
    process *entries = opal__arena_alloc(&build->graph->arena, count * sizeof *entries);
    for (int pass = 0; entries && pass < 2; pass++) {
        for (size_t i = 0; i < count; i++) {
            uint64_t id = (uint64_t)nodes[i].worker->process;
            if (id == 0)
                continue;
            opal__map_node *found = opal__map_find(&ids, id);
            if (!found)
                opal__map_add(&ids, found = &entries[i].by_id, id);
            process *own = OPAL_CONTAINER(found, process, by_id);
            if (pass == 0) {
                own->workers++;
                own->waits |= nodes[i].activity == ACTIVITY_BLOCKED;
            } else if (own->workers == 1) {
                nodes[i].alone = true;
            } else if (own->waits && nodes[i].activity == ACTIVITY_COMPUTING) {
                nodes[i].activity = ACTIVITY_OCCUPIED;
            }
        }
    }
    opal__map_clear(&ids, NULL);
}

/* ---- Edges ---- */

static wait_node *find_instance(builder *build, const opal_peer_summary *peer) {
    opal__map_node *found =
        peer && peer->instance ? opal__map_find(&build->instances, peer->instance) : NULL;
    return found ? OPAL_CONTAINER(found, wait_node, by_instance) : NULL;
}

static activity activity_of_absent(const wait_job *job, int id, const opal_peer_summary *peer) {
    opal_peer_state state = peer ? peer->state : OPAL_PEER_UNUSED;
    if (state == OPAL_PEER_GONE || (state != OPAL_PEER_LINKED && job->one_host && id < job->ranks))
        return ACTIVITY_ENDED;
    bool remote = state == OPAL_PEER_LINKED && !job->one_host && strcmp(peer->transport, "sm") != 0;
    return remote ? ACTIVITY_REMOTE : ACTIVITY_UNSEEN;
}

static wait_node *find_peer(builder *build, wait_node *node, int id) {
    const opal_peer_summary *peer = survey_peer(node->worker, id);
    wait_node *target = id == node->id ? node : find_instance(build, peer);
    if (target)
        return target;
    wait_job *job = node->job;
    opal__map_node *found = opal__map_find(&build->ids, key_of(build, job, id));
    target = found ? OPAL_CONTAINER(found, wait_node, by_id) : NULL;
    /* If the instances differ, the worker belongs to another job of the same name. */
    if (target && job->numbered && !(target->worker && peer && peer->instance))
        return target;
    target = add_extra(build, job, id, activity_of_absent(job, id, peer));
    if (!found && id <= OPAL_PEER_MAX && target != build->anyone)
        opal__map_add(&build->ids, &target->by_id, key_of(build, job, id));
    return target;
}

/* Whether only the ranks of its job that are in the survey can send to a worker. */
static bool hears_only_job(builder *build, const wait_node *node) {
    const wait_job *job = node->job;
    if (!job->numbered || job->ranks < 2 || snapshot_of(node)->flags & OPAL_WORKER_SERVER ||
        (!job->one_host && job->count < (size_t)job->ranks))
        return false;
    for (size_t i = 0; i < node->worker->reply->peers; i++) {
        const opal_peer_summary *peer = &snapshot_of(node)->peers[i];
        const wait_node *other = find_instance(build, peer);
        if (peer->state == OPAL_PEER_LINKED && peer->instance && (!other || other->job != job))
            return false;
    }
    return true;
}

static void link_edges(wait_node *node) {
    for (wait_edge *edge = node->edges; edge < node->edges + node->edge_count; edge++) {
        edge->next_in = edge->to->incoming;
        edge->to->incoming = edge;
    }
}

static wait_node *hub_of(builder *build, wait_job *job) {
    if (job->hub)
        return job->hub;
    wait_edge *edges = opal__arena_alloc(&build->graph->arena, job->count * sizeof *edges);
    wait_node *hub = add_extra(build, job, OPAL_ANY_PEER, ACTIVITY_HUB);
    if (!edges || hub == build->anyone)
        return build->anyone;
    for (size_t i = 0; i < job->count; i++)
        edges[i] = (wait_edge){.from = hub, .to = &job->members[i]};
    hub->edges = edges;
    hub->edge_count = job->count;
    link_edges(hub);
    return job->hub = hub;
}

/*
 * Whether the request is making progress. Moving data or connecting needs only that the peer is
 * inside some libopal call.
 */
static bool is_in_transit(builder *build, wait_node *node, const opal_pending *request) {
    int id = request->envelope.peer;
    if (request->stage == OPAL_STAGE_UNMATCHED || id < 0)
        return false;
    const opal_peer_summary *peer = survey_peer(node->worker, id);
    return (request->stage == OPAL_STAGE_MOVING || !peer || peer->state != OPAL_PEER_LINKED) &&
           has_answered(find_peer(build, node, id));
}

/* The newest request goes first, since it most likely belongs to the waiting call. */
static void add_edges_to(builder *build, wait_node *node, size_t count, wait_node *wildcard) {
    for (size_t i = count; i-- > 0;) {
        const opal_pending *request = &snapshot_of(node)->requests[i];
        int peer = request->envelope.peer;
        if (wildcard ? peer == OPAL_ANY_PEER : peer >= 0)
            node->edges[node->edge_count++] = (wait_edge){
                node, wildcard ? wildcard : find_peer(build, node, peer), request, NULL};
    }
}

static void add_edges(builder *build, wait_node *node) {
    const opal_snapshot *snapshot = snapshot_of(node);
    size_t listed = node->worker->reply->requests, awaited = 0;
    bool collective = false, behind_others = false, times_out = false;
    for (size_t i = 0; i < listed; i++) {
        const opal_pending *request = &snapshot->requests[i];
        if (is_in_transit(build, node, request)) {
            node->activity = ACTIVITY_ACTIVE;
            return;
        }
        if (request->awaited && awaited == i) {
            awaited++;
            times_out |= request->has_timeout;
            collective |= request->members > 0;
            behind_others |= request->envelope.peer == OPAL_NULL_PEER;
        }
    }
    size_t count = awaited > 0 && !behind_others ? awaited : listed;
    /* One member's message may let a collective call send to another. */
    node->needs_all = awaited > 0 && !collective && snapshot->waiting <= 1;
    node->open = !node->needs_all && count == listed && listed < snapshot->request_count;
    /* The adapter for Open MPI names no request, and repeats a wait that times out. */
    bool in_mpi = node->job->mpi && snapshot->waiting > 0, polls = awaited == 0 && !in_mpi;
    node->unsure = polls || (times_out && !in_mpi) || snapshot->flags & OPAL_WORKER_THREAD_SAFE;
    if (!(node->edges = opal__arena_alloc(&build->graph->arena, count * sizeof *node->edges)))
        return;
    add_edges_to(build, node, count, NULL);
    size_t named = node->edge_count;
    bool closed = named < count && hears_only_job(build, node);
    add_edges_to(build, node, count, closed ? hub_of(build, node->job) : build->anyone);
    if (node->edge_count == 0)
        node->activity = ACTIVITY_IDLE;
    else if (named == 0 && (polls || !closed))
        node->activity = ACTIVITY_LISTENING; /* as a server with no clients does */
    else
        link_edges(node);
}

/* ---- Deadlocks ---- */

/*
 * Releases the nodes that can make progress, then those that wait only for them, and so on. The
 * nodes that remain are deadlocked at `level`.
 */
static void find_deadlock(wait_graph *graph, deadlock level) {
    wait_node *released = NULL;
    for (size_t i = 0; i < graph->count; i++) {
        wait_node *node = graph->nodes[i];
        bool free = node->activity < ACTIVITY_BLOCKED || node->open ||
                    (level == DEADLOCK_CERTAIN && node->unsure);
        node->unmet = node->needs_all ? node->edge_count : 1;
        if (free) {
            node->unmet = 0;
            node->next = released;
            released = node;
        }
    }
    while (released) {
        const wait_edge *edge = released->incoming;
        for (released = released->next; edge; edge = edge->next_in) {
            if (edge->from->unmet > 0 && --edge->from->unmet == 0) {
                edge->from->next = released;
                released = edge->from;
            }
        }
    }
    for (size_t i = 0; i < graph->count; i++)
        if (graph->nodes[i]->unmet > 0)
            graph->nodes[i]->deadlock = level;
}

opal_status waits_build(const survey *all, wait_graph *graph) {
    builder build = {.graph = graph};
    graph->count = all->count;
    graph->jobs = opal__arena_alloc(&graph->arena, all->count * sizeof *graph->jobs);
    wait_node *workers = opal__arena_alloc(&graph->arena, all->count * sizeof *workers);
    build.anyone = add_extra(&build, NULL, OPAL_ANY_PEER, ACTIVITY_ACTIVE);
    if (graph->arena.exhausted)
        return OPAL_FAIL_MEMORY();
    add_workers(&build, all, workers);
    relate_by_process(&build, workers, all->count);
    for (size_t i = 0; i < all->count; i++)
        if (workers[i].activity == ACTIVITY_BLOCKED)
            add_edges(&build, &workers[i]);
    for (size_t i = 0; i < all->count; i++)
        workers[i].job->at_rest &=
            workers[i].activity == ACTIVITY_BLOCKED || workers[i].activity == ACTIVITY_IDLE;
    opal__map_clear(&build.instances, NULL);
    opal__map_clear(&build.ids, NULL);

    graph->nodes = opal__arena_alloc(&graph->arena, graph->count * sizeof *graph->nodes);
    if (graph->arena.exhausted)
        return OPAL_FAIL_MEMORY();
    for (size_t i = 0; i < all->count; i++)
        graph->nodes[i] = &workers[i];
    for (wait_node *node = build.extras; node; node = node->next)
        graph->nodes[node->index] = node;
    find_deadlock(graph, DEADLOCK_PROBABLE);
    find_deadlock(graph, DEADLOCK_CERTAIN);
    return OPAL_OK;
}
