/* The sender's side of a large message. fetch.c tells the whole story. */
#include "components/transport/sm/bulk.h"

#include "opal/util/clock.h"

enum { CHUNKS_PER_POLL = 16, LOANS_PER_TRY = 4, PAUSE_LEAST = 400000 /* nanoseconds */ };

/* In a sent transfer's scratch. */
typedef struct __attribute__((may_alias)) push {
    opal__list in_pushes; /* all zeros unless it has parts to send */
    size_t next, end;
    bool asked;
} push;

static push *push_of(opal_transfer *transfer) {
    return (push *)transfer->scratch;
}

static void rest(push *job) {
    if (job->in_pushes.next)
        opal__list_remove(&job->in_pushes);
    job->in_pushes = (opal__list){NULL, NULL};
}

static void push_until(sm_link *link, push *job, size_t end) {
    rest(job);
    job->end = end;
    if (job->next >= end)
        return;
    opal__list_append(&link->pushes, &job->in_pushes);
    opal__sm_link_activate(link, SM_BULK);
}

static bool is_pooled(const sm_link *link) {
    return link->pool_shown &&
           atomic_load_explicit(&link->rings.theirs->has_pool, memory_order_relaxed);
}

/* In a steady flow the slots go round, since writing to one that the reader's cache still holds is
 * slow. But while a program computes, the older slots leave the caches altogether. Reusing the
 * last ones takes an eighth off an exchange of 256 KiB after 1 ms, on cores that share a cache. */
static void reuse_slots_after_pause(sm_link *link) {
    sm_pool *pool = &link->endpoint->pool;
    int64_t now = opal__now();
    if (now - pool->last_offer > PAUSE_LEAST && link->loan.slots.count && !link->on_offer) {
        opal__sm_ring_refresh(link);
        opal__sm_loan_recycle(pool, &link->loan, link->rings.out_freed);
    }
    pool->last_offer = now;
}

static bool may_be_split(const opal_transfer *transfer) {
    return transfer->length >= SM_SPLIT_LEAST && transfer->data;
}

void opal__sm_offer(opal_link *base, opal_transfer *transfer) {
    sm_link *link = base->state;
    sm_endpoint *endpoint = link->endpoint;
    *(sm_key *)transfer->key =
        (sm_key){.address = (uintptr_t)transfer->data,
                 .way_to_follow = opal__sm_way_to_follow(link, transfer->length)};
    reuse_slots_after_pause(link);
    link->on_offer += transfer->length;
    if (!link->pool_shown && link->writes_ring && transfer->length > SM_CHUNK_SIZE &&
        opal__sm_pool_open(&endpoint->pool, endpoint->component->context, endpoint->pool_size))
        link->pool_shown = opal__sm_packet_send(link, (sm_packet){.kind = SM_POOL},
                                                opal_segment_describe(endpoint->pool.segment),
                                                sizeof(opal_segment_descriptor), endpoint->pool.fd);
    /* A head start would only delay a split. */
    if (!link->ahead && is_pooled(link) && opal__list_empty(&link->pushes) &&
        (!may_be_split(transfer) || !link->peer_splits)) {
        link->ahead = transfer;
        push_until(link, push_of(transfer),
                   transfer->length < SM_HEAD_START ? transfer->length : SM_HEAD_START);
    }
}

void opal__sm_withdraw(opal_link *base, opal_transfer *transfer) {
    sm_link *link = base->state;
    if (link->ahead == transfer)
        link->ahead = NULL;
    if (may_be_split(transfer))
        link->peer_splits = !push_of(transfer)->asked;
    link->on_offer -= transfer->length;
    if (!link->on_offer)
        opal__sm_timing_stop(link);
    rest(push_of(transfer));
}

static bool is_within(const opal_transfer *transfer, const sm_range *range) {
    return range->from < range->to && range->to <= transfer->length;
}

bool opal__sm_push_asked(sm_link *link, uint64_t id, const sm_range *range, bool go_on) {
    opal_transfer *transfer = opal_link_offered(link->base, id);
    if (!transfer || !is_within(transfer, range) || push_of(transfer)->asked)
        return false;
    push *job = push_of(transfer);
    job->asked = true;
    job->next = go_on ? job->next : (size_t)range->from;
    push_until(link, job, (size_t)range->to);
    return true;
}

