/* Sleeping, waking, and the descriptor. */
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>

static void round_trip(size_t length, int key) {
    if (me.id == 0)
        PUT(at(1, 1), length, key);
    GET(at(me.next, 1), length, key);
    if (me.id == 1)
        PUT(at(0, 1), length, key);
}

/*
 * Each answer comes at a random moment, often just as the other side falls asleep. Nothing has a
 * timeout, so one lost wake-up is a hang.
 */
static void no_wake_up_is_lost(void) {
    uint64_t own_seed = me.seed + me.id + 1;
    for (size_t trip = 0; trip < scaled(2000, 300000); trip++) {
        for (int64_t end = opal__deadline(test_random(&own_seed) % 20000); opal__now() < end;)
            continue;
        round_trip(trip % 64 ? SMALL : 200000, (int)trip);
    }
}

static void no_wake_up_is_lost_after_spinning(void) {
    no_wake_up_is_lost();
}

static void sleeping_sender_wakes_for_room(void) {
    for (int i = 0; i < 20000; i++) {
        if (me.id == 0) {
            PUT(at(1, 1), 1000, i);
            continue;
        }
        if (i % 5000 == 1)
            nap(MOMENT);
        GET(at(0, 1), 1000, i);
    }
}

/* ---- Timed ---- */

static int64_t cpu_time(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * SECOND + used.tv_nsec;
}

static void check_waits_cheaply(opal_request *request, const char *what) {
    linger();
    int64_t before = cpu_time();
    check_status(what,
                 request ? opal_request_wait(request, 2 * SECOND)
                         : opal_worker_flush(me.worker, 2 * SECOND),
                 OPAL_ERR_TIMEOUT);
    int64_t used = cpu_time() - before;
    REQUIRE(used <= 2 * SECOND / 100, "%s used %.2f%% of a core", what, used * 50.0 / SECOND);
}

