/* The ways that messages take through sm: boxes, the pool, a pipeline or a pull. */
#include "test/transport/rig.h"

#include "components/transport/sm/sm.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LONG = 2 << 20, EAGER = 4000, WINDOW = 64 };

static char out[3][LONG], in[3][LONG];
static size_t pulled; /* bytes, with each call's cookie left out */

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
OPAL_EXPORT ssize_t process_vm_readv(pid_t process, const struct iovec *here, unsigned long count,
                                     const struct iovec *there, unsigned long there_count,
                                     unsigned long flags) {
    pulled += here->iov_len;
    return syscall(SYS_process_vm_readv, process, here, count, there, there_count, flags);
}

static opal_envelope with(int peer) {
    return (opal_envelope){.peer = peer};
}

static void fill(char *bytes, size_t length, uint64_t seed) {
    for (size_t i = 0; i < length; i++)
        bytes[i] = (char)test_random(&seed);
}

static void transfer(int from, int to, size_t length) {
    opal_request send, receive;
    ASSERT_OK(opal_irecv(workers[to], with(from), in[to], length, &receive));
    ASSERT_OK(opal_isend(workers[from], with(to), out[from], length, &send));
    ASSERT_OK(finish(&receive));
    ASSERT_OK(finish(&send));
    ck_assert(memcmp(in[to], out[from], length) == 0);
}

/* Each of three workers has rings with the others, and has shown its pool to the next. */
static void open_triangle(const char *setting, const char *value) {
    rig_open_with(3, "sm", setting, value);
    for (int id = 0; id < 3; id++) {
        fill(out[id], LONG, id + 1);
        rig_share(id, (id + 1) % 3);
        do
            transfer(id, (id + 1) % 3, 100000);
        while (!sm_is_pooled(link_of(id, (id + 1) % 3)));
    }
    pulled = 0;
}

/* Returns false, and has ended the test, if nothing can be pulled here. */
static bool open_for_pulls(const char *test, const char *setting, const char *value) {
    char byte;
    if (process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1, &(struct iovec){out, 1}, 1, 0) <
        0) {
        test_skip(test, "process_vm_readv is not permitted here");
        return false;
    }
    open_triangle(setting, value);
    return true;
}

/* One poll of sm alone. */
static void poll_once(int id) {
    opal_endpoint *endpoint = link_of(id, (id + 1) % 3)->endpoint->base;
    ((opal__endpoint *)endpoint)->ops->progress(endpoint);
}

/* ---- Boxes ---- */

static uint64_t ring_position(int id) {
    return sm_out_position(&link_of(id, !id)->rings);
}

/* A reply of any length lets the next request have a box. */
START_TEST(a_tiny_request_never_needs_the_ring) {
    open_triangle("shmem", "mmap");
    uint64_t seed = _i;
    for (int i = 0; i < 1000; i++) {
        transfer(1, 0, test_random(&seed) % 3 ? test_random(&seed) % 40 : 1000);
        transfer(1, 0, SM_BOX_SIZE + 1);
        uint8_t boxed = link_of(0, 1)->rings.boxed;
        transfer(0, 1, test_random(&seed) % (SM_BOX_SIZE + 1));
        ck_assert_uint_ne(link_of(0, 1)->rings.boxed, boxed);
    }
    rig_close();
}
END_TEST

START_TEST(a_box_that_is_handed_back_delays_no_message) {
    open_triangle("shmem", "mmap");
    while (sm_boxes_held(&link_of(0, 1)->rings) < 2)
        transfer(1, 0, 8);
    opal_request receive;
    ASSERT_OK(opal_irecv(workers[1], with(0), in[1], 100, &receive));
    ASSERT_OK(opal_send(workers[0], with(1), out[0], 100));
    poll_once(1);
    ASSERT_OK(receive.status);
    rig_close();
}
END_TEST

/* Worker 0 is a message ahead, as one of two that exchange without a pause soon is. */
START_TEST(a_line_carries_two_messages_at_a_time) {
    open_triangle("shmem", "mmap");
    transfer(1, 0, 8);
    uint64_t before[] = {ring_position(0), ring_position(1)};
    for (int turn = 0; turn < 20; turn++) {
        int id = turn % 2;
        ASSERT_OK(opal_send(workers[id], with(!id), "a", 1));
        ASSERT_OK(opal_send(workers[id], with(!id), "b", 1));
        for (const char *expected = "ab"; *expected; expected++) {
            ASSERT_OK(opal_recv(workers[!id], with(id), in[0], 1, NULL));
            ck_assert_int_eq(in[0][0], *expected);
        }
    }
    ck_assert(ring_position(0) == before[0] && ring_position(1) == before[1]);
    rig_close();
}
END_TEST

