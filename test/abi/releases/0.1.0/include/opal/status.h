/* Statuses, and the sentence that explains the last failure. Any thread may call all of this. */
#ifndef OPAL_STATUS_H
#define OPAL_STATUS_H

#include <opal/api.h>

#include <errno.h>

OPAL_BEGIN_DECLS

/* New statuses go at the end: the numbers are part of the ABI. */
#define OPAL_STATUS_LIST(X)                                         \
    X(OPAL_OK, "success")                                           \
    X(OPAL_PENDING, "not finished yet")                             \
    X(OPAL_AGAIN, "no room now; try again")                         \
    X(OPAL_DECLINED, "not usable here")                             \
    X(OPAL_ERR_ARGUMENT, "bad argument")                            \
    X(OPAL_ERR_SETTING, "bad setting")                              \
    X(OPAL_ERR_STATE, "not allowed at this point")                  \
    X(OPAL_ERR_NO_MEMORY, "out of memory")                          \
    X(OPAL_ERR_NO_SPACE, "out of space")                            \
    X(OPAL_ERR_NOT_FOUND, "not found")                              \
    X(OPAL_ERR_EXISTS, "exists already")                            \
    X(OPAL_ERR_PERMISSION, "not permitted")                         \
    X(OPAL_ERR_SYSTEM, "a system call or a library failed")         \
    X(OPAL_ERR_DAMAGED, "damaged data")                             \
    X(OPAL_ERR_VERSION, "versions do not fit")                      \
    X(OPAL_ERR_UNSUPPORTED, "not supported")                        \
    X(OPAL_ERR_TIMEOUT, "timed out")                                \
    X(OPAL_ERR_TRUNCATED, "the message is longer than the buffer")  \
    X(OPAL_ERR_CANCELLED, "cancelled")                              \
    X(OPAL_ERR_UNREACHABLE, "no transport in common with the peer") \
    X(OPAL_ERR_PEER_GONE, "the peer has gone, or cannot be reached")

#define OPAL_STATUS_NAME_(name, text) name,
/** What every call that can fail returns. Only OPAL_OK is zero. */
typedef enum opal_status { OPAL_STATUS_LIST(OPAL_STATUS_NAME_) } opal_status;

/** A few fixed words for a status. Never NULL. */
OPAL_API const char *opal_status_text(opal_status status);

/** One line with the cause of this thread's last failed call, and the way out. It stays valid
 *  until this thread's next call into libopal; after a success it means nothing. */
OPAL_API const char *opal_last_error(void);

/** Sets this thread's opal_last_error(), for components and frameworks. The arguments may include
 *  opal_last_error() itself. Control characters are escaped, and errno is kept. */
OPAL_API void opal_last_error_set(const char *format, ...) OPAL_PRINTF(1, 2);

/** Likewise, with a colon and the text of errno appended. Returns errno. */
OPAL_API int opal_last_error_set_errno(const char *format, ...) OPAL_PRINTF(1, 2);

/** The status nearest to an errno value. Never OPAL_OK. */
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

/** `return OPAL_FAIL(OPAL_DECLINED, "no driver in %s", path);` sets the sentence and yields the
 *  status. OPAL_FAIL_ERRNO takes both the status and the end of the sentence from errno. */
#define OPAL_FAIL(status, ...) (opal_last_error_set(__VA_ARGS__), (opal_status)(status))
#define OPAL_FAIL_ERRNO(...) opal_status_from_errno(opal_last_error_set_errno(__VA_ARGS__))
#define OPAL_FAIL_MEMORY() OPAL_FAIL(OPAL_ERR_NO_MEMORY, "out of memory")

OPAL_END_DECLS

#endif
