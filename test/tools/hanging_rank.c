/* A rank that never ends, for the tests of opal_top. Its argument names one of the ways below. Each
 * rank writes its process id to WAY.RANK.pid, and its address to WAY.RANK.address. */
#include <opal.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char payload[] = "the payload is private";
static opal_context *context;
static opal_worker *worker;
static int rank, size, next, previous;

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "hanging_rank: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static void join(void) {
    opal_job *job;
    check(opal_job_join(context, 0, &job));
    worker = opal_job_worker(job);
    rank = opal_job_rank(job);
    size = opal_job_size(job);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
}

static void send_to(int peer, int tag, int channel) {
    check(opal_send(worker, (opal_envelope){peer, tag, channel}, payload, sizeof payload));
}

static void receive(int peer, int tag) {
    char buffer[sizeof payload];
    check(opal_recv(worker, (opal_envelope){peer, tag}, buffer, sizeof buffer, NULL));
}

static void cycle(void) {
    receive(previous, 7);
}

static void sends(void) {
    check(opal_ssend(worker, (opal_envelope){next, 9}, payload, sizeof payload));
}

static void tests(void) {
    opal_request request;
    check(opal_irecv(worker, (opal_envelope){previous, 7}, NULL, 0, &request));
    while (opal_request_test(&request) == OPAL_PENDING)
        usleep(1000);
}

static void timed(void) {
    opal_envelope from = {previous, 7};
    opal_request request;
    check(opal_irecv(worker, from, NULL, 0, &request));
    check(opal_request_wait(&request, rank ? OPAL_FOREVER : OPAL_MILLISECONDS(600000)));
}

static void timed_probe(void) {
    check(opal_probe(worker, (opal_envelope){rank ? previous : OPAL_ANY_PEER, 7},
                     rank ? OPAL_FOREVER : OPAL_MILLISECONDS(600000), NULL, NULL));
}

static void tags(void) {
    if (rank == 1)
        send_to(0, 42, 0);
    receive(1 - rank, rank == 0 ? 41 : 1);
}

static void channels(void) {
    if (rank == 1)
        send_to(0, 41, 3);
    receive(1 - rank, rank == 0 ? 41 : 1);
}

static void handler(void) {
    if (rank == 0)
        check(opal_am_send(worker, 1, 12, payload, sizeof payload, NULL, 0, NULL));
    receive(1 - rank, 1);
}

static void barrier(void) {
    if (next == 0)
        receive(0, 5);
    check(opal_barrier(worker));
}

/* To a snapshot, a rank that sleeps is one that computes. */
static void computing(void) {
    while (next == 0)
        pause();
    receive(next, 3);
}

static void stopped(void) {
    if (next == 0)
        raise(SIGSTOP);
    check(opal_barrier(worker));
}

static void busy(void) {
    for (;; usleep(1000)) {
        send_to(next, 1, 0);
        receive(previous, 1);
    }
}

/* When rank 0 comes back from computing, each has long had a receive from the other pending. */
static void phases(void) {
    while (rank == 1) {
        usleep(20000);
        send_to(0, 1, 0);
        receive(0, 1);
    }
    for (opal_request request;;) {
        char buffer[sizeof payload];
        check(opal_irecv(worker, (opal_envelope){1, 1}, buffer, sizeof buffer, &request));
        opal_request_test(&request);
        usleep(600000);
        check(opal_request_wait(&request, OPAL_FOREVER));
        send_to(1, 1, 0);
    }
}

static void server(void) {
    opal_request request;
    check(opal_irecv(worker, (opal_envelope){OPAL_ANY_PEER, OPAL_ANY_TAG}, NULL, 0, &request));
    for (;;)
        opal_worker_progress(worker, OPAL_FOREVER);
}

static void twice(void) {
    join();
    cycle();
}

static void leave_note(const char *way, const char *kind, const void *bytes, size_t length) {
    char path[64];
    snprintf(path, sizeof path, "%s.%d.%s", way, rank, kind);
    FILE *file = fopen(path, "w");
    if (!file || fwrite(bytes, 1, length, file) != length || fclose(file) != 0)
        check(OPAL_FAIL_ERRNO("cannot write %s", path));
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } ways[] = {{"cycle", cycle},       {"sends", sends},
                {"tests", tests},       {"tags", tags},
                {"channels", channels}, {"handler", handler},
                {"barrier", barrier},   {"computing", computing},
                {"stopped", stopped},   {"busy", busy},
                {"phases", phases},     {"server", server},
                {"twice", twice},       {"late", cycle},
                {"timed", timed},       {"timed_probe", timed_probe}};
    for (size_t i = 0; argc == 2 && i < sizeof ways / sizeof *ways; i++) {
        if (strcmp(argv[1], ways[i].name) != 0)
            continue;
        check(opal_context_create(NULL, &context));
        join();
        char process[16];
        size_t length;
        const void *address = opal_worker_address(worker, &length);
        leave_note(argv[1], "address", address, length);
        leave_note(argv[1], "pid", process, snprintf(process, sizeof process, "%d", getpid()));
        ways[i].run();
    }
    return EXIT_FAILURE;
}
