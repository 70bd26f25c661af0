#include "tools/common/lookup.h"

#include "opal/util/os.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef _WIN32
#define PROGRAM_SUFFIX ".exe"
#else
#define PROGRAM_SUFFIX ""
#endif

static bool is_file(const char *path, int mode) {
    struct stat file;
    return stat(path, &file) == 0 && !S_ISDIR(file.st_mode) && access(path, mode) == 0;
}

bool lookup_program(const char *name, int mode, char path[OPAL_LINE_MAX]) {
    if (strchr(name, '/'))
        return snprintf(path, OPAL_LINE_MAX, "%s", name) < OPAL_LINE_MAX;
    const char *suffix = PROGRAM_SUFFIX;
    if (strstr(name, suffix))
        suffix = "";
    for (const char *folder = getenv("PATH"), *end; folder; folder = end ? end + 1 : NULL) {
        end = strchr(folder, OPAL_OS_PATH_SEPARATOR);
        int length = (int)(end ? (size_t)(end - folder) : strlen(folder));
        /* An empty entry stands for the working directory. */
        snprintf(path, OPAL_LINE_MAX, "%.*s%s/%s%s", length, folder, length ? "" : ".", name,
                 suffix);
        if (is_file(path, mode))
            return true;
    }
    return false;
}

static void log_nothing(void *arg, opal_log_level level, const char *message) {
    (void)arg, (void)level, (void)message;
}

opal_status lookup_describe(opal_context_options options, const char *framework,
                            opal_description **description) {
    options.size = sizeof options;
    options.log = log_nothing;
    opal_context *context = NULL;
    opal_status status = opal_context_create(&options, &context);
    if (status == OPAL_OK)
        status = opal_context_describe(context, framework, description);
    opal_context_destroy(context);
    return status;
}

bool lookup_is_named(const opal_param_info *param, opal__span name) {
    return opal__span_is(opal__span_of(param->name), name) ||
           opal__list_index(param->synonyms, name) >= 0 ||
           opal__list_index(param->deprecated, name) >= 0;
}

/* A parameter's real name takes precedence over another parameter's synonym. */
static void search(lookup_found *found, lookup_found each, opal__span name) {
    for (; each.param; each.param = each.param->next)
        if (opal__span_is(opal__span_of(each.param->name), name) ||
            (!found->param && lookup_is_named(each.param, name)))
            *found = each;
}

lookup_found lookup_param(const opal_description *all, opal__span name) {
    lookup_found found = {NULL, NULL, NULL};
    for (const opal_framework_info *within = all->frameworks; within; within = within->next) {
        search(&found, (lookup_found){within, NULL, within->params}, name);
        for (const opal_component_info *each = within->components; each; each = each->next)
            search(&found, (lookup_found){within, each, each->params}, name);
    }
    return found;
}

opal__span lookup_bare_name(const opal_description *all, const char *name) {
    opal__span bare = opal__span_trim(opal__span_of(name));
    /* A host's prefix may be the name of its framework. */
    if (!lookup_param(all, bare).param && !opal__span_skip(&bare, LOOKUP_PREFIX))
        opal__span_skip(&bare, all->env_prefix);
    return bare;
}

opal__span lookup_name_part(const char *argument) {
    opal__span name = opal__span_trim(opal__span_of(argument));
    size_t length = strcspn(name.at, "= \t\r\n");
    return (opal__span){name.at, length < name.length ? length : name.length};
}

bool lookup_is_name(const char *argument) {
    size_t length = lookup_name_part(argument).length;
    return length && length == opal__span_trim(opal__span_of(argument)).length;
}
