/* The checksum framework: all that its host and its components share. */
#ifndef CHECKSUM_H
#define CHECKSUM_H

#include <opal/component.h>

/* A new operation goes at the end and raises the minor number; any other change, the major. */
#define CHECKSUM_ABI OPAL_ABI(1, 0)

typedef struct checksum_ops {
    uint32_t empty; /* the sum of no bytes */
    uint32_t (*add)(const opal_module *self, uint32_t sum, const uint8_t *bytes, size_t size);
} checksum_ops;

#endif
