/* Making one inventory out of the modules' reports. */
#ifndef OPAL_DEVICE_MERGE_H
#define OPAL_DEVICE_MERGE_H

#include <opal/device.h>

/* One entry of one report. */
typedef struct opal__sighting {
    const opal_device *device;
    size_t source; /* the report's rank */
    bool tested;
    const char *test_error; /* NULL if it passed */
} opal__sighting;

/* Takes every entry of every report, by rank and then in the report's order. Keeps the `kinds`. */
opal_status opal__inventory_merge(const opal__sighting *sightings, size_t count, unsigned kinds,
                                  opal_inventory **inventory);

#endif
