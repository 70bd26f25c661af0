/* Opening frameworks, and taking their components through open, query, init and close. */
#include "mca/base/base.h"

const char *opal_verdict_name(opal_verdict verdict) {
    static const char *const names[] = {"untried",  "selected", "outranked",
                                        "excluded", "declined", "failed"};
    return names[(size_t)verdict < OPAL_COUNT(names) ? verdict : OPAL_VERDICT_NONE];
}

OPAL_PRINTF(3, 4)
static void record(opal__component *component, opal_verdict verdict, const char *format, ...) {
    char reason[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(reason, format);
    const char *kept = opal__arena_copy(&component->self.context->arena, reason);
    component->reason = kept ? kept : "out of memory";
    component->verdict = verdict;
    if (verdict > OPAL_VERDICT_OUTRANKED)
        component->stage = OPAL__OVER;
    opal_log(&component->self, OPAL_LOG_STEP, "%s: %s", opal_verdict_name(verdict), reason);
}

/* Closes and unloads a component whose open has succeeded. */
static void stop(opal__component *component) {
    opal_log(&component->self, OPAL_LOG_STEP, "closing");
    if (component->calls.close)
        component->calls.close(&component->self);
    component->self.state = NULL;
    component->modules = NULL;
    opal__component_unload(component);
}

/* Records that a component's call has ended in `status`, for the reason in opal_last_error(). */
static void reject(opal__component *component, opal_status status, bool quietly) {
    bool declined = status == OPAL_DECLINED || status == OPAL_ERR_SETTING;
    record(component, declined ? OPAL_VERDICT_DECLINED : OPAL_VERDICT_FAILED, "%s",
           *opal_last_error() ? opal_last_error() : "it gave no reason");
    if (status != OPAL_DECLINED && !quietly)
        opal_log(&component->self, OPAL_LOG_WARNING, "%s: %s",
                 opal_verdict_name(component->verdict), component->reason);
}

static void reject_damaged(opal__component *component) {
    record(component, OPAL_VERDICT_FAILED, "%s",
           component->problem ? component->problem : "out of memory");
    opal__component_report(component, false);
}

static bool is_hinted(const opal__component *component) {
    return opal__span_is(opal__span_of(component->framework->hint),
                         opal__span_of(component->self.name));
}

static int configured_priority(const opal__component *component) {
    opal_context *context = component->self.context;
    return opal__param_resolve(context, &context->arena, component->manifest.params).value.integer;
}

/* Decides whether a component is a candidate, without loading it. */
static void consider(opal__component *component) {
    const opal__framework *framework = component->framework;
    if (component->stage != OPAL__UNSEEN)
        return;
    const char *list = framework->selection;
    if (opal__selection_excludes(list, component->self.name)) {
        record(component, OPAL_VERDICT_EXCLUDED, "%s = %s %s", framework->name, list,
               opal__selection_drops(list) ? "drops it" : "does not name it");
        if (is_hinted(component))
            opal_log(&component->self, OPAL_LOG_WARNING, "%s_base_hint names it in vain: %s",
                     framework->name, component->reason);
    } else if (!opal__component_read(component)) {
        reject_damaged(component);
    } else if (component->manifest.head.flags & OPAL_ON_REQUEST && !is_hinted(component) &&
               !opal__selection_names(list, component->self.name)) {
        record(component, OPAL_VERDICT_EXCLUDED, "it is used only when the parameter %s names it",
               framework->name);
    } else {
        component->priority = configured_priority(component);
        component->stage = OPAL__WAITING;
    }
}

/* Takes a waiting component through load, open and query. */
static void query(opal__component *component) {
    opal_component *self = &component->self;
    opal_log(self, OPAL_LOG_STEP, "opening %s", component->file ? component->file : "(built in)");
    self->config = opal__param_config(component);
    if (self->context->arena.exhausted || component->problem || !opal__component_load(component)) {
        reject_damaged(component);
        return;
    }
    opal_last_error_set("%s", component->calls.init ? "" : "it has no init function");
    opal_status status = component->calls.init ? OPAL_OK : OPAL_DECLINED;
    if (!status && component->calls.open)
        status = component->calls.open(self);
    if (status) {
        reject(component, status, false);
        opal__component_unload(component);
        return;
    }

    int priority = configured_priority(component);
    if (component->calls.query &&
        (status = component->calls.query(self, component->framework->hint, &priority))) {
        reject(component, status, false);
        stop(component);
        return;
    }
    if (priority < component->priority) {
        component->priority = priority;
        component->lowered = opal__arena_printf(&self->context->arena, "; its query lowered it%s%s",
                                                *opal_last_error() ? ": " : "", opal_last_error());
    }
    component->stage = OPAL__QUERIED;
    opal_log(self, OPAL_LOG_STEP, "its query gives priority %d", component->priority);
}

static void init(opal__component *component) {
    opal_last_error_set("%s", "");
    opal_status status = component->calls.init(&component->self);
    if (!status && !component->modules)
        status = OPAL_FAIL(OPAL_DECLINED, "its init added no module");
    if (status) {
        reject(component, status, false);
        stop(component);
        return;
    }
    component->stage = OPAL__ACTIVE;
    if (component->verdict == OPAL_VERDICT_OUTRANKED)
        record(component, OPAL_VERDICT_OUTRANKED, "%s; started later on demand", component->reason);
    /* Frameworks that the component has opened by now must outlast it. */
    opal__list_remove(&component->framework->closing);
    opal__list_append(&component->self.context->closing, &component->framework->closing);
}

/* The best candidate that has no rank yet. The list is in name order, which breaks ties. */
static opal__component *best_unranked(const opal__framework *framework) {
    opal__component *best = NULL;
    for (opal__component *each = framework->components; each; each = each->next) {
        if (each->shadowed_by)
            continue;
        consider(each);
        if (each->stage != OPAL__OVER && !each->rank &&
            (!best || is_hinted(each) || (!is_hinted(best) && each->priority > best->priority)))
            best = each;
    }
    return best;
}

static void outrank_the_rest(const opal__component *winner) {
    for (opal__component *each = winner->framework->components; each; each = each->next) {
        if (each->stage == OPAL__QUERIED) {
            stop(each);
            each->stage = OPAL__WAITING;
        }
        if (each->stage != OPAL__WAITING || each->verdict)
            continue;
        if (is_hinted(winner))
            record(each, OPAL_VERDICT_OUTRANKED, "the hint names %s", winner->self.name);
        else
            record(each, OPAL_VERDICT_OUTRANKED, "its priority is %d, and that of %s is %d%s%s",
                   each->priority, winner->self.name, winner->priority,
                   each->priority == winner->priority ? "; a tie goes by name" : "",
                   each->lowered ? each->lowered : "");
    }
}

/* Starts candidates until one more has a rank. After its query each goes back into the queue, in
 * case it has lowered its priority. Unless it `wins`, it stays outranked. */
static opal__component *rank_next(opal__framework *framework, bool wins) {
    opal__component *best;
    while ((best = best_unranked(framework)) && best->stage != OPAL__ACTIVE)
        (best->stage == OPAL__WAITING ? query : init)(best);
    if (!best)
        return NULL;

    best->rank = ++framework->ranked;
    bool all = framework->base.manifest.head.priority == OPAL_ALL_THAT_WORK;
    if (is_hinted(best))
        record(best, OPAL_VERDICT_SELECTED, "it works here, and the hint names it");
    else if (wins)
        record(best, OPAL_VERDICT_SELECTED, "it works here, with priority %d%s", best->priority,
               all ? "" : ", the highest that does");
    if (!all)
        outrank_the_rest(best);
    return best;
}

static opal_status none_works(const opal__framework *framework) {
    char verdicts[OPAL_LINE_MAX] = "";
    for (int pass = 0; pass < 2; pass++) /* the excluded last, in case the line is cut */
        for (const opal__component *each = framework->components; each; each = each->next)
            if (each->verdict && (each->verdict == OPAL_VERDICT_EXCLUDED) == pass)
                opal__append(verdicts, sizeof verdicts, "%s%s %s (%s)", *verdicts ? "; " : "",
                             each->self.name, opal_verdict_name(each->verdict), each->reason);
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "no %s component can be used: %s", framework->name,
                     *verdicts ? verdicts : "none is installed; see mca_base_component_path");
}

