/* Deep queues, and the bound on unexpected data. */
#include "test/support/ranks/parcel.h"

enum { DEEP = 100000, LIMIT = 256 << 10 };
#define LIMIT_NAME "transport_base_unexpected_limit"

static void send_number(opal_envelope to, int number) {
    REQUIRE_OK(opal_send(me.worker, to, &number, sizeof number));
}

static int receive_number(opal_envelope from) {
    int number;
    REQUIRE_OK(opal_recv(me.worker, from, &number, sizeof number, NULL));
    return number;
}

/* A third of the tags are asked for from any peer. */
static opal_envelope mixed(int tag) {
    return at(tag % 3 ? me.previous : OPAL_ANY_PEER, tag);
}

/* The sender finishes before any receive is posted, and the log stays empty. */
static void default_bound_holds_100000_messages(void) {
    for (int tag = 0; me.id == 0 && tag < DEEP; tag++)
        PUT(at(me.next, tag), SMALL, tag);
    AT(rank_meet());
    for (int tag = DEEP - 1; me.previous == 0 && tag >= 0; tag--)
        AT(parcel_expect(parcel_receive(mixed(tag), SMALL), at(0, tag), SMALL, tag));
}

static void many_posted_receives(void) {
    opal_request *requests = calloc(DEEP, sizeof *requests);
    int *numbers = calloc(DEEP, sizeof *numbers);
    for (int tag = 0; me.previous == 0 && tag < DEEP; tag++)
        CHECK_OK(opal_irecv(me.worker, mixed(tag), &numbers[tag], sizeof(int), &requests[tag]));
    AT(rank_meet());
    for (int tag = DEEP - 1; me.id == 0 && tag >= 0; tag--)
        AT(send_number(at(me.next, tag), tag));
    if (me.previous == 0) {
        CHECK_OK(opal_request_wait_all(requests, DEEP, OPAL_FOREVER));
        for (int tag = 0; tag < DEEP; tag++)
            CHECK_EQUAL(numbers[tag], tag);
    }
    free(requests);
    free(numbers);
}

/* The best time of several for messages to oneself that match behind everything queued, by each
 * kind of receive, expected and not. */
static int64_t time_matching(void) {
    const opal_envelope to = {0, 1, 1};
    const opal_envelope kinds[] = {
        to, {OPAL_ANY_PEER, 1, 1}, {0, OPAL_ANY_TAG, 1}, {OPAL_ANY_PEER, OPAL_ANY_TAG, 1}};
    int64_t best = INT64_MAX;
    for (int trial = 0; trial < 20; trial++) {
        int64_t start = opal__now();
        for (int i = 0; i < 2000; i++) {
            opal_request request;
            int number;
            REQUIRE_OK(opal_irecv(me.worker, kinds[i % 4], &number, sizeof number, &request));
            send_number(to, i);
            REQUIRE_OK(opal_request_wait(&request, OPAL_FOREVER));
            send_number(to, i);
            receive_number(kinds[i % 4]);
            send_number(at(0, 3 * DEEP + i), i);
            receive_number(mixed(3 * DEEP + i));
        }
        int64_t taken = opal__now() - start;
        best = taken < best ? taken : best;
    }
    return best;
}

static void queue_up(opal_request *requests, int first, int end) {
    for (int i = first; i < end; i++) {
        opal_envelope wild = {i % 8 ? 0 : OPAL_ANY_PEER, OPAL_ANY_TAG, 2 + i};
        REQUIRE_OK(opal_irecv(me.worker, i % 4 ? mixed(DEEP + i) : wild, NULL, 0, &requests[i]));
        send_number(at(0, i), i);
    }
    linger();
}

static void matching_costs_the_same_at_any_depth(void) {
    opal_request *requests = calloc(DEEP, sizeof *requests);
    AT(queue_up(requests, 0, 10));
    int64_t shallow = time_matching();
    AT(queue_up(requests, 10, DEEP));
    int64_t deep = time_matching();
    CHECK_THAT(deep <= 2 * shallow, "matching took %lld ns among 10, and %lld ns among %d",
               (long long)shallow, (long long)deep, DEEP);
    CHECK_OK(rank_close());
    free(requests);
}

