/* How tcp listens and makes links, among stray connections, impostors and slow peers. */
#include "test/components/tcp/support.h"

#include "opal/util/clock.h"
#include "opal/util/list.h"
#include "test/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

/* ---- Settings ---- */

START_TEST(a_range_chooses_the_family) {
    const char *range = _i ? "::1/128" : "127.0.0.0/8";
    party *a = PARTY(0, "transport_tcp_if_include", range), *b = PLAIN_PARTY(1);
    if (_i && b->listening < 2) {
        test_skip("tcp over IPv6", "loopback has no IPv6 address");
        return;
    }
    ck_assert_uint_eq(a->listening, 1);
    introduce(a, b);
    converse(b, a);
    opal_peer_info info = info_of(b, a);
    tcp_text addr = opal__tcp_text(a->addrs[0]);
    ck_assert_str_eq(info.transport, "tcp");
    ASSERT_CONTAINS(addr.text, _i ? "[::1]:" : "127.0.0.1:");
    ASSERT_CONTAINS(info.detail, addr.text);
}
END_TEST

START_TEST(one_host_keeps_to_loopback) {
    party *a = party_create(0, OPAL_WORKER_ONE_HOST,
                            (const char *const[]){"transport_tcp_if_include", "", NULL});
    ck_assert_uint_eq(a->listening, 1);
    ck_assert(opal__tcp_is_loopback(&a->addrs[0].ip));
}
END_TEST

static const struct {
    const char *settings[3], *warning; /* empty: it is silent */
    bool listens;
} warnings[] = {
    {{"transport_tcp_if_include", "lo,nosuch0"}, "\"nosuch0\" in transport_tcp_if_include", true},
    {{"transport_tcp_if_exclude", "nosuch0"}, "", true},
    {{"transport_tcp_if_exclude", "lo"}, "leave no interface", false},
};

START_TEST(a_setting_that_misses_is_a_warning) {
    party *a = party_create(0, 0, warnings[_i].settings);
    const char *log = test_log();
    ASSERT_CONTAINS(log, warnings[_i].warning);
    ck_assert_int_eq(!*log, !*warnings[_i].warning);
    ck_assert_int_eq(a->listening > 0, warnings[_i].listens);
}
END_TEST

START_TEST(interfaces_without_carrier_crowd_out_no_other) {
    if (!enter_network_namespace("many interfaces") || !make_veth_pair(getpid(), "many interfaces"))
        return;
    ck_assert(shell("for n in $(seq 200); do echo link add dead$n type veth peer name end$n; "
                    "echo address add 10.8.$n.1/24 dev dead$n; echo link set dead$n up; done | "
                    "ip -batch - && ip address add 10.9.0.1/24 dev near0 && ip link set far0 up"));
    party *a = PARTY(0, "transport_tcp_if_include", _i ? "10.0.0.0/8" : "",
                     "transport_tcp_if_exclude", "lo");
    tcp_text first = opal__tcp_text(a->addrs[0]);
    ASSERT_CONTAINS(first.text, "10.9.0.1:");
    ck_assert_uint_eq(a->listening, _i ? WIRE_ADDRS_MAX : 1);
    ck_assert_str_eq(test_log(), "");
}
END_TEST

static party *party_on_ports(int id, int least, int most) {
    char from[8], to[8];
    snprintf(from, sizeof from, "%d", least);
    snprintf(to, sizeof to, "%d", most);
    return PARTY(id, ON_ONE_ADDRESS, "transport_tcp_port_min", from, "transport_tcp_port_max", to);
}

START_TEST(ports_come_from_the_range) {
    /* Below the ports that the system hands out, and apart for each run. */
    int least = 20000 + getpid() % 3000 * 4, most = least + 3;
    party *all[5];
    int count = 0;
    for (; count < 5 && (all[count] = party_on_ports(count * 2, least, most))->listening; count++)
        ck_assert(all[count]->addrs[0].port >= least && all[count]->addrs[0].port <= most);
    ck_assert(count >= 2 && count <= 4);
    const char *log = test_log();
    ASSERT_CONTAINS(log, "widen transport_tcp_port_min and transport_tcp_port_max");

    /* A port is free again at once, though its last connection lingers in the kernel. */
    introduce(all[0], all[1]);
    converse(all[0], all[1]);
    int port = all[1]->addrs[0].port;
    party_destroy(all[1]);
    ck_assert_uint_eq(party_on_ports(1, port, port)->listening, 1);
}
END_TEST

