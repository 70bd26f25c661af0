/** @file
 *  Segments of shared memory.
 *
 *  Any thread may call these functions, but no thread may use a handle while another detaches it.
 *  The caller frees every handle with opal_segment_detach(); until then it keeps the context
 *  alive. */
#ifndef OPAL_SEGMENT_H
#define OPAL_SEGMENT_H

#include <opal/context.h>

#include <stdbool.h>

OPAL_BEGIN_DECLS

/** One process's mapping of a segment. */
typedef struct opal_segment opal_segment;

/** Identifies a segment and its component. Copy it to a process that is to attach the segment. */
typedef struct opal_segment_descriptor {
    unsigned char bytes[320]; /**< Opaque and versioned. */
} opal_segment_descriptor;

/** How a segment is named, and how long it lasts. */
typedef enum opal_segment_kind {
    OPAL_SEGMENT_TRANSIENT = 0,  /**< Lasts while some process has it attached. */
    OPAL_SEGMENT_PERSISTENT = 1, /**< Has a name from its creator, and lasts until unlinked. */
    OPAL_SEGMENT_UNNAMED = 2     /**< Made by opal_segment_create_unnamed(). */
} opal_segment_kind;

/** Flags for attaching or opening a segment. */
enum {
    OPAL_SEGMENT_READ_ONLY = 1 << 0 /**< Maps the segment read-only. */
};

/** The limits of names and descriptors. */
enum {
    /** The longest name. A name consists of one or more letters, digits, `.`, `_` and `-`. */
    OPAL_SEGMENT_NAME_MAX = 64,
    OPAL_SEGMENT_TEXT_SIZE = 656 /**< Room for any descriptor's text, with its NUL. */
};

/** Creates and maps a zero-filled, page-aligned segment, and reserves all its space. If the best
 *  component has no room, the next is tried. If none has room, the call fails with
 *  OPAL_ERR_NO_SPACE. The handle may keep one file descriptor open.
 *
 *  With a `name` the segment is persistent, and with NULL it is transient. Each user has separate
 *  names. A name that is taken fails with OPAL_ERR_EXISTS. */
OPAL_API opal_status opal_segment_create(opal_context *context, const char *name, size_t size,
                                         opal_segment **segment);

/** Maps the segment that a descriptor identifies, loading its component if necessary. `flags` is 0
 *  or OPAL_SEGMENT_READ_ONLY. Fails with OPAL_ERR_NOT_FOUND if the segment has been removed or is
 *  on another machine, OPAL_ERR_DAMAGED if the bytes are not a descriptor, and OPAL_ERR_VERSION if
 *  they come from a later release. */
OPAL_API opal_status opal_segment_attach(opal_context *context,
                                         const opal_segment_descriptor *descriptor, unsigned flags,
                                         opal_segment **segment);

/** Maps this user's persistent segment called `name`, whichever component holds it. Returns
 *  OPAL_AGAIN if the creator has not finished making the segment. */
OPAL_API opal_status opal_segment_open(opal_context *context, const char *name, unsigned flags,
                                       opal_segment **segment);

/** Creates a segment that has no name in the system, and so cannot be left behind. Another process
 *  attaches it with its descriptor and with `*fd`, which is sent over a Unix socket. The caller
 *  owns `*fd`, and the segment itself keeps no file descriptor open. If the component needs no file
 *  descriptor, `*fd` is -1, and the segment can be attached for as long as some process has it
 *  mapped. */
OPAL_API opal_status opal_segment_create_unnamed(opal_context *context, size_t size,
                                                 opal_segment **segment, int *fd);

/** Maps a segment from opal_segment_create_unnamed(). The caller still owns `fd`, and may close
 *  it. */
OPAL_API opal_status opal_segment_attach_unnamed(opal_context *context,
                                                 const opal_segment_descriptor *descriptor, int fd,
                                                 unsigned flags, opal_segment **segment);

/** Removes a segment's name, so that no more processes can attach it. Existing mappings stay valid.
 *  The call does nothing to a segment that is unnamed or already unlinked. A read-only handle fails
 *  with OPAL_ERR_PERMISSION. */
OPAL_API opal_status opal_segment_unlink(opal_segment *segment);

/** Unlinks this user's persistent segment called `name`, even if it is damaged or incomplete. */
OPAL_API opal_status opal_segment_remove(opal_context *context, const char *name);

/** Unmaps a segment and frees the handle. The last process to detach a segment that is not
 *  persistent removes it. Accepts NULL. */
OPAL_API void opal_segment_detach(opal_segment *segment);

/** Returns the address of a segment in this process. */
OPAL_API void *opal_segment_address(const opal_segment *segment);

/** Returns the size that a segment was created with, in bytes. */
OPAL_API size_t opal_segment_size(const opal_segment *segment);

/** Returns the flags that a segment was attached with, or 0 for its creator's handle. */
OPAL_API unsigned opal_segment_flags(const opal_segment *segment);

/** Returns a segment's descriptor, which lives as long as the handle. */
OPAL_API const opal_segment_descriptor *opal_segment_describe(const opal_segment *segment);

/** Returns the name of a segment's component. The string lives as long as the handle. */
OPAL_API const char *opal_segment_component(const opal_segment *segment);

/** Formats a descriptor as one word that needs no quoting in a shell or a file. */
OPAL_API opal_status opal_segment_descriptor_format(const opal_segment_descriptor *descriptor,
                                                    char text[OPAL_SEGMENT_TEXT_SIZE]);

/** Parses the text from opal_segment_descriptor_format(), ignoring surrounding white space and
 *  letter case. Other text fails with OPAL_ERR_DAMAGED. */
OPAL_API opal_status opal_segment_descriptor_parse(const char *text,
                                                   opal_segment_descriptor *descriptor);

/** A segment that opal_segment_list() found. Later releases may add members at the end. */
typedef struct opal_segment_info {
    const char *component; /**< The name of its component. */
    const char *place;     /**< Its name in the system: a path, an object name or a SysV id. */
    const char *name;      /**< A persistent segment's name, if known; otherwise "". */
    const char *problem;   /**< Why it cannot be read, or NULL. */
    const opal_segment_descriptor *descriptor; /**< Its descriptor; NULL if `problem` is set. */
    size_t size;                               /**< Its size in bytes. */
    unsigned long user;                        /**< Its owner's user id. */
    long creator; /**< Its creator's process id, as the creator saw it; 0 if `problem` is set. */
    opal_segment_kind kind; /**< Its kind. */
    bool orphan;            /**< It is not persistent, and provably no process has it attached. */
} opal_segment_info;

/** Receives one segment. `info` is valid until the callback returns. The callback may call
 *  libopal. */
typedef void opal_segment_visit_fn(void *arg, const opal_segment_info *info);

/** Calls `visit` for every user's segments, as far as the system shows them. The call changes no
 *  segment. It loads all shmem components that are not excluded. */
OPAL_API opal_status opal_segment_list(opal_context *context, opal_segment_visit_fn *visit,
                                       void *arg);

/** Removes this user's orphans, and stores their number unless `removed` is NULL. An orphan is a
 *  segment that is not persistent and whose processes all ended without detaching. The call is safe
 *  at any time, even while jobs are running. It loads all shmem components that are not
 *  excluded. */
OPAL_API opal_status opal_segment_reclaim(opal_context *context, size_t *removed);

OPAL_END_DECLS

#endif
