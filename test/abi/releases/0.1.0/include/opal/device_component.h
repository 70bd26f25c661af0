/* Writing a component of the device framework.
 *
 * The component's init runs in the host and again in each helper process, with the same settings.
 * It adds a module for each driver, under the same names both times, and must touch no driver: only
 * the operations do that, and they run in the helper unless device_base_isolate is false. */
#ifndef OPAL_DEVICE_COMPONENT_H
#define OPAL_DEVICE_COMPONENT_H

#include <opal/component.h>
#include <opal/device.h>

OPAL_BEGIN_DECLS

#define OPAL_DEVICE_ABI OPAL_ABI(1, 0)

/** The names of the kinds, in the order of their bits. */
#define OPAL_DEVICE_KIND_NAMES "machine,package,numa,cache,core,thread,cpu,gpu,accelerator,network"

/** A row for the component's parameter table, such as OPAL_DEVICE_KINDS(P, "gpu,accelerator"). It
 *  lets a caller who wants other kinds leave the component unloaded. */
#define OPAL_DEVICE_KINDS(P, names) \
    P(flags, kinds, names, 9,       \
      "The kinds of entry that it can find" OPAL_CHOICES(OPAL_DEVICE_KIND_NAMES) OPAL_READ_ONLY)

/** What one module has found so far. The library owns it. */
typedef struct opal_device_report opal_device_report;

typedef struct opal_device_request {
    size_t size;    /**< sizeof(opal_device_request) */
    unsigned kinds; /**< never 0; a module may report other kinds too */
    long host;      /**< the id of the process that asks */
} opal_device_request;

typedef struct opal_device_ops {
    /** Reports the driver's devices, in an order that is the same every time.
     *
     *  If there are none, the status and the start of the error say why: OPAL_DECLINED with "no
     *  runtime: " or "no device: ", which is quiet; OPAL_ERR_PERMISSION with "no permission: ";
     *  OPAL_ERR_SETTING; or any other status with "broken driver: ". */
    opal_status (*probe)(opal_module *module, const opal_device_request *request,
                         opal_device_report *report);
    /** Optional. Proves that the device that probe reports at `index` computes. It runs in a fresh
     *  helper, in which probe has not. */
    opal_status (*test)(opal_module *module, size_t index);
    /** Optional. Name, value, ..., NULL: variables to set in the helper, and never in the host. */
    const char *const *environment;
} opal_device_ops;

#define OPAL_DEVICE_NO_PARENT SIZE_MAX

/** Starts an entry, and returns its index in the report. In the topology, `parent` is the index of
 *  an earlier entry; a device has OPAL_DEVICE_NO_PARENT and is placed by its number `numa_node`.
 *  Entries of different modules become one if they share the text `uuid`, or a `pci_address` in the
 *  form 0000:3b:00.0. A device that the API can compute on has the number `index`.
 *
 *  This and the next call need no check: a fault in either fails the probe once it has returned. */
OPAL_API size_t opal_device_report_add(opal_device_report *report, unsigned kind, size_t parent);

/** Gives the latest entry an attribute, which is copied. A name consists of a-z, 0-9 and `_`. */
OPAL_API void opal_device_report_set(opal_device_report *report, const opal_attribute *attribute);

/** A NULL `text` is unknown. */
static inline void opal_device_report_text(opal_device_report *report, const char *name,
                                           const char *text) {
    opal_attribute attribute = {name, text ? OPAL_ATTRIBUTE_TEXT : OPAL_ATTRIBUTE_UNKNOWN, text, 0};
    opal_device_report_set(report, &attribute);
}

static inline void opal_device_report_number(opal_device_report *report, const char *name,
                                             bool known, uint64_t number) {
    opal_attribute attribute = {name, known ? OPAL_ATTRIBUTE_NUMBER : OPAL_ATTRIBUTE_UNKNOWN, NULL,
                                number};
    opal_device_report_set(report, &attribute);
}

static inline void opal_device_report_flag(opal_device_report *report, const char *name, bool known,
                                           bool flag) {
    opal_attribute attribute = {name, known ? OPAL_ATTRIBUTE_FLAG : OPAL_ATTRIBUTE_UNKNOWN, NULL,
                                flag};
    opal_device_report_set(report, &attribute);
}

/** Runs one module's probe in this process, as the helper does, and gives its report as an
 *  inventory, which is the caller's. One thread at a time may probe a module. */
OPAL_API opal_status opal_device_probe(opal_module *module, const opal_device_request *request,
                                       opal_inventory **inventory);

OPAL_END_DECLS

#endif
