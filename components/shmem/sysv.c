/* Segments as System V shared memory.
 *
 * Linux lets a segment be attached after IPC_RMID, for as long as anyone has it mapped. So a
 * segment that is not persistent is removed as soon as its creator has attached it, and the kernel
 * frees it when its last process exits. Only a kill between shmget() and IPC_RMID leaves an orphan.
 * A reclaimer may mistake a segment that is being created for an orphan, which is harmless: its
 * creator starts again.
 *
 * SysV segments have no names, so libopal's are recognised by their mode, by a size that is
 * SIZE_MARK past a multiple of SIZE_STEP, and by a tag in their key. Other programs' segments are
 * never attached or removed. */
#include "components/shmem/common.h"

#include "opal/util/hash.h"
#include "opal/util/linux.h"
#include "opal/util/os.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

enum {
    MODE = 0600,
    SIZE_STEP = 4096,
    SIZE_MARK = 1453, /* bytes past a whole step; they are never touched, and so cost no memory */
    TRANSIENT_TAG = 0x0ba10000,
    TRANSIENT_BITS = 0xffff, /* random */
    PERSISTENT_TAG = 0x40000000,
    PERSISTENT_BITS = 0x3fffffff /* a hash of the user and the name */
};

/* What a mapping's `scratch` holds. */
enum { ID };

static key_t key_of_name(const char *name) {
    char text[sizeof "4294967295-" + OPAL_SEGMENT_NAME_MAX];
    int length = snprintf(text, sizeof text, "%u-%s", geteuid(), name);
    return PERSISTENT_TAG | (key_t)(opal__hash32(text, (size_t)length) & PERSISTENT_BITS);
}

static bool has_transient_key(const struct shmid_ds *segment) {
    return (segment->shm_perm.__key & ~TRANSIENT_BITS) == TRANSIENT_TAG;
}

static bool has_persistent_key(const struct shmid_ds *segment) {
    return (segment->shm_perm.__key & ~PERSISTENT_BITS) == PERSISTENT_TAG;
}

static bool is_ours(const struct shmid_ds *segment) {
    /* IPC_RMID clears a segment's key and sets SHM_DEST. */
    return segment->shm_segsz % SIZE_STEP == SIZE_MARK && (segment->shm_perm.mode & 0777) == MODE &&
           (segment->shm_perm.mode & SHM_DEST || has_transient_key(segment) ||
            has_persistent_key(segment));
}

static bool is_orphan(const struct shmid_ds *segment) {
    return has_transient_key(segment) && segment->shm_nattch == 0;
}

/* After a call on an id has failed: whether the segment has been destroyed. */
static bool is_gone(void) {
    return errno == EINVAL || errno == EIDRM;
}

static void *map_id(int id, bool read_only) {
    void *address = shmat(id, NULL, read_only ? SHM_RDONLY : 0);
    return (intptr_t)address == -1 ? NULL : address;
}

/* On Linux munmap() is equivalent to shmdt(). ThreadSanitizer intercepts only munmap(); after
 * shmdt() it reports false races between segments that reuse an address. */
static void unmap(void *address, size_t length) {
    munmap(address, length + SIZE_MARK);
}

static void set_id(opal_mapping *mapping, int id) {
    mapping->scratch[ID] = (uint64_t)id;
    snprintf(mapping->place, sizeof mapping->place, "%d", id);
}

/* ---- Creating ---- */

/* Explains a failure of shmget(). */
static opal_status fail_create(const opal_mapping *mapping) {
    int error = errno;
    struct shminfo limits = {0};
    shmctl(0, IPC_INFO, (struct shmid_ds *)&limits);
    switch (error) {
    case EEXIST:
        if (!mapping->name)
            return OPAL_AGAIN;
        return OPAL_FAIL(OPAL_ERR_EXISTS,
                         "a segment has the key %#x, which stands for \"%s\"; use another name",
                         (unsigned)key_of_name(mapping->name), mapping->name);
    case EINVAL:
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "a SysV segment may have %lu bytes, its label included; raise "
                         "kernel.shmmax with sysctl",
                         limits.shmmax);
    case ENOSPC:
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "the SysV table is at its limit of %lu segments or %lu pages; free some "
                         "with `opal_info --segments --clean`, or raise kernel.shmmni or "
                         "kernel.shmall with sysctl",
                         limits.shmmni, limits.shmall);
    case ENOMEM:
        return OPAL_FAIL(
            OPAL_ERR_NO_SPACE,
            "the kernel will not promise that much memory; free some, or ask for less");
    default:
        errno = error;
        return OPAL_FAIL_ERRNO("cannot create a SysV segment");
    }
}

