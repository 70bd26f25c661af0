/*
 * The --mca settings. They are validated here once, so that N ranks do not each report the same
 * mistake. The ranks get them through the environment, with their program's prefix and under their
 * canonical names. Settings that caused a warning are left out.
 */
#include "tools/run/run.h"

#include "opal/util/arena.h"
#include "opal/util/value.h"
#include "tools/common/lookup.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The program's file as opal_context_options.host_files, or NULL if it declares nothing. */
static const char *const *host_files;

static void log_nothing(void *arg, opal_log_level level, const char *message) {
    (void)arg;
    (void)level;
    (void)message;
}

static void log_finding(void *arg, opal_log_level level, const char *message) {
    int *errors = arg;
    *errors += level == OPAL_LOG_ERROR;
    if (level <= OPAL_LOG_WARNING)
        complain("%s: %s", level == OPAL_LOG_ERROR ? "error" : "warning", message);
}

/* ---- The program ---- */

static opal_status create_quietly(const char *const *files, opal_context **context) {
    opal_context_options options = {
        .size = sizeof options, .log = log_nothing, .host_files = files};
    return opal_context_create(&options, context);
}

/* A program may declare a prefix, frameworks and components. A script has none to be read. */
static opal_status find_host(const run_options *options) {
    static char path[OPAL_LINE_MAX];
    static const char *const files[] = {path, NULL};
    const char *name = options->host ? options->host : options->command[0];
    opal_context *context = NULL;
    opal_status status = lookup_program(name, X_OK, path)
                             ? create_quietly(files, &context)
                             : OPAL_FAIL(OPAL_ERR_NOT_FOUND, "%s is not in the PATH", name);
    opal_context_destroy(context);
    host_files = status == OPAL_OK ? files : NULL;
    if (options->host)
        return status;
    bool declares_nothing = status == OPAL_ERR_DAMAGED || status == OPAL_ERR_NOT_FOUND;
    if (status && !declares_nothing && *options->settings)
        complain("warning: --mca and --tune may not reach the program, whose prefix is unknown: %s",
                 opal_last_error());
    return OPAL_OK;
}

/*
 * Warns if an argument is a program with another prefix. Only the user knows whether the command is
 * a wrapper that runs it.
 */
static void warn_of_wrapped(char **words, const char *prefix) {
    for (bool warned = false; *words && !warned; words++) {
        char path[OPAL_LINE_MAX];
        const char *const files[] = {path, NULL};
        opal_description *theirs = NULL;
        warned = lookup_program(*words, X_OK, path) &&
                 !lookup_describe((opal_context_options){.host_files = files}, "mca", &theirs) &&
                 strcmp(theirs->env_prefix, prefix) != 0;
        if (warned)
            complain("warning: %s reads no %s variables, so --mca and --tune reach it only with "
                     "--host %s",
                     *words, prefix, path);
        opal_description_destroy(theirs);
    }
}

/* ---- Validating ---- */

/*
 * Adds the settings that say which components and instances there are, and returns the list's new
 * end.
 */
static const char **add_components(const opal_description *all, const char **end) {
    const opal_param_info *path = lookup_param(all, opal__span_of("mca_base_component_path")).param;
    *end++ = path->name;
    *end++ = path->value;
    for (const opal_framework_info *within = all->frameworks; within; within = within->next) {
        for (const opal_component_info *each = within->components; each; each = each->next) {
            if (each->instance_of && each->params) {
                *end++ = each->params->name;
                *end++ = each->instance_of;
            }
        }
    }
    return end;
}

/* Validates in a context that has the ranks' components and instances, and no other settings but
 * the command line's. */
static opal_status validate(const opal_description *all, const char *const *settings,
                            opal__arena *arena, int *errors) {
    size_t length = 0, room = 5;
    while (settings[length])
        length++;
    for (const opal_framework_info *within = all->frameworks; within; within = within->next)
        for (const opal_component_info *each = within->components; each; each = each->next)
            room += 2;
    const char **pairs = opal__arena_alloc(arena, (room + length) * sizeof *pairs);
    if (!pairs)
        return OPAL_FAIL_MEMORY();
    const char **end = add_components(all, pairs);
    *end++ = "mca_base_component_show_load_errors";
    *end++ = "false";
    memcpy(end, settings, length * sizeof *settings);
    opal_context_options options = {.size = sizeof options,
                                    .env_prefix = "",
                                    .user_file = "",
                                    .system_file = "",
                                    .override_file = "",
                                    .command_line = pairs,
                                    .log = log_finding,
                                    .log_arg = errors,
                                    .host_files = host_files};
    opal_context *context = NULL;
    opal_status status = opal_context_create(&options, &context);
    if (status == OPAL_OK)
        status = opal_context_check(context, 0);
    opal_context_destroy(context);
    return status;
}

/* ---- Exporting ---- */

