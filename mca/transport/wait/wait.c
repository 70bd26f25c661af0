#include "mca/transport/wait/wait.h"

#include "mca/transport/core/peer.h"

#include <inttypes.h>
#include <sched.h>

/* Nanoseconds between a spinning worker's checks of its descriptors, while these can only signal
 * new links and departed peers. The gap doubles with each check that finds none ready. */
enum { EPOLL_GAP_LEAST = 4000, EPOLL_GAP_MOST = 256000, EPOLL_AFTER = 8000 };
enum { TIGHT_LOOP_GAP = 5000 }; /* nanoseconds between two waits */

typedef struct wait_times {
    int64_t start, deadline;
    bool may_sleep;
} wait_times;

/* ---- The list of long waits ---- */

static int awaited_peer(opal_worker *worker, const opal__wait *wait) {
    opal_pending pending;
    if (wait->from)
        return wait->from->peer;
    if (wait->request) {
        opal__request_describe(wait->request, &pending);
        return pending.envelope.peer;
    }
    for (int i = 0, id; i < OPAL_PROTOCOLS_MAX; i++)
        if (opal__protocols[i]->awaited_peer &&
            (id = opal__protocols[i]->awaited_peer(worker)) >= 0)
            return id;
    const opal__peer *peer = opal__peer_find(worker, worker->peers.last_offered);
    return peer && peer->wire.rendezvous.by_id.count ? peer->link.peer : OPAL_NULL_PEER;
}

static void enlist(opal_worker *worker, opal__wait *wait, opal__long_wait *listed,
                   int64_t timeout) {
    int64_t now = opal__now();
    *listed = (opal__long_wait){.wait = wait,
                                .began = now,
                                .accounted = now,
                                .has_timeout = timeout != OPAL_FOREVER,
                                .peer = OPAL_NULL_PEER,
                                .interrupts = atomic_load(&worker->progress.interrupts)};
    opal__list_append(&worker->idle.waits, &listed->in_waits);
    wait->listed = listed;
}

static void unlist(opal__wait *wait) {
    opal__list_remove(&wait->listed->in_waits);
    wait->listed = NULL;
}

void opal__long_wait_account(opal_worker *worker, opal__long_wait *listed, int64_t now) {
    opal__peer *peer = opal__peer_find(worker, listed->peer);
    if (now <= listed->accounted)
        return;
    if (peer)
        peer->waited += now - listed->accounted;
    listed->accounted = now;
}

/* Does the bookkeeping before each step of a long wait. Returns whether an interrupt ends the
 * wait. */
static bool check_in(opal_worker *worker, const opal__wait *wait, int64_t now) {
    opal__progress *progress = &worker->progress;
    opal__long_wait_account(worker, wait->listed, now);
    wait->listed->peer = awaited_peer(worker, wait);
    unsigned interrupts = atomic_load(&progress->interrupts);
    if (OPAL_UNLIKELY(interrupts != progress->interrupts_passed_on)) {
        progress->interrupts_passed_on = interrupts;
        opal__threads_wake_all(worker);
    }
    return (interrupts != wait->listed->interrupts || atomic_load(&progress->interrupted)) &&
           !wait->ignores_interrupts && !progress->ignores_interrupts;
}

void opal__wait_unwind(opal__wait *wait) {
    if (wait->listed)
        unlist(wait);
    if (wait->unwind)
        wait->unwind(wait);
}

/* ---- The loop ---- */

static void yield(opal_worker *worker, opal__wait *wait, int64_t before) {
    opal__absence absence = {0};
    if (worker->thread_safe)
        absence = opal__threads_step_out(worker, wait, before);
    sched_yield();
    int64_t after = opal__now();
    if (!worker->thread_safe || !opal__threads_step_in(worker, wait, absence))
        opal__spin_yielded(&worker->idle.spin, before, after);
    opal__long_wait_account(worker, wait->listed, after);
}

static void sleep_unlocked(opal_worker *worker, opal__wait *wait, int timeout) {
    opal__threads *threads = &worker->threads;
    threads->asleep = true;
    opal__lock_recall(&threads->lock);
    opal__absence absence = opal__threads_step_out(worker, wait, opal__now());
    opal__poller_wait(worker->progress.poller, timeout);
    opal__threads_step_in(worker, wait, absence);
    threads->asleep = threads->kicked = false;
}

static void sleep_until(opal_worker *worker, opal__wait *wait, int64_t deadline) {
    int timeout = opal__arm(worker) ? opal__poll_timeout(deadline) : 0;
    if (worker->thread_safe && timeout) {
        sleep_unlocked(worker, wait, timeout);
        timeout = 0;
    }
    opal__epoll(worker, timeout);
    int64_t now = opal__now();
    opal__long_wait_account(worker, wait->listed, now);
    if (worker->progress.activity != worker->idle.activity)
        opal__spin_woken(&worker->idle.spin, now);
}

