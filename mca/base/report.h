/* Reports a reload's findings to the host, other than the new values of running components. */
#ifndef OPAL_MCA_BASE_REPORT_H
#define OPAL_MCA_BASE_REPORT_H

#include "mca/base/state.h"

#include "mca/base/live.h"

/* Adds notes on added, removed and replaced components, and on edits that have no effect. `clone`
 * lists the components as a restart would, and holds the `reading` from before the reload. */
void opal__report_reload(opal__plan *plan, opal_context *context, const opal_context *clone);

#endif
