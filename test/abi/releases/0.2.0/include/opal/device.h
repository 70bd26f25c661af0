/** @file
 *  The inventory of a machine: its topology, and its compute and network devices.
 *
 *  An inventory is one immutable block of bytes without pointers, so any thread of any process that
 *  maps it may read it. Entries and strings are inside the block, and live as long as it does. The
 *  manual's page docs/reference/devices.md lists the attributes. */
#ifndef OPAL_DEVICE_H
#define OPAL_DEVICE_H

#include <opal/context.h>

#include <stdbool.h>
#include <stdint.h>

OPAL_BEGIN_DECLS

/** The start of an inventory's block. Its opal_inventory_size() bytes may be stored or sent
 *  unchanged. */
typedef struct opal_inventory opal_inventory;

/** An entry of an inventory, or a view, which is what one API reports about an entry. The same
 *  functions read both. */
typedef struct opal_device opal_device;

/** The kinds of entry. A `kinds` argument is a bitwise OR of these, and 0 means all. */
enum {
    OPAL_DEVICE_MACHINE = 1 << 0,     /**< The whole machine. */
    OPAL_DEVICE_PACKAGE = 1 << 1,     /**< A processor package (socket). */
    OPAL_DEVICE_NUMA = 1 << 2,        /**< A NUMA node. */
    OPAL_DEVICE_CACHE = 1 << 3,       /**< A processor cache. */
    OPAL_DEVICE_CORE = 1 << 4,        /**< A core. */
    OPAL_DEVICE_THREAD = 1 << 5,      /**< A hardware thread, which the system calls a CPU. */
    OPAL_DEVICE_CPU = 1 << 6,         /**< The processors, as a device of a compute API. */
    OPAL_DEVICE_GPU = 1 << 7,         /**< A GPU. */
    OPAL_DEVICE_ACCELERATOR = 1 << 8, /**< Another kind of accelerator. */
    OPAL_DEVICE_NETWORK = 1 << 9,     /**< A network device. */

    OPAL_DEVICE_TOPOLOGY = OPAL_DEVICE_CPU - 1, /**< All kinds from the machine to its threads. */
    /** All kinds of compute device. */
    OPAL_DEVICE_COMPUTE = OPAL_DEVICE_CPU | OPAL_DEVICE_GPU | OPAL_DEVICE_ACCELERATOR
};

/** The limit on an inventory's size. */
enum {
    OPAL_INVENTORY_LIMIT = 16 << 20 /**< The most bytes in an inventory. */
};

/* ---- Making and sharing an inventory ---- */

/** Options for opal_inventory_discover(). */
typedef struct opal_inventory_options {
    size_t size;    /**< Set to `sizeof(opal_inventory_options)`. */
    unsigned kinds; /**< The kinds wanted. Components that can find none of them are not loaded. */
    /** Also runs a kernel on each device whose component supports that. The device's view gets the
     *  flag `test_passed` and, if the test failed, the string `test_error`. */
    bool test;
} opal_inventory_options;

/** Queries every driver, each in a helper process, and merges the answers into an inventory.
 *  `options` may be NULL. The caller frees the inventory with opal_inventory_destroy(), and it may
 *  outlive the context. After a failure `*inventory` is NULL.
 *
 *  A driver that fails is logged, loses only its own devices, and is not tried again in this
 *  context. If no component works, the call fails with OPAL_ERR_NOT_FOUND, and the error message
 *  lists their verdicts. Any thread may call this; calls on one context run one at a time. */
OPAL_API opal_status opal_inventory_discover(opal_context *context,
                                             const opal_inventory_options *options,
                                             opal_inventory **inventory);

/** Frees a discovered inventory. Do not pass one from opal_inventory_attach(). Accepts NULL. */
OPAL_API void opal_inventory_destroy(opal_inventory *inventory);

/** Returns the length of an inventory's block in bytes. */
OPAL_API size_t opal_inventory_size(const opal_inventory *inventory);

/** Copies an inventory into `size` bytes of a segment, a shared heap or any other memory. A reader
 *  sees either all of the copy or none. `memory` must be aligned to 4 bytes. Unless its first 4
 *  bytes are zero, the call fails with OPAL_ERR_EXISTS, because readers may be using what is
 *  there. */
OPAL_API opal_status opal_inventory_publish(const opal_inventory *inventory, void *memory,
                                            size_t size);

