/* One-sided calls: the paths to a region, and the effect of each access. */
#include "test/transport/conformance/operations.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

/* ---- Paths ---- */

static pid_t process_of_next(void) {
    pid_t process = getpid();
    rank_write(me.previous, &process, sizeof process);
    CHECK(rank_read_idle(me.next, &process, sizeof process));
    return process;
}

static void check_path(opal_remote_path path, region_kind kind, pid_t owner) {
    if (is_over("self") || (is_over("sm") && kind == CREATED))
        CHECK_EQUAL(path, OPAL_REMOTE_MAPPED);
    else if (is_over("sm") && !strstr(me.over->name, "no_room"))
        CHECK_EQUAL(path, !me.plan->settings[0] && may_copy_from(owner) ? OPAL_REMOTE_DIRECT
                                                                        : OPAL_REMOTE_SERVED);
    else if (is_over("tcp"))
        CHECK_EQUAL(path, OPAL_REMOTE_SERVED);
    else
        CHECK(path != OPAL_REMOTE_MAPPED);
}

static void rma_remote_describes_itself(void) {
    pid_t owner = process_of_next();
    for (int turn = 0; turn < 3 * KIND_COUNT; turn++) {
        unsigned rights = turn / KIND_COUNT + 1;
        size_t size = turn < KIND_COUNT ? 0 : 5000 * rights;
        exposed own = expose(turn % KIND_COUNT, size);
        CHECK((uintptr_t)own.bytes % sysconf(_SC_PAGESIZE) == 0);
        AT(check_filled(own.bytes, size, 0));
        pattern_fill(own.bytes, size, me.id);
        key_give(me.previous, &own, rights);
        opal_remote *remote = open_from(me.next);
        const opal_remote_info *info = opal_remote_describe(remote);
        CHECK(info->peer == me.next && info->rights == rights && info->size == size);
        check_path(info->path, own.kind, owner);
        CHECK(!info->pointer == (info->path != OPAL_REMOTE_MAPPED));
        if (info->pointer && rights & OPAL_KEY_READ)
            AT(pattern_check(info->pointer, size, me.next));
        AT(ring_close(own, remote));
    }
}

/* Waits for an access that needs no help, and otherwise checks that it stays pending. */
static void check_ends_alone(opal_request *request, bool alone) {
    check_status("an access to a stopped owner",
                 opal_request_wait(request, alone ? OPAL_FOREVER : MOMENT),
                 alone ? OPAL_OK : OPAL_ERR_TIMEOUT);
}

enum { WORD_AT = (2 * LARGE + 7) / 8 * 8, STOPPED_SIZE = WORD_AT + 8 };

static void access_stopped_owner(opal_remote *remote, pid_t owner) {
    opal_remote_path path = path_of(remote);
    parcel *out = parcel_create(LARGE), *in = parcel_create(LARGE);
    opal_request add;
    uint64_t before = 1;
    pattern_fill(out->data, LARGE, 2);
    CHECK_OK(opal_put(remote, 0, out->data, LARGE, 0, &out->request));
    CHECK_OK(opal_get(remote, LARGE, in->data, LARGE, 0, &in->request));
    CHECK_OK(opal_atomic(remote, WORD_AT, OPAL_ATOMIC_ADD, 5, 0, &before, 0, &add));
    AT(check_ends_alone(&out->request, path != OPAL_REMOTE_SERVED));
    AT(check_ends_alone(&in->request, path != OPAL_REMOTE_SERVED));
    AT(check_ends_alone(&add, path == OPAL_REMOTE_MAPPED));
    CHECK_STATUS(opal_remote_flush(remote, 0),
                 path == OPAL_REMOTE_MAPPED ? OPAL_OK : OPAL_ERR_TIMEOUT);
    kill(owner, SIGCONT);
    CHECK_OK(opal_remote_flush(remote, OPAL_FOREVER));
    CHECK(add.status == OPAL_OK && before == 0);
    AT(parcel_end(out, OPAL_OK));
    AT(parcel_expect(in, at(1, 0), LARGE, 1));
}

