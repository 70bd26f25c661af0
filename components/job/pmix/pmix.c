/* The component, and the steps of a join. */
#include "components/job/pmix/membership.h"

#define PARAMS(P)                                                                            \
    P(duration, timeout, "10min", 3,                                                         \
      "How long to wait for the other ranks to join, or for an address" OPAL_RANGE("1s", "") \
          OPAL_LIVE)                                                                         \
    P(duration, lookup_timeout, "10s", 5,                                                    \
      "A rank has gone if the launcher does not give its address in this time" OPAL_RANGE(   \
          "1s", "") OPAL_LIVE)                                                               \
    P(bool, keep_session, "true", 5,                                                         \
      "Stay connected to the launcher until exit(), so that the process can join again or "  \
      "start MPI after leaving. Turn it off in a host that ends with _exit() or exec()")
typedef OPAL_CONFIG(PARAMS) config;

static opal_status learn_place(opal_member *member) {
    const membership *joined = member->state;
    pmix_proc_t all = joined->self;
    all.rank = PMIX_RANK_WILDCARD;
    pmix_value_t *size;
    pmix_status_t code = opal__pmix_get(&all, PMIX_JOB_SIZE, PMIX_IMMEDIATE, PMIX_UINT32, &size);
    member->rank = (int)joined->self.rank;
    member->size = code == PMIX_SUCCESS ? (int)size->data.uint32 : 0;
    opal__pmix_release(size);
    if (code != PMIX_SUCCESS)
        return FAIL_PMIX(OPAL_ERR_SYSTEM, code, "the launcher of %s does not tell its size",
                         all.nspace);
    return opal__pmix_find_neighbours(member);
}

static void leave(opal_member *member) {
    const config *settings = opal_config(member->module->component);
    membership *joined = member->state;
    opal__pmix_forget_lookups(joined);
    free(joined->neighbours);
    free(joined);
    if (!member->forked && settings->keep_session)
        PMIx_Finalize(NULL, 0);
    else if (!member->forked)
        opal__pmix_end_session();
}

/* Claims the rank before PMIx_Init(). If a second process opened a session, the launcher would
 * treat the end of that session as the end of the rank. */
static opal_status connect_as_rank(membership *joined) {
    const char *name = getenv("PMIX_NAMESPACE"), *folder = getenv("PMIX_SERVER_TMPDIR");
    opal__append(joined->job, sizeof joined->job, "%s %s", name ? name : "", folder ? folder : "");
    int rank;
    opal_status status;
    if ((status = opal__job_read_number("PMIX_RANK", 0, OPAL_PEER_MAX,
                                        "; a wrapper must pass on the PMIX_ variables", &rank)) ||
        (status = opal__pmix_check_descent(rank)) ||
        (status = opal__job_take_rank(joined->job, rank)))
        return status;
    pmix_status_t code = PMIx_Init(&joined->self, NULL, 0);
    if (code != PMIX_SUCCESS)
        return FAIL_PMIX(OPAL_ERR_SYSTEM, code,
                         "%s is set, but its launcher does not answer; start this process with "
                         "mpirun or srun --mpi=pmix, or unset the PMIX_ variables",
                         "PMIX_NAMESPACE");
    return OPAL_OK;
}

static opal_status enter(opal_member *member) {
    const config *settings = opal_config(member->module->component);
    membership *joined = member->state = calloc(1, sizeof *joined);
    if (!joined)
        return OPAL_FAIL_MEMORY();
    opal_status status = connect_as_rank(joined);
    if (status) {
        free(joined); /* PMIx_Finalize() would crash now */
        return status;
    }
    if ((settings->keep_session && (status = opal__pmix_keep_session())) ||
        (status = learn_place(member))) {
        leave(member);
        return status;
    }
    joined->join = opal__pmix_count_joins(member);
    opal__append(joined->key, sizeof joined->key, "libopal.address.%u", joined->join);
    opal__job_name(member, joined->self.nspace, joined->join);
    return OPAL_OK;
}

static opal_status exchange(opal_member *member, const void *address, size_t length) {
    const config *settings = opal_config(member->module->component);
    membership *joined = member->state;
    if (!address)
        return OPAL_OK; /* the others learn of it when this process ends */

    pmix_value_t bytes = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char *)address, length}};
    pmix_status_t code = opal__pmix_note_join(member);
    if (code == PMIX_SUCCESS)
        code = PMIx_Put(PMIX_GLOBAL, joined->key, &bytes);
    if (code == PMIX_SUCCESS)
        code = PMIx_Commit();
    if (code != PMIX_SUCCESS)
        return FAIL_PMIX(OPAL_ERR_SYSTEM, code, "cannot publish the address of rank %d",
                         member->rank);
    return opal__pmix_await_others(member, settings->timeout);
}

static opal_status lookup(opal_member *member, int rank, const void **address, size_t *length) {
    const config *settings = opal_config(member->module->component);
    int64_t timeout =
        settings->lookup_timeout < settings->timeout ? settings->lookup_timeout : settings->timeout;
    return opal__pmix_look_up(member->state, rank, timeout, address, length);
}

/* Launchers print the reason that PMIx_Abort() takes either not at all or once for each rank. */
static opal_status abort_job(opal_member *member, int status, const char *reason) {
    const membership *joined = member->state;
    opal__job_announce_abort(member, joined->job, status, reason);
    pmix_status_t code = PMIx_Abort(status, NULL, NULL, 0);
    if (code == PMIX_SUCCESS)
        opal__job_await_end();
    else
        opal_log(member->module->component, OPAL_LOG_WARNING,
                 "the launcher is not told of the abort: PMIx says %s", PMIx_Error_string(code));
    return OPAL_OK;
}

static opal_status init(opal_component *self) {
    static const opal_job_ops ops = {
        .enter = enter, .exchange = exchange, .lookup = lookup, .leave = leave, .abort = abort_job};
    opal__launcher_id launcher;
    opal_status status = opal__job_find_launcher(self, &launcher);
    return status ? status : opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(job, pmix, OPAL_JOB_ABI, OPAL_LIBRARY_VERSION, 30,
               OPAL_THREAD_SAFE | OPAL_HIDDEN_THREADS,
               "Ranks that a PMIx launcher started, such as mpirun or srun", PARAMS, .init = init);
