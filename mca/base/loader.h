/* Loading and unloading plugins, and calling components. Each needs the framework's turn, and lets
 * go of the lock while their code runs. */
#ifndef OPAL_MCA_BASE_LOADER_H
#define OPAL_MCA_BASE_LOADER_H

#include "mca/base/state.h"

/* Fills in a component's `calls`, loading it unless it is built in. Failure sets its `problem`.
 * OPAL_AGAIN: the file has another manifest than was read, and the component has been given that
 * one and no longer `holds`. */
opal_status opal__component_load(opal__component *component);
void opal__component_unload(opal__component *component);

/* Makes the only call in `one`. With none it is OPAL_OK. */
opal_status opal__component_call(opal__component *component, opal_calls one, const void *argument,
                                 int *priority);

/* Runs a loaded component's validate call, if it has one, on that config struct. The status is
 * OPAL_OK, OPAL_DECLINED or OPAL_ERR_SETTING. */
opal_status opal__component_validate(opal__component *component, const void *config);

#endif
