/* opal_info: what is installed, how it is configured, and why each component is or is not used. */
#include "opal/util/os.h"
#include "opal/util/text.h"
#include "tools/info/listings.h"
#include "tools/info/options.h"
#include "tools/info/system.h"

#include <stdlib.h>

static opal_status create_context(const opal_context_options *settings, const char *const *hosts,
                                  opal_context **context) {
    opal_status status = opal_context_create(settings, context);
    for (; status == OPAL_OK && *hosts; hosts++)
        status = opal_context_read_host(*context, *hosts);
    return status;
}

/* A bad setting has reached the findings through the log already. */
static void validate(opal_context *context, unsigned flags, info_findings *findings) {
    opal_status status = opal_context_check(context, flags);
    if (status != OPAL_ERR_SETTING || findings->errors == 0)
        info_findings_add(findings, status);
}

/* ---- --check FILE... ---- */

static void ignore(void *arg, opal_log_level level, const char *message) {
    (void)arg, (void)level, (void)message;
}

/* An empty prefix would hide the variables too, but a file may have the prefix before its names. */
static opal_status forget_variables(const char *prefix, opal__arena *arena) {
    for (char **entry = opal__os_environment(); *prefix && *entry;) {
        opal__span variable = opal__span_of(*entry);
        if (!opal__span_skip(&variable, prefix) || !strchr(variable.at, '=')) {
            entry++;
            continue;
        }
        const char *name = opal__arena_slice(arena, *entry, strcspn(*entry, "="));
        if (!name || !info_unset(name))
            return OPAL_FAIL_ERRNO("cannot set the environment aside");
        entry = opal__os_environment();
    }
    return OPAL_OK;
}

/* The library at most warns of a user's file that it cannot read. Here that is one error. */
static opal_status require_readable(opal_context_options settings) {
    settings.log = ignore;
    opal_context *context = NULL;
    opal_description *description = NULL;
    opal_status status = opal_context_create(&settings, &context);
    if (status == OPAL_OK)
        status = opal_context_describe(context, "mca", &description);
    const opal_file_info *file = description ? description->files : NULL;
    while (file && strcmp(file->role, "user") != 0)
        file = file->next;
    if (status == OPAL_OK && (!file || file->problem))
        status = OPAL_FAIL(OPAL_ERR_ARGUMENT, "cannot check \"%s\": %s", settings.user_file,
                           file ? file->problem
                                : "the name is empty, or mca_base_param_files replaces it");
    opal_description_destroy(description);
    opal_context_destroy(context);
    return status;
}

static opal_status check_file(const info_options *options, const opal_context_options *settings,
                              info_findings *findings) {
    opal_context *context = NULL;
    opal_status status = require_readable(*settings);
    if (status == OPAL_OK)
        status = create_context(settings, options->hosts, &context);
    if (status == OPAL_OK)
        validate(context, OPAL_CHECK_STRICT, findings);
    opal_context_destroy(context);
    return status;
}

/* Each file is the user's file of a context of its own. Of the configuration in force, that gets
 * just the command line and the plugin path. */
static opal_status check_files(info_options *options, info_findings *findings) {
    opal_context_options alone = options->context;
    alone.log = ignore;
    opal_context *context = NULL;
    const char *path = NULL;
    opal_status status = opal_context_create(&alone, &context);
    if (status == OPAL_OK)
        status = opal_param_get(context, "mca_base_component_path", &path);
    if (status == OPAL_OK)
        status =
            forget_variables(alone.env_prefix ? alone.env_prefix : "OPAL_MCA_", &options->arena);
    const char *const defaults[] = {"mca_base_component_path", path, NULL};
    alone.system_file = alone.override_file = "";
    alone.defaults = defaults;
    alone.log = info_findings_log;
    for (const char **file = options->checked; status == OPAL_OK && *file; file++) {
        alone.user_file = *file;
        info_findings_add(findings, check_file(options, &alone, findings));
    }
    opal_context_destroy(context);
    return status;
}

/* ---- The listings ---- */

