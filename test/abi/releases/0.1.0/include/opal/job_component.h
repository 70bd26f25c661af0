/* What a job component provides: a process's place in a job, and the other ranks' addresses.
 *
 * Its query should decline unless its launcher started this process. Nothing may contact that
 * launcher before `enter`, since opal_info runs query and init too. A join calls `enter`, creates
 * the worker and calls `exchange`. Calls on one member never overlap. */
#ifndef OPAL_JOB_COMPONENT_H
#define OPAL_JOB_COMPONENT_H

#include <opal/component.h>
#include <opal/job.h>

OPAL_BEGIN_DECLS

#define OPAL_JOB_ABI OPAL_ABI(1, 0)

enum {
    OPAL_JOB_ONE_HOST = 1 << 0,         /**< the launcher never spans machines */
    OPAL_JOB_LAUNCHER_RECLAIMS = 1 << 1 /**< the launcher calls opal_segment_reclaim() itself */
};

/** This process in one join. The front end allocates it. */
typedef struct opal_member {
    opal_module *module;
    /** True in `leave` in a forked child: free memory, but say nothing to the launcher. */
    bool forked;

    /* The component sets these in `enter`. */
    void *state;
    int rank, size, local_rank;
    unsigned flags;
} opal_member;

typedef struct opal_job_ops {
    /** Learns this process's place. If it fails, `leave` is not called. */
    opal_status (*enter)(opal_member *member);
    /** Publishes the worker's address, and returns once every rank has. It must fail, not wait, if
     *  one never will. `address` is NULL if this rank has no worker, for the reason in
     *  opal_last_error(): the others should then learn of it, and the result is ignored. */
    opal_status (*exchange)(opal_member *member, const void *address, size_t length);
    /** Gives another rank's address, which stays valid until the next call on this member. */
    opal_status (*lookup)(opal_member *member, int rank, const void **address, size_t *length);
    /** Optional. Frees the state, without waiting for other ranks. The worker is gone by now. */
    void (*leave)(opal_member *member);
} opal_job_ops;

OPAL_END_DECLS

#endif
