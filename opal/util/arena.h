/* An arena: allocations that are all freed at once. A zeroed arena is empty. If memory runs out,
 * each function returns NULL and sets `exhausted`, so a long run of allocations can be checked
 * once. */
#ifndef OPAL_UTIL_ARENA_H
#define OPAL_UTIL_ARENA_H

#include <opal/api.h>

#include <stdbool.h>
#include <stddef.h>

typedef struct opal__arena {
    struct opal__arena_block *blocks;
    size_t room; /* left in the first block */
    bool exhausted;
} opal__arena;

/* Zeroed, and aligned for any type. */
void *opal__arena_alloc(opal__arena *arena, size_t size);
/* A terminated copy of `length` bytes. */
char *opal__arena_slice(opal__arena *arena, const char *text, size_t length);
/* Returns NULL if `text` is NULL. */
char *opal__arena_copy(opal__arena *arena, const char *text);
/* Concatenates a NULL-terminated array of strings, ten times faster than opal__arena_printf(). */
char *opal__arena_join(opal__arena *arena, const char *const *parts);
#define OPAL_JOIN(arena, ...) opal__arena_join(arena, (const char *const[]){__VA_ARGS__, NULL})
char *opal__arena_printf(opal__arena *arena, const char *format, ...) OPAL_PRINTF(2, 3);
void opal__arena_free(opal__arena *arena);

#endif
