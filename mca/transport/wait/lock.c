#include "mca/transport/wait/lock.h"

#include "mca/transport/wait/poller.h"
#include "opal/util/clock.h"

#include <sched.h>

/* In nanoseconds. A slice is some tens of context switches long. */
enum { SLICE = 200000, SPIN = 3000, QUIET = 1000 };
enum { YIELDS_MOST = 16, LOOP_GAP = 20000, LOOP_RETURNS = 2 };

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

/* Takes the lock if the thread that had it has made its call and gone. */
static bool acquire_if_quiet(opal__lock *lock) {
    unsigned entries = opal__lock_entries(lock);
    for (int64_t until = opal__now() + QUIET; opal__now() < until;)
        opal__relax();
    return !opal__lock_is_wanted(lock) && opal__lock_entries(lock) - entries <= 1 &&
           pthread_mutex_trylock(&lock->mutex) == 0;
}

/* Each thread that rests adds a slice, so one comes back in each slice. */
static void rest(opal__lock *lock) {
    pthread_mutex_lock(&lock->sleep_mutex);
    int64_t deadline = opal__deadline((int64_t)++lock->resting * SLICE);
    opal__poller_await_condition(&lock->idle, &lock->sleep_mutex, deadline);
    lock->resting--;
    pthread_mutex_unlock(&lock->sleep_mutex);
}

static bool spin_for(opal__lock *lock) {
    for (int64_t until = opal__now() + SPIN; opal__now() < until; opal__relax())
        if (pthread_mutex_trylock(&lock->mutex) == 0)
            return true;
    return false;
}

/* How this thread last got a lock that it had to contend for. */
static _Thread_local struct {
    int64_t at;
    unsigned entries; /* the lock's, then */
    int quick_returns;
} last;

/* Whether this thread calls in a loop: since then the lock has been entered at a high rate, and it
 * has been so before. */
static bool is_looping(const opal__lock *lock) {
    unsigned entries = opal__lock_entries(lock) - last.entries;
    bool quick = opal__now() - last.at < (int64_t)entries * LOOP_GAP;
    last.quick_returns = quick ? last.quick_returns + (last.quick_returns < LOOP_RETURNS) : 0;
    return last.quick_returns == LOOP_RETURNS;
}

static void queue_up(opal__lock *lock) {
    if (lock->contenders++ > 0)
        give_way(lock, 1);
    if (!spin_for(lock))
        pthread_mutex_lock(&lock->mutex);
    lock->contenders--;
}

void opal__lock_contend(opal__lock *lock) {
    bool looping = is_looping(lock);
    if (looping)
        give_way(lock, 0);
    if (!looping || !acquire_if_quiet(lock)) {
        if (looping)
            rest(lock);
        queue_up(lock);
    }
    last.at = opal__now();
    last.entries = opal__lock_entries(lock);
}

void opal__lock_reacquire(opal__lock *lock) {
    if (opal__lock_is_wanted(lock) || pthread_mutex_trylock(&lock->mutex) != 0)
        queue_up(lock);
    opal__lock_count_entry(lock);
}

bool opal__lock_recall(opal__lock *lock) {
    if (!atomic_load_explicit(&lock->resting, memory_order_relaxed))
        return false;
    pthread_cond_signal(&lock->idle); /* a thread that misses it has its deadline */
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
