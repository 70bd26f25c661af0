/* tcp's validation of its settings, and timeouts that change while connections exist. */
#include "test/components/tcp/support.h"

#include "opal/util/list.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

/* ---- Validating ---- */

static const struct {
    const char *settings[5], *finding; /* empty: there is none */
    opal_status status;
} checks[] = {
    {{"transport_tcp_port_min", "9", "transport_tcp_port_max", "8"},
     "(8) is below",
     OPAL_ERR_SETTING},
    {{"transport_tcp_if_include", "lo,127.0.0.0/88"},
     "\"127.0.0.0/88\" in transport_tcp_if_include",
     OPAL_ERR_SETTING},
    {{"transport_tcp_if_exclude", "10.1.0"},
     "\"10.1.0\" in transport_tcp_if_exclude",
     OPAL_ERR_SETTING},
    {{"transport_tcp_if_exclude", "lo"}, "leave no interface", OPAL_OK},
    {{"transport_tcp_if_include", "lo,nosuch0"},
     "\"nosuch0\" in transport_tcp_if_include",
     OPAL_OK},
    {{"transport_tcp_if_exclude", "nosuch0", "transport_tcp_port_min", "20000"}, "", OPAL_OK},
};

START_TEST(a_check_finds_what_a_worker_would) {
    opal_context *context = test_context(checks[_i].settings);
    ASSERT_STATUS(opal_context_check(context, OPAL_CHECK_STRICT), checks[_i].status);
    const char *log = test_log();
    ASSERT_CONTAINS(log, checks[_i].finding);
    ck_assert_msg(!*log == !*checks[_i].finding, "%s", log);

    opal_worker *worker;
    ASSERT_STATUS(opal_worker_create(context, NULL, &worker), checks[_i].status);
    if (!worker)
        ASSERT_CONTAINS(opal_last_error(), checks[_i].finding);
    opal_worker_destroy(worker);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_check_warns_of_ports_that_are_all_privileged) {
    if (!enter_network_namespace("privileged ports"))
        return;
    /* Privileges in a new user namespace do not reach the network that was made before it. */
    if (_i && unshare(CLONE_NEWUSER) != 0) {
        test_skip("privileged ports", "this process cannot give up its privileges");
        return;
    }
    opal_context *context = TEST_CONTEXT("transport_tcp_port_max", "900");
    ASSERT_OK(opal_context_check(context, OPAL_CHECK_STRICT));
    ck_assert_int_eq(strstr(test_log(), "no port up to transport_tcp_port_max (900)") != NULL, _i);
    opal_context_destroy(context);
}
END_TEST

/* ---- Changing ---- */

static void *shorten_greeting(void *arg) {
    const party *self = arg;
    ASSERT_OK(opal_param_set(self->context, "transport_tcp_greeting_timeout", "10ms"));
    return NULL;
}

START_TEST(a_sleeping_worker_takes_a_new_greeting_timeout) {
    party *a = PARTY(0, "transport_tcp_greeting_timeout", "900s");
    int before = count_descriptors(), silent = connect_to(a->addrs[0]);
    while (count_descriptors() < before + 2 || opal_worker_arm(a->worker) != OPAL_OK)
        run_all(0);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, shorten_greeting, a), 0);
    while (!is_closed(silent)) {
        if (opal_worker_arm(a->worker) == OPAL_OK)
            poll(&(struct pollfd){.fd = opal_worker_fd(a->worker), .events = POLLIN}, 1, -1);
        opal_worker_progress(a->worker, 0);
    }
    pthread_join(thread, NULL);
    close(silent);
    ck_assert_int_eq(party_counter(a, "transport_tcp_connections_dropped"), 1);
}
END_TEST

START_TEST(an_attempt_under_way_takes_a_new_connect_timeout) {
    if (!enter_network_namespace("a silent machine"))
        return;
    party *a = PARTY(0, "transport_tcp_connect_timeout", "900s"), *b = PARTY(1, ON_ONE_ADDRESS);
    introduce(a, b);
    if (!drop_packets("ip daddr 127.0.0.1", "a silent machine"))
        return;
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    ASSERT_OK(opal_param_set(a->context, "transport_tcp_connect_timeout", "10ms"));
    ASSERT_REFUSED(opal_request_wait(&request, OPAL_FOREVER), OPAL_ERR_PEER_GONE,
                   "no response within transport_tcp_connect_timeout");
    ck_assert_int_eq(party_counter(a, "transport_tcp_addresses_failed"), 1);
}
END_TEST

static void run_until_a_socket_has(party *self, int user_timeout) {
    for (;; run_one(self, 1)) {
        for (int fd = 0, value; fd < 100; fd++)
            if (getsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &value, &(socklen_t){sizeof value}) ==
                    0 &&
                value == user_timeout)
                return;
    }
}

/* links.c has the partition itself. Here the caller never finishes its handshake. */
START_TEST(a_claimed_connection_takes_a_new_partition_timeout) {
    party *a = PARTY(0, "transport_tcp_partition_timeout", "700s");
    party *b = PARTY(1, ON_ONE_ADDRESS, "transport_tcp_partition_timeout", "800s");
    introduce(a, b);
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    run_until_a_socket_has(a, 700000);
    run_until_a_socket_has(b, 800000);
    ASSERT_OK(opal_param_set(b->context, "transport_tcp_partition_timeout", "900s"));
    run_until_a_socket_has(b, 900000);
    ASSERT_OK(complete(&request));
}
END_TEST

static void *keep_changing(void *context) {
    for (int turn = 0; turn < 200; turn++)
        ASSERT_OK(
            opal_param_set(context, "transport_tcp_partition_timeout", turn % 2 ? "100s" : "200s"));
    return NULL;
}

START_TEST(workers_come_and_go_during_changes) {
    party *a = PLAIN_PARTY(0), *b = PLAIN_PARTY(1);
    introduce(a, b);
    converse(a, b);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, keep_changing, a->context), 0);
    for (int turn = 0; turn < 20; turn++) {
        opal_worker *brief;
        ASSERT_OK(opal_worker_create(a->context, NULL, &brief));
        converse(a, b);
        ASSERT_OK(opal_worker_destroy(brief));
    }
    pthread_join(thread, NULL);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tcp_settings");
    TCase *group = test_group(suite, "settings");
    tcase_add_checked_fixture(group, NULL, parties_destroy);
    tcase_add_loop_test(group, a_check_finds_what_a_worker_would, 0, OPAL_COUNT(checks));
    tcase_add_loop_test(group, a_check_warns_of_ports_that_are_all_privileged, 0, 2);
    tcase_add_test(group, a_sleeping_worker_takes_a_new_greeting_timeout);
    tcase_add_test(group, an_attempt_under_way_takes_a_new_connect_timeout);
    tcase_add_test(group, workers_come_and_go_during_changes);
    if ((group = encrypted_group(suite, "encrypted", parties_destroy)))
        tcase_add_test(group, a_claimed_connection_takes_a_new_partition_timeout);
    return suite;
}
