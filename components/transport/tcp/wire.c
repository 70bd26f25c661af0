#include "components/transport/tcp/wire.h"

#include <string.h>

static const unsigned char magic[4] = {'O', 'P', 'A', 'L'};

size_t opal__tcp_address_write(unsigned char bytes[WIRE_ADDRESS_MAX], const wire_address *address) {
    bytes[0] = WIRE_VERSION;
    bytes[1] = (unsigned char)address->privacy;
    bytes[2] = (unsigned char)address->count;
    unsigned char *at = bytes + WIRE_ADDRESS_HEAD;
    for (size_t i = 0; i < address->count; i++, at += WIRE_ADDR_SIZE) {
        const tcp_addr *addr = &address->addrs[i];
        at[0] = addr->ip.family;
        opal__put16(at + 1, addr->port);
        memcpy(at + 3, addr->ip.bytes, sizeof addr->ip.bytes);
    }
    return (size_t)(at - bytes);
}

static bool read_addr(const unsigned char *at, tcp_addr *addr) {
    static const unsigned char padding[12];
    *addr = (tcp_addr){.ip.family = at[0], .port = opal__get16(at + 1)};
    memcpy(addr->ip.bytes, at + 3, sizeof addr->ip.bytes);
    if (addr->ip.family == 4)
        return addr->port && memcmp(addr->ip.bytes + 4, padding, sizeof padding) == 0;
    return addr->port && addr->ip.family == 6;
}

opal_status opal__tcp_address_read(const unsigned char *bytes, size_t length,
                                   wire_address *address) {
    if (length > 0 && bytes[0] != WIRE_VERSION)
        return OPAL_FAIL(OPAL_ERR_VERSION,
                         "the peer speaks version %d of the tcp protocol and this process version "
                         "%d; run the same libopal on both",
                         bytes[0], WIRE_VERSION);
    size_t count = length >= WIRE_ADDRESS_HEAD ? bytes[2] : 0;
    bool sound = count > 0 && count <= WIRE_ADDRS_MAX && bytes[1] <= WIRE_UNABLE &&
                 length == WIRE_ADDRESS_HEAD + count * WIRE_ADDR_SIZE;
    for (size_t i = 0; sound && i < count; i++)
        sound = read_addr(bytes + WIRE_ADDRESS_HEAD + i * WIRE_ADDR_SIZE, &address->addrs[i]);
    if (!sound)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the peer's tcp address is damaged; pass the bytes of "
                                           "opal_worker_address() on unchanged");
    address->privacy = (wire_privacy)bytes[1];
    address->count = count;
    return OPAL_OK;
}

void opal__tcp_opening_write(unsigned char bytes[WIRE_OPENING_SIZE], wire_opening opening) {
    memcpy(bytes, magic, sizeof magic);
    opal__put16(bytes + 4, WIRE_VERSION);
    opal__put16(bytes + 6, (uint16_t)opening);
}

wire_opening opal__tcp_opening_read(const unsigned char bytes[WIRE_OPENING_SIZE]) {
    uint16_t opening = opal__get16(bytes + 6);
    bool ours = memcmp(bytes, magic, sizeof magic) == 0 && opal__get16(bytes + 4) == WIRE_VERSION;
    return ours && opening < WIRE_JUNK ? (wire_opening)opening : WIRE_JUNK;
}
