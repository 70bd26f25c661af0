/* Finding this process's descendants in /proc, whatever group or session they have moved to. */
#include "tools/run/run.h"

#include "opal/util/process.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The parent of a process, or 0 if there is none or the process has gone. */
static pid_t parent_of(pid_t process) {
    opal__process found;
    return opal__process_read(process, &found) ? found.parent : 0;
}

bool family_signal_one(pid_t process, int signal) {
    static pid_t refused; /* one complaint is enough for the several signals of a job's end */
    if (kill(process, signal) == 0)
        return true;
    if (errno != ESRCH && process != refused) {
        refused = process;
        complain("cannot send signal %d to process %d of the job: %s", signal, process,
                 strerror(errno));
    }
    return false;
}

/* Returns how many descendants were signalled, or -1. The process group `spared` is skipped. */
static int signal_generations(int signal, int generations, pid_t spared) {
    DIR *processes = opal__process_table_is_ours() ? opendir("/proc") : NULL;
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
            count += getpgid(process) != spared && family_signal_one(process, signal);
    }
    closedir(processes);
    return count;
}

int family_signal(int signal, pid_t spared) {
    return signal_generations(signal, OPAL_GENERATIONS_MOST, spared);
}

/*
 * Only direct children are killed, since their ids cannot be reused before we reap them. Their own
 * children then become ours. A process that cannot be killed is not waited for.
 */
void family_kill(void) {
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (reaped > 0)
            continue;
        if (signal_generations(SIGKILL, 1, NO_GROUP) <= 0)
            return;
        waitpid(-1, NULL, 0);
    }
}
