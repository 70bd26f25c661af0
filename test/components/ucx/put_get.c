/* One-sided calls through UCX's put and get, and the leases that guard them. With no RDMA hardware,
 * they run only over UCX's shared memory. */
#include "test/components/ucx/spy.h"
#include "test/support/ranks/parcel.h"

#include <opal/rma.h>

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- A region and its remote ---- */

enum { OWNER, HOLDER };
enum { SIZE = 4 << 20, BOTH = OPAL_KEY_READ | OPAL_KEY_WRITE };

static unsigned char *memory; /* the region's, or the holder's buffer */
static opal_region *region;
static opal_remote *remote;
static const char *transports = "posix,sysv"; /* a link with cma would decline its leases */

static void join(void) {
    setenv("UCX_TLS", transports, true);
    setenv("UCX_SYSV_ERROR_HANDLING", "y", true);
    rank_join(NULL);
    AT(link_with(me.next));
    memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
}

static opal_key share(unsigned rights) {
    opal_key key;
    if (me.id == OWNER) {
        CHECK_OK(opal_region_register(me.worker, memory, SIZE, &region));
        CHECK_OK(opal_region_key(region, rights, &key));
        rank_write(HOLDER, &key, sizeof key);
    } else {
        CHECK(rank_read(OWNER, &key, sizeof key));
    }
    return key;
}

static void open_region(unsigned rights) {
    opal_key key = share(rights);
    if (me.id == HOLDER)
        CHECK_OK(opal_remote_open(me.worker, &key, OPAL_FOREVER, &remote));
    AT(rank_meet());
}

static void start(void) {
    join();
    open_region(BOTH);
}

/* From now on, a touch is a crash. */
static void forbid_memory(void) {
    CHECK(mprotect(memory, SIZE, PROT_NONE) == 0);
}

static void put_and_get_back(size_t length) {
    pattern_fill(memory, length, length);
    CHECK_OK(opal_put(remote, 3, memory, length, 0, NULL));
    memset(memory, 0, length);
    CHECK_OK(opal_get(remote, 3, memory, length, 0, NULL));
    AT(pattern_check(memory, length, length));
}

/* Starts short and long puts and gets, and returns the first failure. */
static opal_status start_accesses(uint64_t *seed, int count) {
    opal_status status = OPAL_OK;
    for (int i = 0; i < count && !status; i++) {
        size_t length = 1 + test_random(seed) % (test_random(seed) % 8 ? 4096 : SIZE / 2);
        status = test_random(seed) % 2
                     ? opal_put(remote, 0, memory, length, OPAL_RMA_UNTIL_FLUSH, NULL)
                     : opal_get(remote, 0, memory + SIZE / 2, length, OPAL_RMA_UNTIL_FLUSH, NULL);
    }
    return status;
}

static opal_status access_until_failure(void) {
    uint64_t seed = me.seed;
    opal_status status;
    while (!(status = start_accesses(&seed, 1 + test_random(&seed) % 40)) &&
           !(status = opal_remote_flush(remote, OPAL_FOREVER)))
        continue;
    return status;
}

/* ---- Accesses ---- */

static void ucx_moves_every_byte(void) {
    const size_t lengths[] = {1, 8, UCX_FRAGMENT_MAX, UCX_FRAGMENT_MAX + 1, 100000, SIZE - 3};
    start();
    size_t total = 0;
    for (size_t i = 0; i < OPAL_COUNT(lengths) && me.id == HOLDER; total += lengths[i++])
        put_and_get_back(lengths[i]);
    CHECK(ucx.put == total && ucx.got == total);
    CHECK(me.id == OWNER || opal_remote_describe(remote)->path == OPAL_REMOTE_SERVED);
    AT(rank_meet());
    if (me.id == OWNER)
        AT(pattern_check(memory + 3, SIZE - 3, SIZE - 3));
}

static void put_is_complete_only_in_the_owners_memory(void) {
    start();
    AT(rank_meet());
    if (me.id == OWNER) {
        rank_tell(HOLDER);
        AT(rank_hear_idle(HOLDER));
        uint64_t signals = 0;
        CHECK_OK(opal_region_wait(region, HOLDER, OPAL_FOREVER, &signals));
        AT(pattern_check(memory, SIZE, 2));
    } else {
        opal_request first, second;
        AT(rank_hear(OWNER));
        pattern_fill(memory, SIZE, 2);
        CHECK_OK(opal_put(remote, 0, memory, SMALL, 0, &first));
        CHECK_OK(opal_put(remote, 0, memory, SIZE, OPAL_RMA_SIGNAL, &second));
        CHECK_STATUS(opal_request_wait(&first, 5 * MOMENT), OPAL_ERR_TIMEOUT);
        rank_tell(OWNER);
        CHECK_OK(opal_request_wait(&first, OPAL_FOREVER));
        CHECK_OK(opal_request_wait(&second, OPAL_FOREVER));
    }
    AT(rank_meet());
}

