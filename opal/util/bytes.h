/* Little-endian numbers at any alignment, for formats that are stored or sent. */
#ifndef OPAL_UTIL_BYTES_H
#define OPAL_UTIL_BYTES_H

#include <stdint.h>

static inline uint16_t opal__get16(const void *from) {
    const unsigned char *byte = from;
    return (uint16_t)(byte[0] | byte[1] << 8);
}

static inline uint32_t opal__get32(const void *from) {
    return opal__get16(from) | (uint32_t)opal__get16((const char *)from + 2) << 16;
}

static inline uint64_t opal__get64(const void *from) {
    return opal__get32(from) | (uint64_t)opal__get32((const char *)from + 4) << 32;
}

static inline void opal__put16(void *to, uint16_t value) {
    unsigned char *byte = to;
    byte[0] = (unsigned char)value;
    byte[1] = (unsigned char)(value >> 8);
}

static inline void opal__put32(void *to, uint32_t value) {
    opal__put16(to, (uint16_t)value);
    opal__put16((char *)to + 2, (uint16_t)(value >> 16));
}

static inline void opal__put64(void *to, uint64_t value) {
    opal__put32(to, (uint32_t)value);
    opal__put32((char *)to + 4, (uint32_t)(value >> 32));
}

#endif
