/* Gathering settings from their sources, and ranking them. A setting is only a name and a text
 * here; param.c gives it a meaning. */
#include "mca/base/base.h"

#include "mca/base/config_file.h"
#include "opal/util/os.h"

#include <stdlib.h>

enum { WARNINGS_PER_FILE = 50 };

const char *opal__settings_key(opal__arena *arena, opal__span name) {
    name = opal__span_trim(name);
    char *key = opal__arena_slice(arena, name.at, name.length);
    for (char *at = key; at && *at; at++)
        *at = opal__lower(*at);
    return key;
}

static void add_setting(opal_context *context, opal__span name, opal__span text, opal__tier tier,
                        size_t file, const char *source) {
    opal__arena *arena = &context->arena;
    text = opal__span_trim(text);
    opal__setting made = {.name = opal__settings_key(arena, name),
                          .written = opal__arena_slice(arena, name.at, name.length),
                          .text = opal__arena_slice(arena, text.at, text.length),
                          .source = source,
                          .tier = tier,
                          .file = file,
                          .serial = context->last_setting ? context->last_setting->serial + 1 : 0};
    opal__setting *setting = opal__arena_alloc(arena, sizeof *setting);
    void **place = arena->exhausted ? NULL : opal__table_place(&context->by_name, made.name);
    if (!place) {
        arena->exhausted = true;
        return;
    }
    made.same_name = *place;
    *setting = made;
    *place = setting;
    *(context->last_setting ? &context->last_setting->next : &context->settings) = setting;
    context->last_setting = setting;
}

void opal__settings_take_pairs(opal_context *context, const char *const *pairs, opal__tier tier,
                               const char *source) {
    for (; pairs && *pairs; pairs += 2)
        add_setting(context, opal__span_of(pairs[0]), opal__span_of(pairs[1]), tier, 0, source);
}

void opal__settings_take_environment(opal_context *context) {
    if (!*context->options.env_prefix || opal__os_privileged())
        return;
    for (char **variable = opal__os_environment(); *variable; variable++) {
        const char *equals = strchr(*variable, '=');
        opal__span name = {*variable, equals ? (size_t)(equals - *variable) : 0};
        if (equals && opal__span_skip(&name, context->options.env_prefix))
            add_setting(context, name, opal__span_of(equals + 1), OPAL__ENVIRONMENT, 0,
                        "environment");
    }
}

typedef struct file_reading {
    opal_context *context;
    opal_file_info *file;
    opal__tier tier;
    size_t unreadable;
} file_reading;

static void on_setting(void *arg, size_t line, opal__span name, opal__span value) {
    file_reading *reading = arg;
    opal_context *context = reading->context;
    reading->file->settings++;
    add_setting(context, name, value, reading->tier, context->file_count,
                opal__arena_printf(&context->arena, "file (%s:%zu)", reading->file->path, line));
}

static void on_variable(void *arg, size_t line, opal__span text) {
    file_reading *reading = arg;
    opal_context *context = reading->context;
    const char *remark = opal__arena_printf(
        &context->arena, "%s:%zu: -x %.*s is skipped, since libopal sets no environment variable",
        reading->file->path, line, OPAL_SPAN(text));
    opal__note_add(context, &context->remarks, remark);
}

static void on_unreadable(void *arg, size_t line, const char *why) {
    file_reading *reading = arg;
    if (++reading->unreadable <= WARNINGS_PER_FILE)
        opal__context_log(reading->context, OPAL_LOG_WARNING, "%s:%zu: line skipped: %s",
                          reading->file->path, line, why);
}

