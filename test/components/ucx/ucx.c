/*
 * Cases specific to transport/ucx. UCX's TCP never reorders or damages a packet, so this program
 * interposes between UCX and the component to do both.
 */
#include "components/transport/ucx/ucx.h"
#include "opal/util/bytes.h"
#include "test/components/ucx/stand_in.h"
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

/* ---- Interposing ---- */

typedef struct caught {
    struct caught *earlier;
    size_t length;
    unsigned char header[UCX_HEADER_SIZE], body[];
} caught;

static struct {
    ucp_am_handler_param_t handler; /* the component's */
    caught *latest;
    int overtaken, hellos;
    bool holds; /* hands nothing on */
    void (*damage)(unsigned char *header);
} relay;

static ucs_status_t catch_packet(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param) {
    (void)arg;
    (void)param;
    caught *packet = malloc(sizeof *packet + length);
    REQUIRE(packet && header_length == UCX_HEADER_SIZE, "a packet cannot be caught");
    *packet = (caught){.earlier = relay.latest, .length = length};
    memcpy(packet->header, header, UCX_HEADER_SIZE);
    if (length > 0)
        memcpy(packet->body, data, length);
    relay.latest = packet;
    return UCS_OK;
}

OPAL_EXPORT ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                                        const ucp_am_handler_param_t *param) {
    FIND_REAL(ucp_worker_set_am_recv_handler);
    ucp_am_handler_param_t changed = *param;
    if (param->id == UCX_PACKET_ID) {
        relay.handler = *param;
        changed.cb = catch_packet;
    }
    return real(worker, &changed);
}

/* Hands on what one progress has brought, last first. */
OPAL_EXPORT unsigned ucp_worker_progress(ucp_worker_h worker) {
    FIND_REAL(ucp_worker_progress);
    unsigned count = real(worker);
    for (caught *packet; !relay.holds && (packet = relay.latest); free(packet)) {
        relay.latest = packet->earlier;
        relay.overtaken += relay.latest != NULL;
        relay.hellos += packet->header[UCX_AT_KIND] == UCX_HELLO;
        if (relay.damage && packet->header[UCX_AT_KIND] == UCX_MESSAGE)
            relay.damage(packet->header);
        relay.handler.cb(relay.handler.arg, packet->header, UCX_HEADER_SIZE, packet->body,
                         packet->length, &(ucp_am_recv_param_t){0});
    }
    return count;
}

/* ---- Scenarios ---- */

/* The receiver starts each burst late, so that packets come in batches. */
static void order_survives_overtaking(void) {
    enum { BURST = 300 };
    for (int round = 0; round < 10; round++) {
        parcel *all[BURST];
        for (int i = 0; i < BURST; i++) {
            size_t length = i % 50 == 49 ? 50000 : (size_t)(i * round);
            all[i] = me.id == 0 ? parcel_send(i % 7 == 0, at(1, i), length, i)
                                : parcel_receive(at(0, OPAL_ANY_TAG), length);
        }
        if (me.id == 1)
            nap(MOMENT / 4);
        for (int i = 0; i < BURST; i++) {
            if (me.id == 0)
                AT(parcel_end(all[i], OPAL_OK));
            else
                AT(parcel_expect(all[i], at(0, i), all[i]->size, i));
        }
    }
    CHECK(me.id == 0 || relay.overtaken > 0);
}

static const struct {
    int kind;
    bool rewinds;
    const char *error;
} damages[] = {{UCX_KIND_COUNT, false, "makes no sense"},
               {UCX_FETCH, false, "not on offer"},
               {UCX_FRAGMENT, false, "do not add up"},
               {UCX_SENT, false, "not asked for"},
               {UCX_MESSAGE, true, "overlap"}};

static void damage_by_seed(unsigned char *header) {
    header[UCX_AT_KIND] = damages[me.seed % OPAL_COUNT(damages)].kind;
    if (damages[me.seed % OPAL_COUNT(damages)].rewinds)
        opal__put64(header + UCX_AT_POSITION, 0);
}

