/* opal_context_reload().
 *
 * A clone of the context reads the disk and validates what it finds, as a restart would. Only if
 * that passes, and the running components agree, does the context take the clone's reading. */
#include "mca/base/check.h"
#include "mca/base/context.h"
#include "mca/base/entry.h"
#include "mca/base/instance.h"
#include "mca/base/lifecycle.h"
#include "mca/base/live.h"
#include "mca/base/log.h"
#include "mca/base/lookup.h"
#include "mca/base/param.h"
#include "mca/base/plugins.h"
#include "mca/base/registry.h"
#include "mca/base/settings.h"
#include "mca/base/turn.h"

/* A framework that is not open must not be broken by a file, but has nothing to warn of yet. */
static opal_status validate_clone(opal_context *clone, const opal_context *context) {
    if (clone->reading.fault)
        return OPAL_FAIL(OPAL_ERR_SETTING, "%s", clone->reading.fault);
    opal__validation pass = {.context = clone};
    for (opal__framework *each = clone->frameworks; each; each = each->next) {
        const opal__framework *own = opal__framework_find(context, opal__span_of(each->name));
        pass.files_only = !own || !own->base.holds;
        if (each->base.manifest.bytes)
            opal__validate_framework(&pass, each);
    }
    pass.files_only = false;
    if (context->checked && !*pass.errors)
        opal__validate_names(&pass, NULL);
    return opal__validation_end(&pass);
}

static void swap_readings(opal_context *a, opal_context *b) {
    opal__reading kept = a->reading;
    a->reading = b->reading;
    b->reading = kept;
}

static bool has_new_value(const opal__component *component, opal_context *clone,
                          opal_context *context) {
    bool differs = false;
    for (const opal__param *param = component->manifest.params; param && !differs;
         param = param->next) {
        const char *after = opal__param_latest(param).text; /* interned */
        swap_readings(context, clone);
        differs = opal__param_latest(param).text != after;
        swap_readings(context, clone);
    }
    return differs;
}

/* Marks the clone's components to which the files now give other values. Those that are running are
 * left to the plan, and those of a framework that is not open to their start. */
static void mark_edited(opal_context *clone, opal_context *context) {
    for (const opal__setting *old = context->reading.settings.first; old; old = old->next)
        if (opal__framework_of(clone, old->name))
            opal__param_find(clone, old->name); /* its line may be gone, and its manifest unread */
    for (const opal__framework *fresh = clone->frameworks; fresh; fresh = fresh->next) {
        const opal__framework *own = opal__framework_find(context, opal__span_of(fresh->name));
        for (opal__component *each = fresh->components; each && own && own->base.holds;
             each = each->next) {
            const opal__component *twin = opal__component_find(own, opal__span_of(each->self.name));
            each->edited = !(twin && twin->holds) && has_new_value(each, clone, context);
        }
    }
}

static opal_status check_edited(opal_context *clone) {
    opal__validation pass = {.context = clone};
    opal__context_lock(clone);
    for (const opal__framework *each = clone->frameworks; each; each = each->next)
        for (opal__component *part = each->components; part; part = part->next)
            if (part->edited)
                opal__check_component(&pass, part, OPAL_CHECK_REQUIRED | OPAL_CHECK_VALIDATE);
    opal__context_unlock(clone);
    return opal__validation_end(&pass);
}

/* The context's own lock is let go while the disk is read, and while components' code runs. */
static opal_status start_clone(opal_context *clone, opal_context *context) {
    clone->reloader = context->reloader;
    opal__context_unlock(context);
    opal_status status = opal__context_leave(clone, opal__context_enter(clone));
    opal__context_lock(context);
    if (!status && !(status = validate_clone(clone, context))) {
        mark_edited(clone, context);
        opal__context_unlock(context);
        status = check_edited(clone);
        opal__context_lock(context);
    }
    return clone->arena.exhausted ? OPAL_FAIL_MEMORY() : status;
}

