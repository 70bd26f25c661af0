#include "mca/base/registry.h"

#include "mca/base/intern.h"
#include "mca/base/settings.h"

/* ---- Parameters by name ---- */

/* Maps `key` to `param`. If `key` is already another parameter's own name, neither a synonym nor an
 * instance's parameter replaces that entry. */
static void index_name(opal_context *context, opal__param *param, const char *key) {
    void **place = key ? opal__table_place(&context->params, key) : NULL;
    const opal__param *holder = place ? *place : NULL;
    bool displaces = key == param->name && !param->owner->parent;
    if (place && (displaces || !holder || strcmp(holder->name, key) != 0))
        *place = param;
    context->arena.exhausted |= !place;
}

static void unindex_name(opal_context *context, opal__param *param, const char *key) {
    void **place = key && opal__table_get(&context->params, key) == param
                       ? opal__table_place(&context->params, key)
                       : NULL;
    if (place)
        *place = NULL;
}

static void each_name(const opal__component *component,
                      void (*visit)(opal_context *, opal__param *, const char *key)) {
    opal_context *context = component->self.context;
    opal__arena scratch = {0};
    for (opal__param *param = component->manifest.params; param; param = param->next) {
        visit(context, param, param->name);
        const char *lists[] = {param->synonyms, param->deprecated};
        for (size_t i = 0; i < OPAL_COUNT(lists); i++)
            for (opal__span rest = opal__span_of(lists[i]), name;
                 opal__span_next(&rest, ',', &name);)
                visit(context, param, opal__intern(context, opal__settings_key(&scratch, name)));
    }
    opal__arena_free(&scratch);
}

/* ---- Manifests ---- */

/* Prepends an implicit parameter, such as `priority` or `verbose`, to a manifest's parameters. */
static opal__param *add_row(opal__arena *arena, opal__manifest *manifest, opal__param made) {
    opal__param *param = opal__arena_alloc(arena, sizeof *param);
    if (!param)
        return NULL;
    made.domain = (opal__domain){
        (opal__type)opal__list_index(OPAL_TYPE_NAMES, opal__span_of(made.type)), "", "", "", false};
    made.synonyms = made.synonyms ? made.synonyms : "";
    made.deprecated = made.inherited = "";
    made.next = manifest->params;
    *param = made;
    return manifest->params = param;
}

static void add_framework_rows(opal__arena *arena, opal__manifest *manifest, const char *name) {
    add_row(arena, manifest,
            (opal__param){.name = "verbose",
                          .type = "verbosity",
                          .initial = "error",
                          .level = 8,
                          .live = true,
                          .help = "How much to log; 10, or component, traces the selection"});
    if (manifest->no_components)
        return;
    add_row(arena, manifest,
            (opal__param){.name = "hint",
                          .synonyms = OPAL_JOIN(arena, name, "_base_RUNTIME_QUERY_hint"),
                          .type = "string",
                          .initial = "",
                          .level = 5,
                          .help = "A component to try first, whatever its priority"});
    add_row(arena, manifest,
            (opal__param){.name = "",
                          .type = "selection",
                          .initial = "",
                          .level = 1,
                          .help = "Which components may be used; empty for all"});
}

static void add_component_rows(opal__arena *arena, opal__manifest *manifest, bool is_instance) {
    add_row(arena, manifest,
            (opal__param){.name = "priority",
                          .initial = opal__arena_printf(arena, "%d", (int)manifest->head.priority),
                          .type = "int",
                          .level = 3,
                          .help = "The higher is tried first"});
    if (is_instance)
        add_row(arena, manifest,
                (opal__param){.name = "instance_of",
                              .type = "string",
                              .initial = "",
                              .level = 1,
                              .help = "The component that this instance runs"});
}

static const char *full_name(const opal__component *component, const char *row) {
    const char *framework = component->framework->name;
    opal__arena *arena = &component->self.context->arena;
    return *row ? OPAL_JOIN(arena, framework, "_", component->self.name, "_", row) : framework;
}

static void name_rows(opal__component *component, opal__manifest *manifest) {
    opal__arena *arena = &component->self.context->arena;
    for (opal__param *param = manifest->params; param; param = param->next) {
        if (component->parent && param != manifest->params) {
            param->inherited =
                opal__arena_printf(arena, "%s_%s_%s,%s,%s", manifest->framework, manifest->name,
                                   param->name, param->synonyms, param->deprecated);
            param->synonyms = param->deprecated = "";
        }
        param->name = full_name(component, param->name);
        param->owner = component;
    }
    size_t count = 0;
    for (opal_counter_info *each = manifest->counters; each;
         each = (opal_counter_info *)each->next, count++)
        each->name = full_name(component, each->name);
    if (count)
        component->self.counters = opal__arena_alloc(arena, count * sizeof(opal_counter));
}

void opal__component_adopt(opal__component *component, const opal__manifest *given) {
    opal_context *context = component->self.context;
    opal__framework *framework = component->framework;
    opal__manifest manifest = *given;
    bool is_framework = component == &framework->base && strcmp(framework->name, "mca") != 0;
    if (is_framework)
        add_framework_rows(&context->arena, &manifest, framework->name);
    else if (component != &framework->base)
        add_component_rows(&context->arena, &manifest, component->parent);
    name_rows(component, &manifest);
    if (context->arena.exhausted)
        return;

    each_name(component, unindex_name);
    component->manifest = manifest;
    if (is_framework) {
        framework->list = manifest.no_components ? NULL : manifest.params;
        framework->hint = framework->list ? framework->list->next : NULL;
        framework->verbose = framework->hint ? framework->hint->next : manifest.params;
    }
    if (!component->shadowed_by)
        each_name(component, index_name);
}

