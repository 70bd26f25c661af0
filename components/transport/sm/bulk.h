/* What the two sides of a large message say to each other. */
#ifndef OPAL_SM_BULK_H
#define OPAL_SM_BULK_H

#include "components/transport/sm/sm.h"

/* A sender may send this much of a message before it is asked: enough to outlast a round trip. That
 * takes 16% off a ping-pong of 16 KiB, and 8% off one of 64 KiB. */
enum { SM_HEAD_START = 4 * SM_CHUNK_SIZE };

/* An offer's key is the message's address, or 0 if it lies in pieces. */
static inline uint64_t sm_address_of(const opal_transfer *transfer) {
    uint64_t address;
    memcpy(&address, transfer->key, sizeof address);
    return address;
}

/* SM_FETCH: send these bytes of the message, as chunks and parts. SM_GO_ON: the same from the
 * message's start, but what you have sent unasked will be kept. */
typedef struct sm_range {
    uint64_t from, to;
} sm_range;

/* SM_CHUNK: these bytes are in a slot of the sender's pool. SM_PART has the offset, and then the
 * bytes themselves. */
typedef struct sm_chunk {
    uint64_t offset;
    sm_place place;
} sm_chunk;

/* ---- pieces.c ---- */

/* The first copies at most a chunk. */
void opal__sm_gather(opal__copy_way way, void *to, opal_transfer *from, size_t offset,
                     size_t length);
void opal__sm_scatter(opal__copy_way way, opal_transfer *to, size_t offset, const void *from,
                      size_t length);

/* ---- push.c ---- */

/* Returns false for a request that no receiver would send. */
bool opal__sm_push_asked(sm_link *link, uint64_t id, const sm_range *range, bool go_on);

/* Sends a bounded number of parts, and returns whether it did any. */
bool opal__sm_push_progress(sm_link *link);

#endif
