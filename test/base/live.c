/* Changing the settings of what runs, by a reload or by opal_param_set(). */
#include "opal/util/list.h"
#include "test/base/knob.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static int64_t changes(opal_context *context) {
    int64_t count = -1;
    ASSERT_OK(opal_counter_get(context, "tuned_knob_changes", &count));
    return count;
}

START_TEST(a_reload_changes_live_rows_and_reports_the_rest) {
    opal_context *context = KNOB_CONTEXT("tuned_knob_low = 2", NULL);
    opal_component *knob = knob_start(context, "knob");
    const knob_config *old = knob_now(knob);
    ASSERT_OK(knob_reload(context, "tuned_top = 5\ntuned_knob_room = 100\ntuned_knob_tags = a, b"));
    const knob_config *now = knob_now(knob);
    ck_assert(now->low == 1 && now->high == 5 && now->room == 1LL << 40);
    ck_assert_str_eq(now->tags[1], "b");
    ck_assert(old->low == 2 && old->high == 9 && !old->tags[0] && knob_before == old);
    ck_assert_int_eq(changes(context), 1);
    ASSERT_CONTAINS(knob_news(), "tuned_knob_low is now \"1\" (default); it was \"2\"\n");
    ASSERT_CONTAINS(knob_news(), "!tuned_knob_room stays \"1099511627776\"; \"100\" (file (");
    ck_assert_uint_eq(demo_count(knob_news(), "\n"), 4);

    ck_assert_str_eq(demo_value(context, "tuned_knob_room"), "1099511627776");
    opal_description *description = NULL;
    ASSERT_OK(opal_context_describe(context, "tuned", &description));
    const opal_param_info *room = demo_param(description, "tuned_knob_room");
    ck_assert_str_eq(room->source, "default");
    ck_assert_str_eq(room->pending, "100");
    ck_assert(!demo_param(description, "tuned_knob_high")->pending);
    ASSERT_CONTAINS(demo_param(description, "tuned_knob_high")->source, "knob.conf:1");
    opal_description_destroy(description);

    /* With nobody to report to, what still waits for a restart is logged. */
    ck_assert_str_eq(test_log(), "");
    ASSERT_OK(opal_context_reload(context, NULL, NULL));
    ck_assert_uint_eq(demo_count(test_log(), "needs a restart"), 1);
    ck_assert(knob_now(knob) == now && changes(context) == 1);
    opal_context_destroy(context);
}
END_TEST

static const char *const refused[][2] = {
    {"tuned_knob_high = lots", "knob.conf:3"},
    {"tuned_knob_high = 2", "3, 2 and 5 are out of order"},
    {"tuned_knob_room = 3", "out of order"},
    {"tuned_knob_high = 8\ntuned_knob_room = 8", "while some of them wait for a restart"},
    {"tuned_spare_priority = 1.5", "tuned_spare_priority"},
    {"typed_base_count = 2k", "typed_base_count"}, /* its framework is not open */
    {"tuned = nbok", "no tuned component 'nbok'"},
    {"tuned_knob_high 4", "knob.conf:3 cannot be read"},
    {"tuned_new_instance_of = absent", "no tuned component 'absent'"},
    {"tuned_new_instance_of = knob\ntuned_new_high = 0", "tuned/new refuses its settings"},
};

START_TEST(one_fault_changes_nothing) {
    opal_context *context = KNOB_CONTEXT("tuned_knob_room = 5", "tuned_knob_tags", "x");
    ASSERT_OK(knob_reload(context, "tuned_knob_room = 5\ntuned_knob_high = 4"));
    opal_component *knob = knob_start(context, "knob");
    const knob_config *old = knob_now(knob);
    char file[256];
    snprintf(file, sizeof file, "tuned_knob_low = 3 \ntuned_knob_room = 5\n%s\n%s", refused[_i][0],
             strstr(refused[_i][0], "knob_high") ? "" : "tuned_knob_high = 4");
    ASSERT_REFUSED(knob_reload(context, file), OPAL_ERR_SETTING, refused[_i][1]);
    ck_assert(knob_now(knob) == old && changes(context) == 0 && !*knob_news());
    ck_assert_str_eq(demo_value(context, "tuned_knob_low"), "1");
    ck_assert_str_eq(demo_value(context, "typed_base_count"), "3");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_reload_keeps_stronger_sources_and_warns_of_new_mistakes) {
    opal_context *context =
        KNOB_CONTEXT("", "tuned_knob_low", "4", "typed_base_count", "bad", "tuned_knob_hihg", "1");
    opal_component *knob = knob_start(context, "knob");
    test_log();
    ASSERT_OK(knob_reload(context, "tuned_knob_low = 2\ntuned_knob_lwo = 3\nbtl = tcp"));
    ck_assert_int_eq(knob_now(knob)->low, 4);
    ASSERT_CONTAINS(knob_news(), "knob.conf:1)) has no effect: the command line sets it too");
    const char *log = test_log();
    ASSERT_CONTAINS(log, "did you mean tuned_knob_low?");
    ck_assert_uint_eq(demo_count(log, "\n"), 1);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_component_that_is_not_running_is_validated_when_its_values_change) {
    opal_context *context = KNOB_CONTEXT("tuned_knob_low = 10\ntuned_knob_low = 2", NULL);
    demo_open(context, "tuned");
    ASSERT_REFUSED(knob_reload(context, "tuned_knob_low = 2\ntuned_knob_low = 10"),
                   OPAL_ERR_SETTING, "10, 9");
    ASSERT_REFUSED(knob_reload(context, "tuned_knob_low = 2\ntuned_top = 1"), OPAL_ERR_SETTING,
                   "2, 1");
    /* With an instance, its settings may be only a part of that one's. */
    ASSERT_OK(
        knob_reload(context, "tuned_knob_low = 10\ntuned_a_instance_of = knob\ntuned_a_high = 11"));
    ASSERT_OK(opal_context_check(context, OPAL_CHECK_VALIDATE | OPAL_CHECK_REQUIRED));
    opal_context_destroy(context);
}
END_TEST

