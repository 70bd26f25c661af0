#include "mca/base/plugins.h"

#include "mca/base/files.h"
#include "mca/base/intern.h"
#include "mca/base/log.h"
#include "mca/base/manifest.h"
#include "mca/base/param.h"
#include "mca/base/paths.h"
#include "mca/base/registry.h"
#include "mca/base/settings.h"
#include "opal/util/os.h"

#include <dirent.h>

typedef struct scan {
    opal_context *context;
    opal__arena scratch;
    bool quietly;
} scan;

/* A plugin's name is mca_<framework>_<component> and a suffix. */
static void consider_file(scan *self, const char *folder, const char *file) {
    opal_context *context = self->context;
    const char *suffix = strrchr(file, '.');
    bool is_library =
        suffix && opal__span_is(opal__span_of(suffix), opal__span_of(OPAL_OS_PLUGIN_SUFFIX));
    if (!is_library && !strstr(file, OPAL_OS_PLUGIN_SUFFIX "."))
        return;
    const char *slash = opal__os_is_slash(folder[strlen(folder) - 1]) ? "" : "/";
    const char *path = opal__intern(context, OPAL_JOIN(&self->scratch, folder, slash, file));
    opal__span stem = {file, is_library ? (size_t)(suffix - file) : 0};
    size_t length = opal__span_skip(&stem, "mca_") ? strcspn(stem.at, "_") : 0;
    if (length == 0 || length + 1 >= stem.length) {
        opal__note_add(context, &context->reading.strays, path);
        return;
    }
    opal__framework *framework = opal__framework_get(context, (opal__span){stem.at, length});
    const char *name = opal__intern(
        context, opal__settings_key(&self->scratch, opal__span_after(stem, length + 1)));
    if (framework && name && path)
        opal__component_add(framework, name, path, NULL);
}

static void scan_folder(scan *self, const char *path, bool usual) {
    path = opal__path_anchor(self->context, &self->scratch, path);
    opal__reading *reading = &self->context->reading;
    if (path)
        reading->searched = reading->searched
                                ? opal__arena_printf(&reading->arena, "%s%c%s", reading->searched,
                                                     OPAL_OS_PATH_SEPARATOR, path)
                                : opal__arena_copy(&reading->arena, path);
    DIR *folder = path ? opendir(path) : NULL;
    if (folder) {
        for (const struct dirent *entry; (entry = readdir(folder));)
            consider_file(self, path, entry->d_name);
        closedir(folder);
    } else if (!path || errno == ENOMEM) {
        self->scratch.exhausted = true;
    } else if (!self->quietly && (!usual || errno != ENOENT)) {
        opal_last_error_set_errno("the component directory %s is skipped", path);
        opal__context_log(self->context, OPAL_LOG_WARNING, "%s", opal_last_error());
    }
}

/* Scans each directory of a search path. In the user's path, SYSTEM_DEFAULT expands to the host's
 * path. In the host's path (`usual` is true), it expands to libopal's plugin directory. */
/* NOLINTNEXTLINE(misc-no-recursion): one level deep */
static void scan_path(scan *self, const char *path, bool usual) {
    opal__span rest = opal__span_of(path), item;
    while (opal__span_next(&rest, OPAL_OS_PATH_SEPARATOR, &item))
        if (!opal__span_is(item, opal__span_of("SYSTEM_DEFAULT")))
            scan_folder(self, opal__path_expand(self->context, &self->scratch, item), usual);
        else if (usual)
            scan_folder(self, opal__path(self->context, "pkglibdir"), true);
        else
            scan_path(self, self->context->options.component_path, true);
}

void opal__plugins_scan(opal_context *context, bool quietly) {
    scan self = {.context = context, .quietly = quietly};
    context->reading.strays = NULL;
    context->reading.searched = NULL;
    scan_path(&self, opal__base_param(context, "mca_base_component_path"), false);
    context->arena.exhausted |= self.scratch.exhausted || context->reading.arena.exhausted;
    opal__arena_free(&self.scratch);
}

static opal_status read_file(opal__component *component, opal__manifest *manifest) {
    opal_context *context = component->self.context;
    opal__arena scratch = {0};
    opal__span section;
    component->stamp = opal__os_file_stamp(component->file);
    opal_status status = opal__manifest_section(&scratch, component->file, &section);
    if (!status && !(section.at = opal__intern_bytes(context, section.at, section.length)))
        status = OPAL_FAIL_MEMORY();
    context->arena.exhausted |= scratch.exhausted;
    opal__arena_free(&scratch);
    return status ? status : opal__manifest_next(&context->arena, &section, manifest);
}

static opal_status read_manifest(opal__component *component) {
    const opal__component *code = component->parent ? component->parent : component;
    opal__manifest manifest = {.bytes = NULL};
    opal_status status = component->file ? read_file(component, &manifest)
                                         : opal__manifest_at(&component->self.context->arena,
                                                             code->manifest.bytes, &manifest);
    component->manifest.head = manifest.head;
    if (status)
        return status;
    if (manifest.host.name || strcmp(manifest.name, "base") == 0)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "it declares a %s, which only a host can do",
                         manifest.host.name ? "program" : "framework");
    if (strcmp(manifest.framework, component->framework->name) != 0 ||
        strcmp(manifest.name, code->self.name) != 0)
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "it declares %s/%s, so its name must be mca_%s_%s" OPAL_OS_PLUGIN_SUFFIX,
                         manifest.framework, manifest.name, manifest.framework, manifest.name);
    opal__component_adopt(component, &manifest);
    return OPAL_OK;
}

bool opal__component_is_replaced(const opal__component *component) {
    return component->file && (component->manifest.bytes || component->problem) &&
           (!component->installed || opal__os_file_stamp(component->installed) != component->stamp);
}

bool opal__component_read(opal__component *component) {
    opal_context *context = component->self.context;
    const opal__framework *framework = component->framework;
    if (component->stale && !component->holds && opal__component_is_replaced(component))
        opal__component_forget(component);
    component->stale = false;
    if (component->problem || context->arena.exhausted)
        return false;
    if ((component->manifest.bytes || read_manifest(component) == OPAL_OK) &&
        (!framework->base.manifest.bytes ||
         opal__abi_fits(framework->name, component->manifest.head.framework_abi,
                        framework->base.manifest.head.framework_abi)))
        return !context->arena.exhausted;
    component->problem = opal__intern_line(
        context, "%s: %s", component->file ? component->file : "built in", opal_last_error());
    return false;
}

void opal__component_report(opal__component *component, bool always) {
    if (component->warned || !component->problem)
        return;
    component->warned = true;
    const char *filter =
        opal__base_param(component->self.context, "mca_base_component_show_load_errors");
    if (always || opal__filter_passes(filter, component->framework->name, component->self.name))
        opal_log(&component->self, OPAL_LOG_WARNING, "cannot be used: %s", component->problem);
}
