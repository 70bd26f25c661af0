/* A worker's shared slots for what is too long to suit a ring. Only their owner writes them; every
 * peer maps them read-only. A slot is lent to a link until the peer has consumed the record that
 * points to it. */
#ifndef OPAL_SM_POOL_H
#define OPAL_SM_POOL_H

#include "opal/util/fast.h"
#include "opal/util/list.h"

#include <opal/segment.h>

/* A slot takes a chunk or several eager messages. It has lines to spare, so that each can lie as
 * far into a line as its source: `rep movsb` is otherwise up to three times slower on a Zen 3. An
 * odd number of them spreads the slots over the offsets in a page, which takes 15% off
 * exchange_256k. */
enum { SM_CHUNK_SIZE = 16384, SM_SLOT_SIZE = SM_CHUNK_SIZE + 5 * OPAL_CACHE_LINE };

/* Bytes in a pool. */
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

/* Makes the segment the first time, as near to `size` as there is room. False if there is none. */
bool opal__sm_pool_open(sm_pool *pool, opal_context *context, size_t size);

/* Maps a peer's pool. */
bool opal__sm_pool_attach(opal_context *context, const opal_segment_descriptor *descriptor, int fd,
                          opal_segment **segment);

void opal__sm_loan_init(sm_loan *loan);

/* Where to copy at most a chunk from that address: behind the loan's last bytes, or else into the
 * first free slot. There must be one. */
sm_place opal__sm_loan_place(const sm_pool *pool, const sm_loan *loan, uintptr_t source,
                             size_t length);

/* Lends that place until the peer's position has reached `position`. An `eager` one holds a whole
 * message, whose send is complete. */
void opal__sm_loan_take(sm_pool *pool, sm_loan *loan, sm_place place, uint64_t position,
                        bool eager);

/* Gives back the slots that a peer at `position` is done with. */
void opal__sm_loan_repay(sm_pool *pool, sm_loan *loan, uint64_t position);

/* The same, and makes those slots the next to be lent. */
void opal__sm_loan_recycle(sm_pool *pool, sm_loan *loan, uint64_t position);

/* Gives back all. But if the peer `reads_on`, the eager ones are never lent again. */
void opal__sm_loan_end(sm_pool *pool, sm_loan *loan, bool reads_on);

#endif
