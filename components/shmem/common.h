/* What posix, sysv and mmap share. */
#ifndef OPAL_SHMEM_COMMON_H
#define OPAL_SHMEM_COMMON_H

#include <opal/shmem_component.h>

/* How many random names `create` tries when it loses races with other processes. */
enum { OPAL_SHMEM_TRIES = 64 };

size_t opal__shmem_page_size(void);

/* Refuses more than the machine has: reserving that would end in the out-of-memory killer. */
opal_status opal__shmem_check_memory(size_t length);

/* Implements a component's query by creating one page, writing to it and detaching. Returns
 * `refusal` if that fails. A component that is merely full drops to priority 0 and stays usable,
 * because it must still attach and reclaim segments. */
opal_status opal__shmem_try(opal_component *self, const opal_shmem_ops *ops, opal_segment_kind kind,
                            opal_status refusal, int *priority);

#endif
