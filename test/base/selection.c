/* The selection policies, over the built-in components of demo.h. */
#include "opal/util/list.h"
#include "opal/util/text.h"
#include "test/base/demo.h"
#include "test/support/harness.h"

#include <stdio.h>

static opal_module *winner(opal_context *context, const char *framework) {
    opal_module *module = NULL;
    ASSERT_OK(opal_framework_select(demo_open(context, framework), NULL, &module));
    return module;
}

/* The names of all the modules that the framework will give, in their order. */
static const char *ranking(opal_context *context, const char *name) {
    static char names[256];
    opal_framework *framework = demo_open(context, name);
    opal_module *module = NULL;
    *names = '\0';
    while (opal_framework_select(framework, module, &module) == OPAL_OK && module)
        opal__append(names, sizeof names, "%s%s", *names ? " " : "", module->name);
    return names;
}

static void assert_verdict(opal_context *context, const char *name, const char *verdict,
                           const char *reason) {
    opal_description *description = NULL;
    ASSERT_OK(opal_context_describe(context, NULL, &description));
    const opal_component_info *component = demo_component(description, name);
    ck_assert_str_eq(opal_verdict_name(component->verdict), verdict);
    ASSERT_CONTAINS(component->reason, reason);
    opal_description_destroy(description);
}

START_TEST(the_best_one_is_the_only_one_opened) {
    opal_context *context = DEMO_CONTEXT(NULL);
    demo_open(context, "demo");
    ck_assert_str_eq(demo_calls(), "");
    assert_verdict(context, "alpha", "untried", "");

    opal_module *module = winner(context, "demo");
    ck_assert_str_eq(demo_calls(), "alpha.open alpha.query alpha.init");
    ck_assert_str_eq(module->name, "alpha");
    ck_assert_int_eq(module->priority, 30);
    ck_assert_int_eq(((const demo_ops *)module->ops)->answer(), 42);
    ck_assert_ptr_eq(winner(context, "demo"), module);
    assert_verdict(context, "alpha", "selected", "30");
    assert_verdict(context, "beta", "outranked", "alpha");
    assert_verdict(context, "shy", "excluded", "demo");
    opal_context_destroy(context);
    ck_assert_str_eq(demo_calls(), "alpha.close");
    ck_assert_str_eq(test_log(), "");
}
END_TEST

static const struct {
    const char *settings[7], *ranking;
} orders[] = {
    {{NULL}, "alpha beta gamma"},
    {{"demo_gamma_priority", "31"}, "gamma alpha beta"},
    {{"demo_gamma_priority", "30", "demo_beta_priority", "30"}, "alpha beta gamma"},
    {{"demo_alpha_priority", "-2147483648", "demo_gamma_priority", "2147483647"},
     "gamma beta alpha"},
    {{"demo", "gamma,beta"}, "beta gamma"},
    {{"DEMO", " Gamma , BETA,, "}, "beta gamma"},
    {{"demo", "^alpha"}, "beta gamma"},
    {{"demo", "^alpha,^beta"}, "gamma"},
    {{"demo", "^ alpha, beta"}, "gamma"},
    {{"demo", ""}, "alpha beta gamma"},
    {{"demo", "beta,shy"}, "shy beta"},
    {{"demo_base_hint", "gamma"}, "gamma alpha beta"},
    {{"demo_base_hint", "Shy"}, "shy alpha beta gamma"},
    {{"demo_base_hint", "gamma", "demo_gamma_stop_at", "query"}, "alpha beta"},
    {{"demo_alpha_wants", "15"}, "beta alpha gamma"},
    {{"demo_alpha_wants", "20"}, "alpha beta gamma"},
    {{"demo_gamma_wants", "99"}, "alpha beta gamma"},
    {{"demo_alpha_wants", "5", "demo_beta_wants", "4"}, "gamma alpha beta"},
};

