/*
 * --why: a parameter's settings, which one won, and whether it has effect. It loads no component.
 */
#include "opal/util/value.h"
#include "tools/common/lookup.h"
#include "tools/info/walk.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Which setting won ---- */

static const char *kind_of(const opal_description *all, const opal_setting_info *setting,
                           char text[64]) {
    const opal_file_info *file = info_file_of(all, setting);
    snprintf(text, 64, "the %s%s", file ? file->role : setting->source, file ? " file" : "");
    return text;
}

static void explain_loss(const opal_description *all, lookup_found found,
                         const opal_setting_info *loser, char *text, size_t size) {
    const opal_setting_info *winner = found.param->settings, *combined = info_combined(found.param);
    for (const opal_setting_info *weaker = combined; weaker; weaker = weaker->next)
        if (weaker == loser)
            winner = combined;
    const opal_file_info *won = info_file_of(all, winner), *lost = info_file_of(all, loser);
    char stronger[64], weaker[64];
    bool same_kind = strcmp(kind_of(all, winner, stronger), kind_of(all, loser, weaker)) == 0;
    if (found.component && found.component->instance_of &&
        info_is_inherited(all, found.param, loser) && !info_is_inherited(all, found.param, winner))
        snprintf(text, size, "an instance's own setting beats its component's");
    else if (!same_kind)
        snprintf(text, size, "%s beats %s", stronger, weaker);
    else if (won == lost)
        snprintf(text, size, "within %s, the later setting wins", stronger);
    else
        snprintf(text, size, "among %s files, the %s wins", won->role,
                 strcmp(won->role, "site") == 0 ? "last by name" : "leftmost");
}

static void tell_settings(info_writer *out, const opal_description *all, lookup_found found) {
    const opal_param_info *param = found.param;
    const opal_setting_info *combined = info_combined(param);
    info_open_list(out, "setting");
    INFO_EACH (opal_setting_info, setting, param->settings) {
        const char *outcome = "lost";
        char reason[256] = "";
        if (setting == param->settings || setting == combined)
            outcome = param->error ? "refused" : combined ? "combined" : "won";
        else
            explain_loss(all, found, setting, reason, sizeof reason);
        const opal_file_info *file = info_file_of(all, setting);
        info_open(out, NULL);
        info_text(out, "name", setting->name);
        info_value(out, "value", setting->text);
        info_text(out, "source", setting->source);
        info_text(out, "role", file ? file->role : NULL);
        info_text(out, "outcome", outcome);
        info_text(out, "reason", *reason ? reason : NULL);
        info_close(out);
        info_row(out, 2, outcome, "%s = %s, from %s%s%s", setting->name,
                 info_visible(setting->text), setting->source, *reason ? ": " : "", reason);
    }
    info_close(out);
    info_row(out, 2, "default", "%s%s", info_visible(param->default_value),
             param->settings ? "" : ", in force since nothing sets it");
    if (param->error)
        info_row(out, 2, "error", "%s", param->error);
    else if (param->required && !*param->value)
        info_row(out, 2, "missing", "it is required, so its component cannot start");
}

/* ---- Whether its component is used ---- */

typedef struct selection {
    const opal_framework_info *framework;
    const char *list, *hint;
} selection;

static selection selection_of(const opal_framework_info *framework) {
    const opal_param_info *list = info_row_of(framework, NULL, ""),
                          *hint = info_row_of(framework, NULL, "hint");
    return (selection){framework, list ? list->value : "", hint ? hint->value : ""};
}

static bool is_hinted(const selection *choice, const opal_component_info *component) {
    return opal__span_is(opal__span_of(choice->hint), opal__span_of(component->name));
}

/* The priority of a component that takes part in the selection, and else NULL. */
static const opal_param_info *rank_of(const selection *choice, const opal_component_info *each) {
    const opal_param_info *priority = info_row_of(choice->framework, each, "priority");
    bool named = is_hinted(choice, each) || opal__selection_names(choice->list, each->name);
    if (!priority || each->problem || opal__selection_excludes(choice->list, each->name))
        return NULL;
    return named || !(each->instance_of || each->flags & OPAL_ON_REQUEST) ? priority : NULL;
}

