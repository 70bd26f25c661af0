/* The start of a public call that needs the settings or the plugins. */
#ifndef OPAL_MCA_BASE_ENTRY_H
#define OPAL_MCA_BASE_ENTRY_H

#include "mca/base/state.h"

/* Locks the context, and starts it if need be: reads its files, and lists its plugins and
 * instances. Whatever the result, opal__context_leave() must follow. */
opal_status opal__context_enter(opal_context *context);

#endif
