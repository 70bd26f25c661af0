/* Which frameworks and components there are: declared by the host, or found in the plugin path. */
#include "mca/base/base.h"

#include "opal/util/os.h"

#include <dirent.h>

opal__framework *opal__framework_find(const opal_context *context, opal__span name) {
    opal__framework *framework = context->frameworks;
    while (framework && !opal__span_is(name, opal__span_of(framework->name)))
        framework = framework->next;
    return framework;
}

opal__component *opal__component_find(const opal__framework *framework, opal__span name) {
    opal__component *component = framework->components;
    while (component && !opal__span_is(name, opal__span_of(component->self.name)))
        component = component->next;
    return component;
}

void opal__framework_missing(const opal_context *context, const char *name) {
    opal__nearest nearest = {.wanted = opal__span_of(name)};
    char names[OPAL_LINE_MAX] = "";
    for (const opal__framework *each = context->frameworks; each; each = each->next) {
        opal__nearest_offer(&nearest, each->name);
        opal__append(names, sizeof names, "%s%s", *names ? ", " : "", each->name);
    }
    opal_last_error_set("there is no framework '%.200s' (did you mean %s?); there are: %s", name,
                        nearest.best, names);
}

void opal__component_missing(const opal__framework *framework, opal__span name) {
    opal__nearest nearest = {.wanted = name};
    char names[1024] = "";
    for (const opal__component *each = framework->components; each; each = each->next) {
        opal__nearest_offer(&nearest, each->self.name);
        if (!each->shadowed_by)
            opal__append(names, sizeof names, "%s%s", *names ? ", " : "", each->self.name);
    }
    name.length = name.length < 200 ? name.length : 200;
    if (nearest.best)
        opal_last_error_set("no %s component '%.*s' is installed (did you mean %s?); there are: %s",
                            framework->name, OPAL_SPAN(name), nearest.best, names);
    else
        opal_last_error_set("no %s component '%.*s' is installed, nor any other; see "
                            "mca_base_component_path",
                            framework->name, OPAL_SPAN(name));
}

/* Makes a component's parameters known under all their names. No synonym displaces a name. */
static void index_params(opal__component *component) {
    opal_context *context = component->self.context;
    for (opal__param *param = component->manifest.params; param; param = param->next) {
        param->owner = component;
        const char *lists[] = {param->name, param->synonyms, param->deprecated};
        for (size_t i = 0; i < OPAL_COUNT(lists) && !component->shadowed_by; i++) {
            opal__span rest = opal__span_of(lists[i]), name;
            while (opal__span_next(&rest, ',', &name)) {
                const char *key = opal__settings_key(&context->arena, name);
                void **place = key ? opal__table_place(&context->params, key) : NULL;
                const opal__param *holder = place ? *place : NULL;
                if (place && (i == 0 || !holder || strcmp(holder->name, key) != 0))
                    *place = param;
                context->arena.exhausted |= !place;
            }
        }
    }
}

/* Puts one of the parameters that every framework or component has in front of its own. */
static void add_param(opal__component *component, opal__param made) {
    opal__arena *arena = &component->self.context->arena;
    opal__param *param = opal__arena_alloc(arena, sizeof *param);
    if (arena->exhausted)
        return;
    made.domain = (opal__domain){
        (opal__type)opal__list_index(OPAL_TYPE_NAMES, opal__span_of(made.type)), "", "", "", false};
    made.synonyms = made.synonyms ? made.synonyms : "";
    made.deprecated = "";
    made.next = component->manifest.params;
    *param = made;
    component->manifest.params = param;
}

/* A framework's first parameters are its selection list and its hint, in that order. */
static void add_framework_params(opal__framework *framework) {
    opal__arena *arena = &framework->base.self.context->arena;
    const char *name = framework->name;
    add_param(&framework->base,
              (opal__param){.name = opal__arena_printf(arena, "%s_base_verbose", name),
                            .type = "verbosity",
                            .initial = "error",
                            .level = 8,
                            .help = "How much to log; `component` (10) traces the selection"});
    add_param(
        &framework->base,
        (opal__param){.name = opal__arena_printf(arena, "%s_base_hint", name),
                      .synonyms = opal__arena_printf(arena, "%s_base_RUNTIME_QUERY_hint", name),
                      .type = "string",
                      .initial = "",
                      .level = 5,
                      .help = "A component to try first, whatever its priority"});
    add_param(&framework->base,
              (opal__param){.name = name,
                            .type = "selection",
                            .initial = "",
                            .level = 1,
                            .help = "Which components may be used; empty for all"});
}

