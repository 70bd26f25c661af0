/*
 * Explains why the workers of a survey (see survey.h) are waiting, in a few sentences for each job.
 * This takes time nearly linear in the size of the replies, and makes no system calls but to
 * allocate.
 */
#ifndef OPAL_TOOLS_COMMON_DIAGNOSIS_H
#define OPAL_TOOLS_COMMON_DIAGNOSIS_H

#include "tools/common/waits.h"

enum { FINDING_DETAILS_MOST = 7 };

typedef struct finding {
    struct finding *next;
    /* "deadlock", "probable-deadlock", "mismatch", "no-handler", "collective" or "waiting" */
    const char *kind;
    const char *text;
    const char *details[FINDING_DETAILS_MOST];
    size_t detail_count;
    /* The workers concerned: those in a cycle, those with unmatched messages, or those awaited. */
    const wait_node **workers;
    size_t worker_count;
} finding;

typedef struct diagnosis {
    wait_graph graph;
    finding **findings;     /* a list for each of the graph's jobs, most serious first */
    const char **summaries; /* for each job, what its workers are doing */
} diagnosis;

/* Fills a diagnosis, which points into the survey. It must be released whatever the status. */
opal_status diagnosis_make(const survey *all, diagnosis *made);
void diagnosis_release(diagnosis *made);

#endif
