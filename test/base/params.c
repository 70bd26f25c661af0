/* Parameters: their sources, types and names, through the public API. */
#include "opal/util/list.h"
#include "opal/util/os.h"
#include "test/base/demo.h"
#include "test/support/harness.h"

#include <stdio.h>

/* Each source sets typed_base_count to its place in this list. */
enum { DECLARED, HOST, SYSTEM, USER, TUNE, ENVIRONMENT, COMMAND_LINE, API, OVERRIDE, SOURCES };

static const char *count_file(const char *name, int source, unsigned present) {
    char text[64];
    snprintf(text, sizeof text, "\n%styped_base_count = 10%d\n", present >> source & 1 ? "" : "#",
             source);
    return test_file(name, text);
}

static opal_context *context_with(unsigned present) {
    demo_setenv("DEMO_typed_base_count", present >> ENVIRONMENT & 1 ? "105" : NULL);
    const char *const defaults[] = {"typed_base_count", "101", NULL};
    const char *const given[] = {"mca_base_tune_files", count_file("tune", TUNE, present),
                                 present >> COMMAND_LINE & 1 ? "typed_base_count" : NULL, "106",
                                 NULL};
    opal_context *context = demo_context(
        (opal_context_options){.env_prefix = "DEMO_",
                               .system_file = count_file("system", SYSTEM, present),
                               .user_file = count_file("user", USER, present),
                               .override_file = count_file("override", OVERRIDE, present),
                               .defaults = present >> HOST & 1 ? defaults : NULL,
                               .command_line = given});
    demo_setenv("DEMO_typed_base_count", NULL);
    if (present >> API & 1)
        ASSERT_OK(opal_param_set(context, "typed_base_count", "107"));
    return context;
}

START_TEST(every_combination_of_sources_ranks_them) {
    static const char *const sources[] = {"default",      "default", "system:2)",
                                          "user:2)",      "tune:2)", "environment",
                                          "command line", "API",     "override:2)"};
    for (unsigned present = 1; present < 1U << SOURCES; present += 2) {
        opal_context *context = context_with(present);
        const typed_config *config = demo_open(context, "typed")->base.config;
        int strongest = 31 - __builtin_clz(present);
        ck_assert_int_eq(config->count, strongest == DECLARED ? 3 : 100 + strongest);

        opal_description *description = NULL;
        ASSERT_OK(opal_context_describe(context, "typed", &description));
        opal_context_destroy(context);
        const opal_param_info *param = demo_param(description, "typed_base_count");
        ASSERT_CONTAINS(param->source, sources[strongest]);
        ck_assert_str_eq(param->default_value, present >> HOST & 1 ? "101" : "3");
        const opal_setting_info *setting = param->settings;
        for (int source = OVERRIDE; source > HOST; source--) {
            if (present >> source & 1) {
                ASSERT_CONTAINS(setting->source, sources[source]);
                setting = setting->next;
            }
        }
        ck_assert_ptr_null(setting);
        opal_description_destroy(description);

        unsigned users = present & ((1U << OVERRIDE) - (1U << USER));
        ck_assert_uint_eq(demo_count(test_log(), "has no effect"),
                          strongest == OVERRIDE ? __builtin_popcount(users) : 0);
    }
}
END_TEST

START_TEST(a_list_of_files_replaces_the_usual_ones) {
    char list[2000];
    snprintf(list, sizeof list, "%s, %s/absent ,%s", test_file("left", "typed_base_count = 1"),
             test_folder(), test_file("right", "typed_base_count = 2\ntyped_base_text = right"));
    opal_context *context = demo_context((opal_context_options){
        .user_file = test_file("user", "typed_base_strict = yes"),
        .system_file = test_file("system", "typed_base_colour = red"),
        .override_file = test_file("override", "typed_base_ratio = 1"),
        .command_line = DEMO_LIST("mca_base_param_files", _i ? "none" : list)});
    ck_assert_str_eq(demo_value(context, "typed_base_count"), _i ? "3" : "1");
    ck_assert_str_eq(demo_value(context, "typed_base_text"), _i ? "plain" : "right");
    ck_assert_str_eq(demo_value(context, "typed_base_strict"), "false");
    ck_assert_str_eq(demo_value(context, "typed_base_colour"), "green");
    ck_assert_str_eq(demo_value(context, "typed_base_ratio"), "1");
    ck_assert_uint_eq(demo_count(test_log(), "/absent"), !_i);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_list_of_files_inside_a_file_only_warns) {
    char text[1500];
    const char *other = test_file("other", "typed_base_count = 1");
    snprintf(text, sizeof text, "mca_base_param_files = %s\nmca_base_envar_file_prefix = %s", other,
             other);
    opal_context *context =
        demo_context((opal_context_options){.user_file = test_file("user", text)});
    ck_assert_int_eq(((const typed_config *)demo_open(context, "typed")->base.config)->count, 3);
    const char *log = test_log();
    ASSERT_CONTAINS(log, "user:1)) has no effect");
    ASSERT_CONTAINS(log, "user:2)) has no effect");
    opal_context_destroy(context);
}
END_TEST

