/* What Linux tells of another process. */
#ifndef OPAL_UTIL_PROCESS_H
#define OPAL_UTIL_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A walk up the ancestors ends after so many, since ids that are reused meanwhile can make a loop.
 */
enum { OPAL_GENERATIONS_MOST = 1024 };

typedef struct opal__process {
    char name[16];
    pid_t parent;   /* 0 if it lies outside this PID namespace */
    bool exiting;   /* it has begun to end, or has ended and is not reaped yet */
    bool stopped;   /* by a signal or a debugger */
    uint64_t birth; /* in clock ticks; tells the process from a later one with the same id */
} opal__process;

/* Whether /proc is that of this PID namespace. If not, its numbers name the wrong processes. */
bool opal__process_table_is_ours(void);

/* False if the process has gone, or is hidden from this user. */
bool opal__process_read(pid_t id, opal__process *process);

/* Whether a process is `ancestor`, or descends from it. An orphan no longer does. */
bool opal__process_descends(pid_t id, pid_t ancestor);

/* How the kernel shows every user that our user namespace lacks. */
enum { OPAL_UNMAPPED_USER = 65534 };

/* Whether the other end of a Unix socket is our own user's; `*id` is 0 if it is in another PID
 * namespace. The kernel translates the user's id, so the two may have different user namespaces. */
bool opal__process_is_our_user(int fd, pid_t *id);

#endif
