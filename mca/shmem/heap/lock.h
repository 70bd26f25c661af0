/* The heap's internal lock, and the mutexes that the host keeps in a heap. Both are released when
 * their holder dies. A mutex reports that death to the next holder. The lock does not, because the
 * undo log shows any unfinished call. lock_posix.c and lock_windows.c each implement this
 * header. */
#ifndef OPAL_SHMEM_HEAP_LOCK_H
#define OPAL_SHMEM_HEAP_LOCK_H

#include <opal/status.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The lock's space in the heap, the same size on every system. All zeros is an unlocked lock. */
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

/* False if the system cannot release the lock when its holder dies, as under some emulators. */
bool opal__lock_survives_death(void);

/* Forcibly unlocks the lock and the heap's mutexes, for a heap that was copied or has outlived a
 * reboot. No other process may be using the heap. */
void opal__lock_reset(opal__lock_area *area);

/* `timeout` is in nanoseconds, or INT64_MAX for none. OPAL_ERR_TIMEOUT sets no error text. */
opal_status opal__lock_acquire(opal__lock *lock, int64_t timeout);
void opal__lock_release(opal__lock *lock);

/* ---- Mutexes ---- */

/* What an opal_heap_mutex holds. Heaps store it, so its meaning must not change. */
typedef struct opal__mutex {
    _Atomic uint64_t taken; /* nonzero from lock to unlock, so still set if the holder died */
    _Atomic uint64_t starved, slot; /* these and the rest serve only on Linux */
    unsigned char links[40];
} opal__mutex;

/* One thread's record of a mutex that it holds. */
typedef struct opal__hold {
    opal__lock *lock; /* of the mutex's heap */
    opal__mutex *mutex;
    uint64_t key, offset; /* of the heap and of the mutex in it: the same in every mapping */
    void *local;
} opal__hold;

/* Of the mutexes that this thread holds, `earlier` and `later` are the ones that it took
 * immediately before and after this one, or NULL. */
opal_status opal__mutex_acquire(opal__hold *hold, opal__mutex *earlier, int64_t timeout,
                                bool *holder_died);

/* With `abandon`, the next holder is told that this one died. Returns false if the mutex was
 * overwritten. */
bool opal__mutex_release(const opal__hold *hold, opal__mutex *earlier, opal__mutex *later,
                         bool abandon);

#endif
