/* What this process's ancestors tell of its launch. */
#include "components/job/common.h"

#include "opal/util/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { GENERATIONS_MOST = 256 };

static FILE *open_texts(pid_t process, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    return fopen(path, "re");
}

/* Bit i is set if this process has the launcher's variable i, and `entry` is NULL or equals it. */
static unsigned own_variables(opal__launcher_id id, const char *entry) {
    const char *const *variables = opal__launcher_of(id)->variables;
    unsigned found = 0;
    for (size_t i = 0; i < OPAL__LAUNCHER_VARIABLES && variables[i]; i++) {
        size_t length = strlen(variables[i]);
        if (entry && (strncmp(entry, variables[i], length) != 0 || entry[length] != '='))
            continue;
        const char *value = getenv(variables[i]);
        if (value && (!entry || strcmp(entry + length + 1, value) == 0))
            found |= 1U << i;
    }
    return found;
}

/* The launchers whose variables an ancestor was started with too. Another user's has none. */
static unsigned shared_with(pid_t ancestor, unsigned launchers) {
    FILE *environment = open_texts(ancestor, "environ");
    if (!environment)
        return 0;
    unsigned seen[OPAL__NO_LAUNCHER] = {0};
    char *entry = NULL;
    for (size_t size = 0; getdelim(&entry, &size, '\0', environment) > 0;)
        for (opal__launcher_id id = 0; id < OPAL__NO_LAUNCHER; id++)
            seen[id] |= own_variables(id, entry);
    free(entry);
    fclose(environment);
    for (opal__launcher_id id = 0; id < OPAL__NO_LAUNCHER; id++)
        if (seen[id] != own_variables(id, NULL))
            launchers &= ~(1U << id);
    return launchers;
}

bool opal__job_is_wrapped(opal__launcher_id launcher) {
    return opal__process_table_is_ours() && shared_with(getppid(), 1U << launcher);
}

static bool has_pmi_socket(void) {
    const char *fd = getenv("PMI_FD");
    struct stat facts;
    return fd && fstat((int)strtol(fd, NULL, 10), &facts) == 0 && S_ISSOCK(facts.st_mode) &&
           fcntl((int)strtol(fd, NULL, 10), F_GETFD) == 0;
}

static bool has_slurm_namespace(void) {
    const char *name = getenv("PMIX_NAMESPACE");
    return name && strncmp(name, "slurm.", strlen("slurm.")) == 0;
}

/* A launcher's daemon on another machine hands on the variables of the outer launchers together
 * with its own. This drops those that cannot be its own. */
static unsigned drop_forwarded(unsigned launchers, bool by_slurm) {
    if (launchers & ~(1U << OPAL__PMI_FD) && !has_pmi_socket())
        launchers &= ~(1U << OPAL__PMI_FD);
    if (by_slurm && launchers & 1U << OPAL__SRUN)
        return launchers & (1U << OPAL__SRUN | 1U << OPAL__PMI_FD |
                            (has_slurm_namespace() ? 1U << OPAL__PMIX : 0));
    /* Another PMIx launcher's ranks are no tasks of Slurm's. */
    if (launchers & 1U << OPAL__PMIX && !has_slurm_namespace())
        launchers &= ~(1U << OPAL__SRUN);
    return launchers;
}

unsigned opal__job_innermost(unsigned launchers) {
    opal__process ancestor = {.parent = opal__process_table_is_ours() ? getppid() : 0};
    for (int i = 0; i < GENERATIONS_MOST; i++) {
        pid_t id = ancestor.parent;
        if (id == 0 || !opal__process_read(id, &ancestor))
            break;
        unsigned newer = launchers & ~shared_with(id, launchers);
        if (newer)
            return drop_forwarded(newer, strcmp(ancestor.name, "slurmstepd") == 0);
    }
    return drop_forwarded(launchers, false);
}

/* Whether a process has arguments other than options, as a shell that runs a script has. */
static bool has_operands(pid_t process) {
    FILE *arguments = open_texts(process, "cmdline");
    if (!arguments)
        return false;
    char *argument = NULL;
    int operands = -1; /* the program's name comes first */
    for (size_t size = 0; getdelim(&argument, &size, '\0', arguments) > 0;)
        operands += operands < 0 || *argument != '-';
    free(argument);
    fclose(arguments);
    return operands > 0;
}

/* `srun --pty -n 8 PROGRAM` runs eight of it. With a shell, seven find no input and exit. Where
 * the others cannot join they fail with a message, so there a wrapper need not be told apart. */
bool opal__job_typed_under_srun(bool others_could_join) {
    const char *rank = getenv("SLURM_PROCID"), *task = getenv("SLURM_TASK_PID");
    if (!getenv("SLURM_PTY_PORT") || !rank || strcmp(rank, "0") != 0)
        return false;
    pid_t id = task ? (pid_t)strtol(task, NULL, 10) : 0;
    return id != getpid() && !(others_could_join && has_operands(id));
}
