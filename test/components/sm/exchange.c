/* How sm chooses the way of two equally long messages that cross. */
#include "test/transport/rig.h"

#include "components/transport/sm/bulk.h"

enum { LENGTH = 200000, EXCHANGES = 100, PAST_TRIALS = 20 };

static struct side {
    char out[LENGTH], in[LENGTH];
    opal_request send, receive;
} sides[3];

static void start_send(int id, int peer) {
    static char mark;
    memset(sides[id].out, ++mark, LENGTH);
    ASSERT_OK(opal_isend(workers[id], (opal_envelope){.peer = peer}, sides[id].out, LENGTH,
                         &sides[id].send));
}

static void start_receive(int id, int peer) {
    ASSERT_OK(opal_irecv(workers[id], (opal_envelope){.peer = peer}, sides[id].in, LENGTH,
                         &sides[id].receive));
}

static void finish_message(int from, int to) {
    ASSERT_OK(finish(&sides[to].receive));
    ASSERT_OK(finish(&sides[from].send));
    ck_assert(memcmp(sides[to].in, sides[from].out, LENGTH) == 0);
}

static void await_offer(int id, int peer) {
    ASSERT_OK(opal_probe(workers[id], (opal_envelope){.peer = peer}, OPAL_FOREVER, NULL, NULL));
}

/* Each side matches before it can learn that its own message has been taken. */
static void start_exchange(int one, int other) {
    start_send(one, other);
    start_send(other, one);
    await_offer(one, other);
    await_offer(other, one);
    start_receive(one, other);
    start_receive(other, one);
}

static void exchange(int one, int other, int times) {
    while (times-- > 0) {
        start_exchange(one, other);
        finish_message(one, other);
        finish_message(other, one);
    }
}

static struct sm_size_class *class_of_exchanges(int id, int peer) {
    _Static_assert(LENGTH / SM_SPLIT_LEAST / 4 == 1, "it is in the third class");
    return &link_of(id, peer)->endpoint->choices[SM_EXCHANGE].classes[2];
}

static void check_every_way_was_timed(int id, int peer) {
    for (int way = 0; way <= SM_BY_PULL; way++)
        ck_assert_msg(class_of_exchanges(id, peer)->cost[way] > 0, "way %d was never timed", way);
}

/* Returns false, and has ended the test, if there is no choice here. */
static bool open_chain(const char *test) {
    rig_open(3, "sm", "mmap");
    rig_share(0, 1);
    rig_share(1, 2);
    start_send(2, 1);
    start_receive(1, 2);
    finish_message(2, 1);
    if (!link_of(1, 2)->remote.refused)
        return true;
    test_skip(test, "process_vm_readv is not permitted here");
    rig_close();
    return false;
}

/* Worker 1 has tried the ways with worker 2 already, so its own trials would fall elsewhere. */
START_TEST(both_sides_take_the_way_of_the_leader) {
    if (!open_chain("the way of an exchange"))
        return;
    exchange(1, 2, PAST_TRIALS);
    exchange(0, 1, 1);
    const sm_link *leader = link_of(0, 1), *follower = link_of(1, 0);
    for (int i = 1; i < EXCHANGES; i++) {
        uint64_t rounds[] = {leader->round, follower->round};
        exchange(0, 1, 1);
        ck_assert_int_eq(follower->timing.way, leader->timing.way);
        ck_assert_uint_eq(leader->round - rounds[0], leader->timing.way == SM_BY_SPLIT);
        ck_assert_uint_eq(follower->round - rounds[1], leader->timing.way == SM_BY_SPLIT);
    }
    ck_assert_uint_eq(class_of_exchanges(0, 1)->timed, EXCHANGES);
    check_every_way_was_timed(0, 1);
    rig_close();
}
END_TEST

