/* Working out each sighting's PCI address from what all the drivers said. */
#ifndef OPAL_DEVICE_ADDRESS_H
#define OPAL_DEVICE_ADDRESS_H

#include "mca/device/sighting.h"

/* Fills in `pci_address` and `partition`. */
void opal__settle_addresses(opal__sighting *first, size_t count);

#endif
