/*
 * A parcel is a test message whose bytes are derived from a key, so that a receiver can check every
 * one of them.
 */
#ifndef OPAL_TEST_PARCEL_H
#define OPAL_TEST_PARCEL_H

#include "test/support/ranks/rank.h"

/* SMALL is within every transport's eager limit. LARGE is above that of any link between two
 * workers, and with the setting below also above that of a worker's link to itself. */
enum { SMALL = 24, MEDIUM = 3001, LARGE = (1 << 20) + 77 };
#define LARGE_WAITS "transport_base_unexpected_limit", "1m"

typedef enum send_mode { STANDARD, SYNCHRONOUS, BUFFERED, MODE_COUNT } send_mode;

static inline opal_envelope at(int peer, int tag) {
    return (opal_envelope){.peer = peer, .tag = tag};
}

#define ANYTHING at(OPAL_ANY_PEER, OPAL_ANY_TAG)

/* A short message of a key is the start of a longer one. */
void pattern_fill(void *bytes, size_t length, uint64_t key);
void pattern_check(const void *bytes, size_t length, uint64_t key);

/* Checks what a receive or a probe reported. */
void check_received(const opal_received *received, opal_envelope from, size_t length);

/* A request with a buffer of its own, at an alignment that changes from one to the next, and with
 * guards around it. */
typedef struct parcel {
    opal_request request;
    unsigned char *data;
    size_t size;
    unsigned char room[];
} parcel;

parcel *parcel_create(size_t size);

/* Starts a send. A buffered one waits for room, and its buffer is overwritten at once. */
parcel *parcel_send(send_mode mode, opal_envelope to, size_t length, uint64_t key);
parcel *parcel_receive(opal_envelope from, size_t capacity);

/* Waits for the request to end with `expected`, and frees the parcel. */
void parcel_end(parcel *done, opal_status expected);

/* Waits for a receive to bring this message, or as much as fits, and frees the parcel. */
void parcel_expect(parcel *done, opal_envelope from, size_t length, uint64_t key);

/* A standard send, and a receive of exactly that message, each from start to end. */
#define PUT(to, length, key) AT(parcel_end(parcel_send(STANDARD, to, length, key), OPAL_OK))
#define GET(from, length, key) AT(parcel_expect(parcel_receive(from, length), from, length, key))

/* Passes a message each way, so that the link to the peer is up. The peer does the same. */
void link_with(int peer);

/*
 * Sends to a peer that makes no calls until one send has stayed pending for `time`, and returns it.
 */
parcel *fill_link(int peer, int64_t time);

/* Checks that no message that fits `from` is there or comes soon. */
void check_nothing_comes(opal_envelope from);

opal_peer_info info_on(int peer);

#endif
