#include "mca/transport/space.h"

#include <stdalign.h>
#include <stdint.h>

enum { GRAIN = 16 };

/* Blocks tile the buffer, and no two free ones are neighbours. */
typedef struct block {
    alignas(GRAIN) opal__list in_free; /* in no list while the block is taken */
    struct block *before;
    size_t size; /* with this header */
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

void opal__space_init(opal__space *space, void *memory, size_t size) {
    size_t skipped = -(uintptr_t)memory % GRAIN;
    *space = (opal__space){.largest = 0};
    opal__list_init(&space->free);
    if (size < skipped + sizeof(block))
        return;
    block *whole = (block *)(void *)((char *)memory + skipped);
    *whole = (block){.size = (size - skipped) / GRAIN * GRAIN};
    opal__list_append(&space->free, &whole->in_free);
    space->end = (char *)whole + whole->size;
    space->largest = whole->size - sizeof(block);
}

void *opal__space_take(opal__space *space, size_t size) {
    if (size > space->largest)
        return NULL;
    size = sizeof(block) + (size + GRAIN - 1) / GRAIN * GRAIN;
    OPAL_LIST_EACH (node, &space->free) {
        block *found = OPAL_CONTAINER(node, block, in_free);
        if (found->size < size)
            continue;
        size_t left = found->size - size;
        if (left >= sizeof(block)) {
            block *rest = (block *)(void *)((char *)found + size);
            found->size = size;
            rest->before = found;
            resize(space, rest, left);
            opal__list_append(node, &rest->in_free);
        }
        opal__list_leave(node);
        return found + 1;
    }
    return NULL;
}

void opal__space_give(opal__space *space, void *memory) {
    block *freed = (block *)memory - 1, *next = after(space, freed);
    if (is_free(next)) {
        opal__list_remove(&next->in_free);
        resize(space, freed, freed->size + next->size);
    }
    if (is_free(freed->before))
        resize(space, freed->before, freed->before->size + freed->size);
    else
        opal__list_append(space->free.next, &freed->in_free); /* first, since it is in the cache */
}
