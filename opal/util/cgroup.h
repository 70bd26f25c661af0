/* The CPU quota of a process's control group, in version 1 or 2 of Linux's interface. */
#ifndef OPAL_UTIL_CGROUP_H
#define OPAL_UTIL_CGROUP_H

/* Returns the lowest quota, in CPUs, of the groups that `membership` lists and of their ancestors,
 * or INFINITY if none can be read. The arguments are /proc/self/cgroup and /sys/fs/cgroup, except
 * in tests. */
double opal__cgroup_cpu_quota(const char *membership, const char *mounts);

#endif
