#include "opal/util/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Field numbers in /proc/PID/stat, as proc(5) counts them, and the kernel's PF_EXITING and
 * PF_SIGNALED. */
enum { STATE = 3, PARENT = 4, FLAGS = 9, THREADS = 20, START_TIME = 22, FLAG_EXITING = 0x4 };
enum { FLAG_SIGNALED = 0x400 };

bool opal__process_table_is_ours(void) {
    char self[32] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

bool opal__process_read(pid_t id, opal__process *process) {
    char text[1024];
    snprintf(text, sizeof text, "/proc/%d/stat", id);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';

    /* "ID (NAME) STATE PARENT ...", where NAME may hold anything and STATE is one letter. */
    char *name = strchr(text, '('), *rest = strrchr(text, ')');
    if (!name || !rest || strlen(rest) < sizeof ") S")
        return false;
    snprintf(process->name, sizeof process->name, "%.*s", (int)(rest - name - 1), name + 1);
    process->stopped = rest[2] == 'T' || rest[2] == 't';
    uint64_t fields[START_TIME + 1];
    rest += strlen(") S");
    for (int i = STATE + 1; i <= START_TIME; i++)
        fields[i] = strtoull(rest, &rest, 10);
    process->parent = (pid_t)fields[PARENT];
    /* The flags are the first thread's, which pthread_exit() can end alone. */
    process->exiting =
        fields[FLAGS] & FLAG_SIGNALED || (fields[FLAGS] & FLAG_EXITING && fields[THREADS] <= 1);
    process->birth = fields[START_TIME];
    return true;
}

bool opal__process_descends(pid_t id, pid_t ancestor) {
    opal__process process = {.parent = id};
    for (int i = 0; i < OPAL_GENERATIONS_MOST && process.parent != ancestor; i++)
        if (process.parent == 0 || !opal__process_read(process.parent, &process))
            return false;
    return process.parent == ancestor;
}

bool opal__process_is_our_user(int fd, pid_t *id) {
    struct ucred other = {0};
    socklen_t size = sizeof other;
    bool ours =
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 && other.uid == geteuid();
    *id = other.pid;
    return ours;
}
