/* The launches that <opal/reent.h> must get right, wherever they run. */
#ifndef OPAL_TEST_REENT_CASES_H
#define OPAL_TEST_REENT_CASES_H

#include "test/device/reent_kernel.h"
#include "test/support/harness.h"

typedef struct test_launch {
    unsigned dimensions;
    size_t grid[3]; /* multiples of 2; and 1 in the dimensions that are not used */
    uint64_t culprit;
    int deed;
    void *scratch;
    size_t scratch_size;
    test_outcome *results;
    size_t results_size;
} test_launch;

/* Runs test_work_item() over the grid, on the launch's two buffers or on copies of them. */
typedef void test_launcher(void *arg, const test_launch *launch);

void test_reent_cases(test_launcher *launcher, void *arg);

#endif
