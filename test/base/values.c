/* opal/util/value.c and text.c: examples, and seeded properties against simple models. */
#include "opal/util/list.h"
#include "opal/util/value.h"
#include "test/base/demo.h"
#include "test/support/harness.h"

#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 20000 };

static opal__domain domain_of(opal__type type) {
    return (opal__domain){.type = type, .least = "", .most = "", .choices = "red,green,blue"};
}

/* The canonical form of a text, or "refused". */
static const char *canonical(opal__domain domain, const char *text) {
    static char buffer[256];
    opal__value value;
    if (!opal__value_parse(&domain, text, &value))
        return "refused";
    return opal__value_format(&domain, value, buffer, sizeof buffer);
}

/* Check records each assertion that passes, which would take most of a property test's time. */
static void expect(opal__domain domain, const char *text, const char *expected) {
    const char *got = canonical(domain, text);
    if (strcmp(got, expected) != 0)
        ck_abort_msg("type %d read \"%s\" as %s, not %s", domain.type, text, got, expected);
}

/* A text, `=`, its canonical form and `|`. */
static const char *const examples[] = {
    [OPAL__INT] =
        "0=0|-0=0|+5=5|010=8|0X1f=31|2k=2048|-2g=-2147483648|1.5k=1536|4 KiB=4096|0x1b=27|",
    [OPAL__INT64] = "2t=2199023255552|-8388608 TiB=-9223372036854775808|0x100000000=4294967296|",
    [OPAL__SIZE] =
        "4096=4096|1.5 "
        "MiB=1572864|8G=8589934592|.5k=512|64b=64|18446744073709551615=18446744073709551615|",
    [OPAL__DURATION] = "36h=36h|48 H=2d|.5d=12h|20us=20us|5 "
                       "MS=5ms|1.5s=1500ms|0=0s|120s=2min|010s=10s|1000ns=1us|3\xc2\xb5s=3us|",
    [OPAL__DOUBLE] = "0.5=0.5|-1E3=-1000|.25=0.25|7=7|0.1=0.1|1e-7=1e-07|",
    [OPAL__BOOL] = "T=true|Yes=true|on=true|ENABLED=true|-1=true|f=false|N=false|off=false|"
                   "disabled=false|0=false|",
    [OPAL__VERBOSITY] =
        "-1=none|0=error|10=component|WARN=warn|40=info|60=trace|80=debug|5=5|1000=max|",
    [OPAL__ENUM] = "RED=red|blue=blue|",
    [OPAL__FLAGS] = "=|blue, Red=red,blue|red,red,=red|",
};

static const char *const garbage[] = {
    [OPAL__INT] =
        "|-|089|0x|2147483648|2g|-2147483649|5million|1.5|1,000|1 000|1e3|--1|true|1kk|k|",
    [OPAL__INT64] = "|8388608t|-9223372036854775809|1.5|1d|",
    [OPAL__SIZE] = "|-1|18446744073709551616|17179869184g|1.5|1.5b|1,5k|auto|",
    [OPAL__DURATION] = "|5|-1s|1.5ns|5m|0x10s|9223372036854775808ns|s|",
    [OPAL__DOUBLE] = "|.|0,5|nan|inf|1e999|1e|0x10|1.5k|",
    [OPAL__BOOL] = "|maybe|tru|true,yes|0.5|",
    [OPAL__VERBOSITY] = "|loud|99999999999|1.5|",
    [OPAL__ENUM] = "|re|red,green|0|",
    [OPAL__FLAGS] = "pink|red green|",
};

static const char *take(const char *list, char end, char item[32]) {
    const char *after = strchr(list, end);
    snprintf(item, 32, "%.*s", (int)(after - list), list);
    return after + 1;
}

START_TEST(each_type_reads_its_examples_and_refuses_garbage) {
    char text[32], form[32];
    for (const char *rest = examples[_i]; *rest;) {
        rest = take(take(rest, '=', text), '|', form);
        expect(domain_of(_i), text, form);
        expect(domain_of(_i), form, form);
    }
    for (const char *rest = garbage[_i]; *rest;) {
        rest = take(rest, '|', text);
        expect(domain_of(_i), text, "refused");
    }
}
END_TEST

