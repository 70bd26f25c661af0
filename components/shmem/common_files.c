/* A file's name says what it is:
 *
 *     opal-COMPONENT-tRANDOM       transient; RANDOM is 24 hex digits
 *     opal-COMPONENT-pUID-NAME     persistent
 *
 * Everyone who has a transient file attached holds a read lock on it. The locks belong to open file
 * descriptions, so they follow a fork, end with the last process whatever killed it, and mean the
 * same in every PID namespace. Only the holder of the write lock removes an orphan. */
#include "components/shmem/common_files.h"

#include "opal/util/bytes.h"
#include "opal/util/os.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { MODE = 0600, RANDOM_DIGITS = 24 };

/* Flags that keep open() from following a symbolic link or blocking, whatever the file is. */
enum { CAREFULLY = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC };

/* What a mapping's `scratch` holds. */
enum { LOCKED_FD, DEVICE, INODE };

static const opal__file_store *store_of(const opal_component *self) {
    return self->state;
}

/* ---- Names ---- */

static opal_status set_place(opal_mapping *mapping) {
    char tail[sizeof "p4294967295-" + OPAL_SEGMENT_NAME_MAX];
    if (mapping->name) {
        snprintf(tail, sizeof tail, "p%u-%s", geteuid(), mapping->name);
    } else {
        unsigned char random[RANDOM_DIGITS / 2];
        opal_status status = opal__os_random(random, sizeof random);
        if (status)
            return status;
        snprintf(tail, sizeof tail, "t%08x%08x%08x", opal__get32(random), opal__get32(random + 4),
                 opal__get32(random + 8));
    }
    const opal__file_store *store = store_of(mapping->component);
    int length = snprintf(mapping->place, sizeof mapping->place, "%s/opal-%s-%s", store->stem,
                          mapping->component->name, tail);
    if (length >= (int)sizeof mapping->place)
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "a segment's path in %s would have %d characters, and a descriptor holds "
                         "%zu; choose a directory with a shorter path",
                         store->directory, length, sizeof mapping->place - 1);
    return OPAL_OK;
}

/* Whether `file` is the name of one of this component's segments. `*name` is the persistent name,
 * or "". */
static bool parse_name(const opal_component *self, const char *file, opal_segment_kind *kind,
                       const char **name) {
    size_t length = strlen(self->name);
    if (strncmp(file, "opal-", strlen("opal-")) != 0)
        return false;
    file += strlen("opal-");
    if (strncmp(file, self->name, length) != 0 || file[length] != '-' || !file[length + 1])
        return false;

    char letter = file[length + 1];
    const char *rest = file + length + 2;
    if (letter == 't') {
        *kind = OPAL_SEGMENT_TRANSIENT;
        *name = "";
        return strspn(rest, "0123456789abcdef") == RANDOM_DIGITS && !rest[RANDOM_DIGITS];
    }
    size_t digits = strspn(rest, "0123456789");
    if (letter != 'p' || digits == 0 || rest[digits] != '-')
        return false;
    *kind = OPAL_SEGMENT_PERSISTENT;
    *name = rest + digits + 1;
    return true;
}

/* ---- Locks ---- */

static bool lock(int fd, short type) {
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type}) == 0;
}

/* After lock() has failed: whether a conflicting lock was the cause. */
static bool lock_was_taken(void) {
    return errno == EAGAIN || errno == EACCES;
}

static bool nobody_else_holds(int fd) {
    struct flock probe = {.l_type = F_WRLCK};
    return fcntl(fd, F_OFD_GETLK, &probe) == 0 && probe.l_type == F_UNLCK;
}

/* Removes a transient segment's file if nobody has it attached. Transient names are never reused,
 * so this cannot remove a newer segment. */
static bool remove_if_orphan(const opal__file_store *store, const char *place) {
    int fd = store->open(place, O_RDWR | CAREFULLY, 0);
    if (fd < 0)
        return false;
    struct stat file;
    bool removed = fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && lock(fd, F_WRLCK) &&
                   store->unlink(place) == 0;
    close(fd);
    return removed;
}

/* ---- Creating ---- */

static opal_status fail_create(const opal__file_store *store) {
    if (errno == ENOSPC || errno == EDQUOT)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE, "%s has no room for another file; %s", store->directory,
                         store->remedy);
    return OPAL_FAIL_ERRNO("cannot create a file in %s", store->directory);
}

