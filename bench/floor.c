/*
 * The machine's limits for two processes on cores 0 and 1: bare loops with no protocol. Build with
 * -O2 -mavx2.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef CHUNK
#define CHUNK 8192
#endif
#ifndef CHUNKS
#define CHUNKS 256
#endif
enum { MAX_BYTES = 16 << 20, SLOTS = 256 };
typedef struct {
    _Alignas(128) atomic_long value;
} line;
static struct {
    line turn, to[2], ring[2][SLOTS], head[2], tail[2];
    char pipe[2][CHUNKS][CHUNK];
} * shared;
static int me;
static pid_t other;
static char *buffer;
static long step;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}
static void await(line *l, long v) {
    while (atomic_load_explicit(&l->value, memory_order_acquire) < v) {
    }
}
static void post(line *l, long v) {
    atomic_store_explicit(&l->value, v, memory_order_release);
}
static void meet(void) {
    post(&shared->to[!me], ++step);
    await(&shared->to[me], step);
}

/* Each function moves one message from process `from` to the other; n counts its messages from 1.
 */
static void one_line(int from, long n, size_t bytes) {
    (void)bytes;
    me == from ? post(&shared->turn, n) : await(&shared->turn, n);
}
static void ring_slot(int from, long n, size_t bytes) {
    (void)bytes;
    line *slot = &shared->ring[from][n / 2 % SLOTS];
    me == from ? post(slot, n) : await(slot, n);
}
static void kernel_copy(int write, size_t offset, size_t bytes) {
    struct iovec v = {buffer + offset, bytes};
    if ((write ? process_vm_writev : process_vm_readv)(other, &v, 1, &v, 1, 0) != (ssize_t)bytes)
        abort();
}
static void cma_pull(int from, long n, size_t bytes) {
    (void)n;
    meet();
    if (me != from)
        kernel_copy(0, 0, bytes);
    meet();
}
static void cma_both(int from, long n, size_t bytes) {
    (void)n;
    meet();
    kernel_copy(me == from, me == from ? bytes / 2 : 0, bytes / 2);
    meet();
}
static void libc_copy(char *to, const char *from) {
    static volatile size_t bytes = CHUNK;
    memcpy(to, from, bytes);
}
static void vector_copy(char *to, const char *from) {
    typedef char block __attribute__((vector_size(32), may_alias));
    for (size_t i = 0; i < CHUNK / sizeof(block); i++)
        ((volatile block *)to)[i] = ((const block *)from)[i];
}
static void pipeline(int from, size_t bytes, void (*copy)(char *, const char *)) {
    static long count[2];
    for (size_t at = 0; at < bytes; at += CHUNK) {
        long k = ++count[from];
        char *chunk = shared->pipe[from][k % CHUNKS];
        if (me == from) {
            await(&shared->tail[from], k - CHUNKS);
            copy(chunk, buffer + at);
            post(&shared->head[from], k);
        } else {
            await(&shared->head[from], k);
            copy(buffer + at, chunk);
            post(&shared->tail[from], k);
        }
    }
}

static void pipe_memcpy(int from, long n, size_t bytes) {
    (void)n;
    pipeline(from, bytes, libc_copy);
}
static void pipe_vector(int from, long n, size_t bytes) {
    (void)n;
    pipeline(from, bytes, vector_copy);
}

static void report(const char *name, void (*move)(int, long, size_t), size_t bytes, long count) {
    static long n;
    double best = 1e9;
    for (int r = 0; r < 5; r++) {
        meet();
        double start = now();
        for (long i = 0; i < count; i++)
            move(i & 1, ++n, bytes);
        double took = (now() - start) / count;
        if (took < best)
            best = took;
    }
    if (me == 0)
        printf("%s_%zu_ns %.1f\n", name, bytes, best * 1e9);
}

int main(void) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    buffer = aligned_alloc(4096, MAX_BYTES);
    other = fork();
    me = other == 0;
    if (me)
        other = getppid();
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(me, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    memset(buffer, 1 + me, MAX_BYTES);
    report("one_line", one_line, 8, 200000);
    report("ring_slot", ring_slot, 8, 200000);
    for (size_t bytes = 65536; bytes <= MAX_BYTES; bytes *= 16) {
        long count = 12L * MAX_BYTES / bytes;
        report("cma_pull", cma_pull, bytes, count);
        report("cma_both", cma_both, bytes, count);
        report("pipe_memcpy", pipe_memcpy, bytes, count);
        report("pipe_vector", pipe_vector, bytes, count);
    }
    if (me == 0)
        wait(NULL);
    return 0;
}
