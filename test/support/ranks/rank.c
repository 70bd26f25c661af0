/* The life of one rank, and how it keeps in step with the others. */
#include "test/support/ranks/rank.h"

#include "opal/util/linux.h"
#include "opal/util/text.h"
#include "test/support/process.h"
#include "test/support/ranks/packet.h"

#include <opal/component.h>

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

rank me;
const char *_Atomic rank_place = "its start";
char rank_note[64];

/* A signal handler may call this. */
static void send_packet(packet_kind kind, int other, size_t size, const void *body) {
    packet_head head = {kind, other, size};
    struct iovec parts[] = {{&head, sizeof head}, {(void *)body, body ? size : 0}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    // NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): a handler may read errno
    if (OPAL_RETRY(sendmsg(me.parent, &message, MSG_NOSIGNAL)) < 0)
        _exit(EXIT_FAILURE);
}

/* ---- Ending ---- */

void rank_fail(const char *format, ...) {
    char line[OPAL_LINE_MAX], report[JOB_REPORT_MAX] = "";
    OPAL_FORMAT_LINE(line, format);
    opal__append(report, sizeof report, "rank %d, at %s %s: %.1500s\n%.1000s", me.id, rank_place,
                 rank_note, line, test_log());
    send_packet(PACKET_FAILURE, 0, strlen(report), report);
    _exit(EXIT_FAILURE);
}

/* If it ended, its peers would fail for that. */
void rank_skip(const char *why) {
    send_packet(PACKET_SKIP, 0, strlen(why), why);
    for (;;)
        raise(SIGSTOP);
}

void rank_die(void) {
    raise(SIGKILL);
    abort();
}

void rank_leave(void) {
    REQUIRE_OK(rank_close());
    exit(EXIT_SUCCESS);
}

static char place_prefix[32];

static void report_place(int signal_number) {
    (void)signal_number;
    char line[512];
    char *end = stpcpy(stpcpy(line, place_prefix), rank_place);
    *end++ = ' ';
    end = stpcpy(end, rank_note);
    *end++ = '\n';
    send_packet(PACKET_FAILURE, 0, end - line, line);
    _exit(EXIT_FAILURE);
}

void forbid_process_vm(void) {
    const char *obstacle = confine_to_own_memory();
    if (obstacle)
        rank_skip(obstacle);
}

void check_status(const char *call, opal_status status, opal_status expected) {
    REQUIRE(status == expected, "%s gave \"%s\", not \"%s\"; the last error: %s", call,
            opal_status_text(status), opal_status_text(expected), opal_last_error());
}

void check_equal(const char *what, long long value, long long expected) {
    REQUIRE(value == expected, "%s is %lld, not %lld", what, value, expected);
}

void check_contains(const char *text, const char *part) {
    REQUIRE(strstr(text, part), "\"%s\" lacks \"%s\"", text, part);
}

void check_soon(int64_t start, int64_t limit) {
    int64_t taken = opal__now() - start;
    REQUIRE(!test_is_long() || taken <= limit, "it took %.3f s, not at most %.3f s", taken / 1e9,
            limit / 1e9);
}

/* ---- Time ---- */

size_t scaled(size_t quick, size_t full) {
    return test_is_long() && strcmp(me.over->name, me.over->transport) == 0 ? full : quick;
}

void nap(int64_t time) {
    struct timespec left = {time / SECOND, time % SECOND};
    while (nanosleep(&left, &left) != 0)
        continue;
}

static void progress(int64_t timeout) {
    opal_status status = opal_worker_progress(me.worker, timeout);
    if (status != OPAL_ERR_TIMEOUT)
        check_status("opal_worker_progress()", status, OPAL_OK);
}

void linger(void) {
    for (int64_t end = opal__deadline(MOMENT); opal__now() < end;)
        progress(MOMENT / 4);
}

/* ---- Keeping in step ---- */

/* This is a host's event loop, so every scenario also relies on the worker's descriptor. */
static void progress_until_answered(void) {
    while (me.worker) {
        struct pollfd watched[] = {{me.parent, POLLIN, 0}, {opal_worker_fd(me.worker), POLLIN, 0}};
        progress(0);
        poll(watched, 2, opal_worker_arm(me.worker) == OPAL_OK ? -1 : 0);
        if (watched[0].revents)
            break;
    }
}

/* Returns the size that the answer gives. */
static size_t ask_parent(packet_kind kind, int other, size_t size, void *body, bool idle) {
    send_packet(kind, other, size, NULL);
    if (!idle)
        progress_until_answered();
    packet_head head;
    struct iovec parts[] = {{&head, sizeof head}, {body, size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    REQUIRE(OPAL_RETRY(recvmsg(me.parent, &message, 0)) > 0, "the parent has gone");
    return head.size;
}

static size_t next_piece(int other, size_t left) {
    REQUIRE(other >= 0 && other < me.count, "there is no rank %d", other);
    return left < PACKET_BODY_MAX ? left : PACKET_BODY_MAX;
}

void rank_write(int to, const void *bytes, size_t size) {
    for (size_t done = 0, piece; (piece = next_piece(to, size - done)); done += piece)
        send_packet(PACKET_WRITE, to, piece, (const char *)bytes + done);
}

static bool read_from(int from, void *bytes, size_t size, bool idle) {
    for (size_t done = 0, piece; (piece = next_piece(from, size - done)); done += piece)
        if (ask_parent(PACKET_READ, from, piece, (char *)bytes + done, idle) != piece)
            return false;
    return true;
}

bool rank_read(int from, void *bytes, size_t size) {
    return read_from(from, bytes, size, false);
}

bool rank_read_idle(int from, void *bytes, size_t size) {
    return read_from(from, bytes, size, true);
}

void rank_tell(int to) {
    rank_write(to, "", 1);
}

void rank_hear(int from) {
    REQUIRE(rank_read(from, &(char){0}, 1), "rank %d has ended too early", from);
}

void rank_hear_idle(int from) {
    REQUIRE(rank_read_idle(from, &(char){0}, 1), "rank %d has ended too early", from);
}

void rank_meet(void) {
    ask_parent(PACKET_MEET, 0, 0, NULL, false);
}

void rank_await_end(int other) {
    while (rank_read_idle(other, &(char){0}, 1))
        continue;
}

/* ---- The worker ---- */

opal_context *rank_context(const char *transports) {
    char usual[64] = "self";
    if (strcmp(me.over->transport, "self") != 0)
        opal__append(usual, sizeof usual, ",%s", me.over->transport);
    opal_context *context = test_context(me.plan->settings);
    REQUIRE_OK(opal_param_set(context, "transport", transports ? transports : usual));
    if (*me.over->parameter)
        REQUIRE_OK(opal_param_set(context, me.over->parameter, me.over->value));
    return context;
}

static void skip_if_hardware_is_absent(void) {
    opal_framework *framework;
    opal_module *module;
    REQUIRE_OK(opal_framework_open(me.context, "transport", &framework));
    opal_status status = opal_framework_require(framework, me.over->transport, &module);
    if (status == OPAL_DECLINED)
        rank_skip(opal_last_error());
    check_status("starting the transport", status, OPAL_OK);
}

void rank_open(const char *transports, const opal_worker_options *options) {
    opal_worker_options usual = {.size = sizeof usual,
                                 .flags = me.plan->flags & THREADS ? OPAL_WORKER_THREAD_SAFE : 0,
                                 .id = me.id};
    me.context = rank_context(transports);
    if (!transports)
        skip_if_hardware_is_absent();
    REQUIRE_OK(opal_worker_create(me.context, options ? options : &usual, &me.worker));
}

/*
 * Addresses go through a file, which saves a large job a quadratic number of packets. Exchanges
 * alternate between two slots per rank, since one rank may start the next exchange while another
 * still reads.
 */
void rank_swap_addresses(void) {
    enum { SLOT_SIZE = 1 << 16 };
    static int swaps;
    off_t first = (off_t)(swaps++ % 2) * RANKS_MAX;
    size_t length = 0;
    const void *address = me.worker ? opal_worker_address(me.worker, &length) : "";
    struct iovec slot[] = {{&length, sizeof length}, {(void *)address, length}};
    REQUIRE(length <= SLOT_SIZE - sizeof length &&
                pwritev(me.address_file, slot, 2, (first + me.id) * SLOT_SIZE) > 0,
            "cannot write an address of %zu bytes", length);
    REQUIRE(ask_parent(PACKET_MEET, 0, 0, NULL, true) == (size_t)me.count,
            "a rank has ended before the swap of addresses");
    for (int other = 0; other < me.count; other++) {
        off_t start = (first + other) * SLOT_SIZE;
        REQUIRE(pread(me.address_file, &length, sizeof length, start) > 0, "no address");
        free(me.address[other].bytes);
        void *bytes = me.address[other].bytes = malloc(length + 1);
        me.address[other].length = length;
        REQUIRE(pread(me.address_file, bytes, length, start + sizeof length) == (ssize_t)length,
                "a short address");
    }
}

void rank_add_peers(void) {
    for (int other = 0; other < me.count; other++)
        if (other != me.id)
            REQUIRE_OK(opal_worker_add_peer(me.worker, me.address[other].bytes,
                                            me.address[other].length, NULL));
}

void rank_join(const char *transports) {
    rank_open(transports, NULL);
    rank_swap_addresses();
    rank_add_peers();
}

opal_status rank_close(void) {
    /* The context goes first: the worker must keep it alive. */
    opal_context_destroy(me.context);
    opal_status status = opal_worker_destroy(me.worker);
    me.context = NULL;
    me.worker = NULL;
    return status;
}

static void check_transports_used(void) {
    for (int peer = 0; peer < me.count; peer++) {
        opal_peer_info info = {.size = sizeof info};
        REQUIRE_OK(opal_worker_peer_info(me.worker, peer, &info));
        const char *wanted = peer == me.id ? "self" : me.over->transport;
        REQUIRE(info.state != OPAL_PEER_LINKED || strcmp(info.transport, wanted) == 0,
                "peer %d is linked by %s, not %s", peer, info.transport, wanted);
    }
}

static void limit_descriptors(void) {
    struct rlimit limit;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0, "cannot read the limit on descriptors");
    limit.rlim_cur = limit.rlim_max < RANK_DESCRIPTORS ? limit.rlim_max : RANK_DESCRIPTORS;
    REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0, "cannot limit the descriptors");
}

void rank_main(void) {
    snprintf(place_prefix, sizeof place_prefix, "rank %d was at ", me.id);
    signal(SIGTERM, report_place);
    signal(SIGPIPE, SIG_DFL);
    limit_descriptors();
    if (me.over->restrict_rank)
        me.over->restrict_rank();
    if (!(me.plan->flags & MANUAL))
        rank_join(NULL);
    me.plan->run();

    rank_place = "its end";
    if (me.worker && !(me.plan->flags & MANUAL))
        check_transports_used();
    rank_meet();
    REQUIRE_OK(rank_close());
    const char *log = test_log();
    REQUIRE(!*log || me.over->warns || me.plan->flags & (WARNS | KILLS), "this was logged: %s",
            log);
    exit(EXIT_SUCCESS); /* not _exit(), so that a leak checker runs */
}
