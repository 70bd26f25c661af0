/* The sender's side of a large message. fetch.c describes the protocol. */
#include "components/transport/sm/bulk.h"

enum { CHUNKS_PER_POLL = 8, PART_MOST = 8192 };

/* Stored in an outgoing transfer's `scratch`. */
typedef struct __attribute__((may_alias)) push {
    opal__list in_pushes; /* all zeros unless it has parts to send */
    size_t next, end;
    bool asked;
} push;

static push *push_of(opal_transfer *transfer) {
    return (push *)transfer->scratch;
}

static void stop_pushing(push *job) {
    if (job->in_pushes.next)
        opal__list_remove(&job->in_pushes);
    job->in_pushes = (opal__list){NULL, NULL};
}

static void push_until(sm_link *link, push *job, size_t end) {
    stop_pushing(job);
    job->end = end;
    if (job->next >= end)
        return;
    opal__list_append(&link->pushes, &job->in_pushes);
    opal__sm_link_activate(link, SM_BULK);
}

void opal__sm_offer(opal_link *base, opal_transfer *transfer) {
    sm_link *link = base->state;
    sm_endpoint *endpoint = link->endpoint;
    uint64_t address = (uintptr_t)transfer->data;
    memcpy(transfer->key, &address, sizeof address);
    opal__sm_slots_reuse_after_pause(link);
    link->on_offer += transfer->length;
    endpoint->on_offer += transfer->length;
    if (transfer->length > PART_MOST)
        opal__sm_slots_show(link);
    /* A message that may be pulled gets no head start, which would only delay the pull. */
    if (!link->ahead && sm_is_pooled(link) && opal__list_empty(&link->pushes) &&
        transfer->length < endpoint->tuning->pull_least) {
        link->ahead = transfer;
        push_until(link, push_of(transfer),
                   transfer->length < SM_HEAD_START ? transfer->length : SM_HEAD_START);
    }
}

void opal__sm_withdraw(opal_link *base, opal_transfer *transfer) {
    sm_link *link = base->state;
    if (link->ahead == transfer)
        link->ahead = NULL;
    link->on_offer -= transfer->length;
    link->endpoint->on_offer -= transfer->length;
    stop_pushing(push_of(transfer));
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

/* These two return how many bytes they have sent, or 0 if there is no room. */
static size_t send_chunk(sm_link *link, opal_transfer *transfer, size_t offset, size_t left) {
    sm_pool *pool = &link->endpoint->pool;
    opal__copy_way way = link->endpoint->tuning->copy;
    const char *bytes = transfer->data ? (char *)transfer->data + offset : NULL;
    size_t length = left < SM_CHUNK_SIZE ? left : SM_CHUNK_SIZE;
    sm_chunk chunk = {offset, opal__sm_loan_place(pool, &link->loan, (uintptr_t)bytes, length)};
    if (bytes)
        opal__copy_by(way, pool->start + chunk.place.start, bytes, length);
    else
        opal__sm_gather(way, pool->start + chunk.place.start, transfer, offset, length);
    if (!opal__sm_record_send(link, SM_CHUNK, transfer->id, &chunk, sizeof chunk, NULL, 0))
        return 0;
    opal__sm_loan_take(pool, &link->loan, chunk.place, sm_out_position(&link->rings), false);
    return length;
}

static size_t send_in_ring(sm_link *link, opal_transfer *transfer, size_t offset, size_t left) {
    char joined[PART_MOST];
    const char *bytes = transfer->data ? (char *)transfer->data + offset : joined;
    size_t length = left < PART_MOST ? left : PART_MOST;
    if (!transfer->data)
        opal__sm_gather(OPAL__COPY_VECTORS, joined, transfer, offset, length);
    uint64_t at = offset;
    return opal__sm_record_send(link, SM_PART, transfer->id, &at, sizeof at, bytes, length) ? length
                                                                                            : 0;
}

/* Sends the next part through the pool, or in the ring itself if this link can get no slot. */
static bool send_part(sm_link *link, opal_transfer *transfer, push *job) {
    size_t sent = 0;
    if (opal__sm_slots_available(link, false))
        sent = send_chunk(link, transfer, job->next, job->end - job->next);
    else if (!link->loan.slots.count)
        sent = send_in_ring(link, transfer, job->next, job->end - job->next);
    else
        opal__sm_ring_blocked(link);
    job->next += sent;
    return sent != 0;
}

bool opal__sm_push_progress(sm_link *link) {
    int sent = 0;
    while (!(link->deferred & SM_WANTS_ROOM) && sent < CHUNKS_PER_POLL &&
           !opal__list_empty(&link->pushes)) {
        opal_transfer *transfer = OPAL_CONTAINER(link->pushes.next, opal_transfer, scratch);
        push *job = push_of(transfer);
        if (!send_part(link, transfer, job))
            break;
        if (job->next == job->end)
            stop_pushing(job);
        sent++;
    }
    if (sent)
        sm_wake(link);
    return sent != 0;
}
