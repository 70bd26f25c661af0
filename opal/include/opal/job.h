/* Jobs: processes that a launcher started together, with a worker each. */
#ifndef OPAL_JOB_H
#define OPAL_JOB_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

typedef struct opal_job opal_job;

/** Joins the job that this process was started in: that of the innermost launcher, or a job of one.
 *  `flags` is 0 or OPAL_WORKER_THREAD_SAFE. It returns when every rank has joined. If one ends
 *  before it has, the join fails: at once where the launcher tells, and else after a time-out.
 *  Meanwhile it moves the messages of the process's other workers, as opal_workers_wait_fd() does.
 *  The caller owns the job, which keeps the context alive.
 *
 *  A process may join many times, in turn or side by side, and gets a new worker each time. The
 *  n-th joins of all ranks belong together, so one thread of a process joins at a time. A join by
 *  a process that it starts is OPAL_ERR_STATE. */
OPAL_API opal_status opal_job_join(opal_context *context, unsigned flags, opal_job **job);

/** Destroys the job's worker, leaves the job and frees it, without waiting for the other ranks.
 *  Returns what opal_worker_destroy() does. In a forked child it leaves the parent's job alone.
 *  Accepts NULL. */
OPAL_API opal_status opal_job_leave(opal_job *job);

/** Ends every rank of the job, prints `reason`, and has the launcher exit with `status`: 0 to 255,
 *  and any other counts as 255. It flushes stdout and stderr, and runs no exit handlers. Any thread
 *  may call it; another that then leaves a job or exits waits for the end. `reason` may be NULL.
 *  With a NULL job, or in a forked child, it ends only this process. */
OPAL_API void opal_job_abort(opal_job *job, int status, const char *reason)
    __attribute__((noreturn));

/** This process's rank, the number of ranks, and its rank among those on this machine; -1 for a
 *  NULL job. Any thread may ask. */
OPAL_API int opal_job_rank(const opal_job *job);
OPAL_API int opal_job_size(const opal_job *job);
OPAL_API int opal_job_local_rank(const opal_job *job);

/** The worker whose peer ids are the ranks. The job owns it. Any thread may ask. */
OPAL_API opal_worker *opal_job_worker(const opal_job *job);

OPAL_END_DECLS

#endif
