/* When a plugin is loaded and unloaded, and what a damaged file does. */
#include "opal/util/os.h"
#include "opal/util/text.h"
#include "test/base/demo.h"
#include "test/support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PLUGIN "mca_demo_plug" OPAL_OS_PLUGIN_SUFFIX

static char original[1 << 20];
static size_t original_size;
static char marks_path[600];

/* Copies the plugin into the test's directory, and returns its path. */
static const char *install(void) {
    original_size =
        test_read(original, sizeof original, "%s/test/base/.libs/" PLUGIN, getenv("BUILD"));
    snprintf(marks_path, sizeof marks_path, "%s", test_file("marks", ""));
    demo_setenv("OPAL_TEST_MARKS", marks_path);
    return test_write(PLUGIN, original, original_size);
}

static const char *marks(void) {
    static char text[256];
    text[test_read(text, sizeof text - 1, "%s", marks_path)] = '\0';
    return text;
}

static opal_context *plugged(const char *const *settings) {
    return demo_context(
        (opal_context_options){.component_path = test_folder(), .command_line = settings});
}

static opal_module *winner(opal_context *context) {
    opal_module *module = NULL;
    ASSERT_OK(opal_framework_select(demo_open(context, "demo"), NULL, &module));
    return module;
}

START_TEST(only_selection_loads_and_the_last_context_unloads) {
    install();
    opal_context *context = plugged(NULL), *other = plugged(NULL);
    opal_description *description = NULL;
    ASSERT_OK(opal_context_check(context, OPAL_CHECK_STRICT));
    ASSERT_OK(opal_context_describe(context, NULL, &description));
    ck_assert_str_eq(demo_component(description, "plug")->summary, "Leaves marks");
    opal_description_destroy(description);
    ck_assert_str_eq(demo_value(context, "demo_plug_priority"), "50");
    demo_open(context, "demo");
    ck_assert_str_eq(marks(), "");

    ck_assert_str_eq(winner(context)->name, "plug");
    const demo_ops *ops = winner(other)->ops;
    opal_context_destroy(context);
    ck_assert_int_eq(ops->answer(), 7);
    ck_assert(ops->since_2_1 == NULL);
    ck_assert_str_eq(marks(), "load plug\n");
    opal_context_destroy(other);
    ck_assert_str_eq(marks(), test_can_unload() ? "load plug\nunload plug\n" : "load plug\n");
}
END_TEST

START_TEST(a_loser_is_never_loaded_and_a_decliner_is_unloaded_at_once) {
    static const char *const cases[][3] = {{"demo_plug_priority", "1", ""},
                                           {"demo", "^plug", ""},
                                           {"demo_base_hint", "alpha", ""},
                                           {"demo_plug_works", "no", "load plug\nunload plug\n"}};
    install();
    opal_context *context = plugged(DEMO_LIST(cases[_i][0], cases[_i][1]));
    ck_assert_str_eq(winner(context)->name, "alpha");
    ck_assert_str_eq(marks(), !*cases[_i][2] || test_can_unload() ? cases[_i][2] : "load plug\n");
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
}
END_TEST

START_TEST(an_old_name_of_no_framework_is_validated_too) {
    install();
    opal_context *context = plugged(DEMO_LIST("legacy_size", "5"));
    winner(context);
    ck_assert_uint_eq(demo_count(test_log(), "the new one is demo_plug_size"), 1);
    opal_context_destroy(context);

    context = plugged(DEMO_LIST("legacy_size", "huge"));
    opal_framework *framework = NULL;
    ASSERT_REFUSED(opal_framework_open(context, "demo", &framework), OPAL_ERR_SETTING, "huge");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_plugin_cut_short_at_any_byte_is_named_and_passed_over) {
    const char *path = install();
    /* Its debugging data takes most of the file; the quick run strides through that. */
    for (size_t size = original_size; size > 0;) {
        size -= test_is_long() || size < 2048 || original_size - size < 1024 ? 1 : 37;
        ck_assert_int_eq(truncate(path, (off_t)size), 0);
        opal_context *context = plugged(NULL);
        const char *name = winner(context)->name, *log = test_log();
        ck_assert_msg(strcmp(name, "alpha") == 0 && strstr(log, path) &&
                          strstr(log, size ? "cut short" : "empty"),
                      "at %zu bytes %s won: %s", size, name, log);
        opal_context_destroy(context);
    }
    ck_assert_str_eq(marks(), "");

    install();
    opal_context *context = plugged(NULL);
    ck_assert_str_eq(winner(context)->name, "plug");
    opal_context_destroy(context);
}
END_TEST

