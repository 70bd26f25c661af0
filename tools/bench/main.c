/* opal_bench: with two ranks, the workloads of bench/mpi_bench.c, with the same counts and names.
 * Keep the two alike, since `make bench` sets their figures side by side. */
#include <opal.h>

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WINDOW = 64, REPEATS = 5, MAX_BYTES = 16 << 20, IDLE_MILLISECONDS = 3000 };

static const char help[] = "Usage: opal_run -n N opal_bench [--parsable] [--scale N]\n"
                           "Times messages between two ranks, or round a ring of more.\n"
                           "\n"
                           "  --parsable  print only `name value` lines\n"
                           "  --scale N   divide the counts and the idle wait by N\n"
                           "  --help, --version\n";

static bool parsable;
static int scale = 1;
static opal_worker *worker;
static int rank = -1, size, peer;
static char *out, *in;

static void check(opal_status status) {
    if (status == OPAL_OK)
        return;
    if (rank >= 0)
        fprintf(stderr, "opal_bench: rank %d: %s\n", rank, opal_last_error());
    else
        fprintf(stderr, "opal_bench: %s\n", opal_last_error());
    exit(EXIT_FAILURE);
}

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double now(void) {
    return seconds(CLOCK_MONOTONIC);
}

static opal_envelope tagged(int tag) {
    return (opal_envelope){.peer = peer, .tag = tag};
}

/* ---- The workloads ---- */

typedef opal_status send_fn(opal_worker *, opal_envelope, const void *, size_t);

/* Seconds one way. Each side returns the buffer it received, so the bytes are freshly written. */
static double echo(send_fn *send, size_t bytes, int rounds) {
    double start = now();
    for (int i = 0; i < rounds; i++) {
        if (rank == 0)
            check(send(worker, tagged(0), in, bytes));
        check(opal_recv(worker, tagged(0), in, bytes, NULL));
        if (rank == 1)
            check(send(worker, tagged(0), in, bytes));
    }
    return (now() - start) / rounds / 2;
}

static double latency(size_t bytes, int rounds) {
    return echo(opal_send, bytes, rounds);
}

static double bsend_latency(size_t bytes, int rounds) {
    return echo(opal_bsend, bytes, rounds);
}

/* Seconds a message, WINDOW in flight. */
static double stream(size_t bytes, int rounds) {
    opal_request requests[WINDOW];
    double start = now();
    for (int i = 0; i < rounds; i++) {
        for (size_t w = 0; w < WINDOW; w++)
            check(rank == 0 ? opal_isend(worker, tagged(1), out + w * bytes, bytes, &requests[w])
                            : opal_irecv(worker, tagged(1), in + w * bytes, bytes, &requests[w]));
        check(opal_request_wait_all(requests, WINDOW, OPAL_FOREVER));
        check(rank == 0 ? opal_recv(worker, tagged(2), NULL, 0, NULL)
                        : opal_send(worker, tagged(2), NULL, 0));
    }
    return (now() - start) / rounds / WINDOW;
}

/* Seconds a receive, with `depth` unexpected messages taken in reverse order. */
static double deep_match(size_t bytes, int depth) {
    if (rank == 1) {
        for (int tag = 0; tag < depth; tag++)
            check(opal_send(worker, tagged(tag), out, bytes));
        return 0;
    }
    opal_received last;
    check(opal_probe(worker, tagged(depth - 1), OPAL_FOREVER, &last, NULL));
    double start = now();
    for (int tag = depth - 1; tag >= 0; tag--)
        check(opal_recv(worker, tagged(tag), in, bytes, NULL));
    return (now() - start) / depth;
}

/* Seconds a hop, for a token that goes round all ranks. */
static double ring(size_t bytes, int laps) {
    opal_envelope previous = {.peer = (rank + size - 1) % size};
    double start = now();
    for (int i = 0; i < laps; i++) {
        if (rank == 0)
            check(opal_send(worker, tagged(0), in, bytes));
        check(opal_recv(worker, previous, in, bytes, NULL));
        if (rank != 0)
            check(opal_send(worker, tagged(0), in, bytes));
    }
    return (now() - start) / laps / size;
}

/* The percentage of a core that rank 0 uses while it waits. A rank spins for some milliseconds
 * before it sleeps, so a wait that --scale has shortened shows a larger share. */
static double idle(void) {
    check(opal_barrier(worker));
    if (rank == 1) {
        long wait = IDLE_MILLISECONDS / scale;
        nanosleep(&(struct timespec){.tv_sec = wait / 1000, .tv_nsec = wait % 1000 * 1000000},
                  NULL);
        check(opal_send(worker, tagged(3), NULL, 0));
        return 0;
    }
    double cpu = seconds(CLOCK_PROCESS_CPUTIME_ID), wall = now();
    check(opal_recv(worker, tagged(3), NULL, 0, NULL));
    return 100 * (seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu) / (now() - wall);
}

/* ---- Reporting ---- */

static void flush(void) {
    if (fflush(stdout) != 0)
        check(OPAL_FAIL_ERRNO("cannot write the figures"));
}

