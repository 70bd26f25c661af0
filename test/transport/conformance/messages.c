/* Envelopes, lengths, order, send modes, truncation and probes. */
#include "test/support/ranks/parcel.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static const size_t kinds_of_length[] = {0, SMALL, MEDIUM, LARGE};

/* Passes one message round the ring, with the receive posted before or after it arrives. */
static void pass_on(send_mode mode, size_t length, size_t capacity, bool expected) {
    static int serial;
    int tag = serial++;
    parcel *in = expected ? parcel_receive(at(me.previous, tag), capacity) : NULL;
    if (expected) {
        rank_tell(me.previous);
        rank_hear(me.next);
    }
    parcel *out = parcel_send(mode, at(me.next, tag), length, tag + me.id);
    if (!expected) {
        opal_received found;
        CHECK_OK(opal_probe(me.worker, at(me.previous, tag), OPAL_FOREVER, &found, NULL));
        AT(check_received(&found, at(me.previous, tag), length));
        in = parcel_receive(at(me.previous, tag), capacity);
    }
    AT(parcel_expect(in, at(me.previous, tag), length, tag + me.previous));
    AT(parcel_end(out, OPAL_OK));
}

static void every_short_length(void) {
    for (size_t length = 0; length <= 300; length++)
        for (send_mode mode = 0; mode < MODE_COUNT; mode++)
            pass_on(mode, length, length + length % 3, length % 2);
}

/* Limits are at powers of two, give or take a header. */
static void lengths_around_powers_of_two(void) {
    static const int offsets[] = {-64, -32, -24, -16, -9, -8, -7, -1, 0, 1, 8};
    int turn = 0;
    for (size_t power = 512; power <= scaled(1 << 20, 1 << 25); power *= 2)
        for (size_t i = 0; i < OPAL_COUNT(offsets); i++, turn++)
            pass_on(turn % MODE_COUNT, power + offsets[i], power + offsets[i], turn % 2);
    pass_on(STANDARD, (9 << 20) + 5, 10 << 20, true);
}

static const char *need_memory_for_huge(void) {
    bool enough = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >= 12ULL << 30;
    return enough && sizeof(size_t) >= 8 ? NULL : "it needs 64 bits and 12 GiB of memory";
}

static void past_4_gib(void) {
    const size_t length = (size_t)((4ULL << 30) + 4099);
    parcel *out = me.id == 0 ? parcel_send(STANDARD, at(me.next, 1), length, 1) : NULL;
    if (me.previous == 0)
        GET(at(0, 1), length, 1);
    if (out) {
        AT(parcel_end(out, OPAL_OK));
        CHECK_EQUAL(info_on(me.next).bytes_sent, length);
    }
}

static void blocking_calls(void) {
    opal_status (*const sends[])(opal_worker *, opal_envelope, const void *,
                                 size_t) = {opal_send, opal_ssend, opal_bsend};
    char *buffer = malloc(LARGE);
    for (int turn = 0; turn < 24; turn++) {
        size_t length = kinds_of_length[turn / 2 % 4];
        if (turn % 2 == me.id) {
            pattern_fill(buffer, length, turn);
            CHECK_OK(sends[turn / 8](me.worker, at(me.next, turn), length ? buffer : NULL, length));
            memset(buffer, 0, length);
        } else {
            opal_received found;
            CHECK_OK(opal_recv(me.worker, ANYTHING, length ? buffer : NULL, length, &found));
            AT(check_received(&found, at(me.previous, turn), length));
            AT(pattern_check(buffer, length, turn));
        }
    }
    free(buffer);
}

static void no_message_overtakes(void) {
    enum { COUNT = 120 };
    static const size_t lengths[] = {300000, 0, SMALL, 70000, 1, MEDIUM, 9000};
    parcel *out[COUNT], *in[COUNT];
    /* The first half is expected, the second is not, and all start before the link is up. */
    for (int i = 0; i < COUNT / 2; i++)
        in[i] = parcel_receive(at(OPAL_ANY_PEER, 5), lengths[i % 7]);
    for (int i = 0; i < COUNT; i++)
        out[i] = parcel_send(i % MODE_COUNT, at(me.next, 5), lengths[i % 7], i);
    AT(linger());
    for (int i = COUNT / 2; i < COUNT; i++)
        in[i] = parcel_receive(at(me.previous, OPAL_ANY_TAG), lengths[i % 7]);
    for (int i = 0; i < COUNT; i++)
        AT(parcel_expect(in[i], at(me.previous, 5), lengths[i % 7], i));
    for (int i = 0; i < COUNT; i++)
        AT(parcel_end(out[i], OPAL_OK));
}

