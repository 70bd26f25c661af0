/* Installation directories, `~` expansion and relative paths. */
#ifndef OPAL_MCA_BASE_PATHS_H
#define OPAL_MCA_BASE_PATHS_H

#include "mca/base/state.h"

/* The installed directory of that name, or NULL. */
const char *opal__path(opal_context *context, const char *name);

/* A copy of `path` with a leading `~/` expanded. */
const char *opal__path_expand(const opal_context *context, opal__arena *arena, opal__span path);

/* Makes `path` absolute; NULL stays NULL. The working directory is recorded at the first relative
 * path, so a reload finds the same files after the host has called chdir(). */
const char *opal__path_anchor(opal_context *context, opal__arena *arena, const char *path);

#endif
