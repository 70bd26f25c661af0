/* Finding what is wrong or without effect among the settings, so that none is silently ignored. */
#include "mca/base/base.h"

#include "opal/util/os.h"

/* Each unknown name costs a search for the nearest known one, so their number is bounded. */
enum { UNKNOWN_NAMES_MAX = 100 };

typedef struct validation {
    opal_context *context;
    opal__arena scratch;
    bool checking; /* for opal_context_check(): log each error, and warn of the host's defaults too
                    */
    size_t unknown;
    char errors[OPAL_LINE_MAX];
} validation;

static void add_error(validation *pass, const char *error) {
    if (pass->checking)
        opal__context_log(pass->context, OPAL_LOG_ERROR, "%s", error);
    opal__append(pass->errors, sizeof pass->errors, "%s%s", *pass->errors ? ". " : "", error);
}

static void warn(const validation *pass, const opal__setting *setting, const char *what,
                 const char *more) {
    opal__context_log(pass->context, OPAL_LOG_WARNING, "%.200s = \"%.200s\" (%s%s) %s%s",
                      setting->written, setting->text,
                      setting->tier == OPAL__DEFAULTS ? "the host's " : "from ", setting->source,
                      what, more);
}

/* Says why a setting that lost to `winner` may not do what its author thinks. */
static void validate_loser(validation *pass, const opal__param *param, const opal__setting *setting,
                           const opal__resolved *winner) {
    opal__resolved own = opal__param_read(pass->context, &pass->scratch, param, setting);
    if (own.error)
        opal__context_log(pass->context, OPAL_LOG_WARNING, "%s; for now %s takes its place",
                          own.error, winner->setting->source);
    else if (strcmp(own.text, winner->text) == 0)
        return;
    else if (winner->setting->tier == OPAL__OVERRIDE_FILE && setting->tier > OPAL__SYSTEM_FILE &&
             setting->tier < OPAL__OVERRIDE_FILE)
        warn(pass, setting, "has no effect: the administrator has set it in the override ",
             winner->setting->source);
    else if (winner->setting->tier == OPAL__ENVIRONMENT && setting->tier == OPAL__ENVIRONMENT)
        warn(pass, setting, "has no effect: the environment also sets ", winner->setting->written);
}

static void validate_param(validation *pass, const opal__param *param) {
    opal__resolved winner = opal__param_resolve(pass->context, &pass->scratch, param);
    if (winner.error)
        add_error(pass, winner.error);

    bool noticed = false;
    opal__setting **settings = opal__settings_of(pass->context, &pass->scratch, param);
    for (opal__setting *setting; (setting = *settings); settings++) {
        bool old_name = opal__list_index(param->deprecated, opal__span_of(setting->name)) >= 0;
        if (!setting->warned && old_name && !noticed)
            warn(pass, setting, "uses a deprecated name; the new one is ", param->name);
        noticed |= old_name;

        if (setting->warned)
            continue;
        setting->warned = true;
        if (param->environment_only && setting->file)
            warn(pass, setting, "has no effect inside a file; ",
                 "set it in the environment or on the command line");
        else if (winner.setting && setting != winner.setting)
            validate_loser(pass, param, setting, &winner);
    }
}

static void validate_unknown(validation *pass, opal__setting *setting) {
    /* A host may give defaults for components that are not installed. */
    if (setting->warned || (setting->tier == OPAL__DEFAULTS && !pass->checking))
        return;
    setting->warned = true;
    if (++pass->unknown > UNKNOWN_NAMES_MAX)
        return;
    char suggestion[OPAL_LINE_MAX] = "";
    opal__param_suggest(pass->context, setting->name, suggestion, sizeof suggestion);
    warn(pass, setting, "names no parameter", suggestion);
}

/* Validates the names that start with `framework`, or all names if it is NULL. That also reads the
 * manifests that they belong to. */
static void validate_names(validation *pass, const opal__framework *framework) {
    for (opal__setting *each = pass->context->settings; each; each = each->next) {
        if ((!framework || opal__framework_of(pass->context, each->name) == framework) &&
            !opal__param_find(pass->context, each->name))
            validate_unknown(pass, each);
    }
}

static void validate_selection(validation *pass, opal__framework *framework) {
    const opal__param *list = opal__table_get(&pass->context->params, framework->name);
    if (!list)
        return;
    opal__resolved selection = opal__param_resolve(pass->context, &pass->scratch, list);
    opal__span rest = opal__span_of(selection.value.text), name;
    for (size_t missing = 0; missing < UNKNOWN_NAMES_MAX && opal__selection_next(&rest, &name);) {
        if (opal__component_find(framework, name))
            continue;
        missing++;
        opal__component_missing(framework, name);
        if (strcspn(name.at, "!~; ") < name.length)
            opal_last_error_set("%s; write a,b to keep and ^a,b to drop", opal_last_error());
        if (!opal__selection_drops(selection.text)) {
            opal_last_error_set("%s = \"%.200s\" (from %s) is refused: %s", framework->name,
                                selection.text, selection.setting->source, opal_last_error());
            add_error(pass, opal_last_error());
        } else if (!framework->warned) {
            warn(pass, selection.setting, "drops what is not there: ", opal_last_error());
        }
    }

    opal__resolved hint = opal__param_resolve(pass->context, &pass->scratch, list->next);
    name = opal__span_of(hint.text);
    if (name.length && !framework->warned && !opal__component_find(framework, name)) {
        opal__component_missing(framework, name);
        warn(pass, hint.setting, "moves nothing to the front: ", opal_last_error());
    }
    framework->warned = true;
}