START_TEST(settings_decide_the_order) {
    opal_context *context =
        demo_context((opal_context_options){.command_line = orders[_i].settings});
    ck_assert_str_eq(ranking(context, "demo"), orders[_i].ranking);
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
}
END_TEST

START_TEST(the_query_gets_the_hint) {
    opal_context *context = DEMO_CONTEXT("demo_base_hint", "beta");
    winner(context, "demo");
    ck_assert_str_eq(demo_calls(), "beta.open beta.query(beta) beta.init");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_hint_does_not_bring_back_an_excluded_component) {
    opal_context *context = DEMO_CONTEXT("demo_base_hint", "beta", "demo", "^beta");
    ck_assert_str_eq(ranking(context, "demo"), "alpha gamma");
    opal_context_destroy(context);
}
END_TEST

START_TEST(one_that_lowers_its_priority_and_loses_is_closed) {
    opal_context *context = DEMO_CONTEXT("demo_alpha_wants", "5");
    ck_assert_str_eq(winner(context, "demo")->name, "beta");
    const char *calls = demo_calls();
    ASSERT_CONTAINS(calls, "alpha.close");
    ck_assert_uint_eq(demo_count(calls, "alpha.init") + demo_count(calls, "gamma"), 0);
    assert_verdict(context, "alpha", "outranked", "5");
    opal_context_destroy(context);
    ck_assert_str_eq(demo_calls(), "beta.close");
}
END_TEST

START_TEST(each_way_to_stop_has_its_verdict) {
    static const char *const steps[] = {"open", "query", "init"};
    static const char *const calls[] = {"alpha.open", "alpha.open alpha.query alpha.close",
                                        "alpha.open alpha.query alpha.init alpha.close"};
    static const char *const ways[] = {"declined", "setting", "system"};
    static const char *const frameworks[] = {"lenient", "demo", "strict"};
    static const opal_status results[3][3] = {{OPAL_OK, OPAL_OK, OPAL_OK},
                                              {OPAL_OK, OPAL_ERR_SETTING, OPAL_OK},
                                              {OPAL_OK, OPAL_ERR_SETTING, OPAL_ERR_DAMAGED}};
    int step = _i % 3, way = _i / 3 % 3;
    const char *name = frameworks[_i / 9];
    opal_status result = results[_i / 9][way];
    char at[32], as[32];
    snprintf(at, sizeof at, "%s_alpha_stop_at", name);
    snprintf(as, sizeof as, "%s_alpha_stop_as", name);
    opal_context *context = DEMO_CONTEXT(at, steps[step], as, ways[way]);
    for (int again = 0; again < 2; again++) {
        opal_module *module = NULL;
        ASSERT_STATUS(opal_framework_select(demo_open(context, name), NULL, &module), result);
        if (result)
            ASSERT_CONTAINS(opal_last_error(), "alpha stumbled");
        else
            ck_assert_str_eq(module->name, "beta");
    }
    char expected[128];
    snprintf(expected, sizeof expected, "%s%s", calls[step],
             result ? "" : " beta.open beta.query beta.init");
    ck_assert_str_eq(demo_calls(), expected);
    ck_assert_uint_eq(demo_count(test_log(), "alpha stumbled"), way != 0 && !result);

    opal_description *description = NULL;
    ASSERT_OK(opal_context_describe(context, name, &description));
    ck_assert_int_eq(demo_component(description, "alpha")->verdict,
                     way == 2 ? OPAL_VERDICT_FAILED : OPAL_VERDICT_DECLINED);
    opal_description_destroy(description);
    opal_context_destroy(context);
    ck_assert_str_eq(demo_calls(), result ? "" : "beta.close");
}
END_TEST

