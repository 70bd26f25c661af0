/* The parts of opal_run.
 *
 *     front (main.c)           the process that the user started: relays signals, and waits
 *       keeper (keeper.c)      starts the ranks, serves their joins, and ends the job
 *         ranks ...
 *
 * No process can clean up after its own SIGKILL, so there are two, and each ends the job when the
 * other dies. Both adopt orphans, which keeps every descendant within reach. The ranks stay in the
 * front's process group, where the terminal's input and keys reach them. The keeper leaves it, and
 * so outlives a kill of the whole group. */
#ifndef OPAL_TOOLS_RUN_H
#define OPAL_TOOLS_RUN_H

#include "tools/run/meeting.h"

#include <opal.h>

#include <sched.h>
#include <signal.h>
#include <sys/types.h>

/* Exit statuses of our own, as the shell and timeout(1) have them. */
enum { EXIT_TIMED_OUT = 124, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALLED = 128 };

/* ---- options.c ---- */

typedef enum binding { BIND_CORE, BIND_NONE, BIND_IF_ENOUGH } binding;

typedef struct run_options {
    int size;
    binding bind;
    bool keep_going;
    int64_t timeout, grace;
    const char **settings; /* name, value, ..., NULL */
    char *tune_files;      /* the value of one of them, or NULL */
    char **command;
} run_options;

/* Exits after --help, --version or a mistake. The caller frees `settings` and `tune_files`. */
void options_parse(int argc, char **argv, run_options *options);

/* Prints one line on stderr, in one piece. */
void complain(const char *format, ...) OPAL_PRINTF(1, 2);

/* ---- settings.c ---- */

/* Validates the --mca settings, and puts them into the environment for the ranks. */
bool settings_export(const run_options *options);

/* Removes the segments of dead processes, wherever the ranks' settings put them. */
void settings_reclaim_segments(void);

/* ---- cores.c ---- */

/* For the CPU_*_S macros: room for the 8,192 CPUs that Linux can have. */
typedef struct cpus {
    cpu_set_t set[8192 / CPU_SETSIZE];
} cpus;

/* The CPUs that this process may use, core by core. The array is the caller's to free. */
opal_status cores_find(cpus **cores, int *count);

/* ---- family.c ---- */

enum { NO_GROUP = -2 };

/* Signals this process's descendants outside the group `spared`. False if they cannot be listed. */
bool family_signal(int signal, pid_t spared);

/* Kills and reaps every descendant of this process, which must adopt orphans. */
void family_kill(void);

/* ---- keeper.c ---- */

/* What the front writes to the keeper's pipe. */
typedef struct relayed_signal {
    int number;
    int from_terminal; /* the front's process group has had it already */
} relayed_signal;

/* Runs the job and returns its exit status. `mask` is the signal mask for the ranks. */
int keeper_run(const run_options *options, int front, const sigset_t *mask);

/* ---- ranks.c ---- */

/* Raises this process's limit on descriptors, and starts the ranks under the old one. Returns 0,
 * or the job's exit status after a complaint. `pids` gets those that were started. */
int ranks_start(const run_options *options, const sigset_t *mask, pid_t *pids);

#endif
