#include "mca/transport/group/reduction.h"

#include <string.h>

enum { TYPES = OPAL_TYPE_DOUBLE + 1, OPS = OPAL_REDUCE_XOR + 1, VECTOR = 16 /* bytes */ };

/* `out` may be either operand. */
typedef void kernel(void *out, const void *left, const void *right, size_t count);

/* gcc would unroll a loop of two lanes first, and then not vectorise it. */
#define KEEP_LOOP _Pragma("GCC unroll 1")

/* At -O2 gcc vectorises only a loop that needs no remainder and no check for overlap. The inner one
 * has a constant length and writes to a local array, and becomes one vector operation. */
#define KERNEL(name, type, combine)                                                  \
    static void name(void *out, const void *left, const void *right, size_t count) { \
        enum { LANES = VECTOR / sizeof(type) };                                      \
        const type *a = left, *b = right;                                            \
        type *to = out;                                                              \
        size_t i = 0;                                                                \
        for (; i + LANES <= count; i += LANES) {                                     \
            type lanes[LANES];                                                       \
            KEEP_LOOP                                                                \
            for (size_t lane = 0; lane < LANES; lane++)                              \
                lanes[lane] = (type)combine(a[i + lane], b[i + lane]);               \
            memcpy(to + i, lanes, sizeof lanes);                                     \
        }                                                                            \
        for (; i < count; i++)                                                       \
            to[i] = (type)combine(a[i], b[i]);                                       \
    }

#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) (1U * (a) * (b)) /* two of uint16_t would overflow an int */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN_OR_NAN(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))
#define MAX_OR_NAN(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))

/* Signed integers share the unsigned arithmetic, which gives the same bits and wraps on
 * overflow. */
#define INTEGER_KERNELS(bits)                       \
    KERNEL(sum_##bits, uint##bits##_t, SUM)         \
    KERNEL(product_##bits, uint##bits##_t, PRODUCT) \
    KERNEL(min_int##bits, int##bits##_t, MIN)       \
    KERNEL(max_int##bits, int##bits##_t, MAX)       \
    KERNEL(min_uint##bits, uint##bits##_t, MIN)     \
    KERNEL(max_uint##bits, uint##bits##_t, MAX)     \
    KERNEL(and_##bits, uint##bits##_t, AND)         \
    KERNEL(or_##bits, uint##bits##_t, OR)           \
    KERNEL(xor_##bits, uint##bits##_t, XOR)

#define FLOAT_KERNELS(type)               \
    KERNEL(sum_##type, type, SUM)         \
    KERNEL(product_##type, type, PRODUCT) \
    KERNEL(min_##type, type, MIN_OR_NAN)  \
    KERNEL(max_##type, type, MAX_OR_NAN)

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(float)
FLOAT_KERNELS(double)

/* In the order of opal_reduce_op. */
#define INTEGER_OPS(kind, bits)                                                            \
    sum_##bits, product_##bits, min_##kind##bits, max_##kind##bits, and_##bits, or_##bits, \
        xor_##bits
#define FLOAT_OPS(type) sum_##type, product_##type, min_##type, max_##type

static const struct {
    size_t size;
    kernel *kernels[OPS];
} types[TYPES] = {[OPAL_TYPE_INT8] = {1, {INTEGER_OPS(int, 8)}},
                  [OPAL_TYPE_UINT8] = {1, {INTEGER_OPS(uint, 8)}},
                  [OPAL_TYPE_INT16] = {2, {INTEGER_OPS(int, 16)}},
                  [OPAL_TYPE_UINT16] = {2, {INTEGER_OPS(uint, 16)}},
                  [OPAL_TYPE_INT32] = {4, {INTEGER_OPS(int, 32)}},
                  [OPAL_TYPE_UINT32] = {4, {INTEGER_OPS(uint, 32)}},
                  [OPAL_TYPE_INT64] = {8, {INTEGER_OPS(int, 64)}},
                  [OPAL_TYPE_UINT64] = {8, {INTEGER_OPS(uint, 64)}},
                  [OPAL_TYPE_FLOAT] = {sizeof(float), {FLOAT_OPS(float)}},
                  [OPAL_TYPE_DOUBLE] = {sizeof(double), {FLOAT_OPS(double)}}};

static kernel *kernel_of(const opal_reduction *reduction) {
    return types[reduction->type].kernels[reduction->op];
}

const char *opal__reduction_check(opal_reduction *reduction) {
    if (reduction->function)
        return reduction->element_size ? NULL : "a reduction's function needs an `element_size`";
    if ((unsigned)reduction->type >= TYPES)
        return "the reduction's `type` is no opal_type";
    if ((unsigned)reduction->op >= OPS)
        return "the reduction's `op` is no opal_reduce_op";
    if (!kernel_of(reduction))
        return "floats have no bit operations";
    if (reduction->element_size && reduction->element_size != types[reduction->type].size)
        return "the reduction has no function, and its `element_size` is not that of its `type`";
    reduction->element_size = types[reduction->type].size;
    return NULL;
}

uint64_t opal__reduction_code(const opal_reduction *reduction) {
    return reduction->function ? ~(uint64_t)reduction->element_size
                               : (uint64_t)reduction->type * OPS + (uint64_t)reduction->op;
}

void opal__reduce_before(const opal_reduction *reduction, void *result, const void *own,
                         const void *higher, size_t count) {
    if (!reduction->function) {
        kernel_of(reduction)(result, own, higher, count);
        return;
    }
    if (result != own)
        memcpy(result, own, count * reduction->element_size);
    reduction->function(reduction->arg, result, higher, count);
}

void opal__reduce_after(const opal_reduction *reduction, void *result, void *lower, const void *own,
                        size_t count) {
    if (!reduction->function) {
        kernel_of(reduction)(result, lower, own, count);
        return;
    }
    reduction->function(reduction->arg, lower, own, count);
    if (result != lower)
        memcpy(result, lower, count * reduction->element_size);
}