static void tags_and_channels_select(void) {
    static const int tags[] = {0, 1, 1 << 16, 1 << 30, INT_MAX};
    static const int channels[] = {0, 1, 1 << 16, OPAL_CHANNEL_MAX};
    enum { COUNT = OPAL_COUNT(tags) * OPAL_COUNT(channels) };
    parcel *out[COUNT];
    for (int i = 0; i < COUNT; i++)
        out[i] = parcel_send(i % MODE_COUNT, (opal_envelope){me.next, tags[i % 5], channels[i / 5]},
                             i % 2 ? SMALL : 100000, i);
    for (int i = COUNT - 1; i >= 0; i--) {
        opal_envelope from = {me.previous, tags[i % 5], channels[i / 5]};
        GET(from, i % 2 ? SMALL : 100000, i);
    }
    for (int i = 0; i < COUNT; i++)
        AT(parcel_end(out[i], OPAL_OK));
}

static void no_wildcard_crosses_channels(void) {
    parcel *other = parcel_receive((opal_envelope){OPAL_ANY_PEER, OPAL_ANY_TAG, 8}, SMALL);
    opal_envelope from = {me.previous, 3, 7};
    PUT(((opal_envelope){me.next, 3, 7}), SMALL, 1);
    CHECK_OK(opal_probe(me.worker, from, OPAL_FOREVER, NULL, NULL));
    CHECK_OK(opal_barrier(me.worker)); /* whose messages no wildcard may see either */
    AT(check_nothing_comes(ANYTHING));
    AT(check_nothing_comes((opal_envelope){OPAL_ANY_PEER, OPAL_ANY_TAG, OPAL_CHANNEL_MAX}));
    GET(from, SMALL, 1);
    opal_request_cancel(&other->request);
    AT(parcel_end(other, OPAL_ERR_CANCELLED));
}

/* Each rank passes on the very bytes that it got, and waits for them while the others sleep. */
static void message_goes_round_a_ring(void) {
    static const size_t lengths[] = {SMALL, MEDIUM, LARGE};
    for (size_t lap = 0; lap < OPAL_COUNT(lengths); lap++) {
        size_t length = lengths[lap];
        if (me.id == 0)
            PUT(at(me.next, 1), length, lap);
        parcel *in = parcel_receive(at(me.previous, 1), length);
        CHECK_OK(opal_request_wait(&in->request, OPAL_FOREVER));
        if (me.id != 0)
            CHECK_OK(opal_send(me.worker, at(me.next, 1), in->data, length));
        AT(parcel_expect(in, at(me.previous, 1), length, lap));
    }
}

static void wildcard_peer_hears_everyone(void) {
    enum { EACH = 50 };
    for (int i = 0; i < EACH; i++)
        PUT(at(0, i), SMALL, me.id * EACH + i);
    int seen[RANKS_MAX] = {0};
    for (int i = 0; me.id == 0 && i < EACH * me.count; i++) {
        parcel *in = parcel_receive(ANYTHING, SMALL);
        CHECK_OK(opal_request_wait(&in->request, OPAL_FOREVER));
        int peer = in->request.received.envelope.peer;
        CHECK(peer >= 0 && peer < me.count);
        AT(parcel_expect(in, at(peer, seen[peer]), SMALL, peer * EACH + seen[peer]));
        seen[peer]++;
    }
}

static void oldest_receive_wins(void) {
    const opal_envelope kinds[] = {at(me.previous, 4), at(OPAL_ANY_PEER, 4),
                                   at(me.previous, OPAL_ANY_TAG), ANYTHING};
    parcel *in[64];
    for (size_t i = 0; i < OPAL_COUNT(in); i++)
        in[i] = parcel_receive(kinds[test_random(&me.seed) % 4], SMALL);
    AT(rank_meet());
    for (size_t i = 0; i < OPAL_COUNT(in); i++)
        PUT(at(me.next, 4), SMALL, i);
    for (size_t i = 0; i < OPAL_COUNT(in); i++)
        AT(parcel_expect(in[i], at(me.previous, 4), SMALL, i));
}

