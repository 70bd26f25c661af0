/* sysfs is asked directly: the device framework would load hwloc and the accelerators' runtimes for
 * every launch, and a build may have none of them. */
#include "tools/run/binding.h"

#include "opal/util/text.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* The files that list the CPUs with which one shares a package, a NUMA node, its level 3 and
 * level 2 caches, and a core. */
enum { LEVELS = 5, CORE = LEVELS - 1 };
static const char *const sibling_lists[LEVELS] = {
    "topology/core_siblings_list", "node[0-9]*/cpulist", "cache/index3/shared_cpu_list",
    "cache/index2/shared_cpu_list", "topology/thread_siblings_list"};

typedef struct cpu {
    int number;
    int domain[LEVELS]; /* 1 + the number of the domain's first allowed CPU; 0 if unknown */
} cpu;

typedef struct core {
    const cpu *threads;
    int thread_count, ranks;
} core;

static bool has(const cpus *set, int number) {
    return CPU_ISSET_S((size_t)number, sizeof *set, set->set);
}

static void add_cpus(cpus *set, const cpu *first, const cpu *end) {
    for (; first < end; first++)
        CPU_SET_S((size_t)first->number, sizeof *set, set->set);
}

static void read_siblings(const char *sysfs, int number, int level, char *list, int size) {
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/cpu%d/%s", sysfs, number, sibling_lists[level]);
    glob_t found = {0};
    FILE *file = glob(pattern, 0, NULL, &found) == 0 ? fopen(found.gl_pathv[0], "re") : NULL;
    if (!file || !fgets(list, size, file))
        *list = '\0';
    if (file)
        fclose(file);
    globfree(&found);
}

/*
 * Labels a CPU and the higher-numbered CPUs of its domain, so that only one file is read per
 * domain. From index `number` on, `all` is indexed by CPU number.
 */
static void label_domain(const char *sysfs, cpu *all, int number, int level) {
    char list[OPAL_LINE_MAX];
    read_siblings(sysfs, number, level, list, sizeof list);
    for (char *at = list; *at >= '0' && *at <= '9'; at += *at == ',') {
        long first = strtol(at, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : first;
        for (long sibling = first > number ? first : number; sibling <= last && sibling < CPU_LIMIT;
             sibling++)
            all[sibling].domain[level] = number + 1;
    }
    if (level == CORE)
        all[number].domain[CORE] = number + 1;
}

static int compare_places(const void *left, const void *right) {
    const cpu *a = left, *b = right;
    for (int level = 0; level < LEVELS; level++)
        if (a->domain[level] != b->domain[level])
            return a->domain[level] - b->domain[level];
    return a->number - b->number;
}

/* Puts the allowed CPUs at the start of `all`, those of each domain side by side. */
static int sort_cpus(const char *sysfs, const cpus *allowed, cpu *all) {
    int count = 0;
    for (int number = 0; number < CPU_LIMIT; number++) {
        if (!has(allowed, number))
            continue;
        for (int level = 0; level < LEVELS; level++)
            if (all[number].domain[level] == 0)
                label_domain(sysfs, all, number, level);
        all[count] = all[number];
        all[count++].number = number;
    }
    qsort(all, (size_t)count, sizeof *all, compare_places);
    return count;
}

static int group_cores(const cpu *sorted, int count, core *cores) {
    int core_count = 0;
    for (int i = 0; i < count; i++) {
        if (i == 0 || sorted[i].domain[CORE] != sorted[i - 1].domain[CORE])
            cores[core_count++] = (core){.threads = &sorted[i]};
        cores[core_count - 1].thread_count++;
    }
    return core_count;
}

/*
 * Each share is a run of whole cores. Cutting at multiples of cores / shares keeps a share inside
 * one domain (package, NUMA node or cache) whenever the shares divide evenly among equal domains.
 */
static void share_cores(const core *cores, int core_count, binding_plan *plan) {
    for (int i = 0; i < plan->count; i++) {
        const core *last = &cores[(i + 1) * core_count / plan->count - 1];
        add_cpus(&plan->shares[i], cores[i * core_count / plan->count].threads,
                 last->threads + last->thread_count);
    }
}

/* There are more shares than cores, but no more than CPUs: some cores are split, evenly. */
static void share_threads(core *cores, int core_count, binding_plan *plan) {
    for (int placed = 0, i = 0; placed < plan->count; i = (i + 1) % core_count) {
        if (cores[i].ranks < cores[i].thread_count) {
            cores[i].ranks++;
            placed++;
        }
    }
    cpus *share = plan->shares;
    for (const core *split = cores; split < cores + core_count; split++)
        for (int i = 0; i < split->ranks; i++)
            add_cpus(share++, split->threads + i * split->thread_count / split->ranks,
                     split->threads + (i + 1) * split->thread_count / split->ranks);
}

opal_status binding_divide(const char *sysfs, const cpus *allowed, binding how, int ranks,
                           binding_plan *plan) {
    *plan = (binding_plan){0};
    int count = CPU_COUNT_S(sizeof *allowed, allowed->set);
    /* Ranks that must take turns anyway are best left to the scheduler, which can move them. */
    if (how == BIND_NONE || (how == BIND_SHARE && (ranks == 1 || ranks > count)))
        return OPAL_OK;

    cpu *all = calloc(CPU_LIMIT, sizeof *all);
    core *cores = calloc((size_t)count, sizeof *cores);
    plan->shares = calloc((size_t)count, sizeof *plan->shares);
    int core_count =
        all && cores && plan->shares ? group_cores(all, sort_cpus(sysfs, allowed, all), cores) : 0;
    if (core_count > 0) {
        plan->count = how == BIND_CORE ? core_count : ranks;
        if (plan->count <= core_count)
            share_cores(cores, core_count, plan);
        else
            share_threads(cores, core_count, plan);
    }
    free(all);
    free(cores);
    return core_count > 0 ? OPAL_OK : OPAL_FAIL_MEMORY();
}

void binding_format(const cpus *set, char *text, size_t size) {
    *text = '\0';
    for (int number = 0; number < CPU_LIMIT; number++) {
        if (!has(set, number))
            continue;
        int first = number;
        while (number + 1 < CPU_LIMIT && has(set, number + 1))
            number++;
        opal__append(text, size, "%s%d", *text ? "," : "", first);
        if (number > first)
            opal__append(text, size, "-%d", number);
    }
}
