/* What sm's links cost among many ranks, and how many ranks can hinder making a link. */
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <unistd.h>

static void join_as_one_of(int local_ranks) {
    opal_worker_options options = {.size = sizeof options, .id = me.id, .local_ranks = local_ranks};
    rank_open(NULL, &options);
    rank_swap_addresses();
    rank_add_peers();
}

static bool has_rings(int peer) {
    return strstr(info_on(peer).detail, "rings") != NULL;
}

/* Every rank sends first, so that most pairs' connections cross. */
static void exchange_with_all(size_t length) {
    static parcel *out[RANKS_MAX];
    for (int step = 1; step < me.count; step++)
        out[step] = parcel_send(STANDARD, at((me.id + step) % me.count, 1), length, me.id);
    for (int step = 1; step < me.count; step++) {
        int peer = (me.id + me.count - step) % me.count;
        GET(at(peer, 1), length, peer);
    }
    for (int step = 1; step < me.count; step++)
        AT(parcel_end(out[step], OPAL_OK));
}

/* This rank's part: a link's segment counts half on each side, and a pool only for its owner. */
static size_t shared_bytes(void) {
    char line[1024];
    size_t bytes = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    for (void *start, *end; fgets(line, sizeof line, maps);) {
        if (strstr(line, " rw-s ") && sscanf(line, "%p-%p", &start, &end) == 2) {
            size_t size = (size_t)((char *)end - (char *)start);
            bytes += size < 64 * 1024 ? size / 2 : size;
        }
    }
    fclose(maps);
    return bytes;
}

static void all_to_all_stays_within_its_means(void) {
    if (getpagesize() > 4096)
        rank_skip("the bound on memory holds for pages of 4 KiB");
    join_as_one_of(me.count);
    int before = count_entries("/proc/self/fd", NULL);
    for (int round = 0; round < 3; round++)
        exchange_with_all(round < 2 ? SMALL : 20000);
    AT(rank_meet());
    AT(linger());
    CHECK(count_entries("/proc/self/fd", NULL) - before <= me.count - 1 + 1 /* the pool's */);

    size_t total = shared_bytes(), other;
    if (me.id != 0)
        rank_write(0, &total, sizeof total);
    for (int id = 1; me.id == 0 && id < me.count; id++, total += other)
        CHECK(rank_read(id, &other, sizeof other));
    CHECK_THAT(total <= (size_t)512 << 20, "the ranks share %zu MiB", total >> 20);
    struct statvfs room;
    CHECK(statvfs("/dev/shm", &room) == 0 && room.f_bavail >= room.f_blocks * 15 / 32);
    AT(rank_meet());
}

static const char *container_shm(void) {
    return own_shared_memory("size=64m");
}

static const char *container_shm_without_memfd(void) {
    const char *obstacle = container_shm();
    return obstacle ? obstacle : refuse_memfd();
}

/* Rank 0's later links have the smallest rings, which most of these messages do not fit. The other
 * ranks are killed once their sends are complete. */
static void small_rings_keep_the_order(void) {
    enum { COUNT = 150 };
    join_as_one_of(RANKS_MAX);
    for (int peer = 1; peer < me.count; peer++)
        while ((me.id == 0 || me.id == peer) && !has_rings(peer - me.id))
            if (opal_probe(me.worker, at(peer - me.id, COUNT), MOMENT / 20, NULL, NULL) !=
                OPAL_ERR_TIMEOUT)
                rank_fail("%s", opal_last_error());
    size_t lengths[COUNT];
    for (int i = 0; i < COUNT; i++)
        lengths[i] = test_random(&me.seed) % ((size_t)8 << test_random(&me.seed) % 13);
    for (int sender = 0; sender < 2; sender++) {
        for (int peer = 1; peer < me.count; peer++) {
            if (me.id != 0 && me.id != peer)
                continue;
            parcel *out[COUNT];
            bool sends = (me.id != 0) == sender;
            for (int i = 0; i < COUNT; i++)
                out[i] = sends ? parcel_send(STANDARD, at(peer - me.id, i), lengths[i], i)
                               : parcel_receive(at(peer - me.id, OPAL_ANY_TAG), lengths[i]);
            for (int i = 0; i < COUNT; i++)
                if (sends)
                    AT(parcel_end(out[i], OPAL_OK));
                else
                    AT(parcel_expect(out[i], at(peer - me.id, i), lengths[i], i));
        }
    }
    if (me.id != 0)
        rank_die();
}

static const char *short_listen_queues(void) {
    const char *obstacle = confine_network();
    if (!obstacle && !write_text("/proc/sys/net/core/somaxconn", "1"))
        return "net.core.somaxconn cannot be set";
    return obstacle;
}

