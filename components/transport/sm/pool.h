/* A worker's shared chunks for large messages. Only their owner writes them; every peer maps them
 * read-only. A slot is lent to a link until the peer has consumed the record that points to it. */
#ifndef OPAL_SM_POOL_H
#define OPAL_SM_POOL_H

#include "opal/util/list.h"

#include <opal/segment.h>

#include <stdint.h>

enum { SM_CHUNK_SIZE = 8192 };

typedef struct sm_slots {
    uint16_t first, last, count;
} sm_slots;

/* The slots that one link holds, oldest first. */
typedef struct sm_loan {
    opal__list in_loans;
    sm_slots slots;
} sm_loan;

typedef struct sm_pool {
    opal_segment *segment; /* NULL until it is first needed, or if there is no room for it */
    unsigned char *start;
    uint32_t first_slot; /* its place, in bytes from the start */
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

/* The place of the first free slot. */
static inline uint32_t sm_pool_next(const sm_pool *pool) {
    return pool->first_slot + (uint32_t)pool->free.first * SM_CHUNK_SIZE;
}

/* Maps a peer's pool. */
bool opal__sm_pool_attach(opal_context *context, const opal_segment_descriptor *descriptor, int fd,
                          opal_segment **segment);

void opal__sm_loan_init(sm_loan *loan);

/* Lends the first free slot until the peer's position has reached `position`. */
void opal__sm_loan_take(sm_pool *pool, sm_loan *loan, uint64_t position);

/* Gives back the slots that a peer at `position` is done with, or all. */
void opal__sm_loan_repay(sm_pool *pool, sm_loan *loan, uint64_t position);

/* The same, and makes those slots the next to be lent. */
void opal__sm_loan_recycle(sm_pool *pool, sm_loan *loan, uint64_t position);

static inline void sm_loan_end(sm_pool *pool, sm_loan *loan) {
    opal__sm_loan_repay(pool, loan, UINT64_MAX);
}

/* ---- copy.c ---- */

/* opal__copy_wide() for a part of a target that is too large to stay in the caches. */
void opal__sm_copy_huge(void *to, const void *from, size_t length);

/* Brings the lines that a later opal__copy_wide() will write to this core, where that helps. */
void opal__sm_copy_prepare(const void *to, size_t length);

/* The best offset in a page for a buffer that lies between two calls of opal__copy_wide(). */
size_t opal__sm_copy_stagger(void);

#endif
