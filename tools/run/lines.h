/*
 * Merging the ranks' output streams into one, line by line. This runs in a sink's thread.
 *
 * Whole lines are written as they arrive. The start of a line is held back briefly, since the rest
 * usually follows. If it does not, or the line is too long to hold, the start is written and the
 * line is "open". No other rank is read until the open line ends or its time limit, `patience`,
 * passes.
 */
#ifndef OPAL_TOOLS_RUN_LINES_H
#define OPAL_TOOLS_RUN_LINES_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What one read takes: a pipe's usual capacity. */
enum { CHUNK = 65536 };

/* One rank's stream. */
typedef struct source {
    int fd; /* non-blocking; -1 once it has ended */
    int rank;
    bool has_lines;
    bool binary;      /* it has had a NUL, and is forwarded as it comes */
    bool unprintable; /* it may be binary, so no newline is added beside it */
    bool interrupted; /* one of its open lines has passed its time limit */
    char *held;       /* the start of a line */
    size_t held_length, held_room;
    int64_t due;        /* when `held` is written even without a newline */
    size_t line_length; /* of the unfinished line, whether held or written */
    int64_t patience;   /* others wait for that line until the merger's `waited` reaches this */
} source;

typedef struct merger {
    int fd;
    bool tagged;
    bool interactive; /* rank 0's input may depend on what the reader has seen */
    size_t piece;     /* the most bytes for one write() */
    source *sources;
    int count;

    pthread_mutex_t lock; /* is held to close a source, and by other threads to use one */
    atomic_bool closing, suspended;
    atomic_int error; /* of the first write that failed; later output is dropped */
    _Atomic uint64_t written;

    source *open;     /* the source whose unfinished line ends the output, or NULL */
    int64_t waited;   /* total time spent waiting for open lines, not for a slow reader */
    int64_t next_due; /* no held line is due before this */
    size_t buffered;
    char input[CHUNK], output[2 * CHUNK];
} merger;

/* Forwards one read's worth, and then the rest of the line if that leaves one open. */
void lines_forward(merger *out, source *from);

/* Forwards all that a stream has now, and closes it. */
void lines_drain(merger *out, source *from);

/* Writes the held lines that are due. */
void lines_release(merger *out);

/* Writes whole lines of opal_run's own. */
void lines_insert(merger *out, const char *text, size_t length);

#endif
