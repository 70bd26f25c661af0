/* Active messages: what a handler sees, in which order, and what becomes of a long body. */
#include "test/transport/conformance/operations.h"

static atomic_size_t handled;

/* ---- Order ---- */

static letter letter_from(int sender, size_t number) {
    static const int ids[] = {0, 1, 77, OPAL_AM_ID_MAX};
    uint64_t key = me.seed << 40 | (uint64_t)sender << 32 | number, bits = test_random(&key);
    return (letter){ids[bits % 4], (bits >> 8) % (OPAL_AM_HEADER_MAX + 1),
                    (bits >> 16) % ((size_t)4 << (bits >> 56) % 17), key};
}

static opal_status take_in_order(void *arg, const opal_am_message *message) {
    static size_t numbers[RANKS_MAX];
    static bool running;
    CHECK(!running && (intptr_t)arg == message->id);
    running = true;
    letter_take(message, letter_from(message->peer, numbers[message->peer]++));
    running = false;
    handled++;
    return OPAL_OK;
}

typedef struct addressed {
    int peer;
    letter sent;
    opal_status status;
} addressed;

static void send_addressed(void *arg) {
    addressed *next = arg;
    next->status = AT(letter_send(next->peer, next->sent));
}

/* Each rank sends to all, itself too: waiting, with a request, or from a callback. */
static void am_keeps_each_senders_order(void) {
    size_t count = scaled(150, 20000), started = 0;
    parcel **out = calloc(count * me.count, sizeof(parcel *));
    for (intptr_t id = 0; id <= OPAL_AM_ID_MAX; id = id == 77 ? OPAL_AM_ID_MAX : id + 1)
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only compared
        CHECK_OK(opal_am_register(me.worker, (int)id, take_in_order, (void *)id));
    for (size_t number = 0; number < count; number++) {
        for (int peer = 0; peer < me.count; peer++) {
            addressed next = {peer, letter_from(me.id, number)};
            if (next.sent.key / 7 % 8 == 0)
                send_addressed(&next);
            else if (next.sent.key / 7 % 8 < 4)
                AT(run_in_callback(send_addressed, &next));
            else
                out[started++] = letter_start(peer, next.sent);
            if (next.status == OPAL_AGAIN) /* the callbacks' copies are at their limit */
                send_addressed(&next);
            CHECK_OK(next.status);
        }
    }
    AT(await_count(&handled, count * me.count));
    while (started)
        AT(parcel_end(out[--started], OPAL_OK));
    free((void *)out);
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
}

/* ---- Lengths ---- */

enum { AROUND = OPAL_AM_HEADER_MAX + 8, LENGTH_COUNT = 3 * (3 * AROUND + 8) };

/* Each length of body has no header, the longest, and one in between. */
static letter letter_of_length(size_t number) {
    size_t step = number / 3, headers[] = {0, step % OPAL_AM_HEADER_MAX, OPAL_AM_HEADER_MAX};
    return (letter){1, headers[number % 3],
                    step < 2 * AROUND ? step : step - 3 * AROUND + OPAL_AM_SHORT_MAX, number};
}

static opal_status take_length(void *arg, const opal_am_message *message) {
    (void)arg;
    CHECK_EQUAL(message->peer, me.previous);
    letter_take(message, letter_of_length(handled++));
    return OPAL_OK;
}

static void am_of_every_length(void) {
    CHECK_OK(opal_am_register(me.worker, 1, take_length, NULL));
    static parcel *out[LENGTH_COUNT];
    for (size_t number = 0; number < LENGTH_COUNT; number++) {
        if (number % 7)
            out[number] = letter_start(me.next, letter_of_length(number));
        else
            CHECK_OK(letter_send(me.next, letter_of_length(number)));
    }
    AT(await_count(&handled, LENGTH_COUNT));
    for (size_t number = 0; number < LENGTH_COUNT; number++)
        if (out[number])
            AT(parcel_end(out[number], OPAL_OK));
}

/* ---- The header ---- */

static void overwrite_header(opal_request *request, void *header) {
    (void)request;
    memset(header, 0, OPAL_AM_HEADER_MAX);
    rank_tell(1);
}

/* letter_start() overwrites the headers of those that fill the window. The last send waits, and a
 * callback overwrites its header meanwhile. */
