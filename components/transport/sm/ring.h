/* The memory that two workers share, and the lock-free protocol on it. docs/sm.md argues its
 * ordering line by line; the numbers in brackets here are the pairs there.
 *
 * Each direction is a ring of records with one writer. A record is a word, a header and its bytes;
 * the word is written last, and the word after the last record is always 0. A tiny message goes
 * through the box instead when that is free. Both directions' boxes are one cache line, so in a
 * dialogue the line that brings a message is the one that takes the reply back.
 *
 * The peer may write anything here at any time. So each value is read once and checked, and no
 * position of our own is ever read back. */
#ifndef OPAL_SM_RING_H
#define OPAL_SM_RING_H

#include "opal/util/fast.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

enum {
    SM_APART = 128, /* processors fetch cache lines in pairs */
    SM_RING_MOST = 27 * 1024,
    SM_SEGMENT_LEAST = 4 * 1024,
    SM_SEGMENT_MOST = 56 * 1024,
    SM_PAYLOAD_MAX = 8448,
    SM_RECORD_HEAD = 16,
    SM_BOX_SIZE = 16,
    SM_BURST_BYTES = 2048,
    SM_RETURN_SHARE = 4 /* space is returned a quarter of the ring at a time */
};

/* The longest payload that fits a ring, wrap and all, while a share of it is not yet returned. */
#define SM_PAYLOAD_IN(ring_size) \
    ((((ring_size) - (ring_size) / SM_RETURN_SHARE - 8) / 2 - SM_RECORD_HEAD) / 8 * 8)

_Static_assert(SM_PAYLOAD_IN(SM_RING_MOST) >= SM_PAYLOAD_MAX && (int)SM_BOX_SIZE <= OPAL_TINY,
               "a full-size ring takes every record");

typedef struct sm_box {
    _Atomic uint64_t word; /* the stamp, the length, and the ring position that it comes at */
    uint64_t header;
    unsigned char bytes[SM_BOX_SIZE];
} sm_box;

/* What one side writes and the other reads; only `claim` and `source` are written by both. */
typedef struct sm_side {
    /* Not 0 while it wants a doorbell for a message, and odd while it wants one for room too. The
     * value changes with each sleep, so that one sleep costs one doorbell. */
    alignas(SM_APART) _Atomic uint64_t asleep;
    _Atomic uint64_t closed;            /* it has ended the link, and may use its slots again */
    _Atomic uint64_t has_pool;          /* it has mapped the other's pool */
    _Atomic uint64_t cookie_at, cookie; /* a word in its own memory, and what that holds */
    alignas(SM_APART) _Atomic uint64_t consumed; /* bytes of the other's ring, since the start */
    alignas(SM_APART) _Atomic uint64_t claim;    /* of its split transfer: see fetch.c */
    struct iovec source; /* the bytes that the other side is to write under that claim */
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
    SM_MESSAGE = 0xa1, /* for the front end */
    SM_WRAP,           /* the next record is at the ring's start */
    SM_FETCH,          /* these five are in bulk.h; their header is a transfer's id */
    SM_GO_ON,
    SM_SPLIT,
    SM_CHUNK,
    SM_PART,
    SM_DETOUR /* in place of a record that is too long for the ring, and has gone over the socket */
} sm_kind;

/* A record's word: length (16 bits), kind (8), boxed (8), unboxed (8), and 24 zeros. The two counts
 * are its stamp: how many messages the writer has put in its box, and taken from the other's. The
 * first keeps box and ring in order, and the second frees the box at no cost. A box's word has the
 * low bits of the ring position in place of the zeros. */
enum { SM_KIND_SHIFT = 16, SM_BOXED_SHIFT = 24, SM_UNBOXED_SHIFT = 32, SM_POSITION_SHIFT = 40 };

OPAL_INLINE uint64_t sm_stamp(uint8_t boxed, uint8_t unboxed) {
    return (uint64_t)boxed << SM_BOXED_SHIFT | (uint64_t)unboxed << SM_UNBOXED_SHIFT;
}

