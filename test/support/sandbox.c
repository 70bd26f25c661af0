/* sandbox no-memfd|old-kernel COMMAND...: runs a command, and all that it starts, with some system
 * calls refused. It exits with 77 where that cannot be arranged. */
#include "opal/util/linux.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF(test, value, or_skip) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, or_skip)
#define REFUSE(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static struct sock_filter no_memfd[] = {LOAD(nr), IF(BPF_JEQ, SYS_memfd_create, 1), REFUSE(EPERM),
                                        ALLOW};

/* As Linux 4.18 does. Every later call has a number from 424 on, and its last advice is 19. */
/* clang-format off */
static struct sock_filter old_kernel[] = {
    LOAD(nr),
    IF(BPF_JGE, 424, 1), REFUSE(ENOSYS),
    IF(BPF_JEQ, SYS_madvise, 3), LOAD(args[2]), IF(BPF_JGT, 19, 1), REFUSE(EINVAL),
    ALLOW};
/* clang-format on */

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    struct sock_fprog program = {sizeof no_memfd / sizeof *no_memfd, no_memfd};
    if (strcmp(argv[1], "old-kernel") == 0)
        program = (struct sock_fprog){sizeof old_kernel / sizeof *old_kernel, old_kernel};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        return 77;
    execvp(argv[2], argv + 2);
    perror(argv[2]);
    return 127;
}
