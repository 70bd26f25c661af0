/* Where the ranks' output and opal_run's own messages go. */
#include "tools/run/run.h"

#include "opal/util/text.h"
#include "tools/run/sink.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <unistd.h>

/* Indexes here, in the order of the descriptors. */
enum { OUT, ERR, STREAMS };

/* Global, since a process has only one standard output and error. */
static struct {
    bool forwarded[STREAMS];
    bool merged; /* both lead to one file, so sinks[ERR] serves both and keeps a rank's order */
    sink *sinks[STREAMS];
    bool started[STREAMS], failed[STREAMS];
    int news;
} output = {.news = -1};

static void interrupt(int number) {
    (void)number;
}

/*
 * Writes a message when there is no forwarding thread. A timer ends the wait for a stuck reader.
 * The SIGALRM settings are restored afterwards, since the ranks inherit them.
 */
static void write_or_give_up(const char *line) {
    struct timeval limit = {.tv_sec = READER_PATIENCE / OPAL_MILLISECONDS(1000)};
    struct itimerval old_timer;
    struct sigaction old_action;
    sigset_t alarm, old_mask;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, &old_action);
    pthread_sigmask(SIG_UNBLOCK, &alarm, &old_mask);
    setitimer(ITIMER_REAL, &(struct itimerval){limit, limit}, &old_timer);
    while (*line) {
        ssize_t length = write(STDERR_FILENO, line, strlen(line));
        if (length > 0)
            line += length;
        else if (length == 0 || errno != EAGAIN ||
                 poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1) < 0)
            break; /* there is nowhere to report the error */
    }
    setitimer(ITIMER_REAL, &old_timer, NULL);
    pthread_sigmask(SIG_SETMASK, &old_mask, NULL);
    sigaction(SIGALRM, &old_action, NULL);
}

void complain(const char *format, ...) {
    char text[OPAL_LINE_MAX], line[sizeof text + sizeof "opal_run: \n"];
    OPAL_FORMAT_LINE(text, format);
    snprintf(line, sizeof line, "opal_run: %s\n", text);
    if (!output.started[ERR] || !sink_post(output.sinks[ERR], line))
        write_or_give_up(line);
}

int output_plan(const run_options *options) {
    struct stat files[STREAMS] = {0};
    for (int i = 0; i < STREAMS; i++) {
        int fd = STDOUT_FILENO + i;
        bool discarded = fstat(fd, &files[i]) != 0 ||
                         (S_ISCHR(files[i].st_mode) && files[i].st_rdev == makedev(1, 3));
        /* On a terminal the ranks write whole lines of their own accord. */
        output.forwarded[i] =
            !discarded && (options->tag_output || (options->size > 1 && !isatty(fd)));
    }
    output.merged = output.forwarded[OUT] && files[OUT].st_dev == files[ERR].st_dev &&
                    files[OUT].st_ino == files[ERR].st_ino;
    return output.forwarded[OUT] + output.forwarded[ERR] - output.merged;
}

void output_limit(int descriptors) {
    /* Give up standard error first: stdio does not buffer it, so its lines are seldom split. */
    output.forwarded[ERR] = output.merged = false;
    output.forwarded[OUT] &= descriptors > 0;
}

opal_status output_open(const run_options *options) {
    output.news = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (output.news < 0)
        return OPAL_FAIL_ERRNO("cannot watch the ranks' output");
    opal_status status = OPAL_OK;
    for (int i = 0; i < STREAMS && status == OPAL_OK; i++)
        if (i == ERR || (output.forwarded[OUT] && !output.merged))
            status = sink_create(STDOUT_FILENO + i, output.forwarded[i] ? options->size : 0,
                                 options->tag_output, output.news, &output.sinks[i]);
    return status;
}

opal_status output_add_rank(int ends[2]) {
    opal_status status = OPAL_OK;
    ends[OUT] = ends[ERR] = -1;
    for (int i = 0; i < STREAMS && status == OPAL_OK; i++)
        if (output.forwarded[i] && output.sinks[i])
            status = sink_add_rank(output.sinks[i], &ends[i]);
    if (output.merged)
        ends[OUT] = ends[ERR];
    return status;
}

opal_status output_start(void) {
    opal_status status = OPAL_OK;
    for (int i = ERR; i >= OUT && status == OPAL_OK; i--) {
        if (output.sinks[i]) {
            status = sink_start(output.sinks[i]);
            output.started[i] = status == OPAL_OK;
        }
    }
    return status;
}

int output_fd(void) {
    return output.news;
}

opal_status output_check(void) {
    eventfd_read(output.news, &(eventfd_t){0});
    opal_status status = OPAL_OK;
    for (int i = ERR; i >= OUT; i--) {
        errno = output.started[i] && !output.failed[i] ? sink_error(output.sinks[i]) : 0;
        if (errno != 0) {
            output.failed[i] = true;
            status = OPAL_FAIL_ERRNO("cannot write the ranks' standard %s",
                                     i == OUT ? "output" : "error");
        }
    }
    return status;
}

void output_close(void) {
    for (int i = 0; i < STREAMS; i++)
        if (output.started[i])
            sink_close(output.sinks[i]);
}

void output_stop(void) {
    for (int i = 0; i < STREAMS; i++)
        if (output.started[i])
            sink_stop(output.sinks[i]);
}

static bool caught_up(int stream) {
    return !output.started[stream] || sink_caught_up(output.sinks[stream]);
}

bool output_delivered(void) {
    return caught_up(OUT) && caught_up(ERR);
}

void output_deliver(void) {
    int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    while (!output_delivered()) {
        for (int i = 0; i < STREAMS; i++)
            if (null >= 0 && caught_up(i))
                dup2(null, STDOUT_FILENO + i);
        poll(&(struct pollfd){.fd = output.news, .events = POLLIN}, 1, -1);
        eventfd_read(output.news, &(eventfd_t){0});
    }
    if (null >= 0)
        close(null);
}

bool output_messages_delivered(void) {
    return caught_up(ERR);
}

uint64_t output_bytes_taken(void) {
    uint64_t bytes = 0;
    for (int i = 0; i < STREAMS; i++)
        bytes += output.started[i] ? sink_bytes_taken(output.sinks[i]) : 0;
    return bytes;
}

void output_set_suspended(bool suspended) {
    for (int i = 0; i < STREAMS; i++)
        if (output.started[i])
            sink_set_suspended(output.sinks[i], suspended);
}

bool output_resize(void) {
    bool resized = false;
    for (int i = 0; i < STREAMS; i++)
        resized |= output.started[i] && sink_resize(output.sinks[i]);
    return resized;
}
