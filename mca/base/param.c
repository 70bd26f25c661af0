/* Giving parameters their values, and finding them by name. */
#include "mca/base/base.h"

#include "opal/util/os.h"

#include <stdio.h>

/* A path, or each path of a list, with `~/` expanded. */
static const char *expand(const opal_context *context, opal__arena *arena, opal__type type,
                          const char *text) {
    if (type == OPAL__PATH)
        return opal__path_expand(context, arena, opal__span_of(text));
    if ((type != OPAL__FILES && type != OPAL__DIRS) || !context->home || !strchr(text, '~'))
        return text;

    char separator = type == OPAL__FILES ? ',' : OPAL_OS_PATH_SEPARATOR;
    size_t size = strlen(text) + 1;
    for (const char *at = text; (at = strchr(at, '~')); at++)
        size += strlen(context->home);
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

static const char *refusal(opal__arena *arena, const opal__param *param,
                           const opal__setting *setting, const char *why, const char *more) {
    const char *text = opal__arena_printf(
        arena, "%s = \"%.200s\" (%s%s) is refused: %s%s", setting->written, setting->text,
        setting->tier == OPAL__DEFAULTS ? "the host's " : "from ", setting->source, why, more);
    if (text && strcmp(param->name, setting->name) != 0)
        text = opal__arena_printf(arena, "%s; it stands for %s", text, param->name);
    return text ? text : "out of memory";
}

static opal__resolved parse(const opal_context *context, opal__arena *arena,
                            const opal__param *param, const opal__setting *setting) {
    char buffer[1024];
    opal__resolved result = {.setting = setting};
    const char *text =
        expand(context, arena, param->domain.type, setting ? setting->text : param->initial);
    if (!opal__value_parse(&param->domain, text ? text : "", &result.value) && setting) {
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
    opal__resolved result = parse(context, arena, param, setting);
    if (setting && (result.error || param->read_only)) {
        opal__resolved declared = parse(context, arena, param, NULL);
        if (param->read_only && (result.error || strcmp(result.text, declared.text) != 0))
            result.error =
                refusal(arena, param, setting, "it is read-only, and is ", declared.text);
        result.value = declared.value;
        result.text = result.error ? setting->text : result.text;
    }
    return result;
}

opal__resolved opal__param_resolve(const opal_context *context, opal__arena *arena,
                                   const opal__param *param) {
    opal__setting **settings = opal__settings_of(context, arena, param);
    while (*settings && param->environment_only && (*settings)->file)
        settings++;
    return opal__param_read(context, arena, param, *settings);
}

opal__value opal__param_value(opal_context *context, const char *framework, const char *name) {
    const char *key =
        *name ? opal__arena_printf(&context->arena, "%s_%s", framework, name) : framework;
    const opal__param *param = key ? opal__table_get(&context->params, key) : NULL;
    return param ? opal__param_resolve(context, &context->arena, param).value
                 : (opal__value){.text = NULL};
}

const char *opal__param_text(opal_context *context, const char *framework, const char *name) {
    const char *text = opal__param_value(context, framework, name).text;
    return text ? text : "";
}

const void *opal__param_config(opal__component *component) {
    opal_context *context = component->self.context;
    size_t count = 0;
    for (const opal__param *param = component->manifest.params; param; param = param->next)
        count++;
    opal__value *config = opal__arena_alloc(&context->arena, count * sizeof *config),
                *slot = config;
    for (const opal__param *param = component->manifest.params; slot && param; param = param->next)
        if (param->in_config)
            *slot++ = opal__param_resolve(context, &context->arena, param).value;
    return config;
}

opal__framework *opal__framework_of(const opal_context *context, const char *key) {
    return opal__framework_find(context, (opal__span){key, strcspn(key, "_")});
}

static void read_manifests(const opal__framework *framework) {
    for (opal__component *component = framework->components; component; component = component->next)
        if (!component->shadowed_by)
            opal__component_read(component);
}

static bool is_named_for(const char *key, const opal__component *component) {
    opal__span rest = opal__span_of(key + strcspn(key, "_"));
    return !component->shadowed_by && opal__span_skip(&rest, "_") &&
           opal__span_skip(&rest, component->self.name) && opal__span_skip(&rest, "_");
}

opal__param *opal__param_find(opal_context *context, const char *key) {
    const opal__framework *framework = opal__framework_of(context, key);
    if (framework) {
        for (opal__component *each = framework->components; each; each = each->next)
            if (is_named_for(key, each))
                opal__component_read(each);
        if (!opal__table_get(&context->params, key))
            read_manifests(framework); /* it may be a synonym */
    } else if (!opal__table_get(&context->params, key)) {
        for (framework = context->frameworks; framework; framework = framework->next)
            read_manifests(framework);
    }
    return opal__table_get(&context->params, key);
}

static void offer_names(opal__nearest *nearest, const opal__component *component) {
    for (const opal__param *param = component->manifest.params; param; param = param->next)
        opal__nearest_offer(nearest, param->name);
}

void opal__param_suggest(opal_context *context, const char *key, char *text, size_t size) {
    const opal__framework *own = opal__framework_of(context, key);
    opal__nearest nearest = {.wanted = opal__span_of(key)};
    for (const opal__framework *each = context->frameworks; each; each = each->next) {
        if (own && each != own)
            continue;
        offer_names(&nearest, &each->base);
        for (const opal__component *part = each->components; part; part = part->next) {
            if (own && part->problem && is_named_for(key, part)) {
                opal__append(text, size, "; %s cannot be used: %s", part->self.name, part->problem);
                return;
            }
            offer_names(&nearest, part);
        }
    }
    /* A name of no known framework may be meant for another program: guess only at a near miss. */
    if (own || nearest.distance <= 2 + nearest.wanted.length / 4)
        opal__append(text, size, "; did you mean %s?", nearest.best);
    else
        opal__append(text, size, "; there is no framework '%.*s'", (int)strcspn(key, "_"), key);
}

static opal_status get_param(opal_context *context, opal__arena *scratch, const char *name,
                             const char **value) {
    const char *key = opal__settings_key(scratch, opal__span_of(name));
    if (!key)
        return OPAL_FAIL_MEMORY();
    opal__param *param = opal__param_find(context, key);
    if (!param) {
        char suggestion[OPAL_LINE_MAX] = "";
        opal__param_suggest(context, key, suggestion, sizeof suggestion);
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no parameter %s%s", name, suggestion);
    }
    opal__resolved resolved = opal__param_resolve(context, scratch, param);
    if (scratch->exhausted)
        return OPAL_FAIL_MEMORY();
    if (resolved.error)
        return OPAL_FAIL(OPAL_ERR_SETTING, "%s", resolved.error);
    if (!param->shown || strcmp(param->shown, resolved.text) != 0)
        param->shown = opal__arena_copy(&context->arena, resolved.text);
    *value = param->shown;
    return OPAL_OK;
}

opal_status opal_param_get(opal_context *context, const char *name, const char **value) {
    if (!context || !name || !value)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_param_get was given NULL");
    *value = NULL;
    opal__arena scratch = {0};
    opal_status status = opal__context_enter(context);
    if (!status)
        status = get_param(context, &scratch, name, value);
    opal__arena_free(&scratch);
    return opal__context_leave(context, status);
}

opal_status opal_param_set(opal_context *context, const char *name, const char *value) {
    if (!context || !name || !value)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_param_set was given NULL");
    pthread_mutex_lock(&context->lock);
    const char *key = opal__settings_key(&context->arena, opal__span_of(name));
    if (!key)
        return opal__context_leave(context, OPAL_ERR_NO_MEMORY);

    const opal__param *param = opal__table_get(&context->params, key);
    const opal__framework *framework =
        param ? param->owner->framework : opal__framework_of(context, key);
    opal_status status = OPAL_OK;
    if (framework == context->frameworks && context->files_read)
        status = OPAL_FAIL(OPAL_ERR_STATE,
                           "%s cannot be set any more; set it before any parameter is read", name);
    else if (framework && framework->base.stage != OPAL__UNSEEN)
        status =
            OPAL_FAIL(OPAL_ERR_STATE,
                      "%s cannot be set any more; set it before the %s framework is first used",
                      name, framework->name);
    else
        opal__settings_take_pairs(context, (const char *[]){name, value, NULL}, OPAL__CALLER,
                                  "API");
    return opal__context_leave(context, status);
}
