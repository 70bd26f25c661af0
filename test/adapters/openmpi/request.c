/* The ways in which a request ends: waits, tests, cancels and frees. */
#include "suite.h"

enum { SLOTS = 6 };

/* Receives whose tag is their index. Slot 0 stays MPI_REQUEST_NULL. */
typedef struct {
    char data[SLOTS][SMALL];
    MPI_Request requests[SLOTS];
    MPI_Status statuses[SLOTS];
} batch;

static void post(batch *receives) {
    receives->requests[0] = MPI_REQUEST_NULL;
    for (int tag = 1; tag < SLOTS; tag++)
        MPI_Irecv(receives->data[tag], SMALL, MPI_BYTE, peer, tag, WORLD, &receives->requests[tag]);
}

static void send_to_slot(int tag) {
    send_filled(tag, tag, peer, tag, WORLD);
}

static void check_slot(const batch *receives, int tag, const MPI_Status *status) {
    CHECK(receives->requests[tag] == MPI_REQUEST_NULL);
    CHECK(status_is(status, peer, tag, tag) && holds(receives->data[tag], tag, tag));
}

static void check_none_is_complete(batch *receives) {
    int flag, index, indices[SLOTS];
    MPI_Test(&receives->requests[1], &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Testany(SLOTS, receives->requests, &index, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Testsome(SLOTS, receives->requests, &flag, indices, MPI_STATUSES_IGNORE);
    CHECK_EQUAL(flag, 0);
    MPI_Testall(SLOTS, receives->requests, &flag, MPI_STATUSES_IGNORE);
    CHECK(!flag);
}

static void any(void) {
    for (int waiting = 0; waiting < 2; waiting++) {
        batch receives;
        int index = -1;
        post(&receives);
        for (int tag = SLOTS - 1; tag > 0; tag--) {
            check_none_is_complete(&receives);
            meet();
            send_to_slot(tag);
            if (waiting)
                MPI_Waitany(SLOTS, receives.requests, &index, receives.statuses);
            for (int done = waiting; !done;)
                MPI_Testany(SLOTS, receives.requests, &index, &done, receives.statuses);
            CHECK_EQUAL(index, tag);
            check_slot(&receives, tag, receives.statuses);
        }
        MPI_Waitany(SLOTS, receives.requests, &index, receives.statuses);
        CHECK_EQUAL(index, MPI_UNDEFINED);
    }
}

/* The odd slots complete, and only then are the even ones sent to. */
static void some(void) {
    for (int waiting = 0; waiting < 2; waiting++) {
        batch receives;
        int count, indices[SLOTS];
        post(&receives);
        for (int first = 1; first <= 2; first++) {
            int left = 0;
            meet();
            for (int tag = first; tag < SLOTS; tag += 2, left++)
                send_to_slot(tag);
            for (; left > 0; left -= count) {
                (waiting ? MPI_Waitsome : MPI_Testsome)(SLOTS, receives.requests, &count, indices,
                                                        receives.statuses);
                CHECK(count >= waiting && count <= left);
                for (int i = 0; i < count; i++) {
                    CHECK_EQUAL(indices[i] % 2, first % 2);
                    check_slot(&receives, indices[i], &receives.statuses[i]);
                }
            }
        }
        MPI_Waitsome(SLOTS, receives.requests, &count, indices, receives.statuses);
        CHECK_EQUAL(count, MPI_UNDEFINED);
    }
}

static void all(void) {
    for (int waiting = 0; waiting < 2; waiting++) {
        batch receives;
        int done;
        post(&receives);
        for (int tag = 2; tag < SLOTS; tag++)
            send_to_slot(tag);
        meet();
        MPI_Testall(SLOTS, receives.requests, &done, receives.statuses);
        CHECK(!done && receives.requests[2] != MPI_REQUEST_NULL);
        meet();
        send_to_slot(1);
        if (waiting)
            MPI_Waitall(SLOTS, receives.requests, receives.statuses);
        for (done = waiting; !done;)
            MPI_Testall(SLOTS, receives.requests, &done, receives.statuses);
        CHECK(status_is(&receives.statuses[0], MPI_ANY_SOURCE, MPI_ANY_TAG, 0));
        for (int tag = 1; tag < SLOTS; tag++)
            check_slot(&receives, tag, &receives.statuses[tag]);
    }
}

/* MPI_Test and MPI_Request_get_status each move a large message with no other call's help. */
static void polling(void) {
    char *out = filled(LARGE, rank), *in = blank(LARGE);
    MPI_Request send, receive;
    MPI_Status status;
    MPI_Irecv(in, LARGE, MPI_BYTE, peer, 0, WORLD, &receive);
    MPI_Isend(out, LARGE, MPI_BYTE, peer, 0, WORLD, &send);
    for (int done = 0; !done;)
        MPI_Request_get_status(receive, &done, &status);
    CHECK(status_is(&status, peer, 0, LARGE) && holds(in, LARGE, peer));
    for (int done = 0; !done;)
        MPI_Test(&send, &done, MPI_STATUS_IGNORE);
    MPI_Wait(&receive, &status);
    CHECK(status_is(&status, peer, 0, LARGE));
    free(out);
    free(in);
}

/* A cancelled receive takes no message, and the one posted after it does. */
static void cancel_receive(void) {
    for (int wild = 0; wild < 2; wild++) {
        char *dropped = blank(SMALL), kept[SMALL];
        MPI_Request first, second;
        MPI_Status status;
        MPI_Irecv(dropped, SMALL, MPI_BYTE, wild ? MPI_ANY_SOURCE : peer, wild ? MPI_ANY_TAG : 1,
                  WORLD, &first);
        MPI_Irecv(kept, SMALL, MPI_BYTE, peer, 1, WORLD, &second);
        MPI_Cancel(&first);
        MPI_Wait(&first, &status);
        CHECK(cancelled(&status) && first == MPI_REQUEST_NULL);
        meet();
        send_filled(SMALL, 2, peer, 1, WORLD);
        MPI_Wait(&second, &status);
        CHECK(status_is(&status, peer, 1, SMALL) && holds(kept, SMALL, 2));
        CHECK(untouched(dropped, SMALL));
        free(dropped);
    }
}

/* The message has arrived, so the receive matches as it is posted. */
static void cancel_matched_receive(void) {
    for (int length = SMALL; length <= LARGE; length += LARGE - SMALL) {
        if (leader) {
            send_filled(length, 3, peer, 0, WORLD);
            continue;
        }
        char *data = blank(length);
        MPI_Request request;
        MPI_Status status;
        MPI_Probe(peer, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(data, length, MPI_BYTE, peer, 0, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        CHECK(status_is(&status, peer, 0, length) && holds(data, length, 3));
        free(data);
    }
}

/* Open MPI never cancels a send: it completes as if the call had not been made. */
static void cancel_send(void) {
    for (int mode = STANDARD; mode <= SYNCHRONOUS; mode++)
        for (int length = SMALL; length <= LARGE; length += LARGE - SMALL) {
            char *data = filled(length, 4);
            MPI_Request request;
            MPI_Status status;
            modes[mode].isend(data, length, MPI_BYTE, peer, 0, WORLD, &request);
            MPI_Cancel(&request);
            meet();
            receive_filled(length, 4, peer, 0, WORLD);
            MPI_Wait(&request, &status);
            CHECK(!cancelled(&status));
            free(data);
        }
}

static void free_active_send(void) {
    char *data = filled(LARGE, 6);
    attach_buffer(4, LARGE);
    for (int mode = 0; mode < READY; mode++) {
        for (int tag = 0; tag < 4; tag++) {
            MPI_Request request;
            nonblocking_send *make = tag / 2 ? modes[mode].init : modes[mode].isend;
            make(data, tag % 2 ? LARGE : SMALL, MPI_BYTE, peer, tag, WORLD, &request);
            if (tag / 2)
                MPI_Start(&request);
            MPI_Request_free(&request);
            CHECK(request == MPI_REQUEST_NULL);
        }
        meet();
        for (int tag = 0; tag < 4; tag++)
            receive_filled(tag % 2 ? LARGE : SMALL, 6, peer, tag, WORLD);
        meet();
    }
    detach_buffer();
    free(data);
}

/* A freed receive still takes its message, and unpacks it. */
static void free_active_receive(void) {
    int in[2][2] = {{0}}, out[2] = {7, 8};
    MPI_Datatype column;
    MPI_Request request;
    MPI_Type_vector(2, 1, 2, MPI_INT, &column);
    MPI_Type_commit(&column);
    MPI_Irecv(in, 1, column, peer, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Type_free(&column);
    meet();
    MPI_Ssend(out, 2, MPI_INT, peer, 0, WORLD);
    send_filled(SMALL, 1, peer, 0, WORLD);
    receive_filled(SMALL, 1, peer, 0, WORLD);
    meet();
    CHECK(in[0][0] == 7 && in[0][1] == 0 && in[1][0] == 8 && in[1][1] == 0);
}

/* The new communicator and type would take the place of any that was released too soon. */
static void free_type_and_communicator(void) {
    enum { ITEMS = 40000 };
    static int out[ITEMS][2], in[ITEMS][2];
    MPI_Comm reversed, next;
    MPI_Datatype column, other;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int i = 0; i < ITEMS; i++)
        out[i][0] = i + rank;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Type_vector(ITEMS, 1, 2, MPI_INT, &column);
    MPI_Type_commit(&column);
    MPI_Irecv(in, 1, column, MPI_ANY_SOURCE, 0, reversed, &requests[0]);
    MPI_Send_init(out, 1, column, ranks - 1 - peer, 0, reversed, &requests[1]);
    MPI_Type_free(&column);
    MPI_Comm_free(&reversed);

    MPI_Type_vector(3, 2, 5, MPI_CHAR, &other);
    MPI_Type_commit(&other);
    MPI_Comm_dup(WORLD, &next);
    MPI_Start(&requests[1]);
    MPI_Waitall(2, requests, statuses);
    CHECK(status_is(&statuses[0], ranks - 1 - peer, 0, ITEMS * sizeof(int)));
    for (int i = 0; i < ITEMS; i++)
        CHECK(in[i][0] == i + peer && in[i][1] == 0);
    MPI_Request_free(&requests[1]);
    MPI_Type_free(&other);
    MPI_Comm_free(&next);
}

/* Fortran programs hold requests by these integers. */
static void fortran_handles(void) {
    for (int round = 0; round < 3; round++) {
        char data[SMALL];
        MPI_Request request;
        MPI_Status status;
        MPI_Irecv(data, SMALL, MPI_BYTE, peer, 0, WORLD, &request);
        MPI_Fint handle = MPI_Request_c2f(request);
        CHECK(MPI_Request_f2c(handle) == request);
        send_filled(SMALL, round, peer, 0, WORLD);
        MPI_Wait(&request, &status);
        CHECK(status_is(&status, peer, 0, SMALL) && holds(data, SMALL, round));
    }
}

const test_case request_cases[] = {
    {"any", any},
    {"some", some},
    {"all", all},
    {"polling", polling},
    {"cancel_receive", cancel_receive},
    {"cancel_matched_receive", cancel_matched_receive},
    {"cancel_send", cancel_send},
    {"free_active_send", free_active_send},
    {"free_active_receive", free_active_receive},
    {"free_type_and_communicator", free_type_and_communicator},
    {"fortran_handles", fortran_handles},
    {0},
};