/* ---- The bound ---- */

enum { FLOOD_TAG = 1, MATCHED_TAG, ANSWER_TAG, CANCELLED_TAG, OTHER_TAG };

/* Starts far more sends than the bound has room for; even an empty message costs its receiver. */
static parcel **start_flood(int peer, int count, size_t length) {
    parcel **flood = calloc(count, sizeof(parcel *));
    for (int i = 0; i < count; i++)
        flood[i] = parcel_send(STANDARD, at(peer, FLOOD_TAG), length, i);
    return flood;
}

static int finished_in(parcel **flood, int count) {
    int finished = 0;
    for (int i = 0; i < count; i++)
        finished += flood[i]->request.status != OPAL_PENDING;
    return finished;
}

static void end_flood(parcel **flood, int count) {
    for (int i = 0; i < count; i++)
        parcel_end(flood[i], OPAL_OK);
    free(flood);
}

static void check_one_warning_in_the_job(void) {
    int own = 0, total = 0;
    for (const char *log = test_log(); (log = strstr(log, LIMIT_NAME)); log += strcspn(log, "\n"))
        own++;
    rank_write(0, &own, sizeof own);
    for (int other = 0; me.id == 0 && other < me.count; other++) {
        CHECK(rank_read(other, &own, sizeof own));
        total += own;
    }
    CHECK_EQUAL(total, me.id == 0);
}

static void bound_slows_the_sender(void) {
    static const size_t lengths[] = {60, 0, 1000};
    enum { COUNT = 20000 };
    for (size_t kind = 0; kind < OPAL_COUNT(lengths); kind++) {
        parcel **flood = me.id == 0 ? start_flood(me.next, COUNT, lengths[kind]) : NULL;
        if (flood) {
            for (int before = -1, now; (now = finished_in(flood, COUNT)) > before; before = now)
                AT(linger());
            size_t finished = finished_in(flood, COUNT);
            CHECK_THAT(finished * (lengths[kind] + 16) <= LIMIT,
                       "%zu messages of %zu bytes passed a bound of %d", finished, lengths[kind],
                       LIMIT);
        }
        AT(rank_meet());
        for (int i = 0; me.previous == 0 && i < COUNT; i++)
            GET(at(0, FLOOD_TAG), lengths[kind], i);
        if (flood)
            AT(end_flood(flood, COUNT));
        AT(rank_meet());
    }
    check_one_warning_in_the_job();
}

enum { FLOOD_COUNT = 10000, FLOOD_LENGTH = 60 };

static void stand_at_the_bound(void) {
    parcel *matched = parcel_send(STANDARD, at(1, MATCHED_TAG), LARGE, 1);
    parcel *cancelled = parcel_send(SYNCHRONOUS, at(1, CANCELLED_TAG), SMALL, 2);
    parcel **flood = start_flood(1, FLOOD_COUNT, FLOOD_LENGTH);
    parcel *queued = parcel_send(STANDARD, at(1, CANCELLED_TAG), SMALL, 3);
    AT(rank_hear(1));
    AT(linger());
    AT(rank_meet());

    AT(parcel_end(matched, OPAL_OK));
    GET(at(1, ANSWER_TAG), LARGE, 4);
    opal_request_cancel(&cancelled->request);
    opal_request_cancel(&queued->request);
    AT(parcel_end(cancelled, OPAL_ERR_CANCELLED));
    AT(parcel_end(queued, OPAL_ERR_CANCELLED));
    PUT(at(2, OTHER_TAG), LARGE, 5);
    CHECK_OK(opal_barrier(me.worker));
    CHECK(finished_in(flood, FLOOD_COUNT) < FLOOD_COUNT);
    AT(rank_meet());
    AT(end_flood(flood, FLOOD_COUNT));
}