START_TEST(one_end_of_the_range_is_enough) {
    ck_assert_int_ge(party_on_ports(0, 65000, 0)->addrs[0].port, 65000);
    int port = party_on_ports(1, 0, 1100)->addrs[0].port;
    ck_assert(port >= 1024 && port <= 1100);
}
END_TEST

/* ---- Stray connections ---- */

START_TEST(junk_is_dropped_and_blocks_nothing) {
    party *a = PLAIN_PARTY(0), *b = PARTY(1, "transport_tcp_greeting_timeout", "900s");
    int before = count_descriptors();
    static const char junk[][WIRE_HELLO_SIZE] = {"GET / HTTP/1.1\r\n\r\n", "OPAL\1", "OPAL\3\0\1",
                                                 "OPAL\3\0\0\0a wrong token"};
    for (size_t i = 0; i < OPAL_COUNT(junk); i++) {
        int fd = connect_to(b->addrs[0]);
        ck_assert_int_eq(write(fd, junk[i], sizeof junk[i]), sizeof junk[i]);
        while (!is_closed(fd))
            run_all(0);
        close(fd);
    }
    close(connect_to(b->addrs[0]));
    int silent = connect_to(b->addrs[0]), halting = connect_to(b->addrs[0]);
    ck_assert_int_eq(write(halting, "OPAL\3", 5), 5);

    introduce(a, b);
    converse(a, b);
    close(silent);
    close(halting);
    while (count_descriptors() != before + 2)
        run_all(0);
    ck_assert_str_eq(test_log(), "");
}
END_TEST

START_TEST(a_silent_connection_is_dropped_by_a_sleeping_worker) {
    party *a = PARTY(0, "transport_tcp_greeting_timeout", "50ms");
    int silent = connect_to(a->addrs[0]);
    while (!is_closed(silent)) {
        struct pollfd worker = {.fd = opal_worker_fd(a->worker), .events = POLLIN};
        if (opal_worker_arm(a->worker) == OPAL_OK)
            poll(&worker, 1, -1);
        opal_worker_progress(a->worker, 0);
    }
    close(silent);
}
END_TEST

START_TEST(a_crowd_of_silent_connections_holds_few_descriptors) {
    enum { CROWD = 300, KEPT = 64 };
    party *a = PLAIN_PARTY(0), *b = PARTY(1, "transport_tcp_greeting_timeout", "900s");
    int before = count_descriptors();
    for (int i = 0; i < CROWD; i++) {
        connect_to(b->addrs[0]);
        run_all(0);
    }
    introduce(a, b);
    converse(a, b);
    ck_assert_int_le(count_descriptors(), before + CROWD + KEPT + 2);
}
END_TEST

/* ---- Slow and crossing peers ---- */

START_TEST(both_sides_at_once_make_one_link) {
    party *pair[] = {PLAIN_PARTY(_i % 2), PLAIN_PARTY(1 - _i % 2)};
    introduce(pair[0], pair[1]);
    int before = count_descriptors(), got[2] = {-1, -1};
    opal_request requests[4];
    for (int i = 0; i < 2; i++) {
        opal_envelope other = envelope_of(pair[1 - i]);
        ASSERT_OK(opal_isend(pair[i]->worker, other, &pair[i]->id, sizeof(int), &requests[i]));
        ASSERT_OK(opal_irecv(pair[i]->worker, other, &got[i], sizeof(int), &requests[2 + i]));
    }
    uint64_t seed = _i;
    for (int poll = 0; poll < 8; poll++)
        opal_worker_progress(pair[test_random(&seed) % 2]->worker, 0);
    for (int i = 0; i < 4; i++)
        ASSERT_OK(complete(&requests[i]));
    ck_assert(got[0] == pair[1]->id && got[1] == pair[0]->id);
    while (count_descriptors() != before + 2)
        run_all(0);
    converse(pair[0], pair[1]);
}
END_TEST