/* Rank 1 makes no calls, rank 2 dies, and rank 3 never answers the first connection. */
static void waiting_uses_a_hundredth_of_a_core(void) {
    if (me.id == 1 || me.id == 2)
        AT(link_with(0));
    if (me.id == 2)
        rank_die();
    if (me.id != 0) {
        AT(rank_hear_idle(0));
        rank_die();
    }
    AT(link_with(1));
    parcel *in = parcel_receive(at(1, 1), SMALL);
    AT(check_waits_cheaply(&in->request, "a receive"));
    AT(link_with(2));
    CHECK_STATUS(opal_recv(me.worker, at(2, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    AT(check_waits_cheaply(&in->request, "a receive after another peer's death"));
    parcel *first = parcel_send(SYNCHRONOUS, at(3, 1), SMALL, 0);
    AT(check_waits_cheaply(&first->request, "a send over a link that is not up"));
    parcel *out = fill_link(1, SECOND);
    AT(check_waits_cheaply(&out->request, "a send over a full link"));
    CHECK_OK(opal_bsend(me.worker, at(1, 1), "", 1));
    AT(check_waits_cheaply(NULL, "a flush"));
    rank_tell(1);
    rank_tell(3);
    CHECK(rank_close() != OPAL_ERR_TIMEOUT);
    free(in);
    free(out);
    free(first);
}

/* Rank 1 is the service, and answers each message. */
static void a_service_with_100_messages_a_second_uses_a_fiftieth(void) {
    AT(link_with(me.next));
    int64_t before = cpu_time(), start = opal__now();
    for (int trip = 0; trip < 200; trip++) {
        if (me.id == 0)
            nap(SECOND / 100);
        round_trip(SMALL, trip);
    }
    double share = (double)(cpu_time() - before) / (double)(opal__now() - start);
    CHECK_THAT(me.id == 0 || share <= 0.02, "it used %.2f%% of a core", 100 * share);
}

/* Linux gives a running task a slice of at least 0.7 ms. */
static void one_core_costs_no_slice(void) {
    enum { TRIPS = 5000 };
    round_trip(SMALL, 0);
    int64_t start = opal__now();
    for (int trip = 0; trip < TRIPS; trip++)
        round_trip(SMALL, trip);
    AT(check_soon(start, 2LL * TRIPS * 150000));
}

/* ---- The descriptor ---- */

static bool is_readable(int milliseconds) {
    return poll(&(struct pollfd){opal_worker_fd(me.worker), POLLIN, 0}, 1, milliseconds) == 1;
}

/* Serves the worker until its descriptor has been quiet for a while. */
static void arm_until_quiet(void) {
    for (int turn = 0; turn < 1000; turn++) {
        opal_worker_progress(me.worker, 0);
        if (opal_worker_arm(me.worker) == OPAL_OK && !is_readable(20))
            return;
    }
    rank_fail("the descriptor never stays quiet");
}

static void note_done(opal_request *request, void *arg) {
    (void)request;
    *(bool *)arg = true;
}

/* Finishes a request from a host's loop, which sleeps only in epoll_wait(). */
static void run_in_epoll_loop(int loop, parcel *started) {
    bool done = false;
    opal_request_on_done(&started->request, note_done, &done);
    while (!done) {
        opal_status armed = opal_worker_arm(me.worker);
        REQUIRE(armed == OPAL_OK || armed == OPAL_AGAIN, "arming failed: %s", opal_last_error());
        if (armed == OPAL_OK)
            epoll_wait(loop, &(struct epoll_event){0}, 1, -1);
        opal_worker_progress(me.worker, 0);
    }
}

static void descriptor_drives_an_epoll_loop(void) {
    static const size_t lengths[] = {SMALL, LARGE, MEDIUM};
    int loop = epoll_create1(EPOLL_CLOEXEC);
    CHECK(epoll_ctl(loop, EPOLL_CTL_ADD, opal_worker_fd(me.worker),
                    &(struct epoll_event){.events = EPOLLIN}) == 0);
    for (int turn = 0; turn < 60; turn++) {
        size_t length = lengths[turn % 3];
        bool sending = turn % 2 == me.id;
        parcel *one = sending ? parcel_send(turn / 6 % 2, at(me.next, 1), length, turn)
                              : parcel_receive(ANYTHING, length);
        AT(run_in_epoll_loop(loop, one));
        CHECK_OK(one->request.status);
        AT(pattern_check(one->data, length, turn));
        free(one);
    }
    if (me.id == 1) {
        AT(rank_hear(0));
        rank_die();
    }
    parcel *in = parcel_receive(at(1, 1), SMALL);
    rank_tell(1);
    AT(run_in_epoll_loop(loop, in));
    CHECK_STATUS(in->request.status, OPAL_ERR_PEER_GONE);
    AT(arm_until_quiet());
    free(in);
    close(loop);
}

static void descriptor_is_quiet_until_there_is_work(void) {
    for (int turn = 0; turn < 3; turn++) {
        if (me.id == 1) {
            AT(rank_hear(0));
            PUT(at(0, 1), SMALL, turn);
            continue;
        }
        AT(arm_until_quiet());
        rank_tell(1);
        CHECK(is_readable(-1));
        GET(at(1, 1), SMALL, turn);
    }
}

static void arming_refuses_while_there_is_work(void) {
    bool done = false;
    parcel *out = parcel_send(STANDARD, at(OPAL_NULL_PEER, 0), 0, 0);
    opal_request_on_done(&out->request, note_done, &done);
    CHECK(opal_worker_arm(me.worker) == OPAL_AGAIN || is_readable(0));
    CHECK_OK(opal_worker_progress(me.worker, 0));
    CHECK(done);
    free(out);

    AT(link_with(me.next));
    parcel *in = parcel_receive(at(me.previous, 1), SMALL);
    AT(rank_meet());
    PUT(at(me.next, 1), SMALL, 1);
    rank_tell(me.next);
    AT(rank_hear_idle(me.previous));
    CHECK(in->request.status == OPAL_OK || opal_worker_arm(me.worker) == OPAL_AGAIN ||
          is_readable(-1));
    AT(parcel_expect(in, at(me.previous, 1), SMALL, 1));
}

/* ---- Waking ---- */

static void progress_times_out(void) {
    AT(arm_until_quiet());
    CHECK_STATUS(opal_worker_progress(me.worker, 0), OPAL_ERR_TIMEOUT);
    int64_t start = opal__now();
    CHECK_STATUS(opal_worker_progress(me.worker, MOMENT), OPAL_ERR_TIMEOUT);
    CHECK(opal__now() - start >= MOMENT);
}

static void wake_is_remembered_once(void) {
    AT(arm_until_quiet());
    for (int i = 0; i < 100000; i++)
        opal_worker_wake(me.worker);
    CHECK(is_readable(0));
    CHECK_OK(opal_worker_progress(me.worker, OPAL_FOREVER));
    CHECK_STATUS(opal_worker_progress(me.worker, MOMENT), OPAL_ERR_TIMEOUT);
    CHECK(!is_readable(0));

    /* Another kind of wait in between neither ends early nor uses it up. */
    opal_worker_wake(me.worker);
    AT(check_nothing_comes(ANYTHING));
    CHECK(opal_worker_arm(me.worker) == OPAL_AGAIN || is_readable(0));
    CHECK_OK(opal_worker_progress(me.worker, OPAL_FOREVER));
}

enum { WAKES = 1000 };
static atomic_int wakes_given, wakes_seen;

static void *wake_in_step(void *arg) {
    for (int i = 1; i <= WAKES; i++) {
        wakes_given = i;
        opal_worker_wake(me.worker);
        while (wakes_seen < i)
            nap(1);
    }
    return arg;
}

static void wake_from_another_thread(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, wake_in_step, NULL) == 0);
    while (wakes_seen < WAKES) {
        CHECK_OK(opal_worker_progress(me.worker, OPAL_FOREVER));
        wakes_seen = wakes_given;
    }
    pthread_join(thread, NULL);
}

static atomic_int alarms;

static void wake_on_fifth_alarm(int signal_number) {
    (void)signal_number;
    if (++alarms == 5)
        opal_worker_wake(me.worker);
}

static void signals_wake_only_when_asked(void) {
    const struct timeval period = {.tv_usec = 2000};
    AT(link_with(me.next));
    AT(arm_until_quiet());
    rank_tell(me.next);
    AT(rank_hear(me.previous));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = wake_on_fifth_alarm}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
    CHECK_OK(opal_worker_progress(me.worker, OPAL_FOREVER));
    CHECK(alarms >= 5);
    int64_t start = opal__now();
    AT(check_nothing_comes(ANYTHING));
    CHECK(opal__now() - start >= MOMENT);
    AT(rank_meet());
    for (int trip = 0; trip < 30; trip++)
        round_trip(trip % 2 ? LARGE : SMALL, trip);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

#define SPIN(time) .settings = {"transport_base_spin", time}

const scenario waiting_scenarios[] = {
    SCENARIO(no_wake_up_is_lost, 2, DATA_PATH, SPIN("0us")),
    SCENARIO(no_wake_up_is_lost_after_spinning, 2, 0, SPIN("10us")),
    SCENARIO(sleeping_sender_wakes_for_room, 2, WARNS, SPIN("0us")),
    SCENARIO(waiting_uses_a_hundredth_of_a_core, 4, KILLS | LONG_ONLY),
    SCENARIO(a_service_with_100_messages_a_second_uses_a_fiftieth, 2, LONG_ONLY),
    SCENARIO(one_core_costs_no_slice, 2, LONG_ONLY, .prepare = confine_to_one_core),
    SCENARIO(descriptor_drives_an_epoll_loop, 2, KILLS | DATA_PATH),
    SCENARIO(descriptor_is_quiet_until_there_is_work, 2),
    SCENARIO(arming_refuses_while_there_is_work, 2, ALONE),
    SCENARIO(progress_times_out, 1, ALONE),
    SCENARIO(wake_is_remembered_once, 1, ALONE),
    SCENARIO(wake_from_another_thread, 1, ALONE | OWN_THREADS, SPIN("20us")),
    SCENARIO(signals_wake_only_when_asked, 2),
    {0}};
