/*
 * The tables for people. To add a column, add a line to one of the lists here, and fill its cell.
 */
#include "tools/top/top.h"

#include "opal/util/list.h"
#include "opal/util/text.h"
#include "tools/top/grid.h"

#include <inttypes.h>

#define COLUMN_NAME(name, ...) name,
#define COLUMN(name, ...) {__VA_ARGS__},
enum { LEFT, RIGHT };

static phrase duration(int64_t nanoseconds) {
    double seconds = (double)nanoseconds / 1e9;
    if (seconds < 100)
        return phrase_of("%.1fs", seconds);
    return seconds < 6000 ? phrase_of("%.0fmin", seconds / 60) : phrase_of("%.1fh", seconds / 3600);
}

static phrase count_of(uint64_t count) {
    return phrase_of("%" PRIu64, count);
}

static phrase size_of(uint64_t bytes) {
    return phrase_of("%s", info_size(bytes).text);
}

/* ---- The workers of a job ---- */

#define WORKER_COLUMNS(X)                 \
    X(W_ID, "RANK", RIGHT, 0)             \
    X(W_PID, "PID", RIGHT, 0)             \
    X(W_COMMAND, "COMMAND", LEFT, 5)      \
    X(W_STATE, "STATE", LEFT, 0)          \
    X(W_IDLE, "IDLE", RIGHT, 1)           \
    X(W_PENDING, "PENDING", RIGHT, 7)     \
    X(W_UNMATCHED, "UNMATCHED", RIGHT, 6) \
    X(W_SENT, "SENT", RIGHT, 2)           \
    X(W_BYTES_SENT, "OUT", RIGHT, 3)      \
    X(W_RECEIVED, "RECEIVED", RIGHT, 8)   \
    X(W_BYTES_RECEIVED, "IN", RIGHT, 9)   \
    X(W_VIA, "VIA", LEFT, 4)              \
    X(W_WAITS, "WAITS", LEFT, 0)
enum { WORKER_COLUMNS(COLUMN_NAME) };

typedef struct job_rows {
    const wait_job *job;
    bool rates;
} job_rows;

static uint64_t rate(uint64_t now, uint64_t before, int64_t time) {
    double per_second = now > before ? (double)(now - before) * 1e9 / (double)time : 0;
    return per_second < 1e18 ? (uint64_t)(per_second + 0.5) : UINT64_MAX;
}

static void fill_traffic(const surveyed *worker, bool rates, phrase *cells) {
    traffic shown = worker->traffic, before = worker->earlier;
    int64_t time = shown.time - before.time;
    if (rates && (before.time == 0 || time <= 0))
        return;
    if (rates)
        shown = (traffic){0, rate(shown.messages_sent, before.messages_sent, time),
                          rate(shown.bytes_sent, before.bytes_sent, time),
                          rate(shown.messages_received, before.messages_received, time),
                          rate(shown.bytes_received, before.bytes_received, time)};
    const char *unit = rates ? "/s" : "";
    cells[W_SENT] = phrase_of("%" PRIu64 "%s", shown.messages_sent, unit);
    cells[W_BYTES_SENT] = phrase_of("%s%s", info_size(shown.bytes_sent).text, unit);
    cells[W_RECEIVED] = phrase_of("%" PRIu64 "%s", shown.messages_received, unit);
    cells[W_BYTES_RECEIVED] = phrase_of("%s%s", info_size(shown.bytes_received).text, unit);
}

static phrase transports_of(const opal__top_reply *reply) {
    phrase names = {""};
    for (size_t i = 0; i < reply->peers; i++) {
        const char *name = reply->snapshot.peers[i].transport;
        if (*name && opal__list_index(names.text, opal__span_of(name)) < 0)
            opal__append(names.text, sizeof names.text, "%s%s", *names.text ? "," : "", name);
    }
    return names;
}

