#include "mca/base/settings.h"

#include "opal/util/os.h"

#include <stdlib.h>

const char *opal__settings_key(opal__arena *arena, opal__span name) {
    name = opal__span_trim(name);
    char *key = opal__arena_slice(arena, name.at, name.length);
    for (char *at = key; at && *at; at++)
        *at = opal__lower(*at);
    return key;
}

const char *opal__settings_unprefixed(const opal_context *context, const char *name) {
    const char *prefix = context->options.env_prefix;
    opal__span rest = opal__span_of(name);
    if (!opal__span_skip(&rest, prefix))
        return name;
    /* A one-word prefix may also be a framework's name: STORE_ matches the start of
     * store_file_dir. */
    bool several_words = strcspn(prefix, "_") + 1 < strlen(prefix);
    bool as_in_the_environment = strncmp(name, prefix, strlen(prefix)) == 0;
    if (several_words || opal__framework_of(context, rest.at) ||
        (as_in_the_environment && !opal__framework_of(context, name)))
        return rest.at;
    return name;
}

static opal__store *store_of(opal_context *context, const opal__setting *setting) {
    return setting->file ? &context->reading.settings : &context->given;
}

static opal__arena *arena_of(opal_context *context, const opal__setting *setting) {
    return setting->file ? &context->reading.arena : &context->arena;
}

static void index_setting(opal_context *context, opal__setting *setting) {
    if (!setting->name) {
        if (setting->tier != OPAL__ENVIRONMENT)
            setting->written = opal__settings_unprefixed(context, setting->written);
        setting->name =
            opal__settings_key(arena_of(context, setting), opal__span_of(setting->written));
    }
    void **place = setting->name
                       ? opal__table_place(&store_of(context, setting)->by_name, setting->name)
                       : NULL;
    if (place) {
        setting->same_name = *place;
        *place = setting;
    } else {
        setting->name = "";
        context->arena.exhausted = true;
    }
}

void opal__settings_index(opal_context *context) {
    for (opal__setting *each = context->given.first; each; each = each->next)
        index_setting(context, each);
}

void opal__settings_add(opal_context *context, opal__setting setting) {
    opal__store *store = store_of(context, &setting);
    opal__setting *added = opal__arena_alloc(arena_of(context, &setting), sizeof *added);
    if (!added || !setting.written || !setting.text || !setting.source) {
        context->arena.exhausted = true;
        return;
    }
    *added = setting;
    added->next = NULL;
    added->serial = setting.serial ? setting.serial : ++store->serial;
    *(store->last ? &store->last->next : &store->first) = added;
    store->last = added;
    if (context->started)
        index_setting(context, added);
}

static bool is_from_api(const opal__setting *setting) {
    return strcmp(setting->source, OPAL_FROM_API) == 0;
}

void opal__settings_replace(opal_context *context, opal__setting setting) {
    opal__setting *last = opal__table_get(&context->given.by_name, setting.name);
    for (opal__setting *each = last; each; each = each->same_name)
        each->withdrawn |= is_from_api(each);
    setting.serial = ++context->given.serial;
    if (!last || !last->withdrawn) {
        opal__settings_add(context, setting);
        return;
    }
    setting.next = last->next;
    setting.same_name = last->same_name;
    *last = setting;
}

static void take(opal_context *context, opal__span name, const char *value, opal__tier tier,
                 const char *source) {
    opal__span text = opal__span_trim(opal__span_of(value));
    name = opal__span_trim(name);
    opal__settings_add(
        context,
        (opal__setting){.written = opal__arena_slice(&context->arena, name.at, name.length),
                        .text = opal__arena_slice(&context->arena, text.at, text.length),
                        .source = source,
                        .tier = tier});
}

void opal__settings_take_pairs(opal_context *context, const char *const *pairs, opal__tier tier,
                               const char *source) {
    for (; pairs && *pairs; pairs += 2)
        take(context, opal__span_of(pairs[0]), pairs[1], tier, source);
}

void opal__settings_take_environment(opal_context *context) {
    if (!*context->options.env_prefix || opal__os_privileged())
        return;
    for (char **variable = opal__os_environment(); *variable; variable++) {
        const char *equals = strchr(*variable, '=');
        opal__span name = {*variable, equals ? (size_t)(equals - *variable) : 0};
        if (equals && opal__span_skip(&name, context->options.env_prefix))
            take(context, name, equals + 1, OPAL__ENVIRONMENT, "environment");
    }
}

