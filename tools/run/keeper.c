/* The keeper: the parent of the ranks, which decides when and how the job ends. */
#include "tools/run/run.h"

#include "opal/util/clock.h"
#include "opal/util/list.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* A rank's peers learn of its death before its parent does, and may exit first. So the end waits
 * this long, and a death by a signal within it is taken for the cause of the other failures. It
 * also lets the others print their own errors, and a wrapper's `tee` finish. */
#define SETTLING_TIME OPAL_MILLISECONDS(50)

/* A job passes through these in order. Each lasts until `deadline`, or until no process is left. */
typedef enum phase { RUNNING, SETTLING, ENDING, OVER } phase;

typedef struct keeper {
    const run_options *options;
    meeting *place;
    pid_t *pids; /* by rank; 0 once it has ended */
    int running;
    pid_t group; /* the front's */
    int front, children;
    phase phase;
    int64_t deadline;
    int status;
    int64_t status_final; /* until then, a death by a signal replaces the status */
} keeper;

static void advance(keeper *job, phase next, int64_t duration) {
    if (job->phase < next) {
        job->phase = next;
        job->deadline = opal__deadline(duration);
    }
}

static void signal_ranks(const keeper *job, int number, pid_t spared) {
    for (int rank = 0; rank < job->options->size; rank++)
        if (job->pids[rank] && getpgid(job->pids[rank]) != spared)
            kill(job->pids[rank], number);
}

/* A shell passes no signal on to the program that it waits for, so this goes to everyone. */
static void signal_everyone(const keeper *job, int number, pid_t spared) {
    if (!family_signal(number, spared))
        signal_ranks(job, number, spared);
}

static void ask_to_end(keeper *job, int number, pid_t spared) {
    signal_everyone(job, number, spared);
    signal_everyone(job, SIGCONT, NO_GROUP); /* a stopped process would not act on it */
    advance(job, ENDING, job->options->grace);
}

static void set_status(keeper *job, int status, bool by_signal) {
    if (job->status != 0 && !(by_signal && opal__now() < job->status_final))
        return;
    job->status = status;
    job->status_final = by_signal || job->phase >= ENDING ? 0 : opal__deadline(SETTLING_TIME);
}

static void give_up(keeper *job) {
    complain("%s", opal_last_error());
    set_status(job, EXIT_FAILURE, false);
    job->phase = OVER;
}

static void rank_ended(keeper *job, int rank, int outcome) {
    bool by_signal = WIFSIGNALED(outcome);
    int status = by_signal ? EXIT_SIGNALLED + WTERMSIG(outcome) : WEXITSTATUS(outcome);
    char how[128];
    if (by_signal)
        snprintf(how, sizeof how, "was killed by signal %d (%s%s)", WTERMSIG(outcome),
                 strsignal(WTERMSIG(outcome)), WCOREDUMP(outcome) ? ", core dumped" : "");
    else
        snprintf(how, sizeof how, "exited with status %d", status);

    job->pids[rank] = 0;
    job->running--;
    bool fatal = status != 0 && !job->options->keep_going;
    if (status != 0 && job->phase < ENDING) {
        bool first = job->phase == RUNNING && job->running > 0;
        const char *sequel = fatal ? "; ending the other ranks" : "; the others run on";
        /* Failures that only follow from the first would hide it. */
        if (job->phase == RUNNING || (by_signal && opal__now() < job->status_final))
            complain("rank %d %s%s", rank, how, first ? sequel : "");
    }
    if (status != 0)
        set_status(job, status, by_signal && job->phase < ENDING);
    if (fatal || job->running == 0)
        advance(job, SETTLING, SETTLING_TIME);
    meeting_rank_ended(job->place, rank, how);
}

