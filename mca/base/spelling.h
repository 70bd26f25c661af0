/* What a user may have meant by a name that is wrong. */
#ifndef OPAL_MCA_BASE_SPELLING_H
#define OPAL_MCA_BASE_SPELLING_H

#include "mca/base/state.h"

/* These set the error for an unknown framework or component, with a suggestion and the valid
 * names. */
void opal__framework_missing(const opal_context *context, const char *name);
void opal__component_missing(const opal__framework *framework, opal__span name, bool instances_too);

/* Appends a hint such as "; did you mean X?" for an unknown parameter name, if there is one.
 * Returns true if the name may be correct, but its component's plugin cannot be used. */
bool opal__param_suggest(opal_context *context, const char *key, char *text, size_t size);

/* Whether a word starts the names of Open MPI's parameters, which may share a file with ours. */
bool opal__is_open_mpi_word(opal__span word);

/* Whether a setting whose name does not start with a known framework was probably meant for this
 * one. */
bool opal__is_near_miss(const opal__framework *framework, const char *key);

/* The parameter that a variable with a wrong prefix was probably meant for, or NULL. */
const opal__param *opal__misspelt_variable(opal_context *context, opal__span variable);

#endif
