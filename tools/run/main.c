/* opal_run: a launcher for one machine. This is its front process; see run.h for an overview. */
#include "tools/run/run.h"

#include "opal/util/list.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* None of our descriptors may land on a standard stream that the caller left closed. */
static opal_status fill_standard_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return OPAL_FAIL_ERRNO("cannot open /dev/null");
    return OPAL_OK;
}

/* How long the front waits to hear that the job has stopped, before it stops anyway. */
enum { SUSPEND_WAIT_MS = 2000 };

typedef struct front {
    int keeper;            /* a socket */
    sigset_t stops;        /* the signals that suspend the job */
    int stop_fd, other_fd; /* signalfds for those and for the rest */
    sigset_t seen;         /* the relayed signals that a process can die of */
} front;

/* A signal that is ignored, as under nohup, stays so. */
static void add_unless_ignored(sigset_t *set, const int *numbers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(set, numbers[i]);
    }
}

static bool catch_signals(front *self, sigset_t *old_mask) {
    static const int relayed[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    static const int stops[] = {SIGTSTP, SIGTTIN, SIGTTOU};
    sigset_t others;
    sigemptyset(&others);
    sigemptyset(&self->stops);
    sigemptyset(&self->seen);
    add_unless_ignored(&others, relayed, OPAL_COUNT(relayed));
    add_unless_ignored(&self->stops, stops, OPAL_COUNT(stops));
    signal(SIGCHLD, SIG_DFL);
    sigaddset(&others, SIGCHLD);
    sigaddset(&others, SIGCONT);
    sigaddset(&others, SIGWINCH);
    sigaddset(&others, SIGPIPE); /* from a message whose reader has gone */
    sigprocmask(SIG_BLOCK, &others, old_mask);
    sigprocmask(SIG_BLOCK, &self->stops, NULL);
    self->stop_fd = signalfd(-1, &self->stops, SFD_CLOEXEC);
    self->other_fd = signalfd(-1, &others, SFD_CLOEXEC | SFD_NONBLOCK);
    return self->stop_fd >= 0 && self->other_fd >= 0;
}

static void relay(const front *self, int number, bool from_terminal) {
    relayed_signal relayed = {number, from_terminal};
    if (send(self->keeper, &relayed, sizeof relayed, MSG_NOSIGNAL) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        complain("cannot pass on signal %d: %s", number, strerror(errno));
}

static void relay_next(front *self) {
    struct signalfd_siginfo info;
    if (read(self->other_fd, &info, sizeof info) != sizeof info)
        return;
    int number = (int)info.ssi_signo;
    if (number == SIGCHLD || number == SIGPIPE)
        return;
    if (number != SIGCONT && number != SIGWINCH)
        sigaddset(&self->seen, number);
    /* The kernel sends a terminal key's signal to the whole group, but SIGHUP only to a leader. */
    relay(self, number, info.ssi_code == SI_KERNEL && number != SIGHUP);
}

/* Stops the job and then this process, so that a shell's prompt comes last. The signal is left
 * pending until then: a SIGCONT that overtakes it cancels it, and is relayed like any other. */
static void suspend(const front *self) {
    char answer;
    /* Discard late answers to an earlier SIGSTOP, but not the job's status. */
    while (recv(self->keeper, &answer, 1, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC) == 1)
        recv(self->keeper, &answer, 1, 0);
    relay(self, SIGSTOP, false);
    poll(&(struct pollfd){.fd = self->keeper, .events = POLLIN}, 1, SUSPEND_WAIT_MS);
    sigprocmask(SIG_UNBLOCK, &self->stops, NULL);
    sigprocmask(SIG_BLOCK, &self->stops, NULL);

    /* In an orphaned process group the kernel discards those signals instead. */
    sigset_t pending, stops;
    sigemptyset(&stops);
    sigpending(&pending);
    sigandset(&stops, &pending, &self->stops);
    if (!sigismember(&pending, SIGCONT) && sigisemptyset(&stops))
        raise(SIGSTOP);
}

/* Relays signals until the job has ended, and returns the keeper's wait status. */
static int await_keeper(front *self, pid_t keeper) {
    int outcome = 0, status;
    while (waitpid(keeper, &outcome, WNOHANG) == 0) {
        struct pollfd watched[] = {{.fd = self->other_fd, .events = POLLIN},
                                   {.fd = self->stop_fd, .events = POLLIN},
                                   {.fd = self->keeper, .events = POLLIN}};
        poll(watched, OPAL_COUNT(watched), -1);
        if (watched[2].revents) {
            ssize_t length = recv(self->keeper, &status, sizeof status, MSG_DONTWAIT);
            if (length == sizeof status)
                return status << 8; /* as waitpid() reports an exit */
            if (length <= 0 && waitpid(keeper, &outcome, 0) == keeper) /* it is exiting */
                break;
        } else if (watched[0].revents) {
            relay_next(self);
        } else if (watched[1].revents) {
            suspend(self);
        }
    }
    return outcome;
}

/* Dies of the signal, since a shell aborts a script or a loop only if its command really did. */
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

    front self;
    sigset_t old_mask;
    int ends[2];
    pid_t keeper = -1;
    if (!catch_signals(&self, &old_mask) || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0 || (keeper = fork()) < 0) {
        complain("cannot start the job: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    if (keeper == 0) {
        close(ends[1]);
        close(self.stop_fd);
        close(self.other_fd);
        return keeper_run(options, ends[0], &old_mask);
    }
    close(ends[0]);
    self.keeper = ends[1];

    int outcome = await_keeper(&self, keeper);
    if (WIFSIGNALED(outcome)) {
        if (childless)
            family_kill();
        settings_reclaim_segments();
        complain("the ranks' parent was killed by signal %d (%s), which ends the job",
                 WTERMSIG(outcome), strsignal(WTERMSIG(outcome)));
        return EXIT_SIGNALLED + WTERMSIG(outcome);
    }
    int status = WEXITSTATUS(outcome);
    if (status > EXIT_SIGNALLED && sigismember(&self.seen, status - EXIT_SIGNALLED) == 1)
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
