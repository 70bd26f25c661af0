/* Which frameworks and components there are, and which parameters they have. */
#ifndef OPAL_MCA_BASE_REGISTRY_H
#define OPAL_MCA_BASE_REGISTRY_H

#include "mca/base/state.h"

/* Finds a framework, or adds a placeholder for one that has not been declared. */
opal__framework *opal__framework_get(opal_context *context, opal__span wanted);

/* Adds a component, or an instance of `parent`. The strings must live as long as the context. If
 * several have the same name, a running or built-in one is used, or else the first that was added;
 * the others are shadowed. */
opal__component *opal__component_add(opal__framework *framework, const char *name, const char *file,
                                     const opal__component *parent);

/* Takes a plugin or an instance that is not running off the list, until it is added again. */
void opal__component_retire(opal__component *component);

/* Gives a component its manifest, and makes its parameters known. */
void opal__component_adopt(opal__component *component, const opal__manifest *given);

/* Undoes opal__component_adopt(), and discards everything known about the component's file. */
void opal__component_forget(opal__component *component);

/* Returns a component that is not running to UNSEEN, so that selection considers it again. Its
 * settings or its file may have changed. */
void opal__component_reset(opal__component *component);

/* Adds the framework or component that a manifest declares. `declaration` is NULL if the manifest
 * was read from another program. */
opal_status opal__registry_declare(opal_context *context, const opal__manifest *manifest,
                                   const opal_declaration *declaration);

#endif