/* Checks the descriptors if that is due, and returns whether anything has happened. */
static bool epoll_if_due(opal_worker *worker, int64_t now, bool urgent) {
    opal__progress *progress = &worker->progress;
    if (now < progress->next_epoll && !urgent)
        return false;
    bool found = opal__epoll(worker, 0);
    if (progress->epoll_gap == 0 || opal__needs_epolls(worker))
        progress->epoll_gap = EPOLL_GAP_LEAST;
    else if (progress->epoll_gap < EPOLL_GAP_MOST)
        progress->epoll_gap *= 2;
    progress->next_epoll = now + progress->epoll_gap;
    return found;
}

/* Sleeps, yields or checks the descriptors between two batches of polls. Returns the number of
 * polls for the next batch. */
static int pause_polling(opal_worker *worker, opal__wait *wait, const wait_times *times,
                         int64_t now) {
    opal__idle *idle = &worker->idle;
    bool active = idle->activity != worker->progress.activity;
    if (active) {
        idle->activity = worker->progress.activity;
        opal__spin_restart(&idle->spin, now);
    }
    /* An earlier leader may still be on its way back from the poller. */
    opal__spin_step step =
        opal__spin_next(&idle->spin, now, times->may_sleep && !worker->threads.asleep);
    if (step == OPAL__SLEEP) {
        sleep_until(worker, wait, times->deadline);
        return 1;
    }
    bool needs_epolls = opal__needs_epolls(worker);
    /* Delay the first epoll: most replies come sooner, and it takes microseconds when the caches
     * are cold. */
    bool lingers = now - times->start >= EPOLL_AFTER;
    bool found = (needs_epolls || lingers) && epoll_if_due(worker, now, needs_epolls);
    /* A wait that only delivers other threads' messages leaves the core to those threads. */
    if (worker->thread_safe && active && lingers && opal__threads_have_work(worker))
        wait->others_poll = true;
    else if ((step == OPAL__YIELD && !found) ||
             (worker->thread_safe &&
              opal__threads_should_yield(worker, now - idle->spin.idle_since)))
        yield(worker, wait, now);
    return needs_epolls || found ? 1 : opal__polls_in_batch(worker);
}

static inline bool poll_batch(opal_worker *worker, opal__wait *wait, int polls) {
    for (; OPAL_UNLIKELY(wait->watches_memory) && polls > 1; polls--, opal__relax())
        if (opal__poll_batch(worker, wait, wait->ready, 1))
            return true;
    return opal__poll_batch(worker, wait, wait->ready, polls);
}

/* One step of a thread that leaves the polling to others. Returns whether the wait has ended. */
static bool follow(opal_worker *worker, opal__wait *wait, int64_t deadline) {
    opal__threads_follow(worker, wait, deadline);
    opal__long_wait_account(worker, wait->listed, opal__now());
    if (wait->ready(wait->arg))
        return true;
    if (worker->threads.leader)
        return poll_batch(worker, wait, 0);
    /* The others' calls may not have polled, and seldom check the descriptors. */
    return poll_batch(worker, wait, !epoll_if_due(worker, opal__now(), false));
}

static bool lead(opal_worker *worker, opal__wait *wait, const wait_times *times, int64_t now) {
    uint64_t before = worker->progress.activity;
    int polls = pause_polling(worker, wait, times, now);
    bool changed = worker->progress.activity != before || worker->thread_safe;
    return (changed && poll_batch(worker, wait, 0)) || poll_batch(worker, wait, polls);
}

opal_status opal__wait_last_check(opal_worker *worker, opal__wait *wait, int64_t now) {
    epoll_if_due(worker, now, false);
    return opal__poll_batch(worker, wait, wait->ready, 0) ? OPAL_OK : OPAL_ERR_TIMEOUT;
}

static opal_status wait_until(opal_worker *worker, opal__wait *wait, wait_times times) {
    int64_t now = times.start;
    for (; now < times.deadline; now = opal__now()) {
        if (check_in(worker, wait, now))
            return OPAL_ERR_INTERRUPTED;
        if (worker->threads.asleep || !opal__list_empty(&worker->threads.tested))
            opal__threads_notify(worker);
        if (wait->others_poll ? follow(worker, wait, times.deadline)
                              : lead(worker, wait, &times, now))
            return OPAL_OK;
    }
    opal__long_wait_account(worker, wait->listed, now);
    return opal__wait_last_check(worker, wait, now);
}

/* A wait that follows a timeout continues the same idle period, or a loop of short waits would
 * never sleep. The time that the host spends between waits does not count as spinning. A sleep
 * lasts at least a millisecond, so a much shorter wait sleeps only if the host does nothing but
 * wait. */
