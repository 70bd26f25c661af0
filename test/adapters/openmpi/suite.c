/* suite single|funneled|multiple PATTERN...
 *
 * Starts MPI at that level of thread support, and runs the cases whose names, GROUP/CASE, fit each
 * extended shell pattern in turn. Rank 0 prints a line for each. All but the group `libopal` ask
 * only for what the MPI standard promises. */
#include "suite.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 100 };

static const struct {
    const char *name;
    const test_case *cases;
} groups[] = {
    {"send", send_cases},
    {"persistent", persistent_cases},
    {"request", request_cases},
    {"match", match_cases},
    {"model", model_cases},
    {"truncation", truncation_cases},
    {"datatype", datatype_cases},
    {"communicator", communicator_cases},
    {"collective", collective_cases},
    {"window", window_cases},
    {"file", file_cases},
    {"thread", thread_cases},
    {"libopal", libopal_cases},
};

const send_mode modes[MODES] = {
    [STANDARD] = {"standard", MPI_Send, MPI_Isend, MPI_Send_init},
    [SYNCHRONOUS] = {"synchronous", MPI_Ssend, MPI_Issend, MPI_Ssend_init},
    [BUFFERED] = {"buffered", MPI_Bsend, MPI_Ibsend, MPI_Bsend_init},
    [READY] = {"ready", MPI_Rsend, MPI_Irsend, MPI_Rsend_init},
};

int rank, ranks, peer;
bool leader;
MPI_Comm pair;

static char running[128]; /* "rank R, GROUP/CASE" */
static _Thread_local char step[128];

/* ---- Checks ---- */

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "FAILED: %s [%s]: %s:%d: %s\n", running, step, file, line, condition);
    _exit(1);
}

static void report_hang(int signal) {
    (void)signal;
    const char *parts[] = {"FAILED: ", running, " [", step, "]: it hangs\n"};
    for (int i = 0; i < COUNT(parts); i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    _exit(1);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(step, sizeof step, format, arguments);
    va_end(arguments);
}

bool equal(long long left, long long right) {
    if (left != right)
        fprintf(stderr, "%s: %lld is not %lld\n", running, left, right);
    return left == right;
}

bool cancelled(const MPI_Status *status) {
    int flag;
    MPI_Test_cancelled(status, &flag);
    return flag;
}

bool status_is(const MPI_Status *status, int source, int tag, int bytes) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    if (status->MPI_SOURCE == source && status->MPI_TAG == tag && count == bytes &&
        !cancelled(status))
        return true;
    fprintf(stderr, "%s: source, tag, bytes and cancelled are %d %d %d %d, not %d %d %d 0\n",
            running, status->MPI_SOURCE, status->MPI_TAG, count, cancelled(status), source, tag,
            bytes);
    return false;
}

bool class_is(int code, int wanted) {
    int found;
    MPI_Error_class(code, &found);
    return equal(found, wanted);
}

/* ---- Data ---- */

/* Each byte of the offset counts, so that a page or a fragment out of place shows. */
static unsigned char byte_at(unsigned offset, unsigned seed) {
    return seed * 37 + (seed >> 8) + offset + (offset >> 8) * 7 + (offset >> 16) * 29;
}

void fill(void *data, int length, int seed) {
    unsigned char *bytes = data;
    for (int i = 0; i < length; i++)
        bytes[i] = byte_at(i, seed);
}

bool holds(const void *data, int length, int seed) {
    const unsigned char *bytes = data;
    for (int i = 0; i < length; i++)
        if (bytes[i] != byte_at(i, seed)) {
            fprintf(stderr, "%s: byte %d of %d is wrong\n", running, i, length);
            return false;
        }
    return true;
}

bool untouched(const void *data, int length) {
    const unsigned char *bytes = data;
    for (int i = 0; i < length; i++)
        if (bytes[i] != BLANK) {
            fprintf(stderr, "%s: byte %d of %d was written\n", running, i, length);
            return false;
        }
    return true;
}

char *blank(int length) {
    char *data = malloc(length + GUARD);
    CHECK(data);
    return memset(data, BLANK, length + GUARD);
}

char *filled(int length, int seed) {
    char *data = blank(length);
    fill(data, length, seed);
    return data;
}

/* ---- Communication ---- */

void send_filled(int length, int seed, int to, int tag, MPI_Comm comm) {
    char *data = filled(length, seed);
    MPI_Send(data, length, MPI_BYTE, to, tag, comm);
    free(data);
}

void receive_filled(int length, int seed, int from, int tag, MPI_Comm comm) {
    char *data = blank(length);
    MPI_Status status;
    MPI_Recv(data, length + GUARD, MPI_BYTE, from, tag, comm, &status);
    CHECK(status_is(&status, from, tag, length));
    CHECK(holds(data, length, seed) && untouched(data + length, GUARD));
    free(data);
}

void attach_buffer(int messages, int length) {
    int size = messages * (length + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(blank(size), size);
}

void detach_buffer(void) {
    void *buffer;
    int size;
    MPI_Buffer_detach(&buffer, &size);
    CHECK(untouched((char *)buffer + size, GUARD));
    explicit_bzero(buffer, size);
    free(buffer);
}

void meet(void) {
    MPI_Barrier(pair);
}

MPI_Comm returning_errors(MPI_Comm comm) {
    MPI_Comm copy;
    MPI_Comm_dup(comm, &copy);
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    return copy;
}

void nap(int milliseconds) {
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    while (nanosleep(&left, &left))
        continue;
}

/* ---- Running cases ---- */

static void check_no_message_is_left(void) {
    int found;
    note("after the case");
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Barrier(WORLD);
}

static bool finalized(void) {
    int flag;
    MPI_Finalized(&flag);
    return flag;
}

/* A case that calls MPI_Finalize must be the last. */
static void run(const char *name, const test_case *chosen) {
    snprintf(running, sizeof running, "rank %d, %s", rank, name);
    step[0] = '\0';
    alarm(PATIENCE_SECONDS);
    chosen->run();
    if (!finalized())
        check_no_message_is_left();
    if (rank == 0)
        printf("passed %s\n", name);
}

static void run_matching(const char *pattern) {
    int count = 0;
    for (int i = 0; i < COUNT(groups); i++)
        for (const test_case *each = groups[i].cases; each->name; each++) {
            char name[96];
            snprintf(name, sizeof name, "%s/%s", groups[i].name, each->name);
            if (fnmatch(pattern, name, FNM_EXTMATCH) == 0) {
                run(name, each);
                count++;
            }
        }
    note("the pattern %s", pattern);
    CHECK(count > 0);
}

static int thread_level(const char *name) {
    if (strcmp(name, "multiple") == 0)
        return MPI_THREAD_MULTIPLE;
    if (strcmp(name, "funneled") == 0)
        return MPI_THREAD_FUNNELED;
    CHECK(strcmp(name, "single") == 0);
    return MPI_THREAD_SINGLE;
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    setvbuf(stdout, NULL, _IOLBF, 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = report_hang}, NULL);
    alarm(PATIENCE_SECONDS);

    int wanted = thread_level(argv[1]), provided;
    MPI_Init_thread(NULL, NULL, wanted, &provided);
    CHECK(provided >= wanted);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(ranks % 2 == 0);
    peer = (rank + ranks / 2) % ranks;
    leader = rank < peer;
    MPI_Comm_split(WORLD, leader ? rank : peer, rank, &pair);

    for (int i = 2; i < argc; i++)
        run_matching(argv[i]);

    note("MPI_Finalize");
    if (!finalized())
        MPI_Finalize();
    if (rank == 0)
        puts("all cases passed");
    return 0;
}