static void take_manifest(opal__component *component, const opal__manifest *manifest) {
    opal__arena *arena = &component->self.context->arena;
    opal__framework *framework = component->framework;
    component->manifest = *manifest;
    if (component != &framework->base)
        add_param(
            component,
            (opal__param){.name = opal__arena_printf(arena, "%s_%s_priority", framework->name,
                                                     component->self.name),
                          .initial = opal__arena_printf(arena, "%d", (int)manifest->head.priority),
                          .type = "int",
                          .level = 3,
                          .help = "The higher is tried first"});
    else if (framework != component->self.context->frameworks)
        add_framework_params(framework);
    index_params(component);
}

static opal__framework *get_framework(opal_context *context, opal__span wanted) {
    opal__framework *framework = opal__framework_find(context, wanted);
    if (framework)
        return framework;
    const char *name = opal__settings_key(&context->arena, wanted);
    if (!name || !(framework = opal__arena_alloc(&context->arena, sizeof *framework)))
        return NULL;
    framework->name = name;
    framework->base =
        (opal__component){.self = {.context = context, .name = "base"}, .framework = framework};
    opal__framework **place =
        context->frameworks ? &context->frameworks->next : &context->frameworks;
    while (*place && strcmp((*place)->name, name) < 0)
        place = &(*place)->next;
    framework->next = *place;
    *place = framework;
    take_manifest(&framework->base, &(opal__manifest){.summary = ""});
    return framework;
}

/* Adds a component. Of those with one name, a built-in one is in use, and else the first found. */
static opal__component *add_component(opal__framework *framework, const char *name,
                                      const char *file) {
    opal_context *context = framework->base.self.context;
    opal__component **place = &framework->components;
    while (*place && strcmp((*place)->self.name, name) < 0)
        place = &(*place)->next;
    const char *shadowed_by = NULL;
    for (opal__component *twin = *place; twin && strcmp(twin->self.name, name) == 0;
         twin = twin->next) {
        if (!file) {
            twin->shadowed_by = "built in";
            continue;
        }
        if (twin->file && strcmp(twin->file, file) == 0)
            return twin; /* the path names its directory twice */
        shadowed_by = shadowed_by ? shadowed_by : twin->file ? twin->file : "built in";
        place = &twin->next;
    }
    opal__component *component = opal__arena_alloc(&context->arena, sizeof *component);
    if (!component)
        return NULL;
    *component = (opal__component){.self = {.context = context, .name = name},
                                   .next = *place,
                                   .framework = framework,
                                   .file = file,
                                   .shadowed_by = shadowed_by};
    return *place = component;
}

/* A plugin's name is mca_<framework>_<component> and a suffix. */
static void consider_file(opal_context *context, const char *folder, const char *file) {
    const char *suffix = strrchr(file, '.');
    bool is_library =
        suffix && opal__span_is(opal__span_of(suffix), opal__span_of(OPAL_OS_PLUGIN_SUFFIX));
    if (!is_library && !strstr(file, OPAL_OS_PLUGIN_SUFFIX "."))
        return;
    const char *slash = opal__os_is_slash(folder[strlen(folder) - 1]) ? "" : "/";
    const char *path = opal__arena_printf(&context->arena, "%s%s%s", folder, slash, file);
    opal__span stem = {file, is_library ? (size_t)(suffix - file) : 0};
    size_t length = opal__span_skip(&stem, "mca_") ? strcspn(stem.at, "_") : 0;
    if (length == 0 || length + 1 >= stem.length) {
        opal__note_add(context, &context->strays, path);
        return;
    }
    opal__framework *framework = get_framework(context, (opal__span){stem.at, length});
    const char *name = opal__settings_key(&context->arena, opal__span_after(stem, length + 1));
    if (!context->arena.exhausted)
        add_component(framework, name, path);
}

static void scan_folder(opal_context *context, const char *path, bool usual) {
    DIR *folder = path ? opendir(path) : NULL;
    if (folder) {
        for (const struct dirent *entry; (entry = readdir(folder));)
            consider_file(context, path, entry->d_name);
        closedir(folder);
    } else if (!path || errno == ENOMEM) {
        context->arena.exhausted = true;
    } else if (!usual || errno != ENOENT) {
        opal_last_error_set_errno("the component directory %s is skipped", path);
        opal__context_log(context, OPAL_LOG_WARNING, "%s", opal_last_error());
    }
}

/* In a user's path SYSTEM_DEFAULT stands for the host's `usual` one, and in that for ours. */
/* NOLINTNEXTLINE(misc-no-recursion): one level deep */
static void scan_path(opal_context *context, const char *path, bool usual) {
    opal__span rest = opal__span_of(path), item;
    while (opal__span_next(&rest, OPAL_OS_PATH_SEPARATOR, &item))
        if (!opal__span_is(item, opal__span_of("SYSTEM_DEFAULT")))
            scan_folder(context, opal__path_expand(context, &context->arena, item), usual);
        else if (usual)
            scan_folder(context, opal__path(context, "pkglibdir"), true);
        else
            scan_path(context, context->options.component_path, true);
}

