/* opal_context_reload().
 *
 * A clone of the context reads the parameter files and plugins and validates them, as a restart
 * would. The context adopts the clone's `reading` only if that succeeds and the running components
 * accept their new values. */
#include "mca/base/check.h"
#include "mca/base/context.h"
#include "mca/base/entry.h"
#include "mca/base/instance.h"
#include "mca/base/log.h"
#include "mca/base/lookup.h"
#include "mca/base/param.h"
#include "mca/base/plugins.h"
#include "mca/base/registry.h"
#include "mca/base/report.h"
#include "mca/base/turn.h"

/* Validates the clone's settings. For a framework that is not open, only errors in files count, and
 * warnings are left until it opens. */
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

/* Sets `edited` on the clone's components whose values the files have changed. Running components
 * are skipped, because the plan validates them. So are frameworks that are not open, which are
 * validated when they open. */
static void mark_edited(opal_context *clone, opal_context *context) {
    for (const opal__setting *old = context->reading.settings.first; old; old = old->next)
        if (opal__framework_of(clone, old->name))
            /* Reads the manifest, even if the line was deleted. */
            opal__param_find(clone, old->name);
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

/* Starts and validates the clone. The original context is unlocked while files are read and while
 * components' code runs. */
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

static const char *installed_code_of(const opal__component *instance) {
    const opal__component *code =
        opal__component_find(instance->framework, opal__span_of(instance->parent->self.name));
    return code ? code->installed : NULL;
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
    for (opal__framework *framework = context->frameworks; framework; framework = framework->next)
        for (opal__component *each = framework->components; each; each = each->next)
            if (each->holds && each->parent)
                each->installed = installed_code_of(each);
}

static opal_status reload(opal_context *context, opal__plan *plan) {
    opal_context *clone = opal__context_clone(context);
    opal_status status = clone ? start_clone(clone, context) : OPAL_FAIL_MEMORY();
    if (!status && !(status = plan_running(plan, context, clone)) &&
        !(status = opal__plan_validate(plan))) {
        swap_readings(context, clone);
        opal__plan_apply(plan);
        relist(context);
        opal__report_reload(plan, context, clone);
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
