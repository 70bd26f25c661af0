/* --devices: a tree of the machine for people, and every attribute for programs. */
#include "opal/util/list.h"
#include "opal/util/text.h"
#include "tools/info/info.h"

#include <inttypes.h>
#include <stdio.h>

/* The --level from which the tree shows more. */
enum { LEVEL_VIEWS = 2, LEVEL_CORES = 3, LEVEL_ATTRIBUTES = 5, LEVEL_EVERYTHING = 7 };

typedef struct listing {
    const info_run *run;
    const opal_inventory *inventory;
    size_t topology; /* how many entries come before the devices */
} listing;

static bool is_topology(const opal_device *entry) {
    return opal_device_kind(entry) & OPAL_DEVICE_TOPOLOGY;
}

/* ---- Fields ---- */

static void put_attribute(info_writer *out, const opal_attribute *attribute) {
    if (attribute->type == OPAL_ATTRIBUTE_TEXT)
        info_text(out, attribute->name, attribute->text);
    else if (attribute->type == OPAL_ATTRIBUTE_FLAG)
        info_bool(out, attribute->name, attribute->number != 0);
    else if (attribute->type == OPAL_ATTRIBUTE_NUMBER && attribute->number <= INT64_MAX)
        info_number(out, attribute->name, (int64_t)attribute->number);
    else if (attribute->type == OPAL_ATTRIBUTE_NUMBER)
        info_real(out, attribute->name, (double)attribute->number);
}

static bool is_known_earlier(const opal_device *entry, size_t index, const char *name) {
    opal_attribute earlier;
    for (size_t i = 0; i < index && opal_device_attribute(entry, i, &earlier); i++)
        if (earlier.type != OPAL_ATTRIBUTE_UNKNOWN && strcmp(earlier.name, name) == 0)
            return true;
    return false;
}

/*
 * Writes each attribute as the accessors return it. Attributes that no view knows get no field;
 * their names go in the field "unknown".
 */
static void put_attributes(info_writer *out, const opal_device *entry, bool name_unknown) {
    opal_attribute attribute;
    char unknown[OPAL_LINE_MAX] = "";
    for (size_t i = 0; opal_device_attribute(entry, i, &attribute); i++)
        if (attribute.type == OPAL_ATTRIBUTE_UNKNOWN)
            opal__append(unknown, sizeof unknown, "%s%s", *unknown ? " " : "", attribute.name);
        else if (!is_known_earlier(entry, i, attribute.name))
            put_attribute(out, &attribute);
    if (name_unknown && *unknown)
        info_text(out, "unknown", unknown);
}

static void put_entries(const listing *self, const char *key, unsigned kinds) {
    info_writer *out = self->run->out;
    info_open_list(out, key);
    const opal_device *entry = NULL, *view;
    while ((entry = opal_inventory_next(self->inventory, entry, kinds, NULL))) {
        info_open(out, NULL);
        info_text(out, "kind", opal_device_kind_name(opal_device_kind(entry)));
        if (opal_device_parent(entry))
            info_number(out, "parent", (int64_t)opal_device_index(opal_device_parent(entry)));
        put_attributes(out, entry, is_topology(entry));
        if (!is_topology(entry)) {
            info_open_list(out, "view");
            for (size_t i = 0; (view = opal_device_view(entry, i)); i++) {
                info_open(out, NULL);
                put_attributes(out, view, true);
                info_close(out);
            }
            info_close(out);
        }
        info_close(out);
    }
    info_close(out);
}

/* ---- One line about an entry ---- */

/* A title, a colon, and details with commas between them. */
typedef struct summary {
    char text[OPAL_LINE_MAX];
    bool has_details;
} summary;

/* A NULL `value` adds nothing. */
static void add_detail(summary *line, const char *before, const char *value, const char *after) {
    if (!value || !*value)
        return;
    opal__append(line->text, sizeof line->text, "%s%s%s%s", line->has_details ? ", " : ": ", before,
                 value, after);
    line->has_details = true;
}