/* Rank 0 makes no call until all have tried. With an odd seed it then connects to them itself. */
static void full_listen_queue_is_tried_again(void) {
    if (me.id != 0) {
        parcel *out = parcel_send(STANDARD, at(0, 1), SMALL, me.id);
        AT(linger());
        CHECK_EQUAL(info_on(0).state, OPAL_PEER_LINKED);
        rank_tell(0);
        AT(parcel_end(out, OPAL_OK));
        GET(at(0, 2), SMALL, 0);
        return;
    }
    for (int id = 1; id < me.count; id++)
        AT(rank_hear_idle(id));
    for (int id = 1; me.seed % 2 && id < me.count; id++)
        PUT(at(id, 2), SMALL, 0);
    for (int id = 1; id < me.count; id++) {
        opal_received found;
        CHECK_OK(opal_probe(me.worker, ANYTHING, OPAL_FOREVER, &found, NULL));
        GET(found.envelope, SMALL, found.envelope.peer);
    }
    for (int id = 1; me.seed % 2 == 0 && id < me.count; id++)
        PUT(at(id, 2), SMALL, 0);
}

static void become_user(unsigned id) {
    char user[32], group[32];
    snprintf(user, sizeof user, "%u %u 1", id, geteuid());
    snprintf(group, sizeof group, "%u %u 1", id, getegid());
    if (unshare(CLONE_NEWUSER) != 0 || !write_text("/proc/self/setgroups", "deny") ||
        !write_text("/proc/self/uid_map", user) || !write_text("/proc/self/gid_map", group))
        rank_skip("no user namespace can be made here");
}

static void one_user_under_two_mappings(void) {
    become_user(1000 + (unsigned)me.id);
    rank_join(NULL);
    for (int i = 0; i < 3; i++)
        exchange_with_all(i ? LARGE : SMALL);
    CHECK(has_rings(me.next));
}

/* Sends a socket through itself until the kernel refuses this user more descriptors in flight. */
static void exhaust_descriptors_in_flight(int fd) {
    union {
        struct cmsghdr head;
        char bytes[CMSG_SPACE(200 * sizeof(int))];
    } control = {.bytes = {0}};
    control.head = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(200 * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    for (size_t i = 0; i < 200; i++)
        memcpy(CMSG_DATA(&control.head) + i * sizeof fd, &fd, sizeof fd);
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    while (sendmsg(fd, &message, MSG_DONTWAIT) > 0)
        continue;
    CHECK_EQUAL(errno, ETOOMANYREFS);
}

static void segment_is_passed_once_the_kernel_allows(void) {
    int pair[2];
    become_user(1000); /* root has no such limit */
    rank_join(NULL);
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0);
    if (me.id == 0)
        exhaust_descriptors_in_flight(pair[0]);
    AT(rank_meet());
    exchange_with_all(LARGE);
    CHECK(!has_rings(me.next));
    AT(rank_meet());
    close(pair[1]);
    close(pair[0]);
    for (int i = 0; i < 40; i++)
        exchange_with_all(SMALL);
    CHECK(has_rings(me.next));
}

/* Rank 0 knows another worker under rank 1's id. */
static void refused_sender_is_told_why(void) {
    opal_worker *twin = NULL;
    rank_open(NULL, NULL);
    rank_swap_addresses();
    if (me.id == 0) {
        size_t length;
        CHECK_OK(opal_worker_create(
            me.context, &(opal_worker_options){.size = sizeof(opal_worker_options), .id = 1},
            &twin));
        const void *address = opal_worker_address(twin, &length);
        CHECK_OK(opal_worker_add_peer(me.worker, address, length, NULL));
    } else {
        rank_add_peers();
    }
    AT(rank_meet());
    if (me.id == 1) {
        CHECK_STATUS(opal_ssend(me.worker, at(0, 1), "", 1), OPAL_ERR_PEER_GONE);
        CHECK_CONTAINS(opal_last_error(), "two workers have the id 1");
    }
    AT(rank_meet());
    opal_worker_destroy(twin);
}

#define SM .only = "sm"

const scenario sm_crowd_scenarios[] = {
    CROWD(all_to_all_stays_within_its_means, MANUAL, SM, .prepare = container_shm),
    {.name = "crowd/all_to_all_without_memfd",
     .run = all_to_all_stays_within_its_means,
     .ranks = 64,
     .flags = MANUAL,
     SM,
     .prepare = container_shm_without_memfd},
    SCENARIO(all_to_all_stays_within_its_means, 256, MANUAL | LONG_ONLY, SM,
             .prepare = container_shm),
    SCENARIO(small_rings_keep_the_order, 16, MANUAL | KILLS, SM, .long_jobs = 100),
    SCENARIO(full_listen_queue_is_tried_again, 8, 0, SM, .jobs = 2, .long_jobs = 40,
             .prepare = short_listen_queues),
    SCENARIO(refused_sender_is_told_why, 2, MANUAL | WARNS, SM),
    SCENARIO(one_user_under_two_mappings, 2, MANUAL, SM),
    SCENARIO(segment_is_passed_once_the_kernel_allows, 2, MANUAL, SM),
    {0}};
