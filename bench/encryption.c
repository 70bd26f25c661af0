/* One side of bench/encryption.sh. It has a clear link and an encrypted one to the other side, and
 * times them in turns. Side 0 prints `name value` lines, in microseconds for each message.
 *
 *     encryption SIDE INTERFACE      the two sides swap addresses over descriptors 3 (in) and 4 */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { FROM_OTHER = 3, TO_OTHER = 4, BATCHES = 101, WINDOW = 8, MIB = 1 << 20 };

static int side;
static opal_envelope other;
static char *buffers;

static void require(bool holds, const char *otherwise) {
    if (holds)
        return;
    fprintf(stderr, "side %d: %s\n", side, otherwise);
    exit(EXIT_FAILURE);
}

static void check(opal_status status) {
    if (status != OPAL_OK)
        require(false, opal_last_error());
}

static double microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

/* Each workload passes 2 * `count` messages. */

static void echo(opal_worker *worker, size_t length, int count) {
    for (int i = 0; i < count; i++) {
        if (side == 0)
            check(opal_send(worker, other, buffers, length));
        check(opal_recv(worker, other, buffers, length, NULL));
        if (side == 1)
            check(opal_send(worker, other, buffers, length));
    }
}

static void stream(opal_worker *worker, size_t length, int count) {
    opal_request requests[WINDOW];
    for (int sent = 0; sent < 2 * count; sent += WINDOW) {
        for (size_t i = 0; i < WINDOW; i++)
            check(side == 0
                      ? opal_isend(worker, other, buffers + i * length, length, &requests[i])
                      : opal_irecv(worker, other, buffers + i * length, length, &requests[i]));
        check(opal_request_wait_all(requests, WINDOW, OPAL_FOREVER));
    }
}

/* A batch is short, so that most are not interrupted by other work on the machine. */
static const struct {
    const char *name;
    void (*run)(opal_worker *worker, size_t length, int count);
    size_t length;
    int count;
} workloads[] = {{"echo_8", echo, 8, 50},
                 {"echo_32k", echo, 32 << 10, 5},
                 {"echo_1m", echo, MIB, 1},
                 {"stream_1m", stream, MIB, WINDOW / 2}};

static opal_worker *link_up(const char *interface, bool encrypted) {
    const char *settings[][2] = {{"transport", "self,tcp"},
                                 {"transport_tcp_if_include", interface},
                                 {"transport_tcp_encrypt", encrypted ? "true" : "false"},
                                 {"transport_base_spin", "10ms"}}; /* as a rank with its own core */
    opal_context *context;
    opal_worker *worker;
    check(opal_context_create(NULL, &context));
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        check(opal_param_set(context, settings[i][0], settings[i][1]));
    check(opal_worker_create(
        context, &(opal_worker_options){.size = sizeof(opal_worker_options), .id = side}, &worker));
    opal_context_destroy(context);

    /* The two addresses are alike in length, and short enough to pass a pipe in one piece. */
    size_t length;
    const void *address = opal_worker_address(worker, &length);
    require(write(TO_OTHER, address, length) == (ssize_t)length &&
                read(FROM_OTHER, buffers, length) == (ssize_t)length,
            "the addresses cannot be swapped");
    check(opal_worker_add_peer(worker, buffers, length, NULL));
    double start = microseconds();
    echo(worker, 8, 1);
    if (side == 0)
        printf("%s_link %.3f\n", encrypted ? "encrypted" : "clear", microseconds() - start);

    opal_peer_info info = {.size = sizeof info};
    check(opal_worker_peer_info(worker, other.peer, &info));
    require((strstr(info.detail, "encrypted") != NULL) == encrypted, info.detail);
    return worker;
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: encryption SIDE INTERFACE");
    side = *argv[1] == '1';
    other.peer = 1 - side;
    require((buffers = malloc((size_t)WINDOW * MIB)) != NULL, "no memory");
    memset(buffers, 1, (size_t)WINDOW * MIB);
    opal_worker *workers[2];
    for (int encrypted = 0; encrypted < 2; encrypted++)
        workers[encrypted] = link_up(argv[2], encrypted);

    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
        for (int turn = -20; turn < 2 * BATCHES; turn++) { /* the first ones warm up */
            int encrypted = turn & 1;
            echo(workers[encrypted], 8, 1);
            double start = microseconds();
            workloads[i].run(workers[encrypted], workloads[i].length, workloads[i].count);
            if (side == 0 && turn >= 0)
                printf("%s_%s %.3f\n", encrypted ? "encrypted" : "clear", workloads[i].name,
                       (microseconds() - start) / (2 * workloads[i].count));
        }
    }
    check(opal_worker_destroy(workers[0]));
    check(opal_worker_destroy(workers[1]));
    free(buffers);
    return EXIT_SUCCESS;
}
