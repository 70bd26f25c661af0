/* Completion queues. */
#include "test/support/ranks/parcel.h"

#include <pthread.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static opal_queue *queue;

static void create_queue(void) {
    CHECK_OK(opal_queue_create(me.worker, &queue));
}

static parcel *attached(parcel *started) {
    REQUIRE_OK(opal_queue_attach(queue, &started->request, started));
    return started;
}

/* Takes one completion, which must have this status. */
static parcel *take(opal_status expected) {
    opal_completion done;
    size_t count;
    REQUIRE_OK(opal_queue_take(queue, &done, 1, OPAL_FOREVER, &count));
    parcel *taken = done.arg;
    REQUIRE(count == 1 && done.request == &taken->request, "the completion is another's");
    check_status("the completion", done.status, expected);
    return taken;
}

static void check_empty(int64_t timeout) {
    size_t count = 1;
    check_status("a take", opal_queue_take(queue, &(opal_completion){0}, 1, timeout, &count),
                 OPAL_ERR_TIMEOUT);
    check_equal("the count", (long long)count, 0);
}

/* Visits each number below a power of ten once. */
static int scattered(int i, int count) {
    return (int)((int64_t)i * 7919 % count);
}

static size_t length_of(int tag) {
    return tag % 10 ? (size_t)tag : 100000;
}

static void queue_gives_each_request_once(void) {
    enum { COUNT = 100, BATCH = 7 };
    create_queue();
    for (int i = 0; i < COUNT; i++) {
        int tag = scattered(i, COUNT);
        attached(parcel_receive(at(me.previous, i), length_of(i)));
        attached(parcel_send(i % MODE_COUNT, at(me.next, tag), length_of(tag), tag));
    }
    for (size_t left = 2 * (size_t)COUNT, count; left; left -= count) {
        opal_completion done[BATCH];
        CHECK_OK(opal_queue_take(queue, done, BATCH, OPAL_FOREVER, &count));
        CHECK(count >= 1 && count <= BATCH && count <= left);
        for (size_t i = 0; i < count; i++) {
            parcel *taken = done[i].arg;
            CHECK(done[i].request == &taken->request && done[i].status == OPAL_OK);
            opal_received received = taken->request.received;
            if (received.envelope.peer != OPAL_NULL_PEER) /* as a buffered parcel's is */
                AT(pattern_check(taken->data, received.length, received.envelope.tag));
            free(taken);
        }
    }
    AT(check_empty(0));
    opal_queue_destroy(queue);
}

static void queue_keeps_the_order_of_completion(void) {
    enum { COUNT = 100 };
    parcel *in[COUNT];
    create_queue();
    for (int tag = 0; tag < COUNT; tag++)
        in[tag] = attached(parcel_receive(at(me.previous, tag), SMALL));
    AT(rank_meet());
    for (int i = 0; i < COUNT; i++)
        PUT(at(me.next, scattered(i, COUNT)), SMALL, i);
    for (int i = 0; i < COUNT; i++) {
        int tag = scattered(i, COUNT);
        CHECK(take(OPAL_OK) == in[tag]);
        AT(parcel_expect(in[tag], at(me.previous, tag), SMALL, i));
    }
}

static void queue_takes_any_outcome(void) {
    create_queue();
    parcel *complete = parcel_send(STANDARD, at(me.next, 1), MEDIUM, 1);
    CHECK_OK(opal_request_wait(&complete->request, OPAL_FOREVER));
    for (int again = 0; again < 2; again++)
        CHECK(attached(complete) == take(OPAL_OK));
    free(complete);

    attached(parcel_receive(at(me.previous, 1), SMALL));
    parcel *truncated = AT(take(OPAL_ERR_TRUNCATED));
    CHECK_STATUS(opal_request_test(&truncated->request), OPAL_ERR_TRUNCATED);
    CHECK_CONTAINS(opal_last_error(), "3001 bytes");
    free(truncated);

    attached(parcel_receive(at(me.previous, -2), SMALL));
    AT(free(take(OPAL_ERR_ARGUMENT)));
    opal_request_cancel(&attached(parcel_receive(at(me.previous, 2), SMALL))->request);
    AT(free(take(OPAL_ERR_CANCELLED)));
    opal_request_cancel(&attached(parcel_send(SYNCHRONOUS, at(me.next, 3), SMALL, 1))->request);
    AT(free(take(OPAL_ERR_CANCELLED)));
    AT(check_empty(0));
    AT(rank_meet());
}

