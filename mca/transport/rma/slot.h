/* A region's slot: the shared metadata that lets peers on the same machine use the region without
 * help from its owner.
 *
 * A slot is in an unnamed segment, which a peer opens through the owner's file descriptor in /proc.
 * A region from opal_region_create() has its slot after its data. Registered regions share tables
 * of slots, so that they do not need a descriptor each. The owner trusts nothing that it reads
 * here. */
#ifndef OPAL_MCA_TRANSPORT_RMA_SLOT_H
#define OPAL_MCA_TRANSPORT_RMA_SLOT_H

#include "mca/transport/core/worker.h"
#include "mca/transport/rma/key.h"

enum { OPAL_SLOT_APART = 128 /* processors fetch cache lines in pairs */, OPAL_COPIERS = 32 };

typedef struct opal__slot {
    /* The region's id, stored last; 0 once it is stale. */
    alignas(OPAL_SLOT_APART) _Atomic uint64_t region;
    unsigned char secrets[OPAL_KEY_ALL][OPAL_SECRET_SIZE]; /* indexed by rights - 1 */
    uint64_t size;
    /* For a registered region, the addresses of its data and its secrets in the owner's process;
     * otherwise 0. */
    uint64_t address, secrets_at;
    int64_t process; /* the owner's pid, in its own PID namespace */

    alignas(OPAL_SLOT_APART) _Atomic uint64_t signals;
    /* How often the owner has gone to sleep. A signaller that sees this change wakes it. */
    _Atomic uint64_t sleeps;

    /* A mark for each worker that is copying to or from a registered region: its pid in the upper
     * half and its id in the lower. */
    alignas(OPAL_SLOT_APART) _Atomic uint64_t copiers[OPAL_COPIERS];
} opal__slot;

/* Zeroed, page-aligned memory. It is a shared segment if some transport links processes that could
 * map it, and otherwise private. */
typedef struct opal__memory {
    unsigned char *start;
    opal_segment *segment;
    int fd;
    void *allocation;
} opal__memory;

opal_status opal__memory_create(opal_worker *worker, size_t size, opal__memory *memory);
void opal__memory_free(opal__memory *memory);

/* A slot, and the memory that it lies in. */
typedef struct opal__slot_place {
    opal__slot *slot;
    const opal__memory *memory;
} opal__slot_place;

/* The slots of a worker's registered regions. A zeroed struct is a valid empty set. */
typedef struct opal__slots {
    struct opal__slot_table *tables;
    opal__slot_place *free;
    size_t free_count, count;
} opal__slots;

opal_status opal__slots_take(opal_worker *worker, opal__slots *slots, opal__slot_place *place);
void opal__slots_give(opal__slots *slots, opal__slot_place place);
void opal__slots_free(opal__slots *slots);

/* Maps the slot named by another process's key. Returns NULL if that fails or the key is
 * invalid. */
opal__slot *opal__slot_attach(opal_worker *worker, long process, const opal__key *key,
                              opal_segment **segment);

/* Marks a worker as copying, or returns NULL if all marks are taken. The copier checks `region`
 * after setting its mark, and the owner clears `region` before checking the marks, so at least one
 * sees the other's write. */
_Atomic uint64_t *opal__slot_mark(opal__slot *slot, const opal_worker *copier);

/* The mark of a worker that is copying and whose process has not ended, or 0. */
uint64_t opal__slot_copier(opal__slot *slot);

#endif
