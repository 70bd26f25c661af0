/* What the job components share. */
#ifndef OPAL_COMPONENTS_JOB_COMMON_H
#define OPAL_COMPONENTS_JOB_COMMON_H

#include "opal/protocol/launchers.h"

#include <opal/job_component.h>

#include <sys/types.h>

/* ---- common.c: which launcher started this process ---- */

typedef struct opal__job_origin {
    opal__launcher_id launcher; /* the innermost */
    bool alone;                 /* it started no other process that could join */
} opal__job_origin;

opal__job_origin opal__job_find_origin(void);

/* Finds the launcher whose job this component should join, or returns OPAL_DECLINED. */
opal_status opal__job_find_launcher(const opal_component *self, opal__launcher_id *launcher);

/* Reads a launcher's numeric variable. `way_out` is advice that is appended to the error
 * message. */
opal_status opal__job_read_number(const char *variable, int least, int most, const char *way_out,
                                  int *number);

/* Sets the member's name to "COMPONENT.JOB.JOIN". A long `job` is truncated, and its hash is
 * appended. */
void opal__job_name(opal_member *member, const char *job, uint32_t join);

/* ---- common_ancestors.c, or common_windows.c ---- */

/* Narrows a set of launchers, in which bit i is launcher i, to those whose variables were set most
 * recently in this process's ancestry. */
unsigned opal__job_innermost(unsigned launchers);

/* Returns the process that the launcher started: this one, or a wrapper above it. Not on
 * Windows. */
pid_t opal__job_root(opal__launcher_id launcher);

/* Returns the inode of a socket, or 0 if `fd` is not one. The inode shows whether the descriptor
 * has been reused. Not on Windows. */
ino_t opal__job_socket(int fd);

/* Whether srun gave a terminal to its first task, and a user typed this command there. */
bool opal__job_typed_under_srun(bool others_could_join);

/* ---- common_rank.c: for launchers that do not keep track of a rank's processes ---- */

/* Claims the rank for this process until it exits, or fails if another process has it. `job` is
 * unique to the job on this machine. The component then stays loaded, because it has exit
 * handlers. */
opal_status opal__job_take_rank(const char *job, int rank);

/* Fails if this process does not descend from `root`, and so was left behind by an earlier program
 * of the rank. `root` is that program's opal__job_root(), or 0 if there was none or it has
 * exited. */
opal_status opal__job_check_descent(pid_t root, int rank);

/* PMI and PMIx launchers let a join wait for a rank that has exited. So a join logs a warning after
 * this long, though it may still succeed. */
#define OPAL_JOB_PATIENCE OPAL_MILLISECONDS(30000)
void opal__job_warn_of_wait(const opal_member *member);

/* Logs the reason for an abort and closes standard output, unless another rank's abort kills this
 * process first. */
void opal__job_announce_abort(const opal_member *member, const char *job, int status,
                              const char *reason);

/* Sleeps to give the launcher time to kill this process. Exiting at once would make peers fail with
 * errors of their own. */
void opal__job_await_end(void);

#endif
