/* Building a block: one module's report, or the merged inventory. A zeroed report is empty. */
#ifndef OPAL_DEVICE_REPORT_H
#define OPAL_DEVICE_REPORT_H

#include "opal/util/arena.h"
#include "opal/util/table.h"

#include <opal/device_component.h>

typedef struct opal__block_part {
    char *bytes;
    size_t size, capacity;
} opal__block_part;

struct opal_device_report {
    const opal_module *module; /* whose report it is; NULL for a merged one */
    opal__block_part entries, views, attributes, texts;
    opal__table offsets; /* of each text, so that it is stored once */
    opal__arena arena;   /* the table's keys and values */
    opal_status status;  /* the first fault, after which nothing is added */
    char fault[160];
};

/* Starts an entry with no view, and returns its index. */
size_t opal__report_entry(opal_device_report *report, unsigned kind, size_t parent);

/* Starts a view of the latest entry. */
void opal__report_view(opal_device_report *report);

/* Makes the block, or fails with the report's first fault. */
opal_status opal__report_pack(opal_device_report *report, opal_inventory **inventory);

void opal__report_free(opal_device_report *report);

#endif
