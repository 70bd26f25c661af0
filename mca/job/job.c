/* The job front end: ties a worker to the component that knows this process's launcher. */
#include "opal/protocol/launchers.h"
#include "opal/util/clock.h"
#include "opal/util/fast.h"
#include "opal/util/os.h"
#include "opal/util/text.h"

#include <opal/job_component.h>
#include <opal/segment.h>

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNTERS(C)                                                                   \
    C(events, joins, "Joins that succeeded")                                          \
    C(events, join_failures, "Joins that failed")                                     \
    C(time, join_time, "Time spent in joins, most of it waiting for the other ranks") \
    C(events, lookups, "Addresses of other ranks that the launcher gave")             \
    C(events, lookup_failures, "Addresses that it could not give")                    \
    C(events, ranks_lost, "Ranks that a job's worker found gone")
typedef OPAL_COUNTER_SET(COUNTERS) counters;

OPAL_FRAMEWORK(
    job, OPAL_JOB_ABI, opal_job_ops, OPAL_BEST_THAT_WORKS,
    "Rank, size and address exchange under a launcher" OPAL_NO_INSTANCES OPAL_COUNTERS(COUNTERS),
    OPAL_NO_PARAMS, .open = NULL);

struct opal_job {
    opal_member member;
    opal_context *context;
    counters *counted;
    const opal_job_ops *ops; /* NULL until `enter` has succeeded */
    opal_worker *worker;
    long process;
};

/* The process and thread that are in opal_job_abort(). Notifying the launcher can take seconds,
 * during which no other thread may free the job or exit with a different status. */
static _Atomic long aborting_process;
static _Atomic uintptr_t aborting_thread;

static void yield_to_abort(void) {
    while (aborting_process == opal__os_process_id() && aborting_thread != opal__thread())
        sleep(1);
}

static opal_status enter(opal_job *job, opal_framework *framework) {
    opal_member *member = &job->member;
    opal_status status = opal_framework_select(framework, NULL, &member->module);
    if (status != OPAL_OK)
        return status;

    const char *name = member->module->name;
    const opal_job_ops *ops = member->module->ops;
    if (!ops->enter || !ops->exchange || !ops->lookup)
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "job/%s lacks one of enter, exchange and lookup; exclude it with job=^%s",
                         name, name);
    status = ops->enter(member);
    if (status != OPAL_OK)
        return status;
    job->ops = ops;
    if (member->local_rank < 0 || member->local_rank > member->rank ||
        member->rank >= member->size || member->size > OPAL_PEER_MAX + 1)
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "job/%s makes this process rank %d of %d, and %d on its machine, which "
                         "cannot be; check the launcher",
                         name, member->rank, member->size, member->local_rank);
    return OPAL_OK;
}

/* Removes the segments that killed jobs left behind, before this job needs the space. A failure is
 * only logged. */
static void reclaim(const opal_job *job) {
    const opal_member *member = &job->member;
    if (member->local_rank == 0 && !(member->flags & OPAL_JOB_LAUNCHER_RECLAIMS) &&
        opal_segment_reclaim(job->context, NULL) != OPAL_OK)
        opal_log(member->module->component, OPAL_LOG_INFO, "no segment was reclaimed: %s",
                 opal_last_error());
}

static opal_status lookup(void *arg, int peer, const void **address, size_t *length) {
    opal_job *job = arg;
    opal_status status = job->ops->lookup(&job->member, peer, address, length);
    if (status != OPAL_PENDING)
        opal_count(status == OPAL_OK ? &job->counted->lookups : &job->counted->lookup_failures, 1);
    return status;
}

static void lost(void *arg, int peer) {
    opal_job *job = arg;
    if (peer >= job->member.size)
        return;
    opal_count(&job->counted->ranks_lost, 1);
    if (job->ops->lost)
        job->ops->lost(&job->member, peer);
}

/* Truncates and sanitises the job's name, so that an unusual name from the launcher does not fail
 * the join. */
static const char *worker_name(opal_member *member) {
    member->name[OPAL_WORKER_NAME_MAX] = '\0';
    for (char *at = member->name; *at; at++)
        if ((unsigned char)*at <= ' ' || *at == 0x7f)
            *at = '_';
    return *member->name ? member->name : NULL;
}

static opal_status create_worker(opal_job *job, unsigned flags) {
    opal_worker_options options = {
        .size = sizeof options,
        .flags = flags | (job->member.flags & OPAL_JOB_ONE_HOST ? OPAL_WORKER_ONE_HOST : 0),
        .id = job->member.rank,
        .peers = job->member.size,
        .lookup = lookup,
        .lost = lost,
        .lookup_arg = job,
        .local_ranks = job->member.local_size ? job->member.local_size : job->member.size,
        .name = worker_name(&job->member)};
    return opal_worker_create(job->context, &options, &job->worker);
}

