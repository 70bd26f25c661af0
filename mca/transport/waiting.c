/* Waiting: spin, yield, then sleep; and the lock of a thread-safe worker.
 *
 * Spinning is the quickest while each process has a core. When they have not, the one that we wait
 * for may need ours, and sched_yield() hands it over faster than a sleep and a wake-up. But a yield
 * to a process that only computes costs a whole scheduler slice, which a sleeper would cut short.
 * How long a yield takes, and whether another process ran, tells the three cases apart. Workers
 * that share a core can do better than yield blindly: see crowd.h. */
#include "mca/transport/worker.h"

#include "opal/util/os.h"

#include <sched.h>

enum {
    CROWD_MEMORY = 4,      /* quick yields in a row, after which the core is ours again */
    CENSUS_GAP_MOST = 512, /* slow yields, after which a crowd is proved again */
    FIRST_LOOK = 4,        /* yields into a wait */
    /* In nanoseconds: */
    ROUND_TIME = 4000,     /* between looks at the clock */
    LOOK_EVERY = 20000,    /* between looks at the descriptors, while spinning */
    YIELD_EVERY = 8000,    /* between yields, while the core seems to be ours */
    YIELD_SHARED = 1000,   /* a shorter yield has let no other process run */
    YIELD_HOGGED = 600000, /* a longer yield has cost a slice */
    NO_YIELD_MOST = 1000000000
};

