/* Sending and receiving records: through boxes and rings, or the socket until those exist. */
#include "components/transport/sm/sm.h"

#include "opal/util/clock.h"

enum {
    POOLED_LEAST = 2048, /* the shortest eager message that uses the pool, in bytes */
    BATCH = 256,         /* the most records per call of `progress` */
    BURST_LEAST = 3,     /* consecutive records that count as a burst */
    BURST_LEAD = 200     /* nanoseconds that the reader of a burst pauses */
};

/* Without a segment the link points at dummy memory, in which no record ever arrives or fits. That
 * saves the fast paths a test. */
void opal__sm_rings_init(sm_link *link) {
    sm_rings *rings = &link->rings;
    if (!link->segment) {
        rings->in = rings->out = rings->out_end = (unsigned char *)&link->dummy_word;
        rings->their_box = (sm_box *)(void *)&link->dummy_word;
        rings->ours = &link->endpoint->dummy_sides[0];
        rings->theirs = &link->endpoint->dummy_sides[1];
        return;
    }
    sm_shared *shared = opal_segment_address(link->segment);
    size_t size = (opal_segment_size(link->segment) - sizeof *shared) / 2 / SM_APART * SM_APART;
    size_t us = !link->base->leads;
    rings->size = size < SM_RING_MOST ? size : SM_RING_MOST;
    size_t most = SM_PAYLOAD_IN(rings->size);
    rings->payload_most = most < SM_PAYLOAD_MAX ? most : SM_PAYLOAD_MAX;
    rings->our_box = &shared->boxes[us];
    rings->our_kind = us ? SM_FOLLOWERS_BOX : SM_LEADERS_BOX;
    rings->their_kind = us ? SM_LEADERS_BOX : SM_FOLLOWERS_BOX;
    rings->box_label = sm_label(rings->their_kind, 1);
    rings->ours = &shared->sides[us];
    rings->theirs = &shared->sides[!us];
    rings->out = rings->out_end = rings->out_ring = shared->rings + us * rings->size;
    rings->in_ring = shared->rings + !us * rings->size;
    rings->return_at = rings->in_ring + rings->size / SM_RETURN_SHARE;
}

void opal__sm_rings_start_reading(sm_link *link) {
    sm_shared *shared = opal_segment_address(link->segment);
    link->rings.in = link->rings.in_ring;
    link->rings.their_box = &shared->boxes[link->base->leads];
    opal__sm_link_activate(link, 0);
    link->reads_ring = true;
    sm_count_unpolled(link->endpoint, -1);
}

OPAL_NOINLINE void opal__sm_ring_doorbell(sm_link *link, uint64_t asleep) {
    if (asleep != link->last_doorbell) /* a socket too full for a doorbell is readable anyway */
        opal__sm_packet_send(link, (sm_packet){.kind = SM_DOORBELL}, NULL, 0, -1);
    link->last_doorbell = asleep;
}

/* ---- Sending ---- */

void opal__sm_ring_refresh(sm_link *link) {
    sm_rings *rings = &link->rings;
    opal__sm_link_activate(link, 0); /* only an active link may have room */
    /* [3] return_space: the peer has finished reading what it says it has consumed. */
    uint64_t consumed = atomic_load_explicit(&rings->theirs->consumed, memory_order_acquire);
    if (consumed < rings->out_freed || consumed > sm_out_position(rings)) {
        link->corrupted = true;
        opal__sm_link_activate(link, SM_ENDING);
        return;
    }
    rings->out_freed = consumed;
    rings->may_box = link->writes_ring && sm_boxes_held(rings);
    uint64_t end = consumed + rings->size - rings->out_lap;
    rings->out_end = rings->out_ring + (end < rings->size ? end : rings->size);
}

void opal__sm_ring_blocked(sm_link *link) {
    if (!(link->deferred & SM_WANTS_ROOM))
        link->blocked_at = link->rings.out_freed;
    opal__sm_link_activate(link, SM_WANTS_ROOM);
}

static bool make_room(sm_link *link, size_t length) {
    sm_rings *rings = &link->rings;
    opal__sm_ring_refresh(link);
    size_t size = sm_record_size(length);
    bool past_end = size >= (size_t)(rings->out_ring + rings->size - rings->out);
    if (past_end && rings->out_freed > rings->out_lap + size) {
        atomic_store_explicit(sm_word(rings->out_ring), 0, memory_order_relaxed);
        atomic_store_explicit(sm_word(rings->out), sm_label(SM_WRAP, rings->boxed),
                              memory_order_release); /* [1] sm_ring_peek */
        rings->out = rings->out_ring;
        rings->out_end = rings->out_ring + (rings->out_freed - rings->out_lap);
        rings->out_lap += rings->size;
    }
    if (sm_ring_fits(rings, length))
        return true;
    opal__sm_ring_blocked(link);
    return false;
}

