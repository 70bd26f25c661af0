/* Buffered sends: their buffer, its capacity, flushing and closing. */
#include "test/support/ranks/parcel.h"

enum { CAPACITY = 4 << 20, LARGEST = CAPACITY - OPAL_BSEND_OVERHEAD };
#define SIZED "transport_base_bsend_buffer", "4m"

/* One try, after which the caller's bytes are gone. */
static opal_status try_bsend(int peer, size_t length, int key) {
    char *data = malloc(length + 1);
    pattern_fill(data, length, key);
    opal_status status = opal_bsend(me.worker, at(peer, key), data, length);
    memset(data, 0, length);
    __asm__ volatile("" : : "r"(data) : "memory"); /* or the compiler drops the overwriting */
    free(data);
    return status;
}

/* Sends until the buffer is full, to a receiver that makes no call meanwhile. */
static void fill_while_receiver_idles(size_t length) {
    int count = 0;
    if (me.id == 0) {
        opal_status status;
        while ((status = try_bsend(1, length, count)) == OPAL_OK)
            count++;
        CHECK_STATUS(status, OPAL_AGAIN);
        CHECK(count >= (int)(CAPACITY / (length + OPAL_BSEND_OVERHEAD)));
        rank_write(1, &count, sizeof count);
        CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
    } else {
        CHECK(rank_read_idle(0, &count, sizeof count));
        for (int i = 0; i < count; i++)
            AT(parcel_expect(parcel_receive(ANYTHING, length), at(0, i), length, i));
        AT(check_nothing_comes(ANYTHING));
    }
    AT(rank_meet());
}

/* The first round has no link yet. The others fill the link, and then the buffer. */
static void full_buffer_neither_blocks_nor_loses(void) {
    static const size_t lengths[] = {MEDIUM, SMALL, MEDIUM, 100000, LARGE};
    for (size_t i = 0; i < OPAL_COUNT(lengths); i++)
        fill_while_receiver_idles(lengths[i]);
}

static void small_message_takes_no_space(void) {
    AT(link_with(me.next));
    CHECK_OK(try_bsend(me.next, LARGEST, 1));
    CHECK_STATUS(try_bsend(me.next, LARGE, 2), OPAL_AGAIN);
    for (int i = 10; i < 30; i++)
        CHECK_OK(try_bsend(me.next, SMALL, i));
    AT(rank_meet());
    for (int i = 10; i < 30; i++)
        GET(at(me.previous, i), SMALL, i);
    GET(at(me.previous, 1), LARGEST, 1);
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
}

static void small_message_needs_no_further_call(void) {
    AT(link_with(me.next));
    for (int i = 0; i < 20; i++) {
        if (me.id == 0)
            CHECK_OK(try_bsend(1, SMALL, i));
        else
            GET(at(0, i), SMALL, i);
    }
    if (me.id == 0)
        AT(rank_hear_idle(1));
    else
        rank_tell(0);
}

static void message_that_can_never_fit(void) {
    CHECK_STATUS(try_bsend(me.next, CAPACITY + 1, 1), OPAL_ERR_NO_SPACE);
    CHECK_CONTAINS(opal_last_error(), "transport_base_bsend_buffer");
    CHECK_OK(opal_worker_flush(me.worker, 0));
    AT(check_nothing_comes(ANYTHING));
}

/* Fills the buffer with random sizes, and has them received in a random order. Every rank draws
 * the same numbers, but only a sender knows how many fitted. */
