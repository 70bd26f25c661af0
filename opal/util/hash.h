/* FNV-1a. It changes whenever any one byte does. Stored formats depend on its values. */
#ifndef OPAL_UTIL_HASH_H
#define OPAL_UTIL_HASH_H

#include <stddef.h>
#include <stdint.h>

static inline uint32_t opal__hash32(const void *bytes, size_t size) {
    uint32_t hash = 0x811c9dc5;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x01000193;
    return hash;
}

static inline uint64_t opal__hash64(const void *bytes, size_t size) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash;
}

/* Folds one more number into a hash that is kept only in memory. */
static inline uint64_t opal__hash_mix(uint64_t hash, uint64_t number) {
    hash = (hash ^ number) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

#endif
