/* opal_run's division of CPUs among ranks, on made-up machines, and when binding is refused. */
#include "tools/run/binding.h"
#include "opal/util/list.h"
#include "opal/util/text.h"
#include "test/support/harness.h"
#include "test/support/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LEVELS = 4 }; /* package, NUMA node, cache, core */

/* A machine gives each CPU, by number, a letter for its domain at each level. */
typedef struct machine {
    const char *name, *domains[LEVELS];
} machine;

/* Numbers alternate between the packages, and second threads come last. */
static const machine server = {
    "server", {"abababababababab", "abababababababab", "abababababababab", "abcdefghabcdefgh"}};
static const machine chiplets = {"chiplets", {"aaaaaaaa", "aabbaabb", "abcdabcd", "abcdefgh"}};
static const machine hybrid = {"hybrid", {"aaaaaa", "aaaaaa", "aaaaaa", "aabbcd"}};
static const machine unreadable = {"unreadable", {"", "", "", ""}};

static void write_list(char *path, const char *list) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    ck_assert(file && fprintf(file, "%s\n", list) > 0 && fclose(file) == 0);
}

static const char *make_sysfs(const machine *made) {
    static const char *const files[LEVELS] = {"topology/core_siblings_list", "node7/cpulist",
                                              "cache/index3/shared_cpu_list",
                                              "topology/thread_siblings_list"};
    static char root[1024];
    snprintf(root, sizeof root, "%s/%s", test_folder(), made->name);
    for (int level = 0; level < LEVELS; level++) {
        const char *domains = made->domains[level];
        for (int cpu = 0; domains[cpu]; cpu++) {
            cpus siblings = {0};
            for (int other = 0; domains[other]; other++)
                if (domains[other] == domains[cpu])
                    CPU_SET_S(other, sizeof siblings, siblings.set);
            char path[2048], list[256];
            binding_format(&siblings, list, sizeof list);
            snprintf(path, sizeof path, "%s/cpu%d/%s", root, cpu, files[level]);
            write_list(path, list);
        }
    }
    return root;
}

static binding_plan divide(const char *sysfs, unsigned mask, binding how, int ranks) {
    cpus allowed = {0};
    for (int cpu = 0; cpu < 16; cpu++)
        if (mask >> cpu & 1)
            CPU_SET_S(cpu, sizeof allowed, allowed.set);
    binding_plan plan;
    ASSERT_OK(binding_divide(sysfs, &allowed, how, ranks, &plan));
    return plan;
}

static const struct {
    const machine *on;
    unsigned allowed;
    binding how;
    int ranks;
    const char *shares;
} cases[] = {
    {&server, 0xffff, BIND_SHARE, 1, ""},
    {&server, 0xffff, BIND_SHARE, 2, " 0,2,4,6,8,10,12,14 1,3,5,7,9,11,13,15"},
    {&server, 0xffff, BIND_SHARE, 4, " 0,2,8,10 4,6,12,14 1,3,9,11 5,7,13,15"},
    {&server, 0xffff, BIND_SHARE, 10, " 0 8 2 10 4,12 6,14 1,9 3,11 5,13 7,15"},
    {&server, 0xffff, BIND_SHARE, 17, ""},
    {&server, 0xffff, BIND_NONE, 2, ""},
    {&server, 0x0f0f, BIND_CORE, 1, " 0,8 2,10 1,9 3,11"},
    {&server, 0xf030, BIND_SHARE, 2, " 4,12,14 5,13,15"},
    {&chiplets, 0xff, BIND_SHARE, 2, " 0-1,4-5 2-3,6-7"},
    {&chiplets, 0xff, BIND_SHARE, 4, " 0,4 1,5 2,6 3,7"},
    {&hybrid, 0x3f, BIND_SHARE, 4, " 0-1 2-3 4 5"},
    {&hybrid, 0x3f, BIND_SHARE, 6, " 0 1 2 3 4 5"},
    {&unreadable, 0xf6, BIND_SHARE, 3, " 1-2 4-5 6-7"},
};

