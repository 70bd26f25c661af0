#include "components/transport/tcp/wire.h"

#include <string.h>

static const unsigned char magic[4] = {'O', 'P', 'A', 'L'};

size_t opal__tcp_address_write(unsigned char address[WIRE_ADDRESS_MAX], const tcp_place *places,
                               size_t count) {
    address[0] = WIRE_VERSION;
    address[1] = (unsigned char)count;
    unsigned char *at = address + 2;
    for (size_t i = 0; i < count; i++, at += WIRE_PLACE_SIZE) {
        at[0] = places[i].ip.family;
        opal__put16(at + 1, places[i].port);
        memcpy(at + 3, places[i].ip.bytes, sizeof places[i].ip.bytes);
    }
    return (size_t)(at - address);
}

static bool read_place(const unsigned char *at, tcp_place *place) {
    static const unsigned char padding[12];
    *place = (tcp_place){.ip.family = at[0], .port = opal__get16(at + 1)};
    memcpy(place->ip.bytes, at + 3, sizeof place->ip.bytes);
    if (place->ip.family == 4)
        return place->port && memcmp(place->ip.bytes + 4, padding, sizeof padding) == 0;
    return place->port && place->ip.family == 6;
}

opal_status opal__tcp_address_read(const unsigned char *address, size_t length,
                                   tcp_place places[WIRE_PLACES_MAX], size_t *count) {
    if (length > 0 && address[0] != WIRE_VERSION)
        return OPAL_FAIL(OPAL_ERR_VERSION,
                         "the peer speaks version %d of the tcp protocol and this process version "
                         "%d; run the same libopal on both",
                         address[0], WIRE_VERSION);
    *count = length >= 2 ? address[1] : 0;
    bool sound = *count > 0 && *count <= WIRE_PLACES_MAX && length == 2 + *count * WIRE_PLACE_SIZE;
    for (size_t i = 0; sound && i < *count; i++)
        sound = read_place(address + 2 + i * WIRE_PLACE_SIZE, &places[i]);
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
