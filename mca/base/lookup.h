/* Finds parameters by name, reading as few manifests as possible. */
#ifndef OPAL_MCA_BASE_LOOKUP_H
#define OPAL_MCA_BASE_LOOKUP_H

#include "mca/base/state.h"

/* Whether `key` has the form <framework>_<component>_..., with this component's name. */
bool opal__is_named_for(const char *key, const opal__component *component);

/* The parameter of that name or synonym, or NULL. */
opal__param *opal__param_find(opal_context *context, const char *key);

#endif
