/* Interned strings and structs, which live as long as the context. Equal ones share their memory,
 * so repeated reloads do not make the context grow. The functions return NULL if out of memory. */
#ifndef OPAL_MCA_BASE_INTERN_H
#define OPAL_MCA_BASE_INTERN_H

#include "mca/base/state.h"

/* Returns NULL if `text` is NULL. */
const char *opal__intern(opal_context *context, const char *text);

/* Interns a line formatted by opal__format_line(). Never NULL: returns "out of memory" instead. */
const char *opal__intern_line(opal_context *context, const char *format, ...) OPAL_PRINTF(2, 3);

const void *opal__intern_bytes(opal_context *context, const void *bytes, size_t size);

#endif
