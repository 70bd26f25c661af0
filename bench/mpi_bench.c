/* The workloads of opal_bench, written against MPI: one `name value` line per figure. It takes two
 * ranks, each bound to a core.
 *
 *     mpi_bench [SCALE [FIGURE...]]
 *
 * SCALE divides the counts and the idle wait. With no FIGURE it measures all. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WINDOW = 64, REPEATS = 5, MAX_BYTES = 16 << 20, IDLE_MICROSECONDS = 3000000 };
static int rank, peer;
static char *out, *in;
static char **figures; /* ends with NULL */

static double clock_s(clockid_t id) {
    struct timespec t;
    clock_gettime(id, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}
static double now(void) {
    return clock_s(CLOCK_MONOTONIC);
}
static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

typedef int send_fn(const void *, int, MPI_Datatype, int, int, MPI_Comm);

/*
 * The one-way latency. Each side sends back the buffer it received, so the bytes are freshly
 * written.
 */
static double echo(send_fn *send, int bytes, int rounds) {
    double start = now();
    for (int i = 0; i < rounds; i++) {
        if (rank == 0)
            send(in, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        MPI_Recv(in, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            send(in, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    }
    return (now() - start) / rounds / 2;
}
static double latency(int bytes, int rounds) {
    return echo(MPI_Send, bytes, rounds);
}
static double bsend_latency(int bytes, int rounds) {
    return echo(MPI_Bsend, bytes, rounds);
}

/* Seconds per message, with WINDOW in flight. */
static double stream(int bytes, int rounds) {
    MPI_Request requests[WINDOW];
    double start = now();
    for (int i = 0; i < rounds; i++) {
        for (int w = 0; w < WINDOW; w++) {
            if (rank == 0)
                MPI_Isend(out + (size_t)w * bytes, bytes, MPI_BYTE, peer, 1, MPI_COMM_WORLD,
                          &requests[w]);
            else
                MPI_Irecv(in + (size_t)w * bytes, bytes, MPI_BYTE, peer, 1, MPI_COMM_WORLD,
                          &requests[w]);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        if (rank == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, peer, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, peer, 2, MPI_COMM_WORLD);
    }
    return (now() - start) / rounds / WINDOW;
}

/* Seconds per receive, with `depth` unexpected messages taken in reverse order. */
static double deep_match(int bytes, int depth) {
    double took = 0;
    if (rank == 1) {
        for (int tag = 0; tag < depth; tag++)
            MPI_Send(out, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
    } else {
        MPI_Probe(peer, depth - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        double start = now();
        for (int tag = depth - 1; tag >= 0; tag--)
            MPI_Recv(in, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        took = now() - start;
    }
    return took / depth;
}

/* Seconds per sum of doubles, from a buffer that does not change into another. */
static double allreduce(int bytes, int rounds) {
    double *addends = (double *)out, *sums = memset(in, 0, (size_t)bytes);
    int count = bytes / (int)sizeof *sums;
    for (int i = 0; i < count; i++)
        addends[i] = i + rank;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    for (int i = 0; i < rounds; i++)
        MPI_Allreduce(addends, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    double took = now() - start;
    for (int i = 0; i < count; i++) {
        if (sums[i] != 2 * i + 1) {
            fprintf(stderr, "rank %d: sum %d is %g\n", rank, i, sums[i]);
            MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        }
    }
    return took / rounds;
}

static bool wanted(const char *figure) {
    for (char **each = figures; *each; each++)
        if (strcmp(*each, figure) == 0)
            return true;
    return !*figures;
}

static void report(const char *name, double (*run)(int, int), int bytes, int count) {
    char figure[64];
    snprintf(figure, sizeof figure, "%s_%d_ns", name, bytes);
    if (!wanted(figure))
        return;
    double seen[REPEATS + 1];
    for (int r = 0; r <= REPEATS; r++) {
        MPI_Barrier(MPI_COMM_WORLD);
        seen[r] = run(bytes, count > 0 ? count : 1);
    }
    qsort(seen + 1, REPEATS, sizeof *seen, by_value);
    if (rank == 0)
        printf("%s %.1f\n", figure, seen[1 + REPEATS / 2] * 1e9);
}

/* The percentage of a core that rank 0 uses while it waits. */
static void report_idle(int microseconds) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        usleep((useconds_t)microseconds);
        MPI_Send(NULL, 0, MPI_BYTE, peer, 3, MPI_COMM_WORLD);
        return;
    }
    double cpu = clock_s(CLOCK_PROCESS_CPUTIME_ID), wall = now();
    MPI_Recv(NULL, 0, MPI_BYTE, peer, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    printf("idle_cpu_percent %.2f\n",
           100 * (clock_s(CLOCK_PROCESS_CPUTIME_ID) - cpu) / (now() - wall));
}

int main(int argc, char **argv) {
    int scale = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1;
    figures = argv + (argc > 1 ? 2 : 1);
    double start = now();
    MPI_Init(&argc, &argv);
    double init = now() - start;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    peer = 1 - rank;
    out = memset(aligned_alloc(4096, MAX_BYTES), 1, MAX_BYTES);
    in = memset(aligned_alloc(4096, MAX_BYTES), 2, MAX_BYTES);
    MPI_Buffer_attach(malloc(MAX_BYTES), MAX_BYTES);
    if (rank == 0)
        printf("init_ms %.1f\n", init * 1e3);
    report("latency", latency, 8, 50000 / scale);
    report("latency", latency, 1024, 20000 / scale);
    report("latency", latency, 65536, 1000 / scale);
    report("latency", latency, 1 << 20, 100);
    report("latency", latency, MAX_BYTES, 6);
    report("bsend", bsend_latency, 8, 50000 / scale);
    report("stream", stream, 8, 3000 / scale);
    report("match10k", deep_match, 8, 10000);
    report("allreduce", allreduce, 8, 50000 / scale);
    report("allreduce", allreduce, 1 << 20, 200 / scale);
    if (wanted("idle_cpu_percent"))
        report_idle(IDLE_MICROSECONDS / scale);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