OPAL_INLINE size_t sm_record_size(size_t length) {
    return SM_RECORD_HEAD + ((length + 7) & ~(size_t)7);
}

OPAL_INLINE _Atomic uint64_t *sm_word(unsigned char *record) {
    return (_Atomic uint64_t *)(void *)record;
}

/* Our end of both rings. A position counts bytes since the start, over all laps. */
typedef struct sm_rings {
    unsigned char *out, *out_end; /* where the next record goes, and how far there is room */
    uint64_t stamp;               /* of our next word */
    bool box_free;
    uint8_t boxed, unboxed, acknowledged; /* the last: the peer's `unboxed`, as far as we know */
    sm_box *our_box, *their_box;
    sm_side *ours, *theirs;
    unsigned char *out_ring;
    size_t size, payload_most;
    uint64_t out_lap, out_freed; /* the position of the ring's start, and the peer's `consumed` */

    unsigned char *in; /* the next record */
    uint64_t
        expected; /* its word without the length, if it is a message with no news in its stamp */
    uint64_t box_seen;
    unsigned char *in_ring, *return_at; /* space is returned when `in` has passed this */
    uint64_t in_lap;
} sm_rings;

OPAL_INLINE uint64_t sm_out_position(const sm_rings *rings) {
    return rings->out_lap + (uint64_t)(rings->out - rings->out_ring);
}

OPAL_INLINE uint64_t sm_in_position(const sm_rings *rings) {
    return rings->in_lap + (uint64_t)(rings->in - rings->in_ring);
}

/* Whether a record fits without asking the peer. The word after it needs room too. */
OPAL_INLINE bool sm_ring_fits(const sm_rings *rings, size_t length) {
    return sm_record_size(length) < (size_t)(rings->out_end - rings->out);
}

/* A burst's stores would wait for their lines one by one, since the peer has had each from the last
 * lap. This asks for them all at once; not for the first, which the peer polls. */
OPAL_INLINE void sm_ring_warm(const sm_rings *rings) {
    size_t room = (size_t)(rings->out_end - rings->out);
    for (size_t at = OPAL_CACHE_LINE; at < SM_BURST_BYTES && at < room; at += OPAL_CACHE_LINE)
        opal__prefetch_to_write(rings->out + at);
}

/* Publishes the record at `out`, which fits and whose bytes are in place. */
OPAL_INLINE void sm_ring_publish(sm_rings *rings, sm_kind kind, uint64_t header, size_t length) {
    unsigned char *record = rings->out;
    uint64_t word = rings->stamp | (uint64_t)kind << SM_KIND_SHIFT | length;
    rings->out = record + sm_record_size(length);
    atomic_store_explicit(sm_word(rings->out), 0, memory_order_relaxed);
    memcpy(record + 8, &header, 8);
    atomic_store_explicit(sm_word(record), word, memory_order_release); /* [1] sm_ring_peek */
}

OPAL_INLINE uint64_t sm_ring_peek(const sm_rings *rings) {
    return atomic_load_explicit(sm_word(rings->in), memory_order_acquire); /* [1] sm_ring_publish */
}

OPAL_INLINE void sm_box_put(sm_rings *rings, uint64_t header, const void *data, size_t length) {
    sm_box *box = rings->our_box;
    rings->box_free = false;
    rings->stamp = sm_stamp(++rings->boxed, rings->unboxed);
    uint64_t word = sm_out_position(rings) << SM_POSITION_SHIFT | rings->stamp | length;
    opal__copy_tiny(box->bytes, data, length);
    box->header = header;
    atomic_store_explicit(&box->word, word, memory_order_release); /* [2] sm_box_peek */
}

OPAL_INLINE uint64_t sm_box_peek(const sm_rings *rings) {
    return atomic_load_explicit(&rings->their_box->word, memory_order_acquire); /* [2] sm_box_put */
}

#endif