static void am_header_is_copied_at_once(void) {
    enum { COUNT = 100 };
    letter like = {1, OPAL_AM_HEADER_MAX, 0, 0};
    if (me.id == 1) {
        AT(rank_hear(0));
        letters_expect(like);
        AT(await_count(&letters_taken, COUNT + 1));
        return;
    }
    parcel *out[COUNT];
    for (; like.key < COUNT; like.key++)
        out[like.key] = letter_start(1, like);
    unsigned char header[OPAL_AM_HEADER_MAX];
    opal_request trigger;
    pattern_fill(header, sizeof header, COUNT);
    CHECK_OK(opal_isend(me.worker, at(OPAL_NULL_PEER, 0), NULL, 0, &trigger));
    opal_request_on_done(&trigger, overwrite_header, header);
    CHECK_OK(opal_am_send(me.worker, 1, 1, header, sizeof header, NULL, 0, NULL));
    for (int i = 0; i < COUNT; i++)
        AT(parcel_end(out[i], OPAL_OK));
}

/* ---- Long bodies ---- */

/* The handler's id says what it does. */
enum {
    RECEIVE,
    START,
    TRUNCATE,
    TAKE_NOTHING,
    DECLINE,
    IGNORE,
    KEEP,
    KEEP_AND_DECLINE,
    FATE_COUNT
};
static opal_am_body *kept[FATE_COUNT];
static parcel *started;

static letter letter_with_fate(int fate) {
    return (letter){fate, 9, LARGE, (uint64_t)fate};
}

static void truncate_body(const opal_am_message *message, size_t capacity) {
    parcel *in = parcel_create(capacity);
    CHECK_OK(opal_am_recv(message->long_body, in->data, capacity, &in->request));
    AT(parcel_expect(in, at(message->peer, message->id), LARGE, message->id + 1));
    CHECK_CONTAINS(opal_last_error(), "for handler");
}

static opal_status meet_fate(void *arg, const opal_am_message *message) {
    (void)arg;
    int fate = message->id;
    letter_check(message, letter_with_fate(fate));
    CHECK_STATUS(opal_am_recv(message->long_body, NULL, 1, NULL), OPAL_ERR_ARGUMENT);
    if (fate == RECEIVE) {
        letter_take(message, letter_with_fate(fate));
    } else if (fate == START) {
        started = parcel_create(LARGE + 100);
        CHECK_OK(opal_am_recv(message->long_body, started->data, started->size, &started->request));
    } else if (fate == TRUNCATE || fate == TAKE_NOTHING) {
        truncate_body(message, fate == TRUNCATE ? LARGE - 1 : 0);
    } else if (fate == DECLINE) {
        opal_am_decline(message->long_body);
    }
    if (fate < IGNORE)
        CHECK_STATUS(opal_am_recv(message->long_body, NULL, 0, NULL), OPAL_ERR_STATE);
    letter_check(message, letter_with_fate(fate));
    kept[fate] = message->long_body;
    handled++;
    return fate >= KEEP ? OPAL_PENDING : OPAL_OK;
}

/* Those that are kept go first, and hold up none of the others. */
static void am_long_body_meets_every_fate(void) {
    parcel *out[FATE_COUNT];
    for (int fate = FATE_COUNT; fate-- > 0;) {
        CHECK_OK(opal_am_register(me.worker, fate, meet_fate, NULL));
        out[fate] = letter_start(me.next, letter_with_fate(fate));
    }
    AT(await_count(&handled, FATE_COUNT));
    AT(parcel_expect(started, at(me.previous, START), LARGE, START + 1));
    for (int fate = 0; fate < KEEP; fate++)
        AT(parcel_end(out[fate], fate < DECLINE ? OPAL_OK : OPAL_DECLINED));
    CHECK_CONTAINS(opal_last_error(), "for handler 5 has failed: the peer has declined it");
    CHECK_STATUS(letter_send(me.next, letter_with_fate(IGNORE)), OPAL_DECLINED);
    for (int fate = KEEP; fate < FATE_COUNT; fate++)
        CHECK_STATUS(opal_request_test(&out[fate]->request), OPAL_PENDING);
    AT(rank_meet());

    parcel *in = parcel_create(LARGE);
    CHECK_OK(opal_am_recv(kept[KEEP], in->data, LARGE, &in->request));
    AT(parcel_expect(in, at(me.previous, KEEP), LARGE, KEEP + 1));
    opal_am_decline(kept[KEEP_AND_DECLINE]);
    AT(parcel_end(out[KEEP], OPAL_OK));
    AT(parcel_end(out[KEEP_AND_DECLINE], OPAL_DECLINED));
}

