/* Parameter files: the grammar, the limits, and the time that reading takes. */
#include "mca/base/config_file.h"
#include "opal/util/clock.h"
#include "opal/util/list.h"
#include "test/base/demo.h"
#include "test/support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static opal_context *context_of(const char *path) {
    return demo_context((opal_context_options){.env_prefix = "DEMO_", .user_file = path});
}

static const struct {
    const char *text, *value;
    const char *warning; /* NULL if there is none */
} samples[] = {
    {"typed_base_text=a=b", "a=b", NULL},
    {"typed_base_text = a#b # why", "a#b", NULL},
    {"typed_base_text = it's # Tom's", "it's", NULL},
    {"typed_base_text = \"a # b\" # why", "a # b", NULL},
    {"typed_base_text = 'say \"hi\"'", "say \"hi\"", NULL},
    {"typed_base_text = \" a \"", "a", NULL},
    {"typed_base_text = # nothing", "", NULL},
    {"typed_base_text = http://a/*/b ; c", "http://a/*/b ; c", NULL},
    {"typed_base_text = C:\\temp\\", "C:\\temp\\", NULL},
    {"typed_base_text\xc2\xa0=\xc2\xa0\xe2\x80\x9cpasted\xe2\x80\x9d", "pasted", NULL},
    {"/* a\ntyped_base_text = x\n*/ /**/ typed_base_text = y", "y", NULL},
    {"\xef\xbb\xbf"
     "export\tDEMO_TYPED_BASE_TEXT='x'\r",
     "x", NULL},
    {"-x A='b c' -mca typed_base_text -1 -x D", "-1", NULL},
    {"--mca typed_base_text ''", "", NULL},
    {"\ntyped_base_text x", "plain", "file:2"},
    {"[typed]", "plain", "file:1"},
    {"= x", "plain", "file:1"},
    {"typed_base_text = \"x\nmore\"", "plain", "file:1"},
    {"typed_base_text = \"x\" y", "plain", "file:1"},
    {"--mca typed_base_text", "plain", "file:1"},
    {"--mca typed_base_text --mca typed_base_count 1", "plain", "file:1"},
    {"--mca typed_base_text x --bind-to core", "plain", "file:1"},
    {"typed_base_text = x\n\n/*/\ntyped_base_text = y", "x", "file:3"},
};

START_TEST(each_sample_gives_its_value_or_its_warning) {
    opal_context *context = context_of(test_file("file", samples[_i].text));
    ck_assert_str_eq(demo_value(context, "typed_base_text"), samples[_i].value);
    ASSERT_OK(opal_context_check(context, 0));
    const char *log = test_log();
    if (samples[_i].warning)
        ASSERT_CONTAINS(log, samples[_i].warning);
    else
        ck_assert_str_eq(log, "");
    opal_context_destroy(context);
}
END_TEST

START_TEST(utf16_with_a_byte_order_mark_is_read) {
    const char *text = "typed_base_text = caf\xe9\r\n"; /* each byte is a code point */
    char wide[128] = {0};
    wide[_i] = '\xff', wide[!_i] = '\xfe';
    for (size_t i = 0; text[i]; i++)
        wide[2 + 2 * i + (size_t)_i] = text[i];
    opal_context *context = context_of(test_write("file", wide, 2 + 2 * strlen(text)));
    ck_assert_str_eq(demo_value(context, "typed_base_text"), "caf\xc3\xa9");
    opal_context_destroy(context);
}
END_TEST

/* ---- The model: a writer that knows what each of its lines means ---- */

typedef struct document {
    uint64_t seed;
    char text[1 << 13];
    const char *line_end;
    size_t line, unreadable;
    char value[32]; /* of the last setting */
    size_t value_line;
} document;

#define PICK(doc, ...) \
    ((const char *[]){ \
        __VA_ARGS__}[test_random(&(doc)->seed) % OPAL_COUNT(((const char *[]){__VA_ARGS__}))])

static void put(document *doc, const char *text) {
    opal__append(doc->text, sizeof doc->text, "%s", text);
}

static void end_line(document *doc) {
    put(doc, doc->line_end);
    doc->line++;
}

/* A value as it is written; what stands between quotes may be nearly anything. */
static void put_value(document *doc) {
    const char *quote = PICK(doc, "", "\"", "'");
    snprintf(doc->value, sizeof doc->value, "%s", PICK(doc, "a", "7", "/", "^", "\xc3\xa9"));
    for (uint64_t parts = test_random(&doc->seed) % 5; parts; parts--)
        opal__append(doc->value, sizeof doc->value, "%s",
                     *quote ? PICK(doc, " #x", "= b", "/*", " --mca", *quote == '"' ? " '" : " \"")
                            : PICK(doc, "b", "#", "=", ";", "//", "/*", "*/", ",", "\\", "-x"));
    opal__append(doc->text, sizeof doc->text, "%s%s%s", quote, doc->value, quote);
    doc->value_line = doc->line;
}

