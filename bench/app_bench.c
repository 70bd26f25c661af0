/* Workloads shaped like applications: every message is written before it leaves and read after it
 * arrives, and ranks compute between messages. It takes two ranks, each bound to a core.
 *
 *     app_bench [--thread-safe] BATCHES [WORKLOAD...]
 *
 * Each batch prints `workload nanoseconds before after`. The last two are the nanoseconds that a
 * cache line took between the two cores just before and just after the batch. Virtual cores move,
 * and that time tells where they were, so that app.py compares only batches of one placement. Each
 * workload runs BATCHES times, and as often again after a try at moving the cores. */
#define _POSIX_C_SOURCE 200809L
#include "pair.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WINDOW = 64, MAX_BYTES = 16 << 20, PAGE = 4096, WORDS_IN_LINE = 8 };

typedef struct workload {
    const char *name;
    double (*run)(struct workload); /* returns the nanoseconds of one step */
    size_t bytes;
    unsigned rounds;
    double pause; /* the nanoseconds that rank 0 computes in each round, while rank 1 waits */
} workload;

static uint64_t *out, *in;

/* One word in each cache line stands for the application's work on a message. */
static void produce(uint64_t *words, size_t bytes, uint64_t value) {
    for (size_t i = 0; i < bytes / sizeof *words; i += WORDS_IN_LINE)
        words[i] = value;
}

static void consume(const uint64_t *words, size_t bytes, uint64_t value) {
    uint64_t difference = 0;
    for (size_t i = 0; i < bytes / sizeof *words; i += WORDS_IN_LINE)
        difference |= words[i] ^ value;
    require(difference == 0, "a message has the wrong content");
}

/* Returns how long it really took, which the workloads leave out of their time. */
static double compute(double nanoseconds) {
    double start = now(), took;
    do
        took = now() - start;
    while (took < nanoseconds);
    return took;
}

static double pingpong(workload work) {
    double start = now(), paused = 0;
    for (unsigned i = 0; i < work.rounds; i++) {
        if (rank == 1) {
            get(in, work.bytes);
            consume(in, work.bytes, i);
        } else if (work.pause > 0) {
            paused += compute(work.pause);
        }
        produce(out, work.bytes, i);
        put(out, work.bytes);
        if (rank == 0) {
            get(in, work.bytes);
            consume(in, work.bytes, i);
        }
    }
    return (now() - start - paused) / work.rounds / 2;
}

static double exchange(workload work) {
    double start = now(), paused = 0;
    for (unsigned i = 0; i < work.rounds; i++) {
        if (rank == 0 && work.pause > 0)
            paused += compute(work.pause);
        produce(out, work.bytes, i);
        swap(out, in, work.bytes);
        consume(in, work.bytes, i);
    }
    return (now() - start - paused) / work.rounds;
}

/* Rank 0 sends WINDOW messages at a time, and rank 1 acknowledges each window. */
static double stream(workload work) {
    size_t words = work.bytes / sizeof *out;
    request window[WINDOW];
    double start = now();
    for (unsigned i = 0; i < work.rounds; i++) {
        if (rank == 0) {
            for (size_t w = 0; w < WINDOW; w++) {
                produce(out + w * words, work.bytes, i);
                start_put(out + w * words, work.bytes, &window[w]);
            }
            wait_all(window, WINDOW);
            get(NULL, 0);
        } else {
            for (size_t w = 0; w < WINDOW; w++)
                start_get(in + w * words, work.bytes, &window[w]);
            wait_all(window, WINDOW);
            for (size_t w = 0; w < WINDOW; w++)
                consume(in + w * words, work.bytes, i);
            put(NULL, 0);
        }
    }
    return (now() - start) / work.rounds / WINDOW;
}

static double barriers(workload work) {
    double start = now();
    for (unsigned i = 0; i < work.rounds; i++)
        barrier();
    return (now() - start) / work.rounds;
}

