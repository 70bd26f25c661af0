/* Which rank failed first.
 *
 * A rank's peers learn of its end before its parent does, and may fail of it and be reaped first.
 * So a failure dates from when a peer reported the rank lost, if the rank then ends within
 * MEETING_LOSS_WINDOW, and the verdict waits for ranks that could still turn out to be earlier.
 *
 * Nothing here reads a clock or asks the system. */
#ifndef OPAL_TOOLS_RUN_BLAME_H
#define OPAL_TOOLS_RUN_BLAME_H

#include <stdbool.h>
#include <stdint.h>

/* What is known of one rank. */
typedef struct suspect {
    int64_t lost_at;  /* meeting_lost_at(), as of its end or else of now */
    int64_t ended_at; /* when it was reaped or aborted the job */
    int order;        /* its place among those that have ended, from 1; 0 while it runs */
    bool failed;
    int signal;   /* that killed it, or 0 */
    bool exiting; /* it had begun to end when the first failure was seen */
} suspect;

typedef struct verdict {
    int rank;         /* the first to fail of those that have ended, or -1 */
    int64_t final_at; /* until then, a rank that is still running may take its place */
} verdict;

verdict blame_judge(const suspect *ranks, int size);

#endif
