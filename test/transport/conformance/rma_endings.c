/* The end of a region, of its owner, of a peer that uses it, and of a worker. */
#include "test/support/process.h"
#include "test/transport/conformance/operations.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SEALED = 0xee };

/* Puts and gets whole regions of bytes below SEALED, a few at a time, until one fails. */
static opal_status copy_until_refused(opal_remote *remote, size_t length, bool puts) {
    enum { AT_ONCE = 3 };
    unsigned char *data = calloc(AT_ONCE, length);
    opal_status status = OPAL_OK;
    for (int turn = 0; !status; turn++) {
        opal_request requests[AT_ONCE];
        for (int i = 0; i < AT_ONCE; i++) {
            if (puts)
                opal_put(remote, 0, data, length, OPAL_RMA_SIGNAL, &requests[i]);
            else
                opal_get(remote, 0, data + i * length, length, 0, &requests[i]);
        }
        status = opal_request_wait_all(requests, AT_ONCE, OPAL_FOREVER);
        CHECK(!memchr(data, SEALED, AT_ONCE * length));
        if (turn == 0)
            rank_tell(0);
    }
    free(data);
    return status;
}

/* The owner overwrites the memory, from its end, as soon as the region is destroyed. No put may
 * undo that, and no get may see it. */
static void rma_destroy_ends_all_copies(void) {
    for (size_t round = 0; round < scaled(12, 600); round++) {
        size_t length = round % 3 ? LARGE : MEDIUM;
        if (me.id != 0) {
            opal_remote *remote = open_from(0);
            CHECK_STATUS(copy_until_refused(remote, length, me.id == 1), OPAL_ERR_NOT_FOUND);
            CHECK_OK(opal_remote_close(remote));
            AT(rank_meet());
            continue;
        }
        exposed own = expose(round % 4 == 3 ? CREATED : REGISTERED, length);
        for (int peer = 1; peer < me.count; peer++)
            key_give(peer, &own, peer == 1 ? OPAL_KEY_WRITE : OPAL_KEY_READ);
        for (int peer = 1; peer < me.count; peer++)
            AT(rank_hear(peer));
        opal_worker_progress(me.worker, 0);
        CHECK_OK(opal_region_destroy(own.region, OPAL_FOREVER));
        for (size_t left = length, step; own.kind == REGISTERED && left; left -= step) {
            step = left < 4096 ? left : 4096;
            memset(own.bytes + left - step, SEALED, step);
        }
        AT(rank_meet());
        if (own.kind == REGISTERED) {
            AT(check_filled(own.bytes, length, SEALED));
            munmap(own.bytes, length + 1);
        }
    }
}

/* Stops the copier until it is caught in an access, which the destroy must then wait for. */
static exposed catch_copier(pid_t copier) {
    for (int attempt = 0; attempt < 200; attempt++) {
        exposed own = expose(REGISTERED, 4 * LARGE);
        key_give(1, &own, BOTH_RIGHTS);
        AT(rank_hear(1));
        nap(attempt * 20000);
        stop_process(copier);
        opal_worker_progress(me.worker, 0);
        opal_status status = opal_region_destroy(own.region, MOMENT);
        if (status) {
            CHECK_STATUS(status, OPAL_ERR_TIMEOUT);
            CHECK_CONTAINS(opal_last_error(), "rank 1");
            return own;
        }
        munmap(own.bytes, own.size + 1);
        kill(copier, SIGCONT);
    }
    rank_fail("no destroy has waited for a stopped peer");
}

static exposed caught;

static opal_status destroy_caught(int64_t timeout) {
    return opal_region_destroy(caught.region, timeout);
}

/* The seed says whether the peer then goes on or is killed. */
static void rma_destroy_waits_for_a_stopped_peer(void) {
    pid_t copier = getpid();
    if (me.id == 1) {
        rank_write(0, &copier, sizeof copier);
        for (opal_key key; CHECK(rank_read(0, &key, sizeof key)), key.bytes[0];) {
            opal_remote *remote;
            CHECK_OK(opal_remote_open(me.worker, &key, OPAL_FOREVER, &remote));
            CHECK_STATUS(copy_until_refused(remote, 4 * LARGE, false), OPAL_ERR_NOT_FOUND);
            CHECK_OK(opal_remote_close(remote));
        }
        return;
    }
    CHECK(rank_read(1, &copier, sizeof copier));
    caught = catch_copier(copier);
    AT(check_sleeps(destroy_caught));
    kill(copier, me.seed & 1 ? SIGKILL : SIGCONT);
    AT(conceal(caught));
    rank_write(1, &(opal_key){0}, sizeof(opal_key));
}

