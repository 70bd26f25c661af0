/* opal_context_check(): validates the settings of all frameworks as opening them would. Depending
 * on the flags, it also checks plugins, parameter files and environment variables. */
#include "mca/base/check.h"

#include "mca/base/config.h"
#include "mca/base/entry.h"
#include "mca/base/loader.h"
#include "mca/base/log.h"
#include "mca/base/manifest.h"
#include "mca/base/param.h"
#include "mca/base/paths.h"
#include "mca/base/plugins.h"
#include "mca/base/policy.h"
#include "mca/base/settings.h"
#include "mca/base/spelling.h"
#include "mca/base/turn.h"
#include "opal/util/os.h"

enum {
    ALL_FLAGS = OPAL_CHECK_STRICT | OPAL_CHECK_LOAD | OPAL_CHECK_VALIDATE | OPAL_CHECK_REQUIRED
};

/* ---- Components ---- */

/* Loads a component unless it is running, and returns whether its callbacks are available. If it is
 * not running, the caller must unload it. */
static bool ensure_loaded(opal__component *component) {
    opal_status status = component->holds ? OPAL_OK : OPAL_AGAIN;
    component->stale = true;
    while (status == OPAL_AGAIN && (!component->file || opal__component_read(component)))
        status = opal__component_load(component);
    return status == OPAL_OK;
}

static void check_plugin(opal__component *component, unsigned flags) {
    if (component->shadowed_by) {
        if (flags & OPAL_CHECK_STRICT && !component->warned && component->file)
            opal__context_log(component->self.context, OPAL_LOG_WARNING,
                              "%s is never used: it is shadowed (%s)", component->file,
                              component->shadowed_by);
        component->warned |= flags & OPAL_CHECK_STRICT;
        return;
    }
    if (opal__component_read(component) && flags & OPAL_CHECK_LOAD && component->file &&
        !component->holds && ensure_loaded(component))
        opal__component_unload(component);
    if (component->problem && !component->parent)
        opal__component_report(component, flags & OPAL_CHECK_STRICT);
}

static bool has_setting(opal__validation *pass, const opal__component *component) {
    for (const opal__param *param = component->manifest.params; param; param = param->next) {
        const opal__setting *first = *opal__settings_of(pass->context, &pass->scratch, param);
        if (first && first->tier != OPAL__DEFAULTS)
            return true;
    }
    return false;
}

/* Whether the first selection would try this component before any other, and would fail if the
 * component rejected its settings. */
static bool is_tried_first(const opal__component *component, opal__wish wish) {
    opal_policy policy = opal__policy_of(component->framework);
    if (policy != OPAL_BEST_ONE && policy != OPAL_BEST_OR_NONE)
        return false;
    int priority = opal__configured_priority(component);
    bool earlier = true; /* ties are broken by name, and the list is sorted by name */
    for (const opal__component *each = component->framework->components; each; each = each->next) {
        earlier &= each != component;
        if (each->problem || !opal__competes(each, wish) || opal__exclusion(each, wish))
            continue;
        int other = opal__configured_priority(each);
        if (opal__is_hinted(each, wish) || other > priority || (other == priority && earlier))
            return false;
    }
    return true;
}

static void check_required(opal__validation *pass, const opal__component *component,
                           opal__wish wish) {
    for (const opal__param *param = component->manifest.params; param; param = param->next)
        if (param->required && opal__param_latest(param).missing &&
            (component == &component->framework->base || component->parent ||
             opal__is_named(component, wish) || has_setting(pass, component) ||
             is_tried_first(component, wish)))
            opal__validation_fail(pass, NULL, opal__param_demand(param));
}

static void run_validate(opal__validation *pass, opal__component *component) {
    if ((!component->file && !component->declaration) || !ensure_loaded(component))
        return;
    const opal__held *values = opal__config_values(component, &pass->scratch);
    const void *config = values && !opal__config_fault(component, values)
                             ? opal__config_struct(component, values)
                             : NULL;
    opal_status status = config ? opal__component_validate(component, config) : OPAL_OK;
    if (status)
        opal_last_error_set("%s/%s%s: %s", component->framework->name, component->self.name,
                            status == OPAL_DECLINED ? "" : " refuses its settings",
                            opal_last_error());
    if (status == OPAL_DECLINED)
        opal__context_log(pass->context, OPAL_LOG_WARNING, "%s", opal_last_error());
    else if (status)
        opal__validation_fail(pass, NULL, opal_last_error());
    if (!component->holds)
        opal__component_unload(component);
}

/* Whether a component is used only through its instances. Its own settings may then be incomplete,
 * because they hold only what the instances share. */
static bool runs_only_as_instances(const opal__component *component, opal__wish wish) {
    const opal__component *each = component->framework->components;
    while (each && each->parent != component)
        each = each->next;
    return each && !component->holds && !opal__is_named(component, wish);
}

