/* Gathered sends and scattered receives. */
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

enum { GAP_MOST = 9, GAP_BYTE = 0x5a };

/* A message in pieces. They are in `room` in reverse order, with gaps between them. */
typedef struct mosaic {
    opal_request request;
    size_t length, count, room_size;
    opal_piece *pieces;
    unsigned char *room;
} mosaic;

static size_t random_below(size_t bound) {
    return (size_t)(test_random(&me.seed) % bound);
}

static int by_length(const void *left, const void *right) {
    size_t a = ((const opal_piece *)left)->length, b = ((const opal_piece *)right)->length;
    return (a > b) - (a < b);
}

/* Gives the pieces random lengths that add up to `length`. One in eight or more is empty. */
static void cut(opal_piece *pieces, size_t count, size_t length) {
    for (size_t i = 0; i < count; i++)
        pieces[i].length = i == 0            ? length
                           : random_below(8) ? random_below(length + 1)
                                             : pieces[i - 1].length;
    qsort(pieces, count, sizeof *pieces, by_length);
    for (size_t i = count; i-- > 1;)
        pieces[i].length -= pieces[i - 1].length;
}

static mosaic *mosaic_create(size_t length, size_t count) {
    size_t room_size = length + (count + 1) * GAP_MOST;
    mosaic *made = malloc(sizeof *made + count * sizeof(opal_piece) + room_size);
    CHECK(made);
    *made = (mosaic){.length = length, .count = count, .room_size = room_size};
    made->pieces = (opal_piece *)(made + 1);
    made->room = memset(made->pieces + count, GAP_BYTE, room_size);
    cut(made->pieces, count, length);
    unsigned char *end = made->room + room_size;
    for (opal_piece *piece = made->pieces; piece < made->pieces + count; piece++) {
        end -= piece->length + random_below(GAP_MOST + 1);
        piece->data = piece->length ? end : NULL;
    }
    return made;
}

static mosaic *mosaic_filled(size_t length, size_t count, uint64_t key) {
    mosaic *made = mosaic_create(length, count);
    unsigned char *whole = malloc(length + 1);
    CHECK(whole);
    pattern_fill(whole, length, key);
    for (size_t i = 0, done = 0; i < count; done += made->pieces[i++].length)
        if (made->pieces[i].length)
            memcpy(made->pieces[i].data, whole + done, made->pieces[i].length);
    free(whole);
    return made;
}

/* A failure to start shows in the request. */
static mosaic *start_send(mosaic *out, opal_envelope to) {
    opal_isendv(me.worker, to, out->pieces, out->count, &out->request);
    return out;
}

static mosaic *start_receive(mosaic *in, opal_envelope from) {
    opal_irecvv(me.worker, from, in->pieces, in->count, &in->request);
    return in;
}

static void mosaic_end(mosaic *done, opal_status expected) {
    REQUIRE(opal_request_wait(&done->request, OPAL_FOREVER) == expected, "it ended as %s: %s",
            opal_status_text(done->request.status), opal_last_error());
    free(done);
}

/* Checks that the first `stored` bytes are those of the key, and that no other was written. */
static void check_stored(mosaic *in, size_t stored, uint64_t key) {
    unsigned char *whole = malloc(stored + 1);
    CHECK(whole);
    size_t done = 0;
    for (const opal_piece *piece = in->pieces; done < stored; piece++) {
        size_t size = piece->length < stored - done ? piece->length : stored - done;
        if (size) {
            memcpy(whole + done, piece->data, size);
            memset(piece->data, GAP_BYTE, size);
        }
        done += size;
    }
    pattern_check(whole, stored, key);
    free(whole);
    REQUIRE(in->room[0] == GAP_BYTE && memcmp(in->room, in->room + 1, in->room_size - 1) == 0,
            "a byte outside the message was written");
}

