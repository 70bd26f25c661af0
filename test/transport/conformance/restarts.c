/* A new worker with the id of an earlier one. */
#include "test/transport/conformance/operations.h"

#include <opal/group.h>

static void open_as(int id) {
    rank_open(NULL, &(opal_worker_options){.size = sizeof(opal_worker_options), .id = id});
}

static opal_status add(int other) {
    return opal_worker_add_peer(me.worker, me.address[other].bytes, me.address[other].length, NULL);
}

static int ends;

static void count_end(void *arg, int peer, const char *reason) {
    (void)arg;
    (void)reason;
    CHECK_EQUAL(peer, 1);
    ends++;
}

/* Rank 2 takes over from rank 1, whose end rank 0 has not noticed by then. */
static void restarted_client_is_accepted(void) {
    open_as(me.id ? 1 : 0);
    rank_swap_addresses();
    if (me.id == 1) {
        CHECK_OK(add(0));
        link_with(0);
        PUT(at(0, 1), MEDIUM, 1);
        PUT(at(0, 1), MEDIUM, 11);
        AT(rank_hear_idle(0));
        if (me.seed & 1)
            rank_die();
        rank_leave();
    }
    if (me.id == 2) {
        CHECK_OK(add(0));
        rank_await_end(1);
        parcel *first = parcel_send(STANDARD, at(0, 1), MEDIUM, 2);
        rank_tell(0);
        AT(parcel_end(first, OPAL_OK));
        GET(at(0, 3), SMALL, 3);
        check_nothing_comes(at(0, OPAL_ANY_TAG));
        rank_tell(0);
        return;
    }
    CHECK_OK(opal_probe(me.worker, ANYTHING, OPAL_FOREVER, NULL, NULL));
    link_with(1);
    linger();
    CHECK_OK(opal_worker_on_peer_gone(me.worker, count_end, NULL));
    parcel *old[] = {parcel_receive(at(1, 2), SMALL), parcel_send(SYNCHRONOUS, at(1, 2), LARGE, 0)};
    CHECK_OK(opal_probe(me.worker, at(1, 1), OPAL_FOREVER, NULL, NULL));
    rank_tell(1);
    AT(rank_hear_idle(2));
    while (info_on(1).state != OPAL_PEER_LINKED || ends == 0)
        opal_worker_progress(me.worker, MOMENT);
    for (size_t i = 0; i < OPAL_COUNT(old); i++) {
        CHECK_STATUS(old[i]->request.status, OPAL_ERR_PEER_GONE);
        AT(parcel_end(old[i], OPAL_ERR_PEER_GONE));
        CHECK_CONTAINS(opal_last_error(), "a new worker has its id now");
    }
    GET(at(1, 1), MEDIUM, 2);

    opal_received left; /* the earlier one's, under a number */
    CHECK_OK(opal_probe(me.worker, ANYTHING, 0, &left, NULL));
    CHECK(left.envelope.peer > OPAL_PEER_MAX);
    GET(left.envelope, MEDIUM, 1);
    GET(left.envelope, MEDIUM, 11);
    CHECK_STATUS(opal_send(me.worker, at(left.envelope.peer, 3), "", 1), OPAL_ERR_PEER_GONE);
    PUT(at(1, 3), SMALL, 3);
    CHECK_EQUAL(ends, 1);
    CHECK_OK(opal_worker_on_peer_gone(me.worker, NULL, NULL));
    AT(rank_hear(2));
}

/* A host that receives the messages sees each incarnation of the client under that id, in turn. */
static void lives_of_a_client_come_in_turn(void) {
    enum { LIVES = 8 };
    open_as(me.id);
    rank_swap_addresses();
    for (int life = 0; me.id == 1 && life < LIVES; life++) {
        CHECK_OK(add(0));
        PUT(at(0, 1), SMALL, life);
        CHECK_OK(rank_close());
        open_as(1);
    }
    if (me.id == 1) {
        rank_tell(0);
        return;
    }
    if (is_over("sm")) /* its sends need no answer, so every incarnation has exited */
        AT(rank_hear_idle(1));
    for (int life = 0; life < LIVES;) {
        char bytes[SMALL];
        opal_received received;
        opal_status status = opal_recv(me.worker, ANYTHING, bytes, SMALL, &received);
        if (status == OPAL_ERR_PEER_GONE)
            continue;
        CHECK_OK(status);
        AT(check_received(&received, at(1, 1), SMALL));
        AT(pattern_check(bytes, SMALL, life++));
    }
}

/* Rank 2 takes over from rank 1, to which rank 0 is linked in every other job. */
static void restarted_server_is_added(void) {
    bool linked = me.seed & 1;
    open_as(me.id ? 7 : 0);
    rank_swap_addresses();
    if (me.id != 0) {
        if (me.id == 2 || linked)
            AT(parcel_expect(parcel_receive(ANYTHING, SMALL), at(0, 1), SMALL, me.id));
        AT(rank_hear(0));
        rank_leave();
    }
    CHECK_OK(add(1));
    if (linked) {
        PUT(at(7, 1), SMALL, 1);
        CHECK_STATUS(add(2), OPAL_ERR_EXISTS);
        CHECK_CONTAINS(opal_last_error(), "two workers have the id 7");
    }
    rank_tell(1);
    rank_await_end(1);
    opal_status status; /* on a busy machine the end may take longer to show than the call waits */
    while ((status = add(2)) == OPAL_ERR_EXISTS && !test_is_long())
        continue;
    CHECK_OK(status);
    PUT(at(7, 1), SMALL, 2);
    rank_tell(2);
}

