/* What stands in for fork() on Windows. */
#ifndef OPAL_TEST_WINDOWS_PROCESS_H
#define OPAL_TEST_WINDOWS_PROCESS_H

#include <windows.h>

/* Starts this program afresh, with one more variable in its environment. If a test calls this, the
 * new process runs the same test, and can tell from the variable that it is the second. */
HANDLE test_process_start(const char *variable, const char *value);

/* Returns the process's exit status. A process that exceeds the time is killed, and has failed. */
DWORD test_process_wait(HANDLE process, unsigned seconds);

#endif
