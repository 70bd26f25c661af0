/** @file
 *  The interface of a job component, which supplies a process's rank and the other ranks'
 *  addresses.
 *
 *  The component's `query` should decline unless its launcher started this process. It must not
 *  contact the launcher before `enter`, because opal_info runs `query` and `init` too. The front
 *  end, which is libopal's side of this interface, joins by calling `enter`, creating the worker
 *  and calling `exchange`. Calls on one member never overlap, except for `abort`. */
#ifndef OPAL_JOB_COMPONENT_H
#define OPAL_JOB_COMPONENT_H

#include <opal/component.h>
#include <opal/job.h>

OPAL_BEGIN_DECLS

/** The version of this interface, for OPAL_COMPONENT(). */
#define OPAL_JOB_ABI OPAL_ABI(1, 1)

/** Flags for opal_member::flags. */
enum {
    OPAL_JOB_ONE_HOST = 1 << 0,         /**< The launcher never spans machines. */
    OPAL_JOB_LAUNCHER_RECLAIMS = 1 << 1 /**< The launcher calls opal_segment_reclaim(). */
};

/** This process's state in one join. The front end allocates it. */
typedef struct opal_member {
    opal_module *module; /**< The component's module. */
    /** True when `leave` runs in a forked child. Free memory then, but do not contact the
     *  launcher. */
    bool forked;

    /* The component sets these in `enter`. `exchange` may still correct `local_rank`. */
    void *state;    /**< For the component's own use. */
    int rank,       /**< This process's rank. */
        size,       /**< The number of ranks. */
        local_rank; /**< This process's rank among the ranks on this machine. */
    unsigned flags; /**< OPAL_JOB_ONE_HOST and OPAL_JOB_LAUNCHER_RECLAIMS, or 0. */
    int local_size; /**< The number of ranks on this machine; 0 means all ranks. */
    /** The worker's name in opal_top, or "". All ranks of this join have the same name, and no
     *  other join has it. Every user of the machine can see it. A space or control character
     *  becomes `_`. */
    char name[OPAL_WORKER_NAME_MAX + 1];
} opal_member;

/** The operations of a job component. */
typedef struct opal_job_ops {
    /** Learns this process's place in the job, and sets opal_member::state and the members after
     *  it. If it fails, `leave` is not called. */
    opal_status (*enter)(opal_member *member);
    /** Publishes the worker's address, and returns once every rank has published its own. If some
     *  rank never will, it must fail instead of waiting. It should wait in opal_workers_wait_fd(),
     *  because another rank may first need this process's other workers.
     *
     *  `address` is NULL if this rank has no worker, for the reason in opal_last_error(). The other
     *  ranks should then be told, and the result is ignored. */
    opal_status (*exchange)(opal_member *member, const void *address, size_t length);
    /** Gets another rank's address, which must stay valid until the next call on this member. It
     *  must not block; see ::opal_lookup_fn. */
    opal_status (*lookup)(opal_member *member, int rank, const void **address, size_t *length);
    /** Frees the state, without waiting for other ranks (optional). The worker has been
     *  destroyed. */
    void (*leave)(opal_member *member);
    /** Tells the launcher, without blocking, that this rank has found `rank` gone (optional). */
    void (*lost)(opal_member *member, int rank);
    /** Makes the launcher terminate the job, and ensures that `reason` is printed (optional). If it
     *  fails, the front end logs the reason. In both cases this process then exits. */
    opal_status (*abort)(opal_member *member, int status, const char *reason);
} opal_job_ops;

OPAL_END_DECLS

#endif
