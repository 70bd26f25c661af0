#include "test/support/process.h"

#include "opal/util/list.h"
#include "test/support/harness.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *refuse_calls(unsigned one, unsigned other) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, one, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, other, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)};
    struct sock_fprog program = {OPAL_COUNT(steps), steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        return "this system has no seccomp filters";
    return NULL;
}

const char *confine_to_own_memory(void) {
    return refuse_calls(SYS_process_vm_readv, SYS_process_vm_writev);
}

const char *refuse_memfd(void) {
    return refuse_calls(SYS_memfd_create, SYS_memfd_create);
}

const char *refuse_affinity(bool reading_too) {
    return refuse_calls(SYS_sched_setaffinity,
                        reading_too ? SYS_sched_getaffinity : SYS_sched_setaffinity);
}

bool write_text(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;
    if (fd >= 0)
        close(fd);
    return written;
}

bool enter_namespaces(int kinds) {
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    return unshare(kinds) == 0 ||
           (unshare(kinds | CLONE_NEWUSER) == 0 && write_text("/proc/self/setgroups", "deny") &&
            write_text("/proc/self/uid_map", user) && write_text("/proc/self/gid_map", group));
}

const char *confine_network(void) {
    if (!enter_namespaces(CLONE_NEWNET))
        return "this user may not make a network namespace";
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool up = ioctl(fd, SIOCSIFFLAGS, &loopback) == 0;
    close(fd);
    return up ? NULL : "loopback cannot be brought up in a network namespace";
}

const char *own_shared_memory(const char *options) {
    if (!enter_namespaces(CLONE_NEWNS | CLONE_NEWIPC))
        return "this user may not make mount and IPC namespaces";
    if (mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", "/dev/shm", "tmpfs", 0, options) != 0)
        return "a private /dev/shm cannot be mounted";
    return NULL;
}

const char *confine_shared_memory(const char *options) {
    const char *obstacle = own_shared_memory(options);
    if (!obstacle && !write_text("/proc/sys/kernel/shmmax", "0"))
        return "kernel.shmmax cannot be set";
    return obstacle;
}

const char *confine_to_one_core(void) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    return sched_setaffinity(0, sizeof cores, &cores) == 0 ? NULL : "the affinity cannot be set";
}

bool is_emulated(void) {
    const char *emulator = getenv("EMULATOR");
    return emulator && *emulator;
}

const char *need_kernel_copies(void) {
    return is_emulated() ? "an emulator does not treat a bad buffer as the kernel does" : NULL;
}

int count_entries(const char *path, bool (*test)(int number)) {
    int count = 0;
    DIR *folder = opendir(path);
    if (!folder)
        ck_abort_msg("cannot list %s", path);
    for (struct dirent *entry; (entry = readdir(folder));)
        count += *entry->d_name != '.' && (!test || test((int)strtol(entry->d_name, NULL, 10)));
    closedir(folder);
    return count;
}

int count_mappings(const char *text) {
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        ck_abort_msg("cannot read the mappings");
    for (char line[PATH_MAX]; fgets(line, sizeof line, maps);)
        count += strstr(line, text) != NULL;
    fclose(maps);
    return count;
}

int count_shared_mappings(void) {
    return count_mappings(" rw-s ") + count_mappings(" r--s ");
}

/* The sanitizers have allocators of their own, which the C library does not see. */
size_t sanitizer_bytes(void) __asm__("__sanitizer_get_current_allocated_bytes")
    __attribute__((weak));

bool has_sanitizer(void) {
    return sanitizer_bytes != NULL;
}

#ifndef __GLIBC__
static size_t library_bytes(void) {
    test_skip("the count of allocated bytes", "only glibc keeps one");
    return 0;
}
#else
#if !__GLIBC_PREREQ(2, 33)
#define mallinfo2 mallinfo
#endif
static size_t library_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}
#endif

size_t allocated_bytes(void) {
    return has_sanitizer() ? sanitizer_bytes() : library_bytes();
}

int wait_for(pid_t child) {
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return status;
}
