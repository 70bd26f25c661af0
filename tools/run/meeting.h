/*
 * The meeting is the server at which the ranks exchange addresses, and report aborts and lost peers
 * to opal_run.
 *
 * It holds a descriptor for a rank only while that rank joins. A job must start whenever the hard
 * limit on descriptors allows one per rank and a few more, such as 600 ranks under a limit of
 * 1,024. So forwarding the ranks' output gets only the descriptors that are left.
 */
#ifndef OPAL_TOOLS_RUN_MEETING_H
#define OPAL_TOOLS_RUN_MEETING_H

#include <opal.h>

typedef struct meeting meeting;

opal_status meeting_create(int size, meeting **created);
void meeting_destroy(meeting *place);

/* Puts the variables by which the ranks find the meeting into this process's environment. */
opal_status meeting_export(const meeting *place);

/* Writes the prefix that the names of this job's workers share. */
void meeting_name(const meeting *place, char prefix[OPAL_WORKER_NAME_MAX]);

/* Counts the ranks for which the others wait in a join, and sets `first` to the lowest, if any. */
int meeting_absent(const meeting *place, int *first);

/*
 * Call meeting_serve() when the descriptor is readable, and after reaping a rank, to read all that
 * the rank sent. It never blocks, and fails only if the job cannot continue.
 */
int meeting_fd(const meeting *place);
opal_status meeting_serve(meeting *place);

/*
 * Fails every join that the exited rank can no longer take part in. `how` completes the sentence
 * "rank 3 ...".
 */
void meeting_rank_ended(meeting *place, int rank, const char *how);

/*
 * A rank that exits within this time after its peers lost it counts as the cause of their failures.
 */
#define MEETING_LOSS_WINDOW OPAL_MILLISECONDS(2000)

/* When another rank first found this one gone or unable to join, by opal__now(); INT64_MAX if none
 * has. A report that comes more than MEETING_LOSS_WINDOW later replaces it. */
int64_t meeting_lost_at(const meeting *place, int rank);

/* A call of opal_job_abort(). */
typedef struct abort_request {
    int rank, status;
    char reason[4096]; /* one line, with no control character */
} abort_request;

/* The first abort request, or NULL. */
const abort_request *meeting_abort_request(const meeting *place);

#endif
