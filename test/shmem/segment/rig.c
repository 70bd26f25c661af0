#include "test/shmem/segment/rig.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

const char *const component_names[COMPONENTS] = {"mmap", "posix", "sysv"};

opal_context *context_for(int component) {
    return TEST_CONTEXT("shmem", component_names[component]);
}

static bool write_text(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool done = write(fd, text, strlen(text)) == (ssize_t)strlen(text);
    return close(fd) == 0 && done;
}

static bool become_root_in_a_namespace(void) {
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    return unshare(CLONE_NEWUSER) == 0 && write_text("/proc/self/uid_map", user) &&
           write_text("/proc/self/setgroups", "deny") && write_text("/proc/self/gid_map", group);
}

bool isolate(const char *options) {
    if ((geteuid() == 0 || become_root_in_a_namespace()) &&
        unshare(CLONE_NEWNS | CLONE_NEWIPC) == 0 &&
        mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
        mount("tmpfs", "/dev/shm", "tmpfs", 0, options) == 0)
        return true;
    test_skip("a test that needs mount and IPC namespaces", strerror(errno));
    return false;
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
    int count = table.used_ids;
    DIR *directory = opendir("/dev/shm");
    ck_assert_ptr_nonnull(directory);
    for (const struct dirent *item; directory && (item = readdir(directory));)
        count += *item->d_name != '.';
    if (directory)
        closedir(directory);
    return count;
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

int wait_for(pid_t child) {
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return status;
}