/* The decline must leave with no further call. */
static void am_decline_needs_no_further_call(void) {
    CHECK_OK(opal_am_register(me.worker, IGNORE, meet_fate, NULL));
    CHECK_OK(opal_am_register(me.worker, KEEP, meet_fate, NULL));
    for (int fate = IGNORE; fate <= KEEP; fate++) {
        if (me.id == 0) {
            CHECK_STATUS(letter_send(1, letter_with_fate(fate)), OPAL_DECLINED);
            rank_tell(1);
            continue;
        }
        AT(await_count(&handled, fate - IGNORE + 1));
        opal_am_decline(kept[KEEP]);
        AT(rank_hear_idle(0));
    }
}

/* ---- Handlers' own calls ---- */

enum { HOPS = 60 };

static letter letter_for_hop(size_t hop) {
    return (letter){1, hop % 3 * 8, hop % 5 == 4 ? 100000 : hop * 100, hop};
}

static opal_status pass_on(void *arg, const opal_am_message *message) {
    (void)arg;
    size_t hop = handled++;
    letter_take(message, letter_for_hop(hop));
    if (hop + 1 < HOPS)
        CHECK_OK(letter_send(me.next, letter_for_hop(hop + 1)));
    return OPAL_OK;
}

static void am_handlers_reply(void) {
    CHECK_OK(opal_am_register(me.worker, 1, pass_on, NULL));
    CHECK_OK(letter_send(me.next, letter_for_hop(0)));
    AT(await_count(&handled, HOPS));
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
}

static opal_status make_other_calls(void *remote, const opal_am_message *message) {
    uint64_t before = 1;
    CHECK_OK(opal_am_register(me.worker, 2, NULL, NULL));
    letters_expect((letter){1, 8, SMALL, 0});
    CHECK_OK(opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 1, 0, &before, 0, NULL));
    CHECK_EQUAL(before, 0);
    parcel *out = parcel_send(SYNCHRONOUS, at(me.next, 1), LARGE, 1);
    GET(at(me.previous, 1), LARGE, 1);
    AT(parcel_end(out, OPAL_OK));
    CHECK_OK(opal_barrier(me.worker));
    CHECK_EQUAL(letters_taken, 0); /* that message has come by now */
    letter_check(message, (letter){2, 8, SMALL, 2});
    return OPAL_OK;
}

static void am_handler_makes_any_call(void) {
    exposed own;
    opal_remote *remote = ring_open(&own, REGISTERED, 8);
    AT(rank_meet());
    CHECK_OK(letter_send(me.next, (letter){2, 8, SMALL, 2}));
    CHECK_OK(letter_send(me.next, (letter){1, 8, SMALL, 0}));
    CHECK_OK(opal_am_register(me.worker, 2, make_other_calls, remote));
    AT(await_count(&letters_taken, 1));
    AT(ring_close(own, remote));
}

/* ---- Registering ---- */

static opal_status count(void *arg, const opal_am_message *message) {
    (void)message;
    ++*(atomic_size_t *)arg;
    return OPAL_OK;
}

/* Rank 0's first message has no handler at first, and holds up its second but not rank 1's. */
static void am_waits_for_its_handler(void) {
    static atomic_size_t early, late;
    CHECK_OK(opal_am_register(me.worker, 1, count, &early));
    CHECK_OK(opal_am_register(me.worker, 2, count, &late));
    CHECK_STATUS(opal_am_register(me.worker, 2, count, &early), OPAL_ERR_EXISTS);
    CHECK_OK(opal_am_register(me.worker, 2, NULL, NULL));
    if (me.id == 0)
        CHECK_OK(opal_am_send(me.worker, 1, 2, NULL, 0, NULL, 0, NULL));
    CHECK_OK(opal_am_send(me.worker, 1, 1, NULL, 0, NULL, 0, NULL));
    if (me.id == 0) {
        PUT(at(1, 1), SMALL, 1);
        return;
    }
    GET(at(0, 1), SMALL, 1);
    AT(await_count(&early, 1));
    AT(linger());
    CHECK_OK(opal_am_register(me.worker, 2, count, &late));
    parcel *out = letter_start(OPAL_NULL_PEER, (letter){1, 8, LARGE, 0});
    CHECK(early == 1 && late == 0); /* neither of those calls tests or waits */
    CHECK_STATUS(opal_worker_arm(me.worker), OPAL_AGAIN);
    AT(await_count(&early, 2));
    CHECK_EQUAL(late, 1);
    AT(parcel_end(out, OPAL_OK));
}

