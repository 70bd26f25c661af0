/* Times messages of every size between two ranks, in four ways: one `name value` line per figure.
 * With -DSWEEP_MPI it is an MPI program, and otherwise libopal's, so both do the very same work.
 *
 *     sweep LEAST_BYTES MOST_BYTES [oneway|both|cold|unaligned]... */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { REPEATS = 3, MAX_BYTES = 64 << 20, POOL_BYTES = 2 * MAX_BYTES, PAGE = 4096 };

static int rank, size;
static char *out, *in;

static void fail(const char *why) {
    fprintf(stderr, "sweep: %s\n", why);
    exit(EXIT_FAILURE);
}

#ifdef SWEEP_MPI
#include <mpi.h>

static void join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static void put(const char *from, size_t bytes) {
    MPI_Send(from, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
}

static void get(char *into, size_t bytes) {
    MPI_Recv(into, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void swap(const char *from, char *into, size_t bytes) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(into, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(from, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
}

static void leave(void) {
    MPI_Finalize();
}
#else
#include <opal.h>

static opal_context *context;
static opal_job *job;
static opal_worker *worker;
static opal_envelope other;

static void check(opal_status status) {
    if (status != OPAL_OK)
        fail(opal_last_error());
}

static void join(void) {
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));
    worker = opal_job_worker(job);
    rank = opal_job_rank(job);
    size = opal_job_size(job);
    other.peer = 1 - rank;
}

static void put(const char *from, size_t bytes) {
    check(opal_send(worker, other, from, bytes));
}

static void get(char *into, size_t bytes) {
    check(opal_recv(worker, other, into, bytes, NULL));
}

static void swap(const char *from, char *into, size_t bytes) {
    opal_request requests[2];
    check(opal_irecv(worker, other, into, bytes, &requests[0]));
    check(opal_isend(worker, other, from, bytes, &requests[1]));
    check(opal_request_wait_all(requests, 2, OPAL_FOREVER));
}

static void leave(void) {
    check(opal_job_leave(job));
    opal_context_destroy(context);
}
#endif

static void echo(const char *from, char *into, size_t bytes) {
    if (rank == 0)
        put(from, bytes);
    get(into, bytes);
    if (rank == 1)
        put(from, bytes);
}

/* Each side returns the buffer it received, so the bytes are freshly written. */
static void oneway(size_t bytes) {
    echo(in, in, bytes);
}

/* Both send at once, and then send on what they received. */
static void both(size_t bytes) {
    swap(out, in, bytes);
    swap(in, out, bytes);
}

/* The buffers move through more memory than the caches hold, in steps of more than a page. */
static void cold(size_t bytes) {
    static size_t at;
    if (at + bytes > POOL_BYTES)
        at = 0;
    echo(out + at, in + at, bytes);
    at += (bytes + 63) / 64 * 64 + (bytes < MAX_BYTES ? PAGE + 64 : 0);
}

/* The two sides are out of line with each other too. */
static void unaligned(size_t bytes) {
    char *buffer = in + (rank == 0 ? 1 : 43);
    echo(buffer, buffer, bytes);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Prints the time of one step, of the two in a trip: the best of REPEATS runs after a warm-up. */
static void report(const char *name, void (*trip)(size_t), size_t bytes) {
    size_t trips = 1 + (12 << 20) / (bytes + PAGE);
    double best = 0;
    for (int r = 0; r <= REPEATS; r++) {
        swap(out, in, 0);
        double start = now();
        for (size_t i = 0; i < trips; i++)
            trip(bytes);
        double took = (now() - start) / (double)trips / 2;
        best = r <= 1 || took < best ? took : best;
    }
    if (rank == 0)
        printf("%s_%zu_ns %.1f\n", name, bytes, best * 1e9);
}

/* The powers of two, and the sizes halfway between them, where a limit has just been passed. */
static size_t next_size(size_t bytes) {
    return bytes & (bytes - 1) ? bytes / 3 * 4 : bytes + (bytes + 1) / 2;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*trip)(size_t);
    } ways[] = {{"oneway", oneway}, {"both", both}, {"cold", cold}, {"unaligned", unaligned}};

    join();
    if (size != 2 || argc < 4)
        fail("run two ranks of: sweep LEAST_BYTES MOST_BYTES [oneway|both|cold|unaligned]...");
    size_t least = strtoul(argv[1], NULL, 10), most = strtoul(argv[2], NULL, 10);
    out = aligned_alloc(PAGE, POOL_BYTES);
    in = aligned_alloc(PAGE, POOL_BYTES);
    if (!out || !in)
        fail("out of memory");
    memset(out, 1, POOL_BYTES);
    memset(in, 2, POOL_BYTES);

    for (int i = 3; i < argc; i++) {
        size_t way = 0;
        while (strcmp(argv[i], ways[way].name) != 0)
            if (++way == sizeof ways / sizeof *ways)
                fail("the ways are oneway, both, cold and unaligned");
        for (size_t bytes = 1; bytes <= most && bytes <= MAX_BYTES; bytes = next_size(bytes))
            if (bytes >= least)
                report(ways[way].name, ways[way].trip, bytes);
    }
    leave();
    return EXIT_SUCCESS;
}
