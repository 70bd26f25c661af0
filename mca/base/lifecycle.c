#include "mca/base/lifecycle.h"

#include "mca/base/config.h"
#include "mca/base/intern.h"
#include "mca/base/loader.h"
#include "mca/base/plugins.h"
#include "mca/base/registry.h"
#include "mca/base/turn.h"

const char *opal_verdict_name(opal_verdict verdict) {
    static const char *const names[] = {"untried",  "selected", "outranked",
                                        "excluded", "declined", "failed"};
    return names[(size_t)verdict < OPAL_COUNT(names) ? verdict : OPAL_VERDICT_NONE];
}

void opal__verdict(opal__component *component, opal_verdict verdict, const char *format, ...) {
    char reason[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(reason, format);
    component->reason = opal__intern_line(component->self.context, "%s", reason);
    component->verdict = verdict;
    if (verdict > OPAL_VERDICT_OUTRANKED)
        component->stage = OPAL__OVER;
    opal_log(&component->self, OPAL_LOG_STEP, "%s: %s", opal_verdict_name(verdict), reason);
}

static opal__fault fault_of(opal_status status) {
    return status == OPAL_DECLINED      ? OPAL__NO_FAULT
           : status == OPAL_ERR_SETTING ? OPAL__REFUSED
                                        : OPAL__BROKEN;
}

/* Records that a component cannot be used, for the reason in opal_last_error(). A fault that stops
 * the search is not logged, since the caller gets it as an error. */
static void reject(opal__component *component, opal__fault fault, bool quietly) {
    component->fault = fault;
    opal__verdict(component, fault == OPAL__BROKEN ? OPAL_VERDICT_FAILED : OPAL_VERDICT_DECLINED,
                  "%s", *opal_last_error() ? opal_last_error() : "it gave no reason");
    if (fault && !quietly && !opal__stops_search(component))
        opal_log(&component->self, OPAL_LOG_WARNING, "%s: %s",
                 opal_verdict_name(component->verdict), component->reason);
}

static void reject_damaged(opal__component *component) {
    component->fault = OPAL__BROKEN;
    opal__verdict(component, OPAL_VERDICT_FAILED, "%s",
                  component->problem ? component->problem : "out of memory");
    opal__component_report(component, false);
}

void opal__component_consider(opal__component *component, opal__wish wish) {
    if (component->stage != OPAL__UNSEEN)
        return;
    component->hinted = opal__is_hinted(component, wish);
    component->stale = true;
    /* Check the selection list first. If it excludes the component, its file need not be read. */
    const char *exclusion = opal__exclusion(component, wish);
    bool readable = !exclusion && opal__component_read(component);
    if (readable)
        exclusion = opal__exclusion(component, wish);
    if (exclusion) {
        opal__verdict(component, OPAL_VERDICT_EXCLUDED, "%s", exclusion);
        if (component->hinted)
            opal_log(&component->self, OPAL_LOG_WARNING, "%s_base_hint names it in vain: %s",
                     component->framework->name, exclusion);
        return;
    }
    component->priority = opal__configured_priority(component);
    component->stage = OPAL__WAITING;
    if (!readable)
        reject_damaged(component);
}

static void release(opal__component *component) {
    opal__component_unload(component);
    component->holds = false;
    /* While it ran, a reload may have found its plugin in another directory, or not at all. */
    component->file = component->installed =
        component->installed ? component->installed : component->file;
}

void opal__component_stop(opal__component *component) {
    opal_log(&component->self, OPAL_LOG_STEP, "closing");
    component->modules = NULL;
    opal__component_call(component, (opal_calls){.close = component->calls.close}, NULL, NULL);
    component->self.state = NULL;
    release(component);
}

/* Resolves a WAITING component's parameters, loads it and runs its `validate` callback. On failure
 * the component leaves the WAITING stage. */
static bool prepare(opal__component *component) {
    if (opal__component_is_replaced(component)) {
        opal__component_reset(component);
        return false;
    }
    opal__fault fault = opal__config_hold(component);
    if (fault) {
        component->tried = true;
        reject(component, fault, false);
        return false;
    }
    opal_status status = component->problem ? OPAL_ERR_DAMAGED : opal__component_load(component);
    component->tried = status != OPAL_AGAIN;
    if (status == OPAL_AGAIN)
        opal__component_reset(component);
    else if (status)
        reject_damaged(component);
    else if (opal__component_validate(component, component->self.config) == OPAL_ERR_SETTING)
        reject(component, OPAL__INVALID, false);
    else
        return true;
    release(component);
    return false;
}

void opal__component_query(opal__component *component) {
    opal_component *self = &component->self;
    opal_log(self, OPAL_LOG_STEP, "opening %s", component->file ? component->file : "(built in)");
    if (!prepare(component))
        return;
    const opal_calls *calls = &component->calls;
    opal_last_error_set("%s", calls->init ? "" : "it has no init function");
    opal_status status =
        calls->init ? opal__component_call(component, (opal_calls){.init = calls->open}, NULL, NULL)
                    : OPAL_DECLINED;
    if (status) {
        reject(component, fault_of(status), false);
        release(component);
        return;
    }

    int priority = opal__configured_priority(component);
    const char *hint = opal__wish_of(component->framework).hint;
    status = opal__component_call(component, (opal_calls){.query = calls->query}, hint, &priority);
    if (status) {
        reject(component, fault_of(status), false);
        opal__component_stop(component);
        return;
    }
    if (priority < component->priority) {
        component->priority = priority;
        component->lowered = opal__intern_line(self->context, "; its query lowered it%s%s",
                                               *opal_last_error() ? ": " : "", opal_last_error());
    }
    component->stage = OPAL__QUERIED;
    if (calls->query)
        opal_log(self, OPAL_LOG_STEP, "its query gives priority %d", component->priority);
}

void opal__component_init(opal__component *component) {
    opal_last_error_set("%s", "");
    opal_status status =
        opal__component_call(component, (opal_calls){.init = component->calls.init}, NULL, NULL);
    if (!status && !component->modules)
        status = OPAL_FAIL(OPAL_DECLINED, "its init added no module");
    if (status) {
        reject(component, fault_of(status), false);
        opal__component_stop(component);
        return;
    }
    component->stage = OPAL__ACTIVE;
    component->ran = true;
    if (component->verdict == OPAL_VERDICT_OUTRANKED)
        opal__verdict(component, OPAL_VERDICT_OUTRANKED, "%s; started later on demand",
                      component->reason);
    /* Close this framework before any framework that the component has opened so far. */
    opal__list_remove(&component->framework->closing);
    opal__list_append(&component->self.context->closing, &component->framework->closing);
}

static opal_status add_module(opal__component *component, const char *name, const void *ops,
                              size_t ops_size, void *state) {
    opal_context *context = component->self.context;
    size_t size = component->framework->base.manifest.head.ops_size;
    opal_module *module = opal__arena_alloc(&context->arena, sizeof *module);
    void *table = opal__arena_alloc(&context->arena, size);
    name = opal__intern(context, name ? name : component->self.name);
    if (!module || !table || !name)
        return OPAL_FAIL_MEMORY();
    *module = (opal_module){.component = &component->self,
                            .name = name,
                            .ops = memcpy(table, ops, ops_size < size ? ops_size : size),
                            .state = state,
                            .priority = component->hinted ? INT32_MAX : component->priority};
    opal_module **place = &component->modules;
    while (*place)
        place = &(*place)->sibling;
    *place = module;
    return OPAL_OK;
}

opal_status opal_module_add(opal_component *self, const char *name, const void *ops,
                            size_t ops_size, void *state) {
    opal__component *component = (opal__component *)self;
    if (!self || !ops || component->stage != OPAL__QUERIED)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "opal_module_add is for a component's init, with its operations");
    opal__context_lock(self->context);
    return opal__context_leave(self->context, add_module(component, name, ops, ops_size, state));
}

void opal_module_drop(opal_module *module, opal_status status) {
    opal__component *component = (opal__component *)module->component;
    opal__context_lock(component->self.context);
    bool has_turn = opal__turn_take(component->framework) == OPAL_OK; /* fails if already held */
    opal_module **place = &component->modules;
    while (*place && *place != module)
        place = &(*place)->sibling;
    if (*place && !(*place = module->sibling) && !component->modules) {
        reject(component, fault_of(status), true);
        opal__component_stop(component);
    }
    if (has_turn)
        opal__turn_give(component->framework);
    opal__context_unlock(component->self.context);
}