/** Checks the inventory at the start of `size` bytes of memory, and gets a pointer to it in place.
 *  The call needs no context and loads nothing, and there is nothing to free. `memory` may be
 *  read-only, must be aligned to 4 bytes, and must not change afterwards. Returns OPAL_AGAIN until
 *  publishing has finished, and OPAL_ERR_DAMAGED or OPAL_ERR_VERSION for a block that cannot be
 *  read. */
OPAL_API opal_status opal_inventory_attach(const void *memory, size_t size,
                                           const opal_inventory **inventory);

/* ---- Finding entries ---- */

/** Returns the entry at `index`, or NULL after the last. The topology comes first, in depth-first
 *  order. The devices follow, sorted by kind, then by PCI address, then in their drivers' order. */
OPAL_API const opal_device *opal_inventory_at(const opal_inventory *inventory, size_t index);

/** Returns the next entry that is of one of the `kinds` and has the `feature`, or NULL. The search
 *  starts after `after`, or at the first entry if that is NULL. A feature is an extension, such as
 *  "cl_khr_fp64", or an API that sees the entry, such as "cuda". A NULL `feature` matches every
 *  entry. */
OPAL_API const opal_device *opal_inventory_next(const opal_inventory *inventory,
                                                const opal_device *after, unsigned kinds,
                                                const char *feature);

/** Returns the matching entry that is nearest to a CPU, or NULL if none matches. `cpu` is numbered
 *  as by sched_getcpu(), and entries match as in opal_inventory_next().
 *
 *  Entries that are local to the CPU rank first, and among them the one shared by the fewest CPUs
 *  wins. Other entries follow, by NUMA distance if the inventory has the NUMA nodes, and then
 *  entries whose location is unknown. A tie goes to the earlier entry. A GPU or accelerator that no
 *  compute API sees, because it is hidden or only drives a display, ranks last. */
OPAL_API const opal_device *opal_inventory_nearest(const opal_inventory *inventory, unsigned cpu,
                                                   unsigned kinds, const char *feature);

/* ---- Reading an entry ---- */

/** Returns an entry's index, which identifies it in every process. For a view, returns the index of
 *  its entry. */
OPAL_API size_t opal_device_index(const opal_device *device);

/** Returns an entry's kind, such as OPAL_DEVICE_GPU. */
OPAL_API unsigned opal_device_kind(const opal_device *device);

/** Returns the lower-case name of one kind, such as "gpu", or "unknown". */
OPAL_API const char *opal_device_kind_name(unsigned kind);

/** Returns the part of the topology that contains an entry, or NULL. A device's parent is its NUMA
 *  node if that is known, and otherwise the machine. */
OPAL_API const opal_device *opal_device_parent(const opal_device *device);

/** Returns an entry's view at `index`, or NULL after the last. Views are ordered by the priorities
 *  of their components, and each view's `api` attribute names its component. A view has no
 *  views. */
OPAL_API const opal_device *opal_device_view(const opal_device *device, size_t index);

/** Returns the string attribute `name` from the first view that knows it, or NULL. */
OPAL_API const char *opal_device_text(const opal_device *device, const char *name);

/** Gets the number attribute `name`, or a flag as 0 or 1, from the first view that knows it. If the
 *  attribute is unknown, returns false and leaves `*number` unchanged. */
OPAL_API bool opal_device_number(const opal_device *device, const char *name, uint64_t *number);

/** The type of an attribute's value. */
typedef enum opal_attribute_type {
    OPAL_ATTRIBUTE_UNKNOWN, /**< The driver did not supply a value. */
    OPAL_ATTRIBUTE_TEXT,    /**< A string. */
    OPAL_ATTRIBUTE_NUMBER,  /**< An unsigned number. */
    OPAL_ATTRIBUTE_FLAG     /**< A boolean, as 0 or 1. */
} opal_attribute_type;

/** A named property of an entry. */
typedef struct opal_attribute {
    const char *name;         /**< The attribute's name. */
    opal_attribute_type type; /**< The type of its value. */
    const char *text;         /**< The value of a string; otherwise NULL. */
    uint64_t number;          /**< The value of a number or a flag. */
} opal_attribute;

/** Gets the attribute at `index`, or returns false after the last. An entry's attributes are the
 *  attributes of each of its views in turn. */
OPAL_API bool opal_device_attribute(const opal_device *device, size_t index,
                                    opal_attribute *attribute);

OPAL_END_DECLS

#endif
