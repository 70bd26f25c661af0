/* What the scenarios for active messages and one-sided calls share. */
#ifndef OPAL_TEST_OPERATIONS_H
#define OPAL_TEST_OPERATIONS_H

#include "test/support/ranks/parcel.h"

#include <opal/am.h>
#include <opal/rma.h>

#include <sys/types.h>

#define WINDOW(size) "transport_base_unexpected_limit", size
#define NO_SPIN "transport_base_spin", "0"

/* The same as SCENARIO, under the name FUNCTION/SUFFIX. */
#define SCENARIO_WITH(suffix, function, ...) \
    { .name = #function "/" suffix, .run = function, .ranks = __VA_ARGS__ }

bool is_over(const char *transport);

/* Moves messages until callbacks have raised the count that far. */
void await_count(atomic_size_t *count, size_t least);

enum { OPS_THREADS = 4 };

/* Runs `body` in each thread, with its number, and `meanwhile` in this one unless it is NULL. */
void run_in_threads(void (*body)(int number), void (*meanwhile)(void));

/* Runs `body` in a forked child, which then destroys the worker, and waits for that. */
void run_in_child(void (*body)(void));

/* Runs `body` in a completion callback, and waits for that. */
void run_in_callback(void (*body)(void *arg), void *arg);

/* Keeps the core busy for a random time below `most`. */
void dawdle(uint64_t *seed, int64_t most);

/* `wait` must time out. In `make check-long` it may use a hundredth of a core for that. */
void check_sleeps(opal_status (*wait)(int64_t timeout));

/* ---- Active messages ---- */

/* A letter is an active message whose header is derived from `key`, and its body from `key` + 1. */
typedef struct letter {
    int id;
    size_t header_length, length;
    uint64_t key;
} letter;

/* Sends with no request, and then overwrites the header and the body. */
opal_status letter_send(int peer, letter sent);

/* Starts a send, and overwrites the header. A failure to start shows in the request. */
parcel *letter_start(int peer, letter sent);

/* Checks all that a handler sees. letter_take() also receives and checks a long body. */
void letter_check(const opal_am_message *message, letter expected);
void letter_take(const opal_am_message *message, letter expected);

/* Has the rank take `like`, with the keys 0, 1 and so on from each sender, and count them. */
void letters_expect(letter like);
extern atomic_size_t letters_taken;

/* ---- Regions ---- */

enum { BOTH_RIGHTS = OPAL_KEY_READ | OPAL_KEY_WRITE };

typedef enum region_kind { CREATED, REGISTERED, KIND_COUNT } region_kind;

/* A region of zeros. A registered one has a mapping of its own. */
typedef struct exposed {
    opal_region *region;
    unsigned char *bytes;
    size_t size;
    region_kind kind;
} exposed;

/* Where the variant leaves no room in shared memory, it registers instead of creating. */
exposed expose(region_kind kind, size_t size);

/* Destroys the region, and unmaps its memory. */
void conceal(exposed own);

/* Pass a key through the ranks' parent. */
void key_give(int to, const exposed *own, unsigned rights);
opal_key key_take(int from);

opal_remote *open_from(int owner);

/* Every rank exposes a region to the previous one, and opens that of the next. */
opal_remote *ring_open(exposed *own, region_kind kind, size_t size);
void ring_close(exposed own, opal_remote *remote);

static inline opal_remote_path path_of(const opal_remote *remote) {
    return opal_remote_describe(remote)->path;
}

typedef enum access_form { BLOCKING, WITH_REQUEST, UNTIL_FLUSH, FORM_COUNT } access_form;

/* Each performs one access to completion, and returns its status. */
opal_status put_as(access_form form, opal_remote *remote, size_t offset, const void *data,
                   size_t length, unsigned flags);
opal_status get_as(access_form form, opal_remote *remote, size_t offset, void *buffer,
                   size_t length);
opal_status atomic_as(access_form form, opal_remote *remote, size_t offset, opal_atomic_op op,
                      uint64_t operand, uint64_t expected, uint64_t *before, unsigned flags);

void check_filled(const void *bytes, size_t length, unsigned char value);

/* Whether the kernel copies from another rank's process for this one. */
bool may_copy_from(pid_t process);

/* Returns when another rank's process has stopped. */
void stop_process(pid_t process);

#endif
