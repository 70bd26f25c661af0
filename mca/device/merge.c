#include "mca/device/merge.h"

#include "mca/device/report.h"
#include "opal/util/text.h"

#include <stdlib.h>

/* The identifiers that show two sightings to be the same device, most reliable first. The PCI
 * address is last, because the partitions of a GPU share it. */
enum { BY_KEY, BY_UUID, BY_ADDRESS, IDS };

/* A sighting, as a member of the group of sightings of the same device. A group is a linked list in
 * the order of the sightings, and its first member is the `leader`. */
typedef struct member {
    const opal__sighting *seen;
    const char *ids[IDS]; /* NULL unless it identifies a device */
    struct member *leader, *next;
    size_t entry; /* its index in the result or, if it is filtered out, its nearest ancestor's */
} member;

typedef struct merger {
    member *members;
    size_t count;
    opal_device_report report;
} merger;

static unsigned kind_of(const member *one) {
    return opal_device_kind(one->seen->device);
}

/* Drivers that have no UUID to give often give zeros. */
static const char *real_uuid(const char *uuid) {
    return uuid && uuid[strspn(uuid, "0-")] ? uuid : NULL;
}

/* Returns the UUID of an NVIDIA device, or NULL. NVIDIA's APIs agree on a device's UUID, so
 * different UUIDs mean different devices. Other vendors' APIs may disagree. */
static const char *nvidias_uuid(const member *one) {
    uint64_t vendor;
    return opal_device_number(one->seen->device, "vendor_id", &vendor) && vendor == 0x10de
               ? one->ids[BY_UUID]
               : NULL;
}

/* Whether two sightings are certainly of different devices, as any two in one report are. Also true
 * for a sighting and itself, which keeps join() from merging a group with itself. */
static bool are_two_devices(const member *a, const member *b) {
    int ours = a->seen->partition, theirs = b->seen->partition;
    return a->seen->source == b->seen->source ||
           (ours != theirs && ours != OPAL__NO_PARTITION && theirs != OPAL__NO_PARTITION) ||
           (nvidias_uuid(a) && nvidias_uuid(b) && !opal__same_id(nvidias_uuid(a), nvidias_uuid(b)));
}

/* Merges two groups, unless any two of their members are different devices. */
static void join(member *a, member *b) {
    for (const member *x = a; x; x = x->next)
        for (const member *y = b; y; y = y->next)
            if (are_two_devices(x, y))
                return;

    member *leader = a < b ? a : b, *first = NULL;
    for (member **end = &first; a || b; end = &(*end)->next) {
        member **earlier = !b || (a && a < b) ? &a : &b;
        *end = *earlier;
        *earlier = (*earlier)->next;
        (*end)->leader = leader;
    }
}

static void form_groups(merger *self) {
    member *end = self->members + self->count;
    for (int by = 0; by < IDS; by++)
        for (member *a = self->members; a < end; a++)
            for (member *b = a + 1; a->ids[by] && b < end; b++)
                if (opal__same_id(a->ids[by], b->ids[by]))
                    join(a->leader, b->leader);
}

static const char *group_address(const member *group) {
    while (group && !group->ids[BY_ADDRESS])
        group = group->next;
    return group ? group->ids[BY_ADDRESS] : NULL;
}

/* Orders addresses as numbers, a longer domain being a larger one, and no address last. */
static int compare_addresses(const char *a, const char *b) {
    if (!a || !b)
        return !a - !b;
    if (strlen(a) != strlen(b))
        return strlen(a) < strlen(b) ? -1 : 1;
    for (; *a && opal__lower(*a) == opal__lower(*b); a++)
        b++;
    return opal__lower(*a) - opal__lower(*b);
}

static int compare_devices(const void *left, const void *right) {
    const member *a = *(member *const *)left, *b = *(member *const *)right;
    if (kind_of(a) != kind_of(b))
        return kind_of(a) < kind_of(b) ? -1 : 1;
    int order = compare_addresses(group_address(a), group_address(b));
    return order ? order : (a > b) - (a < b);
}

static void add_view(opal_device_report *report, const opal__sighting *seen) {
    opal__report_view(report);
    opal_attribute attribute;
    for (size_t i = 0; opal_device_attribute(seen->device, i, &attribute); i++)
        if (!*seen->pci_address || strcmp(attribute.name, "pci_address") != 0)
            opal_device_report_set(report, &attribute);
    if (*seen->pci_address)
        opal_device_report_text(report, "pci_address", seen->pci_address);
    if (seen->partition != OPAL__NO_PARTITION)
        opal_device_report_number(report, "partition", true, (uint64_t)seen->partition);
    if (seen->tested)
        opal_device_report_flag(report, "test_passed", true, !seen->test_error);
    if (seen->test_error)
        opal_device_report_text(report, "test_error", seen->test_error);
}

