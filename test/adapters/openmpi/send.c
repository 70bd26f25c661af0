/* Sends in each mode, at sizes on both sides of the eager limits. */
#include "suite.h"

static const int lengths[] = {
    0,
    1,
    8,
    41,
    1000,
    8 * KIB - 1,
    8 * KIB,
    8 * KIB + 1,
    64 * KIB - 1,
    64 * KIB,
    64 * KIB + 1,
    LARGE,
    3 * MIB + 5,
};

/* The data lies at an odd address, and is overwritten as soon as the send lets go of it. */
static void send_one(int mode, bool blocking, int length, int to) {
    char *data = blank(length + 1);
    fill(data + 1, length, length + mode);
    if (mode == BUFFERED)
        attach_buffer(1, length);
    if (blocking) {
        modes[mode].send(data + 1, length, MPI_BYTE, to, mode, WORLD);
    } else {
        MPI_Request request;
        MPI_Status status;
        modes[mode].isend(data + 1, length, MPI_BYTE, to, mode, WORLD, &request);
        MPI_Wait(&request, &status);
        CHECK(request == MPI_REQUEST_NULL && !cancelled(&status));
    }
    explicit_bzero(data + 1, length);
    if (mode == BUFFERED)
        detach_buffer();
    free(data);
}

static void transfer_to_posted_receive(int mode, bool blocking, int length, int to, int from) {
    char *data = blank(length);
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(data, length, MPI_BYTE, from, mode, WORLD, &request);
    meet();
    send_one(mode, blocking, length, to);
    MPI_Wait(&request, &status);
    CHECK(status_is(&status, from, mode, length));
    CHECK(holds(data, length, length + mode) && untouched(data + length, GUARD));
    free(data);
}

static void each_send_to_posted_receive(int other) {
    for (int mode = 0; mode < MODES; mode++)
        for (int i = 0; i < COUNT(lengths); i++)
            for (int blocking = 0; blocking < 2; blocking++) {
                note("%s, %d bytes, blocking %d", modes[mode].name, lengths[i], blocking);
                transfer_to_posted_receive(mode, blocking, lengths[i], other, other);
            }
}

static void receive_first(void) {
    each_send_to_posted_receive(peer);
}

static void self_receive_first(void) {
    each_send_to_posted_receive(rank);
}

static void send_first(void) {
    for (int mode = 0; mode < READY; mode++)
        for (int i = 0; i < COUNT(lengths); i++)
            for (int blocking = 0; blocking < 2; blocking++) {
                note("%s, %d bytes, blocking %d", modes[mode].name, lengths[i], blocking);
                if (leader) {
                    send_one(mode, blocking, lengths[i], peer);
                } else {
                    MPI_Probe(peer, mode, WORLD, MPI_STATUS_IGNORE);
                    receive_filled(lengths[i], lengths[i] + mode, peer, mode, WORLD);
                }
            }
}

static void self_send_first(void) {
    for (int mode = 0; mode < READY; mode++)
        for (int i = 0; i < COUNT(lengths); i++) {
            note("%s, %d bytes", modes[mode].name, lengths[i]);
            char *data = filled(lengths[i], i);
            MPI_Request request;
            attach_buffer(1, lengths[i]);
            modes[mode].isend(data, lengths[i], MPI_BYTE, 0, 3, MPI_COMM_SELF, &request);
            receive_filled(lengths[i], i, 0, 3, MPI_COMM_SELF);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            detach_buffer();
            free(data);
        }
}

/* A probe is no match, so the message that follows the synchronous one cannot have been sent. */
static void synchronous_waits(void) {
    for (int step = 0; step < 4; step++) {
        int length = step % 2 ? SMALL : 0, early = 0;
        if (leader) {
            send_one(SYNCHRONOUS, step / 2, length, peer);
            send_filled(1, 0, peer, 9, WORLD);
            continue;
        }
        MPI_Probe(peer, SYNCHRONOUS, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < 10; i++) {
            nap(1);
            MPI_Iprobe(peer, 9, WORLD, &early, MPI_STATUS_IGNORE);
            CHECK(!early);
        }
        receive_filled(length, length + SYNCHRONOUS, peer, SYNCHRONOUS, WORLD);
        receive_filled(1, 0, peer, 9, WORLD);
    }
}

