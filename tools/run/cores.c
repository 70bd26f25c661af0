/* The cores to bind ranks to. sysfs is asked directly: the device framework would load hwloc and
 * the accelerators' runtimes for every launch, and a build may have none of them. */
#include "tools/run/run.h"

#include <stdio.h>
#include <stdlib.h>

enum { CPU_LIMIT = 8 * sizeof(cpus) };

/* The lowest CPU of the same core. Where the kernel does not say, a CPU is a core. */
static size_t first_sibling(size_t cpu) {
    char path[96], list[32] = "";
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list",
             cpu);
    FILE *file = fopen(path, "re");
    if (!file)
        return cpu;
    size_t first = fgets(list, sizeof list, file) ? strtoul(list, NULL, 10) : cpu;
    fclose(file);
    return first < cpu ? first : cpu;
}

opal_status cores_find(cpus **cores, int *count) {
    cpus allowed;
    if (sched_getaffinity(0, sizeof allowed, allowed.set) != 0)
        return OPAL_FAIL_ERRNO("cannot learn which CPUs may be used; try --bind-to none");
    *cores = calloc((size_t)CPU_COUNT_S(sizeof allowed, allowed.set), sizeof **cores);
    if (!*cores)
        return OPAL_FAIL_MEMORY();

    int number_of[CPU_LIMIT] = {0}; /* by a core's lowest CPU; from 1 */
    *count = 0;
    for (size_t cpu = 0; cpu < CPU_LIMIT; cpu++) {
        if (!CPU_ISSET_S(cpu, sizeof allowed, allowed.set))
            continue;
        int *number = &number_of[first_sibling(cpu)];
        if (*number == 0)
            *number = ++*count;
        CPU_SET_S(cpu, sizeof(cpus), (*cores)[*number - 1].set);
    }
    return OPAL_OK;
}