static void mix_sizes(void) {
    size_t lengths[48];
    int sent = 0, count, order[OPAL_COUNT(lengths)];
    for (size_t i = 0; i < OPAL_COUNT(lengths); i++) {
        lengths[i] = test_random(&me.seed) % (i % 3 ? 400000 : 5000);
        size_t other = test_random(&me.seed) % (i + 1);
        order[i] = other == i ? 0 : order[other];
        order[other] = (int)i;
    }
    while (sent < (int)OPAL_COUNT(lengths) && try_bsend(me.next, lengths[sent], sent) == OPAL_OK)
        sent++;
    rank_write(me.next, &sent, sizeof sent);
    CHECK(rank_read(me.previous, &count, sizeof count));
    CHECK(count >= CAPACITY / (400000 + OPAL_BSEND_OVERHEAD));
    for (size_t i = 0; i < OPAL_COUNT(lengths); i++)
        if (order[i] < count)
            GET(at(me.previous, order[i]), lengths[order[i]], order[i]);
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
}

static void all_capacity_comes_back(void) {
    for (size_t round = 0; round < scaled(6, 300); round++) {
        mix_sizes();
        CHECK_OK(try_bsend(me.next, LARGEST, 99));
        GET(at(me.previous, 99), LARGEST, 99);
        CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
    }
}

/* A program that only ever retries must make progress too. */
static void retrying_alone_makes_room(void) {
    for (int i = 0; i < 12; i++) {
        opal_status status = OPAL_OK;
        MARK();
        while (me.id == 0 && (status = try_bsend(1, LARGE, i)) == OPAL_AGAIN)
            continue;
        CHECK_OK(status);
        if (me.id == 1)
            GET(at(0, i), LARGE, i);
    }
}

static void attached_buffer(void) {
    enum { SIZE = 2 * (LARGE + OPAL_BSEND_OVERHEAD) };
    parcel *memory = parcel_create(SIZE);
    CHECK_OK(opal_worker_attach_buffer(me.worker, memory->data + 1, SIZE - 1));
    CHECK_OK(opal_worker_attach_buffer(me.worker, memory->data, SIZE));
    CHECK_STATUS(try_bsend(me.next, SIZE + 1, 0), OPAL_ERR_NO_SPACE);
    CHECK_OK(try_bsend(me.next, LARGE, 1));
    CHECK_OK(try_bsend(me.next, LARGE, 2));
    CHECK_STATUS(try_bsend(me.next, LARGE, 3), OPAL_AGAIN);
    char start[64];
    pattern_fill(start, sizeof start, 2);
    CHECK(memmem(memory->data, SIZE, start, sizeof start));
    CHECK_STATUS(opal_worker_attach_buffer(me.worker, NULL, 0), OPAL_ERR_STATE);
    AT(rank_meet());

    GET(at(me.previous, 2), LARGE, 2);
    GET(at(me.previous, 1), LARGE, 1);
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
    CHECK_OK(opal_worker_attach_buffer(me.worker, NULL, 0));
    CHECK_OK(opal_isend(me.worker, at(OPAL_NULL_PEER, 0), NULL, 0, &memory->request));
    AT(parcel_end(memory, OPAL_OK)); /* which checks its guards */
    CHECK_OK(try_bsend(me.next, LARGEST, 4));
    GET(at(me.previous, 4), LARGEST, 4);
}

static void flush_reports_what_still_waits(void) {
    for (int i = 0; i < 3; i++)
        CHECK_OK(try_bsend(me.next, LARGE, i));
    int64_t start = opal__now();
    CHECK_STATUS(opal_worker_flush(me.worker, MOMENT), OPAL_ERR_TIMEOUT);
    CHECK_CONTAINS(opal_last_error(), "3 ");
    CHECK(opal__now() - start >= MOMENT);
    AT(rank_meet());
    for (int i = 0; i < 3; i++)
        GET(at(me.previous, i), LARGE, i);
    CHECK_OK(opal_worker_flush(me.worker, OPAL_FOREVER));
}

