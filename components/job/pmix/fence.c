/* Waiting for the other ranks to join. */
#include "components/job/pmix/membership.h"

#include "opal/util/clock.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Reference-counted by the waiter and the callback, because the launcher may answer after the wait
 * is abandoned. */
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

/* Waits for the fence, checking now and then whether a local rank has exited. A launcher kills the
 * job when a rank fails, but lets a fence wait for ever for a rank that exited with status 0. */
static opal_status watch_fence(const opal_member *member, const fence *waiting, int64_t deadline,
                               opal__pmix_survey **survey) {
    int64_t warn_at = opal__deadline(OPAL_JOB_PATIENCE);
    for (int64_t pause = OPAL_MILLISECONDS(250);;) {
        int64_t left = opal__time_left(deadline);
        opal_status status = opal_workers_wait_fd(waiting->done, pause < left ? pause : left);
        if (status != OPAL_ERR_TIMEOUT)
            return status;
        /* A rank may also exit just after the fence. The answer is from the previous check, so the
         * fence has since had a whole pause in which to complete. */
        int ended = opal__pmix_survey_ended(member->state, survey);
        if (ended >= 0)
            return OPAL_FAIL(OPAL_ERR_PEER_GONE,
                             "cannot join the job: rank %d ended before it joined", ended);
        if (pause >= left)
            return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                             "not all ranks joined within job_pmix_timeout; every rank must call "
                             "opal_job_join(), and slow ones need a longer time");
        if (opal__now() >= warn_at) {
            opal__job_warn_of_wait(member);
            warn_at = INT64_MAX;
        }
        if (pause < OPAL_MILLISECONDS(8000))
            pause *= 2;
    }
}

/* Runs a fence among the `count` ranks on this machine or, if `count` is 0, a fence of the whole
 * job that collects the addresses. Slurm's fence does not wait for other machines unless it
 * collects data. */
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
        opal__pmix_survey *survey = NULL;
        status = watch_fence(member, waiting, deadline, &survey);
        opal__pmix_survey_drop(survey);
        *code = waiting->code;
    } else {
        waiting->holders = 1; /* the callback will not run */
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

/* When a rank's session ends, because its previous program exits or calls MPI_Finalize(), the
 * launcher leaves it out of the fence that the machine's other ranks are in. A fence within one
 * machine can be repeated, but one that has reached other machines cannot. So each machine's ranks
 * first fence among themselves. */
opal_status opal__pmix_await_others(const opal_member *member, int64_t timeout) {
    int64_t deadline = opal__deadline(timeout);
    opal_status status = OPAL_OK;
    if (member->local_size > 1 && member->local_size < member->size)
        status = fence_until_whole(member, (size_t)member->local_size, deadline);
    return status ? status : fence_until_whole(member, 0, deadline);
}
