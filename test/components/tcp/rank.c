/* A rank for test/components/tcp/hosts.sh. It swaps messages with every other rank, checks their
 * checksums, and writes a line for each peer into the file rank.N:
 *
 *     RANK PEER TRANSPORT DETAIL
 *
 * With the argument `cut` it then makes the file ready.N, waits for the file `cut`, and swaps once
 * more; a peer that fails then gets a line "RANK PEER failed ERROR". */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RANKS_MAX = 16, LONGEST = (3 << 20) + 5 };

typedef struct message {
    uint64_t checksum;
    unsigned char bytes[LONGEST];
} message;

static opal_worker *worker;
static int rank, size;
static FILE *report;
static message *outgoing, *incoming;

static void require(bool condition, const char *why) {
    if (!condition) {
        fprintf(stderr, "rank %d: %s\n", rank, why);
        exit(EXIT_FAILURE);
    }
}

static void check(opal_status status) {
    require(status == OPAL_OK, opal_last_error());
}

/* FNV-1a, started from the pair, so that a message at the wrong rank fails too. */
static uint64_t checksum(const message *text, size_t length, int from, int to) {
    uint64_t sum = 0xcbf29ce484222325 + (uint64_t)from * RANKS_MAX + (uint64_t)to;
    for (size_t i = 0; i < length; i++)
        sum = (sum ^ text->bytes[i]) * 0x100000001b3;
    return sum;
}

static void swap_with_all(size_t length) {
    opal_request sends[RANKS_MAX], receives[RANKS_MAX];
    size_t whole = sizeof(uint64_t) + length;
    for (int peer = 0; peer < size; peer++) {
        for (size_t i = 0; i < length; i++)
            outgoing[peer].bytes[i] = (unsigned char)(i % 251 + (i >> 12) + length + (size_t)peer);
        outgoing[peer].checksum = checksum(&outgoing[peer], length, rank, peer);
        opal_envelope other = {.peer = peer};
        opal_irecv(worker, other, &incoming[peer], sizeof(message), &receives[peer]);
        opal_isend(worker, other, &outgoing[peer], whole, &sends[peer]);
    }
    for (int peer = 0; peer < size; peer++) {
        opal_status sent = opal_request_wait(&sends[peer], OPAL_FOREVER);
        if (opal_request_wait(&receives[peer], OPAL_FOREVER) != OPAL_OK || sent != OPAL_OK)
            fprintf(report, "%d %d failed %s\n", rank, peer, opal_last_error());
        else
            require(receives[peer].received.length == whole &&
                        incoming[peer].checksum == checksum(&incoming[peer], length, peer, rank),
                    "a message is damaged");
    }
}

static FILE *create(const char *kind) {
    char name[32];
    snprintf(name, sizeof name, "%s.%d", kind, rank);
    FILE *file = fopen(name, "w");
    require(file != NULL, "cannot create a file");
    return file;
}

int main(int argc, char **argv) {
    opal_context *context;
    opal_job *job;
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));
    worker = opal_job_worker(job);
    rank = opal_job_rank(job);
    size = opal_job_size(job);
    outgoing = calloc((size_t)size, sizeof(message));
    incoming = calloc((size_t)size, sizeof(message));
    require(size <= RANKS_MAX && outgoing && incoming, "too many ranks");
    report = create("rank");

    static const size_t lengths[] = {0, 1, 1000, 60000, 70000, LONGEST};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        swap_with_all(lengths[i]);
    for (int peer = 0; peer < size; peer++) {
        opal_peer_info info = {.size = sizeof info};
        check(opal_worker_peer_info(worker, peer, &info));
        fprintf(report, "%d %d %s %s\n", rank, peer, info.transport, info.detail);
    }
    check(opal_barrier(worker));

    if (argc > 1 && strcmp(argv[1], "cut") == 0) {
        fclose(create("ready"));
        while (access("cut", F_OK) != 0)
            opal_worker_progress(worker, OPAL_MILLISECONDS(10));
        swap_with_all(LONGEST);
    }
    require(fclose(report) == 0, "cannot write the report");
    check(opal_job_leave(job));
    opal_context_destroy(context);
    free(outgoing);
    free(incoming);
    return EXIT_SUCCESS;
}