void opal__registry_scan(opal_context *context) {
    scan_path(context, opal__param_text(context, "mca", "base_component_path"), false);
}

static opal_status read_plugin(opal__component *component) {
    opal__arena *arena = &component->self.context->arena;
    opal__manifest manifest = {.bytes = NULL};
    opal__span section;
    opal_status status = opal__manifest_section(arena, component->file, &section);
    if (!status)
        status = opal__manifest_next(arena, &section, &manifest);
    component->manifest.head = manifest.head;
    if (status)
        return status;
    if (strcmp(manifest.name, "base") == 0)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "it declares a framework, which only a host can do");
    if (strcmp(manifest.framework, component->framework->name) != 0 ||
        strcmp(manifest.name, component->self.name) != 0)
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "it declares %s/%s, so its name must be mca_%s_%s" OPAL_OS_PLUGIN_SUFFIX,
                         manifest.framework, manifest.name, manifest.framework, manifest.name);
    take_manifest(component, &manifest);
    return OPAL_OK;
}

bool opal__component_read(opal__component *component) {
    opal__arena *arena = &component->self.context->arena;
    const opal__framework *framework = component->framework;
    if (component->problem || arena->exhausted)
        return false;
    if ((component->manifest.bytes || read_plugin(component) == OPAL_OK) &&
        (!framework->base.manifest.bytes ||
         opal__abi_fits(framework->name, component->manifest.head.framework_abi,
                        framework->base.manifest.head.framework_abi)))
        return !arena->exhausted;
    component->problem = opal__arena_printf(
        arena, "%s: %s", component->file ? component->file : "built in", opal_last_error());
    return false;
}

void opal__component_report(opal__component *component, bool always) {
    opal_context *context = component->self.context;
    if (component->warned || !component->problem)
        return;
    component->warned = true;
    if (always || opal__param_value(context, "mca", "base_component_show_load_errors").boolean)
        opal_log(&component->self, OPAL_LOG_WARNING, "cannot be used: %s", component->problem);
}

/* Adds what a manifest declares. `declaration` is NULL for another program's. */
static opal_status declare(opal_context *context, const opal__manifest *manifest,
                           const opal_declaration *declaration) {
    opal__framework *framework = get_framework(context, opal__span_of(manifest->framework));
    if (!framework)
        return OPAL_ERR_NO_MEMORY;
    bool own = strcmp(manifest->name, "base") == 0;
    opal__component *component =
        own ? &framework->base : opal__component_find(framework, opal__span_of(manifest->name));
    if (component && !component->file && component->manifest.bytes)
        return OPAL_FAIL(OPAL_ERR_EXISTS, "%s/%s is declared already", framework->name,
                         manifest->name);
    if (framework->base.stage != OPAL__UNSEEN)
        return OPAL_FAIL(OPAL_ERR_STATE, "%s/%s comes too late; declare it before %s is first used",
                         framework->name, manifest->name, framework->name);
    if (!own && !(component = add_component(framework, manifest->name, NULL)))
        return OPAL_ERR_NO_MEMORY;
    component->declaration = declaration;
    take_manifest(component, manifest);
    return OPAL_OK;
}

opal_status opal_context_declare(opal_context *context, const opal_declaration *declaration) {
    if (!context || !declaration)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_declare was given NULL");
    pthread_mutex_lock(&context->lock);
    opal__span bytes = {(const char *)declaration->manifest, declaration->manifest->length};
    opal__manifest manifest;
    opal_status status = opal__manifest_next(&context->arena, &bytes, &manifest);
    if (status)
        opal_last_error_set("a declaration is refused: %s", opal_last_error());
    else if (!context->arena.exhausted)
        status = declare(context, &manifest, declaration);
    return opal__context_leave(context, status);
}

opal_status opal_context_read_host(opal_context *context, const char *file) {
    if (!context || !file)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_read_host was given NULL");
    pthread_mutex_lock(&context->lock);
    opal__span section;
    opal__manifest manifest;
    opal_status status = opal__manifest_section(&context->arena, file, &section);
    while (!status || status == OPAL_ERR_EXISTS) { /* a static host holds ours too */
        status = opal__manifest_next(&context->arena, &section, &manifest);
        if (status == OPAL_ERR_NOT_FOUND)
            return opal__context_leave(context, OPAL_OK);
        status = status ? status : declare(context, &manifest, NULL);
    }
    return opal__context_leave(context, OPAL_FAIL(status, "%s: %s", file, opal_last_error()));
}
