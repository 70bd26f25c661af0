/* The receiver's side of a large message. The data arrives in one of two ways.
 *
 * Pipeline: the sender copies chunks into its pool while we copy earlier chunks out, so both cores
 * work. On a quiet link the first chunks, the "head start", follow the offer without being
 * requested. If their receive was already posted, that hides the round trip. If not, we drop them
 * and request the whole message.
 *
 * Pull: we read the sender's memory with process_vm_readv(), from the end backwards. The kernel
 * must pin each page, which takes about as long as copying it. So we pull only when the sender's
 * core has no time to copy: when it is busy outside the library, or has as much to receive itself.
 *
 * A message that is gathered on either side is never pulled. */
#include "components/transport/sm/bulk.h"

#include "opal/util/clock.h"

enum {
    SILENCE_BEFORE_PULL = 15000, /* nanoseconds of silence before we pull what we have asked for */
    /* Bytes per pull from a silent sender; small, so that it can rejoin soon. */
    SILENT_PULL_STEP = 256 * 1024,
    PULL_STEP = 8 << 20,
    /* Incoming plus outgoing bytes at which the buffers overflow a large cache. */
    HUGE_LEAST = 16 << 20
};

/* Stored in an incoming transfer's `scratch`. */
typedef struct __attribute__((may_alias)) fetch {
    opal__list in_fetches;
    opal__map_node by_id;
    size_t front, back; /* the bytes between them are missing */
    bool pulled;        /* it is pulled entirely, so no chunks are requested */
    bool asked;         /* the request for its chunks has been sent */
    bool went_on;       /* that request was SM_GO_ON, so no part may be dropped */
} fetch;

_Static_assert(sizeof(fetch) <= sizeof((opal_transfer *)NULL)->scratch, "it fits the scratch");

static opal_transfer *transfer_of(const opal__list *node) {
    return OPAL_CONTAINER(node, opal_transfer, scratch);
}

static fetch *fetch_at(const opal__list *node) {
    return (fetch *)transfer_of(node)->scratch;
}

static bool is_contiguous(const opal_transfer *transfer) {
    return transfer->data && sm_address_of(transfer);
}

static bool can_pull(const sm_link *link, const fetch *job) {
    return opal__sm_remote_usable(link) && is_contiguous(transfer_of(&job->in_fetches));
}

static bool ask(sm_link *link, fetch *job) {
    sm_range range = {job->front, job->back};
    uint64_t id = transfer_of(&job->in_fetches)->id;
    sm_kind kind = job->front == 0 && id > link->passed_over ? SM_GO_ON : SM_FETCH;
    if (!opal__sm_record_send(link, kind, id, &range, sizeof range, NULL, 0))
        return false;
    sm_wake(link);
    job->asked = true;
    job->went_on = kind == SM_GO_ON;
    return true;
}

/* This counts our outgoing transfers to all peers, so a shift around a ring of ranks is treated
 * like a pairwise exchange. */
static bool is_better_pulled(const sm_endpoint *endpoint, size_t length) {
    return endpoint->config->bulk == SM_BULK_AUTO && length >= endpoint->tuning->pull_least &&
           endpoint->on_offer >= length;
}

void opal__sm_fetch(opal_link *base, opal_transfer *transfer) {
    sm_link *link = base->state;
    fetch *job = (fetch *)transfer->scratch;
    *job = (fetch){.back = transfer->length};
    job->pulled = is_better_pulled(link->endpoint, transfer->length) && can_pull(link, job);
    if (opal__list_empty(&link->fetches))
        link->quiet_since = 0;
    opal__list_append(&link->fetches, &job->in_fetches);
    opal__map_add(&link->fetches_by_id, &job->by_id, transfer->id);
    opal__sm_link_activate(link, SM_BULK);
    if (!job->pulled && link->to_ask == NULL && !ask(link, job))
        link->to_ask = &job->in_fetches;
}

static void finish_if_whole(sm_link *link, fetch *job) {
    opal_transfer *transfer = transfer_of(&job->in_fetches);
    if (job->front < job->back)
        return;
    if (link->to_ask == &job->in_fetches)
        link->to_ask = job->in_fetches.next == &link->fetches ? NULL : job->in_fetches.next;
    opal__list_remove(&job->in_fetches);
    opal__map_remove(&link->fetches_by_id, &job->by_id);
    opal_transfer_done(link->base, transfer, OPAL_TRANSFER_WHOLE);
}

static void copy_part(const sm_link *link, const fetch *job, const void *bytes, size_t length) {
    opal_transfer *transfer = transfer_of(&job->in_fetches);
    const sm_tuning *tuning = link->endpoint->tuning;
    bool huge = transfer->length + link->endpoint->on_offer >= HUGE_LEAST &&
                transfer->length >= HUGE_LEAST / 2;
    if (transfer->data)
        opal__copy_by(huge ? tuning->huge : tuning->copy, (char *)transfer->data + job->front,
                      bytes, length);
    else
        opal__sm_scatter(tuning->copy, transfer, job->front, bytes, length);
}

/* Stores one part of a message. Returns whether to continue with the next record, which is false
 * once a fetch has ended. */
