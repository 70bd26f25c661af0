#include "mca/base/report.h"

#include "mca/base/lifecycle.h"
#include "mca/base/param.h"
#include "mca/base/plugins.h"
#include "mca/base/settings.h"

static void note(opal__plan *plan, const opal__component *component, bool needs_restart,
                 const char *what, const char *more) {
    const char *name =
        opal__arena_printf(&plan->arena, "%s/%s", component->framework->name, component->self.name);
    if (name)
        opal__plan_note(plan, name, needs_restart, "%s %s%s", name, what, more);
}

/* Reports untried components that a restart would try before the selected one. */
static void note_better(opal__plan *plan, const opal__framework *framework) {
    const opal__component *winner = NULL;
    for (const opal__component *each = framework->components; each; each = each->next)
        if (each->holds && each->rank && (!winner || each->rank < winner->rank))
            winner = each;
    if (!winner || opal__policy_of(framework) == OPAL_ALL_THAT_WORK)
        return;
    opal__wish wish = opal__wish_of(framework);
    for (opal__component *each = framework->components; each; each = each->next) {
        if (each->rank || !opal__competes(each, wish))
            continue;
        opal__component_consider(each, wish);
        if (each->stage == OPAL__WAITING && !each->tried && opal__precedes(each, winner))
            note(plan, each, true, "needs a restart to be chosen in place of ", winner->self.name);
    }
}

/* Reports what has changed about a component. `fresh` is its counterpart in the clone, which is
 * what a restart would find, or NULL. */
static void note_component(opal__plan *plan, opal__component *each, opal__component *fresh) {
    if (each->holds && opal__component_is_replaced(each)) {
        if (fresh && !opal__component_read(fresh) && fresh->problem)
            note(plan, each, true,
                 "keeps its old code, and would fail at a restart: ", fresh->problem);
        else
            note(plan, each, true, "keeps its old code until a restart: its file has been ",
                 each->installed ? "replaced" : "removed");
    } else if (!each->was_listed && each->parent) {
        note(plan, each, false, "is a new instance of ", each->parent->self.name);
    } else if (!each->was_listed && each->file) {
        note(plan, each, false, "is installed as ", each->file);
    } else if (fresh && fresh->edited) {
        note(plan, each, false, "has new settings, and is not running", "");
    }
}

static void note_components(opal__plan *plan, const opal__framework *framework,
                            const opal_context *clone) {
    for (const opal__component *each = framework->retired; each; each = each->next)
        if (each->was_listed && !each->shadowed_by &&
            !opal__component_find(framework, opal__span_of(each->self.name)))
            note(plan, each, false, "is gone", "");
    const opal__framework *fresh = opal__framework_find(clone, opal__span_of(framework->name));
    for (opal__component *each = framework->components; each; each = each->next)
        if (!each->shadowed_by)
            note_component(plan, each,
                           fresh ? opal__component_find(fresh, opal__span_of(each->self.name))
                                 : NULL);
    note_better(plan, framework);
}

static bool was_there(const opal__reading *before, const opal__setting *setting) {
    const opal__setting *each = opal__table_get(&before->settings.by_name, setting->name);
    while (each && strcmp(each->text, setting->text) != 0)
        each = each->same_name;
    return each;
}

/* Reports edited lines that have no effect because another setting takes precedence. `each` starts
 * as the newest setting of its name. In that chain a file's settings are adjacent, last line
 * first. */
static void note_overridden(opal__plan *plan, opal_context *context, const opal__setting *each,
                            const opal__reading *before) {
    const opal__param *param = opal__table_get(&context->params, each->name);
    if (!param || param->environment_only)
        return;
    opal__resolved winner = opal__param_resolve(context, &plan->arena, param);
    for (size_t file = 0; each && winner.setting; file = each->file, each = each->same_name)
        if (each->file != file && each != winner.limit && each != winner.setting &&
            strcmp(each->text, winner.setting->text) != 0 && !was_there(before, each))
            opal__plan_note(plan, param->name, false, "%s has no effect: the %s sets it too",
                            opal__setting_quote(&plan->arena, each, !param->secret),
                            winner.setting->source);
}

void opal__report_reload(opal__plan *plan, opal_context *context, const opal_context *clone) {
    for (opal__framework *each = context->frameworks; each; each = each->next)
        note_components(plan, each, clone);
    for (const opal__setting *each = context->reading.settings.first; each; each = each->next)
        if (opal__setting_is_latest(context, each))
            note_overridden(plan, context, each, &clone->reading);
}
