/* job/pmix: ranks that a PMIx launcher started, such as mpirun or srun.
 *
 * The fence of a join collects no data. An address is fetched when it is first needed, so a join
 * costs a rank the same in a job of any size.
 *
 * A process has one PMIx session, which libpmix counts the users of and which an MPI library may
 * share. A launcher takes the end of that session for the end of the rank, and fails the fences
 * that others are in. So it is kept until the process exits, and the state that goes with it is
 * the process's and not a context's. */
#include "opal/util/clock.h"
#include "opal/util/text.h"

#include <opal/job_component.h>

#include <dlfcn.h>
#include <pmix.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define PARAMS(P)                                                                             \
    P(duration, timeout, "10min", 3,                                                          \
      "How long to wait for the other ranks to join, or for an address" OPAL_RANGE("1s", "")) \
    P(bool, keep_session, "true", 5,                                                          \
      "Stay connected to the launcher until exit(), so that the process can join again or "   \
      "start MPI after leaving. Turn it off in a host that ends with _exit() or exec()")
typedef OPAL_CONFIG(PARAMS) config;

/* Private to the process, and shared by all the copies of libopal in it. */
#define JOINS_KEY "libopal.joins"

typedef struct membership {
    pmix_proc_t self;
    uint32_t join; /* how many this process has made before */
    pmix_value_t *fetched;
} membership;

#define FAIL_PMIX(status, code, format, ...) \
    OPAL_FAIL(status, format ": PMIx says %s", __VA_ARGS__, PMIx_Error_string(code))

/* ---- The session ---- */

static _Atomic pid_t session_owner;

static void end_session(void) {
    if (session_owner == getpid())
        PMIx_Finalize(NULL, 0);
}

static opal_status keep_session(void) {
    pid_t nobody = 0;
    if (!atomic_compare_exchange_strong(&session_owner, &nobody, getpid()))
        return OPAL_OK;
    if (atexit(end_session) == 0 && PMIx_Init(NULL, NULL, 0) == PMIX_SUCCESS)
        return OPAL_OK;
    session_owner = 0;
    return OPAL_FAIL(OPAL_ERR_SYSTEM, "cannot keep the PMIx session until the process exits");
}

/* libpmix's thread and exit() call into this file after its context has gone. A file that cannot
 * be found by its name is the program itself, which stays anyway. */
static void stay_loaded(void) {
    Dl_info file;
    void *handle = dladdr(&session_owner, &file)
                       ? dlopen(file.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE)
                       : NULL;
    if (handle)
        dlclose(handle);
}

/* ---- Values ---- */

static void release(pmix_value_t *value) {
    if (value)
        PMIX_VALUE_RELEASE(value);
}

/* Gets a value of one type, which is then the caller's to release. `how` says how far to look. */
static pmix_status_t get(const pmix_proc_t *owner, const char *key, const pmix_info_t *how,
                         pmix_data_type_t type, pmix_value_t **value) {
    *value = NULL;
    pmix_status_t code = PMIx_Get(owner, key, how, 1, value);
    return code == PMIX_SUCCESS && (*value)->type != type ? PMIX_ERR_TYPE_MISMATCH : code;
}

static void address_key(const membership *joined, pmix_key_t key) {
    snprintf(key, sizeof(pmix_key_t), "libopal.address.%u", joined->join);
}

/* ---- Waiting for the others ---- */

/* The launcher may answer after we have given up, so the last of the two holders frees it. */
typedef struct fence {
    sem_t done;
    atomic_int code, holders;
} fence;

static void fence_drop(fence *waiting) {
    if (atomic_fetch_sub(&waiting->holders, 1) == 1) {
        sem_destroy(&waiting->done);
        free(waiting);
    }
}

static void fence_done(pmix_status_t code, void *arg) {
    fence *waiting = arg;
    waiting->code = code;
    sem_post(&waiting->done);
    fence_drop(waiting);
}

