/* Learns how this process was launched from its ancestors in /proc. */
#include "components/job/common.h"

#include "opal/util/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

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

/* Narrows `launchers` to those whose variables had the same values when `ancestor` started. Returns
 * 0 if its environment cannot be read, as for another user's process. */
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

/* Skips ancestors whose environment cannot be read, such as sudo. */
pid_t opal__job_root(opal__launcher_id launcher) {
    pid_t root = getpid();
    opal__process ancestor = {.parent = opal__process_table_is_ours() ? getppid() : 0};
    for (int i = 0; i < OPAL_GENERATIONS_MOST; i++) {
        pid_t id = ancestor.parent;
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/environ", id);
        if (!opal__process_read(id, &ancestor))
            break;
        if (shared_with(id, 1U << launcher))
            root = id;
        else if (access(path, R_OK) == 0)
            break;
    }
    return root;
}

ino_t opal__job_socket(int fd) {
    struct stat facts;
    return fstat(fd, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

static bool has_pmi_socket(void) {
    const char *text = getenv("PMI_FD");
    int fd = text ? (int)strtol(text, NULL, 10) : -1;
    return opal__job_socket(fd) && fcntl(fd, F_GETFD) == 0;
}

/* Slurm's PMIx namespace is slurm.pmix.JOB.STEP, but the parts of a heterogeneous job or step share
 * one. SLURM_MPI_TYPE, where it is set, tells whether this step has one at all. */
static bool has_slurm_namespace(bool of_this_step) {
    const char *name = getenv("PMIX_NAMESPACE"), *job = getenv("SLURM_JOB_ID");
    const char *step = getenv("SLURM_STEP_ID"), *type = getenv("SLURM_MPI_TYPE");
    char own[64] = "slurm.pmix.";
    if (!of_this_step || !job || !step || getenv("SLURM_HET_SIZE") ||
        (type && strstr(type, "pmix")))
        return name && strncmp(name, own, strlen(own)) == 0;
    opal__append(own, sizeof own, "%s.%s", job, step);
    return name && strcmp(name, own) == 0;
}

/* A launcher's daemon on another machine forwards the outer launchers' variables together with its
 * own. Drops the launchers whose variables must have been forwarded. */
static unsigned drop_forwarded(unsigned launchers, bool by_slurm) {
    enum { PMI = 1 << OPAL__PMI_FD, PMIX = 1 << OPAL__PMIX, SRUN = 1 << OPAL__SRUN };
    if (launchers != PMI && !has_pmi_socket())
        launchers &= ~(unsigned)PMI;
    if (launchers & SRUN && (by_slurm || has_slurm_namespace(false)))
        return launchers & (SRUN | PMI | (has_slurm_namespace(true) ? PMIX : 0));
    /* The ranks of a PMIx launcher other than Slurm are not Slurm tasks. */
    return launchers & PMIX ? launchers & ~(unsigned)SRUN : launchers;
}

unsigned opal__job_innermost(unsigned launchers) {
    opal__process ancestor = {.parent = opal__process_table_is_ours() ? getppid() : 0};
    for (int i = 0; i < OPAL_GENERATIONS_MOST; i++) {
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

/* Whether this process is a foreground job of an interactive shell, which gives the terminal to a
 * separate process group for each command. */
static bool is_foreground_job_of(pid_t shell) {
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (terminal < 0)
        return false;
    pid_t foreground = tcgetpgrp(terminal);
    close(terminal);
    return foreground != getpgid(shell) &&
           (foreground == getpgrp() || foreground == getpgid(getppid()));
}

/* `srun --pty -n 8 PROGRAM` starts eight copies. If PROGRAM is a shell, seven find no input and
 * exit, so a command typed in the remaining one runs alone. If the other tasks could not join
 * anyway, they fail and srun reports it, so in that case a wrapper need not be told from a
 * shell. */
bool opal__job_typed_under_srun(bool others_could_join) {
    const char *rank = getenv("SLURM_PROCID"), *task = getenv("SLURM_TASK_PID");
    if (!getenv("SLURM_PTY_PORT") || !rank || strcmp(rank, "0") != 0)
        return false;
    pid_t id = task ? (pid_t)strtol(task, NULL, 10) : 0;
    return id != getpid() && (!others_could_join || !has_operands(id) || is_foreground_job_of(id));
}
