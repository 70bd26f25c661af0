/* A worker in a host's own poll() loop; epoll takes the same descriptor. Rank 0 sleeps until either
 * its standard input or a message is ready. It sends its input to rank 1, and prints what comes
 * back in capitals.
 *
 *     cc event_loop.c -o event_loop $(pkg-config --cflags --libs opal)
 *     opal_run -n 2 ./event_loop */
#define _POSIX_C_SOURCE 200809L
#include <opal.h>

#include <ctype.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CHUNK = 1024, IN_FLIGHT_MAX = 64 };

/* An empty message stands for the end of the input, in both directions. */
typedef struct client {
    opal_worker *worker;
    opal_request reply;
    char text[CHUNK];
    int in_flight;
    bool input_ended, finished;
} client;

static const opal_envelope to_client = {.peer = 0}, to_server = {.peer = 1};

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "event_loop: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static void on_reply(opal_request *reply, void *arg);

static void expect_reply(client *self) {
    check(opal_irecv(self->worker, to_server, self->text, sizeof self->text, &self->reply));
    opal_request_on_done(&self->reply, on_reply, self);
}

static void on_reply(opal_request *reply, void *arg) {
    client *self = arg;
    check(reply->status);
    fwrite(self->text, 1, reply->received.length, stdout);
    fflush(stdout);
    self->in_flight--;
    self->finished = reply->received.length == 0;
    if (!self->finished)
        expect_reply(self);
}

static void on_input(client *self) {
    char text[CHUNK];
    ssize_t length = read(STDIN_FILENO, text, sizeof text);
    check(length < 0 ? OPAL_FAIL_ERRNO("cannot read the input") : OPAL_OK);
    check(opal_bsend(self->worker, to_server, text, (size_t)length)); /* this never waits */
    self->in_flight++;
    self->input_ended = length == 0;
}

static void run_client(opal_worker *worker) {
    client self = {.worker = worker};
    expect_reply(&self);
    while (!self.finished) {
        bool wants_input = !self.input_ended && self.in_flight < IN_FLIGHT_MAX;
        struct pollfd watched[] = {{.fd = wants_input ? STDIN_FILENO : -1, .events = POLLIN},
                                   {.fd = opal_worker_fd(worker), .events = POLLIN}};

        /* Arm the worker just before poll(), and sleep only if it has no work pending. */
        opal_status armed = opal_worker_arm(worker);
        check(armed == OPAL_AGAIN ? OPAL_OK : armed);
        if (poll(watched, 2, armed == OPAL_OK ? -1 : 0) < 0 && errno != EINTR)
            check(OPAL_FAIL_ERRNO("cannot poll"));

        if (watched[0].revents)
            on_input(&self);
        opal_status moved = opal_worker_progress(worker, 0); /* this runs on_reply() */
        check(moved == OPAL_ERR_TIMEOUT ? OPAL_OK : moved);
    }
}

static void run_server(opal_worker *worker) {
    opal_received got;
    do {
        unsigned char text[CHUNK];
        check(opal_recv(worker, to_client, text, sizeof text, &got));
        for (size_t i = 0; i < got.length; i++)
            text[i] = (unsigned char)toupper(text[i]);
        check(opal_send(worker, to_client, text, got.length));
    } while (got.length > 0);
}

int main(void) {
    opal_context *context;
    opal_job *job;
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));
    if (opal_job_size(job) != 2)
        check(OPAL_FAIL(OPAL_ERR_ARGUMENT, "this takes two ranks"));

    (opal_job_rank(job) == 0 ? run_client : run_server)(opal_job_worker(job));

    check(opal_job_leave(job));
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
