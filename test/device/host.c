/* What discovery does to its host, which should be nothing, and what the helper gets from it. */
#include "opal/util/clock.h"
#include "opal/util/text.h"
#include "test/support/harness.h"
#include "test/support/process.h"

#include <opal/device_component.h>

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* A machine under load may be slow to start a real driver. */
#define PATIENT "device_base_timeout", "120s"

typedef struct path {
    char text[PATH_MAX];
} path;

/* The CUDA mock under a name, which says how it behaves. */
static path mock(const char *name) {
    path built, named;
    snprintf(built.text, PATH_MAX, "%s/test/device/mocks/.libs/cuda.so", getenv("BUILD"));
    snprintf(named.text, PATH_MAX, "%s/%s.so", test_folder(), name);
    ck_assert(symlink(built.text, named.text) == 0 || errno == EEXIST);
    return named;
}

static size_t count_kind(const opal_inventory *inventory, unsigned kinds) {
    size_t count = 0;
    for (const opal_device *one = NULL; (one = opal_inventory_next(inventory, one, kinds, NULL));)
        count++;
    return count;
}

static size_t discover_gpus(opal_context *context) {
    opal_inventory *inventory;
    ASSERT_OK(opal_inventory_discover(context, NULL, &inventory));
    size_t count = count_kind(inventory, OPAL_DEVICE_GPU);
    opal_inventory_destroy(inventory);
    return count;
}

static size_t discover_mock(const char *name) {
    opal_context *context =
        TEST_CONTEXT(PATIENT, "device", "cuda", "device_cuda_library", mock(name).text);
    size_t count = discover_gpus(context);
    opal_context_destroy(context);
    return count;
}

static void assert_mock_fails(const char *name, const char *timeout, const char *reason) {
    opal_context *context = TEST_CONTEXT("device_base_timeout", timeout, "device", "cuda",
                                         "device_cuda_library", mock(name).text);
    opal_inventory *inventory;
    ASSERT_REFUSED(opal_inventory_discover(context, NULL, &inventory), OPAL_ERR_NOT_FOUND, reason);
    const char *log = test_log();
    ASSERT_CONTAINS(log, reason);
    bool hangs = strcmp(name, "hang") == 0;
    ck_assert_int_eq(test_counter(context, "device_base_driver_timeouts"), hangs);
    ck_assert_int_eq(test_counter(context, "device_base_driver_failures"), !hangs);
    opal_context_destroy(context);
}

static void assert_no_child(void) {
    ck_assert_int_eq(waitpid(-1, NULL, WNOHANG | __WALL), -1);
    ck_assert_int_eq(errno, ECHILD);
}

static bool child_can_start_cuda(const char *library) {
    pid_t child = fork();
    if (child == 0) {
        int (*start)(unsigned) = (int (*)(unsigned))dlsym(dlopen(library, RTLD_NOW), "cuInit");
        _exit(start(0) != 0);
    }
    return wait_for(child) == 0;
}

/* This machine's real drivers take part too. */
START_TEST(the_host_is_left_as_it_was) {
    struct sigaction before[NSIG] = {0}, after = {0};
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    size_t threads = count_entries("/proc/self/task", NULL),
           descriptors = count_entries("/proc/self/fd", NULL);
    const char *vendors = getenv("OCL_ICD_VENDORS");

    opal_context *context = TEST_CONTEXT(PATIENT, "device_cuda_library", mock("good").text);
    ck_assert_uint_ge(discover_gpus(context), 2);

    ck_assert_uint_eq(count_entries("/proc/self/task", NULL), threads);
    ck_assert_uint_eq(count_entries("/proc/self/fd", NULL), descriptors);
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &after) == 0)
            ck_assert(after.sa_handler == before[number].sa_handler);
    for (const char *const *name = (const char *const[]){"mocks/.libs/cuda.so", "libOpenCL",
                                                         "libpocl", "libhsa", "/hwloc/", NULL};
         *name; name++)
        ck_assert_msg(!count_mappings(*name), "%s is loaded", *name);
    ck_assert_ptr_eq(getenv("OCL_ICD_VENDORS"), vendors);
    assert_no_child();
    ck_assert(child_can_start_cuda(mock("good").text));
    opal_context_destroy(context);
}
END_TEST