static void add_topology(merger *self, member *part, unsigned kinds) {
    const opal_device *device = part->seen->device, *parent = opal_device_parent(device);
    /* `members` holds each report's entries in order, so the parent is the same distance back as it
     * is in the report. */
    if (parent)
        part->entry = (part - (opal_device_index(device) - opal_device_index(parent)))->entry;
    if (kinds & kind_of(part)) {
        part->entry = opal__report_entry(&self->report, kind_of(part), part->entry);
        add_view(&self->report, part->seen);
    }
}

static bool tells_place(const member *one) {
    uint64_t node;
    return opal_device_text(one->seen->device, "cpus") ||
           opal_device_number(one->seen->device, "numa_node", &node);
}

/* Finds a sighting that gives a group's CPUs or NUMA node: one of the group's own or, for a
 * partition, one of the whole device. */
static const member *find_locator(const merger *self, const member *group) {
    for (const member *one = group; one; one = one->next)
        if (tells_place(one))
            return one;
    const char *address = group_address(group);
    for (const member *one = self->members; one < self->members + self->count; one++)
        if (opal__same_id(one->ids[BY_ADDRESS], address) && tells_place(one))
            return one;
    return NULL;
}

static size_t find_parent(const merger *self, const member *locator) {
    uint64_t wanted = 0, node;
    bool placed = locator && opal_device_number(locator->seen->device, "numa_node", &wanted);
    size_t machine = OPAL_DEVICE_NO_PARENT, some_node = OPAL_DEVICE_NO_PARENT, nodes = 0;
    for (const member *one = self->members; one < self->members + self->count; one++) {
        if (kind_of(one) == OPAL_DEVICE_MACHINE && machine == OPAL_DEVICE_NO_PARENT)
            machine = one->entry;
        if (kind_of(one) != OPAL_DEVICE_NUMA)
            continue;
        if (placed && opal_device_number(one->seen->device, "numa_node", &node) && node == wanted)
            return one->entry;
        some_node = one->entry;
        nodes++;
    }
    return nodes == 1 ? some_node : machine;
}

static void add_device(merger *self, const member *group) {
    const member *locator = find_locator(self, group);
    opal__report_entry(&self->report, kind_of(group), find_parent(self, locator));
    for (const member *one = group; one; one = one->next)
        add_view(&self->report, one->seen);
    if (locator && locator->leader != group) {
        opal__sighting whole = *locator->seen;
        whole.tested = false;
        whole.test_error = NULL;
        add_view(&self->report, &whole);
    }
}

static opal_status merge(merger *self, member **devices, unsigned kinds,
                         opal_inventory **inventory) {
    form_groups(self);
    size_t count = 0;
    for (member *one = self->members; one < self->members + self->count; one++)
        if (kind_of(one) & OPAL_DEVICE_TOPOLOGY)
            add_topology(self, one, kinds);
        else if (one->leader == one && kinds & kind_of(one))
            devices[count++] = one;
    qsort((void *)devices, count, sizeof(member *), compare_devices);
    for (size_t i = 0; i < count; i++)
        add_device(self, devices[i]);
    return opal__report_pack(&self->report, inventory);
}

opal_status opal__inventory_merge(const opal__sighting *sightings, size_t count, unsigned kinds,
                                  opal_inventory **inventory) {
    merger self = {.count = count};
    self.members = opal__arena_alloc(&self.report.arena, count * sizeof(member));
    member **devices = (member **)opal__arena_alloc(&self.report.arena, count * sizeof(member *));
    for (size_t i = 0; self.members && i < count; i++) {
        member *one = &self.members[i];
        *one = (member){.seen = &sightings[i], .leader = one, .entry = OPAL_DEVICE_NO_PARENT};
        if (!(kind_of(one) & OPAL_DEVICE_TOPOLOGY)) {
            one->ids[BY_KEY] = opal_device_text(one->seen->device, "driver_key");
            one->ids[BY_UUID] = real_uuid(opal_device_text(one->seen->device, "uuid"));
            one->ids[BY_ADDRESS] = *one->seen->pci_address ? one->seen->pci_address : NULL;
        }
    }
    opal_status status;
    if (self.members && devices)
        status = merge(&self, devices, kinds, inventory);
    else
        status = OPAL_FAIL_MEMORY();
    opal__report_free(&self.report);
    return status;
}
