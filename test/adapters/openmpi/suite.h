/* The harness of an MPI program that tests the library under it. Every rank runs every case that
 * is chosen. A job has an even number of ranks, which form pairs. */
#ifndef TEST_OPENMPI_SUITE_H
#define TEST_OPENMPI_SUITE_H

#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define WORLD MPI_COMM_WORLD

/* SMALL is below every transport's eager limit, and LARGE is above. */
enum { KIB = 1024, MIB = 1024 * KIB, SMALL = 100, LARGE = 300 * KIB + 1 };

/* ---- Cases: each table ends with a NULL name ---- */

typedef struct {
    const char *name;
    void (*run)(void);
} test_case;

extern const test_case send_cases[], persistent_cases[], request_cases[], match_cases[],
    model_cases[], truncation_cases[], datatype_cases[], communicator_cases[], collective_cases[],
    window_cases[], file_cases[], thread_cases[], libopal_cases[];

/* ---- This rank's place ---- */

extern int rank, ranks;
extern int peer;      /* the pair's other rank: half the job away, so on another machine if any */
extern bool leader;   /* true on one rank of each pair; it sends, where only one does */
extern MPI_Comm pair; /* the leader is rank 0 here, and its peer rank 1 */

/* Returns once the peer has called it too. */
void meet(void);

/* A duplicate of the communicator, whose errors are returned. Elsewhere they end the job. */
MPI_Comm returning_errors(MPI_Comm comm);

/* ---- Checks: the first that fails ends the job ---- */

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define CHECK_EQUAL(left, right) CHECK(equal(left, right))

_Noreturn void fail(const char *file, int line, const char *condition);

/* Says which step of a loop this thread is at, for the report of a failure or a hang. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* These print what differs before they return false. */
bool equal(long long left, long long right);
bool status_is(const MPI_Status *status, int source, int tag, int bytes);
bool class_is(int code, int wanted);
bool holds(const void *data, int length, int seed);
bool untouched(const void *data, int length);

bool cancelled(const MPI_Status *status);

/* ---- Data: a message's bytes follow from a seed ---- */

enum { BLANK = 0xee, GUARD = 64 };

void fill(void *data, int length, int seed);

/* Memory that the caller frees. GUARD blank bytes follow the length asked for. */
char *blank(int length);
char *filled(int length, int seed);

/* A blocking send, and a blocking receive that checks the data, the guard and the status. */
void send_filled(int length, int seed, int to, int tag, MPI_Comm comm);
void receive_filled(int length, int seed, int from, int tag, MPI_Comm comm);

void nap(int milliseconds);

/* ---- Send modes ---- */

typedef int nonblocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

typedef struct {
    const char *name;
    int (*send)(const void *, int, MPI_Datatype, int, int, MPI_Comm);
    nonblocking_send *isend, *init;
} send_mode;

enum { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };
extern const send_mode modes[MODES];

/* Attaches a buffer for so many buffered sends. Detaching overwrites and frees it. */
void attach_buffer(int messages, int length);
void detach_buffer(void);

/* ---- Ways for a rank to block inside MPI ---- */

/* `block` returns only after the peer has called `release`. Both use the communicator `pair`. */
typedef struct {
    const char *name;
    void (*block)(void), (*release)(void);
} blocking_call;

extern const blocking_call blocking_calls[]; /* ends with a NULL name */

#endif
