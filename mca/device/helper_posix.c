#include "mca/device/helper.h"

#include "opal/util/clock.h"
#include "opal/util/os.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long after the deadline the helper itself, which runs no driver, may take to answer. */
static const int64_t GRACE = 1000000000;

/* The helper gets default signal handling, its own process group and none of the host's standard
 * streams. A privileged host passes no environment, which could name a library for the helper to
 * load. */
static int spawn_with(posix_spawn_file_actions_t *actions, posix_spawnattr_t *attributes,
                      const char *const *arguments, int socket, pid_t *process) {
    static char *const no_environment[] = {NULL};
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_setsigdefault(attributes, &all);
    posix_spawnattr_setsigmask(attributes, &none);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK |
                                             POSIX_SPAWN_SETPGROUP);
    int error = posix_spawn_file_actions_adddup2(actions, socket, STDIN_FILENO);
    for (int fd = STDOUT_FILENO; !error && fd <= STDERR_FILENO; fd++)
        error = posix_spawn_file_actions_addopen(actions, fd, "/dev/null", O_RDWR, 0);
    if (error)
        return error;
    return posix_spawn(process, arguments[0], actions, attributes, (char *const *)arguments,
                       opal__os_privileged() ? no_environment : opal__os_environment());
}

/* Returns an errno value. */
static int spawn(const char *const *arguments, int socket, pid_t *process) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawnattr_init(&attributes);
    if (!error) {
        error = spawn_with(&actions, &attributes, arguments, socket, process);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

opal_status opal__helper_start(opal__helper *helper, const char *const *arguments) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return OPAL_FAIL_ERRNO("cannot make a socket for the device helper");
    pid_t process = 0;
    int error = spawn(arguments, ends[1], &process);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        errno = error;
        return OPAL_FAIL_ERRNO("cannot run %s (without it, set device_base_isolate=false)",
                               arguments[0]);
    }
    *helper = (opal__helper){.process = process, .socket = ends[0]};
    return OPAL_OK;
}

static bool await(int socket, int64_t deadline) {
    struct pollfd watch = {.fd = socket, .events = POLLIN};
    int ready;
    do
        ready = poll(&watch, 1, opal__poll_timeout(deadline));
    while (ready < 0 && errno == EINTR);
    return ready > 0;
}

bool opal__helper_await(const opal__helper *helper, int64_t deadline) {
    return await(helper->socket, deadline);
}

/* Reads exactly `size` bytes. Returns OPAL_ERR_TIMEOUT at the deadline, or OPAL_ERR_PEER_GONE at
 * the end of the stream, without setting the error message. */
static opal_status receive(int socket, void *buffer, size_t size, int64_t deadline) {
    for (size_t done = 0; done < size;) {
        if (!await(socket, deadline))
            return OPAL_ERR_TIMEOUT;
        ssize_t got = recv(socket, (char *)buffer + done, size - done, MSG_DONTWAIT);
        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || (errno != EINTR && errno != EAGAIN))
            return OPAL_ERR_PEER_GONE;
    }
    return OPAL_OK;
}

static opal_status receive_reply(int socket, int64_t deadline, opal__helper_reply *reply,
                                 void **block) {
    opal_status status = receive(socket, reply, sizeof *reply, deadline);
    if (status || !reply->size)
        return status;
    if (reply->size > OPAL_INVENTORY_LIMIT)
        return OPAL_ERR_DAMAGED;
    *block = malloc(reply->size);
    return *block ? receive(socket, *block, reply->size, deadline) : OPAL_ERR_NO_MEMORY;
}

/* Waits for the helper to exit, and kills it at the deadline. Its end of the socket closes when it
 * exits, so while the socket is open its pid cannot have been reused. If the host has reaped it, or
 * ignores SIGCHLD, waitpid() fails with ECHILD. */
static void reap(const opal__helper *helper, int64_t deadline) {
    char extra;
    if (receive(helper->socket, &extra, 1, deadline) != OPAL_ERR_PEER_GONE)
        kill((pid_t)helper->process, SIGKILL);
    while (waitpid((pid_t)helper->process, NULL, 0) < 0 && errno == EINTR)
        continue;
    close(helper->socket);
}

opal_status opal__helper_finish(opal__helper *helper, int64_t deadline, opal__helper_reply *reply,
                                void **block) {
    *block = NULL;
    await(helper->socket, deadline);
    shutdown(helper->socket, SHUT_WR);
    int64_t grace = opal__deadline(GRACE), limit = deadline > grace ? deadline : grace;
    opal_status status = receive_reply(helper->socket, limit, reply, block);
    reap(helper, limit);
    if (!status)
        return OPAL_OK;

    free(*block);
    *block = NULL;
    if (status == OPAL_ERR_NO_MEMORY)
        return OPAL_FAIL_MEMORY();
    if (status == OPAL_ERR_TIMEOUT)
        return OPAL_FAIL(status, "the device helper did not answer; if the machine is only slow, "
                                 "raise device_base_timeout");
    return OPAL_FAIL(OPAL_ERR_SYSTEM, "the device helper gave no answer that can be read; it was "
                                      "killed, or is not of this installation of libopal");
}