static void check_sleeps(void) {
    for (int tries = 0; opal_worker_arm(me.worker) != OPAL_OK; tries++) {
        REQUIRE(tries < 10000, "the worker cannot sleep");
        opal_worker_progress(me.worker, 0);
    }
}

/* The owner makes no calls while the puts start, so no flush ends meanwhile. */
static void puts_share_flushes_and_their_caller_sleeps(void) {
    enum { PUTS = 900 };
    start();
    if (me.id == OWNER) {
        rank_tell(HOLDER);
        AT(rank_hear_idle(HOLDER));
    } else {
        AT(rank_hear(OWNER));
        for (size_t i = 0; i < PUTS; i++)
            CHECK_OK(opal_put(remote, 8 * i, memory, 8, OPAL_RMA_UNTIL_FLUSH, NULL));
        CHECK_EQUAL(ucx.flushes, 1);
        AT(check_sleeps());
        rank_tell(OWNER);
        CHECK_OK(opal_remote_flush(remote, OPAL_FOREVER));
        CHECK(ucx.flushes < PUTS / 4);
    }
    AT(rank_meet());
}

static void owner_sleeps_while_a_get_is_not_read(void) {
    start();
    if (me.id == OWNER) {
        AT(rank_hear(HOLDER));
        AT(linger());
        AT(check_sleeps());
        rank_tell(HOLDER);
    } else {
        CHECK_OK(opal_get(remote, 0, memory, SIZE, OPAL_RMA_UNTIL_FLUSH, NULL));
        rank_tell(OWNER);
        AT(rank_hear_idle(OWNER));
        CHECK_OK(opal_remote_flush(remote, OPAL_FOREVER));
    }
    AT(rank_meet());
}

static void read_only_memory_can_be_read(void) {
    join();
    if (me.id == OWNER) {
        pattern_fill(memory, SIZE, 5);
        CHECK(mprotect(memory, SIZE, PROT_READ) == 0);
    }
    open_region(OPAL_KEY_READ);
    if (me.id == HOLDER) {
        CHECK_STATUS(opal_put(remote, 0, memory, 1, 0, NULL), OPAL_ERR_PERMISSION);
        CHECK_OK(opal_get(remote, 0, memory, SIZE, 0, NULL));
        AT(pattern_check(memory, SIZE, 5));
        CHECK(ucx.got == SIZE && ucx.put == 0);
    }
    AT(rank_meet());
}

/* ---- When the owner serves instead ---- */

/* A served access of up to OPAL_SEND_LEAST bytes is one message, whatever the limits. */
static void check_served(void) {
    start();
    for (size_t length = OPAL_SEND_LEAST - 64; me.id == HOLDER && length <= OPAL_SEND_LEAST;
         length += 8)
        put_and_get_back(length);
    CHECK(ucx.put == 0 && ucx.got == 0);
    AT(rank_meet());
    if (me.id == OWNER) {
        CHECK_OK(opal_region_destroy(region, OPAL_FOREVER));
        rank_tell(HOLDER);
    } else {
        AT(rank_hear_idle(OWNER));
    }
}

static void parameter_turns_put_and_get_off(void) {
    check_served();
}

static void two_shared_memory_transports_add_no_lane(void) {
    setenv("UCX_MM_ERROR_HANDLING", "y", true);
    join();
    opal_peer_info info = info_on(me.next);
    CHECK(!strstr(info.detail, "posix/") || !strstr(info.detail, "sysv/"));
    AT(rank_meet());
}

static void link_over_tcp_is_served(void) {
    transports = "tcp";
    check_served();
}

static void memory_that_cannot_be_registered_is_served(void) {
    ucx.cannot_map = true;
    check_served();
}

#define MAIN_LANE(device) "# lane[0]:  1:" device ".0 md[1] -> md[1] am\n"
#define BULK_LANE(device) "# lane[1]:  2:" device ".0 md[2] -> md[2] rma_bw#1\n"

