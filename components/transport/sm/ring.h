/* The memory that two workers share, and the lock-free protocol on it. docs/internals/sm.md
 * explains why the memory ordering is correct. Numbers in brackets refer to its paragraphs, and the
 * name after a number is the other side of the pairing.
 *
 * Each direction is a ring of records with one writer. A record is a control word, a header and the
 * payload. The word is written last, and the word after the last record is always 0.
 *
 * A tiny message goes through a "box", a mailbox for one message, if its sender holds one. A link
 * has two boxes in one cache line. Each side starts with one, and sending a message hands its box
 * to the receiver. So the cache line that brings a message also takes the reply back, and when both
 * sides send at once it carries two messages at a time.
 *
 * The peer may write anything here at any time. So each value is read once and validated, and we
 * never read our own positions back from shared memory. */
#ifndef OPAL_SM_RING_H
#define OPAL_SM_RING_H

#include "opal/util/fast.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SM_APART = 128, /* processors fetch cache lines in pairs */
    SM_RING_MOST = 27 * 1024,
    SM_SEGMENT_LEAST = 4 * 1024,
    SM_SEGMENT_MOST = 56 * 1024,
    SM_PAYLOAD_MAX = 8448,
    SM_RECORD_HEAD = 16,
    SM_BOX_SIZE = 16,
    SM_RETURN_SHARE = 4 /* space is returned a quarter of the ring at a time */
};

/* The longest payload that fits a ring, allowing for a wrap, while a quarter of the ring has not
 * been returned yet. */
#define SM_PAYLOAD_IN(ring_size) \
    ((((ring_size) - (ring_size) / SM_RETURN_SHARE - 8) / 2 - SM_RECORD_HEAD) / 8 * 8)

_Static_assert(SM_PAYLOAD_IN(SM_RING_MOST) >= SM_PAYLOAD_MAX && (int)SM_BOX_SIZE <= OPAL_TINY,
               "a full-size ring takes every record");

typedef struct sm_box {
    _Atomic uint64_t word; /* like a record's word, plus the ring position at which it was sent */
    uint64_t header;
    unsigned char bytes[SM_BOX_SIZE];
} sm_box;

/* What one side writes and the other reads. */
typedef struct sm_side {
    /* Non-zero while this side wants a doorbell (a wake-up packet on the socket) for a new message,
     * and odd if it also wants one for free space. The value changes with each sleep, so that one
     * sleep costs one doorbell. */
    alignas(SM_APART) _Atomic uint64_t asleep;
    _Atomic uint64_t closed;   /* this side has ended the link, and may reuse its pool slots */
    _Atomic uint64_t has_pool; /* this side has mapped the other's pool */
    _Atomic uint64_t cookie_at, cookie; /* the address and value of a private word: see remote.c */
    /* Total bytes that this side has read from the other's ring. */
    alignas(SM_APART) _Atomic uint64_t consumed;
} sm_side;

/* Index 0 belongs to the link's leader. */
typedef struct sm_shared {
    alignas(SM_APART) sm_box boxes[2];
    sm_side sides[2];
    alignas(SM_APART) unsigned char rings[]; /* two, as large as the segment allows */
} sm_shared;

_Static_assert(sizeof(sm_box) == 32 &&
                   sizeof(sm_shared) + 2 * (size_t)SM_RING_MOST <= SM_SEGMENT_MOST,
               "the layout");

typedef enum sm_kind {
    SM_MESSAGE = 0xa1, /* a message for the front end */
    SM_POOLED,         /* a message whose bytes are in the pool; the payload is an sm_place */
    SM_WRAP,           /* the next record is at the ring's start */
    SM_FETCH,          /* for these four see bulk.h; their header is a transfer's id */
    SM_GO_ON,
    SM_CHUNK,
    SM_PART,
    SM_DETOUR, /* stands for a record that was too long for the ring and went over the socket */
    SM_LEADERS_BOX, /* these two appear in a box's word, and name its writer */
    SM_FOLLOWERS_BOX
} sm_kind;

/* A record's word: length (16 bits), kind (8), stamp (8) and 32 zeros. The stamp counts the boxes
 * that the writer has sent, which keeps boxes and ring in order. A box's word has the low bits of
 * the ring position in place of the zeros. */
enum { SM_KIND_SHIFT = 16, SM_STAMP_SHIFT = 24, SM_POSITION_SHIFT = 32 };

/* Replaces the length in a box that is handed back without a message. */
enum { SM_BOX_EMPTY = UINT16_MAX };

OPAL_INLINE uint32_t sm_label(sm_kind kind, uint8_t stamp) {
    return (uint32_t)kind << SM_KIND_SHIFT | (uint32_t)stamp << SM_STAMP_SHIFT;
}

