/* An access (a put, get, atomic or open) to a region: what makes it valid, and its effect on
 * memory. The calling side and the region's owner both use this. */
#ifndef OPAL_MCA_TRANSPORT_RMA_ACCESS_H
#define OPAL_MCA_TRANSPORT_RMA_ACCESS_H

#include "opal/util/fast.h"

#include <opal/rma.h>
#include <opal/snapshot.h>

#include <stdatomic.h>

typedef enum opal__access_kind {
    OPAL__PUT,
    OPAL__GET,
    OPAL__ATOMIC,
    OPAL__OPEN, /* asks whether a key is valid, and for the region's details */
    OPAL__ACCESS_KINDS
} opal__access_kind;

_Static_assert(OPAL_OPERATION_PUT + OPAL__OPEN == OPAL_OPERATION_OPEN,
               "they are in the order of the public operations");

typedef struct opal__access {
    opal__access_kind kind;
    opal_atomic_op op;
    unsigned flags;
    size_t offset, length; /* for an atomic, `length` is the size of its word */
    void *buffer;          /* for an atomic, where the former value is stored */
    uint64_t operand, expected;
} opal__access;

OPAL_INLINE unsigned opal__access_rights(opal__access_kind kind) {
    return kind == OPAL__PUT   ? OPAL_KEY_WRITE
           : kind == OPAL__GET ? OPAL_KEY_READ
                               : OPAL_KEY_READ | OPAL_KEY_WRITE;
}

OPAL_INLINE bool opal__access_fits(const opal__access *access, size_t size) {
    return access->offset <= size && access->length <= size - access->offset;
}

/* `start` is the region's address in its owner's process. */
OPAL_INLINE bool opal__access_is_aligned(const opal__access *access, uint64_t start) {
    return access->kind != OPAL__ATOMIC || ((start + access->offset) & (access->length - 1)) == 0;
}

#define OPAL_UPDATE(type)                                                    \
    _Atomic type *word = address;                                            \
    type operand = (type)access->operand, expected = (type)access->expected; \
    switch (access->op) {                                                    \
    case OPAL_ATOMIC_ADD:                                                    \
        return atomic_fetch_add(word, operand);                              \
    case OPAL_ATOMIC_SWAP:                                                   \
        return atomic_exchange(word, operand);                               \
    case OPAL_ATOMIC_AND:                                                    \
        return atomic_fetch_and(word, operand);                              \
    case OPAL_ATOMIC_OR:                                                     \
        return atomic_fetch_or(word, operand);                               \
    case OPAL_ATOMIC_XOR:                                                    \
        return atomic_fetch_xor(word, operand);                              \
    default:                                                                 \
        atomic_compare_exchange_strong(word, &expected, operand);            \
        return expected;                                                     \
    }

/* Applies an atomic, and returns the word's former value. Atomics are always applied by a CPU,
 * never by a network adapter, so all atomics on a word are atomic with respect to each other. */
OPAL_INLINE uint64_t opal__access_update(const opal__access *access, void *address) {
    if (access->length == sizeof(uint32_t)) {
        OPAL_UPDATE(uint32_t)
    }
    OPAL_UPDATE(uint64_t)
}

#undef OPAL_UPDATE

#endif