static const struct {
    const char *lanes;
    bool maps, passive;
} lane_cases[] = {{MAIN_LANE("rc_mlx5/mlx5_0:1") BULK_LANE("ud_mlx5/mlx5_0:1"), true, true},
                  {MAIN_LANE("dc_mlx5/mlx5_0:1"), true, true},
                  {MAIN_LANE("ud_verbs/mlx5_0:1"), true, false},
                  {MAIN_LANE("rc_verbs/mlx5_0:1") BULK_LANE("tcp/ib0"), true, false},
                  {MAIN_LANE("sysv/memory") BULK_LANE("rc_mlx5/mlx5_0:1"), true, false},
                  {MAIN_LANE("sysv/memory") BULK_LANE("cma/memory"), false, false},
                  {MAIN_LANE("xpmem/memory"), false, false}};

static void lanes_decide_the_path(void) {
    size_t which = me.seed % OPAL_COUNT(lane_cases);
    ucx.lanes = lane_cases[which].lanes;
    setenv("UCX_KEEPALIVE_INTERVAL", "20s", true);
    if (!lane_cases[which].maps) {
        check_served();
        return;
    }
    start();
    if (me.id == HOLDER) {
        CHECK_EQUAL(ucx.keys, 1);
        CHECK_EQUAL(opal_remote_describe(remote)->path,
                    lane_cases[which].passive ? OPAL_REMOTE_DIRECT : OPAL_REMOTE_SERVED);
    }
    AT(rank_meet());
}

/* ---- Leases ---- */

static void destroy_revokes_a_lease_in_use(void) {
    start();
    if (me.id == OWNER) {
        AT(linger());
        CHECK_OK(opal_region_destroy(region, OPAL_FOREVER));
        forbid_memory();
    } else {
        CHECK_STATUS(access_until_failure(), OPAL_ERR_NOT_FOUND);
    }
    AT(rank_meet());
    CHECK(ucx.keys == 0 && ucx.registrations == 0);
    CHECK_OK(opal_remote_close(remote));
    AT(link_with(me.next));
}

/* The put has started before the destroy, so it succeeds, though its signal comes too late. */
static void destroy_waits_for_a_holder_that_makes_no_calls(void) {
    start();
    if (me.id == OWNER) {
        AT(rank_hear(HOLDER));
        CHECK_STATUS(opal_region_destroy(region, MOMENT), OPAL_ERR_TIMEOUT);
        CHECK_CONTAINS(opal_last_error(), "rank 1");
        CHECK_EQUAL(ucx.registrations, 1);
        rank_tell(HOLDER);
        CHECK_OK(opal_region_destroy(region, OPAL_FOREVER));
        AT(pattern_check(memory, SIZE, 7));
        forbid_memory();
    } else {
        opal_request put;
        pattern_fill(memory, SIZE, 7);
        CHECK_OK(opal_put(remote, 0, memory, SIZE, OPAL_RMA_SIGNAL, &put));
        rank_tell(OWNER);
        AT(rank_hear_idle(OWNER));
        CHECK_OK(opal_request_wait(&put, OPAL_FOREVER));
    }
    AT(rank_meet());
    if (me.id == HOLDER)
        CHECK_STATUS(opal_get(remote, 0, memory, 1, 0, NULL), OPAL_ERR_NOT_FOUND);
}

static void closing_gives_the_lease_back(void) {
    start();
    if (me.id == OWNER) {
        AT(rank_hear(HOLDER));
        CHECK_OK(opal_region_destroy(region, OPAL_FOREVER));
        rank_tell(HOLDER);
    } else {
        CHECK_OK(start_accesses(&me.seed, 50));
        CHECK_OK(opal_remote_close(remote));
        rank_tell(OWNER);
        AT(rank_hear_idle(OWNER));
    }
    CHECK(ucx.keys == 0 && ucx.registrations == 0);
}

static void open_that_timed_out_keeps_no_lease(void) {
    join();
    opal_key key = share(BOTH);
    if (me.id == OWNER) {
        AT(rank_hear_idle(HOLDER));
        while (ucx.registrations == 0)
            AT(linger());
        CHECK_OK(opal_region_destroy(region, OPAL_FOREVER));
    } else {
        CHECK_STATUS(opal_remote_open(me.worker, &key, MOMENT, &remote), OPAL_ERR_TIMEOUT);
        rank_tell(OWNER);
    }
    AT(rank_meet());
}

