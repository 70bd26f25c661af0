/*
 * Feeds every parser of the tcp transport: addresses, ranges, openings, an encrypted handshake, and
 * the frames of a link that has rendezvous transfers pending in both directions.
 */
#include "test/components/tcp/rig.h"

#include <stdlib.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition)
        abort();
}

static void fuzz_address(const uint8_t *data, size_t size) {
    wire_address address;
    if (opal__tcp_address_read(data, size, &address) != OPAL_OK)
        return;
    unsigned char again[WIRE_ADDRESS_MAX];
    require(opal__tcp_address_write(again, &address) == size);
    require(memcmp(again, data, size) == 0);
}

static void fuzz_range(const uint8_t *data, size_t size) {
    tcp_range range;
    if (opal__tcp_range_parse((opal__span){(const char *)data, size}, &range))
        require(opal__tcp_range_holds(&range, &range.ip));
}

/* Whatever a stranger sends to a listener, no hello comes of it. */
static void fuzz_handshake(const uint8_t *data, size_t size) {
    static const unsigned char secret[OPAL_LINK_SECRET_SIZE] = {1};
    static opal_endpoint endpoint;
    static tcp_endpoint tcp = {.base = &endpoint};
    tcp_handshake handshake = {0};
    int pair[2];
    require(!opal__tcp_encryption_start(&tcp) &&
            opal__tcp_handshake_encrypt(&tcp, &handshake, secret, false));
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    require(write(pair[1], data, size) > 0);
    unsigned char hello[WIRE_HELLO_SIZE];
    require(opal__tcp_handshake_receive(&handshake, pair[0], hello, sizeof hello) < 0);
    opal__tcp_handshake_end(&handshake);
    close(pair[0]);
    close(pair[1]);
}

/* Reads every byte, for the sanitizers to check, and pauses the link now and then. */
static bool deliver(rig *self, uint64_t header, const void *data, size_t length) {
    require(!self->down && length <= WIRE_MESSAGE_MAX);
    for (size_t i = 0; i < length; i++)
        header += ((const uint8_t *)data)[i];
    return header % 2;
}

static void fuzz_frames(const uint8_t *data, size_t size, size_t piece) {
    int pair[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    rig self;
    rig_start(&self, pair[0]);
    self.deliver = deliver;
    opal_transfer fetched[RIG_TRANSFERS];
    for (size_t i = 0; i < RIG_TRANSFERS; i++) {
        size_t length = 1 + i * i * 9;
        self.offered[i] = (opal_transfer){.id = i, .data = calloc(1, length), .length = length};
        fetched[i] = (opal_transfer){.id = i, .data = malloc(length), .length = length};
        opal__tcp_fetch(&self.link, &fetched[i]);
    }

    for (size_t at = 0; at < size && !self.down;) {
        ssize_t sent = write(pair[1], data + at, tcp_min(piece, size - at));
        at += sent > 0 ? (size_t)sent : 0;
        rig_poll(&self, at % 2);
    }
    close(pair[1]);
    while (rig_poll(&self, true))
        continue;
    require(self.down && self.done <= RIG_TRANSFERS);

    rig_end(&self);
    for (size_t i = 0; i < RIG_TRANSFERS; i++) {
        free(self.offered[i].data);
        free(fetched[i].data);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_address(data, size);
    fuzz_range(data, size);
    if (size >= WIRE_OPENING_SIZE)
        require(opal__tcp_opening_read(data) <= WIRE_JUNK);
    if (size > 0 && opal__tcp_tls_is_built)
        fuzz_handshake(data, size);
    if (size > 0)
        fuzz_frames(data + 1, size - 1, 1 + (size_t)data[0] * data[0]);
    return 0;
}
