#include "test/support/cross/check.h"

#include <sys/wait.h>
#include <unistd.h>

bool check_isolate(int number, unsigned seconds) {
    pid_t child = fork();
    if (child == 0) {
        alarm(seconds);
        check_run(number);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

void check_resume(void) {}
