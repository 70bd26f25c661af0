/* opal_workers_wait_fd(): which workers it moves, and that it is safe beside other threads. */
#include "test/transport/rig.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

static int ends[2];

static void open_pair(unsigned flags) {
    ck_assert_int_eq(pipe(ends), 0);
    rig_open(2, "tcp", "mmap");
    opal_worker_destroy(workers[0]);
    opal_worker_options options = {.size = sizeof options, .flags = flags};
    ASSERT_OK(opal_worker_create(context, &options, &workers[0]));
    size_t length;
    const void *address = opal_worker_address(workers[0], &length);
    ASSERT_OK(opal_worker_add_peer(workers[1], address, length, NULL));
    address = opal_worker_address(workers[1], &length);
    ASSERT_OK(opal_worker_add_peer(workers[0], address, length, NULL));
}

static void run_beside_wait(void *(*run)(void *)) {
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, run, NULL), 0);
    ASSERT_OK(opal_workers_wait_fd(ends[0], OPAL_FOREVER));
    pthread_join(thread, NULL);
}

static void *end_wait(void) {
    ck_assert_int_eq(write(ends[1], "", 1), 1);
    return NULL;
}

static void *send_to_0(void *arg) {
    (void)arg;
    ASSERT_OK(opal_ssend(workers[1], (opal_envelope){0}, NULL, 0));
    return end_wait();
}

static void count_call(opal_request *request, void *calls) {
    ASSERT_OK(request->status);
    ++*(int *)calls;
}

START_TEST(messages_move_and_callbacks_wait) {
    open_pair(_i ? OPAL_WORKER_THREAD_SAFE : 0);
    opal_request receive;
    int calls = 0;
    ASSERT_OK(opal_irecv(workers[0], (opal_envelope){1}, NULL, 0, &receive));
    opal_request_on_done(&receive, count_call, &calls);
    while (opal_worker_arm(workers[0]) != OPAL_OK)
        opal_worker_progress(workers[0], 0);
    run_beside_wait(send_to_0);
    ck_assert_int_eq(calls, 0);
    ck_assert_int_eq(poll(&(struct pollfd){opal_worker_fd(workers[0]), POLLIN}, 1, 0), 1);
    opal_worker_progress(workers[0], 0);
    ck_assert_int_eq(calls, 1);
    rig_close();
}
END_TEST

static void *post_receive(void *request) {
    ASSERT_OK(opal_irecv(workers[0], (opal_envelope){1}, NULL, 0, request));
    return NULL;
}

START_TEST(a_worker_of_another_thread_is_left_alone) {
    open_pair(0);
    ASSERT_OK(pass(1, 0));
    opal_request receive;
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, post_receive, &receive), 0);
    pthread_join(thread, NULL);
    ASSERT_OK(opal_send(workers[1], (opal_envelope){0}, NULL, 0));
    ASSERT_STATUS(opal_workers_wait_fd(ends[0], OPAL_MILLISECONDS(20)), OPAL_ERR_TIMEOUT);
    ck_assert_int_eq(receive.status, OPAL_PENDING);
    ASSERT_OK(finish(&receive));
    rig_close();
}
END_TEST

/*
 * It takes over both workers while their former owner polls them. ThreadSanitizer detects any race.
 */
static void *take_over(void *arg) {
    (void)arg;
    for (int i = 0; i < 300; i++) {
        opal_worker *brief;
        ASSERT_OK(pass(i % 2, 1 - i % 2));
        ASSERT_OK(opal_worker_create(context, NULL, &brief));
        ASSERT_OK(opal_worker_destroy(brief));
    }
    return end_wait();
}

START_TEST(workers_may_change_hands_meanwhile) {
    open_pair(_i % 2 ? OPAL_WORKER_THREAD_SAFE : 0);
    run_beside_wait(take_over);
    rig_close();
}
END_TEST

static opal_status look_up_with_a_worker(void *calls, int peer, const void **address,
                                         size_t *length) {
    opal_worker *brief;
    ASSERT_OK(opal_worker_create(context, NULL, &brief));
    ASSERT_OK(opal_worker_destroy(brief));
    *address = opal_worker_address(workers[peer], length);
    if (++*(int *)calls < 2)
        return OPAL_PENDING;
    end_wait();
    return OPAL_OK;
}

static void *fork_and_destroy(void *arg) {
    (void)arg;
    pid_t child = fork();
    if (child == 0)
        _exit(opal_worker_destroy(workers[1]) ||
              opal_workers_wait_fd(ends[0], 0) != OPAL_ERR_TIMEOUT);
    int outcome = -1;
    ck_assert(waitpid(child, &outcome, 0) == child && outcome == 0);
    return NULL;
}

/* The second call comes from the wait, which then holds the list's lock. */
static opal_status look_up_during_a_fork(void *calls, int peer, const void **address,
                                         size_t *length) {
    *address = opal_worker_address(workers[peer], length);
    if (++*(int *)calls < 2)
        return OPAL_PENDING;
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, fork_and_destroy, NULL), 0);
    pthread_join(thread, NULL);
    end_wait();
    return OPAL_OK;
}

START_TEST(a_lookup_may_make_a_worker_or_wait_for_a_fork) {
    open_pair(0);
    int calls = 0;
    opal_worker_options options = {.size = sizeof options,
                                   .peers = 2,
                                   .lookup = _i ? look_up_during_a_fork : look_up_with_a_worker,
                                   .lookup_arg = &calls};
    opal_worker_destroy(workers[0]);
    ASSERT_OK(opal_worker_create(context, &options, &workers[0]));
    ASSERT_OK(opal_bsend(workers[0], (opal_envelope){1}, NULL, 0));
    ASSERT_OK(opal_workers_wait_fd(ends[0], OPAL_FOREVER));
    ck_assert_int_eq(calls, 2);
    rig_close();
}
END_TEST

START_TEST(a_bad_descriptor_is_an_error) {
    ASSERT_STATUS(opal_workers_wait_fd(-1, 0), OPAL_ERR_ARGUMENT);
    ASSERT_REFUSED(opal_workers_wait_fd(987, OPAL_FOREVER), OPAL_ERR_ARGUMENT, "not open");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("all workers");
    TCase *group = test_group(suite, "waiting for a descriptor");
    tcase_add_loop_test(group, messages_move_and_callbacks_wait, 0, 2);
    tcase_add_test(group, a_worker_of_another_thread_is_left_alone);
    tcase_add_loop_test(group, workers_may_change_hands_meanwhile, 0, 6);
    tcase_add_loop_test(group, a_lookup_may_make_a_worker_or_wait_for_a_fork, 0, 2);
    tcase_add_test(group, a_bad_descriptor_is_an_error);
    return suite;
}
