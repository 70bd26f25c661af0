#include "tools/common/writer.h"

#include "opal/util/list.h"
#include "tools/common/fields.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH_DEFAULT = 80, WIDTH_LEAST = 30, ROW_COLUMN = 20, INDENT_MOST = 64 };

struct info_writer {
    info_style style;
    size_t width;
    bool started;   /* a line was written */
    bool exhausted; /* memory ran out, and nothing more is written */
    int depth;
    info_group groups[INFO_DEPTH_MAX]; /* the first is the document */
};

static size_t choose_width(int terminal_width) {
    const char *columns = getenv("COLUMNS");
    long width = columns ? strtol(columns, NULL, 10) : 0;
    if (width <= 0)
        width = terminal_width;
    if (width <= 0)
        return WIDTH_DEFAULT;
    return width < WIDTH_LEAST ? WIDTH_LEAST : (size_t)width;
}

opal_status info_writer_create(info_style style, int terminal_width, info_writer **out) {
    info_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return OPAL_FAIL_MEMORY();
    writer->style = style;
    writer->width = choose_width(terminal_width);
    opal_status status = style == INFO_JSON ? info_json_create(writer->groups) : OPAL_OK;
    if (status == OPAL_OK)
        *out = writer;
    else
        free(writer);
    return status;
}

opal_status info_writer_finish(info_writer *out) {
    assert(out->depth == 0);
    bool whole = (out->style != INFO_JSON || info_json_finish(out->groups)) && !out->exhausted;
    free(out);
    if (fflush(stdout) != 0 || ferror(stdout))
        return OPAL_FAIL_ERRNO("cannot write the output");
    return whole ? OPAL_OK : OPAL_FAIL_MEMORY();
}

/* A copy with its control characters escaped, or NULL. */
static char *escaped(const char *text) {
    static const char controls[] = "\n\t\r", letters[] = "ntr";
    char *copy = calloc(strlen(text) + 1, 4), *to = copy;
    if (!copy)
        return NULL;
    for (; *text; text++) {
        unsigned char c = (unsigned char)*text;
        const char *named = c < ' ' ? strchr(controls, c) : NULL;
        if (named)
            to += snprintf(to, sizeof "\\n", "\\%c", letters[named - controls]);
        else if (c < ' ' || c == 0x7f)
            to += snprintf(to, sizeof "\\xNN", "\\x%02x", c);
        else
            *to++ = *text;
    }
    return copy;
}

/* ---- Fields ---- */

/* The keys that lead to the group's next member, each followed by a colon; or NULL. */
static char *prefix_of(info_group *group, const char *key) {
    const char *start = group->prefix ? group->prefix : "";
    char *prefix = NULL;
    int length = group->is_list ? asprintf(&prefix, "%s%u:", start, group->items++)
                                : asprintf(&prefix, "%s%s:", start, key);
    return length < 0 ? NULL : prefix;
}

static void open_group(info_writer *out, const char *key, bool is_list) {
    assert(out->depth + 1 < INFO_DEPTH_MAX);
    info_group *parent = &out->groups[out->depth++], *child = parent + 1;
    *child = (info_group){.is_list = is_list};
    if (out->exhausted || out->style == INFO_PLAIN)
        return;
    if (out->style == INFO_JSON) {
        out->exhausted = !info_json_open(parent, key, child);
    } else {
        child->prefix = prefix_of(parent, key);
        out->exhausted = !child->prefix;
    }
}

void info_open(info_writer *out, const char *key) {
    open_group(out, key, false);
}

void info_open_list(info_writer *out, const char *key) {
    open_group(out, key, true);
}

void info_close(info_writer *out) {
    assert(out->depth > 0);
    free(out->groups[out->depth--].prefix);
}

typedef enum field_kind { TEXT, VALUE, LITERAL } field_kind;

static void put(info_writer *out, const char *key, const char *text, field_kind kind) {
    info_group *group = &out->groups[out->depth];
    if (!text || out->exhausted || out->style == INFO_PLAIN)
        return;
    if (out->style == INFO_JSON) {
        out->exhausted = !info_json_put(group, key, text, kind == LITERAL);
        return;
    }
    const char *quote = kind == VALUE && strchr(text, ':') ? "\"" : "";
    char *prefix = prefix_of(group, key), *safe = escaped(text);
    if (prefix && safe)
        printf("%s%s%s%s\n", prefix, quote, safe, quote);
    else
        out->exhausted = true;
    free(prefix);
    free(safe);
}

void info_text(info_writer *out, const char *key, const char *text) {
    put(out, key, text, TEXT);
}

void info_value(info_writer *out, const char *key, const char *text) {
    put(out, key, text, VALUE);
}