/* Validates the parameters of the manifests that have been read. */
static void validate_values(validation *pass, opal__framework *framework) {
    for (const opal__param *param = framework->base.manifest.params; param; param = param->next)
        validate_param(pass, param);
    for (const opal__component *each = framework->components; each; each = each->next)
        for (const opal__param *param = each->manifest.params; param && !each->shadowed_by;
             param = param->next)
            validate_param(pass, param);
    validate_selection(pass, framework);
}

static opal_status conclude(validation *pass) {
    if (pass->unknown > UNKNOWN_NAMES_MAX)
        opal__context_log(pass->context, OPAL_LOG_WARNING, "%zu more settings name no parameter",
                          pass->unknown - UNKNOWN_NAMES_MAX);
    pass->context->arena.exhausted |= pass->scratch.exhausted;
    opal__arena_free(&pass->scratch);
    return *pass->errors ? OPAL_FAIL(OPAL_ERR_SETTING, "%s", pass->errors) : OPAL_OK;
}

/* A name of no framework may be a candidate's synonym, which only its manifest can tell. */
static void read_for_synonyms(validation *pass, const opal__framework *framework) {
    const opal__setting *stray = pass->context->settings;
    while (stray && opal__framework_of(pass->context, stray->name))
        stray = stray->next;
    const opal__param *list = opal__table_get(&pass->context->params, framework->name);
    if (!stray || !list)
        return;
    const char *selection = opal__param_resolve(pass->context, &pass->scratch, list).value.text;
    for (opal__component *each = framework->components; each; each = each->next)
        if (!each->shadowed_by && !opal__selection_excludes(selection, each->self.name))
            opal__component_read(each);
}

opal_status opal__validate_framework(opal__framework *framework) {
    validation pass = {.context = framework->base.self.context};
    validate_names(&pass, framework);
    read_for_synonyms(&pass, framework);
    validate_values(&pass, framework);
    return conclude(&pass);
}

static void check_plugin(opal__component *component, unsigned flags) {
    if (component->shadowed_by) {
        if (flags & OPAL_CHECK_STRICT && !component->warned)
            opal__context_log(component->self.context, OPAL_LOG_WARNING,
                              "%s is never used: it is shadowed (%s)", component->file,
                              component->shadowed_by);
        component->warned |= flags & OPAL_CHECK_STRICT;
        return;
    }
    if (opal__component_read(component) && flags & OPAL_CHECK_LOAD && component->file &&
        !component->library && opal__component_load(component))
        opal__component_unload(component);
    if (component->problem)
        opal__component_report(component, flags & OPAL_CHECK_STRICT);
}

void opal__note_add(opal_context *context, opal__note **notes, const char *text) {
    opal__note *note = opal__arena_alloc(&context->arena, sizeof *note);
    if (note && text) {
        *note = (opal__note){*notes, text};
        *notes = note;
    }
}

/* Another library is no fault, and neither is a second name of an installed plugin. */
static void check_stray(validation *pass, const char *file) {
    opal__span section;
    opal__manifest found;
    if (opal__manifest_section(&pass->scratch, file, &section) ||
        opal__manifest_next(&pass->scratch, &section, &found) || strcmp(found.name, "base") == 0)
        return;
    opal__framework *known = opal__framework_find(pass->context, opal__span_of(found.framework));
    if (!known || !opal__component_find(known, opal__span_of(found.name)))
        opal__context_log(pass->context, OPAL_LOG_WARNING,
                          "%s is never used: its name must be mca_%s_%s" OPAL_OS_PLUGIN_SUFFIX,
                          file, found.framework, found.name);
}

opal_status opal_context_check(opal_context *context, unsigned flags) {
    if (!context || flags & ~(unsigned)(OPAL_CHECK_STRICT | OPAL_CHECK_LOAD))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_check was given NULL or an unknown flag");
    opal_status status = opal__context_enter(context);
    if (status)
        return opal__context_leave(context, status);

    validation pass = {.context = context, .checking = true};
    for (opal__framework *framework = context->frameworks; framework; framework = framework->next) {
        for (opal__component *each = framework->components; each; each = each->next)
            check_plugin(each, flags);
        if (!context->arena.exhausted)
            validate_values(&pass, framework);
    }
    validate_names(&pass, NULL);
    for (; flags && context->strays; context->strays = context->strays->next)
        check_stray(&pass, context->strays->text);
    for (; flags & OPAL_CHECK_STRICT && context->remarks; context->remarks = context->remarks->next)
        opal__context_log(context, OPAL_LOG_WARNING, "%s", context->remarks->text);
    return opal__context_leave(context, conclude(&pass));
}
