#include "tools/info/walk.h"

#include "tools/common/lookup.h"

#include <stdio.h>

void info_open_item(info_writer *out, const char *framework, const char *component,
                    const char *kind, const char *name) {
    info_open_component(out, framework, component);
    info_open(out, kind);
    info_open(out, name);
}

void info_close_item(info_writer *out) {
    info_close(out);
    info_close(out);
    info_close_component(out);
}

static void open_item(info_walk *walk, const char *kind, const char *name) {
    if (walk->owner_params + walk->owner_counters == 0)
        walk->head(walk);
    walk->shown++;
    info_open_item(walk->run->out, walk->owner.framework, walk->owner.component, kind, name);
}

static void walk_params(info_walk *walk) {
    info_writer *out = walk->run->out;
    size_t hidden = 0;
    INFO_EACH (opal_param_info, param, walk->owner.params) {
        if (walk->wants && !walk->wants(walk, param))
            continue;
        if (param->level > walk->run->level) {
            hidden++;
            walk->deepest = param->level > walk->deepest ? param->level : walk->deepest;
            continue;
        }
        open_item(walk, "param", param->name);
        walk->show(walk, param);
        info_close_item(out);
        walk->owner_params++;
    }
    if (hidden) {
        info_open_component(out, walk->owner.framework, walk->owner.component);
        info_number(out, "hidden_by_level", (int64_t)hidden);
        info_close_component(out);
    }
    walk->hidden += hidden;
}

static void walk_owner(info_walk *walk, info_owner owner) {
    walk->owner = owner;
    walk->owner_params = walk->owner_counters = 0;
    if (walk->wants_owner && !walk->wants_owner(walk))
        return;
    walk_params(walk);
    INFO_EACH (opal_counter_info, counter, walk->show_counter ? owner.counters : NULL) {
        if (walk->wants_counter && !walk->wants_counter(walk, counter))
            continue;
        open_item(walk, "counter", counter->name);
        info_text(walk->run->out, "kind", counter->kind);
        info_text(walk->run->out, "help", counter->help);
        walk->show_counter(walk, counter);
        info_close_item(walk->run->out);
        walk->owner_counters++;
    }
}

void info_walk_all(info_walk *walk, const opal_description *description) {
    walk->description = description;
    INFO_EACH (opal_framework_info, within, description->frameworks) {
        walk_owner(walk, (info_owner){within->name, "base", within->summary, NULL, within->params,
                                      within->counters});
        INFO_EACH (opal_component_info, each, within->components) {
            if (!each->shadowed_by)
                walk_owner(walk, (info_owner){within->name, each->name, each->summary,
                                              each->instance_of, each->params, each->counters});
        }
    }
    if (!walk->hidden)
        return;
    const char *margin = walk->margin ? walk->margin : "";
    if (walk->shown)
        info_line(walk->run->out, 0, "%s", "");
    info_hanging(walk->run->out, margin, margin, "Level %d hides %zu parameter%s; use --level %d.",
                 walk->run->level, walk->hidden, walk->hidden == 1 ? "" : "s", walk->deepest);
}

/* ---- A parameter ---- */

const char *info_visible(const char *value) {
    return *value ? value : "\"\"";
}

void info_put_state(info_writer *out, const opal_param_info *param) {
    info_value(out, "value", param->value);
    info_text(out, "source", param->source);
    info_value(out, "default", param->default_value);
    info_text(out, "error", param->error);
    info_text(out, "no_effect", param->no_effect);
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

void info_put_declaration(info_writer *out, const opal_param_info *param) {
    info_text(out, "status", param->read_only ? "read-only" : "writeable");
    info_number(out, "level", param->level);
    info_text(out, "help", param->help);
    put_choices(out, param);
    info_text(out, "deprecated", "no");
    info_text(out, "type", param->type);
    info_text(out, "accepts", param->accepts);
    info_bool(out, "disabled", false);
    info_bool(out, "live", param->live);
    info_bool(out, "secret", param->secret);
    info_bool(out, "required", param->required);
    info_text(out, "synonyms", *param->synonyms ? param->synonyms : NULL);
    info_text(out, "deprecated_names", *param->deprecated ? param->deprecated : NULL);
}

void info_tell_rules(info_writer *out, const opal_param_info *param, const char *margin) {
    char marks[64] = "";
    opal__append(marks, sizeof marks, "%s%s%s", param->required ? " Required." : "",
                 param->secret ? " Secret." : "", param->live ? " Live." : "");
    if (param->read_only)
        info_hanging(out, margin, margin, "Read-only. Level %d.%s", param->level, marks);
    else
        info_hanging(out, margin, margin, "Takes %s. Default %s. Level %d.%s", param->accepts,
                     info_visible(param->default_value), param->level, marks);
    if (param->environment_only)
        info_hanging(out, margin, margin, "A file cannot set it.");
    if (*param->synonyms)
        info_hanging(out, margin, margin, "Synonyms: %s", param->synonyms);
    if (*param->deprecated)
        info_hanging(out, margin, margin, "Deprecated names: %s", param->deprecated);
}

/* ---- Its settings ---- */

const opal_file_info *info_file_of(const opal_description *all, const opal_setting_info *setting) {
    opal__span path = opal__span_of(setting->source);
    if (!opal__span_skip(&path, "file ("))
        return NULL;
    INFO_EACH (opal_file_info, file, all->files) {
        size_t length = strlen(file->path);
        if (strncmp(path.at, file->path, length) == 0 && path.at + length == strrchr(path.at, ':'))
            return file;
    }
    return NULL;
}

bool info_is_inherited(const opal_description *all, const opal_param_info *param,
                       const opal_setting_info *setting) {
    return !lookup_is_named(param, lookup_bare_name(all, setting->name));
}

const opal_setting_info *info_combined(const opal_param_info *param) {
    const opal_setting_info *first = param->settings;
    opal__span rest = opal__span_of(param->source);
    if (!first || !opal__span_skip(&rest, first->source) || !opal__span_skip(&rest, " and "))
        return NULL;
    const opal_setting_info *other = first->next;
    while (other && strcmp(other->source, rest.at) != 0)
        other = other->next;
    return other;
}
