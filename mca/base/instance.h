/* Instances. The setting <framework>_<name>_instance_of = <component> declares an instance. It
 * behaves as a component called <name> that runs the code of <component>. */
#ifndef OPAL_MCA_BASE_INSTANCE_H
#define OPAL_MCA_BASE_INSTANCE_H

#include "mca/base/state.h"

bool opal__declares_instance(const char *key);

/* Validates the _instance_of setting `key`. Fails with OPAL_ERR_SETTING if the instance that it
 * declares cannot be created. */
opal_status opal__instance_check(opal_context *context, const char *key);

/* Adds or retires an instance to match the setting `key`. A running instance is left alone. */
void opal__instance_update(opal_context *context, const char *key);

/* Calls opal__instance_update() for every _instance_of setting. */
void opal__instances_update(opal_context *context);

#endif
