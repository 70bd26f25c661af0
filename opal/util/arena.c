#include "opal/util/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Many arenas last for one call. malloc() serves a block this small from pages that are already in
 * use; 8 KiB blocks made start-up 4% slower. */
enum { BLOCK_SIZE = 1000 };

struct opal__arena_block {
    struct opal__arena_block *next;
    alignas(max_align_t) char bytes[];
};

void *opal__arena_alloc(opal__arena *arena, size_t size) {
    size = (size + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
    if (!arena->blocks || size > arena->room) {
        size_t room = size > BLOCK_SIZE ? size : BLOCK_SIZE;
        struct opal__arena_block *block = malloc(sizeof *block + room);
        if (!block) {
            arena->exhausted = true;
            return NULL;
        }
        block->next = arena->blocks;
        arena->blocks = block;
        arena->room = room;
    }
    arena->room -= size;
    return memset(arena->blocks->bytes + arena->room, 0, size);
}

char *opal__arena_slice(opal__arena *arena, const char *text, size_t length) {
    char *copy = opal__arena_alloc(arena, length + 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

char *opal__arena_copy(opal__arena *arena, const char *text) {
    return text ? opal__arena_slice(arena, text, strlen(text)) : NULL;
}

char *opal__arena_join(opal__arena *arena, const char *const *parts) {
    size_t size = 1;
    for (const char *const *part = parts; *part; part++)
        size += strlen(*part);
    char *text = opal__arena_alloc(arena, size);
    for (char *end = text; text && *parts; end += strlen(*parts++))
        memcpy(end, *parts, strlen(*parts));
    return text;
}

char *opal__arena_printf(opal__arena *arena, const char *format, ...) {
    char brief[256];
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(brief, sizeof brief, format, args) + 1;
    va_end(args);
    if (size <= sizeof brief)
        return opal__arena_slice(arena, brief, size - 1);

    char *text = opal__arena_alloc(arena, size);
    if (text) {
        va_start(args, format);
        vsnprintf(text, size, format, args);
        va_end(args);
    }
    return text;
}

void opal__arena_free(opal__arena *arena) {
    while (arena->blocks) {
        struct opal__arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    *arena = (opal__arena){0};
}