START_TEST(a_strict_framework_does_not_go_on_without_a_component_that_has_settings) {
    opal_context *context = DEMO_CONTEXT("strict_disk_folder", "/data");
    opal_framework *framework = NULL;
    ASSERT_REFUSED(opal_framework_open(context, "strict", &framework), OPAL_ERR_SETTING,
                   "no strict component 'disk' is installed");
    ASSERT_OK(opal_param_set(context, "strict", _i ? "^disk" : "alpha"));
    ck_assert_str_eq(winner(context, "strict")->name, "alpha");
    test_log();
    opal_context_destroy(context);
}
END_TEST

OPAL_COMPONENT(demo, idle, DEMO_ABI, "1", 99, 0, "Has no init", OPAL_NO_PARAMS, NULL);

START_TEST(no_init_or_no_module_is_a_decline) {
    opal_context *context = DEMO_CONTEXT("demo_alpha_modules", "0");
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(demo, idle)));
    ck_assert_str_eq(winner(context, "demo")->name, "beta");
    assert_verdict(context, "idle", "declined", "init");
    assert_verdict(context, "alpha", "declined", "module");
    opal_context_destroy(context);
}
END_TEST

START_TEST(no_survivor_lists_every_verdict) {
    opal_context *context =
        DEMO_CONTEXT("demo", "alpha,beta", "demo_alpha_stop_at", "query", "demo_beta_stop_at",
                     "init", "demo_beta_stop_as", "system");
    opal_framework *framework = demo_open(context, "demo");
    for (int again = 0; again < 2; again++) {
        opal_module *module = NULL;
        ASSERT_STATUS(opal_framework_select(framework, NULL, &module), OPAL_ERR_NOT_FOUND);
        static const char *const parts[] = {"declined",      "alpha stumbled", "failed",
                                            "beta stumbled", "gamma",          "excluded"};
        for (size_t i = 0; i < OPAL_COUNT(parts); i++)
            ASSERT_CONTAINS(opal_last_error(), parts[i]);
    }
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_bad_list_keeps_the_framework_shut) {
    static const char *const lists[] = {"alpha,^beta", "^", "^alpha,^", "^^alpha", "alpha,betta"};
    opal_context *context = DEMO_CONTEXT("demo", lists[_i]);
    opal_framework *framework = NULL;
    ASSERT_STATUS(opal_framework_open(context, "demo", &framework), OPAL_ERR_SETTING);
    ASSERT_CONTAINS(opal_last_error(), "command line");
    ASSERT_CONTAINS(opal_last_error(), _i == 4 ? "alpha, beta, gamma, shy" : lists[_i]);
    demo_open(context, "every");

    ASSERT_OK(opal_param_set(context, "demo", "gamma"));
    ck_assert_str_eq(winner(context, "demo")->name, "gamma");
    opal_context_destroy(context);
}
END_TEST

START_TEST(dropping_what_is_not_installed_is_a_warning) {
    opal_context *context = DEMO_CONTEXT("demo", "^alhpa");
    ck_assert_str_eq(winner(context, "demo")->name, "alpha");
    const char *log = test_log();
    ASSERT_CONTAINS(log, "alhpa");
    ASSERT_CONTAINS(log, "alpha, beta, gamma, shy");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_request_tells_why_it_fails) {
    opal_context *context =
        DEMO_CONTEXT("demo", "^alpha", "demo_beta_stop_at", "query", "demo_gamma_stop_at", "init",
                     "demo_gamma_stop_as", "system");
    opal_framework *framework = demo_open(context, "demo");
    opal_module *module = NULL;
    ASSERT_REFUSED(opal_framework_require(framework, "gama", &module), OPAL_ERR_NOT_FOUND, "gamma");
    ASSERT_REFUSED(opal_framework_require(framework, "alpha", &module), OPAL_ERR_SETTING, "^alpha");
    ASSERT_REFUSED(opal_framework_require(framework, "beta", &module), OPAL_DECLINED,
                   "beta stumbled");
    ASSERT_REFUSED(opal_framework_require(framework, "gamma", &module), OPAL_ERR_DAMAGED,
                   "gamma stumbled");
    ck_assert_uint_eq(demo_count(demo_calls(), "alpha"), 0);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_request_starts_one_and_leaves_the_order) {
    opal_context *context = DEMO_CONTEXT(NULL);
    opal_module *module = NULL;
    ASSERT_OK(opal_framework_require(demo_open(context, "demo"), "gamma", &module));
    ck_assert_str_eq(demo_calls(), "gamma.open gamma.query gamma.init");
    ck_assert_str_eq(ranking(context, "demo"), "alpha beta gamma");
    ck_assert_uint_eq(demo_count(demo_calls(), "gamma"), 0);
    opal_context_destroy(context);
}
END_TEST