static void fill_worker(const void *arg, size_t row, phrase *cells) {
    const job_rows *rows = arg;
    const wait_node *node = &rows->job->members[row];
    const surveyed *worker = node->worker;
    cells[W_ID] = phrase_of("%d", worker->id);
    cells[W_PID] = worker->process ? phrase_of("%d", worker->process) : phrase_of("?");
    cells[W_COMMAND] = phrase_of("%s", worker->command);
    cells[W_STATE] = phrase_of("%s", top_state(node));
    if (!worker->reply)
        return;
    fill_traffic(worker, rows->rates, cells);
    cells[W_VIA] = transports_of(worker->reply);
    if (worker->contact != CONTACT_ANSWERED)
        return;
    const opal_snapshot *snapshot = &worker->reply->snapshot;
    cells[W_IDLE] = duration(snapshot->idle);
    cells[W_PENDING] = count_of(snapshot->request_count);
    cells[W_UNMATCHED] = count_of(snapshot->unmatched_count);
    const opal_pending *first = node->edge_count ? node->edges->request : snapshot->requests;
    if (worker->reply->requests == 0)
        return;
    phrase peer = node->edge_count ? phrase_worker(node->job, node->edges->to)
                                   : phrase_peer(node->job, first->envelope.peer);
    cells[W_WAITS] = phrase_request(node->job, first, peer.text);
}

/* ---- One worker ---- */

#define REQUEST_COLUMNS(X)           \
    X(R_AGE, "AGE", RIGHT, 0)        \
    X(R_STAGE, "STAGE", LEFT, 1)     \
    X(R_AWAITED, "AWAITED", LEFT, 2) \
    X(R_LENGTH, "LENGTH", RIGHT, 3)  \
    X(R_WAITS, "REQUEST WAITS", LEFT, 0)
enum { REQUEST_COLUMNS(COLUMN_NAME) };

static void fill_request(const void *arg, size_t row, phrase *cells) {
    const wait_node *node = arg;
    const opal_pending *request = &node->worker->reply->snapshot.requests[row];
    cells[R_AGE] = duration(request->age);
    cells[R_STAGE] = phrase_of("%s", top_stage(request->stage));
    cells[R_AWAITED] = phrase_of("%s", request->awaited ? "yes" : "no");
    cells[R_LENGTH] = size_of(request->length);
    cells[R_WAITS] =
        phrase_request(node->job, request, phrase_peer(node->job, request->envelope.peer).text);
}

#define MESSAGE_COLUMNS(X)          \
    X(M_FROM, "FROM", RIGHT, 0)     \
    X(M_LENGTH, "LENGTH", RIGHT, 1) \
    X(M_SUBJECT, "UNMATCHED MESSAGE", LEFT, 0)
enum { MESSAGE_COLUMNS(COLUMN_NAME) };

static void fill_message(const void *arg, size_t row, phrase *cells) {
    const wait_node *node = arg;
    const opal_pending *message = &node->worker->reply->snapshot.unmatched[row];
    cells[M_FROM] = phrase_of("%d", message->envelope.peer);
    cells[M_LENGTH] = size_of(message->length);
    cells[M_SUBJECT] = phrase_subject(node->job, message, false);
}

#define PEER_COLUMNS(X)                 \
    X(P_ID, "PEER", RIGHT, 0)           \
    X(P_STATE, "STATE", LEFT, 1)        \
    X(P_VIA, "VIA", LEFT, 0)            \
    X(P_SENT, "SENT", RIGHT, 2)         \
    X(P_BYTES_SENT, "OUT", RIGHT, 4)    \
    X(P_RECEIVED, "RECEIVED", RIGHT, 3) \
    X(P_BYTES_RECEIVED, "IN", RIGHT, 5) \
    X(P_WAITED, "WAITED", RIGHT, 0)
enum { PEER_COLUMNS(COLUMN_NAME) };

static void fill_peer(const void *arg, size_t row, phrase *cells) {
    const wait_node *node = arg;
    const opal_peer_summary *peer = &node->worker->reply->snapshot.peers[row];
    cells[P_ID] = phrase_of("%d", peer->peer);
    cells[P_STATE] = phrase_of("%s", top_peer_state(peer->state));
    cells[P_VIA] = phrase_of("%s", peer->transport);
    cells[P_SENT] = count_of(peer->messages_sent);
    cells[P_BYTES_SENT] = size_of(peer->bytes_sent);
    cells[P_RECEIVED] = count_of(peer->messages_received);
    cells[P_BYTES_RECEIVED] = size_of(peer->bytes_received);
    cells[P_WAITED] = duration(peer->waited);
}

static void print_list(grid list, size_t whole, int width, FILE *out) {
    grid_print(&list, 4, width, out);
    if (whole > list.row_count)
        fprintf(out, "    and %zu more\n", whole - list.row_count);
}

