/* The counters of the framework, and those that sm and tcp have in common. */
#include "test/transport/rig.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static const char *const transports[] = {"sm", "tcp"};

static int64_t counter(const char *component, const char *name) {
    char full[80];
    snprintf(full, sizeof full, "transport_%s_%s", component, name);
    int64_t value;
    ASSERT_OK(opal_counter_get(context, full, &value));
    return value;
}

#define BASE(name) counter("base", name)

static void destroy(int id) {
    opal_worker_destroy(workers[id]);
    workers[id] = NULL;
}

static void run_until(opal_worker *worker, const char *name, int64_t value) {
    while (BASE(name) < value)
        opal_worker_progress(worker, OPAL_MILLISECONDS(1));
    ck_assert_int_eq(BASE(name), value);
}

static void add_peer(int id, const opal_worker *peer) {
    size_t length;
    const void *address = opal_worker_address(peer, &length);
    ASSERT_OK(opal_worker_add_peer(workers[id], address, length, NULL));
}

START_TEST(workers_links_and_peers) {
    rig_open(4, transports[_i], "mmap");
    rig_link(0, 1);
    rig_link(0, 2);
    ck_assert_int_eq(BASE("workers"), 4);
    ck_assert_int_eq(BASE("links"), 4);
    ck_assert_int_eq(counter(transports[_i], "links"), 4);
    ck_assert_int_eq(counter(transports[!_i], "links"), 0);

    ASSERT_OK(opal_worker_disconnect(workers[0], 2));
    ck_assert_int_eq(BASE("peers_lost"), 0);
    run_until(workers[2], "peers_lost", 1);
    destroy(2);
    destroy(1);
    run_until(workers[0], "peers_lost", 2);
    ck_assert_int_eq(BASE("links"), 0);
    ck_assert_int_eq(counter(transports[_i], "links"), 0);
    ck_assert_int_eq(BASE("connect_failures") + BASE("peers_unreachable"), 0);

    add_peer(0, workers[3]);
    destroy(3);
    ASSERT_STATUS(opal_recv(workers[0], (opal_envelope){.peer = 3}, NULL, 0, NULL),
                  OPAL_ERR_PEER_GONE);
    ck_assert_int_eq(BASE("connect_failures"), 1);
    ck_assert_int_eq(BASE("peers_unreachable"), 1);
    ck_assert_int_eq(counter("tcp", "addresses_failed") > 0, _i);
    ck_assert_int_eq(BASE("peers_lost"), 2);
    ck_assert_int_eq(BASE("links_made"), 4);
    destroy(0);
    ck_assert_int_eq(BASE("workers"), 0);
    rig_close();
}
END_TEST

START_TEST(a_peer_that_was_given_up_is_refused) {
    rig_open(2, transports[_i], "mmap");
    add_peer(0, workers[1]);
    add_peer(1, workers[0]);
    ASSERT_OK(opal_worker_disconnect(workers[0], 1));
    opal_request request;
    ASSERT_OK(opal_irecv(workers[1], (opal_envelope){0}, NULL, 0, &request));
    ASSERT_STATUS(finish(&request), OPAL_ERR_PEER_GONE);
    ck_assert_int_gt(BASE("greetings_refused"), 0); /* tcp tries each address */
    ck_assert_int_eq(counter(transports[_i], "connections_dropped"), BASE("greetings_refused"));
    rig_close();
}
END_TEST

static void send_five_bytes(int from, int to) {
    char bytes[5] = "";
    opal_request request;
    ASSERT_OK(opal_irecv(workers[to], (opal_envelope){.peer = from}, bytes, 5, &request));
    ASSERT_OK(opal_bsend(workers[from], (opal_envelope){.peer = to}, "hello", 5));
    ASSERT_OK(finish(&request));
}

enum { BY_A_SLEEP, BY_TIME, BY_A_SNAPSHOT, BY_THE_END, OCCASIONS };

