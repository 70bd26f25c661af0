/* --param, --search, --changed and --template: four ways to walk the parameters. */
#include "opal/util/text.h"
#include "tools/info/listings.h"

#include <stdio.h>

/* The parameters of one component, or of a framework itself, whose component is "base". */
typedef struct owner {
    const char *framework, *component, *summary;
    const opal_param_info *params;
} owner;

typedef struct walk {
    const info_run *run;
    const char *components; /* a comma list, or NULL for all */
    const char *text;       /* for `wants` */
    bool (*wants)(const struct walk *walk, const opal_param_info *param); /* NULL: all */
    void (*head)(info_writer *out, const owner *owner);
    void (*show)(info_writer *out, const opal_param_info *param);
    size_t shown, hidden;
    int deepest; /* the level that hides none */
} walk;

static void walk_owner(walk *state, owner each) {
    if (state->components && opal__list_index(state->components, opal__span_of(each.component)) < 0)
        return;
    info_writer *out = state->run->out;
    size_t shown = 0, hidden = 0;
    INFO_EACH (opal_param_info, param, each.params) {
        if (state->wants && !state->wants(state, param))
            continue;
        if (param->level > state->run->level) {
            hidden++;
            state->deepest = param->level > state->deepest ? param->level : state->deepest;
            continue;
        }
        if (shown++ == 0)
            state->head(out, &each);
        info_open_component(out, each.framework, each.component);
        info_open(out, "param");
        info_open(out, param->name);
        state->show(out, param);
        info_close(out);
        info_close(out);
        info_close_component(out);
    }
    if (hidden) {
        info_open_component(out, each.framework, each.component);
        info_number(out, "hidden_by_level", (int64_t)hidden);
        info_close_component(out);
    }
    state->shown += shown;
    state->hidden += hidden;
}

static void walk_all(walk *state, const opal_description *description) {
    INFO_EACH (opal_framework_info, framework, description->frameworks) {
        const char *name = framework->name;
        walk_owner(state, (owner){name, "base", framework->summary, framework->params});
        INFO_EACH (opal_component_info, each, framework->components) {
            if (!each->shadowed_by)
                walk_owner(state, (owner){name, each->name, each->summary, each->params});
        }
    }
}

/* `margin` makes the notice a comment. */
static void tell_hidden(const walk *state, const char *margin) {
    if (!state->hidden)
        return;
    if (state->shown)
        info_line(state->run->out, 0, "%s", "");
    info_hanging(state->run->out, margin, margin, "Level %d hides %zu parameter%s; use --level %d.",
                 state->run->level, state->hidden, state->hidden == 1 ? "" : "s", state->deepest);
}

/* ---- --param and --search ---- */

static void head_owner(info_writer *out, const owner *each) {
    info_heading(out, "%s/%s%s%s", each->framework, each->component, *each->summary ? ": " : "",
                 each->summary);
}

static const char *visible(const char *value) {
    return *value ? value : "\"\"";
}

/* ompi_info's enumerator:value:NUMBER:NAME. */
static void put_choices(info_writer *out, const opal_param_info *param) {
    bool flags = strcmp(param->type, "flags") == 0;
    opal__span rest = opal__span_of(strcmp(param->type, "bool") ? param->choices : "false,true");
    if (rest.length == 0)
        return;
    info_open(out, "enumerator");
    info_open(out, "value");
    opal__span choice;
    for (unsigned i = 0; opal__span_next(&rest, ',', &choice); i++) {
        char number[16], name[256];
        snprintf(number, sizeof number, "%u", flags ? 1U << i % 32 : i);
        snprintf(name, sizeof name, "%.*s", OPAL_SPAN(choice));
        info_text(out, number, name);
    }
    info_close(out);
    info_close(out);
}

/* What --param and --template both say below the help. */
static void tell_rules(info_writer *out, const opal_param_info *param, const char *margin) {
    if (param->read_only)
        info_hanging(out, margin, margin, "Read-only. Level %d.", param->level);
    else
        info_hanging(out, margin, margin, "Takes %s. Default %s. Level %d.", param->accepts,
                     visible(param->default_value), param->level);
    if (param->environment_only)
        info_hanging(out, margin, margin, "A file cannot set it.");
    if (*param->synonyms)
        info_hanging(out, margin, margin, "Synonyms: %s", param->synonyms);
    if (*param->deprecated)
        info_hanging(out, margin, margin, "Deprecated names: %s", param->deprecated);
}

static void show_param(info_writer *out, const opal_param_info *param) {
    info_value(out, "value", param->value);
    info_text(out, "source", param->source);
    info_value(out, "default", param->default_value);
    info_text(out, "error", param->error);
    info_text(out, "status", param->read_only ? "read-only" : "writeable");
    info_number(out, "level", param->level);
    info_text(out, "help", param->help);
    put_choices(out, param);
    info_text(out, "deprecated", "no");
    info_text(out, "type", param->type);
    info_text(out, "accepts", param->accepts);
    info_bool(out, "disabled", false);
    info_text(out, "synonyms", *param->synonyms ? param->synonyms : NULL);
    info_text(out, "deprecated_names", *param->deprecated ? param->deprecated : NULL);

    info_hanging(out, "  ", "    ", "%s = %s", param->name, visible(param->value));
    if (param->settings)
        info_line(out, 6, "%s %s.", param->error ? "Refused; from" : "From", param->source);
    info_line(out, 6, "%s", param->help);
    tell_rules(out, param, "      ");
}

