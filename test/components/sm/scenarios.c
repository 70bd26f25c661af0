/* Faults and races that only shared memory has. */
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <grp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

static void exchange_with(int peer, size_t length) {
    parcel *out = parcel_send(STANDARD, at(peer, 1), length, me.id);
    GET(at(peer, 1), length, peer);
    AT(parcel_end(out, OPAL_OK));
}

static void skip_unless_peer_is_readable(void) {
    struct {
        pid_t pid;
        struct iovec remote;
    } own = {getpid(), {&me.id, sizeof me.id}}, other;
    int id;
    rank_write(me.next, &own, sizeof own);
    CHECK(rank_read(me.previous, &other, sizeof other));
    if (process_vm_readv(other.pid, &(struct iovec){&id, sizeof id}, 1, &other.remote, 1, 0) < 0)
        rank_skip("process_vm_readv is not permitted here");
}

/* The sender starts a large send, and makes no call until it has been received. */
static void busy_sender_delays_no_receiver(void) {
    skip_unless_peer_is_readable();
    AT(link_with(me.next));
    for (size_t length = 100000; length < 20 * LARGE; length *= 13) {
        if (me.id == 0) {
            parcel *out = parcel_send(STANDARD, at(1, 1), length, length);
            AT(rank_hear_idle(1));
            AT(parcel_end(out, OPAL_OK));
        } else {
            GET(at(0, 1), length, length);
            rank_tell(0);
        }
    }
}

/*
 * The start of a long message is sent right after its rendezvous request, unasked. It may arrive
 * after the receive is posted, or wholly or partly before; and the receive may be shorter, or the
 * send cancelled.
 */
static void head_start_meets_any_receive(void) {
    exchange_with(me.next, LARGE);
    for (int i = 0; i < 300; i++) {
        size_t length = 8193 + test_random(&me.seed) % 120000;
        size_t capacity = test_random(&me.seed) % 2 ? length : test_random(&me.seed) % length;
        bool waiting = test_random(&me.seed) % 2, cancels = test_random(&me.seed) % 4 == 0;
        if (me.id == 0) {
            AT(rank_hear(1));
            parcel *lost = cancels ? parcel_send(STANDARD, at(1, 2), length, 0) : NULL;
            if (lost) {
                CHECK_STATUS(opal_request_test(&lost->request), OPAL_PENDING);
                opal_request_cancel(&lost->request);
            }
            PUT(at(1, 1), length, i);
            if (lost)
                AT(parcel_end(lost, OPAL_ERR_CANCELLED));
            continue;
        }
        parcel *in = waiting ? parcel_receive(at(0, 1), capacity) : NULL;
        rank_tell(0);
        if (!in) {
            CHECK_OK(opal_probe(me.worker, at(0, 1), OPAL_FOREVER, NULL, NULL));
            in = parcel_receive(at(0, 1), capacity);
        }
        AT(parcel_expect(in, at(0, 1), length, i));
    }
    AT(rank_meet());
}

/* A pull goes in steps of 8 MiB, and from that length on a pipeline may store past the cache. */
static void messages_of_all_lengths_cross(void) {
    AT(link_with(me.next));
    for (size_t rest = 1; rest < 100000; rest *= 200)
        exchange_with(me.next, (8 << 20) + rest);
    for (size_t length = 2048; length < LARGE; length = 2 * length + 1)
        for (int i = 0; i < 20; i++)
            exchange_with(me.next, length);
}

/* A host may drop its rights after its links are made. The seed says on which side. */
static void process_vm_forbidden_later(void) {
    exchange_with(me.next, 4 * LARGE);
    AT(rank_meet());
    if (me.id != (int)(me.seed % 3))
        forbid_process_vm();
    for (int i = 0; i < 3; i++)
        exchange_with(me.next, 4 * LARGE);
}

/*
 * The receiver matches the rendezvous while the link is up, and reads only after the sender has
 * changed the bytes. It has not seen the link close by then, since it makes no call in between.
 */
