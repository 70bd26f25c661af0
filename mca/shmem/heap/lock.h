/* A heap's lock and the host's mutexes, which the death of their holder releases: lock_posix.c and
 * lock_windows.c each provide all of it. A mutex tells of that death. The lock does not; the heap's
 * undo log does. */
#ifndef OPAL_SHMEM_HEAP_LOCK_H
#define OPAL_SHMEM_HEAP_LOCK_H

#include <opal/status.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The lock's share of the heap, the same on every system. Zeros are a free lock. */
typedef struct opal__lock_area {
    _Atomic uint64_t words[136];
} opal__lock_area;

/* One process's handle. A zeroed one may be closed. */
typedef struct opal__lock {
    opal__lock_area *area;
    void *local;
} opal__lock;

/* `key` is the same for all who share the area, and differs between heaps. */
opal_status opal__lock_open(opal__lock *lock, opal__lock_area *area, uint64_t key);
void opal__lock_close(opal__lock *lock);

/* False where the system does not tell of a holder's death, as under some emulators. */
bool opal__lock_survives_death(void);

/* Frees the lock and the heap's mutexes, whose holders the system cannot know of. Nobody else may
 * be using the area. */
void opal__lock_reset(opal__lock_area *area);

/* `timeout` is in nanoseconds, or INT64_MAX for none. OPAL_ERR_TIMEOUT sets no error text. */
opal_status opal__lock_acquire(opal__lock *lock, int64_t timeout);
void opal__lock_release(opal__lock *lock);

/* ---- Mutexes ---- */

/* What an opal_heap_mutex holds. Heaps store it, so its meaning must not change. */
typedef struct opal__mutex {
    _Atomic uint64_t taken; /* not 0 from a lock to its unlock, and so after a holder's death */
    _Atomic uint64_t hungry, seat; /* these and the rest serve only on Linux */
    unsigned char links[40];
} opal__mutex;

/* One thread's record of a mutex that it holds. */
typedef struct opal__hold {
    opal__lock *lock; /* of the mutex's heap */
    opal__mutex *mutex;
    uint64_t key, offset; /* of the heap and of the mutex in it: the same in every mapping */
    void *local;
} opal__hold;

/* `earlier` and `later` are the mutexes that this thread took next before and after this one, of
 * those that it still holds, or NULL. */
opal_status opal__mutex_acquire(opal__hold *hold, opal__mutex *earlier, int64_t timeout,
                                bool *holder_died);

/* With `abandon`, the next holder hears of a death. False if the mutex was overwritten. */
bool opal__mutex_release(const opal__hold *hold, opal__mutex *earlier, opal__mutex *later,
                         bool abandon);

#endif
