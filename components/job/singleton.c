/* job/singleton: a process that no launcher started is a job of one. */
#include "opal/util/list.h"
#include "opal/util/os.h"

#include <opal/job_component.h>

#include <stdlib.h>
#include <string.h>

#define PARAMS(P)                                                                                 \
    P(bool, ignore_launcher, "false", 3,                                                          \
      "Be a job of one even where a launcher's variables are set, as in a helper program that a " \
      "rank starts. Set job=singleton with it")
typedef OPAL_CONFIG(PARAMS) config;

static const struct {
    const char *variable, *launcher;
    const char *harmless; /* a value that means a lone process, or NULL */
} signs[] = {
    {"OPAL_JOB", "opal_run", NULL},
    {"OPAL_RANK", "opal_run", NULL},
    {"OPAL_SIZE", "opal_run", NULL},
    {"PMIX_NAMESPACE", "a PMIx launcher", NULL},
    {"PMIX_RANK", "a PMIx launcher", NULL},
    {"OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun", NULL},
    {"PMI_SIZE", "a PMI launcher, such as MPICH's mpiexec,", NULL},
    /* A batch script has SLURM_PROCID too, and an interactive shell is a step of one task. */
    {"SLURM_STEP_NUM_TASKS", "Slurm's srun", "1"},
};

/* A broken launch must be an error, and not N jobs of one. */
static opal_status query(opal_component *self, const char *hint, int *priority) {
    (void)hint;
    (void)priority;
    const config *settings = self->config;
    if (settings->ignore_launcher || opal__os_privileged())
        return OPAL_OK;
    for (size_t i = 0; i < OPAL_COUNT(signs); i++) {
        const char *value = getenv(signs[i].variable);
        if (value && !(signs[i].harmless && strcmp(value, signs[i].harmless) == 0))
            return OPAL_FAIL(OPAL_DECLINED,
                             "%s is set, so %s started this process; launch it with opal_run or "
                             "through PMIx, or set job_singleton_ignore_launcher to run it alone",
                             signs[i].variable, signs[i].launcher);
    }
    return OPAL_OK;
}

static opal_status enter(opal_member *member) {
    member->size = 1;
    member->flags = OPAL_JOB_ONE_HOST;
    return OPAL_OK;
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
