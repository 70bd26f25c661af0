/** @file
 *  Jobs: processes that a launcher started together, each with a rank and a worker. */
#ifndef OPAL_JOB_H
#define OPAL_JOB_H

#include <opal/worker.h>

OPAL_BEGIN_DECLS

/** This process's membership of a job. */
typedef struct opal_job opal_job;

/** Joins the job in which this process was started. That is the innermost launcher's job or, with
 *  no launcher, a job of one process. `flags` is 0 or OPAL_WORKER_THREAD_SAFE. The caller frees the
 *  job with opal_job_leave(); until then it keeps the context alive.
 *
 *  The call returns when every rank has joined. If a rank exits before joining, the call fails:
 *  immediately if the launcher reports the exit, and otherwise after a timeout. While it waits, the
 *  call makes progress on the process's other workers, as opal_workers_wait_fd() does.
 *
 *  A process may join many times, and gets a new worker each time; the jobs may overlap. The n-th
 *  joins of all ranks belong together, so only one thread of a process may join at a time. In a
 *  process that a joined rank has started, the call fails with OPAL_ERR_STATE. */
OPAL_API opal_status opal_job_join(opal_context *context, unsigned flags, opal_job **job);

/** Destroys the job's worker, leaves the job and frees it, without waiting for the other ranks.
 *  Returns the result of opal_worker_destroy(). In a forked child the call does not affect the
 *  parent's job. Accepts NULL. */
OPAL_API opal_status opal_job_leave(opal_job *job);

/** Terminates every rank of the job, prints `reason`, and makes the launcher exit with `status`. A
 *  status outside 0 to 255 becomes 255, and `reason` may be NULL. The call flushes stdout and
 *  stderr, runs no exit handlers, and does not return. With a NULL job, or in a forked child, it
 *  terminates only this process.
 *
 *  Any thread may call this. Another thread that then leaves a job or exits blocks until the
 *  process ends. */
OPAL_API void opal_job_abort(opal_job *job, int status, const char *reason)
    __attribute__((noreturn));

/** Returns this process's rank, or -1 for a NULL job. Any thread may call this. */
OPAL_API int opal_job_rank(const opal_job *job);

/** Returns the number of ranks, or -1 for a NULL job. Any thread may call this. */
OPAL_API int opal_job_size(const opal_job *job);

/** Returns this process's rank among the ranks on this machine, or -1 for a NULL job. Any thread
 *  may call this. */
OPAL_API int opal_job_local_rank(const opal_job *job);

/** Returns the job's worker, whose peer ids are the ranks. The job owns the worker. Any thread may
 *  call this. */
OPAL_API opal_worker *opal_job_worker(const opal_job *job);

OPAL_END_DECLS

#endif
