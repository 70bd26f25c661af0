/* Where the ranks swap addresses, and tell opal_run what they know of the job's end.
 *
 * It holds a descriptor for each rank only while that rank joins. A job must start wherever the
 * hard limit on descriptors allows that many and a few more, such as 600 ranks under a limit of
 * 1,024, so the ranks' output has to make do with what is left. */
#ifndef OPAL_TOOLS_RUN_MEETING_H
#define OPAL_TOOLS_RUN_MEETING_H

#include <opal.h>

typedef struct meeting meeting;

opal_status meeting_create(int size, meeting **created);
void meeting_destroy(meeting *place);

/* Puts the variables by which the ranks find the meeting into this process's environment. */
opal_status meeting_export(const meeting *place);

/* Gives how the names of this job's workers start. */
void meeting_name(const meeting *place, char prefix[OPAL_WORKER_NAME_MAX]);

/* Counts the ranks for which the others wait in a join, and gives the lowest if there is any. */
int meeting_absent(const meeting *place, int *first);

/* Serve when the descriptor is readable, and after reaping a rank, to hear all that it had said.
 * That never waits, and fails only if the job cannot go on. */
int meeting_fd(const meeting *place);
opal_status meeting_serve(meeting *place);

/* Fails every join that a rank has now missed. `how` completes "rank 3 ...". */
void meeting_rank_ended(meeting *place, int rank, const char *how);

/* How long after its peers have lost a rank its end still counts as the cause of their failures. */
#define MEETING_LOSS_WINDOW OPAL_MILLISECONDS(2000)

/* When another rank first found this one gone or unable to join, by opal__now(); INT64_MAX if none
 * has. A report that comes more than MEETING_LOSS_WINDOW later replaces it. */
int64_t meeting_lost_at(const meeting *place, int rank);

/* A call of opal_job_abort(). */
typedef struct abort_request {
    int rank, status;
    char reason[4096]; /* one line, with no control character */
} abort_request;

/* The first that was made, or NULL. */
const abort_request *meeting_abort_request(const meeting *place);

#endif
