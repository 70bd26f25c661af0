/* The receiver's side of a large message. Both cores copy at once, in one of three ways.
 *
 * Pipeline: the sender copies chunks into its pool while we copy earlier ones out. If it falls
 * silent, being busy elsewhere, we read the message from its memory, from the end backwards, until
 * the two meet. On a quiet link the first chunks come right behind the offer, unasked. If their
 * receive was waiting, that hides the round trip; if not, we drop them and ask for all.
 *
 * Split: in rounds, we read one half from the sender's memory while it writes the other into ours.
 * It must first win the round's claim; if it has not by the time we are done, we close the claim
 * and read that half too. While it holds the claim, only the link's end can end the receive.
 *
 * Pull: we read the whole message, while the sender's core is busy with one from us.
 *
 * A message that lies in pieces on either side takes the pipeline, and we never go on alone. */
#include "components/transport/sm/bulk.h"

#include "opal/util/clock.h"

enum {
    PATIENCE = 15000, /* nanoseconds of silence before we go on alone */
    ALONE_STEP = 256 * 1024,
    ROUND_MOST = 8 << 20,
    PAGE = 4096
};

/* In a fetched transfer's scratch. */
typedef struct __attribute__((may_alias)) fetch {
    opal__list in_fetches;
    opal__map_node by_id;
    size_t front, back; /* the bytes between them are missing */
    sm_traffic traffic;
    sm_way way;
    bool timed;
    bool asked;   /* for a pipeline's parts */
    bool went_on; /* asked with SM_GO_ON, so that every part is of use */
} fetch;

_Static_assert(sizeof(fetch) <= sizeof((opal_transfer *)NULL)->scratch, "it fits the scratch");

static opal_transfer *transfer_of(const opal__list *node) {
    return OPAL_CONTAINER(node, opal_transfer, scratch);
}

static fetch *fetch_at(const opal__list *node) {
    return (fetch *)transfer_of(node)->scratch;
}

static bool is_contiguous(const opal_transfer *transfer) {
    return transfer->data && sm_key_of(transfer)->address;
}

