/* How sm chooses the way of two equally long messages that cross. */
#include "test/worker/rig.h"

enum { LENGTH = 200000, EXCHANGES = 100 };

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

/* Each side matches before it can learn that its own message has been taken. */
static void exchange(int one, int other) {
    start_send(one, other);
    start_send(other, one);
    ASSERT_OK(opal_probe(workers[one], (opal_envelope){.peer = other}, OPAL_FOREVER, NULL, NULL));
    ASSERT_OK(opal_probe(workers[other], (opal_envelope){.peer = one}, OPAL_FOREVER, NULL, NULL));
    start_receive(one, other);
    start_receive(other, one);
    finish_message(one, other);
    finish_message(other, one);
}

static uint32_t count_timed(int id, int peer) {
    const sm_choice *choice = &link_of(id, peer)->endpoint->choices[SM_EXCHANGE];
    uint32_t timed = 0;
    for (int i = 0; i < SM_SIZE_CLASSES; i++)
        timed += choice->classes[i].timed;
    return timed;
}

/* Returns false, and has ended the test, if there is no choice here. */
static bool open_chain(const char *test) {
    rig_open(3, "sm", "mmap");
    rig_share(0, 1);
    rig_share(1, 2);
    exchange(1, 2);
    if (!link_of(1, 2)->remote.refused)
        return true;
    test_skip(test, "process_vm_readv is not permitted here");
    rig_close();
    return false;
}

/* Worker 1 has tried the ways with worker 2 already, so its own trials would fall elsewhere. */
START_TEST(both_sides_take_the_way_of_the_lower_id) {
    if (!open_chain("the way of an exchange"))
        return;
    for (int i = 0; i < 20; i++)
        exchange(1, 2);
    int taken[SM_BY_PULL + 1] = {0};
    for (int i = 0; i < EXCHANGES; i++) {
        exchange(0, 1);
        ck_assert_int_eq(link_of(1, 0)->timing.way, link_of(0, 1)->timing.way);
        taken[link_of(0, 1)->timing.way]++;
    }
    ck_assert_uint_eq(count_timed(0, 1), EXCHANGES);
    for (int way = 0; way <= SM_BY_PULL; way++)
        ck_assert_int_gt(taken[way], 0);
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
    ck_assert_uint_eq(count_timed(0, 1), 0);
    start_receive(1, 0);
    finish_message(0, 1);
    ck_assert_uint_eq(count_timed(0, 1), 1);
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("exchange");
    TCase *group = test_group(suite, "chain");
    tcase_add_test(group, both_sides_take_the_way_of_the_lower_id);
    tcase_add_test(group, it_is_timed_until_both_messages_have_ended);
    return suite;
}
