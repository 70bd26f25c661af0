/* Collective calls whose results are checked, for the scenarios of groups. */
#ifndef OPAL_TEST_GROUPS_H
#define OPAL_TEST_GROUPS_H

#include "test/support/ranks/parcel.h"

#include <opal/group.h>

typedef enum collective { BARRIER, BROADCAST, ALLGATHER, ALLREDUCE, COLLECTIVES } collective;

/* It takes the long algorithm of each call, and passes every transport's eager limit. */
enum { LONG_DATA = 300007 };

#define SUM_OF(element) ((opal_reduction){.op = OPAL_REDUCE_SUM, .type = element})

opal_group *job_group(void);

/*
 * A trial is a collective call with its own buffers. Its data, its root and whether it is in place
 * are derived from `key`. The allreduce uses a non-commutative function on elements of 3 bytes.
 */
typedef struct trial {
    opal_request request;
    collective kind;
    int rank, size;
    size_t length;
    uint64_t key;
    parcel *own, *result;
} trial;

/* Starts the call in the trial's request. */
trial *trial_start(opal_group *group, collective kind, size_t length, uint64_t key);

/* Waits, checks the result unless the call has failed, and frees the trial. */
opal_status trial_end(trial *started);

/* Both, with a blocking call. */
opal_status trial_run(opal_group *group, collective kind, size_t length, uint64_t key);

/* Each kind of call must work, with short data and with long. */
void check_group_works(opal_group *group, uint64_t key);

#endif