START_TEST(every_type_reaches_the_config_struct) {
    opal_context *context = DEMO_CONTEXT(
        "typed_base_count", " -0x0a ", "TYPED_Base_Bytes", "1.5 MiB", "typed_base_pause", "5ms",
        "typed_base_strict", "ON", "typed_base_ratio", "0.25", "typed_base_colour", "Blue",
        "typed_base_traits", "small,fast", "typed_base_text", "\t~/two  words ");
    const typed_config *config = demo_open(context, "typed")->base.config;
    ck_assert_int_eq(config->count, -10);
    ck_assert_uint_eq(config->bytes, 3 << 19);
    ck_assert_int_eq(config->pause, 5000000);
    ck_assert(config->strict && config->ratio == 0.25);
    ck_assert_int_eq(config->colour, 2);
    ck_assert_uint_eq(config->traits, 5);
    ck_assert_str_eq(config->text, "~/two  words");
    ck_assert_uint_eq(config->chunk, (size_t)OPAL_AUTO);
    ck_assert_int_eq(config->fact, 64);
    ck_assert_str_eq(demo_value(context, "typed_base_traits"), "fast,small");
    ck_assert_str_eq(demo_value(context, "typed_base_chunk"), "auto");
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
}
END_TEST

START_TEST(the_home_folder_is_expanded_in_paths) {
    demo_setenv("HOME", "/h");
    demo_setenv("USERPROFILE", "/h");
    char dirs[32], expected[32];
    snprintf(dirs, sizeof dirs, "/a/~/b%c~/c", OPAL_OS_PATH_SEPARATOR);
    snprintf(expected, sizeof expected, "/a/~/b%c/h/c", OPAL_OS_PATH_SEPARATOR);
    opal_context *context =
        DEMO_CONTEXT("typed_base_inputs", "~/a, ~other/b,~/c", "typed_base_search", dirs);
    const typed_config *config = demo_open(context, "typed")->base.config;
    ck_assert_str_eq(config->folder, "/h/demo");
    ck_assert_str_eq(config->inputs, "/h/a,~other/b,/h/c");
    ck_assert_str_eq(config->search, expected);
    opal_context_destroy(context);
}
END_TEST

/* A name, a text, and part of what the error says is accepted. */
static const char *const refused[][3] = {
    {"typed_base_count", "1025", "from -10 to 1k"},
    {"typed_base_count", "", "integer"},
    {"typed_base_bytes", "0", "at least 1"},
    {"typed_base_bytes", "auto", "size"},
    {"typed_base_pause", "20", "20us"},
    {"typed_base_strict", "maybe", "yes"},
    {"typed_base_ratio", "0,5", "0.5"},
    {"typed_base_colour", "pink", "red,green,blue"},
    {"typed_base_traits", "fast,cheap", "fast,safe,small"},
    {"typed_base_chunk", "lots", "or auto"},
    {"typed_base_verbose", "loud", "debug"},
    {"typed_alias", "x", "typed_base_renamed"},
    {"typed_base_fact", "65", "read-only"},
};

