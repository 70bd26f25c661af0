/* The machine's topology and its PCI devices, from hwloc. */
#include "components/device/common.h"

#include <hwloc.h>
#include <stdlib.h>

#define PARAMS(P)                                                                          \
    OPAL_DEVICE_KINDS(P, "machine,package,numa,cache,core,thread,gpu,accelerator,network") \
    P(path, topology_file, "", 5,                                                          \
      "Read the topology from this file, as lstopo --of xml writes it, and not from the "  \
      "machine")
typedef OPAL_CONFIG(PARAMS) config;

/* hwloc backends that would start vendors' drivers. They are disabled, because other components
 * query those drivers. */
#define VENDOR_BACKENDS(F) \
    F("opencl") F("gl") F("cuda") F("nvml") F("rsmi") F("levelzero") F("amdsmi") F("vulkan")

/* PCI base classes, and the one subclass of serial bus that is a network. */
enum { PCI_NETWORK = 0x02, PCI_DISPLAY = 0x03, PCI_ACCELERATOR = 0x12 };
enum { PCI_COPROCESSOR = 0x0b40, PCI_INFINIBAND = 0x0c06 };

typedef struct walk {
    hwloc_topology_t topology;
    opal_device_report *report;
    hwloc_bitmap_t allowed;              /* the CPUs that the host may use */
    struct hwloc_distances_s *distances; /* between NUMA nodes, or NULL */
    bool exhausted;
} walk;

/* ---- What differs in hwloc 3 ---- */

#if HWLOC_API_VERSION >= 0x30000
static const char *host_name(hwloc_topology_t topology) {
    return hwloc_get_info_by_name(hwloc_topology_get_infos(topology), "HostName");
}

static struct hwloc_info_s *cpu_kind(hwloc_topology_t topology, unsigned kind, int *rank,
                                     unsigned *count) {
    struct hwloc_infos_s *infos;
    if (hwloc_cpukinds_get_info(topology, kind, NULL, rank, &infos, 0) != 0)
        return NULL;
    *count = infos->count;
    return infos->array;
}
#else
static const char *host_name(hwloc_topology_t topology) {
    return hwloc_obj_get_info_by_name(hwloc_get_root_obj(topology), "HostName");
}

static struct hwloc_info_s *cpu_kind(hwloc_topology_t topology, unsigned kind, int *rank,
                                     unsigned *count) {
    struct hwloc_info_s *infos = NULL;
    hwloc_cpukinds_get_info(topology, kind, NULL, rank, count, &infos, 0);
    return infos;
}
#endif

/* ---- Attributes ---- */

static void report_cpus(walk *self, const char *name, hwloc_const_bitmap_t cpus) {
    char *list = NULL;
    self->exhausted |= hwloc_bitmap_list_asprintf(&list, cpus) < 0;
    opal_device_report_text(self->report, name, list);
    free(list);
}

static void report_info(walk *self, const char *name, hwloc_obj_t object, const char *key) {
    opal_device_report_text(self->report, name, hwloc_obj_get_info_by_name(object, key));
}

/* hwloc gives 0 for a size that it does not know. */
static void report_size(walk *self, const char *name, uint64_t size) {
    opal_device_report_number(self->report, name, size != 0, size);
}

/* ---- Devices ---- */

static unsigned kind_of_pci(unsigned class_id) {
    if (class_id >> 8 == PCI_DISPLAY)
        return OPAL_DEVICE_GPU;
    if (class_id >> 8 == PCI_NETWORK || class_id == PCI_INFINIBAND)
        return OPAL_DEVICE_NETWORK;
    if (class_id >> 8 == PCI_ACCELERATOR || class_id == PCI_COPROCESSOR)
        return OPAL_DEVICE_ACCELERATOR;
    return 0;
}

static bool is_ordinary(hwloc_obj_t node) {
    return !node->subtype || strcmp(node->subtype, "DRAM") == 0;
}

/* Returns the NUMA node to which all these CPUs are local, or NULL if they span several. Ordinary
 * DRAM is preferred to other kinds of memory, and hwloc lists the nearer node first. */
