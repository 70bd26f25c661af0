/* The start of a public call that needs the settings or the plugins. */
#ifndef OPAL_MCA_BASE_ENTRY_H
#define OPAL_MCA_BASE_ENTRY_H

#include "mca/base/state.h"

/* Locks the context. The first call also starts it: reads the parameter files, and lists the
 * plugins and instances. Whatever the result, opal__context_leave() must follow. */
opal_status opal__context_enter(opal_context *context);

#endif
