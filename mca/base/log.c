#include "mca/base/log.h"

#include <stdio.h>

/* Shorter secrets are not hidden. They would match parts of ordinary words, and the gaps would
 * reveal them. */
enum { SECRET_LEAST = 4 };

void opal__context_log(const opal_context *context, opal_log_level level, const char *format, ...) {
    char line[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(line, format);
    if (context->options.log) {
        context->options.log(context->options.log_arg, level, line);
        return;
    }
    const char *kind = level == OPAL_LOG_WARNING ? "warning: " : "";
    fprintf(stderr, "libopal: %s%s\n", level == OPAL_LOG_ERROR ? "error: " : kind, line);
}

OPAL_PRINTF(2, 3) static void format_line(char line[OPAL_LINE_MAX], const char *format, ...) {
    OPAL_FORMAT_LINE(line, format);
}

static void hide(char line[OPAL_LINE_MAX], const char *text) {
    if (strlen(text) < SECRET_LEAST)
        return;
    char secret[OPAL_LINE_MAX], clean[OPAL_LINE_MAX] = "";
    format_line(secret, "%s", text); /* escaped as it would be in a log line */
    const char *rest = line;
    for (const char *found; (found = strstr(rest, secret)); rest = found + strlen(secret))
        opal__append(clean, sizeof clean, "%.*s" OPAL_HIDDEN_VALUE, (int)(found - rest), rest);
    opal__append(clean, sizeof clean, "%s", rest);
    memcpy(line, clean, sizeof clean);
}

static void hide_config_secrets(const opal__component *component, const opal__value *value,
                                char line[OPAL_LINE_MAX]) {
    for (const opal__param *param = component->manifest.params; value && param;
         value += param->in_config, param = param->next) {
        if (!param->secret || param->domain.type < OPAL__STRING)
            continue;
        if (param->domain.type != OPAL__STRINGS)
            hide(line, value->text);
        else
            for (const char *const *item = value->items; *item; item++)
                hide(line, *item);
    }
}

/* Hides a component's secret values, which it may log by accident inside a URL or a library's
 * message. The previous values are hidden too, because the `changed` callback and operations that
 * began before a change still use them. */
static void hide_secrets(const opal__component *component, char line[OPAL_LINE_MAX]) {
    hide_config_secrets(component, opal_config(&component->self), line);
    hide_config_secrets(component, component->former, line);
}

void opal__hide_secrets_in_error(const opal__component *component) {
    char line[OPAL_LINE_MAX];
    snprintf(line, sizeof line, "%s", opal_last_error());
    hide_secrets(component, line);
    opal_last_error_set("%s", line);
}

void opal_log(const opal_component *self, opal_log_level level, const char *format, ...) {
    const opal__component *component = (const opal__component *)self;
    const opal__framework *framework = component->framework;
    if (atomic_load_explicit(&framework->verbosity, memory_order_relaxed) <
        (level == OPAL_LOG_WARNING ? 0 : (int)level))
        return;

    int error = errno;
    char line[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(line, format);
    hide_secrets(component, line);
    bool own = strcmp(self->name, "base") == 0;
    opal__context_log(self->context, level, "%s%s%s: %s", framework->name, own ? "" : "/",
                      own ? "" : self->name, line);
    errno = error;
}