static bool is_tried_before(const selection *choice, const opal_component_info *first,
                            const opal_component_info *second) {
    const opal_param_info *a = rank_of(choice, first), *b = rank_of(choice, second);
    if (!a || !b || first == second || is_hinted(choice, second))
        return false;
    long high = strtol(a->value, NULL, 10), low = strtol(b->value, NULL, 10);
    return is_hinted(choice, first) || high > low ||
           (high == low && strcmp(first->name, second->name) < 0);
}

/* Returns "yes", "no" or "conditional", with the reason for the last two in `text`. */
static const char *effect_of(lookup_found found, char *text, size_t size) {
    if (found.param->no_effect) {
        opal__append(text, size, "%s", found.param->no_effect);
        return "no";
    }
    if (!found.component)
        return "yes";
    selection choice = selection_of(found.framework);
    const char *name = found.component->name;
    if (!rank_of(&choice, found.component)) {
        opal__append(text, size, "%s %s", name,
                     found.component->instance_of
                         ? "is an instance that the selection does not name, so it is used only if "
                           "the program asks for it by name"
                         : "is excluded, so this reaches only its instances");
        return "conditional";
    }
    char rivals[1024] = "";
    bool has_instances = false;
    INFO_EACH (opal_component_info, rival, found.framework->components) {
        has_instances |= rival->instance_of && strcmp(rival->instance_of, name) == 0;
        if (is_tried_before(&choice, rival, found.component))
            opal__append(rivals, sizeof rivals, "%s%s", *rivals ? ", " : "", rival->name);
    }
    if (!*rivals || found.framework->policy == OPAL_ALL_THAT_WORK)
        return "yes";
    opal__append(text, size,
                 "%s is used only if those that are tried before it (%s) %s, or if the program "
                 "asks for it by name%s",
                 name, rivals,
                 found.framework->policy == OPAL_BEST_OR_NONE ? "decline" : "do not work",
                 has_instances ? "; this reaches its instances too" : "");
    return "conditional";
}

/* ---- The report ---- */

static void report_param(info_writer *out, const opal_description *all, lookup_found found) {
    const opal_param_info *param = found.param;
    const char *owner = found.component ? found.component->name : "base";
    const char *instance_of = found.component ? found.component->instance_of : NULL;
    char variable[512] = "", reason[OPAL_LINE_MAX] = "";
    if (*all->env_prefix && !param->read_only)
        opal__append(variable, sizeof variable, "%s%s", all->env_prefix, param->name);
    const char *effect = effect_of(found, reason, sizeof reason);

    info_open_item(out, found.framework->name, owner, "param", param->name);
    info_put_state(out, param);
    info_put_declaration(out, param);
    info_text(out, "variable", *variable ? variable : NULL);
    info_text(out, "effect", effect);
    info_text(out, "effect_reason", *reason ? reason : NULL);

    info_heading(out, "%s = %s", param->name, info_visible(param->value));
    info_line(out, 2, "%s", param->help);
    info_tell_rules(out, param, "  ");
    info_line(out, 0, "%s", "");
    info_row(out, 2, "belongs to", "%s/%s%s%s", found.framework->name, owner,
             instance_of ? ", an instance of " : "", instance_of ? instance_of : "");
    if (*variable)
        info_row(out, 2, "variable", "%s", variable);
    tell_settings(out, all, found);
    if (!param->read_only)
        info_row(out, 2, "live", "%s",
                 param->live ? "yes: it can change while the program runs"
                             : "no: once it is in use, a change needs a restart");
    info_row(out, 2, "has effect", "%s%s%s", effect, *reason ? ": " : "", reason);
    info_close_item(out);
}

/*
 * Fails for an unknown name with the library's error, which suggests the nearest name or says why
 * the component's parameters are unknown.
 */
static opal_status refuse(opal_context *context, opal__span wanted) {
    char name[256] = "";
    const char *value = NULL;
    int64_t count = 0;
    opal__append(name, sizeof name, "%.*s", OPAL_SPAN(wanted));
    if (opal_counter_get(context, name, &count) == OPAL_OK)
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "%s is a counter, not a parameter; see --search %s",
                         name, name);
    opal_status status = opal_param_get(context, name, &value);
    return status ? status : OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no parameter %s", name);
}

opal_status info_why(const info_run *run, const char *name) {
    opal_description *all = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &all);
    if (status != OPAL_OK)
        return status;
    opal__span bare = lookup_bare_name(all, name);
    lookup_found found = lookup_param(all, bare);
    if (found.param)
        report_param(run->out, all, found);
    else
        status = refuse(run->context, bare);
    opal_description_destroy(all);
    return status;
}
