/* A sighting is one entry in one module's report. Several modules may report the same device. */
#ifndef OPAL_DEVICE_SIGHTING_H
#define OPAL_DEVICE_SIGHTING_H

#include "opal/util/text.h"

#include <opal/device.h>

enum { OPAL__NO_PARTITION = -1 };

typedef struct opal__sighting {
    const opal_device *device;
    size_t source; /* which report it is from, counted from the highest priority */
    bool tested;
    const char *test_error; /* NULL if it passed */

    char pci_address[32]; /* with its domain, or "" */
    int partition;        /* of the GPU at that address */
} opal__sighting;

/* Whether two addresses, UUIDs or keys are known and equal. */
static inline bool opal__same_id(const char *a, const char *b) {
    return a && b && *a && opal__span_is(opal__span_of(a), opal__span_of(b));
}

#endif