/* Over sm, the owner is stopped before there is even a link. */
static void rma_path_tells_whether_the_owner_must_run(void) {
    pid_t owner = process_of_next();
    for (region_kind kind = me.seed & 1, left = KIND_COUNT; left--; kind = !kind) {
        if (me.id == 1) {
            exposed own = expose(kind, STOPPED_SIZE);
            pattern_fill(own.bytes + LARGE, LARGE, 1);
            key_give(0, &own, BOTH_RIGHTS);
            AT(rank_hear(0));
            AT(pattern_check(own.bytes, LARGE, 2));
            CHECK_EQUAL(*(uint64_t *)(void *)(own.bytes + WORD_AT), 5);
            AT(conceal(own));
            continue;
        }
        opal_key key = key_take(1);
        opal_remote *remote = NULL;
        stop_process(owner);
        if (is_over("sm") && !strstr(me.over->name, "no_room")) {
            CHECK_OK(opal_remote_open(me.worker, &key, OPAL_FOREVER, &remote));
        } else {
            CHECK_STATUS(opal_remote_open(me.worker, &key, MOMENT, &remote), OPAL_ERR_TIMEOUT);
            CHECK(!remote && strstr(opal_last_error(), "rank 1"));
            kill(owner, SIGCONT);
            CHECK_OK(opal_remote_open(me.worker, &key, OPAL_FOREVER, &remote));
            stop_process(owner);
        }
        access_stopped_owner(remote, owner);
        CHECK_OK(opal_remote_close(remote));
        rank_tell(1);
    }
}

static void rma_pointer_shares_the_memory(void) {
    exposed own;
    opal_remote *remote = ring_open(&own, CREATED, MEDIUM);
    unsigned char *there = opal_remote_describe(remote)->pointer;
    pattern_fill(there, MEDIUM, me.id);
    AT(rank_meet());
    AT(pattern_check(own.bytes, MEDIUM, me.previous));
    AT(rank_meet());
    memset(own.bytes, 7, MEDIUM);
    AT(rank_meet());
    AT(check_filled(there, MEDIUM, 7));

    /* It stays valid until the remote is closed, and does not reach the next region. */
    AT(conceal(own));
    own = expose(CREATED, MEDIUM);
    AT(rank_meet());
    memset(there, 9, MEDIUM);
    AT(rank_meet());
    AT(check_filled(own.bytes, MEDIUM, 0));
    AT(ring_close(own, remote));
}

/* ---- Puts and gets ---- */

/*
 * The lengths are around the limits of a served put, a served get, and each transport's eager
 * messages.
 */
static const size_t lengths[] = {0,     1,     7,     8,     17,    200,   201,   249,
                                 2048,  8136,  8137,  8392,  8393,  8440,  8441,  16328,
                                 16329, 16377, 16385, 65480, 65481, 65528, 65529, LARGE};

static void rma_moves_every_length(void) {
    enum { GAP = 13 };
    size_t size = GAP;
    for (size_t i = 0; i < OPAL_COUNT(lengths); i++)
        size += lengths[i] + GAP;
    for (int turn = 0; turn < KIND_COUNT * FORM_COUNT; turn++) {
        exposed own;
        access_form form = turn / KIND_COUNT;
        opal_remote *remote = ring_open(&own, turn % KIND_COUNT, size - GAP);
        for (size_t i = 0, offset = GAP; i < OPAL_COUNT(lengths); offset += lengths[i++] + GAP) {
            size_t length = lengths[i];
            parcel *data = parcel_create(length);
            pattern_fill(data->data, length, i);
            CHECK_OK(put_as(form, remote, offset, length ? data->data : NULL, length, 0));
            memset(data->data, 0, length);
            CHECK_OK(get_as(form, remote, offset, length ? data->data : NULL, length));
            AT(pattern_check(data->data, length, i));
            data->request = (opal_request){0};
            AT(parcel_end(data, OPAL_OK));
        }
        AT(rank_meet());
        for (size_t i = 0, offset = GAP; i < OPAL_COUNT(lengths); offset += lengths[i++] + GAP) {
            AT(check_filled(own.bytes + offset - GAP, GAP, 0));
            AT(pattern_check(own.bytes + offset, lengths[i], i));
        }
        AT(ring_close(own, remote));
    }
}

