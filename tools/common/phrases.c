#include "tools/common/phrases.h"

#include "opal/util/list.h"
#include "opal/util/text.h"

#include <stdio.h>

/* The most ranges or workers that a list names. */
enum { ITEMS_MOST = 5 };

phrase phrase_of(const char *format, ...) {
    phrase made;
    va_list args;
    va_start(args, format);
    vsnprintf(made.text, sizeof made.text, format, args);
    va_end(args);
    return made;
}

/* ---- Workers ---- */

/* If no worker has answered, the job's size is unknown, so assume that it has ranks. */
bool phrase_has_ranks(const wait_job *job) {
    return job->numbered && (job->ranks > 0 || !job->members->worker->reply);
}

static const char *noun(const wait_job *job) {
    return phrase_has_ranks(job) ? "rank" : "worker";
}

phrase phrase_peer(const wait_job *job, int peer) {
    if (peer == OPAL_NULL_PEER)
        return phrase_of("the group's earlier calls");
    if (peer > OPAL_PEER_MAX) /* a local id for a peer connected at run time */
        return phrase_of("peer %d", peer);
    return peer < 0 ? phrase_of("any %s", noun(job)) : phrase_of("%s %d", noun(job), peer);
}

static bool has_plain_id(const wait_job *job, const wait_node *node) {
    return !node->worker || (node->job == job && job->numbered);
}

phrase phrase_worker(const wait_job *job, const wait_node *node) {
    if (has_plain_id(job, node))
        return phrase_peer(job, node->id);
    if (node->alone)
        return phrase_of("process %d", node->worker->process);
    return phrase_of("worker %d of process %d", node->id, node->worker->process);
}

static int by_id(const void *left, const void *right) {
    const wait_node *a = *(const wait_node *const *)left, *b = *(const wait_node *const *)right;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id)
                          : (a->index > b->index) - (a->index < b->index);
}

phrase phrase_workers(const wait_job *job, const wait_node **nodes, size_t count) {
    qsort(nodes, count, sizeof *nodes, by_id);
    bool plain = true, processes = count > 1;
    for (size_t i = 0; i < count; i++) {
        plain &= has_plain_id(job, nodes[i]) && nodes[i]->id <= OPAL_PEER_MAX;
        processes &= !has_plain_id(job, nodes[i]) && nodes[i]->alone;
    }
    phrase list = plain ? phrase_of("%s%s ", noun(job), count > 1 ? "s" : "")
                        : phrase_of("%s", processes ? "processes " : "");
    size_t first = 0;
    for (size_t items = 0, last = 0; first < count && items < ITEMS_MOST; items++, first = ++last) {
        while (plain && last + 1 < count && nodes[last + 1]->id - 1 <= nodes[last]->id)
            last++;
        phrase item = plain ? phrase_of("%d", nodes[first]->id) : phrase_worker(job, nodes[first]);
        if (processes)
            item = phrase_of("%d", nodes[first]->worker->process);
        else if (last > first)
            item = phrase_of("%d-%d", nodes[first]->id, nodes[last]->id);
        const char *separator = last + 1 == count ? " and " : ", ";
        opal__append(list.text, sizeof list.text, "%s%s", first ? separator : "", item.text);
    }
    if (first < count)
        opal__append(list.text, sizeof list.text, " and %zu more", count - first);
    return list;
}

#define ACTIVITY_WORDS(name, ...) {__VA_ARGS__},
static const struct {
    const char *state, *one, *many;
} activities[] = {ACTIVITY_LIST(ACTIVITY_WORDS)};

const char *phrase_state(activity doing) {
    return activities[doing].state;
}

const char *phrase_activity(const wait_job *job, activity doing, size_t count) {
    if (job->mpi && doing == ACTIVITY_IDLE)
        return count > 1 ? "are idle with nothing pending, as in MPI_Finalize"
                         : "is idle with nothing pending, as in MPI_Finalize";
    return count > 1 ? activities[doing].many : activities[doing].one;
}

/* ---- Requests ---- */

