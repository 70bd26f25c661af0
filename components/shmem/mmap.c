/* Segments as files in a directory of the user's choice. */
#include "components/shmem/common_files.h"

#include "opal/util/list.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define PARAMS(P)                                                                        \
    P(path, backing_file_base_dir, "/dev/shm", 2,                                        \
      "The directory for the segments' files, which is best on a file system in memory") \
    P(bool, enable_nfs_warning, "true", 2, "Warn if that directory is on a network file system")
typedef OPAL_CONFIG(PARAMS) config;

typedef struct state {
    opal__file_store store;
    char directory[PATH_MAX];
} state;

/* The name of a network file system, by the type that statfs() gives; or NULL. */
static const char *network_name(uint32_t type) {
    static const struct {
        uint32_t type;
        const char *name;
    } known[] = {{NFS_SUPER_MAGIC, "NFS"}, {SMB_SUPER_MAGIC, "SMB"}, {0xff534d42, "CIFS"},
                 {0xfe534d42, "SMB"},      {AFS_SUPER_MAGIC, "AFS"}, {AFS_FS_MAGIC, "AFS"},
                 {V9FS_MAGIC, "9P"},       {0x00c36400, "Ceph"},     {0x0bd00bd0, "Lustre"},
                 {0x47504653, "GPFS"},     {0xaad7aaea, "PanFS"},    {0x19830326, "BeeGFS"}};
    for (size_t i = 0; i < OPAL_COUNT(known); i++)
        if (known[i].type == type)
            return known[i].name;
    return NULL;
}

static int open_named(const char *place, int flags, mode_t mode) {
    return open(place, flags, mode);
}

static bool is_dev_shm(const char *directory) {
    return strcmp(directory, "/dev/shm") == 0;
}

/* A container's /dev/shm is small, and the host needs it too. A memfd is the same kind of file, but
 * is not bound by that size. */
static int open_unnamed(const opal__file_store *store) {
    if (is_dev_shm(store->directory))
        return memfd_create("opal-mmap", MFD_CLOEXEC);
    return open(store->directory, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
}

static opal_status open_component(opal_component *self) {
    state *own = malloc(sizeof *own);
    if (!own)
        return OPAL_FAIL_MEMORY();
    own->store = (opal__file_store){
        .directory = own->directory,
        .stem = own->directory,
        .remedy = "free some with `opal_info --segments --clean`, enlarge it, or set "
                  "shmem_mmap_backing_file_base_dir to a roomier directory",
        .open = open_named,
        .unlink = unlink,
        .open_unnamed = open_unnamed};
    self->state = own;
    return OPAL_OK;
}

static opal_status query(opal_component *self, const char *hint, int *priority) {
    (void)hint;
    const config *settings = self->config;
    state *own = self->state;

    /* The path goes into descriptors, so it must not depend on anyone's working directory. */
    opal_status status = OPAL_ERR_SETTING;
    if (realpath(settings->backing_file_base_dir, own->directory))
        status = opal__shmem_try(self, &opal__shmem_file_ops,
                                 is_dev_shm(own->directory) ? OPAL_SEGMENT_TRANSIENT
                                                            : OPAL_SEGMENT_UNNAMED,
                                 OPAL_ERR_SETTING, priority);
    else
        opal_last_error_set_errno("the directory cannot be reached");
    if (status != OPAL_ERR_SETTING)
        return status;
    return OPAL_FAIL(status,
                     "shmem_mmap_backing_file_base_dir is \"%s\": %s; name a directory that exists "
                     "and can be written, or set shmem=^mmap",
                     settings->backing_file_base_dir, opal_last_error());
}

static opal_status init(opal_component *self) {
    const config *settings = self->config;
    const state *own = self->state;
    struct statfs system;
    if (settings->enable_nfs_warning && statfs(own->directory, &system) == 0) {
        const char *network = network_name((uint32_t)system.f_type);
        if (network)
            opal_log(self, OPAL_LOG_WARNING,
                     "%s is on a network file system (%s), where shared memory is slow; set "
                     "shmem_mmap_backing_file_base_dir to a local directory, or "
                     "shmem_mmap_enable_nfs_warning to false",
                     own->directory, network);
    }
    return opal_module_add(self, NULL, &opal__shmem_file_ops, sizeof opal__shmem_file_ops, NULL);
}

static void close_component(opal_component *self) {
    free(self->state);
}

OPAL_COMPONENT(shmem, mmap, OPAL_SHMEM_ABI, OPAL_LIBRARY_VERSION, 50, OPAL_THREAD_SAFE,
               "Memory-mapped files", PARAMS, .open = open_component, .query = query, .init = init,
               .close = close_component);
