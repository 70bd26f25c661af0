/* The list of components, --explain and --show-failed. */
#include "opal/util/list.h"
#include "opal/util/text.h"
#include "tools/info/walk.h"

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

const opal_param_info *info_row_of(const opal_framework_info *framework,
                                   const opal_component_info *component, const char *row) {
    char name[256] = "";
    opal__append(name, sizeof name, "%s", framework->name);
    if (*row)
        opal__append(name, sizeof name, "_%s_%s", component ? component->name : "base", row);
    const opal_param_info *param = component ? component->params : framework->params;
    while (param && strcmp(param->name, name) != 0)
        param = param->next;
    return param;
}

/* The base layer's parameters, and a host's own, appear as frameworks with no selection list. */
static bool takes_components(const opal_framework_info *framework) {
    return info_row_of(framework, NULL, "") != NULL;
}

static const char *policy_of(const opal_framework_info *framework) {
    static const char *const names[] = {[OPAL_BEST_ONE] = "best one",
                                        [OPAL_ALL_THAT_WORK] = "all that work",
                                        [OPAL_BEST_THAT_WORKS] = "best that works",
                                        [OPAL_BEST_OR_NONE] = "best or none"};
    return (size_t)framework->policy < OPAL_COUNT(names) ? names[framework->policy] : "unknown";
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
                 {OPAL_ON_REQUEST, "on-request"},
                 {OPAL_SAFE_TO_LOAD, "safe-to-load"}};
    *text = '\0';
    for (size_t i = 0; i < OPAL_COUNT(names); i++)
        if (flags & names[i].flag)
            opal__append(text, size, "%s%s", *text ? "," : "", names[i].name);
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
    info_text(out, "instance_of", component->instance_of);
    if (component->problem) {
        info_text(out, "failed", component->problem);
        list_columns(out, component->name, "unusable", component->problem);
    } else {
        char flags[128], instance[128] = "";
        if (component->instance_of)
            opal__append(instance, sizeof instance, "An instance of %s", component->instance_of);
        name_flags(component->flags, flags, sizeof flags);
        put_abi(run, "mca", component->base_abi);
        put_abi(run, "api", component->framework_abi);
        put_version(run, "component", component->version);
        info_text(out, "summary", component->summary);
        info_text(out, "flags", flags);
        list_columns(out, component->name, component->version,
                     *instance ? instance : component->summary);
    }
    info_value(out, "file", component->file);
    info_bool(out, "built_in", !component->file);
    list_shadowed(out, framework, component);
    info_close_component(out);
}

static void list_host(info_writer *out, const opal_description *description) {
    if (!description->host)
        return;
    info_open(out, "host");
    info_text(out, "name", description->host);
    info_text(out, "env_prefix", description->env_prefix);
    info_close(out);
    info_heading(out, "Host");
    info_row(out, 2, "name", "%s", description->host);
    info_row(out, 2, "env prefix", "%s", info_visible(description->env_prefix));
}

opal_status info_components(const info_run *run) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &description);
    if (status != OPAL_OK)
        return status;
    list_host(run->out, description);
    info_open(run->out, "plugins");
    info_value(run->out, "path", description->plugin_path);
    info_close(run->out);
    info_heading(run->out, "Plugins");
    info_row(run->out, 2, "path", "%s", info_visible(description->plugin_path));
    INFO_EACH (opal_framework_info, framework, description->frameworks) {
        if (!takes_components(framework))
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
        if (framework->declared && framework->components)
            info_line(run->out, 2, "Policy: %s", policy_of(framework));
    }
    opal_description_destroy(description);
    return OPAL_OK;
}

/* `stopped` is why the search ended before a component was found, or NULL. */
static void list_verdicts(info_writer *out, const opal_framework_info *framework,
                          const char *stopped) {
    head_framework(out, framework);
    INFO_EACH (opal_component_info, component, framework->components) {
        if (component->shadowed_by)
            continue;
        const char *verdict = opal_verdict_name(component->verdict);
        const opal_param_info *priority = info_row_of(framework, component, "priority");
        info_open_component(out, framework->name, component->name);
        info_text(out, "instance_of", component->instance_of);
        info_text(out, "verdict", verdict);
        info_text(out, "reason", component->reason);
        info_text(out, "priority", priority ? priority->value : NULL);
        list_columns(out, component->name, verdict, component->reason);
        list_shadowed(out, framework, component);
        info_close_component(out);
    }
    if (!framework->declared)
        return;
    info_open_component(out, framework->name, "base");
    info_text(out, "policy", policy_of(framework));
    info_text(out, "stopped", stopped);
    info_close_component(out);
    if (stopped)
        info_line(out, 2, "The search was stopped, under the policy \"%s\": %s",
                  policy_of(framework), stopped);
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

/*
 * The verdicts are listed even if no component is usable, or a bad setting keeps the framework from
 * opening.
 */
static opal_status explain(const info_run *run, const char *name, bool by_name) {
    opal_framework *framework = NULL;
    opal_status chosen = opal_framework_open(run->context, name, &framework);
    bool foreign = chosen == OPAL_ERR_UNSUPPORTED && !by_name;
    bool stopped = false;
    if (chosen == OPAL_OK) {
        chosen = choose(run, framework, name, by_name);
        stopped = chosen == OPAL_ERR_SETTING || chosen == OPAL_ERR_DAMAGED;
    } else if (foreign || (chosen == OPAL_ERR_SETTING && run->findings->errors)) {
        chosen = OPAL_OK; /* info_validate() has reported each bad setting */
    }
    char cause[OPAL_LINE_MAX];
    snprintf(cause, sizeof cause, "%s", opal_last_error());

    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, name, &description);
    if (status != OPAL_OK)
        return status;
    INFO_EACH (opal_framework_info, described, description->frameworks) {
        if (takes_components(described))
            list_verdicts(run->out, described, stopped ? cause : NULL);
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
        /* A host need not use libopal's own frameworks. */
        if (takes_components(each) && (each->components || !description->host))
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
    info_heading(run->out, "Plugins that fail to load");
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