START_TEST(all_that_work_start_at_once) {
    opal_context *context = DEMO_CONTEXT("every_two_stop_at", "init", "every_three_modules", "3");
    ck_assert_str_eq(winner(context, "every")->name, "one");
    const char *calls = demo_calls();
    ASSERT_CONTAINS(calls, "two.init two.close");
    ASSERT_CONTAINS(calls, "three.init");
    ck_assert_str_eq(ranking(context, "every"), "one three second third");
    assert_verdict(context, "three", "selected", "");
    opal_context_destroy(context);
    ck_assert_str_eq(demo_calls(), "one.close three.close");
}
END_TEST

START_TEST(flags_are_combined) {
    static const struct {
        const char *list;
        unsigned flags;
    } cases[] = {{"one", OPAL_THREAD_SAFE | OPAL_CHECKPOINT_READY},
                 {"one,two", OPAL_THREAD_SAFE | OPAL_HIDDEN_THREADS},
                 {"one,three", 0},
                 {"", OPAL_HIDDEN_THREADS}};
    opal_context *context = DEMO_CONTEXT("every", cases[_i].list);
    winner(context, "every");
    ck_assert_uint_eq(opal_framework_flags(demo_open(context, "every")), cases[_i].flags);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_component_goes_with_its_last_module) {
    opal_context *context = DEMO_CONTEXT("every_one_modules", "2");
    opal_module *first = winner(context, "every");
    demo_calls();
    opal_module_drop(first, OPAL_FAIL(OPAL_DECLINED, "no cable"));
    ck_assert_str_eq(ranking(context, "every"), "second two three");
    ck_assert_str_eq(demo_calls(), "");
    opal_module_drop(winner(context, "every"), OPAL_FAIL(OPAL_ERR_SYSTEM, "no power"));
    ck_assert_str_eq(demo_calls(), "one.close");
    ck_assert_str_eq(ranking(context, "every"), "two three");
    assert_verdict(context, "one", "failed", "no power");
    opal_context_destroy(context);
}
END_TEST

START_TEST(verbosity_traces_each_step) {
    opal_context *context = DEMO_CONTEXT("demo_base_verbose", "10", "demo_alpha_stop_at", "query");
    winner(context, "every");
    ck_assert_str_eq(test_log(), "");
    winner(context, "demo");
    const char *log = test_log();
    ASSERT_CONTAINS(log, "alpha stumbled in query");
    ASSERT_CONTAINS(log, "selected");
    opal_context_destroy(context);

    context = DEMO_CONTEXT("demo_base_verbose", "none", "demo_alpha_stop_at", "query",
                           "demo_alpha_stop_as", "system");
    test_log();
    winner(context, "demo");
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
}
END_TEST

START_TEST(declarations_are_checked) {
    opal_context *context = DEMO_CONTEXT(NULL);
    opal_framework *framework = NULL;
    ASSERT_REFUSED(opal_framework_open(context, "dmeo", &framework), OPAL_ERR_NOT_FOUND, "demo");
    demo_open(context, "demo");
    ASSERT_STATUS(opal_context_declare(context, OPAL_DECLARATION(demo, idle)), OPAL_ERR_STATE);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_retained_context_keeps_its_components) {
    opal_context *context = DEMO_CONTEXT(NULL);
    winner(opal_context_retain(context), "demo");
    demo_calls();
    opal_context_destroy(context);
    ck_assert_str_eq(demo_calls(), "");
    opal_context_destroy(context);
    ck_assert_str_eq(demo_calls(), "alpha.close");
}
END_TEST