static opal_status require_component(const opal_description *description, const char *within,
                                     opal__span name) {
    opal__nearest nearest = {.wanted = name};
    char names[1024] = "base";
    opal__nearest_offer(&nearest, "base");
    INFO_EACH (opal_framework_info, framework, description->frameworks) {
        INFO_EACH (opal_component_info, component, framework->components) {
            opal__nearest_offer(&nearest, component->name);
            if (!component->shadowed_by)
                opal__append(names, sizeof names, ", %s", component->name);
        }
    }
    if (opal__span_is(name, opal__span_of(nearest.best)))
        return OPAL_OK;
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND,
                     "there is no %s%scomponent '%.*s' (did you mean %s?); there are: %s",
                     within ? within : "", within ? " " : "", OPAL_SPAN(name), nearest.best, names);
}

opal_status info_params(const info_run *run, const char *framework, const char *components) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, framework, &description);
    opal__span rest = opal__span_of(components ? components : ""), name;
    while (status == OPAL_OK && opal__span_next(&rest, ',', &name))
        status = require_component(description, framework, name);
    if (status == OPAL_OK) {
        walk state = {.run = run, .components = components, .head = head_owner, .show = show_param};
        walk_all(&state, description);
        tell_hidden(&state, "");
    }
    opal_description_destroy(description);
    return status;
}

static bool contains(const char *text, const char *part) {
    for (opal__span rest = opal__span_of(text); rest.length; rest = opal__span_after(rest, 1))
        if (opal__span_skip(&rest, part))
            return true;
    return false;
}

static bool matches(const walk *state, const opal_param_info *param) {
    return contains(param->name, state->text) || contains(param->help, state->text) ||
           contains(param->synonyms, state->text) || contains(param->deprecated, state->text);
}

opal_status info_search(const info_run *run, const char *text) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &description);
    if (status != OPAL_OK)
        return status;
    walk state = {
        .run = run, .text = text, .wants = matches, .head = head_owner, .show = show_param};
    walk_all(&state, description);
    tell_hidden(&state, "");
    if (state.shown + state.hidden == 0)
        info_heading(run->out, "No parameter has \"%s\" in its name or help.", text);
    opal_description_destroy(description);
    return OPAL_OK;
}

/* ---- --changed ---- */

/* A default that was set to undo another setting counts too. */
static bool is_changed(const walk *state, const opal_param_info *param) {
    (void)state;
    return param->error || strcmp(param->value, param->default_value) != 0 ||
           (param->settings && param->settings->next);
}

static void show_change(info_writer *out, const opal_param_info *param) {
    info_value(out, "value", param->value);
    info_text(out, "source", param->source);
    info_value(out, "default", param->default_value);
    info_text(out, "error", param->error);
    info_hanging(out, "  ", "    ", "%s = %s", param->name, visible(param->value));
    info_row(out, 6, param->error ? "refused from" : "from", "%s", param->source);
    info_open_list(out, "beat");
    INFO_EACH (opal_setting_info, loser, param->settings ? param->settings->next : NULL) {
        info_open(out, NULL);
        info_text(out, "name", loser->name);
        info_value(out, "value", loser->text);
        info_text(out, "source", loser->source);
        info_close(out);
        info_row(out, 6, "beat", "%s from %s", visible(loser->text), loser->source);
    }
    info_close(out);
    info_row(out, 6, "default", "%s", visible(param->default_value));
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
    walk state = {.run = run, .wants = is_changed, .head = head_owner, .show = show_change};
    walk_all(&state, description);
    tell_hidden(&state, "");
    if (state.shown + state.hidden == 0)
        info_heading(run->out, "Every parameter has its default value.");
    list_files(run->out, description->files);
    opal_description_destroy(description);
    return OPAL_OK;
}

/* ---- --template ----
 *
 * Settings start with "# " and prose with "## ", so that a script can tell them apart. */

static void head_comment(info_writer *out, const owner *each) {
    info_line(out, 0, "%s", "");
    info_hanging(out, "#### ", "#### ", "%s/%s%s%s", each->framework, each->component,
                 *each->summary ? ": " : "", each->summary);
}

/* What the files give the parameter now. The template may take the place of any of them, or lie
 * above them, and so must repeat it; the environment and the command line beat it anyway. */
static const char *value_in_files(const opal_param_info *param) {
    INFO_EACH (opal_setting_info, setting, param->error ? NULL : param->settings) {
        if (strncmp(setting->source, "file", 4) == 0)
            return setting->text;
    }
    return param->default_value;
}

/* The quote that a file needs around the value, which may be "", or NULL if none will do. */
static const char *quote_for(const char *value) {
    for (const char *c = value; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            return NULL;
    if (*value && !strpbrk(value, "#\"'"))
        return "";
    if (!strchr(value, '"'))
        return "\"";
    return strchr(value, '\'') ? NULL : "'";
}

static void show_setting(info_writer *out, const opal_param_info *param) {
    const char *value = value_in_files(param), *quote = quote_for(value);
    bool settable = !param->read_only && !param->environment_only && quote;
    info_line(out, 0, "%s", "");
    if (!settable)
        info_hanging(out, "## ", "## ", "%s is %s", param->name, visible(value));
    info_hanging(out, "## ", "## ", "%s", param->help);
    tell_rules(out, param, "## ");
    if (!settable)
        return;
    info_value(out, "template", value);
    info_unwrapped(out, "# %s = %s%s%s", param->name, quote, value, quote);
}

opal_status info_template(const info_run *run) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &description);
    if (status != OPAL_OK)
        return status;
    info_hanging(run->out, "## ", "## ",
                 "Parameters of libopal %s. To set one, take away the # before its name and edit "
                 "the value. Check the result with: opal_info --check FILE",
                 opal_library_version());
    walk state = {.run = run, .head = head_comment, .show = show_setting};
    walk_all(&state, description);
    tell_hidden(&state, "## ");
    opal_description_destroy(description);
    return OPAL_OK;
}