/* Both sides send and receive at random. The model is that message n of a side has length_of(n). */
static size_t length_of(uint64_t number) {
    static const size_t lengths[] = {0, 1, 8, 16, 16, 17, 100, 2047, 2048, 5000, 8192};
    return lengths[test_random(&number) % OPAL_COUNT(lengths)];
}

START_TEST(boxes_ring_and_pool_keep_one_order) {
    open_triangle("transport_sm_pool_size", _i % 2 ? "64k" : "auto");
    uint64_t seed = _i, sent[2] = {0}, taken[2] = {0};
    for (int step = 0; step < 20000; step++) {
        int id = (int)(test_random(&seed) % 2);
        if (test_random(&seed) % 2 && sent[id] - taken[id] < 2U << _i) {
            uint64_t number = sent[id]++;
            ASSERT_OK(
                opal_bsend(workers[id], with(!id), out[id] + number % 997, length_of(number)));
        } else if (taken[id] < sent[id]) {
            opal_request receive;
            uint64_t number = taken[id]++;
            ASSERT_OK(opal_irecv(workers[!id], with(id), in[0], LONG, &receive));
            ASSERT_OK(finish(&receive));
            if (receive.received.length != length_of(number) ||
                memcmp(in[0], out[id] + number % 997, length_of(number)) != 0)
                ck_abort_msg("message %d of worker %d is wrong", (int)number, id);
        }
    }
    rig_close();
}
END_TEST

/* ---- Eager messages in the pool ---- */

static void send_window(int from, int to) {
    opal_request sends[WINDOW];
    for (int i = 0; i < WINDOW; i++)
        ASSERT_OK(opal_isend(workers[from], with(to), out[from] + i, EAGER, &sends[i]));
    ASSERT_OK(opal_request_wait_all(sends, WINDOW, OPAL_MILLISECONDS(1000)));
}

static void receive_window(int from, int to) {
    for (int i = 0; i < WINDOW; i++) {
        ASSERT_OK(opal_recv(workers[to], with(from), in[to], EAGER, NULL));
        ck_assert(memcmp(in[to], out[from] + i, EAGER) == 0);
    }
}

/* The window is ten times what the ring holds, and its sends complete with no call of the peer's.
 * After the link's end, long messages to another peer go round the pool several times. */
START_TEST(pooled_messages_outlast_their_link) {
    open_triangle("transport_sm_process_vm", "false");
    send_window(0, 1);
    ASSERT_OK(opal_worker_disconnect(workers[0], 1));
    for (int i = 0; i < 3; i++) {
        opal_request send, receive;
        ASSERT_OK(opal_irecv(workers[2], with(0), in[2], LONG, &receive));
        ASSERT_OK(opal_isend(workers[0], with(2), out[2], LONG, &send));
        while (opal_request_test(&send) == OPAL_PENDING)
            opal_request_test(&receive);
        ASSERT_OK(finish(&receive));
    }
    ck_assert(sm_is_pooled(link_of(0, 2)));
    receive_window(0, 1);
    rig_close();
}
END_TEST

/* The slots come back if the peer has read them, or has gone. */
START_TEST(an_ended_link_keeps_no_slot_that_nobody_reads) {
    open_triangle("shmem", "mmap");
    const sm_pool *pool = &link_of(0, 1)->endpoint->pool;
    send_window(0, 1);
    if (_i)
        ASSERT_OK(opal_worker_disconnect(workers[1], 0));
    else
        receive_window(0, 1);
    ASSERT_OK(opal_worker_disconnect(workers[0], 1));
    ck_assert_uint_eq(pool->free.count, pool->count);
    rig_close();
}
END_TEST

/* ---- Long messages ---- */

static const struct {
    const char *setting, *value;
    size_t length;
    bool sends_too;
    size_t pulled; /* at once, before the sender has had a turn */
} rules[] = {{"transport_sm_tuning", "intel", LONG, true, LONG},
             {"transport_sm_tuning", "generic", LONG, true, LONG},
             {"transport_sm_tuning", "intel", LONG - 1, true, 0},
             {"transport_sm_tuning", "intel", LONG, false, 0},
             {"transport_sm_tuning", "zen3", LONG, true, 0},
             {"transport_sm_bulk", "auto", LONG, true, LONG},
             {"transport_sm_bulk", "pipeline", LONG, true, 0},
             {"transport_sm_bulk", "split", LONG, false, LONG / 2}};

