/* Resolving the names of programs and parameters on a tool's command line. */
#ifndef OPAL_TOOLS_COMMON_LOOKUP_H
#define OPAL_TOOLS_COMMON_LOOKUP_H

#include "opal/util/text.h"

#include <opal/describe.h>

/* The environment prefix of a program that declares none of its own. */
#define LOOKUP_PREFIX "OPAL_MCA_"

/* Finds a command's file, in the PATH if the name has no slash. `mode` is for access(). */
bool lookup_program(const char *name, int mode, char path[OPAL_LINE_MAX]);

/* Calls opal_context_describe() on a temporary context that logs nothing. */
opal_status lookup_describe(opal_context_options options, const char *framework,
                            opal_description **description);

typedef struct lookup_found {
    const opal_framework_info *framework;
    const opal_component_info *component; /* NULL for the framework's own parameter */
    const opal_param_info *param;         /* NULL if there is none */
} lookup_found;

/* Both accept a parameter's name, synonyms and deprecated names, in any letter case. */
bool lookup_is_named(const opal_param_info *param, opal__span name);
lookup_found lookup_param(const opal_description *all, opal__span name);

/* The name without its blanks and a leading environment prefix, the program's or libopal's. */
opal__span lookup_bare_name(const opal_description *all, const char *name);

/*
 * The NAME of an argument such as NAME=VALUE. Messages repeat only this part, since the value may
 * be a secret.
 */
opal__span lookup_name_part(const char *argument);

/* Whether an argument is a name and no more. */
bool lookup_is_name(const char *argument);

#endif
