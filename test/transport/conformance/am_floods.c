/* Floods of active messages: none deadlocks, and memory stays bounded. */
#include "test/transport/conformance/operations.h"

enum { LIMIT = 64 * 1024, COST = 192 };
enum { REQUEST = 1, REPLY = 2, REPLY_LENGTH = 3000 };

/* The most messages of that length in a sender's shared window and its channel's own, which is
 * never the larger. */
static size_t window_holds(size_t length) {
    return 2 * LIMIT / (COST + length);
}

/* Sends, counting, until a send has stayed pending for a while, and returns that send. */
static parcel *send_until_stalled(int peer, letter *next, size_t most) {
    for (;;) {
        CHECK_THAT(next->key <= most, "%zu messages have left", (size_t)next->key);
        parcel *out = letter_start(peer, *next);
        next->key++;
        if (opal_request_wait(&out->request, 5 * MOMENT) != OPAL_OK)
            return out;
        free(out);
    }
}

static void send_rest(int peer, letter next, size_t count) {
    for (; next.key < count; next.key++)
        CHECK_OK(letter_send(peer, next));
}

static opal_status stay_in_handler(void *arg, const opal_am_message *message) {
    (void)arg;
    rank_hear(message->peer);
    return OPAL_OK;
}

/* The receiver's worker runs all the time. The seed says whether it has no handler, or is still in
 * an earlier one. */
static void am_flood_slows_its_sender(void) {
    letter next = {REQUEST, 8, 500, 0};
    size_t count = 5 * window_holds(508);
    if (me.id == 1) {
        if (me.seed & 1)
            CHECK_OK(opal_am_register(me.worker, 0, stay_in_handler, NULL));
        else
            AT(rank_hear(0));
        letters_expect(next);
        AT(await_count(&letters_taken, count));
        return;
    }
    if (me.seed & 1)
        CHECK_OK(letter_send(1, (letter){0}));
    parcel *last = send_until_stalled(1, &next, window_holds(508));
    rank_tell(1);
    send_rest(1, next, count);
    AT(parcel_end(last, OPAL_OK));
}

/* ---- Handlers that send ---- */

static atomic_size_t relayed;
static size_t most_copies;

/* Notes how many of the messages for that peer have not left. `others` are the host's own. */
static void note_copies(int peer, size_t others) {
    size_t given = ++relayed + others, sent = info_on(peer).messages_sent;
    most_copies = given > sent + most_copies ? given - sent : most_copies;
}

static size_t requests_sent, reply_length = REPLY_LENGTH;

static opal_status reply(void *arg, const opal_am_message *message) {
    (void)arg;
    letter_check(message, (letter){REQUEST, 8, 0, relayed});
    CHECK_OK(letter_send(message->peer, (letter){REPLY, 8, reply_length, relayed}));
    note_copies(message->peer, requests_sent);
    return OPAL_OK;
}

static void request_replies(size_t count) {
    CHECK_OK(opal_am_register(me.worker, REQUEST, reply, NULL));
    letters_expect((letter){REPLY, 8, reply_length, 0});
    for (; requests_sent < count; requests_sent++)
        CHECK_OK(letter_send(me.next, (letter){REQUEST, 8, 0, requests_sent}));
    AT(await_count(&letters_taken, count));
}

/* Replies are larger than requests, so both backlogs grow until each rank has paused the other.
 * Rank 1 soon has no more to ask, and must then bound its replies again. */
static void am_floods_both_ways(void) {
    size_t count = scaled(8000, 80000), few = 1000;
    request_replies(me.id == 1 ? few : count);
    AT(await_count(&relayed, me.previous == 1 ? few : count));
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
    CHECK_THAT(most_copies <= 3 * window_holds(8), "%zu replies were copied at once", most_copies);
}

static void am_floods_both_ways_with_long_replies(void) {
    size_t count = scaled(700, 20000);
    reply_length = 20000;
    request_replies(count);
    AT(await_count(&relayed, count));
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
}

/* The id is the number of hops that are left. A message grows on its way. */
static letter letter_with_hops(int hops, uint64_t key) {
    return (letter){hops, 8, hops == 2 * me.count ? 0 : REPLY_LENGTH, key};
}

