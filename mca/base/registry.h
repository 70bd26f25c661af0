/* Which frameworks and components there are, and which parameters they have. */
#ifndef OPAL_MCA_BASE_REGISTRY_H
#define OPAL_MCA_BASE_REGISTRY_H

#include "mca/base/state.h"

/* Finds a framework, or adds it as one that is not declared. */
opal__framework *opal__framework_get(opal_context *context, opal__span wanted);

/* Adds a component, whose texts must last, or an instance of `parent`. Of those with one name a
 * running or built-in one is in use, and else the first that was added. */
opal__component *opal__component_add(opal__framework *framework, const char *name, const char *file,
                                     const opal__component *parent);

/* Takes a plugin or an instance that is not running off the list, until it is added again. */
void opal__component_retire(opal__component *component);

/* Gives a component its manifest, and makes its parameters known. */
void opal__component_adopt(opal__component *component, const opal__manifest *given);

/* Takes that away again, with all that was found out about its file. */
void opal__component_forget(opal__component *component);

/* Makes one that is not running UNSEEN again, since what decided its fate may have changed. */
void opal__component_reset(opal__component *component);

/* Adds what a manifest declares. `declaration` is NULL for another program's. */
opal_status opal__registry_declare(opal_context *context, const opal__manifest *manifest,
                                   const opal_declaration *declaration);

#endif