static void late_reader_takes_no_changed_bytes(void) {
    for (int i = 0; i < 3; i++)
        AT(link_with(me.next));
    if (me.id == 0) {
        parcel *out = parcel_send(STANDARD, at(1, 1), LARGE, 1);
        AT(rank_hear(1));
        CHECK_OK(opal_worker_disconnect(me.worker, 1));
        memset(out->data, 0x5a, LARGE);
        rank_tell(1);
        AT(rank_hear(1));
        AT(parcel_end(out, OPAL_ERR_PEER_GONE));
        return;
    }
    CHECK_OK(opal_probe(me.worker, at(0, 1), OPAL_FOREVER, NULL, NULL));
    rank_tell(0);
    AT(rank_hear_idle(0));
    AT(parcel_end(parcel_receive(at(0, 1), LARGE), OPAL_ERR_PEER_GONE));
    rank_tell(0);
}

/* ---- A peer that scribbles ---- */

/* Overwrites random words of every writable shared mapping, mostly near its start, where the
 * counters and the first messages are. */
static void scribble(int words) {
    char line[1024];
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    while (fgets(line, sizeof line, maps)) {
        void *start, *end;
        if (!strstr(line, " rw-s ") || sscanf(line, "%p-%p", &start, &end) != 2)
            continue;
        size_t count = ((char *)end - (char *)start) / sizeof(uint32_t);
        for (int i = 0; i < words; i++) {
            size_t reach = count >> test_random(&me.seed) % 12;
            uint64_t value = test_random(&me.seed);
            ((volatile uint32_t *)start)[test_random(&me.seed) % (reach ? reach : 1)] =
                (uint32_t)(value >> 32) >> value % 32;
        }
    }
    fclose(maps);
}

static parcel *kept[80]; /* their requests may stay pending until the worker goes */
static size_t kept_count;

/* Keeps traffic of every kind going for a while, whatever becomes of it. */
static void trade_regardless(int peer, int rounds, void (*between)(int), int amount) {
    for (int round = 0; round < rounds; round++) {
        size_t length = round % 4 == 3 ? 300000 : round % 4 * 700;
        parcel *in = kept[kept_count++] = parcel_receive(at(peer, OPAL_ANY_TAG), length);
        kept[kept_count++] = parcel_send(round % 2, at(peer, 2), length, round);
        if (between)
            between(amount);
        opal_request_wait(&in->request, OPAL_MILLISECONDS(1));
    }
}

/* Rank 1 scribbles. Rank 0 must survive it, and keep its link with rank 2 sound. */
static void scribbling_peer_breaks_only_its_link(void) {
    if (me.id == 2) {
        for (int i = 0; i < 6; i++)
            exchange_with(0, i % 2 ? LARGE : MEDIUM);
        return;
    }
    exchange_with(1 - me.id, LARGE);
    AT(link_with(1 - me.id));
    if (count_shared_mappings() == 0)
        rank_skip("the link shares no memory");
    if (me.id == 1) {
        AT(trade_regardless(0, 40, scribble, 1 << me.seed % 12));
        rank_die();
    }
    for (int i = 0; i < 4; i++) {
        AT(trade_regardless(1, 10, NULL, 0));
        exchange_with(2, i % 2 ? LARGE : MEDIUM);
    }
    MARK();
    while (info_on(1).state != OPAL_PEER_GONE)
        opal_worker_progress(me.worker, MOMENT);
    exchange_with(2, MEDIUM);
    exchange_with(2, LARGE);
    CHECK_OK(rank_close());
    while (kept_count > 0)
        free(kept[--kept_count]);
}

/* ---- Users ---- */

static const char *need_root(void) {
    return geteuid() == 0 ? NULL : "only root can become another user";
}

/* Rank 1 loads its components as root, since the build tree may be closed to others. The seed says
 * who connects. */
static void another_user_is_refused(void) {
    enum { NOBODY = 65534 };
    rank_open(NULL, NULL);
    if (me.id == 1) {
        opal_worker *loaded = me.worker;
        if (setgroups(0, NULL) != 0 || setgid(NOBODY) != 0 || setuid(NOBODY) != 0)
            rank_skip("this namespace has no other user");
        prctl(PR_SET_DUMPABLE, 1);
        opal_worker_options options = {.size = sizeof options, .id = 1};
        CHECK_OK(opal_worker_create(me.context, &options, &me.worker));
        CHECK_OK(opal_worker_destroy(loaded));
    }
    rank_swap_addresses();
    rank_add_peers();
    if (me.id == (int)(me.seed % 2)) {
        opal_status status = opal_ssend(me.worker, at(me.next, 1), "", 1);
        CHECK(status == OPAL_ERR_UNREACHABLE || status == OPAL_ERR_PEER_GONE);
        CHECK_CONTAINS(opal_last_error(), "user");
    }
    AT(rank_meet());
    CHECK_EQUAL(info_on(me.next).messages_received, 0);
}