void opal__worker_enter_shared(opal_worker *worker) {
    pthread_mutex_lock(&worker->lock);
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

/* Or zero. */
static bool is_power_of_two(unsigned count) {
    return (count & (count - 1)) == 0;
}

/* Whether a slow yield has let another process run. On some machines the call alone is that slow.
 */
static bool is_crowded(opal__habits *habits) {
    unsigned count = habits->slow_yields = habits->crowded ? habits->slow_yields + 1 : 0;
    if (!is_power_of_two(count) && count % CENSUS_GAP_MOST) /* the gaps double */
        return true;
    long before = habits->preemptions;
    habits->preemptions = opal__os_preemptions();
    return habits->preemptions != before || habits->preemptions < 0;
}

/* Yields, and learns from it. Returns how long others have had the core. */
static int64_t yield(opal_worker *worker, int64_t before) {
    step_out(worker);
    sched_yield();
    int64_t after = opal__now(), took = after - before;
    step_in(worker);

    opal__habits *habits = &worker->habits;
    habits->crowd.back_at = after;
    if (took > YIELD_SHARED)
        habits->crowded = is_crowded(habits) ? CROWD_MEMORY : 0;
    else if (habits->crowded)
        habits->crowded--;
    if (took < YIELD_HOGGED)
        return habits->crowded == CROWD_MEMORY ? took - YIELD_SHARED : 0;
    /* One long yield may be a neighbour's start-up. Each that follows soon buys a longer pause. */
    bool again = before - habits->no_yield_until < 2 * took;
    int64_t span = again ? 8 * habits->no_yield_span : 0;
    span = span > took ? span : took;
    habits->no_yield_span = span < NO_YIELD_MOST ? span : NO_YIELD_MOST;
    habits->no_yield_until = after + habits->no_yield_span;
    habits->crowded = 0;
    return 0;
}

static void doze(opal_worker *worker, int64_t deadline) {
    int timeout = opal__worker_arm(worker) ? opal__poll_timeout(deadline) : 0;
    if (worker->shared && timeout) {
        worker->asleep = true;
        step_out(worker);
        opal__poller_wait(worker->poller, timeout);
        step_in(worker);
        timeout = 0;
    }
    opal__worker_look(worker, timeout);
}

static bool spins_on_watches(const opal_worker *worker) {
    for (size_t i = 0; i < worker->polled_count; i++)
        if (worker->polled[i]->base.spin_on_watches)
            return true;
    return false;
}

/* This core's place on the roster, or NULL if no transport has one. */
static opal__core_note *core_note(const opal_worker *worker) {
    for (size_t i = 0; i < worker->polled_count; i++) {
        opal__endpoint *each = worker->polled[i];
        opal__core_note *roster = each->ops->roster ? each->ops->roster(&each->base) : NULL;
        if (roster)
            return &roster[opal__os_core() % (OPAL_ROSTER_SIZE / sizeof *roster)];
    }
    return NULL;
}

static opal__move move_in_crowd(opal_worker *worker, int64_t now, int64_t deadline) {
    if (deadline - now < OPAL_MILLISECONDS(1)) /* no sleep is that short */
        worker->habits.crowd.late = false;
    opal__core_note *note = core_note(worker);
    return note ? opal__crowd_move(&worker->habits.crowd, note, now) : OPAL__YIELD;
}

static void note_work(opal_worker *worker) {
    opal__core_note *note = worker->habits.crowded ? core_note(worker) : NULL;
    if (note)
        opal__crowd_worked(&worker->habits.crowd, note);
}

typedef struct vigil {
    int64_t deadline;
    uint64_t activity; /* the worker's, when `idle_since` was set */
    int64_t idle_since, next_yield;
    unsigned yields;
} vigil;

/* What a wait does between rounds of turns: one look, yield or sleep, as the case may be. */
static void pause_between(opal_worker *worker, vigil *wait, int64_t now) {
    opal__habits *habits = &worker->habits;
    bool busy = wait->activity != worker->activity;
    if (busy || wait->idle_since == 0) {
        wait->activity = worker->activity;
        wait->idle_since = now;
        wait->next_yield = now + YIELD_EVERY;
    }
    opal__move move = now >= wait->next_yield ? OPAL__YIELD : OPAL__STAY;
    if (habits->crowded)
        move = move_in_crowd(worker, now, wait->deadline);
    if (move == OPAL__SLEEP || now - wait->idle_since >= worker->config->spin ||
        (move == OPAL__YIELD && now < habits->no_yield_until)) {
        opal__crowd_leave(&habits->crowd, now);
        doze(worker, wait->deadline);
        return;
    }
    /* A crowded core has no time for looks that find nothing. But when a wait drags on, its message
     * may be on a link that is not polled, and only a descriptor tells of that. */
    bool drags_on =
        move == OPAL__YIELD && ++wait->yields >= FIRST_LOOK && is_power_of_two(wait->yields);
    if (drags_on || now >= habits->next_look || spins_on_watches(worker)) {
        habits->next_look = now + (int64_t)LOOK_EVERY * (habits->crowded ? 25 : 1);
        if (opal__worker_look(worker, 0))
            return;
    }
    if (move == OPAL__YIELD) {
        wait->idle_since += yield(worker, now); /* their time is not our spinning */
        wait->next_yield = now + YIELD_EVERY;
    } else if (worker->shared) {
        step_out(worker);
        step_in(worker);
    }
}

/* Takes one turn, or while the core is ours and all is quiet a round of them. */
OPAL_INLINE bool take_turns(opal_worker *worker, bool (*ready)(void *), void *arg, int turns) {
    while (turns > 0 && !opal__worker_turn(worker) && --turns > 0)
        opal__relax();
    if (OPAL_UNLIKELY(opal__worker_has_calls(worker)))
        opal__worker_call(worker);
    return ready(arg);
}

/* A turn is a few loads over shared memory, but a system call over a socket. So a round that finds
 * nothing is timed, and sets the length of the next. */
static bool take_round(opal_worker *worker, bool (*ready)(void *), void *arg) {
    opal__habits *habits = &worker->habits;
    if (habits->crowded || spins_on_watches(worker))
        return take_turns(worker, ready, arg, 1);
    uint64_t before = worker->activity;
    int64_t start = opal__now();
    if (take_turns(worker, ready, arg, habits->round))
        return true;
    if (worker->activity != before)
        return false;
    int64_t took = opal__now() - start;
    if (took > ROUND_TIME && habits->round > 1)
        habits->round /= 2;
    else if (took < ROUND_TIME / 2 && habits->round < OPAL__ROUND_MOST)
        habits->round *= 2;
    return false;
}

OPAL_NOINLINE static opal_status wait_long(opal_worker *worker, bool (*ready)(void *), void *arg,
                                           int64_t timeout) {
    vigil wait = {.deadline = timeout == OPAL_FOREVER ? INT64_MAX : opal__deadline(timeout)};
    for (;;) {
        int64_t now = opal__now();
        if (now >= wait.deadline) {
            if (now >= worker->habits.next_look || spins_on_watches(worker)) {
                worker->habits.next_look = now + LOOK_EVERY;
                opal__worker_look(worker, 0);
            }
            return take_turns(worker, ready, arg, 0) ? OPAL_OK : OPAL_ERR_TIMEOUT;
        }
        if (worker->driving) {
            worker->followers++;
            opal__poller_await_condition(&worker->changed, &worker->lock, wait.deadline);
            worker->followers--;
            if (ready(arg))
                return OPAL_OK;
            continue;
        }
        uint64_t before = worker->activity;
        pause_between(worker, &wait, now);
        bool stirred = worker->activity != before || worker->shared;
        if ((stirred && take_turns(worker, ready, arg, 0)) || take_round(worker, ready, arg)) {
            note_work(worker);
            return OPAL_OK;
        }
        if (worker->followers && worker->activity != before)
            pthread_cond_broadcast(&worker->changed);
    }
}

opal_status opal__worker_wait(opal_worker *worker, bool (*ready)(void *), void *arg,
                              int64_t timeout) {
    if (ready(arg))
        return OPAL_OK;
    opal__worker_keep_up(worker);
    if (take_turns(worker, ready, arg, 1) ||
        (timeout > 0 && !worker->shared &&
         take_turns(worker, ready, arg, opal__worker_round(worker) - 1)))
        return OPAL_OK;
    if (worker->shared) { /* those turns may have served another thread */
        opal__worker_leave_slowly(worker);
        opal__worker_enter_shared(worker);
        if (ready(arg))
            return OPAL_OK;
    }
    return wait_long(worker, ready, arg, timeout);
}

typedef struct watching {
    opal_worker *worker;
    uint64_t activity;
} watching;

static bool has_stirred(void *arg) {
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
        take_turns(worker, has_stirred, &watch, 0);
    } else if (!(status = opal__worker_wait(worker, has_stirred, &watch, timeout)) &&
               atomic_load(&worker->woken) && atomic_exchange(&worker->woken, false)) {
        opal__worker_look(worker, 0);
    }
    if (status)
        opal_last_error_set("nothing has happened in time");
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
