/* A context's life. */
#ifndef OPAL_MCA_BASE_CONTEXT_H
#define OPAL_MCA_BASE_CONTEXT_H

#include "mca/base/state.h"

/* A context that knows no framework but "mca". opal_context_create() adds libopal's own. */
opal_status opal__context_create(const opal_context_options *given, opal_context **created);

/* A context that has not started, with the options, declarations and given settings of `original`,
 * whose texts it shares; or NULL. */
opal_context *opal__context_clone(const opal_context *original);

#endif
