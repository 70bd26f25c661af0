#include "mca/base/param.h"

#include "mca/base/intern.h"
#include "mca/base/paths.h"
#include "mca/base/settings.h"
#include "opal/util/os.h"

#include <stdio.h>

/* A path, or each path of a list, with `~/` expanded. */
static const char *expand(const opal_context *context, opal__arena *arena, opal__type type,
                          const char *text) {
    const char *home = context->places.home;
    if (type == OPAL__PATH)
        return opal__path_expand(context, arena, opal__span_of(text));
    if ((type != OPAL__FILES && type != OPAL__DIRS) || !home || !strchr(text, '~'))
        return text;

    char separator = type == OPAL__FILES ? ',' : OPAL_OS_PATH_SEPARATOR;
    size_t size = strlen(text) + 1;
    for (const char *at = text; (at = strchr(at, '~')); at++)
        size += strlen(home);
    char *list = opal__arena_alloc(arena, size), *end = list;
    opal__span rest = opal__span_of(text), item;
    for (const char *path; list && opal__span_next(&rest, separator, &item);) {
        if (!(path = opal__path_expand(context, arena, item)))
            return NULL;
        if (end != list)
            *end++ = separator;
        end += snprintf(end, size - (size_t)(end - list), "%s", path);
    }
    return list;
}

/* A comma list without blanks around its items, and without empty ones. */
static const char *tidy_list(opal__arena *arena, const char *text) {
    char *list = opal__arena_alloc(arena, strlen(text) + 1), *end = list;
    opal__span rest = opal__span_of(text), item;
    while (list && opal__span_next(&rest, ',', &item)) {
        if (end != list)
            *end++ = ',';
        end = (char *)memcpy(end, item.at, item.length) + item.length;
    }
    return list;
}

static const char *refusal(opal__arena *arena, const opal__param *param,
                           const opal__setting *setting, const char *why, const char *more) {
    const char *text =
        opal__arena_printf(arena, "%s is refused: %s%s",
                           opal__setting_quote(arena, setting, !param->secret), why, more);
    if (text && strcmp(param->name, setting->name) != 0)
        text = opal__arena_printf(arena, "%s; it stands for %s", text, param->name);
    return text ? text : "out of memory";
}

static opal__held parse(const opal_context *context, opal__arena *arena, const opal__param *param,
                        const opal__setting *setting) {
    char buffer[1024];
    opal__type type = param->domain.type;
    opal__held result = {.text = "", .source = setting ? setting->source : "default"};
    const char *text = setting ? setting->text : param->initial;
    text = type == OPAL__STRINGS ? tidy_list(arena, text) : expand(context, arena, type, text);
    text = text ? text : "";
    if (param->required && !*text) {
        result.missing = true;
        result.value.text = type >= OPAL__STRING ? "" : NULL;
    } else if (!opal__value_parse(&param->domain, text, &result.value) && setting) {
        opal__domain_describe(&param->domain, buffer, sizeof buffer);
        result.error = refusal(arena, param, setting, "it takes ", buffer);
    } else {
        text = opal__value_format(&param->domain, result.value, buffer, sizeof buffer);
        text = text == buffer ? opal__arena_copy(arena, buffer) : text;
        result.text = text ? text : "";
    }
    return result;
}

opal__resolved opal__param_read(const opal_context *context, opal__arena *arena,
                                const opal__param *param, const opal__setting *setting) {
    opal__held result = parse(context, arena, param, setting);
    if (setting && (result.error || param->read_only)) {
        opal__held declared = parse(context, arena, param, NULL);
        if (param->read_only && (result.error || strcmp(result.text, declared.text) != 0))
            result.error = refusal(arena, param, setting, "it is read-only, and is ",
                                   opal__param_shown(param, declared.text));
        result.value = declared.value;
        result.text = result.error ? setting->text : result.text;
    }
    return (opal__resolved){.as = result, .setting = setting};
}

/* Merges the override file's exclusion list `limit` (^a,b) with the user's selection list `wish`.
 * Returns NULL if `wish` asks for an excluded component, or restricts nothing further. */
