/* Reading the parameter files into a context. */
#ifndef OPAL_MCA_BASE_FILES_H
#define OPAL_MCA_BASE_FILES_H

#include "mca/base/state.h"

void opal__files_read(opal_context *context);

void opal__reading_free(opal__reading *reading);

/* Saves `text` for opal_context_check() to report. `text` must live as long as
 * `context->reading`. */
void opal__note_add(opal_context *context, opal__note **notes, const char *text);

#endif
