/* A sender that has filled its window: other channels go on, and memory stays bounded. */
#include "test/support/ranks/parcel.h"

enum { LIMIT = 64 * 1024, COST = 192 };

static opal_envelope on(int peer, int tag, int channel) {
    return (opal_envelope){peer, tag, channel};
}

enum { FLOOD = 400, FREE_CHANNEL = 1000 };
static parcel *flood[FLOOD];

/* Several times the limit, spread over that many channels. */
static void start_flood(int channels) {
    for (int i = 0; i < FLOOD; i++)
        flood[i] = parcel_send(STANDARD, on(me.next, 1, i % channels), 500, i);
}

static void drain_flood(int channels) {
    for (int i = 0; i < FLOOD; i++)
        GET(on(me.previous, 1, i % channels), 500, i);
    for (int i = 0; i < FLOOD; i++)
        AT(parcel_end(flood[i], OPAL_OK));
}

/* The seed says how the receiver waits, and whether it starts before the window is full. */
static void backlog_stops_no_other_channel(void) {
    bool early = me.seed & 1;
    opal_envelope from = on(me.seed & 2 ? OPAL_ANY_PEER : me.previous, 3, FREE_CHANNEL);
    int channels = me.seed & 4 ? FLOOD : 1;
    parcel *in = early ? parcel_receive(from, SMALL) : NULL;
    AT(rank_meet());
    start_flood(channels);
    parcel *out[] = {parcel_send(STANDARD, on(me.next, 2, FREE_CHANNEL), LARGE, 2),
                     parcel_send(STANDARD, on(me.next, 3, FREE_CHANNEL), SMALL, 3)};
    if (!in) {
        AT(linger());
        if (me.seed & 8)
            CHECK_OK(opal_probe(me.worker, from, OPAL_FOREVER, NULL, NULL));
        in = parcel_receive(from, SMALL);
    }
    AT(parcel_expect(in, on(me.previous, 3, FREE_CHANNEL), SMALL, 3));
    GET(on(me.previous, 2, FREE_CHANNEL), LARGE, 2);
    for (size_t i = 0; i < OPAL_COUNT(out); i++)
        AT(parcel_end(out[i], OPAL_OK));
    drain_flood(channels);
}

/*
 * Spreading messages over many channels gives the sender no more room. A receiver that waits on a
 * channel gives it more room on that channel only.
 */
static void backlog_on_many_channels_stays_bounded(void) {
    enum { CHANNELS = 40, AWAITED = 3 };
    start_flood(CHANNELS);
    for (int channel = 0; channel < AWAITED; channel++)
        AT(check_nothing_comes(on(me.previous, 2, channel)));
    AT(rank_meet());
    AT(linger());
    CHECK(info_on(me.previous).messages_received <=
          LIMIT / (500 + COST) + AWAITED * FLOOD / CHANNELS);
    AT(rank_meet());
    drain_flood(CHANNELS);
}

/* All is sent at once, and some of it cancelled. The receiver takes the channels in any order. */
static void channels_drain_in_any_order(void) {
    enum { COUNT = 600, CHANNELS = 7 };
    static struct {
        parcel *out;
        size_t length;
        int channel;
    } plan[COUNT];
    for (int i = 0; i < COUNT; i++) {
        uint64_t bits = test_random(&me.seed);
        plan[i].channel = (int)(bits % CHANNELS);
        plan[i].length = (bits >> 8) % ((size_t)16 << (bits >> 40) % 13);
        plan[i].out =
            parcel_send((bits >> 48) % 2, on(me.next, i, plan[i].channel), plan[i].length, i);
        if ((bits >> 56) % 16 == 0) {
            parcel *dropped = parcel_send(SYNCHRONOUS, on(me.next, 0, CHANNELS + i), SMALL, 0);
            opal_request_cancel(&dropped->request);
            AT(parcel_end(dropped, OPAL_ERR_CANCELLED));
        }
    }
    int next[CHANNELS] = {0};
    for (int left = COUNT; left;) {
        int channel = (int)(test_random(&me.seed) % CHANNELS);
        for (int *i = &next[channel], run = 60; run && *i < COUNT; ++*i) {
            if (plan[*i].channel != channel)
                continue;
            parcel *in = parcel_receive(on(me.previous, OPAL_ANY_TAG, channel), plan[*i].length);
            AT(parcel_expect(in, on(me.previous, *i, channel), plan[*i].length, *i));
            run--;
            left--;
        }
    }
    for (int i = 0; i < COUNT; i++)
        AT(parcel_end(plan[i].out, OPAL_OK));
}

/* The first message is complete with no receive, as it would be without the backlog. */
static void eager_send_stays_eager_beside_a_backlog(void) {
    parcel *in = parcel_receive(on(me.previous, 2, FREE_CHANNEL), MEDIUM);
    AT(rank_meet());
    start_flood(1);
    for (int tag = 1; tag <= 2; tag++)
        PUT(on(me.next, tag, FREE_CHANNEL), MEDIUM, tag);
    AT(parcel_expect(in, on(me.previous, 2, FREE_CHANNEL), MEDIUM, 2));
    GET(on(me.previous, 1, FREE_CHANNEL), MEDIUM, 1);
    drain_flood(1);
}

static void death_fails_a_backlog(void) {
    AT(link_with(me.next));
    if (me.id == 1) {
        AT(rank_hear(0));
        rank_die();
    }
    start_flood(5);
    AT(linger());
    rank_tell(1);
    for (int i = 0; i < FLOOD; i++) {
        opal_status status = opal_request_wait(&flood[i]->request, OPAL_FOREVER);
        CHECK(status == OPAL_ERR_PEER_GONE || (status == OPAL_OK && i <= LIMIT / 500));
        free(flood[i]);
    }
}

#define LIMITED \
    { "transport_base_unexpected_limit", "64k" }

const scenario backlog_scenarios[] = {
    SCENARIO(backlog_stops_no_other_channel, 2, ALONE | WARNS, LIMITED, .jobs = 10,
             .long_jobs = 48),
    SCENARIO(backlog_on_many_channels_stays_bounded, 2, ALONE | WARNS, LIMITED),
    SCENARIO(channels_drain_in_any_order, 2, ALONE | WARNS, LIMITED, .jobs = 3, .long_jobs = 200),
    SCENARIO(eager_send_stays_eager_beside_a_backlog, 2, ALONE | WARNS, LIMITED),
    SCENARIO(death_fails_a_backlog, 2, KILLS | WARNS, LIMITED),
    {0}};
