/* Segments of shared memory. Any thread may make these calls, but none may use a handle while
 * another detaches it. */
#ifndef OPAL_SEGMENT_H
#define OPAL_SEGMENT_H

#include <opal/context.h>

#include <stdbool.h>

OPAL_BEGIN_DECLS

/** One process's mapping of a segment. */
typedef struct opal_segment opal_segment;

/** Plain, versioned bytes that name a segment and its component. Copy them to another process. */
typedef struct opal_segment_descriptor {
    unsigned char bytes[320];
} opal_segment_descriptor;

typedef enum opal_segment_kind {
    OPAL_SEGMENT_TRANSIENT = 0,  /**< lasts while some process has it attached */
    OPAL_SEGMENT_PERSISTENT = 1, /**< has a name of the caller's, and lasts until it is unlinked */
    OPAL_SEGMENT_UNNAMED = 2     /**< from opal_segment_create_unnamed() */
} opal_segment_kind;

enum { OPAL_SEGMENT_READ_ONLY = 1 << 0 };

enum {
    OPAL_SEGMENT_NAME_MAX = 64,  /**< a name has 1 to this many letters, digits, `.`, `_` and `-` */
    OPAL_SEGMENT_TEXT_SIZE = 656 /**< holds any descriptor's text, and the NUL */
};

/** Creates a segment of zeros, aligned to a page, and reserves all its space. If the best component
 *  has no room, the next one gets a turn; if none has, the status is OPAL_ERR_NO_SPACE. With a
 *  `name` the segment is persistent; else pass NULL. Each user has names of their own, and one that
 *  is taken is OPAL_ERR_EXISTS. The handle may keep one file descriptor open. */
OPAL_API opal_status opal_segment_create(opal_context *context, const char *name, size_t size,
                                         opal_segment **segment);

/** Maps the segment that a descriptor names, loading its component if need be. A segment that is
 *  gone, or is on another machine, is OPAL_ERR_NOT_FOUND. Bytes that are no descriptor are
 *  OPAL_ERR_DAMAGED, and a later release's OPAL_ERR_VERSION. */
OPAL_API opal_status opal_segment_attach(opal_context *context,
                                         const opal_segment_descriptor *descriptor, unsigned flags,
                                         opal_segment **segment);

/** Maps this user's persistent segment of that name, whichever component holds it. OPAL_AGAIN means
 *  that its creator has not finished making it. */
OPAL_API opal_status opal_segment_open(opal_context *context, const char *name, unsigned flags,
                                       opal_segment **segment);

/** Creates a segment that has no name in the system, and so cannot be left behind. Another process
 *  attaches it from its descriptor together with `*fd`, sent over a Unix socket. The caller owns
 *  `*fd`; it is -1 where the component needs none, and then the segment can be attached for as
 *  long as some process has it mapped. The segment itself keeps no file descriptor open. */
OPAL_API opal_status opal_segment_create_unnamed(opal_context *context, size_t size,
                                                 opal_segment **segment, int *fd);

/** Maps a segment from opal_segment_create_unnamed(). The caller keeps `fd`, and may close it. */
OPAL_API opal_status opal_segment_attach_unnamed(opal_context *context,
                                                 const opal_segment_descriptor *descriptor, int fd,
                                                 unsigned flags, opal_segment **segment);

/** Removes the segment's name, so that nobody else can attach it. Those who have it mapped keep it.
 *  It does nothing the second time, or to an unnamed segment, and refuses a read-only handle. */
OPAL_API opal_status opal_segment_unlink(opal_segment *segment);

/** Unlinks this user's persistent segment of that name, even one that is damaged or half made. */
OPAL_API opal_status opal_segment_remove(opal_context *context, const char *name);

/** Unmaps a segment and frees the handle. The last process to detach a segment that is not
 *  persistent removes it. Accepts NULL. */
OPAL_API void opal_segment_detach(opal_segment *segment);

/** Where this process sees the segment, and the size that it was created with. */
OPAL_API void *opal_segment_address(const opal_segment *segment);
OPAL_API size_t opal_segment_size(const opal_segment *segment);

/** The flags that the segment was attached with; 0 for its creator. */
OPAL_API unsigned opal_segment_flags(const opal_segment *segment);

/** The descriptor and the component's name. Both live as long as the handle. */
OPAL_API const opal_segment_descriptor *opal_segment_describe(const opal_segment *segment);
OPAL_API const char *opal_segment_component(const opal_segment *segment);

/** Writes a descriptor as one word that needs no quoting in a shell or a file. */
OPAL_API opal_status opal_segment_descriptor_format(const opal_segment_descriptor *descriptor,
                                                    char text[OPAL_SEGMENT_TEXT_SIZE]);

/** Reads that word back. Outer blanks and letter case do not matter. */
OPAL_API opal_status opal_segment_descriptor_parse(const char *text,
                                                   opal_segment_descriptor *descriptor);

/** One segment that exists. Later releases may add fields at the end. */
typedef struct opal_segment_info {
    const char *component;
    const char *place;   /**< the system's name for it: a path, an object's name or a SysV id */
    const char *name;    /**< a persistent segment's, if known; else "" */
    const char *problem; /**< why it cannot be read, or NULL */
    const opal_segment_descriptor *descriptor; /**< NULL if there is a problem */
    size_t size;
    unsigned long user; /**< its owner's id */
    long creator;       /**< a process id, as that process saw it; 0 if there is a problem */
    opal_segment_kind kind;
    bool orphan; /**< it is not persistent, and provably no process has it attached */
} opal_segment_info;

/** `info` is valid during the call, which may itself call libopal. */
typedef void opal_segment_visit_fn(void *arg, const opal_segment_info *info);

/** Visits every user's segments, as far as the system shows them, and changes none. It loads all
 *  the shmem components that are not excluded. */
OPAL_API opal_status opal_segment_list(opal_context *context, opal_segment_visit_fn *visit,
                                       void *arg);

/** Removes this user's orphans: segments that are not persistent, and whose processes all ended
 *  without detaching. It loads all the shmem components that are not excluded, and is safe at any
 *  moment, beside any job. `removed` may be NULL. */
OPAL_API opal_status opal_segment_reclaim(opal_context *context, size_t *removed);

OPAL_END_DECLS

#endif