static bool read_part(sm_link *link, const opal_transfer *transfer, sm_range part) {
    uint64_t address = sm_key_of(transfer)->address;
    return opal__sm_remote_read(link, (char *)transfer->data + part.from, address + part.from,
                                (size_t)(part.to - part.from));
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

static sm_traffic traffic_of(const sm_link *link, const opal_transfer *transfer) {
    if (link->on_offer == transfer->length)
        return SM_EXCHANGE;
    return link->on_offer < transfer->length ? SM_INCOMING : SM_OUTGOING;
}

/* A pipeline is asked for at once. The other ways start when the fetch is the link's oldest. */
void opal__sm_fetch(opal_link *base, opal_transfer *transfer) {
    sm_link *link = base->state;
    fetch *job = (fetch *)transfer->scratch;
    *job = (fetch){.back = transfer->length, .traffic = traffic_of(link, transfer)};
    job->way =
        is_contiguous(transfer) ? opal__sm_way_in(link, job->traffic, transfer) : SM_BY_PIPELINE;
    bool alone = opal__list_empty(&link->fetches);
    opal__list_append(&link->fetches, &job->in_fetches);
    opal__map_add(&link->fetches_by_id, &job->by_id, transfer->id);
    opal__sm_link_activate(link, SM_BULK);
    if (job->way == SM_BY_PIPELINE && link->to_ask == NULL && !ask(link, job))
        link->to_ask = &job->in_fetches;
    if (alone) {
        link->quiet_since = 0;
        job->timed = is_contiguous(transfer) &&
                     opal__sm_timing_start(link, job->traffic, job->way, transfer->length);
    }
}

static void finish_if_whole(sm_link *link, fetch *job) {
    opal_transfer *transfer = transfer_of(&job->in_fetches);
    if (job->front < job->back)
        return;
    if (job->timed)
        opal__sm_timing_fetched(link);
    if (link->to_ask == &job->in_fetches)
        link->to_ask = job->in_fetches.next == &link->fetches ? NULL : job->in_fetches.next;
    opal__list_remove(&job->in_fetches);
    opal__map_remove(&link->fetches_by_id, &job->by_id);
    opal_transfer_done(link->base, transfer, OPAL_TRANSFER_WHOLE);
}

static void copy_part(const sm_link *link, const fetch *job, const void *bytes, size_t length) {
    opal_transfer *transfer = transfer_of(&job->in_fetches);
    if (!transfer->data) {
        opal__sm_scatter(transfer, job->front, bytes, length);
        return;
    }
    char *to = (char *)transfer->data + job->front;
    if (transfer->length >= SM_UNCACHED_LEAST && link->on_offer >= SM_UNCACHED_LEAST)
        opal__sm_copy_huge(to, bytes, length);
    else
        opal__copy_wide(to, bytes, length);
}

/* Returns whether to go on to the next record: not when a fetch has ended. */
static bool store(sm_link *link, uint64_t id, uint64_t offset, const void *bytes, size_t length) {
    link->quiet_since = 0;
    opal__map_node *node = opal__map_find(&link->fetches_by_id, id);
    fetch *job = node ? OPAL_CONTAINER(node, fetch, by_id) : NULL;
    if (!job || !job->asked || offset != job->front) {
        if (job && (job->went_on || offset >= SM_HEAD_START))
            return opal__sm_link_break(link, "a part of a message that was not asked for");
        /* It is a head start that is of no use, or we have finished alone. */
        link->passed_over = id > link->passed_over ? id : link->passed_over;
        return true;
    }
    size_t room = transfer_of(&job->in_fetches)->length - job->front;
    if (length > room && offset >= SM_HEAD_START)
        return opal__sm_link_break(link, "a part that runs past its message");
    length = length < room ? length : room; /* a head start knows of no truncation */
    copy_part(link, job, bytes, length);
    job->front += length;
    if (job->front < job->back)
        return true;
    /* [7] opal__sm_bulk_stop: if a chunk was overwritten, we see why, and the link's end fails it.
     */
    atomic_thread_fence(memory_order_acquire);
    if (atomic_load_explicit(&link->rings.theirs->closed, memory_order_relaxed) == 0)
        finish_if_whole(link, job);
    else
        opal__sm_link_activate(link, SM_ENDING);
    return false;
}

static bool store_chunk(sm_link *link, uint64_t id, const sm_chunk *chunk) {
    if (!link->their_pool || chunk->length > SM_CHUNK_SIZE ||
        (uint64_t)chunk->place + chunk->length > opal_segment_size(link->their_pool))
        return opal__sm_link_break(link, "a chunk outside its pool");
    const char *pool = opal_segment_address(link->their_pool);
    return store(link, id, chunk->offset, pool + chunk->place, chunk->length);
}

bool opal__sm_bulk_obey(sm_link *link, sm_kind kind, uint64_t id, const void *bytes,
                        size_t length) {
    union {
        sm_range range;
        sm_half half;
        sm_chunk chunk;
    } copy = {.half = {.round = 0}};
    memcpy(&copy, bytes, length < sizeof copy ? length : sizeof copy);
    if (kind == SM_CHUNK && length == sizeof copy.chunk)
        return store_chunk(link, id, &copy.chunk);
    if (kind == SM_PART && length >= sizeof copy.chunk.offset)
        return store(link, id, copy.chunk.offset, (const char *)bytes + sizeof copy.chunk.offset,
                     length - sizeof copy.chunk.offset);
    if (((kind == SM_FETCH || kind == SM_GO_ON) && length == sizeof copy.range &&
         opal__sm_push_asked(link, id, &copy.range, kind == SM_GO_ON)) ||
        (kind == SM_SPLIT && length == sizeof copy.half &&
         opal__sm_push_half(link, id, &copy.half)))
        return true;
    return opal__sm_link_break(link, "a damaged record");
}

/* The leader copies the first half, whoever sends. So a buffer that goes to and fro keeps each
 * half in one core's cache. */
static sm_range half_of_round(const sm_link *link, const fetch *job, bool ours) {
    size_t middle = job->front + link->round_size / 2 / PAGE * PAGE;
    return ours == link->base->leads ? (sm_range){job->front, middle}
                                     : (sm_range){middle, job->front + link->round_size};
}

/* Offers the sender its half of a round, and reads the other. */
static void start_round(sm_link *link, fetch *job, size_t size) {
    const opal_transfer *transfer = transfer_of(&job->in_fetches);
    link->round_size = size;
    sm_range theirs = half_of_round(link, job, false);
    sm_half half = {.range = theirs,
                    .address = (uintptr_t)transfer->data + theirs.from,
                    .round = ++link->round};
    half.check = sm_half_check(transfer->id, &half);
    atomic_store(&link->rings.ours->claim, sm_claim(link->round, SM_OPEN));
    if (opal__sm_record_send(link, SM_SPLIT, transfer->id, &half, sizeof half, NULL, 0))
        sm_wake(link);
    link->round_read = read_part(link, transfer, half_of_round(link, job, true));
}

/* Closes the round's claim if the sender has not taken it, and tells what became of it. */
static sm_claim_state close_claim(const sm_link *link) {
    uint64_t seen = sm_claim(link->round, SM_OPEN);
    /* [6] opal__sm_push_half */
    atomic_compare_exchange_strong(&link->rings.ours->claim, &seen,
                                   sm_claim(link->round, SM_CLOSED));
    return seen >> 3 == link->round ? seen & 7 : SM_CLOSED;
}

static bool is_being_written(const sm_link *link) {
    return link->round_size &&
           atomic_load(&link->rings.ours->claim) == sm_claim(link->round, SM_WRITING);
}

/* `whole`: the bytes up to `end` have arrived. Else the calls are forbidden after all, and
 * every fetch takes the pipeline. */
static bool end_round(sm_link *link, fetch *job, size_t end, bool whole) {
    if (whole) {
        job->front = end;
        finish_if_whole(link, job);
        return true;
    }
    OPAL_LIST_EACH (node, &link->fetches) {
        fetch_at(node)->way = SM_BY_PIPELINE;
        fetch_at(node)->timed = false;
    }
    link->to_ask = &job->in_fetches;
    return true;
}

static bool move_split(sm_link *link, fetch *job) {
    const opal_transfer *transfer = transfer_of(&job->in_fetches);
    if (!link->round_size) {
        size_t left = job->back - job->front, size = left < ROUND_MOST ? left : ROUND_MOST;
        bool sender_is_busy = job->traffic != SM_EXCHANGE && link->on_offer >= transfer->length;
        if (job->way == SM_BY_PULL || sender_is_busy || size < SM_SPLIT_LEAST)
            return end_round(link, job, job->front + size,
                             read_part(link, transfer, (sm_range){job->front, job->front + size}));
        start_round(link, job, size);
        if (job->traffic == SM_EXCHANGE) /* each side first writes its half of the other's round */
            return true;
    }
    sm_claim_state state = is_being_written(link) ? SM_WRITING : close_claim(link);
    if (state == SM_WRITING)
        return false;
    if (state != SM_OPEN && state != SM_WRITTEN && state != SM_UNWRITTEN)
        return !opal__sm_link_break(link, "a damaged claim");

    sm_range theirs = half_of_round(link, job, false);
    size_t end = job->front + link->round_size;
    link->round_size = 0;
    link->no_split |= state == SM_UNWRITTEN;
    if (state == SM_WRITTEN)
        opal__sm_remote_written((char *)transfer->data + theirs.from,
                                (size_t)(theirs.to - theirs.from));
    return end_round(link, job, end,
                     link->round_read &&
                         (state == SM_WRITTEN || read_part(link, transfer, theirs)));
}

static bool can_go_on_alone(const sm_link *link, const fetch *job) {
    return opal__sm_remote_usable(link) && is_contiguous(transfer_of(&job->in_fetches));
}

static bool go_on_alone(sm_link *link, fetch *job) {
    if (!can_go_on_alone(link, job))
        return false;
    int64_t now = opal__now();
    link->quiet_since = link->quiet_since ? link->quiet_since : now;
    size_t from = job->back - job->front > ALONE_STEP ? job->back - ALONE_STEP : job->front;
    if (now - link->quiet_since < PATIENCE ||
        !read_part(link, transfer_of(&job->in_fetches), (sm_range){from, job->back}))
        return false;
    job->back = from;
    finish_if_whole(link, job);
    return true;
}

/* Sends the requests that the ring had no room for, in order. */
static bool ask_the_rest(sm_link *link) {
    bool asked = false;
    for (; link->to_ask;
         link->to_ask = link->to_ask->next == &link->fetches ? NULL : link->to_ask->next) {
        fetch *job = fetch_at(link->to_ask);
        if (job->way != SM_BY_PIPELINE || job->asked)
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
    if (!opal__list_empty(&link->fetches)) {
        fetch *oldest = fetch_at(link->fetches.next);
        worked |=
            oldest->way == SM_BY_PIPELINE ? go_on_alone(link, oldest) : move_split(link, oldest);
    } else if (opal__list_empty(&link->pushes)) {
        link->deferred &= ~(unsigned)SM_BULK;
    }
    return worked;
}

bool opal__sm_bulk_may_sleep(const sm_link *link) {
    bool blocked = link->deferred & SM_WANTS_ROOM || link->out->watch.events & OPAL_WRITABLE;
    if ((!opal__list_empty(&link->pushes) || link->to_ask) && !blocked)
        return false;
    if (opal__list_empty(&link->fetches))
        return true;
    const fetch *oldest = fetch_at(link->fetches.next);
    return oldest->way == SM_BY_PIPELINE ? !can_go_on_alone(link, oldest) : is_being_written(link);
}

void opal__sm_bulk_stop(sm_link *link) {
    *(volatile uint64_t *)&link->cookie = 0; /* the peer reads it from outside */
    atomic_store_explicit(&link->rings.ours->closed, link->segment != NULL, memory_order_relaxed);
    atomic_thread_fence(memory_order_seq_cst); /* [7] store */
    if (!link->round_size || close_claim(link) != SM_WRITING)
        return;
    /* [8] A write that starts after this has no bytes, so only one under way is waited for. */
    link->rings.ours->source = (struct iovec){NULL, 0};
    atomic_thread_fence(memory_order_seq_cst);
    while (is_being_written(link) && opal__sm_remote_may_be_writing(link) &&
           !opal__sm_link_has_ended(link, 1))
        continue;
}