static void print_row(const char *title, double time, size_t bytes) {
    printf("  %-34s", title);
    if (time < 1e-6)
        printf("%7.1f ns", time * 1e9);
    else
        printf("%7.2f %s", time * (time < 1e-3 ? 1e6 : 1e3), time < 1e-3 ? "us" : "ms");
    if (bytes >= 1024)
        printf("%9.2f GB/s", (double)bytes / time * 1e-9);
    putchar('\n');
}

static int by_value(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Gives the median of REPEATS runs, after one to warm up. */
static void report(const char *name, const char *title, double (*run)(size_t, int), size_t bytes,
                   int count) {
    double seen[REPEATS + 1];
    for (int r = 0; r <= REPEATS; r++) {
        check(opal_barrier(worker));
        seen[r] = run(bytes, count > 0 ? count : 1);
    }
    if (rank != 0)
        return;
    qsort(seen + 1, REPEATS, sizeof *seen, by_value);
    double median = seen[1 + REPEATS / 2];
    if (parsable)
        printf("%s_%zu_ns %.1f\n", name, bytes, median * 1e9);
    else
        print_row(title, median, bytes);
    flush();
}

static void report_start(double joining) {
    /* A link is made on first use, and only then has a transport. */
    check(opal_barrier(worker));
    if (rank != 0)
        return;
    if (parsable) {
        printf("init_ms %.1f\n", joining * 1e3);
    } else {
        opal_peer_info link = {.size = sizeof link};
        check(opal_worker_peer_info(worker, peer, &link));
        printf("%d ranks over %s\n", size, link.transport);
        print_row("joining the job", joining, 0);
    }
    flush();
}

static void report_pair(void) {
    report("latency", "8 B, one way", latency, 8, 50000 / scale);
    report("latency", "1 KiB, one way", latency, 1024, 20000 / scale);
    report("latency", "64 KiB, one way", latency, 65536, 1000 / scale);
    report("latency", "1 MiB, one way", latency, 1 << 20, 100);
    report("latency", "16 MiB, one way", latency, MAX_BYTES, 6);
    report("bsend", "8 B buffered send, one way", bsend_latency, 8, 50000 / scale);
    report("stream", "8 B in a stream, a message", stream, 8, 3000 / scale);
    report("match10k", "a match among 10,000 messages", deep_match, 8, 10000);

    double percent = idle();
    if (rank == 0 && parsable)
        printf("idle_cpu_percent %.2f\n", percent);
    else if (rank == 0)
        printf("  %-34s%7.2f %% of a core\n", "waiting for a message", percent);
    flush();
}

/* ---- Starting ---- */

static void parse_options(int argc, char **argv) {
    static const struct option known[] = {{"parsable", no_argument, NULL, 'p'},
                                          {"scale", required_argument, NULL, 's'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'V'},
                                          {NULL, 0, NULL, 0}};
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (option == 'p') {
            parsable = true;
        } else if (option == 's') {
            char *end = NULL;
            long number = strtol(optarg, &end, 10);
            if (*end || number < 1 || number > INT_MAX)
                check(OPAL_FAIL(OPAL_ERR_ARGUMENT, "--scale is \"%s\"; give a whole number from 1",
                                optarg));
            scale = (int)number;
        } else if (option == 'h' || option == 'V') {
            if (option == 'h')
                fputs(help, stdout);
            else
                printf("opal_bench (libopal) %s\n", opal_library_version());
            flush();
            exit(EXIT_SUCCESS);
        } else {
            check(OPAL_FAIL(OPAL_ERR_ARGUMENT, "see opal_bench --help"));
        }
    }
    if (optind < argc)
        check(OPAL_FAIL(OPAL_ERR_ARGUMENT, "\"%s\" is no option; see opal_bench --help",
                        argv[optind]));
}

static char *allocate(void) {
    char *buffer = aligned_alloc(4096, MAX_BYTES);
    check(buffer ? OPAL_OK : OPAL_FAIL_MEMORY());
    return buffer;
}

int main(int argc, char **argv) {
    parse_options(argc, argv);
    static opal_context *context;
    static opal_job *job;
    double start = now();
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));
    double joining = now() - start;

    size = opal_job_size(job);
    if (size < 2)
        check(
            OPAL_FAIL(OPAL_ERR_ARGUMENT, "this takes two ranks or more: opal_run -n 2 opal_bench"));
    worker = opal_job_worker(job);
    rank = opal_job_rank(job);
    peer = (rank + 1) % size;
    out = memset(allocate(), 1, MAX_BYTES);
    in = memset(allocate(), 2, MAX_BYTES);
    char *spare = allocate();
    check(opal_worker_attach_buffer(worker, spare, MAX_BYTES));

    report_start(joining);
    if (size > 2)
        report("ring", "8 B round a ring, a hop", ring, 8, 200 / scale);
    else
        report_pair();

    check(opal_barrier(worker));
    check(opal_job_leave(job));
    opal_context_destroy(context);
    free(spare);
    free(in);
    free(out);
    return EXIT_SUCCESS;
}
