#include "mca/base/intern.h"

#include "opal/util/hash.h"

#include <inttypes.h>
#include <stdio.h>

static void *add(opal_context *context, const char *key, void *value) {
    void **place = key && value ? opal__table_place(&context->interned, key) : NULL;
    context->arena.exhausted |= !place;
    return place ? *place = value : NULL;
}

const char *opal__intern(opal_context *context, const char *text) {
    const char *known = text ? opal__table_get(&context->interned, text) : NULL;
    if (known || !text)
        return known;
    char *copy = opal__arena_copy(&context->arena, text);
    return add(context, copy, copy);
}

const char *opal__intern_line(opal_context *context, const char *format, ...) {
    char line[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(line, format);
    const char *kept = opal__intern(context, line);
    return kept ? kept : "out of memory";
}

/* The table's key is the size and the hash. It starts with a space, which no interned string
 * does. */
const void *opal__intern_bytes(opal_context *context, const void *bytes, size_t size) {
    char key[48];
    snprintf(key, sizeof key, " %zu %" PRIx64, size, opal__hash64(bytes, size));
    const void *known = opal__table_get(&context->interned, key);
    if (known && memcmp(known, bytes, size) == 0)
        return known;
    return add(context, opal__arena_copy(&context->arena, key),
               opal__arena_slice(&context->arena, bytes, size));
}
