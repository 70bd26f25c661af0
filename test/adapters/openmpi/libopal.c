/* What holds on libopal, though MPI does not promise it. */
#include "suite.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A matching queue that is searched linearly would take minutes here. */
static void many_in_reverse(void) {
    enum { MESSAGES = 200000 };
    static int values[MESSAGES];
    static MPI_Request requests[MESSAGES];
    if (leader) {
        for (int tag = 0; tag < MESSAGES; tag++) {
            values[tag] = ~tag;
            MPI_Isend(&values[tag], 1, MPI_INT, peer, tag, WORLD, &requests[tag]);
        }
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
        return;
    }
    for (int tag = MESSAGES - 1; tag >= 0; tag--) {
        MPI_Status status;
        MPI_Recv(&values[tag], 1, MPI_INT, peer, tag, WORLD, &status);
        CHECK(status_is(&status, peer, tag, sizeof(int)) && values[tag] == ~tag);
    }
}

/* The sender makes no MPI call until the receiver, in the same directory, has all the messages. */
static void receive_unaided(int messages) {
    for (int tag = 0; !leader && tag < messages; tag++)
        receive_filled(SMALL, 1, peer, tag, WORLD);
    CHECK(leader || mkdir("received", 0700) == 0);
    while (leader && rmdir("received") != 0)
        nap(1);
}

static void short_sends_leave_at_once(void) {
    enum { MESSAGES = 5 };
    MPI_Request requests[MESSAGES];
    char *data = filled(SMALL, 1);
    meet();
    for (int tag = 0; leader && tag < MESSAGES; tag++)
        MPI_Isend(data, SMALL, MPI_BYTE, peer, tag, WORLD, &requests[tag]);
    receive_unaided(MESSAGES);
    MPI_Waitall(leader ? MESSAGES : 0, requests, MPI_STATUSES_IGNORE);
    free(data);
}

/* There are more messages than the link can hold while the receiver sleeps. */
static void detached_messages_have_left(void) {
    enum { MESSAGES = 1000 };
    char *data = filled(SMALL, 1);
    attach_buffer(MESSAGES, SMALL);
    meet();
    if (!leader)
        nap(50);
    for (int tag = 0; leader && tag < MESSAGES; tag++)
        MPI_Bsend(data, SMALL, MPI_BYTE, peer, tag, WORLD);
    detach_buffer();
    receive_unaided(MESSAGES);
    free(data);
}

/* ---- Contiguous data is not copied ---- */

static long memory_in_kib(const char *field) {
    char line[256];
    long value = 0;
    FILE *file = fopen("/proc/self/status", "r");
    CHECK(file);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, field, strlen(field)) == 0)
            value = strtol(line + strlen(field), NULL, 10);
    fclose(file);
    CHECK(value > 0);
    return value;
}

/* Each message arrives ahead of its receive. The peak of resident memory counts from the start of
 * the process, so this case has to be the first. */
