/* Segments of shared memory. Any thread may make these calls. */
#ifndef OPAL_SEGMENT_H
#define OPAL_SEGMENT_H

#include <opal/context.h>

OPAL_BEGIN_DECLS

/** One process's mapping of a segment. */
typedef struct opal_segment opal_segment;

/** Plain, versioned bytes that name a segment and its component. Copy them to another process. */
typedef struct opal_segment_descriptor {
    unsigned char bytes[320];
} opal_segment_descriptor;

enum { OPAL_SEGMENT_READ_ONLY = 1 << 0 };

/** Creates a segment of zeros, aligned to a page, and reserves all its space. If the best component
 *  has no room, the next one gets a turn. With a `name` the segment is persistent; else pass NULL.
 */
OPAL_API opal_status opal_segment_create(opal_context *context, const char *name, size_t size,
                                         opal_segment **segment);

/** Maps the segment that a descriptor names, loading its component if need be. */
OPAL_API opal_status opal_segment_attach(opal_context *context,
                                         const opal_segment_descriptor *descriptor, unsigned flags,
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

/** Removes the segment's name. Those who have it mapped keep it. */
OPAL_API opal_status opal_segment_unlink(opal_segment *segment);

/** Unmaps a segment and frees the handle. Accepts NULL. */
OPAL_API void opal_segment_detach(opal_segment *segment);

/** Where this process sees the segment, and the size that it was created with. */
OPAL_API void *opal_segment_address(const opal_segment *segment);
OPAL_API size_t opal_segment_size(const opal_segment *segment);

/** The descriptor and the component's name. Both live as long as the handle. */
OPAL_API const opal_segment_descriptor *opal_segment_describe(const opal_segment *segment);
OPAL_API const char *opal_segment_component(const opal_segment *segment);

/** Removes this user's segments whose owners are provably dead. `removed` may be NULL. */
OPAL_API opal_status opal_segment_reclaim(opal_context *context, size_t *removed);

OPAL_END_DECLS

#endif
