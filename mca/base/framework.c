#include "mca/base/framework.h"

#include "mca/base/config.h"
#include "mca/base/entry.h"
#include "mca/base/lifecycle.h"
#include "mca/base/loader.h"
#include "mca/base/spelling.h"
#include "mca/base/turn.h"
#include "mca/base/validate.h"
#include "opal/util/fast.h"

void opal__framework_close(opal__framework *framework) {
    opal__component *base = &framework->base;
    opal__list_remove(&framework->closing);
    opal__component_call(base, (opal_calls){.close = base->calls.close}, NULL, NULL);
    for (opal__component *each = framework->components; each; each = each->next) {
        if (each->holds)
            opal__component_stop(each);
        each->stage = OPAL__UNSEEN;
        each->fault = OPAL__NO_FAULT;
        each->rank = 0;
    }
    framework->ranked = 0;
    framework->settled = base->holds = base->ran = false;
}

/* Validates all of a framework's settings, and applies the framework's own parameters. */
static opal_status configure(opal__framework *framework) {
    opal__component *base = &framework->base;
    opal__validation pass = {.context = base->self.context};
    opal__validate_framework(&pass, framework);
    if (opal__validation_end(&pass) || opal__config_hold(base))
        return OPAL_ERR_SETTING;
    opal_status status = opal__component_load(base) ? OPAL_ERR_VERSION : OPAL_OK;
    if (!status && opal__component_validate(base, base->self.config) == OPAL_ERR_SETTING)
        status = OPAL_FAIL(OPAL_ERR_SETTING, "%s refuses its settings: %s", framework->name,
                           opal_last_error());
    base->holds = status == OPAL_OK;
    return status;
}

static opal_status start(opal__framework *framework) {
    opal__component *base = &framework->base;
    if (!base->declaration)
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED,
                         "only the program that declares the %s framework can open it",
                         framework->name);
    opal_status status = configure(framework);
    if (status)
        return status;
    opal__list_append(&base->self.context->closing, &framework->closing);
    status = opal__component_call(base, (opal_calls){.init = base->calls.open}, NULL, NULL);
    base->ran = status == OPAL_OK;
    if (status) {
        base->calls.close = NULL;
        opal__framework_close(framework);
    }
    return status;
}

static opal_status open_framework(opal__framework *framework) {
    if (framework->base.ran)
        return OPAL_OK;
    opal_status status = opal__turn_take(framework);
    if (status)
        return status;
    /* Another thread may have opened it while we waited, or this thread may be inside the
     * framework's `open` callback. */
    if (!framework->base.holds)
        status = start(framework);
    opal__turn_give(framework);
    return status;
}

/* Whether this thread is inside a `validate` callback. Such a callback cannot open a framework
 * during a reload, so for consistency it cannot at start-up either. */
static bool is_validating(const opal_context *context) {
    const opal__framework *each = context->frameworks;
    while (each && each->validator != opal__thread())
        each = each->next;
    return each;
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
    } else if (is_validating(context)) {
        status =
            OPAL_FAIL(OPAL_ERR_STATE, "a validate call may read parameters, but not use %s", name);
    } else if (!(status = open_framework(context->frameworks)) &&
               !(status = open_framework(framework))) {
        *opened = &framework->base.as_framework;
    }
    return opal__context_leave(context, status);
}

unsigned opal_framework_flags(opal_framework *handle) {
    unsigned all = OPAL_THREAD_SAFE | OPAL_CHECKPOINT_READY, any = 0;
    opal__context_lock(handle->base.context);
    const opal__framework *framework = ((opal__component *)handle)->framework;
    for (const opal__component *each = framework->components; each; each = each->next) {
        if (each->stage == OPAL__ACTIVE) {
            all &= each->manifest.head.flags;
            any |= each->manifest.head.flags & OPAL_HIDDEN_THREADS;
        }
    }
    opal__context_unlock(handle->base.context);
    return all | any;
}
