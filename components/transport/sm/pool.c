#include "components/transport/sm/pool.h"

#include "opal/util/fast.h"
#include "opal/util/linux.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE_LEAST = 64 * 1024 };

struct sm_slot {
    uint64_t position;
    uint16_t next;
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
    *pool = (sm_pool){.first_slot = (uint32_t)opal__sm_copy_stagger(), .fd = -1};
    opal__list_init(&pool->loans);
}

/* Else the first laps would take a page fault at each step, and be timed as a slow pipeline. */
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
    if (!(pool->slots = calloc(size / SM_CHUNK_SIZE, sizeof *pool->slots)))
        return false;
    while (opal_segment_create_unnamed(context, size, &pool->segment, &pool->fd))
        if ((size /= 4) < SIZE_LEAST)
            return false;
    pool->start = opal_segment_address(pool->segment);
    map_in(pool->segment, OPAL__MADV_POPULATE_WRITE);
    pool->count = (uint16_t)((size - pool->first_slot) / SM_CHUNK_SIZE);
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

void opal__sm_loan_take(sm_pool *pool, sm_loan *loan, uint64_t position) {
    uint16_t slot = take(pool, &pool->free);
    pool->slots[slot].position = position;
    if (loan->slots.count == 0)
        opal__list_append(&pool->loans, &loan->in_loans);
    put(pool, &loan->slots, slot);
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