void opal__check_component(opal__validation *pass, opal__component *component, unsigned flags) {
    opal__wish wish = opal__wish_of(component->framework);
    if (component->shadowed_by || component->problem || !component->manifest.bytes ||
        (component != &component->framework->base && opal__exclusion(component, wish)) ||
        (!component->parent && runs_only_as_instances(component, wish)))
        return;
    if (flags & OPAL_CHECK_REQUIRED)
        check_required(pass, component, wish);
    if (flags & OPAL_CHECK_VALIDATE ||
        (flags & OPAL_CHECK_STRICT && component->manifest.head.flags & OPAL_SAFE_TO_LOAD &&
         has_setting(pass, component)))
        run_validate(pass, component);
    opal__component_report(component, flags & OPAL_CHECK_STRICT);
}

static void check_framework(opal__validation *pass, opal__framework *framework, unsigned flags) {
    for (opal__component *each = framework->components; each; each = each->next)
        check_plugin(each, flags);
    if (!pass->context->arena.exhausted)
        opal__validate_values(pass, framework);
    OPAL_EACH_PART (part, framework)
        if (flags && !pass->context->arena.exhausted)
            opal__check_component(pass, part, flags);
}

/* ---- Stray libraries, variables and directories ---- */

/* Warns of a plugin that is ignored because of its file name. A library that is not a plugin gets
 * no warning, and neither does a second name of an installed plugin. */
static void check_stray(opal__validation *pass, const char *file) {
    opal__span section;
    opal__manifest found;
    if (opal__manifest_section(&pass->scratch, file, &section) ||
        opal__manifest_next(&pass->scratch, &section, &found) || found.host.name ||
        strcmp(found.name, "base") == 0)
        return;
    opal__framework *known = opal__framework_find(pass->context, opal__span_of(found.framework));
    if (!known || !opal__component_find(known, opal__span_of(found.name)))
        opal__context_log(pass->context, OPAL_LOG_WARNING,
                          "%s is never used: its name must be mca_%s_%s" OPAL_OS_PLUGIN_SUFFIX,
                          file, found.framework, found.name);
}

static void check_variables(opal_context *context) {
    for (char **each = opal__os_environment(); *each; each++) {
        opal__span name = {*each, strcspn(*each, "=")};
        const opal__param *meant = opal__misspelt_variable(context, name);
        if (meant)
            opal__context_log(context, OPAL_LOG_WARNING,
                              "the variable %.*s has no effect; did you mean %s%s?",
                              OPAL_SPAN(name), context->options.env_prefix, meant->name);
    }
}

/* Site files are read from NAME.conf.d. Some programs use NAME.d, so warn if that exists. */
static void check_site_folder(opal__validation *pass) {
    const char *file = pass->context->options.system_file, *dot = strrchr(file, '.');
    const char *stem = dot && strcmp(dot, ".conf") == 0
                           ? opal__path_expand(pass->context, &pass->scratch,
                                               (opal__span){file, (size_t)(dot - file)})
                           : NULL;
    const char *other = stem ? opal__arena_printf(&pass->scratch, "%s.d", stem) : NULL;
    if (other && opal__os_file_stamp(other))
        opal__context_log(pass->context, OPAL_LOG_WARNING,
                          "%s is never read: site files go into %s.conf.d", other, stem);
}

static void check_surroundings(opal__validation *pass, unsigned flags) {
    opal__reading *reading = &pass->context->reading;
    for (; flags & (OPAL_CHECK_STRICT | OPAL_CHECK_LOAD) && reading->strays;
         reading->strays = reading->strays->next)
        check_stray(pass, reading->strays->text);
    if (!(flags & OPAL_CHECK_STRICT) || reading->remarked)
        return;
    reading->remarked = true;
    for (const opal__note *note = reading->remarks; note; note = note->next)
        opal__context_log(pass->context, OPAL_LOG_WARNING, "%s", note->text);
    check_variables(pass->context);
    check_site_folder(pass);
}

opal_status opal_context_check(opal_context *context, unsigned flags) {
    if (!context || flags & ~(unsigned)ALL_FLAGS)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_check was given NULL or an unknown flag");
    opal_status status = opal__context_enter(context);
    if (status)
        return opal__context_leave(context, status);

    context->checked = true;
    opal__validation pass = {.context = context, .checking = true};
    bool loads = flags & ~(unsigned)OPAL_CHECK_REQUIRED;
    for (opal__framework *each = context->frameworks; each && !status; each = each->next) {
        if (loads && (status = opal__turn_take(each)))
            break;
        check_framework(&pass, each, flags);
        if (loads)
            opal__turn_give(each);
    }
    if (!status && !context->arena.exhausted) {
        opal__validate_names(&pass, NULL);
        check_surroundings(&pass, flags);
    }
    opal_status found = opal__validation_end(&pass);
    return opal__context_leave(context, found ? found : status);
}
