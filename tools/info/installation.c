/* --version, --path, --arch, --hostname and --config. */
#include "opal/util/list.h"
#include "tools/common/fields.h"
#include "tools/info/listings.h"
#include "tools/info/system.h"

#include <string.h>

void info_version(const info_run *run) {
    info_heading(run->out, "libopal %s", opal_library_version());
    info_text(run->out, "package", "libopal");
    info_open(run->out, "opal");
    info_open(run->out, "version");
    info_text(run->out, "full", opal_library_version());
    info_close(run->out);
    info_close(run->out);
}

static opal_status list_path(const info_run *run, const char *name) {
    const char *path = NULL;
    opal_status status = opal_context_path(run->context, name, &path);
    if (status != OPAL_OK)
        return status;
    info_row(run->out, 2, name, "%s", path);
    info_open(run->out, "path");
    info_value(run->out, name, path);
    info_close(run->out);
    return OPAL_OK;
}

opal_status info_paths(const info_run *run, const char *name) {
    static const char *const names[] = {"prefix",     "bindir",  "libdir",     "libexecdir",
                                        "includedir", "datadir", "sysconfdir", "pkglibdir"};
    if (strcmp(name, "all") != 0)
        return list_path(run, name);
    opal_status status = OPAL_OK;
    info_heading(run->out, "Paths");
    for (size_t i = 0; i < OPAL_COUNT(names) && status == OPAL_OK; i++)
        status = list_path(run, names[i]);
    return status;
}

static void list_fact(const info_run *run, const char *key, const char *label, const char *text) {
    info_row(run->out, 2, label, "%s", text);
    info_open(run->out, "config");
    info_text(run->out, key, text);
    info_close(run->out);
}

void info_arch(const info_run *run) {
    list_fact(run, "arch", "architecture", info_build_arch);
}

opal_status info_hostname(const info_run *run) {
    char name[256] = "";
    if (!info_host_name(name, sizeof name - 1))
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "the system does not tell this machine's name");
    list_fact(run, "host", "host name", name);
    return OPAL_OK;
}

void info_config(const info_run *run) {
#ifdef __clang__
    const char *compiler = __VERSION__;
#else
    const char *compiler = "GCC " __VERSION__;
#endif
    info_heading(run->out, "Build");
    info_arch(run);
    list_fact(run, "cli", "configured with", info_build_arguments);
    list_fact(run, "compiler", "compiler", compiler);
    list_fact(run, "json", "--json", info_json_built ? "yes" : "no");
}