static opal_status plan_running(opal__plan *plan, opal_context *context, opal_context *clone) {
    opal_status status = OPAL_OK;
    swap_readings(context, clone);
    for (opal__framework *framework = context->frameworks; framework; framework = framework->next)
        OPAL_EACH_PART (part, framework)
            if (!status && part->holds)
                status = opal__plan_add(plan, part);
    swap_readings(context, clone);
    return status;
}

/* Lists the plugins and the instances anew. Those that are running stay. */
static void relist(opal_context *context) {
    for (opal__framework *framework = context->frameworks; framework; framework = framework->next) {
        for (opal__component *each = framework->retired; each; each = each->next)
            each->was_listed = false;
        for (opal__component *each = framework->components, *next; each; each = next) {
            next = each->next;
            each->was_listed = true;
            each->installed = NULL;
            if (!each->holds)
                (each->file || each->parent ? opal__component_retire : opal__component_reset)(each);
        }
        framework->settled = false;
    }
    opal__plugins_scan(context, true);
    opal__instances_update(context);
}

static void note(opal__plan *plan, const opal__component *component, bool needs_restart,
                 const char *what, const char *more) {
    const char *name =
        opal__arena_printf(&plan->arena, "%s/%s", component->framework->name, component->self.name);
    if (name)
        opal__plan_note(plan, name, needs_restart, "%s %s%s", name, what, more);
}

/* A component that has not been tried may be better than the one that was chosen. */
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

/* `fresh` is what a restart would find in place of a component, or NULL. */
static void note_component(opal__plan *plan, opal__component *each, opal__component *fresh) {
    if (each->holds && each->parent) {
        const opal__component *code =
            opal__component_find(each->framework, opal__span_of(each->parent->self.name));
        each->installed = code ? code->installed : NULL;
    }
    if (each->holds && opal__component_is_replaced(each)) {
        if (fresh && !opal__component_read(fresh) && fresh->problem)
            note(plan, each, true,
                 "keeps its old code, and would fail at a restart: ", fresh->problem);
        else
            note(plan, each, true, "keeps its old code until a restart: its file has been ",
                 each->installed ? "replaced" : "removed");
    } else if (!each->was_listed) {
        note(plan, each, false, each->parent ? "is a new instance of " : "is installed as ",
             each->parent ? each->parent->self.name
             : each->file ? each->file
                          : "built in");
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

/* Whoever edits a line expects something to change. `each` is the last setting of its name, and
 * those of one file follow each other, the last line first. */
static void note_beaten(opal__plan *plan, opal_context *context, const opal__setting *each,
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

static opal_status reload(opal_context *context, opal__plan *plan) {
    opal_context *clone = opal__context_clone(context);
    opal_status status = clone ? start_clone(clone, context) : OPAL_FAIL_MEMORY();
    if (!status && !(status = plan_running(plan, context, clone)) &&
        !(status = opal__plan_validate(plan))) {
        swap_readings(context, clone);
        opal__plan_apply(plan);
        relist(context);
        for (opal__framework *each = context->frameworks; each; each = each->next)
            note_components(plan, each, clone);
        for (const opal__setting *each = context->reading.settings.first; each; each = each->next)
            if (opal__setting_is_latest(context, each))
                note_beaten(plan, context, each, &clone->reading);
        context->arena.exhausted |= plan->arena.exhausted;
    }
    opal_context_destroy(clone);
    return status ? OPAL_FAIL(status, "nothing is changed: %s", opal_last_error()) : OPAL_OK;
}

opal_status opal_context_reload(opal_context *context, opal_change_fn *report, void *arg) {
    if (!context)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_reload was given NULL");
    opal__plan plan = {.updates = NULL};
    opal_status status = opal__context_enter(context);
    if (!status && !(status = opal__turn_take_all(context))) {
        status = reload(context, &plan);
        opal__turn_give_all(context);
    }
    if (!status)
        opal__plan_announce(&plan);
    status = opal__context_leave(context, status);
    for (const opal__news *news = plan.news; news && !status; news = news->next) {
        if (report)
            report(arg, &news->change);
        else if (news->change.needs_restart)
            opal__context_log(context, OPAL_LOG_WARNING, "%s", news->change.text);
    }
    opal__arena_free(&plan.arena);
    return status;
}