static void mosaic_expect(mosaic *in, opal_envelope from, size_t length, uint64_t key) {
    bool fits = length <= in->length;
    check_status("the receive", opal_request_wait(&in->request, OPAL_FOREVER),
                 fits ? OPAL_OK : OPAL_ERR_TRUNCATED);
    check_received(&in->request.received, from, length);
    check_stored(in, fits ? length : in->length, key);
    free(in);
}

/* Passes a message around the ring. All ranks draw the same numbers, so they keep in step. */
static void pass_on(size_t length, size_t pieces_out, size_t capacity, size_t pieces_in,
                    bool posted) {
    opal_envelope to = at(me.next, 1), from = at(me.previous, 1);
    uint64_t key = test_random(&me.seed);
    snprintf(rank_note, sizeof rank_note, "%zu in %zu to %zu in %zu", length, pieces_out, capacity,
             pieces_in);
    mosaic *out = mosaic_filled(length, pieces_out, key), *in = mosaic_create(capacity, pieces_in);
    if (posted) {
        start_receive(in, from);
        AT(rank_meet());
        start_send(out, to);
    } else {
        start_send(out, to);
        CHECK_OK(opal_probe(me.worker, from, OPAL_FOREVER, NULL, NULL));
        start_receive(in, from);
    }
    AT(mosaic_expect(in, from, length, key));
    CHECK_OK(opal_request_wait(&out->request, OPAL_FOREVER));
    AT(check_received(&out->request.received, to, length));
    free(out);
}

/* Each power of two is as likely as the next. */
static size_t random_size(unsigned bits) {
    return random_below((size_t)2 << random_below(bits));
}

static void pieces_are_cut_at_random(void) {
    for (size_t i = 0; i < scaled(150, 5000); i++) {
        size_t length = random_size(i % 8 ? 18 : 22);
        size_t capacities[] = {length, length, length + random_size(18), random_below(length + 1)};
        size_t pieces_out = 1 + random_size(11), pieces_in = 1 + random_size(11);
        pass_on(length, pieces_out, capacities[random_below(4)], pieces_in, random_below(2));
    }
}

static const size_t lengths[] = {SMALL, MEDIUM, 40000, LARGE};

static void pieces_match_plain_calls(void) {
    opal_envelope to = at(me.next, 1), from = at(me.previous, 1);
    for (size_t i = 0; i < OPAL_COUNT(lengths) * MODE_COUNT; i++) {
        size_t length = lengths[i / MODE_COUNT];
        mosaic *gathered = start_send(mosaic_filled(length, 3, i), to);
        parcel *plain = parcel_send(i % MODE_COUNT, to, length, i + 1);
        GET(from, length, i);
        AT(mosaic_expect(start_receive(mosaic_create(length, 3), ANYTHING), from, length, i + 1));
        AT(mosaic_end(gathered, OPAL_OK));
        AT(parcel_end(plain, OPAL_OK));
    }
}

static void pieces_may_be_empty_or_none(void) {
    for (int posted = 0; posted < 2; posted++) {
        pass_on(0, 0, 0, 0, posted);
        pass_on(0, 5, SMALL, 3, posted);
        pass_on(1, 100, 1, 100, posted);
        pass_on(SMALL, 2, 0, 0, posted);
        pass_on(LARGE, 2, 0, 0, posted);
        pass_on(LARGE, 2, 0, 5, posted);
        pass_on(LARGE, 2, 1, 5, posted);
    }
}

