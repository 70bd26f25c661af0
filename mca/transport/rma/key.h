/* The format of a key. Numbers are little-endian.
 *
 *     "OPK", version (1 byte), owner's id (4), owner's instance (8), region's id (8), secret (16),
 *     rights (4), fd (4), slot's offset (8), descriptor (320), checksum of all that (8)
 *
 * A region has a random secret for each set of rights, and only the secret grants access. The fd,
 * the offset and the segment descriptor let a peer on the owner's machine find the region's slot
 * (see slot.h). */
#ifndef OPAL_MCA_TRANSPORT_RMA_KEY_H
#define OPAL_MCA_TRANSPORT_RMA_KEY_H

#include "mca/transport/core/address.h"

#include <opal/rma.h>
#include <opal/segment.h>

enum { OPAL_KEY_ALL = OPAL_KEY_READ | OPAL_KEY_WRITE };

/* The credentials that an access presents to the owner. */
typedef struct opal__grant {
    uint64_t region;
    unsigned rights; /* 1 to OPAL_KEY_ALL */
    unsigned char secret[OPAL_SECRET_SIZE];
} opal__grant;

typedef struct opal__key {
    int owner;
    uint64_t instance;
    opal__grant grant;
    int fd;
    uint64_t slot_offset;
    opal_segment_descriptor descriptor; /* zeros if the slot is not shared */
} opal__key;

void opal__key_write(const opal__key *key, opal_key *bytes);
opal_status opal__key_read(const opal_key *bytes, opal__key *key);

#endif
