/* Active messages together with sleeps, timeouts, cancels, deaths, threads and forks. */
#include "test/transport/conformance/operations.h"

static atomic_size_t handled;
static opal_am_body *kept;
static opal_request *awaited;

static opal_status keep(void *arg, const opal_am_message *message) {
    (void)arg;
    kept = message->long_body;
    handled++;
    return kept ? OPAL_PENDING : OPAL_OK;
}

/* ---- Waiting ---- */

/* Nothing has a timeout, so one lost wake-up is a hang. */
static void am_loses_no_wake_up(void) {
    uint64_t own_seed = me.seed + me.id + 1;
    letter next = {1, 8, SMALL, 0};
    letters_expect(next);
    for (; next.key < scaled(500, 100000); next.key++) {
        AT(await_count(&letters_taken, next.key + me.id));
        dawdle(&own_seed, 20000);
        CHECK_OK(letter_send(me.next, next));
    }
    AT(await_count(&letters_taken, next.key));
}

static opal_status wait_for_request(int64_t timeout) {
    return opal_request_wait(awaited, timeout);
}

static opal_status flush(int64_t timeout) {
    return opal_worker_flush(me.worker, timeout);
}

enum { JUST_LONG = OPAL_AM_SHORT_MAX + 1 };

static void send_two_long_ones(void *peer) {
    for (uint64_t key = 1; key <= 2; key++)
        CHECK_OK(letter_send(*(int *)peer, (letter){1, 8, JUST_LONG, key}));
}

/* Both ranks also hold messages that have no handler, which must not keep them awake. */
static void am_waits_time_out_asleep(void) {
    letter like = {1, 8, JUST_LONG, 0};
    parcel *out = letter_start(me.next, like);
    awaited = &out->request;
    AT(run_in_callback(send_two_long_ones, &me.next));
    AT(rank_meet());
    AT(check_sleeps(wait_for_request));
    AT(check_sleeps(flush));
    CHECK_CONTAINS(opal_last_error(), "2 active messages");
    AT(rank_meet());
    letters_expect(like);
    AT(parcel_end(out, OPAL_OK));
    CHECK_OK(flush(OPAL_FOREVER));
    AT(await_count(&letters_taken, 3));
}

/* Long and short sends that wait for credit are cancelled from among the others. */
static void am_is_cancelled_until_it_has_left(void) {
    enum { COUNT = 60 };
    parcel *out[COUNT];
    letter like = {1, 8, 500, 0};
    AT(link_with(me.next));
    parcel *offered = letter_start(me.next, (letter){2, 8, LARGE, 0});
    AT(linger());
    opal_request_cancel(&offered->request);
    for (; like.key < COUNT; like.key++) {
        out[like.key] = letter_start(me.next, like);
        if (like.key < COUNT / 2)
            continue;
        parcel *dropped = letter_start(me.next, (letter){1, 16, like.key % 2 * 10000, 0});
        opal_request_cancel(&dropped->request);
        AT(parcel_end(dropped, OPAL_ERR_CANCELLED));
    }
    opal_request_cancel(&out[0]->request);
    AT(rank_meet());
    letters_expect(like);
    CHECK_OK(opal_am_register(me.worker, 2, keep, NULL));
    AT(await_count(&letters_taken, COUNT));
    parcel *in = parcel_create(LARGE);
    CHECK_OK(opal_am_recv(kept, in->data, LARGE, &in->request));
    AT(parcel_expect(in, at(me.previous, 2), LARGE, 1));
    AT(parcel_end(offered, OPAL_OK));
    for (int i = 0; i < COUNT; i++)
        AT(parcel_end(out[i], OPAL_OK));
}

/* ---- Deaths ---- */

enum { LAST_WORDS = 200 };

static void note_gone(void *gone, int peer, const char *reason) {
    (void)peer;
    (void)reason;
    CHECK_EQUAL(letters_taken, LAST_WORDS);
    ++*(atomic_size_t *)gone;
}