static opal_status forward_in_ring(void *keys, const opal_am_message *message) {
    uint64_t key = ((uint64_t *)keys)[message->id]++;
    letter_check(message, letter_with_hops(message->id, key));
    if (message->id > 0)
        CHECK_OK(letter_send(me.next, letter_with_hops(message->id - 1, key)));
    relayed++;
    return OPAL_OK;
}

static void am_floods_a_ring_of_forwarders(void) {
    static uint64_t keys[2 * RANKS_MAX + 1];
    size_t count = scaled(400, 20000);
    for (int hops = 0; hops <= 2 * me.count; hops++)
        CHECK_OK(opal_am_register(me.worker, hops, forward_in_ring, keys));
    send_rest(me.next, letter_with_hops(2 * me.count, 0), count);
    AT(await_count(&relayed, count * (2 * me.count + 1)));
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
}

enum { BOUNCES = 6 };

static opal_status bounce(void *arg, const opal_am_message *message) {
    (void)arg;
    int other = 1 - me.id;
    if (message->id == BOUNCES) {
        letters_taken++;
        return OPAL_OK;
    }
    CHECK_OK(opal_am_send(me.worker, other, message->id + 1, NULL, 0, message->body,
                          message->length, NULL));
    note_copies(other, 0);
    return OPAL_OK;
}

/* Ranks 0 and 1 pass each message to and fro, and often pause each other. Ending such a cycle must
 * not let more in from ranks 2 and 3. */
static void am_flood_from_outside_a_cycle_stays_bounded(void) {
    size_t count = scaled(1500, 15000);
    if (me.id > 1) {
        send_rest(me.id - 2, (letter){0, 0, REPLY_LENGTH, 0}, count);
        return;
    }
    for (int id = 0; id <= BOUNCES; id++)
        CHECK_OK(opal_am_register(me.worker, id, bounce, NULL));
    AT(await_count(&letters_taken, count));
    AT(await_count(&relayed, count * BOUNCES));
    CHECK_THAT(most_copies <= 6 * window_holds(REPLY_LENGTH), "%zu were copied at once",
               most_copies);
}

static opal_status count_call(void *arg, const opal_am_message *message) {
    (void)message;
    ++*(atomic_size_t *)arg;
    return OPAL_OK;
}

/* Rank 0 handles no replies at first. The server still handles rank 2's messages. */
static void am_client_that_reads_no_replies_is_paused(void) {
    static atomic_size_t others;
    size_t count = 3 * window_holds(8);
    size_t handled_most = window_holds(REPLY_LENGTH) + LIMIT / REPLY_LENGTH + 1;
    if (me.id == 0) {
        letter next = {REQUEST, 8, 0, 0};
        parcel *last = send_until_stalled(1, &next, window_holds(8) + handled_most);
        rank_tell(2);
        AT(rank_hear(1));
        letters_expect((letter){REPLY, 8, REPLY_LENGTH, 0});
        send_rest(1, next, count);
        AT(parcel_end(last, OPAL_OK));
        AT(await_count(&letters_taken, count));
    } else if (me.id == 1) {
        CHECK_OK(opal_am_register(me.worker, REQUEST, reply, NULL));
        CHECK_OK(opal_am_register(me.worker, 0, count_call, &others));
        AT(await_count(&others, 1));
        CHECK(relayed <= handled_most);
        rank_tell(0);
        AT(await_count(&relayed, count));
        CHECK(most_copies <= LIMIT / REPLY_LENGTH + 1);
    } else {
        AT(rank_hear(0));
        CHECK_OK(letter_send(1, (letter){0}));
    }
}

static opal_status forward(void *arg, const opal_am_message *message) {
    (void)arg;
    CHECK_OK(opal_am_send(me.worker, me.next, message->id, message->header, message->header_length,
                          message->body, message->length, NULL));
    note_copies(me.next, 0);
    return OPAL_OK;
}

