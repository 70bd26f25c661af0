#include "mca/transport/core/address.h"

#include "opal/util/bytes.h"
#include "opal/util/fast.h"

#include <limits.h>
#include <stdlib.h>

#define TEXT_PREFIX "opal:"

static const char magic[3] = "OPW";
enum {
    FORMAT = 4,
    HEAD_SIZE = OPAL_LINK_SECRET_AT + OPAL_LINK_SECRET_SIZE + 1,
    ROUTE_NUMBERS = 1 + 4 + 2
};

_Static_assert(OPAL_IDENTITY_SIZE + OPAL_SECRET_SIZE == OPAL_GREETING_SIZE &&
                   OPAL_SECRET_SIZE == (int)OPAL_ANSWER_SIZE,
               "the sizes that transports are told");

static opal_status damaged(void) {
    return OPAL_FAIL(
        OPAL_ERR_DAMAGED,
        "this is not a worker's whole address; pass on every byte of opal_worker_address(), or "
        "all of opal_worker_address_text(), which starts with \"" TEXT_PREFIX "\"");
}

void opal__identity_write(const opal__identity *identity, unsigned char bytes[OPAL_IDENTITY_SIZE]) {
    memcpy(bytes, magic, sizeof magic);
    bytes[3] = FORMAT;
    opal__put32(bytes + 4, (uint32_t)identity->id);
    opal__put64(bytes + 8, identity->instance);
    opal__put64(bytes + 16, (uint64_t)identity->window);
}

opal_status opal__identity_read(const unsigned char bytes[OPAL_IDENTITY_SIZE],
                                opal__identity *identity) {
    if (memcmp(bytes, magic, sizeof magic) != 0)
        return damaged();
    if (bytes[3] != FORMAT)
        return OPAL_FAIL(OPAL_ERR_VERSION,
                         "the peer speaks version %d of the protocol, and this libopal version %d; "
                         "use one release on both sides",
                         bytes[3], FORMAT);
    uint64_t id = opal__get32(bytes + 4), window = opal__get64(bytes + 16);
    if (id > INT_MAX || window < OPAL_WINDOW_LEAST || window > INT64_MAX / 2)
        return damaged();
    *identity = (opal__identity){
        .id = (int)id, .instance = opal__get64(bytes + 8), .window = (int64_t)window};
    return OPAL_OK;
}

static unsigned char *put(unsigned char *at, const void *bytes, size_t length) {
    opal__copy(at, bytes, length);
    return at + length;
}

opal_status opal__address_write(const opal__address *address, void **bytes, size_t *length) {
    *length = HEAD_SIZE;
    for (size_t i = 0; i < address->count; i++)
        *length += ROUTE_NUMBERS + address->routes[i].name.length + address->routes[i].bytes.length;
    if (*length > OPAL_ADDRESS_MAX)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "the worker's address would have %zu bytes, and may have %d; use fewer "
                         "transports or interfaces",
                         *length, OPAL_ADDRESS_MAX);
    unsigned char *at = *bytes = malloc(3 * *length + sizeof TEXT_PREFIX);
    if (!at)
        return OPAL_FAIL_MEMORY();

    opal__identity_write(&address->identity, at);
    at = put(at + OPAL_IDENTITY_SIZE, address->token, OPAL_SECRET_SIZE);
    at = put(at, address->answer, OPAL_SECRET_SIZE);
    at = put(at, address->secret, OPAL_LINK_SECRET_SIZE);
    *at++ = (unsigned char)address->count;
    for (const opal__route *route = address->routes; route < address->routes + address->count;
         route++) {
        *at++ = (unsigned char)route->name.length;
        at = put(at, route->name.at, route->name.length);
        opal__put32(at, (uint32_t)route->priority);
        opal__put16(at + 4, (uint16_t)route->bytes.length);
        at = put(at + 6, route->bytes.at, route->bytes.length);
    }
    opal__hex_write((char *)put(at, TEXT_PREFIX, strlen(TEXT_PREFIX)), *bytes, *length);
    return OPAL_OK;
}

static bool take(opal__span *rest, size_t length, opal__span *taken) {
    if (length > rest->length)
        return false;
    *taken = (opal__span){rest->at, length};
    *rest = opal__span_after(*rest, length);
    return true;
}

opal_status opal__address_read(const void *bytes, size_t length, opal__address *address) {
    opal__span rest = {bytes, length}, field;
    opal_status status =
        length < OPAL_IDENTITY_SIZE ? damaged() : opal__identity_read(bytes, &address->identity);
    if (status)
        return status;
    if (!take(&rest, HEAD_SIZE, &field))
        return damaged();
    memcpy(address->token, field.at + OPAL_IDENTITY_SIZE, OPAL_SECRET_SIZE);
    memcpy(address->answer, field.at + OPAL_IDENTITY_SIZE + OPAL_SECRET_SIZE, OPAL_SECRET_SIZE);
    memcpy(address->secret, field.at + OPAL_LINK_SECRET_AT, OPAL_LINK_SECRET_SIZE);
    address->count = (unsigned char)field.at[HEAD_SIZE - 1];
    if (address->count > OPAL_ROUTES_MAX || address->identity.id > OPAL_PEER_MAX)
        return damaged();

    for (opal__route *route = address->routes; route < address->routes + address->count; route++) {
        if (!take(&rest, 1, &field) || !take(&rest, (unsigned char)*field.at, &route->name) ||
            !take(&rest, 6, &field) || !take(&rest, opal__get16(field.at + 4), &route->bytes))
            return damaged();
        route->priority = (int32_t)opal__get32(field.at);
    }
    return rest.length ? damaged() : OPAL_OK;
}

/* The text form may include its terminating NUL or a trailing newline. */
opal_status opal__address_import(const void *given, size_t length, opal_piece *copy,
                                 opal__address *address) {
    if (!given)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the address is NULL");
    opal__span text = opal__span_trim((opal__span){given, strnlen(given, length)});
    bool is_text = opal__span_skip(&text, TEXT_PREFIX);
    *copy = (opal_piece){.length = is_text ? text.length / 2 : length};
    if (copy->length == 0 || copy->length > OPAL_ADDRESS_MAX)
        return damaged();
    if (!(copy->data = malloc(copy->length)))
        return OPAL_FAIL_MEMORY();
    if (!is_text)
        memcpy(copy->data, given, length);
    opal_status status = is_text && !opal__hex_read(text, copy->data)
                             ? damaged()
                             : opal__address_read(copy->data, copy->length, address);
    if (status)
        free(copy->data);
    return status;
}

const opal__route *opal__address_route(const opal__address *address, opal__span name) {
    for (size_t i = 0; i < address->count; i++)
        if (opal__span_is(address->routes[i].name, name))
            return &address->routes[i];
    return NULL;
}

bool opal__secret_equals(const unsigned char *a, const unsigned char *b) {
    return ((opal__get64(a) ^ opal__get64(b)) | (opal__get64(a + 8) ^ opal__get64(b + 8))) == 0;
}
