/*
 * What a manifest can declare besides plain parameters: secret and required ones, a validate
 * callback, counters, and a host.
 */
#include "opal/util/list.h"
#include "opal/util/text.h"
#include "test/base/knob.h"

static void assert_hidden(const char *text) {
    ck_assert_msg(!strstr(text, "hunter") && !strstr(text, "12345"), "%s", text);
}

START_TEST(a_secret_is_in_no_description_log_or_error) {
    opal_context *context = knob_context_with((opal_context_options){
        .override_file = test_file("override", "tuned_knob_pin = 1"),
        .user_file =
            test_file("knob.conf", "tuned_knob_password = hunter\t1\ntuned_knob_pin=12345\n"
                                   "tuned_knob_pasword = hunter2\n-x KEY=hunter3\n"
                                   "tunde_knob_password = hunter4\nother:hunter5=="),
        .defaults = DEMO_LIST("tuned_knob_password", "hunter6", "tuned_base_verbose", "max"),
        .command_line = DEMO_LIST("tuned_knob_password=hunter7", "x")});
    knob_start(context, "knob");
    ASSERT_OK(opal_context_check(context, OPAL_CHECK_STRICT));
    const char *log = test_log();
    ASSERT_CONTAINS(log, "me:(secret)@there");
    ck_assert_uint_eq(demo_count(log, "names no parameter"), 4);
    assert_hidden(log);
    ck_assert_str_eq(demo_value(context, "tuned_knob_password"), "hunter\t1");

    ASSERT_OK(knob_reload(context, "tuned_knob_password = hunter8"));
    ASSERT_CONTAINS(knob_news(), "tuned_knob_password has a new value");
    assert_hidden(knob_news());
    opal_log(knob_start(context, "knob"), OPAL_LOG_INFO, "%s", knob_before->password);
    assert_hidden(test_log());
    ASSERT_REFUSED(opal_param_set(context, "tuned_knob_low", "10"), OPAL_ERR_SETTING, "((secret))");

    opal_description *description = NULL;
    ASSERT_OK(opal_context_describe(context, "tuned", &description));
    const opal_param_info *param = demo_param(description, "tuned_knob_password");
    const char *texts[] = {param->value, param->default_value, param->default_text,
                           param->settings->text};
    for (size_t i = 0; i < OPAL_COUNT(texts); i++)
        ck_assert_str_eq(texts[i], OPAL_HIDDEN_VALUE);
    opal_description_destroy(description);
    opal_context_destroy(context);

    context = KNOB_CONTEXT("tuned_knob_pin = 12345", NULL);
    ASSERT_REFUSED(opal_context_check(context, 0), OPAL_ERR_SETTING, "from 0 to 9999");
    assert_hidden(opal_last_error());
    assert_hidden(test_log());
    opal_context_destroy(context);
}
END_TEST

static opal_status add_module(opal_component *self) {
    return opal_module_add(self, NULL, &(demo_ops){NULL}, sizeof(demo_ops), NULL);
}

#define NEEDY(P) \
    P(int, port, "", 1, "" OPAL_REQUIRED OPAL_LIVE) P(strings, peers, "", 1, "" OPAL_REQUIRED)
OPAL_COMPONENT(tuned, needy, DEMO_ABI, "1", 30, 0, "", NEEDY, .init = add_module);
OPAL_SETTINGS(needs, "", NEEDY, NULL);

static const struct {
    const char *file, *winner, *complaint;
} needs[] = {
    {"", NULL, "tuned_needy_port is required"},
    {"tuned_needy_port = 1\ntuned_needy_peers = ,", NULL, "tuned_needy_peers is required"},
    {"tuned_needy_port = 0\ntuned_needy_peers = a", "needy", NULL},
    {"tuned = ^needy\ntuned_needy_port = 1", "knob", NULL},
    {"tuned_needy_priority = 0", "knob", "is required"}, /* it has a setting */
    {"tuned_knob_priority = 30", "knob", NULL},
    {"tuned = ^needy,i\ntuned_i_instance_of = needy", "knob", NULL},
    {"tuned_base_hint = knob\ntuned_i_instance_of = needy", "knob", "tuned_i_port is required"},
};