bool opal__sm_push_half(sm_link *link, uint64_t id, const sm_half *half) {
    const opal_transfer *transfer = opal_link_offered(link->base, id);
    if (!transfer || !is_within(transfer, &half->range) || half->check != sm_half_check(id, half))
        return false;
    _Atomic uint64_t *claim = &link->rings.theirs->claim;
    uint64_t open = sm_claim(half->round, SM_OPEN);
    /* The kernel reads this from the segment, where the receiver can still empty it: see [8]. */
    struct iovec *source = &link->rings.theirs->source;
    size_t length = (size_t)(half->range.to - half->range.from);
    *source = (struct iovec){(char *)transfer->data + half->range.from, length};
    /* [6] the receiver's own exchange, in fetch.c: exactly one side gets this half. */
    if (!atomic_compare_exchange_strong(claim, &open, sm_claim(half->round, SM_WRITING)))
        return true;
    bool written = opal__sm_remote_write(link, half->address, source, length);
    atomic_store(claim, sm_claim(half->round, written ? SM_WRITTEN : SM_UNWRITTEN)); /* [6] */
    sm_wake(link);
    return true;
}

static void collect(sm_link *link) {
    opal__sm_ring_refresh(link);
    opal__sm_loan_repay(&link->endpoint->pool, &link->loan, link->rings.out_freed);
}

/* Asks the links that hold slots in turn, a few each time, so that many of them cost no more. */
static void collect_from_others(sm_pool *pool) {
    for (int i = 0; i < LOANS_PER_TRY && pool->free.count == 0; i++) {
        sm_link *other = OPAL_CONTAINER(pool->loans.next, sm_link, loan.in_loans);
        opal__list_remove(&other->loan.in_loans);
        opal__list_append(&pool->loans, &other->loan.in_loans);
        collect(other);
    }
}

/* One link holds at most half the pool, so that a peer that stops reading leaves some for others.
 */
static bool may_borrow(sm_link *link) {
    sm_pool *pool = &link->endpoint->pool;
    if (link->loan.slots.count >= pool->count / 2 || (link->loan.slots.count && !pool->free.count))
        collect(link);
    collect_from_others(pool);
    return pool->free.count && link->loan.slots.count < pool->count / 2;
}

static bool send_in_ring(sm_link *link, opal_transfer *transfer, size_t offset, size_t length) {
    char joined[SM_CHUNK_SIZE];
    const char *bytes = transfer->data ? (char *)transfer->data + offset : joined;
    if (!transfer->data)
        opal__sm_gather(joined, transfer, offset, length);
    uint64_t place = offset;
    return opal__sm_record_send(link, SM_PART, transfer->id, &place, sizeof place, bytes, length);
}

/* Sends the next part: through the pool, or in the ring itself if this link can have none of it. */
static bool send_part(sm_link *link, opal_transfer *transfer, push *job) {
    sm_pool *pool = &link->endpoint->pool;
    size_t length = job->end - job->next < SM_CHUNK_SIZE ? job->end - job->next : SM_CHUNK_SIZE;
    sm_chunk chunk = {.offset = job->next, .length = (uint32_t)length};
    if (is_pooled(link) && may_borrow(link)) {
        chunk.place = sm_pool_next(pool);
        if (transfer->data)
            opal__copy_wide(pool->start + chunk.place, (char *)transfer->data + job->next, length);
        else
            opal__sm_gather(pool->start + chunk.place, transfer, job->next, length);
        if (!opal__sm_record_send(link, SM_CHUNK, transfer->id, &chunk, sizeof chunk, NULL, 0))
            return false;
        opal__sm_loan_take(pool, &link->loan, sm_out_position(&link->rings));
    } else if (link->loan.slots.count) {
        opal__sm_ring_blocked(link);
        return false;
    } else if (!send_in_ring(link, transfer, job->next, length)) {
        return false;
    }
    job->next += length;
    return true;
}

bool opal__sm_push_progress(sm_link *link) {
    int sent = 0;
    bool whole = false;
    while (!(link->deferred & SM_WANTS_ROOM) && sent < CHUNKS_PER_POLL &&
           !opal__list_empty(&link->pushes)) {
        opal_transfer *transfer = OPAL_CONTAINER(link->pushes.next, opal_transfer, scratch);
        push *job = push_of(transfer);
        if (!send_part(link, transfer, job))
            break;
        if (job->next == job->end)
            rest(job);
        whole = job->next == transfer->length;
        sent++;
    }
    if (sent)
        sm_wake(link);
    /* This core has only to wait just now, so it gets ready for the next message's first chunk. */
    const sm_pool *pool = &link->endpoint->pool;
    if (whole && pool->free.count && opal__list_empty(&link->pushes) &&
        opal__list_empty(&link->fetches))
        opal__sm_copy_prepare(pool->start + sm_pool_next(pool), SM_CHUNK_SIZE);
    return sent != 0;
}
