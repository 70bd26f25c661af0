#include "test/support/harness.h"

#include "opal/util/os.h"
#include "opal/util/text.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char kept_log[1 << 16];
static char folder[512];
static long folder_owner;

TCase *test_group(Suite *suite, const char *name) {
    TCase *group = tcase_create(name);
    tcase_set_timeout(group, test_is_long() ? 1800 : 180);
    suite_add_tcase(suite, group);
    return group;
}

void test_log_keep(void *arg, opal_log_level level, const char *message) {
    (void)arg;
    (void)level;
    pthread_mutex_lock(&log_lock);
    opal__append(kept_log, sizeof kept_log, "%s\n", message);
    pthread_mutex_unlock(&log_lock);
}

const char *test_log(void) {
    static char taken[sizeof kept_log];
    pthread_mutex_lock(&log_lock);
    memcpy(taken, kept_log, strlen(kept_log) + 1);
    *kept_log = '\0';
    pthread_mutex_unlock(&log_lock);
    return taken;
}

opal_context *test_context(const char *const *settings) {
    static const char *const defaults[] = {"transport_tcp_if_include", "lo", NULL};
    opal_context_options options = {.size = sizeof options,
                                    .env_prefix = "",
                                    .user_file = "",
                                    .system_file = "",
                                    .override_file = "",
                                    .defaults = defaults,
                                    .command_line = settings,
                                    .log = test_log_keep};
    opal_context *context = NULL;
    ASSERT_OK(opal_context_create(&options, &context));
    return context;
}

bool test_is_long(void) {
    return getenv("OPAL_TEST_LONG") != NULL;
}

uint64_t test_random(uint64_t *seed) {
    uint64_t mixed = *seed += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

const char *test_folder(void) {
    return folder;
}

void test_skip(const char *what, const char *why) {
    printf("skipped: %s: %s\n", what, why);
    fflush(stdout);
}

/* Only the process that made the folder removes it: tests are forked from this one. */
static void remove_folder(void) {
    if (opal__os_process_id() == folder_owner)
        test_folder_remove(folder);
}

int main(void) {
    if (!test_folder_make(folder, sizeof folder)) {
        perror(folder);
        return EXIT_FAILURE;
    }
    folder_owner = opal__os_process_id();
    atexit(remove_folder);

    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
