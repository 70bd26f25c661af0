#include "mca/base/files.h"

#include "mca/base/config_file.h"
#include "mca/base/log.h"
#include "mca/base/param.h"
#include "mca/base/paths.h"
#include "mca/base/settings.h"
#include "opal/util/os.h"

#include <dirent.h>
#include <stdlib.h>

enum { WARNINGS_PER_FILE = 50, SITE_FILES_MOST = 1000 };

void opal__reading_free(opal__reading *reading) {
    opal__table_free(&reading->settings.by_name);
    opal__arena_free(&reading->arena);
}

void opal__note_add(opal_context *context, opal__note **notes, const char *text) {
    opal__note *note = opal__arena_alloc(&context->reading.arena, sizeof *note);
    if (note && text) {
        *note = (opal__note){*notes, text};
        *notes = note;
    }
    context->arena.exhausted |= context->reading.arena.exhausted;
}

/* Records a file or line that cannot be read. At start-up it is skipped with a warning. A reload
 * fails instead, because skipping it would reset values to their defaults. `place` may be NULL if
 * out of memory. */
static void skip(opal_context *context, const char *place, const char *verb, const char *why) {
    opal__reading *reading = &context->reading;
    if (place && !reading->fault)
        reading->fault = opal__arena_printf(&reading->arena, "%s cannot be read: %s", place, why);
    if (place && !context->reloader)
        opal__context_log(context, OPAL_LOG_WARNING, "%s%s: %s", place, verb, why);
}

typedef struct open_file {
    opal_context *context;
    opal_file_info *file;
    opal__tier tier;
    size_t unreadable;
} open_file;

static void on_setting(void *arg, size_t line, opal__span name, opal__span value) {
    open_file *open = arg;
    opal__arena *arena = &open->context->reading.arena;
    open->file->settings++;
    name = opal__span_trim(name);
    value = opal__span_trim(value);
    opal__settings_add(open->context,
                       (opal__setting){.written = opal__arena_slice(arena, name.at, name.length),
                                       .text = opal__arena_slice(arena, value.at, value.length),
                                       .source = opal__arena_printf(arena, "file (%s:%zu)",
                                                                    open->file->path, line),
                                       .tier = open->tier,
                                       .file = open->context->reading.file_count});
}

static void on_variable(void *arg, size_t line, opal__span text) {
    open_file *open = arg;
    opal__reading *reading = &open->context->reading;
    opal__span name = {NULL, 0}; /* its value may be a secret */
    opal__span_next(&text, '=', &name);
    opal__note_add(
        open->context, &reading->remarks,
        opal__arena_printf(&reading->arena,
                           "%s:%zu: -x %.*s is skipped, since libopal sets no environment variable",
                           open->file->path, line, (int)name.length, name.at ? name.at : ""));
}

static void on_unreadable(void *arg, size_t line, const char *why) {
    open_file *open = arg;
    opal__arena *arena = &open->context->reading.arena;
    if (++open->unreadable <= WARNINGS_PER_FILE)
        skip(open->context, opal__arena_printf(arena, "%s:%zu", open->file->path, line),
             ": line skipped", why);
}

/* `listed` means that the file is expected to exist, so its absence is reported. */
static void read_file(opal_context *context, const char *path, const char *role, opal__tier tier,
                      bool listed) {
    opal__reading *reading = &context->reading;
    opal_file_info *file = opal__arena_alloc(&reading->arena, sizeof *file);
    const char *absolute = opal__path_anchor(context, &reading->arena, path);
    if (!file || !absolute)
        return;
    *file = (opal_file_info){.path = path, .role = role};
    *(reading->last_file ? (opal_file_info **)&reading->last_file->next : &reading->files) = file;
    reading->last_file = file;
    reading->file_count++;

    opal__arena scratch = {0};
    opal__span text;
    opal_status status = opal__config_load(&scratch, absolute, &text);
    open_file open = {.context = context, .file = file, .tier = tier};
    if (status == OPAL_OK) {
        opal__config_parse(&(opal__config_reader){on_setting, on_variable, on_unreadable, &open},
                           text);
    } else {
        file->problem = opal__arena_copy(&reading->arena, opal_last_error());
        if (listed || status != OPAL_ERR_NOT_FOUND)
            skip(context, opal__arena_printf(&scratch, "the %s file %s", role, path), " is skipped",
                 opal_last_error());
    }
    if (open.unreadable > WARNINGS_PER_FILE && !context->reloader)
        opal__context_log(context, OPAL_LOG_WARNING,
                          "%s: %zu more lines skipped; is it a parameter file?", path,
                          open.unreadable - WARNINGS_PER_FILE);
    context->arena.exhausted |= scratch.exhausted;
    opal__arena_free(&scratch);
}

