#include "tools/run/lines.h"

#include "opal/util/clock.h"

#include <opal.h>

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How long the start of a line is held: a prompt should seem to appear at once. */
#define HOLD_TIME OPAL_MILLISECONDS(50)

/*
 * stdio writes to a pipe in blocks, which end in the middle of a line. The rest of that line comes
 * only with the next block, however slowly the rank prints. The start is not a prompt that someone
 * waits for, so it is held much longer.
 */
enum { STDIO_BLOCK = 4096 };
#define BLOCK_HOLD_TIME OPAL_MILLISECONDS(600000)

/* The ranks of one stream share this much memory for long lines, beyond a chunk each. */
enum { HOLD_BUDGET = 16 << 20 };

/* How much of each read is searched for the signs of binary data, other than NUL. */
enum { SAMPLE = 256 };

/* How long the others wait for an open line. There must be a limit, because its rank may in turn
 * be waiting for one of them. */
#define PATIENCE OPAL_MILLISECONDS(3000)
enum { PATIENCE_STEP_MS = 100 };

/* Enough to empty a pipe or a pseudo-terminal. A writer outside the job could go on for ever. */
enum { DRAIN_READS = 64 };

static void flush(merger *out) {
    for (size_t done = 0; done < out->buffered && !out->error;) {
        size_t left = out->buffered - done;
        ssize_t length = write(out->fd, out->output + done, left < out->piece ? left : out->piece);
        if (length > 0) {
            done += (size_t)length;
            out->written += (size_t)length;
        } else if (length < 0 && errno == EAGAIN) { /* another process has made it non-blocking */
            poll(&(struct pollfd){.fd = out->fd, .events = POLLOUT}, 1, -1);
        } else if (length == 0 || errno != EINTR) {
            out->error = length == 0 ? EIO : errno;
        }
    }
    out->buffered = 0;
}

static void put(merger *out, const char *bytes, size_t length) {
    while (length > 0) {
        if (out->buffered == sizeof out->output)
            flush(out);
        size_t room = sizeof out->output - out->buffered, part = length < room ? length : room;
        memcpy(out->output + out->buffered, bytes, part);
        out->buffered += part;
        bytes += part;
        length -= part;
    }
}

static void put_lines(merger *out, source *from, const char *bytes, size_t length) {
    char tag[16];
    size_t tag_length = out->tagged ? (size_t)snprintf(tag, sizeof tag, "[%d] ", from->rank) : 0;
    while (length > 0) {
        const char *newline = out->tagged ? memchr(bytes, '\n', length) : NULL;
        size_t part = newline ? (size_t)(newline + 1 - bytes) : length;
        if (out->open != from)
            put(out, tag, tag_length);
        put(out, bytes, part);
        out->open = bytes[part - 1] == '\n' ? NULL : from;
        bytes += part;
        length -= part;
    }
}

/*
 * Whether to insert a newline, so that a line of text does not start in the middle of another
 * rank's. Binary output gets no added bytes.
 */
static bool needs_newline(const source *open, const source *next) {
    return (open->has_lines || next->has_lines) && !open->unprintable && !next->unprintable;
}

/* Writes what is held of a stream, and then `bytes`. */
static void emit(merger *out, source *from, const char *bytes, size_t length) {
    if (from->held_length + length == 0)
        return;
    if (out->open && out->open != from) {
        out->open->interrupted |= out->open->patience > 0;
        if (out->tagged || needs_newline(out->open, from))
            put(out, "\n", 1);
    }
    put_lines(out, from, from->held, from->held_length);
    put_lines(out, from, bytes, length);
    flush(out);
    free(from->held);
    from->held = NULL;
    from->held_length = from->held_room = 0;
}

/*
 * How long to hold the unfinished line at the end of a read of `length` bytes. A long read usually
 * means a stdio block. Its size may vary: Python and C++ use other sizes, and a block may arrive
 * together with earlier lines. But a prompt may also follow much text, and binary data has no
 * lines, so where either is possible only an exact multiple of STDIO_BLOCK counts.
 */
static int64_t hold_time(const merger *out, const source *from, size_t length) {
    if (from->unprintable || (from->rank == 0 && out->interactive))
        return from->has_lines && length % STDIO_BLOCK == 0 ? BLOCK_HOLD_TIME : HOLD_TIME;
    if (length >= STDIO_BLOCK ||
        (from->held_length >= STDIO_BLOCK && !memchr(out->input, '\r', length)))
        return BLOCK_HOLD_TIME;
    return from->interrupted ? PATIENCE : HOLD_TIME;
}