static hwloc_obj_t node_of(const walk *self, hwloc_const_cpuset_t cpus) {
    hwloc_obj_t node = NULL, best = NULL;
    while ((node = hwloc_get_next_obj_by_type(self->topology, HWLOC_OBJ_NUMANODE, node)))
        if (hwloc_bitmap_intersects(cpus, node->cpuset) &&
            (!best || (is_ordinary(node) && !is_ordinary(best))))
            best = node;
    return best && hwloc_bitmap_isincluded(cpus, best->cpuset) ? best : NULL;
}

static void report_place(walk *self, hwloc_const_cpuset_t cpus) {
    hwloc_obj_t node = node_of(self, cpus);
    report_cpus(self, "cpus", cpus);
    opal_device_report_number(self->report, "numa_node", node != NULL, node ? node->os_index : 0);
}

/* The system's names for a device, such as eth0 or mlx5_0, with blanks between them. */
static void report_interfaces(walk *self, hwloc_obj_t device) {
    opal__arena arena = {0};
    const char *names = "";
    for (hwloc_obj_t child = device->io_first_child; names && child; child = child->next_sibling)
        if (child->type == HWLOC_OBJ_OS_DEVICE && child->name)
            names = opal__arena_printf(&arena, "%s%s%s", names, *names ? " " : "", child->name);
    self->exhausted |= arena.exhausted;
    opal_device_report_text(self->report, "interfaces", names);
    opal__arena_free(&arena);
}

static void report_devices(walk *self) {
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_pcidev(self->topology, device));) {
        const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
        unsigned kind = kind_of_pci(pci->class_id);
        if (!kind)
            continue;
        opal_device_report_add(self->report, kind, OPAL_DEVICE_NO_PARENT);
        report_info(self, "name", device, "PCIDevice");
        report_info(self, "vendor", device, "PCIVendor");
        report_pci(self->report, "pci_address",
                   &(pci_address){pci->domain, pci->bus, pci->dev, pci->func});
        opal_device_report_number(self->report, "vendor_id", true, pci->vendor_id);
        opal_device_report_number(self->report, "device_id", true, pci->device_id);
        report_size(self, "link_bytes_per_second", (uint64_t)(pci->linkspeed * 1000) * 1000000);
        report_interfaces(self, device);
        report_place(self, hwloc_get_non_io_ancestor_obj(self->topology, device)->cpuset);
    }
}

/* ---- The topology ---- */

/* 0 for what is left out, such as a group: its children go to its parent. */
static unsigned kind_of(hwloc_obj_t object) {
    switch (object->type) {
    case HWLOC_OBJ_MACHINE:
        return OPAL_DEVICE_MACHINE;
    case HWLOC_OBJ_PACKAGE:
        return OPAL_DEVICE_PACKAGE;
    case HWLOC_OBJ_NUMANODE:
        return OPAL_DEVICE_NUMA;
    case HWLOC_OBJ_CORE:
        return OPAL_DEVICE_CORE;
    case HWLOC_OBJ_PU:
        return OPAL_DEVICE_THREAD;
    default:
        return hwloc_obj_type_is_cache(object->type) ? OPAL_DEVICE_CACHE : 0;
    }
}

/* Returns a NUMA node's bandwidth or latency from its nearest CPUs, as the firmware reports it, or
 * 0 if unknown. */
static uint64_t performance(const walk *self, hwloc_obj_t node, hwloc_memattr_id_t attribute) {
    struct hwloc_location from;
    hwloc_uint64_t value;
    return hwloc_memattr_get_best_initiator(self->topology, attribute, node, 0, &from, &value)
               ? 0
               : value;
}

static void report_node(walk *self, hwloc_obj_t node) {
    opal_device_report_number(self->report, "numa_node", true, node->os_index);
    report_size(self, "memory_bytes", node->attr->numanode.local_memory);
    opal_device_report_text(self->report, "memory_kind", node->subtype);
    report_size(self, "bandwidth_bytes_per_second",
                performance(self, node, HWLOC_MEMATTR_ID_BANDWIDTH) << 20); /* from MiB/s */
    report_size(self, "latency_ns", performance(self, node, HWLOC_MEMATTR_ID_LATENCY));
    for (unsigned i = 0; self->distances && i < self->distances->nbobjs; i++) {
        hwloc_obj_t other = self->distances->objs[i];
        hwloc_uint64_t there, back;
        if (!other || hwloc_distances_obj_pair_values(self->distances, node, other, &there, &back))
            continue;
        char name[32];
        snprintf(name, sizeof name, "distance_%u", other->os_index);
        opal_device_report_number(self->report, name, true, there);
    }
}