/* The owner has made no call since before the link, so it has never heard of that peer. */
static void rma_destroy_outlasts_a_killed_stranger(void) {
    pid_t copier = getpid();
    if (me.id == 1) {
        rank_write(0, &copier, sizeof copier);
        copy_until_refused(open_from(0), 4 * LARGE, true);
        rank_fail("the copies have ended too early");
    }
    CHECK(rank_read_idle(1, &copier, sizeof copier));
    if (!may_copy_from(copier))
        rank_skip("this system forbids process_vm_readv");
    exposed own = expose(REGISTERED, 4 * LARGE);
    key_give(1, &own, BOTH_RIGHTS);
    AT(rank_hear_idle(1));
    nap(MOMENT / 4);
    kill(copier, SIGKILL);
    AT(conceal(own));
}

/* ---- The owner's end ---- */

enum { PENDING_COUNT = 5 };

typedef struct pending {
    opal_request requests[PENDING_COUNT];
    uint64_t before;
    unsigned char out[LARGE], in[LARGE];
} pending;

static pending *start_each_kind(opal_remote *remote) {
    pending *all = calloc(1, sizeof *all);
    REQUIRE_OK(opal_put(remote, 8, all->out, SMALL, 0, &all->requests[0]));
    REQUIRE_OK(opal_put(remote, 8 + SMALL, all->out, LARGE / 3, 0, &all->requests[1]));
    REQUIRE_OK(opal_get(remote, LARGE / 2, all->in, SMALL, 0, &all->requests[2]));
    REQUIRE_OK(opal_get(remote, LARGE / 2, all->in + SMALL, LARGE / 3, 0, &all->requests[3]));
    REQUIRE_OK(opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 1, 0, &all->before, 0, &all->requests[4]));
    REQUIRE_OK(opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 1, 0, NULL, OPAL_RMA_UNTIL_FLUSH, NULL));
    return all;
}

/* An access that needs the owner has ended with `failure`, and any other has succeeded. */
static void check_each_kind(pending *all, opal_remote_path path, opal_status failure) {
    for (int i = 0; i < PENDING_COUNT; i++) {
        opal_status status = all->requests[i].status;
        bool served = path == OPAL_REMOTE_SERVED || (path == OPAL_REMOTE_DIRECT && i == 4);
        REQUIRE(status == (served ? failure : OPAL_OK) || (is_over("ucx") && status == failure),
                "access %d gave \"%s\"", i, opal_status_text(status));
    }
    free(all);
}

/* The seed gives the region's kind. */
static void rma_owners_end_fails_accesses(void) {
    if (me.id == 1) {
        exposed own = expose(me.seed % KIND_COUNT, LARGE);
        key_give(0, &own, BOTH_RIGHTS);
        key_give(0, &own, BOTH_RIGHTS);
        AT(rank_hear(0));
        rank_tell(0);
        AT(rank_hear_idle(0));
        rank_die();
    }
    opal_remote *remote = open_from(1), *late;
    opal_key key = key_take(1);
    opal_remote_path path = path_of(remote);
    rank_tell(1);
    AT(rank_hear(1));
    pending *all = start_each_kind(remote);
    rank_tell(1);
    opal_request_wait_all(all->requests, PENDING_COUNT, OPAL_FOREVER);
    AT(check_each_kind(all, path, OPAL_ERR_PEER_GONE));
    CHECK_STATUS(opal_remote_flush(remote, OPAL_FOREVER),
                 path == OPAL_REMOTE_MAPPED ? OPAL_OK : OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_remote_flush(remote, OPAL_FOREVER));

    /* A rank that makes only such calls must notice too. */
    opal_status status;
    while (!(status = opal_put(remote, 0, "", 1, 0, NULL)))
        continue;
    CHECK_STATUS(status, OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "rank 1");
    CHECK_STATUS(get_as(WITH_REQUEST, remote, 0, &(char){0}, 1), OPAL_ERR_PEER_GONE);
    CHECK_STATUS(opal_remote_open(me.worker, &key, OPAL_FOREVER, &late), OPAL_ERR_PEER_GONE);
    if (path == OPAL_REMOTE_MAPPED)
        memset(opal_remote_describe(remote)->pointer, 1, LARGE);
    CHECK_OK(opal_remote_close(remote));
}

