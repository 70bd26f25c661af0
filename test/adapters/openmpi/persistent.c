/* Persistent requests. */
#include "suite.h"

enum { ROUNDS = 3 };

/* Where `count` elements of a type at `base` put their `length` contiguous bytes. */
typedef struct {
    void *base;
    int count;
    MPI_Datatype type;
    char *bytes;
    int length;
} layout;

/* Swaps new data with the peer several times. Frees the layouts' types while it has requests. */
static void restart(int mode, layout *out, layout *in) {
    MPI_Request send, receive;
    MPI_Status status;
    attach_buffer(ROUNDS, out->length);
    modes[mode].init(out->base, out->count, out->type, peer, 4, WORLD, &send);
    MPI_Recv_init(in->base, in->count, in->type, peer, 4, WORLD, &receive);
    if (out->type != MPI_BYTE) {
        MPI_Type_free(&out->type);
        MPI_Type_free(&in->type);
    }
    for (int round = 0; round < ROUNDS; round++) {
        fill(out->bytes, out->length, round + rank);
        MPI_Start(&receive);
        meet();
        MPI_Start(&send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, &status);
        CHECK(send != MPI_REQUEST_NULL && receive != MPI_REQUEST_NULL);
        CHECK(status_is(&status, peer, 4, in->length));
        CHECK(holds(in->bytes, in->length, round + peer));
    }
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
    detach_buffer();
}

enum { OFFSET = 24 };

static layout plain(char *memory, int length) {
    return (layout){memory + OFFSET, length, MPI_BYTE, memory + OFFSET, length};
}

static layout displaced(void *base, MPI_Aint displacement, char *memory, int length) {
    MPI_Datatype type;
    MPI_Type_create_hindexed(1, &length, &displacement, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return (layout){base, 1, type, memory + OFFSET, length};
}

static layout with_lower_bound(char *memory, int length) {
    return displaced(memory, OFFSET, memory, length);
}

static layout from_bottom(char *memory, int length) {
    MPI_Aint address;
    MPI_Get_address(memory + OFFSET, &address);
    return displaced(MPI_BOTTOM, address, memory, length);
}

static void restart_each_layout(int mode) {
    static layout (*const describe[])(char *, int) = {plain, with_lower_bound, from_bottom};
    static const int lengths[] = {0, SMALL, 20 * KIB, LARGE};
    for (int form = 0; form < COUNT(describe); form++)
        for (int i = 0; i < COUNT(lengths); i++) {
            note("layout %d, %d bytes", form, lengths[i]);
            char *source = blank(OFFSET + lengths[i]), *target = blank(OFFSET + lengths[i]);
            layout out = describe[form](source, lengths[i]),
                   in = describe[form](target, lengths[i]);
            restart(mode, &out, &in);
            CHECK(untouched(target, OFFSET) && untouched(in.bytes + in.length, GUARD));
            free(source);
            free(target);
        }
}

/* Data with gaps is read anew at each start. */
static void restart_strided(int mode) {
    enum { ITEMS = 30000 };
    static int out[ITEMS][2], in[ITEMS][2];
    MPI_Datatype column;
    MPI_Request requests[2];
    note("strided");
    MPI_Type_vector(ITEMS, 1, 2, MPI_INT, &column);
    MPI_Type_commit(&column);
    attach_buffer(ROUNDS, ITEMS * sizeof(int));
    MPI_Recv_init(&in[0][1], 1, column, peer, 0, WORLD, &requests[0]);
    modes[mode].init(out, 1, column, peer, 0, WORLD, &requests[1]);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < ITEMS; i++)
            out[i][0] = i + round;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < ITEMS; i++)
            CHECK(in[i][0] == 0 && in[i][1] == i + round);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    detach_buffer();
    MPI_Type_free(&column);
}

static void standard(void) {
    restart_each_layout(STANDARD);
    restart_strided(STANDARD);
}

static void synchronous(void) {
    restart_each_layout(SYNCHRONOUS);
    restart_strided(SYNCHRONOUS);
}

static void buffered(void) {
    restart_each_layout(BUFFERED);
    restart_strided(BUFFERED);
}

static void ready(void) {
    restart_each_layout(READY);
}

/* A buffered send is complete, and may start again, while its earlier messages still wait. */
static void buffered_restarts_early(void) {
    char *data = blank(LARGE);
    MPI_Request request;
    attach_buffer(ROUNDS, LARGE);
    MPI_Bsend_init(data, LARGE, MPI_BYTE, peer, 0, WORLD, &request);
    for (int round = 0; round < ROUNDS; round++) {
        fill(data, LARGE, round);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);
    meet();
    for (int round = 0; round < ROUNDS; round++)
        receive_filled(LARGE, round, peer, 0, WORLD);
    detach_buffer();
    free(data);
}

/* A wildcard stays one, whatever it matched the time before. */
static void wildcard(void) {
    char data[SMALL];
    MPI_Request request;
    MPI_Status status;
    MPI_Recv_init(data, SMALL, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    for (int shift = 0; shift < ranks; shift++) {
        int from = (rank + ranks - shift) % ranks;
        MPI_Start(&request);
        send_filled(shift + 1, rank, (rank + shift) % ranks, shift, WORLD);
        MPI_Wait(&request, &status);
        CHECK(status_is(&status, from, shift, shift + 1) && holds(data, shift + 1, from));
        MPI_Barrier(WORLD);
    }
    MPI_Request_free(&request);
}

static void inactive(void) {
    MPI_Request request;
    MPI_Status status;
    int flag, index;
    MPI_Recv_init(&flag, 1, MPI_INT, peer, 0, WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK(status_is(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0));
    MPI_Test(&request, &flag, &status);
    CHECK(flag && status_is(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0));
    MPI_Waitall(1, &request, &status);
    CHECK(status_is(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0));
    MPI_Waitany(1, &request, &index, &status);
    CHECK_EQUAL(index, MPI_UNDEFINED);
    MPI_Waitsome(1, &request, &flag, &index, &status);
    CHECK_EQUAL(flag, MPI_UNDEFINED);
    MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
}

static void cancel_and_restart(void) {
    char *data = blank(SMALL);
    MPI_Request request;
    MPI_Status status;
    MPI_Recv_init(data, SMALL, MPI_BYTE, peer, 0, WORLD, &request);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Start(&request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        CHECK(cancelled(&status));
        meet();
        MPI_Start(&request);
        send_filled(SMALL, round, peer, 0, WORLD);
        MPI_Wait(&request, &status);
        CHECK(status_is(&status, peer, 0, SMALL) && holds(data, SMALL, round));
    }
    MPI_Request_free(&request);
    free(data);
}

const test_case persistent_cases[] = {
    {"standard", standard},
    {"synchronous", synchronous},
    {"buffered", buffered},
    {"ready", ready},
    {"buffered_restarts_early", buffered_restarts_early},
    {"wildcard", wildcard},
    {"inactive", inactive},
    {"cancel_and_restart", cancel_and_restart},
    {0},
};
