/* What a shmem component provides.
 *
 * A component makes, maps and removes memory. The front end does the rest: it keeps a label in the
 * first page, by which it knows that an attach found the right segment, and it writes descriptors
 * and checks names. Any thread may call any operation at any time, on different mappings. */
#ifndef OPAL_SHMEM_COMPONENT_H
#define OPAL_SHMEM_COMPONENT_H

#include <opal/component.h>
#include <opal/segment.h>

OPAL_BEGIN_DECLS

#define OPAL_SHMEM_ABI OPAL_ABI(1, 0)

enum { OPAL_SHMEM_PLACE_SIZE = 256, OPAL_SHMEM_LABEL_SIZE = 328 };

/** One process's mapping of one segment. The front end allocates it. */
typedef struct opal_mapping {
    opal_component *component;
    opal_segment_kind kind;
    bool read_only;
    /** A persistent segment's name, in `create` and in an `attach` by name; else NULL. */
    const char *name;
    /** Terminated text by which another process finds the segment; "" if `fd` is all it needs. In
     *  an `attach` that is not by name it comes from a descriptor, and may be any text. */
    char place[OPAL_SHMEM_PLACE_SIZE];
    /** An unnamed segment's file, or -1. It is the caller's: `detach` does not close it. */
    int fd;
    void *address;
    size_t length;
    uint64_t scratch[4]; /**< the component's; zero at first */
} opal_mapping;

/** One segment that `list` has found. */
typedef struct opal_shmem_entry {
    const char *place;
    const char *name;    /**< a persistent segment's, if known; else "" */
    const char *problem; /**< why the label cannot be read, or NULL */
    /** The first bytes; zero where the segment is shorter. */
    alignas(8) unsigned char label[OPAL_SHMEM_LABEL_SIZE];
    size_t length;
    unsigned long user;
    opal_segment_kind kind;
    bool orphan;
} opal_shmem_entry;

typedef void opal_shmem_found_fn(void *arg, const opal_shmem_entry *entry);

typedef struct opal_shmem_ops {
    /** The size of a page: a power of two, from 4 KiB to 1 GiB. */
    size_t (*page_size)(void);

    /** Makes at least `length` bytes of zeros that only this user can reach, reserves them and maps
     *  them. Sets `address`, `place` and perhaps `fd`. A failure leaves nothing behind.
     *  OPAL_ERR_NO_SPACE, with the place and the remedy in the error, or OPAL_ERR_UNSUPPORTED, for
     *  a kind that it lacks, gives the next component a turn. A taken name is OPAL_ERR_EXISTS. */
    opal_status (*create)(opal_mapping *mapping);

    /** Maps a whole segment, and sets `address` and `length`, which are zero for an empty one. With
     *  a `name` it finds this user's persistent segment, and sets `place` too. A segment that is
     *  absent or an orphan is OPAL_ERR_NOT_FOUND. */
    opal_status (*attach)(opal_mapping *mapping);

    /** Undoes `create` or `attach`. A segment that is not persistent goes with its last mapping. */
    void (*detach)(opal_mapping *mapping);

    /* The rest may be NULL, where the system removes a segment with its last mapping. */

    /** Removes the system's name for this very segment. One that is gone already is no failure. */
    opal_status (*unlink)(opal_mapping *mapping);

    /** Calls `found` for each of the component's segments, whoever owns it. */
    opal_status (*list)(opal_component *self, opal_shmem_found_fn *found, void *arg);

    /** Removes this user's orphans, and adds their number to `*removed`. */
    opal_status (*reclaim)(opal_component *self, size_t *removed);
} opal_shmem_ops;

OPAL_END_DECLS

#endif