static bool fence_wait(fence *waiting, int64_t deadline) {
    struct timespec until = {deadline / 1000000000, deadline % 1000000000};
    return TEMP_FAILURE_RETRY(sem_clockwait(&waiting->done, CLOCK_MONOTONIC, &until)) == 0;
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

static opal_status watch_fence(membership *joined, fence *waiting, int64_t deadline) {
    /* A rank may also end just after the fence, so it gets one more pause to complete. */
    int ended = -1;
    for (int64_t pause = OPAL_MILLISECONDS(250);;) {
        int64_t next = opal__deadline(pause);
        if (fence_wait(waiting, next < deadline ? next : deadline))
            return OPAL_OK;
        if (ended >= 0)
            return OPAL_FAIL(OPAL_ERR_PEER_GONE,
                             "cannot join the job: rank %d ended before it joined", ended);
        if (next >= deadline)
            return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                             "not all ranks joined within job_pmix_timeout; every rank must call "
                             "opal_job_join(), and slow ones need a longer time");
        ended = find_ended_rank(joined);
        if (ended < 0 && pause < OPAL_MILLISECONDS(8000))
            pause *= 2;
    }
}

static opal_status fence_once(membership *joined, int64_t deadline, pmix_status_t *code) {
    fence *waiting = calloc(1, sizeof *waiting);
    if (!waiting)
        return OPAL_FAIL_MEMORY();
    sem_init(&waiting->done, 0, 0);
    waiting->holders = 2;
    *code = PMIx_Fence_nb(NULL, 0, NULL, 0, fence_done, waiting);
    opal_status status = OPAL_OK;
    if (*code == PMIX_SUCCESS) {
        status = watch_fence(joined, waiting, deadline);
        *code = waiting->code;
    } else {
        waiting->holders = 1; /* no call back follows */
    }
    fence_drop(waiting);
    return status;
}

static opal_status await_others(membership *joined, int64_t timeout) {
    int64_t deadline = opal__deadline(timeout);
    pmix_status_t code = PMIX_SUCCESS;
    opal_status status;
    /* A rank that is between MPI_Finalize() and its join is left out of a fence. */
    do
        status = fence_once(joined, deadline, &code);
    while (status == OPAL_OK && code == PMIX_ERR_PARTIAL_SUCCESS && opal__now() < deadline);
    if (status == OPAL_OK && code != PMIX_SUCCESS && code != PMIX_OPERATION_SUCCEEDED)
        return FAIL_PMIX(OPAL_ERR_PEER_GONE, code, "not all ranks of %s joined",
                         joined->self.nspace);
    return status;
}

/* ---- The operations ---- */

/* PMIX_LOCAL_RANK would tell, but libpmix 4.2 loses it in a session after MPI_Finalize(). */
static int count_lower_ranks(const char *list, int rank) {
    int count = 0;
    opal__span rest = opal__span_of(list ? list : ""), peer;
    while (opal__span_next(&rest, ',', &peer))
        count += strtol(peer.at, NULL, 10) < rank;
    return count;
}

static opal_status learn_place(opal_member *member, membership *joined) {
    pmix_info_t here = {.key = PMIX_OPTIONAL, .value = {.type = PMIX_BOOL, .data.flag = true}};
    pmix_info_t nearby = {.key = PMIX_IMMEDIATE, .value = here.value};
    pmix_proc_t all = joined->self;
    all.rank = PMIX_RANK_WILDCARD;
    pmix_value_t *size = NULL, *neighbours = NULL, *joins = NULL;
    pmix_status_t code = get(&all, PMIX_JOB_SIZE, &nearby, PMIX_UINT32, &size);
    if (code == PMIX_SUCCESS)
        code = get(&all, PMIX_LOCAL_PEERS, &nearby, PMIX_STRING, &neighbours);
    if (code == PMIX_SUCCESS) {
        member->rank = (int)joined->self.rank;
        member->size = (int)size->data.uint32;
        member->local_rank = count_lower_ranks(neighbours->data.string, member->rank);
        member->local_size = count_lower_ranks(neighbours->data.string, member->size);
    }
    if (get(&joined->self, JOINS_KEY, &here, PMIX_UINT32, &joins) == PMIX_SUCCESS)
        joined->join = joins->data.uint32;
    release(size);
    release(neighbours);
    release(joins);
    if (code != PMIX_SUCCESS)
        return FAIL_PMIX(OPAL_ERR_SYSTEM, code,
                         "the launcher of %s does not tell its size and this machine's ranks",
                         all.nspace);
    return OPAL_OK;
}

