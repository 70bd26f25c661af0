/* The parent of a job: forks the ranks of a scenario, passes bytes between them, and finds out how
 * they end. */
#include "test/support/ranks/packet.h"
#include "test/support/ranks/rank.h"

#include "opal/util/text.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* After one rank has skipped, the time that busy ranks get to fail. After one has failed, the time
 * that the others get to say where they are. */
#define SKIP_GRACE SECOND
#define REPORT_GRACE (2 * SECOND)

/* What one rank has written to another, and that one has not yet read. */
typedef struct queue {
    char *bytes;
    size_t start, end;
} queue;

typedef struct member {
    pid_t pid;  /* 0 once it has ended */
    int socket; /* -1 once it and its children have closed theirs */
    bool skipped, failed, waiting;
    packet_head awaited; /* its READ or MEET, while `waiting` */
} member;

typedef struct job {
    int count, living, meeting;
    int events, child_signals;
    sigset_t usual_mask;
    bool ending; /* the parent is ending the ranks, so how they end says nothing */
    job_result *result;
    queue *queues; /* by writer and reader */
    member members[RANKS_MAX];
} job;

enum { CHILD_SIGNALS = -1 }; /* in an event, in place of a rank */

#define NEED(condition) \
    ((condition) ? (void)0 : ck_abort_msg("%s is false: %s", #condition, strerror(errno)))
#define NOTE(all, ...) opal__append((all)->result->failure, JOB_REPORT_MAX, __VA_ARGS__)

/* ---- Starting ---- */

static _Noreturn void become_rank(const job *all, int id, int socket) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &all->usual_mask, NULL);
    close(all->events);
    close(all->child_signals);
    for (int other = 0; other <= id; other++)
        close(all->members[other].socket);
    me.id = id;
    me.count = all->count;
    me.next = (id + 1) % all->count;
    me.previous = (id + all->count - 1) % all->count;
    me.parent = socket;
    rank_main();
}

static void watch(const job *all, int fd, int id) {
    struct epoll_event event = {EPOLLIN, {.fd = id}};
    NEED(epoll_ctl(all->events, EPOLL_CTL_ADD, fd, &event) == 0);
}

