/* The kernel that tests <opal/reent.h>: one text for OpenCL C, CUDA and C. */
#ifndef OPAL_TEST_REENT_KERNEL_H
#define OPAL_TEST_REENT_KERNEL_H

#include <opal/reent.h>

enum { TEST_STACK = 96, TEST_EXTRA = 24 };

/* What the culprit does. All other work-items behave. */
enum { BEHAVE, PUSH_TOO_MUCH, OVERRUN, OVERRUN_AT_THE_END, WIPE_THE_BLOCK, POP_TWICE };
#define EVERYBODY 0xffffffffu

/* What went as it should, for one work-item. */
enum { WAS_FRESH = 1, KEPT_STATE = 2, KEPT_STACK = 4, STILL_SOUND = 8, ALL_WELL = 15 };

typedef struct test_outcome {
    opal_reent_u64 random, findings;
} test_outcome;

#if defined(__CUDACC__)
#define TEST_FUNCTION static inline __device__
#define TEST_KERNEL extern "C" __global__
#elif defined(__OPENCL_C_VERSION__)
#define TEST_FUNCTION static inline
#define TEST_KERNEL __kernel
#elif defined(__AMDGCN__)
#define TEST_FUNCTION static inline
#define TEST_KERNEL
#else
#define TEST_FUNCTION static inline
#endif

#ifdef TEST_KERNEL
#define FIND_SELF(scratch, id) opal_reent_self(scratch)
#else
#define FIND_SELF(scratch, id) opal_reent_at(scratch, (id)[0], (id)[1], (id)[2])
#endif

typedef OPAL_REENT_GLOBAL unsigned char *test_bytes;

TEST_FUNCTION void fill(test_bytes bytes, int size, unsigned char value) {
    for (int i = 0; i < size; i++)
        bytes[i] = value;
}

TEST_FUNCTION int all_are(test_bytes bytes, int size, unsigned char value) {
    int same = 1;
    for (int i = 0; i < size; i++)
        same = same && bytes[i] == value;
    return same;
}

/* Uses up the whole stack, to its last byte, and gives it back. */
TEST_FUNCTION int use_stack(opal_reent self, unsigned char mark) {
    test_bytes low = (test_bytes)opal_reent_push(self, 1);
    test_bytes high = (test_bytes)opal_reent_push(self, TEST_STACK - 16);
    if (!low || high != low + 16)
        return 0;
    fill(low, TEST_STACK, mark);
    opal_reent_pop(self, high);
    int kept = opal_reent_push(self, 16) == high && all_are(low, TEST_STACK, mark);
    opal_reent_pop(self, low);
    return kept;
}

TEST_FUNCTION void misbehave(opal_reent self, int deed) {
    test_bytes bottom = (test_bytes)opal_reent_push(self, 16);
    test_bytes top =
        (test_bytes)opal_reent_push(self, deed == PUSH_TOO_MUCH ? TEST_STACK - 15 : 16);
    if (bottom && (deed == OVERRUN || deed == OVERRUN_AT_THE_END))
        bottom[TEST_STACK] ^= 1;
    if (bottom && deed == WIPE_THE_BLOCK)
        fill(bottom, TEST_STACK + (int)sizeof(opal_reent_block) + TEST_EXTRA, 0);
    if (deed == POP_TWICE) {
        opal_reent_pop(self, bottom);
        opal_reent_pop(self, top);
    }
}

/* `id` is used only where there is no launch geometry. */
TEST_FUNCTION void test_work_item(OPAL_REENT_GLOBAL void *scratch, const opal_reent_u64 *id,
                                  OPAL_REENT_GLOBAL test_outcome *results, opal_reent_u64 culprit,
                                  int deed) {
    (void)id;
    opal_reent self = FIND_SELF(scratch, id);
    if (!self.block)
        return;
    test_bytes extra = (test_bytes)opal_reent_extra(self);
    unsigned char mark = (unsigned char)(self.item | 1);
    int findings = 0;
    if (!self.block->error && !self.block->token && all_are(extra, TEST_EXTRA, 0))
        findings |= WAS_FRESH;
    self.block->error = (int)self.item + 1;
    self.block->token = ~self.item;
    fill(extra, TEST_EXTRA, mark);
    opal_reent_u64 first = opal_reent_random(self);
    if (use_stack(self, mark))
        findings |= KEPT_STACK;

    /* As a function of a device library would, knowing only the buffer. */
    opal_reent again = FIND_SELF(scratch, id);
    if (again.block == self.block && again.block->error == (int)self.item + 1 &&
        again.block->token == ~self.item && all_are(extra, TEST_EXTRA, mark) &&
        opal_reent_random(again) != first)
        findings |= KEPT_STATE;

    /* This leaves two pushes on the stack, which the next launch must discard. */
    misbehave(self, self.item == culprit || culprit == EVERYBODY ? deed : BEHAVE);
    if (deed == OVERRUN_AT_THE_END || FIND_SELF(scratch, id).block)
        findings |= STILL_SOUND;
    results[self.item].random = first;
    results[self.item].findings = (opal_reent_u64)findings;
}

#ifdef TEST_KERNEL
TEST_KERNEL void test_kernel(OPAL_REENT_GLOBAL void *scratch,
                             OPAL_REENT_GLOBAL test_outcome *results, opal_reent_u64 culprit,
                             int deed) {
    test_work_item(scratch, 0, results, culprit, deed);
}
#endif

#endif
