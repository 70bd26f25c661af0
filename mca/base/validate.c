#include "mca/base/validate.h"

#include "mca/base/instance.h"
#include "mca/base/log.h"
#include "mca/base/lookup.h"
#include "mca/base/param.h"
#include "mca/base/plugins.h"
#include "mca/base/policy.h"
#include "mca/base/settings.h"
#include "mca/base/spelling.h"

/* Each unknown name costs a search for the nearest known one, so their number is bounded. */
enum { UNKNOWN_NAMES_MAX = 100 };

void opal__validation_fail(opal__validation *pass, const opal__setting *setting,
                           const char *error) {
    if (pass->files_only && !(setting && setting->file))
        return;
    if (pass->checking)
        opal__context_log(pass->context, OPAL_LOG_ERROR, "%s", error);
    opal__append(pass->errors, sizeof pass->errors, "%s%s", *pass->errors ? ". " : "", error);
}

opal_status opal__validation_end(opal__validation *pass) {
    if (pass->unknown > UNKNOWN_NAMES_MAX)
        opal__context_log(pass->context, OPAL_LOG_WARNING, "%zu more settings name no parameter",
                          pass->unknown - UNKNOWN_NAMES_MAX);
    pass->context->arena.exhausted |= pass->scratch.exhausted;
    opal__arena_free(&pass->scratch);
    return *pass->errors ? OPAL_FAIL(OPAL_ERR_SETTING, "%s", pass->errors) : OPAL_OK;
}

/* The value is shown only if `param` says that it is no secret. */
static void warn(opal__validation *pass, const opal__param *param, const opal__setting *setting,
                 const char *what, const char *more) {
    opal__context_log(pass->context, OPAL_LOG_WARNING, "%s %s%s",
                      opal__setting_quote(&pass->scratch, setting, param && !param->secret), what,
                      more);
}

/* Warns about a setting that `winner` overrides, if it is invalid or its author is likely to be
 * surprised. */
static void validate_loser(opal__validation *pass, const opal__param *param,
                           const opal__setting *setting, const opal__resolved *winner) {
    opal__held own = opal__param_read(pass->context, &pass->scratch, param, setting).as;
    opal__tier tier = winner->setting->tier;
    if (own.error)
        opal__context_log(pass->context, OPAL_LOG_WARNING, "%s; for now %s takes its place",
                          own.error, winner->setting->source);
    else if (strcmp(own.text, winner->as.text) == 0)
        return;
    else if (tier == OPAL__OVERRIDE_FILE && setting->tier > OPAL__SYSTEM_FILE &&
             setting->tier < tier)
        warn(pass, param, setting, "has no effect: the administrator has set it in the override ",
             winner->setting->source);
    else if (tier == OPAL__ENVIRONMENT && setting->tier == tier)
        warn(pass, param, setting, "has no effect: the environment also sets ",
             winner->setting->written);
}

/* Warns if a filter names an unknown framework. A misspelt `false` or `true` would parse as a list,
 * and so hide every warning. */
static void validate_filter(opal__validation *pass, const opal__param *param,
                            const opal__resolved *filter) {
    opal__span rest = opal__span_of(filter->as.text), item;
    if (filter->as.error || opal__list_index("true,false", rest) >= 0)
        return;
    while (opal__selection_next(&rest, &item)) {
        const char *slash = memchr(item.at, '/', item.length);
        item.length = slash ? (size_t)(slash - item.at) : item.length;
        if (!opal__framework_find(pass->context, item) && !opal__is_open_mpi_word(item)) {
            warn(pass, param, filter->setting, "names what is no framework; ",
                 "it takes true, false, or a list such as shmem,transport/ucx");
            return;
        }
    }
}

static bool is_among(const char *names, const opal__setting *setting) {
    return opal__list_index(names, opal__span_of(setting->name)) >= 0;
}

