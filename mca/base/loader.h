/* Loads and unloads plugins, and runs components' callbacks. The caller holds the framework's turn.
 * The context's lock is released while a component's code runs. */
#ifndef OPAL_MCA_BASE_LOADER_H
#define OPAL_MCA_BASE_LOADER_H

#include "mca/base/state.h"

/* Fills in a component's `calls`, loading its plugin unless it is built in. A failure sets its
 * `problem`. Returns OPAL_AGAIN if the file was replaced after its manifest was read; the component
 * then has the new manifest, and `holds` is false. */
opal_status opal__component_load(opal__component *component);
void opal__component_unload(opal__component *component);

/* Runs the single callback that is set in `one`. Returns OPAL_OK if none is set. */
opal_status opal__component_call(opal__component *component, opal_calls one, const void *argument,
                                 int *priority);

/* Runs a loaded component's validate call, if it has one, on that config struct. The status is
 * OPAL_OK, OPAL_DECLINED or OPAL_ERR_SETTING. */
opal_status opal__component_validate(opal__component *component, const void *config);

#endif