/* Returns where the next record's payload goes, or NULL if there is no room. A side whose messages
 * are all too long for a box would end up holding both boxes, so it hands one back here. Boxes that
 * change hands take 40% off exchange_8 between cores that share no cache, compared with one fixed
 * box per direction. */
OPAL_INLINE unsigned char *reserve(sm_link *link, size_t length) {
    sm_rings *rings = &link->rings;
    if (!sm_ring_fits(rings, length) && !make_room(link, length))
        return NULL;
    if (sm_boxes_held(rings) == 2)
        sm_box_publish(rings, SM_BOX_EMPTY);
    return rings->out + SM_RECORD_HEAD;
}

/* Sends a record over the socket. If the link has a ring, an SM_DETOUR takes the record's place
 * there, which keeps the order. */
OPAL_NOINLINE static bool send_over_socket(sm_link *link, sm_packet head, const void *first,
                                           size_t first_length, const void *rest,
                                           size_t rest_length) {
    if (link->writes_ring && !sm_ring_fits(&link->rings, 0) && !make_room(link, 0))
        return false;
    unsigned char joined[SM_PAYLOAD_MAX];
    opal__copy(joined, first, first_length);
    opal__copy(joined + first_length, rest, rest_length);
    if (!opal__sm_packet_send(link, head, joined, first_length + rest_length, -1))
        return false;
    if (link->writes_ring)
        sm_ring_publish(&link->rings, SM_DETOUR, 0, 0);
    else
        opal__sm_share_if_due(link);
    return true;
}

bool opal__sm_record_send(sm_link *link, sm_kind kind, uint64_t header, const void *first,
                          size_t first_length, const void *rest, size_t rest_length) {
    size_t length = first_length + rest_length;
    if (OPAL_UNLIKELY(!link->writes_ring || length > link->rings.payload_most))
        return send_over_socket(link, (sm_packet){SM_RECORD, kind, header}, first, first_length,
                                rest, rest_length);
    unsigned char *bytes = reserve(link, length);
    if (!bytes)
        return false;
    opal__copy(bytes, first, first_length);
    opal__copy(bytes + first_length, rest, rest_length);
    sm_ring_publish(&link->rings, kind, header, length);
    return true;
}

/* Finishes a send. The fence in sm_wake() waits for the record to reach the other core, which in a
 * burst would be most of the cost. So the messages after a burst's first are held: they are
 * published, and the peer nearly always sees them, but they count as sent only after one shared
 * fence in the next `progress`. */
OPAL_INLINE opal_status sent(sm_link *link, size_t length, unsigned flags) {
    if (flags & OPAL_SEND_MAY_HOLD) {
        if (OPAL_LIKELY(link->deferred & SM_BURST)) {
            link->deferred |= SM_HELD;
            sm_ring_look_ahead(&link->rings, length);
            sm_wake_if_seen_asleep(link);
            return OPAL_PENDING;
        }
        link->deferred |= SM_BURST;
    }
    link->used = true;
    sm_wake(link);
    return OPAL_OK;
}

/* Whether an eager message goes through the pool. A ring holds only a few long messages, and cannot
 * give them their source's alignment. The pool takes a sixth to a quarter off a stream of 8 KiB,
 * and 5% off exchange_8k. A link gets the pool once its ring has wrapped. If passing the pool
 * fails, it tries again in each lap. */
static bool takes_slot(sm_link *link, size_t length) {
    if (length < POOLED_LEAST)
        return false;
    if (!link->pool_shown && link->rings.out_lap > link->pool_tried_in) {
        link->pool_tried_in = link->rings.out_lap;
        opal__sm_slots_show(link);
    }
    return opal__sm_slots_available(link, true);
}

static opal_status send_pooled(sm_link *link, uint64_t header, opal_piece head, opal_piece body,
                               unsigned flags) {
    sm_pool *pool = &link->endpoint->pool;
    unsigned char *bytes = reserve(link, sizeof(sm_place));
    if (!bytes)
        return OPAL_AGAIN;
    sm_place place = opal__sm_loan_place(pool, &link->loan, (uintptr_t)body.data - head.length,
                                         head.length + body.length);
    opal__copy(pool->start + place.start, head.data, head.length);
    opal__copy_by(link->endpoint->tuning->copy, pool->start + place.start + head.length, body.data,
                  body.length);
    memcpy(bytes, &place, sizeof place);
    sm_ring_publish(&link->rings, SM_POOLED, header, sizeof place);
    opal__sm_loan_take(pool, &link->loan, place, sm_out_position(&link->rings), true);
    return sent(link, sizeof place, flags);
}

