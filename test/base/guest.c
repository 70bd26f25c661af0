/* libopal leaves its host as it found it. ASan and TSan watch these rounds too. */
#include "opal/util/list.h"
#include "test/base/demo.h"
#include "test/support/harness.h"
#include "test/support/process.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 4, MEMORY_NOISE = 8 << 10 };

typedef struct footprint {
    size_t bytes, descriptors, threads, libraries;
    uint64_t environment;
    struct sigaction actions[NSIG];
    sigset_t blocked;
} footprint;

static void measure(footprint *print) {
    *print = (footprint){.descriptors = count_entries("/proc/self/fd", NULL),
                         .threads = count_entries("/proc/self/task", NULL),
                         .libraries = count_mappings("/mca_"),
                         .bytes = allocated_bytes()};
    for (char **variable = environ; *variable; variable++)
        for (const char *c = *variable; *c; c++)
            print->environment = print->environment * 31 + (unsigned char)*c;
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &print->actions[number]);
    pthread_sigmask(SIG_BLOCK, NULL, &print->blocked);
}

/* Threads and signals are as they were, even while libopal is in use. */
static void assert_undisturbed(const footprint *before, const footprint *after) {
    ck_assert_uint_eq(after->threads, before->threads);
    ck_assert_uint_eq(after->environment, before->environment);
    for (int number = 1; number < NSIG; number++) {
        ck_assert(after->actions[number].sa_handler == before->actions[number].sa_handler);
        ck_assert(sigismember(&after->blocked, number) == sigismember(&before->blocked, number));
    }
}

static void assert_no_growth(const footprint *before, const footprint *after) {
    ck_assert_uint_eq(after->descriptors, before->descriptors);
    ck_assert_uint_eq(after->libraries, before->libraries);
    ck_assert_uint_le(after->bytes, before->bytes + MEMORY_NOISE);
}

static const char *user_file;

static opal_context *host_context(const char *shmem) {
    return demo_context((opal_context_options){.env_prefix = "DEMO_",
                                               .user_file = user_file,
                                               .component_path = "SYSTEM_DEFAULT",
                                               .command_line = DEMO_LIST("shmem", shmem)});
}

/* A host's typical use of a context. Returns the component that created its segment. */
static const char *use(opal_context *context) {
    opal_description *description = NULL;
    opal_module *module = NULL;
    opal_segment *segment = NULL;
    ASSERT_OK(opal_framework_select(demo_open(context, "every"), NULL, &module));
    ASSERT_OK(opal_context_describe(context, "shmem", &description));
    opal_description_destroy(description);
    ASSERT_OK(opal_segment_create(context, NULL, 4096, &segment));
    const char *component = opal_segment_component(segment);
    ASSERT_OK(opal_segment_unlink(segment));
    opal_segment_detach(segment);
    return component;
}

/* TSan does not see shmat(), so it would charge a new segment with another thread's accesses to a
 * plugin that had that address before. */
#ifdef __SANITIZE_THREAD__
static const char *const components[] = {"mmap", "posix"};
#else
static const char *const components[] = {"mmap", "posix", "sysv"};
#endif

static void *rounds(void *count) {
    for (size_t round = 0; round < *(const size_t *)count; round++) {
        const char *wanted = components[round % OPAL_COUNT(components)];
        opal_context *context = host_context(wanted);
        const char *used = use(context);
        ck_assert_str_eq(used, wanted);
        opal_context_destroy(context);
    }
    return NULL;
}

static void in_threads(void *(*work)(void *), void *arg) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, work, arg), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

START_TEST(a_thousand_rounds_leave_nothing) {
    static footprint first, before, after;
    user_file = test_file("user", "every_one_modules = 2\n");
    measure(&first);
    rounds(&(size_t){30}); /* the C library keeps some of what it first allocates */
    measure(&before);
    rounds(&(size_t){1000});
    measure(&after);
    assert_no_growth(&before, &after);
    assert_undisturbed(&first, &after);
    ck_assert_uint_eq(after.descriptors, first.descriptors);
    ck_assert_uint_eq(after.libraries, test_can_unload() ? 0 : before.libraries);
}
END_TEST

START_TEST(a_context_that_is_used_for_long_does_not_grow) {
    static footprint first, before, after;
    user_file = test_file("user", "");
    measure(&first);
    opal_context *context = host_context("");
    for (int round = 0; round < 1000; round++) {
        if (round == 60)
            measure(&before);
        use(context);
        demo_value(context, "shmem_posix_priority");
        ASSERT_OK(opal_context_check(context, 0));
        if (round % 5)
            continue;
        test_file("user", round % 2 ? "demo_x_instance_of = beta\nevery = one"
                                    : "demo_base_verbose = none");
        ASSERT_OK(opal_context_reload(context, NULL, NULL));
        ASSERT_OK(opal_param_set(context, "shmem_base_verbose", round % 3 ? "none" : NULL));
    }
    measure(&after);
    assert_no_growth(&before, &after);
    assert_undisturbed(&first, &after);
    opal_context_destroy(context);
}
END_TEST

START_TEST(contexts_in_parallel_threads_leave_nothing) {
    static footprint before, after;
    in_threads(rounds, &(size_t){30});
    measure(&before);
    in_threads(rounds, &(size_t){150});
    measure(&after);
    assert_no_growth(&before, &after);
}
END_TEST

static void *share(void *context) {
    for (int round = 0; round < 5; round++) {
        use(opal_context_retain(context));
        ASSERT_OK(opal_context_check(context, 0));
        opal_context_destroy(context);
    }
    return NULL;
}

START_TEST(threads_may_share_a_context) {
    for (int round = 0; round < 20; round++) {
        opal_context *context = host_context("");
        in_threads(share, context);
        opal_context_destroy(context);
    }
    ck_assert(count_mappings("/mca_") == 0 || !test_can_unload());
}
END_TEST

START_TEST(a_forked_child_uses_and_destroys_its_copy) {
    opal_context *context = host_context("posix");
    opal_segment *segment = NULL, *again = NULL;
    ASSERT_OK(opal_segment_create(context, NULL, 4096, &segment));
    pid_t child = check_fork();
    if (child == 0) {
        *(char *)opal_segment_address(segment) = 'c';
        use(context);
        opal_segment_detach(segment);
        opal_context_destroy(context);
        rounds(&(size_t){3});
        _exit(0);
    }
    ck_assert_int_eq(wait_for(child), 0);
    ASSERT_OK(opal_segment_attach(context, opal_segment_describe(segment), 0, &again));
    ck_assert_int_eq(*(char *)opal_segment_address(again), 'c');
    ASSERT_OK(opal_segment_unlink(segment));
    opal_segment_detach(again);
    opal_segment_detach(segment);
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("guest");
    TCase *group = test_group(suite, "guest");
    tcase_add_test(group, a_thousand_rounds_leave_nothing);
    tcase_add_test(group, a_context_that_is_used_for_long_does_not_grow);
    tcase_add_test(group, contexts_in_parallel_threads_leave_nothing);
    tcase_add_test(group, threads_may_share_a_context);
    tcase_add_test(group, a_forked_child_uses_and_destroys_its_copy);
    return suite;
}