static void put_line(document *doc) {
    put(doc, PICK(doc, "", "", " ", "\t "));
    const char *name = PICK(doc, "typed_base_text", "Typed_Base_TEXT", "DEMO_typed_base_text");
    switch (test_random(&doc->seed) % 6) {
    case 0:
        put(doc, PICK(doc, "", "# typed_base_text = no", ";typed_base_text='", "// /* x"));
        break;
    case 1:
        put(doc, "/* typed_base_text = no");
        for (uint64_t lines = test_random(&doc->seed) % 3; lines; lines--) {
            end_line(doc);
            put(doc, PICK(doc, "", "typed_base_text = no", "# \"", "/* "));
        }
        put(doc, "*/");
        break;
    case 2:
        put(doc, PICK(doc, "typed_base_text no", "typed_base_text = 'no", "--mca typed_base_text",
                      "-mca typed_base_text no -x", "[typed]", "typed base_text = no",
                      "--mca typed_base_text 'no"));
        doc->unreadable++;
        break;
    case 3:
        put(doc, PICK(doc, "-mca ", "--mca\t", "-x A=1 --mca ", "-mca typed_base_text 'no' -mca "));
        put(doc, name);
        put(doc, PICK(doc, " ", " \t"));
        put_value(doc);
        put(doc, PICK(doc, "", " -x B", " --mca typed_base_count 1"));
        break;
    default:
        put(doc, PICK(doc, "", "", "export "));
        put(doc, name);
        put(doc, PICK(doc, "=", " = ", "\t=  "));
        put_value(doc);
    }
    put(doc, PICK(doc, "", "", " ", " # typed_base_text = no", "\t#\""));
}

START_TEST(random_files_mean_what_their_writer_meant) {
    for (uint64_t seed = 0; seed < 1500; seed++) {
        document doc = {.seed = seed, .line = 1, .value = "plain"};
        doc.line_end = PICK(&doc, "\n", "\r\n", "\r");
        put(&doc, PICK(&doc, "", "\xef\xbb\xbf"));
        for (uint64_t lines = 1 + test_random(&doc.seed) % 12; lines; lines--) {
            put_line(&doc);
            if (lines > 1 || seed % 2)
                end_line(&doc);
        }
        opal_context *context = context_of(test_file("file", doc.text));
        opal_description *description = NULL;
        ASSERT_OK(opal_context_check(context, 0));
        ASSERT_OK(opal_context_describe(context, "typed", &description));
        const opal_param_info *param = demo_param(description, "typed_base_text");
        const char *log = test_log();
        char place[32];
        snprintf(place, sizeof place, "file:%zu)", doc.value_line);
        ck_assert_msg(strcmp(param->value, doc.value) == 0 &&
                          strstr(param->source, doc.value_line ? place : "default") &&
                          demo_count(log, "\n") == doc.unreadable,
                      "read %s from %s, with:\n%.900s\nin:\n%.1500s", param->value, param->source,
                      log, doc.text);
        opal_description_destroy(description);
        opal_context_destroy(context);
    }
}
END_TEST

/* ---- Limits ---- */

/* A file of `size` bytes: a setting, and then `unit` again and again. */
static const char *repeated(const char *unit, size_t size) {
    static const char start[] = "typed_base_count = 7\n";
    char *text = malloc(size);
    ck_assert_ptr_nonnull(text);
    for (size_t i = 0, length = strlen(unit); i < size; i++)
        text[i] = i < strlen(start) ? start[i] : unit[(i - strlen(start)) % length];
    const char *path = test_write("large", text, size);
    free(text);
    return path;
}

static void assert_refused(const char *path, const char *why) {
    opal_context *context = context_of(path);
    ck_assert_str_eq(demo_value(context, "typed_base_count"), why ? "3" : "7");
    const char *log = test_log();
    ASSERT_CONTAINS(log, why ? path : "");
    ASSERT_CONTAINS(log, why ? why : "");
    ck_assert_uint_eq(demo_count(log, "\n"), why != NULL);
    opal_context_destroy(context);
}

START_TEST(a_file_past_a_limit_is_refused_whole) {
    size_t first_line = strlen("typed_base_count = 7\n");
    assert_refused(repeated("#", first_line + OPAL_CONFIG_LINE_MAX), NULL);
    assert_refused(repeated("#", first_line + OPAL_CONFIG_LINE_MAX + 1), "line 2 is longer");
    assert_refused(repeated("# a line of comment\n", OPAL_CONFIG_FILE_MAX), NULL);
    assert_refused(repeated("\n", OPAL_CONFIG_FILE_MAX + 1), "limit of 16 MiB");
    assert_refused(test_write("binary", "typed_base_count = 7\n\0", first_line + 1), "binary");
    assert_refused(test_folder(), "directory");
}
END_TEST

static void count_message(void *count, opal_log_level level, const char *message) {
    (void)level, (void)message;
    ++*(size_t *)count;
}

