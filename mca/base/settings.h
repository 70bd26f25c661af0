/* Keeping settings, and ranking them. A setting is only a name and a text here; param.c gives it a
 * meaning. */
#ifndef OPAL_MCA_BASE_SETTINGS_H
#define OPAL_MCA_BASE_SETTINGS_H

#include "mca/base/state.h"

/* A copy of a name as the tables hold it: trimmed, and in lower case. */
const char *opal__settings_key(opal__arena *arena, opal__span name);

/* A name that a user has written, without the environment prefix before it. */
const char *opal__settings_unprefixed(const opal_context *context, const char *name);

/* Adds a copy of a setting, whose texts must last: to the reading if it has a `file`, and else to
 * those that were given. */
void opal__settings_add(opal_context *context, opal__setting setting);

/* The source of what opal_param_set() gives. */
#define OPAL_FROM_API "API"

/* Adds a setting of the API, or a withdrawal, in place of the API's earlier ones of its name. */
void opal__settings_replace(opal_context *context, opal__setting setting);

void opal__settings_take_pairs(opal_context *context, const char *const *pairs, opal__tier tier,
                               const char *source);
void opal__settings_take_environment(opal_context *context);

/* Makes the given settings known by name. That waits until the context starts, since the frameworks
 * that the host declares decide what is a prefix. */
void opal__settings_index(opal_context *context);

/* All settings in turn: the first for NULL, and NULL after the last. */
opal__setting *opal__settings_next(const opal_context *context, const opal__setting *after);

/* True for one setting of each name in each store, so that work for a name is not repeated. */
bool opal__setting_is_latest(opal_context *context, const opal__setting *setting);

/* Every setting of a parameter, under any of its names: strongest first, and then NULL. */
opal__setting **opal__settings_of(const opal_context *context, opal__arena *arena,
                                  const opal__param *param);

/* The strongest setting under one name, or NULL. */
const opal__setting *opal__settings_strongest(const opal_context *context, opal__arena *arena,
                                              const char *key);

/* `--mca NAME=VALUE` and `NAME:VALUE=` leave a value in the name, which messages cut off here. */
#define OPAL_VALUE_STARTS "=: "

/* A setting as messages show it: NAME = "TEXT" (from SOURCE), or without the text. */
const char *opal__setting_quote(opal__arena *arena, const opal__setting *setting, bool with_text);

#endif
