#include "tools/run/sink.h"

#include "opal/util/clock.h"
#include "tools/run/lines.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

/* A write shows progress only by returning, so writes that may wait for a reader are kept short. */
enum { READER_PIECE = 16384 };

/* The default is ulimit -s, which users raise to gigabytes for the ranks' sake. */
enum { STACK_SIZE = 1 << 20 };

struct sink {
    bool terminal, pipe;
    pthread_t thread;
    atomic_bool stopping;
    int events, doorbell, news;
    struct epoll_event *ready; /* with room for every source and the doorbell */

    /* Under the merger's lock. The messages are bounded by a few for each rank. */
    char *messages;
    size_t messages_length;
    uint64_t requests, served;

    merger out;
};

/* An eventfd refuses a write only when its count is full, and then it is readable already. */
static void ring(int doorbell) {
    eventfd_write(doorbell, 1);
}

/* Serves each stream that has something, once. True if the doorbell has rung. */
static bool forward_ready(sink *to, int timeout) {
    bool rung = false;
    int count = epoll_wait(to->events, to->ready, to->out.count + 1, timeout);
    for (int i = 0; i < count; i++) {
        source *from = to->ready[i].data.ptr;
        if (!from)
            rung = true;
        else if (to->ready[i].events & EPOLLHUP)
            lines_drain(&to->out, from);
        else
            lines_forward(&to->out, from);
    }
    return rung;
}

/* The stream with the open line goes first, to finish it. */
static void drain_all(merger *out) {
    if (out->open)
        lines_drain(out, out->open);
    for (int rank = 0; rank < out->count; rank++)
        lines_drain(out, &out->sources[rank]);
}

static void serve_requests(sink *to) {
    eventfd_read(to->doorbell, &(eventfd_t){0});
    pthread_mutex_lock(&to->out.lock);
    char *messages = to->messages;
    size_t length = to->messages_length;
    uint64_t requests = to->requests;
    to->messages = NULL;
    to->messages_length = 0;
    pthread_mutex_unlock(&to->out.lock);

    /* A rank's last output goes before the message about its exit. */
    if (!to->out.closing)
        forward_ready(to, 0);
    if (to->out.closing)
        drain_all(&to->out);
    if (messages)
        lines_insert(&to->out, messages, length);
    free(messages);

    pthread_mutex_lock(&to->out.lock);
    to->served = requests;
    pthread_mutex_unlock(&to->out.lock);
    ring(to->news);
}

static void *forward(void *arg) {
    sink *to = arg;
    for (bool failed = false; !to->stopping;) {
        if (forward_ready(to, opal__poll_timeout(to->out.next_due)))
            serve_requests(to);
        lines_release(&to->out);
        if (to->out.error && !failed) {
            failed = true;
            /*
             * On EPIPE, close the ranks' pipes, so that they get SIGPIPE as if they wrote to the
             * reader. After any other error, keep the pipes open, or SIGPIPE would hide the real
             * cause.
             */
            if (to->out.error == EPIPE)
                drain_all(&to->out);
            ring(to->news);
        }
    }
    return NULL;
}

static opal_status watch(sink *to, int fd, source *from) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = from};
    return epoll_ctl(to->events, EPOLL_CTL_ADD, fd, &event) == 0
               ? OPAL_OK
               : OPAL_FAIL_ERRNO("cannot watch the ranks' output");
}