START_TEST(bounds_are_inclusive_and_auto_is_outside_them) {
    opal__domain size = {OPAL__SIZE, "1k", "2k", "", true};
    expect(size, "1023", "refused");
    expect(size, "1024", "1024");
    expect(size, "2048", "2048");
    expect(size, "2049", "refused");
    expect(size, "AUTO", "auto");
    expect((opal__domain){OPAL__DURATION, "", "1s", "", false}, "1001ms", "refused");
    expect((opal__domain){OPAL__DOUBLE, "0", "", "", true}, "auto", "auto");
    expect((opal__domain){OPAL__INT, "-5", "", "", false}, "-6", "refused");
}
END_TEST

static uint64_t random_magnitude(uint64_t *seed) {
    unsigned shift = test_random(seed) % 64;
    return test_random(seed) >> shift;
}

/* The model multiplies in 128 bits. */
START_TEST(integers_and_sizes_match_wide_arithmetic) {
    static const char *const units[][3] = {
        {"", "", ""}, {"k", "Kb", " KiB"}, {"M", "mb", "mIB"}, {"g", " GB", "GiB"}};
    uint64_t seed = 1;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t whole = random_magnitude(&seed), power = test_random(&seed) % 4;
        uint64_t form = test_random(&seed) % 4, thousandths = test_random(&seed) % 1000;
        bool negative = test_random(&seed) % 4 == 0;
        char text[80], expected[32];
        snprintf(text, sizeof text, "%s", negative ? "-" : "");
        opal__append(text, sizeof text,
                     form == 0   ? "0x%" PRIx64
                     : form == 1 ? "0%" PRIo64
                                 : "%" PRIu64,
                     whole);
        unsigned __int128 amount = (unsigned __int128)whole << 10 * power;
        if (form == 3 && power) {
            opal__append(text, sizeof text, ".%03" PRIu64, thousandths);
            amount += (thousandths << 10 * power) / 1000;
        }
        opal__append(text, sizeof text, "%s", units[power][test_random(&seed) % 3]);

        snprintf(expected, sizeof expected, "%s%" PRIu64, negative && amount ? "-" : "",
                 (uint64_t)amount);
        expect(domain_of(OPAL__SIZE), text, !negative && amount <= SIZE_MAX ? expected : "refused");
        expect(domain_of(OPAL__INT), text,
               amount <= (uint64_t)INT_MAX + negative ? expected : "refused");
    }
}
END_TEST

START_TEST(durations_and_doubles_survive_printing) {
    uint64_t seed = 2;
    for (int round = 0; round < ROUNDS; round++) {
        opal__domain domain = domain_of(round % 2 ? OPAL__DURATION : OPAL__DOUBLE);
        opal__value value = {.duration = (int64_t)test_random(&seed)}, back;
        if (domain.type == OPAL__DURATION)
            value.duration = (int64_t)(random_magnitude(&seed) >> 21) * (round % 3 ? 1000000 : 1);
        else if (!isfinite(value.real))
            continue;
        char text[64];
        opal__value_format(&domain, value, text, sizeof text);
        if (!opal__value_parse(&domain, text, &back) || back.duration != value.duration)
            ck_abort_msg("%s does not read back as what was printed", text);
    }
}
END_TEST

START_TEST(the_locale_changes_nothing) {
    char folder[1024];
    snprintf(folder, sizeof folder, "%s/test/base/locale", getenv("BUILD"));
    demo_setenv("LOCPATH", folder);
#if !defined __GLIBC__ && !defined _WIN32
    test_skip("values in a German locale", "musl's numbers are the same in every locale");
    return;
#endif
    if (!setlocale(LC_NUMERIC, "de_DE") && !setlocale(LC_NUMERIC, "German")) {
        test_skip("values in a German locale", "it needs the package locales");
        return;
    }
    ck_assert_str_eq(localeconv()->decimal_point, ",");
    expect(domain_of(OPAL__DOUBLE), "1.25", "1.25");
    expect(domain_of(OPAL__DOUBLE), "1,25", "refused");
    expect(domain_of(OPAL__SIZE), "1.5k", "1536");
    setlocale(LC_ALL, "C");
}
END_TEST