static void forked_child_leaves_a_lease_alone(void) {
    start();
    pid_t child = fork();
    if (child == 0) {
        opal_worker_destroy(me.worker);
        _exit(ucx.keys + ucx.registrations == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    if (me.id == HOLDER)
        put_and_get_back(LARGE);
    AT(rank_meet());
}

/* ---- Ends ---- */

static void lost_link_stops_a_holder_that_does_not_know(void) {
    start();
    if (me.id == OWNER) {
        AT(rank_hear(HOLDER));
        lose_link();
        CHECK_OK(opal_region_destroy(region, OPAL_FOREVER));
        forbid_memory();
        rank_tell(HOLDER);
        AT(rank_hear(HOLDER));
        AT(linger());
    } else {
        put_and_get_back(SMALL);
        ucx.deaf = true;
        rank_tell(OWNER);
        AT(rank_hear_idle(OWNER));
        start_accesses(&me.seed, 20);
        ucx.deaf = false;
        CHECK(ucx.put + ucx.got > 2 * (size_t)SMALL);
        rank_tell(OWNER);
        CHECK_STATUS(opal_remote_close(remote), OPAL_ERR_PEER_GONE);
    }
    AT(rank_meet());
}

static void owner_closes_its_worker(void) {
    start();
    if (me.id == OWNER) {
        AT(linger());
        CHECK_OK(rank_close());
        forbid_memory();
    } else {
        CHECK_STATUS(access_until_failure(), OPAL_ERR_PEER_GONE);
        forbid_memory();
        opal_remote_close(remote);
    }
    CHECK(ucx.keys == 0 && ucx.registrations == 0);
    AT(rank_meet());
}

/* The accesses arrive while the owner closes its eps. */
static void owner_closes_with_accesses_unread(void) {
    start();
    if (me.id == OWNER) {
        AT(rank_hear(HOLDER));
        rank_tell(HOLDER);
        AT(rank_hear_idle(HOLDER));
        ucx.deaf = true;
        forbid_memory();
        CHECK_OK(rank_close());
    } else {
        put_and_get_back(SMALL);
        rank_tell(OWNER);
        AT(rank_hear_idle(OWNER));
        CHECK_OK(start_accesses(&me.seed, 50));
        rank_tell(OWNER);
        CHECK_STATUS(access_until_failure(), OPAL_ERR_PEER_GONE);
        opal_remote_close(remote);
    }
    AT(rank_meet());
}

static void holder_closes_its_worker(void) {
    start();
    if (me.id == OWNER) {
        rank_tell(HOLDER);
        AT(rank_hear_idle(HOLDER));
        CHECK_OK(opal_region_destroy(region, OPAL_FOREVER));
        forbid_memory();
        AT(linger());
    } else {
        AT(rank_hear(OWNER));
        CHECK_OK(start_accesses(&me.seed, 50));
        CHECK_STATUS(rank_close(), OPAL_ERR_TIMEOUT);
        forbid_memory();
        rank_tell(OWNER);
    }
    CHECK(ucx.keys == 0 && ucx.registrations == 0);
    AT(rank_meet());
}

static void die_soon(void) {
    uint64_t seed = me.seed;
    struct itimerspec when = {.it_value.tv_nsec = 1 + test_random(&seed) % (100000 << me.seed % 9)};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &when, NULL) == 0);
}

static void owner_is_killed(void) {
    start();
    if (me.id == OWNER) {
        die_soon();
        for (;;)
            AT(linger());
    }
    CHECK_STATUS(access_until_failure(), OPAL_ERR_PEER_GONE);
    forbid_memory();
    AT(linger());
    opal_remote_close(remote);
    CHECK_EQUAL(ucx.keys, 0);
}

