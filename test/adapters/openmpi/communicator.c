/* Communicators keep their messages apart, and number ranks in their own ways. */
#include "suite.h"

typedef enum { RECV, IRECV, PROBE, MPROBE, WAYS } way;

/* Receives an int from any source, and returns it with the source that the status gives. */
static int receive_from_any(way how, MPI_Comm comm, int *source) {
    int value;
    MPI_Request request;
    MPI_Message message;
    MPI_Status status, probed;
    if (how == RECV) {
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, how, comm, &status);
    } else if (how == IRECV) {
        MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, how, comm, &request);
        MPI_Wait(&request, &status);
    } else if (how == PROBE) {
        MPI_Probe(MPI_ANY_SOURCE, how, comm, &probed);
        MPI_Recv(&value, 1, MPI_INT, probed.MPI_SOURCE, how, comm, &status);
    } else {
        MPI_Mprobe(MPI_ANY_SOURCE, how, comm, &message, &probed);
        MPI_Mrecv(&value, 1, MPI_INT, &message, &status);
    }
    CHECK(how < PROBE || status_is(&probed, status.MPI_SOURCE, how, sizeof value));
    *source = status.MPI_SOURCE;
    return value;
}

/* Each rank tells all that it can reach its rank and theirs, which must agree with the status.
 * Then frees the communicator. */
static void check_and_free(MPI_Comm comm) {
    int own, others, inter;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_test_inter(comm, &inter);
    (inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &others);
    attach_buffer(WAYS * others, sizeof(int));
    for (way how = 0; how < WAYS; how++) {
        for (int to = 0; to < others; to++)
            MPI_Bsend(&(int){own * ranks + to}, 1, MPI_INT, to, how, comm);
        for (int i = 0; i < others; i++) {
            int source, value = receive_from_any(how, comm, &source);
            CHECK_EQUAL(value, source * ranks + own);
        }
    }
    detach_buffer();
    int sum;
    MPI_Allreduce(&(int){own + 1}, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQUAL(sum, others * (others + 1) / 2);
    MPI_Comm_free(&comm);
}

/* One envelope is sent on each of many communicators, and received last first. */
static void duplicates(void) {
    enum { COPIES = 12 };
    MPI_Comm comms[COPIES];
    MPI_Request requests[COPIES];
    int values[COPIES];
    for (int i = 0; i < COPIES; i++) {
        values[i] = i;
        MPI_Comm_dup(i ? comms[i - 1] : WORLD, &comms[i]);
        MPI_Isend(&values[i], 1, MPI_INT, peer, RECV, comms[i], &requests[i]);
    }
    for (int i = COPIES - 1; i >= 0; i--) {
        int source;
        CHECK_EQUAL(receive_from_any(RECV, comms[i], &source), i);
        CHECK_EQUAL(source, peer);
    }
    MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COPIES; i++)
        MPI_Comm_free(&comms[i]);
}

/* Each rotation takes the context id that the one before has given up. */
static void permuted(void) {
    MPI_Comm comm;
    for (int shift = 0; shift < ranks; shift++) {
        MPI_Comm_split(WORLD, 0, (rank + shift) % ranks, &comm);
        check_and_free(comm);
    }
    MPI_Comm_split(WORLD, 0, -rank, &comm);
    check_and_free(comm);
}

static void subsets(void) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, rank % 2, -rank, &comm);
    check_and_free(comm);
    MPI_Comm_split(WORLD, rank ? 0 : MPI_UNDEFINED, 0, &comm);
    if (rank)
        check_and_free(comm);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    check_and_free(comm);
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    check_and_free(comm);
}

static void from_group(void) {
    MPI_Group everyone, chosen;
    MPI_Comm comm;
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_incl(everyone, 2, (int[]){ranks - 1, 0}, &chosen);
    if (rank == 0 || rank == ranks - 1) {
        MPI_Comm_create_group(WORLD, chosen, 7, &comm);
        check_and_free(comm);
    }
    MPI_Group_free(&chosen);
    MPI_Group_free(&everyone);
}

/* The leaders wait in a receive that is sent only once the duplicate is made. */
static void nonblocking_duplicate(void) {
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_idup(WORLD, &comm, &request);
    if (leader)
        receive_filled(SMALL, 1, peer, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (!leader)
        send_filled(SMALL, 1, peer, 0, WORLD);
    check_and_free(comm);
}

/* One side has the ranks below `boundary`, and each side is in reverse order. */
static void join_sides(int boundary) {
    bool low = rank < boundary;
    MPI_Comm side, inter, copy, merged;
    int merged_rank;
    MPI_Comm_split(WORLD, low, -rank, &side);
    MPI_Intercomm_create(side, 0, WORLD, low ? ranks - 1 : boundary - 1, 5, &inter);
    MPI_Comm_dup(inter, &copy);
    MPI_Intercomm_merge(inter, low, &merged);
    MPI_Comm_rank(merged, &merged_rank);
    CHECK_EQUAL(merged_rank, ranks - 1 - rank);

    char *data = rank == boundary - 1 ? filled(LARGE, 8) : blank(LARGE);
    int root = rank == boundary - 1 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Bcast(data, LARGE, MPI_BYTE, low ? root : 0, inter);
    CHECK(low || holds(data, LARGE, 8));
    free(data);

    check_and_free(inter);
    check_and_free(copy);
    check_and_free(merged);
    check_and_free(side);
}

static void inter_and_merged(void) {
    join_sides(1);
    join_sides(ranks / 2);
}

const test_case communicator_cases[] = {
    {"duplicates", duplicates},
    {"permuted", permuted},
    {"subsets", subsets},
    {"from_group", from_group},
    {"nonblocking_duplicate", nonblocking_duplicate},
    {"inter_and_merged", inter_and_merged},
    {0},
};
