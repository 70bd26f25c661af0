/*
 * The keeper: the parent of the ranks, which decides when and how the job ends. Even if the output
 * is stuck, its loop blocks only in poll(), and briefly to survey the workers at a timeout.
 */
#include "tools/run/run.h"

#include "opal/util/clock.h"
#include "opal/util/list.h"
#include "tools/run/roster.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

/*
 * A short delay before the ranks are signalled. After a failure, it lets the other ranks print
 * their own errors, and a wrapper's `tee` finish. Before a suspension, it lets a rank's own Ctrl-Z
 * handler run, which would otherwise stop the rank again after it resumes.
 */
enum { SETTLING_MS = 50 };

/* How long to wait for the output after a further signal, or once the output is abandoned. */
#define FINAL_WAIT OPAL_MILLISECONDS(500)

/* A process that forks while the job is being stopped takes another pass over /proc. */
enum { STOP_PASSES = 8 };

/*
 * A job passes through these phases in order. Up to ENDING, each lasts until `deadline` or until no
 * process is left. From DELIVERING on, all processes have exited, and only their output remains to
 * be written.
 */
typedef enum phase { RUNNING, SETTLING, ENDING, DELIVERING, ABANDONING, OVER } phase;

typedef struct keeper {
    const run_options *options;
    roster ranks;
    pid_t group; /* the front's */
    int front;   /* -1 once it has gone */
    int children;
    phase phase;
    int64_t deadline, time_out;
    int64_t suspended_at; /* 0 unless it is suspended; no deadline passes then */
    int signal;           /* the last signal that asked to end the job, or 0 */
    bool failed;          /* a rank's failure, an abort or an error of ours is ending it */
    uint64_t delivered;   /* output_bytes_taken() when `deadline` was set */
} keeper;

static void advance(keeper *job, phase next, int64_t duration) {
    if (job->phase < next) {
        job->phase = next;
        job->deadline = opal__deadline(duration);
    }
}

static void signal_ranks(const keeper *job, int number, pid_t spared) {
    for (int rank = 0; rank < job->options->size; rank++)
        if (job->ranks.pids[rank] && getpgid(job->ranks.pids[rank]) != spared)
            family_signal_one(job->ranks.pids[rank], number);
}

/*
 * Signals all descendants, since a shell does not pass signals on to the program that it waits for.
 */
static int signal_everyone(const keeper *job, int number, pid_t spared) {
    int count = family_signal(number, spared);
    if (count < 0)
        signal_ranks(job, number, spared);
    return count;
}

