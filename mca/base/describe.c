/* Snapshots of a context, for opal_context_describe(). */
#include "mca/base/base.h"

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

static opal_param_info describe_param(const opal_context *context, opal__arena *arena,
                                      const opal__param *param) {
    char accepts[1024];
    opal__domain_describe(&param->domain, accepts, sizeof accepts);
    opal__resolved resolved = opal__param_resolve(context, arena, param);
    opal_param_info info = {
        .name = opal__arena_copy(arena, param->name),
        .type = opal__arena_copy(arena, param->type),
        .help = opal__arena_copy(arena, param->help),
        .accepts = opal__arena_copy(arena, accepts),
        .choices = opal__arena_copy(arena, param->domain.choices),
        .synonyms = opal__arena_copy(arena, param->synonyms),
        .deprecated = opal__arena_copy(arena, param->deprecated),
        .value = opal__arena_copy(arena, resolved.text),
        .source = opal__arena_copy(arena, resolved.setting ? resolved.setting->source : "default"),
        .error = resolved.error,
        .level = param->level,
        .read_only = param->read_only,
        .environment_only = param->environment_only};

    opal__setting **settings = opal__settings_of(context, arena, param);
    const opal_setting_info **tail = &info.settings;
    for (; *settings && (*settings)->tier != OPAL__DEFAULTS; settings++) {
        opal_setting_info setting = {.name = opal__arena_copy(arena, (*settings)->written),
                                     .text = opal__arena_copy(arena, (*settings)->text),
                                     .source = opal__arena_copy(arena, (*settings)->source)};
        if (!param->environment_only || !(*settings)->file)
            APPEND(arena, tail, setting);
    }
    if (resolved.setting != *settings)
        resolved = opal__param_read(context, arena, param, *settings);
    info.default_value = opal__arena_copy(arena, resolved.text);
    return info;
}

static const opal_param_info *describe_params(opal__arena *arena, const opal__component *owner) {
    const opal_param_info *first = NULL, **tail = &first;
    for (const opal__param *param = owner->manifest.params; param; param = param->next) {
        opal_param_info info = describe_param(owner->self.context, arena, param);
        APPEND(arena, tail, info);
    }
    return first;
}

static opal_component_info describe_component(opal__arena *arena, opal__component *component) {
    opal__component_read(component);
    const opal__manifest *manifest = &component->manifest;
    return (opal_component_info){
        .name = opal__arena_copy(arena, component->self.name),
        .summary = opal__arena_copy(arena, manifest->summary ? manifest->summary : ""),
        .version = opal__arena_copy(arena, manifest->version ? manifest->version : ""),
        .file = opal__arena_copy(arena, component->file),
        .shadowed_by = opal__arena_copy(arena, component->shadowed_by),
        .problem = opal__arena_copy(arena, component->problem),
        .reason = opal__arena_copy(arena, component->reason ? component->reason : ""),
        .params = component->shadowed_by ? NULL : describe_params(arena, component),
        .base_abi = manifest->head.base_abi,
        .framework_abi = manifest->head.framework_abi,
        .flags = manifest->head.flags,
        .verdict = component->verdict};
}

static opal_framework_info describe_framework(opal__arena *arena,
                                              const opal__framework *framework) {
    const opal__manifest *manifest = &framework->base.manifest;
    opal_framework_info info = {.name = opal__arena_copy(arena, framework->name),
                                .summary = opal__arena_copy(arena, manifest->summary),
                                .params = describe_params(arena, &framework->base),
                                .abi = manifest->head.framework_abi,
                                .policy = manifest->head.priority == OPAL_ALL_THAT_WORK
                                              ? OPAL_ALL_THAT_WORK
                                              : OPAL_BEST_ONE,
                                .declared = manifest->bytes != NULL};
    const opal_component_info **tail = &info.components;
    for (opal__component *each = framework->components; each; each = each->next) {
        opal_component_info component = describe_component(arena, each);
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
    const opal_framework_info **frameworks = &made->description.frameworks;
    for (const opal__framework *each = context->frameworks; each; each = each->next) {
        if (only && each != only)
            continue;
        opal_framework_info framework = describe_framework(arena, each);
        APPEND(arena, frameworks, framework);
    }
    const opal_file_info **files = &made->description.files;
    for (const opal_file_info *each = context->files; each; each = each->next) {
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
