/* Choosing among a framework's components: opal_framework_select() and opal_framework_require(). */
#include "mca/base/entry.h"
#include "mca/base/lifecycle.h"
#include "mca/base/plugins.h"
#include "mca/base/registry.h"
#include "mca/base/spelling.h"
#include "mca/base/turn.h"
#include "mca/base/validate.h"

static bool takes_all(const opal__framework *framework) {
    return opal__policy_of(framework) == OPAL_ALL_THAT_WORK;
}

/* Lets a failed component be tried again if its plugin file has been replaced. */
static void retry_if_replaced(opal__component *component) {
    if (component->stage == OPAL__OVER && component->fault && !component->holds &&
        opal__component_is_replaced(component))
        opal__component_reset(component);
}

/* Returns the best candidate that has no rank yet. Failed components whose fault stops the search
 * are included, so that the caller reports the fault. */
static opal__component *best_unranked(const opal__framework *framework, opal__wish wish) {
    opal__component *best = NULL;
    for (opal__component *each = framework->components; each; each = each->next) {
        if (!opal__competes(each, wish))
            continue;
        opal__component_consider(each, wish);
        bool counts = each->stage == OPAL__OVER ? opal__stops_search(each) : !each->rank;
        if (counts && (!best || opal__precedes(each, best)))
            best = each;
    }
    return best;
}

/* Closes the components that were queried but not started, because they lowered their priority. */
static void close_the_queried(const opal__framework *framework) {
    for (opal__component *each = framework->components; each; each = each->next) {
        if (each->stage == OPAL__QUERIED) {
            opal__component_stop(each);
            each->stage = OPAL__WAITING;
        }
    }
}

static void outrank_the_rest(const opal__component *winner) {
    for (opal__component *each = winner->framework->components; each; each = each->next) {
        if (each->stage != OPAL__WAITING || each->verdict)
            continue;
        if (winner->hinted)
            opal__verdict(each, OPAL_VERDICT_OUTRANKED, "the hint names %s", winner->self.name);
        else
            opal__verdict(each, OPAL_VERDICT_OUTRANKED,
                          "its priority is %d, and that of %s is %d%s%s", each->priority,
                          winner->self.name, winner->priority,
                          each->priority == winner->priority ? "; a tie goes by name" : "",
                          each->lowered ? each->lowered : "");
    }
}

static opal_status stopped_by(const opal__component *component) {
    const char *framework = component->framework->name, *name = component->self.name;
    bool broken = component->fault == OPAL__BROKEN;
    opal_last_error_set("%s/%s %s: %s", framework, name,
                        broken ? "has failed" : "refuses its settings", component->reason);
    /* Do not suggest excluding the component under OPAL_BEST_OR_NONE, which forbids a fallback. */
    if (component->fault == OPAL__REFUSED && opal__policy_of(component->framework) == OPAL_BEST_ONE)
        opal_last_error_set("%s (%s = ^%s goes without it)", opal_last_error(), framework, name);
    return broken ? OPAL_ERR_DAMAGED : OPAL_ERR_SETTING;
}

/* Starts candidates, best first, until one more is active and ranked or none is left. The best is
 * chosen again after each query, which may lower a priority. `wins` is false when the host asks for
 * a fallback, which keeps its "outranked" verdict. */
static opal_status rank_next(opal__framework *framework, bool wins) {
    opal__wish wish = opal__wish_of(framework);
    opal__component *best;
    while ((best = best_unranked(framework, wish)) && best->stage < OPAL__ACTIVE)
        (best->stage == OPAL__WAITING ? opal__component_query : opal__component_init)(best);
    if (!best) {
        framework->settled = true;
        return OPAL_OK;
    }
    if (best->stage == OPAL__OVER || !takes_all(framework))
        close_the_queried(framework);
    if (best->stage == OPAL__OVER)
        return stopped_by(best);

    best->rank = ++framework->ranked;
    if (best->hinted)
        opal__verdict(best, OPAL_VERDICT_SELECTED, "it works here, and the hint names it");
    else if (wins)
        opal__verdict(best, OPAL_VERDICT_SELECTED, "it works here, with priority %d%s",
                      best->priority, takes_all(framework) ? "" : ", the highest that does");
    if (!takes_all(framework))
        outrank_the_rest(best);
    return OPAL_OK;
}

static opal_status none_works(const opal__framework *framework) {
    char verdicts[OPAL_LINE_MAX] = "";
    for (int pass = 0; pass < 2; pass++) /* the excluded last, in case the line is cut */
        for (const opal__component *each = framework->components; each; each = each->next)
            if (each->verdict && (each->verdict == OPAL_VERDICT_EXCLUDED) == pass)
                opal__append(verdicts, sizeof verdicts, "%s%s %s (%s)", *verdicts ? "; " : "",
                             each->self.name, opal_verdict_name(each->verdict), each->reason);
    const char *searched = framework->base.self.context->reading.searched;
    if (!*verdicts)
        opal__append(verdicts, sizeof verdicts,
                     "none is installed%s%s; see mca_base_component_path", searched ? " in " : "",
                     searched ? searched : "");
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "no %s component can be used: %s", framework->name,
                     verdicts);
}

