/* Information about other processes, on Linux. */
#ifndef OPAL_UTIL_PROCESS_H
#define OPAL_UTIL_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Bounds a walk up a process's ancestors, because pids that are reused during the walk can form a
 * cycle. */
enum { OPAL_GENERATIONS_MOST = 1024 };

typedef struct opal__process {
    char name[16];
    pid_t parent;   /* 0 if it lies outside this PID namespace */
    bool exiting;   /* it has begun to end, or has ended and is not reaped yet */
    bool stopped;   /* by a signal or a debugger */
    uint64_t birth; /* in clock ticks; tells the process from a later one with the same id */
} opal__process;

/* Whether /proc belongs to this PID namespace. If not, its pids name the wrong processes. */
bool opal__process_table_is_ours(void);

/* False if the process has gone, or is hidden from this user. */
bool opal__process_read(pid_t id, opal__process *process);

/* Whether a process is `ancestor`, or descends from it. An orphan no longer does. */
bool opal__process_descends(pid_t id, pid_t ancestor);

/* The uid that the kernel reports for every user who is not mapped in our user namespace. */
enum { OPAL_UNMAPPED_USER = 65534 };

/* Whether the other end of a Unix socket is our own user's; `*id` is 0 if it is in another PID
 * namespace. The kernel translates the user's id, so the two may have different user namespaces. */
bool opal__process_is_our_user(int fd, pid_t *id);

#endif
