/* The lock of a thread-safe worker.
 *
 * A plain mutex fails here in two ways. A thread that calls in a tight loop takes it back before
 * any waiter has woken, and so starves them. And if threads do alternate, each call moves the
 * worker to another core's cache, or costs a context switch. So a contender always gets the next
 * turn, and a thread that has been calling in a loop then stays away for a time slice while the
 * lock is busy. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_LOCK_H
#define OPAL_MCA_TRANSPORT_WAIT_LOCK_H

#include "opal/util/fast.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct opal__lock {
    pthread_mutex_t mutex;
    atomic_int contenders;
    atomic_bool was_contended; /* ever; only then do the threads count their own calls */
    atomic_uint entries;       /* only the holder writes it */

    pthread_mutex_t sleep_mutex; /* for each sleep outside the lock */
    pthread_cond_t idle;
    atomic_int resting; /* threads that stay away */
} opal__lock;

/* What one thread sleeps on, outside the lock, until another signals it. */
typedef struct opal__event {
    pthread_cond_t condition;
    bool signalled;
} opal__event;

void opal__lock_init(opal__lock *lock);
void opal__lock_destroy(opal__lock *lock);
void opal__lock_acquire_slowly(opal__lock *lock);

OPAL_INLINE unsigned opal__lock_entries(const opal__lock *lock) {
    return atomic_load_explicit(&lock->entries, memory_order_relaxed);
}

OPAL_INLINE bool opal__lock_is_wanted(const opal__lock *lock) {
    return atomic_load_explicit(&lock->contenders, memory_order_relaxed) != 0;
}

OPAL_INLINE void opal__lock_count_entry(opal__lock *lock) {
    atomic_store_explicit(&lock->entries, opal__lock_entries(lock) + 1, memory_order_relaxed);
}

OPAL_INLINE void opal__lock_acquire(opal__lock *lock) {
    if (OPAL_UNLIKELY(atomic_load_explicit(&lock->was_contended, memory_order_relaxed) ||
                      pthread_mutex_trylock(&lock->mutex) != 0))
        opal__lock_acquire_slowly(lock);
    opal__lock_count_entry(lock);
}

/* The same for a thread in the middle of a wait, which never stays away. */
void opal__lock_reacquire(opal__lock *lock);

OPAL_INLINE bool opal__lock_try(opal__lock *lock) {
    if (pthread_mutex_trylock(&lock->mutex) != 0)
        return false;
    opal__lock_count_entry(lock);
    return true;
}

OPAL_INLINE void opal__lock_release(opal__lock *lock) {
    pthread_mutex_unlock(&lock->mutex);
}

/* The holder has nothing to do, so a thread that stays away may come back. Returns whether there is
 * one. */
bool opal__lock_recall(opal__lock *lock);

/* Releases the lock until the event is signalled or the `deadline` of opal__deadline() has come. */
void opal__lock_sleep(opal__lock *lock, opal__event *event, int64_t deadline);

/* Needs the lock, which keeps the sleeper from returning meanwhile. */
void opal__lock_signal(opal__lock *lock, opal__event *event);

#endif
