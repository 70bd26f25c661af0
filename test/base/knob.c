#include "test/base/knob.h"

#include "opal/util/text.h"

const knob_config *knob_before;

static opal_status validate(opal_component *self) {
    const knob_config *config = self->config;
    if (config->low > config->high || config->high > config->room)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "%d, %d and %lld are out of order (%s)", config->low,
                         config->high, (long long)config->room, config->password);
    return config->low == 7 ? OPAL_FAIL(OPAL_DECLINED, "7 is unlucky here") : OPAL_OK;
}

static opal_status init(opal_component *self) {
    if (self->counters) {
        opal_count(&((knob_counters *)self->counters)->running, 1);
        opal_log(self, OPAL_LOG_INFO, "logs in as me:%s@there", knob_now(self)->password);
    }
    return opal_module_add(self, NULL, &(demo_ops){NULL}, sizeof(demo_ops), NULL);
}

static void changed(opal_component *self, const void *before) {
    knob_before = before;
    opal_count(&((knob_counters *)self->counters)->changes, 1);
}

static void stop(opal_component *self) {
    opal_count(&((knob_counters *)self->counters)->running, -1);
}

OPAL_FRAMEWORK(tuned, DEMO_ABI, demo_ops, OPAL_BEST_ONE, "Has live rows", OPAL_NO_PARAMS, NULL);
OPAL_COMPONENT(tuned, knob, DEMO_ABI, "1", 20, 0, "Turns" OPAL_COUNTERS(KNOB_COUNTERS), KNOB_PARAMS,
               .validate = validate, .init = init, .changed = changed, .close = stop);
OPAL_COMPONENT(tuned, spare, DEMO_ABI, "1", 10, 0, "Stands by", OPAL_NO_PARAMS, .init = init);

#define OWN_PARAMS(P) P(duration, keep, "30d", 1, "The host's own" OPAL_LIVE)
OPAL_SETTINGS(own, "Has no components", OWN_PARAMS, NULL);

opal_context *knob_context_with(opal_context_options options) {
    opal_context *context = demo_context(options);
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(tuned, base)));
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(tuned, knob)));
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(tuned, spare)));
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(own, base)));
    return context;
}

opal_context *knob_context(const char *file, const char *const *command_line) {
    return knob_context_with((opal_context_options){.user_file = test_file("knob.conf", file),
                                                    .command_line = command_line});
}

opal_component *knob_start(opal_context *context, const char *name) {
    opal_module *module = NULL;
    ASSERT_OK(opal_framework_require(demo_open(context, "tuned"), name, &module));
    return module->component;
}

static char news[OPAL_LINE_MAX];

static void note(void *arg, const opal_change *change) {
    (void)arg;
    opal__append(news, sizeof news, "%s%s\n", change->needs_restart ? "!" : "", change->text);
}

opal_status knob_reload(opal_context *context, const char *file) {
    test_file("knob.conf", file);
    *news = '\0';
    return opal_context_reload(context, note, NULL);
}

const char *knob_news(void) {
    return news;
}