/* Reads and checks a file, and returns the nanoseconds that it took. */
static int64_t digest(const char *path, size_t *messages) {
    int64_t start = opal__now();
    opal_context *context = demo_context(
        (opal_context_options){.user_file = path, .log = count_message, .log_arg = messages});
    opal_context_check(context, OPAL_CHECK_STRICT);
    opal_context_destroy(context);
    return opal__now() - start;
}

START_TEST(a_flood_of_faults_gives_a_bounded_number_of_warnings) {
    static const char *const faults[] = {"what?\n", "typed_nope = 1\n"};
    size_t messages = 0;
    digest(repeated(faults[_i], 200000), &messages);
    ck_assert(messages > 10 && messages < 200);
}
END_TEST

/* Inputs that would make a parser quadratic if it searched ahead or back at each step. */
static const char *const shapes[] = {"typed_base_count = 7\n",
                                     "typed_nope = 1\n",
                                     "/**/",
                                     " '",
                                     "x=\"\" ",
                                     "-x a ",
                                     "\xc2\xa0",
                                     "/*\n",
                                     "-mca demo alpha "};

static int64_t best_time(const char *unit, size_t size) {
    const char *path = repeated(unit, size);
    int64_t best = INT64_MAX;
    for (size_t i = 0, messages = 0; i < 5; i++) {
        int64_t time = digest(path, &messages);
        best = time < best ? time : best;
    }
    return best;
}

START_TEST(time_is_linear_in_the_size) {
    int64_t small = best_time(shapes[_i], OPAL_CONFIG_LINE_MAX / 16);
    int64_t large = best_time(shapes[_i], OPAL_CONFIG_LINE_MAX);
    ck_assert_msg(large < 64 * small, "16 times as much of \"%s\" took %.0f times as long",
                  shapes[_i], (double)large / (double)small);
}
END_TEST

START_TEST(site_files_beat_the_system_file_and_the_last_name_wins) {
    char folder[600];
    snprintf(folder, sizeof folder, "%s/system.conf.d", test_folder());
    ck_assert_int_eq(mkdir(folder, 0700), 0);
    test_file("system.conf.d/20-b.conf", "typed_base_count = 2");
    test_file("system.conf.d/10-a.conf",
              "typed_base_count = 1\ntyped_base_text = a\ntyped_alias=1");
    test_file("system.conf.d/30-c.conf.dpkg-old", "typed_base_count = 3");
    test_file("system.conf.d/40-d", "typed_base_count = 4");
    opal_context *context = demo_context((opal_context_options){
        .system_file = test_file("system.conf", "typed_base_text = system\ntyped_base_bytes = 9"),
        .user_file = test_file("user", "typed_alias = 5")});
    ck_assert_str_eq(demo_value(context, "typed_base_count"), "2");
    ck_assert_str_eq(demo_value(context, "typed_base_text"), "a");
    ck_assert_str_eq(demo_value(context, "typed_base_bytes"), "9");
    ck_assert_str_eq(demo_value(context, "typed_base_renamed"), "5");
    ck_assert_str_eq(test_log(), "");

    folder[strlen(folder) - strlen(".conf.d")] = '\0';
    opal__append(folder, sizeof folder, ".d");
    ck_assert_int_eq(mkdir(folder, 0700), 0);
    ASSERT_OK(opal_context_check(context, OPAL_CHECK_STRICT));
    const char *log = test_log();
    ASSERT_CONTAINS(log, "40-d is never read");
    ASSERT_CONTAINS(log, "system.d is never read");
    ck_assert(!strstr(log, "30-c"));
    opal_context_destroy(context);
}
END_TEST

#ifndef _WIN32
START_TEST(a_link_to_nothing_is_no_absent_file) {
    const char *path = test_file("link", "");
    ck_assert(unlink(path) == 0 && symlink("unmounted/site.conf", path) == 0);
    opal_context *context = context_of(path);
    ASSERT_OK(opal_context_check(context, 0));
    ck_assert_uint_eq(demo_count(test_log(), "a link to unmounted/site.conf"), 1);
    ASSERT_REFUSED(opal_context_reload(context, NULL, NULL), OPAL_ERR_SETTING, "a link to");
    opal_context_destroy(context);
}
END_TEST
#endif

Suite *test_suite(void) {
    Suite *suite = suite_create("files");
    TCase *group = test_group(suite, "files");
    tcase_add_loop_test(group, each_sample_gives_its_value_or_its_warning, 0, OPAL_COUNT(samples));
    tcase_add_loop_test(group, utf16_with_a_byte_order_mark_is_read, 0, 2);
    tcase_add_test(group, random_files_mean_what_their_writer_meant);
    tcase_add_test(group, a_file_past_a_limit_is_refused_whole);
    tcase_add_loop_test(group, a_flood_of_faults_gives_a_bounded_number_of_warnings, 0, 2);
    tcase_add_test(group, site_files_beat_the_system_file_and_the_last_name_wins);
#ifndef _WIN32
    tcase_add_test(group, a_link_to_nothing_is_no_absent_file);
#endif
    if (test_is_long())
        tcase_add_loop_test(group, time_is_linear_in_the_size, 0, OPAL_COUNT(shapes));
    return suite;
}