/* This also shows that the test above could fail. */
START_TEST(probing_in_process_gives_the_same_and_loads_the_driver) {
    opal_inventory *found[2];
    for (int here = 0; here < 2; here++) {
        opal_context *context =
            TEST_CONTEXT(PATIENT, "device", "cuda", "device_cuda_library", mock("good").text,
                         "device_base_isolate", here ? "false" : "true");
        ASSERT_OK(opal_inventory_discover(context, NULL, &found[here]));
        opal_context_destroy(context);
    }
    ck_assert_mem_eq(found[0], found[1], opal_inventory_size(found[0]));
    ck_assert(count_mappings("mocks/.libs/cuda.so"));
    ck_assert(!child_can_start_cuda(mock("good").text));
    opal_inventory_destroy(found[0]);
    opal_inventory_destroy(found[1]);
}
END_TEST

static void reap_all(int number) {
    (void)number;
    int error = errno;
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    errno = error;
}

/* A host that adopts orphans would also be left with whatever a driver forked. */
START_TEST(any_way_of_handling_children_works) {
    const struct sigaction ways[] = {
        {.sa_handler = SIG_DFL}, {.sa_handler = SIG_IGN}, {.sa_handler = reap_all}};
    sigaction(SIGCHLD, &ways[_i], NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    ck_assert_uint_eq(discover_mock("fork"), 2);
    ck_assert_str_eq(test_log(), "");
    assert_mock_fails("crash", "120s", "crash.so crashed with signal 6");
    assert_mock_fails("hang", "300ms", "raise device_base_timeout");
    assert_no_child();
}
END_TEST

START_TEST(a_host_without_streams_or_with_blocked_signals_works) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    int saved[3];
    for (int fd = 0; fd < 3; fd++)
        saved[fd] = dup(fd);
    for (int fd = 0; fd < 3; fd++)
        close(fd);
    size_t count = discover_mock("good");
    for (int fd = 0; fd < 3; fd++)
        dup2(saved[fd], fd);
    ck_assert_uint_eq(count, 2);
}
END_TEST

START_TEST(a_killed_host_leaves_no_driver_running) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    path started = mock("hang-for-good");
    opal__append(started.text, PATH_MAX, ".pids");
    pid_t host = fork();
    ck_assert_int_ge(host, 0);
    if (host == 0)
        _exit((int)discover_mock("hang-for-good"));
    while (access(started.text, F_OK) != 0)
        usleep(10000);
    kill(host, SIGKILL);
    /* Every descendant comes to this process, so this returns only once all have ended. */
    while (wait(NULL) > 0)
        continue;
    assert_no_child();
}
END_TEST

START_TEST(a_failed_driver_is_not_tried_again) {
    opal_context *context =
        TEST_CONTEXT(PATIENT, "device", "cuda", "device_cuda_library", mock("crash").text);
    opal_inventory *inventory;
    ASSERT_STATUS(opal_inventory_discover(context, NULL, &inventory), OPAL_ERR_NOT_FOUND);
    ck_assert_str_ne(test_log(), "");
    ASSERT_REFUSED(opal_inventory_discover(context, NULL, &inventory), OPAL_ERR_NOT_FOUND,
                   "cuda failed (broken driver: ");
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_host_out_of_descriptors_can_try_again) {
    opal_context *context =
        TEST_CONTEXT(PATIENT, "device", "cuda", "device_cuda_library", mock("good").text);
    ck_assert_uint_eq(discover_gpus(context), 2);
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max});
    opal_inventory *inventory;
    opal_status status = opal_inventory_discover(context, NULL, &inventory);
    setrlimit(RLIMIT_NOFILE, &usual);
    ASSERT_STATUS(status, OPAL_ERR_SYSTEM);
    ck_assert_uint_eq(discover_gpus(context), 2);
    ck_assert_int_eq(test_counter(context, "device_base_discoveries"), 2);
    ck_assert_int_eq(test_counter(context, "device_base_driver_failures"), 0);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_new_timeout_holds_from_the_next_discovery) {
    opal_context *context =
        TEST_CONTEXT(PATIENT, "device", "cuda", "device_cuda_library", mock("hang").text);
    opal_framework *framework;
    opal_inventory *inventory;
    ASSERT_OK(opal_framework_open(context, "device", &framework));
    ASSERT_OK(opal_param_set(context, "device_base_timeout", "50ms"));
    ASSERT_OK(opal_param_set(context, "device_base_test_timeout", "50ms"));
    int64_t start = opal__now();
    ASSERT_REFUSED(opal_inventory_discover(context, NULL, &inventory), OPAL_ERR_NOT_FOUND,
                   "raise device_base_timeout");
    int64_t spent = test_counter(context, "device_base_discovery_time");
    ck_assert(spent >= OPAL_MILLISECONDS(50) && spent <= opal__now() - start);
    ck_assert_int_lt(spent, OPAL_MILLISECONDS(120000));
    ck_assert_int_eq(test_counter(context, "device_base_discoveries"), 0);
    ck_assert_int_eq(test_counter(context, "device_base_discovery_failures"), 1);
    opal_context_destroy(context);
}
END_TEST

