/* Reading counters. A component adds to them itself, with opal_count(). */
#ifndef OPAL_MCA_BASE_COUNTERS_H
#define OPAL_MCA_BASE_COUNTERS_H

#include "mca/base/state.h"

/* Calls `visit` for each of a component's counters, with the current value. */
void opal__counters_visit(const opal__component *component, opal_counter_fn *visit, void *arg);

#endif
