#include "components/transport/sm/tuning.h"

enum { AUTO, GENERIC, INTEL, ZEN, ZEN3 };

/* Gains here and elsewhere in sm are reductions in the run time of the workloads in
 * bench/app_bench.c, such as stream_4k. They were measured on a Zen 5 unless another processor is
 * named. "Far" cores share no cache.
 *
 * MOVSB writes a line without fetching it from the core that read it last. Against VECTORS that
 * halves pingpong_64k, exchange_256k and stream_4k between far cores of a Zen 5, and takes a tenth
 * off between near ones. AMD's processors before Zen 3 have no fast form of the instruction.
 *
 * VECTORS_AHEAD hides a part of that fetch, and takes a third off stream_4k between far cores. It
 * was tuned on Xeons, and costs up to a sixth on a Zen 3.
 *
 * PAST_CACHE takes 11% off pingpong_16m and 18% off an exchange of 16 MiB on a Zen 5, but adds a
 * quarter on a Cascade Lake.
 *
 * When both sides send, a pipeline makes each core copy twice. From 2 MiB on that is 15 to 30%
 * slower than a pull on Xeons, while on a Zen 5 it takes 15% (near) to 45% (far) less time. */
static const sm_tuning tunings[] = {
    [GENERIC] = {OPAL__COPY_PLAIN, OPAL__COPY_PLAIN, 2 << 20},
    [INTEL] = {OPAL__COPY_VECTORS_AHEAD, OPAL__COPY_VECTORS_AHEAD, 2 << 20},
    [ZEN] = {OPAL__COPY_VECTORS, OPAL__COPY_PAST_CACHE, 2 << 20},
    [ZEN3] = {OPAL__COPY_MOVSB, OPAL__COPY_PAST_CACHE, SIZE_MAX}};

static int detect(void) {
#ifdef __x86_64__
    if (__builtin_cpu_is("intel"))
        return INTEL;
    if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx2"))
        return __builtin_cpu_is("amdfam15h") || __builtin_cpu_is("amdfam17h") ? ZEN : ZEN3;
#endif
    return GENERIC;
}

const sm_tuning *opal__sm_tuning(int setting) {
    return &tunings[setting == AUTO ? detect() : setting];
}
