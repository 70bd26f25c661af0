#include "mca/shmem/framework.h"

#include <opal/shmem_component.h>

OPAL_FRAMEWORK(shmem, OPAL_SHMEM_ABI, opal_shmem_ops, OPAL_BEST_THAT_WORKS,
               "Segments of shared memory" OPAL_NO_INSTANCES OPAL_COUNTERS(SHMEM_COUNTERS),
               SHMEM_PARAMS, .open = NULL);