START_TEST(a_busy_peer_may_answer_late_and_welcomes_one_address) {
    party *a = PARTY(0, "transport_tcp_connect_timeout", "50ms"), *b = PLAIN_PARTY(1);
    introduce(a, b);
    int before = count_descriptors();
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    while (count_descriptors() < before + (int)b->listening)
        run_one(a, 10);
    run_one(a, 200);
    ck_assert_int_eq(info_of(a, b).state, OPAL_PEER_CONNECTING);
    ASSERT_OK(complete(&request));
    converse(a, b);
    while (count_descriptors() != before + 2)
        run_all(0);
}
END_TEST

/* With its queue full, a listener's kernel ignores a new connection. Returns the filler. */
static int fill_queue(const party *self) {
    ck_assert_int_eq(listen(self->listeners[0], 0), 0);
    return connect_to(self->addrs[0]);
}

START_TEST(a_slow_connector_is_told_to_connect_again) {
    party *a = PARTY(0, "transport_tcp_connect_timeout", "500ms");
    party *b = PARTY(1, ON_ONE_ADDRESS, "transport_tcp_greeting_timeout", "50ms",
                     "transport_base_verbose", "info");
    introduce(a, b);
    close(fill_queue(b));
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    /* The kernel connects on its second try, while `a` is away and so does not greet. */
    ck_assert_int_eq(listen(b->listeners[0], 16), 0);
    while (!strstr(test_log(), "it stayed silent"))
        run_one(b, 10);
    ASSERT_OK(complete(&request));
    converse(a, b);
}
END_TEST

START_TEST(a_full_listen_queue_is_no_death) {
    party *a = PARTY(0, "transport_tcp_connect_timeout", "50ms"), *b = PARTY(1, ON_ONE_ADDRESS);
    introduce(a, b);
    close(fill_queue(b));
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    while (!strstr(test_log(), "net.core.somaxconn")) {
        run_one(a, 10);
        ck_assert_int_eq(info_of(a, b).state, OPAL_PEER_CONNECTING);
    }
    run_one(a, 200);
    ck_assert_str_eq(test_log(), "");
    if (_i)
        party_destroy(b);
    ASSERT_STATUS(complete(&request), _i ? OPAL_ERR_PEER_GONE : OPAL_OK);
}
END_TEST

/* To the connecting side, a queue that stays full is the same as a firewall that drops the port. */
START_TEST(only_a_large_job_retries_an_ignored_port_for_ever) {
    enum { QUEUE = 8 };
    static const int sizes[] = {0, QUEUE / 2, QUEUE / 2 + 1};
    if (sizes[_i] == QUEUE / 2 && is_emulated()) {
        test_skip("a small job's ignored port", "qemu does not pass on a listen queue's length");
        return;
    }
    job_size = sizes[_i];
    party *a = PARTY(0, ON_ONE_ADDRESS, "transport_tcp_connect_timeout", "50ms",
                     "transport_tcp_partition_timeout", "2s");
    party *b = PARTY(1, ON_ONE_ADDRESS);
    job_size = 0;
    ck_assert_int_eq(listen(a->listeners[0], QUEUE), 0);
    introduce(a, b);
    close(fill_queue(b));
    opal_request request;
    int64_t start = opal__now();
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    if (sizes[_i] > QUEUE / 2) {
        ASSERT_STATUS(opal_request_wait(&request, OPAL_MILLISECONDS(2500)), OPAL_ERR_TIMEOUT);
        ASSERT_OK(complete(&request));
    } else {
        ASSERT_REFUSED(opal_request_wait(&request, OPAL_FOREVER), OPAL_ERR_PEER_GONE, "firewall");
        ck_assert_int_ge(opal__now() - start, OPAL_MILLISECONDS(2000));
    }
    ck_assert_ptr_nonnull(strstr(test_log(), "still connecting"));
}
END_TEST

/* ---- Wrong addresses ---- */

static const struct {
    char reply[WIRE_REPLY_SIZE];
    const char *reason; /* NULL: it says nothing, and stays */
} impostors[] = {{"HTTP/1.1 400 Bad Request", "another program listens there"},
                 {"OPAL\3\0\1\0not the answer", "the answer was not the peer's"},
                 {"", "it closed the connection without an answer"},
                 {"", NULL}};

static void play_impostor(int fd, int which) {
    char hello[WIRE_HELLO_SIZE];
    ck_assert_int_eq(recv(fd, hello, sizeof hello, MSG_WAITALL), sizeof hello);
    if (*impostors[which].reply)
        ck_assert_int_eq(write(fd, impostors[which].reply, WIRE_REPLY_SIZE), WIRE_REPLY_SIZE);
    if (impostors[which].reason)
        close(fd);
}