/* SIGSTOP, because a process can ignore SIGTSTP, and one in a session of its own always does. */
static void suspend(keeper *job) {
    if (!job->suspended_at)
        job->suspended_at = opal__now();
    output_set_suspended(true);
    poll(NULL, 0, SETTLING_MS);
    for (int pass = 0, count = 0, before = -1; pass < STOP_PASSES && count != before; pass++) {
        before = count;
        count = signal_everyone(job, SIGSTOP, NO_GROUP);
    }
    if (send(job->front, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && errno != EPIPE)
        complain("cannot confirm that the job is suspended: %s", strerror(errno));
}

static void postpone(int64_t *deadline, int64_t delay) {
    if (__builtin_add_overflow(*deadline, delay, deadline))
        *deadline = INT64_MAX;
}

static void restart_clock(keeper *job) {
    int64_t delay = job->suspended_at ? opal__now() - job->suspended_at : 0;
    postpone(&job->deadline, delay);
    postpone(&job->time_out, delay);
    job->suspended_at = 0;
    output_set_suspended(false);
}

static void resume(keeper *job) {
    restart_clock(job);
    signal_everyone(job, SIGCONT, NO_GROUP);
}

static void ask_to_end(keeper *job, int number, pid_t spared) {
    roster_close(&job->ranks);
    signal_everyone(job, number, spared);
    signal_everyone(job, SIGCONT, NO_GROUP); /* a stopped process would not act on it */
    advance(job, ENDING, job->options->grace);
}

static void wait_for_reader(keeper *job) {
    job->delivered = output_bytes_taken();
    job->deadline = opal__deadline(job->options->grace > READER_PATIENCE ? job->options->grace
                                                                         : READER_PATIENCE);
}

/*
 * Kills all the job's processes, so that only their output remains. After a normal end, only
 * --timeout limits the wait for that output.
 */
static void end_processes(keeper *job) {
    if (job->phase >= DELIVERING)
        return;
    roster_close(&job->ranks);
    signal_ranks(job, SIGKILL, NO_GROUP);
    memset(job->ranks.pids, 0, (size_t)job->options->size * sizeof *job->ranks.pids);
    family_kill();
    settings_reclaim_segments();
    output_close();
    job->phase = DELIVERING;
    wait_for_reader(job);
    if (!job->failed && !job->signal && job->deadline < job->time_out)
        job->deadline = job->time_out;
}

static void fail(keeper *job, int status) {
    complain("%s", opal_last_error());
    roster_close(&job->ranks);
    roster_set_status(&job->ranks, status);
    job->failed = true;
}

static void shorten_deadline(keeper *job) {
    int64_t soon = opal__deadline(FINAL_WAIT);
    if (job->deadline > soon)
        job->deadline = soon;
}

static void handle_front(keeper *job) {
    relayed_signal relayed;
    if (read(job->front, &relayed, sizeof relayed) != sizeof relayed) { /* the front was killed */
        job->front = -1;
        job->signal = SIGKILL;
        restart_clock(job);
        end_processes(job);
        shorten_deadline(job);
    } else if (relayed.number == SIGUSR1 || relayed.number == SIGUSR2) {
        signal_ranks(job, relayed.number, NO_GROUP);
    } else if (relayed.number == SIGSTOP) {
        suspend(job);
    } else if (relayed.number == SIGCONT) {
        resume(job);
    } else if (relayed.number == SIGWINCH) {
        if (output_resize()) /* the terminal's own signal came before the new size */
            signal_everyone(job, SIGWINCH, NO_GROUP);
    } else {
        job->signal = relayed.number;
        restart_clock(job);
        if (job->phase < DELIVERING)
            ask_to_end(job, relayed.number, relayed.from_terminal ? job->group : NO_GROUP);
        else
            shorten_deadline(job);
    }
}

static void handle_ranks(keeper *job, bool some_ended) {
    /* SIGCHLD names the child that exited first, whereas waitpid() goes by order of creation. */
    struct signalfd_siginfo pending;
    bool any_left = !some_ended || read(job->children, &pending, sizeof pending) <= 0 ||
                    roster_reap(&job->ranks, (pid_t)pending.ssi_pid);
    if (roster_update(&job->ranks) != OPAL_OK) {
        fail(job, EXIT_FAILURE);
        any_left = false;
    }
    job->failed |= job->ranks.doomed;
    if (!any_left)
        end_processes(job);
    else if (job->failed || roster_running(&job->ranks) == 0)
        advance(job, SETTLING, OPAL_MILLISECONDS(SETTLING_MS));
}

static void handle_output(keeper *job) {
    if (output_check() == OPAL_OK)
        return;
    fail(job, EXIT_FAILURE);
    advance(job, SETTLING, 0);
    if (job->phase == DELIVERING)
        wait_for_reader(job);
}

static void on_timeout(keeper *job) {
    roster_close(&job->ranks);
    job->failed = job->ranks.doomed;
    if (!job->failed) {
        explain_waits(job->ranks.place);
        complain("the timeout of %gs has passed with %d of %d ranks running; ending them",
                 (double)job->options->timeout / 1e9, roster_running(&job->ranks),
                 job->options->size);
        job->ranks.status = EXIT_TIMED_OUT;
    }
    ask_to_end(job, SIGTERM, NO_GROUP);
}

static void on_grace_expired(keeper *job) {
    if (roster_running(&job->ranks) > 0) {
        complain("killing the %d of %d ranks that did not end in time; see --grace",
                 roster_running(&job->ranks), job->options->size);
        roster_set_status(&job->ranks, EXIT_SIGNALLED + SIGKILL);
    }
    end_processes(job);
}

/* Whoever waits for the job may be waiting for these to close. Our own all close on exec. */
static void close_inherited(void) {
    DIR *open_now = opendir("/proc/self/fd");
    for (const struct dirent *entry; open_now && (entry = readdir(open_now));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && !(fcntl(fd, F_GETFD) & FD_CLOEXEC))
            close(fd);
    }
    if (open_now)
        closedir(open_now);
    close(STDIN_FILENO);
}

/*
 * Lets the front exit with the job's status, and stays behind until the reader has taken the output
 * or closed its end. So a stuck reader holds up nobody, and a pager still gets every line.
 */
