/*
 * Warnings and errors. One fault may be found by the check, by a listing and again in each file's
 * context, but it is reported only once.
 */
#include "tools/info/listings.h"

#include <stdio.h>

typedef struct info_finding {
    struct info_finding *next;
    const char *message;
    opal_log_level level;
} finding;

static const char *name_of(opal_log_level level) {
    return level == OPAL_LOG_ERROR ? "error" : "warning";
}

void info_findings_free(info_findings *findings) {
    opal__table_free(&findings->seen);
    opal__arena_free(&findings->arena);
}

/* With no memory to keep it, a finding is still printed and counted. */
static void keep(info_findings *findings, opal_log_level level, const char *message) {
    finding *kept = opal__arena_alloc(&findings->arena, sizeof *kept);
    const char *copy = opal__arena_copy(&findings->arena, message);
    void **place = kept && copy ? opal__table_place(&findings->seen, copy) : NULL;
    if (!place)
        return;
    *kept = (finding){.message = copy, .level = level};
    *(findings->last ? &findings->last->next : &findings->first) = kept;
    *place = findings->last = kept;
}

void info_findings_log(void *findings, opal_log_level level, const char *message) {
    info_findings *all = findings;
    fflush(stdout);
    if (level > OPAL_LOG_WARNING) {
        fprintf(stderr, "opal_info: %s\n", message);
        return;
    }
    const finding *earlier = opal__table_get(&all->seen, message);
    if (earlier && earlier->level <= level)
        return;
    fprintf(stderr, "opal_info: %s: %s\n", name_of(level), message);
    *(level == OPAL_LOG_ERROR ? &all->errors : &all->warnings) += 1;
    keep(all, level, message);
}

void info_findings_add(info_findings *findings, opal_status status) {
    if (status != OPAL_OK)
        info_findings_log(findings, OPAL_LOG_ERROR, opal_last_error());
}

void info_findings_list(const info_findings *findings, info_writer *out) {
    size_t errors = findings->errors, warnings = findings->warnings;
    if (errors + warnings == 0)
        info_heading(out, "No problems found.");
    else
        info_heading(out, "%zu error%s and %zu warning%s.", errors, errors == 1 ? "" : "s",
                     warnings, warnings == 1 ? "" : "s");
    info_open(out, "check");
    info_number(out, "errors", (int64_t)errors);
    info_number(out, "warnings", (int64_t)warnings);
    info_open_list(out, "finding");
    INFO_EACH (finding, kept, findings->first) {
        info_open(out, NULL);
        info_text(out, name_of(kept->level), kept->message);
        info_close(out);
    }
    info_close(out);
    info_close(out);
}
