/*
 * Measures what libopal costs each rank: `scale ring` or `scale all`, under any launcher. Each rank
 * swaps a short message with its two neighbours or with everyone. Rank 0 prints the medians over
 * all ranks of what libopal has added by then, the launcher's client library included:
 *
 *     join_ms join_cpu_ms link_cpu_ms private_kib shared_kib descriptors
 */
#include <opal.h>

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { JOIN_MS, JOIN_CPU_MS, LINK_CPU_MS, PRIVATE_KIB, SHARED_KIB, DESCRIPTORS, FIGURES };
enum { TAG_SWAP, TAG_TOKEN };

static opal_worker *worker;
static int rank, size;

static void require(bool condition, const char *why) {
    if (!condition) {
        fprintf(stderr, "scale: %s\n", why);
        exit(EXIT_FAILURE);
    }
}

static void check(opal_status status) {
    require(status == OPAL_OK, opal_last_error());
}

static double milliseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec * 1e-6;
}

static double status_kib(const char *field) {
    FILE *status = fopen("/proc/self/status", "r");
    require(status != NULL, "cannot read /proc/self/status");
    char line[256];
    while (fgets(line, sizeof line, status) && strncmp(line, field, strlen(field)) != 0)
        continue;
    require(!feof(status), "/proc/self/status lacks a field");
    fclose(status);
    return strtod(line + strlen(field), NULL);
}

/* Adds the process's descriptors and resident memory to the figures, multiplied by `sign`. */
static void count_holdings(double *figures, int sign) {
    DIR *folder = opendir("/proc/self/fd");
    require(folder != NULL, "cannot read /proc/self/fd");
    while (readdir(folder))
        figures[DESCRIPTORS] += sign;
    closedir(folder);
    figures[PRIVATE_KIB] += sign * status_kib("RssAnon:");
    figures[SHARED_KIB] += sign * status_kib("RssShmem:");
}

static opal_envelope neighbour(int distance, int tag) {
    return (opal_envelope){.peer = (rank + size + distance) % size, .tag = tag};
}

static void swap(int distance) {
    double out = rank, in;
    opal_request requests[2];
    check(opal_irecv(worker, neighbour(-distance, TAG_SWAP), &in, sizeof in, &requests[0]));
    check(opal_isend(worker, neighbour(distance, TAG_SWAP), &out, sizeof out, &requests[1]));
    check(opal_request_wait_all(requests, 2, OPAL_FOREVER));
}

/* One lap of a token, which each rank may change. Unlike a barrier, it needs no new links. */
static void lap(void *token, size_t length, void (*visit)(void *token)) {
    if (rank != 0)
        check(opal_recv(worker, neighbour(-1, TAG_TOKEN), token, length, NULL));
    if (visit)
        visit(token);
    check(opal_send(worker, neighbour(1, TAG_TOKEN), token, length));
    if (rank == 0)
        check(opal_recv(worker, neighbour(-1, TAG_TOKEN), token, length, NULL));
}

static double own[FIGURES];

static void enter_own(void *table) {
    for (int figure = 0; figure < FIGURES; figure++)
        ((double *)table)[figure * size + rank] = own[figure];
}

static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void report(void) {
    size_t ranks = (size_t)size;
    double *table = calloc(ranks * FIGURES, sizeof *table);
    require(table != NULL, "out of memory");
    lap(table, ranks * FIGURES * sizeof *table, enter_own);
    for (size_t figure = 0; rank == 0 && figure < FIGURES; figure++) {
        qsort(table + figure * ranks, ranks, sizeof *table, by_value);
        printf("%.*f%c", figure < PRIVATE_KIB ? 2 : 0, table[figure * ranks + ranks / 2],
               figure + 1 < FIGURES ? ' ' : '\n');
    }
    free(table);
}

int main(int argc, char **argv) {
    require(argc == 2 && (!strcmp(argv[1], "ring") || !strcmp(argv[1], "all")),
            "usage: scale ring|all");
    count_holdings(own, -1);
    double start = milliseconds(CLOCK_MONOTONIC), cpu = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
    opal_context *context;
    opal_job *job;
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));
    own[JOIN_MS] = milliseconds(CLOCK_MONOTONIC) - start;
    own[JOIN_CPU_MS] = milliseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    worker = opal_job_worker(job);
    rank = opal_job_rank(job);
    size = opal_job_size(job);

    cpu = milliseconds(CLOCK_PROCESS_CPUTIME_ID);
    for (int distance = 1; distance < (strcmp(argv[1], "all") == 0 ? size : 2); distance++)
        swap(distance);
    own[LINK_CPU_MS] = milliseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu;

    /* After two laps every link is made, and until the third is over no rank leaves. */
    lap(NULL, 0, NULL);
    lap(NULL, 0, NULL);
    count_holdings(own, 1);
    report();
    lap(NULL, 0, NULL);
    check(opal_job_leave(job));
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