static void bound_stops_nothing_else(void) {
    if (me.id == 0) {
        stand_at_the_bound();
        return;
    }
    if (me.id == 1) {
        CHECK_OK(opal_probe(me.worker, at(0, FLOOD_TAG), OPAL_FOREVER, NULL, NULL));
        rank_tell(0);
        AT(rank_meet());
        GET(at(0, MATCHED_TAG), LARGE, 1);
        AT(parcel_end(parcel_send(SYNCHRONOUS, at(0, ANSWER_TAG), LARGE, 4), OPAL_OK));
        GET(at(2, OTHER_TAG), MEDIUM, 6);
    } else {
        AT(rank_meet());
        GET(at(0, OTHER_TAG), LARGE, 5);
        PUT(at(1, OTHER_TAG), MEDIUM, 6);
    }
    CHECK_OK(opal_barrier(me.worker));
    AT(rank_meet());
    for (int i = 0; me.id == 1 && i < FLOOD_COUNT; i++)
        GET(at(0, FLOOD_TAG), FLOOD_LENGTH, i);
}

/* A rendezvous request takes memory too, though its data stays with the sender. */
static void bound_covers_announcements(void) {
    enum { COUNT = 30000 };
    if (me.id == 1) {
        AT(rank_hear(0));
        AT(check_nothing_comes(at(0, COUNT - 1)));
        for (int i = 0; i < COUNT; i++)
            CHECK_STATUS(opal_recv(me.worker, at(0, i), NULL, 0, NULL), OPAL_ERR_TRUNCATED);
        return;
    }
    opal_request *requests = calloc(COUNT, sizeof *requests);
    char *data = calloc(1, LARGE);
    for (int i = 0; i < COUNT; i++)
        CHECK_OK(opal_isend(me.worker, at(1, i), data, LARGE, &requests[i]));
    for (int i = 0; i < 5; i++)
        AT(linger());
    rank_tell(1);
    CHECK_OK(opal_request_wait_all(requests, COUNT, OPAL_FOREVER));
    free(requests);
    free(data);
}

/* Rank 1 streams for as long as rank 2 needs for its round trips with rank 0. */
static void busy_link_starves_no_other(void) {
    if (me.id == 1) {
        while (opal_probe(me.worker, at(0, OTHER_TAG), 0, NULL, NULL) != OPAL_OK)
            for (int i = 0; i < 100; i++)
                AT(send_number(at(0, FLOOD_TAG), 0));
        AT(send_number(at(0, FLOOD_TAG), 1));
        return;
    }
    for (int trip = 0; me.id == 2 && trip < 20; trip++)
        AT(parcel_end(parcel_send(SYNCHRONOUS, at(0, OTHER_TAG), 100000, trip), OPAL_OK));
    if (me.id == 2)
        return;
    for (int trip = 0; trip < 20; trip++) {
        parcel *in = parcel_receive(at(2, OTHER_TAG), 100000);
        while (opal_request_test(&in->request) == OPAL_PENDING)
            AT(receive_number(at(1, FLOOD_TAG)));
        AT(parcel_expect(in, at(2, OTHER_TAG), 100000, trip));
    }
    AT(send_number(at(1, OTHER_TAG), 0));
    while (AT(receive_number(at(1, FLOOD_TAG))) == 0)
        continue;
}

#define BOUNDED .settings = {LIMIT_NAME, "256k"}

const scenario matching_scenarios[] = {
    SCENARIO(default_bound_holds_100000_messages, 2, ALONE),
    SCENARIO(many_posted_receives, 2, ALONE),
    SCENARIO(matching_costs_the_same_at_any_depth, 1, ALONE | LONG_ONLY, .only = "self"),
    SCENARIO(bound_slows_the_sender, 2, ALONE | WARNS, BOUNDED),
    SCENARIO(bound_stops_nothing_else, 3, WARNS, BOUNDED),
    SCENARIO(bound_covers_announcements, 2, WARNS, BOUNDED),
    SCENARIO(busy_link_starves_no_other, 3, WARNS),
    {0}};
