/* What a component's call, and the threads that it waits for, may do with their context. */
#include "test/base/knob.h"

#include <pthread.h>
#include <semaphore.h>

/* What the calls of left/actor and right/actor do. */
static opal_status (*act)(opal_component *self);
static void *(*errand)(void *self);

static opal_status init(opal_component *self) {
    opal_status status = act(self);
    return status ? status : opal_module_add(self, NULL, &(demo_ops){NULL}, sizeof(demo_ops), NULL);
}

static void changed(opal_component *self, const void *before) {
    (void)before;
    ASSERT_OK(act(self));
}

static opal_status validate(opal_component *self) {
    const char *value = NULL;
    opal_framework *other = NULL;
    ASSERT_REFUSED(opal_framework_open(self->context, "demo", &other), OPAL_ERR_STATE, "validate");
    return opal_param_get(self->context, "demo", &value);
}

static void stop(opal_component *self) {
    if (errand)
        ASSERT_OK(act(self));
}

#define PARAMS(P) P(int, level, "1", 1, "" OPAL_LIVE)
OPAL_FRAMEWORK(left, DEMO_ABI, demo_ops, OPAL_BEST_ONE, "", OPAL_NO_PARAMS, NULL);
OPAL_FRAMEWORK(right, DEMO_ABI, demo_ops, OPAL_BEST_ONE, "", OPAL_NO_PARAMS, NULL);
OPAL_COMPONENT(left, actor, DEMO_ABI, "1", 0, 0, "", PARAMS, .init = init, .changed = changed,
               .validate = validate, .close = stop);
OPAL_COMPONENT(right, actor, DEMO_ABI, "1", 0, 0, "", OPAL_NO_PARAMS, .init = init);

static opal_context *stage(opal_status (*what)(opal_component *), void *(*on_a_thread)(void *)) {
    act = what;
    errand = on_a_thread;
    opal_context *context = KNOB_CONTEXT("", NULL);
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(left, base)));
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(left, actor)));
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(right, base)));
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(right, actor)));
    test_log();
    return context;
}

static opal_status select_in(opal_context *context, const char *name) {
    opal_framework *framework = NULL;
    opal_module *module = NULL;
    opal_status status = opal_framework_open(context, name, &framework);
    return status ? status : opal_framework_select(framework, NULL, &module);
}

static opal_status wait_for_the_errand(opal_component *self) {
    pthread_t thread;
    void *failed = NULL;
    ck_assert_int_eq(pthread_create(&thread, NULL, errand, self), 0);
    pthread_join(thread, &failed);
    return failed ? OPAL_FAIL(OPAL_ERR_SYSTEM, "the errand has failed") : OPAL_OK;
}

static int errands;

static void *use_the_context(void *arg) {
    opal_component *self = arg;
    const char *value = NULL;
    opal_description *description = NULL;
    opal_context_destroy(opal_context_retain(self->context));
    bool failed = opal_param_get(self->context, "left_actor_level", &value) ||
                  *value - '0' != *(const int *)opal_config(self) ||
                  opal_context_describe(self->context, NULL, &description) ||
                  select_in(self->context, "tuned") ||
                  opal_param_set(self->context, "tuned_knob_low", value);
    opal_description_destroy(description);
    errands++;
    return failed ? arg : NULL;
}

START_TEST(a_call_may_wait_for_a_thread_that_uses_the_context) {
    opal_context *context = stage(wait_for_the_errand, use_the_context);
    errands = 0;
    ASSERT_OK(select_in(context, "left"));
    ASSERT_OK(knob_reload(context, "left_actor_level = 2"));
    ASSERT_OK(opal_param_set(context, "left_actor_level", "3"));
    ck_assert_int_eq(knob_now(knob_start(context, "knob"))->low, 3);
    opal_context_destroy(context);
    ck_assert_int_eq(errands, 4);
}
END_TEST

static opal_status misbehave(opal_component *self) {
    ASSERT_REFUSED(opal_context_reload(self->context, NULL, NULL), OPAL_ERR_STATE, "inside");
    ASSERT_STATUS(opal_param_set(self->context, "left_actor_level", "2"), OPAL_ERR_STATE);
    ASSERT_REFUSED(select_in(self->context, "left"), OPAL_ERR_STATE, "while it starts");
    return OPAL_OK;
}

START_TEST(a_call_cannot_change_its_own_framework) {
    opal_context *context = stage(misbehave, NULL);
    ASSERT_OK(select_in(context, "left"));
    opal_context_destroy(context);
}
END_TEST

static sem_t in_left, in_right;
static _Thread_local bool is_right;

static opal_status select_the_other(opal_component *self) {
    sem_post(is_right ? &in_right : &in_left);
    sem_wait(is_right ? &in_left : &in_right);
    return select_in(self->context, is_right ? "left" : "right");
}

static void *start_right(void *context) {
    is_right = true;
    return select_in(context, "right") ? context : NULL;
}

START_TEST(two_frameworks_that_need_each_other_fail_and_do_not_hang) {
    opal_context *context = stage(select_the_other, NULL);
    sem_init(&in_left, 0, 0);
    sem_init(&in_right, 0, 0);
    pthread_t thread;
    void *failed = NULL;
    ck_assert_int_eq(pthread_create(&thread, NULL, start_right, context), 0);
    ASSERT_REFUSED(select_in(context, "left"), OPAL_ERR_NOT_FOUND, "through another framework");
    pthread_join(thread, &failed);
    ck_assert(failed);
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("turns");
    TCase *group = test_group(suite, "turns");
    tcase_add_test(group, a_call_may_wait_for_a_thread_that_uses_the_context);
    tcase_add_test(group, a_call_cannot_change_its_own_framework);
    tcase_add_test(group, two_frameworks_that_need_each_other_fail_and_do_not_hang);
    return suite;
}