OPAL_INLINE size_t sm_record_size(size_t length) {
    return SM_RECORD_HEAD + ((length + 7) & ~(size_t)7);
}

OPAL_INLINE _Atomic uint64_t *sm_word(unsigned char *record) {
    return (_Atomic uint64_t *)(void *)record;
}

/* Our end of both rings. A position counts bytes since the start, over all laps. */
typedef struct sm_rings {
    /* Where the next record goes, and the end of the known free space. */
    unsigned char *out, *out_end;
    bool may_box;
    uint8_t boxed, unboxed;       /* how many boxes we have sent, and taken */
    uint8_t our_kind, their_kind; /* the sm_kind in each side's box words */
    sm_box *our_box, *their_box;  /* the box that each side will send next */
    sm_side *ours, *theirs;
    unsigned char *out_ring;
    size_t size, payload_most;
    uint64_t out_lap, out_freed; /* the position of this lap's start; the peer's `consumed` */

    unsigned char *in;                  /* the next record */
    uint32_t box_label;                 /* the kind and stamp expected in the peer's next box */
    unsigned char *in_ring, *return_at; /* space is returned when `in` has passed this */
    uint64_t in_lap;
} sm_rings;

OPAL_INLINE uint64_t sm_out_position(const sm_rings *rings) {
    return rings->out_lap + (uint64_t)(rings->out - rings->out_ring);
}

OPAL_INLINE uint64_t sm_in_position(const sm_rings *rings) {
    return rings->in_lap + (uint64_t)(rings->in - rings->in_ring);
}

/* Whether a record fits without rereading the peer's `consumed`. The word after the record needs
 * room too. */
OPAL_INLINE bool sm_ring_fits(const sm_rings *rings, size_t length) {
    return sm_record_size(length) < (size_t)(rings->out_end - rings->out);
}

/* Prefetches ring lines for writing. The peer's cache holds each line from the last lap, so a
 * burst's stores would otherwise wait for the lines one by one. Prefetching a little ahead, as many
 * lines as the last `length` bytes used, takes a third off stream_8 between cores that share no
 * cache, and a fifth otherwise. Twice as far ahead it gains nothing. */
OPAL_INLINE void sm_ring_look_ahead(const sm_rings *rings, size_t length) {
    enum { AHEAD = 3 * OPAL_CACHE_LINE };
    size_t room = (size_t)(rings->out_end - rings->out);
    for (size_t at = AHEAD; at <= AHEAD + length && at < room; at += OPAL_CACHE_LINE)
        opal__prefetch_to_write(rings->out + at);
}

/* Publishes the record at `out`, which fits and whose bytes are in place. */
OPAL_INLINE void sm_ring_publish(sm_rings *rings, sm_kind kind, uint64_t header, size_t length) {
    unsigned char *record = rings->out;
    uint64_t word = sm_label(kind, rings->boxed) | length;
    rings->out = record + sm_record_size(length);
    atomic_store_explicit(sm_word(rings->out), 0, memory_order_relaxed);
    memcpy(record + 8, &header, 8);
    atomic_store_explicit(sm_word(record), word, memory_order_release); /* [1] sm_ring_peek */
}

OPAL_INLINE uint64_t sm_ring_peek(const sm_rings *rings) {
    return atomic_load_explicit(sm_word(rings->in), memory_order_acquire); /* [1] sm_ring_publish */
}

OPAL_INLINE int sm_boxes_held(const sm_rings *rings) {
    return (uint8_t)(rings->unboxed + 1 - rings->boxed);
}

/* Each side sends the boxes in the order in which it got them, so it alternates between the two. */
OPAL_INLINE sm_box *sm_other_box(sm_box *box) {
    return (uintptr_t)box % OPAL_CACHE_LINE ? box - 1 : box + 1;
}

/* Publishes `our_box`, which we hold and whose header and bytes are in place. */
OPAL_INLINE void sm_box_publish(sm_rings *rings, size_t length) {
    sm_box *box = rings->our_box;
    uint64_t word = sm_out_position(rings) << SM_POSITION_SHIFT |
                    sm_label(rings->our_kind, ++rings->boxed) | length;
    atomic_store_explicit(&box->word, word, memory_order_release); /* [2] sm_box_peek */
    rings->our_box = sm_other_box(box);
    rings->may_box = sm_boxes_held(rings);
}

/* The word of the peer's next box, or 0 if that has not come. */
OPAL_INLINE uint64_t sm_box_peek(const sm_rings *rings) {
    /* [2] sm_box_publish */
    uint64_t word = atomic_load_explicit(&rings->their_box->word, memory_order_acquire);
    return (word & UINT32_MAX & ~(uint64_t)UINT16_MAX) == rings->box_label ? word : 0;
}

#endif
