/* Addresses, making links, choosing a transport, and what the worker tells of it. */
#include "test/support/ranks/parcel.h"

#include "mca/transport/core/address.h"
#include "opal/util/text.h"

static void info_tells_the_link_and_its_counts(void) {
    opal_peer_info info = info_on(me.next);
    CHECK(me.count == 1 || (info.state == OPAL_PEER_UNUSED && !*info.transport));
    CHECK(me.count == 1 || info_on(me.next).state == OPAL_PEER_UNUSED);
    rank_tell(me.next);
    AT(rank_hear_idle(me.previous));

    static const size_t lengths[] = {0, SMALL, LARGE, MEDIUM, 100000};
    size_t total = 0;
    for (size_t i = 0; i < OPAL_COUNT(lengths); i++) {
        parcel *out = parcel_send(i % MODE_COUNT, at(me.next, 1), lengths[i], i);
        GET(at(me.previous, 1), lengths[i], i);
        AT(parcel_end(out, OPAL_OK));
        total += lengths[i];
    }
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
    info = info_on(me.next);
    CHECK(info.state == OPAL_PEER_LINKED && strcmp(info.transport, me.over->transport) == 0);
    CHECK_EQUAL(info.messages_sent, OPAL_COUNT(lengths));
    CHECK_EQUAL(info.messages_received, OPAL_COUNT(lengths));
    CHECK_EQUAL(info.bytes_sent, total);
    CHECK_EQUAL(info.bytes_received, total);

    CHECK_STATUS(opal_worker_peer_info(me.worker, me.count, &info), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_worker_peer_info(me.worker, OPAL_ANY_PEER, &info), OPAL_ERR_ARGUMENT);
    info.size = 0;
    CHECK_STATUS(opal_worker_peer_info(me.worker, me.next, &info), OPAL_ERR_ARGUMENT);
}