OPAL_NOINLINE static opal_status send_any(sm_link *link, uint64_t header, const void *data,
                                          size_t length, unsigned flags) {
    if (OPAL_UNLIKELY(takes_slot(link, length)))
        return send_pooled(link, header, (opal_piece){0}, (opal_piece){(void *)data, length},
                           flags);
    if (!opal__sm_record_send(link, SM_MESSAGE, header, data, length, NULL, 0))
        return OPAL_AGAIN;
    return link->writes_ring ? sent(link, length, flags) : OPAL_OK;
}

opal_status opal__sm_send(opal_link *base, uint64_t header, const void *data, size_t length,
                          unsigned flags) {
    sm_link *link = base->state;
    sm_rings *rings = &link->rings;
    if (length > SM_BOX_SIZE)
        return send_any(link, header, data, length, flags);
    if (rings->may_box) {
        opal__copy_tiny(rings->our_box->bytes, data, length);
        rings->our_box->header = header;
        sm_box_publish(rings, length);
    } else if (OPAL_LIKELY(sm_ring_fits(rings, length))) {
        opal__copy_tiny(rings->out + SM_RECORD_HEAD, data, length);
        sm_ring_publish(rings, SM_MESSAGE, header, length);
    } else {
        return send_any(link, header, data, length, flags);
    }
    return sent(link, length, flags);
}

static void *join(unsigned char *to, const opal_piece *pieces, size_t count) {
    for (size_t i = 0, at = 0; i < count; at += pieces[i++].length)
        opal__copy(to + at, pieces[i].data, pieces[i].length);
    return to;
}

/* More than two pieces are joined first, as in pieces.c, which takes up to 40% off 4 KiB. */
opal_status opal__sm_send_pieces(opal_link *base, uint64_t header, const opal_piece *pieces,
                                 size_t count, size_t length, unsigned flags) {
    sm_link *link = base->state;
    if (count == 2 && pieces[1].length >= POOLED_LEAST && takes_slot(link, length))
        return send_pooled(link, header, pieces[0], pieces[1], flags);
    if (count > 2 || !link->writes_ring || length > link->rings.payload_most) {
        unsigned char joined[SM_PAYLOAD_MAX];
        return send_any(link, header, join(joined, pieces, count), length, flags);
    }
    unsigned char *bytes = reserve(link, length);
    if (!bytes)
        return OPAL_AGAIN;
    join(bytes, pieces, count);
    sm_ring_publish(&link->rings, SM_MESSAGE, header, length);
    return sent(link, length, flags);
}

/* ---- Receiving ---- */

bool opal__sm_record_handle(sm_link *link, sm_kind kind, uint64_t header, const void *bytes,
                            size_t length) {
    if (kind == SM_MESSAGE)
        return opal_link_deliver(link->base, header, bytes, length);
    if (kind == SM_POOLED && length == sizeof(sm_place)) {
        sm_place place;
        memcpy(&place, bytes, sizeof place);
        const void *pooled = opal__sm_slots_find(link, place);
        return pooled && opal_link_deliver(link->base, header, pooled, place.length);
    }
    return opal__sm_bulk_handle(link, kind, header, bytes, length);
}

static void return_space(sm_link *link) {
    sm_rings *rings = &link->rings;
    rings->return_at = rings->in + rings->size / SM_RETURN_SHARE;
    atomic_store_explicit(&rings->ours->consumed, sm_in_position(rings),
                          memory_order_release); /* [3] opal__sm_ring_refresh */
    atomic_thread_fence(memory_order_seq_cst);   /* [4] the fence in sm.c's fall_asleep */
    uint64_t asleep = atomic_load_explicit(&rings->theirs->asleep, memory_order_relaxed);
    if (asleep & 1)
        opal__sm_ring_doorbell(link, asleep);
}

/* Receives the peer's next box. [5] The box is ours to write from then on, so its bytes are copied
 * out before delivery. */
OPAL_INLINE bool take_box(sm_link *link, uint64_t word) {
    sm_rings *rings = &link->rings;
    sm_box *box = rings->their_box;
    size_t length = (uint16_t)word;
    if (OPAL_UNLIKELY(!word || sm_boxes_held(rings) == 2 ||
                      (length > SM_BOX_SIZE && length != SM_BOX_EMPTY)))
        return opal__sm_link_break(link, "a damaged box");
    unsigned char bytes[SM_BOX_SIZE];
    memcpy(bytes, box->bytes, sizeof bytes);
    rings->their_box = sm_other_box(box);
    rings->box_label = sm_label(rings->their_kind, (uint8_t)(++rings->unboxed + 1));
    rings->may_box = link->writes_ring;
    return length == SM_BOX_EMPTY || opal_link_deliver(link->base, box->header, bytes, length);
}