static opal_status select_after(opal__framework *framework, const opal_module *after,
                                opal_module **module) {
    if (after && (*module = after->sibling))
        return OPAL_OK;
    while (framework->base.manifest.head.priority == OPAL_ALL_THAT_WORK &&
           rank_next(framework, true))
        continue;
    int rank = after ? ((const opal__component *)after->component)->rank : 0;
    opal__component *next = NULL;
    for (opal__component *each = framework->components; each; each = each->next)
        if (each->stage == OPAL__ACTIVE && each->rank > rank && (!next || each->rank < next->rank))
            next = each;
    if (next || (next = rank_next(framework, !after)))
        *module = next->modules;
    return next || after ? OPAL_OK : none_works(framework);
}

static opal_status require(opal__framework *framework, const char *name, opal_module **module) {
    opal__component *component = opal__component_find(framework, opal__span_of(name));
    if (!component) {
        opal__component_missing(framework, opal__span_of(name));
        return OPAL_ERR_NOT_FOUND;
    }
    consider(component);
    if (component->stage == OPAL__WAITING)
        query(component);
    if (component->stage == OPAL__QUERIED)
        init(component);
    if (component->stage == OPAL__ACTIVE) {
        if (!component->verdict)
            record(component, OPAL_VERDICT_SELECTED, "it works here");
        *module = component->modules;
        return OPAL_OK;
    }
    opal_last_error_set("%s/%s cannot be used: %s (%s)", framework->name, component->self.name,
                        opal_verdict_name(component->verdict), component->reason);
    if (component->verdict == OPAL_VERDICT_EXCLUDED)
        return OPAL_ERR_SETTING;
    return component->verdict == OPAL_VERDICT_DECLINED ? OPAL_DECLINED : OPAL_ERR_DAMAGED;
}

