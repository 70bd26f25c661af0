#include "mca/transport/wait/lock.h"

#include "mca/transport/wait/poller.h"
#include "opal/util/clock.h"

#include <sched.h>

/* In nanoseconds. A slice is some tens of context switches long. */
enum { SLICE = 200000, SPIN = 3000, QUIET = 1000 };
enum { YIELDS_MOST = 16 };

/* A thread counts as calling in a loop if, before each of its last LOOP_CONTENTIONS contentions,
 * its calls averaged less than LOOP_GAP nanoseconds apart. */
enum { LOOP_GAP = 20000, LOOP_CONTENTIONS = 2 };

void opal__lock_init(opal__lock *lock) {
    pthread_mutex_init(&lock->mutex, NULL);
    pthread_mutex_init(&lock->sleep_mutex, NULL);
    opal__poller_init_condition(&lock->idle);
}

void opal__lock_destroy(opal__lock *lock) {
    pthread_cond_destroy(&lock->idle);
    pthread_mutex_destroy(&lock->sleep_mutex);
    pthread_mutex_destroy(&lock->mutex);
}

/* Lets the contenders go first. They may need this core for it. */
static void give_way(const opal__lock *lock, int others_than) {
    unsigned entries = opal__lock_entries(lock);
    for (int i = 0;
         i < YIELDS_MOST && lock->contenders > others_than && opal__lock_entries(lock) == entries;
         i++)
        sched_yield();
}

/* Takes the lock if the contending thread has made its one call and not come back. */
static bool acquire_if_quiet(opal__lock *lock) {
    give_way(lock, 0);
    unsigned entries = opal__lock_entries(lock);
    for (int64_t until = opal__now() + QUIET; opal__now() < until;)
        opal__relax();
    return !opal__lock_is_wanted(lock) && opal__lock_entries(lock) - entries <= 1 &&
           pthread_mutex_trylock(&lock->mutex) == 0;
}

/* Backs off. The sleep lasts one slice for each thread that is backing off, so one thread returns
 * per slice. */
static void back_off(opal__lock *lock) {
    pthread_mutex_lock(&lock->sleep_mutex);
    int64_t deadline = opal__deadline((int64_t)++lock->backing_off * SLICE);
    opal__poller_await_condition(&lock->idle, &lock->sleep_mutex, deadline);
    lock->backing_off--;
    pthread_mutex_unlock(&lock->sleep_mutex);
}

static bool spin_for(opal__lock *lock) {
    for (int64_t until = opal__now() + SPIN; opal__now() < until; opal__relax())
        if (pthread_mutex_trylock(&lock->mutex) == 0)
            return true;
    return false;
}

static void queue_up(opal__lock *lock) {
    atomic_store_explicit(&lock->was_contended, true, memory_order_relaxed);
    if (lock->contenders++ > 0)
        give_way(lock, 1);
    if (!spin_for(lock))
        pthread_mutex_lock(&lock->mutex);
    lock->contenders--;
}

static bool try_in_turn(opal__lock *lock) {
    return !opal__lock_is_wanted(lock) && pthread_mutex_trylock(&lock->mutex) == 0;
}

void opal__lock_acquire_slowly(opal__lock *lock) {
    static _Thread_local struct {
        int64_t since, calls; /* the time of its last contention, and its calls since */
        int in_loop;          /* consecutive contentions that looked like a loop */
    } own;
    own.calls++;
    if (try_in_turn(lock))
        return;
    bool quick = opal__now() - own.since < own.calls * LOOP_GAP;
    own.in_loop = quick ? own.in_loop + (own.in_loop < LOOP_CONTENTIONS) : 0;
    if (own.in_loop < LOOP_CONTENTIONS) {
        queue_up(lock);
    } else if (!acquire_if_quiet(lock)) {
        back_off(lock);
        queue_up(lock);
    }
    own.since = opal__now();
    own.calls = 0;
}

void opal__lock_reacquire(opal__lock *lock) {
    if (!try_in_turn(lock))
        queue_up(lock);
    opal__lock_count_entry(lock);
}

bool opal__lock_recall(opal__lock *lock) {
    if (!atomic_load_explicit(&lock->backing_off, memory_order_relaxed))
        return false;
    pthread_cond_signal(&lock->idle); /* a thread that misses this wakes at its deadline */
    return true;
}

void opal__lock_sleep(opal__lock *lock, opal__event *event, int64_t deadline) {
    event->signalled = false;
    opal__poller_init_condition(&event->condition);
    opal__lock_release(lock);
    opal__lock_recall(lock);
    pthread_mutex_lock(&lock->sleep_mutex);
    while (!event->signalled && (deadline == INT64_MAX || opal__now() < deadline))
        opal__poller_await_condition(&event->condition, &lock->sleep_mutex, deadline);
    pthread_mutex_unlock(&lock->sleep_mutex);
    opal__lock_reacquire(lock);
    pthread_cond_destroy(&event->condition);
}

void opal__lock_signal(opal__lock *lock, opal__event *event) {
    if (event->signalled) /* only the lock's holder writes it */
        return;
    pthread_mutex_lock(&lock->sleep_mutex);
    event->signalled = true;
    pthread_mutex_unlock(&lock->sleep_mutex);
    pthread_cond_signal(&event->condition);
}
