/* Random traffic between all ranks, against a model of matching: a receive gets the first message
 * from its source that fits it and that no earlier receive got. OPAL_TEST_SEED sets the seed. */
#include "suite.h"

#include <stdint.h>

enum { ROUNDS = 20, PER_SOURCE = 24, TAGS = 3, COMMS = 2, MOST_RANKS = 8 };
enum { MOST_MESSAGES = MOST_RANKS * PER_SOURCE };

typedef struct {
    int source, comm, tag, length, mode, seed;
    char *data; /* at the receiver, NULL until a receive has been made for it */
} message;

/* Messages in the order in which each source sends them, and a request for each. */
typedef struct {
    message messages[MOST_MESSAGES];
    MPI_Request requests[MOST_MESSAGES];
} traffic;

static MPI_Comm comms[COMMS];

static int draw(uint64_t *state, int bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int)((*state >> 33) % bound);
}

/* Sender and receiver each work out the same messages. */
static void plan(message *messages, uint64_t seed, int source, int target) {
    static const int longest[] = {1, 64, 64, 64, 2 * KIB, 2 * KIB, 16 * KIB, 128 * KIB};
    uint64_t state = (seed * MOST_RANKS + source) * MOST_RANKS + target;
    for (message *each = messages; each < messages + PER_SOURCE; each++) {
        *each = (message){.source = source, .comm = draw(&state, COMMS)};
        each->tag = draw(&state, TAGS);
        each->length = draw(&state, longest[draw(&state, COUNT(longest))]);
        each->mode = draw(&state, 4) ? STANDARD : SYNCHRONOUS;
        each->seed = draw(&state, 65536);
    }
}

/* The model. Returns the index of the message that a receive made now must get. */
static int first_fit(const traffic *in, int source, int comm, int tag) {
    CHECK(source >= 0 && source < ranks);
    for (int i = source * PER_SOURCE;; i++) {
        CHECK(i < (source + 1) * PER_SOURCE);
        const message *each = &in->messages[i];
        if (!each->data && each->comm == comm && (tag == MPI_ANY_TAG || tag == each->tag))
            return i;
    }
}

/* Makes a receive that fits some message. Before the sends have started it cannot probe. */
static void receive_one(traffic *in, uint64_t *state, bool may_block) {
    int index = draw(state, ranks * PER_SOURCE);
    while (in->messages[index].data)
        index = (index + 1) % (ranks * PER_SOURCE);
    int source = in->messages[index].source, comm = in->messages[index].comm;
    int tag = draw(state, 3) ? in->messages[index].tag : MPI_ANY_TAG;
    enum { POST, PROBE, MATCHED_PROBE, WAYS } way = may_block ? draw(state, WAYS) : POST;

    MPI_Message matched;
    MPI_Status status = {.MPI_SOURCE = source};
    if (way != POST && draw(state, 2))
        source = MPI_ANY_SOURCE;
    if (way == PROBE)
        MPI_Probe(source, tag, comms[comm], &status);
    else if (way == MATCHED_PROBE)
        MPI_Mprobe(source, tag, comms[comm], &matched, &status);

    index = first_fit(in, source == MPI_ANY_SOURCE ? status.MPI_SOURCE : source, comm, tag);
    message *due = &in->messages[index];
    CHECK(way == POST || status_is(&status, due->source, due->tag, due->length));
    due->data = blank(due->length);
    if (way == MATCHED_PROBE)
        MPI_Imrecv(due->data, due->length, MPI_BYTE, &matched, &in->requests[index]);
    else
        MPI_Irecv(due->data, due->length, MPI_BYTE, due->source, tag, comms[comm],
                  &in->requests[index]);
}

static void run_round(uint64_t seed) {
    static traffic in, out;
    uint64_t state = ~seed * MOST_RANKS + rank;
    int total = ranks * PER_SOURCE, early = draw(&state, total);
    for (int other = 0; other < ranks; other++) {
        plan(&in.messages[other * PER_SOURCE], seed, other, rank);
        plan(&out.messages[other * PER_SOURCE], seed, rank, other);
    }
    for (int i = 0; i < early; i++)
        receive_one(&in, &state, false);
    for (int i = 0; i < total; i++) {
        message *each = &out.messages[i];
        each->data = filled(each->length, each->seed);
        modes[each->mode].isend(each->data, each->length, MPI_BYTE, i / PER_SOURCE, each->tag,
                                comms[each->comm], &out.requests[i]);
    }
    for (int i = early; i < total; i++)
        receive_one(&in, &state, true);

    MPI_Waitall(total, out.requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < total; i++) {
        const message *each = &in.messages[i];
        MPI_Status status;
        MPI_Wait(&in.requests[i], &status);
        CHECK(status_is(&status, each->source, each->tag, each->length));
        CHECK(holds(each->data, each->length, each->seed));
        free(each->data);
        free(out.messages[i].data);
    }
    MPI_Barrier(WORLD);
}

static void random_traffic(void) {
    const char *text = getenv("OPAL_TEST_SEED");
    unsigned long seed = text ? strtoul(text, NULL, 10) : 1;
    CHECK(ranks <= MOST_RANKS);
    comms[0] = WORLD;
    MPI_Comm_dup(WORLD, &comms[1]);
    for (int round = 0; round < ROUNDS; round++) {
        note("OPAL_TEST_SEED=%lu", seed + round);
        run_round(seed + round);
    }
    MPI_Comm_free(&comms[1]);
}

const test_case model_cases[] = {{"random_traffic", random_traffic}, {0}};
