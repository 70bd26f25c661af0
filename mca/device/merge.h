/* Making one inventory out of the modules' reports. */
#ifndef OPAL_DEVICE_MERGE_H
#define OPAL_DEVICE_MERGE_H

#include "mca/device/sighting.h"

/* `sightings` holds every entry of every report, sorted by module priority and then by position in
 * the report, after opal__settle_addresses(). Only devices of the given `kinds` are kept. */
opal_status opal__inventory_merge(const opal__sighting *sightings, size_t count, unsigned kinds,
                                  opal_inventory **inventory);

#endif
