/** @file
 *  The interface of a device component, which reports the devices that its drivers find.
 *
 *  The component's `init` runs in the host and again in each helper process, with the same
 *  settings. It adds a module for each driver, under the same names both times, and must not call
 *  any driver. Only the operations call drivers, and they run in the helper unless
 *  `device_base_isolate` is false. */
#ifndef OPAL_DEVICE_COMPONENT_H
#define OPAL_DEVICE_COMPONENT_H

#include <opal/component.h>
#include <opal/device.h>

OPAL_BEGIN_DECLS

/** The version of this interface, for OPAL_COMPONENT(). */
#define OPAL_DEVICE_ABI OPAL_ABI(1, 1)

/** The names of the kinds, in the order of their bits. */
#define OPAL_DEVICE_KIND_NAMES "machine,package,numa,cache,core,thread,cpu,gpu,accelerator,network"

/** A row for the component's parameter table that lists the kinds it can find. An example is
 *  `OPAL_DEVICE_KINDS(P, "gpu,accelerator")`. A discovery of other kinds then does not load the
 *  component. */
#define OPAL_DEVICE_KINDS(P, names) \
    P(flags, kinds, names, 9,       \
      "The kinds of entry that it can find" OPAL_CHOICES(OPAL_DEVICE_KIND_NAMES) OPAL_READ_ONLY)

/** What one module has found so far. The library owns it. */
typedef struct opal_device_report opal_device_report;

/** What a probe is asked to find. */
typedef struct opal_device_request {
    size_t size;    /**< Set to `sizeof(opal_device_request)`. */
    unsigned kinds; /**< The kinds wanted; never 0. A module may report other kinds too. */
    long host;      /**< The id of the process that asks. */
} opal_device_request;

/** The operations of a device component. */
typedef struct opal_device_ops {
    /** Reports the driver's devices, in the same order every time. If there are none, the status
     *  and the start of the error message say why:
     *  - OPAL_DECLINED with "no runtime: " or "no device: ", which causes no warning;
     *  - OPAL_ERR_PERMISSION with "no permission: ";
     *  - OPAL_ERR_SETTING;
     *  - any other status with "broken driver: ". */
    opal_status (*probe)(opal_module *module, const opal_device_request *request,
                         opal_device_report *report);
    /** Checks that the device that `probe` reports at `index` can compute (optional). It runs in a
     *  new helper, in which `probe` has not run. */
    opal_status (*test)(opal_module *module, size_t index);
    /** Environment variables to set in the helper, as name, value, ..., NULL (optional). They are
     *  never set in the host. */
    const char *const *environment;
    /** Parameters of the component that have other values in the helper, in the same form as
     *  `environment` (optional). An example is the file that the host found for a library's
     *  name. */
    const char *const *settings;
    /** The driver may first have to wake its GPUs, so its default timeout is one minute. */
    bool starts_slowly;
} opal_device_ops;

/** The `parent` of an entry that has none, in opal_device_report_add(). */
#define OPAL_DEVICE_NO_PARENT SIZE_MAX

/** Adds an entry to a report, and returns its index. For a part of the topology, `parent` is the
 *  index of an earlier entry. A device has OPAL_DEVICE_NO_PARENT, and is placed by its number
 *  attribute `numa_node`. A device that the API can compute on has the number attribute `index`.
 *
 *  Entries of different modules are merged if they have the same `uuid` or `driver_key`, or the
 *  same `pci_address` in the form 0000:3b:00.0. A `pci_location` is an address whose domain may be
 *  missing, and whose function may be a partition's number.
 *
 *  This function and opal_device_report_set() need no error check. An error in either makes the
 *  probe fail once it has returned. */
OPAL_API size_t opal_device_report_add(opal_device_report *report, unsigned kind, size_t parent);

/** Copies an attribute into the entry that was added last. A name consists of a-z, 0-9 and `_`. If
 *  the name's last word is `name` or `vendor`, white space around the value is removed. */
OPAL_API void opal_device_report_set(opal_device_report *report, const opal_attribute *attribute);

/** Sets a string attribute of the last entry. A NULL `text` means unknown. */
static inline void opal_device_report_text(opal_device_report *report, const char *name,
                                           const char *text) {
    opal_attribute attribute = {name, text ? OPAL_ATTRIBUTE_TEXT : OPAL_ATTRIBUTE_UNKNOWN, text, 0};
    opal_device_report_set(report, &attribute);
}

/** Sets a number attribute of the last entry, or marks it unknown if `known` is false. */
static inline void opal_device_report_number(opal_device_report *report, const char *name,
                                             bool known, uint64_t number) {
    opal_attribute attribute = {name, known ? OPAL_ATTRIBUTE_NUMBER : OPAL_ATTRIBUTE_UNKNOWN, NULL,
                                number};
    opal_device_report_set(report, &attribute);
}

/** Sets a flag attribute of the last entry, or marks it unknown if `known` is false. */
static inline void opal_device_report_flag(opal_device_report *report, const char *name, bool known,
                                           bool flag) {
    opal_attribute attribute = {name, known ? OPAL_ATTRIBUTE_FLAG : OPAL_ATTRIBUTE_UNKNOWN, NULL,
                                flag};
    opal_device_report_set(report, &attribute);
}

/** Runs one module's probe in this process, as the helper does, and makes an inventory of its
 *  report. The caller frees the inventory with opal_inventory_destroy(). Only one thread at a time
 *  may probe a module. */
OPAL_API opal_status opal_device_probe(opal_module *module, const opal_device_request *request,
                                       opal_inventory **inventory);

OPAL_END_DECLS

#endif
