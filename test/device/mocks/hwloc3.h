/*
 * Included before the hwloc component, this gives it hwloc 3's declarations on top of hwloc 2: the
 * machine's name is in the topology's infos and not the root's, and infos are a counted array.
 */
#ifndef OPAL_TEST_MOCKS_HWLOC3_H
#define OPAL_TEST_MOCKS_HWLOC3_H

#include <hwloc.h>

#if HWLOC_API_VERSION < 0x30000
#undef HWLOC_API_VERSION
#define HWLOC_API_VERSION 0x30000

struct hwloc_infos_s {
    struct hwloc_info_s *array;
    unsigned count, allocated;
};

static inline const char *hwloc_get_info_by_name(struct hwloc_infos_s *infos, const char *name) {
    for (unsigned i = 0; i < infos->count; i++)
        if (strcmp(infos->array[i].name, name) == 0)
            return infos->array[i].value;
    return NULL;
}

static inline struct hwloc_infos_s *hwloc_topology_get_infos(hwloc_topology_t topology) {
    static struct hwloc_infos_s infos;
    infos.array = hwloc_get_root_obj(topology)->infos;
    infos.count = hwloc_get_root_obj(topology)->infos_count;
    return &infos;
}

static inline int cpukinds_get_info3(hwloc_topology_t topology, unsigned kind, hwloc_bitmap_t cpus,
                                     int *rank, struct hwloc_infos_s **result,
                                     unsigned long flags) {
    static struct hwloc_infos_s infos;
    *result = &infos;
    return hwloc_cpukinds_get_info(topology, kind, cpus, rank, &infos.count, &infos.array, flags);
}

#define hwloc_cpukinds_get_info cpukinds_get_info3
#define hwloc_obj_get_info_by_name(object, name) \
    ((object)->parent ? hwloc_obj_get_info_by_name(object, name) : NULL)
#endif

#endif
