/* Child processes for the heap's tests to kill. None outlives its parent. */
#ifndef OPAL_TEST_HEAP_CHILDREN_H
#define OPAL_TEST_HEAP_CHILDREN_H

#include "test/support/process.h"

/* This must be in shared memory. */
typedef struct test_child {
    pid_t child;       /* ours to wait for */
    _Atomic pid_t pid; /* ours to kill: the child's own child, in a PID namespace */
} test_child;

/* A child's assertion. */
void require(bool condition);

pid_t fork_bound(void);

/* Whether children can be contained. If not, it records a skip. */
bool have_namespaces(void);

/* Returns true in the child. With `contained`, that is process 1 of a namespace of its own, as
 * every such child is. */
bool test_child_start(test_child *self, bool contained);

/* Naps, and fails if the child has ended by itself. */
void test_child_nap(const test_child *self);

void test_child_kill(const test_child *self);

#endif
