/* Creating and cloning contexts. */
#ifndef OPAL_MCA_BASE_CONTEXT_H
#define OPAL_MCA_BASE_CONTEXT_H

#include "mca/base/state.h"

/* Creates a context whose only framework is "mca". opal_context_create() adds libopal's others. */
opal_status opal__context_create(const opal_context_options *given, opal_context **created);

/* Returns a new context that has not started, or NULL. It has the options and declarations of
 * `original` and its settings from sources other than files, and shares their strings. */
opal_context *opal__context_clone(const opal_context *original);

#endif
