/* A link's use of the pools: borrowing slots of ours, and reading the peer's. */
#include "components/transport/sm/sm.h"

#include "opal/util/clock.h"

enum { LOANS_PER_TRY = 4, PAUSE_LEAST = 400000 /* nanoseconds */ };

void opal__sm_slots_show(sm_link *link) {
    sm_endpoint *endpoint = link->endpoint;
    sm_pool *pool = &endpoint->pool;
    if (!link->pool_shown && link->writes_ring &&
        opal__sm_pool_open(pool, endpoint->component->context, endpoint->pool_size))
        link->pool_shown = opal__sm_packet_send(link, (sm_packet){.kind = SM_POOL},
                                                opal_segment_describe(pool->segment),
                                                sizeof(opal_segment_descriptor), pool->fd);
}

static void collect(sm_link *link) {
    opal__sm_ring_refresh(link);
    opal__sm_loan_repay(&link->endpoint->pool, &link->loan, link->rings.out_freed);
}

/* One link holds at most half the pool, so that a peer that stops reading leaves slots for others.
 * Eager messages leave half the pool free, so that ended links never keep more than the other half.
 * Slots are reclaimed from a few links per call, in turn, so that the cost does not grow with the
 * number of links. */
bool opal__sm_slots_available(sm_link *link, bool eager) {
    sm_pool *pool = &link->endpoint->pool;
    int half = (pool->count + 1) / 2, reserved = eager ? half : 0;
    if (!sm_is_pooled(link))
        return false;
    if (link->loan.slots.count && (link->loan.slots.count >= half || pool->free.count <= reserved))
        collect(link);
    for (int i = 0;
         i < LOANS_PER_TRY && pool->free.count <= reserved && !opal__list_empty(&pool->loans);
         i++) {
        sm_link *other = OPAL_CONTAINER(pool->loans.next, sm_link, loan.in_loans);
        opal__list_remove(&other->loan.in_loans);
        opal__list_append(&pool->loans, &other->loan.in_loans);
        collect(other);
    }
    return pool->free.count > reserved && link->loan.slots.count < half;
}

/* In a steady flow the slots are used in rotation, since writing to a slot that is still in the
 * reader's cache is slow. But while a program computes, the older slots drop out of the caches
 * altogether. So after a pause the most recent slots are reused, which takes a fifth off
 * after_1ms_256k on cores that share a cache. */
void opal__sm_slots_reuse_after_pause(sm_link *link) {
    sm_pool *pool = &link->endpoint->pool;
    int64_t now = opal__now();
    if (now - pool->last_offer > PAUSE_LEAST && link->loan.slots.count && !link->on_offer) {
        opal__sm_ring_refresh(link);
        opal__sm_loan_recycle(pool, &link->loan, link->rings.out_freed);
    }
    pool->last_offer = now;
}

/* [7] The peer may still read the eager messages whose sends have completed, and we cannot learn
 * when it has finished. */
void opal__sm_slots_release(sm_link *link) {
    if (!link->loan.slots.count)
        return;
    collect(link);
    opal__sm_loan_end(&link->endpoint->pool, &link->loan, !opal__sm_link_has_ended(link));
}

const void *opal__sm_slots_find(sm_link *link, sm_place place) {
    if (link->their_pool && place.length <= SM_CHUNK_SIZE &&
        (uint64_t)place.start + place.length <= opal_segment_size(link->their_pool))
        return (const char *)opal_segment_address(link->their_pool) + place.start;
    opal__sm_link_break(link, "a chunk outside its pool");
    return NULL;
}