/* Its headers and its manifest are all that is read, and so all that is damaged here. */
START_TEST(damage_anywhere_is_described_and_runs_no_code) {
    install();
    static char copy[sizeof original];
    size_t manifest = 0, refused = 0;
    while (memcmp(original + manifest, OPAL_MANIFEST_MAGIC, sizeof OPAL_MANIFEST_MAGIC) != 0)
        manifest++;
    uint64_t seed = 11;
    for (int round = 0; round < 1000; round++) {
        const size_t starts[] = {0, manifest, original_size - 256};
        memcpy(copy, original, original_size);
        for (int hits = 0; hits < 3; hits++) {
            size_t at = starts[round % 3] + test_random(&seed) % 256;
            copy[at] = (char)test_random(&seed);
        }
        const char *path = test_write(PLUGIN, copy, original_size);
        opal_context *context = plugged(NULL);
        opal_description *description = NULL;
        ASSERT_OK(opal_context_describe(context, "demo", &description));
        const char *problem = demo_component(description, "plug")->problem;
        ck_assert(!problem || strstr(problem, path));
        refused += problem != NULL;
        opal_description_destroy(description);
        opal_context_destroy(context);
    }
    ck_assert_uint_gt(refused, 200);
    ck_assert_str_eq(marks(), "");
}
END_TEST

/* Makes `original` the plugin's next version: a new answer, and a new manifest if asked. */
static void revise(bool manifest) {
    static const char *const texts[] = {"Answers 7", "Leaves marks"};
    for (size_t i = 0; i <= manifest; i++) {
        size_t length = strlen(texts[i]) - 1;
        for (size_t at = 0; at + length < original_size; at++)
            if (memcmp(original + at, texts[i], length) == 0)
                original[at + length]++;
    }
}

static int answer(const opal_module *module) {
    return ((const demo_ops *)module->ops)->answer();
}

/* In place, and perhaps within one tick of the file's clock. */
START_TEST(a_plugin_replaced_after_its_manifest_was_read_is_used) {
    install();
    if (_i)
        test_write(PLUGIN, original, original_size / 2);
    opal_context *context = plugged(DEMO_LIST("demo_plug_size", "5"));
    demo_open(context, "demo");
    revise(true);
    test_write(PLUGIN, original, original_size);
    ck_assert_int_eq(answer(winner(context)), 8);
    opal_description *description = NULL;
    ASSERT_OK(opal_context_describe(context, "demo", &description));
    ck_assert_str_eq(demo_component(description, "plug")->summary, "Leaves markt");
    ck_assert_str_eq(demo_param(description, "demo_plug_size")->value, "5");
    opal_description_destroy(description);
    test_log();
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_parameter_that_the_next_version_lacks_draws_a_warning) {
    install();
    opal_context *context = plugged(DEMO_LIST("demo_plug_works", "yes"));
    demo_open(context, "demo");
    for (size_t at = 0; at + sizeof "Pworks" < original_size; at++)
        if (memcmp(original + at, "Pworks", sizeof "Pworks") == 0)
            original[at + 1] = 'f';
    test_write(PLUGIN, original, original_size);
    ck_assert_str_eq(winner(context)->name, "plug");
    ck_assert_uint_eq(demo_count(test_log(), "did you mean demo_plug_forks?"), 1);
    opal_context_destroy(context);
}
END_TEST

static void note(void *news, const opal_change *change) {
    opal__append(news, 1024, "%s%s;", change->needs_restart ? "!" : "", change->text);
}