/* The order in which modules are returned. It is the order of starting, so the selected component
 * stays first. Under OPAL_ALL_THAT_WORK it is by priority, so a component that a reload adds is
 * sorted in. */
static bool ranks_before(const opal__component *a, const opal__component *b) {
    return takes_all(a->framework) ? opal__precedes(a, b) : a->rank < b->rank;
}

/* Sets `*module` to the module after `after`, or to NULL after the last. Returns false if the
 * answer requires starting a component. */
static bool find_next(const opal__framework *framework, const opal_module *after,
                      opal_module **module) {
    if (after && (*module = after->sibling))
        return true;
    if (takes_all(framework) && !framework->settled)
        return false;
    const opal__component *last = after ? (const opal__component *)after->component : NULL;
    const opal__component *next = NULL;
    for (const opal__component *each = framework->components; each; each = each->next)
        if (each->stage == OPAL__ACTIVE && each->rank && (!last || ranks_before(last, each)) &&
            (!next || ranks_before(each, next)))
            next = each;
    *module = next ? next->modules : NULL;
    return *module || (after && framework->settled);
}

static opal_status select_after(opal__framework *framework, const opal_module *after,
                                opal_module **module) {
    for (opal__component *each = framework->components; each; each = each->next)
        retry_if_replaced(each);
    opal_status status = OPAL_OK;
    while (!status && !find_next(framework, after, module))
        status = framework->settled ? none_works(framework)
                                    : rank_next(framework, !after || takes_all(framework));
    return status;
}

static bool find_running(const opal__framework *framework, const char *name, opal_module **module) {
    const opal__component *component = opal__component_find(framework, opal__span_of(name));
    *module = component && component->stage == OPAL__ACTIVE ? component->modules : NULL;
    return *module;
}

static opal_status require(opal__framework *framework, const char *name, opal_module **module) {
    opal__component *component = opal__component_find(framework, opal__span_of(name));
    if (!component) {
        opal__component_missing(framework, opal__span_of(name), true);
        return OPAL_ERR_NOT_FOUND;
    }
    retry_if_replaced(component);
    while (component->stage < OPAL__ACTIVE) {
        if (component->stage == OPAL__UNSEEN)
            opal__component_consider(component, opal__wish_of(framework));
        else
            (component->stage == OPAL__WAITING ? opal__component_query
                                               : opal__component_init)(component);
    }
    if (component->stage == OPAL__ACTIVE) {
        if (!component->verdict)
            opal__verdict(component, OPAL_VERDICT_SELECTED, "it works here");
        *module = component->modules;
        return OPAL_OK;
    }
    if (component->fault == OPAL__INVALID)
        return stopped_by(component);
    opal_last_error_set("%s/%s cannot be used: %s (%s)", framework->name, component->self.name,
                        opal_verdict_name(component->verdict), component->reason);
    if (component->verdict == OPAL_VERDICT_EXCLUDED)
        return OPAL_ERR_SETTING;
    return component->verdict == OPAL_VERDICT_DECLINED ? OPAL_DECLINED : OPAL_ERR_DAMAGED;
}

/* A plugin that was replaced since its framework opened may have lost a parameter. */
static void warn_of_lost_names(opal__framework *framework) {
    char error[OPAL_LINE_MAX] = "";
    opal__append(error, sizeof error, "%s", opal_last_error());
    opal__validation pass = {.context = framework->base.self.context};
    opal__validate_names(&pass, framework);
    opal__validation_end(&pass);
    framework->has_new_manifest = false;
    opal_last_error_set("%s", error);
}

/* Runs require() if there is a name, and select_after() otherwise. A running module is returned
 * without taking the turn, so the host's threads do not wait while another component starts. */
static opal_status choose(opal_framework *handle, const char *name, const opal_module *after,
                          opal_module **module) {
    if (!handle || !module)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a component was asked for with NULL");
    *module = NULL;
    opal__framework *framework = ((opal__component *)handle)->framework;
    opal_status status = opal__context_enter(handle->base.context);
    if (!status &&
        !(name ? find_running(framework, name, module) : find_next(framework, after, module)) &&
        !(status = opal__turn_take(framework))) {
        status = name ? require(framework, name, module) : select_after(framework, after, module);
        if (framework->has_new_manifest)
            warn_of_lost_names(framework);
        opal__turn_give(framework);
    }
    return opal__context_leave(handle->base.context, status);
}

opal_status opal_framework_select(opal_framework *framework, const opal_module *after,
                                  opal_module **module) {
    return choose(framework, NULL, after, module);
}

opal_status opal_framework_require(opal_framework *framework, const char *component,
                                   opal_module **module) {
    return choose(framework, component ? component : "", NULL, module);
}
