/** @file
 *  Status codes, and the message that explains the last failure.
 *
 *  Any thread may call these functions. */
#ifndef OPAL_STATUS_H
#define OPAL_STATUS_H

#include <opal/api.h>

#include <errno.h>

OPAL_BEGIN_DECLS

/** Expands `X(name, text)` for each ::opal_status, with its opal_status_text(). New statuses go at
 *  the end, because the numbers are part of the ABI. */
#define OPAL_STATUS_LIST(X)                                          \
    X(OPAL_OK, "success")                                            \
    X(OPAL_PENDING, "not finished yet")                              \
    X(OPAL_AGAIN, "no room now; try again")                          \
    X(OPAL_DECLINED, "not usable here")                              \
    X(OPAL_ERR_ARGUMENT, "bad argument")                             \
    X(OPAL_ERR_SETTING, "bad setting")                               \
    X(OPAL_ERR_STATE, "not allowed at this point")                   \
    X(OPAL_ERR_NO_MEMORY, "out of memory")                           \
    X(OPAL_ERR_NO_SPACE, "out of space")                             \
    X(OPAL_ERR_NOT_FOUND, "not found")                               \
    X(OPAL_ERR_EXISTS, "exists already")                             \
    X(OPAL_ERR_PERMISSION, "not permitted")                          \
    X(OPAL_ERR_SYSTEM, "a system call or a library failed")          \
    X(OPAL_ERR_DAMAGED, "damaged data")                              \
    X(OPAL_ERR_VERSION, "versions do not fit")                       \
    X(OPAL_ERR_UNSUPPORTED, "not supported")                         \
    X(OPAL_ERR_TIMEOUT, "timed out")                                 \
    X(OPAL_ERR_TRUNCATED, "the message is longer than the buffer")   \
    X(OPAL_ERR_CANCELLED, "cancelled")                               \
    X(OPAL_ERR_UNREACHABLE, "no transport in common with the peer")  \
    X(OPAL_ERR_PEER_GONE, "the peer has gone, or cannot be reached") \
    X(OPAL_ERR_INTERRUPTED, "interrupted")

#define OPAL_STATUS_NAME_(name, text) name,
/** The result of a call that can fail. Only OPAL_OK is zero. */
typedef enum opal_status { OPAL_STATUS_LIST(OPAL_STATUS_NAME_) } opal_status;

/** @var OPAL_OK
 *  The call succeeded.
 *  @var OPAL_PENDING
 *  The operation has not finished yet.
 *  @var OPAL_AGAIN
 *  The call cannot be done now, for example for lack of room. Try again later.
 *  @var OPAL_DECLINED
 *  A component is not usable here, or a receiver declined an active message's body.
 *  @var OPAL_ERR_ARGUMENT
 *  An argument is invalid.
 *  @var OPAL_ERR_SETTING
 *  A setting is invalid.
 *  @var OPAL_ERR_STATE
 *  The call is not allowed at this point.
 *  @var OPAL_ERR_NO_MEMORY
 *  The process is out of memory.
 *  @var OPAL_ERR_NO_SPACE
 *  A buffer, heap or file system has too little space.
 *  @var OPAL_ERR_NOT_FOUND
 *  The requested object was not found.
 *  @var OPAL_ERR_EXISTS
 *  The object, name or id exists already.
 *  @var OPAL_ERR_PERMISSION
 *  The operation is not permitted.
 *  @var OPAL_ERR_SYSTEM
 *  A system call or another library failed.
 *  @var OPAL_ERR_DAMAGED
 *  Data is corrupt, or a component failed.
 *  @var OPAL_ERR_VERSION
 *  The versions of two parts are incompatible.
 *  @var OPAL_ERR_UNSUPPORTED
 *  The operation is not supported.
 *  @var OPAL_ERR_TIMEOUT
 *  The timeout expired.
 *  @var OPAL_ERR_TRUNCATED
 *  The message is longer than the buffer.
 *  @var OPAL_ERR_CANCELLED
 *  The request was cancelled.
 *  @var OPAL_ERR_UNREACHABLE
 *  The worker has no transport in common with the peer.
 *  @var OPAL_ERR_PEER_GONE
 *  The peer has exited, died or disconnected, or cannot be reached.
 *  @var OPAL_ERR_INTERRUPTED
 *  opal_worker_interrupt() ended the wait. */

/** Returns a short, constant description of a status. The result is never NULL. */
OPAL_API const char *opal_status_text(opal_status status);

/** Returns one line with the cause of this thread's last failed call, and the remedy. The string is
 *  valid until this thread's next call into libopal. After a successful call it has no meaning. */
OPAL_API const char *opal_last_error(void);

/** Sets this thread's opal_last_error(), for use by components and frameworks. The arguments may
 *  include opal_last_error() itself. Control characters are escaped, and errno is preserved. */
OPAL_API void opal_last_error_set(const char *format, ...) OPAL_PRINTF(1, 2);

/** Works like opal_last_error_set(), and appends a colon and the text of errno. Returns errno. */
OPAL_API int opal_last_error_set_errno(const char *format, ...) OPAL_PRINTF(1, 2);

/** Returns the status that is closest to an errno value. The result is never OPAL_OK. */
static inline opal_status opal_status_from_errno(int error) {
    switch (error) {
    case ENOMEM:
        return OPAL_ERR_NO_MEMORY;
    case ENOSPC:
    case EFBIG:
        return OPAL_ERR_NO_SPACE;
    case ENOENT:
        return OPAL_ERR_NOT_FOUND;
    case EEXIST:
        return OPAL_ERR_EXISTS;
    case EACCES:
    case EPERM:
        return OPAL_ERR_PERMISSION;
    default:
        return OPAL_ERR_SYSTEM;
    }
}

/** Sets opal_last_error() from a printf format, and evaluates to `status`. For example: `return
 *  OPAL_FAIL(OPAL_DECLINED, "no driver in %s", path);` */
#define OPAL_FAIL(status, ...) (opal_last_error_set(__VA_ARGS__), (opal_status)(status))
/** Works like OPAL_FAIL(), but takes the status and the end of the message from errno. */
#define OPAL_FAIL_ERRNO(...) opal_status_from_errno(opal_last_error_set_errno(__VA_ARGS__))
/** Sets opal_last_error() to "out of memory", and evaluates to OPAL_ERR_NO_MEMORY. */
#define OPAL_FAIL_MEMORY() OPAL_FAIL(OPAL_ERR_NO_MEMORY, "out of memory")

OPAL_END_DECLS

#endif
