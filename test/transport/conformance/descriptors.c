/* The limit on descriptors: hundreds of ranks fit under the usual one, and running out loses
 * nothing.
 */
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <fcntl.h>
#include <sys/resource.h>

static void skip_if_descriptors_are_not_ours(void) {
    if (me.over->hidden_threads)
        rank_skip("the limit would test the library under the transport");
}

/* Lowers the limit so that `room` more can be opened, or with -1 raises it again. */
static void leave_room_for(int room) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = room < 0 ? RANK_DESCRIPTORS : 0;
    while (room >= 0 && (room -= fcntl((int)limit.rlim_cur, F_GETFD) < 0) >= 0)
        limit.rlim_cur++;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

/* With an odd seed rank 0 names its senders first, so that every pair's connections cross. */
static void everyone_sends_to_one(void) {
    static parcel *in[RANKS_MAX];
    skip_if_descriptors_are_not_ours();
    if (me.id != 0) {
        PUT(at(0, 1), SMALL, 1);
        AT(rank_hear(0));
        return;
    }
    for (int id = 1; id < me.count; id++)
        in[id] = parcel_receive(at(me.seed % 2 ? id : OPAL_ANY_PEER, 1), SMALL);
    for (int id = 1; id < me.count; id++) {
        CHECK_OK(opal_request_wait(&in[id]->request, OPAL_FOREVER));
        AT(parcel_expect(in[id], in[id]->request.received.envelope, SMALL, 1));
    }
    for (int id = 1; id < me.count; id++) {
        CHECK_EQUAL(info_on(id).messages_received, 1);
        rank_tell(id);
    }
}

/* The senders stay, or with an odd seed have left by the time that there is room again. */
static void messages_wait_for_a_receiver_that_is_short(void) {
    skip_if_descriptors_are_not_ours();
    if (me.id == 0)
        leave_room_for(1);
    AT(rank_meet());
    if (me.id != 0) {
        PUT(at(0, 1), SMALL, 1);
        if (me.seed % 2)
            CHECK_OK(rank_close());
        else
            AT(rank_hear(0));
        return;
    }
    bool was_short = false;
    for (int received = 1; received < me.count;) {
        unsigned char bytes[SMALL];
        opal_status status = opal_recv(me.worker, ANYTHING, bytes, sizeof bytes, NULL);
        if (status == OPAL_ERR_SYSTEM && !was_short) {
            CHECK_CONTAINS(opal_last_error(), strerror(EMFILE));
            was_short = true;
            leave_room_for(-1);
            continue;
        }
        CHECK_OK(status);
        AT(pattern_check(bytes, SMALL, 1));
        received++;
    }
    CHECK(was_short || me.seed % 2);
    for (int id = 1; id < me.count && me.seed % 2 == 0; id++)
        rank_tell(id);
}

static void sender_that_is_short_keeps_its_peer(void) {
    skip_if_descriptors_are_not_ours();
    if (me.id == 1) {
        AT(rank_hear_idle(0));
        GET(at(0, 1), SMALL, 1);
        return;
    }
    leave_room_for(0);
    CHECK_STATUS(opal_bsend(me.worker, at(1, 1), "", 1), OPAL_ERR_SYSTEM);
    CHECK_CONTAINS(opal_last_error(), strerror(EMFILE));
    CHECK_STATUS(opal_recv(me.worker, ANYTHING, NULL, 0, NULL), OPAL_ERR_SYSTEM);
    CHECK_EQUAL(info_on(1).state, OPAL_PEER_UNUSED);
    leave_room_for(-1);
    rank_tell(1);
    PUT(at(1, 1), SMALL, 1);
}

/*
 * Both connect, unless rank 0 is so slow that its send first polls for connections again. Its
 * connection wins, and rank 1 has spent its last descriptor on the other.
 */
static void crossed_connections_do_not_hang_a_sender_that_is_short(void) {
    skip_if_descriptors_are_not_ours();
    if (me.id == 0) {
        opal_worker_progress(me.worker, 0);
        rank_tell(1);
        AT(rank_hear_idle(1));
        parcel *out = parcel_send(STANDARD, at(1, 1), SMALL, 0);
        GET(at(1, 2), SMALL, 1);
        GET(at(1, 2), LARGE, 2);
        AT(parcel_end(out, OPAL_OK));
        return;
    }
    AT(rank_hear_idle(0));
    leave_room_for(1);
    AT(parcel_end(parcel_send(BUFFERED, at(0, 2), SMALL, 1), OPAL_OK));
    rank_tell(0);
    parcel *out = parcel_send(STANDARD, at(0, 2), LARGE, 2);
    opal_status status = opal_request_wait(&out->request, OPAL_FOREVER);
    leave_room_for(-1);
    if (status != OPAL_OK) {
        CHECK_STATUS(status, OPAL_ERR_SYSTEM);
        CHECK_CONTAINS(opal_last_error(), strerror(EMFILE));
        AT(linger());
        PUT(at(0, 2), LARGE, 2);
    }
    free(out);
    GET(at(0, 1), SMALL, 0);
}

/* Ranks 1 and 2 connect to rank 0, which has no room for both. Rank 0 has connected to rank 3,
 * which dies. A send to it must end, and the messages of the others must come. */
static void death_is_seen_by_a_worker_that_is_short(void) {
    skip_if_descriptors_are_not_ours();
    if (me.id == 3) {
        AT(rank_hear_idle(0));
        rank_die();
    }
    if (me.id != 0) {
        AT(rank_hear_idle(0));
        parcel *out = parcel_send(STANDARD, at(0, 1), SMALL, me.id);
        rank_tell(0);
        AT(parcel_end(out, OPAL_OK));
        AT(rank_hear(0));
        return;
    }
    parcel *out = parcel_send(SYNCHRONOUS, at(3, 1), SMALL, 0);
    leave_room_for(0);
    for (int id = 1; id <= 2; id++) {
        rank_tell(id);
        AT(rank_hear_idle(id));
    }
    rank_tell(3);
    opal_status status = opal_request_wait(&out->request, OPAL_FOREVER);
    CHECK(status == OPAL_ERR_PEER_GONE || status == OPAL_ERR_SYSTEM);
    free(out);
    leave_room_for(-1);
    AT(linger());
    for (int id = 1; id <= 2; id++) {
        GET(at(id, 1), SMALL, id);
        rank_tell(id);
    }
}

const scenario descriptor_scenarios[] = {
    CROWD(everyone_sends_to_one, 0, .jobs = 2, .long_jobs = 2),
    SCENARIO(everyone_sends_to_one, 600, LONG_ONLY, .long_jobs = 2),
    SCENARIO(messages_wait_for_a_receiver_that_is_short, 8, WARNS | LEAVES, .jobs = 2,
             .long_jobs = 40),
    SCENARIO(sender_that_is_short_keeps_its_peer, 2, WARNS),
    SCENARIO(crossed_connections_do_not_hang_a_sender_that_is_short, 2, WARNS, .jobs = 4),
    SCENARIO(death_is_seen_by_a_worker_that_is_short, 4, WARNS | KILLS),
    {0}};
