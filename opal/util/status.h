/* What only libopal itself may do with the per-thread error text. */
#ifndef OPAL_UTIL_STATUS_H
#define OPAL_UTIL_STATUS_H

#include <opal/status.h>

/* Makes a string literal the error, without copying it. A host may poll millions of times a second,
 * and formatting the text would be a third of each poll that finds nothing. */
void opal__last_error_point(const char *constant);

/* Defers the formatting, for the same reason: `explain` sets the error when opal_last_error() is
 * called. */
void opal__last_error_defer(void (*explain)(void));

#endif
