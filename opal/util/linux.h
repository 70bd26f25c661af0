/* Constants that glibc 2.28 or musl 1.2.3 lacks. The numbers are the same on every architecture
 * that libopal supports. A kernel that predates one fails with EINVAL or ENOSYS. */
#ifndef OPAL_UTIL_LINUX_H
#define OPAL_UTIL_LINUX_H

#include <errno.h>

enum {
    OPAL__MADV_POPULATE_READ = 22, /* Linux 5.14 */
    OPAL__MADV_POPULATE_WRITE = 23,
    OPAL__SYS_PIDFD_OPEN = 434, /* Linux 5.3 */
    OPAL__SYS_CLOSE_RANGE = 436 /* Linux 5.9 */
};

/* Evaluates to the result of a system call, retrying it after EINTR. */
#define OPAL_RETRY(call)                         \
    __extension__({                              \
        long result_;                            \
        do                                       \
            result_ = (call);                    \
        while (result_ == -1 && errno == EINTR); \
        result_;                                 \
    })

#endif