static void queue_times_out_and_sleeps(void) {
    create_queue();
    AT(link_with(me.next));
    if (me.id == 1) {
        AT(rank_hear_idle(0));
        nap(MOMENT);
        PUT(at(0, 1), SMALL, 1);
        return;
    }
    attached(parcel_receive(at(1, 1), SMALL));
    AT(check_empty(-1));
    int64_t start = opal__now();
    clock_t cpu_start = clock();
    AT(check_empty(5 * MOMENT));
    CHECK(opal__now() - start >= 5 * MOMENT);
    CHECK(clock() - cpu_start < CLOCKS_PER_SEC / 20);
    rank_tell(1);
    AT(parcel_expect(take(OPAL_OK), at(1, 1), SMALL, 1));
}

static void queue_tells_of_a_death(void) {
    AT(link_with(me.next));
    if (me.id == 1) {
        nap(MOMENT);
        rank_die();
    }
    create_queue();
    attached(parcel_receive(at(1, 1), SMALL));
    attached(parcel_receive(ANYTHING, SMALL));
    attached(parcel_send(STANDARD, at(1, 1), LARGE, 1));
    for (int i = 0; i < 3; i++)
        AT(parcel_end(take(OPAL_ERR_PEER_GONE), OPAL_ERR_PEER_GONE));
}

static void free_parcel(opal_request *request, void *arg) {
    (void)request;
    free(arg);
}

static void queue_refuses_bad_arguments(void) {
    opal_queue *other;
    opal_worker *stranger;
    opal_completion done;
    size_t count;
    create_queue();
    CHECK_STATUS(opal_queue_create(me.worker, NULL), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_queue_take(NULL, &done, 1, 0, &count), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_queue_take(queue, NULL, 1, 0, &count), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_queue_take(queue, &done, 0, 0, &count), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_queue_take(queue, &done, 1, 0, NULL), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_queue_attach(queue, NULL, NULL), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_queue_attach(queue, &(opal_request){0}, NULL), OPAL_ERR_ARGUMENT);
    opal_queue_destroy(NULL);

    parcel *in = parcel_receive(at(me.id, 1), SMALL);
    CHECK_STATUS(opal_queue_attach(NULL, &in->request, NULL), OPAL_ERR_ARGUMENT);
    CHECK_OK(opal_worker_create(me.context, NULL, &stranger));
    CHECK_OK(opal_queue_create(stranger, &other));
    CHECK_STATUS(opal_queue_attach(other, &in->request, NULL), OPAL_ERR_ARGUMENT);
    CHECK_OK(opal_worker_destroy(stranger));

    CHECK_STATUS(opal_queue_attach(queue, &attached(in)->request, NULL), OPAL_ERR_STATE);
    opal_request_on_done(&in->request, free_parcel, in);
    CHECK_CONTAINS(test_log(), "stays in the queue");
    PUT(at(me.id, 1), SMALL, 1);
    AT(parcel_expect(take(OPAL_OK), at(me.id, 1), SMALL, 1));

    in = parcel_receive(at(me.id, 1), SMALL);
    opal_request_on_done(&in->request, free_parcel, in);
    CHECK_STATUS(opal_queue_attach(queue, &in->request, NULL), OPAL_ERR_STATE);
    opal_request_cancel(&in->request);
    AT(check_empty(MOMENT));
}

static void queue_leaves_its_requests_when_destroyed(void) {
    create_queue();
    parcel *complete = attached(parcel_receive(at(OPAL_NULL_PEER, 1), 0));
    parcel *in = attached(parcel_receive(at(me.previous, 1), LARGE));
    parcel *cancelled = attached(parcel_receive(at(me.previous, 2), SMALL));
    opal_queue_destroy(queue);
    create_queue();
    CHECK(attached(complete) == take(OPAL_OK));
    free(complete);
    PUT(at(me.next, 1), LARGE, 1);
    AT(parcel_expect(in, at(me.previous, 1), LARGE, 1));
    opal_request_cancel(&cancelled->request);
    AT(parcel_end(cancelled, OPAL_ERR_CANCELLED));
    AT(check_empty(0));
}