/* Expands the path of the override, user or system file. Returns NULL if the host has disabled that
 * file, or if the path starts with `~` and there is no home directory. */
static const char *usual_path(opal_context *context, const char *path) {
    if (!*path || (*path == '~' && !context->places.home))
        return NULL;
    return opal__path_expand(context, &context->reading.arena, opal__span_of(path));
}

static void read_listed_files(opal_context *context, const char *list, const char *role,
                              opal__tier tier) {
    opal__span rest = opal__span_of(list), path;
    if (opal__span_is(rest, opal__span_of("none")))
        return;
    while (opal__span_next(&rest, ',', &path))
        read_file(context, opal__arena_slice(&context->reading.arena, path.at, path.length), role,
                  tier, true);
}

/* Whether to read a file in the site directory. Other files get a remark, except for hidden files,
 * READMEs and backups such as NAME.conf~ and NAME.conf.dpkg-old. */
static bool is_site_file(opal_context *context, const char *folder, const char *name) {
    const char *suffix = strrchr(name, '.');
    if (*name != '.' && !strstr(name, ".conf") && strncmp(name, "README", strlen("README")) != 0)
        opal__note_add(context, &context->reading.remarks,
                       opal__arena_printf(&context->reading.arena,
                                          "%s/%s is never read: its name must end in .conf", folder,
                                          name));
    return *name != '.' && suffix && strcmp(suffix, ".conf") == 0;
}

static int last_name_first(const void *left, const void *right) {
    return strcmp(*(const char *const *)right, *(const char *const *)left);
}

static void read_site_files(opal_context *context, const char *system_file) {
    opal__arena *arena = &context->reading.arena;
    const char *path = opal__arena_printf(arena, "%s.d", system_file);
    const char *absolute = opal__path_anchor(context, arena, path);
    DIR *folder = absolute ? opendir(absolute) : NULL;
    if (!folder) {
        context->arena.exhausted |= !absolute || errno == ENOMEM;
        if (absolute && errno != ENOENT && errno != ENOTDIR && errno != ENOMEM) {
            opal_last_error_set_errno("it cannot be opened");
            skip(context, path, " is skipped", opal_last_error());
        }
        return;
    }
    const char **files = opal__arena_alloc(arena, (SITE_FILES_MOST + 1) * sizeof *files);
    size_t count = 0;
    for (const struct dirent *entry;
         files && count <= SITE_FILES_MOST && (entry = readdir(folder));)
        if (is_site_file(context, path, entry->d_name))
            files[count++] = opal__arena_printf(arena, "%s/%s", path, entry->d_name);
    closedir(folder);
    if (count > SITE_FILES_MOST)
        skip(context, path, " is skipped", "it has more than the limit of 1000 files");
    if (count > SITE_FILES_MOST || !files || arena->exhausted)
        return;
    qsort(files, count, sizeof *files, last_name_first);
    for (size_t i = 0; i < count; i++)
        read_file(context, files[i], "site", OPAL__SYSTEM_FILE, true);
}

void opal__files_read(opal_context *context) {
    const opal_context_options *options = &context->options;
    const char *tune = opal__base_param(context, "mca_base_tune_files");
    const char *listed = opal__base_param(context, "mca_base_param_files"), *path;
    if ((path = usual_path(context, options->override_file)))
        read_file(context, path, "override", OPAL__OVERRIDE_FILE, false);
    read_listed_files(context, tune, "tune", OPAL__TUNE_FILES);
    read_listed_files(context, listed, "listed", OPAL__USER_FILES);
    if (!*listed && !opal__os_privileged() && (path = usual_path(context, options->user_file)))
        read_file(context, path, "user", OPAL__USER_FILES, false);
    if (!*listed && (path = usual_path(context, options->system_file))) {
        read_site_files(context, path);
        read_file(context, path, "system", OPAL__SYSTEM_FILE, false);
    }
    context->arena.exhausted |= context->reading.arena.exhausted;
}