START_TEST(following_uses_up_no_trial) {
    if (!open_chain("the trials of a follower"))
        return;
    exchange(0, 1, 1);
    *class_of_exchanges(0, 1) = (struct sm_size_class){PAST_TRIALS, .cost = {1e-6F, 1e6F, 1e6F}};
    exchange(0, 1, PAST_TRIALS);
    ck_assert_int_eq(link_of(1, 0)->timing.way, SM_BY_PIPELINE);
    ck_assert_uint_eq(class_of_exchanges(1, 0)->timed, 1);
    rig_close();
}
END_TEST

/* The leader matches before it sends, and so sees no exchange. */
START_TEST(a_late_leader_leaves_the_choice_open) {
    if (!open_chain("a late leader"))
        return;
    for (int i = 0; i < PAST_TRIALS; i++) {
        start_send(1, 0);
        await_offer(0, 1);
        start_receive(0, 1);
        start_send(0, 1);
        await_offer(1, 0);
        start_receive(1, 0);
        finish_message(0, 1);
        finish_message(1, 0);
    }
    check_every_way_was_timed(1, 0);
    rig_close();
}
END_TEST

START_TEST(it_is_timed_until_both_messages_have_ended) {
    if (!open_chain("the time of an exchange"))
        return;
    start_send(0, 1);
    start_send(1, 0);
    start_receive(0, 1);
    finish_message(1, 0);
    ck_assert_uint_eq(class_of_exchanges(0, 1)->timed, 0);
    start_receive(1, 0);
    finish_message(0, 1);
    ck_assert_uint_eq(class_of_exchanges(0, 1)->timed, 1);
    start_send(0, 1);
    start_receive(1, 0);
    finish_message(0, 1);
    ck_assert_uint_eq(class_of_exchanges(0, 1)->timed, 1);
    rig_close();
}
END_TEST

START_TEST(a_send_that_waits_stops_no_trial) {
    if (!open_chain("a waiting send"))
        return;
    start_send(0, 1);
    for (int i = 0; i < PAST_TRIALS; i++) {
        start_send(1, 0);
        start_receive(0, 1);
        finish_message(1, 0);
    }
    check_every_way_was_timed(0, 1);
    rig_close();
}
END_TEST

/* In one turn worker 0 reads its half, and leaves the other to worker 1. */
static void open_claim(void) {
    start_exchange(0, 1);
    opal__endpoint *endpoint = workers[0]->progress.polled[0];
    endpoint->ops->progress(&endpoint->base);
    ck_assert_uint_eq(link_of(0, 1)->rings.ours->claim, sm_claim(1, SM_OPEN));
}

START_TEST(a_split_ends_without_its_sender) {
    if (!open_chain("an open claim"))
        return;
    open_claim();
    ASSERT_OK(opal_request_wait(&sides[0].receive, OPAL_FOREVER));
    ck_assert(memcmp(sides[0].in, sides[1].out, LENGTH) == 0);
    rig_close();
}
END_TEST

START_TEST(a_link_that_ends_closes_its_claim) {
    if (!open_chain("the end of an open claim"))
        return;
    open_claim();
    *sm_word(link_of(0, 1)->rings.in) = UINT64_MAX;
    ASSERT_REFUSED(opal_request_wait(&sides[0].receive, OPAL_FOREVER), OPAL_ERR_PEER_GONE,
                   "a damaged record");
    ck_assert_uint_eq(link_of(1, 0)->rings.theirs->claim, sm_claim(1, SM_CLOSED));
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("exchange");
    TCase *group = test_group(suite, "chain");
    tcase_add_test(group, both_sides_take_the_way_of_the_leader);
    tcase_add_test(group, following_uses_up_no_trial);
    tcase_add_test(group, a_late_leader_leaves_the_choice_open);
    tcase_add_test(group, it_is_timed_until_both_messages_have_ended);
    tcase_add_test(group, a_send_that_waits_stops_no_trial);
    tcase_add_test(group, a_split_ends_without_its_sender);
    tcase_add_test(group, a_link_that_ends_closes_its_claim);
    return suite;
}
