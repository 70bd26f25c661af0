/* The heap's lock and the host's mutexes on Windows. Both are named mutexes, which the system
 * releases when their owner dies. The lock's mutex exists while any process has the heap attached,
 * and stores nothing in the heap. The one for a host's mutex exists only while a thread holds it or
 * waits for it. */
#include "mca/shmem/heap/lock.h"

#include "opal/util/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <windows.h>

#define NAME_OF_HEAP "Local\\opal-heap-%016" PRIx64

static opal_status open_named(const char *name, HANDLE *handle) {
    if ((*handle = CreateMutexA(NULL, FALSE, name)))
        return OPAL_OK;
    DWORD error = GetLastError();
    return OPAL_FAIL(error == ERROR_ACCESS_DENIED ? OPAL_ERR_PERMISSION : OPAL_ERR_SYSTEM,
                     "cannot open %s, the heap's mutex: Windows error %lu", name, error);
}

/* One WaitForSingleObject() lasts at most 24 days, hence the loop. opal__poll_timeout() returns -1
 * for no limit, which equals INFINITE. */
static opal_status wait_for(HANDLE handle, int64_t timeout) {
    int64_t deadline = timeout == INT64_MAX ? INT64_MAX : opal__deadline(timeout);
    DWORD result;
    do
        result = WaitForSingleObject(handle, (DWORD)opal__poll_timeout(deadline));
    while (result == WAIT_TIMEOUT && opal__time_left(deadline) > 0);

    if (result == WAIT_OBJECT_0 || result == WAIT_ABANDONED)
        return OPAL_OK;
    if (result == WAIT_TIMEOUT)
        return OPAL_ERR_TIMEOUT;
    return OPAL_FAIL(OPAL_ERR_SYSTEM, "cannot wait for the heap's mutex: Windows error %lu",
                     GetLastError());
}

/* ---- The lock ---- */

opal_status opal__lock_open(opal__lock *lock, opal__lock_area *area, uint64_t key) {
    char name[64];
    snprintf(name, sizeof name, NAME_OF_HEAP, key);
    lock->area = area;
    return open_named(name, &lock->local);
}

void opal__lock_close(opal__lock *lock) {
    if (lock->local)
        CloseHandle(lock->local);
}

bool opal__lock_survives_death(void) {
    return true;
}

void opal__lock_reset(opal__lock_area *area) {
    (void)area;
}

opal_status opal__lock_acquire(opal__lock *lock, int64_t timeout) {
    return wait_for(lock->local, timeout);
}

void opal__lock_release(opal__lock *lock) {
    ReleaseMutex(lock->local);
}

/* ---- Mutexes ---- */

opal_status opal__mutex_acquire(opal__hold *hold, opal__mutex *earlier, int64_t timeout,
                                bool *holder_died) {
    (void)earlier;
    char name[64];
    snprintf(name, sizeof name, NAME_OF_HEAP "-%" PRIx64, hold->key, hold->offset);
    opal_status status = open_named(name, &hold->local);
    if (status)
        return status;
    status = wait_for(hold->local, timeout);
    if (status)
        CloseHandle(hold->local);
    else /* WAIT_ABANDONED would miss a holder that died while nobody waited */
        *holder_died = atomic_exchange(&hold->mutex->taken, 1) != 0;
    return status;
}

bool opal__mutex_release(const opal__hold *hold, opal__mutex *earlier, opal__mutex *later,
                         bool abandon) {
    (void)earlier;
    (void)later;
    bool intact = atomic_exchange(&hold->mutex->taken, abandon) == 1;
    ReleaseMutex(hold->local);
    CloseHandle(hold->local);
    return intact;
}
