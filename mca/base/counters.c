#include "mca/base/counters.h"

#include "mca/base/entry.h"
#include "mca/base/lookup.h"
#include "mca/base/plugins.h"
#include "mca/base/settings.h"
#include "mca/base/turn.h"

void opal__counters_visit(const opal__component *component, opal_counter_fn *visit, void *arg) {
    const opal_counter *counter = component->self.counters;
    for (const opal_counter_info *row = component->manifest.counters; row; row = row->next)
        visit(arg,
              &(opal_counter_info){.name = row->name,
                                   .kind = row->kind,
                                   .help = row->help,
                                   .value = __atomic_load_n(&counter++->value, __ATOMIC_RELAXED)});
}

void opal_context_counters(opal_context *context, opal_counter_fn *visit, void *arg) {
    opal__context_lock(context);
    for (opal__framework *framework = context->frameworks; framework; framework = framework->next)
        OPAL_EACH_PART (part, framework)
            if (part->ran)
                opal__counters_visit(part, visit, arg);
    opal__context_unlock(context);
}

typedef struct search {
    opal__nearest nearest;
    int64_t *value;
    bool found;
} search;

static void compare(void *arg, const opal_counter_info *counter) {
    search *self = arg;
    if (opal__span_is(self->nearest.wanted, opal__span_of(counter->name))) {
        *self->value = counter->value;
        self->found = true;
    }
}

static void offer(void *arg, const opal_counter_info *counter) {
    opal__nearest_offer(arg, counter->name);
}

static opal_status get(opal_context *context, const char *key, int64_t *value) {
    opal__framework *framework = opal__framework_of(context, key);
    search self = {.nearest.wanted = opal__span_of(key), .value = value};
    if (framework) {
        OPAL_EACH_PART (part, framework)
            if (opal__is_named_for(key, part) &&
                (part == &framework->base || opal__component_read(part)))
                opal__counters_visit(part, compare, &self);
        if (self.found)
            return OPAL_OK;
        OPAL_EACH_PART (part, framework)
            opal__counters_visit(part, offer, &self.nearest);
    }
    const char *best = self.nearest.best;
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no counter %s%s%s%s", key,
                     best ? "; did you mean " : "", best ? best : "", best ? "?" : "");
}

opal_status opal_counter_get(opal_context *context, const char *name, int64_t *value) {
    if (!context || !name || !value)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_counter_get was given NULL");
    *value = 0;
    opal__arena scratch = {0};
    const char *key = opal__settings_key(&scratch, opal__span_of(name));
    opal_status status = opal__context_enter(context);
    if (!status)
        status = key ? get(context, key, value) : OPAL_FAIL_MEMORY();
    opal__arena_free(&scratch);
    return opal__context_leave(context, status);
}
