/* Signals: accesses that a region's owner can wait for, asleep. */
#include "test/transport/conformance/operations.h"

#include <poll.h>

static exposed own;
static opal_remote *remote;

static opal_status wait_for_a_first_signal(int64_t timeout) {
    return opal_region_wait(own.region, me.previous, timeout, &(uint64_t){0});
}

static void await_signals(int peer, uint64_t least) {
    for (uint64_t signals = least - 1; signals < least;)
        REQUIRE_OK(opal_region_wait(own.region, peer, OPAL_FOREVER, &signals));
}

/* Only accesses with the flag count, each once, and also an empty one. */
static void rma_signals_are_counted(void) {
    static const size_t lengths[] = {0, SMALL, LARGE};
    parcel *data = parcel_create(LARGE);
    for (region_kind kind = 0; kind < KIND_COUNT; kind++) {
        remote = ring_open(&own, kind, LARGE);
        CHECK_OK(opal_put(remote, 0, data->data, LARGE, 0, NULL));
        CHECK_OK(opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 1, 0, NULL, 0, NULL));
        AT(rank_meet());
        AT(check_sleeps(wait_for_a_first_signal));
        uint64_t signals = 0;
        for (int turn = 0; turn < 4 * FORM_COUNT; turn++) {
            size_t length = turn % 4 < 3 ? lengths[turn % 4] : 0;
            pattern_fill(data->data, length, turn);
            AT(rank_meet());
            CHECK_OK(turn % 4 < 3 ? put_as(turn / 4, remote, 0, data->data, length, OPAL_RMA_SIGNAL)
                                  : atomic_as(turn / 4, remote, 0, OPAL_ATOMIC_COMPARE_SWAP, 0, 0,
                                              NULL, OPAL_RMA_SIGNAL));
            CHECK_OK(opal_region_wait(own.region, turn % 2 ? OPAL_ANY_PEER : me.previous,
                                      OPAL_FOREVER, &signals));
            CHECK_EQUAL(signals, turn + 1);
            AT(pattern_check(own.bytes, length, turn));
        }
        AT(rank_meet());
        CHECK_STATUS(opal_region_wait(own.region, me.previous, 0, &signals), OPAL_ERR_TIMEOUT);
        CHECK_EQUAL(signals, 4 * FORM_COUNT);
        AT(ring_close(own, remote));
    }
    free(data);
}

/*
 * Each signal comes at a random moment, often just as the other side falls asleep. Nothing has a
 * timeout, so one lost wake-up is a hang.
 */
static void play_ping_pong(void (*await)(int peer, uint64_t least)) {
    uint64_t own_seed = me.seed + me.id + 1, trips = scaled(600, 100000);
    for (region_kind kind = 0; kind < KIND_COUNT; kind++) {
        remote = ring_open(&own, kind, 8);
        for (uint64_t trip = 1; trip <= trips; trip++) {
            if (me.id == 1)
                AT(await(0, trip));
            CHECK_EQUAL(*(uint64_t *)(void *)own.bytes, trip - !me.id);
            dawdle(&own_seed, 20000);
            CHECK_OK(opal_put(remote, 0, &trip, 8, OPAL_RMA_SIGNAL, NULL));
            if (me.id == 0)
                AT(await(1, trip));
        }
        AT(ring_close(own, remote));
    }
}

static void rma_signal_loses_no_wake_up(void) {
    play_ping_pong(await_signals);
}

static void await_in_host_loop(int peer, uint64_t least) {
    struct pollfd watched = {opal_worker_fd(me.worker), POLLIN, 0};
    for (uint64_t signals = least - 1;;) {
        opal_worker_progress(me.worker, 0);
        if (opal_region_wait(own.region, peer, 0, &signals) == OPAL_OK)
            return;
        if (opal_worker_arm(me.worker) == OPAL_OK)
            poll(&watched, 1, -1);
    }
}

static void rma_signal_wakes_a_host_loop(void) {
    play_ping_pong(await_in_host_loop);
}

/* After its put the sender makes no call at all. */
static void rma_signal_needs_no_further_call(void) {
    for (region_kind kind = 0; kind < KIND_COUNT; kind++) {
        if (me.id == 1) {
            own = expose(kind, 8);
            key_give(0, &own, OPAL_KEY_WRITE);
            AT(await_signals(OPAL_ANY_PEER, 1));
            rank_tell(0);
            continue;
        }
        remote = open_from(1);
        nap(MOMENT);
        CHECK_OK(opal_put(remote, 0, "", 1, OPAL_RMA_SIGNAL, NULL));
        AT(rank_hear_idle(1));
    }
}

