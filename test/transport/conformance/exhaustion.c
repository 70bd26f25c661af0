/*
 * Fails each allocation, mapping and new descriptor of a start-up, an exchange and a shutdown in
 * turn, in one of two ranks. Every call must then work or fail with an error message, and nothing
 * may crash, hang, leak or arrive damaged.
 */
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"
#include "test/transport/conformance/scarcity.h"

#include <opal/am.h>
#include <opal/group.h>
#include <opal/queue.h>
#include <opal/rma.h>

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LENGTH = 200000, PIECE_COUNT = 2000 };

/* These outlive the worker, which may be destroyed while they are in use. */
static struct {
    opal_request requests[3];
    alignas(uint64_t) char out[LENGTH], in[2][LENGTH];
    opal_piece pieces[2][PIECE_COUNT];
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

/* ---- The operations for runtimes ---- */

/* Many small pieces, which need a staging buffer, and then a few in an eager message. */
static bool exchange_pieces_through_a_queue(void) {
    opal_queue *queue;
    if (!WORKS(opal_queue_create(me.worker, &queue)))
        return false;
    for (size_t count = PIECE_COUNT, size = LENGTH / count; count >= 20; count /= 100) {
        memset(held.in[0], 0, LENGTH);
        for (size_t i = 0; i < count; i++) {
            held.pieces[0][i] = (opal_piece){held.out + i * size, size};
            held.pieces[1][i] = (opal_piece){held.in[0] + i * size, size};
        }
        opal_isendv(me.worker, at(me.next, 1), held.pieces[0], count, &held.requests[0]);
        opal_irecvv(me.worker, at(me.previous, 1), held.pieces[1], count, &held.requests[1]);
        for (int i = 0; i < 2; i++)
            if (!WORKS(opal_queue_attach(queue, &held.requests[i], NULL)))
                return false;
        opal_completion done;
        for (int i = 0; i < 2; i++)
            if (!WORKS(opal_queue_take(queue, &done, 1, OPAL_FOREVER, &(size_t){0})) ||
                !WORKS(opal_request_test(done.request)))
                return false;
        pattern_check(held.in[0], count * size, 1);
    }
    opal_queue_destroy(queue);
    return true;
}

static struct {
    int handled;
    bool failed;
} handlers;

/* A message with the id 0 is answered with the id 1, whose long body is declined. */
static opal_status handle(void *arg, const opal_am_message *message) {
    (void)arg;
    pattern_check(message->header, message->header_length, 1);
    bool well = message->body || message->id == 1 ||
                WORKS(opal_am_recv(message->long_body, held.in[0], LENGTH, NULL));
    if (well && message->id == 0) {
        pattern_check(message->body ? message->body : held.in[0], message->length, 1);
        well = WORKS(opal_am_send(me.worker, message->peer, 1, held.out, 8, held.out,
                                  message->length, NULL));
    }
    handlers.handled++;
    handlers.failed |= !well;
    return OPAL_OK;
}

static bool exchange_active_messages(void) {
    static const size_t lengths[] = {SMALL, LENGTH, MEDIUM};
    handlers.handled = handlers.failed = 0;
    for (int i = 0; i < 3; i++)
        if (!WORKS(opal_am_send(me.worker, me.next, 0, held.out, 8, held.out, lengths[i],
                                &held.requests[i])))
            return false;
    if (!WORKS(opal_am_register(me.worker, 0, handle, NULL)) ||
        !WORKS(opal_am_register(me.worker, 1, handle, NULL)))
        return false;
    while (handlers.handled < 6 && !handlers.failed && info_on(me.next).state != OPAL_PEER_GONE)
        opal_worker_progress(me.worker, MOMENT);
    return handlers.handled == 6 && !handlers.failed &&
           WORKS(opal_request_wait_all(held.requests, 3, OPAL_FOREVER)) &&
           WORKS(opal_worker_flush(me.worker, OPAL_FOREVER));
}

static bool access_region(opal_remote *remote) {
    for (size_t length = SMALL; length <= LENGTH; length += LENGTH - SMALL) {
        memset(held.in[0], 0, length);
        if (!WORKS(opal_put(remote, 0, held.out, length, OPAL_RMA_SIGNAL, NULL)) ||
            !WORKS(
                opal_atomic(remote, 0, OPAL_ATOMIC_OR, 0, 0, NULL, OPAL_RMA_UNTIL_FLUSH, NULL)) ||
            !WORKS(opal_get(remote, 0, held.in[0], length, 0, &held.requests[0])) ||
            !WORKS(opal_remote_flush(remote, OPAL_FOREVER)) ||
            !WORKS(opal_request_test(&held.requests[0])))
            return false;
        pattern_check(held.in[0], length, 1);
    }
    return true;
}

static bool exchange_one_sided(bool creates) {
    opal_worker *worker = me.worker;
    opal_region *region;
    opal_remote *remote;
    static opal_key keys[2];
    void *address = held.in[1];
    if (!WORKS(creates ? opal_region_create(worker, LENGTH, &address, &region)
                       : opal_region_register(worker, address, LENGTH, &region)) ||
        !WORKS(opal_region_key(region, OPAL_KEY_READ | OPAL_KEY_WRITE, &keys[0])) ||
        !WORKS(opal_send(worker, at(me.previous, 2), &keys[0], sizeof keys[0])) ||
        !WORKS(opal_recv(worker, at(me.next, 2), &keys[1], sizeof keys[1], NULL)) ||
        !WORKS(opal_remote_open(worker, &keys[1], OPAL_FOREVER, &remote)) ||
        !access_region(remote) || !WORKS(opal_remote_close(remote)) ||
        !WORKS(opal_region_wait(region, me.previous, OPAL_FOREVER, &(uint64_t){1})))
        return false;
    pattern_check(address, LENGTH, 1);
    return WORKS(opal_barrier(worker)) && WORKS(opal_region_destroy(region, OPAL_FOREVER));
}

/* All ranks give the same bytes, so each result is those. */
static bool use_group(opal_group *group, size_t length) {
    opal_reduction either = {.op = OPAL_REDUCE_OR, .type = OPAL_TYPE_UINT8};
    memset(held.in, 0, sizeof held.in);
    if (!WORKS(opal_group_allreduce(group, held.out, held.in[0], length, either, held.requests)) ||
        !WORKS(opal_group_broadcast(group, 0, held.in[0], length, NULL)) ||
        !WORKS(opal_request_wait(held.requests, OPAL_FOREVER)) ||
        !WORKS(opal_group_allgather(group, held.in[0], held.in[1], length / 2, NULL)))
        return false;
    pattern_check(held.in[0], length, 1);
    for (int member = 0; member < me.count; member++)
        pattern_check(held.in[1] + member * (length / 2), length / 2, 1);
    return WORKS(opal_group_barrier(group, NULL));
}

static bool exchange_in_groups(void) {
    opal_group *all, *reversed, *subset;
    if (!WORKS(opal_worker_group(me.worker, &all)) ||
        !WORKS(opal_group_split(all, OPAL_COLOR_MACHINE, -me.id, &reversed, NULL)) ||
        !WORKS(opal_group_subset(reversed, (int[]){0, 1}, me.count, &subset, NULL)) ||
        !use_group(reversed, SMALL) || !use_group(subset, LENGTH))
        return false;
    opal_group_destroy(reversed);
    return true;
}

static bool operate(void) {
    pattern_fill(held.out, LENGTH, 1);
    return exchange_pieces_through_a_queue() && exchange_active_messages() &&
           exchange_one_sided(true) && exchange_one_sided(false) && exchange_in_groups();
}

/* ---- Sweeps ---- */

static bool (*traffic)(void) = exchange;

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
    well = well && traffic();
    return WORKS(rank_close()) && well;
}