static void *discover_bound(void *inventory) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert(!sched_setaffinity(0, sizeof one, &one));
    opal_context *context = TEST_CONTEXT(PATIENT);
    opal_inventory_options options = {.size = sizeof options, .kinds = OPAL_DEVICE_THREAD};
    opal_inventory_discover(context, &options, inventory);
    opal_context_destroy(context);
    return NULL;
}

START_TEST(a_bound_thread_gets_the_whole_process_cpu_set) {
    opal_inventory *inventory;
    pthread_t thread;
    ck_assert(!pthread_create(&thread, NULL, discover_bound, (void *)&inventory));
    pthread_join(thread, NULL);
    if (!inventory) {
        test_skip("the allowed CPUs", "no component gives the topology");
        return;
    }
    cpu_set_t ours;
    ck_assert(!sched_getaffinity(0, sizeof ours, &ours));
    for (const opal_device *one = NULL; (one = opal_inventory_next(inventory, one, 0, NULL));) {
        uint64_t cpu = 0, allowed = 0;
        ck_assert(opal_device_number(one, "os_index", &cpu) &&
                  opal_device_number(one, "allowed", &allowed));
        ck_assert(!allowed == !CPU_ISSET(cpu, &ours));
    }
    opal_inventory_destroy(inventory);
}
END_TEST

START_TEST(other_kinds_components_stay_unloaded) {
    opal_context *context = TEST_CONTEXT(PATIENT, "device_cuda_library", mock("crash").text);
    opal_inventory *inventory;
    opal_inventory_options options = {.size = sizeof options, .kinds = OPAL_DEVICE_CORE};
    if (opal_inventory_discover(context, &options, &inventory) == OPAL_OK)
        ck_assert_uint_eq(count_kind(inventory, OPAL_DEVICE_CORE), count_kind(inventory, 0));
    else /* built without hwloc */
        ASSERT_CONTAINS(opal_last_error(), "none that finds such devices is installed");
    ck_assert_str_eq(test_log(), "");
    ck_assert(!count_mappings("mca_device_cuda") && !count_mappings("mca_device_opencl") &&
              !count_mappings("mca_device_hsa"));
    opal_inventory_destroy(inventory);
    opal_context_destroy(context);
}
END_TEST