static void am_that_is_never_handled_is_logged(void) {
    CHECK_OK(opal_am_send(me.worker, me.next, 41, NULL, 0, NULL, 0, NULL));
    PUT(at(me.next, 1), SMALL, 1);
    GET(at(me.previous, 1), SMALL, 1);
    AT(linger());
    AT(rank_meet());
    CHECK_OK(rank_close());
    CHECK_CONTAINS(test_log(), "no handler with the id 41");
}

static void check_refused(int peer, int id, const void *header, size_t header_length,
                          const void *body, size_t length) {
    opal_request request;
    for (opal_request *each = &request;; each = NULL) {
        opal_last_error_set("%s", "");
        check_status("opal_am_send()",
                     opal_am_send(me.worker, peer, id, header, header_length, body, length, each),
                     OPAL_ERR_ARGUMENT);
        REQUIRE(*opal_last_error(), "a refusal has no sentence");
        if (!each)
            return;
        check_status("its request", opal_request_test(each), OPAL_ERR_ARGUMENT);
    }
}

/* The second round has a link, and so the fast path. */
static void am_bad_arguments_are_errors(void) {
    static const char bytes[OPAL_AM_HEADER_MAX + 1];
    opal_request request;
    letters_expect((letter){0});
    for (int round = 0; round < 2; round++) {
        AT(check_refused(me.next, -1, NULL, 0, NULL, 0));
        AT(check_refused(me.next, OPAL_AM_ID_MAX + 1, NULL, 0, NULL, 0));
        AT(check_refused(me.next, 0, bytes, sizeof bytes, NULL, 0));
        AT(check_refused(me.next, 0, bytes, SIZE_MAX, bytes, 1));
        AT(check_refused(me.next, 0, NULL, 1, NULL, 0));
        AT(check_refused(me.next, 0, NULL, 0, NULL, 1));
        AT(check_refused(OPAL_ANY_PEER, 0, NULL, 0, NULL, 0));
        AT(check_refused(me.count, 0, NULL, 0, NULL, 0));
        CHECK_OK(letter_send(OPAL_NULL_PEER, (letter){0, 8, LARGE, 0}));
        CHECK_OK(letter_send(me.next, (letter){0}));
    }
    CHECK_STATUS(opal_am_register(me.worker, -1, count, NULL), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_am_register(me.worker, OPAL_AM_ID_MAX + 1, count, NULL), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_am_recv(NULL, NULL, 0, NULL), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_am_recv(NULL, NULL, 0, &request), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_request_test(&request), OPAL_ERR_ARGUMENT);
    opal_am_decline(NULL);
    AT(await_count(&letters_taken, 2));
    AT(rank_meet());
    CHECK_EQUAL(letters_taken, 2);
}

#define EAGER_64(transport)                             \
    SCENARIO_WITH("eager_64", am_of_every_length, 2, 0, \
                  {"transport_" transport "_eager_limit", "64"}, .only = (transport))

const scenario am_message_scenarios[] = {
    SCENARIO(am_keeps_each_senders_order, 3, ALONE | DATA_PATH, .long_jobs = 5),
    SCENARIO_WITH("4k", am_keeps_each_senders_order, 3, ALONE | WARNS, {WINDOW("4k")}),
    SCENARIO(am_of_every_length, 2, ALONE | DATA_PATH),
    SCENARIO_WITH("4k", am_of_every_length, 2, ALONE | WARNS, {WINDOW("4k")}),
    EAGER_64("sm"),
    EAGER_64("tcp"),
    EAGER_64("ucx"),
    SCENARIO(am_header_is_copied_at_once, 2, WARNS, {WINDOW("4k")}),
    SCENARIO(am_long_body_meets_every_fate, 2, ALONE | DATA_PATH),
    SCENARIO(am_decline_needs_no_further_call, 2),
    SCENARIO(am_handlers_reply, 2, ALONE),
    SCENARIO(am_handler_makes_any_call, 2, ALONE),
    SCENARIO(am_waits_for_its_handler, 2),
    SCENARIO(am_that_is_never_handled_is_logged, 2, ALONE | LEAVES),
    SCENARIO(am_bad_arguments_are_errors, 2, ALONE),
    {0}};