static bool store(sm_link *link, uint64_t id, uint64_t offset, const void *bytes, size_t length) {
    link->quiet_since = 0;
    opal__map_node *node = opal__map_find(&link->fetches_by_id, id);
    fetch *job = node ? OPAL_CONTAINER(node, fetch, by_id) : NULL;
    if (!job || !job->asked || offset != job->front) {
        if (job && (job->went_on || offset >= SM_HEAD_START))
            return opal__sm_link_break(link, "a part of a message that was not asked for");
        /* The part belongs to a head start that we cannot use, or to a message that we have
         * finished by pulling. */
        link->passed_over = id > link->passed_over ? id : link->passed_over;
        return true;
    }
    size_t room = transfer_of(&job->in_fetches)->length - job->front;
    if (length > room && offset >= SM_HEAD_START)
        return opal__sm_link_break(link, "a part that runs past its message");
    /* A head start is sent before any truncation is known. */
    length = length < room ? length : room;
    copy_part(link, job, bytes, length);
    job->front += length;
    if (job->front < job->back)
        return true;
    /* [6] opal__sm_bulk_stop: if a chunk was overwritten, we see `closed`, and the end of the link
     * fails the receive. */
    atomic_thread_fence(memory_order_acquire);
    if (atomic_load_explicit(&link->rings.theirs->closed, memory_order_relaxed) == 0)
        finish_if_whole(link, job);
    else
        opal__sm_link_activate(link, SM_ENDING);
    return false;
}

static bool store_chunk(sm_link *link, uint64_t id, const sm_chunk *chunk) {
    const void *bytes = opal__sm_slots_find(link, chunk->place);
    return bytes && store(link, id, chunk->offset, bytes, chunk->place.length);
}

bool opal__sm_bulk_handle(sm_link *link, sm_kind kind, uint64_t id, const void *bytes,
                          size_t length) {
    union {
        sm_range range;
        sm_chunk chunk;
    } copy = {.range = {0}};
    memcpy(&copy, bytes, length < sizeof copy ? length : sizeof copy);
    if (kind == SM_CHUNK && length == sizeof copy.chunk)
        return store_chunk(link, id, &copy.chunk);
    if (kind == SM_PART && length >= sizeof copy.chunk.offset)
        return store(link, id, copy.chunk.offset, (const char *)bytes + sizeof copy.chunk.offset,
                     length - sizeof copy.chunk.offset);
    if ((kind == SM_FETCH || kind == SM_GO_ON) && length == sizeof copy.range &&
        opal__sm_push_asked(link, id, &copy.range, kind == SM_GO_ON))
        return true;
    return opal__sm_link_break(link, "a damaged record");
}

/* Pulls up to `most` bytes from the end of the missing range. If the kernel refuses, all fetches
 * fall back to the pipeline. */
static bool pull(sm_link *link, fetch *job, size_t most) {
    const opal_transfer *transfer = transfer_of(&job->in_fetches);
    /* `front` can pass `back`. */
    size_t missing = job->front < job->back ? job->back - job->front : 0;
    size_t from = job->back - (missing < most ? missing : most);
    if (opal__sm_remote_read(link, (char *)transfer->data + from, sm_address_of(transfer) + from,
                             job->back - from)) {
        job->back = from;
        finish_if_whole(link, job);
        return true;
    }
    OPAL_LIST_EACH (node, &link->fetches)
        fetch_at(node)->pulled = false;
    link->to_ask = link->fetches.next;
    return true;
}

static bool pull_if_due(sm_link *link, fetch *job) {
    size_t half = transfer_of(&job->in_fetches)->length / 2;
    if (!can_pull(link, job))
        return false;
    if (job->pulled)
        return pull(link, job, PULL_STEP);
    if (link->endpoint->config->bulk == SM_BULK_SPLIT && job->back > half)
        return pull(link, job, job->back - half < PULL_STEP ? job->back - half : PULL_STEP);
    /* Do not pull while there are unread records, which may be chunks. This halves the time of
     * stream_128k. */
    if (sm_ring_has_news(link))
        return false;
    int64_t now = opal__now();
    link->quiet_since = link->quiet_since ? link->quiet_since : now;
    return now - link->quiet_since >= SILENCE_BEFORE_PULL && pull(link, job, SILENT_PULL_STEP);
}

/* Sends the requests that the ring had no room for, in order. */
static bool ask_the_rest(sm_link *link) {
    bool asked = false;
    for (; link->to_ask;
         link->to_ask = link->to_ask->next == &link->fetches ? NULL : link->to_ask->next) {
        fetch *job = fetch_at(link->to_ask);
        if (job->pulled || job->asked)
            continue;
        if (!ask(link, job))
            break;
        asked = true;
    }
    return asked;
}

bool opal__sm_bulk_progress(sm_link *link) {
    bool worked = opal__sm_push_progress(link);
    worked |= ask_the_rest(link);
    if (!opal__list_empty(&link->fetches))
        worked |= pull_if_due(link, fetch_at(link->fetches.next));
    else if (opal__list_empty(&link->pushes))
        link->deferred &= ~(unsigned)SM_BULK;
    return worked;
}

bool opal__sm_bulk_may_sleep(const sm_link *link) {
    bool blocked = link->deferred & SM_WANTS_ROOM || link->out->watch.events & OPAL_WRITABLE;
    if ((!opal__list_empty(&link->pushes) || link->to_ask) && !blocked)
        return false;
    return opal__list_empty(&link->fetches) || !can_pull(link, fetch_at(link->fetches.next));
}

void opal__sm_bulk_stop(sm_link *link) {
    /* The store is volatile because the peer reads the cookie with process_vm_readv(). */
    *(volatile uint64_t *)&link->cookie = 0;
    atomic_store_explicit(&link->rings.ours->closed, link->segment != NULL, memory_order_relaxed);
    atomic_thread_fence(memory_order_seq_cst); /* [6] store() in fetch.c */
}
