/* Finding this process's descendants in /proc, whatever group or session they have moved to. */
#include "tools/run/run.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The parent of a process, or 0 if there is none or the process has gone. */
static pid_t parent_of(pid_t process) {
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/stat", process);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';

    /* "PID (NAME) STATE PARENT ...", where NAME may hold anything and STATE is one letter. */
    const char *rest = strrchr(text, ')');
    return rest && strlen(rest) > 4 ? (pid_t)strtol(rest + 4, NULL, 10) : 0;
}

/* In a PID namespace that kept the outer /proc, its numbers would name the wrong processes. */
static DIR *open_processes(void) {
    char self[32] = "";
    if (readlink("/proc/self", self, sizeof self - 1) < 0 || strtol(self, NULL, 10) != getpid())
        return NULL;
    return opendir("/proc");
}

/* Returns how many descendants took the signal, or -1. The group `spared` is passed over. */
static int signal_generations(int signal, int generations, pid_t spared) {
    DIR *processes = open_processes();
    if (!processes)
        return -1;
    int count = 0;
    pid_t self = getpid();
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10), ancestor = process;
        if (process <= 0 || process == self)
            continue;
        for (int i = 0; i < generations && ancestor != 0 && ancestor != self; i++)
            ancestor = parent_of(ancestor);
        /* An ancestor that has just gone breaks the chain, but then we may be the new parent. */
        if (ancestor == self || (generations > 1 && parent_of(process) == self))
            count += getpgid(process) != spared && kill(process, signal) == 0;
    }
    closedir(processes);
    return count;
}

bool family_signal(int signal, pid_t spared) {
    return signal_generations(signal, 1024, spared) >= 0;
}

/* Only children are killed, since their numbers cannot pass to a stranger before we reap them.
 * Their children then become ours. What cannot be killed is not waited for. */
void family_kill(void) {
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (reaped > 0)
            continue;
        if (signal_generations(SIGKILL, 1, NO_GROUP) <= 0)
            return;
        waitpid(-1, NULL, 0);
    }
}