static void random_word(uint64_t *seed, char word[8]) {
    size_t length = test_random(seed) % 7;
    for (size_t i = 0; i < length; i++)
        word[i] = "abcAB"[test_random(seed) % 5];
    word[length] = '\0';
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* NOLINTNEXTLINE(misc-no-recursion): the definition is the model */
static size_t model_distance(const char *a, const char *b) {
    if (!*a || !*b)
        return strlen(a) + strlen(b);
    size_t best = model_distance(a + 1, b + 1) + (opal__lower(*a) != opal__lower(*b));
    best = least(best, 1 + least(model_distance(a + 1, b), model_distance(a, b + 1)));
    if (a[1] && b[1] && opal__lower(a[0]) == opal__lower(b[1]) &&
        opal__lower(a[1]) == opal__lower(b[0]))
        best = least(best, 1 + model_distance(a + 2, b + 2));
    return best;
}

START_TEST(the_distance_of_names_matches_its_definition) {
    uint64_t seed = 3;
    for (int round = 0; round < 3000; round++) {
        char a[8], b[8];
        random_word(&seed, a);
        random_word(&seed, b);
        size_t distance = opal__edit_distance(opal__span_of(a), opal__span_of(b));
        ck_assert_msg(distance == model_distance(a, b), "%s to %s", a, b);
    }
}
END_TEST

START_TEST(only_a_close_name_is_suggested) {
    static const char *const cases[][3] = {{"tpc", "tcp", "yes"},
                                           {"sm", "tcp", ""},
                                           {"pmi", "ucx", ""},
                                           {"shmem_posix_prio", "shmem_posix_priority", "yes"},
                                           {"shmem", "shmem_posix_priority", ""},
                                           {"mca_base_verbose", "mca_base_tune_files", ""}};
    for (size_t i = 0; i < OPAL_COUNT(cases); i++) {
        opal__nearest nearest = {.wanted = opal__span_of(cases[i][0])};
        opal__nearest_offer(&nearest, cases[i][1]);
        ck_assert_msg(!nearest.best == !*cases[i][2], "%s to %s", cases[i][0], cases[i][1]);
    }
}
END_TEST

START_TEST(a_filter_takes_truth_values_and_lists) {
    static const char *const cases[][3] = {{"all", "true", "yes"},
                                           {"1", "true", "yes"},
                                           {"None", "false", ""},
                                           {"off", "false", ""},
                                           {"shmem", "shmem", "yes"},
                                           {"^btl,job", "^btl,job", "yes"},
                                           {"^shmem/sysv", "^shmem/sysv", ""},
                                           {"shmem/mmap", "shmem/mmap", ""}};
    for (size_t i = 0; i < OPAL_COUNT(cases); i++) {
        expect(domain_of(OPAL__FILTER), cases[i][0], cases[i][1]);
        ck_assert_int_eq(opal__filter_passes(cases[i][1], "shmem", "sysv"), *cases[i][2] != 0);
    }
    expect(domain_of(OPAL__FILTER), "btl,^pml", "refused");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("values");
    TCase *group = test_group(suite, "values");
    tcase_add_loop_test(group, each_type_reads_its_examples_and_refuses_garbage, 0,
                        OPAL_COUNT(examples));
    tcase_add_test(group, bounds_are_inclusive_and_auto_is_outside_them);
    tcase_add_test(group, integers_and_sizes_match_wide_arithmetic);
    tcase_add_test(group, durations_and_doubles_survive_printing);
    tcase_add_test(group, the_locale_changes_nothing);
    tcase_add_test(group, the_distance_of_names_matches_its_definition);
    tcase_add_test(group, only_a_close_name_is_suggested);
    tcase_add_test(group, a_filter_takes_truth_values_and_lists);
    return suite;
}