START_TEST(an_impostor_is_passed_over) {
    party *a = PLAIN_PARTY(0), *b = PLAIN_PARTY(1);
    if (b->listening < 2) {
        test_skip("a second address", "loopback has only one");
        return;
    }
    introduce(a, b);
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    play_impostor(intercept(b, a), _i);
    ASSERT_OK(complete(&request));
    opal_peer_info info = info_of(a, b);
    tcp_text second = opal__tcp_text(b->addrs[1]);
    ASSERT_CONTAINS(info.detail, second.text);
}
END_TEST

/* Runs only the caller until its send has failed, and checks that the error lists an attempt. */
static void expect_failure(opal_request *request, tcp_addr addr, const char *reason) {
    ASSERT_STATUS(opal_request_wait(request, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    char attempt[200];
    tcp_text text = opal__tcp_text(addr);
    snprintf(attempt, sizeof attempt, "%s (%s", text.text, reason);
    ASSERT_CONTAINS(opal_last_error(), attempt);
}

START_TEST(an_impostor_alone_is_an_error) {
    party *a = PLAIN_PARTY(0), *b = PARTY(1, ON_ONE_ADDRESS);
    introduce(a, b);
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    play_impostor(intercept(b, a), _i);
    expect_failure(&request, b->addrs[0], impostors[_i].reason);
}
END_TEST

START_TEST(another_worker_at_the_address_refuses) {
    party *a = PLAIN_PARTY(0), *b = PARTY(1, ON_ONE_ADDRESS);
    introduce(a, b);
    tcp_addr addr = b->addrs[0];
    party_destroy(b);
    party *successor = party_on_ports(1, addr.port, addr.port);
    opal_request request;
    opal_isend(a->worker, envelope_of(successor), "hello", 6, &request);
    ASSERT_STATUS(complete(&request), OPAL_ERR_PEER_GONE);
    opal_peer_info info = info_of(a, successor);
    ASSERT_CONTAINS(info.detail, opal__tcp_is_loopback(&addr.ip)
                                     ? "the worker there is another"
                                     : "lacks the secret of the peer's address");
}
END_TEST

START_TEST(the_error_lists_each_attempt) {
    if (!enter_network_namespace("a silent machine"))
        return;
    party *a = PARTY(0, "transport_tcp_connect_timeout", "100ms"), *b = PLAIN_PARTY(1);
    introduce(a, b);
    if (!drop_packets("ip daddr 127.0.0.1", "a silent machine"))
        return;
    if (b->listening > 1)
        shutdown(b->listeners[1], SHUT_RDWR);
    opal_request request;
    opal_isend(a->worker, envelope_of(b), "hello", 6, &request);
    expect_failure(&request, b->addrs[0], "no response within transport_tcp_connect_timeout");
    if (b->listening > 1)
        ASSERT_CONTAINS(opal_last_error(), "(Connection refused)");
}
END_TEST

/* ---- Descriptors ---- */

static struct rlimit usual_limit;

static void leave_descriptors(int left) {
    getrlimit(RLIMIT_NOFILE, &usual_limit);
    int limit = 0;
    for (; fcntl(limit, F_GETFD) >= 0 || left-- > 0; limit++)
        continue;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, usual_limit.rlim_max}), 0);
}

START_TEST(a_sender_without_a_descriptor_is_told_so) {
    party *a = PLAIN_PARTY(0), *b = PARTY(1, ON_ONE_ADDRESS);
    introduce(a, b);
    leave_descriptors(0);
    opal_status status = opal_send(a->worker, envelope_of(b), "hello", 6);
    setrlimit(RLIMIT_NOFILE, &usual_limit);
    ck_assert_int_ne(status, OPAL_OK);
    ASSERT_CONTAINS(opal_last_error(), "in this process; raise `ulimit -n`");
}
END_TEST

START_TEST(a_send_waits_for_a_receiver_without_a_descriptor) {
    party *a = PLAIN_PARTY(0), *b = PARTY(1, ON_ONE_ADDRESS);
    introduce(a, b);
    leave_descriptors(1);
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    run_all(100);
    setrlimit(RLIMIT_NOFILE, &usual_limit);
    ASSERT_STATUS(opal_request_test(&request), OPAL_PENDING);
    ASSERT_OK(complete(&request));
    converse(a, b);
}
END_TEST

