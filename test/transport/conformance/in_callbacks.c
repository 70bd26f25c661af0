/* What handlers and other callbacks do to the calls inside which they run. */
#include "test/transport/conformance/operations.h"

static atomic_size_t handled;

/* Has `handler` run in this rank's next wait. */
static void arrange(opal_am_fn *handler, void *arg) {
    CHECK_OK(opal_am_register(me.worker, 1, handler, arg));
    CHECK_OK(opal_am_send(me.worker, me.id, 1, NULL, 0, NULL, 0, NULL));
}

/* ---- Ending a handle during a wait on it ---- */

static opal_status destroy_region(void *own, const opal_am_message *message) {
    (void)message;
    conceal(*(exposed *)own);
    return OPAL_OK;
}

static void handler_destroys_the_awaited_region(void) {
    exposed own = expose(me.seed % KIND_COUNT, SMALL);
    uint64_t signals = 0;
    arrange(destroy_region, &own);
    CHECK_STATUS(opal_region_wait(own.region, me.id, OPAL_FOREVER, &signals), OPAL_ERR_NOT_FOUND);
}

static opal_status destroy_queue(void *queue, const opal_am_message *message) {
    (void)message;
    opal_queue_destroy(queue);
    return OPAL_OK;
}

static void handler_destroys_the_awaited_queue(void) {
    opal_queue *queue, *other;
    opal_request requests[2];
    opal_completion done;
    size_t count, index;
    CHECK_OK(opal_queue_create(me.worker, &queue));
    CHECK_OK(opal_queue_create(me.worker, &other));
    for (int i = 0; i < 2; i++) {
        CHECK_OK(opal_irecv(me.worker, at(me.id, i), NULL, 0, &requests[i]));
        CHECK_OK(opal_queue_attach(queue, &requests[i], NULL));
    }
    arrange(destroy_queue, queue);
    CHECK_STATUS(opal_queue_take(queue, &done, 1, OPAL_FOREVER, &count), OPAL_ERR_STATE);

    CHECK_OK(opal_queue_attach(other, &requests[1], NULL));
    CHECK_STATUS(opal_request_wait_any(requests, 2, 0, &index), OPAL_ERR_TIMEOUT);
    for (int i = 0; i < 2; i++)
        CHECK_OK(opal_send(me.worker, at(me.id, i), NULL, 0));
    CHECK_OK(opal_request_wait_any(requests, 2, OPAL_FOREVER, &index));
    CHECK_OK(opal_queue_take(other, &done, 1, OPAL_FOREVER, &count));
    CHECK(index == 0 && done.request == &requests[1]);
}

static void close_remote(void *remote, int peer, const char *reason) {
    (void)peer;
    (void)reason;
    CHECK_STATUS(opal_remote_close(remote), OPAL_ERR_PEER_GONE);
    handled++;
}

