/* Config structs. `values` has one element for each of a component's parameters, in their order. */
#ifndef OPAL_MCA_BASE_CONFIG_H
#define OPAL_MCA_BASE_CONFIG_H

#include "mca/base/state.h"

/* What the settings say now; NULL without memory. */
opal__held *opal__config_values(const opal__component *component, opal__arena *arena);

/* Whether a value is bad or missing. If so, it sets the error. */
opal__fault opal__config_fault(const opal__component *component, const opal__held *values);

/* The struct that the component reads, which lives as long as the context; NULL without memory. */
const void *opal__config_struct(const opal__component *component, const opal__held *values);

/* Puts the values in force, with their struct. From then on the component `holds`. */
void opal__config_apply(opal__component *component, const opal__held *values, const void *config);

/* All four in turn, for a component that is about to start. Without memory it is BROKEN. */
opal__fault opal__config_hold(opal__component *component);

#endif
