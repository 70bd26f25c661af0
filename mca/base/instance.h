/* Instances. The setting <framework>_<name>_instance_of = <component> declares one, which from then
 * on is a component of that name with the other's code. */
#ifndef OPAL_MCA_BASE_INSTANCE_H
#define OPAL_MCA_BASE_INSTANCE_H

#include "mca/base/state.h"

bool opal__declares_instance(const char *key);

/* Whether the settings of such a name can declare an instance, or declare none. If they are wrong
 * it is OPAL_ERR_SETTING, with the cause. */
opal_status opal__instance_check(opal_context *context, const char *key);

/* Adds or retires the instance, as those settings say. One that is running stays. */
void opal__instance_update(opal_context *context, const char *key);

/* The same for every setting that declares one. */
void opal__instances_update(opal_context *context);

#endif
