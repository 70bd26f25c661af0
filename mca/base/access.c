/* opal_param_get() and opal_param_set(). */
#include "mca/base/entry.h"
#include "mca/base/instance.h"
#include "mca/base/intern.h"
#include "mca/base/live.h"
#include "mca/base/lookup.h"
#include "mca/base/param.h"
#include "mca/base/registry.h"
#include "mca/base/settings.h"
#include "mca/base/spelling.h"
#include "mca/base/turn.h"
#include "mca/base/validate.h"

static const char *key_of(const opal_context *context, opal__arena *arena, const char *name) {
    return opal__settings_key(arena, opal__span_of(opal__settings_unprefixed(context, name)));
}

static opal_status unknown(opal_context *context, const char *key, opal_status status) {
    char suggestion[OPAL_LINE_MAX] = "";
    opal__param_suggest(context, key, suggestion, sizeof suggestion);
    return OPAL_FAIL(status, "there is no parameter %.*s%s", (int)strcspn(key, OPAL_VALUE_STARTS),
                     key, suggestion);
}

static opal_status get(opal_context *context, const char *key, const char **value) {
    if (!key)
        return OPAL_FAIL_MEMORY();
    const opal__param *param = opal__param_find(context, key);
    if (!param)
        return unknown(context, key, OPAL_ERR_NOT_FOUND);
    opal__held held = opal__param_in_force(param);
    if (held.error)
        return OPAL_FAIL(OPAL_ERR_SETTING, "%s", held.error);
    *value = held.text;
    return OPAL_OK;
}

opal_status opal_param_get(opal_context *context, const char *name, const char **value) {
    if (!context || !name || !value)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_param_get was given NULL");
    *value = NULL;
    opal__arena scratch = {0};
    opal_status status = opal__context_enter(context);
    if (!status)
        status = get(context, key_of(context, &scratch, name), value);
    opal__arena_free(&scratch);
    return opal__context_leave(context, status);
}

static opal_status too_late(const char *key, const char *what, const char *name) {
    return OPAL_FAIL(OPAL_ERR_STATE,
                     "%s cannot be set any more; set it before the %s %s is first used", key, name,
                     what);
}

static opal_status declare_instance(opal_context *context, opal__setting *setting) {
    const opal__param *param = opal__param_find(context, setting->name);
    if (param && param->owner->holds && strcmp(param->held.text, setting->text) != 0)
        return too_late(setting->name, "instance", param->owner->self.name);
    context->trial = setting;
    opal_status status = opal__instance_check(context, setting->name);
    context->trial = NULL;
    if (status)
        return status;
    opal__settings_replace(context, *setting);
    opal__instance_update(context, setting->name);
    return OPAL_OK;
}

static bool is_affected(const opal__component *component, const opal__param *param) {
    const opal__component *owner = param->owner, *parent = component->parent;
    return component == owner || (parent && strcmp(parent->self.name, owner->self.name) == 0);
}

static opal_status change(opal__plan *plan, const opal__param *param, opal__setting *setting) {
    opal__framework *framework = param->owner->framework;
    opal_context *context = param->owner->self.context;
    context->trial = setting;
    const char *error = setting->withdrawn
                            ? opal__param_resolve(context, &plan->arena, param).as.error
                            : opal__param_read(context, &plan->arena, param, setting).as.error;
    opal_status status = error ? OPAL_FAIL(OPAL_ERR_SETTING, "%s", error) : OPAL_OK;
    OPAL_EACH_PART (part, framework)
        if (!status && part->holds && is_affected(part, param))
            status = opal__plan_add(plan, part);
    context->trial = NULL;
    if (status || (status = opal__plan_validate(plan)))
        return status;

    opal__settings_replace(context, *setting);
    opal__plan_apply(plan);
    opal__validation pass = {.context = context};
    opal__validate_param(&pass, param); /* warns if the override file takes precedence */
    opal__validation_end(&pass);
    OPAL_EACH_PART (part, framework)
        if (!part->holds && is_affected(part, param))
            opal__component_reset(part);
    opal__plan_announce(plan);
    return OPAL_OK;
}

/* Sets a parameter of a framework that is already open. The caller holds the framework's turn. */
static opal_status set_late(opal_context *context, opal__setting *setting) {
    if (opal__declares_instance(setting->name))
        return declare_instance(context, setting);
    const opal__param *param = opal__param_find(context, setting->name);
    if (!param)
        return unknown(context, setting->name, OPAL_ERR_STATE);
    const opal__component *owner = param->owner;
    if (!param->live && !owner->parent)
        return too_late(setting->name, "framework", owner->framework->name);
    if (!param->live && owner->holds)
        return too_late(setting->name, "instance", owner->self.name);
    const opal__param *origin = owner->manifest.params; /* an instance's instance_of */
    if (owner->parent && owner->holds && opal__plan_is_orphan(owner, opal__param_latest(origin)))
        return OPAL_FAIL(OPAL_ERR_STATE, "%s cannot be set until a restart, since %s has changed",
                         setting->name, origin->name);
    opal__plan plan = {.updates = NULL};
    opal_status status = change(&plan, param, setting);
    opal__arena_free(&plan.arena);
    return status;
}

/* Warns if `key` looks like a misspelt parameter of an open framework. A framework validates the
 * names of its settings when it opens, so it would not notice this one. */
static void warn_of_near_miss(opal_context *context, const char *key) {
    opal__validation pass = {.context = context};
    for (const opal__framework *each = context->frameworks; each; each = each->next)
        if (each->base.holds && opal__is_near_miss(each, key))
            opal__validate_names(&pass, each);
    opal__validation_end(&pass);
}

static opal_status set(opal_context *context, opal__arena *scratch, const char *name,
                       const char *value) {
    opal__span text = opal__span_trim(opal__span_of(value ? value : ""));
    const char *key = opal__intern(context, key_of(context, scratch, name));
    opal__setting setting = {
        .name = key,
        .written = key,
        .text = opal__intern(context, opal__arena_slice(scratch, text.at, text.length)),
        .source = OPAL_FROM_API,
        .withdrawn = !value,
        .tier = OPAL__CALLER,
        .serial = SIZE_MAX};
    if (!key || !setting.text)
        return OPAL_FAIL_MEMORY();

    const opal__param *param = opal__table_get(&context->params, key);
    opal__framework *framework = param ? param->owner->framework : opal__framework_of(context, key);
    if (framework == context->frameworks)
        return OPAL_FAIL(OPAL_ERR_STATE,
                         "%s cannot be set any more; set it before any parameter is read", key);
    opal_status status = framework ? opal__turn_take(framework) : OPAL_OK;
    if (status)
        return status;
    if (framework && framework->base.holds) {
        status = set_late(context, &setting);
    } else {
        opal__settings_replace(context, setting);
        if (opal__declares_instance(key))
            opal__instance_update(context, key);
    }
    if (framework)
        opal__turn_give(framework);
    else
        warn_of_near_miss(context, key);
    return status;
}

opal_status opal_param_set(opal_context *context, const char *name, const char *value) {
    if (!context || !name)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_param_set was given NULL");
    opal__arena scratch = {0};
    opal_status status = OPAL_OK;
    if (value)
        opal__context_lock(context);
    else
        status = opal__context_enter(context);
    if (!status && !context->started)
        opal__settings_take_pairs(context, (const char *[]){name, value, NULL}, OPAL__CALLER,
                                  OPAL_FROM_API);
    else if (!context->arena.exhausted)
        status = set(context, &scratch, name, value);
    opal__arena_free(&scratch);
    return opal__context_leave(context, status);
}
