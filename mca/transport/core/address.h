/* The formats of a worker's address and of a greeting. Numbers are little-endian.
 *
 *     identity  "OPW", version (1 byte), id (4), instance (8), window (8)
 *     greeting  the sender's identity, the receiver's token (16)
 *     address   identity, token (16), answer (16), secret (32), number of routes (1), routes
 *     route     length of the name (1), name, priority (4), length of the bytes (2), bytes
 *     text      "opal:", and the address in hexadecimal
 *
 * Whoever connects proves with the token that it has the address. A route is one transport's part
 * of the address. After opal_worker_connect(), a greeting's id field holds the peer number by which
 * its sender knows that link. */
#ifndef OPAL_MCA_TRANSPORT_CORE_ADDRESS_H
#define OPAL_MCA_TRANSPORT_CORE_ADDRESS_H

#include "opal/util/text.h"

#include <opal/transport_component.h>

enum {
    OPAL_IDENTITY_SIZE = 24,
    OPAL_SECRET_SIZE = 16,
    OPAL_LINK_SECRET_AT = OPAL_IDENTITY_SIZE + 2 * OPAL_SECRET_SIZE,
    OPAL_ROUTES_MAX = 16,
    OPAL_WINDOW_LEAST = 4096
};

/* What a worker tells anyone about itself. */
typedef struct opal__identity {
    int id;
    uint64_t instance; /* random: tells two workers with one id apart */
    int64_t window;    /* bytes of unexpected messages that it accepts from each peer */
} opal__identity;

/* One transport's part of an address. */
typedef struct opal__route {
    opal__span name, bytes;
    int priority;
} opal__route;

typedef struct opal__address {
    opal__identity identity;
    /* Whoever connects sends the token, and the worker replies with the answer. */
    unsigned char token[OPAL_SECRET_SIZE], answer[OPAL_SECRET_SIZE];
    unsigned char secret[OPAL_LINK_SECRET_SIZE]; /* see opal_endpoint */
    size_t count;
    opal__route routes[OPAL_ROUTES_MAX];
} opal__address;

void opal__identity_write(const opal__identity *identity, unsigned char bytes[OPAL_IDENTITY_SIZE]);
opal_status opal__identity_read(const unsigned char bytes[OPAL_IDENTITY_SIZE],
                                opal__identity *identity);

/* Serialises an address. The text form follows the `*length` bytes in the same allocation, which
 * the caller frees. */
opal_status opal__address_write(const opal__address *address, void **bytes, size_t *length);

/* Parses an address. The routes point into `bytes`, which must outlive them. */
opal_status opal__address_read(const void *bytes, size_t length, opal__address *address);

/* Parses an address from the host, in binary or text form. `copy` receives the binary form, which
 * the routes point into and the caller frees. */
opal_status opal__address_import(const void *given, size_t length, opal_piece *copy,
                                 opal__address *address);

/* Returns the route of the transport with that name, or NULL. */
const opal__route *opal__address_route(const opal__address *address, opal__span name);

/* Compares in constant time. */
bool opal__secret_equals(const unsigned char *a, const unsigned char *b);

#endif