/* Creates an empty file, and locks it if it is transient. Until it is locked it looks like an
 * orphan. Returns OPAL_AGAIN if another process reclaims it first. */
static opal_status open_new(opal_mapping *mapping, int *fd) {
    const opal__file_store *store = store_of(mapping->component);
    opal_status status = set_place(mapping);
    if (status)
        return status;
    *fd = store->open(mapping->place, O_RDWR | O_CREAT | O_EXCL | CAREFULLY, MODE);
    if (*fd < 0 && errno == EEXIST)
        return OPAL_FAIL(OPAL_ERR_EXISTS, "%s exists already; open it, or remove it first",
                         mapping->place);
    if (*fd < 0)
        return fail_create(store);

    struct stat file;
    if (mapping->kind == OPAL_SEGMENT_TRANSIENT && !lock(*fd, F_RDLCK))
        status = lock_was_taken() ? OPAL_AGAIN : OPAL_FAIL_ERRNO("cannot lock %s", mapping->place);
    else if (fstat(*fd, &file) != 0 || ((file.st_mode & MODE) != MODE && fchmod(*fd, MODE) != 0))
        status = OPAL_FAIL_ERRNO("cannot set the mode of %s", mapping->place);
    else if (file.st_nlink == 0 && mapping->kind == OPAL_SEGMENT_TRANSIENT)
        status = OPAL_AGAIN;
    if (status) {
        store->unlink(mapping->place);
        close(*fd);
    }
    return status;
}

static opal_status make_file(opal_mapping *mapping, int *fd) {
    const opal__file_store *store = store_of(mapping->component);
    bool unnamed = mapping->kind == OPAL_SEGMENT_UNNAMED;
    if (unnamed && (*fd = store->open_unnamed(store)) >= 0)
        return OPAL_OK;

    opal_status status = OPAL_AGAIN;
    for (int i = 0; status == OPAL_AGAIN && i < OPAL_SHMEM_TRIES; i++)
        status = open_new(mapping, fd);
    if (status == OPAL_AGAIN)
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "another process keeps removing new files from %s",
                         store->directory);
    /* Where a file cannot be created without a name, create it with one and unlink it at once. */
    if (!status && unnamed) {
        store->unlink(mapping->place);
        *mapping->place = '\0';
    }
    return status;
}

/* Older kernels roll back a tmpfs allocation at any signal, so a host's periodic timer could keep
 * it from ever finishing. Retry with signals blocked. */
static int allocate(int fd, off_t length) {
    int error = posix_fallocate(fd, 0, length);
    if (error != EINTR)
        return error;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    do
        error = posix_fallocate(fd, 0, length);
    while (error == EINTR);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* Allocates all of the file's blocks now. Touching a sparse file raises SIGBUS when space runs
 * out. */
static opal_status reserve(const opal__file_store *store, int fd, const opal_mapping *mapping) {
    size_t length = mapping->length;
    struct rlimit limit; /* going past it raises SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && length > limit.rlim_cur)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "this process may not make a file of over %llu bytes; raise `ulimit -f`",
                         (unsigned long long)limit.rlim_cur);

    /* An allocation that cannot succeed would fill the file system for others until it fails. */
    struct statfs system;
    if (fstatfs(fd, &system) != 0)
        return OPAL_FAIL_ERRNO("cannot examine %s", store->directory);
    unsigned long long room = (unsigned long long)system.f_bavail * (size_t)system.f_bsize;
    if (system.f_blocks && length > room)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE, "%s has %llu bytes free; %s", store->directory, room,
                         store->remedy);
    /* An unnamed segment is in /dev/shm only if memfd_create() failed. */
    if (mapping->kind == OPAL_SEGMENT_UNNAMED && strcmp(store->directory, "/dev/shm") == 0 &&
        system.f_blocks &&
        room - length < (unsigned long long)system.f_blocks * (size_t)system.f_bsize / 2)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE, "half of /dev/shm is kept for files with names; %s",
                         store->remedy);
    if (system.f_type == TMPFS_MAGIC && opal__shmem_check_memory(length))
        return OPAL_ERR_NO_SPACE;
    if ((uint32_t)system.f_type == HUGETLBFS_MAGIC) /* only whole huge pages can be unmapped */
        length += -length % (size_t)system.f_bsize;

    errno = allocate(fd, (off_t)length);
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE, "%s is full, or at this user's quota; %s",
                         store->directory, store->remedy);
    return errno ? OPAL_FAIL_ERRNO("cannot reserve space in %s", store->directory) : OPAL_OK;
}

