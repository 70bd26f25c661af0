/* One component that runs several times in a context. */
#include "opal/util/list.h"
#include "test/base/knob.h"

#include <stdio.h>

START_TEST(each_source_can_declare_one) {
    demo_setenv("KNOB_tuned_env_instance_of", "knob");
    demo_setenv("KNOB_TUNED_ENV_LOW", "3");
    opal_context *context = knob_context_with((opal_context_options){
        .env_prefix = "KNOB_",
        .user_file = test_file("knob.conf", "tuned_in_file_low = 2\ntuned_top = 6\n"
                                            "tuned_in_file_instance_of = Knob\n")});
    ASSERT_OK(opal_param_set(context, "tuned_early_instance_of", "knob"));
    demo_open(context, "tuned");
    ASSERT_OK(opal_param_set(context, "tuned_late_instance_of", "knob"));
    ASSERT_OK(opal_param_set(context, "tuned_late_low", "5"));
    ASSERT_OK(opal_param_set(context, "tuned_late_room", "50"));

    static const char *const names[] = {"early", "in_file", "env", "knob", "late"};
    static const int lows[] = {1, 2, 3, 1, 5};
    for (size_t i = 0; i < OPAL_COUNT(names); i++) {
        const opal_component *each = knob_start(context, names[i]);
        ck_assert_str_eq(each->name, names[i]);
        ck_assert(knob_now(each)->low == lows[i] && knob_now(each)->high == 6);
        ck_assert_int_eq(((knob_counters *)each->counters)->running.value, 1);
    }
    ASSERT_REFUSED(opal_param_set(context, "tuned_late_room", "60"), OPAL_ERR_STATE, "instance");
    ASSERT_STATUS(opal_param_set(context, "tuned_late_instance_of", "spare"), OPAL_ERR_STATE);
    ASSERT_OK(opal_param_set(context, "tuned_late_instance_of", "knob"));

    /*
     * A change to a component's live parameter reaches the instances that do not set it themselves.
     */
    ASSERT_OK(opal_param_set(context, "tuned_knob_low", "4"));
    ck_assert_int_eq(knob_now(knob_start(context, "early"))->low, 4);
    ck_assert_int_eq(knob_now(knob_start(context, "late"))->low, 5);
    ASSERT_REFUSED(opal_param_set(context, "tuned_knob_high", "4"), OPAL_ERR_SETTING, "tuned/late");

    opal_description *description = NULL;
    ASSERT_OK(opal_context_describe(context, "tuned", &description));
    ck_assert_str_eq(demo_component(description, "env")->instance_of, "knob");
    ck_assert_str_eq(demo_param(description, "tuned_env_high")->settings->name, "tuned_top");
    opal_description_destroy(description);
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
}
END_TEST

static const struct {
    const char *override, *user, *winner;
    bool usable;
} lists[] = {
    {"", "", "knob", true},
    {"", "tuned = a", "a", true},
    {"", "tuned_base_hint = a", "a", true},
    {"", "tuned = knob", "knob", true},
    {"", "tuned = ^a", "knob", false},
    {"", "tuned = ^knob", "spare", false},
    {"", "tuned = spare", "spare", false},
    {"tuned = ^knob", "tuned = a,spare", "spare", false},
};

START_TEST(it_is_chosen_only_by_name_and_dropped_with_its_component) {
    opal_context *context = knob_context_with(
        (opal_context_options){.override_file = test_file("override", lists[_i].override),
                               .user_file = test_file("user", lists[_i].user),
                               .command_line = DEMO_LIST("tuned_a_instance_of", "knob")});
    opal_framework *tuned = demo_open(context, "tuned");
    opal_module *module = NULL;
    ASSERT_OK(opal_framework_select(tuned, NULL, &module));
    ck_assert_str_eq(module->name, lists[_i].winner);
    ASSERT_STATUS(opal_framework_require(tuned, "a", &module),
                  lists[_i].usable ? OPAL_OK : OPAL_ERR_SETTING);
    opal_context_destroy(context);
}
END_TEST

START_TEST(its_own_setting_beats_all_but_the_override_file) {
    opal_context *context = knob_context_with((opal_context_options){
        .override_file = test_file("override", "tuned_knob_high = 8"),
        .user_file = test_file("user", "tuned_a_instance_of = knob\ntuned_a_low=2\ntuned_a_high=3"),
        .command_line = DEMO_LIST("tuned_knob_low", "5")});
    const knob_config *config = knob_now(knob_start(context, "a"));
    ck_assert(config->low == 2 && config->high == 8);
    const char *log = test_log();
    ASSERT_CONTAINS(log, "tuned_a_high = \"3\"");
    ck_assert_uint_eq(demo_count(log, "\n"), 1);
    opal_context_destroy(context);
}
END_TEST

static const char *const wrong[][3] = {
    {"tuned_a_instance_of", "knbo", "did you mean knob?"},
    {"tuned_spare_instance_of", "knob", "the name spare is taken"},
    {"tuned_base_instance_of", "knob", "the name base is taken"},
    {"tuned_a-b_instance_of", "knob", "letters, digits and '_'"},
    {"tuned_a_instance_of", "first", "name its component, knob"},
    {"own_a_instance_of", "knob", "have no instances"},
    {"tuned_first_low", "-1", "from 0 to 1m"},
};

START_TEST(a_wrong_declaration_is_an_error_early_or_late) {
    const char *file = "tuned_first_instance_of = knob";
    const char *name = *wrong[_i][0] == 'o' ? "own" : "tuned";
    opal_context *context = KNOB_CONTEXT(file, wrong[_i][0], wrong[_i][1]);
    opal_framework *framework = NULL;
    ASSERT_REFUSED(opal_framework_open(context, name, &framework), OPAL_ERR_SETTING, wrong[_i][2]);
    opal_context_destroy(context);

    context = KNOB_CONTEXT(file, NULL);
    demo_open(context, name);
    ASSERT_REFUSED(opal_param_set(context, wrong[_i][0], wrong[_i][1]), OPAL_ERR_SETTING,
                   wrong[_i][2]);
    ASSERT_OK(opal_context_check(context, 0));
    opal_context_destroy(context);
}
END_TEST

