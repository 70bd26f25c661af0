/* The allocator of the buffer for buffered sends: first fit, and freed neighbours merge. */
#ifndef OPAL_MCA_TRANSPORT_SPACE_H
#define OPAL_MCA_TRANSPORT_SPACE_H

#include "opal/util/list.h"

/* A block takes at most this much beyond what was asked for; the loss at the buffer's unaligned
 * ends is counted in too. */
enum { OPAL_SPACE_OVERHEAD = 96 };

typedef struct opal__space {
    opal__list free;
    char *end;
    size_t largest; /* the most that can ever be taken at once */
} opal__space;

void opal__space_init(opal__space *space, void *memory, size_t size);

/* Memory aligned for any type, or NULL. */
void *opal__space_take(opal__space *space, size_t size);
void opal__space_give(opal__space *space, void *memory);

#endif
