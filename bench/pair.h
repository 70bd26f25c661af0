/* Messages between the two ranks of a job: through MPI with -DBENCH_MPI, and otherwise through
 * libopal. A benchmark that is written against this does the very same work on both. */
#ifndef BENCH_PAIR_H
#define BENCH_PAIR_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int rank;

static inline void require(bool holds, const char *otherwise) {
    if (holds)
        return;
    fprintf(stderr, "rank %d: %s\n", rank, otherwise);
    exit(EXIT_FAILURE);
}

/* In nanoseconds. */
static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

#ifdef BENCH_MPI
#include <mpi.h>

typedef MPI_Request request;

static inline void join(bool thread_safe) {
    int wanted = thread_safe ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, given, size;
    MPI_Init_thread(NULL, NULL, wanted, &given);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(given >= wanted, "this MPI has no MPI_THREAD_MULTIPLE");
    require(size == 2, "this takes two ranks");
}

static inline void put(const void *from, size_t bytes) {
    MPI_Send(from, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
}

static inline void get(void *into, size_t bytes) {
    MPI_Recv(into, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static inline void start_put(const void *from, size_t bytes, request *started) {
    MPI_Isend(from, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, started);
}

static inline void start_get(void *into, size_t bytes, request *started) {
    MPI_Irecv(into, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, started);
}

static inline void wait_all(request *requests, size_t count) {
    MPI_Waitall((int)count, requests, MPI_STATUSES_IGNORE);
}

static inline void barrier(void) {
    MPI_Barrier(MPI_COMM_WORLD);
}

static inline void leave(void) {
    MPI_Finalize();
}
#else
#include <opal.h>

typedef opal_request request;

static opal_context *context;
static opal_job *job;
static opal_worker *worker;
static opal_envelope other;

static inline void check(opal_status status) {
    if (status != OPAL_OK)
        require(false, opal_last_error());
}

static inline void join(bool thread_safe) {
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, thread_safe ? OPAL_WORKER_THREAD_SAFE : 0, &job));
    worker = opal_job_worker(job);
    rank = opal_job_rank(job);
    other.peer = 1 - rank;
    require(opal_job_size(job) == 2, "this takes two ranks");
}

static inline void put(const void *from, size_t bytes) {
    check(opal_send(worker, other, from, bytes));
}

static inline void get(void *into, size_t bytes) {
    check(opal_recv(worker, other, into, bytes, NULL));
}

static inline void start_put(const void *from, size_t bytes, request *started) {
    check(opal_isend(worker, other, from, bytes, started));
}

static inline void start_get(void *into, size_t bytes, request *started) {
    check(opal_irecv(worker, other, into, bytes, started));
}

static inline void wait_all(request *requests, size_t count) {
    check(opal_request_wait_all(requests, count, OPAL_FOREVER));
}

static inline void barrier(void) {
    check(opal_barrier(worker));
}

static inline void leave(void) {
    check(opal_job_leave(job));
    opal_context_destroy(context);
}
#endif

/* Sends and receives at once. */
static inline void swap(const void *from, void *into, size_t bytes) {
    request both[2];
    start_get(into, bytes, &both[0]);
    start_put(from, bytes, &both[1]);
    wait_all(both, 2);
}

#endif
