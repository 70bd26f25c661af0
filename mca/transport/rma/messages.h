/* The messages of one-sided calls that the region's owner serves. Numbers are little-endian.
 *
 * An "ask" is the request message for one access. It goes through the send queue, and holds its
 * credit until the reply is sent. It is the prefix of an eager message or an offer, whose data is
 * the data of a put.
 *
 *     tag     kind (4 bits), atomic's op (4), flags (4), rights (4)
 *     prefix  id (8), region (8), secret (16), offset (8), length or operand (8), expected (8)
 *
 * A reply needs no credit, since its buffer is waiting. Its tag is a status. It contains the ask's
 * id and then: for a get, the bytes; for an atomic, the former value; and for an open, the region's
 * size, the low bits of its address, and a transport's key if a lease is granted. The reply to a
 * long get is an offer, whose prefix is the id.
 *
 * A notice is a control message, whose tag is an opal__notice. */
#ifndef OPAL_MCA_TRANSPORT_RMA_MESSAGES_H
#define OPAL_MCA_TRANSPORT_RMA_MESSAGES_H

#include "mca/transport/protocols.h"
#include "mca/transport/rma/access.h"
#include "mca/transport/rma/key.h"
#include "opal/util/bytes.h"

enum {
    OPAL_ASK_CHANNEL = OPAL_CHANNEL_OF(OPAL__RMA_PROTOCOL, 0),
    OPAL_REPLY_CHANNEL = OPAL_CHANNEL_OF(OPAL__RMA_PROTOCOL, 1),
    OPAL_ASK_SIZE = 56,
    OPAL_OPENED_SIZE = 16 /* an open's reply, without the id and the transport's key */
};

typedef enum opal__notice {
    OPAL__WAKE,   /* a signal has found the owner asleep */
    OPAL__REVOKE, /* the message's number is a lease's id: see lease.c */
    OPAL__RELEASE
} opal__notice;

static inline uint64_t opal__notice_header(opal__notice notice) {
    return opal__header(OPAL__RMA_NOTICE, (opal_envelope){.tag = (int)notice});
}

/* Encodes an ask's prefix, and returns its tag. */
static inline int opal__ask_write(unsigned char bytes[OPAL_ASK_SIZE], uint64_t id,
                                  const opal__grant *grant, const opal__access *access) {
    opal__put64(bytes, id);
    opal__put64(bytes + 8, grant->region);
    memcpy(bytes + 16, grant->secret, OPAL_SECRET_SIZE);
    opal__put64(bytes + 32, access->offset);
    opal__put64(bytes + 40, access->kind == OPAL__ATOMIC ? access->operand : access->length);
    opal__put64(bytes + 48, access->expected);
    return (int)(access->kind | access->op << 4 | access->flags << 8 | grant->rights << 12);
}

/* Decodes an ask. Returns false if it is malformed. */
static inline bool opal__ask_read(const unsigned char bytes[OPAL_ASK_SIZE], int tag, uint64_t *id,
                                  opal__grant *grant, opal__access *access) {
    *id = opal__get64(bytes);
    *grant = (opal__grant){.region = opal__get64(bytes + 8), .rights = (unsigned)tag >> 12};
    memcpy(grant->secret, bytes + 16, OPAL_SECRET_SIZE);
    *access = (opal__access){.kind = (opal__access_kind)(tag & 15),
                             .op = (opal_atomic_op)(tag >> 4 & 15),
                             .flags = (unsigned)tag >> 8 & 15,
                             .offset = (size_t)opal__get64(bytes + 32),
                             .length = (size_t)opal__get64(bytes + 40),
                             .operand = opal__get64(bytes + 40),
                             .expected = opal__get64(bytes + 48)};
    if (access->kind == OPAL__ATOMIC)
        access->length = access->flags & OPAL_RMA_32_BITS ? sizeof(uint32_t) : sizeof(uint64_t);
    return access->kind < OPAL__ACCESS_KINDS && access->op <= OPAL_ATOMIC_XOR && grant->rights &&
           grant->rights <= OPAL_KEY_ALL;
}

#endif
