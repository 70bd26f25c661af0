/* Finding parameters by name, with as few manifests read as can be. */
#ifndef OPAL_MCA_BASE_LOOKUP_H
#define OPAL_MCA_BASE_LOOKUP_H

#include "mca/base/state.h"

/* Whether a name of its framework goes on with the component's name. */
bool opal__is_named_for(const char *key, const opal__component *component);

/* The parameter of that name or synonym, or NULL. */
opal__param *opal__param_find(opal_context *context, const char *key);

#endif
