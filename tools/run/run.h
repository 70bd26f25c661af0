/*
 * The parts of opal_run, which runs as two processes above the ranks.
 *
 *   front (main.c)           the process that the user started: relays signals, and waits
 *     keeper (keeper.c)      starts the ranks, serves their joins, and ends the job
 *       ranks ...            write to pipes, which threads of the keeper forward (output.c)
 *
 * No process can clean up after its own SIGKILL, so there are two, and each ends the job when the
 * other dies. Both are subreapers, so orphans remain their descendants. The ranks stay in the
 * front's process group, where the terminal's input and signals reach them. The keeper leaves that
 * group, and so survives a kill of the whole group.
 */
#ifndef OPAL_TOOLS_RUN_H
#define OPAL_TOOLS_RUN_H

#include "tools/run/binding.h"
#include "tools/run/meeting.h"

#include <opal.h>

#include <signal.h>
#include <sys/types.h>

/* opal_run's own exit statuses, which follow the shell and timeout(1). */
enum { EXIT_TIMED_OUT = 124, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALLED = 128 };

/* ---- options.c ---- */

typedef struct run_options {
    int size;
    binding bind;
    bool keep_going, tag_output, report_bindings;
    int64_t timeout, grace;
    const char **settings; /* name, value, ..., NULL */
    char *tune_files;      /* the value of one of them, or NULL */
    const char *host;      /* --host, or NULL */
    char **command;
} run_options;

/* Exits after --help, --version or a mistake. The caller frees `settings` and `tune_files`. */
void options_parse(int argc, char **argv, run_options *options);

/* ---- output.c ---- */

/* How long to wait for a reader of our output that reads nothing, unless the job ended normally. */
#define READER_PATIENCE OPAL_MILLISECONDS(3000)

/* Prints one line on stderr, in one piece. After output_start() it never waits. */
void complain(const char *format, ...) OPAL_PRINTF(1, 2);

/*
 * output_plan() decides which streams to forward, and returns how many descriptors that takes per
 * rank. output_limit() reduces the plan to `descriptors` per rank; the ranks inherit the streams
 * that are then not forwarded.
 */
int output_plan(const run_options *options);
void output_limit(int descriptors);

/* In this order. `ends` gets the next rank's standard output and error, which may be one
 * descriptor, or -1 for a stream that it inherits. No fork may follow output_start(). */
opal_status output_open(const run_options *options);
opal_status output_add_rank(int ends[2]);
opal_status output_start(void);

/* Call output_check() when the descriptor is readable. It fails once for each unwritable stream. */
int output_fd(void);
opal_status output_check(void);

/* Waits until all output is written. A stream that is finished sooner is closed then. */
void output_deliver(void);

/* The calls of sink.h, for both streams. */
void output_close(void);
void output_stop(void);
bool output_delivered(void);
bool output_messages_delivered(void);
uint64_t output_bytes_taken(void);
void output_set_suspended(bool suspended);
bool output_resize(void);

/* ---- settings.c ---- */

/* Validates the --mca settings, and puts them into the environment for the ranks. */
bool settings_export(const run_options *options);

/* Removes the segments of dead processes, wherever the ranks' settings put them. */
void settings_reclaim_segments(void);

/* ---- family.c ---- */

enum { NO_GROUP = -2 };

/*
 * Signals a process of the job, and returns whether that worked. It prints an error unless the
 * process had already exited.
 */
bool family_signal_one(pid_t process, int signal);

/* Signals this process's descendants outside the group `spared`. Returns how many took the signal,
 * or -1 if they cannot be listed. */
int family_signal(int signal, pid_t spared);

/* Kills and reaps every descendant of this process, which must adopt orphans. */
void family_kill(void);

/* ---- explain.c ---- */

/* Prints why the job's workers wait. It takes at most a second and a half. */
void explain_waits(const meeting *place);

/* ---- keeper.c ---- */

/* What the front sends to the keeper. SIGSTOP suspends the job, and is answered with a byte. */
typedef struct relayed_signal {
    int number;
    int from_terminal; /* the front's process group has had it already */
} relayed_signal;

/*
 * Runs the job and returns its exit status. `mask` is the signal mask for the ranks. The keeper
 * sends `front` one byte when the job is suspended, and the status as an int if only unread output
 * keeps it from exiting.
 */
int keeper_run(const run_options *options, int front, const sigset_t *mask);

/* ---- ranks.c ---- */

/* Raises this process's limit on descriptors, and starts the ranks and the output. Returns 0, or
 * the job's exit status with the cause in opal_last_error(). `pids` gets those that were started.
 */
int ranks_start(const run_options *options, const sigset_t *mask, pid_t *pids);

#endif
