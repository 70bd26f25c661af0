/* Resolves a parameter's value from its settings. */
#ifndef OPAL_MCA_BASE_PARAM_H
#define OPAL_MCA_BASE_PARAM_H

#include "mca/base/state.h"

/* A resolved value. Its strings point into the caller's arena, a setting or a manifest. */
typedef struct opal__resolved {
    opal__held as;
    const opal__setting *setting; /* the one that supplied the value, or NULL */
    const opal__setting *limit;   /* the override file's list, if merged with `setting` */
} opal__resolved;

/* Returns a parameter's value under one setting, or its default if `setting` is NULL. */
opal__resolved opal__param_read(const opal_context *context, opal__arena *arena,
                                const opal__param *param, const opal__setting *setting);

/* Returns a parameter's value under all its settings, by their precedence. */
opal__resolved opal__param_resolve(const opal_context *context, opal__arena *arena,
                                   const opal__param *param);

/* Like opal__param_resolve(), but with interned strings, as a config struct needs them. If out of
 * memory, the value is 0 or "". */
opal__held opal__param_latest(const opal__param *param);

/* Returns the value in effect: the one that the parameter's component is running with, or
 * opal__param_latest() if it is not running. */
opal__held opal__param_in_force(const opal__param *param);

/* Returns the value in effect of an mca_base_ parameter, by its full name; "" if out of memory. */
const char *opal__base_param(const opal_context *context, const char *name);

/* A parameter's text as listings and messages may show it. */
static inline const char *opal__param_shown(const opal__param *param, const char *text) {
    return param->secret && *text ? OPAL_HIDDEN_VALUE : text;
}

/* Returns the error message for a missing required parameter, which says how to set it. */
const char *opal__param_demand(const opal__param *param);

#endif
