#include "tools/info/system.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

int info_terminal_width(void) {
    struct winsize window;
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 ? window.ws_col : 0;
}

bool info_host_name(char *name, size_t size) {
    return gethostname(name, size) == 0;
}

bool info_unset(const char *name) {
    return unsetenv(name) == 0;
}
