/* The loop of a waiting worker, whose policy is spin.h's; and the lock of a thread-safe worker. */
#include "mca/transport/worker.h"

#include <inttypes.h>
#include <sched.h>

/* Nanoseconds between a spinning worker's checks of its descriptors, while they can only tell of
 * new links and of peers' ends. The gap doubles with each check that finds none ready. */
enum { EPOLL_GAP_LEAST = 4000, EPOLL_GAP_MOST = 256000, EPOLL_AFTER = 8000 };
enum { POLLS_PER_CLOCK = 16, TIGHT_LOOP_GAP = 5000 /* nanoseconds between two waits */ };

void opal__worker_enter_shared(opal_worker *worker) {
    if (pthread_mutex_trylock(&worker->lock) != 0) {
        worker->contenders++;
        pthread_mutex_lock(&worker->lock);
        worker->contenders--;
    }
    if (worker->host_asleep && pthread_equal(worker->host, pthread_self()))
        worker->host_asleep = false;
}

void opal__worker_leave_slowly(opal_worker *worker) {
    if (worker->fresh_chores) {
        char error[OPAL_LINE_MAX]; /* the call's own, which a chore's must not replace */
        memcpy(error, opal_last_error(), strlen(opal_last_error()) + 1);
        opal__worker_tend(worker);
        if (strcmp(error, opal_last_error()) != 0)
            opal_last_error_set("%s", error);
    }
    if (!worker->shared)
        return;
    /* This call may have completed what a sleeper waits for, undone its arming, or forgotten an
     * earlier kick before the sleeper has seen it. */
    if (worker->asleep || worker->host_asleep)
        opal__poller_kick(worker->poller);
    if (worker->followers)
        pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}

/* Lets other threads call while this one, which stays the one that polls, does something slow. */
static void step_out(opal_worker *worker) {
    if (worker->shared) {
        worker->driving = true;
        pthread_mutex_unlock(&worker->lock);
    }
}

static void step_in(opal_worker *worker) {
    if (worker->shared) {
        pthread_mutex_lock(&worker->lock);
        worker->driving = worker->asleep = false;
    }
}

static void yield(opal_worker *worker, int64_t before) {
    step_out(worker);
    sched_yield();
    int64_t after = opal__now();
    step_in(worker);
    opal__spin_yielded(&worker->spin, before, after);
}

static void sleep_until(opal_worker *worker, int64_t deadline) {
    int timeout = opal__worker_arm(worker) ? opal__poll_timeout(deadline) : 0;
    if (worker->shared && timeout) {
        worker->asleep = true;
        step_out(worker);
        opal__poller_wait(worker->poller, timeout);
        step_in(worker);
        timeout = 0;
    }
    opal__worker_look(worker, timeout);
    if (worker->activity != worker->idle_activity)
        opal__spin_woken(&worker->spin, opal__now());
}

static bool spins_on_watches(const opal_worker *worker) {
    for (size_t i = 0; i < worker->polled_count; i++)
        if (worker->polled[i]->base.spin_on_watches)
            return true;
    return false;
}

/* Checks the descriptors if that is due, and returns whether anything has happened. */
static bool epoll_if_due(opal_worker *worker, int64_t now, bool urgent) {
    if (now < worker->next_epoll && !urgent)
        return false;
    bool found = opal__worker_look(worker, 0);
    if (worker->epoll_gap == 0 || spins_on_watches(worker))
        worker->epoll_gap = EPOLL_GAP_LEAST;
    else if (worker->epoll_gap < EPOLL_GAP_MOST)
        worker->epoll_gap *= 2;
    worker->next_epoll = now + worker->epoll_gap;
    return found;
}

typedef struct wait_times {
    int64_t start, deadline;
    bool may_sleep;
} wait_times;

