/* Telling a host what a reload has found, besides the new values of what runs. */
#ifndef OPAL_MCA_BASE_REPORT_H
#define OPAL_MCA_BASE_REPORT_H

#include "mca/base/state.h"

#include "mca/base/live.h"

/* Adds the news of components, and of edits that have no effect. `clone` has listed the components
 * as a restart would, and now holds the reading from before the reload. */
void opal__report_reload(opal__plan *plan, opal_context *context, const opal_context *clone);

#endif