/* One queue is live, and one is destroyed but has a request pending. */
static void queue_goes_with_its_worker(void) {
    create_queue();
    parcel *orphan = attached(parcel_receive(at(me.id, 1), SMALL));
    opal_queue_destroy(queue);
    create_queue();
    parcel *complete = attached(parcel_receive(at(OPAL_NULL_PEER, 1), 0));
    parcel *pending = attached(parcel_receive(at(me.id, 1), SMALL));
    CHECK_OK(rank_close());
    CHECK_OK(complete->request.status);
    CHECK_STATUS(orphan->request.status, OPAL_ERR_CANCELLED);
    CHECK_STATUS(pending->request.status, OPAL_ERR_CANCELLED);
    free(orphan);
    free(complete);
    free(pending);
}

static void queue_is_refused_in_a_forked_child(void) {
    create_queue();
    parcel *in = attached(parcel_receive(at(me.previous, 1), SMALL));
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK_STATUS(opal_queue_create(me.worker, &(opal_queue *){NULL}), OPAL_ERR_STATE);
        CHECK_STATUS(opal_queue_attach(queue, &in->request, NULL), OPAL_ERR_STATE);
        CHECK_STATUS(opal_queue_take(queue, &(opal_completion){0}, 1, 0, &(size_t){0}),
                     OPAL_ERR_STATE);
        opal_queue_destroy(queue);
        CHECK_OK(rank_close());
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    PUT(at(me.next, 1), SMALL, 1);
    AT(parcel_expect(take(OPAL_OK), at(me.previous, 1), SMALL, 1));
}

/* In clock ticks. Requests complete one at a time, in another order than they were attached in. */
static double cost_of_each(int count) {
    for (int tag = 0; tag < count; tag++)
        attached(parcel_receive(at(me.id, tag), 0));
    clock_t start = clock();
    for (int i = 0; i < count; i++) {
        REQUIRE_OK(opal_send(me.worker, at(me.id, scattered(i, count)), NULL, 0));
        parcel *taken = take(OPAL_OK);
        CHECK_EQUAL(taken->request.received.envelope.tag, scattered(i, count));
        free(taken);
    }
    return (double)(clock() - start) / count;
}

/*
 * The larger count exceeds the caches, which may cost a few times more per item. A linear search
 * would cost ten times more.
 */
static void queue_takes_constant_time(void) {
    create_queue();
    double few = cost_of_each(10000), many = cost_of_each(100000);
    CHECK_THAT(many < 5 * few || many < 1e-6 * CLOCKS_PER_SEC, "each took %.2f ticks, then %.2f",
               few, many);
}

/* ---- Threads ---- */

enum { THREAD_COUNT = 4 };

static void in_threads(int count, void *(*body)(void *), void (*meanwhile)(void)) {
    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], NULL, body, NULL) == 0);
    meanwhile();
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static pthread_barrier_t all_at_work;

static int rounds(void) {
    return (int)scaled(200, 10000);
}

/* No thread takes a second request until each has one, so a wake-up that is lost is a hang. */
static void *take_one_in_each_round(void *arg) {
    for (int round = 0; round < rounds(); round++) {
        parcel *in = AT(take(OPAL_OK));
        pthread_barrier_wait(&all_at_work);
        AT(parcel_expect(in, at(in->request.received.envelope.peer, round), SMALL, round));
    }
    return arg;
}

/* The requests complete before or after they are attached, and the takers spin or sleep. */
static void feed_each_round(void) {
    for (int round = 0; round < rounds(); round++) {
        uint64_t choice = test_random(&me.seed);
        if (choice % 4 == 0)
            nap(MOMENT / 20);
        int to = choice & 4 ? me.id : me.next, from = choice & 4 ? me.id : me.previous;
        for (int i = 0; i < THREAD_COUNT; i++)
            PUT(at(to, round), SMALL, round);
        if (choice & 8)
            CHECK_OK(opal_probe(me.worker, at(from, round), OPAL_FOREVER, NULL, NULL));
        for (int i = 0; i < THREAD_COUNT; i++)
            attached(parcel_receive(at(from, round), SMALL));
        pthread_barrier_wait(&all_at_work);
    }
}

static void queue_sets_threads_to_work_in_parallel(void) {
    create_queue();
    pthread_barrier_init(&all_at_work, NULL, THREAD_COUNT + 1);
    in_threads(THREAD_COUNT, take_one_in_each_round, feed_each_round);
    pthread_barrier_destroy(&all_at_work);
}

