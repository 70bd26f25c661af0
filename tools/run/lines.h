/* Merging the ranks' streams into one, line by line. It runs in a sink's thread.
 *
 * Whole lines are written as they come. The start of a line is held back for a moment, since the
 * rest usually follows. If it does not, or the line is too long to hold, it is written, and the
 * line is then open: no other rank is read until it ends or its rank has run out of patience. */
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
    bool interrupted; /* others have waited in vain for one of its lines */
    char *held;       /* the start of a line */
    size_t held_length, held_room;
    int64_t due;        /* when that is written anyway */
    size_t line_length; /* of the unfinished line, whether held or written */
    int64_t patience;   /* the merger's `waited` up to which others wait for that line */
} source;

typedef struct merger {
    int fd;
    bool tagged;
    bool interactive; /* rank 0's input may depend on what the reader has seen */
    size_t piece;     /* the most for one write */
    source *sources;
    int count;

    pthread_mutex_t lock; /* is held to close a source, and by other threads to use one */
    atomic_bool closing, suspended;
    atomic_int error; /* of the first write that failed; later output is dropped */
    _Atomic uint64_t written;

    source *open;     /* whose unfinished line the output ends with */
    int64_t waited;   /* for open lines, in all; time spent on a slow reader does not count */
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
