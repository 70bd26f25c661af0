/* Giving parameters their values. */
#ifndef OPAL_MCA_BASE_PARAM_H
#define OPAL_MCA_BASE_PARAM_H

#include "mca/base/state.h"

/* A value whose texts lie in a caller's arena, a setting or a manifest. */
typedef struct opal__resolved {
    opal__held as;
    const opal__setting *setting; /* or NULL */
    const opal__setting *limit;   /* the override file's list, which combines with that; or NULL */
} opal__resolved;

/* What a parameter is under one setting, or under none if that is NULL. */
opal__resolved opal__param_read(const opal_context *context, opal__arena *arena,
                                const opal__param *param, const opal__setting *setting);

/* What a parameter is under all its settings. */
opal__resolved opal__param_resolve(const opal_context *context, opal__arena *arena,
                                   const opal__param *param);

/* The same, as a config struct holds it. Without memory it is 0 or "". */
opal__held opal__param_latest(const opal__param *param);

/* That, unless its owner is running with another value. */
opal__held opal__param_in_force(const opal__param *param);

/* The value in force of one of mca's own parameters, by its full name; "" without memory. */
const char *opal__base_param(const opal_context *context, const char *name);

/* A parameter's text as listings and messages may show it. */
static inline const char *opal__param_shown(const opal__param *param, const char *text) {
    return param->secret && *text ? OPAL_HIDDEN_VALUE : text;
}

/* Says that a required parameter is missing, and how to set it. */
const char *opal__param_demand(const opal__param *param);

#endif
