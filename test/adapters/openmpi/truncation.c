/* A message that is longer than its receive is an error at the receiver alone. Nothing is written
 * past the buffer, and later messages arrive as usual. */
#include "suite.h"

typedef enum { RECV, WAIT, TEST, WAITANY, PERSISTENT, MRECV, WAYS } way;

/* Open MPI reports the error of a matched receive to the handler of MPI_COMM_WORLD. */
static void return_errors(bool returned) {
    MPI_Comm_set_errhandler(WORLD, returned ? MPI_ERRORS_RETURN : MPI_ERRORS_ARE_FATAL);
}

static int receive(way how, void *data, int count, MPI_Datatype type, MPI_Status *status) {
    MPI_Request request;
    MPI_Message message;
    int code = MPI_SUCCESS, done = 0;
    switch (how) {
    case RECV:
        return MPI_Recv(data, count, type, peer, 1, WORLD, status);
    case MRECV:
        MPI_Mprobe(peer, 1, WORLD, &message, MPI_STATUS_IGNORE);
        return MPI_Mrecv(data, count, type, &message, status);
    case PERSISTENT:
        MPI_Recv_init(data, count, type, peer, 1, WORLD, &request);
        MPI_Start(&request);
        code = MPI_Wait(&request, status);
        if (request != MPI_REQUEST_NULL)
            MPI_Request_free(&request);
        return code;
    default:
        MPI_Irecv(data, count, type, peer, 1, WORLD, &request);
        while (how == TEST && !done && code == MPI_SUCCESS)
            code = MPI_Test(&request, &done, status);
        if (how == TEST)
            return code;
        return how == WAIT ? MPI_Wait(&request, status) : MPI_Waitany(1, &request, &done, status);
    }
}

/* The buffer has room for `count` of the type, within `extent` bytes. */
static void truncate_each_way(int length, int count, MPI_Datatype type, int extent) {
    return_errors(true);
    for (way how = 0; how < WAYS; how++) {
        note("%d bytes into %d, way %d", length, extent, how);
        if (leader) {
            char *data = filled(length, 1);
            CHECK_EQUAL(MPI_Send(data, length, MPI_BYTE, peer, 1, WORLD), MPI_SUCCESS);
            send_filled(SMALL, 2, peer, 1, WORLD);
            free(data);
            continue;
        }
        char *data = blank(extent + length);
        MPI_Status status;
        CHECK(class_is(receive(how, data, count, type, &status), MPI_ERR_TRUNCATE));
        CHECK(status.MPI_SOURCE == peer && status.MPI_TAG == 1);
        CHECK(untouched(data + extent, length));
        for (int gap = 1; type != MPI_BYTE && gap < extent; gap += 2)
            CHECK(untouched(data + gap, 1));
        receive_filled(SMALL, 2, peer, 1, WORLD);
        free(data);
    }
    return_errors(false);
}

static void small(void) {
    truncate_each_way(SMALL, SMALL - 1, MPI_BYTE, SMALL - 1);
    truncate_each_way(SMALL, 0, MPI_BYTE, 0);
}

static void large(void) {
    truncate_each_way(LARGE, LARGE - 1, MPI_BYTE, LARGE - 1);
    truncate_each_way(LARGE, SMALL, MPI_BYTE, SMALL);
    truncate_each_way(LARGE, 0, MPI_BYTE, 0);
}

static void derived(void) {
    MPI_Datatype every_other;
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &every_other);
    MPI_Type_commit(&every_other);
    truncate_each_way(SMALL, SMALL / 2, every_other, SMALL);
    truncate_each_way(LARGE, 100 * KIB, every_other, 200 * KIB);
    MPI_Type_free(&every_other);
}

/* Of three receives, the middle one fails: during the wait or, if `early`, before it. */
static void wait_for_three(bool early) {
    char data[3][SMALL];
    MPI_Request requests[3];
    MPI_Status statuses[3];
    if (leader) {
        meet();
        send_filled(SMALL + 1, 1, peer, 1, WORLD);
        if (early)
            meet();
        nap(5);
        send_filled(SMALL, 0, peer, 0, WORLD);
        send_filled(SMALL, 2, peer, 2, WORLD);
        return;
    }
    return_errors(true);
    for (int tag = 0; tag < 3; tag++)
        MPI_Irecv(data[tag], SMALL, MPI_BYTE, peer, tag, WORLD, &requests[tag]);
    meet();
    if (early)
        meet();
    CHECK(class_is(MPI_Waitall(3, requests, statuses), MPI_ERR_IN_STATUS));
    CHECK(class_is(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE));
    for (int tag = 0; tag < 3; tag += 2) {
        int code = statuses[tag].MPI_ERROR;
        if (code == MPI_ERR_PENDING)
            code = MPI_Wait(&requests[tag], &statuses[tag]);
        CHECK_EQUAL(code, MPI_SUCCESS);
        CHECK(status_is(&statuses[tag], peer, tag, SMALL) && holds(data[tag], SMALL, tag));
    }
    return_errors(false);
}

static void during_waitall(void) {
    wait_for_three(false);
}

static void before_waitall(void) {
    wait_for_three(true);
}

static void in_waitsome(void) {
    char data[SMALL];
    MPI_Request request;
    MPI_Status status;
    int count, index;
    return_errors(true);
    MPI_Irecv(data, SMALL, MPI_BYTE, peer, 0, WORLD, &request);
    send_filled(SMALL + 1, 0, peer, 0, WORLD);
    CHECK(class_is(MPI_Waitsome(1, &request, &count, &index, &status), MPI_ERR_IN_STATUS));
    CHECK(count == 1 && index == 0 && class_is(status.MPI_ERROR, MPI_ERR_TRUNCATE));
    return_errors(false);
}

static int handled_code;
static MPI_Comm handled_comm;

static void record_error(MPI_Comm *comm, int *code, ...) {
    handled_comm = *comm;
    handled_code = *code;
}

/* The error of a request goes to the handler of the request's own communicator. */
static void error_handler(void) {
    char data[SMALL];
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(record_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Irecv(data, SMALL, MPI_BYTE, peer, 0, comm, &request);
    send_filled(SMALL + 1, 0, peer, 0, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(handled_comm == comm && class_is(handled_code, MPI_ERR_TRUNCATE));
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
}

const test_case truncation_cases[] = {
    {"small", small},
    {"large", large},
    {"derived", derived},
    {"during_waitall", during_waitall},
    {"before_waitall", before_waitall},
    {"in_waitsome", in_waitsome},
    {"error_handler", error_handler},
    {0},
};