/* ---- Little or no shared memory ---- */

static const char *only_dev_shm(const char *options) {
    const char *obstacle = confine_shared_memory(options);
    return obstacle ? obstacle : refuse_memfd();
}

static const char *one_mib_of_shm(void) {
    return only_dev_shm("size=1m");
}

static const char *four_pages_of_shm(void) {
    return only_dev_shm("size=16k");
}

static const char *no_shm(void) {
    return confine_shared_memory("ro");
}

static void exchange_with_all(void) {
    for (int step = 1; step < me.count; step++) {
        int peer = me.id ^ step;
        exchange_with(peer, SMALL);
        exchange_with(peer, 3 * LARGE);
    }
}

/* Pairs that find no room go on without, and none meets a SIGBUS. */
static void small_dev_shm_serves_many_ranks(void) {
    exchange_with_all();
}

static void small_dev_shm_serves_a_pair_fully(void) {
    exchange_with_all();
    opal_peer_info info = info_on(me.next);
    CHECK_CONTAINS(info.detail, "rings");
}

static void lack_of_room_is_explained(void) {
    exchange_with_all();
    opal_peer_info info = info_on(me.next);
    CHECK_CONTAINS(info.detail, "/dev/shm");
    const char *log = me.id == 0 ? test_log() : "/dev/shm";
    CHECK_CONTAINS(log, "/dev/shm");
}

static void no_shared_memory_falls_back(void) {
    rank_join("self,sm,tcp");
    exchange_with_all();
    CHECK(strcmp(info_on(me.next).transport, "tcp") == 0);
    const char *log = test_log();
    CHECK_CONTAINS(log, "/dev/shm");
}

static void no_shared_memory_is_an_error(void) {
    rank_join("self,sm");
    CHECK_STATUS(opal_send(me.worker, at(me.next, 1), "", 1), OPAL_ERR_UNREACHABLE);
    const char *log = test_log();
    CHECK_CONTAINS(log, "/dev/shm");
}

#define SM .only = "sm"
#define TUNED(processor)                                                                          \
    {                                                                                             \
        .name = "messages_of_all_lengths_cross/" processor, .run = messages_of_all_lengths_cross, \
        .ranks = 2, 0, {"transport_sm_tuning", processor}, SM                                     \
    }

const scenario sm_scenarios[] = {
    SCENARIO(busy_sender_delays_no_receiver, 2, SM),
    SCENARIO(head_start_meets_any_receive, 2, DATA_PATH, SM, .long_jobs = 50),
    TUNED("generic"),
    TUNED("intel"),
    TUNED("zen"),
    TUNED("zen3"),
    SCENARIO(late_reader_takes_no_changed_bytes, 2, DATA_PATH, SM),
    SCENARIO(process_vm_forbidden_later, 2, DATA_PATH, {"transport_sm_tuning", "generic"}, SM,
             .jobs = 3, .long_jobs = 3),
    SCENARIO(scribbling_peer_breaks_only_its_link, 3, KILLS | DATA_PATH, SM, .jobs = 6,
             .long_jobs = 600),
    SCENARIO(another_user_is_refused, 2, MANUAL | WARNS, SM, .jobs = 2, .long_jobs = 2,
             .prepare = need_root),
    SCENARIO(small_dev_shm_serves_a_pair_fully, 2, WARNS, SM, .prepare = one_mib_of_shm),
    SCENARIO(small_dev_shm_serves_many_ranks, 8, WARNS, SM, .prepare = one_mib_of_shm),
    SCENARIO(lack_of_room_is_explained, 2, WARNS, SM, .prepare = four_pages_of_shm),
    SCENARIO(no_shared_memory_falls_back, 2, MANUAL | WARNS, {"shmem", "mmap"}, SM,
             .prepare = no_shm),
    SCENARIO(no_shared_memory_is_an_error, 2, MANUAL | WARNS, {"shmem", "mmap"}, SM,
             .prepare = no_shm),
    {0}};
