/* Times messages of every size between two ranks, in four ways: one `name value` line per figure.
 * Each message is written before it leaves and read after it arrives, a byte in each cache line.
 *
 *     sweep LEAST_BYTES MOST_BYTES [oneway|both|cold|unaligned]... */
#define _POSIX_C_SOURCE 200809L
#include "pair.h"

#include <string.h>

enum { REPEATS = 3, MAX_BYTES = 64 << 20, POOL_BYTES = 2 * MAX_BYTES, PAGE = 4096, LINE = 64 };

static char *out, *in;
static char mark; /* changes with each trip */

static void *produce(char *bytes, size_t length) {
    for (size_t i = 0; i < length; i += LINE)
        bytes[i] = mark;
    return bytes;
}

static void consume(const char *bytes, size_t length) {
    int difference = 0;
    for (size_t i = 0; i < length; i += LINE)
        difference |= bytes[i] ^ mark;
    require(difference == 0, "a message has the wrong content");
}

static void pingpong(char *from, char *into, size_t bytes) {
    mark ^= 1;
    if (rank == 0)
        put(produce(from, bytes), bytes);
    get(into, bytes);
    consume(into, bytes);
    if (rank == 1)
        put(produce(from, bytes), bytes);
}

static void oneway(size_t bytes) {
    pingpong(out, in, bytes);
}

static void both(size_t bytes) {
    for (int step = 0; step < 2; step++) {
        mark ^= 1;
        swap(produce(out, bytes), in, bytes);
        consume(in, bytes);
    }
}

/* The buffers move through more memory than the caches hold, in steps of more than a page. */
static void cold(size_t bytes) {
    static size_t at;
    if (at + bytes > POOL_BYTES)
        at = 0;
    pingpong(out + at, in + at, bytes);
    at += (bytes + LINE - 1) / LINE * LINE + (bytes < MAX_BYTES ? PAGE + LINE : 0);
}

/* The two ranks' buffers are also misaligned relative to each other. */
static void unaligned(size_t bytes) {
    size_t offset = rank == 0 ? 1 : 43;
    pingpong(out + offset, in + offset, bytes);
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
        printf("%s_%zu_ns %.1f\n", name, bytes, best);
}

/* The powers of two, and the sizes halfway between them, which are just past a protocol's limit. */
static size_t next_size(size_t bytes) {
    return bytes & (bytes - 1) ? bytes / 3 * 4 : bytes + (bytes + 1) / 2;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*trip)(size_t);
    } ways[] = {{"oneway", oneway}, {"both", both}, {"cold", cold}, {"unaligned", unaligned}};

    require(argc >= 4, "usage: sweep LEAST_BYTES MOST_BYTES [oneway|both|cold|unaligned]...");
    join(false);
    size_t least = strtoul(argv[1], NULL, 10), most = strtoul(argv[2], NULL, 10);
    out = aligned_alloc(PAGE, POOL_BYTES);
    in = aligned_alloc(PAGE, POOL_BYTES);
    require(out && in, "out of memory");
    memset(out, 1, POOL_BYTES);
    memset(in, 2, POOL_BYTES);

    for (int i = 3; i < argc; i++) {
        size_t way = 0;
        while (strcmp(argv[i], ways[way].name) != 0)
            require(++way < sizeof ways / sizeof *ways,
                    "the ways are oneway, both, cold and unaligned");
        for (size_t bytes = 1; bytes <= most && bytes <= MAX_BYTES; bytes = next_size(bytes))
            if (bytes >= least)
                report(ways[way].name, ways[way].trip, bytes);
    }
    leave();
    return EXIT_SUCCESS;
}