/* Both ranks send all before either receives, and the last message is received first. */
static void buffered_is_local(void) {
    enum { MESSAGES = 4 };
    char *data = blank(LARGE);
    attach_buffer(MESSAGES, LARGE);
    for (int tag = 0; tag < MESSAGES; tag++) {
        MPI_Request request = MPI_REQUEST_NULL;
        fill(data, LARGE, tag);
        if (tag % 2)
            MPI_Bsend(data, LARGE, MPI_BYTE, peer, tag, WORLD);
        else
            MPI_Ibsend(data, LARGE, MPI_BYTE, peer, tag, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    meet();
    for (int tag = MESSAGES - 1; tag >= 0; tag--)
        receive_filled(LARGE, tag, peer, tag, WORLD);
    detach_buffer();
    free(data);
}

/* Detaching overwrites the buffer, so it has to wait for the late receiver. */
static void detach_waits(void) {
    if (leader) {
        send_one(BUFFERED, true, LARGE, peer);
    } else {
        nap(20);
        receive_filled(LARGE, LARGE + BUFFERED, peer, BUFFERED, WORLD);
    }
}

static void buffer_is_reused(void) {
    char *data = blank(LARGE);
    attach_buffer(2, LARGE);
    for (int round = 0; round < 10; round++) {
        fill(data, LARGE, round);
        MPI_Bsend(data, LARGE, MPI_BYTE, peer, 0, WORLD);
        receive_filled(LARGE, round, peer, 0, WORLD);
        meet();
    }
    detach_buffer();
    free(data);
}

/* A non-blocking call may report its error at once, or when it completes. */
static void buffer_too_small(void) {
    MPI_Comm comm = returning_errors(WORLD);
    char *data = filled(MIB, 1);
    MPI_Request request;
    attach_buffer(1, LARGE);
    CHECK(class_is(MPI_Bsend(data, MIB, MPI_BYTE, peer, 0, comm), MPI_ERR_BUFFER));
    CHECK(class_is(MPI_Ibsend(data, MIB, MPI_BYTE, peer, 0, comm, &request), MPI_ERR_BUFFER));
    detach_buffer();
    free(data);
    MPI_Comm_free(&comm);
}

static void null_process(void) {
    char *data = blank(SMALL);
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    for (int mode = 0; mode < MODES; mode++) {
        modes[mode].send(data, SMALL, MPI_BYTE, MPI_PROC_NULL, 1, WORLD);
        modes[mode].isend(data, SMALL, MPI_BYTE, MPI_PROC_NULL, 1, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        modes[mode].init(data, SMALL, MPI_BYTE, MPI_PROC_NULL, 1, WORLD, &request);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Request_free(&request);
    }
    MPI_Recv(data, SMALL, MPI_BYTE, MPI_PROC_NULL, 1, WORLD, &status);
    CHECK(status_is(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0));
    MPI_Irecv(data, SMALL, MPI_BYTE, MPI_PROC_NULL, 1, WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK(status_is(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0));
    MPI_Mprobe(MPI_PROC_NULL, 1, WORLD, &message, &status);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(data, SMALL, MPI_BYTE, &message, &status);
    CHECK(status_is(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0) && untouched(data, SMALL));
    free(data);
}

static void send_and_receive(void) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    for (int i = 0; i < COUNT(lengths); i++) {
        int length = lengths[i];
        char *out = filled(length, rank), *in = blank(length);
        MPI_Status status;
        note("%d bytes", length);
        MPI_Sendrecv(out, length, MPI_BYTE, next, i, in, length, MPI_BYTE, previous, i, WORLD,
                     &status);
        CHECK(status_is(&status, previous, i, length) && holds(in, length, previous));
        MPI_Sendrecv_replace(out, length, MPI_BYTE, previous, i, next, i, WORLD, &status);
        CHECK(status_is(&status, next, i, length) && holds(out, length, next));
        free(out);
        free(in);
    }
}

static int length_in_sequence(int i) {
    return lengths[i * 5 % (COUNT(lengths) - 1)];
}

/* Messages with one envelope do not overtake each other, whatever their sizes and modes. */
static void order(void) {
    enum { MESSAGES = 36 };
    char *data[MESSAGES];
    MPI_Request requests[MESSAGES];
    attach_buffer(MESSAGES / READY, LARGE);
    for (int i = 0; i < MESSAGES; i++) {
        int length = length_in_sequence(i);
        data[i] = filled(length, i);
        modes[i % READY].isend(data[i], length, MPI_BYTE, peer, 0, WORLD, &requests[i]);
    }
    for (int i = 0; i < MESSAGES; i++)
        receive_filled(length_in_sequence(i), i, peer, 0, WORLD);
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    detach_buffer();
    for (int i = 0; i < MESSAGES; i++)
        free(data[i]);
}

const test_case send_cases[] = {
    {"receive_first", receive_first},
    {"send_first", send_first},
    {"self_receive_first", self_receive_first},
    {"self_send_first", self_send_first},
    {"synchronous_waits", synchronous_waits},
    {"buffered_is_local", buffered_is_local},
    {"detach_waits", detach_waits},
    {"buffer_is_reused", buffer_is_reused},
    {"buffer_too_small", buffer_too_small},
    {"null_process", null_process},
    {"send_and_receive", send_and_receive},
    {"order", order},
    {0},
};
