#include "mca/base/config.h"

#include "mca/base/intern.h"
#include "mca/base/param.h"

static size_t count_params(const opal__component *component) {
    size_t count = 0;
    for (const opal__param *param = component->manifest.params; param; param = param->next)
        count++;
    return count;
}

opal__held *opal__config_values(const opal__component *component, opal__arena *arena) {
    opal__held *values = opal__arena_alloc(arena, count_params(component) * sizeof *values),
               *next = values;
    for (const opal__param *param = component->manifest.params; next && param; param = param->next)
        *next++ = opal__param_latest(param);
    return component->self.context->arena.exhausted ? NULL : values;
}

opal__fault opal__config_fault(const opal__component *component, const opal__held *values) {
    char errors[OPAL_LINE_MAX] = "";
    opal__fault fault = OPAL__NO_FAULT;
    for (const opal__param *param = component->manifest.params; param;
         param = param->next, values++) {
        if (!values->error && !values->missing)
            continue;
        opal__append(errors, sizeof errors, "%s%s", fault ? ". " : "",
                     values->error ? values->error : opal__param_demand(param));
        fault = values->error || fault == OPAL__INVALID ? OPAL__INVALID : OPAL__REFUSED;
    }
    if (fault)
        opal_last_error_set("%s", errors);
    return fault;
}

const void *opal__config_struct(const opal__component *component, const opal__held *values) {
    opal__arena scratch = {0};
    opal__value *slots = opal__arena_alloc(&scratch, count_params(component) * sizeof *slots);
    size_t count = 0;
    for (const opal__param *param = component->manifest.params; slots && param;
         param = param->next, values++)
        if (param->in_config)
            slots[count++] = values->value;
    const void *config =
        slots ? opal__intern_bytes(component->self.context, slots, count * sizeof *slots) : NULL;
    opal__arena_free(&scratch);
    return config;
}

void opal__config_apply(opal__component *component, const opal__held *values, const void *config) {
    opal__framework *framework = component->framework;
    for (opal__param *param = component->manifest.params; param; param = param->next) {
        param->held = *values++;
        if (param == framework->verbose)
            atomic_store_explicit(&framework->verbosity, param->held.value.integer,
                                  memory_order_relaxed);
    }
    /* Pairs with the load in opal_config(). A component without live parameters reads the pointer
     * non-atomically, so the store is skipped when the pointer is unchanged. */
    if (component->self.config != config) {
        component->former = component->self.config;
        __atomic_store_n(&component->self.config, config, __ATOMIC_RELEASE);
    }
    component->holds = true;
}

opal__fault opal__config_hold(opal__component *component) {
    opal__arena scratch = {0};
    const opal__held *values = opal__config_values(component, &scratch);
    opal__fault fault = values ? opal__config_fault(component, values) : OPAL__NO_FAULT;
    const void *config = values && !fault ? opal__config_struct(component, values) : NULL;
    if (config) {
        opal__config_apply(component, values, config);
        component->told = config;
    } else if (!fault) {
        component->self.context->arena.exhausted = true;
        opal_last_error_set("out of memory");
        fault = OPAL__BROKEN;
    }
    opal__arena_free(&scratch);
    return fault;
}
