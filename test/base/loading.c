/* When a plugin is loaded and unloaded, and what a damaged file does. */
#include "opal/util/os.h"
#include "test/base/demo.h"
#include "test/support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PLUGIN "mca_demo_plug" OPAL_OS_PLUGIN_SUFFIX

static char original[1 << 20];
static size_t original_size;
static char marks_path[600];

/* Puts the plugin into the test's folder, and gives its path. */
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
    ck_assert_str_eq(marks(), "load plug\nunload plug\n");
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
    ck_assert_str_eq(marks(), cases[_i][2]);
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

START_TEST(a_plugin_replaced_after_its_manifest_was_read_is_not_used) {
    install();
    opal_context *context = plugged(NULL);
    ck_assert_str_eq(demo_value(context, "demo_plug_priority"), "50");
    for (size_t at = 0; at + strlen("Leaves marks") < original_size; at++)
        if (memcmp(original + at, "Leaves marks", strlen("Leaves marks")) == 0)
            original[at] = 'W';
    test_write(PLUGIN, original, original_size);
    ck_assert_str_eq(winner(context)->component->name, "alpha");
    const char *log = test_log();
    ASSERT_CONTAINS(log, "it was replaced while this process ran");
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("loading");
    TCase *group = test_group(suite, "loading");
    tcase_add_test(group, only_selection_loads_and_the_last_context_unloads);
    tcase_add_loop_test(group, a_loser_is_never_loaded_and_a_decliner_is_unloaded_at_once, 0, 4);
    tcase_add_test(group, an_old_name_of_no_framework_is_validated_too);
    tcase_add_test(group, a_plugin_cut_short_at_any_byte_is_named_and_passed_over);
    tcase_add_test(group, damage_anywhere_is_described_and_runs_no_code);
    tcase_add_test(group, a_plugin_replaced_after_its_manifest_was_read_is_not_used);
    return suite;
}