void opal__validate_param(opal__validation *pass, const opal__param *param) {
    opal__resolved winner = opal__param_resolve(pass->context, &pass->scratch, param);
    /* An error in an inherited setting is reported for the parent component, not for each
     * instance. */
    if (winner.setting && winner.as.error && !is_among(param->inherited, winner.setting))
        opal__validation_fail(pass, winner.setting, winner.as.error);

    bool noticed = false;
    opal__setting **settings = opal__settings_of(pass->context, &pass->scratch, param);
    for (opal__setting *setting; !pass->files_only && (setting = *settings); settings++) {
        bool old_name = is_among(param->deprecated, setting);
        if (!setting->warned && old_name && !noticed)
            warn(pass, param, setting, "uses a deprecated name; the new one is ", param->name);
        noticed |= old_name;

        if (setting->warned || is_among(param->inherited, setting))
            continue;
        setting->warned = true;
        if (param->environment_only && setting->file)
            warn(pass, param, setting, "has no effect inside a file; ",
                 "set it in the environment or on the command line");
        else if (winner.setting && setting != winner.setting && setting != winner.limit)
            validate_loser(pass, param, setting, &winner);
        else if (param->domain.type == OPAL__FILTER)
            validate_filter(pass, param, &winner);
    }
}

/* Checks that the components named in a selection list exist. */
static void validate_list(opal__validation *pass, const opal__framework *framework,
                          const opal__setting *setting) {
    if (!setting)
        return;
    opal__span rest = opal__span_of(setting->text), name;
    for (size_t missing = 0; missing < UNKNOWN_NAMES_MAX && opal__selection_next(&rest, &name);) {
        if (opal__component_find(framework, name))
            continue;
        missing++;
        opal__component_missing(framework, name, true);
        if (strcspn(name.at, "!~; ") < name.length)
            opal_last_error_set("%s; write a,b to keep and ^a,b to drop", opal_last_error());
        if (!opal__selection_drops(setting->text)) {
            opal_last_error_set("%s is refused: %s",
                                opal__setting_quote(&pass->scratch, setting, true),
                                opal_last_error());
            opal__validation_fail(pass, setting, opal_last_error());
        } else if (!framework->warned && !pass->files_only) {
            warn(pass, framework->list, setting, "drops what is not there: ", opal_last_error());
        }
    }
}

static void validate_selection(opal__validation *pass, opal__framework *framework) {
    opal__resolved list = opal__param_resolve(pass->context, &pass->scratch, framework->list);
    validate_list(pass, framework, list.limit);
    validate_list(pass, framework, list.as.error ? NULL : list.setting);
    if (framework->warned || pass->files_only)
        return;
    framework->warned = true;

    opal__resolved hint = opal__param_resolve(pass->context, &pass->scratch, framework->hint);
    opal__span name = opal__span_of(hint.as.text);
    if (name.length && !opal__component_find(framework, name)) {
        opal__component_missing(framework, name, true);
        warn(pass, framework->hint, hint.setting,
             "moves nothing to the front: ", opal_last_error());
    }
}

/* Rejects ambiguous names: the instance zstd_fast and the component zstd could both have a
 * parameter zstd_fast_level. */
static void validate_instance_name(opal__validation *pass, const opal__param *param) {
    const opal__param *holder = opal__table_get(&pass->context->params, param->name);
    if (!param->owner->parent || !holder || holder == param)
        return;
    opal_last_error_set("%s is a parameter of both %s and %s; give the instance another name",
                        param->name, holder->owner->self.name, param->owner->self.name);
    opal__validation_fail(pass, NULL, opal_last_error());
}

void opal__validate_values(opal__validation *pass, opal__framework *framework) {
    OPAL_EACH_PART (part, framework) {
        for (const opal__param *param = part->manifest.params; param && !part->shadowed_by;
             param = param->next) {
            opal__validate_param(pass, param);
            validate_instance_name(pass, param);
        }
    }
    if (framework->list)
        validate_selection(pass, framework);
}

/* Warns of a setting that names no parameter. It may be a misspelt secret, so its value is not
 * shown. */
