/* How sm's roster spreads along a chain of workers. */
#include "test/worker/rig.h"

#include <glob.h>
#include <sys/socket.h>
#include <unistd.h>

enum { WORKERS = 5, ROUNDS = 64 + 32 * WORKERS };

static const char *const sharers[] = {"mmap", "posix", "sysv"};

static size_t count_descriptors(void) {
    glob_t found;
    ck_assert_int_eq(glob("/proc/self/fd/*", 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void make_chain(const char *sharer) {
    rig_open(WORKERS, "sm", sharer);
    for (int id = 1; id < WORKERS; id++)
        rig_share(id - 1, id);
}

static int *ask_for_roster(int id) {
    opal__endpoint *endpoint = workers[id]->polled[0];
    return endpoint->ops->roster(&endpoint->base);
}

/* Their names are random, so it runs many times. */
START_TEST(all_come_to_share_one_and_leave_nothing) {
    size_t before = count_descriptors();
    make_chain(sharers[_i % OPAL_COUNT(sharers)]);
    size_t linked = count_descriptors();
    for (int round = 0; round < ROUNDS; round++) {
        for (int id = 0; id < WORKERS; id++)
            if (ask_for_roster(id) && round == 0)
                ck_abort_msg("the first call has made a roster");
        progress_all();
    }
    for (int id = 0; id < WORKERS; id++)
        ck_assert_int_eq(ask_for_roster(id)[OPAL_ROSTER_SIZE / sizeof(int) - 1]++, id);
    ck_assert_uint_le(count_descriptors(), linked + WORKERS);
    rig_close();
    ck_assert_uint_eq(count_descriptors(), before);
    ck_assert_str_eq(test_log(), "");
}
END_TEST

/* Worker 1's neighbours seem to have rosters of this name, and never read their sockets. */
static void let_neighbours_show(uint64_t name) {
    for (int id = 0; id <= 2; id += 2) {
        link_of(id, 1)->rings.ours->roster = name;
        ASSERT_OK(pass(id, 1)); /* only active links are considered */
    }
}

/* Where `id` reads what worker 1 sends: if both connected at once, that is its second socket. */
static int inlet_of(int id) {
    sm_socket *const *sockets = link_of(id, 1)->sockets;
    return sockets[sockets[1] != NULL]->watch.fd;
}

static int count_offers_to(int id) {
    for (int round = 0; round < ROUNDS; round++)
        ask_for_roster(1);
    int offers = 0;
    sm_packet head;
    while (recv(inlet_of(id), &head, sizeof head, MSG_DONTWAIT) > 0)
        offers += head.kind == SM_ROSTER;
    return offers;
}

START_TEST(a_peer_with_no_roster_is_offered_none) {
    make_chain("mmap");
    let_neighbours_show(0);
    ck_assert_int_eq(count_offers_to(0) + count_offers_to(2), 0);
    rig_close();
}
END_TEST

START_TEST(a_worker_has_one_offer_on_its_way_until_that_link_ends) {
    make_chain("mmap");
    let_neighbours_show(1);
    int first = count_offers_to(0) ? 0 : 2, second = 2 - first;
    ck_assert_int_eq(count_offers_to(second), 0);

    shutdown(inlet_of(first), SHUT_RDWR);
    ck_assert_int_eq(opal_recv(workers[1], (opal_envelope){.peer = first}, NULL, 0, NULL),
                     OPAL_ERR_PEER_GONE);
    ASSERT_OK(pass(second, 1));
    ck_assert_int_eq(count_offers_to(second), 1);
    rig_close();
}
END_TEST

START_TEST(a_refused_offer_stirs_nothing) {
    make_chain("mmap");
    let_neighbours_show(1);
    int fd = link_of(1, 0)->sockets[0]->watch.fd;
    while (send(fd, &(sm_packet){.kind = SM_BELL}, sizeof(sm_packet), MSG_DONTWAIT) > 0)
        continue;
    ck_assert_int_eq(count_offers_to(2), 1);
    ck_assert_int_eq(link_of(1, 0)->sockets[0]->watch.events, OPAL_READABLE);
    rig_close();
}
END_TEST

static void forge_roster(const sm_link *link, const opal_segment *segment, int fd) {
    struct iovec parts[] = {
        {&(sm_packet){.kind = SM_ROSTER, .header = 1}, sizeof(sm_packet)},
        {(void *)opal_segment_describe(segment), sizeof(opal_segment_descriptor)}};
    union {
        struct cmsghdr head;
        char bytes[CMSG_SPACE(sizeof fd)];
    } control = {.bytes = {0}};
    control.head = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.head), &fd, sizeof fd);
    struct msghdr message = {.msg_iov = parts,
                             .msg_iovlen = OPAL_COUNT(parts),
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ck_assert_int_gt(sendmsg(link->sockets[0]->watch.fd, &message, 0), 0);
}

START_TEST(one_of_another_size_ends_the_link) {
    make_chain("mmap");
    opal_segment *segment;
    int fd;
    ASSERT_OK(opal_segment_create_unnamed(context, OPAL_ROSTER_SIZE / 2, &segment, &fd));
    forge_roster(link_of(0, 1), segment, fd);
    close(fd);
    opal_segment_detach(segment);
    ASSERT_REFUSED(opal_recv(workers[1], (opal_envelope){.peer = 0}, NULL, 0, NULL),
                   OPAL_ERR_PEER_GONE, "a damaged packet");
    ck_assert_ptr_null(ask_for_roster(1));
    ASSERT_OK(pass(1, 2));
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("roster");
    TCase *group = test_group(suite, "chain");
    tcase_add_loop_test(group, all_come_to_share_one_and_leave_nothing, 0,
                        20 * OPAL_COUNT(sharers));
    tcase_add_test(group, a_peer_with_no_roster_is_offered_none);
    tcase_add_test(group, a_worker_has_one_offer_on_its_way_until_that_link_ends);
    tcase_add_test(group, a_refused_offer_stirs_nothing);
    tcase_add_test(group, one_of_another_size_ends_the_link);
    return suite;
}