enum { SHARED_COUNT = 2000 };
static atomic_int times_taken[SHARED_COUNT], total_taken;

static void *take_with_time_outs(void *arg) {
    for (size_t turn = 0, count; total_taken < SHARED_COUNT; turn++) {
        opal_completion done[3];
        opal_status status =
            opal_queue_take(queue, done, 1 + turn % 3, turn % 2 ? MOMENT / 20 : 0, &count);
        CHECK_STATUS(status, count ? OPAL_OK : OPAL_ERR_TIMEOUT);
        for (size_t i = 0; i < count; i++) {
            int tag = done[i].request->received.envelope.tag;
            AT(parcel_expect(done[i].arg, at(me.previous, tag), length_of(tag), tag));
            times_taken[tag]++;
            total_taken++;
        }
    }
    return arg;
}

static void feed_shared_work(void) {
    for (int tag = 0; tag < SHARED_COUNT; tag++) {
        attached(parcel_receive(at(me.previous, tag), length_of(tag)));
        PUT(at(me.next, tag), length_of(tag), tag);
    }
}

static void queue_gives_each_request_to_one_thread(void) {
    create_queue();
    in_threads(THREAD_COUNT, take_with_time_outs, feed_shared_work);
    for (int tag = 0; tag < SHARED_COUNT; tag++)
        CHECK_EQUAL(times_taken[tag], 1);
}

static pthread_barrier_t in_callback;

static void stay_in_callback(opal_request *request, void *arg) {
    free_parcel(request, arg);
    pthread_barrier_wait(&in_callback);
    pthread_barrier_wait(&in_callback);
}

static void *take_after_a_callback(void *arg) {
    parcel *complete = parcel_receive(at(OPAL_NULL_PEER, 1), 0);
    opal_request_on_done(&complete->request, stay_in_callback, complete);
    AT(free(take(OPAL_OK)));
    return arg;
}

static void *lead(void *arg) {
    GET(at(me.id, 2), 0, 0);
    return arg;
}

static void *take_behind_the_leader(void *arg) {
    nap(MOMENT);
    AT(free(take(OPAL_OK)));
    PUT(at(me.id, 2), 0, 0);
    return arg;
}

static void attach_when_all_sleep(void) {
    nap(2 * MOMENT);
    attached(parcel_receive(at(OPAL_NULL_PEER, 1), 0));
}

static void start_second_taker(void) {
    in_threads(1, take_behind_the_leader, attach_when_all_sleep);
}

static void take_while_the_first_is_busy(void) {
    pthread_barrier_wait(&in_callback);
    in_threads(1, lead, start_second_taker);
    attached(parcel_receive(at(OPAL_NULL_PEER, 1), 0));
    pthread_barrier_wait(&in_callback);
}

/* The taker that came first is held up in a callback, and a third thread does the polling. */
static void queue_wakes_a_thread_that_is_free(void) {
    create_queue();
    pthread_barrier_init(&in_callback, NULL, 2);
    in_threads(1, take_after_a_callback, take_while_the_first_is_busy);
    pthread_barrier_destroy(&in_callback);
}

const scenario queue_scenarios[] = {
    SCENARIO(queue_gives_each_request_once, 2, ALONE),
    SCENARIO(queue_keeps_the_order_of_completion, 2, ALONE),
    SCENARIO(queue_takes_any_outcome, 2, ALONE),
    SCENARIO(queue_times_out_and_sleeps, 2),
    SCENARIO(queue_tells_of_a_death, 2, KILLS),
    SCENARIO(queue_refuses_bad_arguments, 1, ALONE | WARNS, .only = "self"),
    SCENARIO(queue_leaves_its_requests_when_destroyed, 2, ALONE),
    SCENARIO(queue_goes_with_its_worker, 1, ALONE, .only = "self"),
    SCENARIO(queue_is_refused_in_a_forked_child, 2, ALONE),
    SCENARIO(queue_takes_constant_time, 1, ALONE | LONG_ONLY, .only = "self"),
    SCENARIO(queue_sets_threads_to_work_in_parallel, 2, THREADS | ALONE),
    SCENARIO(queue_gives_each_request_to_one_thread, 2, THREADS | ALONE),
    SCENARIO(queue_wakes_a_thread_that_is_free, 1, THREADS | ALONE, .only = "self"),
    {0}};
