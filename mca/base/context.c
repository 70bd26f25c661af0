#include "mca/base/context.h"

#include "mca/base/files.h"
#include "mca/base/framework.h"
#include "mca/base/instance.h"
#include "mca/base/manifest.h"
#include "mca/base/paths.h"
#include "mca/base/registry.h"
#include "mca/base/settings.h"
#include "mca/base/turn.h"
#include "opal/util/options.h"
#include "opal/util/os.h"

#include <stdlib.h>

#define PARAMS(P)                                                                                 \
    P(files, param_files, "", 2,                                                                  \
      "Files to read in place of the user's and the system's; the leftmost wins, and the word "   \
      "none "                                                                                     \
      "reads neither" OPAL_SYNONYMS("mca_param_files") OPAL_ENVIRONMENT_ONLY)                     \
    P(files, tune_files, "", 3,                                                                   \
      "Files to read as well, which beat the user's and the system's; the leftmost "              \
      "wins" OPAL_SYNONYMS("mca_base_envar_file_prefix,mca_base_param_file_prefix")               \
          OPAL_ENVIRONMENT_ONLY)                                                                  \
    P(dirs, component_path, "SYSTEM_DEFAULT", 2,                                                  \
      "Directories to look for components in; the first wins, and SYSTEM_DEFAULT stands for the " \
      "usual ones" OPAL_SYNONYMS("mca_component_path") OPAL_LIVE)                                 \
    P(filter, component_show_load_errors, "true", 3,                                              \
      "Which plugins draw a warning if they cannot be loaded" OPAL_SYNONYMS(                      \
          "mca_component_show_load_errors") OPAL_LIVE)

/* A parameter that says which files are read cannot come from one. */
#define OPAL_ENVIRONMENT_ONLY "\0e"

OPAL_FRAMEWORK(mca, OPAL_BASE_ABI, char, OPAL_BEST_ONE,
               "Parameters, manifests and the loader" OPAL_NO_INSTANCES, PARAMS, .open = NULL);

const char *opal_library_version(void) {
    return OPAL_LIBRARY_VERSION;
}

/* ---- Declarations ---- */

static opal_status declare(opal_context *context, const void *bytes,
                           const opal_declaration *declaration) {
    opal__manifest manifest;
    opal_status status = opal__manifest_at(&context->arena, bytes, &manifest);
    if (status)
        return OPAL_FAIL(status, "a declaration is refused: %s", opal_last_error());
    if (manifest.host.name)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "%s is a host; give it as `host` in the options",
                         manifest.host.name);
    return opal__registry_declare(context, &manifest, declaration);
}

/* Ends a call that declares components. Instances are updated, because a setting may have declared
 * an instance of a component that was unknown until now. */
static opal_status end_declarations(opal_context *context, opal_status status) {
    if (context->started && !context->arena.exhausted && !status)
        opal__instances_update(context);
    return opal__context_leave(context, status);
}

opal_status opal_context_declare(opal_context *context, const opal_declaration *declaration) {
    if (!context || !declaration)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_declare was given NULL");
    opal__context_lock(context);
    return end_declarations(context, declare(context, declaration->manifest, declaration));
}

/* Reads the manifests in another program's file. With `host`, stores the OPAL_HOST declaration
 * there. Without it, declares the program's frameworks and components. */
static opal_status read_program(opal_context *context, const char *file, opal__host *host) {
    opal__span section;
    opal__manifest manifest;
    opal_status status = opal__manifest_section(&context->arena, file, &section);
    while (!status || status == OPAL_ERR_EXISTS) { /* a static host also has libopal's manifests */
        status = opal__manifest_next(&context->arena, &section, &manifest);
        if (status == OPAL_ERR_NOT_FOUND)
            return OPAL_OK;
        if (!status && host && !host->name)
            *host = manifest.host;
        else if (!status && !host && !manifest.host.name)
            status = opal__registry_declare(context, &manifest, NULL);
    }
    return OPAL_FAIL(status, "%s: %s", file, opal_last_error());
}

opal_status opal_context_read_host(opal_context *context, const char *file) {
    if (!context || !file)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_read_host was given NULL");
    opal__context_lock(context);
    return end_declarations(context, read_program(context, file, NULL));
}

/* ---- Options ---- */

static opal_status find_host(opal_context *context, const opal_context_options *options,
                             opal__host *host) {
    opal_status status = OPAL_OK;
    for (const char *const *file = options->host_files; file && *file && !status; file++)
        status = read_program(context, *file, host);
    if (status || host->name || !options->host)
        return status;
    opal__manifest manifest;
    if ((status = opal__manifest_at(&context->arena, options->host->manifest, &manifest)))
        return OPAL_FAIL(status, "`host` is refused: %s", opal_last_error());
    *host = manifest.host;
    return host->name ? OPAL_OK : OPAL_FAIL(OPAL_ERR_ARGUMENT, "`host` is not from OPAL_HOST");
}