START_TEST(an_edit_that_another_file_beats_is_reported_once) {
    opal_context *context = knob_context_with((opal_context_options){
        .user_file = test_file("knob.conf", ""), .system_file = test_file("system", "")});
    knob_start(context, "knob");
    test_file("system", "tuned_knob_low = 5\ntuned_knob_low = 3");
    ASSERT_OK(knob_reload(context, "tuned_knob_low = 2"));
    ck_assert_uint_eq(demo_count(knob_news(), "has no effect"), 1);
    ASSERT_CONTAINS(knob_news(), "system:2)) has no effect: the file (");
    ASSERT_OK(knob_reload(context, "tuned_knob_low = 2"));
    ck_assert_str_eq(knob_news(), "");
    opal_context_destroy(context);
}
END_TEST

/* Under `make check-long`, quadratic work would take minutes. */
START_TEST(lines_that_repeat_cost_no_more_than_others) {
    static char file[100000 * 32];
    int lines = test_is_long() ? 100000 : 500;
    opal_context *context = KNOB_CONTEXT("", NULL);
    const opal_component *knob = knob_start(context, "knob");
    for (int round = 1; round <= 2; round++) {
        char *end = file;
        for (int i = 0; i < lines; i++)
            end += i % 2 ? sprintf(end, "tuned_top = %d\n", round * lines + i)
                         : sprintf(end, "tuned_a_instance_of = spare\n");
        ASSERT_OK(knob_reload(context, file));
    }
    ck_assert_int_eq(knob_now(knob)->high, 3 * lines - 1);
    opal_context_destroy(context);
}
END_TEST

START_TEST(the_verbosity_and_a_hosts_own_rows_are_live) {
    opal_context *context = KNOB_CONTEXT("", NULL);
    opal_component *knob = knob_start(context, "knob"), *own = &demo_open(context, "own")->base;
    opal_log(knob, OPAL_LOG_INFO, "first");
    ASSERT_OK(knob_reload(context, "tuned_base_verbose = info\nown_base_keep = 1.5d"));
    opal_log(knob, OPAL_LOG_INFO, "second");
    ASSERT_OK(opal_param_set(context, "tuned_base_verbose", "0"));
    opal_log(knob, OPAL_LOG_INFO, "third");
    const char *log = test_log();
    ck_assert(strstr(log, "second") && !strstr(log, "first") && !strstr(log, "third"));
    ck_assert_int_eq(*(const int64_t *)opal_config(own), 36 * 3600 * 1000000000LL);
    const char *value = NULL;
    ASSERT_STATUS(opal_param_get(context, "own_base_hint", &value), OPAL_ERR_NOT_FOUND);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_selection_that_was_stopped_works_after_a_reload) {
    opal_context *context = KNOB_CONTEXT("tuned_knob_low = 10", NULL);
    opal_framework *tuned = demo_open(context, "tuned");
    opal_module *module = NULL;
    ASSERT_REFUSED(opal_framework_select(tuned, NULL, &module), OPAL_ERR_SETTING, "out of order");
    ASSERT_OK(knob_reload(context, "tuned = spare"));
    ASSERT_OK(opal_framework_select(tuned, NULL, &module));
    ck_assert_str_eq(module->name, "spare");

    /* The winner stays, but the list lets the other be asked for. */
    ASSERT_OK(knob_reload(context, ""));
    ASSERT_OK(opal_framework_select(tuned, NULL, &module));
    ck_assert_str_eq(module->name, "spare");
    knob_start(context, "knob");
    ASSERT_OK(knob_reload(context, "tuned = ^knob"));
    ASSERT_CONTAINS(knob_news(), "!tuned stays \"\"; \"^knob\"");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_better_component_waits_for_a_restart) {
    opal_context *context = KNOB_CONTEXT("", NULL);
    opal_module *module = NULL;
    ASSERT_OK(opal_framework_select(demo_open(context, "tuned"), NULL, &module));
    ASSERT_OK(knob_reload(context, "tuned_spare_priority = 21"));
    ASSERT_CONTAINS(knob_news(), "!tuned/spare needs a restart to be chosen in place of knob\n");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_relative_file_is_found_after_the_host_has_moved) {
    char start[4096];
    ck_assert(getcwd(start, sizeof start) && chdir(test_folder()) == 0);
    test_file("knob.conf", "tuned_knob_low = 2");
    opal_context *context = knob_context_with((opal_context_options){.user_file = "knob.conf"});
    opal_component *knob = knob_start(context, "knob");
    ck_assert_int_eq(chdir(start), 0);
    ASSERT_OK(knob_reload(context, "tuned_knob_low = 3"));
    ck_assert_int_eq(knob_now(knob)->low, 3);
    opal_context_destroy(context);
}
END_TEST

