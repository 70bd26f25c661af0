/* What glibc 2.28 or musl 1.2.3 does not declare. The numbers are the same on every architecture
 * that libopal supports, and a kernel that is older than one answers EINVAL or ENOSYS. */
#ifndef OPAL_UTIL_LINUX_H
#define OPAL_UTIL_LINUX_H

#include <errno.h>

enum {
    OPAL__MADV_POPULATE_READ = 22, /* Linux 5.14 */
    OPAL__MADV_POPULATE_WRITE = 23,
    OPAL__SYS_PIDFD_OPEN = 434, /* Linux 5.3 */
    OPAL__SYS_CLOSE_RANGE = 436 /* Linux 5.9 */
};

/* The result of a system call, which is made again for as long as a signal interrupts it. */
#define OPAL_RETRY(call)                         \
    __extension__({                              \
        long result_;                            \
        do                                       \
            result_ = (call);                    \
        while (result_ == -1 && errno == EINTR); \
        result_;                                 \
    })

#endif