static void rma_own_region_may_overlap_the_buffer(void) {
    exposed own;
    opal_remote *remote = ring_open(&own, REGISTERED, MEDIUM + 5);
    pattern_fill(own.bytes, MEDIUM, 1);
    CHECK_OK(opal_put(remote, 5, own.bytes, MEDIUM, 0, NULL));
    AT(pattern_check(own.bytes + 5, MEDIUM, 1));
    CHECK_OK(opal_get(remote, 5, own.bytes + 2, MEDIUM, 0, NULL));
    AT(pattern_check(own.bytes + 2, MEDIUM, 1));
    AT(ring_close(own, remote));
}

/* Both ranks stream at once, and each close completes what is left. */
static void rma_streams_until_a_flush(void) {
    enum { COUNT = 2500 };
    static uint64_t values[COUNT], befores[COUNT];
    for (region_kind kind = 0; kind < KIND_COUNT; kind++) {
        exposed own;
        opal_remote *remote = ring_open(&own, kind, sizeof values);
        pattern_fill(values, sizeof values, kind);
        for (size_t i = 0; i < COUNT; i++)
            CHECK_OK(opal_put(remote, 8 * i, &values[i], 8, OPAL_RMA_UNTIL_FLUSH, NULL));
        CHECK_OK(kind ? opal_worker_flush(me.worker, OPAL_FOREVER)
                      : opal_remote_flush(remote, OPAL_FOREVER));
        memset(values, 0, sizeof values);
        for (size_t i = 0; i < COUNT; i++)
            CHECK_OK(opal_atomic(remote, 8 * i, OPAL_ATOMIC_SWAP, 0, 0, &befores[i],
                                 OPAL_RMA_UNTIL_FLUSH, NULL));
        CHECK_OK(opal_remote_close(remote));
        AT(pattern_check(befores, sizeof befores, kind));
        AT(rank_meet());
        AT(check_filled(own.bytes, own.size, 0));
        AT(conceal(own));
    }
}

static void add_one_until_flush(opal_remote *remote) {
    CHECK_OK(opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 1, 0, NULL, OPAL_RMA_UNTIL_FLUSH, NULL));
}

/* The owner makes no call until a thousand are pending, and then tells when it has woken. */
static void rma_waits_while_a_thousand_are_pending(void) {
    exposed own;
    opal_remote *remote = ring_open(&own, REGISTERED, 8);
    int64_t woken;
    AT(rank_meet());
    if (me.id == 1) {
        rank_tell(0);
        AT(rank_hear_idle(0));
        nap(MOMENT);
        woken = opal__now();
        rank_write(0, &woken, sizeof woken);
    } else {
        AT(rank_hear(1));
        for (int i = 0; i < 1000; i++)
            add_one_until_flush(remote);
        CHECK_STATUS(opal_worker_flush(me.worker, 0), OPAL_ERR_TIMEOUT);
        CHECK_CONTAINS(opal_last_error(), "1000 one-sided accesses");
        rank_tell(1);
        add_one_until_flush(remote);
        int64_t returned = opal__now();
        CHECK(rank_read(1, &woken, sizeof woken) && returned >= woken);
    }
    AT(ring_close(own, remote));
}