/* app.py lists the same names, with their targets. */
static const workload workloads[] = {
    {"pingpong_8", pingpong, 8, 10000, 0},
    {"pingpong_64", pingpong, 64, 10000, 0},
    {"pingpong_1k", pingpong, 1 << 10, 4000, 0},
    {"pingpong_64k", pingpong, 64 << 10, 200, 0},
    {"pingpong_1m", pingpong, 1 << 20, 20, 0},
    {"pingpong_16m", pingpong, 16 << 20, 2, 0},
    {"exchange_8", exchange, 8, 10000, 0},
    {"exchange_8k", exchange, 8 << 10, 1000, 0},
    {"exchange_256k", exchange, 256 << 10, 60, 0},
    {"exchange_4m", exchange, 4 << 20, 6, 0},
    {"stream_8", stream, 8, 500, 0},
    {"stream_4k", stream, 4 << 10, 60, 0},
    {"stream_128k", stream, 128 << 10, 3, 0},
    {"barrier", barriers, 0, 10000, 0},
    {"after_100us_8", pingpong, 8, 50, 1e5},
    {"after_1ms_8", pingpong, 8, 10, 1e6},
    {"after_1ms_256k", exchange, 256 << 10, 10, 1e6},
};

/* The nanoseconds that a cache line takes from core to core, outside the library. The first trip
 * waits for the other rank, and so is not timed. Each store pairs with the other rank's load. */
static double probe_placement(_Atomic uint64_t *line) {
    enum { TRIPS = 1000 };
    static uint64_t turn;
    double start = 0;
    for (int i = -1; i < TRIPS; i++, turn += 2) {
        if (i == 0)
            start = now();
        uint64_t mine = turn + (uint64_t)rank;
        while (atomic_load_explicit(line, memory_order_acquire) != mine)
            continue;
        atomic_store_explicit(line, mine + 1, memory_order_release);
    }
    return (now() - start) / TRIPS / 2;
}

/*
 * Tries to get another placement of the virtual cores. A hypervisor often wakes a sleeping core
 * somewhere else, so the ranks sleep in turn until a cache line's transfer time has changed by more
 * than it varies within one cache.
 */
static void try_another_placement(_Atomic uint64_t *line) {
    enum { NAPS = 16 };
    double first = probe_placement(line);
    bool moved = false;
    for (int nap = 0; nap < NAPS && !moved; nap++) {
        if (nap % 2 == rank)
            nanosleep(&(struct timespec){.tv_nsec = nap % 4 < 2 ? 1000000 : 5000000}, NULL);
        double ratio = probe_placement(line) / first;
        moved = ratio > 2.5 || ratio < 0.4;
        if (rank == 0)
            put(&moved, sizeof moved);
        else
            get(&moved, sizeof moved);
    }
}

static void *share_page(void) {
    char name[32] = "";
    int fd;
    if (rank == 0) {
        snprintf(name, sizeof name, "/app_bench-%ld", (long)getpid());
        fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        require(fd >= 0 && ftruncate(fd, PAGE) == 0, "cannot make a page of shared memory");
        put(name, sizeof name);
    } else {
        get(name, sizeof name);
        fd = shm_open(name, O_RDWR, 0);
        shm_unlink(name);
    }
    void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(page != MAP_FAILED, "cannot map the other rank's page; both must be on one machine");
    close(fd);
    return page;
}

/* One more batch comes first, to warm up. */
static void report(workload work, long batches, _Atomic uint64_t *line) {
    for (long batch = -1; batch < batches; batch++) {
        barrier();
        double before = probe_placement(line);
        double took = work.run(work);
        barrier();
        double after = probe_placement(line);
        if (rank == 0 && batch >= 0)
            printf("%s %.1f %.1f %.1f\n", work.name, took, before, after);
    }
}

/* An empty list chooses every workload. */
static bool chosen(const char *name, char **list) {
    for (char **each = list; *each; each++)
        if (strcmp(*each, name) == 0)
            return true;
    return !*list;
}

int main(int argc, char **argv) {
    bool thread_safe = argc > 1 && strcmp(argv[1], "--thread-safe") == 0;
    char **arguments = argv + 1 + thread_safe;
    long batches = *arguments ? strtol(*arguments, NULL, 10) : 0;
    require(batches > 0, "usage: app_bench [--thread-safe] BATCHES [WORKLOAD...]");

    join(thread_safe);
    out = calloc(1, MAX_BYTES);
    in = calloc(1, MAX_BYTES);
    require(out && in, "out of memory");
    _Atomic uint64_t *line = share_page();
    for (size_t w = 0; w < sizeof workloads / sizeof *workloads; w++)
        if (chosen(workloads[w].name, arguments + 1)) {
            report(workloads[w], batches, line);
            try_another_placement(line);
            report(workloads[w], batches, line);
        }
    barrier();
    leave();
    return EXIT_SUCCESS;
}
