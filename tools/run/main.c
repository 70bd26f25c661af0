/* opal_run: a launcher for one machine. This is its front; run.h has the whole picture. */
#include "tools/run/run.h"

#include "opal/util/list.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* None of our descriptors may land on a standard stream that the caller left closed. */
static opal_status fill_standard_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return OPAL_FAIL_ERRNO("cannot open /dev/null");
    return OPAL_OK;
}

/* Blocks what the front waits for. A signal that is ignored, as under nohup, stays so. */
static void block_signals(sigset_t *awaited, sigset_t *old_mask) {
    static const int relayed[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigemptyset(awaited);
    for (size_t i = 0; i < OPAL_COUNT(relayed); i++) {
        struct sigaction action;
        if (sigaction(relayed[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(awaited, relayed[i]);
    }
    signal(SIGCHLD, SIG_DFL);
    sigaddset(awaited, SIGCHLD);
    sigaddset(awaited, SIGPIPE); /* from a write to a keeper that has just ended */
    sigprocmask(SIG_BLOCK, awaited, old_mask);
}

/* Relays signals until the keeper has ended, and returns its wait status. */
static int await_keeper(pid_t keeper, int pipe, const sigset_t *awaited, sigset_t *seen) {
    int outcome = 0;
    sigemptyset(seen);
    while (waitpid(keeper, &outcome, WNOHANG) == 0) {
        siginfo_t info;
        int number = sigwaitinfo(awaited, &info);
        if (number < 0 || number == SIGCHLD || number == SIGPIPE)
            continue;
        /* The kernel sends a key's signal to the whole group, but a hang-up only to a leader. */
        relayed_signal relayed = {number, info.si_code == SI_KERNEL && number != SIGHUP};
        sigaddset(seen, number);
        if (write(pipe, &relayed, sizeof relayed) < 0 && errno != EPIPE)
            complain("cannot pass on signal %d: %s", number, strerror(errno));
    }
    return outcome;
}

/* A shell leaves a script or a loop only if its command really died of the interrupt. */
static void die_of(int number) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
}

static int run(const run_options *options) {
    /* A shell that execs us may hand over children of its own, which are not ours to kill. */
    siginfo_t ignored;
    bool childless = waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) != 0;

    sigset_t awaited, old_mask, seen;
    block_signals(&awaited, &old_mask);
    int ends[2];
    pid_t keeper = -1;
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 || pipe2(ends, O_CLOEXEC) != 0 ||
        (keeper = fork()) < 0) {
        complain("cannot start the job: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    if (keeper == 0) {
        close(ends[1]);
        return keeper_run(options, ends[0], &old_mask);
    }
    close(ends[0]);

    int outcome = await_keeper(keeper, ends[1], &awaited, &seen);
    if (WIFSIGNALED(outcome)) {
        complain("the ranks' parent was killed by signal %d (%s), which ends the job",
                 WTERMSIG(outcome), strsignal(WTERMSIG(outcome)));
        if (childless)
            family_kill();
        settings_reclaim_segments();
        return EXIT_SIGNALLED + WTERMSIG(outcome);
    }
    int status = WEXITSTATUS(outcome);
    if (status > EXIT_SIGNALLED && sigismember(&seen, status - EXIT_SIGNALLED) == 1)
        die_of(status - EXIT_SIGNALLED);
    return status;
}

int main(int argc, char **argv) {
    if (fill_standard_streams() != OPAL_OK) {
        complain("%s", opal_last_error());
        return EXIT_FAILURE;
    }
    run_options options;
    options_parse(argc, argv, &options);
    int status = settings_export(&options) ? run(&options) : EXIT_FAILURE;
    free(options.settings);
    free(options.tune_files);
    return status;
}
