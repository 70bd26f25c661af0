/* AMD's drivers report a `pci_location`, which is not always a usable PCI address. Their OpenCL
 * driver omits the domain. The kernel's KFD driver ORs a GPU's partition number into the function
 * field, where an SR-IOV virtual function has a real function number. Both are resolved by
 * comparing the location with the addresses that other modules report. */
#include "mca/device/address.h"

#include "opal/util/text.h"

#include <stdio.h>
#include <unistd.h>

enum { LOCATION_LENGTH = sizeof "3b:00.0" - 1 }; /* without the domain */

typedef struct sightings {
    const opal__sighting *first, *end;
} sightings;

static bool has_domain(const char *address) {
    return address && strchr(address, ':') != strrchr(address, ':');
}

/* A sighting's location, or NULL if it has none of the form [domain:]3b:00.0. */
static const char *location_of(const opal__sighting *seen) {
    const char *text = opal_device_text(seen->device, "pci_location");
    size_t length = text ? strlen(text) : 0;
    bool fits = length >= LOCATION_LENGTH && length < sizeof seen->pci_address &&
                text[length - 1] >= '0' && text[length - 1] <= '7';
    return fits ? text : NULL;
}

/* Whether a full address is `location`, which may lack the domain. */
static bool is_at(const char *address, const char *location) {
    const char *after_domain = strchr(address, ':');
    return after_domain &&
           opal__same_id(has_domain(location) ? address : after_domain + 1, location);
}

/* Whether a device at this address could be the one in `seen`. */
static bool could_be_at(sightings all, const opal__sighting *seen, const char *address) {
    uint64_t ours, theirs;
    if (!opal_device_number(seen->device, "vendor_id", &ours))
        return true;
    for (const opal__sighting *one = all.first; one < all.end; one++)
        if (opal__same_id(one->pci_address, address) &&
            opal_device_number(one->device, "vendor_id", &theirs) && theirs != ours)
            return false;
    return true;
}

/* Counts the distinct reported addresses that match `location`, up to 2. `*found` is the first. */
static int find_addresses(sightings all, const opal__sighting *seen, const char *location,
                          const char **found) {
    *found = NULL;
    for (const opal__sighting *one = all.first; one < all.end; one++) {
        if (!(opal_device_kind(one->device) & OPAL_DEVICE_COMPUTE) ||
            !is_at(one->pci_address, location) || opal__same_id(one->pci_address, *found) ||
            !could_be_at(all, seen, one->pci_address))
            continue;
        if (*found)
            return 2;
        *found = one->pci_address;
    }
    return *found != NULL;
}

/* Whether the same driver reports another device at this location. The two are then in different
 * PCI domains, and nothing tells which is which. */
static bool has_twin(sightings all, const opal__sighting *seen, const char *location) {
    for (const opal__sighting *one = all.first; one < all.end; one++)
        if (one != seen && one->source == seen->source && opal__same_id(location_of(one), location))
            return true;
    return false;
}

/* Looks for the address in sysfs, in case hwloc is not installed. */
static bool is_on_bus(const char *address) {
    char path[80] = "";
    opal__append(path, sizeof path, "/sys/bus/pci/devices/%s", address);
    return has_domain(address) && access(path, F_OK) == 0;
}

static void settle(sightings all, opal__sighting *seen, const char *location) {
    char wanted[sizeof seen->pci_address];
    char *function = wanted + snprintf(wanted, sizeof wanted, "%s", location) - 1;
    const char *found;
    int partition = 0, count = find_addresses(all, seen, wanted, &found);
    if (!count && !is_on_bus(wanted)) {
        partition = *function - '0';
        *function = '0';
        count = find_addresses(all, seen, wanted, &found);
    }
    if (!has_domain(location) && (count != 1 || has_twin(all, seen, location)))
        return;
    snprintf(seen->pci_address, sizeof seen->pci_address, "%s", found ? found : wanted);
    seen->partition = partition;
}

/* Partition 0 has the same location as the whole GPU, so it can be recognised as a partition only
 * if another partition exists. */
static bool has_later_partition(sightings all, const opal__sighting *seen) {
    for (const opal__sighting *one = all.first; one < all.end; one++)
        if (one->partition > 0 && opal__same_id(one->pci_address, seen->pci_address))
            return true;
    return false;
}

void opal__settle_addresses(opal__sighting *first, size_t count) {
    sightings all = {first, first + count};
    for (opal__sighting *seen = first; seen < all.end; seen++) {
        const char *address = opal_device_text(seen->device, "pci_address");
        bool usable = !(opal_device_kind(seen->device) & OPAL_DEVICE_TOPOLOGY) &&
                      has_domain(address) && strlen(address) < sizeof seen->pci_address;
        snprintf(seen->pci_address, sizeof seen->pci_address, "%s", usable ? address : "");
        seen->partition = OPAL__NO_PARTITION;
    }
    /* Locations that have a domain go first, since they may give it to those that have none. */
    for (int with_domain = 1; with_domain >= 0; with_domain--)
        for (opal__sighting *seen = first; seen < all.end; seen++) {
            const char *location = location_of(seen);
            if (location && !*seen->pci_address && has_domain(location) == with_domain)
                settle(all, seen, location);
        }
    for (opal__sighting *seen = first; seen < all.end; seen++)
        if (seen->partition == 0 && !has_later_partition(all, seen))
            seen->partition = OPAL__NO_PARTITION;
}
