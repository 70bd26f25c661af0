/** @file
 *  The interface of a shmem component, which creates, maps and removes shared memory.
 *
 *  The front end, which is libopal's side of this interface, does the rest. It writes descriptors,
 *  checks names, and keeps a label in the first page to verify that an attach found the right
 *  segment. Any thread may call any operation at any time, on different mappings. */
#ifndef OPAL_SHMEM_COMPONENT_H
#define OPAL_SHMEM_COMPONENT_H

#include <opal/component.h>
#include <opal/segment.h>

OPAL_BEGIN_DECLS

/** The version of this interface, for OPAL_COMPONENT(). */
#define OPAL_SHMEM_ABI OPAL_ABI(1, 0)

/** Sizes in bytes. */
enum {
    OPAL_SHMEM_PLACE_SIZE = 256, /**< The size of opal_mapping::place. */
    OPAL_SHMEM_LABEL_SIZE = 328  /**< The size of the front end's label. */
};

/** One process's mapping of one segment. The front end allocates it. */
typedef struct opal_mapping {
    opal_component *component; /**< The component that holds the segment. */
    opal_segment_kind kind;    /**< The segment's kind. */
    bool read_only;            /**< Whether the mapping is read-only. */
    /** A persistent segment's name, in `create` and in an `attach` by name; otherwise NULL. */
    const char *name;
    /** A NUL-terminated string by which another process finds the segment; "" if `fd` is enough. In
     *  an `attach` that is not by name it comes from a descriptor, and may contain anything. */
    char place[OPAL_SHMEM_PLACE_SIZE];
    /** An unnamed segment's file, or -1. The caller owns it, so `detach` does not close it. */
    int fd;
    void *address;       /**< The start of the mapping. */
    size_t length;       /**< The length of the mapping in bytes. */
    uint64_t scratch[4]; /**< For the component's own use; initially zero. */
} opal_mapping;

/** One segment that `list` has found. */
typedef struct opal_shmem_entry {
    const char *place;   /**< See opal_mapping::place. */
    const char *name;    /**< A persistent segment's name, if known; otherwise "". */
    const char *problem; /**< Why the label cannot be read, or NULL. */
    /** The segment's first bytes, padded with zeros if the segment is shorter. */
    alignas(8) unsigned char label[OPAL_SHMEM_LABEL_SIZE];
    size_t length;          /**< Its length in bytes. */
    unsigned long user;     /**< Its owner's user id. */
    opal_segment_kind kind; /**< Its kind. */
    bool orphan;            /**< See opal_segment_info::orphan. */
} opal_shmem_entry;

/** Receives one segment from opal_shmem_ops::list. */
typedef void opal_shmem_found_fn(void *arg, const opal_shmem_entry *entry);

/** The operations of a shmem component. `unlink`, `list` and `reclaim` may be NULL if the system
 *  removes a segment with its last mapping. */
typedef struct opal_shmem_ops {
    /** Returns the page size, which is a power of two from 4 KiB to 1 GiB. */
    size_t (*page_size)(void);

    /** Creates, reserves and maps at least `length` zero bytes that only this user can access. It
     *  sets `address`, `place` and possibly `fd`. A failure must leave nothing behind. A name that
     *  is taken fails with OPAL_ERR_EXISTS.
     *
     *  Two failures make the front end try the next component: OPAL_ERR_NO_SPACE, with the place
     *  and the remedy in the error message, and OPAL_ERR_UNSUPPORTED, for an unsupported kind. */
    opal_status (*create)(opal_mapping *mapping);

    /** Maps a whole segment, and sets `address` and `length`, which are zero for an empty segment.
     *  With a `name` it finds this user's persistent segment, and sets `place` too. A segment that
     *  is missing or an orphan fails with OPAL_ERR_NOT_FOUND. */
    opal_status (*attach)(opal_mapping *mapping);

    /** Undoes `create` or `attach`. A segment that is not persistent is removed with its last
     *  mapping. */
    void (*detach)(opal_mapping *mapping);

    /** Removes the system's name for exactly this segment. It succeeds if the name is already
     *  gone. */
    opal_status (*unlink)(opal_mapping *mapping);

    /** Calls `found` for each of the component's segments, whoever owns it. */
    opal_status (*list)(opal_component *self, opal_shmem_found_fn *found, void *arg);

    /** Removes this user's orphans, and adds their number to `*removed`. */
    opal_status (*reclaim)(opal_component *self, size_t *removed);
} opal_shmem_ops;

OPAL_END_DECLS

#endif