/* UCX calls the put's flush a success. Odd seeds have used the ep before. */
static void put_fails_if_its_owner_dies_first(void) {
    start();
    if (me.id == OWNER) {
        AT(rank_hear(HOLDER));
        rank_tell(HOLDER);
        AT(rank_hear_idle(HOLDER));
        rank_die();
    }
    if (me.seed % 2)
        put_and_get_back(SMALL);
    rank_tell(OWNER);
    AT(rank_hear(OWNER));
    opal_request put, get;
    CHECK_OK(opal_put(remote, 0, memory, SMALL, 0, &put));
    CHECK_OK(opal_get(remote, 0, memory + SMALL, SMALL, 0, &get));
    rank_tell(OWNER);
    CHECK_STATUS(opal_request_wait(&put, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    CHECK_STATUS(opal_request_wait(&get, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
}

static void holder_is_killed(void) {
    start();
    if (me.id == HOLDER) {
        die_soon();
        CHECK_OK(access_until_failure());
    }
    CHECK_STATUS(opal_recv(me.worker, at(HOLDER, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_region_destroy(region, 0));
    forbid_memory();
    AT(linger());
}

/* This would abort the owner if its link used UCX's put and get. */
static void holder_is_killed_over_tcp(void) {
    transports = "tcp";
    holder_is_killed();
}

/* The owner reads one packet in each poll. With the messages ahead of them, UCX's keep-alive comes
 * before the accesses, among them, or after them. */
static void holder_dies_with_accesses_unread(void) {
    setenv("UCX_MM_FIFO_MAX_POLL", "1", true);
    setenv("UCX_KEEPALIVE_INTERVAL", "1ms", true);
    setenv("UCX_MM_FIFO_SIZE", "1024", true);
    start();
    if (me.id == HOLDER) {
        put_and_get_back(SMALL);
        rank_tell(OWNER);
        AT(rank_hear_idle(OWNER));
        for (uint64_t i = 0; i < me.seed / 2 % 4 * 10; i++)
            PUT(at(OWNER, 2), 0, 0);
        for (int i = 0; i < 16; i++)
            CHECK_OK(me.seed % 2 ? opal_put(remote, 0, memory, 8, OPAL_RMA_UNTIL_FLUSH, NULL)
                                 : opal_get(remote, 0, memory, 8, OPAL_RMA_UNTIL_FLUSH, NULL));
        rank_die();
    }
    AT(rank_hear(HOLDER));
    rank_tell(HOLDER);
    AT(rank_await_end(HOLDER));
    nap(MOMENT);
    CHECK_STATUS(opal_recv(me.worker, at(HOLDER, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_region_destroy(region, 0));
}

#define UCX .only = "ucx"
#define OFTEN UCX, .jobs = 8, .long_jobs = 200
#define NARROW "transport_ucx_eager_limit", "64", "transport_ucx_window", "4k"

static const scenario put_get_scenarios[] = {
    SCENARIO(ucx_moves_every_byte, 2, MANUAL, UCX),
    SCENARIO(put_is_complete_only_in_the_owners_memory, 2, MANUAL, UCX),
    SCENARIO(puts_share_flushes_and_their_caller_sleeps, 2, MANUAL, UCX),
    SCENARIO(owner_sleeps_while_a_get_is_not_read, 2, MANUAL, UCX),
    SCENARIO(read_only_memory_can_be_read, 2, MANUAL, UCX),
    SCENARIO(parameter_turns_put_and_get_off, 2, MANUAL, {"transport_ucx_put_get", "false", NARROW},
             UCX),
    SCENARIO(two_shared_memory_transports_add_no_lane, 2, MANUAL, UCX),
    SCENARIO(link_over_tcp_is_served, 2, MANUAL, {NARROW}, UCX),
    SCENARIO(memory_that_cannot_be_registered_is_served, 2, MANUAL, UCX),
    SCENARIO(lanes_decide_the_path, 2, MANUAL, UCX, .jobs = OPAL_COUNT(lane_cases),
             .long_jobs = OPAL_COUNT(lane_cases)),
    SCENARIO(destroy_revokes_a_lease_in_use, 2, MANUAL, OFTEN),
    SCENARIO(destroy_waits_for_a_holder_that_makes_no_calls, 2, MANUAL, UCX),
    SCENARIO(closing_gives_the_lease_back, 2, MANUAL, UCX),
    SCENARIO(open_that_timed_out_keeps_no_lease, 2, MANUAL, UCX),
    SCENARIO(forked_child_leaves_a_lease_alone, 2, MANUAL, UCX),
    SCENARIO(lost_link_stops_a_holder_that_does_not_know, 2, MANUAL, UCX),
    SCENARIO(owner_closes_its_worker, 2, MANUAL | LEAVES, OFTEN),
    SCENARIO(owner_closes_with_accesses_unread, 2, MANUAL | LEAVES, UCX),
    SCENARIO(holder_closes_its_worker, 2, MANUAL | LEAVES, {"transport_base_close_timeout", "50ms"},
             UCX),
    SCENARIO(owner_is_killed, 2, MANUAL | KILLS, OFTEN),
    SCENARIO(put_fails_if_its_owner_dies_first, 2, MANUAL | KILLS, UCX, .jobs = 2),
    SCENARIO(holder_is_killed, 2, MANUAL | KILLS, OFTEN),
    SCENARIO(holder_is_killed_over_tcp, 2, MANUAL | KILLS, OFTEN),
    SCENARIO(holder_dies_with_accesses_unread, 2, MANUAL | KILLS, OFTEN),
    {0}};

const scenario *const scenario_lists[] = {put_get_scenarios, NULL};