static bool hold(merger *out, source *from, const char *bytes, size_t length, int64_t duration) {
    size_t total = from->held_length + length, limit = CHUNK + HOLD_BUDGET / (size_t)out->count;
    if (out->open == from || total > limit)
        return false;
    if (total > from->held_room) {
        size_t room = 2 * total < limit ? 2 * total : limit;
        char *held = realloc(from->held, room);
        if (!held)
            return false;
        from->held = held;
        from->held_room = room;
    }
    int64_t due = opal__deadline(duration);
    if (from->held_length == 0 || duration == BLOCK_HOLD_TIME || due < from->due)
        from->due = due;
    if (from->due < out->next_due)
        out->next_due = from->due;
    memcpy(from->held + from->held_length, bytes, length);
    from->held_length = total;
    return true;
}

/*
 * Sets how long the others wait for this line. The limit is renewed for each CHUNK of a long line.
 * It is zero for a progress bar, which never ends, and for a rank that has passed the limit before,
 * which would otherwise stall the job on every line.
 */
static void extend_line(const merger *out, source *from, const char *bytes, size_t length) {
    if (from->line_length == 0)
        from->patience = from->interrupted ? 0 : out->waited + PATIENCE;
    if (from->line_length % CHUNK + length >= CHUNK)
        from->patience = out->waited + PATIENCE;
    if (memchr(bytes, '\r', length))
        from->patience = 0;
    from->line_length += length;
}

static void end_source(merger *out, source *from) {
    emit(out, from, NULL, 0);
    pthread_mutex_lock(&out->lock);
    close(from->fd);
    from->fd = -1;
    pthread_mutex_unlock(&out->lock);
}

/* Text has no control characters but those from BEL to SI, and ESC. */
static bool is_unprintable(const char *bytes, size_t length) {
    for (size_t i = 0; i < length && i < SAMPLE; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        if (byte < '\a' || (byte > '\017' && byte < ' ' && byte != '\033'))
            return true;
    }
    return false;
}

/* Reads once. False if there was nothing. */
static bool take(merger *out, source *from) {
    if (from->fd < 0)
        return false;
    ssize_t got = read(from->fd, out->input, sizeof out->input);
    if (got <= 0) {
        if (got == 0 || errno != EAGAIN) /* a pseudo-terminal ends with EIO */
            end_source(out, from);
        return false;
    }
    size_t length = (size_t)got;
    from->binary = from->binary || (!out->tagged && memchr(out->input, '\0', length));
    from->unprintable = from->unprintable || from->binary || is_unprintable(out->input, length);
    const char *last =
        from->binary ? out->input + length - 1 : (const char *)memrchr(out->input, '\n', length);
    size_t whole = last ? (size_t)(last + 1 - out->input) : 0;
    if (whole > 0) {
        from->has_lines = true;
        emit(out, from, out->input, whole);
        from->line_length = 0;
    }
    if (whole < length) {
        extend_line(out, from, out->input + whole, length - whole);
        if (!hold(out, from, out->input + whole, length - whole, hold_time(out, from, length)))
            emit(out, from, out->input + whole, length - whole);
    }
    return true;
}

/* Serves one stream alone while its line is open. */
static void finish_line(merger *out, source *from) {
    while (out->open == from && from->fd >= 0 && !from->binary && out->waited < from->patience &&
           !out->closing && !out->error) {
        int64_t before = opal__now();
        poll(&(struct pollfd){.fd = from->fd, .events = POLLIN}, 1, PATIENCE_STEP_MS);
        if (!out->suspended)
            out->waited += opal__now() - before;
        take(out, from);
    }
    if (out->open == from && out->closing)
        lines_drain(out, from);
}

void lines_forward(merger *out, source *from) {
    take(out, from);
    finish_line(out, from);
}

void lines_drain(merger *out, source *from) {
    for (int i = 0; i < DRAIN_READS && take(out, from); i++)
        continue;
    if (from->fd >= 0)
        end_source(out, from);
}

static bool is_due(const source *from, int64_t now) {
    return from->held_length > 0 && from->due <= now;
}

void lines_release(merger *out) {
    int64_t now = opal__now();
    if (now < out->next_due)
        return;
    out->next_due = INT64_MAX;
    for (source *from = out->sources; from < out->sources + out->count; from++) {
        if (is_due(from, now))
            take(out, from); /* the rest may have come while another line was open */
        if (is_due(from, now))
            emit(out, from, NULL, 0);
        finish_line(out, from);
        if (from->held_length > 0 && from->due < out->next_due)
            out->next_due = from->due;
    }
}

void lines_insert(merger *out, const char *text, size_t length) {
    if (out->open)
        put(out, "\n", 1);
    out->open = NULL;
    put(out, text, length);
    flush(out);
}
