/* Many threads on one worker: those that wait stay asleep, and those that call share the time. */
#include "test/support/ranks/parcel.h"

#include <pthread.h>
#include <sys/resource.h>

enum { THREAD_COUNT = 16, IDLE_TAG = 100 };

typedef struct thread {
    pthread_t id;
    int number;
    long count; /* of its sleeps, or of its messages */
} thread;

static thread threads[THREAD_COUNT];

static void start_threads(int count, void *(*body)(void *)) {
    for (int i = 0; i < count; i++) {
        threads[i] = (thread){.number = i};
        CHECK(pthread_create(&threads[i].id, NULL, body, &threads[i]) == 0);
    }
}

static void join_threads(int count) {
    for (int i = 0; i < count; i++)
        pthread_join(threads[i].id, NULL);
}

static bool is_complete(void *request) {
    return ((opal_request *)request)->status != OPAL_PENDING;
}

/* Each way of waiting is taken by some of the threads. */
static void *wait_idly(void *arg) {
    thread *self = arg;
    opal_envelope from = at(me.next, IDLE_TAG + self->number);
    opal_request request;
    size_t index;
    if (self->number % 4 == 0)
        CHECK_OK(opal_probe(me.worker, from, OPAL_FOREVER, NULL, NULL));
    CHECK_OK(opal_irecv(me.worker, from, NULL, 0, &request));
    if (self->number % 4 == 1)
        CHECK_OK(opal_worker_wait(me.worker, is_complete, &request, OPAL_FOREVER));
    if (self->number % 4 == 2)
        CHECK_OK(opal_request_wait_any(&request, 1, OPAL_FOREVER, &index));
    CHECK_OK(opal_request_wait_all(&request, 1, OPAL_FOREVER));
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    self->count = usage.ru_nvcsw;
    return NULL;
}

/* Returns the time of the round trips. */
static int64_t talk_beside(int idle, size_t trips) {
    start_threads(idle, wait_idly);
    nap(2 * MOMENT);
    AT(rank_meet());
    int64_t start = opal__now();
    for (size_t i = 0; i < trips; i++) {
        size_t number = i;
        if (me.id == 0)
            CHECK_OK(opal_send(me.worker, at(1, 1), &number, sizeof number));
        CHECK_OK(opal_recv(me.worker, at(me.next, 1), &number, sizeof number, NULL));
        CHECK_EQUAL(number, i);
        if (me.id == 1)
            CHECK_OK(opal_send(me.worker, at(0, 1), &number, sizeof number));
    }
    int64_t took = opal__now() - start;
    for (int i = 0; i < idle; i++)
        PUT(at(me.next, IDLE_TAG + i), 0, 0);
    join_threads(idle);
    return took;
}

/* A few threads take turns to poll. The others wake only for their own message. */
static void idle_threads_stay_asleep(void) {
    enum { TRIPS = 2000 };
    talk_beside(THREAD_COUNT - 1, TRIPS);
    int woken = 0;
    for (int i = 0; i < THREAD_COUNT - 1; i++)
        woken += threads[i].count > TRIPS / 4;
    CHECK_THAT(woken <= THREAD_COUNT / 4, "%d threads were woken again and again", woken);
}

static void idle_threads_slow_no_round_trip(void) {
    int64_t alone = INT64_MAX, beside = INT64_MAX;
    for (int i = 0; i < 5; i++) {
        int64_t one = talk_beside(0, 20000), other = talk_beside(THREAD_COUNT - 1, 20000);
        alone = one < alone ? one : alone;
        beside = other < beside ? other : beside;
    }
    CHECK_THAT(beside <= 3 * alone, "they take %.1f times as long", (double)beside / (double)alone);
}

static atomic_bool stopping;

static void *stream(void *arg) {
    thread *self = arg;
    long sent = 0;
    for (; !stopping; sent++)
        REQUIRE_OK(opal_send(me.worker, at(1, self->number), &sent, sizeof sent));
    self->count = sent;
    return NULL;
}

/* Returns the number of messages that so many threads have sent in a fixed time. */
static long stream_from(int count, int64_t time) {
    long total = 0, next[THREAD_COUNT] = {0};
    AT(rank_meet());
    for (opal_received found; me.id == 1; total++) {
        long number;
        REQUIRE_OK(opal_recv(me.worker, at(0, OPAL_ANY_TAG), &number, sizeof number, &found));
        if (found.envelope.tag == IDLE_TAG)
            return total;
        REQUIRE(number == next[found.envelope.tag]++, "a thread's messages are out of order");
    }
    stopping = false;
    start_threads(count, stream);
    nap(time);
    stopping = true;
    join_threads(count);
    PUT(at(1, IDLE_TAG), 0, 0);
    for (int i = 0; i < count; i++)
        total += threads[i].count;
    return total;
}

static void active_threads_keep_their_order(void) {
    stream_from(THREAD_COUNT, 5 * MOMENT);
}

static void active_threads_share_the_rate(void) {
    long alone = 0, together = 0;
    for (int i = 0; i < 3; i++) {
        alone += stream_from(1, SECOND / 2);
        long total = stream_from(THREAD_COUNT, SECOND / 2);
        for (int k = 0; me.id == 0 && k < THREAD_COUNT; k++)
            CHECK_THAT(threads[k].count >= total / THREAD_COUNT / 20, "a thread sent %ld of %ld",
                       threads[k].count, total);
        together += total;
    }
    CHECK_THAT(2 * together >= alone, "one sent %ld, and all together %ld", alone, together);
}

const scenario contention_scenarios[] = {
    SCENARIO(idle_threads_stay_asleep, 2, THREADS),
    SCENARIO(idle_threads_slow_no_round_trip, 2, THREADS | LONG_ONLY),
    SCENARIO(active_threads_keep_their_order, 2, THREADS | WARNS),
    SCENARIO(active_threads_share_the_rate, 2, THREADS | WARNS | LONG_ONLY),
    {0}};