/* Its end is found by a call that runs no callback, and the receives fail at their start. */
static void retried_receive_finds_the_new_worker(void) {
    open_as(me.id ? 1 : 0);
    rank_swap_addresses();
    if (me.id != 0) {
        CHECK_OK(add(0));
        if (me.id == 2)
            AT(rank_hear_idle(0));
        PUT(at(0, me.id), 0, 0);
        return;
    }
    CHECK_OK(opal_worker_on_peer_gone(me.worker, count_end, NULL));
    CHECK_OK(opal_recv(me.worker, ANYTHING, NULL, 0, NULL));
    CHECK_OK(opal_worker_disconnect(me.worker, 1));
    rank_tell(2);
    while (opal_recv(me.worker, at(me.seed & 1 ? 1 : OPAL_ANY_PEER, 2), NULL, 0, NULL))
        continue;
    CHECK_EQUAL(ends, 1);
}

/* No call runs between the end of rank 1 and the coming of rank 2. */
static void groups_fail_when_a_member_restarts(void) {
    opal_group *all, *pair = NULL, *again;
    open_as(me.id ? 1 : 0);
    rank_swap_addresses();
    CHECK_OK(add(me.id ? 0 : 1));
    CHECK_OK(opal_worker_group(me.worker, &all));
    if (me.id != 2) {
        CHECK_OK(opal_group_subset(all, (int[]){0, 1}, 2, &pair, NULL));
        CHECK_OK(opal_group_barrier(pair, NULL));
        CHECK_OK(opal_barrier(me.worker));
    }
    if (me.id == 1)
        rank_leave();
    rank_await_end(1);
    while (me.id == 0 && add(2) == OPAL_ERR_EXISTS)
        continue;
    if (me.id == 0) {
        CHECK_STATUS(opal_group_barrier(pair, NULL), OPAL_ERR_PEER_GONE);
        rank_tell(2);
    } else {
        AT(rank_hear_idle(0));
    }
    CHECK_STATUS(opal_barrier(me.worker), OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_group_subset(all, (int[]){0, 1}, 2, &again, NULL));
    CHECK_OK(opal_group_barrier(again, NULL));
}

static void forgotten_peer_is_no_member(void) {
    rank_join(NULL);
    if (me.id != 2) {
        CHECK_OK(opal_worker_forget(me.worker, 2));
        CHECK_OK(opal_barrier(me.worker));
    }
    AT(rank_meet());
    if (me.id == 0) {
        CHECK_OK(opal_worker_forget(me.worker, 1));
        CHECK_STATUS(opal_barrier(me.worker), OPAL_ERR_PEER_GONE);
    }
}

static void live_worker_keeps_its_id(void) {
    open_as(me.id ? 1 : 0);
    rank_swap_addresses();
    if (me.id)
        CHECK_OK(add(0));
    if (me.id == 0)
        AT(parcel_expect(parcel_receive(ANYTHING, SMALL), at(1, 1), SMALL, 1));
    if (me.id == 1)
        PUT(at(0, 1), SMALL, 1);
    AT(rank_meet());
    if (me.id == 2)
        CHECK_STATUS(opal_ssend(me.worker, at(0, 2), "", 1), OPAL_ERR_PEER_GONE);
    AT(rank_meet());
    if (me.id == 0)
        CHECK_CONTAINS(test_log(), "two workers have the id 1");
    if (me.id != 2)
        link_with(!me.id);
    AT(rank_meet());
}

static opal_status look_up(void *arg, int peer, const void **address, size_t *length) {
    (void)arg;
    *address = me.address[peer].bytes;
    *length = me.address[peer].length;
    return OPAL_OK;
}

/* The other ranks count on a rank's end being final. */
static void rank_of_a_job_stays_gone(void) {
    rank_open(NULL, &(opal_worker_options){.size = sizeof(opal_worker_options),
                                           .id = me.id ? 1 : 0,
                                           .peers = 2,
                                           .lookup = look_up});
    rank_swap_addresses();
    if (me.id != 2)
        link_with(!me.id);
    if (me.id == 0) {
        CHECK_STATUS(opal_worker_forget(me.worker, 1), OPAL_ERR_ARGUMENT);
        CHECK_OK(opal_worker_disconnect(me.worker, 1));
        CHECK_STATUS(add(2), OPAL_ERR_EXISTS);
    }
    AT(rank_meet());
    if (me.id != 0)
        CHECK_STATUS(opal_ssend(me.worker, at(0, 2), "", 1), OPAL_ERR_PEER_GONE);
    AT(rank_meet());
}

const scenario restart_scenarios[] = {
    SCENARIO(restarted_client_is_accepted, 3, MANUAL | KILLS | LEAVES, .jobs = 2, .long_jobs = 40),
    SCENARIO(lives_of_a_client_come_in_turn, 2, MANUAL | LEAVES, .long_jobs = 40),
    SCENARIO(restarted_server_is_added, 3, MANUAL | LEAVES, .jobs = 2),
    SCENARIO(retried_receive_finds_the_new_worker, 3, MANUAL | LEAVES, .jobs = 2),
    SCENARIO(groups_fail_when_a_member_restarts, 3, MANUAL | LEAVES),
    SCENARIO(forgotten_peer_is_no_member, 3, MANUAL | LEAVES),
    SCENARIO(live_worker_keeps_its_id, 3, MANUAL | LEAVES | WARNS),
    SCENARIO(rank_of_a_job_stays_gone, 3, MANUAL | LEAVES | WARNS),
    {0}};