static void report_cache(walk *self, hwloc_obj_t cache) {
    char name[16];
    snprintf(name, sizeof name, "L%u%s", cache->attr->cache.depth,
             cache->attr->cache.type == HWLOC_OBJ_CACHE_DATA          ? "d"
             : cache->attr->cache.type == HWLOC_OBJ_CACHE_INSTRUCTION ? "i"
                                                                      : "");
    opal_device_report_text(self->report, "name", name);
    opal_device_report_number(self->report, "level", true, cache->attr->cache.depth);
    report_size(self, "cache_bytes", cache->attr->cache.size);
    report_size(self, "cache_line_bytes", cache->attr->cache.linesize);
}

static const char *kind_info(const walk *self, int kind, const char *name) {
    unsigned count = 0;
    const struct hwloc_info_s *infos = cpu_kind(self->topology, (unsigned)kind, NULL, &count);
    for (unsigned i = 0; infos && i < count; i++)
        if (strcmp(infos[i].name, name) == 0)
            return infos[i].value;
    return NULL;
}

static uint64_t kind_number(const walk *self, int kind, const char *name) {
    const char *text = kind_info(self, kind, name);
    return text ? strtoull(text, NULL, 10) : 0;
}

/* Whether the slowest kind of core, which hwloc lists first, is at least 20% slower than the
 * fastest. hwloc also reports several kinds for identical cores of which a few can clock slightly
 * higher. */
static bool has_slow_cores(const walk *self) {
    int fastest = hwloc_cpukinds_get_nr(self->topology, 0) - 1;
    const char *measure = kind_info(self, 0, "LinuxCapacity") ? "LinuxCapacity" : "FrequencyMaxMHz";
    return 5 * kind_number(self, 0, measure) <= 4 * kind_number(self, fastest, measure);
}

/* Classifies a core by the type that the processor reports. Without one, as on Arm, the slowest
 * cores are the efficiency cores. `rank` is -1 if hwloc cannot order the kinds. */
static const char *core_kind(const walk *self, const char *type, int rank) {
    if (type && strcmp(type, "IntelCore") == 0)
        return "performance";
    if (type && (strcmp(type, "IntelAtom") == 0 || strcmp(type, "IntelLowPower") == 0))
        return "efficiency";
    return rank < 0 || !has_slow_cores(self) ? NULL : rank ? "performance" : "efficiency";
}

static void report_core_kind(walk *self, hwloc_const_cpuset_t cpus) {
    int kind = hwloc_cpukinds_get_by_cpuset(self->topology, cpus, 0), rank = -1;
    if (kind < 0 || hwloc_cpukinds_get_nr(self->topology, 0) < 2)
        return;
    cpu_kind(self->topology, (unsigned)kind, &rank, &(unsigned){0});
    const char *type = kind_info(self, kind, "CoreType");
    opal_device_report_text(self->report, "core_kind", core_kind(self, type, rank));
    opal_device_report_text(self->report, "core_type", type);
    opal_device_report_number(self->report, "performance_rank", rank >= 0, (uint64_t)rank);
    report_size(self, "clock_mhz", kind_number(self, kind, "FrequencyMaxMHz"));
}