/* The ranks form a line, whose last handles nothing until the first has stalled. */
static void am_slow_last_stage_slows_the_first(void) {
    letter next = {REQUEST, 8, REPLY_LENGTH, 0};
    size_t stage = window_holds(REPLY_LENGTH) + 2 * (LIMIT / REPLY_LENGTH + 1);
    size_t count = (size_t)(me.count + 4) * stage;
    if (me.id == 0) {
        parcel *last = send_until_stalled(1, &next, (me.count - 1) * stage);
        rank_tell(me.previous);
        send_rest(1, next, count);
        AT(parcel_end(last, OPAL_OK));
    } else if (me.next == 0) {
        AT(rank_hear(0));
        letters_expect(next);
        AT(await_count(&letters_taken, count));
    } else {
        CHECK_OK(opal_am_register(me.worker, REQUEST, forward, NULL));
        AT(await_count(&relayed, count));
        CHECK(most_copies <= LIMIT / REPLY_LENGTH + 1);
    }
}

/* ---- Beside the other protocols ---- */

static void exchange_one_sided(void) {
    exposed own;
    uint64_t before = 1;
    opal_remote *remote = ring_open(&own, REGISTERED, LARGE);
    parcel *data = parcel_create(LARGE);
    pattern_fill(data->data, LARGE, 7);
    CHECK_OK(opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 1, 0, &before, 0, NULL));
    CHECK_EQUAL(before, 0);
    for (size_t length = SMALL; length; length = length == SMALL ? LARGE : 0) {
        CHECK_OK(opal_put(remote, 0, data->data, length, 0, NULL));
        memset(data->data, 0, length);
        CHECK_OK(opal_get(remote, 0, data->data, length, 0, NULL));
        AT(pattern_check(data->data, length, 7));
    }
    free(data);
    AT(ring_close(own, remote));
}

enum { FLOOD = 400 };

/* The seed says whether the handler and the first region come before the window is full. */
static void full_window_of_tags_stops_no_other_protocol(void) {
    static parcel *flood[FLOOD];
    letter like = {REQUEST, 8, OPAL_AM_SHORT_MAX, 0};
    if (me.seed & 1) {
        letters_expect(like);
        conceal(expose(REGISTERED, 1));
    }
    for (int i = 0; i < FLOOD; i++)
        flood[i] = parcel_send(STANDARD, at(me.next, 1), 500, i);
    AT(rank_meet());
    AT(linger());
    if (!(me.seed & 1))
        letters_expect(like);
    send_rest(me.next, like, 50);
    AT(await_count(&letters_taken, 50));
    exchange_one_sided();
    CHECK_STATUS(opal_request_test(&flood[FLOOD - 1]->request), OPAL_PENDING);
    AT(rank_meet());
    for (int i = 0; i < FLOOD; i++)
        GET(at(me.previous, 1), 500, i);
    for (int i = 0; i < FLOOD; i++)
        AT(parcel_end(flood[i], OPAL_OK));
}

static void full_window_of_am_stops_no_other_protocol(void) {
    letter next = {REQUEST, 8, 500, 0};
    parcel *last = send_until_stalled(me.next, &next, window_holds(508));
    parcel *out = parcel_send(STANDARD, at(me.next, 1), MEDIUM, 1);
    GET(at(me.previous, 1), MEDIUM, 1);
    AT(parcel_end(out, OPAL_OK));
    exchange_one_sided();
    letters_expect(next);
    AT(parcel_end(last, OPAL_OK));
    send_rest(me.next, next, FLOOD);
    AT(await_count(&letters_taken, FLOOD));
}

#define LIMITED \
    { WINDOW("64k") }

const scenario am_flood_scenarios[] = {
    SCENARIO(am_flood_slows_its_sender, 2, WARNS, LIMITED, .jobs = 2, .long_jobs = 2),
    SCENARIO(am_floods_both_ways, 2, ALONE | WARNS, LIMITED),
    SCENARIO(am_floods_both_ways_with_long_replies, 2, ALONE | WARNS, LIMITED),
    SCENARIO(am_floods_a_ring_of_forwarders, 3, ALONE | WARNS, LIMITED),
    SCENARIO(am_flood_from_outside_a_cycle_stays_bounded, 4, WARNS, LIMITED),
    SCENARIO(am_client_that_reads_no_replies_is_paused, 3, WARNS, LIMITED),
    SCENARIO(am_slow_last_stage_slows_the_first, 4, WARNS, LIMITED),
    SCENARIO(full_window_of_tags_stops_no_other_protocol, 2, ALONE | WARNS, LIMITED, .jobs = 2,
             .long_jobs = 2),
    SCENARIO(full_window_of_am_stops_no_other_protocol, 2, ALONE | WARNS, LIMITED),
    {0}};
