/* Segments as POSIX shared-memory objects. */
#include "components/shmem/common_files.h"

#include <fcntl.h>
#include <sys/mman.h>

/* An object with no name lives outside /dev/shm, and so is not bound by its size. */
static int open_unnamed(const opal__file_store *store) {
    (void)store;
    return memfd_create("opal-posix", MFD_CLOEXEC);
}

static const opal__file_store objects = {
    .directory = "/dev/shm",
    .stem = "",
    .remedy = "free some with `opal_info --segments --clean`, or enlarge it (mount -o "
              "remount,size=SIZE /dev/shm, or a container's --shm-size)",
    .open = shm_open,
    .unlink = shm_unlink,
    .open_unnamed = open_unnamed};

static opal_status query(opal_component *self, const char *hint, int *priority) {
    (void)hint;
    self->state = (void *)&objects;
    /* Only a named object proves that shm_open() works. */
    return opal__shmem_try(self, &opal__shmem_file_ops, OPAL_SEGMENT_TRANSIENT, OPAL_DECLINED,
                           priority);
}

static opal_status init(opal_component *self) {
    return opal_module_add(self, NULL, &opal__shmem_file_ops, sizeof opal__shmem_file_ops, NULL);
}

OPAL_COMPONENT(shmem, posix, OPAL_SHMEM_ABI, OPAL_LIBRARY_VERSION, 40, OPAL_THREAD_SAFE,
               "POSIX shared-memory objects", OPAL_NO_PARAMS, .query = query, .init = init);