START_TEST(a_plugin_added_later_is_found_by_a_reload) {
    remove(install());
    opal_context *context = plugged(NULL);
    opal_framework *demo = demo_open(context, "demo");
    opal_module *module = winner(context);
    install();
    ASSERT_STATUS(opal_framework_require(demo, "plug", &module), OPAL_ERR_NOT_FOUND);
    char news[1024] = "";
    ASSERT_OK(opal_context_reload(context, note, news));
    ASSERT_CONTAINS(news, "demo/plug is installed as ");
    ASSERT_CONTAINS(news, "!demo/plug needs a restart to be chosen in place of alpha");
    ck_assert_str_eq(marks(), "");
    ASSERT_OK(opal_framework_require(demo, "plug", &module));
    ck_assert_int_eq(answer(module), 7);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_plugin_that_left_the_path_while_it_ran_can_be_asked_for_again) {
    install();
    opal_context *context = demo_context((opal_context_options){
        .component_path = test_folder(), .user_file = test_file("user", "")});
    opal_module *module = winner(context);
    test_file("user", "mca_base_component_path =");
    char news[1024] = "";
    ASSERT_OK(opal_context_reload(context, note, news));
    ASSERT_CONTAINS(news,
                    "!demo/plug keeps its old code until a restart: its file has been removed");
    opal_module_drop(module, OPAL_FAIL(OPAL_ERR_SYSTEM, "worn out"));
    ASSERT_REFUSED(opal_framework_require(demo_open(context, "demo"), "plug", &module),
                   OPAL_ERR_DAMAGED, "worn out");
    ASSERT_OK(opal_context_reload(context, note, news));
    ASSERT_CONTAINS(news, "demo/plug is gone");
    opal_context_destroy(context);
}
END_TEST

#ifndef _WIN32
START_TEST(whoever_loads_a_plugin_gets_the_installed_file) {
    char path[600], news[1024] = "";
    snprintf(path, sizeof path, "%s", install());
    opal_context *first = plugged(DEMO_LIST("demo_late_instance_of", "plug")), *later[2];
    const opal_module *old = winner(first);
    for (int i = 0; i < 2; i++) {
        revise(_i);
        ck_assert_int_eq(rename(test_write("next", original, original_size), path), 0);
        later[i] = plugged(NULL);
        ck_assert_int_eq(answer(winner(later[i])), 8 + i);
    }
    opal_module *instance = NULL;
    ASSERT_OK(opal_framework_require(demo_open(first, "demo"), "late", &instance));
    ck_assert(answer(instance) == 9 && answer(winner(later[0])) == 8 && answer(old) == 7);
    ck_assert_str_eq(marks(), "load plug\nload plug\nload plug\n");
    ASSERT_OK(opal_context_reload(first, note, news));
    ck_assert_str_eq(news,
                     "!demo/plug keeps its old code until a restart: its file has been replaced;");
    ck_assert_int_eq(rename(test_file("next", "junk"), path), 0);
    ASSERT_OK(opal_context_reload(first, note, news));
    ASSERT_CONTAINS(news, "would fail at a restart");
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(first);
    opal_context_destroy(later[0]);
    opal_context_destroy(later[1]);
    ck_assert_uint_eq(demo_count(marks(), "unload"), test_can_unload() ? 3 : 0);
}
END_TEST
#endif

Suite *test_suite(void) {
    Suite *suite = suite_create("loading");
    TCase *group = test_group(suite, "loading");
    tcase_add_test(group, only_selection_loads_and_the_last_context_unloads);
    tcase_add_loop_test(group, a_loser_is_never_loaded_and_a_decliner_is_unloaded_at_once, 0, 4);
    tcase_add_test(group, an_old_name_of_no_framework_is_validated_too);
    tcase_add_test(group, a_plugin_cut_short_at_any_byte_is_named_and_passed_over);
    tcase_add_test(group, damage_anywhere_is_described_and_runs_no_code);
    tcase_add_loop_test(group, a_plugin_replaced_after_its_manifest_was_read_is_used, 0, 2);
    tcase_add_test(group, a_parameter_that_the_next_version_lacks_draws_a_warning);
    tcase_add_test(group, a_plugin_added_later_is_found_by_a_reload);
    tcase_add_test(group, a_plugin_that_left_the_path_while_it_ran_can_be_asked_for_again);
#ifndef _WIN32 /* it knows a DLL by its path */
    tcase_add_loop_test(group, whoever_loads_a_plugin_gets_the_installed_file, 0, 2);
#endif
    return suite;
}