/* Maps all of a file. */
static opal_status map_file(opal_mapping *mapping, int fd) {
    struct stat file;
    if (fstat(fd, &file) != 0)
        return OPAL_FAIL_ERRNO("cannot examine the segment's file");
    if (!S_ISREG(file.st_mode))
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "it is not a regular file");
    mapping->scratch[DEVICE] = file.st_dev;
    mapping->scratch[INODE] = file.st_ino;
    mapping->length = (size_t)file.st_size;
    if (mapping->length == 0)
        return OPAL_OK;

    int access = mapping->read_only ? PROT_READ : PROT_READ | PROT_WRITE;
    void *address = mmap(NULL, mapping->length, access, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED)
        return OPAL_FAIL_ERRNO("cannot map %zu bytes", mapping->length);
    mapping->address = address;
    return OPAL_OK;
}

/* Keeps a transient file's descriptor, which holds the lock, and closes a persistent file's. */
static void keep_or_close(opal_mapping *mapping, int fd) {
    if (mapping->kind == OPAL_SEGMENT_TRANSIENT)
        mapping->scratch[LOCKED_FD] = (uint64_t)fd;
    else
        close(fd);
}

static opal_status file_create(opal_mapping *mapping) {
    const opal__file_store *store = store_of(mapping->component);
    int fd = -1;
    opal_status status = make_file(mapping, &fd);
    if (status)
        return status;
    status = reserve(store, fd, mapping);
    if (!status)
        status = map_file(mapping, fd);
    if (status) {
        if (*mapping->place)
            store->unlink(mapping->place);
        close(fd);
    } else if (mapping->kind == OPAL_SEGMENT_UNNAMED) {
        mapping->fd = fd;
    } else {
        keep_or_close(mapping, fd);
    }
    return status;
}

/* ---- Attaching and detaching ---- */

static opal_status find_place(opal_mapping *mapping) {
    if (mapping->name) /* a segment whose path is too long cannot exist */
        return set_place(mapping) ? OPAL_ERR_NOT_FOUND : OPAL_OK;
    opal_segment_kind kind;
    const char *name;
    if (*mapping->place != '/' ||
        !parse_name(mapping->component, strrchr(mapping->place, '/') + 1, &kind, &name) ||
        kind != mapping->kind)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "that is not the name of a segment's file");
    return OPAL_OK;
}

/* Checks that an open file may be attached, and takes the read lock if it is transient. */
static opal_status admit(const opal_mapping *mapping, int fd) {
    /* Anyone can guess a persistent name, and put a file there first. */
    struct stat file;
    if (mapping->name &&
        (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode) || file.st_uid != geteuid()))
        return OPAL_FAIL(OPAL_ERR_PERMISSION,
                         "%s is not a regular file of this user's; remove it, or use another name",
                         mapping->place);
    if (mapping->kind != OPAL_SEGMENT_TRANSIENT)
        return OPAL_OK;

    bool locked = lock(fd, F_RDLCK);
    if (!locked && !lock_was_taken())
        return OPAL_FAIL_ERRNO("cannot lock its file");
    if (!locked || nobody_else_holds(fd))
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND,
                         "every process that had it attached has detached it or ended");
    return OPAL_OK;
}

static opal_status file_attach(opal_mapping *mapping) {
    if (mapping->kind == OPAL_SEGMENT_UNNAMED && mapping->fd < 0)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "it needs the file descriptor that its creator got");
    if (mapping->kind == OPAL_SEGMENT_UNNAMED)
        return map_file(mapping, mapping->fd);
    opal_status status = find_place(mapping);
    if (status)
        return status;
    const opal__file_store *store = store_of(mapping->component);
    int fd = store->open(mapping->place, (mapping->read_only ? O_RDONLY : O_RDWR) | CAREFULLY, 0);
    if (fd < 0 && errno == ELOOP)
        return OPAL_FAIL(OPAL_ERR_PERMISSION, "%s is a symbolic link, which is never followed",
                         mapping->place);
    if (fd < 0)
        return OPAL_FAIL_ERRNO("cannot open %s", mapping->place);

    status = admit(mapping, fd);
    if (!status)
        status = map_file(mapping, fd);
    if (!status) {
        keep_or_close(mapping, fd);
        return OPAL_OK;
    }
    close(fd);
    /* The last holder may have just detached, and left the file in place because of our lock. */
    if (mapping->kind == OPAL_SEGMENT_TRANSIENT)
        remove_if_orphan(store, mapping->place);
    return status;
}

