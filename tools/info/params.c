/* --param, --search and --changed. */
#include "opal/util/text.h"
#include "tools/info/walk.h"

static void head_owner(info_walk *walk) {
    const info_owner *owner = &walk->owner;
    info_writer *out = walk->run->out;
    info_open_component(out, owner->framework, owner->component);
    info_text(out, "instance_of", owner->instance_of);
    info_close_component(out);
    if (owner->instance_of)
        info_heading(out, "%s/%s: an instance of %s", owner->framework, owner->component,
                     owner->instance_of);
    else
        info_heading(out, "%s/%s%s%s", owner->framework, owner->component,
                     *owner->summary ? ": " : "", owner->summary);
}

/* ---- --param and --search ---- */

static void show_param(info_walk *walk, const opal_param_info *param) {
    info_writer *out = walk->run->out;
    info_put_state(out, param);
    info_put_declaration(out, param);
    info_hanging(out, "  ", "    ", "%s = %s", param->name, info_visible(param->value));
    if (param->settings)
        info_line(out, 6, "%s %s.", param->error ? "Refused; from" : "From", param->source);
    if (param->settings && param->no_effect)
        info_line(out, 6, "No effect: %s.", param->no_effect);
    info_line(out, 6, "%s", param->help);
    info_tell_rules(out, param, "      ");
}

static void show_counter(info_walk *walk, const opal_counter_info *counter) {
    info_hanging(walk->run->out, "  ", "    ", "%s: a counter (%s)", counter->name, counter->kind);
    info_line(walk->run->out, 6, "%s", counter->help);
}

static opal_status require_component(const opal_description *description, const char *within,
                                     opal__span name) {
    opal__nearest nearest = {.wanted = name};
    char names[1024] = "base", suggestion[128] = "";
    opal__nearest_offer(&nearest, "base");
    INFO_EACH (opal_framework_info, framework, description->frameworks) {
        INFO_EACH (opal_component_info, component, framework->components) {
            opal__nearest_offer(&nearest, component->name);
            if (!component->shadowed_by)
                opal__append(names, sizeof names, ", %s", component->name);
        }
    }
    if (nearest.best && opal__span_is(name, opal__span_of(nearest.best)))
        return OPAL_OK;
    if (nearest.best)
        opal__append(suggestion, sizeof suggestion, " (did you mean %s?)", nearest.best);
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no %s%scomponent '%.*s'%s; there are: %s",
                     within ? within : "", within ? " " : "", OPAL_SPAN(name), suggestion, names);
}

static bool is_listed(const info_walk *walk) {
    return !walk->text || opal__list_index(walk->text, opal__span_of(walk->owner.component)) >= 0;
}

opal_status info_params(const info_run *run, const char *framework, const char *components) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, framework, &description);
    opal__span rest = opal__span_of(components ? components : ""), name;
    while (status == OPAL_OK && opal__span_next(&rest, ',', &name))
        status = require_component(description, framework, name);
    info_walk walk = {.run = run,
                      .text = components,
                      .wants_owner = is_listed,
                      .head = head_owner,
                      .show = show_param,
                      .show_counter = show_counter};
    if (status == OPAL_OK)
        info_walk_all(&walk, description);
    opal_description_destroy(description);
    return status;
}

static bool contains(const char *text, const char *part) {
    for (opal__span rest = opal__span_of(text); rest.length; rest = opal__span_after(rest, 1))
        if (opal__span_skip(&rest, part))
            return true;
    return false;
}

static bool param_matches(const info_walk *walk, const opal_param_info *param) {
    return contains(param->name, walk->text) || contains(param->help, walk->text) ||
           contains(param->synonyms, walk->text) || contains(param->deprecated, walk->text);
}

static bool counter_matches(const info_walk *walk, const opal_counter_info *counter) {
    return contains(counter->name, walk->text) || contains(counter->help, walk->text);
}

opal_status info_search(const info_run *run, const char *text) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &description);
    if (status != OPAL_OK)
        return status;
    info_walk walk = {.run = run,
                      .text = text,
                      .wants = param_matches,
                      .wants_counter = counter_matches,
                      .head = head_owner,
                      .show = show_param,
                      .show_counter = show_counter};
    info_walk_all(&walk, description);
    if (walk.shown + walk.hidden == 0)
        info_heading(run->out, "No parameter or counter has \"%s\" in its name or help.", text);
    opal_description_destroy(description);
    return OPAL_OK;
}

/* ---- --changed ---- */

/*
 * A parameter also counts as changed if it was set back to its default over another setting, or if
 * it is a secret that is set, since all secrets print alike.
 */
static bool is_changed(const info_walk *walk, const opal_param_info *param) {
    (void)walk;
    return param->error || strcmp(param->value, param->default_value) != 0 ||
           (param->settings && (param->settings->next || param->secret));
}

static void show_change(info_walk *walk, const opal_param_info *param) {
    info_writer *out = walk->run->out;
    info_put_state(out, param);
    info_hanging(out, "  ", "    ", "%s = %s", param->name, info_visible(param->value));
    info_row(out, 6, param->error ? "refused from" : "from", "%s", param->source);
    info_open_list(out, "beat");
    INFO_EACH (opal_setting_info, loser, param->settings ? param->settings->next : NULL) {
        if (loser == info_combined(param))
            continue;
        info_open(out, NULL);
        info_text(out, "name", loser->name);
        info_value(out, "value", loser->text);
        info_text(out, "source", loser->source);
        info_close(out);
        info_row(out, 6, "beat", "%s from %s", info_visible(loser->text), loser->source);
    }
    info_close(out);
    info_row(out, 6, "default", "%s", info_visible(param->default_value));
    if (param->no_effect)
        info_row(out, 6, "no effect", "%s", param->no_effect);
}

static void list_files(info_writer *out, const opal_file_info *files) {
    info_heading(out, files ? "Files tried, strongest first" : "No file was tried.");
    info_open_list(out, "file");
    INFO_EACH (opal_file_info, file, files) {
        info_open(out, NULL);
        info_value(out, "path", file->path);
        info_text(out, "role", file->role);
        info_text(out, "problem", file->problem);
        info_number(out, "settings", (int64_t)file->settings);
        info_close(out);
        info_row(out, 2, file->role, "%s", file->path);
        if (file->problem)
            info_row(out, 2, "", "not read: %s", file->problem);
        else
            info_row(out, 2, "", "%zu setting%s", file->settings, file->settings == 1 ? "" : "s");
    }
    info_close(out);
}

opal_status info_changed(const info_run *run) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &description);
    if (status != OPAL_OK)
        return status;
    info_walk walk = {.run = run, .wants = is_changed, .head = head_owner, .show = show_change};
    info_walk_all(&walk, description);
    if (walk.shown + walk.hidden == 0)
        info_heading(run->out, "Every parameter has its default value.");
    list_files(run->out, description->files);
    opal_description_destroy(description);
    return OPAL_OK;
}
