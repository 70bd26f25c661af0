/* Parses manifests, which the macros in <opal/declare.h> generate. Their contents are untrusted. */
#ifndef OPAL_MCA_BASE_MANIFEST_H
#define OPAL_MCA_BASE_MANIFEST_H

#include "mca/base/state.h"

enum { OPAL_NAME_MOST = 32 };

/* Parses the next manifest in `*rest`. The result points into those bytes. Returns
 * OPAL_ERR_NOT_FOUND at the end. After OPAL_ERR_VERSION, `manifest->head` is valid. */
opal_status opal__manifest_next(opal__arena *arena, opal__span *rest, opal__manifest *manifest);

/* Reads the manifest at `bytes`, which is in this process's memory or has been read before. */
opal_status opal__manifest_at(opal__arena *arena, const void *bytes, opal__manifest *manifest);

/* Copies the manifest section of a binary into the arena, running none of its code. */
opal_status opal__manifest_section(opal__arena *arena, const char *path, opal__span *section);

/* Whether something built against `theirs` works with `ours`; if not, sets the error. */
bool opal__abi_fits(const char *interface, uint32_t theirs, uint32_t ours);

/* Whether a component, or an instance, may have that name. */
bool opal__is_component_name(const char *name);

#endif