static const char *combine(opal__arena *arena, const char *limit, const char *wish) {
    bool drops = opal__selection_drops(wish), adds = false;
    opal__span rest = opal__span_of(wish), name;
    while (opal__selection_next(&rest, &name)) {
        const char *component = opal__arena_slice(arena, name.at, name.length);
        bool named = !component || opal__selection_names(limit, component);
        if (named && !drops)
            return NULL;
        adds |= !named;
    }
    if (!adds || !drops)
        return adds ? wish : NULL;
    return opal__arena_printf(arena, "%s,%s", limit, strchr(wish, '^') + 1);
}

opal__resolved opal__param_resolve(const opal_context *context, opal__arena *arena,
                                   const opal__param *param) {
    opal__setting **settings = opal__settings_of(context, arena, param);
    while (*settings && param->environment_only && (*settings)->file)
        settings++;
    opal__resolved winner = opal__param_read(context, arena, param, *settings);
    if (param->domain.type != OPAL__SELECTION || !winner.setting || winner.as.error ||
        winner.setting->tier != OPAL__OVERRIDE_FILE || !opal__selection_drops(winner.as.text))
        return winner;

    while (*settings && (*settings)->tier == OPAL__OVERRIDE_FILE)
        settings++;
    opal__resolved both = opal__param_read(context, arena, param, *settings);
    both.limit = winner.setting;
    both.as.text = both.as.error ? NULL : combine(arena, winner.as.text, both.as.text);
    both.as.value.text = both.as.text;
    both.as.source = opal__arena_printf(arena, "%s and %s", winner.as.source, both.as.source);
    return both.as.text && both.as.source ? both : winner;
}

/* Splits a list from tidy_list() into an interned, NULL-terminated array. */
static const char *const *split(opal_context *context, opal__arena *scratch, const char *list) {
    static const char *const none[] = {NULL};
    size_t count = 0;
    opal__span rest = opal__span_of(list), item;
    while (opal__span_next(&rest, ',', &item))
        count++;
    const char **items = opal__arena_alloc(scratch, (count + 1) * sizeof *items), **next = items;
    for (rest = opal__span_of(list); items && opal__span_next(&rest, ',', &item);)
        *next++ = opal__intern(context, opal__arena_slice(scratch, item.at, item.length));
    const char *const *kept =
        items ? opal__intern_bytes(context, items, (count + 1) * sizeof *items) : NULL;
    return kept ? kept : none;
}

static const char *keep(opal_context *context, const char *text) {
    const char *kept = opal__intern(context, text);
    return kept ? kept : "";
}

opal__held opal__param_latest(const opal__param *param) {
    opal_context *context = param->owner->self.context;
    opal__arena scratch = {0};
    opal__resolved resolved = opal__param_resolve(context, &scratch, param);
    opal__held held = resolved.as;
    held.text = keep(context, held.text);
    held.source = resolved.setting ? keep(context, held.source) : held.source;
    held.error = held.error ? keep(context, held.error) : NULL;
    if (param->domain.type == OPAL__STRINGS)
        held.value.items = split(context, &scratch, held.value.text);
    else if (param->domain.type >= OPAL__STRING)
        held.value.text = keep(context, held.value.text);
    context->arena.exhausted |= scratch.exhausted;
    opal__arena_free(&scratch);
    return held;
}

opal__held opal__param_in_force(const opal__param *param) {
    return param->owner->holds ? param->held : opal__param_latest(param);
}

const char *opal__base_param(const opal_context *context, const char *name) {
    const opal__param *param = opal__table_get(&context->params, name);
    return param ? opal__param_in_force(param).value.text : "";
}

const char *opal__param_demand(const opal__param *param) {
    opal_context *context = param->owner->self.context;
    const char *prefix = context->options.env_prefix;
    return opal__intern_line(context, "%s is required and has no value; set it in a file%s%s%s",
                             param->name, *prefix ? " or as " : "", prefix,
                             *prefix ? param->name : "");
}
