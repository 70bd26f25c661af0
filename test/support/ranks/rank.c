/* The life of one rank, and its pipes to the others. */
#include "test/support/ranks/rank.h"

#include "opal/util/text.h"

#include <opal/component.h>

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

rank me;
const char *_Atomic rank_place = "its start";
char rank_note[64];

/* ---- Ending ---- */

void rank_fail(const char *format, ...) {
    char line[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(line, format);
    dprintf(me.report, "rank %d, at %s %s: %.1500s\n%.1000s", me.id, rank_place, rank_note, line,
            test_log());
    _exit(EXIT_FAILURE);
}

void rank_skip(const char *why) {
    dprintf(me.report, "?%s\n", why);
    _exit(EXIT_SUCCESS);
}

void rank_die(void) {
    raise(SIGKILL);
    abort();
}

static void report_place(int signal_number) {
    (void)signal_number;
    char line[256] = "rank ? was at ";
    *strchr(line, '?') = (char)('0' + me.id);
    char *end = stpcpy(line + strlen(line), rank_place);
    *end++ = ' ';
    end = stpcpy(end, rank_note);
    *end++ = '\n';
    _exit(write(me.report, line, end - line) < 0 ? 2 : EXIT_FAILURE);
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

/* ---- Pipes ---- */

void rank_write(int to, const void *bytes, size_t size) {
    REQUIRE(write(me.to[to], bytes, size) == (ssize_t)size, "cannot write to rank %d", to);
}

bool rank_read_idle(int from, void *bytes, size_t size) {
    for (size_t have = 0; have < size;) {
        ssize_t got = read(me.from[from], (char *)bytes + have, size - have);
        if (got == 0)
            return false;
        REQUIRE(got > 0 || errno == EINTR, "cannot read from rank %d", from);
        have += got > 0 ? got : 0;
    }
    return true;
}

/* This is a host's event loop, so every scenario also relies on the worker's descriptor. */
bool rank_read(int from, void *bytes, size_t size) {
    while (me.worker) {
        struct pollfd watched[] = {{me.from[from], POLLIN, 0},
                                   {opal_worker_fd(me.worker), POLLIN, 0}};
        progress(0);
        poll(watched, 2, opal_worker_arm(me.worker) == OPAL_OK ? -1 : 0);
        if (watched[0].revents)
            break;
    }
    return rank_read_idle(from, bytes, size);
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
    for (int other = 0; other < me.count; other++)
        rank_tell(other);
    for (int other = 0; other < me.count; other++)
        rank_read(other, &(char){0}, 1);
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

void rank_swap_addresses(void) {
    size_t length = 0;
    const void *address = me.worker ? opal_worker_address(me.worker, &length) : "";
    for (int other = 0; other < me.count; other++) {
        rank_write(other, &length, sizeof length);
        rank_write(other, address, length);
    }
    for (int other = 0; other < me.count; other++) {
        REQUIRE(rank_read_idle(other, &length, sizeof length), "rank %d has no address", other);
        free(me.address[other].bytes);
        me.address[other].bytes = malloc(length + 1);
        me.address[other].length = length;
        REQUIRE(rank_read_idle(other, me.address[other].bytes, length), "a short address");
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

void rank_main(void) {
    signal(SIGTERM, report_place);
    signal(SIGPIPE, SIG_DFL);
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
    exit(EXIT_SUCCESS); /* and not _exit(), so that a leak checker has its turn */
}
