/* The system calls that a waiting worker makes, counted by stand-ins for libc's; and waits for a
 * condition of the host's. */
#include "test/transport/rig.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_long epolls, sleeps, yields;

__attribute__((visibility("default"))) int epoll_wait(int epfd, struct epoll_event *events,
                                                      int maxevents, int timeout) {
    *(timeout ? &sleeps : &epolls) += 1;
    return epoll_pwait(epfd, events, maxevents, timeout, NULL);
}

__attribute__((visibility("default"))) int sched_yield(void) {
    yields++;
    return (int)syscall(SYS_sched_yield);
}

/* This hides the machine's other processes from the policy. */
__attribute__((visibility("default"))) int own_usage(int who,
                                                     struct rusage *usage) __asm__("getrusage");
int own_usage(int who, struct rusage *usage) {
    (void)who;
    *usage = (struct rusage){0};
    return 0;
}

static bool never(void *arg) {
    (void)arg;
    return false;
}

/* Has worker 0 spin for about that long, and returns how long it did. */
static int64_t spin_for(int64_t time) {
    opal__spin_init(&workers[0]->idle.spin, OPAL_MILLISECONDS(3600000), 0);
    epolls = sleeps = yields = 0;
    int64_t start = opal__now();
    ASSERT_STATUS(opal_worker_wait(workers[0], never, NULL, time), OPAL_ERR_TIMEOUT);
    ck_assert_int_eq(sleeps, 0);
    return opal__now() - start;
}

START_TEST(spinning_on_rings_makes_few_system_calls) {
    rig_open(2, "sm", "mmap");
    rig_share(0, 1);
    ASSERT_OK(pass(1, 0));
    int64_t milliseconds = spin_for(OPAL_MILLISECONDS(20)) / OPAL_MILLISECONDS(1);
    ck_assert_int_le(epolls, 4 * milliseconds + 20);
    ck_assert_int_le(yields, milliseconds + 10);
    ck_assert_int_gt(epolls, 0);
    rig_close();
}
END_TEST

static bool needs_watches(void) {
    return workers[0]->progress.polled[0]->base.spin_on_watches;
}

static bool count_polls(void *polls) {
    return ++*(int *)polls == 1000;
}

static void assert_each_poll_checks_descriptors(void) {
    int polls = 0;
    ck_assert(needs_watches());
    spin_for(1);
    ASSERT_OK(opal_worker_wait(workers[0], count_polls, &polls, OPAL_FOREVER));
    ck_assert_int_ge(epolls, polls - 40);
}

START_TEST(a_quiet_tcp_link_is_watched_with_every_poll) {
    rig_open(2, "tcp", "mmap");
    rig_link(0, 1);
    ASSERT_OK(pass(1, 0));
    opal_worker_progress(workers[0], 0);
    ck_assert(!needs_watches());
    ASSERT_OK(opal_worker_arm(workers[0]));
    opal_worker_progress(workers[0], 0);
    assert_each_poll_checks_descriptors();
    rig_close();
}
END_TEST

START_TEST(sm_links_are_watched_while_they_are_not_polled) {
    enum { PEERS = 8 };
    rig_open(1 + PEERS, "sm", "mmap");
    for (int peer = 1; peer <= PEERS; peer++)
        rig_share(0, peer);
    for (int peer = 1; peer <= PEERS; peer++)
        ASSERT_OK(pass(peer, 0));
    for (int sleep = 0; sleep < 2; sleep++) {
        opal_worker_progress(workers[0], 0);
        opal_worker_arm(workers[0]);
    }
    assert_each_poll_checks_descriptors();
    for (int peer = 1; peer <= PEERS; peer++)
        ASSERT_OK(pass(peer, 0));
    ck_assert(!needs_watches());
    rig_close();
}
END_TEST

START_TEST(waits_that_time_out_add_up_to_a_sleep) {
    rig_open(1, "self", "mmap");
    opal__spin_init(&workers[0]->idle.spin, OPAL_MILLISECONDS(5), 0);
    sleeps = 0;
    for (int wait = 0; wait < 100000 && !sleeps; wait++)
        opal_worker_progress(workers[0], _i ? 4000 : OPAL_MILLISECONDS(1));
    ck_assert_int_gt(sleeps, 0);
    rig_close();
}
END_TEST

START_TEST(short_waits_with_work_between_them_never_sleep) {
    rig_open(1, "self", "mmap");
    sleeps = 0;
    for (int wait = 0; wait < 100; wait++) {
        ASSERT_STATUS(opal_worker_progress(workers[0], 20000), OPAL_ERR_TIMEOUT);
        usleep(10);
    }
    ck_assert_int_eq(sleeps, 0);
    rig_close();
}
END_TEST