void opal__component_forget(opal__component *component) {
    each_name(component, unindex_name);
    component->manifest = (opal__manifest){.bytes = NULL};
    component->self.config = component->self.counters = NULL;
    component->former = NULL;
    component->problem = NULL;
    component->framework->has_new_manifest = true;
    component->tried = component->ran = component->warned = false;
}

void opal__component_reset(opal__component *component) {
    component->stage = OPAL__UNSEEN;
    component->verdict = OPAL_VERDICT_NONE;
    component->fault = OPAL__NO_FAULT;
    component->reason = component->lowered = NULL;
    component->rank = 0;
    component->stale = true;
    component->framework->settled = false;
    /* Allow another attempt to load it: a missing library or permission may have been fixed. */
    if (component->file && (component->manifest.bytes || !component->manifest.head.length))
        component->problem = NULL;
}

/* ---- The lists ---- */

static opal__framework *add_framework(opal_context *context, const char *name,
                                      const opal__manifest *manifest) {
    opal__framework *framework = opal__arena_alloc(&context->arena, sizeof *framework);
    if (!name || !framework)
        return NULL;
    framework->name = name;
    framework->base =
        (opal__component){.self = {.context = context, .name = "base"}, .framework = framework};
    opal__component_adopt(&framework->base, manifest);
    if (context->arena.exhausted)
        return NULL;

    opal__framework **place =
        context->frameworks ? &context->frameworks->next : &context->frameworks;
    while (*place && strcmp((*place)->name, name) < 0)
        place = &(*place)->next;
    framework->next = *place;
    return *place = framework;
}

opal__framework *opal__framework_get(opal_context *context, opal__span wanted) {
    opal__framework *known = opal__framework_find(context, wanted);
    return known ? known
                 : add_framework(context, opal__settings_key(&context->arena, wanted),
                                 &(opal__manifest){.summary = ""});
}

/* Reuses the component's retired record, or allocates one. Names and file names are interned, so
 * comparing their addresses is enough. */
static opal__component *record_for(opal__framework *framework, const char *name, const char *file,
                                   const opal__component *parent) {
    for (opal__component **place = &framework->retired, *old; (old = *place); place = &old->next) {
        if (old->self.name == name && old->file == file && old->parent == parent) {
            *place = old->next;
            return old;
        }
    }
    opal_context *context = framework->base.self.context;
    opal__component *made = opal__arena_alloc(&context->arena, sizeof *made);
    if (made)
        *made = (opal__component){.self = {.context = context, .name = name},
                                  .framework = framework,
                                  .parent = parent,
                                  .file = file,
                                  .declaration = parent && !file ? parent->declaration : NULL};
    return made;
}

opal__component *opal__component_add(opal__framework *framework, const char *name, const char *file,
                                     const opal__component *parent) {
    opal__component **place = &framework->components;
    while (*place && strcmp((*place)->self.name, name) < 0)
        place = &(*place)->next;
    const char *shadowed_by = NULL;
    for (opal__component *twin = *place; twin && strcmp(twin->self.name, name) == 0;
         twin = twin->next) {
        if (!file) {
            each_name(twin, unindex_name);
            twin->shadowed_by = "built in";
            continue;
        }
        if (twin->file && !twin->installed)
            twin->installed = file;
        if (twin->file == file)
            return twin; /* it is running, or the path names its directory twice */
        shadowed_by = shadowed_by ? shadowed_by : twin->file ? twin->file : "built in";
        place = &twin->next;
    }
    opal__component *component = record_for(framework, name, file, parent);
    if (!component)
        return NULL;
    component->installed = file;
    component->shadowed_by = shadowed_by;
    component->next = *place;
    if (!shadowed_by)
        each_name(component, index_name);
    framework->instances += parent != NULL;
    return *place = component;
}

void opal__component_retire(opal__component *component) {
    opal__framework *framework = component->framework;
    opal__component **place = &framework->components;
    while (*place != component)
        place = &(*place)->next;
    *place = component->next;
    opal__component_reset(component);
    each_name(component, unindex_name);
    framework->instances -= component->parent != NULL;
    component->next = framework->retired;
    framework->retired = component;
}

opal_status opal__registry_declare(opal_context *context, const opal__manifest *manifest,
                                   const opal_declaration *declaration) {
    opal__span name = opal__span_of(manifest->framework);
    bool own = strcmp(manifest->name, "base") == 0;
    bool is_new = own && !opal__framework_find(context, name);
    opal__framework *framework =
        is_new ? add_framework(context, name.at, manifest) : opal__framework_get(context, name);
    if (!framework)
        return OPAL_ERR_NO_MEMORY;
    if (is_new) {
        framework->base.declaration = declaration;
        return OPAL_OK;
    }
    opal__component *component =
        own ? &framework->base : opal__component_find(framework, opal__span_of(manifest->name));
    if (component && !component->file && !component->parent && component->manifest.bytes)
        return OPAL_FAIL(OPAL_ERR_EXISTS, "%s/%s is declared already", framework->name,
                         manifest->name);
    if (framework->base.holds)
        return OPAL_FAIL(OPAL_ERR_STATE, "%s/%s comes too late; declare it before %s is first used",
                         framework->name, manifest->name, framework->name);
    if (!own && !(component = opal__component_add(framework, manifest->name, NULL, NULL)))
        return OPAL_ERR_NO_MEMORY;
    component->declaration = declaration;
    opal__component_adopt(component, manifest);
    return OPAL_OK;
}
