/* The few POSIX calls that portable tests use and Windows lacks. */
#ifndef OPAL_TEST_WINDOWS_POSIX_H
#define OPAL_TEST_WINDOWS_POSIX_H

#include <direct.h>
#include <io.h>
#include <stdlib.h>

#define setenv(name, value, overwrite) _putenv_s(name, value)
#define unsetenv(name) _putenv_s(name, "")
#define mkdir(path, mode) _mkdir(path)

#endif