#define FAST(P) P(int, fast_priority, "1", 1, "Its name is that of an instance's row")
OPAL_COMPONENT(tuned, twin, DEMO_ABI, "1", 0, 0, "", FAST, NULL);

START_TEST(two_rows_of_one_name_are_an_error) {
    opal_context *context = KNOB_CONTEXT("tuned_twin_fast_instance_of = knob", NULL);
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(tuned, twin)));
    opal_framework *framework = NULL;
    ASSERT_REFUSED(opal_framework_open(context, "tuned", &framework), OPAL_ERR_SETTING,
                   "both twin and twin_fast");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_reload_adds_and_removes_those_that_do_not_run) {
    opal_context *context = KNOB_CONTEXT(
        "tuned_a_instance_of = knob\ntuned_a_low = 2\ntuned_b_instance_of = knob", NULL);
    const opal_component *a = knob_start(context, "a");
    ASSERT_OK(knob_reload(context, "tuned_c_instance_of = knob\ntuned_c_room = 20"));
    ASSERT_CONTAINS(knob_news(), "!tuned_a_instance_of stays \"knob\"");
    ASSERT_CONTAINS(knob_news(), "tuned/b is gone\ntuned/c is a new instance of knob\n");
    ck_assert(knob_start(context, "a") == a && knob_now(a)->low == 2);
    ASSERT_OK(knob_reload(context, "tuned_a_instance_of = spare\ntuned_a_low = "
                                   "3\ntuned_c_instance_of = knob\ntuned_c_room = 21"));
    ck_assert_int_eq(knob_now(a)->low, 2);
    ASSERT_REFUSED(opal_param_set(context, "tuned_a_low", "4"), OPAL_ERR_STATE, "a restart");
    ASSERT_CONTAINS(knob_news(), "tuned/c has new settings");
    test_log();
    ck_assert_int_eq(knob_now(knob_start(context, "c"))->room, 21);
    opal_module *module = NULL;
    ASSERT_STATUS(opal_framework_require(demo_open(context, "tuned"), "b", &module),
                  OPAL_ERR_NOT_FOUND);
    opal_context_destroy(context);
}
END_TEST

START_TEST(one_that_was_refused_or_dropped_starts_again_with_new_settings) {
    opal_context *context = KNOB_CONTEXT("tuned_a_instance_of = knob\ntuned_a_room = 2", NULL);
    opal_framework *tuned = demo_open(context, "tuned");
    opal_module *module = NULL;
    ASSERT_REFUSED(opal_framework_require(tuned, "a", &module), OPAL_ERR_SETTING, "out of order");
    ASSERT_OK(opal_param_set(context, "tuned_a_room", "10"));
    ASSERT_OK(opal_framework_require(tuned, "a", &module));
    opal_module_drop(module, OPAL_FAIL(OPAL_DECLINED, "its table is gone"));
    ASSERT_OK(opal_param_set(context, "tuned_a_room", "11"));
    ck_assert_int_eq(knob_now(knob_start(context, "a"))->room, 11);

    ASSERT_OK(opal_param_set(context, "tuned_b_instance_of", "knob"));
    ASSERT_OK(opal_param_set(context, "tuned_b_room", "10"));
    ASSERT_OK(opal_param_set(context, "tuned_knob_high", "11"));
    ASSERT_STATUS(opal_framework_require(tuned, "b", &module), OPAL_ERR_SETTING);
    ASSERT_OK(opal_param_set(context, "tuned_b_instance_of", NULL));
    ASSERT_OK(opal_param_set(context, "tuned_knob_high", NULL));
    ASSERT_OK(opal_param_set(context, "tuned_b_instance_of", "knob"));
    knob_start(context, "b");
    opal_context_destroy(context);
}
END_TEST

START_TEST(their_number_has_a_limit) {
    opal_context *context = KNOB_CONTEXT("", NULL);
    demo_open(context, "tuned");
    opal_status status = OPAL_OK;
    int count = 0;
    for (char name[64]; status == OPAL_OK; count += status == OPAL_OK) {
        snprintf(name, sizeof name, "tuned_t%d_instance_of", count);
        status = opal_param_set(context, name, "spare");
    }
    ASSERT_REFUSED(status, OPAL_ERR_SETTING, "up to 1000");
    ck_assert_int_eq(count, 1000);
    knob_start(context, "t999");
    ASSERT_OK(opal_param_set(context, "tuned_t0_instance_of", NULL));
    ASSERT_OK(opal_param_set(context, "tuned_t1000_instance_of", "spare"));
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("instances");
    TCase *group = test_group(suite, "instances");
    tcase_add_test(group, each_source_can_declare_one);
    tcase_add_loop_test(group, it_is_chosen_only_by_name_and_dropped_with_its_component, 0,
                        OPAL_COUNT(lists));
    tcase_add_test(group, its_own_setting_beats_all_but_the_override_file);
    tcase_add_loop_test(group, a_wrong_declaration_is_an_error_early_or_late, 0, OPAL_COUNT(wrong));
    tcase_add_test(group, two_rows_of_one_name_are_an_error);
    tcase_add_test(group, a_reload_adds_and_removes_those_that_do_not_run);
    tcase_add_test(group, one_that_was_refused_or_dropped_starts_again_with_new_settings);
    tcase_add_test(group, their_number_has_a_limit);
    return suite;
}