/* Makes a segment and maps it. OPAL_AGAIN if its key was taken, or a reclaimer got there first. */
static opal_status make_segment(opal_mapping *mapping) {
    uint16_t random;
    opal_status status = opal__os_random(&random, sizeof random);
    if (status)
        return status;
    key_t key = mapping->name ? key_of_name(mapping->name) : TRANSIENT_TAG | random;
    mapping->length += -mapping->length % SIZE_STEP;
    int id = shmget(key, mapping->length + SIZE_MARK, IPC_CREAT | IPC_EXCL | MODE);
    if (id < 0)
        return fail_create(mapping);

    mapping->address = map_id(id, false);
    if (!mapping->address && is_gone())
        return OPAL_AGAIN;
    if (!mapping->address)
        status = OPAL_FAIL_ERRNO("cannot map %zu bytes", mapping->length);
    if (status || !mapping->name)
        shmctl(id, IPC_RMID, NULL);
    set_id(mapping, id);
    return status;
}

static opal_status sysv_unlink(opal_mapping *mapping) {
    if (shmctl((int)mapping->scratch[ID], IPC_RMID, NULL) != 0)
        return OPAL_FAIL_ERRNO("cannot remove the SysV segment %s", mapping->place);
    return OPAL_OK;
}

static void sysv_detach(opal_mapping *mapping) {
    unmap(mapping->address, mapping->length);
}

/* Whether the kernel removes every segment with its last process. */
static bool removal_is_forced(void) {
    char setting = '0';
    int fd = open("/proc/sys/kernel/shm_rmid_forced", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        opal__os_read_at(fd, &setting, 1, 0);
        close(fd);
    }
    return setting != '0';
}

static opal_status sysv_create(opal_mapping *mapping) {
    if (mapping->name && removal_is_forced())
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED,
                         "under kernel.shm_rmid_forced=1 a SysV segment cannot be persistent; use "
                         "another component, or set that to 0 with sysctl");
    if (opal__shmem_check_memory(mapping->length))
        return OPAL_ERR_NO_SPACE;
    opal_status status = OPAL_AGAIN;
    for (int i = 0; status == OPAL_AGAIN && i < OPAL_SHMEM_TRIES; i++)
        status = make_segment(mapping);
    if (status == OPAL_AGAIN)
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "another process keeps removing new SysV segments");
    if (status)
        return status;

    /* shmget() has counted the pages against every limit; this allocates them. Linux before 5.14
     * lacks the call, and allocates them when they are touched. */
    if (madvise(mapping->address, mapping->length, OPAL__MADV_POPULATE_WRITE) == 0 ||
        errno == EINVAL)
        return OPAL_OK;
    sysv_unlink(mapping);
    sysv_detach(mapping);
    return OPAL_FAIL(OPAL_ERR_NO_SPACE, "memory has run out; free some, or ask for less");
}

/* ---- Attaching ---- */

static opal_status find_id(const opal_mapping *mapping, int *id) {
    if (mapping->name) {
        *id = shmget(key_of_name(mapping->name), 0, 0);
        return *id >= 0 ? OPAL_OK : OPAL_FAIL_ERRNO("cannot find \"%s\"", mapping->name);
    }
    char *end;
    long number = strtol(mapping->place, &end, 10);
    if (end == mapping->place || *end || number < 0 || number > INT_MAX)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "that is not a SysV id");
    *id = (int)number;
    return OPAL_OK;
}