START_TEST(a_bad_value_keeps_its_framework_shut) {
    char line[128];
    snprintf(line, sizeof line, "%s = %s", refused[_i][0], refused[_i][1]);
    opal_context *context =
        demo_context((opal_context_options){.user_file = test_file("user", line)});
    demo_open(context, "demo");
    opal_framework *framework = NULL;
    ASSERT_STATUS(opal_framework_open(context, "typed", &framework), OPAL_ERR_SETTING);
    for (int part = 0; part < 3; part++)
        ASSERT_CONTAINS(opal_last_error(), refused[_i][part]);
    ASSERT_CONTAINS(opal_last_error(), "user:1");
    const char *value = NULL;
    ASSERT_STATUS(opal_param_get(context, refused[_i][0], &value), OPAL_ERR_SETTING);
    ASSERT_REFUSED(opal_context_check(context, 0), OPAL_ERR_SETTING, refused[_i][2]);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_bad_value_that_lost_is_a_warning) {
    opal_context *context = DEMO_CONTEXT("typed_base_count", "many", "typed_base_count", "4",
                                         "typed_base_fact", "0x40");
    demo_open(context, "typed");
    const char *log = test_log();
    ASSERT_CONTAINS(log, "many");
    ck_assert_uint_eq(demo_count(log, "\n"), 1);
    opal_context_destroy(context);
}
END_TEST

START_TEST(synonyms_rank_by_source_and_old_names_draw_one_notice) {
    demo_setenv("DEMO_TYPED_OLD", "7");
    opal_context *context = demo_context((opal_context_options){
        .env_prefix = "DEMO_",
        .user_file = test_file("user", "typed_old = 4\ntyped_base_renamed = 5\ntyped_alias = 6")});
    demo_setenv("DEMO_TYPED_OLD", NULL);
    demo_open(context, "typed");
    ASSERT_OK(opal_context_check(context, OPAL_CHECK_STRICT));
    ck_assert_str_eq(demo_value(context, "typed_base_renamed"), "7");
    ck_assert_str_eq(demo_value(context, "typed_alias"), "7");
    const char *log = test_log();
    ASSERT_CONTAINS(log, "deprecated name; the new one is typed_base_renamed");
    ck_assert_uint_eq(demo_count(log, "\n"), 1);
    opal_context_destroy(context);
}
END_TEST

#define GREEDY(P) P(int, size, "1", 1, "Claims a name in use" OPAL_SYNONYMS("demo,typed_base_text"))
OPAL_COMPONENT(demo, greedy, DEMO_ABI, "1", 0, 0, "", GREEDY, NULL);

START_TEST(a_synonym_does_not_displace_a_real_name) {
    opal_context *context = DEMO_CONTEXT(NULL);
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(demo, greedy)));
    ck_assert_str_eq(demo_value(context, "typed_base_text"), "plain");
    demo_open(context, "demo");
    opal_context_destroy(context);
}
END_TEST

START_TEST(unknown_names_wait_for_their_framework_or_the_check) {
    opal_context *context = DEMO_CONTEXT("typed_base_cuont", "1", "eevry_base_hint", "x", "btl",
                                         "^uct", "demo_gamma_modules", "2", "demo", "alpha");
    demo_open(context, "demo");
    ck_assert_str_eq(test_log(), "");
    demo_open(context, "typed");
    const char *log = test_log();
    ASSERT_CONTAINS(log, "did you mean typed_base_count?");
    ck_assert_uint_eq(demo_count(log, "\n"), 1);

    ASSERT_OK(opal_context_check(context, 0));
    log = test_log();
    ASSERT_CONTAINS(log, "did you mean every_base_hint?");
    ASSERT_CONTAINS(log, "no framework 'btl'");
    ck_assert_uint_eq(demo_count(log, "\n"), 2);
    const char *value = NULL;
    ASSERT_REFUSED(opal_param_get(context, "typed_base_txet", &value), OPAL_ERR_NOT_FOUND,
                   "typed_base_text");
    opal_context_destroy(context);
}
END_TEST

