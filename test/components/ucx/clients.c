/* Links from opal_worker_connect() over UCX, which pairs the endpoints of two workers by itself;
 * and disconnecting a peer while UCX holds a buffer. */
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <signal.h>
#include <unistd.h>

enum { LINKS = 4, HELLO_TAG = 9 };

static char address[8192];

static void open_and_swap(void) {
    opal_worker_options options = {.size = sizeof options, .flags = OPAL_WORKER_SERVER};
    rank_open(NULL, &options);
    CHECK(strlen(opal_worker_address_text(me.worker)) < sizeof address);
    memcpy(address, opal_worker_address_text(me.worker),
           strlen(opal_worker_address_text(me.worker)) + 1);
    rank_write(me.next, address, sizeof address);
    CHECK(rank_read_idle(me.next, address, sizeof address));
}

/* Both ranks know a link by an index, which its first message carries. */
static int peers[2 * LINKS];

static void start_link(int index) {
    CHECK_OK(opal_worker_connect(me.worker, address, &peers[index]));
    CHECK_OK(opal_bsend(me.worker, at(peers[index], HELLO_TAG), &index, sizeof index));
}

static void accept_link(void) {
    int index;
    opal_received from;
    CHECK_OK(opal_recv(me.worker, at(OPAL_ANY_PEER, HELLO_TAG), &index, sizeof index, &from));
    peers[index] = from.envelope.peer;
}

static void use_link(int index) {
    for (size_t length = SMALL; length < LARGE; length *= 100) {
        parcel *out = parcel_send(STANDARD, at(peers[index], 1), length, index);
        GET(at(peers[index], 1), length, index);
        AT(parcel_end(out, OPAL_OK));
    }
}

static void end_link(int index) {
    AT(rank_meet());
    if (me.id == (int)(test_random(&me.seed) % 2))
        CHECK_OK(opal_worker_disconnect(me.worker, peers[index]));
    CHECK_STATUS(opal_recv(me.worker, at(peers[index], 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
}

static void end_links_one_by_one(int count) {
    for (int first = 0; first < count; first++) {
        for (int i = first; i < count; i++)
            use_link(i);
        end_link(first);
    }
}

static void links_to_one_worker_end_separately(void) {
    open_and_swap();
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < LINKS; i++)
            me.id == 0 ? start_link(i) : accept_link();
        end_links_one_by_one(LINKS);
    }
}

static void links_that_cross_end_separately(void) {
    open_and_swap();
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < LINKS; i++)
            start_link(2 * i + me.id);
        for (int i = 0; i < LINKS; i++)
            accept_link();
        end_links_one_by_one(2 * LINKS);
    }
}

/* The peer makes no call until the attempt has been given up. */
static void abandoned_attempt_harms_no_later_link(void) {
    open_and_swap();
    if (me.id == 0) {
        CHECK_OK(opal_worker_connect(me.worker, address, &peers[0]));
        AT(linger());
        CHECK_OK(opal_worker_disconnect(me.worker, peers[0]));
        rank_tell(1);
    } else {
        AT(rank_hear_idle(0));
    }
    for (int i = 0; i < LINKS; i++)
        me.id == 0 ? start_link(i) : accept_link();
    end_links_one_by_one(LINKS);
}

/* Rank 1 makes a new worker with its id, which rank 0 learns of from its hello alone. */
static void restarted_worker_is_accepted(void) {
    rank_open(NULL, &(opal_worker_options){sizeof(opal_worker_options), OPAL_WORKER_SERVER, me.id});
    rank_swap_addresses();
    for (int life = 0; life < 3; life++) {
        if (me.id == 0) {
            AT(parcel_expect(parcel_receive(at(OPAL_ANY_PEER, 1), LARGE), at(1, 1), LARGE, life));
            PUT(at(1, 1), LARGE, life);
            AT(rank_meet());
            continue;
        }
        rank_add_peers();
        PUT(at(0, 1), LARGE, life);
        GET(at(0, 1), LARGE, life);
        AT(rank_meet());
        CHECK_OK(rank_close());
        rank_open(NULL, NULL);
    }
}

/* Rank 1 stops after so many polls that the seed's message is not yet asked for, or under way. The
 * seed also says who sends. */
static void stopped_peer_is_disconnected_at_once(void) {
    enum { LENGTH = 32 << 20, REUSED = 0x5a };
    bool sends = me.id == (int)(me.seed % 2);
    pid_t other = getpid();
    rank_write(me.next, &other, sizeof other);
    CHECK(rank_read(me.next, &other, sizeof other));
    for (int i = 0; i < 2; i++)
        AT(link_with(me.next));
    parcel *own = sends ? parcel_send(STANDARD, at(me.next, 1), LENGTH, 1)
                        : parcel_receive(at(me.next, 1), LENGTH);
    unsigned char first = own->data[0];
    if (!sends) {
        if (me.seed / 2 % 2)
            while (own->data[0] == first && opal_request_test(&own->request) == OPAL_PENDING)
                continue;
        kill(me.id ? getpid() : other, me.id ? 0 : SIGSTOP);
        rank_tell(me.next);
        if (me.id == 1)
            raise(SIGSTOP);
    } else {
        AT(rank_hear(me.next));
    }
    if (me.id == 1) {
        opal_status status = opal_request_wait(&own->request, OPAL_FOREVER);
        if (status == OPAL_OK && !sends)
            AT(pattern_check(own->data, LENGTH, 1));
        rank_tell(0);
        free(own);
        return;
    }
    char state[256] = "";
    while (!strstr(state, ") T "))
        test_read(state, sizeof state - 1, "/proc/%d/stat", other);
    AT(linger());
    int64_t start = opal__now();
    CHECK_OK(opal_worker_disconnect(me.worker, 1));
    AT(check_soon(start, SECOND / 2));
    CHECK(own->request.status != OPAL_PENDING);
    memset(own->data, REUSED, LENGTH);
    kill(other, SIGCONT);
    AT(rank_hear(1));
    for (size_t i = 0; i < LENGTH; i++)
        REQUIRE(own->data[i] == REUSED, "byte %zu was written after the disconnection", i);
    free(own);
}

#define UCX .only = "ucx"

static const scenario client_scenarios[] = {
    SCENARIO(links_to_one_worker_end_separately, 2, MANUAL, UCX, .long_jobs = 20),
    SCENARIO(links_that_cross_end_separately, 2, MANUAL, UCX, .long_jobs = 20),
    SCENARIO(abandoned_attempt_harms_no_later_link, 2, MANUAL | LEAVES, UCX, .long_jobs = 20),
    SCENARIO(restarted_worker_is_accepted, 2, MANUAL | LEAVES, UCX, .long_jobs = 20),
    SCENARIO(stopped_peer_is_disconnected_at_once, 2, 0, UCX, .jobs = 4, .long_jobs = 20),
    {0}};

const scenario *const scenario_lists[] = {client_scenarios, NULL};