static bool has_slept(void *arg) {
    (void)arg;
    return sleeps > 0;
}

static void *stop_spinning(void *arg) {
    ASSERT_OK(opal_param_set(context, "transport_base_spin", "0s"));
    return arg;
}

START_TEST(a_worker_takes_a_new_spin) {
    rig_open(1, "self", "mmap");
    sleeps = 0;
    while (!sleeps)
        opal_worker_progress(workers[0], OPAL_MILLISECONDS(1));
    ASSERT_OK(opal_param_set(context, "transport_base_spin", "1h"));
    for (int64_t tick = opal__tick(); workers[0]->progress.tick <= tick;)
        opal_worker_progress(workers[0], 0);
    sleeps = 0;
    ASSERT_STATUS(opal_worker_wait(workers[0], has_slept, NULL, OPAL_MILLISECONDS(20)),
                  OPAL_ERR_TIMEOUT);

    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, stop_spinning, NULL), 0);
    while (!sleeps)
        opal_worker_progress(workers[0], OPAL_MILLISECONDS(1));
    pthread_join(thread, NULL);
    rig_close();
}
END_TEST

/* With the first value the close would outlast the test's time limit. */
START_TEST(a_close_waits_as_long_as_the_reloaded_file_says) {
    static const char unread[1 << 20];
    const char *file =
        test_file("live.conf", "transport = sm\ntransport_base_close_timeout = 9h\n");
    context = test_context_with((opal_context_options){.user_file = file});
    for (int id = 0; id < 2; id++) {
        opal_worker_options options = {.size = sizeof options, .id = id};
        ASSERT_OK(opal_worker_create(context, &options, &workers[id]));
    }
    int peer;
    ASSERT_OK(opal_worker_connect(workers[0], opal_worker_address_text(workers[1]), &peer));
    ASSERT_OK(opal_bsend(workers[0], (opal_envelope){.peer = peer}, unread, sizeof unread));
    test_file("live.conf", "transport = sm\ntransport_base_close_timeout = 1ms\n");
    ASSERT_OK(opal_context_reload(context, NULL, NULL));
    ASSERT_STATUS(opal_worker_destroy(workers[0]), OPAL_ERR_TIMEOUT);
    opal_worker_destroy(workers[1]);
    opal_context_destroy(context);
}
END_TEST

enum { TRIPS = 300 };
static opal_worker *shared;
static atomic_int received;

static void count_receive(opal_request *request, void *arg) {
    (void)request;
    (void)arg;
    received++;
}

static bool has_received(void *count) {
    return received >= *(int *)count;
}

static void *await_each(void *arg) {
    for (int count = 1; count <= TRIPS; count++)
        ASSERT_OK(opal_worker_wait(shared, has_received, &count, OPAL_FOREVER));
    return arg;
}

/* Either thread may run the callback. A lost wake-up, or a spinner that keeps the lock, is a hang.
 */
START_TEST(a_wait_sees_the_callbacks_of_other_threads) {
    context = TEST_CONTEXT("transport", "self", "transport_base_spin", _i ? "1h" : "0");
    opal_worker_options options = {.size = sizeof options, .flags = OPAL_WORKER_THREAD_SAFE};
    ASSERT_OK(opal_worker_create(context, &options, &shared));
    ASSERT_REFUSED(opal_worker_wait(shared, NULL, NULL, 0), OPAL_ERR_ARGUMENT, "needs a function");
    received = 0;
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, await_each, NULL), 0);
    for (int count = 1; count <= TRIPS; count++) {
        opal_request request;
        ASSERT_OK(opal_irecv(shared, (opal_envelope){0}, NULL, 0, &request));
        opal_request_on_done(&request, count_receive, NULL);
        ASSERT_OK(opal_send(shared, (opal_envelope){0}, NULL, 0));
        ASSERT_OK(opal_worker_wait(shared, has_received, &count, OPAL_FOREVER));
    }
    pthread_join(thread, NULL);
    ASSERT_OK(opal_worker_destroy(shared));
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("waiting");
    TCase *group = test_group(suite, "waiting");
    tcase_add_test(group, spinning_on_rings_makes_few_system_calls);
    tcase_add_test(group, a_quiet_tcp_link_is_watched_with_every_poll);
    tcase_add_test(group, sm_links_are_watched_while_they_are_not_polled);
    tcase_add_loop_test(group, waits_that_time_out_add_up_to_a_sleep, 0, 2);
    tcase_add_test(group, short_waits_with_work_between_them_never_sleep);
    tcase_add_test(group, a_worker_takes_a_new_spin);
    tcase_add_test(group, a_close_waits_as_long_as_the_reloaded_file_says);
    tcase_add_loop_test(group, a_wait_sees_the_callbacks_of_other_threads, 0, 2);
    return suite;
}