static void truncation_harms_no_later_message(void) {
    int turn = 0;
    for (size_t kind = 1; kind < OPAL_COUNT(kinds_of_length); kind++) {
        size_t length = kinds_of_length[kind];
        const size_t capacities[] = {0, 1, length / 2, length - 1};
        for (size_t i = 0; i < OPAL_COUNT(capacities) * MODE_COUNT; i++, turn++) {
            pass_on(i % MODE_COUNT, length, capacities[i / MODE_COUNT], turn % 2);
            pass_on(STANDARD, length, length, turn % 2);
        }
    }
}

static void truncation_tells_the_length(void) {
    char few[4];
    opal_received found;
    PUT(at(me.next, 1), 53, 1);
    CHECK_STATUS(opal_recv(me.worker, ANYTHING, few, sizeof few, &found), OPAL_ERR_TRUNCATED);
    CHECK_CONTAINS(opal_last_error(), "53");
    AT(check_received(&found, at(me.previous, 1), 53));
}

static void null_peer_completes_at_once(void) {
    const opal_envelope nobody = at(OPAL_NULL_PEER, 9);
    char text[8] = "kept";
    opal_received found = {.length = 1};
    opal_request request;
    CHECK_OK(opal_send(me.worker, nobody, text, sizeof text));
    CHECK_OK(opal_ssend(me.worker, nobody, text, sizeof text));
    CHECK_OK(opal_bsend(me.worker, nobody, text, sizeof text));
    CHECK_OK(opal_issend(me.worker, nobody, text, sizeof text, &request));
    CHECK_OK(opal_request_test(&request));
    CHECK_OK(opal_recv(me.worker, nobody, text, sizeof text, &found));
    CHECK(found.envelope.peer == OPAL_NULL_PEER && found.length == 0);

    opal_message *claimed;
    found.length = 1;
    CHECK_OK(opal_probe(me.worker, nobody, 0, &found, &claimed));
    CHECK(found.envelope.peer == OPAL_NULL_PEER && found.length == 0);
    CHECK_OK(opal_irecv_claimed(me.worker, claimed, text, sizeof text, &request));
    CHECK_OK(opal_request_test(&request));
    CHECK(request.received.length == 0 && strcmp(text, "kept") == 0);
    CHECK_OK(opal_worker_flush(me.worker, 0));
}

static void check_refused(opal_status status) {
    REQUIRE(status == OPAL_ERR_ARGUMENT, "the status is \"%s\"", opal_status_text(status));
    REQUIRE(*opal_last_error(), "the refusal has no sentence");
    opal_last_error_set("%s", "");
}

static void check_sends_refused(opal_envelope to, const void *data) {
    opal_request request;
    check_refused(opal_send(me.worker, to, data, 1));
    check_refused(opal_ssend(me.worker, to, data, 1));
    check_refused(opal_bsend(me.worker, to, data, 1));
    check_refused(opal_isend(me.worker, to, data, 1, &request));
    check_status("its request", opal_request_test(&request), OPAL_ERR_ARGUMENT);
    check_refused(opal_issend(me.worker, to, data, 1, &request));
    check_status("its request", opal_request_wait(&request, OPAL_FOREVER), OPAL_ERR_ARGUMENT);
}

static void bad_arguments_are_errors(void) {
    const opal_envelope bad[] = {{me.count, 0, 0}, {-3, 0, 0},
                                 {INT_MAX, 0, 0},  {INT_MIN, 0, 0},
                                 {me.next, -2, 0}, {me.next, INT_MIN, 0},
                                 {me.next, 0, -1}, {me.next, 0, OPAL_CHANNEL_MAX + 1}};
    char byte = 0;
    opal_request request;
    for (size_t i = 0; i < OPAL_COUNT(bad); i++) {
        AT(check_sends_refused(bad[i], &byte));
        AT(check_refused(opal_recv(me.worker, bad[i], &byte, 1, NULL)));
        AT(check_refused(opal_irecv(me.worker, bad[i], &byte, 1, &request)));
        CHECK_STATUS(request.status, OPAL_ERR_ARGUMENT);
        AT(check_refused(opal_probe(me.worker, bad[i], OPAL_FOREVER, NULL, NULL)));
    }
    AT(check_sends_refused(at(OPAL_ANY_PEER, 0), &byte));
    AT(check_sends_refused(at(me.next, OPAL_ANY_TAG), &byte));
    AT(check_sends_refused(at(me.next, 0), NULL));
    AT(check_refused(opal_recv(me.worker, ANYTHING, NULL, 1, NULL)));
    AT(check_refused(opal_isend(me.worker, at(me.next, 0), &byte, 1, NULL)));
    AT(check_refused(opal_irecv(me.worker, ANYTHING, &byte, 1, NULL)));
    AT(check_nothing_comes(ANYTHING));
    AT(rank_meet());
    pass_on(STANDARD, SMALL, SMALL, false);
}