opal_status sink_create(int fd, int ranks, bool tagged, int news, sink **created) {
    sink *to = *created = calloc(1, sizeof *to);
    if (!to)
        return OPAL_FAIL_MEMORY();
    struct stat file = {0};
    bool regular = fstat(fd, &file) == 0 && S_ISREG(file.st_mode);
    to->terminal = isatty(fd);
    to->pipe = S_ISFIFO(file.st_mode);
    to->news = news;
    to->out.fd = fd;
    to->out.tagged = tagged;
    to->out.piece = regular ? SIZE_MAX : READER_PIECE;
    to->out.interactive = !regular && lseek(STDIN_FILENO, 0, SEEK_CUR) < 0;
    to->out.next_due = INT64_MAX;
    pthread_mutex_init(&to->out.lock, NULL);
    to->out.sources = calloc((size_t)ranks + 1, sizeof *to->out.sources);
    to->ready = calloc((size_t)ranks + 1, sizeof *to->ready);
    if (!to->out.sources || !to->ready)
        return OPAL_FAIL_MEMORY();
    if ((to->events = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (to->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return OPAL_FAIL_ERRNO("cannot watch the ranks' output");
    return watch(to, to->doorbell, NULL);
}

static void copy_window_size(int from, int to) {
    struct winsize size;
    if (ioctl(from, TIOCGWINSZ, &size) == 0)
        ioctl(to, TIOCSWINSZ, &size);
}

/* Like a pipe, but the writer sees a terminal. The real one does the output processing. */
static bool open_terminal(int real, int ends[2]) {
    char name[64];
    struct termios modes;
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[0] < 0 || unlockpt(ends[0]) != 0 || ptsname_r(ends[0], name, sizeof name) != 0 ||
        (ends[1] = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        tcgetattr(ends[1], &modes) != 0)
        return false;
    copy_window_size(real, ends[0]);
    modes.c_oflag &= ~(tcflag_t)OPOST;
    return tcsetattr(ends[1], TCSANOW, &modes) == 0;
}

opal_status sink_add_rank(sink *to, int *end) {
    int ends[2] = {-1, -1}, rank = to->out.count;
    if (to->terminal && !open_terminal(to->out.fd, ends))
        return OPAL_FAIL_ERRNO("cannot open a pseudo-terminal for rank %d, which --tag-output "
                               "needs unless the output is a file or a pipe",
                               rank);
    if ((!to->terminal && pipe2(ends, O_CLOEXEC) != 0) || fcntl(ends[0], F_SETFL, O_NONBLOCK) != 0)
        return OPAL_FAIL_ERRNO("cannot make a pipe for the output of rank %d", rank);
    source *from = &to->out.sources[to->out.count++];
    *from = (source){.fd = ends[0], .rank = rank};
    *end = ends[1];
    return watch(to, from->fd, from);
}

opal_status sink_start(sink *to) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(&to->thread, &attributes, forward, to);
    pthread_attr_destroy(&attributes);
    errno = error;
    if (errno != 0)
        return OPAL_FAIL_ERRNO("cannot start a thread for the output; see ulimit -u and -v");
    return OPAL_OK;
}

void sink_stop(sink *to) {
    if (!to->out.closing || !sink_caught_up(to))
        return;
    to->stopping = true;
    ring(to->doorbell);
    pthread_join(to->thread, NULL);
}

bool sink_post(sink *to, const char *line) {
    size_t length = strlen(line);
    pthread_mutex_lock(&to->out.lock);
    char *messages = realloc(to->messages, to->messages_length + length + 1);
    if (messages) {
        memcpy(messages + to->messages_length, line, length + 1);
        to->messages = messages;
        to->messages_length += length;
        to->requests++;
    }
    pthread_mutex_unlock(&to->out.lock);
    ring(to->doorbell);
    return messages != NULL;
}

void sink_close(sink *to) {
    pthread_mutex_lock(&to->out.lock);
    to->out.closing = true;
    to->requests++;
    pthread_mutex_unlock(&to->out.lock);
    ring(to->doorbell);
}

bool sink_caught_up(sink *to) {
    pthread_mutex_lock(&to->out.lock);
    bool caught_up = to->served == to->requests;
    pthread_mutex_unlock(&to->out.lock);
    return caught_up;
}

uint64_t sink_bytes_taken(const sink *to) {
    int unread = 0;
    if (to->pipe)
        ioctl(to->out.fd, FIONREAD, &unread);
    return to->out.written - (uint64_t)unread;
}

/* A stream that carries only opal_run's messages has lost nothing of the job's. */
int sink_error(const sink *to) {
    int error = to->out.error;
    return error == EPIPE || to->out.count == 0 ? 0 : error;
}

void sink_set_suspended(sink *to, bool suspended) {
    to->out.suspended = suspended;
}

bool sink_resize(sink *to) {
    if (!to->terminal || to->out.count == 0)
        return false;
    pthread_mutex_lock(&to->out.lock);
    for (int rank = 0; rank < to->out.count; rank++)
        if (to->out.sources[rank].fd >= 0)
            copy_window_size(to->out.fd, to->out.sources[rank].fd);
    pthread_mutex_unlock(&to->out.lock);
    return true;
}
