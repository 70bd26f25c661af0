/* Open MPI's collectives, which are built from point-to-point messages. */
#include "suite.h"

/* Calls a collective, or starts its non-blocking form and waits for that. */
#define RUN(blocking, call, start, ...)                                \
    do {                                                               \
        MPI_Request started = MPI_REQUEST_NULL;                        \
        (blocking) ? call(__VA_ARGS__) : start(__VA_ARGS__, &started); \
        MPI_Wait(&started, MPI_STATUS_IGNORE);                         \
    } while (0)

/* Open MPI picks its algorithms by size. */
static void at_each_size(void (*test)(bool blocking, int count)) {
    static const int counts[] = {1, 3000, 70001};
    for (int blocking = 0; blocking < 2; blocking++)
        for (int i = 0; i < COUNT(counts); i++) {
            note("count %d, blocking %d", counts[i], blocking);
            test(blocking, counts[i]);
        }
}

static void move_data(bool blocking, int length) {
    int root = ranks - 1;
    char *one = rank == root ? filled(length, 9) : blank(length);
    char *all = blank(ranks * length), *swapped = blank(ranks * length);
    RUN(blocking, MPI_Bcast, MPI_Ibcast, one, length, MPI_BYTE, root, WORLD);
    CHECK(holds(one, length, 9));

    fill(one, length, rank);
    RUN(blocking, MPI_Gather, MPI_Igather, one, length, MPI_BYTE, all, length, MPI_BYTE, root,
        WORLD);
    memset(one, 0, length);
    RUN(blocking, MPI_Scatter, MPI_Iscatter, all, length, MPI_BYTE, one, length, MPI_BYTE, root,
        WORLD);
    CHECK(holds(one, length, rank));

    RUN(blocking, MPI_Allgather, MPI_Iallgather, one, length, MPI_BYTE, all, length, MPI_BYTE,
        WORLD);
    for (int i = 0; i < ranks; i++) {
        CHECK(holds(&all[i * length], length, i));
        fill(&all[i * length], length, rank * ranks + i);
    }
    RUN(blocking, MPI_Alltoall, MPI_Ialltoall, all, length, MPI_BYTE, swapped, length, MPI_BYTE,
        WORLD);
    for (int i = 0; i < ranks; i++)
        CHECK(holds(&swapped[i * length], length, i * ranks + rank));
    free(one);
    free(all);
    free(swapped);
}

static void data_movement(void) {
    at_each_size(move_data);
}

static int *terms(int count) {
    int *values = (int *)blank(count * sizeof(int));
    for (int i = 0; i < count; i++)
        values[i] = i + rank;
    return values;
}

/* The sums are those of the terms from `first` on, over the lowest `summed` ranks. */
static bool sums_are(const int *sums, int count, int first, int summed) {
    for (int i = 0; i < count; i++)
        if (!equal(sums[i], (first + i) * summed + summed * (summed - 1) / 2))
            return false;
    return true;
}

static void reduce(bool blocking, int count) {
    int *in = terms(ranks * count), *out = (int *)blank(count * sizeof(int));
    RUN(blocking, MPI_Reduce, MPI_Ireduce, in, out, count, MPI_INT, MPI_SUM, 1, WORLD);
    CHECK(rank != 1 || sums_are(out, count, 0, ranks));
    RUN(blocking, MPI_Scan, MPI_Iscan, in, out, count, MPI_INT, MPI_SUM, WORLD);
    CHECK(sums_are(out, count, 0, rank + 1));
    RUN(blocking, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, count, MPI_INT,
        MPI_SUM, WORLD);
    CHECK(sums_are(out, count, rank * count, ranks));
    RUN(blocking, MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, in, count, MPI_INT, MPI_SUM, WORLD);
    CHECK(sums_are(in, count, 0, ranks));
    free(in);
    free(out);
}

static void reductions(void) {
    at_each_size(reduce);
}

/* Rank r gives r ints to each rank. Open MPI does this with persistent requests. */
static void uneven_alltoall(void) {
    enum { MOST = 8 };
    int out[MOST], in[MOST][MOST], counts[2][MOST], offsets[2][MOST];
    CHECK(ranks <= MOST);
    for (int i = 0; i < ranks; i++) {
        out[i] = rank * MOST + i;
        counts[0][i] = rank, offsets[0][i] = 0;
        counts[1][i] = i, offsets[1][i] = i * MOST;
    }
    for (int blocking = 0; blocking < 2; blocking++) {
        memset(in, 0, sizeof in);
        RUN(blocking, MPI_Alltoallv, MPI_Ialltoallv, out, counts[0], offsets[0], MPI_INT, in,
            counts[1], offsets[1], MPI_INT, WORLD);
        for (int from = 0; from < ranks; from++)
            for (int i = 0; i < MOST; i++)
                CHECK_EQUAL(in[from][i], i < from ? from * MOST + i : 0);
    }
}

static void barrier_waits(void) {
    MPI_Request request;
    int done;
    if (!leader)
        receive_filled(SMALL, 0, peer, 0, WORLD);
    MPI_Ibarrier(WORLD, &request);
    if (leader) {
        nap(5);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
        send_filled(SMALL, 0, peer, 0, WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void many_at_once(void) {
    enum { STARTED = 20 };
    int sums[STARTED], *in = terms(STARTED);
    MPI_Request requests[STARTED];
    for (int i = 0; i < STARTED; i++)
        MPI_Iallreduce(&in[i], &sums[i], 1, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    MPI_Waitall(STARTED, requests, MPI_STATUSES_IGNORE);
    CHECK(sums_are(sums, STARTED, 0, ranks));
    free(in);
}

/* Half of the ranks start a reduction of several steps, and block in another call. The rest start
 * late, and release them only when the reduction is over. */
static void moves_while_blocked(void) {
    for (const blocking_call *call = blocking_calls; call->name; call++)
        for (int turn = 0; turn < 2; turn++) {
            int count = turn ? 70001 : 1, *sums = terms(count);
            bool blocked = leader != turn;
            MPI_Request request;
            note("in %s, count %d", call->name, count);
            if (!blocked)
                nap(15);
            MPI_Iallreduce(MPI_IN_PLACE, sums, count, MPI_INT, MPI_SUM, WORLD, &request);
            if (blocked)
                call->block();
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (!blocked)
                call->release();
            CHECK(sums_are(sums, count, 0, ranks));
            free(sums);
        }
}

const test_case collective_cases[] = {
    {"data_movement", data_movement},
    {"reductions", reductions},
    {"uneven_alltoall", uneven_alltoall},
    {"barrier_waits", barrier_waits},
    {"many_at_once", many_at_once},
    {"moves_while_blocked", moves_while_blocked},
    {0},
};
