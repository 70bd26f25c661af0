/* The part of Check's interface that the tests use, for cross builds, which have no Check.
 * As there, each test runs in a process of its own. */
#ifndef OPAL_TEST_CROSS_CHECK_H
#define OPAL_TEST_CROSS_CHECK_H

#include <opal/api.h>

#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct Suite Suite;
typedef struct TCase TCase;
typedef Suite SRunner;
enum { CK_ENV };

Suite *suite_create(const char *name);
void suite_add_tcase(Suite *suite, TCase *group);
TCase *tcase_create(const char *name);
void tcase_set_timeout(TCase *group, double seconds);
void tcase_add_checked_fixture(TCase *group, void (*setup)(void), void (*teardown)(void));
SRunner *srunner_create(Suite *suite);
void srunner_run_all(SRunner *runner, int verbosity);
int srunner_ntests_failed(SRunner *runner);
void srunner_free(SRunner *runner);

void check_add(TCase *group, void (*test)(int), const char *name, int first, int end);
_Noreturn void check_fail(const char *file, int line, const char *format, ...) OPAL_PRINTF(3, 4);

/* Between check.c and check_<system>.c. check_isolate() has another process call check_run(), and
 * tells whether it passed in time. check_resume() is where a process started afresh does so. */
_Noreturn void check_run(int number);
bool check_isolate(int number, unsigned seconds);
void check_resume(void);

#define check_fork fork
#define START_TEST(name) __attribute__((unused)) static void name(int _i __attribute__((unused)))
#define END_TEST
#define tcase_add_loop_test(group, test, first, end) check_add(group, test, #test, first, end)
#define tcase_add_test(group, test) check_add(group, test, #test, 0, 1)

#define ck_abort_msg(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)
#define ck_assert_msg(holds, ...) ((holds) ? (void)0 : ck_abort_msg(__VA_ARGS__))
#define ck_assert(holds) ck_assert_msg(holds, "%s is false", #holds)

#define CHECK_PAIR(type, format, a, b, holds)                                       \
    do {                                                                            \
        type a_ = (a);                                                              \
        type b_ = (b);                                                              \
        ck_assert_msg(holds, "%s is " format " and %s is " format, #a, a_, #b, b_); \
    } while (0)
#define CHECK_INT(a, op, b) CHECK_PAIR(intmax_t, "%jd", a, b, a_ op b_)
#define CHECK_UINT(a, op, b) CHECK_PAIR(uintmax_t, "%ju", a, b, a_ op b_)
#define CHECK_DOUBLE(a, op, b) CHECK_PAIR(double, "%g", a, b, a_ op b_)
#define CHECK_PTR(a, op, b) CHECK_PAIR(const void *, "%p", a, b, a_ op b_)
#define CHECK_STR(a, op, b) CHECK_PAIR(const char *, "\"%s\"", a, b, strcmp(a_, b_) op 0)

#define ck_assert_int_eq(a, b) CHECK_INT(a, ==, b)
#define ck_assert_int_ne(a, b) CHECK_INT(a, !=, b)
#define ck_assert_int_lt(a, b) CHECK_INT(a, <, b)
#define ck_assert_int_le(a, b) CHECK_INT(a, <=, b)
#define ck_assert_int_gt(a, b) CHECK_INT(a, >, b)
#define ck_assert_int_ge(a, b) CHECK_INT(a, >=, b)
#define ck_assert_uint_eq(a, b) CHECK_UINT(a, ==, b)
#define ck_assert_uint_ne(a, b) CHECK_UINT(a, !=, b)
#define ck_assert_uint_lt(a, b) CHECK_UINT(a, <, b)
#define ck_assert_uint_le(a, b) CHECK_UINT(a, <=, b)
#define ck_assert_uint_gt(a, b) CHECK_UINT(a, >, b)
#define ck_assert_uint_ge(a, b) CHECK_UINT(a, >=, b)
#define ck_assert_double_eq(a, b) CHECK_DOUBLE(a, ==, b)
#define ck_assert_double_lt(a, b) CHECK_DOUBLE(a, <, b)
#define ck_assert_ptr_eq(a, b) CHECK_PTR(a, ==, b)
#define ck_assert_ptr_ne(a, b) CHECK_PTR(a, !=, b)
#define ck_assert_ptr_null(a) CHECK_PTR(a, ==, NULL)
#define ck_assert_ptr_nonnull(a) CHECK_PTR(a, !=, NULL)
#define ck_assert_str_eq(a, b) CHECK_STR(a, ==, b)
#define ck_assert_str_ne(a, b) CHECK_STR(a, !=, b)
#define ck_assert_mem_eq(a, b, size) ck_assert(memcmp(a, b, size) == 0)
#define ck_assert_mem_ne(a, b, size) ck_assert(memcmp(a, b, size) != 0)

#endif
