#include "opal/util/os.h"

#include "opal/util/cgroup.h"
#include "opal/util/hash.h"
#include "opal/util/linux.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <iconv.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* glibc's strerror_r() and musl's differ in what they return, but both libraries have %m. */
const char *opal__os_error_text(int error, char *buffer, size_t size) {
    int before = errno;
    errno = error;
    __extension__ snprintf(buffer, size, "%m");
    errno = before;
    return buffer;
}

opal_status opal__os_random(void *bytes, size_t size) {
    return getentropy(bytes, size) == 0 ? OPAL_OK : OPAL_FAIL_ERRNO("cannot get random bytes");
}

long opal__os_process_id(void) {
    return getpid();
}

bool opal__os_machine_id(uint64_t *id) {
    struct {
        char boot[36], name[256];
    } machine = {0};
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        return false;
    if (fd >= 0) {
        opal__os_read_at(fd, machine.boot, sizeof machine.boot, 0);
        close(fd);
    }
    gethostname(machine.name, sizeof machine.name - 1);
    *id = opal__hash64(&machine, sizeof machine.boot + strlen(machine.name));
    return true;
}

long opal__os_preemptions(void) {
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nivcsw : -1;
}

int opal__os_cpus(void) {
    cpu_set_t allowed[8]; /* the kernel's largest configuration has 8,192 */
    return sched_getaffinity(0, sizeof allowed, allowed) == 0 ? CPU_COUNT_S(sizeof allowed, allowed)
                                                              : 1;
}

double opal__os_cpu_quota(void) {
    return opal__cgroup_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
}

bool opal__os_privileged(void) {
    return getauxval(AT_SECURE) != 0;
}

/* One call moves at most 2 GiB. */
int opal__os_copy_across(long process, uint64_t there, void *here, size_t size, bool to_there) {
    for (size_t done = 0; done < size;) {
        struct iovec local = {(char *)here + done, size - done};
        // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
        struct iovec remote = {(void *)(uintptr_t)(there + done), size - done};
        ssize_t moved = (to_there ? process_vm_writev : process_vm_readv)((pid_t)process, &local, 1,
                                                                          &remote, 1, 0);
        if (moved <= 0)
            return moved ? errno : EFAULT;
        done += (size_t)moved;
    }
    return 0;
}

/* Prefers a pidfd, because kill() reports that a zombie still exists. */
bool opal__os_has_ended(long process) {
    int fd = (int)syscall(OPAL__SYS_PIDFD_OPEN, (pid_t)process, 0);
    if (fd < 0)
        return kill((pid_t)process, 0) != 0 && errno == ESRCH;
    bool ended = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
    close(fd);
    return ended;
}

/* The other process may have reused `fd`. Opening a device or a pipe has side effects, and closing
 * a file drops this process's locks on it. So first open it with O_PATH to see what it is. */
int opal__os_open_across(long process, int fd, bool writable) {
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%ld/fd/%d", process, fd);
    int place = open(path, O_PATH | O_CLOEXEC), opened = -1;
    if (place < 0)
        return -1;
    snprintf(path, sizeof path, "/proc/self/fd/%d", place);
    if (fstat(place, &file) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 0)
        opened = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    close(place);
    return opened;
}

char **opal__os_environment(void) {
    static char *none[] = {NULL};
    return environ ? environ : none; /* clearenv() leaves NULL */
}

const char *opal__os_home(opal__arena *arena) {
    const char *home = secure_getenv("HOME");
    return home && *home ? opal__arena_copy(arena, home) : NULL;
}

bool opal__os_is_slash(char c) {
    return c == '/';
}

const char *opal__os_folder_of(opal__arena *arena, const void *address) {
    /* The dynamic linker's name for the file may be relative to an earlier working directory of the
     * host. */
    Dl_info info;
    if (!dladdr(address, &info) || !info.dli_fname)
        return NULL;
    char *file = realpath(info.dli_fname, NULL);
    if (!file) {
        arena->exhausted |= errno == ENOMEM;
        return NULL;
    }
    const char *folder = opal__arena_slice(arena, file, (size_t)(strrchr(file, '/') - file));
    free(file);
    return folder;
}

static bool is_null_device(const struct stat *file) {
    struct stat null;
    return S_ISCHR(file->st_mode) && stat("/dev/null", &null) == 0 && file->st_rdev == null.st_rdev;
}

static opal_status explain_absence(const char *path) {
    char target[1024];
    int error = errno;
    ssize_t length = error == ENOENT ? readlink(path, target, sizeof target) : -1;
    errno = error;
    if (length < 0)
        return OPAL_FAIL_ERRNO("it cannot be opened");
    return OPAL_FAIL(OPAL_ERR_DAMAGED, "it is a link to %.*s, which does not exist", (int)length,
                     target);
}

opal_status opal__os_open_file(const char *path, int *fd, uint64_t *size) {
    /* Check the type first, because opening a device can have side effects. */
    struct stat file;
    if (stat(path, &file) != 0)
        return explain_absence(path);
    if (!S_ISREG(file.st_mode) && !is_null_device(&file))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "it is %s, not a regular file",
                         S_ISDIR(file.st_mode) ? "a directory" : "a device, pipe or socket");
    *size = (uint64_t)file.st_size;
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return *fd >= 0 ? OPAL_OK : OPAL_FAIL_ERRNO("it cannot be opened");
}

uint64_t opal__os_file_stamp(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0)
        return 0;
    const uint64_t facts[] = {file.st_dev, file.st_ino, (uint64_t)file.st_size,
                              (uint64_t)file.st_mtim.tv_sec, (uint64_t)file.st_mtim.tv_nsec};
    uint64_t stamp = 1;
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++)
        stamp = opal__hash_mix(stamp, facts[i]);
    return stamp;
}

bool opal__os_read_at(int fd, void *buffer, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)buffer + done, size - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return false;
    }
    return true;
}

opal_status opal__os_from_utf16(opal__arena *arena, const char **text, size_t *length) {
    size_t left = *length, room = 2 * left;
    char *from = (char *)*text, *start = opal__arena_alloc(arena, room), *to = start;
    if (!start)
        return OPAL_FAIL_MEMORY();
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return OPAL_FAIL_ERRNO("it is in UTF-16, which cannot be converted; save it as UTF-8");
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    *text = start;
    *length = (size_t)(to - start);
    return left ? OPAL_FAIL(OPAL_ERR_DAMAGED, "its UTF-16 is damaged; save it as UTF-8") : OPAL_OK;
}

void opal__os_last_flush(FILE *stream) {
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, NULL);

    int left = 2000; /* milliseconds */
    for (; ftrylockfile(stream) != 0; left--) {
        if (left == 0)
            return;
        poll(NULL, 0, 1);
    }
    if (__fpending(stream) > 0 &&
        poll(&(struct pollfd){.fd = fileno(stream), .events = POLLOUT}, 1, left) != 0)
        fflush(stream);
    funlockfile(stream);
}

void opal__os_after_fork(void (*run)(void)) {
    pthread_atfork(NULL, NULL, run);
}
