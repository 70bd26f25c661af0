/* Where the installation is now, where `~` is, and what a relative path starts from. */
#ifndef OPAL_MCA_BASE_PATHS_H
#define OPAL_MCA_BASE_PATHS_H

#include "mca/base/state.h"

/* The installed directory of that name, or NULL. */
const char *opal__path(opal_context *context, const char *name);

/* A copy of `path` with a leading `~/` expanded. */
const char *opal__path_expand(const opal_context *context, opal__arena *arena, opal__span path);

/* An absolute path for `path`, which may be NULL. The working directory is that of the first such
 * call, so a host that has changed it since finds the same files. */
const char *opal__path_anchor(opal_context *context, opal__arena *arena, const char *path);

#endif