static opal_status wait_long(opal_worker *worker, opal__wait *wait, int64_t now, int64_t timeout) {
    opal__idle *idle = &worker->idle;
    if (!idle->spin.cpus_counted) {
        opal__spin_count_cpus(&idle->spin);
        opal_log(&worker->framework->base, OPAL_LOG_INFO,
                 "worker %d spins for up to %" PRId64 " us; %d ranks of a job are on this machine",
                 worker->options.id, idle->spin.most / 1000, worker->options.local_ranks);
    }
    int64_t away = now - idle->timed_out_at;
    if (!idle->timed_out_at)
        opal__spin_restart(&idle->spin, now);
    else if (idle->waits.next == idle->waits.prev)
        opal__spin_discount(&idle->spin, away);
    wait_times times = {.start = now,
                        .deadline = timeout < INT64_MAX - now ? now + timeout : INT64_MAX,
                        .may_sleep = timeout > OPAL__SPIN_SHORT || away < TIGHT_LOOP_GAP};
    opal_status status = wait_until(worker, wait, times);
    idle->timed_out_at = status ? opal__now() : 0;
    return status;
}

OPAL_NOINLINE static opal_status enlist_and_wait(opal_worker *worker, opal__wait *wait,
                                                 int64_t timeout) {
    opal__long_wait listed;
    enlist(worker, wait, &listed, timeout);
    opal_status status = wait_long(worker, wait, listed.began, timeout);
    unlist(wait);
    return status;
}

opal_status opal__wait_timed(opal_worker *worker, opal__wait *wait, int64_t timeout) {
    if (wait->ready(wait->arg))
        return OPAL_OK;
    opal__epoll_if_stale(worker);
    if (poll_batch(worker, wait, opal__polls_in_batch(worker)))
        return OPAL_OK;
    return enlist_and_wait(worker, wait, timeout);
}

static bool never(void *arg) {
    (void)arg;
    return false;
}

opal_status opal__wait_a_while(opal_worker *worker, int64_t time) {
    return opal__wait_for(worker, &(opal__wait){.ready = never}, time);
}

static bool leader_sleeps(const opal_worker *worker) {
    return worker->threads.asleep && !worker->threads.kicked && !worker->progress.new_work;
}

/* Waits as a follower while the leader sleeps. Returns OPAL_AGAIN once the leader no longer
 * sleeps. */
static opal_status follow_sleeper(opal_worker *worker, opal__wait *wait, int64_t deadline) {
    while (!wait->ready(wait->arg)) {
        int64_t now = opal__now();
        if (check_in(worker, wait, now))
            return OPAL_ERR_INTERRUPTED;
        if (!leader_sleeps(worker))
            return OPAL_AGAIN;
        if (now >= deadline)
            return OPAL_ERR_TIMEOUT;
        opal__threads_follow(worker, wait, deadline);
    }
    opal__long_wait_account(worker, wait->listed, opal__now());
    return OPAL_OK;
}

opal_status opal__wait_quietly(opal_worker *worker, opal__wait *wait, int64_t timeout,
                               bool *undisturbed) {
    if (OPAL_LIKELY(!worker->threads.asleep) || timeout <= 0)
        return opal__wait_for(worker, wait, timeout);
    int64_t deadline = opal__deadline(timeout);
    opal__long_wait listed;
    enlist(worker, wait, &listed, timeout);
    opal_status status = follow_sleeper(worker, wait, deadline);
    *undisturbed = status == OPAL_ERR_TIMEOUT;
    if (status == OPAL_AGAIN)
        status = wait_long(worker, wait, opal__now(), opal__time_left(deadline));
    unlist(wait);
    return status;
}

typedef struct host_wait {
    opal_ready_fn *ready;
    void *arg;
    bool ended;
} host_wait;

/* Latches the result of the host's `ready`. The thread that wakes a follower calls it first, and it
 * need not return true a second time. */
static bool has_ever_been_ready(void *arg) {
    host_wait *host = arg;
    return host->ended = host->ended || host->ready(host->arg);
}

opal_status opal_worker_wait(opal_worker *worker, opal_ready_fn *ready, void *arg,
                             int64_t timeout) {
    if (!ready)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_worker_wait needs a function to end the wait");
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    bool undisturbed = false;
    host_wait host = {ready, arg, false};
    opal__wait wait = {.ready = worker->thread_safe ? has_ever_been_ready : ready,
                       .arg = worker->thread_safe ? &host : arg};
    if ((status = opal__wait_quietly(worker, &wait, timeout, &undisturbed)))
        return opal__leave_after_wait(worker, opal__unfinished(status, "the time ran out"),
                                      undisturbed);
    worker->idle.timed_out_at = 0;
    return opal__leave(worker, OPAL_OK);
}
