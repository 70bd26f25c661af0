/* Builds the config struct from which a component reads its parameters. `values` has one element
 * for each of the component's parameters, in their order. */
#ifndef OPAL_MCA_BASE_CONFIG_H
#define OPAL_MCA_BASE_CONFIG_H

#include "mca/base/state.h"

/* Returns the values that the current settings produce, or NULL if out of memory. */
opal__held *opal__config_values(const opal__component *component, opal__arena *arena);

/* Checks for invalid and missing values. If there are any, sets the error and returns the fault. */
opal__fault opal__config_fault(const opal__component *component, const opal__held *values);

/* Returns the config struct for `values`, or NULL if out of memory. It lives as long as the
 * context. */
const void *opal__config_struct(const opal__component *component, const opal__held *values);

/* Puts the values and their struct into effect, and sets the component's `holds`. */
void opal__config_apply(opal__component *component, const opal__held *values, const void *config);

/* Runs the four steps above for a component that is about to start. Returns OPAL__BROKEN if out of
 * memory. */
opal__fault opal__config_hold(opal__component *component);

#endif
