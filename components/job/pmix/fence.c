/* Waiting for the other ranks to join. */
#include "components/job/pmix/membership.h"

#include "opal/util/clock.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The launcher may answer after we have given up, so the last of the two holders frees it. */
typedef struct fence {
    int done; /* an eventfd */
    atomic_int code, holders;
} fence;

static void fence_drop(fence *waiting) {
    if (atomic_fetch_sub(&waiting->holders, 1) == 1) {
        close(waiting->done);
        free(waiting);
    }
}

static void fence_done(pmix_status_t code, void *arg) {
    fence *waiting = arg;
    waiting->code = code;
    eventfd_write(waiting->done, 1);
    fence_drop(waiting);
}

static bool has_ended(const pmix_proc_info_t *process) {
    /* Open MPI 4 gives no state for a rank that has exited. */
    if (process->state == PMIX_PROC_STATE_UNDEF)
        return process->pid > 0 && kill(process->pid, 0) != 0 && errno == ESRCH;
    return process->state > PMIX_PROC_STATE_UNTERMINATED;
}

static int first_ended(const pmix_data_array_t *table) {
    for (size_t i = 0; i < table->size; i++) {
        const pmix_proc_info_t *process = NULL;
        if (table->type == PMIX_PROC_INFO) {
            process = (const pmix_proc_info_t *)table->array + i;
        } else if (table->type == PMIX_INFO) {
            const pmix_value_t *value = &((const pmix_info_t *)table->array)[i].value;
            process = value->type == PMIX_PROC_INFO ? value->data.pinfo : NULL;
        }
        if (process && has_ended(process))
            return (int)process->proc.rank;
    }
    return -1;
}

/* A rank of this machine that has ended, or -1. A launcher ends the job when a rank fails, but
 * lets a fence wait for ever for one that exited with status 0. */
static int find_ended_rank(membership *joined) {
    char key[] = PMIX_QUERY_LOCAL_PROC_TABLE, *keys[] = {key, NULL};
    pmix_info_t job = {.key = PMIX_NSPACE,
                       .value = {.type = PMIX_STRING, .data.string = joined->self.nspace}};
    pmix_query_t query = {.keys = keys, .qualifiers = &job, .nqual = 1};
    pmix_info_t *answers = NULL;
    size_t count = 0;
    if (PMIx_Query_info(&query, 1, &answers, &count) != PMIX_SUCCESS || count == 0)
        return -1;
    const pmix_value_t *table = &answers[0].value;
    int rank = table->type == PMIX_DATA_ARRAY ? first_ended(table->data.darray) : -1;
    PMIX_INFO_FREE(answers, count);
    return rank;
}

static opal_status watch_fence(const opal_member *member, const fence *waiting, int64_t deadline) {
    /* A rank may also end just after the fence, so it gets one more pause to complete. */
    int ended = -1;
    for (int64_t pause = OPAL_MILLISECONDS(250), waited = 0;;) {
        int64_t left = opal__time_left(deadline);
        opal_status status = opal_workers_await_fd(waiting->done, pause < left ? pause : left);
        if (status != OPAL_ERR_TIMEOUT)
            return status;
        if (ended >= 0)
            return OPAL_FAIL(OPAL_ERR_PEER_GONE,
                             "cannot join the job: rank %d ended before it joined", ended);
        if (pause >= left)
            return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                             "not all ranks joined within job_pmix_timeout; every rank must call "
                             "opal_job_join(), and slow ones need a longer time");
        if (waited < OPAL_JOB_PATIENCE && (waited += pause) >= OPAL_JOB_PATIENCE)
            opal__job_warn_of_wait(member);
        ended = find_ended_rank(member->state);
        if (ended < 0 && pause < OPAL_MILLISECONDS(8000))
            pause *= 2;
    }
}

/* A fence among `count` neighbours, or with 0 one of the whole job that collects the addresses.
 * Slurm's does not wait for the other machines unless it collects. */
static opal_status fence_once(const opal_member *member, size_t count, int64_t deadline,
                              pmix_status_t *code) {
    const membership *joined = member->state;
    fence *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return OPAL_FAIL_MEMORY();
    *waiting = (fence){.done = eventfd(0, EFD_CLOEXEC), .holders = 2};
    if (waiting->done < 0) {
        opal_status status = OPAL_FAIL_ERRNO("cannot wait for the other ranks");
        free(waiting);
        return status;
    }
    pmix_info_t collect = opal__pmix_flag(PMIX_COLLECT_DATA);
    *code = count ? PMIx_Fence_nb(joined->neighbours, count, NULL, 0, fence_done, waiting)
                  : PMIx_Fence_nb(NULL, 0, &collect, 1, fence_done, waiting);
    opal_status status = OPAL_OK;
    if (*code == PMIX_SUCCESS) {
        status = watch_fence(member, waiting, deadline);
        *code = waiting->code;
    } else {
        waiting->holders = 1; /* no call back follows */
    }
    fence_drop(waiting);
    return status;
}

static opal_status fence_until_whole(const opal_member *member, size_t count, int64_t deadline) {
    const membership *joined = member->state;
    pmix_status_t code = PMIX_SUCCESS;
    opal_status status;
    do
        status = fence_once(member, count, deadline, &code);
    while (status == OPAL_OK && code == PMIX_ERR_PARTIAL_SUCCESS && opal__now() < deadline);
    if (status == OPAL_OK && code != PMIX_SUCCESS && code != PMIX_OPERATION_SUCCEEDED)
        return FAIL_PMIX(OPAL_ERR_PEER_GONE, code, "not all ranks of %s joined",
                         joined->self.nspace);
    return status;
}

/* A rank whose session ends, as its former program exits or in MPI_Finalize(), is left out of the
 * fence that its neighbours are in. Within a machine that fence can be repeated, but one that has
 * reached the others is beyond repair. So each machine's ranks meet first. */
opal_status opal__pmix_await_others(const opal_member *member, int64_t timeout) {
    int64_t deadline = opal__deadline(timeout);
    opal_status status = OPAL_OK;
    if (member->local_size > 1 && member->local_size < member->size)
        status = fence_until_whole(member, (size_t)member->local_size, deadline);
    return status ? status : fence_until_whole(member, 0, deadline);
}