static void check_send_awaits_receive(send_mode mode, size_t length) {
    parcel *out = parcel_send(mode, at(me.next, 1), length, length);
    opal_message *claimed;
    CHECK_OK(opal_probe(me.worker, at(me.previous, 1), OPAL_FOREVER, NULL, NULL));
    AT(rank_meet());
    CHECK_STATUS(opal_request_wait(&out->request, MOMENT), OPAL_ERR_TIMEOUT);
    AT(rank_meet());
    parcel *in = parcel_create(length);
    CHECK_OK(opal_probe(me.worker, at(me.previous, 1), 0, NULL, &claimed));
    CHECK_OK(opal_irecv_claimed(me.worker, claimed, in->data, length, &in->request));
    AT(parcel_expect(in, at(me.previous, 1), length, length));
    CHECK_OK(opal_request_wait(&out->request, OPAL_FOREVER));
    AT(check_received(&out->request.received, at(me.next, 1), length));
    free(out);
}

static void synchronous_and_large_sends_await_their_receive(void) {
    for (size_t kind = 0; kind < OPAL_COUNT(kinds_of_length); kind++)
        check_send_awaits_receive(SYNCHRONOUS, kinds_of_length[kind]);
    check_send_awaits_receive(STANDARD, LARGE);
}

/* A program may send, and then compute or block elsewhere. */
static void finished_send_needs_no_further_call(void) {
    for (int burst = 1; burst <= 4096; burst *= 8) {
        for (int i = 0; i < burst; i++) {
            if (me.id == 0)
                PUT(at(1, i), SMALL, i);
            else
                GET(at(0, i), SMALL, i);
        }
        if (me.id == 0)
            AT(rank_hear_idle(1));
        else
            rank_tell(0);
    }
}

/*
 * A program may also block elsewhere after a receive, so the sender must not be left waiting for
 * the acknowledgement.
 */
static void finished_receive_needs_no_further_call(void) {
    for (size_t kind = 0; kind < OPAL_COUNT(kinds_of_length); kind++) {
        if (me.id == 0) {
            AT(parcel_end(parcel_send(SYNCHRONOUS, at(1, 1), kinds_of_length[kind], 1), OPAL_OK));
            rank_tell(1);
        } else {
            GET(at(0, 1), kinds_of_length[kind], 1);
            AT(rank_hear_idle(0));
        }
    }
}

static void probe_leaves_the_message(void) {
    opal_received found;
    CHECK_STATUS(opal_probe(me.worker, ANYTHING, 0, &found, NULL), OPAL_ERR_TIMEOUT);
    int64_t start = opal__now();
    CHECK_STATUS(opal_probe(me.worker, at(me.previous, 1), MOMENT, &found, NULL), OPAL_ERR_TIMEOUT);
    CHECK(opal__now() - start >= MOMENT);
    AT(rank_meet());

    parcel *first = parcel_send(STANDARD, at(me.next, 1), LARGE, 1);
    PUT(at(me.next, 2), SMALL, 2);
    CHECK_OK(opal_probe(me.worker, at(OPAL_ANY_PEER, 2), OPAL_FOREVER, &found, NULL));
    AT(check_received(&found, at(me.previous, 2), SMALL));
    for (int again = 0; again < 2; again++) {
        CHECK_OK(opal_probe(me.worker, ANYTHING, 0, &found, NULL));
        AT(check_received(&found, at(me.previous, 1), LARGE));
    }
    GET(at(me.previous, 1), LARGE, 1);
    GET(at(me.previous, 2), SMALL, 2);
    AT(parcel_end(first, OPAL_OK));
}