/* `listed`: a user named the file, so it is a fault if it does not exist. */
static void read_file(opal_context *context, const char *path, const char *role, opal__tier tier,
                      bool listed) {
    opal_file_info *file = opal__arena_alloc(&context->arena, sizeof *file);
    if (!file || !path)
        return;
    *file = (opal_file_info){.path = path, .role = role};
    *(context->last_file ? (opal_file_info **)&context->last_file->next : &context->files) = file;
    context->last_file = file;
    context->file_count++;

    opal__arena scratch = {0};
    opal__span text;
    opal_status status = opal__config_load(&scratch, path, &text);
    file_reading reading = {.context = context, .file = file, .tier = tier};
    if (status == OPAL_OK) {
        opal__config_parse(&(opal__config_reader){context->options.env_prefix, on_setting,
                                                  on_variable, on_unreadable, &reading},
                           text);
    } else {
        file->problem = opal__arena_copy(&context->arena, opal_last_error());
        if (listed || status != OPAL_ERR_NOT_FOUND)
            opal__context_log(context, OPAL_LOG_WARNING, "the %s file %s is skipped: %s", role,
                              path, opal_last_error());
    }
    if (reading.unreadable > WARNINGS_PER_FILE)
        opal__context_log(context, OPAL_LOG_WARNING,
                          "%s: %zu more lines skipped; is it a parameter file?", path,
                          reading.unreadable - WARNINGS_PER_FILE);
    context->arena.exhausted |= scratch.exhausted;
    opal__arena_free(&scratch);
}

static void read_usual_file(opal_context *context, const char *path, const char *role,
                            opal__tier tier) {
    if (*path && (*path != '~' || context->home))
        read_file(context, opal__path_expand(context, &context->arena, opal__span_of(path)), role,
                  tier, false);
}

static void read_listed_files(opal_context *context, const char *list, const char *role,
                              opal__tier tier) {
    opal__span rest = opal__span_of(list), path;
    if (opal__span_is(rest, opal__span_of("none")))
        return;
    while (opal__span_next(&rest, ',', &path))
        read_file(context, opal__arena_slice(&context->arena, path.at, path.length), role, tier,
                  true);
}

void opal__settings_read_files(opal_context *context) {
    const char *tune = opal__param_text(context, "mca", "base_tune_files");
    const char *listed = opal__param_text(context, "mca", "base_param_files");
    read_usual_file(context, context->options.override_file, "override", OPAL__OVERRIDE_FILE);
    read_listed_files(context, tune, "tune", OPAL__TUNE_FILES);
    if (*listed) {
        read_listed_files(context, listed, "listed", OPAL__USER_FILES);
        return;
    }
    if (!opal__os_privileged())
        read_usual_file(context, context->options.user_file, "user", OPAL__USER_FILES);
    read_usual_file(context, context->options.system_file, "system", OPAL__SYSTEM_FILE);
}

static int strongest_first(const void *left, const void *right) {
    const opal__setting *a = *(opal__setting *const *)left, *b = *(opal__setting *const *)right;
    if (a->tier != b->tier)
        return a->tier > b->tier ? -1 : 1;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->serial < b->serial) - (a->serial > b->serial);
}

/* Counts a parameter's settings, and stores them too unless `found` is NULL. */
static size_t gather(const opal_context *context, opal__arena *arena, const opal__param *param,
                     opal__setting **found) {
    const char *lists[] = {param->name, param->synonyms, param->deprecated};
    size_t count = 0;
    for (size_t i = 0; i < OPAL_COUNT(lists); i++) {
        opal__span rest = opal__span_of(lists[i]), name;
        while (opal__span_next(&rest, ',', &name)) {
            const char *key = opal__settings_key(arena, name);
            opal__setting *setting = key ? opal__table_get(&context->by_name, key) : NULL;
            for (; setting; setting = setting->same_name, count++)
                if (found)
                    found[count] = setting;
        }
    }
    return count;
}

opal__setting **opal__settings_of(const opal_context *context, opal__arena *arena,
                                  const opal__param *param) {
    static opal__setting *const none[] = {NULL};
    size_t count = gather(context, arena, param, NULL);
    opal__setting **found =
        count ? opal__arena_alloc(arena, (count + 1) * sizeof(opal__setting *)) : NULL;
    if (!found || arena->exhausted)
        return (opal__setting **)none;
    qsort(found, gather(context, arena, param, found), sizeof(opal__setting *), strongest_first);
    return found;
}