/* Sets a parameter's variable, and removes those for its other spellings, which would compete. */
static opal_status export(const char *prefix, const opal_param_info *param, const char *value) {
    for (char **entry = environ; *entry;) {
        opal__span name = {*entry, strcspn(*entry, "=")};
        if (!opal__span_skip(&name, prefix) || !lookup_is_named(param, name)) {
            entry++;
            continue;
        }
        for (char **rest = entry; *rest; rest++)
            rest[0] = rest[1];
    }
    char *variable = NULL;
    if (asprintf(&variable, "%s%s", prefix, param->name) < 0)
        return OPAL_FAIL_MEMORY();
    opal_status status = setenv(variable, value, 1) == 0
                             ? OPAL_OK
                             : OPAL_FAIL_ERRNO("cannot pass on --mca %s", param->name);
    free(variable);
    return status;
}

/* Exports a list of components to drop, without those that are not installed. */
static opal_status export_drops(const char *prefix, lookup_found found, const char *list) {
    char kept[OPAL_LINE_MAX] = "";
    for (const opal_component_info *each = found.framework->components; each; each = each->next) {
        opal__span rest = opal__span_of(list), name;
        while (opal__selection_next(&rest, &name))
            if (opal__span_is(name, opal__span_of(each->name)))
                opal__append(kept, sizeof kept, "%c%s", *kept ? ',' : '^', each->name);
    }
    return export(prefix, found.param, kept);
}

static opal_status export_known(const char *prefix, lookup_found found, const char *value) {
    if (strcmp(found.param->type, "selection") == 0 && opal__selection_drops(value))
        return export_drops(prefix, found, value);
    if (strcmp(found.param->name + strlen(found.framework->name), "_base_hint") != 0)
        return export(prefix, found.param, value);
    for (const opal_component_info *each = found.framework->components; each; each = each->next)
        if (opal__span_is(opal__span_trim(opal__span_of(value)), opal__span_of(each->name)))
            return export(prefix, found.param, value);
    return export(prefix, found.param, "");
}

static opal_status export_setting(const opal_description *all, const char *name,
                                  const char *value) {
    lookup_found found = lookup_param(all, opal__span_of(name));
    if (found.param)
        return export_known(all->env_prefix, found, value);
    opal__span start = {name, strcspn(name, "_")};
    for (const opal_framework_info *known = all->frameworks; known; known = known->next)
        if (opal__span_is(start, opal__span_of(known->name)))
            return OPAL_OK;
    /* A framework that is unknown here may be one that a wrapped program declares. */
    opal_param_info foreign = {.name = name, .synonyms = "", .deprecated = ""};
    return export(all->env_prefix, &foreign, value);
}

/* ---- All of it ---- */

/* Copies the settings, and strips the environment prefix from their names. */
static opal_status drop_prefixes(const char *const *given, opal__arena *arena,
                                 const char ***settings) {
    size_t length = 0;
    while (given[length])
        length++;
    opal_description *usual = NULL;
    const char **copy = *settings = opal__arena_alloc(arena, (length + 1) * sizeof *copy);
    opal_status status =
        lookup_describe((opal_context_options){.host_files = host_files}, NULL, &usual);
    for (size_t i = 0; status == OPAL_OK && copy && i < length; i += 2) {
        opal__span bare = lookup_bare_name(usual, given[i]);
        copy[i] = opal__arena_slice(arena, bare.at, bare.length);
        copy[i + 1] = given[i + 1];
    }
    opal_description_destroy(usual);
    return !copy || arena->exhausted ? OPAL_FAIL_MEMORY() : status;
}

static opal_status pass_on(const run_options *options, int *errors) {
    opal__arena arena = {0};
    const char **settings = NULL;
    opal_description *all = NULL; /* what a rank will have */
    opal_status status = drop_prefixes(options->settings, &arena, &settings);
    if (status == OPAL_OK)
        status = lookup_describe(
            (opal_context_options){.command_line = settings, .host_files = host_files}, NULL, &all);
    if (status == OPAL_OK && !*all->env_prefix)
        status = OPAL_FAIL(OPAL_ERR_UNSUPPORTED,
                           "%s takes no settings from the environment, so --mca and --tune cannot "
                           "reach it; use its own files",
                           all->host);
    if (status == OPAL_OK && !host_files)
        warn_of_wrapped(options->command + 1, all->env_prefix);
    if (status == OPAL_OK)
        status = validate(all, settings, &arena, errors);
    for (; status == OPAL_OK && *settings; settings += 2)
        status = export_setting(all, settings[0], settings[1]);
    opal_description_destroy(all);
    opal__arena_free(&arena);
    return status;
}

bool settings_export(const run_options *options) {
    int errors = 0;
    opal_status status = find_host(options);
    if (status == OPAL_OK && *options->settings)
        status = pass_on(options, &errors);
    if (status != OPAL_OK && errors == 0)
        complain("error: %s", opal_last_error());
    return status == OPAL_OK;
}

/* The ranks report what is wrong with these settings, so this does not. */
static void reclaim(const char *const *files) {
    opal_context *context = NULL;
    if (create_quietly(files, &context) == OPAL_OK)
        opal_segment_reclaim(context, NULL);
    opal_context_destroy(context);
}

/* Reclaims under libopal's settings too, which a host's libraries and children may use. */
void settings_reclaim_segments(void) {
    reclaim(NULL);
    if (host_files)
        reclaim(host_files);
}
