/* Phrases that describe workers and their requests, in MPI's terms for an MPI job. */
#ifndef OPAL_TOOLS_COMMON_PHRASES_H
#define OPAL_TOOLS_COMMON_PHRASES_H

#include "tools/common/waits.h"

/* Returned by value, to be used as an argument: phrase_worker(job, node).text. */
typedef struct phrase {
    char text[256];
} phrase;

phrase phrase_of(const char *format, ...) OPAL_PRINTF(1, 2);

/* Whether its workers are called ranks. */
bool phrase_has_ranks(const wait_job *job);

/*
 * Names a worker in a report on `job`: "rank 3", or if that would be ambiguous "process 4711", or
 * "worker 3 of process 4711" if the process has several.
 */
phrase phrase_worker(const wait_job *job, const wait_node *node);

/* "rank 3", "any rank" or "worker 3", for a peer id of one of the job's workers. */
phrase phrase_peer(const wait_job *job, int peer);

/* "ranks 0-5, 7 and 9". A long list ends in a count. This sorts the nodes. */
phrase phrase_workers(const wait_job *job, const wait_node **nodes, size_t count);

/* "waiting", and "is waiting" or "are waiting". */
const char *phrase_state(activity doing);
const char *phrase_activity(const wait_job *job, activity doing, size_t count);

const char *phrase_operation(opal_operation operation);

/* These two accept a request or an unmatched message. */
bool phrase_is_tagged(const opal_pending *request);
bool phrase_is_collective(const wait_job *job, const opal_pending *request);

/* "tag 41 on channel 2", "active message 7", or "a barrier (call 3 of a group of 4)". */
phrase phrase_subject(const wait_job *job, const opal_pending *request, bool with_channel);

/* What follows "waits": "to receive tag 41 from PEER". */
phrase phrase_request(const wait_job *job, const opal_pending *request, const char *peer);

#endif