opal__setting *opal__settings_next(const opal_context *context, const opal__setting *after) {
    opal__setting *next = after ? after->next : context->given.first;
    while (next && next->withdrawn)
        next = next->next;
    return next || (after && after->file) ? next : context->reading.settings.first;
}

bool opal__setting_is_latest(opal_context *context, const opal__setting *setting) {
    const opal__setting *each =
        opal__table_get(&store_of(context, setting)->by_name, setting->name);
    while (each && each->withdrawn)
        each = each->same_name;
    return each == setting;
}

static int strongest_first(const void *left, const void *right) {
    const opal__setting *a = *(opal__setting *const *)left, *b = *(opal__setting *const *)right;
    if (a->tier != b->tier)
        return a->tier > b->tier ? -1 : 1;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->serial < b->serial) - (a->serial > b->serial);
}

/* Settings that are being collected, or only counted if `found` is NULL. */
typedef struct collection {
    const opal_context *context;
    opal__arena *arena;
    opal__setting **found;
    size_t count;
} collection;

static void collect_chain(collection *all, opal__setting *each, bool overriding, bool but_api) {
    for (; each; each = each->same_name) {
        if (each->withdrawn || (but_api && is_from_api(each)) ||
            (all->found && (each->tier == OPAL__OVERRIDE_FILE) != overriding))
            continue;
        if (all->found)
            all->found[all->count] = each;
        all->count++;
    }
}

static void collect(collection *all, const char *names, bool overriding) {
    const opal_context *context = all->context;
    opal__span rest = opal__span_of(names), name;
    for (const char *key;
         opal__span_next(&rest, ',', &name) && (key = opal__settings_key(all->arena, name));) {
        bool tried = context->trial && strcmp(context->trial->name, key) == 0;
        collect_chain(all, opal__table_get(&context->given.by_name, key), overriding, tried);
        collect_chain(all, opal__table_get(&context->reading.settings.by_name, key), overriding,
                      false);
        collect_chain(all, tried ? context->trial : NULL, overriding, false);
    }
}

static void collect_ranked(collection *all, const char *const *lists, size_t count,
                           bool overriding) {
    size_t start = all->count;
    for (size_t i = 0; i < count; i++)
        collect(all, lists[i], overriding);
    if (all->found)
        qsort(all->found + start, all->count - start, sizeof(opal__setting *), strongest_first);
}

opal__setting **opal__settings_of(const opal_context *context, opal__arena *arena,
                                  const opal__param *param) {
    static opal__setting *const none[] = {NULL};
    const char *const names[] = {param->name, param->synonyms, param->deprecated, param->inherited};
    collection all = {.context = context, .arena = arena};
    collect_ranked(&all, names, OPAL_COUNT(names), false);
    if (all.count)
        all.found = opal__arena_alloc(arena, (all.count + 1) * sizeof(opal__setting *));
    if (!all.found || arena->exhausted)
        return (opal__setting **)none;

    /* An instance's own settings beat its component's, but none beats the override file. */
    all.count = 0;
    for (int overriding = 1; overriding >= 0; overriding--) {
        collect_ranked(&all, names, OPAL_COUNT(names) - 1, overriding);
        collect_ranked(&all, &param->inherited, 1, overriding);
    }
    return all.found;
}

const opal__setting *opal__settings_strongest(const opal_context *context, opal__arena *arena,
                                              const char *key) {
    const opal__param named = {.name = key, .synonyms = "", .deprecated = "", .inherited = ""};
    return *opal__settings_of(context, arena, &named);
}

const char *opal__setting_quote(opal__arena *arena, const opal__setting *setting, bool with_text) {
    size_t name = strcspn(setting->written, OPAL_VALUE_STARTS);
    const char *quote = opal__arena_printf(
        arena, "%.*s%s%s%.*s%s (%s%s)", (int)(name < 200 ? name : 200), setting->written,
        setting->written[name] ? "..." : "", with_text ? " = \"" : "", with_text ? 200 : 0,
        setting->text, with_text ? "\"" : "",
        setting->tier == OPAL__DEFAULTS ? "the host's " : "from ", setting->source);
    return quote ? quote : "a setting";
}
