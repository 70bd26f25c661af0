/* Tracks the ranks' processes, reports their failures, and derives the job's exit status. */
#ifndef OPAL_TOOLS_RUN_ROSTER_H
#define OPAL_TOOLS_RUN_ROSTER_H

#include "tools/run/blame.h"
#include "tools/run/run.h"

enum { NO_STATUS = -1 };

typedef struct roster {
    const run_options *options;
    meeting *place;
    pid_t *pids;   /* by rank; 0 once it has been reaped */
    int *outcomes; /* by rank, from waitpid() */
    suspect *suspects;
    int *reaped; /* ranks, in the order of their ends */
    int reaped_count;
    int recorded, told; /* how many of `reaped` are in `suspects`, and have been reported */
    int ends;           /* the last `order` that was given */

    const abort_request *abort;
    bool abort_told;
    bool failure_seen, blamed, closed;
    int64_t blame_at; /* INT64_MAX unless a verdict is being waited for */
    bool doomed;      /* the verdict, or an abort, ends the job */
    int status;       /* the first that is set stays; NO_STATUS until then */
} roster;

opal_status roster_init(roster *ranks, const run_options *options);
void roster_release(roster *ranks);

int roster_running(const roster *ranks);
void roster_set_status(roster *ranks, int status);

/* Reaps the children that have ended, `first` first if it is not 0. False if none is left. */
bool roster_reap(roster *ranks, pid_t first);

/*
 * Serves the meeting, and decides which rank failed first. Call it after reaping, when the
 * meeting's descriptor is readable, and at `blame_at`.
 */
opal_status roster_update(roster *ranks);

/*
 * Decides at once which rank failed first, because the job is about to be ended for another reason.
 * Later failures result from that, and are not reported.
 */
void roster_close(roster *ranks);

#endif
