#include "mca/base/live.h"

#include "mca/base/config.h"
#include "mca/base/loader.h"
#include "mca/base/policy.h"
#include "mca/base/turn.h"

typedef struct opal__update {
    struct opal__update *next;
    opal__component *component;
    opal__held *values; /* those that will be in force */
    const void *config;
    const void *after_restart; /* the struct with all the new values, live or not */
} update;

void opal__plan_note(opal__plan *plan, const char *name, bool needs_restart, const char *format,
                     ...) {
    char line[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(line, format);
    opal__news *news = opal__arena_alloc(&plan->arena, sizeof *news);
    const char *text = opal__arena_copy(&plan->arena, line);
    if (!news || !text || !name)
        return;
    news->change = (opal_change){.name = name, .text = text, .needs_restart = needs_restart};
    *(plan->last_news ? &plan->last_news->next : &plan->news) = news;
    plan->last_news = news;
}

/* Whether every running component could have been started under the selection list `list`. If so,
 * the list can change without a restart. */
static bool allows_what_runs(const opal__framework *framework, const char *list) {
    opal__wish wish = {list, opal__wish_of(framework).hint};
    for (const opal__component *each = framework->components; each; each = each->next)
        if (each->holds &&
            (opal__exclusion(each, wish) || (each->rank && !opal__competes(each, wish))))
            return false;
    return true;
}

/* Notes a parameter's new value, and puts the old one back if that has to wait for a restart. */
static void plan_param(opal__plan *plan, const opal__param *param, opal__held *value) {
    const opal__framework *framework = param->owner->framework;
    if (value->text == param->held.text) /* both are interned */
        return;
    const char *name = param->name, *before = param->held.text;
    bool waits =
        !param->live && !(param == framework->list && allows_what_runs(framework, value->text));
    if (param->secret)
        opal__plan_note(plan, name, waits, "%s has a new value (%s)%s", name, value->source,
                        waits ? ", which needs a restart" : "");
    else if (waits)
        opal__plan_note(plan, name, true, "%s stays \"%s\"; \"%s\" (%s) needs a restart", name,
                        before, value->text, value->source);
    else
        opal__plan_note(plan, name, false, "%s is now \"%s\" (%s); it was \"%s\"", name,
                        value->text, value->source, before);
    if (waits)
        *value = param->held;
}

bool opal__plan_is_orphan(const opal__component *instance, opal__held instance_of) {
    return !opal__span_is(opal__span_of(instance_of.text),
                          opal__span_of(instance->parent->self.name));
}

opal_status opal__plan_add(opal__plan *plan, opal__component *component) {
    opal__held *values = opal__config_values(component, &plan->arena), *value = values;
    update *made = opal__arena_alloc(&plan->arena, sizeof *made);
    if (!values || !made)
        return OPAL_FAIL_MEMORY();
    if (component->parent && opal__plan_is_orphan(component, *values)) {
        plan_param(plan, component->manifest.params, values);
        return OPAL_OK;
    }
    if (opal__config_fault(component, values))
        return OPAL_ERR_SETTING;
    const void *after_restart = opal__config_struct(component, values);
    for (const opal__param *param = component->manifest.params; param; param = param->next)
        plan_param(plan, param, value++);
    *made = (update){.next = plan->updates,
                     .component = component,
                     .values = values,
                     .config = opal__config_struct(component, values),
                     .after_restart = after_restart};
    plan->updates = made;
    return made->config && after_restart && !plan->arena.exhausted ? OPAL_OK : OPAL_FAIL_MEMORY();
}

opal_status opal__plan_validate(const opal__plan *plan) {
    for (const update *each = plan->updates; each; each = each->next) {
        opal__component *component = each->component;
        const char *when = NULL;
        if (each->after_restart != component->self.config &&
            opal__component_validate(component, each->after_restart) == OPAL_ERR_SETTING)
            when = "";
        else if (each->config != each->after_restart && each->config != component->self.config &&
                 opal__component_validate(component, each->config) == OPAL_ERR_SETTING)
            when = " while some of them wait for a restart";
        if (when)
            return OPAL_FAIL(OPAL_ERR_SETTING, "%s/%s refuses the new settings%s: %s",
                             component->framework->name, component->self.name, when,
                             opal_last_error());
    }
    return OPAL_OK;
}

void opal__plan_apply(const opal__plan *plan) {
    for (const update *each = plan->updates; each; each = each->next)
        opal__config_apply(each->component, each->values, each->config);
}

/* Another change may have been applied since this plan was. So `changed` gets the config struct
 * that the component was last told about, and one call covers all changes since then. */
void opal__plan_announce(const opal__plan *plan) {
    for (const update *each = plan->updates; each; each = each->next) {
        opal__component *component = each->component;
        if (component->told == component->self.config || opal__turn_take(component->framework))
            continue;
        const void *before = component->told;
        component->told = component->self.config;
        if (component->holds && before != component->told)
            opal__component_call(component, (opal_calls){.changed = component->calls.changed},
                                 before, NULL);
        opal__turn_give(component->framework);
    }
}
