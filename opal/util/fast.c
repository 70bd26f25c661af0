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

/* The first and the last step overlap their neighbours, so that all others store whole lines. */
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

/* Asking for lines ahead only slows AMD's, by up to a sixth. */
__attribute__((target("avx2"))) static void copy_vectors(char *to, const char *from,
                                                         size_t length) {
    if (__builtin_cpu_is("amd"))
        copy_steps(to, from, length, false);
    else
        copy_steps(to, from, length, true);
}

/* From Zen 5 on, `rep movsb` wins in every alignment: it writes a line without fetching it first.
 */
static bool prefers_vectors(void) {
    return __builtin_cpu_supports("avx2") &&
           (!__builtin_cpu_is("amd") || __builtin_cpu_is("amdfam17h") ||
            __builtin_cpu_is("amdfam19h"));
}
#endif

void opal__copy_wide(void *to, const void *from, size_t length) {
#ifdef __x86_64__
    if (length >= STEP && prefers_vectors()) {
        copy_vectors(to, from, length);
        return;
    }
#endif
    memcpy(to, from, length);
}
