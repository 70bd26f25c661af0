/* Starting the ranks. */
#include "tools/run/run.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* What the ranks have in common. */
typedef struct start {
    char **command;
    const sigset_t *mask;
    struct rlimit descriptors; /* as the user had it */
    cpus *cores;               /* NULL if the ranks are not bound */
    int core_count;
    pid_t keeper;
    int failures[2]; /* a pipe that closes on exec */
} start;

/* Small enough to cross a pipe in one piece. */
typedef struct failure {
    int exit_status;
    char text[500];
} failure;

static bool set_number(const char *variable, int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    return setenv(variable, text, 1) == 0;
}

static opal_status prepare_rank(const start *common, int rank) {
    /* The last resort, for when the front and the keeper are killed together. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != common->keeper)
        return OPAL_FAIL_ERRNO("cannot tie rank %d's life to opal_run's", rank);
    if (common->cores &&
        sched_setaffinity(0, sizeof(cpus), common->cores[rank % common->core_count].set) != 0)
        return OPAL_FAIL_ERRNO("cannot bind rank %d to a core; try --bind-to none", rank);
    if (rank != 0 && (close(STDIN_FILENO) != 0 || open("/dev/null", O_RDONLY) != STDIN_FILENO))
        return OPAL_FAIL_ERRNO("cannot open /dev/null as the input of rank %d", rank);
    if (!set_number("OPAL_RANK", rank) || setrlimit(RLIMIT_NOFILE, &common->descriptors) != 0 ||
        sigprocmask(SIG_SETMASK, common->mask, NULL) != 0)
        return OPAL_FAIL_ERRNO("cannot prepare rank %d", rank);
    return OPAL_OK;
}

static _Noreturn void become_rank(const start *common, int rank) {
    failure failed = {.exit_status = EXIT_FAILURE};
    close(common->failures[0]);
    if (prepare_rank(common, rank) == OPAL_OK) {
        execvp(common->command[0], common->command);
        failed.exit_status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
        const char *name = common->command[0];
        if (errno == ENOENT && !strchr(name, '/') && access(name, X_OK) == 0)
            opal_last_error_set("%s is not in the PATH; for the one here, write ./%s", name, name);
        else
            opal_last_error_set_errno("cannot run %s", name);
    }
    snprintf(failed.text, sizeof failed.text, "%s", opal_last_error());
    if (write(common->failures[1], &failed, sizeof failed) < 0)
        _exit(EXIT_FAILURE); /* another rank has been heard already */
    _exit(failed.exit_status);
}

/* The keeper holds a connection to each rank while they join. */
static opal_status raise_descriptor_limit(int size, struct rlimit *old) {
    if (getrlimit(RLIMIT_NOFILE, old) != 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){old->rlim_max, old->rlim_max}) != 0)
        return OPAL_FAIL_ERRNO("cannot raise the limit on descriptors");
    int needed = size + 16;
    if (old->rlim_max < (rlim_t)needed)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "%d ranks need %d descriptors, and the limit is %llu; raise ulimit -Hn",
                         size, needed, (unsigned long long)old->rlim_max);
    return OPAL_OK;
}

static opal_status prepare(const run_options *options, start *common) {
    opal_status status = raise_descriptor_limit(options->size, &common->descriptors);
    if (status == OPAL_OK && options->bind != BIND_NONE)
        status = cores_find(&common->cores, &common->core_count);
    if (status != OPAL_OK)
        return status;
    if (options->bind == BIND_IF_ENOUGH && common->core_count < options->size) {
        free(common->cores);
        common->cores = NULL;
    }
    if (!set_number("OPAL_SIZE", options->size) || pipe2(common->failures, O_CLOEXEC) != 0)
        return OPAL_FAIL_ERRNO("cannot prepare the ranks");
    return OPAL_OK;
}

int ranks_start(const run_options *options, const sigset_t *mask, pid_t *pids) {
    start common = {.command = options->command, .mask = mask, .keeper = getpid()};
    failure failed = {.exit_status = EXIT_FAILURE};
    opal_status status = prepare(options, &common);
    if (status == OPAL_OK) {
        for (int rank = 0; rank < options->size && status == OPAL_OK; rank++) {
            pid_t pid = fork();
            if (pid == 0)
                become_rank(&common, rank);
            if (pid > 0)
                pids[rank] = pid;
            else
                status = OPAL_FAIL_ERRNO("cannot start rank %d; see ulimit -u", rank);
        }
        /* Where one rank cannot start, all are likely to fail alike: the first speaks for them. */
        close(common.failures[1]);
        if (status == OPAL_OK && read(common.failures[0], &failed, sizeof failed) == sizeof failed)
            status = OPAL_FAIL(OPAL_ERR_SYSTEM, "%s", failed.text);
        close(common.failures[0]);
    }
    free(common.cores);
    if (status == OPAL_OK)
        return 0;
    complain("%s", opal_last_error());
    return failed.exit_status;
}
