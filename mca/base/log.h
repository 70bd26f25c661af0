/* Logging. log.c also implements opal_log(). Neither function needs the context's lock. */
#ifndef OPAL_MCA_BASE_LOG_H
#define OPAL_MCA_BASE_LOG_H

#include "mca/base/state.h"

/* Logs a line that belongs to no framework. */
void opal__context_log(const opal_context *context, opal_log_level level, const char *format, ...)
    OPAL_PRINTF(3, 4);

/* Takes a component's secrets out of this thread's error text. */
void opal__hide_secrets_in_error(const opal__component *component);

#endif