/* The owner makes no call, so the window holds the first few, and the last have not left. */
static void rma_is_cancelled_until_it_has_left(void) {
    enum { COUNT = 60 };
    static opal_request requests[COUNT];
    exposed own;
    opal_remote *remote = ring_open(&own, REGISTERED, 8);
    AT(rank_meet());
    if (me.id == 1) {
        rank_tell(0);
        AT(rank_hear_idle(0));
        AT(rank_hear(0));
        CHECK_EQUAL(*(uint64_t *)(void *)own.bytes, ((uint64_t)1 << (COUNT - 2)) - 1);
    } else {
        AT(rank_hear(1));
        for (int i = 0; i < COUNT; i++)
            CHECK_OK(
                opal_atomic(remote, 0, OPAL_ATOMIC_OR, (uint64_t)1 << i, 0, NULL, 0, &requests[i]));
        for (int i = COUNT - 2; i <= COUNT; i++)
            opal_request_cancel(&requests[i % COUNT]);
        CHECK_STATUS(opal_request_wait_all(&requests[COUNT - 2], 2, 0), OPAL_ERR_CANCELLED);
        rank_tell(1);
        CHECK_OK(opal_request_wait_all(requests, COUNT - 2, OPAL_FOREVER));
        rank_tell(1);
    }
    AT(ring_close(own, remote));
}

/* The owner's only calls are gets from its own region. */
static void rma_spinning_owner_still_serves(void) {
    exposed own;
    opal_remote *remote = ring_open(&own, REGISTERED, 8);
    key_give(me.id, &own, BOTH_RIGHTS);
    opal_remote *mine = open_from(me.id);
    AT(rank_meet());
    if (me.id == 1)
        rank_tell(0);
    else
        AT(rank_hear(1));
    for (uint64_t word = 0; me.id == 1 && !word;)
        CHECK_OK(opal_get(mine, 0, &word, sizeof word, 0, NULL));
    if (me.id == 0)
        CHECK_OK(opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 1, 0, NULL, 0, NULL));
    CHECK_OK(opal_remote_close(mine));
    AT(ring_close(own, remote));
}

static void rma_bad_buffer_is_an_error_where_the_kernel_copies(void) {
    exposed own;
    opal_remote *remote = ring_open(&own, REGISTERED, SMALL);
    void *bad = mmap(NULL, SMALL, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (path_of(remote) != OPAL_REMOTE_DIRECT)
        rank_skip("this system forbids process_vm_readv");
    for (access_form form = 0; form < FORM_COUNT; form++) {
        CHECK_STATUS(put_as(form, remote, 0, bad, SMALL, 0), OPAL_ERR_ARGUMENT);
        CHECK_STATUS(get_as(form, remote, 0, bad, SMALL), OPAL_ERR_ARGUMENT);
        CHECK_OK(get_as(form, remote, 0, &(char){0}, 1));
    }
    AT(ring_close(own, remote));
}

#define NO_PROCESS_VM \
    { "transport_sm_process_vm", "false" }

const scenario rma_access_scenarios[] = {
    SCENARIO(rma_remote_describes_itself, 2, ALONE | DATA_PATH),
    SCENARIO_WITH("no_process_vm", rma_remote_describes_itself, 2, 0, NO_PROCESS_VM, .only = "sm"),
    SCENARIO(rma_path_tells_whether_the_owner_must_run, 2, DATA_PATH, .jobs = 2, .long_jobs = 2),
    SCENARIO(rma_pointer_shares_the_memory, 2, 0, .only = "sm"),
    SCENARIO(rma_pointer_shares_the_memory, 1, ALONE, .only = "self"),
    SCENARIO(rma_moves_every_length, 2, ALONE | DATA_PATH),
    SCENARIO_WITH("4k", rma_moves_every_length, 2, WARNS,
                  {WINDOW("4k"), "transport_sm_process_vm", "false"}),
    SCENARIO(rma_own_region_may_overlap_the_buffer, 1, ALONE, .only = "self"),
    SCENARIO(rma_streams_until_a_flush, 2, ALONE | WARNS, {WINDOW("64k")}),
    SCENARIO(rma_waits_while_a_thousand_are_pending, 2),
    SCENARIO(rma_is_cancelled_until_it_has_left, 2, WARNS, {WINDOW("4k")}),
    SCENARIO(rma_spinning_owner_still_serves, 2),
    SCENARIO(rma_bad_buffer_is_an_error_where_the_kernel_copies, 2, 0, .only = "sm"),
    {0}};
