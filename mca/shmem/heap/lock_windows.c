/* The heap's lock on Windows: a named mutex, which the system hands on when its owner dies. It
 * lives as long as some process has the heap attached, and keeps nothing in the heap. */
#include "mca/shmem/heap/lock.h"

#include <inttypes.h>
#include <stdio.h>
#include <windows.h>

opal_status opal__lock_open(opal__lock *lock, opal__lock_area *area, uint64_t key) {
    char name[64];
    snprintf(name, sizeof name, "Local\\opal-heap-%016" PRIx64, key);
    *lock = (opal__lock){.area = area, .local = CreateMutexA(NULL, FALSE, name)};
    if (lock->local)
        return OPAL_OK;
    DWORD error = GetLastError();
    return OPAL_FAIL(error == ERROR_ACCESS_DENIED ? OPAL_ERR_PERMISSION : OPAL_ERR_SYSTEM,
                     "cannot open %s, the heap's mutex: Windows error %lu", name, error);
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
    switch (WaitForSingleObject(lock->local,
                                timeout == INT64_MAX ? INFINITE : (DWORD)(timeout / 1000000))) {
    case WAIT_OBJECT_0:
    case WAIT_ABANDONED:
        return OPAL_OK;
    case WAIT_TIMEOUT:
        return OPAL_ERR_TIMEOUT;
    default:
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "cannot wait for the heap's mutex: Windows error %lu",
                         GetLastError());
    }
}

void opal__lock_release(opal__lock *lock) {
    ReleaseMutex(lock->local);
}