/* Frees a job in any state, preserving the error message for `status` across the teardown. */
static opal_status finish(opal_job *job, opal_status status, bool tell_others) {
    char cause[OPAL_LINE_MAX];
    snprintf(cause, sizeof cause, "%s", opal_last_error());
    if (tell_others)
        job->ops->exchange(&job->member, NULL, 0);
    opal_worker_destroy(job->worker);
    job->member.forked = job->process != opal__os_process_id();
    if (job->ops && job->ops->leave)
        job->ops->leave(&job->member);
    opal_context_destroy(job->context);
    free(job);
    return status == OPAL_OK ? OPAL_OK : OPAL_FAIL(status, "%s", cause);
}

static opal_status join(opal_framework *framework, unsigned flags, opal_job **job) {
    opal_job *joining = calloc(1, sizeof *joining);
    if (!joining)
        return OPAL_FAIL_MEMORY();
    joining->context = opal_context_retain(framework->base.context);
    joining->counted = framework->base.counters;
    joining->process = opal__os_process_id();

    opal_status status = enter(joining, framework);
    if (status != OPAL_OK)
        return finish(joining, status, false);
    reclaim(joining);
    status = create_worker(joining, flags);
    if (status != OPAL_OK)
        return finish(joining, status, true);

    size_t length = 0;
    const void *address = opal_worker_address(joining->worker, &length);
    status = joining->ops->exchange(&joining->member, address, length);
    if (status != OPAL_OK)
        return finish(joining, status, false);
    *job = joining;
    return OPAL_OK;
}

opal_status opal_job_join(opal_context *context, unsigned flags, opal_job **job) {
    if (job)
        *job = NULL;
    if (!context || !job)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "opal_job_join needs a context and a place for the job");
    if (flags & ~(unsigned)OPAL_WORKER_THREAD_SAFE)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "opal_job_join got the flags %#x; pass 0 or OPAL_WORKER_THREAD_SAFE",
                         flags);
    opal_framework *framework;
    opal_status status = opal_framework_open(context, "job", &framework);
    if (status != OPAL_OK)
        return status;

    counters *counted = framework->base.counters;
    int64_t start = opal__now();
    status = join(framework, flags, job);
    opal_count(&counted->join_time, opal__now() - start);
    opal_count(status == OPAL_OK ? &counted->joins : &counted->join_failures, 1);
    return status;
}

opal_status opal_job_leave(opal_job *job) {
    if (!job)
        return OPAL_OK;
    yield_to_abort();
    opal_status status = opal_worker_destroy(job->worker);
    job->worker = NULL;
    return finish(job, status, false);
}

/* With no job there is no context to log through. */
static void log_abort(const opal_job *job, int status, const char *reason) {
    if (job)
        opal_log(job->member.module->component, OPAL_LOG_ERROR,
                 OPAL_ABORT_LINE(job->member.rank, status, reason));
    else
        fprintf(stderr, "libopal: error: aborted with status %d%s%s\n", status, *reason ? ": " : "",
                reason);
}

OPAL_PRINTF(2, 3) static void format_line(char line[OPAL_LINE_MAX], const char *format, ...) {
    OPAL_FORMAT_LINE(line, format);
}

void opal_job_abort(opal_job *job, int status, const char *reason) {
    char line[OPAL_LINE_MAX];
    format_line(line, "%s", reason ? reason : "");
    long process = opal__os_process_id();
    if (atomic_exchange(&aborting_process, process) != process)
        aborting_thread = opal__thread();
    yield_to_abort();
    atexit(yield_to_abort);

    status = status >= 0 && status <= UINT8_MAX ? status : UINT8_MAX;
    opal__os_last_flush(stdout);
    opal__os_last_flush(stderr);
    if (!job || job->process != process || !job->ops->abort) {
        log_abort(job, status, line);
    } else if (job->ops->abort(&job->member, status, line) != OPAL_OK) {
        opal_log(job->member.module->component, OPAL_LOG_WARNING,
                 "the launcher is not told of the abort: %s", opal_last_error());
        log_abort(job, status, line);
    }
    opal__os_last_flush(stderr);
    _exit(status);
}

int opal_job_rank(const opal_job *job) {
    return job ? job->member.rank : -1;
}

int opal_job_size(const opal_job *job) {
    return job ? job->member.size : -1;
}

int opal_job_local_rank(const opal_job *job) {
    return job ? job->member.local_rank : -1;
}

opal_worker *opal_job_worker(const opal_job *job) {
    return job ? job->worker : NULL;
}
