#include "opal/util/fast.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { STEP = 4 * sizeof(__m256i), READ_AHEAD = 2048, WRITE_AHEAD = 512 };

__attribute__((target("avx2"))) OPAL_INLINE void copy_step(char *to, const char *from) {
    const __m256i_u *in = (const __m256i_u *)(const void *)from;
    __m256i_u *out = (__m256i_u *)(void *)to;
    __m256i a = in[0], b = in[1], c = in[2], d = in[3];
    out[0] = a;
    out[1] = b;
    out[2] = c;
    out[3] = d;
}

/* The first and last steps overlap their neighbours, so that all the others store whole cache
 * lines. */
__attribute__((target("avx2"))) OPAL_INLINE void copy_steps(char *to, const char *from,
                                                            size_t length, bool ahead) {
    copy_step(to, from);
    for (size_t at = STEP - (uintptr_t)to % OPAL_CACHE_LINE; at < length - STEP; at += STEP) {
        for (size_t line = at; ahead && line < at + STEP; line += OPAL_CACHE_LINE) {
            __builtin_prefetch(from + line + READ_AHEAD, 0, 2);
            opal__prefetch_to_write(to + line + WRITE_AHEAD);
        }
        copy_step(to + at, from + at);
    }
    copy_step(to + length - STEP, from + length - STEP);
}

__attribute__((target("avx2"))) static void copy_vectors(char *to, const char *from, size_t length,
                                                         bool ahead) {
    if (ahead)
        copy_steps(to, from, length, true);
    else
        copy_steps(to, from, length, false);
}

/* Copies whole cache lines with non-temporal stores, and the ends with memcpy(). Only the fence
 * orders those stores. */
__attribute__((target("avx2"))) static void copy_past_cache(char *to, const char *from,
                                                            size_t length) {
    size_t at = -(uintptr_t)to % OPAL_CACHE_LINE;
    size_t end = length - (length - at) % OPAL_CACHE_LINE;
    memcpy(to, from, at);
    for (; at < end; at += sizeof(__m256i))
        _mm256_stream_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
    memcpy(to + end, from + end, length - end);
    _mm_sfence();
}

/* Not memcpy(), because newer C libraries avoid `rep movsb` on all AMD processors. */
static void copy_by_movsb(void *to, const void *from, size_t length) {
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
}
#endif

void opal__copy_by(opal__copy_way way, void *to, const void *from, size_t length) {
#ifdef __x86_64__
    if (way != OPAL__COPY_PLAIN && length >= STEP && __builtin_cpu_supports("avx2")) {
        if (way == OPAL__COPY_PAST_CACHE)
            copy_past_cache(to, from, length);
        else if (way == OPAL__COPY_MOVSB &&
                 ((uintptr_t)to - (uintptr_t)from) % OPAL_CACHE_LINE == 0)
            copy_by_movsb(to, from, length);
        else
            copy_vectors(to, from, length, way == OPAL__COPY_VECTORS_AHEAD);
        return;
    }
#else
    (void)way;
#endif
    memcpy(to, from, length);
}
