/* What posix, sysv and mmap share. */
#ifndef OPAL_SHMEM_COMMON_H
#define OPAL_SHMEM_COMMON_H

#include <opal/shmem_component.h>

/* How often `create` draws a new random name when it loses one to another process. */
enum { OPAL_SHMEM_TRIES = 64 };

size_t opal__shmem_page_size(void);

/* Refuses more than the machine has: reserving that would end in the out-of-memory killer. */
opal_status opal__shmem_check_memory(size_t length);

/* A query: creates one page, writes to it and detaches. A failure is `refusal`. A component that is
 * merely full falls to priority 0 and stays usable, since it must still attach and reclaim. */
opal_status opal__shmem_try(opal_component *self, const opal_shmem_ops *ops, opal_segment_kind kind,
                            opal_status refusal, int *priority);

#endif