OPAL_INLINE bool is_due(const sm_rings *rings, uint64_t box_word) {
    return box_word >> SM_POSITION_SHIFT == (uint32_t)sm_in_position(rings);
}

/* Handles a record that is not a plain message, or the boxed message that precedes the record. */
OPAL_NOINLINE static bool take_any(sm_link *link, uint64_t word) {
    sm_rings *rings = &link->rings;
    sm_kind kind = (uint8_t)(word >> SM_KIND_SHIFT);
    size_t length = (uint16_t)word, left = (size_t)(rings->in_ring + rings->size - rings->in);
    bool in_place = kind == SM_WRAP ? left <= sm_record_size(rings->payload_most)
                                    : sm_record_size(length) < left;
    if (word >> SM_POSITION_SHIFT || !in_place)
        return opal__sm_link_break(link, "a damaged record");
    if ((uint8_t)(word >> SM_STAMP_SHIFT) != rings->unboxed)
        return take_box(link, sm_box_peek(rings));

    unsigned char *record = rings->in;
    if (kind == SM_WRAP) {
        rings->in = rings->in_ring;
        rings->in_lap += rings->size;
        return_space(link);
        return true;
    }
    uint64_t header;
    memcpy(&header, record + 8, 8);
    rings->in += sm_record_size(length);
    if (kind == SM_DETOUR && ++link->detours > 0)
        opal__sm_link_activate(link, SM_DETOUR_DUE);
    if (kind == SM_DETOUR)
        return link->detours <= 0;
    /* Return space now, which also frees the sender's pool slot. */
    if (kind == SM_CHUNK || kind == SM_POOLED)
        rings->return_at = rings->in_ring;
    return opal__sm_record_handle(link, kind, header, record + SM_RECORD_HEAD, length);
}

/* A reader that closely follows a burst takes each cache line from the writer while the writer is
 * still filling it. This pause takes 15% off the thread-safe stream_8, and 10% off a stream of 512
 * bytes. */
static void fall_behind(void) {
    for (int64_t until = opal__now() + BURST_LEAD; opal__now() < until;)
        continue;
}

OPAL_NOINLINE static void take_records(sm_link *link, uint64_t word) {
    sm_rings *rings = &link->rings;
    const unsigned char *end = rings->in_ring + rings->size;
    bool go_on = true;
    int left = BATCH, burst_at = BATCH - BURST_LEAST;
    for (; word && go_on && left; left--, word = go_on ? sm_ring_peek(rings) : 0) {
        unsigned char *record = rings->in;
        uint64_t length = word ^ sm_label(SM_MESSAGE, rings->unboxed), header;
        if (OPAL_UNLIKELY(length > SM_PAYLOAD_MAX ||
                          sm_record_size(length) >= (size_t)(end - record))) {
            go_on = take_any(link, word);
            /* Counts as 16 records, since it may be a whole chunk. */
            left = left > 16 ? left - 15 : 1;
            burst_at -= 15; /* but as only one when detecting a burst */
            continue;
        }
        rings->in = record + sm_record_size(length);
        memcpy(&header, record + 8, 8);
        go_on = opal_link_deliver(link->base, header, record + SM_RECORD_HEAD, length);
    }
    if (rings->in >= rings->return_at)
        return_space(link);
    if (go_on && !word && left <= burst_at)
        fall_behind();
}

void opal__sm_ring_receive(sm_link *link) {
    sm_rings *rings = &link->rings;
    link->used = true;
    uint64_t box = sm_box_peek(rings), word;
    if (box && is_due(rings, box)) {
        if (take_box(link, box) && (uint16_t)box == SM_BOX_EMPTY && (word = sm_ring_peek(rings)))
            take_records(link, word);
    } else if ((word = sm_ring_peek(rings))) {
        take_records(link, word);
    } else if (box) { /* [2] makes every earlier record visible, so one is missing */
        opal__sm_link_break(link, "a damaged box");
    }
}

/* Each step handles at least one record, so the bound stops only a peer that keeps writing. */
void opal__sm_ring_drain(sm_link *link) {
    for (size_t left = link->rings.size / SM_RECORD_HEAD + 2;
         left && !link->ended && link->detours <= 0 && sm_ring_has_news(link); left--)
        opal__sm_ring_receive(link);
}
