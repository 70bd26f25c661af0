/* Finding entries: by kind, by feature, and by their distance from a CPU. */
#include "opal/util/words.h"

#include <opal/device.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool has_feature(const opal_device *device, const char *feature) {
    opal_attribute attribute;
    for (size_t i = 0; opal_device_attribute(device, i, &attribute); i++)
        if (attribute.text &&
            (strcmp(attribute.name, "extensions") == 0 || strcmp(attribute.name, "api") == 0) &&
            opal__has_word(attribute.text, feature))
            return true;
    return false;
}

const opal_device *opal_inventory_next(const opal_inventory *inventory, const opal_device *after,
                                       unsigned kinds, const char *feature) {
    const opal_device *device;
    size_t index = after ? opal_device_index(after) + 1 : 0;
    while ((device = opal_inventory_at(inventory, index++)))
        if ((!kinds || kinds & opal_device_kind(device)) &&
            (!feature || has_feature(device, feature)))
            break;
    return device;
}

/* How many CPUs a list such as "0-3,8" holds, or 0 if `cpu` is not among them. */
static uint32_t count_if_among(const char *list, unsigned cpu) {
    uint32_t count = 0;
    bool among = false;
    for (char *end; list; list = *end == ',' ? end + 1 : NULL) {
        unsigned long first = strtoul(list, &end, 10), last = first;
        if (end == list)
            break;
        if (*end == '-')
            last = strtoul(end + 1, &end, 10);
        among |= first <= cpu && cpu <= last;
        count += (uint32_t)(last - first + 1);
    }
    return among ? count : 0;
}

/* The NUMA node that a CPU belongs to, or NULL. */
static const opal_device *node_of(const opal_inventory *inventory, unsigned cpu) {
    const opal_device *node = NULL, *best = NULL;
    uint32_t fewest = UINT32_MAX;
    while ((node = opal_inventory_next(inventory, node, OPAL_DEVICE_NUMA, NULL))) {
        uint32_t count = count_if_among(opal_device_text(node, "cpus"), cpu);
        if (count && count < fewest) {
            best = node;
            fewest = count;
        }
    }
    return best;
}

/* A device's rank is a sum of these penalties and a 32-bit CPU count or NUMA distance. */
static const uint64_t REMOTE = UINT64_C(1) << 32, NOWHERE = UINT64_C(2) << 32,
                      UNUSABLE = UINT64_C(4) << 32;

/* Less is nearer. `home` is the CPU's NUMA node, or NULL. */
static uint64_t remoteness(const opal_device *device, unsigned cpu, const opal_device *home) {
    const char *cpus = opal_device_text(device, "cpus");
    if (!cpus)
        return NOWHERE;
    uint32_t sharers = count_if_among(cpus, cpu);
    if (sharers)
        return sharers;

    uint64_t node, distance = UINT32_MAX;
    if (home && opal_device_number(device, "numa_node", &node)) {
        char name[32];
        snprintf(name, sizeof name, "distance_%" PRIu64, node);
        opal_device_number(home, name, &distance);
    }
    return REMOTE + (distance < UINT32_MAX ? distance : UINT32_MAX);
}

const opal_device *opal_inventory_nearest(const opal_inventory *inventory, unsigned cpu,
                                          unsigned kinds, const char *feature) {
    const opal_device *home = node_of(inventory, cpu), *device = NULL, *nearest = NULL;
    uint64_t least = 0;
    while ((device = opal_inventory_next(inventory, device, kinds, feature))) {
        uint64_t rank = remoteness(device, cpu, home), index;
        if (opal_device_kind(device) & OPAL_DEVICE_COMPUTE &&
            !opal_device_number(device, "index", &index))
            rank += UNUSABLE;
        if (!nearest || rank < least) {
            nearest = device;
            least = rank;
        }
    }
    return nearest;
}
