/* Finding plugins, and reading their manifests. None of their code runs here. */
#ifndef OPAL_MCA_BASE_PLUGINS_H
#define OPAL_MCA_BASE_PLUGINS_H

#include "mca/base/state.h"

/* Lists the plugins in the component path, by their names alone. */
void opal__plugins_scan(opal_context *context, bool quietly);

/* Reads a component's manifest if need be. False if it cannot be used: see its `problem`. */
bool opal__component_read(opal__component *component);

/* Whether the file that was read for a component is no longer the one that is installed. */
bool opal__component_is_replaced(const opal__component *component);

/* Logs a component's `problem`, once. Unless `always` is set, mca_base_component_show_load_errors
 * can silence it. */
void opal__component_report(opal__component *component, bool always);

#endif
