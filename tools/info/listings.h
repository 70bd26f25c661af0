/* The listings about the installation, its components and its settings. */
#ifndef OPAL_TOOLS_INFO_LISTINGS_H
#define OPAL_TOOLS_INFO_LISTINGS_H

#include "opal/util/arena.h"
#include "opal/util/table.h"
#include "tools/info/info.h"

#define INFO_EACH(type, item, first) for (const type *item = (first); item; item = item->next)

/* installation.c. A `name` is one that opal_context_path() takes, or "all". */
void info_version(const info_run *run);
opal_status info_paths(const info_run *run, const char *name);
void info_arch(const info_run *run);
opal_status info_hostname(const info_run *run);
void info_config(const info_run *run);

/* Written by the build. */
extern const char info_build_arch[], info_build_arguments[];

/* components.c. A NULL `framework` stands for all. */
opal_status info_components(const info_run *run);
opal_status info_explain(const info_run *run, const char *framework);
opal_status info_failed(const info_run *run);

/* Opens the groups mca:FRAMEWORK:COMPONENT, and closes them. */
void info_open_component(info_writer *out, const char *framework, const char *component);
void info_close_component(info_writer *out);

/*
 * The parameter FRAMEWORK_COMPONENT_ROW, or NULL. A NULL `component` means "base", and an empty
 * `row` means the framework's selection list.
 */
const opal_param_info *info_row_of(const opal_framework_info *framework,
                                   const opal_component_info *component, const char *row);

/* params.c. `components` is a comma list, or NULL for all. */
opal_status info_params(const info_run *run, const char *framework, const char *components);
opal_status info_search(const info_run *run, const char *text);
opal_status info_changed(const info_run *run);

/* template.c, why.c and markdown.c. The last makes a context of its own, which reads no setting. */
opal_status info_template(const info_run *run);
opal_status info_why(const info_run *run, const char *name);
opal_status info_markdown(const info_run *run, opal_context_options settings);

/* findings.c: warnings and errors. Each goes to standard error, once. */
typedef struct info_findings {
    size_t errors, warnings;
    opal__arena arena;
    opal__table seen;
    struct info_finding *first, *last;
} info_findings;

/* A zeroed struct has none. */
void info_findings_free(info_findings *findings);
/* An opal_log_fn, whose argument is the findings. */
void info_findings_log(void *findings, opal_log_level level, const char *message);
/* Adds opal_last_error(), unless the status is OPAL_OK. */
void info_findings_add(info_findings *findings, opal_status status);
/* The result of --check. */
void info_findings_list(const info_findings *findings, info_writer *out);

/* check.c. `flags` are for opal_context_check(), and `files` ends in NULL. */
void info_validate(opal_context *context, unsigned flags, info_findings *findings);
opal_status info_check_files(opal_context_options settings, const char *const *files,
                             unsigned flags, info_findings *findings);

#endif