/* Runs require() if there is a name, and else select_after(). */
static opal_status choose(opal_framework *handle, const char *name, const opal_module *after,
                          opal_module **module) {
    if (!handle || !module)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a component was asked for with NULL");
    *module = NULL;
    opal__framework *framework = ((opal__component *)handle)->framework;
    opal_status status = opal__context_enter(handle->base.context);
    if (!status && framework->busy)
        status = OPAL_FAIL(OPAL_ERR_STATE, "a %s component cannot use %s while it starts",
                           framework->name, framework->name);
    if (!status) {
        framework->busy = true;
        status = name ? require(framework, name, module) : select_after(framework, after, module);
        framework->busy = false;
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

unsigned opal_framework_flags(opal_framework *handle) {
    unsigned all = OPAL_THREAD_SAFE | OPAL_CHECKPOINT_READY, any = 0;
    pthread_mutex_lock(&handle->base.context->lock);
    const opal__framework *framework = ((opal__component *)handle)->framework;
    for (const opal__component *each = framework->components; each; each = each->next) {
        if (each->stage == OPAL__ACTIVE) {
            all &= each->manifest.head.flags;
            any |= each->manifest.head.flags & OPAL_HIDDEN_THREADS;
        }
    }
    pthread_mutex_unlock(&handle->base.context->lock);
    return all | any;
}

opal_status opal_module_add(opal_component *self, const char *name, const void *ops,
                            size_t ops_size, void *state) {
    opal__component *component = (opal__component *)self;
    if (!self || !ops || component->stage != OPAL__QUERIED)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "opal_module_add is for a component's init, with its operations");
    opal__arena *arena = &self->context->arena;
    size_t size = component->framework->base.manifest.head.ops_size;
    opal_module *module = opal__arena_alloc(arena, sizeof *module);
    void *table = opal__arena_alloc(arena, size);
    name = opal__arena_copy(arena, name ? name : self->name);
    if (!module || !table || !name)
        return OPAL_FAIL_MEMORY();
    *module = (opal_module){.component = self,
                            .name = name,
                            .ops = memcpy(table, ops, ops_size < size ? ops_size : size),
                            .state = state,
                            .priority = is_hinted(component) ? INT32_MAX : component->priority};
    opal_module **place = &component->modules;
    while (*place)
        place = &(*place)->sibling;
    *place = module;
    return OPAL_OK;
}

void opal_module_drop(opal_module *module, opal_status status) {
    opal__component *component = (opal__component *)module->component;
    pthread_mutex_lock(&component->self.context->lock);
    opal_module **place = &component->modules;
    while (*place && *place != module)
        place = &(*place)->sibling;
    if (*place && !(*place = module->sibling) && !component->modules) {
        reject(component, status, true);
        stop(component);
    }
    pthread_mutex_unlock(&component->self.context->lock);
}

static opal_status open_framework(opal__framework *framework) {
    opal__component *base = &framework->base;
    opal_context *context = base->self.context;
    if (base->stage == OPAL__ACTIVE)
        return OPAL_OK;
    if (!base->declaration)
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED,
                         "only the program that declares the %s framework can open it",
                         framework->name);
    opal_status status = opal__validate_framework(framework);
    if (status)
        return status;
    if (framework != context->frameworks) {
        framework->selection = opal__param_text(context, framework->name, "");
        framework->hint = opal__param_text(context, framework->name, "base_hint");
        framework->verbosity = opal__param_value(context, framework->name, "base_verbose").integer;
    }
    base->self.config = opal__param_config(base);
    if (context->arena.exhausted)
        return OPAL_ERR_NO_MEMORY;
    if (!opal__component_load(base))
        return OPAL_ERR_VERSION;

    base->stage = OPAL__ACTIVE; /* already, so that its own open may select */
    opal__list_append(&context->closing, &framework->closing);
    if (base->calls.open && (status = base->calls.open(&base->self))) {
        base->calls.close = NULL;
        opal__framework_close(framework);
    }
    return status;
}

opal_status opal_framework_open(opal_context *context, const char *name, opal_framework **opened) {
    if (!context || !name || !opened)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_framework_open was given NULL");
    *opened = NULL;
    opal_status status = opal__context_enter(context);
    if (status)
        return opal__context_leave(context, status);
    opal__framework *framework = opal__framework_find(context, opal__span_of(name));
    if (!framework) {
        opal__framework_missing(context, name);
        status = OPAL_ERR_NOT_FOUND;
    } else if (framework == context->frameworks) {
        status = OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "mca is the base layer, and has no components");
    } else if (!(status = open_framework(context->frameworks)) &&
               !(status = open_framework(framework))) {
        *opened = &framework->base.as_framework;
    }
    return opal__context_leave(context, status);
}

void opal__framework_close(opal__framework *framework) {
    opal__list_remove(&framework->closing);
    if (framework->base.calls.close)
        framework->base.calls.close(&framework->base.self);
    for (opal__component *each = framework->components; each; each = each->next) {
        if (each->stage == OPAL__ACTIVE || each->stage == OPAL__QUERIED)
            stop(each);
        each->stage = OPAL__UNSEEN;
        each->rank = 0;
    }
    framework->ranked = 0;
    framework->base.stage = OPAL__UNSEEN;
}
