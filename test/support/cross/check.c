#include "test/support/cross/check.h"

#include <stdarg.h>
#include <stdio.h>

struct TCase {
    const char *name;
    unsigned seconds;
    void (*setup)(void);
    void (*teardown)(void);
};

struct Suite {
    const char *name;
    int failed;
};

/* A program has one suite, so its tests can be numbered. */
static Suite only_suite;
static TCase groups[2048];
static size_t group_count;
static struct test {
    const TCase *group;
    void (*run)(int);
    const char *name;
    int index;
} tests[4096];
static int test_count;

Suite *suite_create(const char *name) {
    only_suite.name = name;
    return &only_suite;
}

void suite_add_tcase(Suite *suite, TCase *group) {
    ck_assert(suite == &only_suite && group);
}

TCase *tcase_create(const char *name) {
    ck_assert(group_count < sizeof groups / sizeof *groups);
    groups[group_count].name = name;
    return &groups[group_count++];
}

void tcase_set_timeout(TCase *group, double seconds) {
    group->seconds = (unsigned)seconds;
}

void tcase_add_checked_fixture(TCase *group, void (*setup)(void), void (*teardown)(void)) {
    ck_assert_msg(!group->setup && !group->teardown, "only one fixture fits a group");
    group->setup = setup;
    group->teardown = teardown;
}

void check_add(TCase *group, void (*test)(int), const char *name, int first, int end) {
    for (int i = first; i < end; i++) {
        ck_assert((size_t)test_count < sizeof tests / sizeof *tests);
        tests[test_count++] = (struct test){group, test, name, i};
    }
}

void check_fail(const char *file, int line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    printf("%s:%d: ", file, line);
    vprintf(format, args);
    va_end(args);
    puts("");
    fflush(stdout);
    _Exit(EXIT_FAILURE);
}

void check_run(int number) {
    const struct test *test = &tests[number];
    if (test->group->setup)
        test->group->setup();
    test->run(test->index);
    if (test->group->teardown)
        test->group->teardown();
    exit(EXIT_SUCCESS);
}

SRunner *srunner_create(Suite *suite) {
    check_resume();
    return suite;
}

void srunner_run_all(SRunner *runner, int verbosity) {
    (void)verbosity;
    printf("Running suite(s): %s\n", runner->name);
    for (int i = 0; i < test_count; i++) {
        const struct test *test = &tests[i];
        fflush(stdout);
        if (!check_isolate(i, test->group->seconds)) {
            printf("%s:%s:%d failed\n", test->group->name, test->name, test->index);
            runner->failed++;
        }
    }
    printf("%d%%: Checks: %d, Failures: %d, Errors: 0\n",
           test_count ? 100 * (test_count - runner->failed) / test_count : 0, test_count,
           runner->failed);
}

int srunner_ntests_failed(SRunner *runner) {
    return runner->failed;
}

void srunner_free(SRunner *runner) {
    (void)runner;
}