START_TEST(a_silent_connection_gives_up_its_descriptor) {
    party *a = PLAIN_PARTY(0), *b = PARTY(1, ON_ONE_ADDRESS);
    introduce(a, b);
    int before = count_descriptors(), silent = connect_to(b->addrs[0]);
    while (count_descriptors() < before + 2)
        run_all(0);
    leave_descriptors(1);
    converse(a, b);
    setrlimit(RLIMIT_NOFILE, &usual_limit);
    ck_assert(is_closed(silent));
}
END_TEST

/* ---- A build without OpenSSL ---- */

START_TEST(a_build_without_openssl_links_only_in_the_clear) {
    const char *encrypt = _i ? "true" : "false";
    party *a = PARTY(0, "transport_tcp_encrypt", encrypt),
          *b = PARTY(1, "transport_tcp_encrypt", encrypt);
    introduce(a, b);
    if (!_i) {
        converse(a, b);
        return;
    }
    opal_request request;
    opal_isend(a->worker, envelope_of(b), "hello", 6, &request);
    expect_failure(&request, b->addrs[0], "this libopal was built without OpenSSL");
    ASSERT_CONTAINS(opal_last_error(), "set transport_tcp_encrypt=false on both sides");
    int fd = connect_to(b->addrs[0]);
    while (!is_closed(fd))
        run_all(0);
    const char *log = test_log();
    ASSERT_CONTAINS(log, "are refused: this libopal was built without OpenSSL");
}
END_TEST

/* These hold with encryption and without. */
static void add_common_tests(TCase *group) {
    tcase_add_test(group, junk_is_dropped_and_blocks_nothing);
    tcase_add_test(group, a_silent_connection_is_dropped_by_a_sleeping_worker);
    tcase_add_test(group, a_crowd_of_silent_connections_holds_few_descriptors);
    tcase_add_loop_test(group, both_sides_at_once_make_one_link, 0, 24);
    tcase_add_test(group, a_busy_peer_may_answer_late_and_welcomes_one_address);
    tcase_add_test(group, a_slow_connector_is_told_to_connect_again);
    tcase_add_loop_test(group, a_full_listen_queue_is_no_death, 0, 2);
    tcase_add_loop_test(group, only_a_large_job_retries_an_ignored_port_for_ever, 0, 3);
    tcase_add_test(group, another_worker_at_the_address_refuses);
    tcase_add_test(group, a_sender_without_a_descriptor_is_told_so);
    tcase_add_test(group, a_send_waits_for_a_receiver_without_a_descriptor);
    tcase_add_test(group, a_silent_connection_gives_up_its_descriptor);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("tcp_connect");
    TCase *group = test_group(suite, "connect");
    tcase_add_checked_fixture(group, NULL, parties_destroy);
    tcase_add_loop_test(group, a_range_chooses_the_family, 0, 2);
    tcase_add_test(group, one_host_keeps_to_loopback);
    tcase_add_loop_test(group, a_setting_that_misses_is_a_warning, 0, OPAL_COUNT(warnings));
    tcase_add_loop_test(group, interfaces_without_carrier_crowd_out_no_other, 0, 2);
    tcase_add_test(group, ports_come_from_the_range);
    tcase_add_test(group, one_end_of_the_range_is_enough);
    tcase_add_loop_test(group, an_impostor_is_passed_over, 0, OPAL_COUNT(impostors));
    tcase_add_loop_test(group, an_impostor_alone_is_an_error, 0, OPAL_COUNT(impostors) - 1);
    tcase_add_test(group, the_error_lists_each_attempt);
    add_common_tests(group);
    if ((group = encrypted_group(suite, "encrypted", parties_destroy)))
        add_common_tests(group);
    if (!opal__tcp_tls_is_built && can_isolate("a build without OpenSSL")) {
        group = test_group(suite, "without_openssl");
        tcase_add_checked_fixture(group, leave_loopback, parties_destroy);
        tcase_add_loop_test(group, a_build_without_openssl_links_only_in_the_clear, 0, 2);
    }
    return suite;
}