static void validate_unknown(opal__validation *pass, opal__setting *setting) {
    /* A host may give defaults for components that are not installed. */
    if (setting->warned_unknown || pass->files_only ||
        (setting->tier == OPAL__DEFAULTS && !pass->checking))
        return;
    setting->warned_unknown = true;
    if (++pass->unknown > UNKNOWN_NAMES_MAX)
        return;
    char suggestion[OPAL_LINE_MAX] = "";
    bool damaged = opal__param_suggest(pass->context, setting->name, suggestion, sizeof suggestion);
    warn(pass, NULL, setting, damaged ? "has no effect" : "names no parameter", suggestion);
}

/* Whether an unknown setting is meant for a component that is not installed, in an
 * OPAL_BEST_OR_NONE framework, where falling back to another component could lose data. It is
 * harmless if the selection list names the components to use, or excludes the missing one. */
static bool expects_a_component(opal__framework *framework, const opal__setting *setting) {
    if (opal__policy_of(framework) != OPAL_BEST_OR_NONE || setting->tier == OPAL__DEFAULTS)
        return false;
    OPAL_EACH_PART (part, framework)
        if (opal__is_named_for(setting->name, part))
            return false;
    const char *list = opal__wish_of(framework).list;
    for (opal__span rest = opal__span_of(list), name; opal__selection_next(&rest, &name);) {
        opal__span key = opal__span_of(setting->name + strlen(framework->name));
        if (!opal__selection_drops(list) ||
            (key.length > name.length &&
             opal__span_is((opal__span){key.at + 1, name.length}, name)))
            return false;
    }
    return true;
}

static void refuse_absent(opal__validation *pass, const opal__framework *framework,
                          const opal__setting *setting) {
    const char *name = setting->name + strlen(framework->name) + 1;
    opal__component_missing(framework, (opal__span){name, strcspn(name, "_" OPAL_VALUE_STARTS)},
                            true);
    opal_last_error_set("%s is refused: %s; to use another, name it in the parameter %s",
                        opal__setting_quote(&pass->scratch, setting, false), opal_last_error(),
                        framework->name);
    opal__validation_fail(pass, setting, opal_last_error());
}

/* Validates an _instance_of setting. Only the one of highest precedence under each name counts. */
static void validate_instance(opal__validation *pass, const opal__setting *setting) {
    if (!opal__setting_is_latest(pass->context, setting))
        return;
    const opal__setting *first =
        opal__settings_strongest(pass->context, &pass->scratch, setting->name);
    if (first && !first->file == !setting->file && opal__instance_check(pass->context, first->name))
        opal__validation_fail(pass, first, opal_last_error());
}

void opal__validate_names(opal__validation *pass, const opal__framework *framework) {
    opal_context *context = pass->context;
    for (opal__setting *each = NULL; (each = opal__settings_next(context, each));) {
        opal__framework *own = opal__framework_of(context, each->name);
        if (framework && own != framework && (own || !opal__is_near_miss(framework, each->name)))
            continue;
        bool known = opal__param_find(context, each->name);
        if (own && opal__declares_instance(each->name))
            validate_instance(pass, each);
        else if (!known && own && expects_a_component(own, each))
            refuse_absent(pass, own, each);
        else if (!known)
            validate_unknown(pass, each);
    }
}

/* A setting that starts with no framework's name may be a component's synonym, which only the
 * manifest can tell. If there is such a setting, reads the manifests of all candidates. */
static void read_for_synonyms(const opal_context *context, const opal__framework *framework) {
    const opal__setting *stray = opal__settings_next(context, NULL);
    while (stray && opal__framework_of(context, stray->name))
        stray = opal__settings_next(context, stray);
    if (!stray)
        return;
    const char *list = opal__wish_of(framework).list;
    for (opal__component *each = framework->components; each; each = each->next)
        if (!each->shadowed_by && !opal__selection_excludes(list, each->self.name))
            opal__component_read(each);
}

void opal__validate_framework(opal__validation *pass, opal__framework *framework) {
    opal__validate_names(pass, framework);
    read_for_synonyms(pass->context, framework);
    opal__validate_values(pass, framework);
}
