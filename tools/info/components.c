/* The list of components, --explain and --show-failed. */
#include "opal/util/list.h"
#include "opal/util/text.h"
#include "tools/info/listings.h"

#include <opal/component.h>

#include <stdio.h>

void info_open_component(info_writer *out, const char *framework, const char *component) {
    info_open(out, "mca");
    info_open(out, framework);
    info_open(out, component);
}

void info_close_component(info_writer *out) {
    for (int i = 0; i < 3; i++)
        info_close(out);
}

/* The base layer's parameters are described as a framework's, though it has no components. */
static bool is_base_layer(const opal_framework_info *framework) {
    return strcmp(framework->name, "mca") == 0;
}

static const char *policy_of(const opal_framework_info *framework) {
    return framework->policy == OPAL_BEST_ONE ? "best one" : "all that work";
}

static void head_framework(info_writer *out, const opal_framework_info *framework) {
    if (framework->declared)
        info_heading(out, "%s: %s", framework->name, framework->summary);
    else
        info_heading(out, "%s: a framework of another program", framework->name);
    if (!framework->components)
        info_line(out, 2, "No component is installed.");
}

/* A component's line has three columns, of which the last wraps. */
static void list_columns(info_writer *out, const char *name, const char *state, const char *text) {
    char first[512];
    snprintf(first, sizeof first, "  %-10s %-10s ", name, state);
    info_hanging(out, first, "                        ", "%s", text);
}

/* In ompi_info's lines the key `version` repeats, which a JSON object cannot hold. */
static void put_version(const info_run *run, const char *part, const char *version) {
    if (run->style == INFO_JSON) {
        info_open(run->out, "version");
        info_text(run->out, part, version);
        info_close(run->out);
    } else {
        char text[256];
        snprintf(text, sizeof text, "%s:%s", part, version);
        info_value(run->out, "version", text);
    }
}

static void put_abi(const info_run *run, const char *part, uint32_t abi) {
    char text[24];
    snprintf(text, sizeof text, "%u.%u.0", OPAL_ABI_MAJOR(abi), OPAL_ABI_MINOR(abi));
    put_version(run, part, text);
}

static void name_flags(unsigned flags, char *text, size_t size) {
    static const struct {
        unsigned flag;
        const char *name;
    } names[] = {{OPAL_THREAD_SAFE, "thread-safe"},
                 {OPAL_HIDDEN_THREADS, "hidden-threads"},
                 {OPAL_CHECKPOINT_READY, "checkpoint-ready"},
                 {OPAL_ON_REQUEST, "on-request"}};
    *text = '\0';
    for (size_t i = 0; i < OPAL_COUNT(names); i++)
        if (flags & names[i].flag)
            opal__append(text, size, "%s%s", *text ? "," : "", names[i].name);
}

/* The configured priority, or NULL for a file that could not be read. */
static const char *priority_of(const opal_framework_info *framework,
                               const opal_component_info *component) {
    INFO_EACH (opal_param_info, param, component->params) {
        opal__span name = opal__span_of(param->name);
        if (opal__span_skip(&name, framework->name) && opal__span_skip(&name, "_") &&
            opal__span_skip(&name, component->name) && strcmp(name.at, "_priority") == 0)
            return param->value;
    }
    return NULL;
}

static void list_shadowed(info_writer *out, const opal_framework_info *framework,
                          const opal_component_info *used) {
    info_open_list(out, "shadows");
    INFO_EACH (opal_component_info, copy, framework->components) {
        if (!copy->shadowed_by || strcmp(copy->name, used->name) != 0)
            continue;
        info_value(out, NULL, copy->file);
        list_columns(out, copy->name, "shadowed", copy->file);
    }
    info_close(out);
}

static void list_component(const info_run *run, const opal_framework_info *framework,
                           const opal_component_info *component) {
    info_writer *out = run->out;
    info_open_component(out, framework->name, component->name);
    if (component->problem) {
        info_text(out, "failed", component->problem);
        list_columns(out, component->name, "unusable", component->problem);
    } else {
        char flags[128];
        name_flags(component->flags, flags, sizeof flags);
        put_abi(run, "mca", component->base_abi);
        put_abi(run, "api", component->framework_abi);
        put_version(run, "component", component->version);
        info_text(out, "summary", component->summary);
        info_text(out, "flags", flags);
        list_columns(out, component->name, component->version, component->summary);
    }
    info_value(out, "file", component->file);
    info_bool(out, "built_in", !component->file);
    list_shadowed(out, framework, component);
    info_close_component(out);
}