/* ---- Threads ---- */

static exposed regions[OPS_THREADS];
static opal_remote *remotes[OPS_THREADS];

/* Over self, the threads signal each other in pairs. */
static void play_on_own_region(int number) {
    bool starts = me.count > 1 ? me.id == 0 : number % 2 == 0;
    opal_remote *other = remotes[me.count > 1 ? number : number ^ 1];
    uint64_t own_seed = me.seed + number, signals = 0;
    for (uint64_t trip = 1; trip <= scaled(150, 20000); trip++) {
        if (!starts)
            CHECK_OK(opal_region_wait(regions[number].region, me.next, OPAL_FOREVER, &signals));
        CHECK_EQUAL(*(uint64_t *)(void *)regions[number].bytes, trip - starts);
        dawdle(&own_seed, 20000);
        CHECK_OK(opal_put(other, 0, &trip, 8, OPAL_RMA_SIGNAL, NULL));
        if (starts)
            CHECK_OK(opal_region_wait(regions[number].region, me.next, OPAL_FOREVER, &signals));
        CHECK_EQUAL(signals, trip);
    }
}

static void await_the_shared_signal(int number) {
    (void)number;
    AT(await_signals(me.previous, 1));
}

static void signal_later(void) {
    nap(MOMENT);
    CHECK_OK(opal_put(remote, 0, NULL, 0, OPAL_RMA_SIGNAL, NULL));
}

static void rma_signals_wake_threads(void) {
    for (int i = 0; i < OPS_THREADS; i++)
        remotes[i] = ring_open(&regions[i], i / 2 % KIND_COUNT, 8);
    run_in_threads(play_on_own_region, NULL);
    for (int i = 0; i < OPS_THREADS; i++)
        AT(ring_close(regions[i], remotes[i]));
    remote = ring_open(&own, CREATED, 8);
    run_in_threads(await_the_shared_signal, signal_later);
    AT(ring_close(own, remote));
}

/* ---- Deaths ---- */

/* Rank 1 signals and dies, and later rank 2 dies without a signal. The seed is the region's kind.
 */
static void rma_signal_wait_fails_when_peers_have_gone(void) {
    if (me.id == 1) {
        remote = open_from(0);
        CHECK_OK(opal_put(remote, 0, "x", 1, OPAL_RMA_SIGNAL, NULL));
    }
    if (me.id != 0) {
        AT(rank_hear(0));
        nap(MOMENT);
        rank_die();
    }
    uint64_t signals = 1;
    own = expose(me.seed % KIND_COUNT, 8);
    key_give(1, &own, BOTH_RIGHTS);
    rank_tell(1);
    CHECK_STATUS(opal_region_wait(own.region, 1, OPAL_FOREVER, &signals), OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "rank 1");
    CHECK_STATUS(opal_region_wait(own.region, 1, OPAL_FOREVER, &signals), OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_region_wait(own.region, 1, OPAL_FOREVER, &(uint64_t){0}));
    CHECK_EQUAL(*own.bytes, 'x');
    CHECK_STATUS(opal_region_wait(own.region, OPAL_ANY_PEER, MOMENT, &signals), OPAL_ERR_TIMEOUT);
    rank_tell(2);
    CHECK_STATUS(opal_region_wait(own.region, OPAL_ANY_PEER, OPAL_FOREVER, &signals),
                 OPAL_ERR_PEER_GONE);
    AT(conceal(own));
}

const scenario rma_signal_scenarios[] = {
    SCENARIO(rma_signals_are_counted, 2, ALONE | DATA_PATH),
    SCENARIO(rma_signal_loses_no_wake_up, 2, 0, {NO_SPIN}),
    SCENARIO_WITH("spin", rma_signal_loses_no_wake_up, 2, 0, {"transport_base_spin", "10us"},
                  .only = "sm"),
    SCENARIO(rma_signal_wakes_a_host_loop, 2),
    SCENARIO_WITH("threads", rma_signal_wakes_a_host_loop, 2, THREADS, .only = "sm"),
    SCENARIO(rma_signal_needs_no_further_call, 2, DATA_PATH),
    SCENARIO(rma_signals_wake_threads, 2, ALONE | THREADS),
    SCENARIO_WITH("no_spin", rma_signals_wake_threads, 2, ALONE | THREADS, {NO_SPIN}),
    SCENARIO(rma_signal_wait_fails_when_peers_have_gone, 3, KILLS, .jobs = 2, .long_jobs = 20),
    {0}};