static void print_details(const wait_node *node, int width, FILE *out) {
    static const grid_column requests[] = {REQUEST_COLUMNS(COLUMN)};
    static const grid_column messages[] = {MESSAGE_COLUMNS(COLUMN)};
    static const grid_column peers[] = {PEER_COLUMNS(COLUMN)};
    const opal__top_reply *reply = node->worker->reply;
    fprintf(out, "\n  Process %d, %s: %s", node->worker->process,
            phrase_peer(node->job, node->id).text, top_state(node));
    if (node->worker->contact != CONTACT_ANSWERED) {
        fputc('\n', out);
        return;
    }
    const opal_snapshot *snapshot = &reply->snapshot;
    fprintf(out, "; %d %s waiting%s%s\n", snapshot->waiting,
            snapshot->waiting == 1 ? "call is" : "calls are",
            snapshot->flags & OPAL_WORKER_THREAD_SAFE ? "; thread-safe" : "",
            snapshot->flags & OPAL_WORKER_SERVER ? "; a server" : "");
    print_list((grid){requests, OPAL_COUNT(requests), reply->requests, fill_request, node},
               snapshot->request_count, width, out);
    print_list((grid){messages, OPAL_COUNT(messages), reply->unmatched, fill_message, node},
               snapshot->unmatched_count, width, out);
    print_list((grid){peers, OPAL_COUNT(peers), reply->peers, fill_peer, node},
               snapshot->peer_count, width, out);
}

/* ---- Jobs ---- */

static void print_findings(const finding *found, int width, FILE *out) {
    for (; found; found = found->next) {
        grid_print_sentence(found->text, 2, width, out);
        for (size_t i = 0; i < found->detail_count; i++)
            grid_print_sentence(found->details[i], 4, width, out);
    }
}

static bool is_named(const top_view *view, pid_t process) {
    for (size_t i = 0; i < view->all.process_count; i++)
        if (view->all.processes[i] == process)
            return true;
    return false;
}

static void print_job(const top_view *view, size_t index, top_layout layout, FILE *out) {
    const wait_job *job = &view->found.graph.jobs[index];
    const finding *findings = view->found.findings[index];
    if (!*job->name)
        fprintf(out, "Workers with no name\n");
    else if (job->ranks > 0)
        fprintf(out, "Job %s: %zu of %d ranks are here\n", job->name, job->count, job->ranks);
    else
        fprintf(out, "Job %s\n", job->name);
    if (layout.live && findings) {
        print_findings(findings, layout.width, out);
        fputc('\n', out);
    }
    grid_column columns[] = {WORKER_COLUMNS(COLUMN)};
    if (!phrase_has_ranks(job))
        columns[W_ID].title = "ID";
    job_rows rows = {job, layout.live};
    grid_print(&(grid){columns, OPAL_COUNT(columns), job->count, fill_worker, &rows}, 2,
               layout.width, out);
    for (size_t i = 0; i < job->count; i++)
        if (view->verbose || is_named(view, job->members[i].worker->process))
            print_details(&job->members[i], layout.width, out);
    if (!layout.live && findings) {
        fputc('\n', out);
        print_findings(findings, layout.width, out);
    }
}

static void print_counters_after_jobs(const top_view *view, top_layout layout, FILE *out) {
    bool any = false;
    for (size_t i = 0; i < view->contexts.count; i++) {
        if (view->counters || is_named(view, view->contexts.list[i].process)) {
            fputc('\n', out);
            top_print_counters(&view->contexts.list[i], layout, out);
            any = true;
        }
    }
    if (view->contexts.count && !any && !layout.live)
        fprintf(out, "\nopal_top --counters adds each process's counters.\n");
}

void top_print(const top_view *view, top_layout layout, FILE *out) {
    /* In the live view the counters go first; below a large job, `c` would seem to do nothing. */
    bool counters_first = layout.live && view->counters;
    for (size_t i = 0; counters_first && i < view->contexts.count; i++) {
        top_print_counters(&view->contexts.list[i], layout, out);
        fputc('\n', out);
    }
    if (view->found.graph.job_count == 0)
        fprintf(out, "No libopal worker of %s is running on this machine.\n",
                view->all.process_count ? "those processes" : "yours");
    for (size_t i = 0; i < view->found.graph.job_count; i++) {
        if (i > 0)
            fputc('\n', out);
        print_job(view, i, layout, out);
    }
    if (!counters_first)
        print_counters_after_jobs(view, layout, out);
}