static void info_remembers_the_dead(void) {
    if (me.id == 1) {
        PUT(at(0, 1), SMALL, 1);
        rank_die();
    }
    GET(at(1, 1), SMALL, 1);
    CHECK_STATUS(opal_recv(me.worker, at(1, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
    opal_peer_info info = info_on(1);
    CHECK(info.state == OPAL_PEER_GONE && *info.detail && info.bytes_received == SMALL);
    CHECK(strcmp(info.transport, me.over->transport) == 0);
}

static void open_with_list(const char *before, bool with_tested) {
    char list[80] = "";
    opal__append(list, sizeof list, "%s%s%s", before, with_tested ? "," : "",
                 with_tested ? me.over->transport : "");
    rank_join(list);
}

/* Only one of the two has another transport. The seed says which, and who speaks first. */
static void differing_lists_agree(void) {
    bool tests_sm = strcmp(me.over->transport, "sm") == 0, has_more = me.id == (int)(me.seed % 2);
    open_with_list(!has_more ? "self" : tests_sm ? "self,tcp" : "self,sm", true);
    if (me.seed % 4 < 2)
        AT(link_with(me.next));
    else if (me.id == 0)
        PUT(at(1, 1), LARGE, 1);
    else
        AT(parcel_expect(parcel_receive(ANYTHING, LARGE), at(0, 1), LARGE, 1));
    opal_peer_info info = info_on(me.next);
    CHECK(strcmp(info.transport, me.over->transport) == 0);
    if (has_more && !tests_sm)
        CHECK_CONTAINS(info.passed_over, "sm");
}

static void no_transport_in_common(void) {
    const char *other = strcmp(me.over->transport, "sm") == 0 ? "tcp" : "sm";
    open_with_list(me.id == 0 ? "self" : *other == 't' ? "self,tcp" : "self,sm", me.id == 0);
    for (int again = 0; again < 2; again++) {
        CHECK_STATUS(opal_send(me.worker, at(me.next, 1), "", 1), OPAL_ERR_UNREACHABLE);
        CHECK_CONTAINS(opal_last_error(), me.over->transport);
        CHECK_CONTAINS(opal_last_error(), other);
    }
    CHECK_STATUS(opal_recv(me.worker, at(me.next, 1), NULL, 0, NULL), OPAL_ERR_UNREACHABLE);
}

/* Ranks 0 and 1 have sm as well, and rank 2 does not. */
static void each_pair_uses_its_best_transport(void) {
    open_with_list(me.id == 2 ? "self" : "self,sm", true);
    for (int lap = 0; lap < 20; lap++) {
        if (me.id == 0)
            PUT(at(me.next, 1), lap % 2 ? LARGE : SMALL, lap);
        GET(at(me.previous, 1), lap % 2 ? LARGE : SMALL, lap);
        if (me.id != 0)
            PUT(at(me.next, 1), lap % 2 ? LARGE : SMALL, lap);
    }
    opal_peer_info info = info_on(me.next);
    CHECK_THAT(strcmp(info.transport, me.id == 0 ? "sm" : me.over->transport) == 0,
               "the link is %s; passed over: %s", info.transport, info.passed_over);
}

static void everyone_connects_at_once(void) {
    enum { EACH = 6 };
    parcel *out[RANKS_MAX][EACH];
    rank_tell(me.next);
    AT(rank_hear_idle(me.previous));
    for (int i = 0; i < EACH; i++)
        for (int peer = 0; peer < me.count; peer++)
            out[peer][i] = parcel_send(STANDARD, at(peer, 1), i == 3 ? 100000 : SMALL, me.id + i);
    for (int peer = 0; peer < me.count; peer++)
        for (int i = 0; i < EACH; i++)
            GET(at(peer, 1), i == 3 ? 100000 : SMALL, peer + i);
    for (int peer = 0; peer < me.count; peer++)
        for (int i = 0; i < EACH; i++)
            AT(parcel_end(out[peer][i], OPAL_OK));
}

/* Each starts its link before the other has made a call, and then one of them is slow. */
static void connections_cross(void) {
    parcel *out = parcel_send(STANDARD, at(me.next, 1), SMALL, me.id);
    rank_tell(me.next);
    AT(rank_hear_idle(me.previous));
    if (me.id == (int)(me.seed % 3))
        nap(MOMENT);
    GET(at(me.previous, 1), SMALL, me.previous);
    AT(parcel_end(out, OPAL_OK));
    AT(link_with(me.next));
}

static void stranger_with_the_address_is_answered(void) {
    rank_open(NULL, NULL);
    rank_swap_addresses();
    if (me.id == 1) {
        rank_add_peers();
        PUT(at(0, 1), LARGE, 1);
        GET(at(0, 2), LARGE, 2);
        return;
    }
    AT(parcel_expect(parcel_receive(ANYTHING, LARGE), at(1, 1), LARGE, 1));
    PUT(at(1, 2), LARGE, 2);
    rank_add_peers();
}

static void adding_peers(void) {
    const void *address = me.address[me.next].bytes;
    size_t length = me.address[me.next].length;
    int id = -1;
    CHECK_OK(opal_worker_add_peer(me.worker, address, length, &id));
    CHECK_EQUAL(id, me.next);
    for (size_t cut = 0; cut < length; cut++) {
        void *start = memcpy(malloc(cut + 1), address, cut);
        CHECK(opal_worker_add_peer(me.worker, start, cut, NULL) != OPAL_OK);
        free(start);
    }
    CHECK(opal_worker_add_peer(me.worker, NULL, length, NULL) != OPAL_OK);
    CHECK_STATUS(opal_worker_add_peer(me.worker, rank_place, strlen(rank_place), NULL),
                 OPAL_ERR_DAMAGED);

    opal_worker *twin;
    opal_worker_options options = {.size = sizeof options, .id = me.next};
    CHECK_OK(opal_worker_create(me.context, &options, &twin));
    address = opal_worker_address(twin, &length);
    CHECK_STATUS(opal_worker_add_peer(me.worker, address, length, NULL), OPAL_ERR_EXISTS);
    CHECK_OK(opal_worker_destroy(twin));
    AT(link_with(me.next));
}

static void bad_worker_options(void) {
    const opal_worker_options bad[] = {{.size = 0},
                                       {.size = sizeof *bad, .id = -1},
                                       {.size = sizeof *bad, .id = OPAL_PEER_MAX + 1},
                                       {.size = sizeof *bad, .flags = 1U << 30}};
    opal_worker *worker;
    for (size_t i = 0; i < OPAL_COUNT(bad); i++)
        CHECK_THAT(opal_worker_create(me.context, &bad[i], &worker) != OPAL_OK,
                   "options %zu were accepted", i);
    CHECK_OK(opal_worker_destroy(NULL));
    CHECK_OK(opal_worker_create(me.context, NULL, &worker));
    CHECK_OK(opal_bsend(worker, at(0, 1), "", 1));
    CHECK_OK(opal_recv(worker, at(0, 1), &(char){0}, 1, NULL));
    CHECK_OK(opal_worker_destroy(worker));
}

static int times_looked_up[RANKS_MAX];

static opal_status look_up(void *arg, int peer, const void **address, size_t *length) {
    CHECK(arg == times_looked_up && peer >= 0 && peer <= me.count);
    if (peer == me.count)
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "the directory has no such entry");
    times_looked_up[peer]++;
    *address = me.address[peer].bytes;
    *length = me.address[peer].length;
    return OPAL_OK;
}

static void addresses_are_looked_up_on_first_use(void) {
    rank_open(NULL, &(opal_worker_options){.size = sizeof(opal_worker_options),
                                           .id = me.id,
                                           .peers = me.count + 1,
                                           .lookup = look_up,
                                           .lookup_arg = times_looked_up});
    rank_swap_addresses();
    for (int i = 0; i < 3; i++) {
        PUT(at(me.next, 1), SMALL, i);
        GET(at(me.previous, 1), SMALL, i);
    }
    int opposite = (me.id + 2) % me.count;
    CHECK_EQUAL(info_on(opposite).state, OPAL_PEER_UNUSED);
    CHECK(times_looked_up[opposite] == 0 && times_looked_up[me.next] <= 1);
    CHECK(opal_send(me.worker, at(me.count, 1), "", 1) != OPAL_OK);
    CHECK_CONTAINS(opal_last_error(), "the directory has no such entry");
    CHECK_STATUS(opal_send(me.worker, at(me.count + 1, 1), "", 1), OPAL_ERR_ARGUMENT);
}

/* An intruder knows where the worker listens, and all of its secret but one bit. */
static void only_the_whole_address_lets_in(void) {
    unsigned char *secret = (unsigned char *)me.address[0].bytes + OPAL_IDENTITY_SIZE;
    for (int byte = 0; me.id == 1 && byte < OPAL_SECRET_SIZE; byte += 5) {
        opal_worker *intruder;
        opal_worker_options options = {.size = sizeof options, .id = 1};
        CHECK_OK(opal_worker_create(me.context, &options, &intruder));
        secret[byte] ^= 1;
        CHECK_OK(opal_worker_add_peer(intruder, me.address[0].bytes, me.address[0].length, NULL));
        secret[byte] ^= 1;
        CHECK_STATUS(opal_ssend(intruder, at(0, 1), "", 1), OPAL_ERR_PEER_GONE);
        CHECK_OK(opal_worker_destroy(intruder));
    }
    AT(rank_meet());
    CHECK_EQUAL(info_on(me.next).state, OPAL_PEER_UNUSED);
    CHECK_EQUAL(info_on(me.next).messages_received, 0);
    AT(rank_meet());
    AT(link_with(me.next));
}

/* A second worker with a linked peer's id holds the address, but must not take over the link. */
static void twin_does_not_take_over_a_link(void) {
    AT(link_with(me.next));
    if (me.id == 1) {
        opal_worker *twin;
        opal_worker_options options = {.size = sizeof options, .id = 1};
        CHECK_OK(opal_worker_create(me.context, &options, &twin));
        CHECK_OK(opal_worker_add_peer(twin, me.address[0].bytes, me.address[0].length, NULL));
        CHECK_STATUS(opal_ssend(twin, at(0, 1), "", 1), OPAL_ERR_PEER_GONE);
        CHECK_OK(opal_worker_destroy(twin));
    }
    AT(rank_meet());
    AT(check_nothing_comes(at(OPAL_ANY_PEER, 1)));
    AT(link_with(me.next));
}

/* Nobody sends, so the only links are those that watch for the last peer's end. */
static void wildcards_link_no_rank_to_all(void) {
    AT(check_nothing_comes(ANYTHING));
    AT(rank_meet());
    for (int id = 0; id < me.count; id++)
        if (id != me.id && id != me.next && id != me.previous)
            CHECK_EQUAL(info_on(id).state, OPAL_PEER_UNUSED);
    CHECK(info_on(me.next).state != OPAL_PEER_UNUSED);
    AT(rank_meet());
}

/* With an odd seed the ranks are a job, whose visitor may even have the next id. */
static void visitor_takes_no_part_in_the_barrier(void) {
    bool job = me.seed % 2;
    opal_worker_options options = {.size = sizeof options,
                                   .id = me.id,
                                   .peers = job ? me.count : 0,
                                   .lookup = job ? look_up : NULL,
                                   .lookup_arg = times_looked_up};
    rank_open(NULL, &options);
    rank_swap_addresses();
    if (!job)
        rank_add_peers();
    opal_worker *visitor = NULL;
    if (me.id == 0) {
        options = (opal_worker_options){.size = sizeof options, .id = job ? me.count : 100};
        CHECK_OK(opal_worker_create(me.context, &options, &visitor));
        CHECK_OK(opal_worker_add_peer(visitor, me.address[0].bytes, me.address[0].length, NULL));
        CHECK_OK(opal_bsend(visitor, at(0, 1), "", 0));
        while (opal_probe(me.worker, ANYTHING, MOMENT / 20, NULL, NULL))
            opal_worker_progress(visitor, 0);
    }
    CHECK_OK(opal_barrier(me.worker));
    opal_worker_destroy(visitor);
    AT(linger());
    CHECK_OK(opal_barrier(me.worker));
    AT(rank_meet());
}

const scenario peer_scenarios[] = {
    SCENARIO(info_tells_the_link_and_its_counts, 2, ALONE),
    SCENARIO(info_remembers_the_dead, 2, KILLS),
    SCENARIO(differing_lists_agree, 2, MANUAL, .jobs = 4, .long_jobs = 40),
    SCENARIO(no_transport_in_common, 2, MANUAL | WARNS),
    SCENARIO(each_pair_uses_its_best_transport, 3, MANUAL),
    SCENARIO(everyone_connects_at_once, 8, DATA_PATH, .jobs = 2, .long_jobs = 100),
    CROWD(everyone_connects_at_once, 0, .long_jobs = 5),
    SCENARIO(connections_cross, 2, .jobs = 3, .long_jobs = 300),
    SCENARIO(stranger_with_the_address_is_answered, 2, MANUAL),
    SCENARIO(adding_peers, 2),
    SCENARIO(bad_worker_options, 1, ALONE),
    SCENARIO(addresses_are_looked_up_on_first_use, 4, MANUAL | WARNS),
    SCENARIO(only_the_whole_address_lets_in, 2, WARNS),
    SCENARIO(twin_does_not_take_over_a_link, 2, WARNS),
    SCENARIO(wildcards_link_no_rank_to_all, 8),
    SCENARIO(visitor_takes_no_part_in_the_barrier, 3, MANUAL | LEAVES, .jobs = 2, .long_jobs = 2),
    {0}};
