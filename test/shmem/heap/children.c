#include "test/shmem/heap/children.h"

#include "test/support/harness.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void require(bool condition) {
    if (!condition) {
        fprintf(stderr, "a child failed; its last error: %s\n", opal_last_error());
        _exit(1);
    }
}

pid_t fork_bound(void) {
    pid_t child = fork();
    require(child >= 0 && (child > 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) == 0));
    return child;
}

bool have_namespaces(void) {
    pid_t child = fork_bound();
    if (child == 0)
        _exit(!enter_namespaces(CLONE_NEWPID));
    if (wait_for(child) == 0)
        return true;
    test_skip("a heap across PID namespaces", "this user cannot make one");
    return false;
}

bool test_child_start(test_child *self, bool contained) {
    self->pid = 0;
    pid_t child = fork_bound();
    if (child == 0 && contained) {
        require(enter_namespaces(CLONE_NEWPID));
        pid_t inner = fork_bound();
        int status;
        if (inner > 0) {
            self->pid = inner;
            require(waitpid(inner, &status, 0) == inner && WIFSIGNALED(status));
            raise(WTERMSIG(status));
        }
    }
    if (child == 0)
        return true;
    self->child = child;
    if (!contained)
        self->pid = child;
    while (!self->pid)
        test_child_nap(self);
    return false;
}

void test_child_nap(const test_child *self) {
    usleep(100);
    if (waitpid(self->child, NULL, WNOHANG))
        ck_abort_msg("a child ended by itself");
}

void test_child_kill(const test_child *self) {
    ck_assert_int_eq(kill(self->pid, SIGKILL), 0);
    int status = wait_for(self->child);
    ck_assert_msg(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "a child failed");
}
