#include "test/base/demo.h"

#include "opal/util/list.h"
#include "opal/util/text.h"
#include "test/support/harness.h"

#include <stdio.h>
#include <stdlib.h>

#define SCRIPT(P)                                                                           \
    P(enum, stop_at, "none", 9, "The call that fails" OPAL_CHOICES("none,open,query,init")) \
    P(enum, stop_as, "declined", 9, "How it fails" OPAL_CHOICES("declined,setting,system")) \
    P(int, wants, "auto", 9, "The priority that its query asks for")                        \
    P(int, modules, "1", 9, "How many modules it adds")
typedef OPAL_CONFIG(SCRIPT) script;

enum { AT_OPEN = 1, AT_QUERY, AT_INIT };

static _Thread_local char calls[1024];

static opal_status play(opal_component *self, int step, const char *call) {
    static const opal_status statuses[] = {OPAL_DECLINED, OPAL_ERR_SETTING, OPAL_ERR_SYSTEM};
    const script *part = self->config;
    opal__append(calls, sizeof calls, "%s%s.%s", *calls ? " " : "", self->name, call);
    if (part->stop_at != step)
        return OPAL_OK;
    return OPAL_FAIL(statuses[part->stop_as], "%s stumbled in %s", self->name, call);
}

static opal_status on_open(opal_component *self) {
    return play(self, AT_OPEN, "open");
}

static opal_status on_query(opal_component *self, const char *hint, int *priority) {
    const script *part = self->config;
    if (part->wants != OPAL_AUTO)
        *priority = part->wants;
    opal_status status = play(self, AT_QUERY, "query");
    if (*hint)
        opal__append(calls, sizeof calls, "(%s)", hint);
    return status;
}

static int answer(void) {
    return 42;
}

static opal_status on_init(opal_component *self) {
    static const char *const names[] = {NULL, "second", "third"};
    const script *part = self->config;
    const demo_ops ops = {answer, answer};
    opal_status status = OPAL_OK;
    for (int i = 0; i < part->modules && i < 3 && status == OPAL_OK; i++)
        status = opal_module_add(self, names[i], &ops, sizeof ops, NULL);
    return status == OPAL_OK ? play(self, AT_INIT, "init") : status;
}

static void on_close(opal_component *self) {
    play(self, -1, "close");
}

#define ACTOR(framework, name, priority, flags)                                               \
    OPAL_COMPONENT(framework, name, DEMO_ABI, "1.2.3", priority, flags, "Follows its script", \
                   SCRIPT, .open = on_open, .query = on_query, .init = on_init, .close = on_close)

OPAL_FRAMEWORK(demo, DEMO_ABI, demo_ops, OPAL_BEST_ONE, "One is chosen", OPAL_NO_PARAMS,
               .open = NULL);
ACTOR(demo, alpha, 30, OPAL_THREAD_SAFE);
ACTOR(demo, beta, 20, 0);
ACTOR(demo, gamma, 10, 0);
ACTOR(demo, shy, 90, OPAL_ON_REQUEST);

OPAL_FRAMEWORK(lenient, DEMO_ABI, demo_ops, OPAL_BEST_THAT_WORKS, "", OPAL_NO_PARAMS, .open = NULL);
ACTOR(lenient, alpha, 30, 0);
ACTOR(lenient, beta, 20, 0);

OPAL_FRAMEWORK(strict, DEMO_ABI, demo_ops, OPAL_BEST_OR_NONE, "", OPAL_NO_PARAMS, .open = NULL);
ACTOR(strict, alpha, 30, 0);
ACTOR(strict, beta, 20, 0);

OPAL_FRAMEWORK(every, DEMO_ABI, demo_ops, OPAL_ALL_THAT_WORK, "All are used", OPAL_NO_PARAMS,
               .open = NULL);
ACTOR(every, one, 30, OPAL_THREAD_SAFE | OPAL_CHECKPOINT_READY);
ACTOR(every, two, 20, OPAL_THREAD_SAFE | OPAL_HIDDEN_THREADS);
ACTOR(every, three, 10, 0);

OPAL_FRAMEWORK(typed, DEMO_ABI, demo_ops, OPAL_BEST_ONE, "Only parameters", TYPED_PARAMS,
               .open = NULL);

opal_context *demo_context(opal_context_options options) {
    static const opal_declaration *const declarations[] = {OPAL_DECLARATION(demo, gamma),
                                                           OPAL_DECLARATION(demo, base),
                                                           OPAL_DECLARATION(demo, beta),
                                                           OPAL_DECLARATION(demo, alpha),
                                                           OPAL_DECLARATION(demo, shy),
                                                           OPAL_DECLARATION(every, base),
                                                           OPAL_DECLARATION(every, one),
                                                           OPAL_DECLARATION(every, two),
                                                           OPAL_DECLARATION(every, three),
                                                           OPAL_DECLARATION(typed, base),
                                                           OPAL_DECLARATION(lenient, base),
                                                           OPAL_DECLARATION(lenient, alpha),
                                                           OPAL_DECLARATION(lenient, beta),
                                                           OPAL_DECLARATION(strict, base),
                                                           OPAL_DECLARATION(strict, alpha),
                                                           OPAL_DECLARATION(strict, beta),
                                                           NULL};
    if (!options.component_path)
        options.component_path = "";
    opal_context *context = test_context_with(options);
    for (size_t i = 0; declarations[i]; i++)
        if (opal_context_declare(context, declarations[i]) != OPAL_OK)
            ck_abort_msg("%s", opal_last_error());
    return context;
}

opal_framework *demo_open(opal_context *context, const char *framework) {
    opal_framework *open = NULL;
    ASSERT_OK(opal_framework_open(context, framework, &open));
    return open;
}

const char *demo_value(opal_context *context, const char *param) {
    const char *value = NULL;
    ASSERT_OK(opal_param_get(context, param, &value));
    return value;
}

const char *demo_calls(void) {
    static _Thread_local char taken[sizeof calls];
    memcpy(taken, calls, sizeof calls);
    *calls = '\0';
    return taken;
}

static const opal_param_info *among(const opal_param_info *param, const char *name) {
    while (param && strcmp(param->name, name) != 0)
        param = param->next;
    return param;
}

const opal_param_info *demo_param(const opal_description *description, const char *name) {
    const opal_param_info *found = NULL;
    for (const opal_framework_info *f = description->frameworks; f && !found; f = f->next) {
        found = among(f->params, name);
        for (const opal_component_info *c = f->components; c && !found; c = c->next)
            found = among(c->params, name);
    }
    ck_assert_msg(found, "%s is not described", name);
    return found;
}

const opal_component_info *demo_component(const opal_description *description, const char *name) {
    for (const opal_framework_info *f = description->frameworks; f; f = f->next)
        for (const opal_component_info *c = f->components; c; c = c->next)
            if (strcmp(c->name, name) == 0 && !c->shadowed_by)
                return c;
    ck_abort_msg("%s is not described", name);
    return NULL;
}

void demo_setenv(const char *name, const char *value) {
#ifdef _WIN32
    ck_assert_int_eq(_putenv_s(name, value ? value : ""), 0);
#else
    ck_assert_int_eq(value ? setenv(name, value, 1) : unsetenv(name), 0);
#endif
}

size_t demo_count(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}
