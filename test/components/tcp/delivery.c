/*
 * A complete send arrives, however its sender exits. The sender is a child process, on loopback or
 * at the other end of a veth pair. If the build has OpenSSL, the veth link is encrypted, and the
 * loopback tests are repeated on an encrypted local link.
 */
#include "test/components/tcp/support.h"

#include "opal/util/clock.h"
#include "opal/util/list.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RECEIVER, SENDER };
enum { LONGEST = 100000, BURST = 5 };

typedef enum ending { LEAVES, EXITS, IS_KILLED, ENDINGS } ending;
typedef enum sending { BLOCKING, NONBLOCKING, BUFFERED, SENDINGS } sending;

/* The steps that the two processes wait for, in order. */
enum { FORKED, SENDER_ISOLATED, RECEIVER_LISTENS, SENDER_MAY_START };

typedef struct plan {
    bool remote, shaped, narrow_window, clear;
    sending sending;
    size_t length;
    long count;
    ending ending;
} plan;

static struct {
    atomic_int step;
    atomic_long complete; /* sends */
    size_t address_length;
    unsigned char address[4096];
} * shared;

static pid_t child;
static party *receiver;
static unsigned char source[LONGEST + 256];

static void await_step(int step) {
    while (shared->step < step)
        usleep(1000);
}

static party *create_party(int id, const plan *how, const char *remote_interface) {
    return PARTY(id, "transport_tcp_if_include", how->remote ? remote_interface : "lo",
                 "transport_tcp_encrypt", opal__tcp_tls_is_built && !how->clear ? "true" : "false");
}

/* ---- The sender ---- */

static void require(bool condition) {
    if (!condition)
        abort();
}

/* Returns how many sends it has completed. */
static long send_some(opal_worker *worker, const plan *how, long first) {
    opal_envelope to = {.peer = RECEIVER};
    opal_request requests[BURST];
    if (how->sending == BLOCKING) {
        require(opal_send(worker, to, source + first % 256, how->length) == OPAL_OK);
        return 1;
    }
    for (long i = 0; i < BURST; i++) {
        const void *data = source + (first + i) % 256;
        require((how->sending == BUFFERED
                     ? opal_bsend(worker, to, data, how->length)
                     : opal_isend(worker, to, data, how->length, &requests[i])) == OPAL_OK);
    }
    require((how->sending == BUFFERED
                 ? opal_worker_flush(worker, OPAL_FOREVER)
                 : opal_request_wait_all(requests, BURST, OPAL_FOREVER)) == OPAL_OK);
    return BURST;
}

static void run_sender(const plan *how) {
    require(!how->remote || unshare(CLONE_NEWNET) == 0);
    shared->step = SENDER_ISOLATED;
    await_step(RECEIVER_LISTENS);
    require(!how->remote || shell("ip address add 10.9.0.2/24 dev far0 && ip link set far0 up"));
    if (how->shaped) /* without tc the packets are only not delayed */
        shell("tc qdisc add dev far0 root tbf rate 20mbit burst 4k latency 20ms");
    opal_worker *worker = create_party(SENDER, how, "far0")->worker;
    require(opal_worker_add_peer(worker, shared->address, shared->address_length, NULL) == OPAL_OK);
    require(opal_send(worker, (opal_envelope){.peer = RECEIVER}, NULL, 0) == OPAL_OK);
    await_step(SENDER_MAY_START);

    while (shared->complete < how->count)
        shared->complete += send_some(worker, how, shared->complete);
    if (how->ending == IS_KILLED)
        raise(SIGKILL);
    require(how->ending == EXITS || opal_worker_destroy(worker) == OPAL_OK);
    exit(EXIT_SUCCESS);
}

/* ---- The receiver ---- */

static void answer(void) {
    opal_bsend(receiver->worker, (opal_envelope){.peer = SENDER}, NULL, 0);
}

/* Leaves the sender linked and waiting, with an answer unread in its socket. False is a skip. */
static bool link_to_sender(plan how) {
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (unsigned char)test_random(&seed);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (how.remote && !enter_network_namespace("a lossy network"))
        return false;
    if ((child = fork()) == 0)
        run_sender(&how);
    await_step(SENDER_ISOLATED);
    if (how.remote && !(make_veth_pair(child, "a lossy network") &&
                        shell("ip address add 10.9.0.1/24 dev near0")))
        return false;

    receiver = create_party(RECEIVER, &how, "near0");
    for (size_t i = 0; how.narrow_window && i < receiver->listening; i++)
        setsockopt(receiver->listeners[i], SOL_SOCKET, SO_RCVBUF, &(int){200000}, sizeof(int));
    const void *address = opal_worker_address(receiver->worker, &shared->address_length);
    memcpy(shared->address, address, shared->address_length);
    shared->step = RECEIVER_LISTENS;
    ASSERT_OK(opal_recv(receiver->worker, (opal_envelope){.peer = OPAL_ANY_PEER}, NULL, 0, NULL));
    answer();
    return true;
}

