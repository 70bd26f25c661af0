#include "mca/transport/tag/space.h"

#include <stdalign.h>
#include <stdint.h>

enum { GRAIN = 16 };

/* Blocks tile the buffer, and no two free ones are neighbours. */
typedef struct block {
    alignas(GRAIN) opal__list in_free; /* in no list while the block is taken */
    struct block *before;
    size_t size; /* including this header */
} block;

_Static_assert(sizeof(block) + (size_t)3 * GRAIN <= OPAL_SPACE_OVERHEAD, "the promise in space.h");

static block *after(const opal__space *space, block *of) {
    char *next = (char *)of + of->size;
    return next == space->end ? NULL : (block *)(void *)next;
}

static bool is_free(const block *candidate) {
    return candidate && !opal__list_empty(&candidate->in_free);
}

static void resize(const opal__space *space, block *of, size_t size) {
    of->size = size;
    if (after(space, of))
        after(space, of)->before = of;
}

static size_t class_of(size_t size) {
    return (size_t)(63 - __builtin_clzll(size));
}

/* Adds the block at the front of its list, since it is likely to be in the cache. */
static void list_free(opal__space *space, block *freed) {
    opal__list_append(space->free[class_of(freed->size)].next, &freed->in_free);
    if (freed->size >= space->refused)
        space->refused = SIZE_MAX;
}

void opal__space_init(opal__space *space, void *memory, size_t size) {
    size_t skipped = -(uintptr_t)memory % GRAIN;
    *space = (opal__space){.refused = SIZE_MAX};
    for (size_t i = 0; i < OPAL_SPACE_CLASSES; i++)
        opal__list_init(&space->free[i]);
    if (size < skipped + sizeof(block))
        return;
    block *whole = (block *)(void *)((char *)memory + skipped);
    *whole = (block){.size = (size - skipped) / GRAIN * GRAIN};
    list_free(space, whole);
    space->end = (char *)whole + whole->size;
    space->largest = whole->size - sizeof(block);
}

/* Any block of a higher size class is large enough. The request's own class is searched only as a
 * last resort, and not again for a size that has already failed. */
static block *find(opal__space *space, size_t size) {
    opal__list *own = &space->free[class_of(size)];
    for (opal__list *list = own; list < space->free + OPAL_SPACE_CLASSES; list++)
        if (!opal__list_empty(list) && OPAL_CONTAINER(list->next, block, in_free)->size >= size)
            return OPAL_CONTAINER(list->next, block, in_free);
    OPAL_LIST_EACH (node, own) {
        if (OPAL_CONTAINER(node, block, in_free)->size < size)
            continue;
        opal__list_remove(own); /* the next search starts after the blocks that were too small */
        opal__list_append(node, own);
        return OPAL_CONTAINER(node, block, in_free);
    }
    space->refused = size;
    return NULL;
}

void *opal__space_take(opal__space *space, size_t size) {
    if (size > space->largest)
        return NULL;
    size = sizeof(block) + (size + GRAIN - 1) / GRAIN * GRAIN;
    block *found = size < space->refused ? find(space, size) : NULL;
    if (!found)
        return NULL;
    opal__list_leave(&found->in_free);
    size_t left = found->size - size;
    if (left >= sizeof(block)) {
        block *rest = (block *)(void *)((char *)found + size);
        found->size = size;
        rest->before = found;
        resize(space, rest, left);
        list_free(space, rest);
    }
    return found + 1;
}

void opal__space_give(opal__space *space, void *memory) {
    block *freed = (block *)memory - 1, *next = after(space, freed);
    if (is_free(next)) {
        opal__list_remove(&next->in_free);
        resize(space, freed, freed->size + next->size);
    }
    if (is_free(freed->before)) {
        opal__list_remove(&freed->before->in_free);
        resize(space, freed->before, freed->before->size + freed->size);
        freed = freed->before;
    }
    list_free(space, freed);
}