/* Each source names a good driver, while libopal's own variable names one that would crash. */
START_TEST(the_helper_gets_the_hosts_settings_from_any_source) {
    enum { API, DEFAULTS, PREFIX, FILE_SETTING };
    path good = mock("good: a, \"b\" #c"), line = {""};
    opal__append(line.text, PATH_MAX, "device_cuda_library = %s\n", mock("good").text);
    const char *file = test_file("embedder.conf", line.text);
    setenv("OPAL_MCA_device_cuda_library", mock("crash").text, 1);
    setenv("OPAL_MCA_device", "^cuda", 1);
    setenv("MINE_device_cuda_library", good.text, 1);

    const char *defaults[] = {"device_cuda_library", good.text, NULL};
    opal_context *context = test_context_with(
        (opal_context_options){.env_prefix = _i == PREFIX ? "MINE_" : "",
                               .user_file = _i == FILE_SETTING ? file : "",
                               .defaults = _i == DEFAULTS ? defaults : NULL,
                               .command_line = (const char *[]){PATIENT, "device", "cuda", NULL}});
    if (_i == API)
        ASSERT_OK(opal_param_set(context, "device_cuda_library", good.text));
    ck_assert_uint_eq(discover_gpus(context), 2);
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
}
END_TEST

static opal_status init_inner(opal_component *self) {
    static const opal_device_ops ops = {0};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

#define INNER_PARAMS(P) P(string, licence, "", 3, "A key" OPAL_SECRET)

OPAL_COMPONENT(device, inner, OPAL_DEVICE_ABI, "1.0.0", 1, 0, "Part of the host", INNER_PARAMS,
               .init = init_inner);

START_TEST(a_component_of_the_hosts_own_is_not_run_unasked) {
    opal_context *context = TEST_CONTEXT(PATIENT, "device", "inner");
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(device, inner)));
    opal_inventory *inventory;
    ASSERT_REFUSED(opal_inventory_discover(context, NULL, &inventory), OPAL_ERR_NOT_FOUND,
                   "device_base_isolate=false");
    opal_context_destroy(context);
}
END_TEST

START_TEST(no_helper_is_given_a_secret) {
    opal_context *context = TEST_CONTEXT("device", "inner", "device_inner_licence", "hunter2");
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(device, inner)));
    opal_inventory *inventory;
    ASSERT_REFUSED(opal_inventory_discover(context, NULL, &inventory), OPAL_ERR_NOT_FOUND,
                   "device_inner_licence is secret");
    opal_context_destroy(context);
}
END_TEST

static void *discover_on_thread(void *context) {
    ck_assert_uint_ge(discover_gpus(context), 2);
    return NULL;
}

START_TEST(threads_may_share_a_context) {
    setenv("OCL_ICD_VENDORS", test_folder(), 1);
    opal_context *context = TEST_CONTEXT(PATIENT, "device_cuda_library", mock("good").text);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        ck_assert(!pthread_create(&threads[i], NULL, discover_on_thread, context));
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_reader_needs_only_the_segment) {
    opal_context *server =
        TEST_CONTEXT(PATIENT, "device", "cuda", "device_cuda_library", mock("good").text);
    opal_inventory *inventory;
    ASSERT_OK(opal_inventory_discover(server, NULL, &inventory));
    opal_context_destroy(server);

    opal_context *context = test_context(NULL);
    size_t size = opal_inventory_size(inventory);
    opal_segment *written, *read_only;
    ASSERT_OK(opal_segment_create(context, NULL, size, &written));
    ASSERT_OK(opal_inventory_publish(inventory, opal_segment_address(written), size));
    opal_inventory_destroy(inventory);
    ASSERT_OK(opal_segment_attach(context, opal_segment_describe(written), OPAL_SEGMENT_READ_ONLY,
                                  &read_only));
    ASSERT_OK(opal_segment_unlink(written));
    opal_segment_detach(written);

    const opal_inventory *attached;
    ASSERT_OK(opal_inventory_attach(opal_segment_address(read_only), size, &attached));
    ck_assert_str_eq(opal_device_text(opal_inventory_at(attached, 1), "name"), "Mock GPU");
    ck_assert(!count_mappings("mca_device_") && !count_mappings("mocks/.libs/cuda.so"));
    opal_segment_detach(read_only);
    opal_context_destroy(context);
}
END_TEST

/* ---- Timed, so only for `make check-long` ---- */

START_TEST(a_cold_driver_keeps_its_gpus_and_is_announced) {
    opal_context *context =
        TEST_CONTEXT("device", "cuda", "device_cuda_library", mock("cold").text);
    ck_assert_uint_eq(discover_gpus(context), 2);
    const char *log = test_log();
    ASSERT_CONTAINS(log, "cold.so has not answered after 5s");
    ASSERT_CONTAINS(log, "up to 1m");
    opal_context_destroy(context);
}
END_TEST