static void no_copy(void) {
    enum { LENGTH = 48 * MIB, WAYS = 3 };
    char *data = leader ? filled(LENGTH, 1) : blank(LENGTH);
    long before = memory_in_kib("VmRSS:");
    MPI_Datatype whole;
    MPI_Type_contiguous(LENGTH / sizeof(int), MPI_INT, &whole);
    MPI_Type_commit(&whole);
    for (int way = 0; way < WAYS; way++) {
        MPI_Request request = MPI_REQUEST_NULL;
        note("way %d", way);
        if (!leader) {
            memset(data, BLANK, LENGTH);
            MPI_Probe(peer, 0, WORLD, MPI_STATUS_IGNORE);
        }
        if (way == 0 && leader)
            MPI_Send(data, LENGTH, MPI_BYTE, peer, 0, WORLD);
        else if (way == 0)
            MPI_Recv(data, LENGTH, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
        else if (leader)
            (way == 1 ? MPI_Isend : MPI_Ssend_init)(data, 1, whole, peer, 0, WORLD, &request);
        else
            (way == 1 ? MPI_Irecv : MPI_Recv_init)(data, 1, whole, peer, 0, WORLD, &request);
        if (way == 2)
            MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (way == 2)
            MPI_Request_free(&request);
        CHECK(leader || holds(data, LENGTH, 1));
        CHECK(memory_in_kib("VmHWM:") - before < LENGTH / KIB / 2);
    }
    MPI_Type_free(&whole);
    free(data);
}

/* ---- A waiting rank sleeps ---- */

/* The quick test has a bound that only a rank that spins would break. */
static int wait_ms(void) {
    return getenv("OPAL_TEST_LONG") ? 3000 : 200;
}

static void check_idle(const char *call, double cpu_ms) {
    double percent = 100 * cpu_ms / wait_ms();
    printf("rank %d used %.2f%% of a core in %s\n", rank, percent, call);
    note("in %s", call);
    CHECK(percent <= (getenv("OPAL_TEST_LONG") ? 1 : 35));
}

static double cpu_time_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void sleeps(void) {
    for (const blocking_call *call = blocking_calls; call->name; call++) {
        meet();
        if (leader) {
            double start = cpu_time_ms();
            call->block();
            check_idle(call->name, cpu_time_ms() - start);
        } else {
            nap(wait_ms());
            call->release();
        }
    }
}

static void *probe_and_receive(void *tag) {
    MPI_Probe(peer, *(int *)tag, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(NULL, 0, MPI_INT, peer, *(int *)tag, WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

static void threads_sleep(void) {
    pthread_t threads[4];
    int tags[COUNT(threads)];
    meet();
    double start = cpu_time_ms();
    if (!leader)
        nap(wait_ms());
    for (int i = 0; i < COUNT(threads); i++) {
        tags[i] = i;
        if (leader)
            CHECK_EQUAL(pthread_create(&threads[i], NULL, probe_and_receive, &tags[i]), 0);
        else
            MPI_Send(NULL, 0, MPI_INT, peer, i, WORLD);
    }
    for (int i = 0; leader && i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    if (leader)
        check_idle("MPI_Probe, for each two of four threads", (cpu_time_ms() - start) / 2);
}

/* Run this with a short transport_base_spin, which every kind of wait must respect. */
static void sleeps_between_messages(void) {
    enum { WAITS = 10 };
    for (const blocking_call *call = blocking_calls; call->name; call++) {
        double used = 0;
        for (int i = 0; i < WAITS; i++) {
            meet();
            double start = cpu_time_ms();
            if (!leader)
                nap(8);
            (leader ? call->block : call->release)();
            used += cpu_time_ms() - start;
        }
        note("%.1f ms in %s", used, call->name);
        CHECK(!leader || used < WAITS * 3);
    }
}

static void *watch_finalize(void *unused) {
    double start = cpu_time_ms();
    nap(wait_ms());
    check_idle("MPI_Finalize", cpu_time_ms() - start);
    return unused;
}

/* A thread takes the time before the peer arrives, which leaves out the work of shutting down. */
static void sleeps_in_finalize(void) {
    pthread_t watcher;
    if (!leader) {
        nap(wait_ms() + 50);
        MPI_Finalize();
        return;
    }
    CHECK_EQUAL(pthread_create(&watcher, NULL, watch_finalize, NULL), 0);
    MPI_Finalize();
    pthread_join(watcher, NULL);
}

/* ---- Errors ---- */

static bool names_peer(int code) {
    char text[MPI_MAX_ERROR_STRING], wanted[32];
    int length;
    MPI_Error_string(code, text, &length);
    snprintf(wanted, sizeof wanted, "rank %d", peer);
    printf("rank %d was told: %s\n", rank, text);
    return code != MPI_SUCCESS && strstr(text, wanted);
}

/* The leaders' peers are killed while requests wait for them. Errors give ranks in MPI_COMM_WORLD.
 * The leaders can still talk to each other, and each ends the program itself. */
static void dead_peer(void) {
    MPI_Comm comm = returning_errors(pair);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    char *data = filled(LARGE, 1);
    int value = 0, leaders = ranks / 2;
    MPI_Barrier(WORLD);
    if (!leader) {
        send_filled(SMALL, 2, 0, 2, comm);
        nap(100);
        raise(SIGKILL);
    }
    MPI_Irecv(&value, 1, MPI_INT, 1, 1, comm, &requests[0]);
    MPI_Isend(data, LARGE, MPI_BYTE, 1, 1, comm, &requests[1]);
    CHECK(names_peer(MPI_Recv(NULL, 0, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE)));
    CHECK(class_is(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS));
    for (int i = 0; i < 2; i++) {
        int code = statuses[i].MPI_ERROR;
        CHECK(names_peer(code == MPI_ERR_PENDING ? MPI_Wait(&requests[i], &statuses[i]) : code));
    }
    receive_filled(SMALL, 2, 1, 2, comm);
    CHECK(names_peer(MPI_Send(data, LARGE, MPI_BYTE, 1, 0, comm)));
    CHECK(names_peer(MPI_Probe(1, 0, comm, MPI_STATUS_IGNORE)));
    CHECK(names_peer(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm)));
    CHECK(names_peer(MPI_Barrier(comm)));

    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % leaders, 0, &value, 1, MPI_INT, MPI_ANY_SOURCE, 0,
                 WORLD, MPI_STATUS_IGNORE);
    CHECK_EQUAL(value, (rank + leaders - 1) % leaders);
    free(data);
    note("MPI_Finalize");
    MPI_Finalize();
    printf("rank %d survived\n", rank);
}

/* With four ranks, the barrier's root receives from MPI_ANY_SOURCE. The others fail once it ends.
 */
static void dead_peer_in_barrier(void) {
    MPI_Comm comm = returning_errors(WORLD);
    MPI_Barrier(comm);
    if (rank == ranks - 1)
        raise(SIGKILL);
    CHECK(class_is(MPI_Barrier(comm), MPI_ERR_OTHER));
    MPI_Finalize();
    printf("rank %d survived\n", rank);
}

/*
 * Open MPI may not notice the failure, and return a communicator. Otherwise the job must end.
 */
static void dead_peer_in_dup(void) {
    MPI_Comm comm = returning_errors(WORLD), copy;
    MPI_Barrier(comm);
    if (!leader)
        raise(SIGKILL);
    printf("MPI_Comm_dup returned %d\n", MPI_Comm_dup(comm, &copy));
    MPI_Finalize();
}

static void spawn(void) {
    MPI_Comm comm = returning_errors(WORLD), children;
    int code = MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, comm, &children,
                              MPI_ERRCODES_IGNORE);
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &(int){0});
    CHECK(class_is(code, MPI_ERR_UNSUPPORTED_OPERATION) && strstr(text, "pml/libopal links only"));
    MPI_Comm_free(&comm);
}

/* The leaders accept on a port each, and their peers connect to it. */
static void connect_and_accept(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm alone = returning_errors(MPI_COMM_SELF), joined;
    if (leader)
        MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, pair);
    CHECK((leader ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, alone, &joined) !=
          MPI_SUCCESS);
    meet();
    if (leader)
        MPI_Close_port(port);
    MPI_Comm_free(&alone);
}

const test_case libopal_cases[] = {
    {"no_copy", no_copy},
    {"many_in_reverse", many_in_reverse},
    {"short_sends_leave_at_once", short_sends_leave_at_once},
    {"sleeps", sleeps},
    {"sleeps_in_finalize", sleeps_in_finalize},
    {"dead_peer", dead_peer},
    {"detached_messages_have_left", detached_messages_have_left},
    {"threads_sleep", threads_sleep},
    {"sleeps_between_messages", sleeps_between_messages},
    {"dead_peer_in_barrier", dead_peer_in_barrier},
    {"dead_peer_in_dup", dead_peer_in_dup},
    {"spawn", spawn},
    {"connect_and_accept", connect_and_accept},
    {0},
};
