/* A lookup that is pending, and the news of a lost peer. Worker 0 looks up workers 1 and 2. */
#include "test/transport/rig.h"

#include <poll.h>

static opal_worker *asker;
static opal_status answers[3]; /* by id */
static int asked[3], losses[3];
static int answer_after; /* so many questions about worker 1, if not 0 */

static opal_status look_up(void *arg, int peer, const void **address, size_t *length) {
    ck_assert_ptr_eq(arg, answers);
    if (++asked[peer] == answer_after && peer == 1)
        answers[1] = OPAL_OK;
    *address = opal_worker_address(workers[peer], length);
    return OPAL_FAIL(answers[peer], "the directory's words");
}

static void note_loss(void *arg, int peer) {
    ck_assert_ptr_eq(arg, answers);
    losses[peer]++;
}

static void open_with(unsigned flags) {
    rig_open(3, "sm", "mmap");
    opal_worker_destroy(workers[0]);
    opal_worker_options options = {.size = sizeof options,
                                   .flags = flags,
                                   .peers = 3,
                                   .lookup = look_up,
                                   .lookup_arg = answers,
                                   .lost = note_loss};
    ASSERT_OK(opal_worker_create(context, &options, &workers[0]));
    asker = workers[0];
    answers[1] = OPAL_PENDING;
    size_t length;
    const void *address = opal_worker_address(asker, &length);
    for (int id = 1; id < 3; id++)
        ASSERT_OK(opal_worker_add_peer(workers[id], address, length, NULL));
}

static opal_peer_state state_of(int peer) {
    opal_peer_info info = {.size = sizeof info};
    ASSERT_OK(opal_worker_peer_info(asker, peer, &info));
    return info.state;
}

START_TEST(time_outs_hold_and_other_traffic_moves) {
    open_with(_i ? OPAL_WORKER_THREAD_SAFE : 0);
    opal_request send, receive;
    ASSERT_OK(opal_isend(asker, (opal_envelope){1}, "abc", 4, &send));
    ASSERT_STATUS(opal_request_wait(&send, OPAL_MILLISECONDS(5)), OPAL_ERR_TIMEOUT);
    ASSERT_STATUS(opal_probe(asker, (opal_envelope){OPAL_ANY_PEER}, 1000, NULL, NULL),
                  OPAL_ERR_TIMEOUT);
    ASSERT_OK(pass(0, 2));
    ASSERT_OK(pass(2, 0));
    ck_assert_int_eq(state_of(1), OPAL_PEER_CONNECTING);

    char text[4];
    answers[1] = OPAL_OK;
    ASSERT_OK(opal_irecv(workers[1], (opal_envelope){0}, text, sizeof text, &receive));
    ASSERT_OK(finish(&receive));
    ASSERT_OK(finish(&send));
    ck_assert_str_eq(text, "abc");
    rig_close();
}
END_TEST

/* Nothing but its own timer wakes the worker. */
START_TEST(a_sleeping_worker_asks_again) {
    open_with(_i ? OPAL_WORKER_THREAD_SAFE : 0);
    answer_after = 30;
    ASSERT_OK(opal_send(asker, (opal_envelope){1}, NULL, 0));
    ck_assert_int_eq(asked[1], answer_after);
    rig_close();
}
END_TEST

START_TEST(so_does_one_in_an_event_loop) {
    open_with(_i ? OPAL_WORKER_THREAD_SAFE : 0);
    answer_after = 20;
    ASSERT_OK(opal_bsend(asker, (opal_envelope){1}, NULL, 0));
    while (state_of(1) != OPAL_PEER_LINKED) {
        if (opal_worker_arm(asker) == OPAL_OK)
            poll(&(struct pollfd){.fd = opal_worker_fd(asker), .events = POLLIN}, 1, -1);
        opal_worker_progress(asker, 0);
    }
    ck_assert_int_eq(asked[1], answer_after);
    rig_close();
}
END_TEST

START_TEST(a_peer_that_connects_needs_no_lookup) {
    open_with(0);
    ASSERT_OK(pass(1, 0));
    int before = asked[1];
    ASSERT_OK(pass(0, 1));
    opal_worker_progress(asker, OPAL_MILLISECONDS(2));
    ck_assert_int_eq(asked[1], before);
    rig_close();
}
END_TEST

START_TEST(a_peer_that_cannot_be_looked_up_has_gone) {
    open_with(0);
    opal_request receive;
    ASSERT_OK(opal_irecv(asker, (opal_envelope){1}, NULL, 0, &receive));
    answers[1] = OPAL_ERR_TIMEOUT;
    ASSERT_REFUSED(opal_request_wait(&receive, OPAL_FOREVER), OPAL_ERR_PEER_GONE,
                   "the directory's words");
    ck_assert(losses[1] == 1 && losses[2] == 0);

    ASSERT_OK(pass(0, 2));
    ASSERT_OK(opal_worker_destroy(workers[2]));
    workers[2] = NULL;
    ASSERT_STATUS(opal_recv(asker, (opal_envelope){OPAL_ANY_PEER}, NULL, 0, NULL),
                  OPAL_ERR_PEER_GONE);
    ck_assert(losses[1] == 1 && losses[2] == 1);
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("lookups");
    TCase *group = test_group(suite, "pending");
    tcase_add_loop_test(group, time_outs_hold_and_other_traffic_moves, 0, 2);
    tcase_add_loop_test(group, a_sleeping_worker_asks_again, 0, 2);
    tcase_add_loop_test(group, so_does_one_in_an_event_loop, 0, 2);
    tcase_add_test(group, a_peer_that_connects_needs_no_lookup);
    tcase_add_test(group, a_peer_that_cannot_be_looked_up_has_gone);
    return suite;
}