/* Worker 1 receives from 0 and may send to 2, as in a shift round a ring. */
START_TEST(the_way_follows_from_settings_and_traffic) {
    if (!open_for_pulls("the choice of a way", rules[_i].setting, rules[_i].value))
        return;
    static const sm_tuning pulls = {.pull_least = LONG};
    if (strcmp(rules[_i].setting, "transport_sm_bulk") == 0)
        link_of(1, 0)->endpoint->tuning = &pulls;
    size_t length = rules[_i].length;
    opal_request sends[2] = {0}, receives[2] = {0};
    ASSERT_OK(opal_isend(workers[0], with(1), out[0], length, &sends[0]));
    ASSERT_OK(opal_probe(workers[1], with(0), OPAL_FOREVER, NULL, NULL));
    if (rules[_i].sends_too)
        ASSERT_OK(opal_isend(workers[1], with(2), out[1], length, &sends[1]));
    ASSERT_OK(opal_irecv(workers[1], with(0), in[1], length, &receives[0]));
    poll_once(1);
    ck_assert_uint_eq(pulled, rules[_i].pulled);
    if (rules[_i].sends_too)
        ASSERT_OK(opal_irecv(workers[2], with(1), in[2], length, &receives[1]));
    for (int id = 0; id <= rules[_i].sends_too; id++) {
        ASSERT_OK(finish(&receives[id]));
        ASSERT_OK(finish(&sends[id]));
        ck_assert(memcmp(in[id + 1], out[id], length) == 0);
    }
    rig_close();
}
END_TEST

/*
 * Rendezvous requests that wait in the ring do not count as silence, however slowly the receiver
 * takes them.
 */
START_TEST(only_a_silent_sender_is_pulled_from) {
    enum { COUNT = 8, EACH = LONG / COUNT };
    if (!open_for_pulls("a silent sender", "shmem", "mmap"))
        return;
    opal_request sends[COUNT], receives[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        ASSERT_OK(opal_irecv(workers[1], with(0), in[1] + i * EACH, EACH, &receives[i]));
    for (size_t i = 0; i < COUNT; i++)
        ASSERT_OK(opal_isend(workers[0], with(1), out[0] + i * EACH, EACH, &sends[i]));
    for (; sm_ring_has_news(link_of(1, 0)); usleep(100)) {
        ck_assert_uint_eq(pulled, 0);
        opal_worker_progress(workers[1], 0);
    }
    ASSERT_OK(opal_request_wait_all(receives, COUNT, OPAL_FOREVER));
    ck_assert(memcmp(in[1], out[0], LONG) == 0);
    for (size_t i = 0; i < COUNT; i++)
        ASSERT_OK(finish(&sends[i]));
    rig_close();
}
END_TEST

/* The receiver has not seen the link's end, so only the cookie tells it that the bytes are stale.
 */
START_TEST(a_pull_after_the_end_completes_nothing) {
    if (!open_for_pulls("a late pull", "shmem", "mmap"))
        return;
    opal_request send, receive;
    ASSERT_OK(opal_isend(workers[0], with(1), out[0], 100000, &send));
    ASSERT_OK(opal_probe(workers[1], with(0), OPAL_FOREVER, NULL, NULL));
    ASSERT_OK(opal_irecv(workers[1], with(0), in[1], 100000, &receive));
    ASSERT_OK(opal_worker_disconnect(workers[0], 1));
    while (!pulled)
        poll_once(1);
    ck_assert_int_eq(finish(&receive), OPAL_ERR_PEER_GONE);
    rig_close();
}
END_TEST

/* Otherwise a peer that has gone would make later receives look like halves of an exchange. */
START_TEST(an_ended_link_has_nothing_on_offer) {
    open_triangle("shmem", "mmap");
    const sm_endpoint *endpoint = link_of(0, 1)->endpoint;
    opal_request send;
    ASSERT_OK(opal_isend(workers[0], with(1), out[0], LONG, &send));
    ck_assert_uint_eq(endpoint->on_offer, LONG);
    ASSERT_OK(opal_worker_disconnect(workers[0], 1));
    ck_assert_uint_eq(endpoint->on_offer, 0);
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("ways");
    TCase *group = test_group(suite, "triangle");
    tcase_add_loop_test(group, a_tiny_request_never_needs_the_ring, 0, 2);
    tcase_add_test(group, a_box_that_is_handed_back_delays_no_message);
    tcase_add_test(group, a_line_carries_two_messages_at_a_time);
    tcase_add_loop_test(group, boxes_ring_and_pool_keep_one_order, 0, 6);
    tcase_add_test(group, pooled_messages_outlast_their_link);
    tcase_add_loop_test(group, an_ended_link_keeps_no_slot_that_nobody_reads, 0, 2);
    tcase_add_loop_test(group, the_way_follows_from_settings_and_traffic, 0, OPAL_COUNT(rules));
    tcase_add_test(group, only_a_silent_sender_is_pulled_from);
    tcase_add_test(group, a_pull_after_the_end_completes_nothing);
    tcase_add_test(group, an_ended_link_has_nothing_on_offer);
    return suite;
}
