/* String utilities. Nothing here depends on the locale. */
#ifndef OPAL_UTIL_TEXT_H
#define OPAL_UTIL_TEXT_H

#include <opal/api.h>

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* A substring that is not NUL-terminated. Print it with "%.*s" and OPAL_SPAN(). */
typedef struct opal__span {
    const char *at;
    size_t length;
} opal__span;

#define OPAL_SPAN(span) (int)(span).length, (span).at

static inline opal__span opal__span_of(const char *text) {
    return (opal__span){text, strlen(text)};
}

static inline opal__span opal__span_after(opal__span span, size_t count) {
    return (opal__span){span.at + count, span.length - count};
}

static inline char opal__lower(char c) {
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* The length of the blank that `span` starts with, or 0. A no-break space, as pasted from a web
 * page, is a blank of two bytes. */
size_t opal__span_blank(opal__span span);
opal__span opal__span_trim(opal__span span);

/* These ignore letter case. `skip` moves past the prefix if it is there. */
bool opal__span_is(opal__span span, opal__span other);
bool opal__span_skip(opal__span *span, const char *prefix);

/* Takes the next item of a list, trimmed; empty ones are passed over. False at the end. */
bool opal__span_next(opal__span *list, char separator, opal__span *item);

/* The place of `item` in a comma list, in any letter case, or -1. */
int opal__list_index(const char *list, opal__span item);

/* Appends to the string in a buffer of `size` bytes. A truncated result ends in "...". */
void opal__append(char *text, size_t size, const char *format, ...) OPAL_PRINTF(3, 4);

/* Formats one line that is safe to show: control characters become \n, \t, \r or \xNN. The
 * arguments may point into `line`. */
enum { OPAL_LINE_MAX = 4096 };
void opal__format_line(char line[OPAL_LINE_MAX], const char *format, va_list args)
    OPAL_PRINTF(2, 0);

/* Calls opal__format_line() from a variadic function whose last named parameter is `format`. */
#define OPAL_FORMAT_LINE(line, format)          \
    do {                                        \
        va_list rest_;                          \
        va_start(rest_, format);                \
        opal__format_line(line, format, rest_); \
        va_end(rest_);                          \
    } while (0)

/* Convert bytes to and from pairs of hexadecimal digits. opal__hex_write() writes 2 * `count`
 * digits and a NUL. opal__hex_read() stores `digits.length` / 2 bytes, and returns false if
 * `digits` is anything but such pairs. */
void opal__hex_write(char *text, const void *bytes, size_t count);
bool opal__hex_read(opal__span digits, void *bytes);

/* Counts insertions, deletions, substitutions and swaps of adjacent characters, ignoring case. */
size_t opal__edit_distance(opal__span a, opal__span b);

/* Finds the candidate closest to `wanted`, for a "did you mean" hint. `best` stays NULL unless
 * `wanted` is within a few typos of a candidate, or is a truncation of it. */
typedef struct opal__nearest {
    opal__span wanted;
    const char *best;
    size_t distance; /* the edits between the two */
} opal__nearest;

void opal__nearest_offer(opal__nearest *nearest, const char *name);

#endif
