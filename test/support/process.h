/*
 * Helpers that inspect the calling process, or restrict it and its later children. Those that
 * return a string return NULL on success, and otherwise why that cannot be done here.
 */
#ifndef OPAL_TEST_PROCESS_H
#define OPAL_TEST_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

/*
 * Counts a directory's entries. If `test` is not NULL, their names are numbers that must pass it.
 */
int count_entries(const char *path, bool (*test)(int number));

/* Counts the lines of /proc/self/maps that hold `text`. */
int count_mappings(const char *text);
int count_shared_mappings(void);

/* The bytes that malloc() has in use. Under musl this returns 0, and records a skip. */
size_t allocated_bytes(void);
bool has_sanitizer(void);
bool is_emulated(void);

/* Waits for a child, and returns its status as waitpid() does. */
int wait_for(pid_t child);

/* Writes to a file that exists, such as one of the kernel's. */
bool write_text(const char *path, const char *text);

/* unshare(). An ordinary user gets the right to it as the root of a new user namespace. */
bool enter_namespaces(int kinds);

/* Makes process_vm_readv() and process_vm_writev() fail. */
const char *confine_to_own_memory(void);

/* Makes memfd_create() fail, so that segments with no name go to /dev/shm. */
const char *refuse_memfd(void);

/* Makes sched_setaffinity() fail, and perhaps sched_getaffinity(). */
const char *refuse_affinity(bool reading_too);

/* A network that has only loopback, and no socket but the test's own. */
const char *confine_network(void);

/* A private /dev/shm, mounted with the given tmpfs options, and a private System V table. */
const char *own_shared_memory(const char *options);

/* The same, with no room for System V segments. */
const char *confine_shared_memory(const char *options);

const char *confine_to_one_core(void);

/* Whether a system call that is given a bad buffer fails as the kernel's would. An emulator checks
 * the whole buffer itself. */
const char *need_kernel_copies(void);

#endif
