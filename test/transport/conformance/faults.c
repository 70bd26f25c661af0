/* Peers that end, in every way and at any moment. */
#include "test/support/ranks/parcel.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LAST_WORDS = 200 };

/* The seed chooses how, so three jobs cover all the ways. */
static _Noreturn void end_somehow(void) {
    if (me.seed % 3 == 0)
        rank_die();
    if (me.seed % 3 == 1)
        CHECK_OK(rank_close());
    _exit(EXIT_SUCCESS);
}

static void check_all_calls_fail(int peer) {
    char byte = 0;
    opal_request request;
    CHECK_STATUS(opal_recv(me.worker, at(peer, OPAL_ANY_TAG), &byte, 1, NULL), OPAL_ERR_PEER_GONE);
    CHECK_STATUS(opal_probe(me.worker, at(peer, 1), OPAL_FOREVER, NULL, NULL), OPAL_ERR_PEER_GONE);
    CHECK_STATUS(opal_send(me.worker, at(peer, 1), &byte, 1), OPAL_ERR_PEER_GONE);
    CHECK_STATUS(opal_ssend(me.worker, at(peer, 1), &byte, 1), OPAL_ERR_PEER_GONE);
    CHECK_STATUS(opal_bsend(me.worker, at(peer, 1), &byte, 1), OPAL_ERR_PEER_GONE);
    opal_isend(me.worker, at(peer, 1), &byte, 1, &request);
    CHECK_STATUS(opal_request_test(&request), OPAL_ERR_PEER_GONE);
    CHECK_EQUAL(info_on(peer).state, OPAL_PEER_GONE);
    CHECK(*info_on(peer).detail);
}

