/* What a rank and the parent of its job say to each other.
 *
 * Each rank has one packet socket, to the parent, which keeps what ranks write to each other until
 * it is read. So the harness takes the same two descriptors from a rank in a job of any size, and
 * maps no shared memory that a test might count or damage. */
#ifndef OPAL_TEST_PACKET_H
#define OPAL_TEST_PACKET_H

#include <stddef.h>

typedef enum packet_kind {
    PACKET_WRITE,   /* bytes for the rank `other` */
    PACKET_READ,    /* asks for `size` bytes from `other`; the answer has none if it has ended */
    PACKET_MEET,    /* answered once all living ranks have sent one, with their number in `size` */
    PACKET_FAILURE, /* a string */
    PACKET_SKIP     /* a string */
} packet_kind;

typedef struct packet_head {
    packet_kind kind;
    int other;
    size_t size;
} packet_head;

enum { PACKET_BODY_MAX = 32 << 10 };

#endif