static void flush_reports_what_was_lost(void) {
    if (me.id == 1) {
        CHECK_OK(opal_probe(me.worker, at(0, 2), OPAL_FOREVER, NULL, NULL));
        rank_die();
    }
    if (me.id == 2) {
        GET(at(0, 7), LARGEST, 7);
        return;
    }
    for (int i = 0; i < 3; i++)
        CHECK_OK(try_bsend(1, LARGE, i));
    CHECK_STATUS(opal_worker_flush(me.worker, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "3 ");
    CHECK_OK(opal_worker_flush(me.worker, 0));
    CHECK_STATUS(try_bsend(1, SMALL, 0), OPAL_ERR_PEER_GONE);
    CHECK_OK(try_bsend(2, LARGEST, 7));
}

static size_t closing_length(int i) {
    return i % 1000 == 500 ? 300000 : i % 200;
}

static void close_delivers_what_is_pending(void) {
    enum { COUNT = 3000 };
    if (me.id == 0) {
        for (int i = 0; i < COUNT; i++)
            CHECK_OK(try_bsend(1, closing_length(i), i));
        rank_tell(1);
        CHECK_OK(rank_close());
        return;
    }
    AT(rank_hear_idle(0));
    nap(MOMENT);
    for (int i = 0; i < COUNT; i++)
        GET(at(0, i), closing_length(i), i);
}

/* Closing a socket with unread bytes in it resets the connection, which can destroy what was on
 * its way out. */
static void close_with_unread_messages_loses_none(void) {
    enum { COUNT = 2000, LENGTH = 60 };
    AT(link_with(me.next));
    if (me.id == 0) {
        for (int i = 0; i < COUNT; i++)
            CHECK_OK(try_bsend(1, LENGTH, i));
        rank_tell(1);
        CHECK_OK(rank_close());
        return;
    }
    AT(rank_hear_idle(0));
    for (int i = 0; i < COUNT; i++) {
        try_bsend(0, SMALL, i);
        GET(at(0, i), LENGTH, i);
    }
    opal_status status = rank_close();
    CHECK(status == OPAL_OK || status == OPAL_ERR_PEER_GONE);
}

static void close_gives_up_at_its_deadline(void) {
    if (me.id == 1) {
        AT(rank_hear(0));
        return;
    }
    CHECK_OK(try_bsend(me.next, LARGE, 1));
    CHECK_OK(try_bsend(me.next, LARGE, 2));
    int64_t start = opal__now();
    CHECK_STATUS(rank_close(), OPAL_ERR_TIMEOUT);
    CHECK_CONTAINS(opal_last_error(), "2 ");
    CHECK(opal__now() - start >= OPAL_MILLISECONDS(100));
    AT(check_soon(start, SECOND));
    rank_tell(me.next);
}

const scenario bsend_scenarios[] = {
    SCENARIO(full_buffer_neither_blocks_nor_loses, 2, WARNS, {SIZED}),
    SCENARIO(small_message_takes_no_space, 2, ALONE, {SIZED, LARGE_WAITS}),
    SCENARIO(small_message_needs_no_further_call, 2, 0, {SIZED}),
    SCENARIO(message_that_can_never_fit, 2, ALONE, {SIZED, LARGE_WAITS}),
    SCENARIO(all_capacity_comes_back, 2, ALONE, {SIZED}),
    SCENARIO(retrying_alone_makes_room, 2, 0, {SIZED}),
    SCENARIO(attached_buffer, 2, ALONE, {SIZED, LARGE_WAITS}),
    SCENARIO(flush_reports_what_still_waits, 2, ALONE, {SIZED, LARGE_WAITS}),
    SCENARIO(flush_reports_what_was_lost, 3, KILLS, {SIZED}),
    SCENARIO(close_delivers_what_is_pending, 2, DATA_PATH | LEAVES,
             {SIZED, "transport_base_close_timeout", "100s"}),
    SCENARIO(close_with_unread_messages_loses_none, 2, LEAVES,
             {SIZED, "transport_base_close_timeout", "100s"}, .jobs = 2, .long_jobs = 100),
    SCENARIO(close_gives_up_at_its_deadline, 2, WARNS | LEAVES,
             {SIZED, "transport_base_close_timeout", "100ms"}),
    {0}};
