/*
 * Active messages, one-sided calls and allreduce between two ranks. `make bench` compares each
 * workload with a test of ucx_perftest or of bench/mpi_bench.c, so the two must do the same work;
 * docs/reference/opal_bench.md describes them. Each checks its result after the clock has stopped.
 */
#include "tools/bench/bench.h"

#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

enum { MAX_BYTES = 1 << 20, STREAM_WINDOW = 32, POLLS_PER_YIELD = 4096 };
enum { COUNT_HANDLER, TALLY_HANDLER };

/* MAX_BYTES each. `exposed` is this rank's region, and `remote` the peer's. */
static uint64_t *source, *exposed;
static opal_remote *remote;
static opal_group *group;

static void verify(const char *what, uint64_t found, uint64_t expected) {
    if (found != expected)
        check(OPAL_FAIL(OPAL_ERR_DAMAGED, "a wrong result: %s is %" PRIu64 ", not %" PRIu64, what,
                        found, expected));
}

/* ucx_perftest reads the processor's clock in every iteration, which takes about as long as the
 * shortest of these operations. Leaving that out here would flatter libopal. */
static void read_clock(void) {
#ifdef __x86_64__
    (void)__builtin_ia32_rdtsc();
#else
    (void)now();
#endif
}

/* ---- A window of pending operations ---- */

typedef struct window {
    int size, next;
    opal_request requests[STREAM_WINDOW]; /* an unused one is zeros, and so OPAL_OK */
} window;

/* Returns the oldest request for reuse, after waiting for it if it is not complete. */
static opal_request *window_take(window *self) {
    opal_request *oldest = &self->requests[self->next];
    self->next = self->next + 1 < self->size ? self->next + 1 : 0;
    if (oldest->status != OPAL_OK)
        check(opal_request_wait(oldest, OPAL_FOREVER));
    return oldest;
}

static void window_drain(window *self) {
    for (int i = 0; i < self->size; i++)
        window_take(self);
}

/* ---- Active messages ---- */

/* Counts of messages over all runs. */
static uint64_t sent, handled, awaited;
static bool tallied;

static opal_status on_counted(void *arg, const opal_am_message *message) {
    (void)arg;
    (void)message;
    handled++;
    return OPAL_OK;
}

/* Checks the count of messages. A sender's handlers run in order, so all of them have run. */
static opal_status on_tally(void *arg, const opal_am_message *message) {
    (void)arg;
    verify("the number of messages handled", handled, *(const uint64_t *)message->body);
    tallied = true;
    return OPAL_OK;
}

static bool has_handled_awaited(void *arg) {
    (void)arg;
    return handled >= awaited;
}

static bool is_set(void *flag) {
    return *(bool *)flag;
}

static void send_message(window *sends, size_t bytes) {
    check(opal_am_send(bench.worker, bench.peer, COUNT_HANDLER, NULL, 0, source, bytes,
                       window_take(sends)));
    sent++;
}

static void await_messages(int count) {
    awaited += (uint64_t)count;
    check(opal_worker_wait(bench.worker, has_handled_awaited, NULL, OPAL_FOREVER));
}

static void verify_messages(void) {
    check(opal_am_send(bench.worker, bench.peer, TALLY_HANDLER, NULL, 0, &sent, sizeof sent, NULL));
    check(opal_worker_wait(bench.worker, is_set, &tallied, OPAL_FOREVER));
    tallied = false;
}

/*
 * The one-way latency, like ucx_perftest's ucp_am_lat. The loop sends the reply, not the handler.
 */
static double am_latency(size_t bytes, int rounds) {
    window sends = {.size = 1};
    double start = now();
    for (int i = 0; i < rounds; i++) {
        if (bench.rank == 0)
            send_message(&sends, bytes);
        await_messages(1);
        if (bench.rank == 1)
            send_message(&sends, bytes);
        read_clock();
    }
    window_drain(&sends);
    double time = now() - start;
    verify_messages();
    return time / rounds / 2;
}

/* Seconds per message, like ucp_am_bw, until the receiver has handled the last. */
static double am_stream(size_t bytes, int count) {
    window sends = {.size = STREAM_WINDOW};
    double start = now();
    if (bench.rank == 0) {
        for (int i = 0; i < count; i++) {
            send_message(&sends, bytes);
            read_clock();
        }
        window_drain(&sends);
    } else {
        await_messages(count);
    }
    check(opal_barrier(bench.worker));
    double time = now() - start;
    verify_messages();
    return time / count;
}

/* ---- One-sided calls ---- */

/* Serves the peer's accesses, for transports that cannot map the region. */
static void poll_worker(void) {
    opal_status status = opal_worker_progress(bench.worker, 0);
    if (status != OPAL_ERR_TIMEOUT)
        check(status);
}

static uint64_t exposed_word(size_t index) {
    return atomic_load_explicit((_Atomic uint64_t *)&exposed[index], memory_order_relaxed);
}

/* A plain put wakes nobody, so this cannot sleep. It yields to a peer that shares its core. */
static void await_word(size_t index, uint64_t value) {
    for (unsigned polls = 1; exposed_word(index) != value; polls++) {
        poll_worker();
        if (polls % POLLS_PER_YIELD == 0)
            sched_yield();
    }
}

/*
 * The target's side of a stream of `count` accesses, the last of which stores `value` at `index`.
 */
static void serve_stream(int count, size_t index, uint64_t value) {
    for (int i = 0; i < count; i++) {
        poll_worker();
        read_clock();
    }
    await_word(index, value);
}

/* Returns when both regions are zeros, and the clock may start. */
static void clear_regions(size_t bytes) {
    memset(exposed, 0, bytes);
    check(opal_barrier(bench.worker));
}

