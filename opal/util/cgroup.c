#include "opal/util/cgroup.h"

#include "opal/util/text.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Reads the first line of a group's file, or "" if there is none. */
static const char *read_line(const char *group, const char *name, char *line, int size) {
    char path[PATH_MAX] = "";
    opal__append(path, sizeof path, "%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return "";
    const char *read = fgets(line, size, file);
    fclose(file);
    return read ? read : "";
}

/* In cgroup v2, one file holds both the quota and its period. No limit is "max" in v2, and -1 in
 * v1. */
static double quota_of(const char *group, bool version_2) {
    char line[64], *rest;
    long long quota = strtoll(
        read_line(group, version_2 ? "cpu.max" : "cpu.cfs_quota_us", line, sizeof line), &rest, 10);
    if (quota <= 0)
        return INFINITY;
    long long period = strtoll(
        version_2 ? rest : read_line(group, "cpu.cfs_period_us", line, sizeof line), NULL, 10);
    return period > 0 ? (double)quota / (double)period : INFINITY;
}

/* Returns the lowest quota of a group and its ancestors. A container may have its own group mounted
 * as the root, while `path` is still the machine's path for it. The walk then finds nothing until
 * it reaches the root, which has the container's quota. */
static double lowest_quota(const char *mounts, const char *path, bool version_2, double lowest) {
    char group[PATH_MAX] = "";
    opal__append(group, sizeof group, "%s%s", mounts, version_2 ? "" : "/cpu");
    char *root_end = group + strlen(group);
    opal__append(group, sizeof group, "%s", path);
    for (char *end = group + strlen(group); end; end = strrchr(root_end, '/')) {
        *end = '\0';
        double quota = quota_of(group, version_2);
        lowest = quota < lowest ? quota : lowest;
    }
    return lowest;
}

double opal__cgroup_cpu_quota(const char *membership, const char *mounts) {
    double lowest = INFINITY;
    FILE *file = fopen(membership, "re");
    if (!file)
        return lowest;
    /* A line is ID:CONTROLLERS:PATH, with no controllers for version 2. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
        if (path && (!*controllers || opal__list_index(controllers, opal__span_of("cpu")) >= 0))
            lowest = lowest_quota(mounts, path, !*controllers, lowest);
    }
    fclose(file);
    return lowest;
}
