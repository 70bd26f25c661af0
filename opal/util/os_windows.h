/* What the files for Windows share. */
#ifndef OPAL_UTIL_OS_WINDOWS_H
#define OPAL_UTIL_OS_WINDOWS_H

#include <opal/status.h>

#include <windows.h>

/* Like OPAL_FAIL_ERRNO, with the status and the end of the sentence from GetLastError(). */
opal_status opal__windows_fail(const char *format, ...) OPAL_PRINTF(1, 2);

#endif