static opal_status check_pairs(const char *const *pairs, const char *field) {
    for (; pairs && *pairs; pairs += 2)
        if (!pairs[1])
            return OPAL_FAIL(OPAL_ERR_ARGUMENT, "`%s` gives no value for %s", field, *pairs);
    return OPAL_OK;
}

/* Returns the context's copy of a string option: `given`, else the host's `declared` value, else
 * the default `otherwise`. If `folder` names an installation directory, the default is a file in
 * it. */
static const char *keep(opal_context *context, const char *given, const char *declared,
                        const char *folder, const char *otherwise) {
    given = given ? given : declared;
    if (given || !folder)
        return opal__arena_copy(&context->arena, given ? given : otherwise);
    folder = opal__path(context, folder);
    return folder ? opal__arena_printf(&context->arena, "%s/%s", folder, otherwise) : NULL;
}

static opal_status take_options(opal_context *context, const opal_context_options *given) {
    opal__host host = {.name = NULL};
    opal_status status;
    if ((status = check_pairs(given->defaults, "defaults")) ||
        (status = check_pairs(given->command_line, "command_line")) ||
        (status = find_host(context, given, &host)))
        return status;
    context->options = (opal_context_options){
        .env_prefix = keep(context, given->env_prefix, host.env_prefix, NULL, "OPAL_MCA_"),
        .user_file =
            keep(context, given->user_file, host.user_file, NULL, "~/.opal/mca-params.conf"),
        .system_file = keep(context, given->system_file, host.system_file, "sysconfdir",
                            "opal-mca-params.conf"),
        .override_file = keep(context, given->override_file, host.override_file, "sysconfdir",
                              "opal-mca-params-override.conf"),
        .component_path =
            keep(context, given->component_path, host.component_path, NULL, "SYSTEM_DEFAULT"),
        .log = given->log,
        .log_arg = given->log_arg,
        .host_files = given->host_files /* for opal_context_create() alone */};
    context->host = opal__arena_copy(&context->arena, host.name);
    context->places.home = opal__os_home(&context->arena);
    if (context->arena.exhausted)
        return OPAL_FAIL_MEMORY();

    opal__settings_take_pairs(context, host.defaults, OPAL__DEFAULTS, "default");
    opal__settings_take_pairs(context, given->defaults, OPAL__DEFAULTS, "default");
    opal__settings_take_pairs(context, given->command_line, OPAL__CALLER, "command line");
    opal__settings_take_environment(context);
    return OPAL_OK;
}

/* ---- Creating and destroying ---- */

static opal_context *allocate(void) {
    opal_context *context = calloc(1, sizeof *context);
    if (!context)
        return NULL;
    opal__turns_init(context);
    context->references = 1;
    opal__list_init(&context->closing);
    return context;
}

opal_status opal__context_create(const opal_context_options *given, opal_context **created) {
    if (!created)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_create needs a place for the context");
    *created = NULL;
    opal_context_options options;
    opal_status status = OPAL_OPTIONS_COPY(&options, given, opal_context_options);
    if (status)
        return status;
    opal_context *context = allocate();
    if (!context)
        return OPAL_FAIL_MEMORY();
    if ((status = take_options(context, &options)) ||
        (status = opal_context_declare(context, OPAL_DECLARATION(mca, base)))) {
        opal_context_destroy(context);
        return status;
    }
    *created = context;
    return OPAL_OK;
}

opal_context *opal__context_clone(const opal_context *original) {
    opal_context *clone = allocate();
    if (!clone)
        return NULL;
    clone->options = original->options;
    clone->places = original->places;
    for (const opal__setting *each = original->given.first; each; each = each->next)
        opal__settings_add(clone, *each);
    for (opal__framework *framework = original->frameworks; framework; framework = framework->next)
        OPAL_EACH_PART (part, framework)
            if (part->manifest.bytes && !part->file && !part->parent && !clone->arena.exhausted)
                declare(clone, part->manifest.bytes, part->declaration);
    return clone;
}

opal_context *opal_context_retain(opal_context *context) {
    opal__context_lock(context);
    context->references++;
    opal__context_unlock(context);
    return context;
}

void opal_context_destroy(opal_context *context) {
    if (!context)
        return;
    opal__context_lock(context);
    /* Keep the last reference while the frameworks close, because their callbacks may retain and
     * release the context. */
    bool last = context->references == 1;
    while (last && !opal__list_empty(&context->closing))
        opal__framework_close(OPAL_CONTAINER(context->closing.prev, opal__framework, closing));
    context->references--;
    opal__context_unlock(context);
    if (!last)
        return;

    opal__reading_free(&context->reading);
    opal__table_free(&context->given.by_name);
    opal__table_free(&context->params);
    opal__table_free(&context->interned);
    opal__arena_free(&context->arena);
    opal__turns_destroy(context);
    free(context);
}