/* The model: the API beats the file, and a step that would put low above high is refused. */
START_TEST(random_changes_match_a_model) {
    static const char *const names[] = {"tuned_knob_low", "tuned_knob_high"};
    uint64_t seed = 5;
    for (int round = 0; round < 20; round++) {
        opal_context *context = KNOB_CONTEXT("", NULL);
        opal_component *knob = knob_start(context, "knob");
        struct model {
            int file[2], api[2];
        } model = {{1, 9}, {-1, -1}};
        int now[2] = {1, 9}, told = 0;
        for (int step = 0; step < 15; step++) {
            struct model next = model;
            int which = (int)(test_random(&seed) % 2), value = (int)(test_random(&seed) % 6), to[2];
            bool by_api = test_random(&seed) % 3 == 0;
            char text[128];
            value = by_api && value % 2 ? -1 : value; /* it is taken back */
            (by_api ? next.api : next.file)[which] = value;
            for (int i = 0; i < 2; i++)
                to[i] = next.api[i] >= 0 ? next.api[i] : next.file[i];
            snprintf(text, sizeof text, "%s = %d\n%s = %d", names[0], next.file[0], names[1],
                     next.file[1]);
            ASSERT_STATUS(by_api ? opal_param_set(context, names[which],
                                                  value < 0 ? NULL : (char[]){'0' + value, 0})
                                 : knob_reload(context, text),
                          to[0] <= to[1] ? OPAL_OK : OPAL_ERR_SETTING);
            if (to[0] <= to[1]) {
                model = next;
                told += memcmp(now, to, sizeof now) != 0;
                memcpy(now, to, sizeof now);
            }
            ck_assert(knob_now(knob)->low == now[0] && knob_now(knob)->high == now[1]);
            ck_assert_int_eq(changes(context), told);
        }
        opal_context_destroy(context);
    }
}
END_TEST

typedef struct reader {
    opal_context *context;
    opal_component *knob;
    atomic_bool done;
    atomic_int mixes;
} reader;

static void *read_until_done(void *arg) {
    reader *self = arg;
    while (!self->done) {
        const knob_config *config = knob_now(self->knob);
        self->mixes += config->high != config->low + 8;
        opal_description *description = NULL;
        opal_context_describe(self->context, "tuned", &description);
        const opal_param_info *low = description->frameworks->components->params->next;
        self->mixes += low->value[0] + 8 != low->next->value[0];
        opal_description_destroy(description);
    }
    return NULL;
}

START_TEST(readers_never_see_a_mix) {
    reader self = {.context = KNOB_CONTEXT("", NULL)};
    self.knob = knob_start(self.context, "knob");
    pthread_t threads[2];
    for (size_t i = 0; i < OPAL_COUNT(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, read_until_done, &self), 0);
    for (int round = 0; round < (test_is_long() ? 20000 : 40); round++)
        ASSERT_OK(knob_reload(self.context, round % 2 ? "" : "tuned_knob_low=0\ntuned_top=8"));
    self.done = true;
    for (size_t i = 0; i < OPAL_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(self.mixes, 0);
    opal_context_destroy(self.context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("live");
    TCase *group = test_group(suite, "live");
    tcase_add_test(group, a_reload_changes_live_rows_and_reports_the_rest);
    tcase_add_loop_test(group, one_fault_changes_nothing, 0, OPAL_COUNT(refused));
    tcase_add_test(group, a_reload_keeps_stronger_sources_and_warns_of_new_mistakes);
    tcase_add_test(group, a_component_that_is_not_running_is_validated_when_its_values_change);
    tcase_add_test(group, an_edit_that_another_file_beats_is_reported_once);
    tcase_add_test(group, lines_that_repeat_cost_no_more_than_others);
    tcase_add_test(group, the_verbosity_and_a_hosts_own_rows_are_live);
    tcase_add_test(group, a_selection_that_was_stopped_works_after_a_reload);
    tcase_add_test(group, a_better_component_waits_for_a_restart);
    tcase_add_test(group, a_relative_file_is_found_after_the_host_has_moved);
    tcase_add_test(group, random_changes_match_a_model);
    tcase_add_test(group, readers_never_see_a_mix);
    return suite;
}