static void linger(keeper *job) {
    complain("exiting; opal_keeper stays until the rest of the output has been read");
    close_inherited();
    if (chdir("/") != 0)
        complain("cannot leave the job's directory: %s", strerror(errno));
    send(job->front, &job->ranks.status, sizeof job->ranks.status, MSG_NOSIGNAL | MSG_DONTWAIT);

    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    signal(SIGTERM, SIG_IGN); /* discards one that was sent while the job ran */
    signal(SIGTERM, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &ending, NULL);
    output_deliver();
    job->phase = OVER;
}

/* A failed job's output explains the failure, so the front waits while the reader keeps reading. */
static void on_delivery_expired(keeper *job) {
    if (job->signal) {
        complain("dropping the output that has not been read, since a signal has ended the job");
        roster_set_status(&job->ranks, EXIT_SIGNALLED + job->signal);
        advance(job, ABANDONING, FINAL_WAIT);
    } else if (opal__now() < job->time_out && output_bytes_taken() != job->delivered) {
        wait_for_reader(job);
    } else {
        roster_set_status(&job->ranks, EXIT_TIMED_OUT);
        linger(job);
    }
}

static void on_deadline(keeper *job) {
    if (job->phase == RUNNING)
        on_timeout(job);
    else if (job->phase == SETTLING)
        ask_to_end(job, SIGTERM, NO_GROUP);
    else if (job->phase == ENDING)
        on_grace_expired(job);
    else if (job->phase == DELIVERING)
        on_delivery_expired(job);
    else
        job->phase = OVER;
}

/* An error may come with the very last write, and its message has to be written too. */
static bool is_over(keeper *job) {
    if (job->phase == DELIVERING && output_delivered()) {
        handle_output(job);
        return output_delivered();
    }
    return job->phase == OVER || (job->phase == ABANDONING && output_messages_delivered());
}

static void watch(keeper *job) {
    enum { FRONT, OUTPUT, MEETING, CHILDREN };
    while (!is_over(job)) {
        struct pollfd watched[] = {
            [FRONT] = {.fd = job->front, .events = POLLIN},
            [OUTPUT] = {.fd = output_fd(), .events = POLLIN},
            [MEETING] = {.fd = meeting_fd(job->ranks.place), .events = POLLIN},
            [CHILDREN] = {.fd = job->children, .events = POLLIN}};
        nfds_t count = job->phase < DELIVERING ? OPAL_COUNT(watched) : MEETING;
        int64_t wake = job->ranks.blame_at < job->deadline ? job->ranks.blame_at : job->deadline;
        if (poll(watched, count, job->suspended_at ? -1 : opal__poll_timeout(wake)) < 0 &&
            errno != EINTR) {
            opal_last_error_set_errno("cannot wait for the ranks");
            fail(job, EXIT_FAILURE);
            end_processes(job);
            return;
        }
        if (watched[FRONT].revents)
            handle_front(job);
        if (watched[OUTPUT].revents)
            handle_output(job);
        if (job->phase < DELIVERING)
            handle_ranks(job, watched[CHILDREN].revents != 0);
        if (!job->suspended_at && opal__now() >= job->deadline)
            on_deadline(job);
    }
}

static opal_status prepare(keeper *job) {
    /* Signals for the job come through the front. This also allows printing in the background, and
     * turns a write's SIGPIPE or SIGXFSZ into an error. The output's threads inherit the mask. */
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);

    job->children = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    /* With a name of its own, the keeper is not caught by a kill of every opal_run. */
    if (job->children < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        prctl(PR_SET_NAME, "opal_keeper") != 0)
        return OPAL_FAIL_ERRNO("cannot watch over the ranks");
    return roster_init(&job->ranks, job->options);
}

int keeper_run(const run_options *options, int front, const sigset_t *mask) {
    keeper job = {.options = options, .group = getpgrp(), .front = front};
    job.deadline = job.time_out = opal__deadline(options->timeout);
    if (prepare(&job) != OPAL_OK) {
        complain("%s", opal_last_error());
        roster_release(&job.ranks);
        return EXIT_FAILURE;
    }
    int status = ranks_start(options, mask, job.ranks.pids);
    setpgid(0, 0);
    if (status == 0) {
        settings_reclaim_segments(); /* left by jobs under other launchers */
    } else {
        fail(&job, status);
        end_processes(&job);
    }
    watch(&job);
    output_stop();
    roster_release(&job.ranks);
    return job.ranks.status == NO_STATUS ? 0 : job.ranks.status;
}