/* What a wait does between two batches of polls. Returns the length of the next. */
static int pause_polling(opal_worker *worker, const wait_times *wait, int64_t now) {
    if (worker->idle_activity != worker->activity) {
        worker->idle_activity = worker->activity;
        opal__spin_restart(&worker->spin, now);
    }
    opal__spin_step step = opal__spin_next(&worker->spin, now, wait->may_sleep);
    if (step == OPAL__SLEEP) {
        sleep_until(worker, wait->deadline);
        return 1;
    }
    bool on_watches = spins_on_watches(worker);
    /* Most replies come sooner, and the call takes microseconds when the caches are cold. */
    bool lingers = now - wait->start >= EPOLL_AFTER;
    if ((on_watches || lingers) && epoll_if_due(worker, now, on_watches))
        return 1;
    /* A mutex is not fair: released only for a moment, it would never reach the other threads. */
    if (step == OPAL__YIELD || worker->followers || worker->contenders)
        yield(worker, now);
    return on_watches ? 1 : opal__worker_batch(worker);
}

/* Polls until something happens, at most `polls` times, and runs the callbacks that are due. */
OPAL_INLINE bool poll_batch(opal_worker *worker, opal_ready_fn *ready, void *arg, int polls) {
    while (polls > 0 && !opal__worker_turn(worker) && --polls > 0)
        opal__relax();
    if (OPAL_UNLIKELY(opal__worker_has_calls(worker)))
        opal__worker_call(worker);
    return ready(arg);
}

/* Waits for the thread that polls to tell of a change. While it sleeps, so does this one, for a
 * whole millisecond at least. */
static void follow(opal_worker *worker, int64_t now, int64_t deadline) {
    if (worker->asleep && deadline - now < OPAL_MILLISECONDS(1))
        deadline = now + OPAL_MILLISECONDS(1);
    worker->followers++;
    opal__poller_await_condition(&worker->changed, &worker->lock, deadline);
    worker->followers--;
}

static opal_status wait_until(opal_worker *worker, opal_ready_fn *ready, void *arg,
                              wait_times wait) {
    int64_t now = wait.start;
    for (; now < wait.deadline; now = opal__now()) {
        if (worker->driving) {
            follow(worker, now, wait.deadline);
            if (ready(arg))
                return OPAL_OK;
            continue;
        }
        uint64_t before = worker->activity;
        int polls = pause_polling(worker, &wait, now);
        bool changed = worker->activity != before || worker->shared;
        if ((changed && poll_batch(worker, ready, arg, 0)) || poll_batch(worker, ready, arg, polls))
            return OPAL_OK;
        if (worker->followers && worker->activity != before)
            pthread_cond_broadcast(&worker->changed);
    }
    epoll_if_due(worker, now, false);
    return poll_batch(worker, ready, arg, 0) ? OPAL_OK : OPAL_ERR_TIMEOUT;
}

/* A wait that follows a time-out goes on with the same idle period, or a loop of short waits would
 * never sleep. What the host does in between is no spinning. A sleep lasts a millisecond, so a much
 * shorter wait takes none unless the host does nothing but wait. */
OPAL_NOINLINE static opal_status wait_long(opal_worker *worker, opal_ready_fn *ready, void *arg,
                                           int64_t timeout) {
    if (!worker->spin.cpus_counted) {
        opal__spin_count_cpus(&worker->spin);
        opal_log(&worker->framework->base, OPAL_LOG_INFO,
                 "worker %d spins for up to %" PRId64 " us; %d ranks of a job are on this machine",
                 worker->options.id, worker->spin.most / 1000, worker->options.local_ranks);
    }
    int64_t now = opal__now();
    int64_t away = now - worker->timed_out_at;
    if (!worker->timed_out_at)
        opal__spin_restart(&worker->spin, now);
    else if (worker->waits == 0)
        opal__spin_discount(&worker->spin, away);
    wait_times wait = {.start = now,
                       .deadline = timeout < INT64_MAX - now ? now + timeout : INT64_MAX,
                       .may_sleep = timeout > OPAL__SPIN_SHORT || away < TIGHT_LOOP_GAP};
    worker->waits++;
    opal_status status = wait_until(worker, ready, arg, wait);
    worker->waits--;
    worker->timed_out_at = status ? opal__now() : 0;
    return status;
}

