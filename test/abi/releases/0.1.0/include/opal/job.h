/* Jobs: processes that a launcher started together, with a worker each. */
#ifndef OPAL_JOB_H
#define OPAL_JOB_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

typedef struct opal_job opal_job;

/** Joins the job that this process was started in: under opal_run, under a PMIx launcher, or alone.
 *  `flags` is 0 or OPAL_WORKER_THREAD_SAFE. It returns when every rank has joined, and fails if one
 *  ends before it has. The caller owns the job, which keeps the context alive.
 *
 *  A process may join many times, in turn or side by side, and gets a new worker each time. The
 *  n-th joins of all ranks belong together, so one thread of a process joins at a time. */
OPAL_API opal_status opal_job_join(opal_context *context, unsigned flags, opal_job **job);

/** Destroys the job's worker, leaves the job and frees it, without waiting for the other ranks.
 *  Returns what opal_worker_destroy() does. In a forked child it leaves the parent's job alone.
 *  Accepts NULL. */
OPAL_API opal_status opal_job_leave(opal_job *job);

/** This process's rank, the number of ranks, and its rank among those on this machine; -1 for a
 *  NULL job. Any thread may ask. */
OPAL_API int opal_job_rank(const opal_job *job);
OPAL_API int opal_job_size(const opal_job *job);
OPAL_API int opal_job_local_rank(const opal_job *job);

/** The worker whose peer ids are the ranks. The job owns it. Any thread may ask. */
OPAL_API opal_worker *opal_job_worker(const opal_job *job);

OPAL_END_DECLS

#endif
