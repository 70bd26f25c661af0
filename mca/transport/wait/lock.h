/* The lock of a thread-safe worker.
 *
 * A plain mutex fails here in two ways. A thread that calls in a tight loop takes it back before
 * any waiter has woken, and so starves them. And if threads do alternate, each call moves the
 * worker to another core's cache, or costs a context switch. So a contender always gets the next
 * turn, and a thread that has been calling in a loop then backs off for a time slice while the lock
 * is busy. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_LOCK_H
#define OPAL_MCA_TRANSPORT_WAIT_LOCK_H

#include "opal/util/fast.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct opal__lock {
    pthread_mutex_t mutex;
    atomic_int contenders;
    atomic_bool was_contended; /* never cleared; once set, threads count their own calls */
    atomic_uint entries;       /* counts acquisitions; only the holder writes it */

    pthread_mutex_t sleep_mutex; /* protects every sleep outside the lock */
    pthread_cond_t idle;
    atomic_int backing_off; /* threads that are backing off */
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

/* Acquires the lock for a thread in the middle of a wait. Such a thread never backs off. */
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

/* Wakes a thread that is backing off, because the holder has nothing to do. Returns whether there
 * is such a thread. */
bool opal__lock_recall(opal__lock *lock);

/* Releases the lock until the event is signalled or the `deadline` of opal__deadline() has come. */
void opal__lock_sleep(opal__lock *lock, opal__event *event, int64_t deadline);

/* The caller must hold the lock, which keeps the sleeper from returning during the call. */
void opal__lock_signal(opal__lock *lock, opal__event *event);

#endif
