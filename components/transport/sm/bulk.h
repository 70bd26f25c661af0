/* The records of a large message's rendezvous. fetch.c describes the protocol. */
#ifndef OPAL_SM_BULK_H
#define OPAL_SM_BULK_H

#include "components/transport/sm/sm.h"

/* The head start: how much of a message its sender may send before it is asked. It is enough to
 * outlast a round trip, and takes 16% off a ping-pong of 16 KiB and 8% off one of 64 KiB. */
enum { SM_HEAD_START = 4 * SM_CHUNK_SIZE };

/* An offer's key is the message's address in the sender, or 0 for a gathered message. */
static inline uint64_t sm_address_of(const opal_transfer *transfer) {
    uint64_t address;
    memcpy(&address, transfer->key, sizeof address);
    return address;
}

/* The payload of SM_FETCH, which asks for this byte range as chunks or parts, and of SM_GO_ON,
 * which asks for a range from the message's start and says that the receiver keeps the head
 * start. */
typedef struct sm_range {
    uint64_t from, to;
} sm_range;

/* The payload of SM_CHUNK: the bytes at `offset` of the message are at `place` in the sender's
 * pool. An SM_PART instead has the offset followed by the bytes themselves. */
typedef struct sm_chunk {
    uint64_t offset;
    sm_place place;
} sm_chunk;

/* ---- pieces.c ---- */

/* opal__sm_gather() copies at most SM_CHUNK_SIZE bytes. */
void opal__sm_gather(opal__copy_way way, void *to, opal_transfer *from, size_t offset,
                     size_t length);
void opal__sm_scatter(opal__copy_way way, opal_transfer *to, size_t offset, const void *from,
                      size_t length);

/* ---- push.c ---- */

/* Handles an SM_FETCH or SM_GO_ON. Returns false if the request is invalid. */
bool opal__sm_push_asked(sm_link *link, uint64_t id, const sm_range *range, bool go_on);

/* Sends a bounded number of parts, and returns whether it sent any. */
bool opal__sm_push_progress(sm_link *link);

#endif
