/* Making one inventory out of the modules' reports. */
#ifndef OPAL_DEVICE_MERGE_H
#define OPAL_DEVICE_MERGE_H

#include "mca/device/sighting.h"

/* Takes every entry of every report, by rank and then in the report's order, with their addresses
 * settled. Keeps the `kinds`. */
opal_status opal__inventory_merge(const opal__sighting *sightings, size_t count, unsigned kinds,
                                  opal_inventory **inventory);

#endif
