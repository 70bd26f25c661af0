/* Snapshots of a context, for opal_context_describe(). */
#include "mca/base/counters.h"
#include "mca/base/entry.h"
#include "mca/base/param.h"
#include "mca/base/plugins.h"
#include "mca/base/policy.h"
#include "mca/base/settings.h"
#include "mca/base/spelling.h"
#include "mca/base/turn.h"

#include <stdlib.h>

typedef struct snapshot {
    opal_description description;
    opal__arena arena; /* holds all that the description points to */
} snapshot;

/* Appends a copy of `value` to a list, whose `tail` points to the last `next`. */
#define APPEND(arena, tail, value)                                                         \
    do {                                                                                   \
        if ((*(tail) = (void *)opal__arena_slice(arena, (char *)&(value), sizeof(value)))) \
            (tail) = (void *)&(*(tail))->next;                                             \
    } while (0)

static const char *shown(opal__arena *arena, const opal__param *param, const char *text) {
    return opal__arena_copy(arena, opal__param_shown(param, text));
}

/* Fills in a parameter's settings and its default. A default that the host supplies is reported as
 * the default, not as a setting. */
static void describe_settings(opal__arena *arena, const opal__param *param, opal_param_info *info) {
    const opal_context *context = param->owner->self.context;
    const opal__setting *initial = NULL;
    const opal_setting_info **tail = &info->settings;
    for (opal__setting **each = opal__settings_of(context, arena, param); *each; each++) {
        opal_setting_info setting = {.name = opal__arena_copy(arena, (*each)->written),
                                     .text = shown(arena, param, (*each)->text),
                                     .source = opal__arena_copy(arena, (*each)->source)};
        if ((*each)->tier == OPAL__DEFAULTS)
            initial = initial ? initial : *each;
        else if (!param->environment_only || !(*each)->file)
            APPEND(arena, tail, setting);
    }
    info->default_text = shown(arena, param, initial ? initial->text : param->initial);
    info->default_value =
        shown(arena, param, opal__param_read(context, arena, param, initial).as.text);
}

static opal_param_info describe_param(opal__arena *arena, const opal__param *param) {
    char accepts[1024];
    opal__domain_describe(&param->domain, accepts, sizeof accepts);
    opal__held latest = opal__param_resolve(param->owner->self.context, arena, param).as;
    opal__held now = param->owner->holds ? param->held : latest;
    opal_param_info info = {
        .name = opal__arena_copy(arena, param->name),
        .type = opal__arena_copy(arena, param->type),
        .help = opal__arena_copy(arena, param->help),
        .accepts = opal__arena_copy(arena, accepts),
        .choices = opal__arena_copy(arena, param->domain.choices),
        .synonyms = opal__arena_copy(arena, param->synonyms),
        .deprecated = opal__arena_copy(arena, param->deprecated),
        .value = shown(arena, param, now.text),
        .source = opal__arena_copy(arena, now.source),
        .error = opal__arena_copy(arena, now.error),
        .level = param->level,
        .read_only = param->read_only,
        .environment_only = param->environment_only,
        .live = param->live,
        .secret = param->secret,
        .required = param->required,
        .pending = strcmp(now.text, latest.text) != 0 ? shown(arena, param, latest.text) : NULL};
    describe_settings(arena, param, &info);
    return info;
}

static const opal_param_info *describe_params(opal__arena *arena, const opal__component *owner,
                                              const char *no_effect) {
    const opal_param_info *first = NULL, **tail = &first;
    for (const opal__param *param = owner->manifest.params; param; param = param->next) {
        opal_param_info info = describe_param(arena, param);
        info.no_effect = no_effect;
        APPEND(arena, tail, info);
    }
    return first;
}

typedef struct counter_list {
    opal__arena *arena;
    const opal_counter_info **tail;
} counter_list;

static void append_counter(void *arg, const opal_counter_info *counter) {
    counter_list *list = arg;
    opal_counter_info info = {.name = opal__arena_copy(list->arena, counter->name),
                              .kind = opal__arena_copy(list->arena, counter->kind),
                              .help = opal__arena_copy(list->arena, counter->help),
                              .value = counter->value};
    APPEND(list->arena, list->tail, info);
}

static const opal_counter_info *describe_counters(opal__arena *arena,
                                                  const opal__component *owner) {
    const opal_counter_info *first = NULL;
    opal__counters_visit(owner, append_counter, &(counter_list){arena, &first});
    return first;
}

/* Returns why a component's settings have no effect, or NULL if the component or one of its
 * instances can be used. */
