/*
 * One writer for the three styles of a tool's output.
 *
 * A listing writes everything twice, as fields for --parsable and --json and as lines for people.
 * The writer drops the form that the chosen style does not use.
 *
 *     info_open_list(out, "device");        --parsable              --json
 *     info_open(out, NULL);                 device:0:name:GPU       {"device": [{"name": "GPU"}]}
 *     info_text(out, "name", "GPU");
 *     info_close(out);
 *     info_close(out);
 *     info_row(out, 2, "Name", "%s", "GPU");
 *
 * No call here fails: info_writer_finish() reports what went wrong meanwhile. Control characters in
 * any text are escaped.
 */
#ifndef OPAL_TOOLS_COMMON_WRITER_H
#define OPAL_TOOLS_COMMON_WRITER_H

#include <opal.h>

#include <stdbool.h>
#include <stdint.h>

typedef enum info_style { INFO_PLAIN, INFO_PARSABLE, INFO_JSON } info_style;

typedef struct info_writer info_writer;

/* `terminal_width` is 0 if standard output is no terminal. */
opal_status info_writer_create(info_style style, int terminal_width, info_writer **out);
/* Writes what is left and frees the writer. */
opal_status info_writer_finish(info_writer *out);

/* ---- Fields ---- */

/* Opens a group of fields, or a list. Inside a list, every `key` is NULL and stands for the next
 * index. A group that is opened again is added to. */
void info_open(info_writer *out, const char *key);
void info_open_list(info_writer *out, const char *key);
void info_close(info_writer *out);

/* A NULL text leaves the field out. info_value() is for a path or a parameter's value, which
 * --parsable quotes if it holds a colon. */
void info_text(info_writer *out, const char *key, const char *text);
void info_value(info_writer *out, const char *key, const char *text);
void info_number(info_writer *out, const char *key, int64_t number);
void info_real(info_writer *out, const char *key, double number);
void info_bool(info_writer *out, const char *key, bool truth);

/* ---- Lines ---- */

/* Starts a section: an empty line, unless nothing was written yet, and the title. */
void info_heading(info_writer *out, const char *format, ...) OPAL_PRINTF(2, 3);

/* Text that wraps at the terminal's width, with each line indented. */
void info_line(info_writer *out, int indent, const char *format, ...) OPAL_PRINTF(3, 4);

/* `first` and the text, whose further lines start with `rest`: for trees and comments. */
void info_hanging(info_writer *out, const char *first, const char *rest, const char *format, ...)
    OPAL_PRINTF(4, 5);

/* One line, however long. */
void info_unwrapped(info_writer *out, const char *format, ...) OPAL_PRINTF(2, 3);

/* An indented label, and text that wraps in a column shared by all rows. */
void info_row(info_writer *out, int indent, const char *label, const char *format, ...)
    OPAL_PRINTF(4, 5);

/* A size for people, such as "512 B" or "1.5 GiB": info_size(bytes).text. */
typedef struct info_size_text {
    char text[16];
} info_size_text;
info_size_text info_size(uint64_t bytes);

#endif