/* The survivor makes no call from before the messages are sent until their sender has ended. */
static void last_messages_outlive_their_sender(void) {
    AT(link_with(me.next));
    if (me.id == 1) {
        AT(rank_hear(0));
        for (int i = 0; i < 20; i++)
            PUT(at(0, i), i, i);
        end_somehow();
    }
    rank_tell(1);
    AT(rank_await_end(1));
    /* Sending to a dead peer must not lose the messages that it had sent. */
    for (int i = 0; i < 3; i++)
        opal_send(me.worker, at(1, 1), "", 1);
    CHECK_STATUS(opal_recv(me.worker, at(1, 999), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_probe(me.worker, at(1, 19), 0, NULL, NULL));
    for (int i = 0; i < 20; i++)
        AT(parcel_expect(parcel_receive(i % 2 ? ANYTHING : at(1, i), SMALL), at(1, i), i, i));
    check_all_calls_fail(1);
}

/* Here the sender's first use of the link is also its last. */
static void first_message_outlives_its_sender(void) {
    if (me.id == 1) {
        PUT(at(0, 1), SMALL, 1);
        end_somehow();
    }
    AT(parcel_expect(parcel_receive(ANYTHING, SMALL), at(1, 1), SMALL, 1));
    check_all_calls_fail(1);
}

static void pending_requests_fail_and_others_go_on(void) {
    if (me.id == 1) {
        parcel_send(STANDARD, at(0, 7), LARGE, 7);
        PUT(at(0, 8), SMALL, 8);
        AT(rank_hear(0));
        end_somehow();
    }
    if (me.id == 2) {
        GET(at(0, 1), LARGE, 1);
        PUT(at(0, 9), LARGE, 9);
        return;
    }
    opal_message *large, *small;
    CHECK_OK(opal_probe(me.worker, at(1, 7), OPAL_FOREVER, NULL, &large));
    CHECK_OK(opal_probe(me.worker, at(1, 8), OPAL_FOREVER, NULL, &small));
    parcel *wildcard = parcel_receive(at(OPAL_ANY_PEER, 9), LARGE);
    parcel *doomed[] = {parcel_receive(at(1, 1), SMALL), parcel_receive(at(1, OPAL_ANY_TAG), LARGE),
                        parcel_send(SYNCHRONOUS, at(1, 1), SMALL, 0),
                        parcel_send(STANDARD, at(1, 1), LARGE, 0)};
    AT(linger());
    int64_t start = opal__now();
    rank_tell(1);
    for (size_t i = 0; i < OPAL_COUNT(doomed); i++)
        AT(parcel_end(doomed[i], OPAL_ERR_PEER_GONE));
    AT(check_soon(start, SECOND));

    parcel *in = parcel_create(LARGE);
    opal_irecv_claimed(me.worker, large, in->data, LARGE, &in->request);
    AT(parcel_end(in, OPAL_ERR_PEER_GONE));
    in = parcel_create(SMALL);
    CHECK_OK(opal_irecv_claimed(me.worker, small, in->data, SMALL, &in->request));
    AT(parcel_expect(in, at(1, 8), SMALL, 8));
    PUT(at(2, 1), LARGE, 1);
    AT(parcel_expect(wildcard, at(2, 9), LARGE, 9));
}

static void sends_queued_for_room_fail(void) {
    AT(link_with(me.next));
    if (me.id == 1) {
        AT(rank_hear_idle(0));
        rank_die();
    }
    parcel *out = fill_link(1, MOMENT);
    parcel *behind = parcel_send(SYNCHRONOUS, at(1, 1), SMALL, 0);
    parcel *cancelled = parcel_send(SYNCHRONOUS, at(1, 1), SMALL, 0);
    int64_t start = opal__now();
    rank_tell(1);
    AT(parcel_end(behind, OPAL_ERR_PEER_GONE));
    AT(check_soon(start, SECOND));
    CHECK(out->request.status != OPAL_PENDING); /* a socket's buffer may have grown for it */
    free(out);
    opal_request_cancel(&cancelled->request);
    AT(parcel_end(cancelled, OPAL_ERR_PEER_GONE));
}

static void errors_name_the_peer(void) {
    enum { ID = 4711007 };
    rank_open(NULL, &(opal_worker_options){.size = sizeof(opal_worker_options), .id = ID * me.id});
    rank_swap_addresses();
    rank_add_peers();
    if (me.id == 1) {
        CHECK_OK(opal_probe(me.worker, at(0, 1), OPAL_FOREVER, NULL, NULL));
        rank_die();
    }
    char *data = calloc(1, LARGE);
    parcel *in = parcel_receive(at(ID, 1), SMALL);
    CHECK_OK(opal_bsend(me.worker, at(ID, 1), data, LARGE));
    CHECK_STATUS(opal_ssend(me.worker, at(ID, 1), "", 1), OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "4711007");
    opal_last_error_set("%s", "");
    AT(parcel_end(in, OPAL_ERR_PEER_GONE));
    CHECK_CONTAINS(opal_last_error(), "4711007");
    opal_last_error_set("%s", "");
    CHECK_STATUS(opal_worker_flush(me.worker, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "4711007");
    free(data);
}

/* Each survivor's first use is of another kind. */
static void peer_ended_before_the_first_use(void) {
    AT(rank_meet());
    if (me.id == 0)
        end_somehow();
    AT(rank_await_end(0));
    int64_t start = opal__now();
    opal_status status = me.id == 1   ? opal_ssend(me.worker, at(0, 1), "", 1)
                         : me.id == 2 ? opal_recv(me.worker, at(0, 1), NULL, 0, NULL)
                                      : opal_probe(me.worker, at(0, 1), OPAL_FOREVER, NULL, NULL);
    CHECK_STATUS(status, OPAL_ERR_PEER_GONE);
    AT(check_soon(start, SECOND));
    check_all_calls_fail(0);
}

static void peer_ends_while_being_connected_to(void) {
    if (me.id == 1) {
        AT(rank_hear_idle(0));
        rank_die();
    }
    parcel *in = parcel_receive(at(1, 1), SMALL);
    AT(linger());
    int64_t start = opal__now();
    rank_tell(1);
    AT(parcel_end(in, OPAL_ERR_PEER_GONE));
    AT(check_soon(start, SECOND));
}

/* A peer that computes for a long time before its first call is not dead. */
static void slow_peer_is_not_gone(void) {
    if (me.id == 1) {
        nap(scaled(10 * MOMENT, 45 * SECOND));
        GET(at(0, 1), LARGE, 1);
    } else {
        PUT(at(1, 1), LARGE, 1);
    }
}

/* The last rank leaves a message with each of the others, who then close their ring without it. */
static void all_survivors_see_an_end_and_go_on(void) {
    int survivors = me.count - 1, victim = survivors;
    if (me.id == victim) {
        for (int peer = 0; peer < survivors; peer++) {
            AT(link_with(peer));
            PUT(at(peer, 2), SMALL, peer);
        }
        AT(rank_meet());
        end_somehow();
    }
    AT(link_with(victim));
    parcel *doomed = parcel_receive(at(victim, 1), SMALL);
    AT(rank_meet());
    AT(parcel_end(doomed, OPAL_ERR_PEER_GONE));
    GET(at(victim, 2), SMALL, me.id);
    check_all_calls_fail(victim);

    int previous = (me.id + survivors - 1) % survivors;
    parcel *out = parcel_send(SYNCHRONOUS, at((me.id + 1) % survivors, 3), MEDIUM, me.id);
    GET(at(previous, 3), MEDIUM, previous);
    AT(parcel_end(out, OPAL_OK));
}

/* ---- Barriers ---- */

static void barrier_waits_for_everyone(void) {
    for (int late = me.count - 1; late >= 0; late -= 1 + me.count / 8) {
        int64_t entered = 0;
        if (me.id == late) {
            AT(linger());
            entered = opal__now();
        }
        CHECK_OK(opal_barrier(me.worker));
        int64_t left = opal__now();
        for (int other = 0; me.id == late && other < me.count; other++)
            rank_write(other, &entered, sizeof entered);
        CHECK(rank_read(late, &entered, sizeof entered) && left >= entered);
    }
    for (int i = 0; i < 500 / me.count; i++)
        CHECK_OK(opal_barrier(me.worker));
}

/* The first to leave must not fail those who are still in the barrier. */
static void barrier_then_leaving_at_once(void) {
    CHECK_OK(opal_barrier(me.worker));
    end_somehow();
}

/* The survivors stay until all have failed, so none learns of it from another's end. */
static void barrier_fails_on_all_survivors(void) {
    if (me.seed % 2)
        CHECK_OK(opal_barrier(me.worker));
    AT(rank_meet());
    if (me.id == (int)(me.seed % me.count)) {
        nap(me.seed % 4 < 2 ? MOMENT : 0);
        end_somehow();
    }
    int64_t start = opal__now();
    CHECK_STATUS(opal_barrier(me.worker), OPAL_ERR_PEER_GONE);
    AT(check_soon(start, SECOND));
    CHECK_STATUS(opal_barrier(me.worker), OPAL_ERR_PEER_GONE);
}

/* ---- Being told ---- */

static int times_told[RANKS_MAX];

static void note_gone(void *arg, int peer, const char *reason) {
    CHECK(arg == times_told && peer > 0 && peer < me.count && *reason);
    times_told[peer]++;
    for (int i = 0; peer == 1 && i < LAST_WORDS; i++) {
        CHECK_OK(opal_probe(me.worker, at(1, i), 0, NULL, NULL));
        GET(at(1, i), SMALL, i);
    }
}

/*
 * Rank 1 sends just before it exits, 2 exited long before, 3 is never contacted, and 4 exits
 * unwatched.
 */
static void host_is_told_of_each_end(void) {
    AT(rank_meet());
    if (me.id != 0) {
        if (me.id != 2)
            AT(rank_hear(0));
        for (int i = 0; me.id == 1 && i < LAST_WORDS; i++)
            PUT(at(0, i), SMALL, i);
        end_somehow();
    }
    AT(rank_await_end(2));
    if (me.seed % 2)
        CHECK_STATUS(opal_recv(me.worker, at(2, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_worker_on_peer_gone(me.worker, note_gone, times_told));
    AT(linger());
    CHECK(times_told[1] + times_told[3] + times_told[4] == 0);
    int64_t start = opal__now();
    rank_tell(1);
    rank_tell(3);
    while (!times_told[1] || !times_told[2] || !times_told[3])
        CHECK_OK(opal_worker_progress(me.worker, OPAL_FOREVER));
    AT(check_soon(start, SECOND));

    CHECK_OK(opal_worker_on_peer_gone(me.worker, NULL, NULL));
    rank_tell(4);
    CHECK_STATUS(opal_recv(me.worker, at(4, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    AT(linger());
    for (int peer = 1; peer < me.count; peer++)
        CHECK_EQUAL(times_told[peer], peer != 4);
}

static void wildcard_fails_once_all_are_gone(void) {
    if (me.id != 0) {
        AT(link_with(0));
        AT(rank_hear(0));
        end_somehow();
    }
    AT(link_with(1));
    AT(link_with(2));
    parcel *in = parcel_receive(ANYTHING, SMALL);
    rank_tell(1);
    CHECK_STATUS(opal_recv(me.worker, at(1, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    CHECK_STATUS(opal_request_wait(&in->request, MOMENT), OPAL_ERR_TIMEOUT);
    rank_tell(2);
    AT(parcel_end(in, OPAL_ERR_PEER_GONE));
    CHECK_STATUS(opal_recv(me.worker, ANYTHING, NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    CHECK_STATUS(opal_probe(me.worker, ANYTHING, OPAL_FOREVER, NULL, NULL), OPAL_ERR_PEER_GONE);
    PUT(at(0, 1), SMALL, 1);
    AT(parcel_expect(parcel_receive(ANYTHING, SMALL), at(0, 1), SMALL, 1));
}

/* ---- Kills at random moments ---- */

enum { WINDOW = 8, STREAM_MAX = 400000 };

static size_t streamed_length(int serial) {
    uint64_t seed = me.seed * 1000003 + serial, number = test_random(&seed);
    return (number >> 8) % (number % 8 == 0 ? STREAM_MAX : number % 8 < 4 ? 9000 : 100);
}

static bool went_well(opal_request *request) {
    opal_status status = opal_request_wait(request, OPAL_FOREVER);
    if (status != OPAL_OK)
        check_status("a request of the stream", status, OPAL_ERR_PEER_GONE);
    return status == OPAL_OK;
}

/* Streams both ways until the peer has gone. Each rank counts its finished sends in `*finished`,
 * and returns how many messages it got, all of them whole. */
static int stream_with(int peer, atomic_int *finished) {
    int received = 0;
    for (int first = 0, failures = 0; failures == 0; first += WINDOW) {
        parcel *in[WINDOW], *out[WINDOW];
        for (int i = 0; i < WINDOW; i++) {
            in[i] = parcel_receive(at(peer, OPAL_ANY_TAG), streamed_length(first + i));
            out[i] = parcel_send(i == 5, at(peer, first + i), in[i]->size, first + i);
        }
        for (int i = 0; i < WINDOW; i++) {
            bool sent = went_well(&out[i]->request);
            *finished += sent;
            failures += !sent;
            free(out[i]);
        }
        for (int i = 0; i < WINDOW; i++) {
            if (!went_well(&in[i]->request)) {
                failures++;
                free(in[i]);
                continue;
            }
            received++;
            parcel_expect(in[i], at(peer, first + i), in[i]->size, first + i);
        }
    }
    return received;
}

/* Shared by the ranks of a job, since a killed rank can report nothing. */
static struct tally { atomic_int finished[RANKS_MAX]; } * tally;

static const char *share_tally(void) {
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return tally == MAP_FAILED ? "no shared memory for the tally" : NULL;
}

/* A timer kills rank 1 wherever it is, from before its link is made until it is in full flow. */
static void killed_at_a_random_moment(void) {
    tally->finished[me.id] = 0;
    if (strcmp(me.over->transport, "ucx") == 0 && me.id != 2) {
        if (me.id == 0 && me.seed == 1)
            test_skip(
                "ucx/killed_at_a_random_moment, while connecting",
                "UCX 1.13 can fail an assertion of its own then; docs/reference/ucx.md says so");
        AT(link_with(1 - me.id));
    }
    AT(rank_meet());
    if (me.id == 1) {
        uint64_t seed = me.seed, number = test_random(&seed);
        struct itimerspec when = {.it_value.tv_nsec = 1 + number % (100000 << me.seed % 9)};
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
        timer_t timer;
        CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
        CHECK(timer_settime(timer, 0, &when, NULL) == 0);
        AT(stream_with(0, &tally->finished[1]));
        rank_fail("the victim outlived its peer");
    }
    if (me.id == 0) {
        int64_t start = opal__now();
        int received = AT(stream_with(1, &tally->finished[0]));
        AT(check_soon(start, SECOND));
        AT(rank_await_end(1));
        /* The victim may have got one window ahead. */
        for (opal_received found;
             opal_probe(me.worker, at(1, OPAL_ANY_TAG), 0, &found, NULL) == 0;) {
            parcel *in = parcel_receive(found.envelope, found.length);
            received += went_well(&in->request);
            free(in);
        }
        CHECK_THAT(received >= tally->finished[1], "%d sends had finished, but only %d arrived",
                   tally->finished[1], received);
    }
    parcel *out = parcel_send(SYNCHRONOUS, at(2 - me.id, 1), STREAM_MAX, me.id);
    GET(at(2 - me.id, 1), STREAM_MAX, 2 - me.id);
    AT(parcel_end(out, OPAL_OK));
}

#define EACH_WAY .jobs = 3, .long_jobs = 30

const scenario fault_scenarios[] = {
    SCENARIO(last_messages_outlive_their_sender, 2, KILLS, EACH_WAY),
    SCENARIO(first_message_outlives_its_sender, 2, KILLS, EACH_WAY),
    SCENARIO(pending_requests_fail_and_others_go_on, 3, KILLS, EACH_WAY),
    SCENARIO(sends_queued_for_room_fail, 2, KILLS),
    SCENARIO(errors_name_the_peer, 2, KILLS | MANUAL),
    SCENARIO(peer_ended_before_the_first_use, 4, KILLS, EACH_WAY),
    SCENARIO(peer_ends_while_being_connected_to, 2, KILLS),
    SCENARIO(slow_peer_is_not_gone, 2),
    SCENARIO(barrier_waits_for_everyone, 5, ALONE),
    CROWD(barrier_waits_for_everyone, 0),
    SCENARIO(barrier_then_leaving_at_once, 5, KILLS, EACH_WAY),
    SCENARIO(barrier_fails_on_all_survivors, 6, KILLS, .jobs = 4, .long_jobs = 60),
    CROWD(barrier_fails_on_all_survivors, KILLS, .long_jobs = 12),
    SCENARIO(all_survivors_see_an_end_and_go_on, 4, KILLS, EACH_WAY),
    CROWD(all_survivors_see_an_end_and_go_on, KILLS, .long_jobs = 6),
    SCENARIO(host_is_told_of_each_end, 5, KILLS, EACH_WAY),
    SCENARIO(wildcard_fails_once_all_are_gone, 3, KILLS, EACH_WAY),
    SCENARIO(killed_at_a_random_moment, 3, KILLS | DATA_PATH, .jobs = 18, .long_jobs = 1000,
             .prepare = share_tally),
    {0}};
