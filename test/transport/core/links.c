/* What many links cost the worker that has them: memory, and time in each poll. */
#include "test/transport/rig.h"

#include "components/transport/sm/bulk.h"
#include "components/transport/tcp/tcp.h"

#include <stdio.h>
#include <unistd.h>

enum { HUB = 0, PEERS = WORKERS_MOST - 1, LONG_LENGTH = 3 << 20, POOL = 2 << 20 };

static const char *const sharers[] = {"mmap", "posix", "sysv"};

/* A link's memory counts twice, since both its ends live here. The last page of a SysV segment only
 * marks it as ours, and is never allocated. */
static size_t writable_shared(void) {
    char line[1024];
    size_t bytes = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    ck_assert_ptr_nonnull(maps);
    for (void *start, *end; fgets(line, sizeof line, maps);)
        if (strstr(line, " rw-s ") && sscanf(line, "%p-%p", &start, &end) == 2)
            bytes += (char *)end - (char *)start - (strstr(line, "/SYSV") ? getpagesize() : 0);
    fclose(maps);
    return bytes;
}

START_TEST(an_idle_link_shares_under_64_kib) {
    if (getpagesize() > 4096) {
        test_skip("the memory of an idle link", "the bound holds for pages of 4 KiB");
        return;
    }
    rig_open(1 + PEERS, "sm", sharers[_i]);
    size_t before = writable_shared();
    for (int peer = 1; peer <= PEERS; peer++)
        rig_share(HUB, peer);
    size_t each = (writable_shared() - before) / PEERS / 2;
    ck_assert_uint_ge(each, SM_SEGMENT_MOST);
    ck_assert_uint_lt(each, 64 * 1024);
    rig_close();
}
END_TEST

static void send_long_to_all(int peers) {
    static char out[LONG_LENGTH], in[LONG_LENGTH];
    opal_request sends[PEERS], receive;
    for (int peer = 1; peer <= peers; peer++)
        ASSERT_OK(opal_isend(workers[HUB], (opal_envelope){.peer = peer}, out, LONG_LENGTH,
                             &sends[peer - 1]));
    for (int peer = 1; peer <= peers; peer++) {
        ASSERT_OK(
            opal_irecv(workers[peer], (opal_envelope){.peer = HUB}, in, LONG_LENGTH, &receive));
        ASSERT_OK(finish(&receive));
        ASSERT_OK(finish(&sends[peer - 1]));
    }
}

/* Only its owner maps a pool for writing. */
START_TEST(one_pool_serves_all_peers) {
    rig_open(1 + PEERS, "sm", sharers[_i]);
    for (int peer = 1; peer <= PEERS; peer++)
        rig_share(HUB, peer);
    size_t idle = writable_shared();
    send_long_to_all(1);
    size_t with_one = writable_shared();
    ck_assert_uint_ge(with_one - idle, POOL);
    send_long_to_all(PEERS);
    ck_assert_uint_eq(writable_shared(), with_one);
    rig_close();
}
END_TEST

/* Only the first lies inside. The others are tried as chunks and as eager messages. */
static const sm_place forged[] = {
    {POOL - 100, 100}, {POOL - 100, 101}, {UINT32_MAX, 2}, {0, SM_CHUNK_SIZE + 1}};

START_TEST(a_chunk_must_lie_inside_the_pool) {
    rig_open(2, "sm", "mmap");
    rig_share(HUB, 1);
    send_long_to_all(1);
    ASSERT_OK(pass(HUB, 1));
    sm_rings *rings = &link_of(HUB, 1)->rings;
    while (!sm_ring_fits(rings, sizeof(sm_chunk)))
        ASSERT_OK(pass(HUB, 1));
    sm_chunk chunk = {.place = forged[_i % OPAL_COUNT(forged)]};
    bool eager = _i > (int)OPAL_COUNT(forged);
    size_t size = eager ? sizeof chunk.place : sizeof chunk;
    memcpy(rings->out + SM_RECORD_HEAD, eager ? (void *)&chunk.place : &chunk, size);
    sm_ring_publish(rings, eager ? SM_POOLED : SM_CHUNK, 1, size);
    if (_i % OPAL_COUNT(forged) == 0)
        ASSERT_OK(pass(HUB, 1));
    else
        ASSERT_REFUSED(pass(HUB, 1), OPAL_ERR_PEER_GONE, "a chunk outside its pool");
    rig_close();
}
END_TEST