/* A wait with no time. Reading the clock would double its cost, so most such calls do not. */
OPAL_INLINE opal_status poll_once(opal_worker *worker, opal_ready_fn *ready, void *arg) {
    opal__worker_keep_up(worker);
    if (poll_batch(worker, ready, arg, 1))
        return OPAL_OK;
    bool may_be_due = ++worker->empty_polls % POLLS_PER_CLOCK == 0 || worker->next_epoll == 0 ||
                      spins_on_watches(worker);
    return may_be_due ? wait_until(worker, ready, arg, (wait_times){.start = opal__now()})
                      : OPAL_ERR_TIMEOUT;
}

opal_status opal__worker_wait(opal_worker *worker, opal_ready_fn *ready, void *arg,
                              int64_t timeout) {
    if (ready(arg))
        return OPAL_OK;
    if (timeout <= 0)
        return poll_once(worker, ready, arg);
    opal__worker_keep_up(worker);
    if (poll_batch(worker, ready, arg, opal__worker_batch(worker)))
        return OPAL_OK;
    if (worker->shared) { /* those polls may have served another thread */
        opal__worker_leave_slowly(worker);
        opal__worker_enter_shared(worker);
        if (ready(arg))
            return OPAL_OK;
    }
    return wait_long(worker, ready, arg, timeout);
}

opal_status opal__worker_watch(opal_worker *worker, opal_ready_fn *ready, void *arg,
                               int64_t timeout) {
    opal__worker_enter(worker);
    if (OPAL_UNLIKELY(worker->driving) && timeout > 0) {
        int64_t deadline = opal__deadline(timeout), now;
        bool over;
        while (!(over = ready(arg)) && worker->driving && (now = opal__now()) < deadline)
            follow(worker, now, deadline);
        if (over)
            return OPAL_OK;
        if (worker->driving && !worker->fresh_chores) {
            pthread_mutex_unlock(&worker->lock); /* nothing has changed, so nobody is woken */
            return OPAL_ERR_TIMEOUT;
        }
        timeout = deadline == INT64_MAX ? OPAL_FOREVER : deadline - opal__now();
    }
    opal_status status = opal__worker_wait(worker, ready, arg, timeout);
    return status ? opal__worker_leave(worker, status) : OPAL_OK;
}

opal_status opal_worker_wait(opal_worker *worker, opal_ready_fn *ready, void *arg,
                             int64_t timeout) {
    if (!ready)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_worker_wait needs a function to end the wait");
    if (opal__worker_watch(worker, ready, arg, timeout))
        return opal__timed_out("the time ran out");
    worker->timed_out_at = 0;
    return opal__worker_leave(worker, OPAL_OK);
}

typedef struct watching {
    opal_worker *worker;
    uint64_t activity;
} watching;

static inline bool has_stirred(void *arg) {
    const watching *watch = arg;
    return watch->worker->activity != watch->activity || atomic_load(&watch->worker->woken);
}

opal_status opal_worker_progress(opal_worker *worker, int64_t timeout) {
    opal__worker_enter(worker);
    watching watch = {worker, worker->activity};
    /* Cleared before the look that forgets its kick, so that a later wake keeps flag or kick. */
    bool woken = atomic_load(&worker->woken) && atomic_exchange(&worker->woken, false);
    opal_status status = OPAL_OK;
    if (woken) {
        opal__worker_look(worker, 0);
        poll_batch(worker, has_stirred, &watch, 0);
    } else {
        status = timeout <= 0 ? poll_once(worker, has_stirred, &watch)
                              : opal__worker_wait(worker, has_stirred, &watch, timeout);
        if (!status && atomic_load(&worker->woken) && atomic_exchange(&worker->woken, false))
            opal__worker_look(worker, 0);
    }
    if (status)
        opal__timed_out("nothing has happened in time");
    return opal__worker_leave(worker, status);
}

opal_status opal_worker_arm(opal_worker *worker) {
    opal__worker_enter(worker);
    if (atomic_load(&worker->woken) || !opal__worker_arm(worker))
        return opal__worker_leave(worker, OPAL_AGAIN);
    if (worker->shared) {
        worker->host_asleep = true;
        worker->host = pthread_self();
        pthread_mutex_unlock(&worker->lock);
    }
    return OPAL_OK;
}

void opal_worker_wake(opal_worker *worker) {
    atomic_store(&worker->woken, true);
    opal__poller_kick(worker->poller);
}
