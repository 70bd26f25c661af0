#include "opal/util/text.h"

#include <stdio.h>
#include <stdlib.h>

size_t opal__span_blank(opal__span span) {
    if (span.length >= 1 && (*span.at == ' ' || (*span.at >= '\t' && *span.at <= '\r')))
        return 1;
    return span.length >= 2 && memcmp(span.at, "\xc2\xa0", 2) == 0 ? 2 : 0;
}

opal__span opal__span_trim(opal__span span) {
    /* Fast path: most strings start and end with a visible ASCII character, which is never part of
     * a blank. */
    if (span.length && (signed char)*span.at > ' ' && (signed char)span.at[span.length - 1] > ' ')
        return span;
    for (size_t blank; (blank = opal__span_blank(span));)
        span = opal__span_after(span, blank);
    for (;;) {
        if (span.length >= 1 && opal__span_blank(opal__span_after(span, span.length - 1)))
            span.length -= 1;
        else if (span.length >= 2 && opal__span_blank(opal__span_after(span, span.length - 2)) == 2)
            span.length -= 2;
        else
            return span;
    }
}

bool opal__span_is(opal__span span, opal__span other) {
    if (span.length != other.length)
        return false;
    for (size_t i = 0; i < span.length; i++)
        if (opal__lower(span.at[i]) != opal__lower(other.at[i]))
            return false;
    return true;
}

bool opal__span_skip(opal__span *span, const char *prefix) {
    opal__span wanted = opal__span_of(prefix);
    if (span->length < wanted.length ||
        !opal__span_is((opal__span){span->at, wanted.length}, wanted))
        return false;
    *span = opal__span_after(*span, wanted.length);
    return true;
}

bool opal__span_next(opal__span *list, char separator, opal__span *item) {
    while (list->length) {
        const char *end = memchr(list->at, separator, list->length);
        size_t length = end ? (size_t)(end - list->at) : list->length;
        *item = opal__span_trim((opal__span){list->at, length});
        *list = opal__span_after(*list, length + (end != NULL));
        if (item->length)
            return true;
    }
    return false;
}

int opal__list_index(const char *list, opal__span item) {
    opal__span rest = opal__span_of(list), candidate;
    for (int i = 0; opal__span_next(&rest, ',', &candidate); i++)
        if (opal__span_is(candidate, item))
            return i;
    return -1;
}

void opal__append(char *text, size_t size, const char *format, ...) {
    size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    int added = vsnprintf(text + used, size - used, format, args);
    va_end(args);
    if ((size_t)added >= size - used && size >= sizeof "...")
        memcpy(text + size - sizeof "...", "...", sizeof "...");
}

void opal__format_line(char line[OPAL_LINE_MAX], const char *format, va_list args) {
    static const char controls[] = "\n\t\r", letters[] = "ntr";
    char raw[OPAL_LINE_MAX];
    vsnprintf(raw, sizeof raw, format, args);

    const char *from = raw;
    char *to = line;
    for (; *from && to < line + OPAL_LINE_MAX - sizeof "\\xNN..."; from++) {
        unsigned char c = (unsigned char)*from;
        const char *named = strchr(controls, c);
        if (named)
            to += snprintf(to, sizeof "\\n", "\\%c", letters[named - controls]);
        else if (c < ' ' || c == 0x7f)
            to += snprintf(to, sizeof "\\xNN", "\\x%02x", c);
        else
            *to++ = *from;
    }
    snprintf(to, sizeof "...", "%s", *from ? "..." : "");
}

/* Only the first LONGEST characters count. */
size_t opal__edit_distance(opal__span a, opal__span b) {
    enum { LONGEST = 96 };
    size_t rows = a.length < LONGEST ? a.length : LONGEST;
    size_t columns = b.length < LONGEST ? b.length : LONGEST;
    size_t cost[3][LONGEST + 1] = {{0}}; /* the last three rows */
    for (size_t i = 0; i <= rows; i++) {
        size_t *row = cost[i % 3];
        const size_t *above = cost[(i + 2) % 3], *two_above = cost[(i + 1) % 3];
        for (size_t j = 0; j <= columns; j++) {
            row[j] = i + j;
            if (i == 0 || j == 0)
                continue;
            row[j] = above[j - 1] + (opal__lower(a.at[i - 1]) != opal__lower(b.at[j - 1]));
            if (above[j] + 1 < row[j])
                row[j] = above[j] + 1;
            if (row[j - 1] + 1 < row[j])
                row[j] = row[j - 1] + 1;
            if (i > 1 && j > 1 && opal__lower(a.at[i - 1]) == opal__lower(b.at[j - 2]) &&
                opal__lower(a.at[i - 2]) == opal__lower(b.at[j - 1]) &&
                two_above[j - 2] + 1 < row[j])
                row[j] = two_above[j - 2] + 1;
        }
    }
    return cost[rows % 3][columns];
}

void opal__nearest_offer(opal__nearest *nearest, const char *name) {
    opal__span wanted = nearest->wanted, offered = opal__span_of(name);
    size_t distance = opal__edit_distance(wanted, offered);
    size_t slips = wanted.length < 5 ? 1 : wanted.length < 18 ? 2 : 3;
    bool cut_short = wanted.length >= 3 && 2 * wanted.length >= offered.length &&
                     wanted.length < offered.length &&
                     opal__span_is(wanted, (opal__span){name, wanted.length});
    if ((distance <= slips || cut_short) && (!nearest->best || distance < nearest->distance)) {
        nearest->best = name;
        nearest->distance = distance;
    }
}

void opal__hex_write(char *text, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        snprintf(text + 2 * i, sizeof "ff", "%02x", ((const unsigned char *)bytes)[i]);
}

bool opal__hex_read(opal__span digits, void *bytes) {
    for (size_t i = 0; i + 1 < digits.length; i += 2) {
        const char pair[] = {digits.at[i], digits.at[i + 1], '\0'};
        if (strspn(pair, "0123456789abcdefABCDEF") != 2)
            return false;
        ((unsigned char *)bytes)[i / 2] = (unsigned char)strtoul(pair, NULL, 16);
    }
    return digits.length % 2 == 0;
}
