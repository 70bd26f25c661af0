/* A context's life, its lock and its log. */
#include "mca/base/base.h"

#include "opal/util/options.h"
#include "opal/util/os.h"

#include <stdio.h>
#include <stdlib.h>

#define PARAMS(P)                                                                                 \
    P(files, param_files, "", 2,                                                                  \
      "Files to read in place of the user's and the system's; the leftmost wins, and `none` "     \
      "reads neither" OPAL_SYNONYMS("mca_param_files") OPAL_ENVIRONMENT_ONLY)                     \
    P(files, tune_files, "", 3,                                                                   \
      "Files to read as well, which beat the user's and the system's; the leftmost "              \
      "wins" OPAL_SYNONYMS("mca_base_envar_file_prefix,mca_base_param_file_prefix")               \
          OPAL_ENVIRONMENT_ONLY)                                                                  \
    P(dirs, component_path, "SYSTEM_DEFAULT", 2,                                                  \
      "Directories to look for components in; the first wins, and SYSTEM_DEFAULT stands for the " \
      "usual ones" OPAL_SYNONYMS("mca_component_path"))                                           \
    P(bool, component_show_load_errors, "true", 3,                                                \
      "Warn of a plugin that cannot be loaded" OPAL_SYNONYMS("mca_component_show_load_errors"))

/* A parameter that says which files are read cannot come from one. */
#define OPAL_ENVIRONMENT_ONLY "\0e"

OPAL_FRAMEWORK(mca, OPAL_BASE_ABI, char, OPAL_BEST_ONE, "Parameters, manifests and the loader",
               PARAMS, .open = NULL);

const char *opal_library_version(void) {
    return OPAL_LIBRARY_VERSION;
}

static void log_to_stderr(void *arg, opal_log_level level, const char *message) {
    (void)arg;
    const char *kind = level == OPAL_LOG_WARNING ? "warning: " : "";
    fprintf(stderr, "libopal: %s%s\n", level == OPAL_LOG_ERROR ? "error: " : kind, message);
}

void opal__context_log(const opal_context *context, opal_log_level level, const char *format, ...) {
    char line[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(line, format);
    context->options.log(context->options.log_arg, level, line);
}

void opal_log(const opal_component *self, opal_log_level level, const char *format, ...) {
    const opal__component *component = (const opal__component *)self;
    const opal__framework *framework = component->framework;
    if (framework->verbosity < (level == OPAL_LOG_WARNING ? 0 : (int)level))
        return;

    int error = errno;
    char line[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(line, format);
    bool own = component == &framework->base;
    opal__context_log(self->context, level, "%s%s%s: %s", framework->name, own ? "" : "/",
                      own ? "" : self->name, line);
    errno = error;
}

opal_status opal__context_enter(opal_context *context) {
    pthread_mutex_lock(&context->lock);
    if (!context->files_read && !context->arena.exhausted) {
        context->files_read = true;
        opal__settings_read_files(context);
        opal__registry_scan(context);
    }
    return context->arena.exhausted ? OPAL_ERR_NO_MEMORY : OPAL_OK;
}

opal_status opal__context_leave(opal_context *context, opal_status status) {
    if (context->arena.exhausted)
        status = OPAL_FAIL(OPAL_ERR_NO_MEMORY,
                           "out of memory; this context is incomplete, so destroy it");
    pthread_mutex_unlock(&context->lock);
    return status;
}

static opal_status check_pairs(const char *const *pairs, const char *field) {
    for (; pairs && *pairs; pairs += 2)
        if (!pairs[1])
            return OPAL_FAIL(OPAL_ERR_ARGUMENT, "`%s` gives no value for %s", field, *pairs);
    return OPAL_OK;
}

/* Our copy of an option's text, or of its default, which may lie in an installed directory. */
static const char *keep(opal_context *context, const char *given, const char *folder,
                        const char *otherwise) {
    if (given || !folder)
        return opal__arena_copy(&context->arena, given ? given : otherwise);
    folder = opal__path(context, folder);
    return folder ? opal__arena_printf(&context->arena, "%s/%s", folder, otherwise) : NULL;
}

static void take_options(opal_context *context, opal_context_options options) {
    options.env_prefix = keep(context, options.env_prefix, NULL, "OPAL_MCA_");
    options.user_file = keep(context, options.user_file, NULL, "~/.opal/mca-params.conf");
    options.system_file = keep(context, options.system_file, "sysconfdir", "opal-mca-params.conf");
    options.override_file =
        keep(context, options.override_file, "sysconfdir", "opal-mca-params-override.conf");
    options.component_path = keep(context, options.component_path, NULL, "SYSTEM_DEFAULT");
    options.log = options.log ? options.log : log_to_stderr;
    context->options = options;
    context->home = opal__os_home(&context->arena);
    if (context->arena.exhausted)
        return;

    opal__settings_take_pairs(context, options.defaults, OPAL__DEFAULTS, "default");
    opal__settings_take_pairs(context, options.command_line, OPAL__CALLER, "command line");
    opal__settings_take_environment(context);
}

opal_status opal__context_create(const opal_context_options *given, opal_context **created) {
    if (!created)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_create needs a place for the context");
    *created = NULL;
    opal_context_options options;
    opal_status status;
    if ((status = OPAL_OPTIONS_COPY(&options, given, opal_context_options)) ||
        (status = check_pairs(options.defaults, "defaults")) ||
        (status = check_pairs(options.command_line, "command_line")))
        return status;

    opal_context *context = calloc(1, sizeof *context);
    if (!context)
        return OPAL_FAIL_MEMORY();
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&context->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
    context->references = 1;
    opal__list_init(&context->closing);

    take_options(context, options);
    if ((status = opal_context_declare(context, OPAL_DECLARATION(mca, base)))) {
        opal_context_destroy(context);
        return status;
    }
    *created = context;
    return OPAL_OK;
}

opal_context *opal_context_retain(opal_context *context) {
    pthread_mutex_lock(&context->lock);
    context->references++;
    pthread_mutex_unlock(&context->lock);
    return context;
}

void opal_context_destroy(opal_context *context) {
    if (!context)
        return;
    pthread_mutex_lock(&context->lock);
    /* The last reference stands while the frameworks close, since they may take and drop more. */
    bool last = context->references == 1;
    while (last && !opal__list_empty(&context->closing))
        opal__framework_close(OPAL_CONTAINER(context->closing.prev, opal__framework, closing));
    context->references--;
    pthread_mutex_unlock(&context->lock);
    if (!last)
        return;

    opal__table_free(&context->by_name);
    opal__table_free(&context->params);
    opal__arena_free(&context->arena);
    pthread_mutex_destroy(&context->lock);
    free(context);
}