static void probe_claims_the_message(void) {
    enum { COUNT = OPAL_COUNT(kinds_of_length) * MODE_COUNT };
    parcel *out[COUNT];
    opal_message *claimed[COUNT];
    for (int i = 0; i < COUNT; i++)
        out[i] = parcel_send(i % MODE_COUNT, at(me.next, 1), kinds_of_length[i % 4], i);
    for (int i = 0; i < COUNT; i++) {
        opal_received found;
        CHECK_OK(opal_probe(me.worker, ANYTHING, OPAL_FOREVER, &found, &claimed[i]));
        AT(check_received(&found, at(me.previous, 1), kinds_of_length[i % 4]));
    }
    AT(check_nothing_comes(ANYTHING));
    for (int i = COUNT - 1; i >= 0; i--) {
        size_t length = kinds_of_length[i % 4];
        parcel *in = parcel_create(i < 4 ? length / 2 : length);
        AT(check_refused(opal_irecv_claimed(me.worker, claimed[i], NULL, 1, &in->request)));
        opal_irecv_claimed(me.worker, claimed[i], in->data, in->size, &in->request);
        AT(parcel_expect(in, at(me.previous, 1), length, i));
    }
    for (int i = 0; i < COUNT; i++)
        AT(parcel_end(out[i], OPAL_OK));
}

static void sending_to_oneself_beside_a_peer(void) {
    for (int i = 0; i < 12; i++) {
        size_t length = kinds_of_length[i % 4];
        parcel *own = parcel_send(i % MODE_COUNT, at(me.id, 1), length, 100 + i);
        parcel *out = parcel_send(i % MODE_COUNT, at(me.next, 1), length, i);
        GET(at(me.previous, 1), length, i);
        GET(at(me.id, 1), length, 100 + i);
        AT(parcel_end(own, OPAL_OK));
        AT(parcel_end(out, OPAL_OK));
    }
}

/* One sender's bulk buffers, if it has any, serve many links; one idle receiver must not hold them
 * all. */
static void idle_receiver_delays_no_other(void) {
    if (me.id == 0) {
        parcel *stuck = parcel_send(STANDARD, at(1, 1), 16 * LARGE, 1);
        AT(rank_hear(1));
        AT(linger());
        PUT(at(2, 1), 4 * LARGE, 2);
        rank_tell(1);
        AT(parcel_end(stuck, OPAL_OK));
    } else if (me.id == 1) {
        CHECK_OK(opal_probe(me.worker, at(0, 1), OPAL_FOREVER, NULL, NULL));
        parcel *in = parcel_receive(at(0, 1), 16 * LARGE);
        opal_request_test(&in->request);
        rank_tell(0);
        AT(rank_hear_idle(0));
        AT(parcel_expect(in, at(0, 1), 16 * LARGE, 1));
    } else {
        GET(at(0, 1), 4 * LARGE, 2);
    }
}

#define ROOMY "transport_base_bsend_buffer", "80m"

const scenario message_scenarios[] = {
    SCENARIO(blocking_calls, 2, DATA_PATH, {ROOMY}),
    SCENARIO(every_short_length, 2, ALONE),
    SCENARIO(lengths_around_powers_of_two, 2, ALONE | DATA_PATH, {ROOMY}),
    SCENARIO(past_4_gib, 2, ALONE | DATA_PATH | LONG_ONLY, .prepare = need_memory_for_huge),
    SCENARIO(no_message_overtakes, 3, ALONE | DATA_PATH, {ROOMY}),
    SCENARIO(message_goes_round_a_ring, 3),
    CROWD(message_goes_round_a_ring, 0),
    SCENARIO(tags_and_channels_select, 2, ALONE, {ROOMY}),
    SCENARIO(no_wildcard_crosses_channels, 2, ALONE),
    SCENARIO(wildcard_peer_hears_everyone, 4, ALONE),
    CROWD(wildcard_peer_hears_everyone, 0),
    SCENARIO(oldest_receive_wins, 2, ALONE),
    SCENARIO(truncation_harms_no_later_message, 2, ALONE | DATA_PATH, {ROOMY, LARGE_WAITS}),
    SCENARIO(truncation_tells_the_length, 2, ALONE),
    SCENARIO(null_peer_completes_at_once, 1, ALONE),
    SCENARIO(bad_arguments_are_errors, 2, ALONE),
    SCENARIO(synchronous_and_large_sends_await_their_receive, 2, ALONE, {LARGE_WAITS}),
    SCENARIO(finished_send_needs_no_further_call, 2),
    SCENARIO(finished_receive_needs_no_further_call, 2, DATA_PATH),
    SCENARIO(probe_leaves_the_message, 2, ALONE),
    SCENARIO(probe_claims_the_message, 2, ALONE, {ROOMY, LARGE_WAITS}),
    SCENARIO(sending_to_oneself_beside_a_peer, 2, 0, {ROOMY}),
    SCENARIO(idle_receiver_delays_no_other, 3, DATA_PATH),
    {0}};