/* Destroying a worker destroys its regions, in the midst of a peer's copies. */
static void rma_closed_worker_keeps_peers_out(void) {
    AT(link_with(me.next)); /* or UCX may still be connecting, and abort */
    if (me.id == 1) {
        opal_status status = copy_until_refused(open_from(0), LARGE, me.seed & 1);
        CHECK(status == OPAL_ERR_NOT_FOUND || status == OPAL_ERR_PEER_GONE);
        rank_tell(0);
        return;
    }
    exposed own = expose(REGISTERED, LARGE);
    key_give(1, &own, BOTH_RIGHTS);
    AT(rank_hear(1));
    opal_worker_progress(me.worker, 0);
    CHECK_OK(rank_close());
    memset(own.bytes, SEALED, LARGE);
    AT(rank_hear(1));
    AT(check_filled(own.bytes, LARGE, SEALED));
}

/* ---- The caller's end ---- */

/* Rank 0 leaves a region, remotes, an open that has timed out, and accesses. The owner of those
 * then finds what has been asked of it, from a peer that has gone. */
static void rma_worker_ends_with_all_pending(void) {
    exposed own;
    opal_remote *remote = ring_open(&own, REGISTERED, LARGE), *late;
    key_give(me.previous, &own, BOTH_RIGHTS);
    opal_key key = key_take(me.next);
    opal_remote_path path = path_of(remote);
    AT(rank_meet());
    if (me.id == 1) {
        rank_tell(0);
        AT(rank_hear_idle(0));
        CHECK_STATUS(opal_recv(me.worker, at(0, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
        AT(conceal(own));
        return;
    }
    AT(rank_hear(1));
    opal_remote_open(me.worker, &key, 0, &late);
    pending *all = start_each_kind(remote);
    CHECK_STATUS(rank_close(), OPAL_ERR_TIMEOUT);
    CHECK_CONTAINS(opal_last_error(), "1 one-sided accesses");
    AT(check_each_kind(all, path, OPAL_ERR_CANCELLED));
    rank_tell(1);
}

/* A failure after the call has returned goes to the next flush of either kind, or to the close. The
 * worker's leaves it for the remote's own. */
static void rma_flush_reports_a_late_failure(void) {
    for (int turn = 0; turn < 3; turn++) {
        exposed own;
        opal_remote *remote = ring_open(&own, REGISTERED, 8);
        AT(rank_meet());
        AT(conceal(own));
        AT(rank_meet());
        CHECK_OK(opal_put(remote, 0, "", 1, OPAL_RMA_UNTIL_FLUSH, NULL));
        CHECK_STATUS(turn == 0   ? opal_remote_flush(remote, OPAL_FOREVER)
                     : turn == 1 ? opal_worker_flush(me.worker, OPAL_FOREVER)
                                 : opal_remote_close(remote),
                     OPAL_ERR_NOT_FOUND);
        CHECK_CONTAINS(opal_last_error(), "destroyed");
        CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
        CHECK_STATUS(opal_remote_close(turn < 2 ? remote : NULL),
                     turn == 1 ? OPAL_ERR_NOT_FOUND : OPAL_OK);
    }
}

/* ---- The host's process ---- */

static exposed inherited[KIND_COUNT];
static opal_remote *inherited_remotes[KIND_COUNT];

static void make_every_call(void) {
    for (region_kind kind = 0; kind < KIND_COUNT; kind++) {
        opal_remote *remote = inherited_remotes[kind], *opened;
        opal_region *region = inherited[kind].region, *made;
        opal_key key;
        CHECK_OK(opal_region_key(region, BOTH_RIGHTS, &key));
        const opal_status statuses[] = {
            opal_region_create(me.worker, 8, NULL, &made),
            opal_region_register(me.worker, &key, 8, &made),
            opal_region_destroy(region, 0),
            opal_region_wait(region, me.next, 0, &(uint64_t){0}),
            opal_remote_open(me.worker, &key, 0, &opened),
            opal_remote_flush(remote, 0),
            opal_remote_close(remote),
            opal_put(remote, 0, "x", 1, 0, NULL),
            opal_get(remote, 0, &key, 1, 0, NULL),
            opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 9, 0, NULL, 0, NULL)};
        for (size_t i = 0; i < OPAL_COUNT(statuses); i++)
            CHECK_THAT(statuses[i] == OPAL_ERR_STATE, "call %zu gave \"%s\"", i,
                       opal_status_text(statuses[i]));
    }
}

/* The child destroys the worker while accesses are pending, and the regions must outlive that. */
static void rma_forked_child_is_refused(void) {
    pending *all[KIND_COUNT];
    for (region_kind kind = 0; kind < KIND_COUNT; kind++)
        inherited_remotes[kind] = ring_open(&inherited[kind], kind, LARGE);
    for (region_kind kind = 0; kind < KIND_COUNT; kind++)
        all[kind] = start_each_kind(inherited_remotes[kind]);
    run_in_child(make_every_call);
    AT(rank_meet());
    for (region_kind kind = 0; kind < KIND_COUNT; kind++) {
        uint64_t word;
        CHECK_OK(opal_remote_flush(inherited_remotes[kind], OPAL_FOREVER));
        AT(check_each_kind(all[kind], OPAL_REMOTE_SERVED, OPAL_OK));
        CHECK_OK(opal_get(inherited_remotes[kind], 0, &word, 8, 0, NULL));
        CHECK_EQUAL(word, 2);
        AT(ring_close(inherited[kind], inherited_remotes[kind]));
    }
}

static void use_each_kind(bool closes) {
    for (region_kind kind = 0; kind < KIND_COUNT; kind++) {
        exposed own;
        opal_remote *remote = ring_open(&own, kind, MEDIUM);
        CHECK_OK(opal_put(remote, 0, "", 1, 0, NULL));
        if (closes)
            AT(ring_close(own, remote));
    }
    AT(rank_meet());
}

/* The first use makes the link and a table of slots, which stay until the worker ends. */
static void rma_leaves_no_descriptor_or_mapping(void) {
    int descriptors = count_entries("/proc/self/fd", NULL), mappings = count_shared_mappings();
    rank_join(NULL);
    use_each_kind(true);
    int descriptors_in_use = count_entries("/proc/self/fd", NULL);
    int mappings_in_use = count_shared_mappings();
    for (int round = 0; round < 40; round++)
        use_each_kind(true);
    CHECK_EQUAL(count_entries("/proc/self/fd", NULL), descriptors_in_use);
    CHECK_EQUAL(count_shared_mappings(), mappings_in_use);
    use_each_kind(false);
    CHECK_OK(rank_close());
    CHECK_EQUAL(count_entries("/proc/self/fd", NULL), descriptors);
    CHECK_EQUAL(count_shared_mappings(), mappings);
}

static const char *keep_segments_in_own_folder(void) {
    const char *obstacle = own_shared_memory("size=64m");
    return obstacle ? obstacle : refuse_memfd();
}

static void rma_killed_owner_leaves_nothing_in_dev_shm(void) {
    int entries = count_entries("/dev/shm", NULL);
    AT(rank_meet());
    use_each_kind(false);
    if (me.id == 1)
        rank_die();
    AT(rank_await_end(1));
    CHECK_EQUAL(count_entries("/dev/shm", NULL), entries);
}

const scenario rma_ending_scenarios[] = {
    SCENARIO(rma_destroy_ends_all_copies, 3, DATA_PATH),
    SCENARIO(rma_destroy_waits_for_a_stopped_peer, 2, KILLS | DATA_PATH, .jobs = 2, .long_jobs = 4),
    SCENARIO(rma_destroy_outlasts_a_killed_stranger, 2, KILLS, .only = "sm", .jobs = 3,
             .long_jobs = 100),
    SCENARIO(rma_owners_end_fails_accesses, 2, KILLS | DATA_PATH, .jobs = 2, .long_jobs = 20),
    SCENARIO(rma_closed_worker_keeps_peers_out, 2, LEAVES | DATA_PATH, .jobs = 2, .long_jobs = 100),
    SCENARIO(rma_worker_ends_with_all_pending, 2, LEAVES | DATA_PATH,
             {"transport_base_close_timeout", "20ms"}),
    SCENARIO(rma_flush_reports_a_late_failure, 2, 0, .only = "tcp"),
    SCENARIO(rma_forked_child_is_refused, 2, ALONE | DATA_PATH),
    SCENARIO(rma_leaves_no_descriptor_or_mapping, 2, MANUAL | DATA_PATH, .only = "sm"),
    SCENARIO(rma_killed_owner_leaves_nothing_in_dev_shm, 2, KILLS | DATA_PATH, .only = "sm",
             .prepare = keep_segments_in_own_folder),
    {0}};