/* hwloc waits for a writer to open the pipe. */
START_TEST(any_other_hang_costs_under_ten_seconds_by_default) {
    path pipe = {""};
    opal__append(pipe.text, PATH_MAX, "%s/pipe.xml", test_folder());
    ck_assert_int_eq(mkfifo(pipe.text, 0600), 0);
    opal_context *context =
        TEST_CONTEXT("device", "hwloc", "device_hwloc_topology_file", pipe.text);
    opal_inventory *inventory;
    int64_t start = opal__now();
    ASSERT_REFUSED(opal_inventory_discover(context, NULL, &inventory), OPAL_ERR_NOT_FOUND,
                   "no answer within 8s");
    ck_assert_int_lt(opal__now() - start, INT64_C(10000000000));
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_large_machine_attaches_within_a_millisecond) {
    setenv("HWLOC_SYNTHETIC", "pack:2 numa:4 l3:2 l2:16 l1d:1 l1i:1 core:1 pu:2", 1);
    opal_context *context = TEST_CONTEXT(PATIENT, "device_cuda_library", mock("good").text);
    opal_inventory *inventory;
    ASSERT_OK(opal_inventory_discover(context, NULL, &inventory));
    int64_t best = INT64_MAX;
    for (int i = 0; i < 20; i++) {
        const opal_inventory *attached;
        int64_t start = opal__now();
        opal_status status =
            opal_inventory_attach(inventory, opal_inventory_size(inventory), &attached);
        int64_t took = opal__now() - start;
        best = took < best ? took : best;
        ASSERT_OK(status);
    }
    printf("attaching %zu entries in %zu bytes took %lld us\n", count_kind(inventory, 0),
           opal_inventory_size(inventory), (long long)best / 1000);
    ck_assert_int_lt(best, 1000000);
    opal_inventory_destroy(inventory);
    opal_context_destroy(context);
}
END_TEST

static bool has_cuda(void) {
    opal_context *context;
    const char *value;
    bool found = opal_context_create(NULL, &context) == OPAL_OK &&
                 opal_param_get(context, "device_cuda_priority", &value) == OPAL_OK;
    opal_context_destroy(context);
    return found;
}

Suite *test_suite(void) {
    Suite *suite = suite_create("device host");
    if (!has_cuda()) {
        test_skip("discovery and its host", "the cuda component was not built");
        return suite;
    }
    TCase *group = test_group(suite, "host");
    tcase_add_test(group, the_host_is_left_as_it_was);
    tcase_add_test(group, probing_in_process_gives_the_same_and_loads_the_driver);
    tcase_add_loop_test(group, any_way_of_handling_children_works, 0, 3);
    tcase_add_test(group, a_host_without_streams_or_with_blocked_signals_works);
    tcase_add_test(group, a_killed_host_leaves_no_driver_running);
    tcase_add_test(group, a_failed_driver_is_not_tried_again);
    tcase_add_test(group, a_host_out_of_descriptors_can_try_again);
    tcase_add_test(group, a_new_timeout_holds_from_the_next_discovery);
    tcase_add_test(group, a_bound_thread_gets_the_whole_process_cpu_set);
    tcase_add_test(group, other_kinds_components_stay_unloaded);
    tcase_add_loop_test(group, the_helper_gets_the_hosts_settings_from_any_source, 0, 4);
    tcase_add_test(group, a_component_of_the_hosts_own_is_not_run_unasked);
    tcase_add_test(group, no_helper_is_given_a_secret);
    tcase_add_test(group, threads_may_share_a_context);
    tcase_add_test(group, a_reader_needs_only_the_segment);
    if (test_is_long()) {
        tcase_add_test(group, a_cold_driver_keeps_its_gpus_and_is_announced);
        tcase_add_test(group, any_other_hang_costs_under_ten_seconds_by_default);
        tcase_add_test(group, a_large_machine_attaches_within_a_millisecond);
    }
    return suite;
}