/* The sends fill the link, so that transports write part of one, or have no room for it. */
static void pieces_keep_their_order_in_a_backlog(void) {
    enum { COUNT = 200 };
    static const size_t kinds[] = {MEDIUM, 8192, 60000, 65536, 200000};
    mosaic *out[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        out[i] = mosaic_filled(kinds[i % OPAL_COUNT(kinds)], 1 + random_size(7), i);
    for (size_t i = 0; i < COUNT; i++)
        start_send(out[i], at(me.next, 1));
    for (size_t i = 0; i < COUNT; i++) {
        size_t length = kinds[i % OPAL_COUNT(kinds)];
        AT(mosaic_expect(start_receive(mosaic_create(length, 1 + random_size(7)), ANYTHING),
                         at(me.previous, 1), length, i));
    }
    for (size_t i = 0; i < COUNT; i++)
        AT(mosaic_end(out[i], OPAL_OK));
}

static void pieces_by_the_ten_thousand(void) {
    pass_on(8000, 10000, 8000, 10000, true);
    pass_on(LARGE, 10000, LARGE, 10000, false);
    pass_on(12 << 20, 10000, 12 << 20, 10000, true);
}

static int64_t cost_of_each(size_t count, size_t piece_length) {
    size_t length = count * piece_length;
    mosaic *out = mosaic_filled(length, count, 1), *in = mosaic_create(length, count);
    int64_t best = INT64_MAX;
    for (int i = 0; i < 5; i++) {
        AT(rank_meet());
        int64_t start = opal__now();
        start_receive(in, at(me.previous, 1));
        CHECK_OK(opal_request_wait(&start_send(out, at(me.next, 1))->request, OPAL_FOREVER));
        CHECK_OK(opal_request_wait(&in->request, OPAL_FOREVER));
        int64_t each = (opal__now() - start) / (int64_t)count;
        best = each < best ? each : best;
    }
    AT(mosaic_expect(in, at(me.previous, 1), length, 1));
    free(out);
    return best + 1;
}

/*
 * The larger count exceeds the caches, which may cost a few times more per item. A linear search
 * would cost 20 times more.
 */
static void pieces_take_linear_time(void) {
    static const size_t cases[][2] = {{1000000, 8}, {100000, 2048}};
    for (size_t i = 0; i < OPAL_COUNT(cases); i++) {
        int64_t few = cost_of_each(cases[i][0] / 20, cases[i][1]);
        int64_t many = cost_of_each(cases[i][0], cases[i][1]);
        CHECK_THAT(many < 5 * few, "each piece took %d ns, and then %d", (int)few, (int)many);
    }
}

static struct rusage usage(void) {
    struct rusage now;
    CHECK(getrusage(RUSAGE_SELF, &now) == 0);
    return now;
}

/* All the pieces of one side are the same memory, so a copy of the message would dwarf them. */
static void pieces_that_are_large_are_not_copied(void) {
    enum { COUNT = 128, KIB_MOST = COUNT * 1024 / 2 };
    parcel *out = parcel_create(LARGE), *in = parcel_create(LARGE);
    opal_piece sent[COUNT], received[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        sent[i] = (opal_piece){out->data, LARGE};
        received[i] = (opal_piece){in->data, LARGE};
    }
    pattern_fill(out->data, LARGE, 1);
    pass_on(LARGE, 2, LARGE, 2, true);
    long before = usage().ru_maxrss;
    CHECK_OK(opal_irecvv(me.worker, at(me.previous, 1), received, COUNT, &in->request));
    CHECK_OK(opal_isendv(me.worker, at(me.next, 1), sent, COUNT, &out->request));
    CHECK_OK(opal_request_wait(&in->request, OPAL_FOREVER));
    AT(pattern_check(in->data, LARGE, 1));
    AT(parcel_end(in, OPAL_OK));
    AT(parcel_end(out, OPAL_OK));
    long growth = usage().ru_maxrss - before;
    CHECK_THAT(growth < KIB_MOST, "the peak of memory grew by %ld KiB", growth);
}

/* Only the sender can move its pieces, and it makes no call for a while. */
static void pieces_are_awaited_asleep(void) {
    enum { LENGTH = 4 * LARGE };
    AT(link_with(me.next));
    if (me.id == 0) {
        mosaic *out = start_send(mosaic_filled(LENGTH, 20, 1), at(1, 1));
        AT(rank_hear(1));
        rank_tell(1);
        AT(rank_hear_idle(1));
        AT(mosaic_end(out, OPAL_OK));
        return;
    }
    CHECK_OK(opal_probe(me.worker, at(0, 1), OPAL_FOREVER, NULL, NULL));
    rank_tell(0);
    AT(rank_hear(0));
    parcel *in = parcel_receive(at(0, 1), LENGTH);
    clock_t start = clock();
    opal_request_wait(&in->request, 5 * MOMENT);
    CHECK(clock() - start < CLOCKS_PER_SEC / 20);
    rank_tell(0);
    AT(parcel_expect(in, at(0, 1), LENGTH, 1));
}

static void pieces_are_cancelled(void) {
    for (size_t count = 2; count <= 20000; count *= 100) {
        mosaic *in = start_receive(mosaic_create(LARGE, count), at(me.previous, 2));
        mosaic *out = start_send(mosaic_filled(LARGE, count, 1), at(me.next, 1));
        CHECK_OK(opal_probe(me.worker, at(me.previous, 1), OPAL_FOREVER, NULL, NULL));
        AT(rank_meet());
        opal_request_cancel(&in->request);
        opal_request_cancel(&out->request);
        AT(check_stored(in, 0, 0));
        AT(mosaic_end(in, OPAL_ERR_CANCELLED));
        AT(mosaic_end(out, OPAL_ERR_CANCELLED));
        AT(rank_meet());
        pass_on(LARGE, count, LARGE, count, true);
    }
}

static void check_refused(opal_envelope envelope, const opal_piece *pieces, size_t count,
                          const char *cause) {
    for (int sending = 0; sending < 2; sending++) {
        opal_request request;
        CHECK_STATUS(
            (sending ? opal_isendv : opal_irecvv)(me.worker, envelope, pieces, count, &request),
            OPAL_ERR_ARGUMENT);
        CHECK_CONTAINS(opal_last_error(), cause);
        CHECK_STATUS(opal_request_test(&request), OPAL_ERR_ARGUMENT);
    }
}

static void pieces_with_bad_arguments(void) {
    char byte = 0;
    opal_envelope to = at(me.next, 1);
    opal_request request;
    const opal_piece good[] = {{&byte, 1}, {&byte, 1}};
    check_refused(to, NULL, 2, "NULL");
    check_refused(to, (opal_piece[]){{&byte, 1}, {NULL, 1}}, 2, "piece 1");
    check_refused(to, (opal_piece[]){{&byte, 2}, {&byte, SIZE_MAX}}, 2, "longer than memory");
    check_refused(at(me.next, -2), good, 2, "tag");
    CHECK_STATUS(opal_isendv(me.worker, ANYTHING, good, 2, &request), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_isendv(me.worker, to, good, 2, NULL), OPAL_ERR_ARGUMENT);
    CHECK_OK(opal_isendv(me.worker, at(OPAL_NULL_PEER, 1), good, 2, &request));
    CHECK_OK(request.status);
    CHECK_OK(opal_irecvv(me.worker, at(OPAL_NULL_PEER, 1), NULL, 0, &request));
    CHECK_OK(request.status);
    AT(check_nothing_comes(ANYTHING));
    AT(rank_meet());
    pass_on(SMALL, 2, SMALL, 2, true);
}

/* The peer dies with transfers under way in both directions, of large pieces and of small ones. */
static void pieces_fail_when_the_peer_dies(void) {
    enum { LENGTH = 8 * LARGE };
    mosaic *pending[4];
    AT(link_with(me.next));
    for (int i = 0; i < 2; i++)
        pending[i] = start_send(mosaic_filled(LENGTH, i ? 40000 : 4, 1), at(me.next, i));
    CHECK_OK(opal_probe(me.worker, at(me.next, 1), OPAL_FOREVER, NULL, NULL));
    AT(rank_meet());
    for (int i = 0; i < 2; i++)
        pending[2 + i] = start_receive(mosaic_create(LENGTH, i ? 40000 : 4), at(me.next, i));
    if (me.id == 1)
        rank_die();
    AT(rank_await_end(1));
    for (size_t i = 0; i < OPAL_COUNT(pending); i++)
        AT(mosaic_end(pending[i], OPAL_ERR_PEER_GONE));
}

static mosaic *with_bad_piece(mosaic *good, size_t which, void *forbidden) {
    while (good->pieces[which].length == 0)
        which = (which + 1) % good->count;
    good->pieces[which].data = forbidden;
    return good;
}

/* Only a copy by the kernel can fail. With 600 pieces, a transfer takes several vectors. */
static void pieces_that_are_bad_spare_the_link(void) {
    enum { LENGTH = 3 * LARGE, COUNT = 600 };
    void *forbidden = mmap(NULL, LENGTH, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(forbidden != MAP_FAILED);
    opal_envelope to = at(me.next, 1), from = at(me.previous, 1);
    for (size_t half = 0; half <= 2; half++) {
        mosaic *out = with_bad_piece(mosaic_filled(40000, 3, 1), half, forbidden);
        AT(mosaic_end(start_send(out, to), OPAL_ERR_ARGUMENT));
        CHECK_CONTAINS(opal_last_error(), "a piece");

        size_t which = half * (COUNT - 1) / 2;
        out = start_send(with_bad_piece(mosaic_filled(LENGTH, COUNT, 1), which, forbidden), to);
        AT(mosaic_end(start_receive(mosaic_create(LENGTH, COUNT), from), OPAL_ERR_DAMAGED));
        AT(mosaic_end(out, OPAL_ERR_ARGUMENT));

        out = start_send(mosaic_filled(LENGTH, COUNT, 1), to);
        mosaic *in = with_bad_piece(mosaic_create(LENGTH, COUNT), which, forbidden);
        AT(mosaic_end(start_receive(in, from), OPAL_ERR_ARGUMENT));
        AT(mosaic_end(out, OPAL_OK));
        pass_on(LARGE, 5, LARGE, 7, true);
    }
    munmap(forbidden, LENGTH);
}

#define LONG_EAGER \
    { "transport_tcp_eager_limit", "256k" }

/* Eager messages of about as many pieces as one of tcp's system calls takes. */
static void pieces_overflow_a_vector(void) {
    enum { SIZE = 1024, MOST = 256 };
    opal_piece pieces[MOST];
    for (size_t count = MOST - 3; count <= MOST; count++) {
        parcel *out = parcel_create(count * SIZE);
        pattern_fill(out->data, out->size, count);
        for (size_t i = 0; i < count; i++)
            pieces[i] = (opal_piece){out->data + i * SIZE, SIZE};
        CHECK_OK(opal_isendv(me.worker, at(me.next, 1), pieces, count, &out->request));
        GET(at(me.previous, 1), out->size, count);
        AT(parcel_end(out, OPAL_OK));
    }
}

const scenario piece_scenarios[] = {
    SCENARIO(pieces_are_cut_at_random, 2, ALONE | DATA_PATH),
    SCENARIO(pieces_match_plain_calls, 2, ALONE | DATA_PATH),
    SCENARIO(pieces_may_be_empty_or_none, 2, ALONE),
    SCENARIO(pieces_keep_their_order_in_a_backlog, 2, ALONE | DATA_PATH),
    SCENARIO(pieces_by_the_ten_thousand, 2, ALONE),
    SCENARIO(pieces_take_linear_time, 2, ALONE | LONG_ONLY),
    SCENARIO(pieces_that_are_large_are_not_copied, 2, ALONE),
    SCENARIO(pieces_are_awaited_asleep, 2),
    SCENARIO(pieces_are_cancelled, 2, ALONE),
    SCENARIO(pieces_with_bad_arguments, 2, ALONE),
    SCENARIO(pieces_fail_when_the_peer_dies, 2, KILLS),
    SCENARIO(pieces_that_are_bad_spare_the_link, 2, .only = "tcp", .prepare = need_kernel_copies),
    SCENARIO(pieces_overflow_a_vector, 2, 0, LONG_EAGER, .only = "tcp"),
    {0}};