static void leave(opal_member *member) {
    membership *joined = member->state;
    release(joined->fetched);
    free(joined);
    if (!member->forked)
        PMIx_Finalize(NULL, 0);
}

static opal_status enter(opal_member *member) {
    const config *settings = member->module->component->config;
    if (session_owner != 0 && session_owner != getpid())
        return OPAL_FAIL(OPAL_ERR_STATE, "a forked child cannot use its parent's PMIx session; "
                                         "set job=singleton to run it alone");
    membership *joined = member->state = calloc(1, sizeof *joined);
    if (!joined)
        return OPAL_FAIL_MEMORY();
    stay_loaded();
    pmix_status_t code = PMIx_Init(&joined->self, NULL, 0);
    if (code != PMIX_SUCCESS) {
        free(joined); /* PMIx_Finalize() would crash now */
        return FAIL_PMIX(OPAL_ERR_SYSTEM, code,
                         "%s is set, but its launcher does not answer; start this process with "
                         "mpirun or srun --mpi=pmix, or unset the PMIX_ variables",
                         "PMIX_NAMESPACE");
    }
    opal_status status = settings->keep_session ? keep_session() : OPAL_OK;
    if (status == OPAL_OK)
        status = learn_place(member, joined);
    if (status != OPAL_OK)
        leave(member);
    return status;
}

static opal_status exchange(opal_member *member, const void *address, size_t length) {
    const config *settings = member->module->component->config;
    membership *joined = member->state;
    if (!address)
        return OPAL_OK; /* the others learn of it when this process ends */

    pmix_key_t key;
    address_key(joined, key);
    pmix_value_t bytes = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char *)address, length}};
    pmix_value_t joins = {.type = PMIX_UINT32, .data.uint32 = joined->join + 1};
    pmix_status_t code = PMIx_Store_internal(&joined->self, JOINS_KEY, &joins);
    if (code == PMIX_SUCCESS)
        code = PMIx_Put(PMIX_GLOBAL, key, &bytes);
    if (code == PMIX_SUCCESS)
        code = PMIx_Commit();
    if (code != PMIX_SUCCESS)
        return FAIL_PMIX(OPAL_ERR_SYSTEM, code, "cannot publish the address of rank %d",
                         member->rank);
    return await_others(joined, settings->timeout);
}

static opal_status lookup(opal_member *member, int rank, const void **address, size_t *length) {
    const config *settings = member->module->component->config;
    membership *joined = member->state;
    release(joined->fetched);

    pmix_proc_t peer = joined->self;
    peer.rank = (pmix_rank_t)rank;
    pmix_key_t key;
    address_key(joined, key);
    int64_t seconds = settings->timeout / 1000000000;
    pmix_info_t limit = {
        .key = PMIX_TIMEOUT,
        .value = {.type = PMIX_INT, .data.integer = seconds < INT_MAX ? (int)seconds : INT_MAX}};
    pmix_status_t code = get(&peer, key, &limit, PMIX_BYTE_OBJECT, &joined->fetched);
    if (code != PMIX_SUCCESS)
        return FAIL_PMIX(OPAL_ERR_PEER_GONE, code, "the launcher has no address for rank %d", rank);
    *address = joined->fetched->data.bo.bytes;
    *length = joined->fetched->data.bo.size;
    return OPAL_OK;
}

static opal_status init(opal_component *self) {
    static const opal_job_ops ops = {
        .enter = enter, .exchange = exchange, .lookup = lookup, .leave = leave};
    if (!secure_getenv("PMIX_NAMESPACE"))
        return OPAL_FAIL(OPAL_DECLINED,
                         "PMIX_NAMESPACE is not set, so no PMIx launcher started this process");
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(job, pmix, OPAL_JOB_ABI, OPAL_LIBRARY_VERSION, 30,
               OPAL_THREAD_SAFE | OPAL_HIDDEN_THREADS,
               "Ranks that a PMIx launcher started, such as mpirun or srun", PARAMS, .init = init);
