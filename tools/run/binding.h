/* Which CPUs each rank gets. */
#ifndef OPAL_TOOLS_RUN_BINDING_H
#define OPAL_TOOLS_RUN_BINDING_H

#include <opal.h>

#include <sched.h>

/* The first two are in the order of --bind-to's words. */
typedef enum binding { BIND_CORE, BIND_NONE, BIND_SHARE } binding;

/* For the CPU_*_S macros: room for the 8,192 CPUs that Linux can have. */
enum { CPU_LIMIT = 8192 };
typedef struct cpus {
    cpu_set_t set[CPU_LIMIT / CPU_SETSIZE];
} cpus;

/* Rank r gets shares[r % count]. With a count of 0, no rank is bound. */
typedef struct binding_plan {
    cpus *shares; /* the caller's to free */
    int count;
} binding_plan;

/*
 * Divides `allowed` among the ranks, by the topology in the directory `sysfs`, which is normally
 * /sys/devices/system/cpu. Levels that cannot be read there are ignored. Fails only if memory runs
 * out.
 */
opal_status binding_divide(const char *sysfs, const cpus *allowed, binding how, int ranks,
                           binding_plan *plan);

/* Writes a set as the kernel lists one: "0-3,8". */
void binding_format(const cpus *set, char *text, size_t size);

#endif
