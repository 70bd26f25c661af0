/* The --mca settings: validated here once, so that N ranks do not each report the same mistake. The
 * ranks get them through the environment, under their real names, and without what drew a warning.
 */
#include "tools/run/run.h"

#include "opal/util/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PREFIX "OPAL_MCA_"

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

static bool is_named(const opal_param_info *param, opal__span name) {
    return opal__list_index(param->name, name) >= 0 ||
           opal__list_index(param->synonyms, name) >= 0 ||
           opal__list_index(param->deprecated, name) >= 0;
}

/* Sets a parameter's variable, and removes those for its other spellings, which would compete. */
static opal_status export(const opal_param_info *param, const char *value) {
    for (char **entry = environ; *entry;) {
        opal__span name = {*entry, strcspn(*entry, "=")};
        if (!opal__span_skip(&name, PREFIX) || !is_named(param, name)) {
            entry++;
            continue;
        }
        for (char **rest = entry; *rest; rest++)
            rest[0] = rest[1];
    }
    char *variable = NULL;
    if (asprintf(&variable, PREFIX "%s", param->name) < 0)
        return OPAL_FAIL_MEMORY();
    opal_status status = setenv(variable, value, 1) == 0
                             ? OPAL_OK
                             : OPAL_FAIL_ERRNO("cannot pass on --mca %s", param->name);
    free(variable);
    return status;
}

/* Exports a list of components to drop, without those that are not installed. */
static opal_status export_drops(const opal_framework_info *framework, const opal_param_info *param,
                                const char *list) {
    char kept[OPAL_LINE_MAX] = "";
    for (const opal_component_info *known = framework->components; known; known = known->next) {
        opal__span rest = opal__span_of(list), name;
        while (opal__selection_next(&rest, &name))
            if (opal__span_is(name, opal__span_of(known->name)))
                opal__append(kept, sizeof kept, "%c%s", *kept ? ',' : '^', known->name);
    }
    return export(param, kept);
}

static opal_status export_known(const opal_framework_info *framework, const opal_param_info *param,
                                const char *value) {
    if (strcmp(param->type, "selection") == 0 && opal__selection_drops(value))
        return export_drops(framework, param, value);
    if (strcmp(param->name + strlen(framework->name), "_base_hint") != 0)
        return export(param, value);
    for (const opal_component_info *known = framework->components; known; known = known->next)
        if (opal__span_is(opal__span_trim(opal__span_of(value)), opal__span_of(known->name)))
            return export(param, value);
    return export(param, "");
}

static const opal_param_info *find_param(const opal_framework_info *framework, opal__span name) {
    for (const opal_param_info *param = framework->params; param; param = param->next)
        if (is_named(param, name))
            return param;
    for (const opal_component_info *known = framework->components; known; known = known->next)
        for (const opal_param_info *param = known->params; param; param = param->next)
            if (is_named(param, name))
                return param;
    return NULL;
}

static opal_status export_setting(const opal_description *all, const char *text,
                                  const char *value) {
    opal__span name = opal__span_trim(opal__span_of(text));
    opal__span start = {name.at, strcspn(name.at, "_")};
    bool validated = false;
    for (const opal_framework_info *known = all->frameworks; known; known = known->next) {
        const opal_param_info *param = find_param(known, name);
        if (param)
            return export_known(known, param, value);
        validated |= opal__span_is(start, opal__span_of(known->name));
    }
    /* A framework that is unknown here may be one that the program declares. */
    opal_param_info foreign = {.name = text, .synonyms = "", .deprecated = ""};
    return validated ? OPAL_OK : export(&foreign, value);
}

/* Makes a context that sees the ranks' components, and no settings but the command line's. */
static opal_status create_validator(const run_options *options, int *errors,
                                    opal_context **validator) {
    static const char *const defaults[] = {"mca_base_component_show_load_errors", "false", NULL};
    opal_context_options wanted = {
        .size = sizeof wanted, .command_line = options->settings, .log = log_nothing};
    opal_context *as_a_rank = NULL;
    opal_status status = opal_context_create(&wanted, &as_a_rank);
    if (status == OPAL_OK)
        status = opal_param_get(as_a_rank, "mca_base_component_path", &wanted.component_path);
    if (status == OPAL_OK) {
        wanted.env_prefix = wanted.user_file = wanted.system_file = wanted.override_file = "";
        wanted.defaults = defaults;
        wanted.log = log_finding;
        wanted.log_arg = errors;
        status = opal_context_create(&wanted, validator);
    }
    opal_context_destroy(as_a_rank);
    return status;
}

bool settings_find_program(const char *name, int mode, char *path, size_t size) {
    if (strchr(name, '/'))
        return (size_t)snprintf(path, size, "%s", name) < size;
    const char *folders = getenv("PATH");
    opal__span rest = opal__span_of(folders ? folders : ""), folder;
    while (opal__span_next(&rest, ':', &folder)) {
        snprintf(path, size, "%.*s/%s", OPAL_SPAN(folder), name);
        if (access(path, mode) == 0)
            return true;
    }
    return false;
}

bool settings_export(const run_options *options) {
    if (!*options->settings)
        return true;
    int errors = 0;
    opal_context *validator = NULL;
    opal_description *all = NULL;
    opal_status status = create_validator(options, &errors, &validator);
    if (status == OPAL_OK) {
        /* A program may declare frameworks and components itself. A script has none to be read. */
        char program[OPAL_LINE_MAX];
        if (settings_find_program(options->command[0], X_OK, program, sizeof program))
            opal_context_read_host(validator, program);
        status = opal_context_check(validator, 0);
    }
    if (status == OPAL_OK)
        status = opal_context_describe(validator, NULL, &all);
    for (const char **setting = options->settings; status == OPAL_OK && *setting; setting += 2)
        status = export_setting(all, setting[0], setting[1]);
    if (status != OPAL_OK && errors == 0)
        complain("error: %s", opal_last_error());
    opal_description_destroy(all);
    opal_context_destroy(validator);
    return status == OPAL_OK;
}

/* The ranks report what is wrong with these settings, so this does not. */
void settings_reclaim_segments(void) {
    opal_context_options options = {.size = sizeof options, .log = log_nothing};
    opal_context *context = NULL;
    if (opal_context_create(&options, &context) == OPAL_OK)
        opal_segment_reclaim(context, NULL);
    opal_context_destroy(context);
}