static const char *why_unused(opal__arena *arena, const opal__component *component,
                              opal__wish wish) {
    const char *exclusion = component->holds ? NULL : opal__exclusion(component, wish);
    if (!exclusion && !component->problem)
        return NULL;
    for (const opal__component *each = component->framework->components;
         each && !component->parent && !component->problem; each = each->next)
        if (each->parent == component && !opal__exclusion(each, wish))
            return NULL;
    return opal__arena_printf(arena, "%s/%s %s: %s", component->framework->name,
                              component->self.name, exclusion ? "is excluded" : "cannot be used",
                              exclusion ? exclusion : component->problem);
}

static opal_component_info describe_component(opal__arena *arena, opal__component *component,
                                              opal__wish wish) {
    opal__component_read(component);
    const opal__manifest *manifest = &component->manifest;
    bool in_use = !component->shadowed_by;
    return (opal_component_info){
        .name = opal__arena_copy(arena, component->self.name),
        .summary = opal__arena_copy(arena, manifest->summary ? manifest->summary : ""),
        .version = opal__arena_copy(arena, manifest->version ? manifest->version : ""),
        .file = opal__arena_copy(arena, component->file),
        .shadowed_by = opal__arena_copy(arena, component->shadowed_by),
        .problem = opal__arena_copy(arena, component->problem),
        .reason = opal__arena_copy(arena, component->reason ? component->reason : ""),
        .params =
            in_use ? describe_params(arena, component, why_unused(arena, component, wish)) : NULL,
        .base_abi = manifest->head.base_abi,
        .framework_abi = manifest->head.framework_abi,
        .flags = manifest->head.flags,
        .verdict = component->verdict,
        .instance_of =
            opal__arena_copy(arena, component->parent ? component->parent->self.name : NULL),
        .counters = in_use ? describe_counters(arena, component) : NULL};
}

static opal_framework_info describe_framework(opal__arena *arena,
                                              const opal__framework *framework) {
    const opal__manifest *manifest = &framework->base.manifest;
    opal_framework_info info = {.name = opal__arena_copy(arena, framework->name),
                                .summary = opal__arena_copy(arena, manifest->summary),
                                .params = describe_params(arena, &framework->base, NULL),
                                .abi = manifest->head.framework_abi,
                                .policy = opal__policy_of(framework),
                                .declared = manifest->bytes != NULL,
                                .counters = describe_counters(arena, &framework->base)};
    opal__wish wish = opal__wish_of(framework);
    const opal_component_info **tail = &info.components;
    for (opal__component *each = framework->components; each; each = each->next) {
        opal_component_info component = describe_component(arena, each, wish);
        APPEND(arena, tail, component);
    }
    return info;
}

static opal_status describe(const opal_context *context, const char *name, snapshot *made) {
    const opal__framework *only = name ? opal__framework_find(context, opal__span_of(name)) : NULL;
    if (name && !only) {
        opal__framework_missing(context, name);
        return OPAL_ERR_NOT_FOUND;
    }
    opal__arena *arena = &made->arena;
    made->description.host = opal__arena_copy(arena, context->host);
    made->description.env_prefix = opal__arena_copy(arena, context->options.env_prefix);
    const char *searched = context->reading.searched;
    made->description.plugin_path = opal__arena_copy(arena, searched ? searched : "");
    const opal_framework_info **frameworks = &made->description.frameworks;
    for (const opal__framework *each = context->frameworks; each; each = each->next) {
        if (only && each != only)
            continue;
        opal_framework_info framework = describe_framework(arena, each);
        APPEND(arena, frameworks, framework);
    }
    const opal_file_info **files = &made->description.files;
    for (const opal_file_info *each = context->reading.files; each; each = each->next) {
        opal_file_info file = {.path = opal__arena_copy(arena, each->path),
                               .role = opal__arena_copy(arena, each->role),
                               .problem = opal__arena_copy(arena, each->problem),
                               .settings = each->settings};
        APPEND(arena, files, file);
    }
    return arena->exhausted ? OPAL_FAIL_MEMORY() : OPAL_OK;
}

opal_status opal_context_describe(opal_context *context, const char *framework,
                                  opal_description **description) {
    if (!context || !description)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_describe was given NULL");
    *description = NULL;
    snapshot *made = calloc(1, sizeof *made);
    if (!made)
        return OPAL_FAIL_MEMORY();
    opal_status status = opal__context_enter(context);
    status = opal__context_leave(context, status ? status : describe(context, framework, made));
    if (status)
        opal_description_destroy(&made->description);
    else
        *description = &made->description;
    return status;
}

void opal_description_destroy(opal_description *description) {
    if (!description)
        return;
    snapshot *made = OPAL_CONTAINER(description, snapshot, description);
    opal__arena_free(&made->arena);
    free(made);
}
