/* What differs between systems: os_windows.c provides all of it, and so do the *_posix.c files. */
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

/* Fills at most 256 bytes from the system's source of secrets. */
opal_status opal__os_random(void *bytes, size_t size);

long opal__os_process_id(void);

/* A hash of the host name and, where the system shows it, of the kernel's boot id. False if that
 * could not be read for lack of a descriptor or of memory. */
bool opal__os_machine_id(uint64_t *id);

/* Has a function run in the child of every later fork(), where there is such a thing. */
void opal__os_after_fork(void (*run)(void));

/* For a process that is about to exit: flushes a stream, unless that would wait for more than two
 * seconds. From then on a reader that has gone does not kill this thread. */
void opal__os_last_flush(FILE *stream);

/* How often this thread has left its core while it could still run, or -1 if that is not known. */
long opal__os_preemptions(void);

/* How many CPUs this thread may run on. */
int opal__os_cpus(void);

/* How many CPUs' worth of time this process's group may use; INFINITY if nothing limits it. */
double opal__os_cpu_quota(void);

/* Whether the process has more rights than its user, and so must not trust that user's input. */
bool opal__os_privileged(void);

/* Copies to or from an address in another process. Returns 0 or an errno value. */
int opal__os_copy_across(long process, uint64_t there, void *here, size_t size, bool to_there);

/* Whether all threads of a process have ended. False where that cannot be told. */
bool opal__os_has_ended(long process);

/* Opens a file with no name that another process has open as `fd`; or returns -1. */
int opal__os_open_across(long process, int fd, bool writable);

/* The environment: "NAME=value" texts, and then NULL. */
char **opal__os_environment(void);

/* The user's home folder, or NULL if there is none. */
const char *opal__os_home(opal__arena *arena);

/* Whether `c` separates the parts of a path. */
bool opal__os_is_slash(char c);

/* The absolute folder, with `/` between its parts and no links, of the library or program that
 * holds `address`; or NULL. */
const char *opal__os_folder_of(opal__arena *arena, const void *address);

/* Opens a regular file for reading, and never blocks. Anything else is refused, except that the
 * null device gives a size of 0. The error holds the cause and not the path; a link to nothing is
 * OPAL_ERR_DAMAGED. Use close(). */
opal_status opal__os_open_file(const char *path, int *fd, uint64_t *size);

/* A number that changes when the file is replaced or written to; 0 if it is not there. */
uint64_t opal__os_file_stamp(const char *path);

/* Reads exactly `size` bytes at `offset`; the file's end coming first is a failure. */
bool opal__os_read_at(int fd, void *buffer, size_t size, uint64_t offset);

/* Replaces UTF-16 that starts with a byte order mark by its UTF-8. */
opal_status opal__os_from_utf16(opal__arena *arena, const char **text, size_t *length);

/* Spells the path of the library with that stamp so that loading it gives that very file, even if
 * the process has an earlier one of that name. */
void opal__os_library_name(const char *path, uint64_t stamp, char *name, size_t size);

/* Keeps each library that holds a signal handler, and was loaded after libopal, mapped until the
 * process ends. */
void opal__os_pin_signal_handlers(void);

/* Loads a library with every symbol bound, or fails with the dynamic linker's own words. */
opal_status opal__os_bind_library(const char *path, void **library);
void opal__os_release_library(void *library);

#endif
