/* What the names on a tool's command line stand for: programs, and parameters. */
#ifndef OPAL_TOOLS_COMMON_LOOKUP_H
#define OPAL_TOOLS_COMMON_LOOKUP_H

#include "opal/util/text.h"

#include <opal/describe.h>

/* That of a program with no prefix of its own. */
#define LOOKUP_PREFIX "OPAL_MCA_"

/* The file that a command's name stands for, by the PATH if it has no slash. `mode` is for
 * access(). */
bool lookup_program(const char *name, int mode, char path[OPAL_LINE_MAX]);

/* opal_context_describe() of a context that logs nothing and lasts only for this call. */
opal_status lookup_describe(opal_context_options options, const char *framework,
                            opal_description **description);

typedef struct lookup_found {
    const opal_framework_info *framework;
    const opal_component_info *component; /* NULL for the framework's own parameter */
    const opal_param_info *param;         /* NULL if there is none */
} lookup_found;

/* Both take a parameter's name, synonyms and deprecated names, in any letter case. */
bool lookup_is_named(const opal_param_info *param, opal__span name);
lookup_found lookup_param(const opal_description *all, opal__span name);

/* The name without its blanks and a leading environment prefix, the program's or libopal's. */
opal__span lookup_bare_name(const opal_description *all, const char *name);

/* An argument up to where a value may follow the name in it, as in NAME=VALUE. A message repeats no
 * more than this, since the value may be a secret. */
opal__span lookup_name_part(const char *argument);

/* Whether an argument is a name and no more. */
bool lookup_is_name(const char *argument);

#endif
