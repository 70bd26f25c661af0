/* The built-in reductions, against a model that takes one element at a time. */
#include "test/transport/conformance/groups.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SHORT_COUNT = 37, LONG_COUNT = 17001 };

static bool is_float(opal_type type) {
    return type >= OPAL_TYPE_FLOAT;
}

static size_t size_of(opal_type type) {
    return is_float(type) ? (type == OPAL_TYPE_FLOAT ? 4 : 8) : (size_t)1 << type / 2;
}

static uint64_t operand(int of_rank, size_t index) {
    uint64_t seed = me.seed + ((uint64_t)of_rank << 32) + index;
    return test_random(&seed);
}

/* Small multiples of a half, so that sums and products are exact in any order; or else a NaN. */
static double float_operand(int of_rank, size_t index) {
    uint64_t bits = operand(of_rank, index);
    return bits % 31 ? (double)(bits >> 8 & 15) - 7.5 : NAN;
}

static void store_integer(void *array, size_t size, size_t index, uint64_t value) {
    if (size == 1)
        ((uint8_t *)array)[index] = (uint8_t)value;
    else if (size == 2)
        ((uint16_t *)array)[index] = (uint16_t)value;
    else if (size == 4)
        ((uint32_t *)array)[index] = (uint32_t)value;
    else
        ((uint64_t *)array)[index] = value;
}

/* One NaN is as good as another. */
static void store_float(void *array, size_t size, size_t index, double value) {
    value = isnan(value) ? NAN : value;
    if (size == 4)
        ((float *)array)[index] = (float)value;
    else
        ((double *)array)[index] = value;
}

static uint64_t combine_integers(opal_reduction how, uint64_t a, uint64_t b) {
    size_t unused = 64 - 8 * size_of(how.type);
    uint64_t sign = how.type % 2 ? 0 : (uint64_t)1 << 63;
    bool less = (a << unused ^ sign) < (b << unused ^ sign);
    const uint64_t results[] = {a + b, a * b, less ? a : b, less ? b : a, a & b, a | b, a ^ b};
    return results[how.op];
}

static double combine_floats(opal_reduction how, double a, double b) {
    const double results[] = {a + b, a * b, a < b ? a : b, a < b ? b : a};
    return isnan(a) || isnan(b) ? NAN : results[how.op];
}

/* The reduction of the operands of the ranks from `first` to `last`. */
static void *model(opal_reduction how, size_t count, int first, int last) {
    size_t size = size_of(how.type);
    void *array = malloc(count * size);
    CHECK(array);
    for (size_t i = 0; i < count && is_float(how.type); i++) {
        double value = float_operand(first, i);
        for (int other = first + 1; other <= last; other++)
            value = combine_floats(how, value, float_operand(other, i));
        store_float(array, size, i, value);
    }
    for (size_t i = 0; i < count && !is_float(how.type); i++) {
        uint64_t value = operand(first, i);
        for (int other = first + 1; other <= last; other++)
            value = combine_integers(how, value, operand(other, i));
        store_integer(array, size, i, value);
    }
    return array;
}

static void check_reduction(opal_reduction how, size_t count, bool in_place) {
    size_t size = size_of(how.type);
    void *own = model(how, count, me.id, me.id), *expected = model(how, count, 0, me.count - 1);
    void *result = in_place ? own : model(how, count, 0, 0);
    snprintf(rank_note, sizeof rank_note, "%zu of type %d, op %d", count, how.type, how.op);
    CHECK_OK(opal_group_allreduce(job_group(), own, result, count, how, NULL));
    for (size_t i = 0; i < count && is_float(how.type); i++)
        store_float(result, size, i, size == 4 ? ((float *)result)[i] : ((double *)result)[i]);
    CHECK(memcmp(result, expected, count * size) == 0);
    free(in_place ? NULL : result);
    free(expected);
    free(own);
}

static void each_reduction_matches_the_model(void) {
    uint64_t seed = me.seed + me.id;
    for (opal_type type = 0; type <= OPAL_TYPE_DOUBLE; type++)
        for (opal_reduce_op op = 0; op <= (is_float(type) ? OPAL_REDUCE_MAX : OPAL_REDUCE_XOR);
             op++) {
            opal_reduction how = {.op = op, .type = type};
            check_reduction(how, 1, test_random(&seed) % 2);
            check_reduction(how, SHORT_COUNT, test_random(&seed) % 2);
            check_reduction(how, LONG_COUNT / size_of(type) + 1, test_random(&seed) % 2);
        }
}

/* The order of additions that docs/reference/groups.md gives. */
static double sum_by_halves(size_t index, int first, int count) { /* NOLINT(misc-no-recursion) */
    uint64_t bits = operand(first, index);
    int lower = (count + 1) / 2;
    if (count == 1)
        return (double)(int64_t)bits / (double)((uint64_t)1 << bits % 40);
    return sum_by_halves(index, first, lower) + sum_by_halves(index, first + lower, count - lower);
}

/* So the bits are the same on all ranks, at any length, and whoever comes first. */
static void rounding_follows_from_the_size_alone(void) {
    static double sums[LONG_COUNT];
    for (int run = 0; run < 4; run++) {
        size_t count = run % 2 ? LONG_COUNT : SHORT_COUNT;
        for (size_t i = 0; i < count; i++)
            sums[i] = sum_by_halves(i, me.id, 1);
        nap(operand(me.id, run) % (MOMENT / 10));
        CHECK_OK(
            opal_group_allreduce(job_group(), sums, sums, count, SUM_OF(OPAL_TYPE_DOUBLE), NULL));
        for (size_t i = 0; i < count; i++)
            CHECK(sums[i] == sum_by_halves(i, 0, me.count));
    }
}

enum { HUGE_ELEMENT = (1 << 20) + 1 };

static void keep_the_higher(void *arg, void *left, const void *right, size_t count) {
    (void)arg;
    memcpy(left, right, count * HUGE_ELEMENT);
}

static void elements_may_be_longer_than_a_segment(void) {
    static char data[2][HUGE_ELEMENT];
    opal_reduction last = {.function = keep_the_higher, .element_size = HUGE_ELEMENT};
    pattern_fill(data, sizeof data, me.id);
    CHECK_OK(opal_group_allreduce(job_group(), data, data, 2, last, NULL));
    AT(pattern_check(data, sizeof data, me.count - 1));
}

const scenario group_reduction_scenarios[] = {
    SCENARIO(each_reduction_matches_the_model, 3, ALONE, .long_jobs = 10),
    SCENARIO(rounding_follows_from_the_size_alone, 7),
    SCENARIO(elements_may_be_longer_than_a_segment, 3),
    {0}};
