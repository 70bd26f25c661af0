/* The inventory of a machine: its topology, and its compute and network devices.
 *
 * An inventory is one block of bytes that holds no pointer and never changes, so any thread of any
 * process that maps it may read it. Devices and texts lie inside it, and live as long as it does.
 * docs/devices.md lists the attributes. */
#ifndef OPAL_DEVICE_H
#define OPAL_DEVICE_H

#include <opal/context.h>

#include <stdbool.h>
#include <stdint.h>

OPAL_BEGIN_DECLS

/** The start of the block. Its opal_inventory_size() bytes may be stored or sent as they are. */
typedef struct opal_inventory opal_inventory;

/** An entry of an inventory, or one API's view of an entry: the same calls read both. */
typedef struct opal_device opal_device;

/** What an entry is. Where a call takes `kinds`, they are or-ed together, and 0 means all. */
enum {
    OPAL_DEVICE_MACHINE = 1 << 0,
    OPAL_DEVICE_PACKAGE = 1 << 1,
    OPAL_DEVICE_NUMA = 1 << 2,
    OPAL_DEVICE_CACHE = 1 << 3,
    OPAL_DEVICE_CORE = 1 << 4,
    OPAL_DEVICE_THREAD = 1 << 5, /**< a hardware thread, which the system calls a CPU */
    OPAL_DEVICE_CPU = 1 << 6,    /**< the processors, as a device of a compute API */
    OPAL_DEVICE_GPU = 1 << 7,
    OPAL_DEVICE_ACCELERATOR = 1 << 8,
    OPAL_DEVICE_NETWORK = 1 << 9,

    OPAL_DEVICE_TOPOLOGY = OPAL_DEVICE_CPU - 1, /**< from the machine to its threads */
    OPAL_DEVICE_COMPUTE = OPAL_DEVICE_CPU | OPAL_DEVICE_GPU | OPAL_DEVICE_ACCELERATOR
};

/** No inventory is larger than this many bytes. */
enum { OPAL_INVENTORY_LIMIT = 16 << 20 };

/* ---- Making and sharing an inventory ---- */

typedef struct opal_inventory_options {
    size_t size;    /**< sizeof(opal_inventory_options) */
    unsigned kinds; /**< components that find none of these stay unloaded */
    /** Also run a kernel on each device whose component can. Its view gets the flag `test_passed`,
     *  and the text `test_error` if that is false. */
    bool test;
} opal_inventory_options;

/** Asks every driver, each in a helper process, and merges the answers; `options` may be NULL.
 *
 *  A driver that fails is logged, costs only its own devices, and is not tried again in this
 *  context. If no component works the status is OPAL_ERR_NOT_FOUND, and the error lists their
 *  verdicts. The inventory is the caller's and may outlive the context; after a failure it is NULL.
 *  Any thread may call this; calls on one context take turns. */
OPAL_API opal_status opal_inventory_discover(opal_context *context,
                                             const opal_inventory_options *options,
                                             opal_inventory **inventory);

/** Frees an inventory that was discovered, not one that was attached. Accepts NULL. */
OPAL_API void opal_inventory_destroy(opal_inventory *inventory);

/** The length of the block in bytes. */
OPAL_API size_t opal_inventory_size(const opal_inventory *inventory);

/** Copies an inventory into `size` bytes of a segment, a shared heap or any other memory, so that
 *  a reader sees all of it or none. `memory` is aligned to 4 bytes, and its first 4 must be zero:
 *  else the status is OPAL_ERR_EXISTS, since readers may be using what is there. */
OPAL_API opal_status opal_inventory_publish(const opal_inventory *inventory, void *memory,
                                            size_t size);

/** Checks the inventory at the start of `size` bytes, which may be read-only, and gives it in
 *  place. It needs no context and loads nothing, and there is nothing to release. The status is
 *  OPAL_AGAIN until publishing has finished, and OPAL_ERR_DAMAGED or OPAL_ERR_VERSION for a block
 *  that cannot be read. `memory` is aligned to 4 bytes, and must not change afterwards. */
OPAL_API opal_status opal_inventory_attach(const void *memory, size_t size,
                                           const opal_inventory **inventory);

/* ---- Finding entries ---- */

/** The entry at an index, or NULL past the last. The topology comes first, depth first; then the
 *  devices, by kind, by PCI address, and in their drivers' order. */
OPAL_API const opal_device *opal_inventory_at(const opal_inventory *inventory, size_t index);

/** The first entry after `after`, or of all if that is NULL, which is of one of the `kinds` and has
 *  the `feature`; or NULL. A feature is an extension, such as "cl_khr_fp64", or an API that sees
 *  the entry, such as "cuda". NULL asks for none. */
OPAL_API const opal_device *opal_inventory_next(const opal_inventory *inventory,
                                                const opal_device *after, unsigned kinds,
                                                const char *feature);

/** Of the entries that opal_inventory_next() would give, the nearest to a CPU, numbered as by
 *  sched_getcpu(); or NULL if there is none. Those that are local to the CPU come first, the one
 *  shared with fewest CPUs winning; then the others, by NUMA distance if the inventory holds the
 *  NUMA nodes; then those whose place is unknown. A tie goes to the earlier entry. A GPU or
 *  accelerator that no compute API sees, being hidden or a mere display, ranks behind all others.
 */
OPAL_API const opal_device *opal_inventory_nearest(const opal_inventory *inventory, unsigned cpu,
                                                   unsigned kinds, const char *feature);

/* ---- Reading an entry ---- */

/** The entry's index, which names it in every process. A view gives its entry's. */
OPAL_API size_t opal_device_index(const opal_device *device);

/** One of the OPAL_DEVICE_ kinds, and its name in lower case, such as "gpu". */
OPAL_API unsigned opal_device_kind(const opal_device *device);
OPAL_API const char *opal_device_kind_name(unsigned kind);

/** The part of the topology that holds the entry, or NULL. A device's is its NUMA node where that
 *  is known, and else the machine. */
OPAL_API const opal_device *opal_device_parent(const opal_device *device);

/** An entry's views, in the order of their components' priorities; NULL past the last. The text
 *  `api` of each names its component. A view has no views. */
OPAL_API const opal_device *opal_device_view(const opal_device *device, size_t index);

/** A text, from the first view that knows it; or NULL. */
OPAL_API const char *opal_device_text(const opal_device *device, const char *name);

/** Likewise a number, or a flag as 0 or 1. If it is unknown, gives false and leaves `*number`. */
OPAL_API bool opal_device_number(const opal_device *device, const char *name, uint64_t *number);

typedef enum opal_attribute_type {
    OPAL_ATTRIBUTE_UNKNOWN, /**< the driver would not tell */
    OPAL_ATTRIBUTE_TEXT,
    OPAL_ATTRIBUTE_NUMBER,
    OPAL_ATTRIBUTE_FLAG
} opal_attribute_type;

typedef struct opal_attribute {
    const char *name;
    opal_attribute_type type;
    const char *text; /**< a text's value; else NULL */
    uint64_t number;  /**< a number's or a flag's */
} opal_attribute;

/** Lists a view's attributes, or an entry's, which are those of each view in turn. False past the
 *  last. */
OPAL_API bool opal_device_attribute(const opal_device *device, size_t index,
                                    opal_attribute *attribute);

OPAL_END_DECLS

#endif
