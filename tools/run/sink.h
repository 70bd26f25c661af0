/* A sink is opal_run's standard output or error, with the thread that forwards to it.
 *
 * Only that thread writes to it, so only that thread waits for a slow reader. Meanwhile it reads
 * nothing, the ranks' pipes fill, and the ranks wait too. Non-blocking writes are no option: the
 * flag would reach every process that shares the stream, and files ignore it. */
#ifndef OPAL_TOOLS_RUN_SINK_H
#define OPAL_TOOLS_RUN_SINK_H

#include <opal.h>

#include <sys/types.h>

typedef struct sink sink;

/*
 * `news` is an eventfd, which the thread signals after a failed write and when it has caught up. A
 * sink lasts until the process exits, since its thread may be stuck in a write.
 */
opal_status sink_create(int fd, int ranks, bool tagged, int news, sink **created);

/*
 * Makes the next rank's pipe, or its pseudo-terminal if the sink is a terminal, and returns in
 * `end` the end to write to. All ranks are added before the thread starts.
 */
opal_status sink_add_rank(sink *to, int *end);
opal_status sink_start(sink *to);

/* None of the following waits for the reader. */

/* Ends the thread if it has nothing left to write. */
void sink_stop(sink *to);

/* Queues a line of opal_run's own, to follow what the ranks have written so far. */
bool sink_post(sink *to, const char *line);

/* Says that the ranks have ended: what they have written by now is all. */
void sink_close(sink *to);

/* Whether all that was queued, or that came before sink_close(), has been written. */
bool sink_caught_up(sink *to);

/* A value that changes whenever the reader consumes output. Only its changes are meaningful. */
uint64_t sink_bytes_taken(const sink *to);

/* The errno of the write that failed, or 0. EPIPE does not count as a failure. */
int sink_error(const sink *to);

/* While the job is suspended, a rank's time to finish its line does not run. */
void sink_set_suspended(sink *to, bool suspended);

/* Copies the terminal's window size to the ranks' pseudo-terminals. False if there are none. */
bool sink_resize(sink *to);

#endif
