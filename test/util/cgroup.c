/* Reading the CPU quota, from files laid out as Linux's cgroup documentation gives them. */
#include "opal/util/cgroup.h"
#include "opal/util/list.h"
#include "test/support/harness.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define V1(group, quota) \
    "fs/cpu" group "/cpu.cfs_quota_us", quota, "fs/cpu" group "/cpu.cfs_period_us", "100000\n"

static const struct {
    double quota;
    const char *files[11]; /* path, content, ... */
} cases[] = {
    {INFINITY, {NULL}},
    {INFINITY, {"self", "0::/a\n", "fs/a/cpu.max", "max 100000\n"}},
    {1.5, {"self", "0::/a\n", "fs/a/cpu.max", "75000 50000\n"}},
    {2, {"self", "0::/\n", "fs/cpu.max", "200000 100000\n"}},
    {3,
     {"self", "0::/a/b c:d\n", "fs/a/cpu.max", "300000 100000\n", "fs/a/b c:d/cpu.max",
      "400000 100000\n"}},
    {4,
     {"self", "0::/a/b c:d\n", "fs/a/cpu.max", "max 100000\n", "fs/a/b c:d/cpu.max",
      "400000 100000\n"}},
    {INFINITY, {"self", "0::/a\n", "fs/b/cpu.max", "100000 100000\n"}},
    {INFINITY, {"self", "1:cpu:/a\n0::/\n", V1("/a", "-1\n")}},
    {0.5,
     {"self", "3:cpuset:/b\n2:cpu,cpuacct:/a\n0::/\n", V1("/a", "50000\n"), V1("/b", "1000\n")}},
    {2.5, {"self", "4:cpuacct,cpu:/docker/7f3e\n", V1("", "250000\n")}},
    {INFINITY, {"self", "\nnonsense\n0::/a\n", "fs/a/cpu.max", "100000\n"}}};

static void write_file(const char *path, const char *content) {
    char folder[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(content, file) >= 0 && fclose(file) == 0);
}

START_TEST(the_lowest_quota_above_the_process_counts) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%d", test_folder(), _i);
    ck_assert(mkdir(folder, 0700) == 0 && chdir(folder) == 0);
    for (const char *const *file = cases[_i].files; *file; file += 2)
        write_file(file[0], file[1]);
    double quota = opal__cgroup_cpu_quota("self", "fs");
    ck_assert_msg(quota == cases[_i].quota, "the quota is %g, not %g", quota, cases[_i].quota);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cgroup");
    tcase_add_loop_test(test_group(suite, "quota"), the_lowest_quota_above_the_process_counts, 0,
                        OPAL_COUNT(cases));
    return suite;
}
