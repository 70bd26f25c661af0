/* Structs that start with their own size, so that they can grow. */
#ifndef OPAL_UTIL_OPTIONS_H
#define OPAL_UTIL_OPTIONS_H

#include <opal/status.h>

#include <stddef.h>

/* Copies a caller's struct, or NULL, into this version's: missing fields become zero, and a field
 * from a later version is refused unless it is zero. `type` names the struct in an error. */
opal_status opal__options_copy(void *ours, size_t size, const void *theirs, const char *type);

#define OPAL_OPTIONS_COPY(ours, theirs, type) opal__options_copy(ours, sizeof(type), theirs, #type)

#endif
