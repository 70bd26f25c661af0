/* A heap's lock, which the death of its holder releases: heap_lock_posix.c and heap_lock_windows.c
 * each provide all of it. It does not tell of that death; the heap's undo log does. */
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

/* Frees a lock whose holder the system cannot know of. Nobody else may be using the area. */
void opal__lock_reset(opal__lock_area *area);

/* `timeout` is in nanoseconds, or INT64_MAX for none. OPAL_ERR_TIMEOUT sets no error text. */
opal_status opal__lock_acquire(opal__lock *lock, int64_t timeout);
void opal__lock_release(opal__lock *lock);

#endif
