#include "test/shmem/segment/rig.h"

#include <stdio.h>
#include <sys/shm.h>

const char *const component_names[COMPONENTS] = {"mmap", "posix", "sysv"};

opal_context *context_for(int component) {
    return TEST_CONTEXT("shmem", component_names[component]);
}

bool isolate(const char *options) {
    const char *obstacle = own_shared_memory(options);
    if (obstacle)
        test_skip("a test that needs a /dev/shm of its own", obstacle);
    return !obstacle;
}

bool set_limit(const char *name, const char *value) {
    char path[64];
    snprintf(path, sizeof path, "/proc/sys/kernel/%s", name);
    if (write_text(path, value))
        return true;
    test_skip("a test that sets a SysV limit in its own namespace", strerror(errno));
    return false;
}

int objects_left(void) {
    struct shm_info table;
    ck_assert_int_ge(shmctl(0, SHM_INFO, (struct shmid_ds *)&table), 0);
    return table.used_ids + count_entries("/dev/shm", NULL);
}

static void count_one(void *arg, const opal_segment_info *info) {
    census *found = arg;
    found->segments++;
    found->orphans += info->orphan;
    snprintf(found->place, sizeof found->place, "%s", info->place);
    snprintf(found->name, sizeof found->name, "%s", info->name);
    snprintf(found->problem, sizeof found->problem, "%s", info->problem ? info->problem : "");
    found->last = *info;
    found->last.place = found->place;
    found->last.name = found->name;
    found->last.problem = found->problem;
    found->last.descriptor = NULL;
}

void take_census(opal_context *context, census *found) {
    *found = (census){0};
    ASSERT_OK(opal_segment_list(context, count_one, found));
}

size_t reclaim(opal_context *context) {
    size_t removed;
    ASSERT_OK(opal_segment_reclaim(context, &removed));
    return removed;
}