opal_status info_components(const info_run *run) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &description);
    if (status != OPAL_OK)
        return status;
    INFO_EACH (opal_framework_info, framework, description->frameworks) {
        if (is_base_layer(framework))
            continue;
        head_framework(run->out, framework);
        if (framework->declared) {
            info_open_component(run->out, framework->name, "base");
            info_text(run->out, "summary", framework->summary);
            info_text(run->out, "policy", policy_of(framework));
            info_close_component(run->out);
        }
        INFO_EACH (opal_component_info, component, framework->components) {
            if (!component->shadowed_by)
                list_component(run, framework, component);
        }
    }
    opal_description_destroy(description);
    return OPAL_OK;
}

static void list_verdicts(info_writer *out, const opal_framework_info *framework) {
    head_framework(out, framework);
    INFO_EACH (opal_component_info, component, framework->components) {
        if (component->shadowed_by)
            continue;
        const char *verdict = opal_verdict_name(component->verdict);
        info_open_component(out, framework->name, component->name);
        info_text(out, "verdict", verdict);
        info_text(out, "reason", component->reason);
        info_text(out, "priority", priority_of(framework, component));
        list_columns(out, component->name, verdict, component->reason);
        list_shadowed(out, framework, component);
        info_close_component(out);
    }
}

/* Chooses as a program would. */
static opal_status choose(const info_run *run, opal_framework *framework, const char *name,
                          bool by_name) {
    if (opal__span_is(opal__span_of(name), opal__span_of("device"))) {
        /* Only discovery runs the drivers, and so finds which components decline. */
        opal_inventory *inventory = NULL;
        opal_status status = opal_inventory_discover(run->context, NULL, &inventory);
        opal_inventory_destroy(inventory);
        if (status != OPAL_ERR_NOT_FOUND || by_name)
            return status;
        /* Jobs need no device component, and many builds have none that works. */
        info_findings_log(run->findings, OPAL_LOG_WARNING, opal_last_error());
        return OPAL_OK;
    }
    opal_module *module = NULL;
    return opal_framework_select(framework, NULL, &module);
}

/* The verdicts are listed even when none survives, or a setting keeps
 * the framework shut. */
static opal_status explain(const info_run *run, const char *name, bool by_name) {
    opal_framework *framework = NULL;
    opal_status chosen = opal_framework_open(run->context, name, &framework);
    bool foreign = chosen == OPAL_ERR_UNSUPPORTED && !by_name;
    if (chosen == OPAL_OK)
        chosen = choose(run, framework, name, by_name);
    else if (foreign || (chosen == OPAL_ERR_SETTING && run->findings->errors))
        chosen = OPAL_OK; /* the check has told of each bad setting */
    char cause[OPAL_LINE_MAX];
    snprintf(cause, sizeof cause, "%s", opal_last_error());

    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, name, &description);
    if (status != OPAL_OK)
        return status;
    INFO_EACH (opal_framework_info, described, description->frameworks) {
        if (!is_base_layer(described))
            list_verdicts(run->out, described);
    }
    if (foreign)
        info_line(run->out, 2, "Only the program that declares it can choose a component.");
    opal_description_destroy(description);
    return chosen == OPAL_OK ? OPAL_OK : OPAL_FAIL(chosen, "%s", cause);
}

opal_status info_explain(const info_run *run, const char *framework) {
    if (framework)
        return explain(run, framework, true);
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &description);
    if (status != OPAL_OK)
        return status;
    INFO_EACH (opal_framework_info, each, description->frameworks) {
        if (!is_base_layer(each))
            info_findings_add(run->findings, explain(run, each->name, false));
    }
    opal_description_destroy(description);
    return OPAL_OK;
}

opal_status info_failed(const info_run *run) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &description);
    if (status != OPAL_OK)
        return status;
    bool any = false;
    info_heading(run->out, "Plugins that cannot be used");
    INFO_EACH (opal_framework_info, framework, description->frameworks) {
        INFO_EACH (opal_component_info, component, framework->components) {
            if (!component->problem || component->shadowed_by)
                continue;
            any = true;
            info_open_component(run->out, framework->name, component->name);
            info_text(run->out, "failed", component->problem);
            info_value(run->out, "file", component->file);
            info_close_component(run->out);
            info_line(run->out, 2, "%s/%s", framework->name, component->name);
            info_line(run->out, 6, "%s", component->problem);
        }
    }
    if (!any)
        info_line(run->out, 2, "None.");
    opal_description_destroy(description);
    return OPAL_OK;
}
