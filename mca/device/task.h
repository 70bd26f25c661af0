/* A task is one probe or test of one module, run in a helper process or in this process. Tasks in
 * helpers run concurrently if all are started before the first is finished. */
#ifndef OPAL_DEVICE_TASK_H
#define OPAL_DEVICE_TASK_H

#include "mca/device/helper.h"
#include "opal/util/arena.h"

#include <opal/device_component.h>

/* What the tasks of one discovery share. */
typedef struct opal__discovery {
    opal_framework *framework;
    const opal_framework_info *described;
    const char *program; /* the helper, or NULL to ask in this process */
    unsigned kinds;
    opal__arena arena;
} opal__discovery;

typedef struct opal__task {
    /* The request. */
    opal_module *module;
    const opal_component_info *component;
    bool is_test;
    size_t index; /* of the device to test */
    int64_t timeout;

    opal__helper helper;
    int64_t started, deadline;

    /* The result. */
    opal_status status;
    bool blameless;         /* the host ran out of a resource; the driver is not at fault */
    const char *error;      /* in the discovery's arena */
    opal_inventory *report; /* from a successful probe; the caller frees it */
} opal__task;

void opal__task_start(opal__discovery *discovery, opal__task *task);
/* Waits a few seconds for a driver that is known to start slowly, and logs a warning if it has not
 * answered by then. */
void opal__task_warn_if_slow(const opal__discovery *discovery, const opal__task *task);
void opal__task_finish(opal__discovery *discovery, opal__task *task);

#endif
