/* What the C tests share. Each test program defines test_suite(); support.c has main(). */
#ifndef OPAL_TEST_SUPPORT_H
#define OPAL_TEST_SUPPORT_H

#include <opal.h>

#include <check.h>
#include <stdint.h>
#include <string.h>

#ifdef _WIN32
#include "test/support/windows_posix.h"
#endif

Suite *test_suite(void);

/* Adds a group of tests whose only time limit is a generous one against a hang. */
TCase *test_group(Suite *suite, const char *name);

#define ASSERT_STATUS(call, expected)                                     \
    do {                                                                  \
        opal_status status_ = (call);                                     \
        ck_assert_msg(status_ == (expected), "%s gave \"%s\": %s", #call, \
                      opal_status_text(status_), opal_last_error());      \
    } while (0)
#define ASSERT_OK(call) ASSERT_STATUS(call, OPAL_OK)
#define ASSERT_CONTAINS(text, part) \
    ck_assert_msg(strstr(text, part), "\"%.1500s\" lacks \"%s\"", text, part)
#define ASSERT_REFUSED(call, expected, cause)      \
    do {                                           \
        ASSERT_STATUS(call, expected);             \
        ASSERT_CONTAINS(opal_last_error(), cause); \
    } while (0)

/* A context that reads no file and no environment. `settings` is name, value, ..., NULL, or NULL.
 * tcp keeps to loopback in it. Its log is kept for test_log(). */
opal_context *test_context(const char *const *settings);
#define TEST_CONTEXT(...) test_context((const char *const[]){__VA_ARGS__, NULL})

/* All that was logged since the last call, a line for each message. */
const char *test_log(void);
void test_log_keep(void *arg, opal_log_level level, const char *message);

/* Whether this is `make check-long`. */
bool test_is_long(void);

/* The next number of a seeded sequence (SplitMix64). */
uint64_t test_random(uint64_t *seed);

/* A folder of this test program's own, which is removed when it ends. */
const char *test_folder(void);

/* How support_posix.c and support_windows.c make that folder, and remove it with all in it. */
bool test_folder_make(char *path, size_t size);
void test_folder_remove(const char *path);

/* Says why something is not tested here. The summary counts these. */
void test_skip(const char *what, const char *why);

#endif
