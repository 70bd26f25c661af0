/* What the job components share. */
#ifndef OPAL_COMPONENTS_JOB_COMMON_H
#define OPAL_COMPONENTS_JOB_COMMON_H

#include "opal/protocol/launchers.h"

#include <opal/job_component.h>

#include <sys/types.h>

/* ---- common.c: which launcher started this process ---- */

typedef struct opal__job_origin {
    opal__launcher_id launcher; /* the innermost */
    bool alone;                 /* it has started no other process that could join */
} opal__job_origin;

opal__job_origin opal__job_find_origin(void);

/* Gives the launcher whose job a component is to join, or declines. */
opal_status opal__job_find_launcher(const opal_component *self, opal__launcher_id *launcher);

/* Reads a launcher's variable. `way_out` ends the error. */
opal_status opal__job_read_number(const char *variable, int least, int most, const char *way_out,
                                  int *number);

/* Names a join "COMPONENT.JOB.JOIN". The end of a long `job` gives way to a hash of it all. */
void opal__job_name(opal_member *member, const char *job, uint32_t join);

/* ---- common_ancestors.c, or common_windows.c ---- */

/* Of a set of launchers, in which bit i is launcher i, those whose variables appeared last on the
 * way down to this process. */
unsigned opal__job_innermost(unsigned launchers);

/* The process that the launcher started: this one, or a wrapper above it. Windows lacks it. */
pid_t opal__job_root(opal__launcher_id launcher);

/* The inode of a socket, which tells it from a later use of its descriptor; 0 for anything else.
 * Windows lacks it. */
ino_t opal__job_socket(int fd);

/* Whether srun gave a terminal to its first task, and a user typed this command there. */
bool opal__job_typed_under_srun(bool others_could_join);

/* ---- common_rank.c: for launchers that do not keep track of a rank's processes ---- */

/* Makes this process the rank until it exits, or fails if another process is. `job` tells the job
 * from others on this machine. It keeps the component loaded, for the sake of its exit handlers. */
opal_status opal__job_take_rank(const char *job, int rank);

/* Fails in a process that an earlier program of the rank has left behind. `root` is that program's
 * opal__job_root(), or 0 if there was none or it has ended. */
opal_status opal__job_check_descent(pid_t root, int rank);

/* These launchers let a join wait for a rank that has exited. So one that has waited this long says
 * so, though it may yet succeed. */
#define OPAL_JOB_PATIENCE OPAL_MILLISECONDS(30000)
void opal__job_warn_of_wait(const opal_member *member);

/* Logs the reason for an abort and ends the standard output, unless another rank's abort ends this
 * process first. */
void opal__job_announce_abort(const opal_member *member, const char *job, int status,
                              const char *reason);

/* Gives the launcher time to end this process. Meanwhile no peer fails for its end. */
void opal__job_await_end(void);

#endif
