/* What Linux's /proc tells of another process. */
#ifndef OPAL_UTIL_PROCESS_H
#define OPAL_UTIL_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct opal__process {
    char name[16];
    pid_t parent;   /* 0 if it lies outside this PID namespace */
    bool exiting;   /* it has begun to end, or has ended and is not reaped yet */
    uint64_t birth; /* in clock ticks; tells the process from a later one with the same id */
} opal__process;

/* Whether /proc is that of this PID namespace. If not, its numbers name the wrong processes. */
bool opal__process_table_is_ours(void);

/* False if the process has gone, or is hidden from this user. */
bool opal__process_read(pid_t id, opal__process *process);

#endif
