/* The operating system layer. os_windows.c implements it for Windows, and the *_posix.c files for
 * Linux. */
#ifndef OPAL_UTIL_OS_H
#define OPAL_UTIL_OS_H

#include "opal/util/arena.h"

#include <opal/status.h>

#include <stdint.h>
#include <stdio.h>

#ifdef _WIN32
#define OPAL_OS_PATH_SEPARATOR ';'
#define OPAL_OS_PLUGIN_SUFFIX ".dll"
#else
#define OPAL_OS_PATH_SEPARATOR ':'
#define OPAL_OS_PLUGIN_SUFFIX ".so"
#endif

/* The text of an errno value; it may or may not be in `buffer`. */
const char *opal__os_error_text(int error, char *buffer, size_t size);

/* Fills `bytes` with cryptographically secure random data. `size` is at most 256. */
opal_status opal__os_random(void *bytes, size_t size);

long opal__os_process_id(void);

/* A hash of the host name and, where the system shows it, of the kernel's boot id. False if that
 * could not be read for lack of a descriptor or of memory. */
bool opal__os_machine_id(uint64_t *id);

/* Registers a function to run in the child of every later fork(). Does nothing on Windows. */
void opal__os_after_fork(void (*run)(void));

/* Flushes a stream before the process exits. Gives up if it stays locked, or not ready for writing,
 * for two seconds. Leaves SIGPIPE blocked in this thread, so that a closed pipe does not kill the
 * process. */
void opal__os_last_flush(FILE *stream);

/* Returns this thread's count of involuntary context switches, or -1 if it is unknown. */
long opal__os_preemptions(void);

/* How many CPUs this thread may run on. */
int opal__os_cpus(void);

/* Returns the CPU quota of this process's cgroup, in CPUs, or INFINITY if there is none. */
double opal__os_cpu_quota(void);

/* Whether the process has more rights than its user, as a set-user-ID program does. It must then
 * not trust that user's environment or files. */
bool opal__os_privileged(void);

/* Copies to or from an address in another process. Returns 0 or an errno value. */
int opal__os_copy_across(long process, uint64_t there, void *here, size_t size, bool to_there);

/* Whether all threads of a process have ended. False where that cannot be told. */
bool opal__os_has_ended(long process);

/* Opens a file with no name that another process has open as `fd`; or returns -1. */
int opal__os_open_across(long process, int fd, bool writable);

/* The environment: "NAME=value" texts, and then NULL. */
char **opal__os_environment(void);

/* Returns the user's home directory, or NULL if there is none. */
const char *opal__os_home(opal__arena *arena);

/* Whether `c` separates the parts of a path. */
bool opal__os_is_slash(char c);

/* Returns the directory of the library or program that contains `address`, or NULL. The path is
 * absolute, uses `/` and has no symbolic links. */
const char *opal__os_folder_of(opal__arena *arena, const void *address);

/* Opens a regular file for reading, without blocking. Other kinds of file are refused, except the
 * null device, which has a size of 0. The error message gives the cause but not the path. A
 * dangling symbolic link fails with OPAL_ERR_DAMAGED. Close `*fd` with close(). */
opal_status opal__os_open_file(const char *path, int *fd, uint64_t *size);

/* A number that changes when the file is replaced or written to; 0 if it is not there. */
uint64_t opal__os_file_stamp(const char *path);

/* Reads exactly `size` bytes at `offset`; the file's end coming first is a failure. */
bool opal__os_read_at(int fd, void *buffer, size_t size, uint64_t offset);

/* Replaces UTF-16 that starts with a byte order mark by its UTF-8. */
opal_status opal__os_from_utf16(opal__arena *arena, const char **text, size_t *length);

/* Writes to `name` a spelling of `path` that loads the file with this stamp
 * (opal__os_file_stamp()), even if the process has an earlier version loaded under the same
 * path. */
void opal__os_library_name(const char *path, uint64_t stamp, char *name, size_t size);

/* Keeps each library that holds a signal handler, and was loaded after libopal, mapped until the
 * process ends. */
void opal__os_pin_signal_handlers(void);

/* Loads a library with every symbol bound, or fails with the dynamic linker's message. */
opal_status opal__os_bind_library(const char *path, void **library);
void opal__os_release_library(void *library);

#endif
