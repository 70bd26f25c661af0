/* Helpers for the hot paths, where single instructions count. */
#ifndef OPAL_UTIL_FAST_H
#define OPAL_UTIL_FAST_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define OPAL_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define OPAL_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define OPAL_INLINE static inline __attribute__((always_inline))
/* Keeps a rare path out of its caller, which then needs no stack frame. With plain noinline, gcc
 * would still split struct arguments and make the caller spill the parts. */
#if __has_attribute(noipa)
#define OPAL_NOINLINE __attribute__((noipa))
#else
#define OPAL_NOINLINE __attribute__((noinline))
#endif

enum { OPAL_TINY = 16, OPAL_CACHE_LINE = 64, OPAL_WIDE_LEAST = 2048, OPAL_WIDE_MOST = 16384 };

/* Prefetches a cache line for writing. On x86-64, __builtin_prefetch() prefetches only for reading
 * unless the whole library is built for a newer processor. Older processors ignore prefetchw. */
OPAL_INLINE void opal__prefetch_to_write(const void *address) {
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Call this between two polls that found nothing. Without it the processor speculates many polls
 * ahead, starves its sibling hyperthread, and must flush them all when the message arrives. */
OPAL_INLINE void opal__relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined __aarch64__
    __asm__ volatile("yield");
#endif
}

/* A number other than 0 that no other living thread has. On Linux it costs one instruction, where
 * pthread_self() is a call. */
OPAL_INLINE uintptr_t opal__thread(void) {
#if defined __linux__ && defined __x86_64__
    uintptr_t self;
    __asm__("mov %%fs:0, %0" : "=r"(self));
    return self;
#elif defined __linux__ && defined __aarch64__
    return (uintptr_t)__builtin_thread_pointer();
#else
    return (uintptr_t)pthread_self();
#endif
}

/* memcpy() for at most OPAL_TINY bytes, with no call. With a length of 0 the pointers may be NULL.
 */
OPAL_INLINE void opal__copy_tiny(void *to, const void *from, size_t length) {
    char *out = to;
    const char *in = from;
    if (OPAL_LIKELY(length >= 8)) {
        memcpy(out, in, 8);
        memcpy(out + length - 8, in + length - 8, 8);
    } else if (length >= 4) {
        memcpy(out, in, 4);
        memcpy(out + length - 4, in + length - 4, 4);
    } else if (length) {
        out[0] = in[0];
        out[length / 2] = in[length / 2];
        out[length - 1] = in[length - 1];
    }
}

/* memcpy() for more than OPAL_TINY bytes, up to a cache line. */
OPAL_INLINE void opal__copy_line(void *to, const void *from, size_t length) {
    char *out = to;
    const char *in = from;
    size_t inner = length > 32 ? 16 : 0, last = length - 16;
    memcpy(out, in, 16);
    memcpy(out + inner, in + inner, 16);
    memcpy(out + last - inner, in + last - inner, 16);
    memcpy(out + last, in + last, 16);
}

/* Detects 4K aliasing: the target's offset in its page is 1 to 31 bytes past the source's. On AMD's
 * Zen 3, `rep movsb` is then twenty times slower, and both the C library and the kernel copy with
 * it. */
OPAL_INLINE bool opal__aliases_4k(uintptr_t to, uintptr_t from) {
    return (to - from - 1) % 4096 < 31;
}

/* Methods for copying some kilobytes. On a processor without AVX2, all are memcpy(). */
typedef enum opal__copy_way {
    OPAL__COPY_PLAIN,
    OPAL__COPY_VECTORS,
    OPAL__COPY_VECTORS_AHEAD, /* with prefetching */
    OPAL__COPY_MOVSB, /* `rep movsb` if both are equally aligned in a cache line, else vectors */
    OPAL__COPY_PAST_CACHE /* non-temporal stores, which do not read the target first */
} opal__copy_way;

void opal__copy_by(opal__copy_way way, void *to, const void *from, size_t length);

/* From 2 KiB up, the C library uses `rep movsb`. On Zen 3 that is up to three times slower than
 * vectors, unless source and target have the same offset in their cache lines. */
OPAL_INLINE void opal__copy(void *to, const void *from, size_t length) {
    if (length <= OPAL_TINY)
        opal__copy_tiny(to, from, length);
    else if (length <= OPAL_CACHE_LINE)
        opal__copy_line(to, from, length);
    else if (length >= OPAL_WIDE_LEAST &&
             (length <= OPAL_WIDE_MOST || opal__aliases_4k((uintptr_t)to, (uintptr_t)from)))
        opal__copy_by(OPAL__COPY_VECTORS, to, from, length);
    else
        memcpy(to, from, length);
}

#endif
