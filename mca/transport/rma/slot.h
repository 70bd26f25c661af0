/* A region's slot: what peers on its machine need in order to use it while its owner does not run.
 *
 * It lies in an unnamed segment, which a peer opens through the owner's descriptor in /proc. A
 * created region has its slot behind its own bytes. Registered regions share tables of slots, so
 * that each takes no descriptor. The owner trusts nothing that it reads here. */
#ifndef OPAL_MCA_TRANSPORT_RMA_SLOT_H
#define OPAL_MCA_TRANSPORT_RMA_SLOT_H

#include "mca/transport/core/worker.h"
#include "mca/transport/rma/key.h"

enum { OPAL_SLOT_APART = 128 /* processors fetch cache lines in pairs */, OPAL_COPIERS = 32 };

typedef struct opal__slot {
    /* The region's id, stored last; 0 once it is stale. */
    alignas(OPAL_SLOT_APART) _Atomic uint64_t region;
    unsigned char secrets[OPAL_KEY_ALL][OPAL_SECRET_SIZE]; /* by rights, less 1 */
    uint64_t size;
    /* For a registered region, where the owner has its bytes and its secrets; else 0. */
    uint64_t address, secrets_at;
    int64_t process; /* the owner's, as it sees that */

    alignas(OPAL_SLOT_APART) _Atomic uint64_t signals;
    /* How often the owner has gone to sleep. A signaller that sees this change wakes it. */
    _Atomic uint64_t sleeps;

    /* The process, above the id, of each worker that is copying to or from a registered region. */
    alignas(OPAL_SLOT_APART) _Atomic uint64_t copiers[OPAL_COPIERS];
} opal__slot;

/* Zeroed memory, aligned to a page. It is a segment if some transport links processes that could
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

/* The slots of a worker's registered regions. A zeroed one is empty. */
typedef struct opal__slots {
    struct opal__slot_table *tables;
    opal__slot_place *free;
    size_t free_count, count;
} opal__slots;

opal_status opal__slots_take(opal_worker *worker, opal__slots *slots, opal__slot_place *place);
void opal__slots_give(opal__slots *slots, opal__slot_place place);
void opal__slots_free(opal__slots *slots);

/* Maps the slot of another process's key. NULL if that cannot be done, or the key is not good. */
opal__slot *opal__slot_attach(opal_worker *worker, long process, const opal__key *key,
                              opal_segment **segment);

/* Marks a worker as copying, or returns NULL if too many are. The copier then checks `region`, and
 * the owner clears that before it checks the marks, so one of the two sees the other. */
_Atomic uint64_t *opal__slot_mark(opal__slot *slot, const opal_worker *copier);

/* The mark of a worker that is copying and whose process has not ended, or 0. */
uint64_t opal__slot_copier(opal__slot *slot);

#endif
