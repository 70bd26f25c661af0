/* job/pmi: ranks that a launcher started with the PMI-1 protocol, as MPICH's mpiexec, Flux and srun
 * --mpi=pmi2 do.
 *
 * A join stores a record, waits in a barrier and then fetches every rank's record. The records
 * cannot be fetched on demand, because the connection takes one request at a time. A lookup would
 * wait behind another join's barrier or interleave with an MPI library's requests, and
 * MPI_Finalize() closes the connection. */
#include "components/job/pmi/connection.h"
#include "opal/util/clock.h"

#include <stdio.h>
#include <unistd.h>

#define PARAMS(P)                                                                           \
    P(duration, timeout, "10min", 3,                                                        \
      "How long to wait for the other ranks to join" OPAL_RANGE("1s", "") OPAL_LIVE)        \
    P(bool, keep_session, "true", 5,                                                        \
      "Stay connected to the launcher until exit(), so that the process can join again or " \
      "start MPI after leaving. Turn it off in a host that ends with _exit() or exec()")
typedef OPAL_CONFIG(PARAMS) config;

/* A record is a byte for its kind, the machine's name with its NUL, and then the address or the
 * reason why the rank cannot join. */
enum {
    JOINED = 'j',
    FAILED = 'f',
    HOST_SIZE = 256,
    RECORD_MOST = 1 + HOST_SIZE + OPAL_ADDRESS_MAX
};

typedef struct membership {
    opal__pmi_session *session;
    opal__pmi_bytes addresses;
    size_t *ends; /* by rank: where its address ends, and the next begins */
} membership;

static void leave(opal_member *member) {
    const config *settings = opal_config(member->module->component);
    membership *joined = member->state;
    opal__pmi_release(settings->keep_session);
    free(joined->addresses.at);
    free(joined->ends);
    free(joined);
}

/* The worker needs the number of ranks on this machine before the records have been exchanged.
 * PMI_process_mapping gives only an estimate: it may be missing, and Slurm's is wrong for an
 * arbitrary distribution. */
static opal_status estimate_place(opal_member *member, opal__pmi_session *session) {
    if (session->rank < 0 || session->rank >= session->size || session->size > OPAL_PEER_MAX + 1)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the PMI launcher makes this process rank %d of %d",
                         session->rank, session->size);
    member->rank = member->local_rank = session->rank;
    member->size = session->size;
    opal__span mapping;
    opal_status status = opal__pmi_get(session, "PMI_process_mapping", &mapping);
    if (!status)
        opal__pmi_place(mapping, member->rank, member->size, &member->local_rank,
                        &member->local_size);
    return status == OPAL_ERR_NOT_FOUND ? OPAL_OK : status;
}

static opal_status enter(opal_member *member) {
    const config *settings = opal_config(member->module->component);
    const opal__launcher_id *launcher = member->module->state;
    membership *joined = member->state = calloc(1, sizeof *joined);
    if (!joined)
        return OPAL_FAIL_MEMORY();
    opal_status status =
        opal__pmi_acquire(*launcher, opal__deadline(settings->timeout), &joined->session);
    if (status)
        free(joined);
    else if ((status = estimate_place(member, joined->session)))
        leave(member);
    else
        opal__job_name(member, joined->session->space, opal__pmi_joins());
    return status;
}

static opal_status publish(opal__pmi_session *session, uint32_t join, char kind, const char *host,
                           opal__span body) {
    size_t head = 1 + strlen(host) + 1;
    char *record = malloc(head + body.length);
    if (!record)
        return OPAL_FAIL_MEMORY();
    snprintf(record, head, "%c%s", kind, host);
    memcpy(record + head, body.at, body.length);
    opal_status status = opal__pmi_store(session, join, (opal__span){record, head + body.length});
    free(record);
    return status;
}

