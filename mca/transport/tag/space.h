/* The allocator of the buffer for buffered sends. Freed neighbours merge, and free blocks are
 * listed by the power of two below their size. It fails only if no block is large enough. */
#ifndef OPAL_MCA_TRANSPORT_TAG_SPACE_H
#define OPAL_MCA_TRANSPORT_TAG_SPACE_H

#include "opal/util/list.h"

/* The most that a block uses beyond the requested size, including the loss at the buffer's
 * unaligned ends. */
enum { OPAL_SPACE_OVERHEAD = 96, OPAL_SPACE_CLASSES = 8 * sizeof(size_t) };

typedef struct opal__space {
    opal__list free[OPAL_SPACE_CLASSES];
    size_t refused; /* no free block has this size or more */
    char *end;
    size_t largest; /* the largest allocation that can ever succeed */
} opal__space;

void opal__space_init(opal__space *space, void *memory, size_t size);

/* Memory aligned for any type, or NULL. */
void *opal__space_take(opal__space *space, size_t size);
void opal__space_give(opal__space *space, void *memory);

#endif