/* Puts the source with `mark` in its last word. No earlier put may be pending. */
static void put_marked(opal_request *request, size_t bytes, uint64_t mark) {
    source[bytes / sizeof *source - 1] = mark;
    check(opal_put(remote, 0, source, bytes, 0, request));
}

/* The one-way latency, like ucp_put_lat. Each rank polls its own region for the round's number. */
static double put_latency(size_t bytes, int rounds) {
    size_t last = bytes / sizeof *source - 1;
    window puts = {.size = 1};
    clear_regions(bytes);
    double start = now();
    for (uint64_t round = 1; round <= (uint64_t)rounds; round++) {
        if (bench.rank == 0)
            put_marked(window_take(&puts), bytes, round);
        await_word(last, round);
        if (bench.rank == 1)
            put_marked(window_take(&puts), bytes, round);
        read_clock();
    }
    window_drain(&puts);
    double time = now() - start;
    check(opal_barrier(bench.worker));
    verify("the last word put", exposed_word(last), (uint64_t)rounds);
    return time / rounds / 2;
}

/* Seconds per call, like ucp_fadd: one at a time, on a word of the peer's. */
static double fetch_add(size_t bytes, int count) {
    window adds = {.size = 1};
    uint64_t before = 0;
    clear_regions(bytes);
    if (bench.rank == 1) {
        serve_stream(count, 0, (uint64_t)count);
        return 0;
    }
    double start = now();
    for (int i = 0; i < count; i++) {
        check(opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 1, 0, &before, 0, window_take(&adds)));
        read_clock();
    }
    window_drain(&adds);
    double time = now() - start;
    verify("the last value fetched", before, (uint64_t)count - 1);
    return time / count;
}

/* Seconds per put, like ucp_put_bw: from a buffer that does not change to one that is not read. */
static double put_stream(size_t bytes, int count) {
    size_t words = bytes / sizeof *source;
    window puts = {.size = STREAM_WINDOW};
    for (size_t i = 0; i < words; i++)
        source[i] = i + 1;
    source[words - 1] = 0;
    clear_regions(bytes);
    double start = now();
    if (bench.rank == 0) {
        for (int i = 1; i < count; i++) {
            check(opal_put(remote, 0, source, bytes, 0, window_take(&puts)));
            read_clock();
        }
        window_drain(&puts);
        put_marked(NULL, bytes, words);
    } else {
        serve_stream(count, words - 1, words);
    }
    double time = now() - start;
    check(opal_barrier(bench.worker));
    for (size_t i = 0; i < words && bench.rank == 1; i++)
        verify("a word put", exposed[i], i + 1);
    return time / count;
}

/* ---- Groups ---- */

static double *addends, *sums; /* MAX_BYTES each */

/* Seconds per sum of doubles, from a buffer that does not change into another. */
static double allreduce(size_t bytes, int rounds) {
    const opal_reduction sum = {.op = OPAL_REDUCE_SUM, .type = OPAL_TYPE_DOUBLE};
    size_t count = bytes / sizeof *sums;
    memset(sums, 0, bytes);
    for (size_t i = 0; i < count; i++)
        addends[i] = (double)i + bench.rank;
    check(opal_barrier(bench.worker));
    double start = now();
    for (int i = 0; i < rounds; i++)
        check(opal_group_allreduce(group, addends, sums, count, sum, NULL));
    double time = now() - start;
    for (size_t i = 0; i < count; i++)
        verify("a sum", (uint64_t)sums[i], 2 * i + 1);
    return time / rounds;
}

/* ---- The suite ---- */

static opal_region *exchange_regions(void) {
    opal_region *region;
    opal_key keys[2];
    void *address;
    check(opal_region_create(bench.worker, MAX_BYTES, &address, &region));
    exposed = address;
    check(opal_region_key(region, OPAL_KEY_READ | OPAL_KEY_WRITE, &keys[bench.rank]));
    check(opal_group_allgather(group, &keys[bench.rank], keys, sizeof *keys, NULL));
    check(opal_remote_open(bench.worker, &keys[bench.peer], OPAL_FOREVER, &remote));
    return region;
}

void bench_ops(void) {
    source = memset(allocate(MAX_BYTES), 1, MAX_BYTES);
    addends = allocate(MAX_BYTES);
    sums = allocate(MAX_BYTES);
    check(opal_am_register(bench.worker, COUNT_HANDLER, on_counted, NULL));
    check(opal_am_register(bench.worker, TALLY_HANDLER, on_tally, NULL));
    check(opal_worker_group(bench.worker, &group));
    opal_region *region = exchange_regions();

    int scale = bench.scale;
    bench_report_heading();
    bench_report("am", "8 B active message, one way", am_latency, 8, 50000 / scale);
    bench_report("am_stream", "the same in a stream, a message", am_stream, 8, 500000 / scale);
    bench_report("put", "8 B put, one way", put_latency, 8, 50000 / scale);
    bench_report("fetch_add", "fetch-and-add of 8 B", fetch_add, 8, 200000 / scale);
    bench_report("put_stream", "1 MiB in a stream, a put", put_stream, MAX_BYTES, 500 / scale);
    bench_report("allreduce", "allreduce of 8 B", allreduce, 8, 50000 / scale);
    bench_report("allreduce", "allreduce of 1 MiB", allreduce, MAX_BYTES, 200 / scale);

    check(opal_remote_close(remote));
    check(opal_barrier(bench.worker));
    check(opal_region_destroy(region, OPAL_FOREVER));
    free(sums);
    free(addends);
    free(source);
}
