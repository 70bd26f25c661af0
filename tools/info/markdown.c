/* --markdown: the parameter reference. It comes from the manifests alone, so that it is the same on
 * every machine. */
#include "tools/common/lookup.h"
#include "tools/info/walk.h"

typedef struct page {
    info_walk walk;
    opal__arena arena;                /* holds the pieces of the lines */
    const opal_framework_info *stock; /* the frameworks that libopal has with no host */
} page;

static bool is_alphanumeric(char c) {
    return (opal__lower(c) >= 'a' && opal__lower(c) <= 'z') || (c >= '0' && c <= '9');
}

/* Escapes text for Markdown. An underscore inside a word needs no escape. */
static const char *plain(page *self, const char *text) {
    char *copy = opal__arena_alloc(&self->arena, 2 * strlen(text) + 1), *to = copy;
    for (const char *at = text; copy && *at; *to++ = *at++) {
        bool inside = at != text && is_alphanumeric(at[-1]) && is_alphanumeric(at[1]);
        if (strchr("\\`*[]<>|&~#$", *at) || (*at == '_' && !inside))
            *to++ = '\\';
    }
    return copy ? copy : "";
}

static const char *joined(page *self, const char *first, const char *second, const char *third) {
    const char *text = opal__arena_printf(&self->arena, "%s%s%s", first, second, third);
    return text ? text : "";
}

/*
 * Formats a code span. Renderers disagree about a pipe in a code span in a table, so text with a
 * pipe or a backquote is only escaped.
 */
static const char *code(page *self, const char *text) {
    return !*text || strpbrk(text, "`|") ? plain(self, text) : joined(self, "`", text, "`");
}

/* `start` and the items of a comma list; or "" if there are none. */
static const char *listed(page *self, const char *start, const char *list) {
    const char *text = "";
    opal__span rest = opal__span_of(list), item;
    while (opal__span_next(&rest, ',', &item)) {
        const char *name = opal__arena_slice(&self->arena, item.at, item.length);
        text = joined(self, text, *text ? ", " : start, code(self, name ? name : ""));
    }
    return text;
}

/* The choices, or the range, which follows the examples in `accepts`. */
static const char *limits_of(page *self, const opal_param_info *param) {
    if (*param->choices)
        return listed(self, ": ", param->choices);
    const char *range = strstr(param->accepts, ") from "), *bound = strstr(param->accepts, ") of ");
    if (!range && !bound)
        return "";
    return joined(self, ": ", plain(self, range ? range + strlen(") ") : bound + strlen(") of ")),
                  "");
}

static void show_row(info_walk *walk, const opal_param_info *param) {
    page *self = (page *)walk;
    info_writer *out = walk->run->out;
    info_value(out, "default", param->default_text);
    info_put_declaration(out, param);
    if (walk->owner_params == 0) {
        info_line(out, 0, "%s", "");
        info_unwrapped(out, "| Name | Default | Type | Level | Meaning |");
        info_unwrapped(out, "|---|---|---|---|---|");
    }
    info_unwrapped(out, "| %s | %s | %s%s | %d | %s%s%s%s%s%s%s%s |", code(self, param->name),
                   code(self, param->default_text), param->type, limits_of(self, param),
                   param->level, plain(self, param->help), param->required ? ". Required" : "",
                   param->secret ? ". Secret" : "", param->live ? ". Live" : "",
                   param->read_only ? ". Read-only" : "",
                   param->environment_only ? ". A file cannot set it" : "",
                   listed(self, ". Also ", param->synonyms),
                   listed(self, ". Formerly ", param->deprecated));
}

static void show_counter(info_walk *walk, const opal_counter_info *counter) {
    page *self = (page *)walk;
    info_writer *out = walk->run->out;
    if (walk->owner_counters == 0) {
        info_line(out, 0, "%s", "");
        info_unwrapped(out, "| Counter | Kind | Meaning |");
        info_unwrapped(out, "|---|---|---|");
    }
    info_unwrapped(out, "| %s | %s | %s |", code(self, counter->name), plain(self, counter->kind),
                   plain(self, counter->help));
}

static void head_section(info_walk *walk) {
    page *self = (page *)walk;
    const info_owner *owner = &walk->owner;
    info_line(walk->run->out, 0, "%s", "");
    info_unwrapped(walk->run->out, "## %s/%s%s%s", plain(self, owner->framework),
                   plain(self, owner->component), *owner->summary ? ": " : "",
                   plain(self, owner->summary));
}

static const opal_framework_info *find(const opal_framework_info *list, const char *name) {
    while (list && strcmp(list->name, name) != 0)
        list = list->next;
    return list;
}

/* A host has no use for one of libopal's frameworks if it sees none of its components. */
static bool belongs(const info_walk *walk) {
    const char *name = walk->owner.framework;
    bool unused = find(((const page *)walk)->stock, name) &&
                  !find(walk->description->frameworks, name)->components;
    return !walk->owner.instance_of && !unused;
}

static void introduce(page *self, const opal_description *usual) {
    info_writer *out = self->walk.run->out;
    const char *host = usual->host ? plain(self, usual->host) : NULL;
    info_unwrapped(out, "# Parameter reference%s%s", host ? " of " : "", host ? host : "");
    info_line(out, 0, "%s", "");
    info_unwrapped(out, "`opal_info%s --markdown` writes this page from the manifests.",
                   host ? " --host PROGRAM" : "");
    info_unwrapped(out, "`--all` shows the values in force, and `--why NAME` explains one.");
    if (*usual->env_prefix)
        info_unwrapped(out, "A parameter's environment variable is %s and its name.",
                       code(self, usual->env_prefix));
    info_unwrapped(out, "Levels run from 1, for any user, to 9, for a component's developers.");
    info_unwrapped(out, "A live parameter can change while the program runs, a secret one's value "
                        "is never shown,");
    info_unwrapped(out, "and a component does not start until its required ones are set.");
}

opal_status info_markdown(const info_run *run, opal_context_options settings) {
    opal_description *usual = NULL, *stock = NULL, *all = NULL;
    opal_context *context = NULL;
    settings.user_file = settings.system_file = settings.override_file = "";
    opal_status status = lookup_describe(settings, "mca", &usual);
    if (status == OPAL_OK)
        status = lookup_describe((opal_context_options){.env_prefix = "",
                                                        .user_file = "",
                                                        .system_file = "",
                                                        .override_file = "",
                                                        .component_path = ""},
                                 NULL, &stock);
    settings.env_prefix = "";
    if (status == OPAL_OK)
        status = opal_context_create(&settings, &context);
    if (status == OPAL_OK) {
        info_validate(context, 0, run->findings); /* reports plugins that cannot be listed */
        status = opal_context_describe(context, NULL, &all);
    }
    if (status == OPAL_OK) {
        page self = {.walk = {.run = run,
                              .wants_owner = belongs,
                              .head = head_section,
                              .show = show_row,
                              .show_counter = show_counter},
                     .stock = stock->frameworks->next}; /* skip "mca", which every host has */
        introduce(&self, usual);
        info_walk_all(&self.walk, all);
        status = self.arena.exhausted ? OPAL_FAIL_MEMORY() : OPAL_OK;
        opal__arena_free(&self.arena);
    }
    opal_description_destroy(all);
    opal_description_destroy(stock);
    opal_description_destroy(usual);
    opal_context_destroy(context);
    return status;
}