static void start_ranks(job *all) {
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, &all->usual_mask);
    NEED((all->child_signals = signalfd(-1, &children, SFD_CLOEXEC)) >= 0);
    NEED((all->events = epoll_create1(EPOLL_CLOEXEC)) >= 0);
    NEED((me.address_file = open(test_folder(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)) >= 0);
    watch(all, all->child_signals, CHILD_SIGNALS);
    fflush(NULL);
    signal(SIGTERM, SIG_DFL); /* Check's handler would end the whole test from within a rank */
    for (int id = 0; id < all->count; id++) {
        int ends[2];
        NEED(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
        all->members[id].socket = ends[0];
        NEED((all->members[id].pid = fork()) >= 0);
        if (all->members[id].pid == 0)
            become_rank(all, id, ends[1]);
        close(ends[1]);
        watch(all, ends[0], id);
    }
    all->living = all->count;
    NEED(all->queues = calloc((size_t)all->count * all->count, sizeof(queue)));
}

/* ---- Serving ---- */

static void answer(member *to, size_t size, void *body) {
    packet_head head = {.size = size};
    struct iovec parts[] = {{&head, sizeof head}, {body, body ? size : 0}};
    sendmsg(to->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    to->waiting = false;
}

static void try_to_end_read(job *all, int id) {
    member *reader = &all->members[id];
    if (!reader->waiting || reader->awaited.kind != PACKET_READ)
        return;
    queue *kept = &all->queues[reader->awaited.other * all->count + id];
    if (kept->end - kept->start >= reader->awaited.size) {
        answer(reader, reader->awaited.size, kept->bytes + kept->start);
        kept->start += reader->awaited.size;
        if (kept->start == kept->end)
            kept->start = kept->end = 0;
    } else if (!all->members[reader->awaited.other].pid) {
        answer(reader, 0, NULL);
    }
}

static bool is_meeting(const member *one) {
    return one->waiting && one->awaited.kind == PACKET_MEET;
}

static void try_to_end_meeting(job *all) {
    if (all->meeting < all->living)
        return;
    all->meeting = 0;
    for (int id = 0; id < all->count; id++)
        if (is_meeting(&all->members[id]))
            answer(&all->members[id], all->living, NULL);
}

static void act_on(job *all, int id, packet_head head, const char *body) {
    member *from = &all->members[id];
    if (head.kind == PACKET_WRITE) {
        queue *kept = &all->queues[id * all->count + head.other];
        NEED(kept->bytes = reallocarray(kept->bytes, 1, kept->end + head.size));
        memcpy(kept->bytes + kept->end, body, head.size);
        kept->end += head.size;
        try_to_end_read(all, head.other);
    } else if (head.kind == PACKET_FAILURE) {
        from->failed = true;
        NOTE(all, "%.*s", (int)head.size, body);
    } else if (head.kind == PACKET_SKIP) {
        from->skipped = true;
        snprintf(all->result->skip, sizeof all->result->skip, "%.*s", (int)head.size, body);
    } else if (from->waiting) {
        NOTE(all, "rank %d waits for other ranks in two threads or processes at once\n", id);
    } else {
        from->waiting = true;
        from->awaited = head;
        all->meeting += head.kind == PACKET_MEET;
        try_to_end_meeting(all);
        try_to_end_read(all, id);
    }
}

/* Returns whether there may be more. */
static bool take_packet(job *all, int id) {
    static struct {
        packet_head head;
        char body[PACKET_BODY_MAX];
    } packet;
    member *from = &all->members[id];
    if (from->socket < 0)
        return false;
    ssize_t got = recv(from->socket, &packet, sizeof packet, MSG_DONTWAIT);
    if (got > 0) {
        act_on(all, id, packet.head, packet.body);
    } else if (got == 0) {
        epoll_ctl(all->events, EPOLL_CTL_DEL, from->socket, NULL); /* a new rank may hold a copy */
        close(from->socket);
        from->socket = -1;
    }
    /* A rank that ends with an answer unread causes one reset, ahead of its last packets. */
    return got > 0 || (got < 0 && errno == ECONNRESET);
}

static void note_end(job *all, int id, int status) {
    member *ended = &all->members[id];
    while (take_packet(all, id))
        continue;
    if (WIFEXITED(status)) {
        if (WEXITSTATUS(status) != 0 && !ended->failed)
            NOTE(all, "rank %d exited with %d\n", id, WEXITSTATUS(status));
    } else if (WTERMSIG(status) != SIGKILL || !(all->ending || me.plan->flags & KILLS)) {
        NOTE(all, "rank %d died of signal %d (%s)\n", id, WTERMSIG(status),
             strsignal(WTERMSIG(status)));
    }
    ended->pid = 0;
    all->living--;
    if (is_meeting(ended)) {
        all->meeting--;
        ended->waiting = false;
    }
    /* Once the job is being ended, a rank that waits should report that very place. */
    if (all->ending)
        return;
    try_to_end_meeting(all);
    for (int reader = 0; reader < all->count; reader++)
        try_to_end_read(all, reader);
}

static void reap(job *all, int options) {
    for (int id = 0, status; id < all->count; id++)
        if (all->members[id].pid && waitpid(all->members[id].pid, &status, options) > 0)
            note_end(all, id, status);
}

/* Returns false if the time ran out. */
static bool serve_until(job *all, bool (*is_over)(const job *all), int64_t time) {
    for (int64_t end = opal__deadline(time); !is_over(all);) {
        struct epoll_event events[64];
        int64_t left = end - opal__now();
        if (left <= 0)
            return false;
        int count = epoll_wait(all->events, events, OPAL_COUNT(events), left / 1000000 + 1);
        for (int i = 0; i < count; i++) {
            struct signalfd_siginfo signal_info;
            if (events[i].data.fd != CHILD_SIGNALS)
                take_packet(all, events[i].data.fd);
            else if (read(all->child_signals, &signal_info, sizeof signal_info) > 0)
                reap(all, WNOHANG);
        }
    }
    return true;
}

/* ---- Ending ---- */

static bool has_outcome(const job *all) {
    if (*all->result->failure || *all->result->skip)
        return true;
    for (int id = 0; id < all->count; id++)
        if (all->members[id].pid || all->members[id].socket >= 0)
            return false;
    return true;
}

static bool none_can_go_on(const job *all) {
    for (const member *one = all->members; one < all->members + all->count; one++)
        if (one->pid && !one->skipped && !one->waiting)
            return false;
    return true;
}

static bool only_skippers_live(const job *all) {
    for (const member *one = all->members; one < all->members + all->count; one++)
        if (one->pid && !one->skipped)
            return false;
    return true;
}

static void signal_ranks(const job *all, int signal_number) {
    for (int id = 0; id < all->count; id++)
        if (all->members[id].pid)
            kill(all->members[id].pid, signal_number);
}

/* All are stopped before any is killed, so that none fails over the end of another. */
static void end_ranks(job *all) {
    signal_ranks(all, SIGSTOP);
    for (int id = 0; id < all->count; id++)
        if (all->members[id].pid)
            waitid(P_PID, all->members[id].pid, &(siginfo_t){0}, WSTOPPED | WEXITED | WNOWAIT);
    all->ending = true;
    signal_ranks(all, SIGKILL);
    reap(all, 0);
}

static void release(job *all) {
    for (int i = 0; i < all->count * all->count; i++)
        free(all->queues[i].bytes);
    free(all->queues);
    for (int id = 0; id < all->count; id++)
        if (all->members[id].socket >= 0)
            close(all->members[id].socket);
    close(all->events);
    close(all->child_signals);
    close(me.address_file);
    sigprocmask(SIG_SETMASK, &all->usual_mask, NULL);
}

static int64_t patience(void) {
    const char *seconds = getenv("OPAL_TEST_PATIENCE");
    return SECOND * (seconds ? strtol(seconds, NULL, 10) : test_is_long() ? 1500 : 120);
}

/* A rank that skips stops without ending, so whatever failure another reports is its own. */
static void run_job(const scenario *plan, const variant *over, uint64_t seed, job_result *result) {
    job all = {.count = strcmp(over->transport, "self") == 0 ? 1 : plan->ranks, .result = result};
    NEED(all.count <= RANKS_MAX);
    me = (rank){.plan = plan, .over = over, .seed = seed};
    start_ranks(&all);
    if (!serve_until(&all, has_outcome, patience()))
        NOTE(&all, "it hangs\n");
    if (!*result->failure)
        serve_until(&all, none_can_go_on, SKIP_GRACE);
    if (*result->failure) {
        all.ending = true;
        signal_ranks(&all, SIGTERM);
        serve_until(&all, only_skippers_live, REPORT_GRACE);
    }
    end_ranks(&all);
    release(&all);
}

job_result jobs_run(const scenario *plan, const variant *over, uint64_t seed, int jobs) {
    job_result total = {0};
    for (int i = 0; i < jobs && !*total.failure; i++) {
        job_result one = {0};
        run_job(plan, over, seed + i, &one);
        if (*one.failure)
            opal__append(total.failure, sizeof total.failure, "with seed %llu:\n%s",
                         (unsigned long long)seed + i, one.failure);
        else if (*one.skip && total.skipped++ == 0)
            memcpy(total.skip, one.skip, sizeof total.skip);
    }
    return total;
}
