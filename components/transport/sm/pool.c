#include "components/transport/sm/pool.h"

#include "opal/util/linux.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE_LEAST = 64 * 1024 };

struct sm_slot {
    uint64_t position;
    uint16_t next;
    bool eager;
};

static void put(const sm_pool *pool, sm_slots *queue, uint16_t slot) {
    *(queue->count++ ? &pool->slots[queue->last].next : &queue->first) = slot;
    queue->last = slot;
}

static uint16_t take(const sm_pool *pool, sm_slots *queue) {
    uint16_t slot = queue->first;
    queue->first = pool->slots[slot].next;
    queue->count--;
    return slot;
}

void opal__sm_pool_init(sm_pool *pool) {
    *pool = (sm_pool){.fd = -1};
    opal__list_init(&pool->loans);
}

/* Prefaults the pool. One system call costs less than a page fault on the first use of each
 * page. */
static void map_in(const opal_segment *segment, int advice) {
    madvise(opal_segment_address(segment), opal_segment_size(segment), advice);
}

bool opal__sm_pool_attach(opal_context *context, const opal_segment_descriptor *descriptor, int fd,
                          opal_segment **segment) {
    if (opal_segment_attach_unnamed(context, descriptor, fd, OPAL_SEGMENT_READ_ONLY, segment))
        return false;
    map_in(*segment, OPAL__MADV_POPULATE_READ);
    return true;
}

bool opal__sm_pool_open(sm_pool *pool, opal_context *context, size_t size) {
    if (pool->tried)
        return pool->segment != NULL;
    pool->tried = true;
    if (!(pool->slots = calloc(size / SM_SLOT_SIZE, sizeof *pool->slots)))
        return false;
    while (opal_segment_create_unnamed(context, size, &pool->segment, &pool->fd))
        if ((size /= 4) < SIZE_LEAST)
            return false;
    pool->start = opal_segment_address(pool->segment);
    map_in(pool->segment, OPAL__MADV_POPULATE_WRITE);
    pool->count = (uint16_t)(size / SM_SLOT_SIZE);
    for (uint16_t slot = 0; slot < pool->count; slot++)
        put(pool, &pool->free, slot);
    return true;
}

void opal__sm_pool_close(sm_pool *pool) {
    if (pool->segment && pool->fd >= 0)
        close(pool->fd);
    opal_segment_detach(pool->segment);
    free(pool->slots);
}

void opal__sm_loan_init(sm_loan *loan) {
    *loan = (sm_loan){.slots = {0}};
    opal__list_init(&loan->in_loans);
}

sm_place opal__sm_loan_place(const sm_pool *pool, const sm_loan *loan, uintptr_t source,
                             size_t length) {
    uint32_t start = source % OPAL_CACHE_LINE;
    if (loan->slots.count && loan->filled + start + length <= SM_SLOT_SIZE)
        start += loan->slots.last * (uint32_t)SM_SLOT_SIZE + loan->filled;
    else
        start += pool->free.first * (uint32_t)SM_SLOT_SIZE;
    return (sm_place){start, (uint32_t)length};
}

void opal__sm_loan_take(sm_pool *pool, sm_loan *loan, sm_place place, uint64_t position,
                        bool eager) {
    struct sm_slot *slot = &pool->slots[place.start / SM_SLOT_SIZE];
    if (loan->slots.count == 0)
        opal__list_append(&pool->loans, &loan->in_loans);
    if (place.start % SM_SLOT_SIZE < OPAL_CACHE_LINE) {
        put(pool, &loan->slots, take(pool, &pool->free));
        slot->eager = false;
    }
    slot->eager |= eager;
    slot->position = position;
    loan->filled = ((place.start % SM_SLOT_SIZE + place.length - 1) | (OPAL_CACHE_LINE - 1)) + 1;
}

void opal__sm_loan_recycle(sm_pool *pool, sm_loan *loan, uint64_t position) {
    sm_slots older = pool->free;
    pool->free = (sm_slots){0};
    opal__sm_loan_repay(pool, loan, position);
    if (older.count) {
        put(pool, &pool->free, older.first);
        pool->free.last = older.last;
        pool->free.count = (uint16_t)(pool->free.count + older.count - 1);
    }
}

void opal__sm_loan_repay(sm_pool *pool, sm_loan *loan, uint64_t position) {
    while (loan->slots.count && pool->slots[loan->slots.first].position <= position)
        put(pool, &pool->free, take(pool, &loan->slots));
    if (loan->slots.count == 0)
        opal__list_leave(&loan->in_loans);
}

void opal__sm_loan_end(sm_pool *pool, sm_loan *loan, bool reads_on) {
    while (loan->slots.count) {
        uint16_t slot = take(pool, &loan->slots);
        if (!reads_on || !pool->slots[slot].eager)
            put(pool, &pool->free, slot);
    }
    opal__list_leave(&loan->in_loans);
}