const char *phrase_operation(opal_operation operation) {
#define OPERATION_TEXT(name, text) text,
    static const char *const texts[] = {OPAL_OPERATION_LIST(OPERATION_TEXT)};
    return texts[operation];
}

bool phrase_is_tagged(const opal_pending *request) {
    return request->operation <= OPAL_OPERATION_PROBE;
}

/* An MPI communicator has two channels, and its collectives use the odd one. */
bool phrase_is_collective(const wait_job *job, const opal_pending *request) {
    return phrase_is_tagged(request) ? job->mpi && request->envelope.channel % 2
                                     : request->members > 0;
}

/* Open MPI 4.1 gives each blocking collective a tag of its own. */
static const char *mpi_collective(int tag) {
    enum { FIRST_TAG = 10 };
    static const char *const calls[] = {"MPI_Allgather",      "MPI_Allgatherv",
                                        "MPI_Allreduce",      "MPI_Alltoall",
                                        "MPI_Alltoallv",      "MPI_Alltoallw",
                                        "MPI_Barrier",        "MPI_Bcast",
                                        "MPI_Exscan",         "MPI_Gather",
                                        "MPI_Gatherv",        "MPI_Reduce",
                                        "MPI_Reduce_scatter", "MPI_Reduce_scatter_block",
                                        "MPI_Scan",           "MPI_Scatter",
                                        "MPI_Scatterv"};
    if (tag < FIRST_TAG)
        return "a collective call";
    return (size_t)(tag - FIRST_TAG) < OPAL_COUNT(calls)
               ? calls[tag - FIRST_TAG]
               : "a non-blocking collective (or a call like MPI_Comm_dup)";
}

static phrase channel_of(const wait_job *job, int channel) {
    if (!job->mpi)
        return phrase_of("channel %d", channel);
    if (channel / 2 < 2)
        return phrase_of("MPI_COMM_%s", channel / 2 ? "SELF" : "WORLD");
    return phrase_of("communicator %d", channel / 2);
}

phrase phrase_subject(const wait_job *job, const opal_pending *request, bool with_channel) {
    opal_envelope envelope = request->envelope;
    const char *operation = phrase_operation(request->operation);
    const char *article = strchr("aeiou", *operation) ? "an" : "a";
    if (request->operation == OPAL_OPERATION_AM_SEND)
        return phrase_of("%s %d", operation, envelope.tag);
    if (!phrase_is_tagged(request) && request->members == 0)
        return phrase_of("%s %s", article, operation);
    if (!phrase_is_tagged(request))
        return phrase_of("%s %s (call %d of a group of %d)", article, operation, envelope.tag,
                         request->members);
    phrase subject = envelope.tag < 0 ? phrase_of("any tag") : phrase_of("tag %d", envelope.tag);
    if (phrase_is_collective(job, request))
        subject = phrase_of("%s", mpi_collective(envelope.tag));
    if (with_channel || envelope.channel != 0)
        opal__append(subject.text, sizeof subject.text, " on %s",
                     channel_of(job, envelope.channel).text);
    return subject;
}

phrase phrase_request(const wait_job *job, const opal_pending *request, const char *peer) {
    phrase subject = phrase_subject(job, request, false);
    if (phrase_is_collective(job, request))
        return phrase_of("for %s in %s", peer, subject.text);
    switch (request->operation) {
    case OPAL_OPERATION_SEND:
    case OPAL_OPERATION_AM_SEND:
        return phrase_of("to send %s to %s", subject.text, peer);
    case OPAL_OPERATION_RECEIVE:
        return phrase_of("to receive %s from %s", subject.text, peer);
    case OPAL_OPERATION_PROBE:
        return phrase_of("in a probe for %s from %s", subject.text, peer);
    case OPAL_OPERATION_AM_RECEIVE:
        return phrase_of("for the body of an active message from %s", peer);
    case OPAL_OPERATION_SIGNAL:
        return phrase_of("for a signal from %s", peer);
    default:
        return phrase_of("for %s at %s", subject.text, peer);
    }
}