static void kill_sender(void) {
    if (child > 0) {
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    child = 0;
}

static void clean_up(void) {
    kill_sender();
    parties_destroy();
}

static void await_sender(void) {
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    child = 0;
    ck_assert(WIFEXITED(status) ? WEXITSTATUS(status) == 0 : WTERMSIG(status) == SIGKILL);
}

/* Receives, checks and answers messages, up to the one before `end` or to the sender's end. Returns
 * the number of the next. */
static long receive(size_t length, long next, long end) {
    static unsigned char buffer[LONGEST];
    for (; next < end; next++) {
        opal_status status =
            opal_recv(receiver->worker, (opal_envelope){.peer = SENDER}, buffer, length, NULL);
        if (status == OPAL_ERR_PEER_GONE)
            break;
        if (status != OPAL_OK || memcmp(buffer, source + next % 256, length) != 0)
            ck_abort_msg("message %ld is wrong: %s", next, opal_last_error());
        answer();
    }
    return next;
}

static const size_t lengths[] = {8, 1000, 8000, 60000, LONGEST};

/* The sender is killed in the middle of its work: with a receiver that has stopped reading, when it
 * has come to a halt or after half a second. */
START_TEST(a_kill_on_loopback_loses_nothing) {
    size_t length = lengths[_i % OPAL_COUNT(lengths)];
    int variant = _i / (int)OPAL_COUNT(lengths);
    link_to_sender((plan){.sending = variant / 2 % SENDINGS, .length = length, .count = LONG_MAX});
    shared->step = SENDER_MAY_START;
    uint64_t seed = _i;
    long got = receive(length, 0, 1 + (long)(test_random(&seed) % 200));
    for (long seen = -1, left = variant % 2 * 25L; left-- > 0 && seen != shared->complete;
         usleep(20000))
        seen = shared->complete;
    kill_sender();
    answer();
    ck_assert_int_ge(receive(length, got, LONG_MAX), shared->complete);
}
END_TEST

/* Here the socket takes much more than the kernel can send. */
START_TEST(a_send_that_waits_in_the_socket_is_not_complete) {
    plan how = {.narrow_window = true, .sending = _i, .length = 20000, .count = LONG_MAX};
    link_to_sender(how);
    shared->step = SENDER_MAY_START;
    for (long seen = 0; seen == 0 || seen != shared->complete; usleep(50000))
        seen = shared->complete;
    kill_sender();
    ck_assert_int_ge(receive(how.length, 0, LONG_MAX), shared->complete);
}
END_TEST

/* These sends also show that a sender need not wait for a receiver that computes. The kernel keeps
 * the socket of a process that has ended for a minute or two. */
START_TEST(a_sender_ends_while_the_receiver_computes) {
    plan how = {.remote = _i >= 2 * ENDINGS,
                .length = _i % 2 ? 8 : 8000,
                .count = 50,
                .ending = _i / 2 % ENDINGS};
    if (!link_to_sender(how))
        return;
    shared->step = SENDER_MAY_START;
    await_sender();
    if (test_is_long() && _i == 2 * EXITS)
        sleep(70);
    answer();
    ck_assert_int_eq(receive(how.length, 0, LONG_MAX), how.count);
}
END_TEST

/* Every packet of the last sends is lost once. */
START_TEST(lost_packets_are_resent_or_reported) {
    plan how = {
        .remote = true, .length = 1000, .count = 3, .ending = _i % ENDINGS, .clear = _i >= ENDINGS};
    if (!link_to_sender(how) || !drop_packets("meta length > 1000", "a lossy network"))
        return;
    shared->step = SENDER_MAY_START;
    while (shared->complete < how.count)
        usleep(1000);
    if (how.ending == IS_KILLED)
        await_sender();
    usleep(100000);
    answer();
    ck_assert(shell("nft flush ruleset"));
    ck_assert_int_eq(receive(how.length, 0, LONG_MAX), how.ending == IS_KILLED ? 0 : how.count);
    if (how.ending == IS_KILLED)
        ASSERT_CONTAINS(opal_last_error(), "its last messages may be lost");
}
END_TEST

START_TEST(a_stream_survives_delay_and_loss) {
    plan how = {.remote = true,
                .shaped = true,
                .sending = _i / 2 % SENDINGS,
                .length = 3000,
                .count = 200,
                .ending = _i % 2 ? EXITS : LEAVES};
    if (!link_to_sender(how) || !drop_packets("numgen random mod 25 == 0", "a lossy network"))
        return;
    shared->step = SENDER_MAY_START;
    ck_assert_int_eq(receive(how.length, 0, how.count), how.count);
}
END_TEST

/* ---- Two workers in one process ---- */

START_TEST(both_may_send_more_than_the_kernel_holds_before_they_receive) {
    enum { COUNT = 200, LENGTH = 60000 };
    party *pair[] = {PLAIN_PARTY(0), PLAIN_PARTY(1)};
    introduce(pair[0], pair[1]);
    static opal_request requests[2 * COUNT];
    for (int i = 0; i < 2 * COUNT; i++)
        ASSERT_OK(opal_isend(pair[i % 2]->worker, envelope_of(pair[1 - i % 2]), source, LENGTH,
                             &requests[i]));
    for (int i = 0; i < 2 * COUNT; i++)
        ASSERT_OK(complete(&requests[i]));
}
END_TEST

/* The kernel's window alone would let such messages trickle on until its buffer overflows. */
START_TEST(sends_to_a_receiver_that_computes_stop_at_a_bound) {
    party *a = PLAIN_PARTY(0), *b = PLAIN_PARTY(1);
    introduce(a, b);
    converse(a, b);
    opal_request request;
    size_t bytes = 0;
    do {
        ck_assert_uint_le(bytes, WIRE_UNREAD_MAX);
        ASSERT_OK(opal_isend(a->worker, envelope_of(b), source, 1000, &request));
        bytes += 1000;
    } while (opal_request_wait(&request, OPAL_MILLISECONDS(300)) == OPAL_OK);
    ASSERT_OK(complete(&request));
}
END_TEST

/* Each delayed acknowledgement would cost a tick of the kernel or more, several times a burst. */
START_TEST(short_sends_do_not_wait_for_delayed_acknowledgements) {
    int64_t best = INT64_MAX;
    for (int id = 0; id < 10; id += 2) {
        party *a = PLAIN_PARTY(id), *b = PLAIN_PARTY(id + 1);
        introduce(a, b);
        for (int i = 0; i < 50; i++)
            converse(a, b);
        int64_t start = opal__now();
        for (int i = 0; i < 100; i++)
            ASSERT_OK(opal_send(a->worker, envelope_of(b), source, lengths[_i]));
        int64_t took = opal__now() - start;
        best = took < best ? took : best;
        parties_destroy();
    }
    ck_assert_int_lt(best, OPAL_MILLISECONDS(8));
}
END_TEST

/* The sender learns that its messages have left and that the receiver has gone in the same poll. */
START_TEST(a_send_that_has_arrived_succeeds_though_the_receiver_has_left) {
    party *a = PLAIN_PARTY(0), *b = PLAIN_PARTY(1);
    introduce(a, b);
    converse(a, b);
    opal_request request;
    int count = 0;
    do {
        ASSERT_OK(opal_isend(a->worker, envelope_of(b), source, 60000, &request));
        count++;
    } while (request.status == OPAL_OK);
    static unsigned char buffer[60000];
    for (; count > 0; count--)
        ASSERT_OK(opal_recv(b->worker, envelope_of(a), buffer, sizeof buffer, NULL));
    party_destroy(b);
    ASSERT_OK(complete(&request));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tcp_delivery");
    TCase *group = test_group(suite, "delivery");
    tcase_add_checked_fixture(group, NULL, clean_up);
    int rounds = test_is_long() ? 10 : 1;
    tcase_add_loop_test(group, a_kill_on_loopback_loses_nothing, 0,
                        rounds * (int)OPAL_COUNT(lengths) * 2 * SENDINGS);
    tcase_add_loop_test(group, a_send_that_waits_in_the_socket_is_not_complete, 0, NONBLOCKING + 1);
    tcase_add_loop_test(group, a_sender_ends_while_the_receiver_computes, 0, 4 * ENDINGS);
    tcase_add_loop_test(group, lost_packets_are_resent_or_reported, 0, 2 * ENDINGS);
    tcase_add_loop_test(group, a_stream_survives_delay_and_loss, 0, rounds * 2 * SENDINGS);
    tcase_add_test(group, sends_to_a_receiver_that_computes_stop_at_a_bound);
    tcase_add_test(group, both_may_send_more_than_the_kernel_holds_before_they_receive);
    tcase_add_test(group, a_send_that_has_arrived_succeeds_though_the_receiver_has_left);
    if (test_is_long())
        tcase_add_loop_test(group, short_sends_do_not_wait_for_delayed_acknowledgements, 0, 3);
    if (!(group = encrypted_group(suite, "encrypted", clean_up)))
        return suite;
    tcase_add_loop_test(group, a_kill_on_loopback_loses_nothing, 0,
                        (int)OPAL_COUNT(lengths) * 2 * (test_is_long() ? rounds * SENDINGS : 1));
    tcase_add_loop_test(group, a_send_that_waits_in_the_socket_is_not_complete, 0, NONBLOCKING + 1);
    tcase_add_test(group, sends_to_a_receiver_that_computes_stop_at_a_bound);
    tcase_add_test(group, both_may_send_more_than_the_kernel_holds_before_they_receive);
    tcase_add_test(group, a_send_that_has_arrived_succeeds_though_the_receiver_has_left);
    return suite;
}
