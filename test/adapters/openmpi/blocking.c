/* Ways for a rank to block inside MPI until its peer lets it go. */
#include "suite.h"

enum { TAG = 77, SEED = 5 };

static int other(void) {
    return leader ? 1 : 0;
}

static void send_small(void) {
    send_filled(SMALL, SEED, other(), TAG, pair);
}

static void receive_small(void) {
    receive_filled(SMALL, SEED, other(), TAG, pair);
}

static void send_large(void) {
    send_filled(LARGE, SEED, other(), TAG, pair);
}

static void receive_large(void) {
    receive_filled(LARGE, SEED, other(), TAG, pair);
}

static void probe(void) {
    MPI_Status status;
    MPI_Probe(MPI_ANY_SOURCE, TAG, pair, &status);
    CHECK(status_is(&status, other(), TAG, SMALL));
    receive_small();
}

static void matched_probe(void) {
    char data[SMALL];
    MPI_Message message;
    MPI_Status status;
    MPI_Mprobe(other(), TAG, pair, &message, &status);
    MPI_Mrecv(data, SMALL, MPI_BYTE, &message, &status);
    CHECK(status_is(&status, other(), TAG, SMALL) && holds(data, SMALL, SEED));
}

typedef enum { ONE, ALL, ANY, SOME } wait_kind;

static void wait_for_receive(wait_kind kind) {
    char data[SMALL];
    MPI_Request request;
    MPI_Status status;
    int index = 0, count = 1;
    MPI_Irecv(data, SMALL, MPI_BYTE, other(), TAG, pair, &request);
    if (kind == ONE)
        MPI_Wait(&request, &status);
    else if (kind == ALL)
        MPI_Waitall(1, &request, &status);
    else if (kind == ANY)
        MPI_Waitany(1, &request, &index, &status);
    else
        MPI_Waitsome(1, &request, &count, &index, &status);
    CHECK(index == 0 && count == 1);
    CHECK(status_is(&status, other(), TAG, SMALL) && holds(data, SMALL, SEED));
}

static void wait_one(void) {
    wait_for_receive(ONE);
}

static void wait_all(void) {
    wait_for_receive(ALL);
}

static void wait_any(void) {
    wait_for_receive(ANY);
}

static void wait_some(void) {
    wait_for_receive(SOME);
}

static void duplicate(void) {
    MPI_Comm copy;
    MPI_Comm_dup(pair, &copy);
    MPI_Comm_free(&copy);
}

const blocking_call blocking_calls[] = {
    {"MPI_Recv", receive_small, send_small},
    {"a large MPI_Send", send_large, receive_large},
    {"MPI_Probe", probe, send_small},
    {"MPI_Mprobe", matched_probe, send_small},
    {"MPI_Wait", wait_one, send_small},
    {"MPI_Waitall", wait_all, send_small},
    {"MPI_Waitany", wait_any, send_small},
    {"MPI_Waitsome", wait_some, send_small},
    {"MPI_Barrier", meet, meet},
    {"MPI_Comm_dup", duplicate, duplicate},
    {0},
};