typedef struct outcome {
    bool well, cue_came;
} outcome;

/*
 * Runs `turn` with the failure injected ever later, until the run ends before it. The seed chooses
 * the failing rank.
 */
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

/* The other sweeps cover the start-up, so this shortage begins once there is a link. */
static scarcity late_shortage;

static bool operate_in_a_shortage(void) {
    AT(link_with(me.next));
    scarcity_begin(late_shortage);
    return operate();
}

/* UCX is slow to start, so there only `make check-long` tries every call. */
static outcome fail_in_operations(long cue, bool victim) {
    long stride = me.over->hidden_threads ? (long)scaled(11, 1) : 1;
    cue = cue * stride + (long)(me.seed % stride);
    late_shortage = (scarcity){victim ? cue : LONG_MAX, me.seed & 2, me.over->hidden_threads};
    traffic = operate_in_a_shortage;
    bool well = live_once(false);
    return (outcome){well, scarcity_end() != NULL};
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

/* The seed also says whether all later calls fail too. */
static void each_call_of_an_operation_fails(void) {
    traffic = operate;
    sweep(fail_in_operations);
}

static void descriptors_run_out_in_operations(void) {
    traffic = operate;
    descriptors_run_out();
}

#define SWEEP(count)                                                                            \
    ALONE | MANUAL | WARNS | LEAVES, {"transport_base_close_timeout", "20ms"}, .jobs = (count), \
                                                                               .long_jobs = 20

static const scenario exhaustion_scenarios[] = {
    SCENARIO(each_call_fails_once, 2, SWEEP(2)),
    SCENARIO(each_call_is_the_first_of_many_to_fail, 2, SWEEP(2)),
    SCENARIO(descriptors_run_out, 2, SWEEP(2)),
    SCENARIO(each_call_of_an_operation_fails, 2, SWEEP(2)),
    SCENARIO(descriptors_run_out_in_operations, 2, SWEEP(1)),
    {0}};

const scenario *const scenario_lists[] = {exhaustion_scenarios, NULL};