static opal_status sysv_attach(opal_mapping *mapping) {
    int id;
    opal_status status = find_id(mapping, &id);
    if (status)
        return status;

    struct shmid_ds segment;
    if (shmctl(id, IPC_STAT, &segment) == 0) {
        if (!is_ours(&segment) || is_orphan(&segment))
            return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "another segment has its id");
        /* Anyone can work out a name's key, and take it first. */
        if (mapping->name && segment.shm_perm.cuid != geteuid())
            return OPAL_FAIL(OPAL_ERR_PERMISSION,
                             "another user's SysV segment %d has the key for \"%s\"; remove it, or "
                             "use another name",
                             id, mapping->name);
        mapping->length = segment.shm_segsz - SIZE_MARK;
        mapping->address = map_id(id, mapping->read_only);
    }
    if (!mapping->address && is_gone())
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "no segment has its id");
    if (!mapping->address)
        return OPAL_FAIL_ERRNO("cannot map the SysV segment %d", id);
    set_id(mapping, id);
    return OPAL_OK;
}

/* ---- Listing and reclaiming ---- */

/* A cursor in the kernel's table of segments. */
typedef struct walk {
    int index, last;
    int id;
    struct shmid_ds segment;
} walk;

static opal_status begin_walk(walk *at) {
    struct shm_info use;
    *at = (walk){.last = shmctl(0, SHM_INFO, (struct shmid_ds *)&use)};
    return at->last >= 0 ? OPAL_OK : OPAL_FAIL_ERRNO("cannot read the table of SysV segments");
}

/* Steps to the next segment of ours. Linux before 4.17 shows only those that this user may read. */
static bool step(walk *at) {
    while (at->index <= at->last) {
        int index = at->index++;
        at->id = shmctl(index, SHM_STAT, &at->segment);
        if (at->id < 0 && errno == EACCES)
            at->id = shmctl(index, SHM_STAT_ANY, &at->segment);
        if (at->id >= 0 && is_ours(&at->segment))
            return true;
    }
    return false;
}

static opal_status sysv_list(opal_component *self, opal_shmem_found_fn *found, void *arg) {
    (void)self;
    walk at;
    opal_status status = begin_walk(&at);
    while (!status && step(&at)) {
        char place[sizeof "-2147483648"];
        snprintf(place, sizeof place, "%d", at.id);
        opal_shmem_entry entry = {.place = place,
                                  .name = "",
                                  .length = at.segment.shm_segsz - SIZE_MARK,
                                  .user = at.segment.shm_perm.uid,
                                  .kind = has_persistent_key(&at.segment) ? OPAL_SEGMENT_PERSISTENT
                                                                          : OPAL_SEGMENT_TRANSIENT,
                                  .orphan = is_orphan(&at.segment)};
        /* An orphan was never labelled, and attaching it would hide it from a reclaimer. */
        void *address = entry.orphan ? NULL : map_id(at.id, true);
        if (address) {
            memcpy(entry.label, address, sizeof entry.label);
            unmap(address, entry.length);
        } else if (!entry.orphan) {
            if (is_gone())
                continue;
            opal_last_error_set_errno("it cannot be read");
            entry.problem = opal_last_error();
        }
        found(arg, &entry);
    }
    return status;
}

static opal_status sysv_reclaim(opal_component *self, size_t *removed) {
    (void)self;
    walk at;
    opal_status status = begin_walk(&at);
    while (!status && step(&at))
        if (is_orphan(&at.segment) && at.segment.shm_perm.cuid == geteuid())
            *removed += shmctl(at.id, IPC_RMID, NULL) == 0;
    return status;
}

/* ---- The component ---- */

static const opal_shmem_ops ops = {.page_size = opal__shmem_page_size,
                                   .create = sysv_create,
                                   .attach = sysv_attach,
                                   .detach = sysv_detach,
                                   .unlink = sysv_unlink,
                                   .list = sysv_list,
                                   .reclaim = sysv_reclaim};

static opal_status query(opal_component *self, const char *hint, int *priority) {
    (void)hint;
    return opal__shmem_try(self, &ops, OPAL_SEGMENT_UNNAMED, OPAL_DECLINED, priority);
}

static opal_status init(opal_component *self) {
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(shmem, sysv, OPAL_SHMEM_ABI, OPAL_LIBRARY_VERSION, 30, OPAL_THREAD_SAFE,
               "System V shared memory", OPAL_NO_PARAMS, .query = query, .init = init);
