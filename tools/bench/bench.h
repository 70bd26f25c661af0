/* The parts of opal_bench: main.c joins the job and runs one suite of workloads, tagged.c or ops.c,
 * and report.c repeats each workload and prints its time. */
#ifndef OPAL_TOOLS_BENCH_H
#define OPAL_TOOLS_BENCH_H

#include <opal.h>

#include <stdlib.h>
#include <time.h>

/* Set before a suite starts, and constant afterwards. */
typedef struct bench_job {
    bool parsable;
    int scale;
    opal_worker *worker;
    int rank; /* -1 until the job is joined */
    int size;
    int peer;       /* the next rank in the ring */
    double joining; /* the seconds that joining the job took */
} bench_job;

extern bench_job bench;

/* ---- The suites ---- */

void bench_tagged(void);
void bench_ops(void);

/* ---- report.c ---- */

/* A workload returns the seconds per operation. Every rank runs it, and rank 0's result counts. */
typedef double bench_workload(size_t bytes, int count);

/* Connects the ranks, and prints the name of their transport above the table. */
void bench_report_heading(void);

/* Prints the median time of several runs, as NAME_BYTES_ns or under its title. */
void bench_report(const char *name, const char *title, bench_workload *run, size_t bytes,
                  int count);

void bench_print_row(const char *title, double time, size_t bytes);
void bench_flush(void);

/* Prints opal_last_error(), and exits. */
_Noreturn void bench_fail(void);

/* ---- Helpers ---- */

static inline void check(opal_status status) {
    if (status != OPAL_OK)
        bench_fail();
}

static inline double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline double now(void) {
    return seconds(CLOCK_MONOTONIC);
}

/* Allocates page-aligned memory, which the caller frees. */
static inline void *allocate(size_t bytes) {
    void *buffer = aligned_alloc(4096, bytes);
    check(buffer ? OPAL_OK : OPAL_FAIL_MEMORY());
    return buffer;
}

#endif