void info_number(info_writer *out, const char *key, int64_t number) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, number);
    put(out, key, text, LITERAL);
}

void info_real(info_writer *out, const char *key, double number) {
    char text[32];
    snprintf(text, sizeof text, "%.15g", number);
    put(out, key, text, isfinite(number) ? LITERAL : TEXT);
}

void info_bool(info_writer *out, const char *key, bool truth) {
    put(out, key, truth ? "true" : "false", LITERAL);
}

/* ---- Lines ---- */

/* One column for each character of UTF-8. */
static size_t columns_of(const char *text, size_t length) {
    size_t columns = 0;
    for (size_t i = 0; i < length; i++)
        columns += ((unsigned char)text[i] & 0xc0) != 0x80;
    return columns;
}

/*
 * The length in bytes of the words that fit in `room` columns; the first word always counts. So
 * that a path can be copied, a word is broken only after a comma, and only if no line could hold
 * it.
 */
static size_t fitting(const char *text, size_t room) {
    size_t length = 0, columns = 0;
    while (text[length]) {
        size_t word = strspn(text + length, " ");
        word += strcspn(text + length + word, " ");
        columns += columns_of(text + length, word);
        if (length && columns > room)
            break;
        length += word;
        for (size_t cut = room; columns > room && cut > 0; cut--)
            if (text[cut - 1] == ',')
                return cut;
    }
    return length;
}

OPAL_PRINTF(4, 0)
static void wrap(info_writer *out, const char *first, const char *rest, const char *format,
                 va_list args) {
    if (out->exhausted || out->style != INFO_PLAIN)
        return;
    char *raw = NULL;
    if (vasprintf(&raw, format, args) < 0)
        raw = NULL;
    char *safe = raw ? escaped(raw) : NULL, *safe_first = escaped(first);
    out->exhausted = !safe || !safe_first;
    out->started = true;
    const char *text = safe, *margin = safe_first;
    for (bool more = !out->exhausted; more; more = *text, margin = rest) {
        size_t margin_length = strlen(margin), used = columns_of(margin, margin_length);
        size_t length = fitting(text, used < out->width ? out->width - used : 0);
        while (length == 0 && margin_length && margin[margin_length - 1] == ' ')
            margin_length--;
        printf("%.*s%.*s\n", (int)margin_length, margin, (int)length, text);
        text += length + strspn(text + length, " ");
    }
    free(raw);
    free(safe);
    free(safe_first);
}

static const char *blanks(int count) {
    static const char all[INDENT_MOST + 1] = "                                "
                                             "                                ";
    return all + (count < INDENT_MOST ? INDENT_MOST - count : 0);
}

void info_heading(info_writer *out, const char *format, ...) {
    if (out->started)
        putchar('\n');
    va_list args;
    va_start(args, format);
    wrap(out, "", blanks(4), format, args);
    va_end(args);
}

void info_line(info_writer *out, int indent, const char *format, ...) {
    va_list args;
    va_start(args, format);
    wrap(out, blanks(indent), blanks(indent), format, args);
    va_end(args);
}

void info_hanging(info_writer *out, const char *first, const char *rest, const char *format, ...) {
    va_list args;
    va_start(args, format);
    wrap(out, first, rest, format, args);
    va_end(args);
}

void info_unwrapped(info_writer *out, const char *format, ...) {
    size_t width = out->width;
    out->width = SIZE_MAX;
    va_list args;
    va_start(args, format);
    wrap(out, "", "", format, args);
    va_end(args);
    out->width = width;
}

void info_row(info_writer *out, int indent, const char *label, const char *format, ...) {
    int column = indent + 8 > ROW_COLUMN ? indent + 8 : ROW_COLUMN;
    int gap = column - indent - (int)columns_of(label, strlen(label));
    char first[5 * INDENT_MOST];
    if (gap >= 2 && column <= INDENT_MOST && 2 * (size_t)column <= out->width) {
        snprintf(first, sizeof first, "%s%s%s", blanks(indent), label, blanks(gap));
    } else {
        /* A long label, or any on a narrow terminal, has a line to itself. */
        if (*label)
            info_line(out, indent, "%s", label);
        if (2 * (size_t)column > out->width)
            column = indent + 2;
        snprintf(first, sizeof first, "%s", blanks(column));
    }
    va_list args;
    va_start(args, format);
    wrap(out, first, blanks(column), format, args);
    va_end(args);
}

info_size_text info_size(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < OPAL_COUNT(units); unit++)
        amount /= 1024;
    info_size_text size;
    bool whole = amount >= 100 || amount == (double)(int)amount;
    snprintf(size.text, sizeof size.text, whole ? "%.0f %s" : "%.1f %s", amount, units[unit]);
    return size;
}