static void reap(keeper *job) {
    struct signalfd_siginfo pending;
    pid_t first = read(job->children, &pending, sizeof pending) > 0 ? (pid_t)pending.ssi_pid : -1;

    /* The signal names the child that ended first, while waitpid() goes by the order of birth. */
    int outcome = 0;
    pid_t pid = first > 0 ? waitpid(first, &outcome, WNOHANG) : 0;
    do {
        for (int rank = 0; pid > 0 && rank < job->options->size; rank++)
            if (job->pids[rank] == pid)
                rank_ended(job, rank, outcome);
    } while ((pid = waitpid(-1, &outcome, WNOHANG)) > 0);
    if (pid < 0)
        job->phase = OVER; /* no descendant is left */
}

static void hear_front(keeper *job) {
    relayed_signal relayed;
    if (read(job->front, &relayed, sizeof relayed) != sizeof relayed)
        job->phase = OVER; /* the front was killed */
    else if (relayed.number == SIGUSR1 || relayed.number == SIGUSR2)
        signal_ranks(job, relayed.number, NO_GROUP);
    else
        ask_to_end(job, relayed.number, relayed.from_terminal ? job->group : NO_GROUP);
}

static void pass_deadline(keeper *job) {
    if (job->phase == ENDING) {
        job->phase = OVER;
        if (job->running > 0) {
            complain("killing the %d of %d ranks that did not end in time; see --grace",
                     job->running, job->options->size);
            set_status(job, EXIT_SIGNALLED + SIGKILL, false);
        }
        return;
    }
    if (job->phase == RUNNING) {
        complain("the time-out of %gs has passed with %d of %d ranks running; ending them",
                 (double)job->options->timeout / 1e9, job->running, job->options->size);
        job->status = EXIT_TIMED_OUT;
    }
    ask_to_end(job, SIGTERM, NO_GROUP);
}

static void watch(keeper *job) {
    struct pollfd watched[] = {{.fd = job->front, .events = POLLIN},
                               {.fd = meeting_fd(job->place), .events = POLLIN},
                               {.fd = job->children, .events = POLLIN}};
    while (job->phase != OVER) {
        if (poll(watched, OPAL_COUNT(watched), opal__poll_timeout(job->deadline)) < 0) {
            if (errno == EINTR)
                continue;
            opal_last_error_set_errno("cannot wait for the ranks");
            give_up(job);
            return;
        }
        if (watched[0].revents)
            hear_front(job);
        if (watched[1].revents && meeting_serve(job->place) != OPAL_OK)
            give_up(job);
        if (watched[2].revents)
            reap(job);
        if (job->phase != OVER && opal__now() >= job->deadline)
            pass_deadline(job);
    }
}

static opal_status prepare(keeper *job) {
    /* Signals for the job come through the front. This also allows printing in the background. */
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);

    job->pids = calloc((size_t)job->options->size, sizeof *job->pids);
    if (!job->pids)
        return OPAL_FAIL_MEMORY();
    job->children = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    /* With a name of its own, the keeper is not caught by a kill of every opal_run. */
    if (job->children < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        prctl(PR_SET_NAME, "opal_keeper") != 0)
        return OPAL_FAIL_ERRNO("cannot watch over the ranks");
    opal_status status = meeting_create(job->options->size, &job->place);
    return status == OPAL_OK ? meeting_export(job->place) : status;
}

int keeper_run(const run_options *options, int front, const sigset_t *mask) {
    keeper job = {.options = options,
                  .running = options->size,
                  .group = getpgrp(),
                  .front = front,
                  .deadline = opal__deadline(options->timeout)};
    if (prepare(&job) == OPAL_OK) {
        job.status = ranks_start(options, mask, job.pids);
        setpgid(0, 0);
        if (job.status == 0) {
            settings_reclaim_segments(); /* what jobs under other launchers have left */
            watch(&job);
        }
        signal_ranks(&job, SIGKILL, NO_GROUP);
        family_kill();
        settings_reclaim_segments();
    } else {
        give_up(&job);
    }
    meeting_destroy(job.place);
    free(job.pids);
    return job.status;
}
