/* Starting the ranks. */
#include "tools/run/run.h"

#include "opal/util/text.h"
#include "tools/common/lookup.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Descriptors. The keeper needs some whatever the job's size. A rank gets room for several jobs at
 * once, each with a worker and a link to every peer, and for some files of its own. */
enum { KEEPER_OWN = 24, RANK_JOBS = 4, WORKER_OWN = 16, RANK_OWN = 64 };

/* What a rank has found its CPUs to be, just before it runs the program. */
typedef struct binding_result {
    cpus actual;
    int bind_error, read_error; /* errno values */
} binding_result;

/* What the ranks have in common. */
typedef struct start {
    const run_options *options;
    const sigset_t *mask;
    struct rlimit descriptors;
    binding_plan plan;
    binding_result *results; /* by rank, in shared memory; NULL without --report-bindings */
    pid_t keeper;
    int failures[2]; /* a pipe that closes on exec */
} start;

/* Small enough to cross a pipe in one piece. */
typedef struct failure {
    int exit_status;
    char text[2000];
} failure;

static bool set_number(const char *variable, int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    return setenv(variable, text, 1) == 0;
}

static opal_status bind_rank(const start *common, int rank) {
    const binding_plan *plan = &common->plan;
    int error = 0;
    if (plan->count > 0 && sched_setaffinity(0, sizeof(cpus), plan->shares[rank % plan->count].set))
        error = errno;
    if (error != 0 && common->options->bind == BIND_CORE)
        return OPAL_FAIL_ERRNO("cannot bind rank %d to a core; leave out --bind-to core", rank);
    if (common->results) {
        binding_result *result = &common->results[rank];
        result->bind_error = error;
        result->read_error = sched_getaffinity(0, sizeof(cpus), result->actual.set) ? errno : 0;
    }
    return OPAL_OK;
}