/* The model: sort those that work by the priority they end with, and ties by name. */
START_TEST(random_scripts_rank_as_a_sort_would) {
    static const char *const names[2][3] = {{"alpha", "beta", "gamma"}, {"one", "three", "two"}};
    static const char *const steps[] = {"open", "query", "init", "none", "none", "none"};
    const char *framework = _i ? "every" : "demo";
    uint64_t seed = 7;
    for (int round = 0; round < 500; round++) {
        opal_context *context = DEMO_CONTEXT(NULL);
        int ends_with[3];
        for (int c = 0; c < 3; c++) {
            int priority = (int)(test_random(&seed) % 4), wants = (int)(test_random(&seed) % 6);
            int step = (int)(test_random(&seed) % 6);
            const char *keys[] = {"priority", "wants", "stop_at"};
            const char *values[] = {(char[]){(char)('0' + priority), 0},
                                    (char[]){(char)('0' + wants), 0}, steps[step]};
            for (int k = 0; k < 3; k++) {
                char name[64];
                snprintf(name, sizeof name, "%s_%s_%s", framework, names[_i][c], keys[k]);
                ASSERT_OK(opal_param_set(context, name, values[k]));
            }
            ends_with[c] = step < 3 ? -1 : wants < priority ? wants : priority;
        }
        char expected[64] = "";
        for (int priority = 3; priority >= 0; priority--)
            for (int c = 0; c < 3; c++)
                if (ends_with[c] == priority)
                    opal__append(expected, sizeof expected, *expected ? " %s" : "%s", names[_i][c]);
        ck_assert_str_eq(ranking(context, framework), expected);
        opal_context_destroy(context);
        const char *calls = demo_calls();
        size_t refused = demo_count(calls, ".open") - demo_count(calls, ".query");
        ck_assert_uint_eq(demo_count(calls, ".close") + refused, demo_count(calls, ".open"));
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("selection");
    TCase *group = test_group(suite, "selection");
    tcase_add_test(group, the_best_one_is_the_only_one_opened);
    tcase_add_loop_test(group, settings_decide_the_order, 0, OPAL_COUNT(orders));
    tcase_add_test(group, the_query_gets_the_hint);
    tcase_add_test(group, a_hint_does_not_bring_back_an_excluded_component);
    tcase_add_test(group, one_that_lowers_its_priority_and_loses_is_closed);
    tcase_add_loop_test(group, each_way_to_stop_has_its_verdict, 0, 27);
    tcase_add_loop_test(
        group, a_strict_framework_does_not_go_on_without_a_component_that_has_settings, 0, 2);
    tcase_add_test(group, no_init_or_no_module_is_a_decline);
    tcase_add_test(group, no_survivor_lists_every_verdict);
    tcase_add_loop_test(group, a_bad_list_keeps_the_framework_shut, 0, 5);
    tcase_add_test(group, dropping_what_is_not_installed_is_a_warning);
    tcase_add_test(group, a_request_tells_why_it_fails);
    tcase_add_test(group, a_request_starts_one_and_leaves_the_order);
    tcase_add_test(group, all_that_work_start_at_once);
    tcase_add_loop_test(group, flags_are_combined, 0, 4);
    tcase_add_test(group, a_component_goes_with_its_last_module);
    tcase_add_test(group, verbosity_traces_each_step);
    tcase_add_test(group, declarations_are_checked);
    tcase_add_test(group, a_retained_context_keeps_its_components);
    tcase_add_loop_test(group, random_scripts_rank_as_a_sort_would, 0, 2);
    return suite;
}
