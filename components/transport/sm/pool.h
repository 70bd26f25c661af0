/* The pool: a worker's shared memory slots, for data that is too long to suit a ring. Only the
 * owner writes the slots, and every peer maps them read-only. A slot is lent to a link until the
 * peer has consumed the record that points to it. */
#ifndef OPAL_SM_POOL_H
#define OPAL_SM_POOL_H

#include "opal/util/fast.h"
#include "opal/util/list.h"

#include <opal/segment.h>

/* A slot holds one chunk of a large message, or several eager messages. It has spare cache lines,
 * so that data can have the same offset within a line as its source. Otherwise `rep movsb` is up to
 * three times slower on a Zen 3. An odd number of spare lines spreads the slots over the offsets in
 * a page, which takes 15% off exchange_256k. */
enum { SM_CHUNK_SIZE = 16384, SM_SLOT_SIZE = SM_CHUNK_SIZE + 5 * OPAL_CACHE_LINE };

/* A byte range in a pool. */
typedef struct sm_place {
    uint32_t start, length;
} sm_place;

typedef struct sm_slots {
    uint16_t first, last, count;
} sm_slots;

/* The slots that one link holds, oldest first. */
typedef struct sm_loan {
    opal__list in_loans;
    sm_slots slots;
    uint32_t filled; /* how much of the last slot is in use, rounded up to whole cache lines */
} sm_loan;

typedef struct sm_pool {
    opal_segment *segment; /* NULL until it is first needed, or if there is no room for it */
    unsigned char *start;
    int fd;
    bool tried;
    int64_t last_offer; /* when a message that may use it was last offered */
    uint16_t count;
    sm_slots free;
    opal__list loans;
    struct sm_slot *slots;
} sm_pool;

void opal__sm_pool_init(sm_pool *pool);
void opal__sm_pool_close(sm_pool *pool);

/* Creates the segment on first use, smaller than `size` if shared memory is short. Returns false if
 * there is no pool. */
bool opal__sm_pool_open(sm_pool *pool, opal_context *context, size_t size);

/* Maps a peer's pool. */
bool opal__sm_pool_attach(opal_context *context, const opal_segment_descriptor *descriptor, int fd,
                          opal_segment **segment);

void opal__sm_loan_init(sm_loan *loan);

/* Chooses where to copy at most one chunk from `source`: after the loan's last bytes if there is
 * room, or else in the first free slot. A free slot must exist. */
sm_place opal__sm_loan_place(const sm_pool *pool, const sm_loan *loan, uintptr_t source,
                             size_t length);

/* Lends `place` until the peer has consumed the ring up to `position`. `eager` means that it holds
 * a whole message, whose send is already complete. */
void opal__sm_loan_take(sm_pool *pool, sm_loan *loan, sm_place place, uint64_t position,
                        bool eager);

/* Frees the slots that the peer has finished with, given that it has consumed the ring up to
 * `position`. */
void opal__sm_loan_repay(sm_pool *pool, sm_loan *loan, uint64_t position);

/* Like opal__sm_loan_repay(), but the freed slots are the next to be lent. */
void opal__sm_loan_recycle(sm_pool *pool, sm_loan *loan, uint64_t position);

/* Frees all the loan's slots. But if the peer may still be reading (`reads_on`), slots with eager
 * messages are never lent again. */
void opal__sm_loan_end(sm_pool *pool, sm_loan *loan, bool reads_on);

#endif
