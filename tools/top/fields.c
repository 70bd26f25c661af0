/* --parsable and --json: all of each snapshot, the diagnosis and the counters. Times are in
 * nanoseconds. */
#include "tools/top/top.h"

#include "tools/common/phrases.h"

#include <inttypes.h>

const char *top_state(const wait_node *node) {
    return node->deadlock == DEADLOCK_CERTAIN ? "deadlocked" : phrase_state(node->activity);
}

const char *top_stage(opal_stage stage) {
    static const char *const words[] = {"unmatched", "queued", "moving"};
    return words[stage];
}

const char *top_peer_state(opal_peer_state state) {
    static const char *const words[] = {"unused", "connecting", "linked", "gone"};
    return words[state];
}

/* A receive's capacity may be SIZE_MAX. */
static void put_count(info_writer *out, const char *key, uint64_t count) {
    info_number(out, key, count > INT64_MAX ? INT64_MAX : (int64_t)count);
}

/* As text, since not every reader of JSON keeps 64 bits of a number. */
static void put_id(info_writer *out, const char *key, uint64_t id) {
    info_text(out, key, id ? phrase_of("%016" PRIx64, id).text : NULL);
}

static void put_pending(info_writer *out, const wait_job *job, const opal_pending *pending,
                        bool is_request) {
    info_open(out, NULL);
    info_text(out, "operation", phrase_operation(pending->operation));
    info_number(out, "peer", pending->envelope.peer);
    info_number(out, "tag", pending->envelope.tag);
    info_number(out, "channel", pending->envelope.channel);
    put_count(out, "length", pending->length);
    info_value(out, "subject", phrase_subject(job, pending, false).text);
    if (is_request) {
        info_text(out, "stage", top_stage(pending->stage));
        info_number(out, "members", pending->members);
        info_bool(out, "awaited", pending->awaited);
        info_bool(out, "has_timeout", pending->has_timeout);
        info_number(out, "age_ns", pending->age);
    }
    info_close(out);
}

static void put_peer(info_writer *out, const opal_peer_summary *peer) {
    info_open(out, NULL);
    info_number(out, "id", peer->peer);
    info_text(out, "state", top_peer_state(peer->state));
    put_id(out, "instance", peer->instance);
    info_value(out, "transport", peer->transport);
    put_count(out, "messages_sent", peer->messages_sent);
    put_count(out, "bytes_sent", peer->bytes_sent);
    put_count(out, "messages_received", peer->messages_received);
    put_count(out, "bytes_received", peer->bytes_received);
    info_number(out, "waited_ns", peer->waited);
    info_close(out);
}

static void put_snapshot(info_writer *out, const wait_job *job, const opal__top_reply *reply) {
    const opal_snapshot *snapshot = &reply->snapshot;
    put_id(out, "context", reply->context);
    info_number(out, "ranks", snapshot->ranks);
    info_bool(out, "thread_safe", snapshot->flags & OPAL_WORKER_THREAD_SAFE);
    info_bool(out, "one_host", snapshot->flags & OPAL_WORKER_ONE_HOST);
    info_bool(out, "server", snapshot->flags & OPAL_WORKER_SERVER);
    info_number(out, "waiting_calls", snapshot->waiting);
    info_number(out, "idle_ns", snapshot->idle);
    put_count(out, "request_count", snapshot->request_count);
    put_count(out, "unmatched_count", snapshot->unmatched_count);
    put_count(out, "peer_count", snapshot->peer_count);
    info_open_list(out, "request");
    for (size_t i = 0; i < reply->requests; i++)
        put_pending(out, job, &snapshot->requests[i], true);
    info_close(out);
    info_open_list(out, "unmatched");
    for (size_t i = 0; i < reply->unmatched; i++)
        put_pending(out, job, &snapshot->unmatched[i], false);
    info_close(out);
    info_open_list(out, "peer");
    for (size_t i = 0; i < reply->peers; i++)
        put_peer(out, &snapshot->peers[i]);
    info_close(out);
}

static void put_worker(info_writer *out, const wait_node *node) {
    const surveyed *worker = node->worker;
    info_open(out, NULL);
    info_number(out, "id", worker->id);
    info_number(out, "pid", worker->process);
    info_value(out, "command", worker->command);
    put_id(out, "instance", worker->instance);
    info_text(out, "state", top_state(node));
    if (worker->contact == CONTACT_ANSWERED)
        put_snapshot(out, node->job, worker->reply);
    info_close(out);
}

static void put_finding(info_writer *out, const finding *found) {
    info_open(out, NULL);
    info_text(out, "kind", found->kind);
    info_value(out, "text", found->text);
    info_open_list(out, "detail");
    for (size_t i = 0; i < found->detail_count; i++)
        info_value(out, NULL, found->details[i]);
    info_close(out);
    info_open_list(out, "ids");
    for (size_t i = 0; i < found->worker_count; i++)
        info_number(out, NULL, found->workers[i]->id);
    info_close(out);
    info_close(out);
}

static void put_context(info_writer *out, const top_context *context) {
    info_open(out, NULL);
    put_id(out, "id", context->id);
    info_number(out, "pid", context->process);
    info_value(out, "command", context->workers[0]->command);
    put_count(out, "counter_count", context->whole_count);
    info_open_list(out, "counter");
    for (size_t i = 0; i < context->count; i++) {
        info_open(out, NULL);
        info_value(out, "name", context->counters[i].name);
        info_value(out, "kind", context->counters[i].kind);
        info_number(out, "value", context->counters[i].value);
        info_close(out);
    }
    info_close(out);
    info_close(out);
}

void top_write_fields(const top_view *view, info_writer *out) {
    info_open_list(out, "job");
    for (size_t i = 0; i < view->found.graph.job_count; i++) {
        const wait_job *job = &view->found.graph.jobs[i];
        info_open(out, NULL);
        info_value(out, "name", job->name);
        info_bool(out, "mpi", job->mpi);
        info_open_list(out, "finding");
        for (const finding *found = view->found.findings[i]; found; found = found->next)
            put_finding(out, found);
        info_close(out);
        info_open_list(out, "worker");
        for (size_t j = 0; j < job->count; j++)
            put_worker(out, &job->members[j]);
        info_close(out);
        info_close(out);
    }
    info_close(out);
    info_open_list(out, "context");
    for (size_t i = 0; i < view->contexts.count; i++)
        put_context(out, &view->contexts.list[i]);
    info_close(out);
}