START_TEST(a_required_row_must_be_set_where_it_matters) {
    opal_context *context = KNOB_CONTEXT(needs[_i].file, NULL);
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(tuned, needy)));
    ASSERT_OK(opal_context_check(context, 0));
    if (needs[_i].complaint)
        ASSERT_REFUSED(opal_context_check(context, OPAL_CHECK_REQUIRED), OPAL_ERR_SETTING,
                       needs[_i].complaint);
    else
        ASSERT_OK(opal_context_check(context, OPAL_CHECK_REQUIRED));
    opal_module *module = NULL;
    opal_status status = opal_framework_select(demo_open(context, "tuned"), NULL, &module);
    if (needs[_i].winner)
        ck_assert_str_eq(module ? module->name : opal_last_error(), needs[_i].winner);
    else
        ASSERT_REFUSED(status, OPAL_ERR_SETTING, needs[_i].complaint);
    test_log();
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_framework_needs_its_required_rows_to_open_and_to_reload) {
    opal_context *context = KNOB_CONTEXT("needs_base_port = 1", NULL);
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(needs, base)));
    opal_framework *framework = NULL;
    ASSERT_REFUSED(opal_framework_open(context, "needs", &framework), OPAL_ERR_SETTING, "peers");
    ASSERT_OK(opal_param_set(context, "needs_base_peers", " b ,, c"));
    demo_open(context, "needs");
    ck_assert_str_eq(demo_value(context, "needs_base_peers"), "b,c");
    ASSERT_REFUSED(knob_reload(context, ""), OPAL_ERR_SETTING, "needs_base_port is required");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_check_runs_validate_only_when_asked) {
    opal_context *context = KNOB_CONTEXT("tuned_knob_low = 10", NULL);
    ASSERT_OK(opal_context_check(context, OPAL_CHECK_STRICT | OPAL_CHECK_LOAD));
    ASSERT_REFUSED(opal_context_check(context, OPAL_CHECK_VALIDATE), OPAL_ERR_SETTING,
                   "tuned/knob refuses its settings: 10, 9 and");
    test_log();
    ASSERT_OK(opal_param_set(context, "tuned_knob_low", "7"));
    ASSERT_OK(opal_context_check(context, OPAL_CHECK_VALIDATE));
    ck_assert_uint_eq(demo_count(test_log(), "tuned/knob: 7 is unlucky"), 1);
    knob_start(context, "knob");
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
}
END_TEST

static void list_counter(void *text, const opal_counter_info *counter) {
    opal__append(text, 256, "%s %s %d;", counter->name, counter->kind, (int)counter->value);
}

OPAL_COMPONENT(undeclared, part, DEMO_ABI, "1", 0, 0, "", OPAL_NO_PARAMS, NULL);

START_TEST(counters_are_listed_before_they_count) {
    opal_context *context = KNOB_CONTEXT("tuned_a_instance_of = knob", NULL);
    opal_description *description = NULL;
    ASSERT_OK(opal_context_describe(context, "tuned", &description));
    ck_assert_str_eq(demo_component(description, "knob")->counters->next->help, "1 while it runs");
    opal_description_destroy(description);

    knob_start(context, "a");
    char text[256] = "";
    opal_context_counters(context, list_counter, text);
    ck_assert_str_eq(text, "tuned_a_changes events 0;tuned_a_running level 1;");
    int64_t value = -1;
    ASSERT_OK(opal_counter_get(context, "TUNED_A_RUNNING", &value));
    ck_assert_int_eq(value, 1);
    ASSERT_OK(opal_counter_get(context, "tuned_knob_running", &value));
    ck_assert_int_eq(value, 0);
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(undeclared, part)));
    ASSERT_STATUS(opal_counter_get(context, "undeclared_base_x", &value), OPAL_ERR_NOT_FOUND);
    ASSERT_REFUSED(opal_counter_get(context, "tuned_a_runing", &value), OPAL_ERR_NOT_FOUND,
                   "did you mean tuned_a_running?");
    opal_context_destroy(context);
}
END_TEST

/* Its prefix is a framework's name. */
OPAL_HOST(tuner, OPAL_HOST_ENV_PREFIX("TUNED_") OPAL_HOST_SYSTEM_FILE("")
                     OPAL_HOST_OVERRIDE_FILE("") OPAL_HOST_USER_FILE("absent")
                         OPAL_HOST_COMPONENT_PATH("") OPAL_HOST_DEFAULT("tuned_knob_low", "2")
                             OPAL_HOST_DEFAULT("tuned_knob_high", "3"));
OPAL_EXTERN_DECLARATION(tuned, base);
OPAL_EXTERN_DECLARATION(tuned, knob);

START_TEST(a_host_is_declared_once) {
    demo_setenv("TUNED_tuned_knob_room", "40");
    const opal_context_options options = {
        .size = sizeof options,
        .host = OPAL_HOST_DECLARATION(tuner),
        .user_file = test_file("user", "tuned_knob_pin = 5\nTUNED_KNOB_TAGS = t"),
        .defaults = DEMO_LIST("tuned_knob_high", "4"),
        .command_line = DEMO_LIST("TUNED_tuned_knob_password", "p"),
        .log = test_log_keep};
    opal_context *context = NULL;
    ASSERT_OK(opal_context_create(&options, &context));
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(tuned, base)));
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(tuned, knob)));
    ASSERT_STATUS(opal_context_declare(context, options.host), OPAL_ERR_ARGUMENT);
    const knob_config *config = knob_now(knob_start(context, "knob"));
    ck_assert(config->low == 2 && config->high == 4 && config->room == 40 && config->pin == 5);
    ck_assert(*config->tags[0] == 't' && *config->password == 'p');
    opal_description *description = NULL;
    ASSERT_OK(opal_context_describe(context, "mca", &description));
    ck_assert_str_eq(description->host, "tuner");
    ck_assert(!description->files->next);
    opal_description_destroy(description);
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("rows");
    TCase *group = test_group(suite, "rows");
    tcase_add_test(group, a_secret_is_in_no_description_log_or_error);
    tcase_add_loop_test(group, a_required_row_must_be_set_where_it_matters, 0, OPAL_COUNT(needs));
    tcase_add_test(group, a_framework_needs_its_required_rows_to_open_and_to_reload);
    tcase_add_test(group, a_check_runs_validate_only_when_asked);
    tcase_add_test(group, counters_are_listed_before_they_count);
    tcase_add_test(group, a_host_is_declared_once);
    return suite;
}