/* Appends a rank's address, and tells whether the rank is on the machine `host`. */
static opal_status gather_one(membership *joined, uint32_t join, int rank, const char *host,
                              bool *here) {
    opal__pmi_bytes *all = &joined->addresses;
    size_t start = all->length;
    opal_status status = opal__pmi_fetch(joined->session, join, rank, RECORD_MOST, all);
    if (status == OPAL_ERR_NOT_FOUND)
        return OPAL_FAIL(status,
                         "rank %d is in another barrier than this join's, such as that of "
                         "MPI_Init(); all ranks must keep to one order",
                         rank);
    if (status)
        return status;
    char *record = all->at + start;
    const char *body = memchr(record, '\0', all->length - start);
    if (!body++ || (*record != JOINED && *record != FAILED))
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the PMI launcher gave a damaged record of rank %d",
                         rank);
    size_t length = (size_t)(all->at + all->length - body);
    if (*record == FAILED)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "cannot join the job: rank %d could not join: %.*s",
                         rank, (int)length, body);
    *here = strcmp(record + 1, host) == 0;
    memmove(record, body, length);
    joined->ends[rank] = all->length = start + length;
    return OPAL_OK;
}

static opal_status gather(opal_member *member, uint32_t join, const char *host) {
    membership *joined = member->state;
    if (!(joined->ends = calloc((size_t)member->size, sizeof *joined->ends)))
        return OPAL_FAIL_MEMORY();
    member->local_rank = 0;
    for (int rank = 0; rank < member->size; rank++) {
        bool here = false;
        opal_status status = gather_one(joined, join, rank, host, &here);
        if (status)
            return status;
        member->local_rank += here && rank < member->rank;
    }
    return OPAL_OK;
}

static opal_status await_others(const opal_member *member, opal__pmi_session *session) {
    opal_status status = opal__pmi_barrier_in(session);
    if (!status && opal__time_left(session->deadline) > OPAL_JOB_PATIENCE &&
        opal_workers_wait_fd(session->fd, OPAL_JOB_PATIENCE) == OPAL_ERR_TIMEOUT)
        opal__job_warn_of_wait(member);
    return status ? status : opal__pmi_barrier_out(session);
}

static opal_status exchange(opal_member *member, const void *address, size_t length) {
    uint32_t join = opal__pmi_next_join();
    opal__pmi_session *session = ((membership *)member->state)->session;
    char host[HOST_SIZE] = "", cause[OPAL_LINE_MAX];
    gethostname(host, sizeof host - 1);
    snprintf(cause, sizeof cause, "%s", opal_last_error());
    opal__span body = address ? (opal__span){address, length} : opal__span_of(cause);
    opal_status status;
    if ((status = publish(session, join, address ? JOINED : FAILED, host, body)) ||
        (status = await_others(member, session)))
        return status;
    return gather(member, join, host);
}

static opal_status lookup(opal_member *member, int rank, const void **address, size_t *length) {
    const membership *joined = member->state;
    size_t start = rank > 0 ? joined->ends[rank - 1] : 0;
    *address = joined->addresses.at + start;
    *length = joined->ends[rank] - start;
    return OPAL_OK;
}

static opal_status abort_job(opal_member *member, int status, const char *reason) {
    const opal__pmi_session *session = ((const membership *)member->state)->session;
    opal_status result = opal__pmi_check_socket();
    if (result)
        return result;
    opal__job_announce_abort(member, session->space, status, reason);
    if (opal__pmi_abort(session, status) == OPAL_OK)
        opal__job_await_end();
    else
        opal_log(member->module->component, OPAL_LOG_WARNING,
                 "the launcher is not told of the abort: %s", opal_last_error());
    return OPAL_OK;
}

static opal_status init(opal_component *self) {
    static const opal_job_ops ops = {
        .enter = enter, .exchange = exchange, .lookup = lookup, .leave = leave, .abort = abort_job};
    opal__launcher_id *launcher = self->state = malloc(sizeof *launcher);
    opal_status status = launcher ? opal__job_find_launcher(self, launcher) : OPAL_FAIL_MEMORY();
    return status ? status : opal_module_add(self, NULL, &ops, sizeof ops, launcher);
}

static void close_component(opal_component *self) {
    free(self->state);
}

OPAL_COMPONENT(job, pmi, OPAL_JOB_ABI, OPAL_LIBRARY_VERSION, 40, OPAL_THREAD_SAFE,
               "Ranks that a PMI launcher started, such as MPICH's mpiexec or Flux", PARAMS,
               .init = init, .close = close_component);