static void add_count(summary *line, uint64_t count, const char *noun) {
    char text[64];
    snprintf(text, sizeof text, "%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
    add_detail(line, "", count ? text : NULL, "");
}

static void add_size(summary *line, const opal_device *entry, const char *name) {
    uint64_t bytes;
    if (opal_device_number(entry, name, &bytes) && bytes)
        add_detail(line, "", info_size(bytes).text, "");
}

static void add_number(summary *line, const char *before, const opal_device *entry,
                       const char *name, const char *after) {
    uint64_t number;
    char text[32];
    if (opal_device_number(entry, name, &number) &&
        snprintf(text, sizeof text, "%" PRIu64, number) > 0)
        add_detail(line, before, text, after);
}

static void add_cpus(summary *line, const char *before, const char *cpus) {
    char label[32];
    snprintf(label, sizeof label, "%sCPU%s ", before, cpus && strpbrk(cpus, ",-") ? "s" : "");
    add_detail(line, label, cpus, "");
}

static bool is_inside(const opal_device *entry, const opal_device *ancestor) {
    while (entry && entry != ancestor)
        entry = opal_device_parent(entry);
    return entry != NULL;
}

static void add_cores(const listing *self, const opal_device *part, summary *line) {
    uint64_t fast = 0, efficient = 0, others = 0;
    for (const opal_device *core = part;
         (core = opal_inventory_next(self->inventory, core, OPAL_DEVICE_CORE, NULL));) {
        if (!is_inside(core, part))
            continue;
        const char *kind = opal_device_text(core, "core_kind");
        if (!kind)
            others++;
        else if (strcmp(kind, "efficiency") == 0)
            efficient++;
        else
            fast++;
    }
    add_count(line, fast, "performance core");
    add_count(line, efficient, "efficiency core");
    add_count(line, others, fast || efficient ? "other core" : "core");
}

static void add_title(summary *line, const char *title, const opal_device *entry,
                      const char *number_name) {
    uint64_t number;
    opal__append(line->text, sizeof line->text, "%s", title);
    if (opal_device_number(entry, number_name, &number))
        opal__append(line->text, sizeof line->text, " %" PRIu64, number);
}

static void summarise_part(const listing *self, const opal_device *part, summary *line) {
    static const char *const titles[] = {"Machine", "Package", "NUMA node",
                                         "Cache",   "Core",    "Thread"};
    unsigned kind = opal_device_kind(part);
    add_title(line, titles[__builtin_ctz(kind)], part,
              kind == OPAL_DEVICE_NUMA ? "numa_node" : "os_index");
    add_detail(line, "", opal_device_text(part, "name"), "");
    add_detail(line, "", opal_device_text(part, "memory_kind"), "");
    add_size(line, part, "memory_bytes");
    uint64_t bandwidth;
    if (opal_device_number(part, "bandwidth_bytes_per_second", &bandwidth))
        add_detail(line, "", info_size(bandwidth).text, "/s");
    add_number(line, "", part, "latency_ns", " ns");
    add_size(line, part, "cache_bytes");
    if (kind == OPAL_DEVICE_CORE) {
        add_detail(line, "", opal_device_text(part, "core_kind"), "");
        add_number(line, "", part, "clock_mhz", " MHz");
    }
    if (kind & (OPAL_DEVICE_MACHINE | OPAL_DEVICE_PACKAGE))
        add_cores(self, part, line);
    if (kind != OPAL_DEVICE_THREAD)
        add_cpus(line, "", opal_device_text(part, "cpus"));
    add_cpus(line, "this process may use ", opal_device_text(part, "allowed_cpus"));
    uint64_t allowed;
    if (opal_device_number(part, "allowed", &allowed) && !allowed)
        add_detail(line, "", "not for this process", "");
}

static void summarise_device(const listing *self, const opal_device *device, summary *line) {
    unsigned kind = opal_device_kind(device);
    opal__append(line->text, sizeof line->text, "Device %zu (%s)",
                 opal_device_index(device) - self->topology, opal_device_kind_name(kind));
    add_detail(line, "", opal_device_text(device, "name"), "");
    add_detail(line, "", opal_device_text(device, "interfaces"), "");
    add_size(line, device, "memory_bytes");
    uint64_t units = 0;
    opal_device_number(device, "compute_units", &units);
    add_count(line, units, "compute unit");
    add_detail(line, "PCI ", opal_device_text(device, "pci_address"), "");
    add_number(line, "partition ", device, "partition", "");

    char apis[256] = "";
    const char *last = "";
    const opal_device *view;
    for (size_t i = 0; (view = opal_device_view(device, i)); i++) {
        const char *api = opal_device_text(view, "api");
        if (strcmp(api, last) != 0)
            opal__append(apis, sizeof apis, "%s%s", i ? "+" : "", api);
        last = api;
    }
    add_detail(line, "seen by ", apis, "");
}

static void summarise_view(const opal_device *view, summary *line) {
    opal__append(line->text, sizeof line->text, "%s", opal_device_text(view, "api"));
    add_detail(line, "", opal_device_text(view, "platform_name"), "");
    add_detail(line, "", opal_device_text(view, "board_name"), "");
    add_detail(line, "", opal_device_text(view, "vendor"), "");
    add_detail(line, "", opal_device_text(view, "version"), "");
    add_detail(line, "compute capability ", opal_device_text(view, "compute_capability"), "");
    add_detail(line, "", opal_device_text(view, "isa"), "");
    add_detail(line, "driver ", opal_device_text(view, "driver_version"), "");
    add_cpus(line, "near ", opal_device_text(view, "cpus"));
}

/* ---- The tree ---- */

/* The prefix of a branch's first line, and the prefix of its other lines and sub-branches. */
typedef struct margin {
    char first[256], rest[256];
} margin;

static margin branch(const margin *trunk, bool is_last) {
    margin result = {"", ""};
    opal__append(result.first, sizeof result.first, "%s%s", trunk->rest, is_last ? "`- " : "|- ");
    opal__append(result.rest, sizeof result.rest, "%s%s", trunk->rest, is_last ? "   " : "|  ");
    return result;
}

/* The margin for text under an entry, beside the line that leads to its branches. */
static margin beneath(const margin *entry, bool has_branches, int indent) {
    margin result = {"", ""};
    opal__append(result.first, sizeof result.first, "%s%s%*s", entry->rest,
                 has_branches ? "|" : " ", indent - 1, "");
    opal__append(result.rest, sizeof result.rest, "%s    ", result.first);
    return result;
}

static void draw_attributes(info_writer *out, const opal_device *view, const margin *at) {
    enum { COLUMN = 27 };
    char rest[sizeof at->first + COLUMN];
    snprintf(rest, sizeof rest, "%s%*s", at->first, COLUMN, "");
    opal_attribute one;
    for (size_t i = 0; opal_device_attribute(view, i, &one); i++) {
        char number[64];
        const char *value = one.type == OPAL_ATTRIBUTE_UNKNOWN ? "unknown" : one.text;
        if (one.type == OPAL_ATTRIBUTE_FLAG)
            value = one.number ? "yes" : "no";
        if (one.type == OPAL_ATTRIBUTE_NUMBER) {
            snprintf(number, sizeof number, "%" PRIu64, one.number);
            if (strstr(one.name, "bytes") && one.number >= 1024)
                opal__append(number, sizeof number, " (%s)", info_size(one.number).text);
            value = number;
        }
        if (strcmp(one.name, "api") != 0)
            info_hanging(out, at->first, rest, "%-*s %s", COLUMN - 1, one.name,
                         *value ? value : "none");
    }
}

static void draw_views(const listing *self, const opal_device *device, const margin *at) {
    info_writer *out = self->run->out;
    margin heading = beneath(at, false, 2), body = beneath(at, false, 4);
    const opal_device *view;
    for (size_t i = 0; (view = opal_device_view(device, i)); i++) {
        if (self->run->level >= LEVEL_VIEWS) {
            summary line = {.text = ""};
            summarise_view(view, &line);
            info_hanging(out, heading.first, heading.rest, "%s", line.text);
        }
        if (self->run->level >= LEVEL_ATTRIBUTES)
            draw_attributes(out, view, &body);
        uint64_t passed;
        if (opal_device_number(view, "test_passed", &passed))
            info_hanging(
                out, heading.first, heading.rest, "%s test %s%s", opal_device_text(view, "api"),
                passed ? "passed" : "FAILED: ", passed ? "" : opal_device_text(view, "test_error"));
    }
}

static bool is_shown(const listing *self, const opal_device *entry) {
    unsigned kind = opal_device_kind(entry);
    if (kind & (OPAL_DEVICE_CACHE | OPAL_DEVICE_CORE))
        return self->run->level >= LEVEL_CORES;
    return kind != OPAL_DEVICE_THREAD || self->run->level >= LEVEL_EVERYTHING;
}

/* The next visible child of `trunk` after `after`, or the next root if `trunk` is NULL. */
static const opal_device *next_branch(const listing *self, const opal_device *trunk,
                                      const opal_device *after) {
    while ((after = opal_inventory_next(self->inventory, after, 0, NULL))) {
        const opal_device *parent = opal_device_parent(after);
        while (parent && !is_shown(self, parent))
            parent = opal_device_parent(parent);
        if (parent == trunk && is_shown(self, after))
            break;
    }
    return after;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the topology */
static void draw(const listing *self, const opal_device *entry, const margin *at) {
    summary line = {.text = ""};
    if (is_topology(entry))
        summarise_part(self, entry, &line);
    else
        summarise_device(self, entry, &line);
    const opal_device *child = next_branch(self, entry, entry);
    margin wrapped = beneath(at, child != NULL, 4);
    info_hanging(self->run->out, at->first, wrapped.first, "%s", line.text);

    if (!is_topology(entry))
        draw_views(self, entry, at);
    else if (self->run->level >= LEVEL_EVERYTHING)
        draw_attributes(self->run->out, entry, &wrapped);
    while (child) {
        const opal_device *next = next_branch(self, entry, child);
        margin below = branch(at, next == NULL);
        draw(self, child, &below);
        child = next;
    }
}

/* Says why an API shows no device. */
static opal_status draw_unused_components(const info_run *run) {
    opal_description *description;
    opal_status status = opal_context_describe(run->context, "device", &description);
    if (status)
        return status;
    bool first = true;
    for (const opal_framework_info *in = description->frameworks; in; in = in->next)
        for (const opal_component_info *one = in->components; one; one = one->next) {
            if (one->verdict == OPAL_VERDICT_SELECTED || one->shadowed_by)
                continue;
            if (first)
                info_heading(run->out, "Not in use");
            first = false;
            info_row(run->out, 2, one->name, "%s", one->reason);
        }
    opal_description_destroy(description);
    return OPAL_OK;
}

static opal_status status_of_tests(const listing *self) {
    size_t tested = 0, failed = 0;
    char first[OPAL_LINE_MAX] = "";
    const opal_device *device = NULL, *view;
    while ((device = opal_inventory_next(self->inventory, device, OPAL_DEVICE_COMPUTE, NULL)))
        for (size_t i = 0; (view = opal_device_view(device, i)); i++) {
            uint64_t passed = true;
            tested += opal_device_number(view, "test_passed", &passed);
            if (!passed && !failed++)
                snprintf(first, sizeof first, "device %zu: %s",
                         opal_device_index(device) - self->topology,
                         opal_device_text(view, "test_error"));
        }
    if (!tested)
        info_heading(self->run->out, "No device was tested: none is an OpenCL device.");
    return failed ? OPAL_FAIL(OPAL_ERR_SYSTEM, "%zu of %zu device tests failed; %s", failed, tested,
                              first)
                  : OPAL_OK;
}

opal_status info_devices(const info_run *run) {
    opal_inventory *inventory;
    opal_inventory_options options = {.size = sizeof options, .test = run->test};
    opal_status status = opal_inventory_discover(run->context, &options, &inventory);
    if (status)
        return status;
    listing self = {.run = run, .inventory = inventory};
    for (const opal_device *part = NULL;
         (part = opal_inventory_next(inventory, part, OPAL_DEVICE_TOPOLOGY, NULL));)
        self.topology++;

    put_entries(&self, "topology", OPAL_DEVICE_TOPOLOGY);
    put_entries(&self, "device", ~(unsigned)OPAL_DEVICE_TOPOLOGY);
    info_heading(run->out, "Devices");
    for (const opal_device *root = NULL; (root = next_branch(&self, NULL, root));)
        draw(&self, root, &(margin){"  ", "  "});

    status = draw_unused_components(run);
    if (!status && run->test)
        status = status_of_tests(&self);
    opal_inventory_destroy(inventory);
    return status;
}