START_TEST(known_machines) {
    binding_plan plan =
        divide(make_sysfs(cases[_i].on), cases[_i].allowed, cases[_i].how, cases[_i].ranks);
    char all[512] = "", list[256];
    for (int i = 0; i < plan.count; i++) {
        binding_format(&plan.shares[i], list, sizeof list);
        opal__append(all, sizeof all, " %s", list);
    }
    free(plan.shares);
    ck_assert_str_eq(all, cases[_i].shares);
}

/* CPUs c and c + 8 of the server are one core. */
static int cores_in(unsigned mask) {
    return __builtin_popcount((mask | mask >> 8) & 0xff);
}

START_TEST(shares_are_equal_and_use_each_cpu_once) {
    const char *sysfs = make_sysfs(&server);
    uint64_t seed = 15;
    for (int trial = 0; trial < 300; trial++) {
        unsigned allowed = (test_random(&seed) & 0xffff) | 0x11, used = 0;
        int ranks = 2 + test_random(&seed) % (__builtin_popcount(allowed) - 1), cores = 0;
        binding_plan plan = divide(sysfs, allowed, BIND_SHARE, ranks);
        ck_assert_int_eq(plan.count, ranks);
        for (int rank = 0; rank < ranks; rank++) {
            unsigned share = 0;
            for (int cpu = 0; cpu < 16; cpu++)
                share |= (CPU_ISSET_S(cpu, sizeof(cpus), plan.shares[rank].set) != 0) << cpu;
            ck_assert(share != 0 && (share & used) == 0);
            ck_assert_int_ge(cores_in(share), cores_in(allowed) / ranks);
            ck_assert_int_le(cores_in(share), (cores_in(allowed) + ranks - 1) / ranks);
            used |= share;
            cores += cores_in(share);
        }
        free(plan.shares);
        ck_assert_uint_eq(used, allowed);
        ck_assert_int_eq(cores, ranks > cores_in(allowed) ? ranks : cores_in(allowed));
    }
}

/* Runs two ranks, and gives opal_run's exit status, or -1 where there is no seccomp. */
static int run_refused(bool reading_too, const char *option, char *said, size_t room) {
    char tool[1024];
    snprintf(tool, sizeof tool, "%s/bin/opal_run", getenv("PREFIX"));
    const char *log = test_file("said", "");
    pid_t child = fork();
    if (child == 0) {
        if (refuse_affinity(reading_too))
            _exit(77);
        if (freopen(log, "w", stderr))
            execl(tool, tool, "-n", "2", option, "true", (char *)NULL);
        _exit(99);
    }
    int outcome = wait_for(child);
    said[test_read(said, room - 1, "%s", log)] = '\0';
    ck_assert(WIFEXITED(outcome));
    return WEXITSTATUS(outcome) == 77 ? -1 : WEXITSTATUS(outcome);
}

START_TEST(only_binding_that_was_asked_for_stops_a_launch) {
    char said[4096];
    cpus allowed;
    ck_assert_int_eq(sched_getaffinity(0, sizeof allowed, allowed.set), 0);
    const char *sanitizer = getenv("SANITIZER");
    if (_i && sanitizer && *sanitizer) {
        test_skip("refused sched_getaffinity()", "a sanitizer needs it for each new thread");
        return;
    }
    int status = run_refused(_i, "--report-bindings", said, sizeof said);
    if (status < 0) {
        test_skip("refused binding", "this system has no seccomp filters");
        return;
    }
    ck_assert_msg(status == 0, "%s", said);
    if (_i)
        ASSERT_CONTAINS(said, "rank 1 is not bound, and may use CPUs that cannot be read");
    else if (CPU_COUNT_S(sizeof allowed, allowed.set) > 1)
        ASSERT_CONTAINS(said, "rank 1 could not be bound (Operation not permitted)");
    ck_assert_int_eq(run_refused(_i, "--bind-to=core", said, sizeof said), 1);
    ASSERT_CONTAINS(said, "leave out --bind-to core");
}

Suite *test_suite(void) {
    Suite *suite = suite_create("binding");
    TCase *group = test_group(suite, "binding");
    tcase_add_loop_test(group, known_machines, 0, OPAL_COUNT(cases));
    tcase_add_test(group, shares_are_equal_and_use_each_cpu_once);
    tcase_add_loop_test(group, only_binding_that_was_asked_for_stops_a_launch, 0, 2);
    return suite;
}
