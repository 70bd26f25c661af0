/* All that sm does differently from one processor to another. */
#ifndef OPAL_SM_TUNING_H
#define OPAL_SM_TUNING_H

#include "opal/util/fast.h"

#define SM_TUNINGS "auto,generic,intel,zen,zen3"

typedef struct sm_tuning {
    opal__copy_way copy; /* into a pool, and of chunks out of one */
    opal__copy_way huge; /* out of one, when the buffers overflow the caches */
    size_t pull_least; /* the shortest message that a receiver which is sending too reads itself */
} sm_tuning;

/* `setting` is an index into SM_TUNINGS. */
const sm_tuning *opal__sm_tuning(int setting);

#endif
