/* What the C tests share. Each test program defines test_suite(); harness.c has main(). */
#ifndef OPAL_TEST_HARNESS_H
#define OPAL_TEST_HARNESS_H

#include <opal.h>
#include <opal/describe.h>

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

/* A context that reads only the files and the environment that `options` names. Unless they have a
 * log, it is kept for test_log(). */
opal_context *test_context_with(opal_context_options options);

/* What is installed of a framework, or of all for NULL. test_suite() may call this. */
opal_description *test_installation(const char *framework);

/* All that was logged since the last call, a line for each message. */
const char *test_log(void);
void test_log_keep(void *arg, opal_log_level level, const char *message);

/* The value of a counter, which must exist. */
int64_t test_counter(opal_context *context, const char *name);

/* Whether this is `make check-long`. */
bool test_is_long(void);

/* The next number of a seeded sequence (SplitMix64). */
uint64_t test_random(uint64_t *seed);

/* This test program's own directory, which is removed when the program exits. */
const char *test_folder(void);

/* Writes a file in that directory and returns its path, which stays valid for eight more calls. */
const char *test_write(const char *name, const void *bytes, size_t size);
const char *test_file(const char *name, const char *text);

/* Reads up to `room` bytes of the file whose path is formatted, and returns their number. */
size_t test_read(void *bytes, size_t room, const char *format, ...) OPAL_PRINTF(3, 4);

/* harness_posix.c and harness_windows.c create that directory, and remove it with its contents. */
bool test_folder_make(char *path, size_t size);
void test_folder_remove(const char *path);

/* Says why something is not tested here. The summary counts these. */
void test_skip(const char *what, const char *why);

/* Whether the C library unloads a library that is closed. If not, this is a skip. */
bool test_can_unload(void);

#endif