static void report_details(walk *self, hwloc_obj_t object, unsigned kind) {
    if (kind == OPAL_DEVICE_MACHINE) {
        opal_device_report_text(self->report, "name", host_name(self->topology));
        report_size(self, "memory_bytes", object->total_memory);
        report_cpus(self, "allowed_cpus", self->allowed);
    } else if (kind == OPAL_DEVICE_PACKAGE) {
        report_info(self, "name", object, "CPUModel");
        report_info(self, "vendor", object, "CPUVendor");
    } else if (kind == OPAL_DEVICE_NUMA) {
        report_node(self, object);
    } else if (kind == OPAL_DEVICE_CACHE) {
        report_cache(self, object);
    }
    if (kind & (OPAL_DEVICE_PACKAGE | OPAL_DEVICE_CORE | OPAL_DEVICE_THREAD))
        opal_device_report_number(self->report, "os_index", object->os_index != HWLOC_UNKNOWN_INDEX,
                                  object->os_index);
    if (kind & (OPAL_DEVICE_CORE | OPAL_DEVICE_THREAD)) {
        report_place(self, object->cpuset);
        report_core_kind(self, object->cpuset);
        opal_device_report_flag(self->report, "allowed", true,
                                hwloc_bitmap_intersects(object->cpuset, self->allowed));
    } else {
        report_cpus(self, "cpus", object->cpuset);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the topology */
static void report_tree(walk *self, hwloc_obj_t object, size_t parent) {
    unsigned kind = kind_of(object);
    if (kind) {
        parent = opal_device_report_add(self->report, kind, parent);
        report_details(self, object, kind);
    }
    for (hwloc_obj_t child = object->memory_first_child; child; child = child->next_sibling)
        report_tree(self, child, parent);
    for (hwloc_obj_t child = object->first_child; child; child = child->next_sibling)
        report_tree(self, child, parent);
}

/* ---- Probing ---- */

static opal_status load(hwloc_topology_t topology, const char *file, unsigned kinds) {
    /* Blacklisting fails for a backend that is not installed, which is harmless. */
#define BLACKLIST(name) \
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, name);
    VENDOR_BACKENDS(BLACKLIST)
    /* Include CPUs that this process may not use, because a process that attaches the inventory may
     * be allowed them. */
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_icache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (kinds & ~(unsigned)OPAL_DEVICE_TOPOLOGY)
        hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);

    if ((!*file || hwloc_topology_set_xml(topology, file) == 0) &&
        hwloc_topology_load(topology) == 0)
        return OPAL_OK;
    if (!*file)
        return OPAL_FAIL_ERRNO("broken driver: hwloc cannot discover this machine");
    return OPAL_FAIL(OPAL_ERR_SETTING,
                     "device_hwloc_topology_file names %s, which hwloc cannot read as a topology; "
                     "write one with lstopo --of xml",
                     file);
}

static opal_status report_all(walk *self, long host) {
    self->allowed = hwloc_bitmap_alloc();
    if (!self->allowed)
        return OPAL_FAIL_MEMORY();
    /* Ask for the host's CPU binding. The helper inherits only that of the thread that started
     * it. */
    if (hwloc_get_proc_cpubind(self->topology, (hwloc_pid_t)host, self->allowed,
                               HWLOC_CPUBIND_PROCESS) != 0 &&
        hwloc_get_cpubind(self->topology, self->allowed, HWLOC_CPUBIND_THREAD) != 0)
        return OPAL_FAIL_ERRNO("cannot learn which CPUs the process may use");
    if (hwloc_bitmap_and(self->allowed, self->allowed,
                         hwloc_topology_get_allowed_cpuset(self->topology)) != 0)
        return OPAL_FAIL_MEMORY();

    unsigned matrices = 1;
    if (hwloc_distances_get_by_type(self->topology, HWLOC_OBJ_NUMANODE, &matrices, &self->distances,
                                    HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0) != 0)
        self->distances = NULL;
    report_tree(self, hwloc_get_root_obj(self->topology), OPAL_DEVICE_NO_PARENT);
    report_devices(self);
    if (self->distances)
        hwloc_distances_release(self->topology, self->distances);
    return self->exhausted ? OPAL_FAIL_MEMORY() : OPAL_OK;
}

static opal_status probe(opal_module *module, const opal_device_request *request,
                         opal_device_report *report) {
    const config *settings = module->component->config;
    walk self = {.report = report};
    if (hwloc_topology_init(&self.topology) != 0)
        return OPAL_FAIL_ERRNO("broken driver: hwloc cannot start");
    opal_status status = load(self.topology, settings->topology_file, request->kinds);
    if (!status)
        status = report_all(&self, request->host);
    hwloc_bitmap_free(self.allowed);
    hwloc_topology_destroy(self.topology);
    return status;
}

static opal_status init(opal_component *self) {
    /* In the helper, the vendors' plugins need not even be loaded. */
#define PLUGIN(name) "hwloc_" name ","
    static const char *const environment[] = {"HWLOC_PLUGINS_BLACKLIST", VENDOR_BACKENDS(PLUGIN),
                                              NULL};
    static const opal_device_ops ops = {.probe = probe, .environment = environment};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(device, hwloc, OPAL_DEVICE_ABI, OPAL_LIBRARY_VERSION, 10, OPAL_THREAD_SAFE,
               "Packages, NUMA nodes, caches, cores and PCI devices, from hwloc", PARAMS,
               .init = init);