static int count_polled(bool over_sm) {
    void *state = workers[HUB]->progress.polled[0]->base.state;
    const opal__list *links =
        over_sm ? &((sm_endpoint *)state)->active : &((tcp_endpoint *)state)->polled;
    int count = 0;
    OPAL_LIST_EACH (node, links)
        count++;
    return count;
}

/* The hub never sleeps: it keeps talking to one peer while the others are silent. */
START_TEST(silent_links_are_not_polled_and_still_deliver) {
    bool over_sm = _i == 0;
    rig_open(1 + PEERS, over_sm ? "sm" : "tcp", "mmap");
    for (int peer = 1; peer <= PEERS; peer++)
        (over_sm ? rig_share : rig_link)(HUB, peer);
    for (int lap = 0; lap < 2; lap++) {
        for (int peer = 1; peer <= PEERS; peer++)
            ASSERT_OK(pass(peer, HUB));
        for (int turn = 0; turn < (over_sm ? 600000 : 20000); turn++) {
            opal_worker_progress(workers[HUB], 0);
            if (turn % 1000 == 0)
                ASSERT_OK(pass(1, HUB));
        }
        ck_assert_int_le(count_polled(over_sm), over_sm ? 4 : 1);
    }
    rig_close();
}
END_TEST

/* A rendezvous after a pause reads the ring of a link that is no longer polled. */
START_TEST(a_burst_completes_on_a_link_that_was_idle) {
    static char bytes[64 * 1024];
    opal_request requests[4];
    rig_open(1 + PEERS, "sm", "mmap");
    for (int peer = 1; peer <= PEERS; peer++)
        rig_share(HUB, peer);
    send_long_to_all(1);
    sm_link *link = link_of(HUB, 1);
    sm_pool *pool = &link->endpoint->pool;
    atomic_store(&link->rings.theirs->has_pool, 0); /* so that no head start activates it */
    opal__sm_loan_take(pool, &link->loan, opal__sm_loan_place(pool, &link->loan, 0, 1), 0, false);
    for (int i = 0; i < 3; i++) {
        opal_worker_progress(workers[HUB], 0);
        opal_worker_arm(workers[HUB]);
    }
    ck_assert(opal__list_empty(&link_of(HUB, 1)->in_active));
    usleep(1000);
    for (int i = 0; i < 4; i++)
        ASSERT_OK(opal_isend(workers[HUB], (opal_envelope){.peer = 1}, bytes, i ? 1 : sizeof bytes,
                             &requests[i]));
    ASSERT_OK(opal_request_wait_all(requests + 1, 3, 0));
    rig_close();
}
END_TEST

static int relay(int from, int tag) {
    opal_received found;
    ASSERT_OK(opal_bsend(workers[from], (opal_envelope){HUB, tag, 0}, "", 0));
    ASSERT_OK(
        opal_recv(workers[HUB], (opal_envelope){OPAL_ANY_PEER, OPAL_ANY_TAG, 0}, NULL, 0, &found));
    return found.envelope.tag;
}

/* Two calls of opal_worker_arm() leave the silent links to their descriptors. */
START_TEST(a_busy_link_holds_back_no_quiet_one) {
    bool over_sm = _i == 0;
    rig_open(1 + PEERS, over_sm ? "sm" : "tcp", "mmap");
    for (int peer = 1; peer <= PEERS; peer++)
        (over_sm ? rig_share : rig_link)(HUB, peer);
    for (int quiet = 2; quiet <= PEERS; quiet++) {
        for (int i = 0; i < 3; i++) {
            opal_worker_arm(workers[HUB]);
            relay(1, 1);
        }
        ASSERT_OK(opal_bsend(workers[quiet], (opal_envelope){HUB, 2, 0}, "", 0));
        for (int passed = 0; relay(1, 1) != 2; passed++)
            ck_assert_int_lt(passed, 120);
        ASSERT_OK(opal_recv(workers[HUB], (opal_envelope){1, 1, 0}, NULL, 0, NULL));
    }
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("links");
    TCase *group = test_group(suite, "star");
    tcase_add_loop_test(group, an_idle_link_shares_under_64_kib, 0, OPAL_COUNT(sharers));
    tcase_add_loop_test(group, one_pool_serves_all_peers, 0, OPAL_COUNT(sharers));
    tcase_add_loop_test(group, a_chunk_must_lie_inside_the_pool, 0, 2 * OPAL_COUNT(forged));
    tcase_add_loop_test(group, silent_links_are_not_polled_and_still_deliver, 0, 2);
    tcase_add_loop_test(group, a_busy_link_holds_back_no_quiet_one, 0, 2);
    tcase_add_test(group, a_burst_completes_on_a_link_that_was_idle);
    return suite;
}
