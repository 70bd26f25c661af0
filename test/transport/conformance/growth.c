/* Ten times the pending work costs about ten times as much. The quick run checks only the results.
 */
#include "test/support/ranks/parcel.h"

#include <time.h>

/* LONG is long enough for each of sm's protocols. */
enum { COUNT_MOST = 100000, LONG = 33000, BUFFERS = 64 };

static opal_request *requests;
static unsigned char buffers[BUFFERS][LONG];

/* Visits each number below a power of ten once. */
static size_t scattered(size_t i, size_t count) {
    return i * 7919 % count;
}

static double cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double cost_of_each(void (*work)(size_t), size_t count) {
    requests = calloc(count, sizeof *requests);
    CHECK(requests);
    AT(rank_meet());
    double start = cpu_time();
    work(count);
    double each = (cpu_time() - start) / (double)count;
    free(requests);
    return each;
}

/*
 * The larger count exceeds the caches, which may cost a few times more per item. A linear search
 * would cost ten times more.
 */
static void check_growth(void (*work)(size_t)) {
    double few = cost_of_each(work, test_is_long() ? COUNT_MOST / 10 : 1000);
    if (!test_is_long())
        return;
    double many = cost_of_each(work, COUNT_MOST);
    CHECK_THAT(many < 5 * few || many < 1e-6, "each took %.2f us, and then %.2f", few * 1e6,
               many * 1e6);
}

/*
 * All rendezvous requests arrive before the first receive, and the receives come in another order.
 */
static void move_large_messages(size_t count) {
    for (size_t i = 0; me.id == 0 && i < count; i++)
        CHECK_OK(opal_issend(me.worker, at(1, (int)i), buffers[0], LONG, &requests[i]));
    if (me.id == 1)
        CHECK_OK(opal_probe(me.worker, at(0, (int)count - 1), OPAL_FOREVER, NULL, NULL));
    for (size_t i = 0; me.id == 1 && i < count; i++)
        CHECK_OK(opal_irecv(me.worker, at(0, (int)scattered(i, count)), buffers[i % BUFFERS], LONG,
                            &requests[i]));
    CHECK_OK(opal_request_wait_all(requests, count, OPAL_FOREVER));
    for (size_t i = 0; me.id == 1 && i < BUFFERS; i++)
        AT(pattern_check(buffers[i], LONG, 1));
}

static void many_large_messages(void) {
    if (me.id == 0)
        pattern_fill(buffers[0], LONG, 1);
    check_growth(move_large_messages);
}

static void cancel_sends(size_t count) {
    for (size_t i = 0; i < count; i++)
        CHECK_OK(opal_issend(me.worker, at(me.next, 1), "", 1, &requests[i]));
    PUT(at(me.next, 2), 0, 0);
    GET(at(me.previous, 2), 0, 0);
    for (size_t i = 0; i < count; i++)
        opal_request_cancel(&requests[scattered(i, count)]);
    for (size_t i = 0; i < count; i++)
        CHECK_STATUS(opal_request_wait(&requests[i], OPAL_FOREVER), OPAL_ERR_CANCELLED);
    AT(rank_meet());
}

static void many_scattered_cancels(void) {
    check_growth(cancel_sends);
}

/* One request completes at a time. With an odd seed each is zeroed once it is done. */
static void drain_one_by_one(size_t count) {
    size_t index;
    for (size_t i = 0; i < count; i++)
        CHECK_OK(opal_irecv(me.worker, at(me.id, (int)i), NULL, 0, &requests[i]));
    for (size_t i = 0; i < count; i++) {
        size_t next = me.seed % 2 ? i : scattered(i, count);
        CHECK_OK(opal_send(me.worker, at(me.id, (int)next), NULL, 0));
        CHECK_OK(opal_request_wait_any(requests, count, OPAL_FOREVER, &index));
        CHECK_EQUAL(index, next);
        if (me.seed % 2)
            requests[index] = (opal_request){0};
    }
    CHECK_STATUS(opal_request_wait_any(requests, count, OPAL_FOREVER, &index), OPAL_ERR_NOT_FOUND);
}

static void many_requests_for_wait_any(void) {
    check_growth(drain_one_by_one);
}

/* One peer in a hundred receives ends, while all the other receives stay posted. */
static void outlive_peers(size_t count) {
    static int last_id;
    for (size_t i = 0; i < count; i++)
        CHECK_OK(opal_irecv(me.worker, at(me.id, (int)i), NULL, 0, &requests[i]));
    for (size_t i = 0; i < count / 100; i++) {
        opal_worker *peer;
        size_t length;
        opal_worker_options options = {.size = sizeof options, .id = ++last_id};
        CHECK_OK(opal_worker_create(me.context, &options, &peer));
        const void *address = opal_worker_address(peer, &length);
        CHECK_OK(opal_worker_add_peer(me.worker, address, length, NULL));
        CHECK_OK(opal_worker_destroy(peer));
        CHECK_STATUS(opal_recv(me.worker, at(last_id, 0), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    }
    for (size_t i = 0; i < count; i++) {
        CHECK_EQUAL(requests[i].status, OPAL_PENDING);
        opal_request_cancel(&requests[i]);
    }
}

static void many_deaths_among_many_receives(void) {
    check_growth(outlive_peers);
}

#define ROOMY \
    { "transport_base_unexpected_limit", "64m" }

const scenario growth_scenarios[] = {
    SCENARIO(many_large_messages, 2, DATA_PATH, ROOMY),
    SCENARIO(many_scattered_cancels, 2, ALONE, ROOMY),
    SCENARIO(many_requests_for_wait_any, 1, ALONE, .only = "self", .jobs = 2, .long_jobs = 2),
    SCENARIO(many_deaths_among_many_receives, 1, 0, .only = "sm"),
    {0}};
