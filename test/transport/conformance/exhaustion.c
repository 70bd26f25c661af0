/* Fails each allocation, mapping and new descriptor of a start-up, an exchange and a shutdown in
 * turn, in one of two ranks. Every call must then work or give an error with a sentence, and
 * nothing may crash, hang, leak or arrive damaged. */
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"
#include "test/transport/conformance/scarcity.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LENGTH = 200000 };

/* These outlive the worker, which may be destroyed while they are in use. */
static struct {
    opal_request requests[3];
    char out[LENGTH], in[2][LENGTH];
} held;

static bool works(opal_status status) {
    REQUIRE(status == OPAL_OK || *opal_last_error(), "\"%s\" came with no sentence",
            opal_status_text(status));
    opal_last_error_set("%s", "");
    return status == OPAL_OK;
}

#define WORKS(call) AT(works(call))

static bool receives(opal_envelope from, size_t length) {
    opal_received found;
    if (!WORKS(opal_recv(me.worker, from, held.in[0], LENGTH, &found)))
        return false;
    check_received(&found, at(me.previous, from.tag), length);
    pattern_check(held.in[0], length, 1);
    return true;
}

static void ignore_gone(void *arg, int peer, const char *reason) {
    (void)arg;
    (void)peer;
    (void)reason;
}

/* Uses each mode, with messages that are expected and messages that are not. */
static bool exchange(void) {
    opal_worker *worker = me.worker;
    opal_request *requests = held.requests;
    opal_message *claimed;
    pattern_fill(held.out, LENGTH, 1);
    if (!WORKS(opal_irecv(worker, at(me.previous, 1), held.in[1], LENGTH, &requests[0])) ||
        !WORKS(opal_bsend(worker, at(me.next, 2), held.out, LENGTH)) ||
        !WORKS(opal_issend(worker, at(me.next, 3), held.out, MEDIUM, &requests[1])) ||
        !WORKS(opal_send(worker, at(me.next, 4), held.out, SMALL)) ||
        !WORKS(opal_send(worker, at(me.next, 1), held.out, LENGTH)) ||
        !WORKS(opal_request_wait(&requests[0], OPAL_FOREVER)))
        return false;
    pattern_check(held.in[1], LENGTH, 1);
    return WORKS(opal_worker_on_peer_gone(worker, ignore_gone, NULL)) &&
           receives(at(OPAL_ANY_PEER, 4), SMALL) && receives(at(me.previous, 2), LENGTH) &&
           WORKS(opal_probe(worker, at(me.previous, 3), OPAL_FOREVER, NULL, &claimed)) &&
           WORKS(opal_irecv_claimed(worker, claimed, held.in[0], LENGTH, &requests[2])) &&
           WORKS(opal_request_wait_all(requests, 3, OPAL_FOREVER)) &&
           WORKS(opal_worker_flush(worker, OPAL_FOREVER)) && WORKS(opal_barrier(worker));
}

/* Returns whether all worked. A rank with no worker gives an empty address. */
static bool live_once(bool listens_first) {
    opal_worker_options options = {.size = sizeof options, .id = me.id};
    if (!WORKS(opal_worker_create(me.context, &options, &me.worker)))
        me.worker = NULL;
    AT(rank_swap_addresses());
    bool well = me.worker && me.address[me.next].length > 0 &&
                WORKS(opal_worker_add_peer(me.worker, me.address[me.next].bytes,
                                           me.address[me.next].length, NULL));
    /* Which side makes the link is settled by the other's waiting for a first message. */
    if (well && listens_first)
        opal_probe(me.worker, ANYTHING, MOMENT, NULL, NULL);
    well = well && exchange();
    return WORKS(rank_close()) && well;
}

typedef struct outcome {
    bool well, cue_came;
} outcome;

/* Runs `turn` with ever later cues, until one comes too late. The seed chooses the victim. */
static void sweep(outcome (*turn)(long cue, bool victim)) {
    bool victim = me.id == (int)(me.seed % me.count);
    me.context = rank_context(NULL);
    CHECK(live_once(false)); /* after which the libraries below have made what they keep */
    int descriptors = count_entries("/proc/self/fd", NULL), mappings = count_shared_mappings();
    long errors = 0;
    for (long cue = 0;; cue++) {
        snprintf(rank_note, sizeof rank_note, "cue %ld for rank %d", cue,
                 (int)(me.seed % me.count));
        me.context = rank_context(NULL);
        outcome own = turn(cue, victim), other;
        rank_write(me.next, &own, sizeof own);
        CHECK(rank_read_idle(me.previous, &other, sizeof other));
        CHECK_EQUAL(count_entries("/proc/self/fd", NULL), descriptors);
        CHECK_EQUAL(count_shared_mappings(), mappings);
        CHECK_EQUAL(scarcity_blocks_held(), 0);
        test_log();
        errors += !own.well || !other.well;
        if (!own.cue_came && !other.cue_came) {
            CHECK(own.well && errors > 0);
            /* UCX loses a few bytes of a failed connection. Our own blocks were counted above. */
            if (me.over->hidden_threads)
                _exit(EXIT_SUCCESS);
            return;
        }
    }
}

static outcome fail_calls(long cue, bool victim, bool lasting) {
    scarcity_begin((scarcity){victim ? cue : LONG_MAX, lasting, me.over->hidden_threads});
    bool well = live_once(me.id == 1);
    return (outcome){well, scarcity_end() != NULL};
}

static outcome fail_one_call(long cue, bool victim) {
    return fail_calls(cue, victim, false);
}

static outcome fail_from_then_on(long cue, bool victim) {
    return fail_calls(cue, victim, true);
}

/* The kernel's own limit also reaches descriptors that come through a socket or a bare syscall. */
static outcome limit_descriptors(long cue, bool victim) {
    struct rlimit usual, tight;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    tight = usual;
    tight.rlim_cur = 0;
    for (long room = 0; room < cue; tight.rlim_cur++)
        room += fcntl((int)tight.rlim_cur, F_GETFD) < 0;
    CHECK(setrlimit(RLIMIT_NOFILE, victim ? &tight : &usual) == 0);
    bool well = live_once(me.id == 1);
    CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    return (outcome){well, cue < 24 || (!well && cue < 200)};
}

static void each_call_fails_once(void) {
    sweep(fail_one_call);
}

static void each_call_is_the_first_of_many_to_fail(void) {
    sweep(fail_from_then_on);
}

static void descriptors_run_out(void) {
    if (me.over->hidden_threads)
        rank_skip("the limit would test the library under the transport");
    sweep(limit_descriptors);
}

#define SWEEP                                                                             \
    ALONE | MANUAL | WARNS | LEAVES, {"transport_base_close_timeout", "20ms"}, .jobs = 2, \
                                                                               .long_jobs = 20

static const scenario exhaustion_scenarios[] = {
    SCENARIO(each_call_fails_once, 2, SWEEP),
    SCENARIO(each_call_is_the_first_of_many_to_fail, 2, SWEEP),
    SCENARIO(descriptors_run_out, 2, SWEEP),
    {0}};

const scenario *const scenario_lists[] = {exhaustion_scenarios, NULL};