static void damaged_packet_ends_the_link(void) {
    AT(link_with(me.next));
    relay.damage = me.id == 0 ? damage_by_seed : NULL;
    AT(rank_meet());
    if (me.id == 1)
        PUT(at(0, 1), sizeof(uint64_t), 1);
    CHECK_STATUS(opal_recv(me.worker, at(me.next, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    if (me.id == 0)
        CHECK_CONTAINS(opal_last_error(), damages[me.seed % OPAL_COUNT(damages)].error);
}

static void spoil_token_once(unsigned char *header) {
    header[UCX_TOKEN_SIZE - 1] ^= 1;
    relay.damage = NULL;
}

static void packet_without_the_token_is_ignored(void) {
    AT(link_with(me.next));
    relay.damage = spoil_token_once;
    AT(rank_meet());
    PUT(at(me.next, 1), SMALL, 1);
    while (relay.damage)
        AT(linger());
    AT(check_nothing_comes(at(me.previous, 1)));
}

static void loaded_only_on_request(void) {
    rank_join("");
    AT(link_with(me.next));
    CHECK(!dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD));
}

static void link_names_its_devices(void) {
    setenv("UCX_TLS", "tcp", true);
    rank_join(NULL);
    AT(link_with(me.next));
    opal_peer_info info = info_on(me.next);
    CHECK_CONTAINS(info.detail, "tcp/lo");
}

/* Whether UCX's shared memory reports failures depends on its release; the pair must link anyway.
 */
static void unusable_ucx_is_passed_over(void) {
    setenv("UCX_TLS", "sysv", true);
    rank_join("self,ucx,tcp");
    AT(link_with(me.next));
    opal_peer_info info = info_on(me.next);
    if (strcmp(info.transport, "ucx") == 0)
        rank_skip("this UCX reports failures over shared memory");
    CHECK_CONTAINS(info.passed_over, "ucx");
}

/* The component does not see that this file turns shared memory on. */
static const char *write_ucx_conf(void) {
    test_file("ucx.conf", "UCX_MM_ERROR_HANDLING=y\n");
    setenv("UCX_CONFIG_DIR", test_folder(), true);
    return NULL;
}

static void link_that_needs_the_keepalive_is_refused(void) {
    rank_join("self,ucx");
    CHECK_STATUS(opal_send(me.worker, at(me.next, 1), "", 1), OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "set UCX_KEEPALIVE_INTERVAL");
    AT(rank_meet());
}

static void bad_variable_is_named(void) {
    setenv("UCX_TLS", "no_such_transport", true);
    rank_join("self,ucx");
    const char *log = test_log();
    CHECK_CONTAINS(log, "UCX_TLS");
    CHECK_STATUS(opal_send(me.worker, at(me.next, 1), "", 1), OPAL_ERR_UNREACHABLE);
}

/* ---- Scale ---- */

static int64_t cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* Both ranks send and receive. Returns the processor time that it took. */
static int64_t exchange_transfers(size_t count) {
    enum { LENGTH = 100 };
    unsigned char(*buffers)[LENGTH] = malloc(2 * count * LENGTH);
    opal_request *requests = calloc(2 * count, sizeof *requests);
    CHECK(buffers && requests);
    int64_t start = cpu_time();
    for (size_t i = count; i < 2 * count; i++) {
        pattern_fill(buffers[i], LENGTH, i - count);
        CHECK_OK(opal_isend(me.worker, at(me.next, 1), buffers[i], LENGTH, &requests[i]));
    }
    for (size_t i = 0; i < count; i++)
        CHECK_OK(opal_irecv(me.worker, at(me.next, 1), buffers[i], LENGTH, &requests[i]));
    CHECK_OK(opal_request_wait_all(requests, 2 * count, OPAL_FOREVER));
    int64_t taken = cpu_time() - start;
    for (size_t i = 0; i < count; i++)
        pattern_check(buffers[i], LENGTH, i);
    free(buffers);
    free(requests);
    return taken;
}

static void many_transfers_cost_the_same_each(void) {
    AT(link_with(me.next));
    int64_t few = exchange_transfers(scaled(100, 10000));
    int64_t many = exchange_transfers(scaled(1000, 100000));
    CHECK_THAT(!test_is_long() || many <= 30 * few, "ten times as many took %lld ns, against %lld",
               (long long)many, (long long)few);
}

/* Rank 0's attempts go first, so the other ranks' hellos wait there until those ranks answer. */
static void worker_sleeps_while_hellos_wait(void) {
    parcel *sent[8] = {0};
    for (int other = 1; other < me.count && me.id == 0; other++)
        sent[other] = parcel_send(STANDARD, at(other, 1), SMALL, 1);
    if (me.id != 0) {
        parcel *own = parcel_send(STANDARD, at(0, 1), SMALL, 1);
        relay.holds = true;
        AT(rank_hear(0));
        relay.holds = false;
        GET(at(0, 1), SMALL, 1);
        AT(parcel_end(own, OPAL_OK));
        return;
    }
    while (relay.hellos < me.count - 1)
        AT(linger());
    for (int tries = 0; opal_worker_arm(me.worker) != OPAL_OK; tries++) {
        CHECK(tries < 1000);
        opal_worker_progress(me.worker, 0);
    }
    for (int other = 1; other < me.count; other++)
        rank_tell(other);
    for (int other = 1; other < me.count; other++) {
        GET(at(other, 1), SMALL, 1);
        AT(parcel_end(sent[other], OPAL_OK));
    }
}

/* ---- Complete sends ---- */

typedef enum ending { CLOSES, EXITS, IS_KILLED, ENDING_COUNT } ending;

/* Rank 0 computes while each other rank completes as many sends as it can, and ends. It then
 * answers every message. The pause is longer than the interval of UCX's keep-alive. */
static void check_complete_sends(size_t length, ending end, int64_t pause) {
    rank_join(NULL);
    for (int other = 0; other < me.count; other++)
        for (int i = 0; i < 2 && (other == 0) != (me.id == 0); i++)
            AT(link_with(other));
    AT(rank_meet());
    int complete = 0;
    if (me.id != 0) {
        AT(rank_hear_idle(0));
        parcel *last;
        while (
            opal_request_wait(&(last = parcel_send(STANDARD, at(0, 1), length, complete))->request,
                              MOMENT) == OPAL_OK) {
            parcel_end(last, OPAL_OK);
            complete++;
        }
        rank_write(0, &complete, sizeof complete);
        if (end == CLOSES)
            rank_close();
        if (end == IS_KILLED)
            rank_die();
        _exit(EXIT_SUCCESS);
    }
    /* A keep-alive that a sender leaves unread turns its exit into a connection reset. */
    for (int64_t until = opal__deadline(600 * SECOND / 1000); opal__now() < until;)
        AT(linger());
    int counts[8] = {0};
    for (int other = 1; other < me.count; other++) {
        rank_tell(other);
        CHECK(rank_read_idle(other, &counts[other], sizeof complete));
        AT(rank_await_end(other));
    }
    nap(pause);
    for (int other = 1; other < me.count; other++) {
        for (int i = 0; i < counts[other]; i++) {
            GET(at(other, 1), length, i);
            opal_send(me.worker, at(other, 2), "", 0);
        }
        CHECK_STATUS(opal_recv(me.worker, at(other, 3), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    }
    test_log();
}

static void check_by_seed(int64_t pause) {
    check_complete_sends(me.seed % 2 ? 16000 : 0, me.seed % ENDING_COUNT, pause);
}

static void complete_sends_arrive_over_tcp(void) {
    setenv("UCX_TCP_MAX_POLL", "1", true); /* as if there were many more links */
    check_by_seed(SECOND * 6 / 10);
}

static void use_shared_memory(const char *transports) {
    setenv("UCX_TLS", transports, true);
    setenv("UCX_MM_ERROR_HANDLING", "y", true);
}

static void complete_sends_arrive_over_shared_memory(void) {
    use_shared_memory(me.seed % 4 < 2 ? "sm" : "sm,tcp");
    setenv("UCX_MM_FIFO_MAX_POLL", "1",
           true); /* so that the keep-alive comes before the last packet */
    setenv("UCX_MM_FIFO_SIZE", "256", true);
    check_by_seed(SECOND * 6 / 10);
}

static void window_is_cut_to_the_socket(void) {
    if (me.seed % 2)
        setenv("UCX_TCP_RCVBUF", "16k", true);
    check_complete_sends(3000, EXITS, 0);
}

static const char *slow_down_loopback(void) {
    const char *obstacle = confine_network();
    /* NOLINTNEXTLINE(cert-env33-c) */
    if (!obstacle && system("ip link set lo mtu 1500 && tc qdisc add dev lo root tbf rate 1mbit "
                            "burst 2k limit 1m") != 0)
        return "it needs ip, tc and the kernel's tbf";
    return obstacle;
}

static void full_socket_loses_nothing(void) {
    setenv("UCX_TCP_SNDBUF", me.seed % 2 ? "8k" : "auto", true);
    check_complete_sends(100, EXITS, 0);
}

/* The longest is also longer than the window. */
static void fragments_make_whole_messages(void) {
    use_shared_memory("sm");
    rank_join(NULL);
    const size_t lengths[] = {UCX_FRAGMENT_MAX, UCX_FRAGMENT_MAX + 1, 2 * (size_t)UCX_FRAGMENT_MAX,
                              UCX_MESSAGE_MAX};
    for (size_t i = 0; i < OPAL_COUNT(lengths); i++) {
        if (me.id == 0)
            PUT(at(1, 1), lengths[i], i);
        else
            GET(at(0, 1), lengths[i], i);
    }
}

/* The kernel drops an orphaned socket that faces a full window after about 45 seconds. */
static void complete_sends_outlast_the_kernel(void) {
    check_complete_sends(16000, CLOSES, 50 * SECOND);
}

/* ---- The host's signals ---- */

typedef struct signal_state {
    struct sigaction actions[NSIG];
    sigset_t mask;
    stack_t stack;
} signal_state;

static signal_state read_signals(void) {
    signal_state state = {0};
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &state.actions[number]);
    pthread_sigmask(SIG_BLOCK, NULL, &state.mask);
    sigaltstack(NULL, &state.stack);
    return state;
}

#define BIT(number) (1ULL << ((number)-1))
#define CRASH_SIGNALS (BIT(SIGILL) | BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGFPE))

static const struct signal_case {
    const char *variable, *value;
    uint64_t taken; /* the signals that UCX is to handle */
    bool host_uses_ucx, host_has_defaults, ucx_fails;
} signal_cases[] = {{0},
                    {.host_has_defaults = true},
                    {.host_uses_ucx = true},
                    {"UCX_TLS", "no_such_transport", .ucx_fails = true},
                    {"UCX_HANDLE_ERRORS", "bt", CRASH_SIGNALS},
                    {"UCX_HANDLE_ERRORS", "none"},
                    {"UCX_ERROR_SIGNALS", "SIGBUS", BIT(SIGBUS)},
                    {"UCX_ERROR_SIGNALS", ""},
                    {"UCX_DEBUG_SIGNO", "SIGUSR2", BIT(SIGUSR2)}};

static void check_signals(const signal_state *before, uint64_t taken) {
    const int flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    signal_state now = read_signals();
    for (int number = 1; number < NSIG; number++) {
        const struct sigaction *was = &before->actions[number], *is = &now.actions[number];
        bool same = is->sa_handler == was->sa_handler && !((is->sa_flags ^ was->sa_flags) & flags);
        REQUIRE(same == !(taken & BIT(number)), "the handler of signal %d is %s", number,
                same ? "not UCX's" : "replaced");
        REQUIRE(sigismember(&now.mask, number) == sigismember(&before->mask, number),
                "the mask of signal %d has changed", number);
    }
    bool same = now.stack.ss_flags == before->stack.ss_flags &&
                (now.stack.ss_flags & SS_DISABLE || now.stack.ss_sp == before->stack.ss_sp);
    REQUIRE(same == !(taken & CRASH_SIGNALS), "the signal stack is %s",
            same ? "not UCX's" : "replaced");
}

static void on_signal(int number) {
    _exit(number);
}

static void host_keeps_its_signals(void) {
    static char stack[1 << 16];
    const struct signal_case *plan = &signal_cases[me.seed % OPAL_COUNT(signal_cases)];
    unsetenv("UCX_HANDLE_ERRORS");
    unsetenv("UCX_ERROR_SIGNALS");
    unsetenv("UCX_DEBUG_SIGNO");
    if (plan->variable)
        setenv(plan->variable, plan->value, true);
    if (plan->taken & CRASH_SIGNALS)
        setenv("UCX_HANDLE_ERRORS", "bt", true); /* not the default of every release */
    if (!plan->host_has_defaults) {
        struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK | SA_RESTART};
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
        sigaction(SIGSEGV, &action, NULL);
        sigaction(SIGBUS, &action, NULL);
        sigaction(SIGHUP, &action, NULL);
    }
    CHECK(!plan->host_uses_ucx || dlopen("libucp.so.0", RTLD_NOW));
    signal_state before = read_signals();
    for (int life = 0; life < 2; life++) {
        rank_join("self,ucx");
        if (plan->ucx_fails)
            CHECK_CONTAINS(test_log(), plan->variable);
        else
            AT(link_with(me.next));
        AT(check_signals(&before, plan->taken));
        AT(rank_meet());
        CHECK_OK(rank_close());
        AT(check_signals(&before, plan->taken));
    }
}

#define UCX .only = "ucx"
#define SHORT_CLOSE "transport_base_close_timeout", "50ms"
#define WIDE SHORT_CLOSE, "transport_ucx_window", "4m"

static const scenario ucx_scenarios[] = {
    SCENARIO(order_survives_overtaking, 2, UCX),
    SCENARIO(damaged_packet_ends_the_link, 2, UCX, .jobs = OPAL_COUNT(damages)),
    SCENARIO(packet_without_the_token_is_ignored, 2, UCX),
    SCENARIO(loaded_only_on_request, 2, MANUAL, UCX),
    SCENARIO(link_names_its_devices, 2, MANUAL, UCX),
    SCENARIO(unusable_ucx_is_passed_over, 2, MANUAL, UCX),
    SCENARIO(link_that_needs_the_keepalive_is_refused, 2, MANUAL | LEAVES, UCX,
             .prepare = write_ucx_conf),
    SCENARIO(bad_variable_is_named, 2, MANUAL, UCX),
    SCENARIO(many_transfers_cost_the_same_each, 2, 0, {"transport_ucx_eager_limit", "64"}, UCX),
    SCENARIO(worker_sleeps_while_hellos_wait, 8, UCX),
    SCENARIO(complete_sends_arrive_over_tcp, 8, MANUAL | KILLS, {SHORT_CLOSE}, UCX, .jobs = 3,
             .long_jobs = 6),
    SCENARIO(complete_sends_arrive_over_shared_memory, 2, MANUAL | KILLS, {WIDE}, UCX, .jobs = 2,
             .long_jobs = 12),
    SCENARIO(window_is_cut_to_the_socket, 2, MANUAL | LEAVES, {WIDE}, UCX, .jobs = 2),
    SCENARIO(full_socket_loses_nothing, 2, MANUAL | LEAVES, UCX, .jobs = 2,
             .prepare = slow_down_loopback),
    SCENARIO(fragments_make_whole_messages, 2, MANUAL, {"transport_ucx_eager_limit", "1m"}, UCX),
    SCENARIO(complete_sends_outlast_the_kernel, 2, MANUAL | LEAVES | LONG_ONLY, {WIDE}, UCX),
    SCENARIO(host_keeps_its_signals, 2, MANUAL, UCX, .jobs = OPAL_COUNT(signal_cases)),
    {0}};

const scenario *const scenario_lists[] = {ucx_scenarios, NULL};
