/* Tagged messages: with two ranks, the workloads of bench/mpi_bench.c, with the same counts and
 * names. Keep the two alike, since `make bench` sets their figures side by side. */
#include "tools/bench/bench.h"

#include <stdio.h>
#include <string.h>

enum { WINDOW = 64, MAX_BYTES = 16 << 20, IDLE_MILLISECONDS = 3000 };

static char *out, *in;

static opal_envelope tagged(int tag) {
    return (opal_envelope){.peer = bench.peer, .tag = tag};
}

/* ---- The workloads ---- */

typedef opal_status send_fn(opal_worker *, opal_envelope, const void *, size_t);

/*
 * The one-way latency. Each side sends back the buffer it received, so the bytes are freshly
 * written.
 */
static double echo(send_fn *send, size_t bytes, int rounds) {
    double start = now();
    for (int i = 0; i < rounds; i++) {
        if (bench.rank == 0)
            check(send(bench.worker, tagged(0), in, bytes));
        check(opal_recv(bench.worker, tagged(0), in, bytes, NULL));
        if (bench.rank == 1)
            check(send(bench.worker, tagged(0), in, bytes));
    }
    return (now() - start) / rounds / 2;
}

static double latency(size_t bytes, int rounds) {
    return echo(opal_send, bytes, rounds);
}

static double bsend_latency(size_t bytes, int rounds) {
    return echo(opal_bsend, bytes, rounds);
}

/* Seconds per message, with WINDOW in flight. */
static double stream(size_t bytes, int rounds) {
    opal_request requests[WINDOW];
    double start = now();
    for (int i = 0; i < rounds; i++) {
        for (size_t w = 0; w < WINDOW; w++)
            check(bench.rank == 0
                      ? opal_isend(bench.worker, tagged(1), out + w * bytes, bytes, &requests[w])
                      : opal_irecv(bench.worker, tagged(1), in + w * bytes, bytes, &requests[w]));
        check(opal_request_wait_all(requests, WINDOW, OPAL_FOREVER));
        check(bench.rank == 0 ? opal_recv(bench.worker, tagged(2), NULL, 0, NULL)
                              : opal_send(bench.worker, tagged(2), NULL, 0));
    }
    return (now() - start) / rounds / WINDOW;
}

/* Seconds per receive, with `depth` unexpected messages taken in reverse order. */
static double deep_match(size_t bytes, int depth) {
    if (bench.rank == 1) {
        for (int tag = 0; tag < depth; tag++)
            check(opal_send(bench.worker, tagged(tag), out, bytes));
        return 0;
    }
    opal_received last;
    check(opal_probe(bench.worker, tagged(depth - 1), OPAL_FOREVER, &last, NULL));
    double start = now();
    for (int tag = depth - 1; tag >= 0; tag--)
        check(opal_recv(bench.worker, tagged(tag), in, bytes, NULL));
    return (now() - start) / depth;
}

/* Seconds per hop, for a token that goes round all ranks. */
static double ring(size_t bytes, int laps) {
    opal_envelope previous = {.peer = (bench.rank + bench.size - 1) % bench.size};
    double start = now();
    for (int i = 0; i < laps; i++) {
        if (bench.rank == 0)
            check(opal_send(bench.worker, tagged(0), in, bytes));
        check(opal_recv(bench.worker, previous, in, bytes, NULL));
        if (bench.rank != 0)
            check(opal_send(bench.worker, tagged(0), in, bytes));
    }
    return (now() - start) / laps / bench.size;
}

/* The percentage of a core that rank 0 uses while it waits. A rank spins for some milliseconds
 * before it sleeps, so a wait that --scale has shortened shows a larger share. */
static double idle(void) {
    check(opal_barrier(bench.worker));
    if (bench.rank == 1) {
        long wait = IDLE_MILLISECONDS / bench.scale;
        nanosleep(&(struct timespec){.tv_sec = wait / 1000, .tv_nsec = wait % 1000 * 1000000},
                  NULL);
        check(opal_send(bench.worker, tagged(3), NULL, 0));
        return 0;
    }
    double cpu = seconds(CLOCK_PROCESS_CPUTIME_ID), wall = now();
    check(opal_recv(bench.worker, tagged(3), NULL, 0, NULL));
    return 100 * (seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu) / (now() - wall);
}

/* ---- The suite ---- */

static void report_joining(void) {
    if (bench.rank == 0 && bench.parsable)
        printf("init_ms %.1f\n", bench.joining * 1e3);
    else if (bench.rank == 0)
        bench_print_row("joining the job", bench.joining, 0);
    bench_flush();
}

static void report_pair(void) {
    bench_report("latency", "8 B, one way", latency, 8, 50000 / bench.scale);
    bench_report("latency", "1 KiB, one way", latency, 1024, 20000 / bench.scale);
    bench_report("latency", "64 KiB, one way", latency, 65536, 1000 / bench.scale);
    bench_report("latency", "1 MiB, one way", latency, 1 << 20, 100);
    bench_report("latency", "16 MiB, one way", latency, MAX_BYTES, 6);
    bench_report("bsend", "8 B buffered send, one way", bsend_latency, 8, 50000 / bench.scale);
    bench_report("stream", "8 B in a stream, a message", stream, 8, 3000 / bench.scale);
    bench_report("match10k", "a match among 10,000 messages", deep_match, 8, 10000);

    double percent = idle();
    if (bench.rank == 0 && bench.parsable)
        printf("idle_cpu_percent %.2f\n", percent);
    else if (bench.rank == 0)
        printf("  %-34s%7.2f %% of a core\n", "waiting for a message", percent);
    bench_flush();
}

void bench_tagged(void) {
    out = memset(allocate(MAX_BYTES), 1, MAX_BYTES);
    in = memset(allocate(MAX_BYTES), 2, MAX_BYTES);
    char *spare = allocate(MAX_BYTES);
    check(opal_worker_attach_buffer(bench.worker, spare, MAX_BYTES));

    bench_report_heading();
    report_joining();
    if (bench.size > 2)
        bench_report("ring", "8 B round a ring, a hop", ring, 8, 200 / bench.scale);
    else
        report_pair();

    check(opal_worker_flush(bench.worker, OPAL_FOREVER));
    check(opal_worker_attach_buffer(bench.worker, NULL, 0));
    free(spare);
    free(in);
    free(out);
}
