/* opal_info: what is installed, how it is configured, and why each component is or is not used. */
#include "opal/util/text.h"
#include "tools/info/listings.h"
#include "tools/info/options.h"
#include "tools/info/system.h"

#include <stdlib.h>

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

static opal_status list(const info_run *run, const info_options *options,
                        const info_request *request) {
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
    case INFO_WHY:
        return info_why(run, words[0]);
    case INFO_MARKDOWN:
        return info_markdown(run, options->context);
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

static unsigned check_flags(const info_options *options) {
    unsigned flags = info_options_request(options, INFO_FAILED) ? OPAL_CHECK_LOAD : 0U;
    if (info_options_request(options, INFO_CHECK)) /* a file may be only part of a configuration */
        flags |= OPAL_CHECK_STRICT | (*options->checked ? 0U : OPAL_CHECK_REQUIRED);
    return options->load ? flags | OPAL_CHECK_LOAD | OPAL_CHECK_VALIDATE : flags;
}

static opal_status list_all(const info_options *options, info_run *run) {
    /* A script that asks for one of these gets it, whatever the settings are. */
    const unsigned facts = 1U << INFO_VERSION | 1U << INFO_PATH | 1U << INFO_ARCH |
                           1U << INFO_HOSTNAME | 1U << INFO_CONFIG | 1U << INFO_MARKDOWN;
    opal_status status = opal_context_create(&options->context, &run->context);
    if (status == OPAL_OK && options->listings & ~facts)
        info_validate(run->context, check_flags(options), run->findings);
    for (size_t i = 0; status == OPAL_OK && i < options->request_count; i++) {
        const info_request *request = &options->requests[i];
        /*
         * --level hides parameters but adds detail to devices, so the two have opposite defaults.
         */
        int level = request->listing == INFO_DEVICES ? 1 : 9;
        run->level = options->level ? options->level : level;
        info_findings_add(run->findings, list(run, options, request));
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
        status = *options->checked ? info_check_files(options->context, options->checked,
                                                      check_flags(options), findings)
                                   : list_all(options, &run);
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
