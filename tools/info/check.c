/* Validating the configuration in force, and --check FILE. */
#include "opal/util/os.h"
#include "tools/common/lookup.h"
#include "tools/info/listings.h"
#include "tools/info/system.h"

/* A bad setting has reached the findings through the log already. */
void info_validate(opal_context *context, unsigned flags, info_findings *findings) {
    opal_status status = opal_context_check(context, flags);
    if (status != OPAL_ERR_SETTING || findings->errors == 0)
        info_findings_add(findings, status);
}

/*
 * Unsets the variables with the prefix. An empty `env_prefix` would hide them too, but the prefix
 * is still needed, since names in a file may carry it.
 */
static opal_status forget_variables(const char *prefix) {
    opal__arena arena = {0};
    opal_status status = OPAL_OK;
    for (char **entry = opal__os_environment(); status == OPAL_OK && *prefix && *entry;) {
        opal__span variable = opal__span_of(*entry);
        if (!opal__span_skip(&variable, prefix) || !strchr(variable.at, '=')) {
            entry++;
            continue;
        }
        const char *name = opal__arena_slice(&arena, *entry, strcspn(*entry, "="));
        if (!name || !info_unset(name))
            status = OPAL_FAIL_ERRNO("cannot set the environment aside");
        entry = opal__os_environment();
    }
    opal__arena_free(&arena);
    return status;
}

/* The library at most warns about an unreadable user file. For --check that is an error. */
static opal_status require_readable(const opal_context_options *settings) {
    opal_description *description = NULL;
    opal_status status = lookup_describe(*settings, "mca", &description);
    const opal_file_info *file = description ? description->files : NULL;
    while (file && strcmp(file->role, "user") != 0)
        file = file->next;
    if (status == OPAL_OK && (!file || file->problem))
        status = OPAL_FAIL(OPAL_ERR_ARGUMENT, "cannot check \"%s\": %s", settings->user_file,
                           file ? file->problem
                                : "the name is empty, or mca_base_param_files replaces it");
    opal_description_destroy(description);
    return status;
}

static opal_status check_file(const opal_context_options *settings, unsigned flags,
                              info_findings *findings) {
    opal_context *context = NULL;
    opal_status status = require_readable(settings);
    if (status == OPAL_OK)
        status = opal_context_create(settings, &context);
    if (status == OPAL_OK)
        info_validate(context, flags, findings);
    opal_context_destroy(context);
    return status;
}

/*
 * Each file is checked as the user file of a new context. That context inherits only the command
 * line and the plugin path from the current configuration.
 */
opal_status info_check_files(opal_context_options settings, const char *const *files,
                             unsigned flags, info_findings *findings) {
    opal_description *in_force = NULL;
    opal_status status = lookup_describe(settings, "mca", &in_force);
    if (status != OPAL_OK)
        return status;
    const opal_param_info *path = info_row_of(in_force->frameworks, NULL, "component_path");
    const char *const defaults[] = {path->name, path->value, NULL};
    settings.system_file = settings.override_file = "";
    settings.defaults = defaults;
    status = forget_variables(in_force->env_prefix);
    for (; status == OPAL_OK && *files; files++) {
        settings.user_file = *files;
        info_findings_add(findings, check_file(&settings, flags, findings));
    }
    opal_description_destroy(in_force);
    return status;
}
