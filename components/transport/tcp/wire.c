#include "components/transport/tcp/wire.h"

#include <string.h>

static const unsigned char magic[4] = {'O', 'P', 'A', 'L'};

size_t opal__tcp_address_write(unsigned char address[WIRE_ADDRESS_MAX], const tcp_addr *addrs,
                               size_t count) {
    address[0] = WIRE_VERSION;
    address[1] = (unsigned char)count;
    unsigned char *at = address + 2;
    for (size_t i = 0; i < count; i++, at += WIRE_ADDR_SIZE) {
        at[0] = addrs[i].ip.family;
        opal__put16(at + 1, addrs[i].port);
        memcpy(at + 3, addrs[i].ip.bytes, sizeof addrs[i].ip.bytes);
    }
    return (size_t)(at - address);
}

static bool read_addr(const unsigned char *at, tcp_addr *addr) {
    static const unsigned char padding[12];
    *addr = (tcp_addr){.ip.family = at[0], .port = opal__get16(at + 1)};
    memcpy(addr->ip.bytes, at + 3, sizeof addr->ip.bytes);
    if (addr->ip.family == 4)
        return addr->port && memcmp(addr->ip.bytes + 4, padding, sizeof padding) == 0;
    return addr->port && addr->ip.family == 6;
}

opal_status opal__tcp_address_read(const unsigned char *address, size_t length,
                                   tcp_addr addrs[WIRE_ADDRS_MAX], size_t *count) {
    if (length > 0 && address[0] != WIRE_VERSION)
        return OPAL_FAIL(OPAL_ERR_VERSION,
                         "the peer speaks version %d of the tcp protocol and this process version "
                         "%d; run the same libopal on both",
                         address[0], WIRE_VERSION);
    *count = length >= 2 ? address[1] : 0;
    bool sound = *count > 0 && *count <= WIRE_ADDRS_MAX && length == 2 + *count * WIRE_ADDR_SIZE;
    for (size_t i = 0; sound && i < *count; i++)
        sound = read_addr(address + 2 + i * WIRE_ADDR_SIZE, &addrs[i]);
    if (!sound)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the peer's tcp address is damaged; pass the bytes of "
                                           "opal_worker_address() on unchanged");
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
