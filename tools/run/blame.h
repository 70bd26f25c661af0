/*
 * Deciding which rank failed first.
 *
 * A rank's peers learn of its exit before its parent does, so they may fail as a result and be
 * reaped first. A failure is therefore dated to when a peer reported the rank lost, provided that
 * the rank exits within MEETING_LOSS_WINDOW of the report. The verdict waits for running ranks that
 * could still turn out to have failed earlier. Nothing here reads a clock or makes a system call.
 */
#ifndef OPAL_TOOLS_RUN_BLAME_H
#define OPAL_TOOLS_RUN_BLAME_H

#include <stdbool.h>
#include <stdint.h>

/* What is known of one rank. */
typedef struct suspect {
    int64_t lost_at;  /* meeting_lost_at() when it exited, or now if it still runs */
    int64_t ended_at; /* when it was reaped or aborted the job */
    int order;        /* its place among those that have ended, from 1; 0 while it runs */
    bool failed;
    int signal;   /* that killed it, or 0 */
    bool exiting; /* it was already exiting when the first failure was seen */
} suspect;

typedef struct verdict {
    int rank;         /* the first to fail of those that have ended, or -1 */
    int64_t final_at; /* until then, a rank that is still running may take its place */
} verdict;

verdict blame_judge(const suspect *ranks, int size);

#endif