static opal_status prepare_rank(const start *common, int rank, const int output[2]) {
    /* The last resort, for when the front and the keeper are killed together. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0)
        return OPAL_FAIL_ERRNO("cannot tie rank %d's life to opal_run's", rank);
    if (getppid() != common->keeper)
        _exit(EXIT_FAILURE);
    if (rank != 0 && (close(STDIN_FILENO) != 0 || open("/dev/null", O_RDONLY) != STDIN_FILENO))
        return OPAL_FAIL_ERRNO("cannot open /dev/null as the input of rank %d", rank);
    for (int i = 0; i < 2; i++)
        if (output[i] >= 0 && dup2(output[i], STDOUT_FILENO + i) < 0)
            return OPAL_FAIL_ERRNO("cannot connect the output of rank %d", rank);
    if (setrlimit(RLIMIT_NOFILE, &common->descriptors) != 0)
        return OPAL_FAIL_ERRNO("cannot set rank %d's limit on descriptors", rank);
    if (!set_number("OPAL_RANK", rank))
        return OPAL_FAIL_MEMORY();
    return bind_rank(common, rank);
}

static bool is_program(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

/*
 * Returns the exit status. ENOENT may be about the interpreter or loader that the program names,
 * and EACCES about an unrelated directory in the PATH.
 */
static int explain_exec(const char *name, int error) {
    char path[OPAL_LINE_MAX];
    bool found = lookup_program(name, F_OK, path);
    if (error == EACCES && !found)
        error = ENOENT;
    if (error == ENOENT && found && is_program(path))
        opal_last_error_set("cannot run %s: the interpreter that it names does not exist", path);
    else if (error == ENOENT && !strchr(name, '/') && is_program(name))
        opal_last_error_set("%s is not in the PATH; for the one here, write ./%s", name, name);
    else
        opal_last_error_set("cannot run %s: %s", name, strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static _Noreturn void become_rank(const start *common, int rank, const int output[2]) {
    failure failed = {.exit_status = EXIT_FAILURE};
    char **command = common->options->command;
    close(common->failures[0]);
    if (prepare_rank(common, rank, output) == OPAL_OK) {
        sigprocmask(SIG_SETMASK, common->mask, NULL);
        execvp(command[0], command);
        failed.exit_status = explain_exec(command[0], errno);
    }
    opal__append(failed.text, sizeof failed.text, "%s", opal_last_error());
    if (write(common->failures[1], &failed, sizeof failed) < 0)
        _exit(EXIT_FAILURE); /* another rank has reported its failure already */
    _exit(failed.exit_status);
}

static opal_status start_rank(const start *common, int rank, pid_t *pid) {
    int output[2];
    opal_status status = output_add_rank(output);
    pid_t child = status == OPAL_OK ? fork() : -1;
    if (child == 0)
        become_rank(common, rank, output);
    if (child > 0)
        *pid = child;
    else if (status == OPAL_OK)
        status =
            OPAL_FAIL_ERRNO("cannot start rank %d%s", rank,
                            errno == EAGAIN ? " (see ulimit -u, and a cgroup's pids.max)" : "");
    if (output[0] >= 0)
        close(output[0]);
    if (output[1] >= 0 && output[1] != output[0])
        close(output[1]);
    return status;
}

/* For each rank the keeper holds the output's pipes, and a connection while the rank joins. It
 * takes all that the hard limit allows, and does without pipes rather than refuse the job. */
static opal_status plan_descriptors(const run_options *options, struct rlimit *for_ranks) {
    if (getrlimit(RLIMIT_NOFILE, for_ranks) != 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){for_ranks->rlim_max, for_ranks->rlim_max}) != 0)
        return OPAL_FAIL_ERRNO("cannot raise the limit on descriptors");
    unsigned long long size = (unsigned)options->size, hard = for_ranks->rlim_max;
    unsigned long long least = size + KEEPER_OWN;
    unsigned long long needed = least + size * (unsigned)output_plan(options);
    if (hard < least || (hard < needed && options->tag_output))
        return OPAL_FAIL(
            OPAL_ERR_NO_SPACE,
            "%llu ranks need %llu descriptors, and the limit is %llu; raise ulimit -Hn", size,
            needed, hard);
    if (hard < needed) {
        complain("warning: the ranks' lines may be torn: keeping them apart takes %llu "
                 "descriptors, and the limit is %llu; raise ulimit -Hn",
                 needed, hard);
        output_limit((int)((hard - least) / size));
    }
    unsigned long long wanted = RANK_JOBS * (size + WORKER_OWN) + RANK_OWN;
    if (for_ranks->rlim_cur < wanted)
        for_ranks->rlim_cur = wanted < hard ? wanted : hard;
    return OPAL_OK;
}

static opal_status plan_binding(const run_options *options, binding_plan *plan) {
    cpus allowed;
    opal_status status =
        sched_getaffinity(0, sizeof allowed, allowed.set) == 0
            ? binding_divide("/sys/devices/system/cpu", &allowed, options->bind, options->size,
                             plan)
            : OPAL_FAIL_ERRNO("cannot learn which CPUs may be used; leave out --bind-to core");
    return options->bind == BIND_CORE ? status : OPAL_OK;
}

static size_t results_size(const start *common) {
    return (size_t)common->options->size * sizeof *common->results;
}

static void report_bindings(const start *common) {
    for (int rank = 0; rank < common->options->size; rank++) {
        const binding_result *result = &common->results[rank];
        char list[OPAL_LINE_MAX];
        binding_format(&result->actual, list, sizeof list);
        if (result->read_error)
            snprintf(list, sizeof list, "that cannot be read (%s)", strerror(result->read_error));
        if (result->bind_error)
            complain("rank %d could not be bound (%s), and may use CPUs %s", rank,
                     strerror(result->bind_error), list);
        else
            complain("rank %d is %s CPUs %s", rank,
                     common->plan.count > 0 ? "bound to" : "not bound, and may use", list);
    }
}

static opal_status prepare(start *common) {
    const run_options *options = common->options;
    opal_status status = plan_descriptors(options, &common->descriptors);
    if (status == OPAL_OK)
        status = plan_binding(options, &common->plan);
    if (status == OPAL_OK)
        status = output_open(options);
    if (status != OPAL_OK)
        return status;
    if (options->report_bindings) {
        void *shared = mmap(NULL, results_size(common), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (shared == MAP_FAILED)
            return OPAL_FAIL_ERRNO("cannot map memory for --report-bindings");
        common->results = shared;
    }
    if (!set_number("OPAL_SIZE", options->size) || pipe2(common->failures, O_CLOEXEC) != 0)
        return OPAL_FAIL_ERRNO("cannot prepare the ranks");
    return OPAL_OK;
}

int ranks_start(const run_options *options, const sigset_t *mask, pid_t *pids) {
    start common = {.options = options, .mask = mask, .keeper = getpid()};
    failure failed = {.exit_status = EXIT_FAILURE};
    opal_status status = prepare(&common);
    if (status == OPAL_OK) {
        for (int rank = 0; rank < options->size && status == OPAL_OK; rank++)
            status = start_rank(&common, rank, &pids[rank]);
        /* If one rank cannot start, all probably fail alike, so report only the first. */
        close(common.failures[1]);
        if (status == OPAL_OK && read(common.failures[0], &failed, sizeof failed) == sizeof failed)
            status = OPAL_FAIL(OPAL_ERR_SYSTEM, "%s", failed.text);
        close(common.failures[0]);
    }
    if (status == OPAL_OK)
        status = output_start();
    if (status == OPAL_OK && common.results)
        report_bindings(&common);
    if (common.results)
        munmap(common.results, results_size(&common));
    free(common.plan.shares);
    return status == OPAL_OK ? 0 : failed.exit_status;
}