static void file_detach(opal_mapping *mapping) {
    if (mapping->address)
        munmap(mapping->address, mapping->length);
    if (mapping->kind == OPAL_SEGMENT_TRANSIENT) {
        /* Close rather than unlock, because a forked parent or child may share the lock. */
        close((int)mapping->scratch[LOCKED_FD]);
        remove_if_orphan(store_of(mapping->component), mapping->place);
    }
}

static opal_status file_unlink(opal_mapping *mapping) {
    const opal__file_store *store = store_of(mapping->component);
    bool done;
    if (mapping->kind == OPAL_SEGMENT_TRANSIENT) {
        done = store->unlink(mapping->place) == 0;
    } else { /* the name may have passed to a newer segment */
        struct stat file;
        int fd = store->open(mapping->place, O_RDONLY | CAREFULLY, 0);
        done = fd >= 0 && fstat(fd, &file) == 0;
        if (fd >= 0)
            close(fd);
        if (done && file.st_dev == mapping->scratch[DEVICE] &&
            file.st_ino == mapping->scratch[INODE])
            done = store->unlink(mapping->place) == 0;
    }
    return done || errno == ENOENT ? OPAL_OK : OPAL_FAIL_ERRNO("cannot unlink %s", mapping->place);
}

/* ---- Listing and reclaiming ---- */

typedef void examine_fn(const opal__file_store *store, opal_shmem_entry *entry, void *arg);

/* Calls `examine` for each of the component's files, with what is known before opening it. */
static opal_status scan(const opal_component *self, examine_fn *examine, void *arg) {
    const opal__file_store *store = store_of(self);
    DIR *directory = opendir(store->directory);
    if (!directory)
        return OPAL_FAIL_ERRNO("cannot look for segments in %s", store->directory);

    for (const struct dirent *item; (item = readdir(directory));) {
        opal_segment_kind kind;
        const char *name;
        char place[OPAL_SHMEM_PLACE_SIZE];
        struct stat file;
        if (!parse_name(self, item->d_name, &kind, &name) ||
            snprintf(place, sizeof place, "%s/%s", store->stem, item->d_name) >=
                (int)sizeof place ||
            fstatat(dirfd(directory), item->d_name, &file, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(file.st_mode))
            continue;
        opal_shmem_entry entry = {.place = place,
                                  .name = name,
                                  .length = (size_t)file.st_size,
                                  .user = file.st_uid,
                                  .kind = kind};
        examine(store, &entry, arg);
    }
    closedir(directory);
    return OPAL_OK;
}

typedef struct finder {
    opal_shmem_found_fn *found;
    void *arg;
} finder;

static void list_one(const opal__file_store *store, opal_shmem_entry *entry, void *arg) {
    int fd = store->open(entry->place, O_RDONLY | CAREFULLY, 0);
    if (fd < 0 && errno == ENOENT)
        return;
    if (fd < 0 || pread(fd, entry->label, sizeof entry->label, 0) < 0) {
        opal_last_error_set_errno("it cannot be read");
        entry->problem = opal_last_error();
    }
    if (fd >= 0) {
        entry->orphan = entry->kind == OPAL_SEGMENT_TRANSIENT && nobody_else_holds(fd);
        close(fd);
    }
    const finder *caller = arg;
    caller->found(caller->arg, entry);
}

static opal_status file_list(opal_component *self, opal_shmem_found_fn *found, void *arg) {
    return scan(self, list_one, &(finder){found, arg});
}

static void reclaim_one(const opal__file_store *store, opal_shmem_entry *entry, void *removed) {
    if (entry->kind == OPAL_SEGMENT_TRANSIENT && entry->user == geteuid())
        *(size_t *)removed += remove_if_orphan(store, entry->place);
}

static opal_status file_reclaim(opal_component *self, size_t *removed) {
    return scan(self, reclaim_one, removed);
}

const opal_shmem_ops opal__shmem_file_ops = {.page_size = opal__shmem_page_size,
                                             .create = file_create,
                                             .attach = file_attach,
                                             .detach = file_detach,
                                             .unlink = file_unlink,
                                             .list = file_list,
                                             .reclaim = file_reclaim};
