/* The bytes that tcp publishes and sends. Every number is little-endian.
 *
 *   address   version:1 privacy:1 count:1, then count times: family:1 (4 or 6) port:2 ip:16
 *   hello     "OPAL" version:2 0:2 greeting:40        the connecting side's first bytes
 *   reply     "OPAL" version:2 opening:2 answer:16    the listening side's
 *   frame     kind:1 length:3 word:8, then length bytes; all that follows a welcome
 *
 * On an encrypted connection a TLS handshake comes first, and the rest travels in its records.
 *
 * A frame whose bytes go straight from the host's buffer ends with one more byte, a wire_trailer,
 * since the buffer may turn out to be unreadable when the frame has begun. */
#ifndef OPAL_TCP_WIRE_H
#define OPAL_TCP_WIRE_H

#include "opal/util/bytes.h"

#include <opal/transport_component.h>

enum {
    WIRE_VERSION = 3,
    WIRE_ADDRS_MAX = 32,
    WIRE_ADDR_SIZE = 19,
    WIRE_ADDRESS_HEAD = 3,
    WIRE_ADDRESS_MAX = WIRE_ADDRESS_HEAD + WIRE_ADDRS_MAX * WIRE_ADDR_SIZE,
    WIRE_OPENING_SIZE = 8,
    WIRE_HELLO_SIZE = WIRE_OPENING_SIZE + OPAL_GREETING_SIZE,
    WIRE_REPLY_SIZE = WIRE_OPENING_SIZE + OPAL_ANSWER_SIZE,
    WIRE_HEADER_SIZE = 12,
    WIRE_TRAILER_SIZE = 1,
    WIRE_MESSAGE_MAX = 256 << 10,
    WIRE_DATA_MAX = 1 << 20,
    WIRE_PADDING_MAX = 4096,
    /* A message does not count as sent while the peer may have more than this unread. */
    WIRE_UNREAD_MAX = 1 << 20
};

/* An IP address. One of version 4 fills the first four bytes, and the rest are zero. */
typedef struct tcp_ip {
    unsigned char family; /* 4 or 6 */
    unsigned char bytes[16];
} tcp_ip;

/* Where a worker listens. */
typedef struct tcp_addr {
    tcp_ip ip;
    uint16_t port;
} tcp_addr;

/* How a worker treats connections that are not on loopback. */
typedef enum wire_privacy {
    WIRE_CLEAR,
    WIRE_ENCRYPTED,
    WIRE_UNABLE /* it is set to encrypt them, and was built without OpenSSL */
} wire_privacy;

typedef struct wire_address {
    wire_privacy privacy;
    size_t count;
    tcp_addr addrs[WIRE_ADDRS_MAX];
} wire_address;

/* Returns the number of bytes. */
size_t opal__tcp_address_write(unsigned char bytes[WIRE_ADDRESS_MAX], const wire_address *address);
opal_status opal__tcp_address_read(const unsigned char *bytes, size_t length,
                                   wire_address *address);

typedef enum wire_opening {
    WIRE_HELLO,
    WIRE_WELCOME, /* the link is up */
    WIRE_REFUSED, /* the greeting is not for this worker */
    WIRE_LATE,    /* no greeting came in time: connect again */
    WIRE_NO_TLS,  /* the listening side cannot load OpenSSL */
    WIRE_JUNK     /* never sent: the bytes are not of this version of the protocol */
} wire_opening;

void opal__tcp_opening_write(unsigned char bytes[WIRE_OPENING_SIZE], wire_opening opening);
wire_opening opal__tcp_opening_read(const unsigned char bytes[WIRE_OPENING_SIZE]);

typedef enum wire_kind {
    WIRE_MESSAGE = 1, /* word: the front end's header */
    WIRE_FETCH,       /* word: a transfer's id; 8 bytes: how much of it to send */
    WIRE_DATA,        /* word: the id of the oldest unfinished fetch; its next bytes; a trailer */
    WIRE_ACK_REQUEST, /* asks for the TCP acknowledgement that the kernel may be delaying */
    WIRE_PADDING,     /* word: how many bytes its sender has read since the welcome; filler */
    WIRE_LONG_MESSAGE /* as WIRE_MESSAGE, with a trailer */
} wire_kind;

typedef enum wire_trailer {
    WIRE_VALID,
    WIRE_UNREADABLE /* the frame's bytes are filler; a transfer ends with it */
} wire_trailer;

typedef struct wire_header {
    wire_kind kind;
    size_t length;
    uint64_t word;
} wire_header;

static inline void wire_header_write(unsigned char bytes[WIRE_HEADER_SIZE], wire_header head) {
    opal__put32(bytes, (uint32_t)head.kind | (uint32_t)head.length << 8);
    opal__put64(bytes + 4, head.word);
}

/* The total size of any frame but WIRE_DATA. */
static inline size_t wire_frame_size(wire_header head) {
    return WIRE_HEADER_SIZE + head.length +
           (head.kind == WIRE_LONG_MESSAGE ? WIRE_TRAILER_SIZE : 0);
}

/* False if no frame has that kind and that length. */
static inline bool wire_header_read(const unsigned char bytes[WIRE_HEADER_SIZE],
                                    wire_header *head) {
    *head = (wire_header){bytes[0], opal__get32(bytes) >> 8, opal__get64(bytes + 4)};
    switch (head->kind) {
    case WIRE_MESSAGE:
    case WIRE_LONG_MESSAGE:
        return head->length <= WIRE_MESSAGE_MAX;
    case WIRE_FETCH:
        return head->length == sizeof(uint64_t);
    case WIRE_DATA:
        return head->length > 0 && head->length <= WIRE_DATA_MAX;
    case WIRE_ACK_REQUEST:
        return head->length == 0;
    case WIRE_PADDING:
        return head->length <= WIRE_PADDING_MAX;
    }
    return false;
}

#endif
