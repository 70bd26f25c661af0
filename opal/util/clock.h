/* Monotonic time, in nanoseconds. */
#ifndef OPAL_UTIL_CLOCK_H
#define OPAL_UTIL_CLOCK_H

#include <limits.h>
#include <stdint.h>
#include <time.h>

static inline int64_t opal__now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A number that changes about every 17 ms, and costs a fraction of opal__now(). */
static inline int64_t opal__tick(void) {
#ifdef CLOCK_MONOTONIC_COARSE
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec << 6 | now.tv_nsec >> 24;
#else
    return opal__now() >> 24;
#endif
}

/* Returns the nanoseconds between two ticks less than two years apart. `since` is the low 32 bits
 * of the earlier one. */
static inline int64_t opal__ticks_between(uint32_t since, int64_t tick) {
    int64_t first = tick - (uint32_t)((uint32_t)tick - since);
#ifdef CLOCK_MONOTONIC_COARSE
    return ((tick >> 6) - (first >> 6)) * 1000000000 + ((tick & 63) - (first & 63)) * (1 << 24);
#else
    return (tick - first) << 24;
#endif
}

/* Converts a timeout that starts now to a deadline. In both, INT64_MAX means never. */
static inline int64_t opal__deadline(int64_t timeout) {
    int64_t deadline;
    return __builtin_add_overflow(opal__now(), timeout > 0 ? timeout : 0, &deadline) ? INT64_MAX
                                                                                     : deadline;
}

/* Converts a deadline to a timeout, which is negative once the deadline has passed. */
static inline int64_t opal__time_left(int64_t deadline) {
    return deadline == INT64_MAX ? INT64_MAX : deadline - opal__now();
}

/* The time left until a deadline, as poll() takes it: in milliseconds, rounded up, or -1. */
static inline int opal__poll_timeout(int64_t deadline) {
    if (deadline == INT64_MAX)
        return -1;
    int64_t left = deadline - opal__now();
    if (left <= 0)
        return 0;
    return left / 1000000 >= INT_MAX ? INT_MAX : (int)((left + 999999) / 1000000);
}

#endif