static const char *unless_all(const char *name) {
    return name && *name && !opal__span_is(opal__span_of(name), opal__span_of("all")) ? name : NULL;
}

static opal_status list_overview(const info_run *run, bool all) {
    info_version(run);
    opal_status status = info_paths(run, all ? "all" : "prefix");
    if (all)
        info_config(run);
    else
        info_arch(run);
    if (status == OPAL_OK)
        status = info_components(run);
    return status == OPAL_OK && all ? info_params(run, NULL, NULL) : status;
}

static opal_status list(const info_run *run, const info_request *request) {
    const char *const *words = request->words;
    switch (request->listing) {
    case INFO_SUMMARY:
    case INFO_ALL:
        return list_overview(run, request->listing == INFO_ALL);
    case INFO_VERSION:
        info_version(run);
        break;
    case INFO_PATH:
        return info_paths(run, words[0]);
    case INFO_ARCH:
        info_arch(run);
        break;
    case INFO_HOSTNAME:
        return info_hostname(run);
    case INFO_CONFIG:
        info_config(run);
        break;
    case INFO_PARAM:
        return info_params(run, unless_all(words[0]), unless_all(words[1]));
    case INFO_SEARCH:
        return info_search(run, words[0]);
    case INFO_CHANGED:
        return info_changed(run);
    case INFO_TEMPLATE:
        return info_template(run);
    case INFO_CHECK:
        break; /* its result comes last */
    case INFO_EXPLAIN:
        return info_explain(run, unless_all(words[0]));
    case INFO_FAILED:
        return info_failed(run);
    case INFO_SEGMENTS:
        return info_segments(run);
    case INFO_DEVICES:
        return info_devices(run);
    }
    return OPAL_OK;
}

static opal_status list_all(const info_options *options, info_run *run) {
    /* A script that asks for a path or the version gets it, whatever the settings are. */
    const unsigned facts = 1U << INFO_VERSION | 1U << INFO_PATH | 1U << INFO_ARCH |
                           1U << INFO_HOSTNAME | 1U << INFO_CONFIG;
    unsigned flags = (info_options_request(options, INFO_CHECK) ? OPAL_CHECK_STRICT : 0U) |
                     (info_options_request(options, INFO_FAILED) ? OPAL_CHECK_LOAD : 0U);
    opal_status status = create_context(&options->context, options->hosts, &run->context);
    if (status == OPAL_OK && options->listings & ~facts)
        validate(run->context, flags, run->findings);
    for (size_t i = 0; status == OPAL_OK && i < options->request_count; i++) {
        const info_request *request = &options->requests[i];
        /* A level hides parameters and adds to devices, so the defaults lie at opposite ends. */
        int level = request->listing == INFO_DEVICES ? 1 : 9;
        run->level = options->level ? options->level : level;
        info_findings_add(run->findings, list(run, request));
    }
    opal_context_destroy(run->context);
    return status;
}

static opal_status serve(info_options *options, info_findings *findings) {
    info_run run = {.findings = findings,
                    .style = options->help ? INFO_PLAIN : options->style,
                    .clean = options->clean,
                    .test = options->test};
    opal_status status = info_writer_create(run.style, info_terminal_width(), &run.out);
    if (status != OPAL_OK)
        return status;
    options->context.log = info_findings_log;
    options->context.log_arg = findings;
    if (options->help) {
        info_options_help(run.out);
    } else {
        status = *options->checked ? check_files(options, findings) : list_all(options, &run);
        info_findings_add(findings, status);
        if (info_options_request(options, INFO_CHECK))
            info_findings_list(findings, run.out);
    }
    return info_writer_finish(run.out);
}

int main(int argc, char **argv) {
    info_findings findings = {0};
    info_options options = {0};
    opal_status status = info_options_parse(argc, argv, &options);
    if (status == OPAL_OK)
        status = serve(&options, &findings);
    info_findings_add(&findings, status);
    bool failed =
        findings.errors || (findings.warnings && info_options_request(&options, INFO_CHECK));
    info_findings_free(&findings);
    opal__arena_free(&options.arena);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
