/* job/singleton: a process that no launcher started is a job of one. */
#include "components/job/common.h"
#include "opal/util/list.h"
#include "opal/util/os.h"

#include <inttypes.h>
#include <stdio.h>

#define PARAMS(P)                                                                                 \
    P(bool, ignore_launcher, "false", 3,                                                          \
      "Be a job of one even where a launcher's variables are set, as in a helper program that a " \
      "rank starts. Set job=singleton with it")
typedef OPAL_CONFIG(PARAMS) config;

/* Variables that reveal a launch even though the launcher's identifying variable is not set. A
 * wrapper may copy these for other libraries, so they are ignored under a launcher that can be
 * joined. */
static const struct {
    const char *variable;
    const char *with;     /* another that must be set too, or NULL */
    const char *harmless; /* the value that a lone process has, or "" */
    opal__launcher_id launcher;
} traces[] = {
    {"OPAL_RANK", NULL, "", OPAL__RUN},      {"OPAL_SIZE", NULL, "", OPAL__RUN},
    {"PMI_SIZE", NULL, "1", OPAL__PMI_FD},   {"PMI_ID", NULL, "", OPAL__PMI_PORT},
    {"PMIX_RANK", NULL, "", OPAL__PMIX},     {"OMPI_COMM_WORLD_SIZE", NULL, "1", OPAL__PMIX},
    {"SLURM_PROCID", NULL, "0", OPAL__SRUN}, {"WORLD_SIZE", "RANK", "1", OPAL__TORCHRUN},
};

static opal_status decline(const char *variable, opal__launcher_id launcher) {
    return OPAL_FAIL(OPAL_DECLINED,
                     "%s is set, so %s started this process; launch it with opal_run or through "
                     "PMIx or PMI, as srun --mpi=pmix does, or set job_singleton_ignore_launcher "
                     "to run it alone",
                     variable, opal__launcher_of(launcher)->name);
}

static opal_status check_traces(void) {
    for (size_t i = 0; i < OPAL_COUNT(traces); i++) {
        const char *value = getenv(traces[i].variable);
        if (value && (!traces[i].with || getenv(traces[i].with)) &&
            strcmp(value, traces[i].harmless) != 0 &&
            !getenv(*opal__launcher_of(traces[i].launcher)->variables))
            return decline(traces[i].variable, traces[i].launcher);
    }
    return OPAL_OK;
}

/* A broken launch must be an error, and not N jobs of one. */
static opal_status query(opal_component *self, const char *hint, int *priority) {
    (void)hint;
    (void)priority;
    const config *settings = self->config;
    if (settings->ignore_launcher || opal__os_privileged())
        return OPAL_OK;
    opal__job_origin origin = opal__job_find_origin();
    if (!origin.alone)
        return decline(*opal__launcher_of(origin.launcher)->variables, origin.launcher);
    bool joinable =
        origin.launcher != OPAL__NO_LAUNCHER && *opal__launcher_of(origin.launcher)->component;
    return joinable ? OPAL_OK : check_traces();
}

static opal_status enter(opal_member *member) {
    member->size = 1;
    member->flags = OPAL_JOB_ONE_HOST;
    uint64_t unique = 0;
    opal_status status = opal__os_random(&unique, sizeof unique);
    snprintf(member->name, sizeof member->name, "singleton.%016" PRIx64, unique);
    return status;
}

static opal_status exchange(opal_member *member, const void *address, size_t length) {
    (void)member;
    (void)address;
    (void)length;
    return OPAL_OK;
}

static opal_status lookup(opal_member *member, int rank, const void **address, size_t *length) {
    (void)member;
    (void)address;
    (void)length;
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no rank %d, since this process runs alone",
                     rank);
}

static opal_status init(opal_component *self) {
    static const opal_job_ops ops = {.enter = enter, .exchange = exchange, .lookup = lookup};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(job, singleton, OPAL_JOB_ABI, OPAL_LIBRARY_VERSION, 10,
               OPAL_THREAD_SAFE | OPAL_CHECKPOINT_READY, "A job of one process, with no launcher",
               PARAMS, .query = query, .init = init);