static void publish(int id, int occasion) {
    opal_snapshot *snapshot;
    switch (occasion) {
    case BY_A_SLEEP:
        while (opal_worker_arm(workers[id]) != OPAL_OK)
            opal_worker_progress(workers[id], 0);
        break;
    case BY_TIME:
        for (int64_t tick = opal__tick(); workers[id]->progress.tick <= tick;)
            opal_worker_progress(workers[id], 0);
        break;
    case BY_A_SNAPSHOT:
        ASSERT_OK(opal_worker_snapshot(workers[id], &snapshot));
        opal_snapshot_destroy(snapshot);
        break;
    default:
        destroy(id);
    }
}

/* Worker 2 is forgotten with some of its traffic published, and some not. */
START_TEST(traffic_is_counted_once) {
    rig_open(3, "sm", "mmap");
    rig_link(0, 1);
    rig_link(0, 2);
    send_five_bytes(0, 2);
    publish(0, BY_A_SNAPSHOT);
    send_five_bytes(0, 2);
    send_five_bytes(2, 0);
    ASSERT_OK(opal_worker_forget(workers[0], 2));
    send_five_bytes(1, 0);
    ck_assert_uint_eq(workers[0]->peers.count, 2);
    for (int id = 0; id < 3; id++)
        publish(id, _i);
    ck_assert_int_eq(BASE("messages_sent"), 6);
    ck_assert_int_eq(BASE("messages_received"), 6);
    ck_assert_int_eq(BASE("bytes_sent"), 20);
    ck_assert_int_eq(BASE("bytes_received"), 20);
    ck_assert_int_eq(BASE("sleeps"), _i == BY_A_SLEEP ? 3 : 0);
    rig_close();
}
END_TEST

/* Four of these fill the window. */
START_TEST(sends_that_wait_for_credit_and_are_lost) {
    static const char bytes[1024 - 192];
    context = TEST_CONTEXT("transport", "sm", "transport_base_unexpected_limit", "4k");
    for (int id = 0; id < 2; id++)
        ASSERT_OK(opal_worker_create(
            context, &(opal_worker_options){.size = sizeof(opal_worker_options), .id = id},
            &workers[id]));
    add_peer(0, workers[1]);
    for (int i = 0; i < 7; i++)
        ASSERT_OK(opal_bsend(workers[0], (opal_envelope){.peer = 1}, bytes, sizeof bytes));
    run_until(workers[0], "credit_waits", 3);
    ck_assert_int_eq(BASE("messages_lost"), 0);
    destroy(1);
    run_until(workers[0], "messages_lost", 3);
    ck_assert_int_eq(BASE("credit_waits"), 3);
    destroy(0);
    opal_context_destroy(context);
}
END_TEST

static opal_status send_with_descriptors_left(int left) {
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    int first_free = dup(STDERR_FILENO);
    close(first_free);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){first_free + left, usual.rlim_max});
    opal_status status = opal_send(workers[0], (opal_envelope){.peer = 1}, "", 0);
    setrlimit(RLIMIT_NOFILE, &usual);
    return status;
}

/* With one descriptor there is a socket, and no segment. */
START_TEST(descriptors_that_run_short) {
    rig_open(2, "sm", "mmap");
    add_peer(0, workers[1]);
    add_peer(1, workers[0]);
    ck_assert_int_ne(send_with_descriptors_left(0), OPAL_OK);
    ck_assert_int_eq(BASE("shortages"), 1);
    ASSERT_OK(send_with_descriptors_left(1));
    ASSERT_OK(pass(0, 1));
    ck_assert_int_eq(counter("sm", "links_unshared"), 2);
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("counters");
    TCase *group = test_group(suite, "counters");
    tcase_add_loop_test(group, workers_links_and_peers, 0, OPAL_COUNT(transports));
    tcase_add_loop_test(group, a_peer_that_was_given_up_is_refused, 0, OPAL_COUNT(transports));
    tcase_add_loop_test(group, traffic_is_counted_once, 0, OCCASIONS);
    tcase_add_test(group, sends_that_wait_for_credit_and_are_lost);
    tcase_add_test(group, descriptors_that_run_short);
    return suite;
}
