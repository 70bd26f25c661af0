/* Stores settings and orders them by precedence. Here a setting is only a name and a string;
 * param.c parses it. */
#ifndef OPAL_MCA_BASE_SETTINGS_H
#define OPAL_MCA_BASE_SETTINGS_H

#include "mca/base/state.h"

/* A copy of a name as the tables hold it: trimmed, and in lower case. */
const char *opal__settings_key(opal__arena *arena, opal__span name);

/* Returns `name` without the environment prefix, if the user wrote it with one. */
const char *opal__settings_unprefixed(const opal_context *context, const char *name);

/* Adds a copy of a setting to `context->reading` if it comes from a file, and to `context->given`
 * otherwise. Its strings are not copied. */
void opal__settings_add(opal_context *context, opal__setting setting);

/* The `source` of settings made by opal_param_set(). */
#define OPAL_FROM_API "API"

/* Stores a setting from opal_param_set(), or its withdrawal, replacing earlier ones of that name
 * from the same function. */
void opal__settings_replace(opal_context *context, opal__setting setting);

void opal__settings_take_pairs(opal_context *context, const char *const *pairs, opal__tier tier,
                               const char *source);
void opal__settings_take_environment(opal_context *context);

/* Indexes `context->given` by name. This is deferred until the context starts, because stripping
 * the environment prefix depends on which frameworks the host declares. */
void opal__settings_index(opal_context *context);

/* Iterates over all settings. Pass NULL to get the first; returns NULL after the last. */
opal__setting *opal__settings_next(const opal_context *context, const opal__setting *after);

/* Whether this is the newest setting of its name in its store. Callers use it to handle each name
 * once. */
bool opal__setting_is_latest(opal_context *context, const opal__setting *setting);

/* Returns a NULL-terminated array of a parameter's settings under any of its names, highest
 * precedence first. */
opal__setting **opal__settings_of(const opal_context *context, opal__arena *arena,
                                  const opal__param *param);

/* Returns the setting of highest precedence under one name, or NULL. */
const opal__setting *opal__settings_strongest(const opal_context *context, opal__arena *arena,
                                              const char *key);

/* Mistakes such as `--mca NAME=VALUE` and `NAME:VALUE=` put the value, which may be secret, into
 * the name. Messages cut a name off at these characters. */
#define OPAL_VALUE_STARTS "=: "

/* A setting as messages show it: NAME = "TEXT" (from SOURCE), or without the text. */
const char *opal__setting_quote(opal__arena *arena, const opal__setting *setting, bool with_text);

#endif