/* A name, and the warning that it causes when shmem and job are opened, or NULL for none. */
static const char *const misspelt[][2] = {
    {"shmme", "did you mean shmem?"},
    {"shmem.base.hint", "did you mean shmem_base_hint?"},
    {"Shmem-Base-Verbose", "did you mean shmem_base_verbose?"},
    {"shmembase_hint", "did you mean shmem_base_hint?"},
    {"jobs_anything", "there is no framework 'jobs'"},
    {"alpha_modules", "did you mean demo_alpha_modules?"},
    {"mca_base_verbose", "names no parameter\n"},
    {"tranport", NULL}, /* it is not open */
    {"oob_base_verbose", NULL},
    {"sshmem", NULL},
    {"oshmem_proc_group_cache_size", NULL},
    {"btl_tcp_if_include", NULL},
    {"myapp_threads", NULL},
    {"opal_mca_demo_beta_modules", NULL},
};

START_TEST(a_near_miss_of_an_open_framework_warns) {
    opal_context *context = demo_context((opal_context_options){
        .env_prefix = "OPAL_MCA_", .command_line = DEMO_LIST(misspelt[_i][0], "2")});
    demo_open(context, "shmem");
    demo_open(context, "job");
    demo_open(context, "demo");
    const char *log = test_log();
    ck_assert_uint_eq(demo_count(log, "\n"), misspelt[_i][1] != NULL);
    if (misspelt[_i][1])
        ASSERT_CONTAINS(log, misspelt[_i][1]);
    ck_assert_str_eq(demo_value(context, "demo_beta_modules"),
                     strstr(misspelt[_i][0], "beta") ? "2" : "1");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_check_finds_near_misses_of_the_prefix) {
    static const char *const wrong[] = {"MY_MAC_demo", "MYMCA_demo_base_hint", "MY_demo",
                                        "MCA_TYPED_BASE_COUNT", "MY_MCA-every"};
    static const char *const foreign[] = {"MY_DEMO", "OMPI_MCA_demo", "MY_MAC_address"};
    for (size_t i = 0; i < OPAL_COUNT(wrong) + OPAL_COUNT(foreign); i++) {
        bool warns = i < OPAL_COUNT(wrong);
        const char *name = warns ? wrong[i] : foreign[i - OPAL_COUNT(wrong)];
        demo_setenv(name, "hunter2");
        opal_context *context = demo_context((opal_context_options){.env_prefix = "MY_MCA_"});
        ASSERT_OK(opal_context_check(context, OPAL_CHECK_STRICT));
        const char *log = test_log();
        ck_assert_msg(demo_count(log, "did you mean MY_MCA_") == warns && !strstr(log, "hunter2"),
                      "%s: %s", name, log);
        opal_context_destroy(context);
        demo_setenv(name, NULL);
    }
}
END_TEST

/* The override file's list, the user's, what is in force, and whether the user is warned. */
static const char *const combined[][4] = {
    {"demo = ^alpha", "beta", "beta", ""},
    {"demo = ^alpha", "^beta", "^alpha,beta", ""},
    {"demo = ^alpha", "^beta,^alpha", "^alpha,beta,^alpha", ""},
    {"demo = ^alpha", "alpha,beta", "^alpha", "has no effect"},
    {"demo = alpha,beta", "beta", "alpha,beta", "has no effect"},
};

START_TEST(an_override_that_drops_combines_with_a_users_list) {
    opal_context *context =
        demo_context((opal_context_options){.override_file = test_file("over", combined[_i][0]),
                                            .command_line = DEMO_LIST("demo", combined[_i][1])});
    demo_open(context, "demo");
    ck_assert_str_eq(demo_value(context, "demo"), combined[_i][2]);
    const char *log = test_log();
    ck_assert_msg(*combined[_i][3] ? strstr(log, combined[_i][3]) != NULL : !*log, "%s", log);
    opal_context_destroy(context);
}
END_TEST

START_TEST(setting_too_late_is_an_error) {
    opal_context *context = DEMO_CONTEXT(NULL);
    ASSERT_OK(opal_param_set(context, "mca_base_param_files", "none"));
    const char *before = demo_value(context, "typed_base_count");
    ASSERT_STATUS(opal_param_set(context, "mca_base_component_path", "/x"), OPAL_ERR_STATE);
    ASSERT_OK(opal_param_set(context, "typed_base_count", "4"));
    demo_open(context, "typed");
    static const char *const names[] = {"typed_base_count", "TYPED_ALIAS", "typed", "typed_nope"};
    for (size_t i = 0; i < OPAL_COUNT(names); i++)
        ASSERT_STATUS(opal_param_set(context, names[i], "5"), OPAL_ERR_STATE);
    ASSERT_OK(opal_param_set(context, "demo", "beta"));
    ASSERT_OK(opal_param_set(context, "tyepd_base_count", "5"));
    ck_assert_uint_eq(demo_count(test_log(), "did you mean typed_base_count?"), 1);
    ck_assert_str_eq(demo_value(context, "typed_base_count"), "4");
    ck_assert_str_eq(before, "3");
    opal_context_destroy(context);
}
END_TEST