static void am_handlers_run_before_the_gone_callback(void) {
    static atomic_size_t gone;
    letter next = {1, 8, SMALL, 0};
    AT(link_with(me.next));
    if (me.id == 1) {
        for (; next.key < LAST_WORDS; next.key++)
            CHECK_OK(letter_send(0, next));
        CHECK_OK(flush(OPAL_FOREVER));
        AT(rank_hear(0));
        rank_die();
    }
    /* They arrive with no handler, and the peer goes, before either callback is set. */
    while (info_on(1).messages_received <= LAST_WORDS)
        opal_worker_progress(me.worker, MOMENT);
    rank_tell(1);
    CHECK_STATUS(opal_recv(me.worker, at(1, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_worker_on_peer_gone(me.worker, note_gone, &gone));
    letters_expect(next);
    AT(await_count(&gone, 1));
}

static void am_death_fails_sends_and_receives(void) {
    CHECK_OK(opal_am_register(me.worker, 2, keep, NULL));
    parcel *first = letter_start(me.next, (letter){2, 8, LARGE, 0});
    AT(await_count(&handled, 1));
    if (me.id == 1) {
        letter_start(0, (letter){2, 8, LARGE, 0});
        AT(rank_hear(0));
        rank_die();
    }
    opal_am_body *other = kept;
    AT(await_count(&handled, 2));
    AT(run_in_callback(send_two_long_ones, &me.next));
    parcel *queued[40];
    for (size_t i = 0; i < OPAL_COUNT(queued); i++)
        queued[i] = letter_start(1, (letter){1, 8, 1000, 0});
    rank_tell(1);
    CHECK_STATUS(letter_send(1, (letter){1, 8, SMALL, 0}), OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "rank 1");
    CHECK_STATUS(opal_request_test(&queued[OPAL_COUNT(queued) - 1]->request), OPAL_ERR_PEER_GONE);
    for (size_t i = 0; i < OPAL_COUNT(queued); i++)
        free(queued[i]);
    AT(parcel_end(first, OPAL_ERR_PEER_GONE));
    AT(parcel_end(letter_start(1, (letter){0}), OPAL_ERR_PEER_GONE));
    CHECK_STATUS(opal_am_recv(kept, &(char){0}, 1, NULL), OPAL_ERR_PEER_GONE);
    opal_am_decline(other);
    CHECK_STATUS(flush(OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "2 active messages that callbacks have sent were lost");
    CHECK_CONTAINS(opal_last_error(), "rank 1");
    CHECK_OK(flush(OPAL_FOREVER));
}

static opal_status forward_to_2(void *arg, const opal_am_message *message) {
    (void)arg;
    letter_check(message, (letter){1, 8, MEDIUM, handled++});
    opal_status status = letter_send(2, (letter){1, 8, MEDIUM, 0});
    CHECK(status == OPAL_OK || status == OPAL_ERR_PEER_GONE);
    return OPAL_OK;
}

static void note_any_gone(void *seen, int peer, const char *reason) {
    (void)peer;
    (void)reason;
    *(atomic_size_t *)seen = handled;
}

/* Rank 1 has paused rank 0 for its backlog to rank 2. The seed says which of those two dies, and
 * either way all of rank 0's messages are handled. */
static void am_death_ends_a_pause(void) {
    enum { COUNT = 55 }; /* more than a window and a backlog, and less than a second window more */
    static atomic_size_t seen_when_gone;
    int victim = me.seed & 1 ? 0 : 2;
    if (me.id == 0)
        for (letter next = {1, 8, MEDIUM, 0}; next.key < COUNT; next.key++)
            CHECK_OK(letter_send(1, next));
    if (me.id != 1) {
        AT(rank_hear(1));
        if (me.id == victim)
            rank_die();
        AT(rank_hear(1));
        CHECK_OK(opal_am_register(me.worker, 1, keep, NULL));
        return;
    }
    CHECK_OK(opal_am_register(me.worker, 1, forward_to_2, NULL));
    CHECK_OK(opal_worker_on_peer_gone(me.worker, note_any_gone, &seen_when_gone));
    while (info_on(0).messages_received < COUNT)
        opal_worker_progress(me.worker, MOMENT);
    AT(linger());
    CHECK(handled < COUNT);
    rank_tell(0);
    rank_tell(2);
    AT(await_count(&seen_when_gone, 1));
    CHECK(victim == 2 || seen_when_gone == COUNT);
    AT(await_count(&handled, COUNT));
    rank_tell(2 - victim);
    CHECK_STATUS(flush(OPAL_FOREVER), victim == 2 ? OPAL_ERR_PEER_GONE : OPAL_OK);
}

/* Leaves a kept body, a pending rendezvous, copies, messages with no handler and a queued send. */
static void start_everything(parcel *out[2]) {
    CHECK_OK(opal_am_register(me.worker, 2, keep, NULL));
    out[0] = letter_start(me.next, (letter){2, 8, LARGE, 0});
    AT(await_count(&handled, 1));
    AT(run_in_callback(send_two_long_ones, &me.next));
    out[1] = letter_start(me.next, (letter){1, 8, JUST_LONG, 3});
    AT(rank_meet());
}

static void am_worker_ends_with_all_pending(void) {
    parcel *out[2], *queued[40];
    start_everything(out);
    for (size_t i = 0; i < OPAL_COUNT(queued); i++)
        queued[i] = letter_start(me.next, (letter){1, 8, 1000, 0});
    if (me.id == 1)
        CHECK_STATUS(opal_recv(me.worker, at(0, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    bool peer_stays = me.id == 0 && me.count > 1;
    CHECK_STATUS(rank_close(), peer_stays ? OPAL_ERR_TIMEOUT : OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "2 active messages");
    CHECK_EQUAL(out[0]->request.status, peer_stays ? OPAL_ERR_CANCELLED : OPAL_ERR_PEER_GONE);
    CHECK_EQUAL(queued[OPAL_COUNT(queued) - 1]->request.status,
                me.id == 0 ? OPAL_ERR_CANCELLED : OPAL_ERR_PEER_GONE);
    for (size_t i = 0; i < OPAL_COUNT(queued); i++)
        free(queued[i]);
    free(out[0]);
    free(out[1]);
}

/* ---- Forks ---- */

static void make_every_call(void) {
    opal_request request;
    CHECK_STATUS(opal_am_register(me.worker, 9, keep, NULL), OPAL_ERR_STATE);
    CHECK_STATUS(letter_send(me.next, (letter){0}), OPAL_ERR_STATE);
    CHECK_STATUS(opal_am_send(me.worker, me.next, 1, NULL, 0, NULL, 0, &request), OPAL_ERR_STATE);
    CHECK_EQUAL(request.status, OPAL_ERR_STATE);
    CHECK_STATUS(opal_am_recv(kept, NULL, 0, NULL), OPAL_ERR_STATE);
    opal_am_decline(kept);
}

static opal_status fork_and_take(void *arg, const opal_am_message *message) {
    (void)arg;
    run_in_child(make_every_call);
    letter_take(message, (letter){1, 8, JUST_LONG, handled++});
    return OPAL_OK;
}

static void am_forked_child_is_refused(void) {
    parcel *out[2];
    start_everything(out);
    run_in_child(make_every_call);
    CHECK_OK(opal_am_register(me.worker, 1, fork_and_take, NULL));
    AT(await_count(&handled, 4));
    parcel *in = parcel_create(LARGE);
    CHECK_OK(opal_am_recv(kept, in->data, LARGE, &in->request));
    AT(parcel_expect(in, at(me.previous, 2), LARGE, 1));
    AT(parcel_end(out[0], OPAL_OK));
    AT(parcel_end(out[1], OPAL_OK));
}

/* ---- Threads ---- */

/* Each thread asks with its own id. Every handler replies, or keeps a long body for the thread of
 * the same number, and the plain variables show under TSan that handlers never overlap. */
static struct {
    size_t asked;
    atomic_size_t answered, kept_count;
    opal_am_body *kept;
} streams[OPS_THREADS];
static size_t handlers_run;

static letter letter_in_stream(int id, size_t number) {
    return (letter){id, 8, number % 8 == 7 ? 50000 : number % 8 * 1000, number + (size_t)id};
}

static opal_status answer(void *arg, const opal_am_message *message) {
    (void)arg;
    int number = message->id % OPS_THREADS;
    handlers_run++;
    if (message->id >= OPS_THREADS) {
        letter_take(message, letter_in_stream(message->id, streams[number].answered));
        streams[number].answered++;
        return OPAL_OK;
    }
    size_t turn = streams[number].asked++;
    letter_check(message, letter_in_stream(number, turn));
    CHECK_OK(letter_send(message->peer, letter_in_stream(number + OPS_THREADS, turn)));
    if (!message->long_body)
        return OPAL_OK;
    streams[number].kept = message->long_body;
    streams[number].kept_count++;
    return OPAL_PENDING;
}

static void ask_in_turn(int number) {
    CHECK_OK(opal_am_register(me.worker, number, answer, NULL));
    CHECK_OK(opal_am_register(me.worker, number + OPS_THREADS, answer, NULL));
    for (size_t turn = 0; turn < scaled(96, 16000); turn++) {
        letter sent = letter_in_stream(number, turn);
        if (sent.length <= OPAL_AM_SHORT_MAX) {
            CHECK_OK(letter_send(me.next, sent));
        } else {
            parcel *out = letter_start(me.next, sent), *in = parcel_create(sent.length);
            AT(await_count(&streams[number].kept_count, turn / 8 + 1));
            CHECK_OK(opal_am_recv(streams[number].kept, in->data, in->size, &in->request));
            AT(parcel_expect(in, at(me.previous, number), sent.length, sent.key + 1));
            AT(parcel_end(out, OPAL_OK));
        }
        if (turn % 2)
            AT(await_count(&streams[number].answered, turn + 1));
    }
}

static void am_from_threads_at_once(void) {
    run_in_threads(ask_in_turn, NULL);
    AT(rank_meet());
    CHECK_EQUAL(handlers_run, scaled(96, 16000) * 2 * OPS_THREADS);
}

const scenario am_ending_scenarios[] = {
    SCENARIO(am_loses_no_wake_up, 2, 0, {NO_SPIN}),
    SCENARIO(am_waits_time_out_asleep, 2, ALONE),
    SCENARIO(am_is_cancelled_until_it_has_left, 2, ALONE | WARNS, {WINDOW("4k")}),
    SCENARIO(am_handlers_run_before_the_gone_callback, 2, KILLS),
    SCENARIO(am_death_fails_sends_and_receives, 2, KILLS, {WINDOW("12k")}),
    SCENARIO(am_death_ends_a_pause, 3, KILLS, {WINDOW("64k")}, .jobs = 2, .long_jobs = 2),
    SCENARIO(am_worker_ends_with_all_pending, 2, ALONE | LEAVES | WARNS,
             {WINDOW("12k"), "transport_base_close_timeout", "20ms"}),
    SCENARIO(am_forked_child_is_refused, 2, ALONE),
    SCENARIO(am_from_threads_at_once, 2, ALONE | THREADS),
    SCENARIO_WITH("4k", am_from_threads_at_once, 2, ALONE | THREADS | WARNS,
                  {WINDOW("4k"), NO_SPIN}),
    {0}};
