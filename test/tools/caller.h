/* A client of opal_run's address exchange (tools/run/meeting.c), which this same process serves. */
#ifndef OPAL_TEST_JOB_CALLER_H
#define OPAL_TEST_JOB_CALLER_H

#include "opal/protocol/launch.h"
#include "tools/run/meeting.h"

#include <poll.h>
#include <stdlib.h>

/* What the ranks find in OPAL_JOB. */
static inline const char *job_of(const meeting *place) {
    const char *job = meeting_export(place) == OPAL_OK ? getenv("OPAL_JOB") : NULL;
    if (!job)
        abort();
    return job;
}

static inline void serve_all(meeting *place) {
    while (poll(&(struct pollfd){.fd = meeting_fd(place), .events = POLLIN}, 1, 0) == 1)
        if (meeting_serve(place) != OPAL_OK)
            abort();
}

/* Connects, sends `length` bytes unless `request` is NULL, and returns the socket. */
static inline int call(meeting *place, const void *request, size_t length) {
    struct sockaddr_un address;
    socklen_t address_length = opal__launch_address(job_of(place), &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, address_length) != 0 ||
        (request && send(fd, request, length, MSG_NOSIGNAL) != (ssize_t)length))
        abort();
    serve_all(place);
    return fd;
}

#endif
