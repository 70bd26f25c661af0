/* The transport conformance suite runs each scenario as a small job of forked ranks, once over
 * every installed transport. Ranks swap addresses and keep in step through their parent, so that
 * nothing but what is under test passes through a worker. */
#ifndef OPAL_TEST_RANK_H
#define OPAL_TEST_RANK_H

#include "opal/util/clock.h"
#include "opal/util/list.h"
#include "test/support/harness.h"

#include <stdatomic.h>
#include <stdlib.h>

/* ---- Scenarios ---- */

enum {
    ALONE = 1 << 0,     /* it also runs as a ring of one, which is how `self` is tested */
    DATA_PATH = 1 << 1, /* it also runs over each variant of a transport */
    KILLS = 1 << 2,     /* a rank may end by SIGKILL */
    MANUAL = 1 << 3,    /* it calls rank_join(), or its parts, itself */
    THREADS = 1 << 4,   /* its workers are thread-safe */
    WARNS = 1 << 5,     /* the log need not stay empty */
    LONG_ONLY = 1 << 6,
    LEAVES = 1 << 7,     /* a rank closes its worker while others still use theirs */
    OWN_THREADS = 1 << 8 /* it starts threads, though its workers are not thread-safe */
};

typedef struct scenario {
    const char *name;
    void (*run)(void); /* in every rank */
    int ranks;
    unsigned flags;
    const char *settings[7]; /* name, value, ..., NULL */
    const char *only;        /* the one transport that it is about, or NULL */
    int jobs, long_jobs;     /* how often it runs, each time with another seed; 0 is once */
    /* Runs once in the parent of the ranks; returns NULL, or why the scenario is skipped. */
    const char *(*prepare)(void);
} scenario;

#define SCENARIO(function, ...) \
    { .name = #function, .run = function, .ranks = __VA_ARGS__ }

/* The same with 64 ranks, under the name crowd/FUNCTION. The flags come first. */
#define CROWD(function, ...) \
    { .name = "crowd/" #function, .run = function, .ranks = 64, .flags = __VA_ARGS__ }

/* A test program defines this. It ends with NULL, and each list with an entry of zeros. */
extern const scenario *const scenario_lists[];

/* A transport, perhaps with one of its ways of working forced. */
typedef struct variant {
    char name[80];
    char transport[36];
    char parameter[32], value[36];
    void (*restrict_rank)(void); /* runs in each rank before its context is made */
    bool hidden_threads, warns;
} variant;

enum { JOB_REPORT_MAX = 3500 }; /* what fits in a message of Check's */

typedef struct job_result {
    char failure[JOB_REPORT_MAX]; /* how ranks failed, crashed or hung, or "" */
    char skip[1024];              /* why the first skipped job was skipped */
    int skipped;                  /* how many were */
} job_result;

/* Runs `jobs` jobs, with the seeds from `seed` on, or until one fails. */
job_result jobs_run(const scenario *plan, const variant *over, uint64_t seed, int jobs);

void prepare_for_ucx(void);

/* Stands in for the function through which UCX aborts. */
OPAL_EXPORT void ucs_fatal_error_format(const char *file, unsigned line, const char *function,
                                        const char *format, ...) OPAL_PRINTF(4, 5);

/* ---- Inside a rank ---- */

/* Each rank runs under the usual limit on descriptors. The parent needs one for each rank. */
enum { RANK_DESCRIPTORS = 1024, RANKS_MAX = 1000 };

typedef struct rank {
    int id, count;
    int next, previous; /* in a ring */
    uint64_t seed;      /* for test_random(); at first the same in every rank */
    const scenario *plan;
    const variant *over;
    opal_context *context;
    opal_worker *worker;
    struct {
        void *bytes;
        size_t length;
    } address[RANKS_MAX];
    int parent;       /* a socket: see packet.h */
    int address_file; /* shared by the job */
} rank;

extern rank me;

/* The whole life of a rank whose identity and descriptors are set in `me`. */
_Noreturn void rank_main(void);

/* A context with the variant's and the scenario's settings; `transports` may be NULL for the usual
 * selection list. */
opal_context *rank_context(const char *transports);

/* Makes me.context and me.worker. `options` may be NULL for the rank's id and nothing else. */
void rank_open(const char *transports, const opal_worker_options *options);

/* Fills me.address from all ranks, and adds none. rank_add_peers() adds all the others. */
void rank_swap_addresses(void);
void rank_add_peers(void);

/* All three of those. */
void rank_join(const char *transports);

/* Destroys the worker and the context, and returns the worker's status. */
opal_status rank_close(void);

/* Passes bytes between two ranks. While it waits, rank_read() keeps the worker moving, and
 * rank_read_idle() makes no call on it. Both return false if the other rank has ended without
 * writing that much. Only one thread or child of a rank may read or meet at a time. */
void rank_write(int to, const void *bytes, size_t size);
bool rank_read(int from, void *bytes, size_t size);
bool rank_read_idle(int from, void *bytes, size_t size);

/* The same for a bare signal, which must come. */
void rank_tell(int to);
void rank_hear(int from);
void rank_hear_idle(int from);

/* Waits for all ranks that still live, and keeps the worker moving. */
void rank_meet(void);

/* Waits, with no call on the worker, until a rank has ended. */
void rank_await_end(int other);

/* End the process before the others, by SIGKILL or after closing its worker. */
_Noreturn void rank_die(void);
_Noreturn void rank_leave(void);

/* Skips the job, unless another rank fails. The remaining seeds still run. */
_Noreturn void rank_skip(const char *why);
_Noreturn void rank_fail(const char *format, ...) OPAL_PRINTF(1, 2);

/* Makes process_vm_readv() and process_vm_writev() fail, as a container's filter does. */
void forbid_process_vm(void);

/* `full` in `make check-long` over a plain transport, and else `quick`. */
size_t scaled(size_t quick, size_t full);

void nap(int64_t time);

/* Polls the worker for a while, so that an unwanted event would have time to happen. */
void linger(void);

/* Check's own assertions write to a file each time, and mix up the places of several processes. */
extern const char *_Atomic rank_place;
extern char rank_note[64]; /* what else a report should say of the moment */
#define TEXT_OF_(line) #line
#define PLACE_(line) __FILE__ ":" TEXT_OF_(line)
#define MARK() atomic_store_explicit(&rank_place, PLACE_(__LINE__), memory_order_relaxed)

void check_status(const char *call, opal_status status, opal_status expected);
void check_equal(const char *what, long long value, long long expected);
void check_contains(const char *text, const char *part);

/* In `make check-long`, fails if more than `limit` has passed since `start`. */
void check_soon(int64_t start, int64_t limit);

#define REQUIRE(condition, ...) ((condition) ? (void)0 : rank_fail(__VA_ARGS__))
#define REQUIRE_OK(call) check_status(#call, call, OPAL_OK)

/* These also note the place, which a failure or a hang is reported with. */
#define AT(call) (MARK(), call)
#define CHECK(condition) AT(REQUIRE(condition, "%s is false", #condition))
#define CHECK_THAT(condition, ...) AT(REQUIRE(condition, __VA_ARGS__))
#define CHECK_STATUS(call, expected) AT(check_status(#call, call, expected))
#define CHECK_OK(call) CHECK_STATUS(call, OPAL_OK)
#define CHECK_EQUAL(value, expected) AT(check_equal(#value, value, expected))
#define CHECK_CONTAINS(text, part) AT(check_contains(text, part))

#define SECOND OPAL_MILLISECONDS(1000)
#define MOMENT OPAL_MILLISECONDS(20)

#endif