START_TEST(two_contexts_keep_their_own_settings) {
    demo_setenv("LEFT_typed_base_count", "1");
    demo_setenv("RIGHT_typed_base_count", "2");
    opal_context *left = demo_context((opal_context_options){.env_prefix = "LEFT_"});
    opal_context *right = demo_context((opal_context_options){.env_prefix = "RIGHT_"});
    demo_setenv("LEFT_typed_base_count", "9");
    ck_assert_str_eq(demo_value(left, "typed_base_count"), "1");
    opal_context_destroy(left);
    ck_assert_str_eq(demo_value(right, "typed_base_count"), "2");
    opal_context_destroy(right);
}
END_TEST

START_TEST(a_message_is_one_line_whatever_the_setting_holds) {
    opal_context *context = DEMO_CONTEXT("typed_%s\nforged\x1b[2J%n", "1");
    demo_open(context, "typed");
    const char *log = test_log();
    ASSERT_CONTAINS(log, "typed_%s\\nforged\\x1b[2J%n (from");
    ck_assert_uint_eq(demo_count(log, "\n"), 1);
    opal_context_destroy(context);
}
END_TEST

START_TEST(bad_arguments_are_refused) {
    opal_context *context = NULL;
    ASSERT_STATUS(opal_context_create(NULL, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_context_create(&(opal_context_options){0}, &context), OPAL_ERR_ARGUMENT);
    opal_context_options odd = {.size = sizeof odd, .defaults = DEMO_LIST("lonely")};
    ASSERT_REFUSED(opal_context_create(&odd, &context), OPAL_ERR_ARGUMENT, "lonely");
    opal_context_destroy(context);

    context = DEMO_CONTEXT(NULL);
    const char *text = NULL;
    opal_description *description = NULL;
    ASSERT_STATUS(opal_param_set(context, NULL, "1"), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_context_path(context, "attic", &text), OPAL_ERR_NOT_FOUND);
    ASSERT_STATUS(opal_context_describe(context, "tpyed", &description), OPAL_ERR_NOT_FOUND);
    ASSERT_STATUS(opal_context_declare(context, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_context_check(context, 1 << 20), OPAL_ERR_ARGUMENT);
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("params");
    TCase *group = test_group(suite, "params");
    tcase_add_test(group, every_combination_of_sources_ranks_them);
    tcase_add_loop_test(group, a_list_of_files_replaces_the_usual_ones, 0, 2);
    tcase_add_test(group, a_list_of_files_inside_a_file_only_warns);
    tcase_add_test(group, every_type_reaches_the_config_struct);
    tcase_add_test(group, the_home_folder_is_expanded_in_paths);
    tcase_add_loop_test(group, a_bad_value_keeps_its_framework_shut, 0, OPAL_COUNT(refused));
    tcase_add_test(group, a_bad_value_that_lost_is_a_warning);
    tcase_add_test(group, synonyms_rank_by_source_and_old_names_draw_one_notice);
    tcase_add_test(group, a_synonym_does_not_displace_a_real_name);
    tcase_add_test(group, unknown_names_wait_for_their_framework_or_the_check);
    tcase_add_loop_test(group, a_near_miss_of_an_open_framework_warns, 0, OPAL_COUNT(misspelt));
    tcase_add_test(group, a_check_finds_near_misses_of_the_prefix);
    tcase_add_loop_test(group, an_override_that_drops_combines_with_a_users_list, 0,
                        OPAL_COUNT(combined));
    tcase_add_test(group, setting_too_late_is_an_error);
    tcase_add_test(group, two_contexts_keep_their_own_settings);
    tcase_add_test(group, a_message_is_one_line_whatever_the_setting_holds);
    tcase_add_test(group, bad_arguments_are_refused);
    return suite;
}
