/* Cases that need MPI_THREAD_MULTIPLE. */
#include "suite.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 4, ROUNDS = 60 };

typedef struct {
    pthread_t thread;
    void (*body)(int index);
    int index;
} task;

static void *run_task(void *argument) {
    task *own = argument;
    own->body(own->index);
    return NULL;
}

static void in_threads(int count, void (*body)(int index)) {
    task tasks[THREADS];
    for (int i = 0; i < count; i++) {
        tasks[i] = (task){.body = body, .index = i};
        CHECK_EQUAL(pthread_create(&tasks[i].thread, NULL, run_task, &tasks[i]), 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(tasks[i].thread, NULL);
}

static int length_for(int round) {
    static const int lengths[] = {0, SMALL, SMALL, 20 * KIB, SMALL, 70 * KIB};
    return lengths[round % COUNT(lengths)];
}

/* Each thread has a tag, and blocks in its own sends and receives. */
static void echo(int tag) {
    for (int round = 0; round < ROUNDS; round++) {
        if (leader)
            send_filled(length_for(round), round + tag, peer, tag, WORLD);
        receive_filled(length_for(round), round + tag, peer, tag, WORLD);
        if (!leader)
            send_filled(length_for(round), round + tag, peer, tag, WORLD);
    }
}

static void blocking(void) {
    in_threads(THREADS, echo);
}

static void exchange(int tag) {
    for (int round = 0; round < ROUNDS; round++) {
        int length = length_for(round + tag), index;
        char *out = filled(length, round), *in = blank(length);
        MPI_Request requests[2];
        MPI_Irecv(in, length, MPI_BYTE, peer, tag, WORLD, &requests[0]);
        modes[round % 2].isend(out, length, MPI_BYTE, peer, tag, WORLD, &requests[1]);
        if (tag % 2)
            MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        else if (tag)
            MPI_Testall(2, requests, &index, MPI_STATUSES_IGNORE);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(holds(in, length, round));
        free(out);
        free(in);
    }
}

static void nonblocking(void) {
    in_threads(THREADS, exchange);
}

static atomic_int times_received[THREADS * ROUNDS];

static void send_or_take(int index) {
    for (int round = 0; round < ROUNDS; round++) {
        int tag = index * ROUNDS + round;
        if (leader) {
            send_filled(length_for(tag), tag, peer, tag, WORLD);
            continue;
        }
        MPI_Message message;
        MPI_Status status;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
        tag = status.MPI_TAG;
        CHECK(tag >= 0 && tag < THREADS * ROUNDS);
        char *data = blank(length_for(tag));
        MPI_Mrecv(data, length_for(tag), MPI_BYTE, &message, &status);
        CHECK(status_is(&status, peer, tag, length_for(tag)) && holds(data, length_for(tag), tag));
        times_received[tag]++;
        free(data);
    }
}

/* Threads compete for the same messages, and each message goes to exactly one. */
static void matched_probes(void) {
    in_threads(THREADS, send_or_take);
    for (int tag = 0; !leader && tag < THREADS * ROUNDS; tag++)
        CHECK_EQUAL(atomic_exchange(&times_received[tag], 0), 1);
}

static MPI_Comm comms[THREADS];

static void run_collectives(int index) {
    MPI_Comm own;
    MPI_Comm_dup(comms[index], &own);
    for (int round = 0; round < ROUNDS / 4; round++) {
        int root = round % ranks, length = length_for(round), sum = index + round;
        char *data = rank == root ? filled(length, index) : blank(length);
        MPI_Request request;
        MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, own, &request);
        MPI_Bcast(data, length, MPI_BYTE, root, own);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(sum == (index + round) * ranks && holds(data, length, index));
        free(data);
    }
    MPI_Comm_free(&own);
}

static void collectives(void) {
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(WORLD, &comms[i]);
    in_threads(THREADS, run_collectives);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_free(&comms[i]);
}

/* ---- One thread ends another's wait, and nothing comes from outside to wake it ---- */

enum { UNTIL_ASLEEP_MS = 30 };

static void talk_within_rank(int index) {
    for (int length = SMALL; length <= LARGE; length += LARGE - SMALL) {
        char *data = filled(length, 1);
        if (index == 0) {
            MPI_Probe(rank, 0, WORLD, MPI_STATUS_IGNORE);
            receive_filled(length, 1, rank, 0, WORLD);
            receive_filled(length, 1, rank, 1, WORLD);
        } else {
            for (int tag = 0; tag < 2; tag++) {
                nap(UNTIL_ASLEEP_MS);
                MPI_Ssend(data, length, MPI_BYTE, rank, tag, WORLD);
            }
        }
        free(data);
    }
}

static void woken_by_own_rank(void) {
    in_threads(2, talk_within_rank);
    meet();
}

static MPI_Request awaited;

static void wait_or_cancel(int index) {
    MPI_Request request = awaited;
    MPI_Status status;
    if (index == 0) {
        MPI_Wait(&request, &status);
        CHECK(cancelled(&status));
    } else {
        nap(UNTIL_ASLEEP_MS);
        MPI_Cancel(&request);
    }
}

static void woken_by_cancel(void) {
    int value;
    MPI_Recv_init(&value, 1, MPI_INT, peer, 0, WORLD, &awaited);
    MPI_Start(&awaited);
    in_threads(2, wait_or_cancel);
    MPI_Request_free(&awaited);
}

static int query_generalised(void *state, MPI_Status *status) {
    (void)state;
    status->MPI_SOURCE = 1;
    status->MPI_TAG = 2;
    MPI_Status_set_elements(status, MPI_BYTE, 3);
    return MPI_Status_set_cancelled(status, 0);
}

static int free_generalised(void *state) {
    ++*(atomic_int *)state;
    return MPI_SUCCESS;
}

static int cancel_generalised(void *state, int complete) {
    (void)state, (void)complete;
    return MPI_SUCCESS;
}

static enum { ONE, ALL, ANY, SOME, WAITS } wait_kind;

static void wait_or_complete(int index) {
    MPI_Request request = awaited;
    MPI_Status status;
    int which, count;
    if (index == 1) {
        nap(UNTIL_ASLEEP_MS);
        MPI_Grequest_complete(request);
        return;
    }
    note("wait %d", wait_kind);
    if (wait_kind == ONE)
        MPI_Wait(&request, &status);
    else if (wait_kind == ALL)
        MPI_Waitall(1, &request, &status);
    else if (wait_kind == ANY)
        MPI_Waitany(1, &request, &which, &status);
    else
        MPI_Waitsome(1, &request, &count, &which, &status);
    CHECK(request == MPI_REQUEST_NULL && status_is(&status, 1, 2, 3));
}

static void generalised_request(void) {
    atomic_int freed = 0;
    for (wait_kind = 0; wait_kind < WAITS; wait_kind++) {
        MPI_Grequest_start(query_generalised, free_generalised, cancel_generalised, &freed,
                           &awaited);
        in_threads(2, wait_or_complete);
    }
    CHECK_EQUAL(freed, WAITS);
}

const test_case thread_cases[] = {
    {"blocking", blocking},
    {"nonblocking", nonblocking},
    {"matched_probes", matched_probes},
    {"collectives", collectives},
    {"woken_by_own_rank", woken_by_own_rank},
    {"woken_by_cancel", woken_by_cancel},
    {"generalised_request", generalised_request},
    {0},
};
