/* Aids for the few paths on which single instructions count. */
#ifndef OPAL_UTIL_FAST_H
#define OPAL_UTIL_FAST_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define OPAL_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define OPAL_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define OPAL_INLINE static inline __attribute__((always_inline))
/* Keeps a rare path out of its caller, which then needs no stack frame. gcc would still split its
 * struct arguments, and have the caller spill the parts. */
#if __has_attribute(noipa)
#define OPAL_NOINLINE __attribute__((noipa))
#else
#define OPAL_NOINLINE __attribute__((noinline))
#endif

enum { OPAL_TINY = 16, OPAL_CACHE_LINE = 64, OPAL_WIDE_LEAST = 2048, OPAL_WIDE_MOST = 16384 };

/* Starts to bring a line to this core for writing. The builtin would fetch it only for reading,
 * unless the whole library were built for a newer processor; an older one ignores this. */
OPAL_INLINE void opal__prefetch_to_write(const void *address) {
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Between two polls that found nothing. Without it the processor runs many polls ahead, keeps a
 * sibling thread from its share of the core, and must undo them all when the message comes. */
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

/* The same for more than that, up to a cache line. */
OPAL_INLINE void opal__copy_line(void *to, const void *from, size_t length) {
    char *out = to;
    const char *in = from;
    size_t inner = length > 32 ? 16 : 0, last = length - 16;
    memcpy(out, in, 16);
    memcpy(out + inner, in + inner, 16);
    memcpy(out + last - inner, in + last - inner, 16);
    memcpy(out + last, in + last, 16);
}

/* Whether a copy's target lies 1 to 31 bytes further into its page than the source. On AMD's Zen 3,
 * `rep movsb` is then twenty times slower, and both the C library and the kernel copy with it. */
OPAL_INLINE bool opal__aliases_4k(uintptr_t to, uintptr_t from) {
    return (to - from - 1) % 4096 < 31;
}

/* Ways to copy some kilobytes. Where a processor lacks one, it is memcpy(). */
typedef enum opal__copy_way {
    OPAL__COPY_PLAIN,
    OPAL__COPY_VECTORS,
    OPAL__COPY_VECTORS_AHEAD, /* and asks for lines before it needs them */
    OPAL__COPY_MOVSB,     /* vectors, unless source and target lie equally far into their lines */
    OPAL__COPY_PAST_CACHE /* the target is then not read first */
} opal__copy_way;

void opal__copy_by(opal__copy_way way, void *to, const void *from, size_t length);

/* From 2 KiB on the C library takes `rep movsb`. On a Zen 3 that is up to three times slower than
 * vectors, unless source and target lie equally far into their lines. */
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
