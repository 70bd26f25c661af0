/*
 * Makes allocations, mappings and new descriptors fail on demand, by interposing on libc's
 * functions. Calls from the test program never fail, nor do those from libltdl, whose release 2.4.7
 * would crash.
 */
#ifndef OPAL_TEST_SCARCITY_H
#define OPAL_TEST_SCARCITY_H

#include <stdbool.h>

typedef struct scarcity {
    long spared;   /* the number of calls that succeed first */
    bool lasting;  /* all later calls fail too */
    bool only_own; /* only calls that libopal and its components make directly count */
} scarcity;

/*
 * Both apply to the calling thread. The second returns the name of the first call that failed, or
 * NULL.
 */
void scarcity_begin(scarcity plan);
const char *scarcity_end(void);

/* How many of the blocks that libopal and its components have allocated are not yet freed. */
int scarcity_blocks_held(void);

#endif
