/* Texts and structs that live as long as the context. Equal ones share their memory, so a host can
 * reload for ever. Each call gives NULL when memory has run out. */
#ifndef OPAL_MCA_BASE_INTERN_H
#define OPAL_MCA_BASE_INTERN_H

#include "mca/base/state.h"

/* The copy of NULL is NULL. */
const char *opal__intern(opal_context *context, const char *text);

/* One line, as opal__format_line() makes it. It gives a fixed text in place of NULL. */
const char *opal__intern_line(opal_context *context, const char *format, ...) OPAL_PRINTF(2, 3);

const void *opal__intern_bytes(opal_context *context, const void *bytes, size_t size);

#endif
