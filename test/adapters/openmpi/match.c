/* Probes, wildcards and tags. */
#include "suite.h"

static const int lengths[] = {0, SMALL, 20 * KIB, LARGE};

static void probe(void) {
    for (int i = 0; i < COUNT(lengths); i++) {
        char *data = filled(lengths[i], i);
        MPI_Request request;
        MPI_Status status;
        int found;
        MPI_Iprobe(peer, i, WORLD, &found, &status);
        CHECK(!found);
        meet();
        MPI_Isend(data, lengths[i], MPI_BYTE, peer, i, WORLD, &request);
        while (!found)
            MPI_Iprobe(MPI_ANY_SOURCE, i, WORLD, &found, &status);
        CHECK(status_is(&status, peer, i, lengths[i]));
        MPI_Probe(peer, MPI_ANY_TAG, WORLD, &status);
        CHECK(status_is(&status, peer, i, lengths[i]));
        MPI_Iprobe(peer, i + 1, WORLD, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
        receive_filled(lengths[i], i, peer, i, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        free(data);
    }
}

static void receive_matched(MPI_Message *message, bool blocking, int length, int seed) {
    char *data = blank(length);
    MPI_Status status;
    if (blocking) {
        MPI_Mrecv(data, length + GUARD, MPI_BYTE, message, &status);
    } else {
        MPI_Request request;
        MPI_Imrecv(data, length + GUARD, MPI_BYTE, message, &request);
        MPI_Wait(&request, &status);
    }
    CHECK(*message == MPI_MESSAGE_NULL && status_is(&status, peer, 5, length));
    CHECK(holds(data, length, seed) && untouched(data + length, GUARD));
    free(data);
}

/* Each probe takes its message out of the queue. The messages are then received last first. */
static void matched_probe(void) {
    enum { MESSAGES = COUNT(lengths) };
    for (int blocking = 0; blocking < 2; blocking++) {
        char *data[MESSAGES];
        MPI_Request requests[MESSAGES];
        MPI_Message messages[MESSAGES], none;
        MPI_Status status;
        int found;
        for (int i = 0; i < MESSAGES; i++) {
            data[i] = filled(lengths[i], i);
            modes[blocking].isend(data[i], lengths[i], MPI_BYTE, peer, 5, WORLD, &requests[i]);
        }
        for (int i = 0; i < MESSAGES; i++) {
            if (blocking)
                MPI_Mprobe(MPI_ANY_SOURCE, 5, WORLD, &messages[i], &status);
            for (found = blocking; !found;)
                MPI_Improbe(peer, MPI_ANY_TAG, WORLD, &found, &messages[i], &status);
            CHECK(status_is(&status, peer, 5, lengths[i]));
        }
        MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &none, MPI_STATUS_IGNORE);
        CHECK(!found);
        for (int i = MESSAGES - 1; i >= 0; i--)
            receive_matched(&messages[i], blocking, lengths[i], i);
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < MESSAGES; i++)
            free(data[i]);
        meet();
    }
}

/* All ranks send to rank 0, which must see each sender's messages in order. */
static void any_source(void) {
    enum { EACH = 50 };
    if (rank != 0) {
        for (int tag = 0; tag < EACH; tag++)
            send_filled(tag, rank, 0, tag, WORLD);
        return;
    }
    int *next = calloc(ranks, sizeof *next);
    CHECK(next);
    for (int i = 0; i < EACH * (ranks - 1); i++) {
        char data[EACH];
        MPI_Status status;
        MPI_Recv(data, EACH, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        int from = status.MPI_SOURCE;
        CHECK(from > 0 && from < ranks);
        int tag = next[from]++;
        CHECK(status_is(&status, from, tag, tag) && holds(data, tag, from));
    }
    free(next);
}

/* A message goes to the oldest receive that it fits, however exactly a later one names it. */
static void oldest_receive_wins(void) {
    enum { RECEIVES = 8 };
    int values[RECEIVES];
    MPI_Request requests[RECEIVES];
    for (int i = 0; i < RECEIVES; i++)
        MPI_Irecv(&values[i], 1, MPI_INT, i & 1 ? peer : MPI_ANY_SOURCE, i & 2 ? 3 : MPI_ANY_TAG,
                  WORLD, &requests[i]);
    meet();
    for (int i = 0; i < RECEIVES; i++)
        MPI_Send(&i, 1, MPI_INT, peer, 3, WORLD);
    MPI_Waitall(RECEIVES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < RECEIVES; i++)
        CHECK_EQUAL(values[i], i);
}

/* A collective's messages are hidden from a probe as they wait, and from a posted receive. */
static void any_tag_skips_collectives(void) {
    int value = rank, sum, found;
    MPI_Request request, collective;
    MPI_Status status;
    if (rank == 0)
        for (int i = 0; i < 10; i++) {
            nap(1);
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
            CHECK(!found);
        }
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Reduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, 0, WORLD);
    MPI_Ibcast(&sum, 1, MPI_INT, 0, WORLD, &collective);
    MPI_Wait(&collective, MPI_STATUS_IGNORE);
    MPI_Test(&request, &found, MPI_STATUS_IGNORE);
    CHECK(sum == ranks && !found);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, peer, 0, WORLD);
    MPI_Wait(&request, &status);
    CHECK(status_is(&status, peer, 0, sizeof value) && value == peer);
}

/* The tags differ in high bits alone, and are received in the other order. */
static void largest_tag(void) {
    int *bound, found;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &found);
    CHECK(found && *bound >= 32767);
    int tags[] = {*bound >> 16, *bound >> 1, *bound};
    MPI_Request requests[COUNT(tags)];
    for (int i = 0; i < COUNT(tags); i++)
        MPI_Isend(&tags[i], 1, MPI_INT, peer, tags[i], WORLD, &requests[i]);
    for (int i = COUNT(tags) - 1; i >= 0; i--) {
        MPI_Status status;
        MPI_Recv(&found, 1, MPI_INT, peer, i ? tags[i] : MPI_ANY_TAG, WORLD, &status);
        CHECK(status_is(&status, peer, tags[i], sizeof found) && found == tags[i]);
    }
    MPI_Waitall(COUNT(tags), requests, MPI_STATUSES_IGNORE);
}

const test_case match_cases[] = {
    {"probe", probe},
    {"matched_probe", matched_probe},
    {"any_source", any_source},
    {"oldest_receive_wins", oldest_receive_wins},
    {"any_tag_skips_collectives", any_tag_skips_collectives},
    {"largest_tag", largest_tag},
    {0},
};
