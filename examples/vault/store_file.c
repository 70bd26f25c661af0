/* The plugin store/file: a file for each value, all in one directory. A put that has succeeded
 * survives a crash, and one that was cut short leaves the old value. */
#define _DEFAULT_SOURCE
#include "store.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PARAMS(P)                                                                  \
    P(path, directory, "", 1, "Where the values lie; it must exist" OPAL_REQUIRED) \
    P(size, reserve, "16m", 2, "Refuse a put that would leave less free on the disk" OPAL_LIVE)
typedef OPAL_CONFIG(PARAMS) config;

/* The prefix of a file that is still being written. No value's file name starts with a dot. */
#define UNFINISHED ".vault-new-"

enum { FILE_NAME_SIZE = 3 * STORE_NAME_MAX + 1 };

/* Writes most bytes as %XX. With no slash and no leading dot, a name cannot leave the directory. */
static void escape(const char *name, char file[FILE_NAME_SIZE]) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789-_.";
    for (const char *at = name; *at; at++) {
        bool keep = strchr(plain, *at) && !(at == name && *at == '.');
        file += sprintf(file, keep ? "%c" : "%%%02X", (unsigned char)*at);
    }
}

static opal_status check_room(const opal_component *self, size_t size) {
    const config *settings = opal_config(self);
    struct statvfs disk;
    if (fstatvfs(dirfd(self->state), &disk) != 0)
        return OPAL_FAIL_ERRNO("cannot measure %s", settings->directory);
    uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (room < size || room - size < settings->reserve)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE, "the disk has no room beyond store_%s_reserve",
                         self->name);
    return OPAL_OK;
}

static bool write_all(int fd, const char *data, size_t size) {
    for (ssize_t done; size > 0; data += done, size -= (size_t)done)
        if ((done = write(fd, data, size)) < 0)
            return false;
    return true;
}

static opal_status put(const opal_module *self, const char *name, const void *data, size_t size) {
    static atomic_ulong serial;
    opal_status status = check_room(self->component, size);
    if (status != OPAL_OK)
        return status;
    char file[FILE_NAME_SIZE], unfinished[sizeof UNFINISHED + 20];
    escape(name, file);
    snprintf(unfinished, sizeof unfinished, UNFINISHED "%lu", serial++);

    int directory = dirfd(self->state);
    int fd = openat(directory, unfinished, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return OPAL_FAIL_ERRNO("cannot create a file for %s", name);
    /* The first fsync() makes the bytes durable, and the second the name. */
    if (!write_all(fd, data, size) || fsync(fd) != 0 ||
        renameat(directory, unfinished, directory, file) != 0 || fsync(directory) != 0) {
        status = OPAL_FAIL_ERRNO("cannot write %s", name);
        unlinkat(directory, unfinished, 0);
    }
    close(fd);
    return status;
}

static opal_status read_all(int fd, const char *name, void **data, size_t *size) {
    struct stat facts;
    if (fstat(fd, &facts) != 0)
        return OPAL_FAIL_ERRNO("cannot read %s", name);
    char *bytes = malloc((size_t)facts.st_size + 1);
    if (!bytes)
        return OPAL_FAIL_MEMORY();
    ssize_t done;
    for (*size = 0; (done = read(fd, bytes + *size, (size_t)facts.st_size - *size)) > 0;)
        *size += (size_t)done;
    if (done < 0) {
        opal_status status = OPAL_FAIL_ERRNO("cannot read %s", name);
        free(bytes);
        return status;
    }
    *data = bytes;
    return OPAL_OK;
}

static opal_status get(const opal_module *self, const char *name, void **data, size_t *size) {
    char file[FILE_NAME_SIZE];
    escape(name, file);
    int fd = openat(dirfd(self->state), file, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no value %s", name)
                               : OPAL_FAIL_ERRNO("cannot open %s", name);
    opal_status status = read_all(fd, name, data, size);
    close(fd);
    return status;
}

static opal_status open_store(opal_component *self) {
    const config *settings = opal_config(self);
    self->state = opendir(settings->directory);
    if (!self->state)
        return OPAL_FAIL(OPAL_ERR_SETTING, "store_%s_directory is %s: %s", self->name,
                         settings->directory, strerror(errno));
    return OPAL_OK;
}

static opal_status init(opal_component *self) {
    static const store_ops ops = {put, get};
    const config *settings = opal_config(self);
    int directory = dirfd(self->state);
    if (faccessat(directory, ".", W_OK, AT_EACCESS) != 0)
        return OPAL_FAIL_ERRNO("cannot write in %s", settings->directory);
    if (flock(directory, LOCK_EX | LOCK_NB) != 0)
        return OPAL_FAIL_ERRNO("cannot lock %s; another server may be using it",
                               settings->directory);
    /* With the lock held, an unfinished file can only be what a crash left. */
    for (const struct dirent *file; (file = readdir(self->state));)
        if (strncmp(file->d_name, UNFINISHED, strlen(UNFINISHED)) == 0 &&
            unlinkat(directory, file->d_name, 0) != 0)
            return OPAL_FAIL_ERRNO("cannot remove %s/%s", settings->directory, file->d_name);
    return opal_module_add(self, NULL, &ops, sizeof ops, self->state);
}

/* Warns at once if a larger reserve will make puts fail. */
static void changed(opal_component *self, const void *before) {
    const config *was = before, *now = opal_config(self);
    if (now->reserve > was->reserve && check_room(self, 0) != OPAL_OK)
        opal_log(self, OPAL_LOG_WARNING, "puts will fail: %s", opal_last_error());
}

static void close_store(opal_component *self) {
    closedir(self->state);
}

OPAL_COMPONENT(store, file, STORE_ABI, "1.0.0", 50, OPAL_THREAD_SAFE, "A file for each value",
               PARAMS, .open = open_store, .init = init, .changed = changed, .close = close_store);
