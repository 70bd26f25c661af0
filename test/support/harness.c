#include "test/support/harness.h"

#include "opal/util/list.h"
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

static opal_status create_context(opal_context_options options, opal_context **context) {
    const char **texts[] = {&options.env_prefix, &options.user_file, &options.system_file,
                            &options.override_file};
    for (size_t i = 0; i < OPAL_COUNT(texts); i++)
        if (!*texts[i])
            *texts[i] = "";
    options.size = sizeof options;
    if (!options.log)
        options.log = test_log_keep;
    return opal_context_create(&options, context);
}

opal_context *test_context_with(opal_context_options options) {
    opal_context *context = NULL;
    ASSERT_OK(create_context(options, &context));
    return context;
}

opal_context *test_context(const char *const *settings) {
    static const char *const defaults[] = {"transport_tcp_if_include", "lo", NULL};
    return test_context_with(
        (opal_context_options){.defaults = defaults, .command_line = settings});
}

/* Check's assertions work only inside a test. */
opal_description *test_installation(const char *framework) {
    opal_context *context = NULL;
    opal_description *found = NULL;
    if (create_context((opal_context_options){0}, &context) ||
        opal_context_describe(context, framework, &found)) {
        fprintf(stderr, "%s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
    opal_context_destroy(context);
    fputs(test_log(), stderr);
    return found;
}

int64_t test_counter(opal_context *context, const char *name) {
    int64_t value;
    ASSERT_OK(opal_counter_get(context, name, &value));
    return value;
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

const char *test_write(const char *name, const void *bytes, size_t size) {
    static char paths[9][600];
    static size_t turn;
    char *path = paths[turn++ % OPAL_COUNT(paths)];
    snprintf(path, sizeof *paths, "%s/%s", test_folder(), name);
    FILE *file = fopen(path, "wb");
    ck_assert_msg(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0,
                  "cannot write %s", path);
    return path;
}

const char *test_file(const char *name, const char *text) {
    return test_write(name, text, strlen(text));
}

size_t test_read(void *bytes, size_t room, const char *format, ...) {
    char path[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(path, format);
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file, "cannot read %s", path);
    size_t size = fread(bytes, 1, room, file);
    fclose(file);
    return size;
}

void test_skip(const char *what, const char *why) {
    printf("skipped: %s: %s\n", what, why);
    fflush(stdout);
}

/* Only the process that created the directory removes it, since tests are forked from this one. */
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

bool test_can_unload(void) {
#if defined __GLIBC__ || defined _WIN32
    return true;
#else
    test_skip("the unloading of plugins", "musl unloads no library");
    return false;
#endif
}
