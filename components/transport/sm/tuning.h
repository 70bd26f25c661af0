/* All that sm does differently from one processor to another. */
#ifndef OPAL_SM_TUNING_H
#define OPAL_SM_TUNING_H

#include "opal/util/fast.h"

#define SM_TUNINGS "auto,generic,intel,zen,zen3"

typedef struct sm_tuning {
    opal__copy_way copy; /* for copies into a pool, and of chunks out of one */
    opal__copy_way huge; /* for copies out of a pool when the buffers overflow the caches */
    size_t pull_least; /* the shortest message that is pulled by a receiver that is also sending */
} sm_tuning;

/* `setting` is an index into SM_TUNINGS. */
const sm_tuning *opal__sm_tuning(int setting);

#endif