static void callback_closes_the_flushed_remote(void) {
    exposed own;
    opal_remote *remote = ring_open(&own, REGISTERED, SMALL);
    AT(rank_meet());
    if (me.id == 1) {
        rank_tell(0);
        rank_hear_idle(0);
        rank_die();
    }
    AT(rank_hear_idle(1));
    CHECK_OK(opal_worker_on_peer_gone(me.worker, close_remote, remote));
    CHECK_OK(opal_atomic(remote, 0, OPAL_ATOMIC_ADD, 1, 0, NULL, OPAL_RMA_UNTIL_FLUSH, NULL));
    rank_tell(1);
    CHECK_STATUS(opal_remote_flush(remote, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    AT(await_count(&handled, 1));
    conceal(own);
}

/* ---- Handlers are not starved ---- */

static opal_status count(void *arg, const opal_am_message *message) {
    (void)arg;
    (void)message;
    handled++;
    return OPAL_OK;
}

static void handlers_run_in_a_loop_of_accesses(void) {
    exposed own;
    opal_remote *remote = ring_open(&own, CREATED, SMALL);
    char byte;
    CHECK_OK(opal_am_register(me.worker, 1, count, NULL));
    for (access_form form = BLOCKING; form <= WITH_REQUEST; form++) {
        CHECK_OK(opal_am_send(me.worker, me.id, 1, NULL, 0, NULL, 0, NULL));
        while (handled == form)
            CHECK_OK(get_as(form, remote, 0, &byte, 1));
    }
    ring_close(own, remote);
}

static opal_status stay_a_while(void *inside, const opal_am_message *message) {
    (void)message;
    *(atomic_bool *)inside = true;
    handled++;
    nap(MOMENT);
    *(atomic_bool *)inside = false;
    return OPAL_OK;
}

static void handle_one(int number) {
    if (number == 0)
        AT(await_count(&handled, 1));
}

static atomic_bool inside;

static void remove_handler(void) {
    while (!handled)
        nap(MOMENT / 100);
    CHECK_OK(opal_am_register(me.worker, 1, NULL, NULL));
    CHECK(!inside);
}

static void removing_a_handler_waits_for_it(void) {
    arrange(stay_a_while, &inside);
    run_in_threads(handle_one, remove_handler);
}

/* ---- Copies stay bounded ---- */

enum { BODY = 20000, BODIES = 100, BODIES_AHEAD_MOST = 20 };

static void forward(opal_request *request, void *in) {
    REQUIRE_OK(request->status);
    CHECK_OK(opal_am_send(me.worker, 2, 1, NULL, 0, ((parcel *)in)->data, BODY, NULL));
    free(in);
    handled++;
}

static opal_status receive_and_forward(void *arg, const opal_am_message *message) {
    (void)arg;
    parcel *in = parcel_create(BODY);
    CHECK_OK(opal_am_recv(message->long_body, in->data, BODY, &in->request));
    opal_request_on_done(&in->request, forward, in);
    return OPAL_OK;
}

static void forwarding_from_a_receives_callback_slows_the_source(void) {
    letter like = {1, 0, BODY, 0};
    if (me.id == 1)
        CHECK_OK(opal_am_register(me.worker, 1, receive_and_forward, NULL));
    parcel *out = NULL;
    int sent = 0;
    while (me.id == 0 && !out) {
        CHECK(++sent < BODIES_AHEAD_MOST);
        out = letter_start(1, like);
        if (opal_request_wait(&out->request, 10 * MOMENT) == OPAL_ERR_TIMEOUT)
            break;
        AT(parcel_end(out, OPAL_OK));
        out = NULL;
    }
    AT(rank_meet());
    if (me.id == 0) {
        AT(parcel_end(out, OPAL_OK));
        for (; sent < BODIES; sent++)
            CHECK_OK(letter_send(1, like));
        return;
    }
    if (me.id == 2)
        CHECK_OK(opal_am_register(me.worker, 1, count, NULL));
    AT(await_count(&handled, BODIES));
}

static void send_until_refused(void *sent) {
    opal_status status;
    while (!(status = letter_send(me.next, (letter){1, 0, BODY, 0})))
        CHECK(++*(size_t *)sent < BODIES_AHEAD_MOST);
    CHECK_STATUS(status, OPAL_AGAIN);
}

static void other_callbacks_are_refused_at_the_limit(void) {
    size_t sent = 0, coming;
    AT(run_in_callback(send_until_refused, &sent));
    rank_write(me.next, &sent, sizeof sent);
    CHECK(rank_read(me.previous, &coming, sizeof coming));
    CHECK_OK(opal_am_register(me.worker, 1, count, NULL));
    AT(await_count(&handled, coming));
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
    AT(rank_meet());
}

static void send_long_one(void *arg) {
    (void)arg;
    CHECK_OK(letter_send(me.next, (letter){1, 0, BODY, 0}));
}

/* The timeout is longer than a job may take. */
static void closing_workers_do_not_wait_for_each_other(void) {
    AT(link_with(me.next));
    AT(run_in_callback(send_long_one, NULL));
    AT(rank_meet());
    CHECK_STATUS(rank_close(), OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "1 active messages that callbacks have sent were lost");
}

/* ---- Waiting for a descriptor ---- */

static void await_and_send(void *arg) {
    (void)arg;
    CHECK_STATUS(opal_workers_wait_fd(me.parent, 1), OPAL_ERR_TIMEOUT);
    CHECK_OK(letter_send(me.id, (letter){.id = 2, .length = LARGE}));
}

static void callback_sends_without_waiting_after_wait_fd(void) {
    letters_expect((letter){.id = 2, .length = LARGE});
    run_in_callback(await_and_send, NULL);
    AT(await_count(&letters_taken, 1));
}

const scenario in_callback_scenarios[] = {
    SCENARIO(callback_sends_without_waiting_after_wait_fd, 1, ALONE, .only = "self"),
    SCENARIO(handler_destroys_the_awaited_region, 2, ALONE, .jobs = 2, .long_jobs = 2),
    SCENARIO(handler_destroys_the_awaited_queue, 2, ALONE),
    SCENARIO(callback_closes_the_flushed_remote, 2, KILLS),
    SCENARIO(handlers_run_in_a_loop_of_accesses, 2, ALONE),
    SCENARIO(removing_a_handler_waits_for_it, 2, ALONE | THREADS),
    SCENARIO(forwarding_from_a_receives_callback_slows_the_source, 3, WARNS, {WINDOW("64k")}),
    SCENARIO(other_callbacks_are_refused_at_the_limit, 2, ALONE, {WINDOW("64k")}),
    SCENARIO(closing_workers_do_not_wait_for_each_other, 2, ALONE | LEAVES | WARNS,
             {"transport_base_close_timeout", "900s"}),
    {0}};
