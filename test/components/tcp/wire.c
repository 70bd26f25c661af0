/* tcp's wire format, byte for byte, and its framing over sockets that take little at a time. */
#include "opal/util/fast.h"
#include "test/components/tcp/rig.h"
#include "test/support/harness.h"

#include <stdlib.h>
#include <unistd.h>

/* A literal's bytes and their number. */
#define BYTES(literal) literal, sizeof(literal) - 1
#define WORD(low) low "\0\0\0\0\0\0\0"

static rig near;
static int far;

static void start_near(void) {
    int pair[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    rig_start(&near, pair[0]);
    far = pair[1];
}

static void end_near(void) {
    rig_end(&near);
    close(far);
}

static void feed(const char *bytes, size_t size) {
    ck_assert_int_eq(write(far, bytes, size), size);
    while (rig_poll(&near, true))
        continue;
}

static void expect_bytes(const char *bytes, size_t size) {
    char got[256];
    ck_assert_int_eq(read(far, got, sizeof got), size);
    ck_assert_mem_eq(got, bytes, size);
}

START_TEST(an_address_has_a_fixed_form) {
    static const char form[] = "\3\1\2"
                               "\4\x34\x12\x0a\1\2\3\0\0\0\0\0\0\0\0\0\0\0\0"
                               "\6\x50\0\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x09";
    wire_address address;
    unsigned char bytes[WIRE_ADDRESS_MAX];
    size_t size = sizeof form - 1;
    memcpy(bytes, form, size);
    ASSERT_OK(opal__tcp_address_read(bytes, size, &address));
    ck_assert_int_eq(address.privacy, WIRE_ENCRYPTED);
    tcp_text first = opal__tcp_text(address.addrs[0]), second = opal__tcp_text(address.addrs[1]);
    ck_assert_str_eq(first.text, "10.1.2.3:4660");
    ck_assert_str_eq(second.text, "[fd00::9]:80");
    memset(bytes, 0xff, sizeof bytes);
    ck_assert_uint_eq(opal__tcp_address_write(bytes, &address), size);
    ck_assert_mem_eq(bytes, form, size);

    for (size_t length = 0; length <= size + WIRE_ADDR_SIZE; length++)
        if (length != size)
            ASSERT_STATUS(opal__tcp_address_read(bytes, length, &address), OPAL_ERR_DAMAGED);
    bytes[1] = WIRE_UNABLE + 1;
    ASSERT_STATUS(opal__tcp_address_read(bytes, size, &address), OPAL_ERR_DAMAGED);
    bytes[1] = WIRE_CLEAR;
    bytes[3] = 5;
    ASSERT_STATUS(opal__tcp_address_read(bytes, size, &address), OPAL_ERR_DAMAGED);
    bytes[0] = 1;
    ASSERT_REFUSED(opal__tcp_address_read(bytes, size, &address), OPAL_ERR_VERSION, "version 1");
}
END_TEST

START_TEST(an_opening_has_a_fixed_form) {
    unsigned char bytes[WIRE_OPENING_SIZE];
    opal__tcp_opening_write(bytes, WIRE_LATE);
    ck_assert_mem_eq(bytes, "OPAL\3\0\3\0", sizeof bytes);
    ck_assert_int_eq(opal__tcp_opening_read(bytes), WIRE_LATE);
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] ^= 0x10;
        ck_assert_int_eq(opal__tcp_opening_read(bytes), WIRE_JUNK);
        bytes[i] ^= 0x10;
    }
}
END_TEST

START_TEST(frames_have_a_fixed_form) {
    ASSERT_OK(opal__tcp_send(&near.link, 0x0807060504030201, "hi", 2, 0));
    expect_bytes(BYTES("\1\2\0\0\1\2\3\4\5\6\7\x08hi"));

    char buffer[4] = "";
    opal_transfer fetched = {.id = 7, .data = buffer, .length = 3};
    opal__tcp_fetch(&near.link, &fetched);
    expect_bytes(BYTES("\2\x08\0\0" WORD("\7") WORD("\3")));
    feed(BYTES("\3\2\0\0" WORD("\7") "xy\0\1\0\0\0" WORD("\0") "\3\1\0\0" WORD("\7") "z\0"));
    ck_assert_str_eq(buffer, "xyz");
    ck_assert(near.done == 1 && near.delivered == 1);

    near.offered[5] = (opal_transfer){.id = 5, .data = buffer, .length = 3};
    feed(BYTES("\2\x08\0\0" WORD("\5") WORD("\2")));
    char padding[WIRE_HEADER_SIZE + 104];
    ck_assert_int_eq(read(far, padding, sizeof padding), sizeof padding);
    ck_assert_mem_eq(padding, (char[sizeof padding]){"\5\x68\0\0\x3d"}, sizeof padding);
    expect_bytes(BYTES("\3\2\0\0" WORD("\5") "xy\0"));
}
END_TEST

START_TEST(padding_delivers_nothing) {
    feed(BYTES("\5\x0c\0\0" WORD("\0") "\1\0\0\0" WORD("\0") "\5\0\0\0" WORD("\0")));
    ck_assert_uint_eq(near.delivered, 0);
    feed(BYTES("\1\0\0\0" WORD("\0")));
    ck_assert(!near.down && near.delivered == 1);
}
END_TEST

START_TEST(a_trailer_withdraws_its_frame) {
    feed(BYTES("\6\2\0\0" WORD("\0") "no\1\6\3\0\0" WORD("\0") "yes"));
    ck_assert_uint_eq(near.delivered, 0);
    feed(BYTES("\0"));
    ck_assert_uint_eq(near.delivered, 1);

    char buffer[4];
    opal_transfer fetched = {.id = 7, .data = buffer, .length = sizeof buffer};
    opal__tcp_fetch(&near.link, &fetched);
    feed(BYTES("\3\2\0\0" WORD("\7") "xy\1"));
    ck_assert(!near.down && near.done == 1 && near.outcome == OPAL_TRANSFER_BAD_SOURCE);
}
END_TEST

/* As a message, and as data. Such buffers come from mmap(), malloc() and aligned_alloc(). */
START_TEST(a_long_body_avoids_4k_aliasing) {
    static char body[16 << 10], got[2 * sizeof body];
    memset(body, 'x', sizeof body);
    near.offered[5] = (opal_transfer){.id = 5, .data = body, .length = sizeof body};
    if (_i)
        feed(BYTES("\2\x08\0\0" WORD("\5") "\0\x40\0\0\0\0\0\0"));
    else
        ASSERT_OK(opal__tcp_send(&near.link, 0, body, sizeof body, 0));
    ssize_t size = read(far, got, sizeof got);
    ck_assert_int_gt(size, sizeof body);
    uintptr_t start = (size_t)size - sizeof body - 1;
    ck_assert_mem_eq(got + start, body, sizeof body);
    for (uintptr_t buffer = 0; buffer <= 64; buffer += 16)
        ck_assert(!opal__aliases_4k(start, buffer) && !opal__aliases_4k(buffer, start));
}
END_TEST

#define FETCH_5(wanted) "\2\x08\0\0" WORD("\5") wanted

static const struct {
    const char *bytes;
    size_t size;
    const char *reason;
} bad_frames[] = {
    {BYTES("\0\0\0\0" WORD("\0")), "unknown kind"},
    {BYTES("\7\0\0\0" WORD("\0")), "unknown kind"},
    {BYTES("\6\1\0\4" WORD("\0")), "impossible length"},
    {BYTES("\1\1\0\4" WORD("\0")), "impossible length"},
    {BYTES("\2\7\0\0" WORD("\5")), "impossible length"},
    {BYTES("\3\0\0\0" WORD("\7")), "impossible length"},
    {BYTES("\4\1\0\0" WORD("\0")), "impossible length"},
    {BYTES("\5\1\x10\0" WORD("\0")), "impossible length"},
    {BYTES("\5\0\0\0" WORD("\x15")), "more bytes than were sent"},
    {BYTES("\3\1\0\0" WORD("\6") "x"), "not asked for"},
    {BYTES("\3\4\0\0" WORD("\7") "wxyz"), "more data than"},
    {BYTES("\3\3\0\0" WORD("\7") "xyz\0\3\1\0\0" WORD("\7") "!"), "not asked for"},
    {BYTES("\2\x08\0\0" WORD("\4") WORD("\1")), "not on offer"},
    {BYTES(FETCH_5(WORD("\0"))), "not on offer"},
    {BYTES(FETCH_5(WORD("\4"))), "not on offer"},
    {BYTES(FETCH_5("\1\0\0\0\1\0\0\0")), "not on offer"},
    {BYTES(FETCH_5(WORD("\1")) FETCH_5(WORD("\1"))), "not on offer"},
};

START_TEST(a_bad_frame_ends_the_link) {
    char buffer[4] = "";
    opal_transfer fetched = {.id = 7, .data = buffer, .length = 3};
    opal__tcp_fetch(&near.link, &fetched);
    near.offered[5] = (opal_transfer){.id = 5, .data = buffer, .length = 3};
    feed(bad_frames[_i].bytes, bad_frames[_i].size);
    ck_assert(near.down);
    ASSERT_CONTAINS(near.reason, bad_frames[_i].reason);
    ck_assert(buffer[3] == '\0' && near.delivered == 0);
}
END_TEST

START_TEST(a_transfer_that_is_withdrawn_early_is_read_no_more) {
    enum { LENGTH = 8 << 20 };
    near.offered[5] = (opal_transfer){.id = 5, .data = calloc(1, LENGTH), .length = LENGTH};
    feed(BYTES(FETCH_5("\0\0\x80\0\0\0\0\0")));
    opal__tcp_withdraw(&near.link, &near.offered[5]);
    free(near.offered[5].data);
    while (rig_poll(&near, true))
        continue;
    ck_assert(near.down);
}
END_TEST

START_TEST(sends_behind_the_first_share_a_system_call) {
    ASSERT_OK(opal__tcp_send(&near.link, 1, NULL, 0, OPAL_SEND_MAY_HOLD));
    ASSERT_STATUS(opal__tcp_send(&near.link, 2, NULL, 0, OPAL_SEND_MAY_HOLD), OPAL_PENDING);
    ASSERT_STATUS(opal__tcp_send(&near.link, 3, NULL, 0, OPAL_SEND_MAY_HOLD), OPAL_PENDING);
    expect_bytes(BYTES("\1\0\0\0" WORD("\1")));
    rig_poll(&near, false);
    expect_bytes(BYTES("\1\0\0\0" WORD("\2") "\1\0\0\0" WORD("\3")));
    ck_assert_uint_eq(near.drained, 1);

    ASSERT_OK(opal__tcp_send(&near.link, 4, NULL, 0, OPAL_SEND_MAY_HOLD));
    ASSERT_STATUS(opal__tcp_send(&near.link, 5, NULL, 0, OPAL_SEND_MAY_HOLD), OPAL_PENDING);
    ASSERT_OK(opal__tcp_send(&near.link, 6, NULL, 0, 0));
    expect_bytes(BYTES("\1\0\0\0" WORD("\4") "\1\0\0\0" WORD("\5") "\1\0\0\0" WORD("\6")));
}
END_TEST

START_TEST(whole_messages_outlive_a_failed_write) {
    static const char bytes[] = "\1\1\0\0" WORD("\0") "x\1\1\0\0" WORD("\0") "y\1\2\0\0" WORD("\0");
    ck_assert_int_eq(write(far, bytes, sizeof bytes), sizeof bytes);
    shutdown(far, SHUT_RDWR);
    ASSERT_STATUS(opal__tcp_send(&near.link, 0, NULL, 0, 0), OPAL_AGAIN); /* and no SIGPIPE */
    while (rig_poll(&near, true))
        continue;
    ck_assert(near.down && near.delivered == 2);
}
END_TEST

/* ---- Random traffic both ways. The model: message n is a piece of `source` that n chooses. ----
 */

enum { MESSAGES = 400, SOURCE_SIZE = 3 << 20 };
static unsigned char source[SOURCE_SIZE];

static size_t length_of(uint64_t number) {
    static const size_t longest[] = {0, 30, 30, 30, 3000, 3000, 20000, WIRE_MESSAGE_MAX};
    size_t most = longest[test_random(&number) % OPAL_COUNT(longest)];
    return test_random(&number) % 4 ? test_random(&number) % (most + 1) : most;
}

static bool check_message(rig *self, uint64_t header, const void *data, size_t length) {
    if (header != self->delivered || length != length_of(header) ||
        memcmp(data, source + header, length) != 0)
        ck_abort_msg("message %zu is wrong", self->delivered);
    return header % 3;
}

typedef struct side {
    rig rig;
    size_t sent, asked;
    size_t drained_before; /* the count when a send was last held, or SIZE_MAX */
    opal_transfer fetched[RIG_TRANSFERS];
} side;

static void start_side(side *self, int fd, uint64_t *seed) {
    *self = (side){.drained_before = SIZE_MAX};
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){1 << test_random(seed) % 19}, sizeof(int));
    rig_start(&self->rig, fd);
    self->rig.deliver = check_message;
    for (size_t i = 0; i < RIG_TRANSFERS; i++) {
        size_t length = 1 + test_random(seed) % (i % 2 ? 5000 : SOURCE_SIZE - i);
        self->rig.offered[i] =
            (opal_transfer){.id = i, .data = source + i, .length = SOURCE_SIZE - i};
        self->fetched[i] = (opal_transfer){.id = i, .data = malloc(length), .length = length};
    }
}

/* Returns whether the side could do anything but sleep. */
static bool step(side *self, uint64_t *seed) {
    uint64_t dice = test_random(seed);
    if (dice % 64 == 0 && self->asked < RIG_TRANSFERS)
        opal__tcp_fetch(&self->rig.link, &self->fetched[self->asked++]);
    for (uint64_t burst = dice / 64 % 8; burst > 0 && self->sent < MESSAGES; burst--) {
        opal_status status =
            opal__tcp_send(&self->rig.link, self->sent, source + self->sent, length_of(self->sent),
                           test_random(seed) % 4 ? OPAL_SEND_MAY_HOLD : 0);
        self->sent += status != OPAL_AGAIN;
        if (status == OPAL_PENDING)
            self->drained_before = self->rig.drained;
    }
    return rig_poll(&self->rig, dice / 512 % 2) || rig_poll(&self->rig, true) ||
           self->asked < RIG_TRANSFERS || self->sent < MESSAGES;
}

static void end_side(side *self) {
    const tcp_link *link = self->rig.link.state;
    ck_assert_msg(!self->rig.down, "%s", self->rig.reason);
    ck_assert_uint_eq(self->rig.delivered, MESSAGES);
    ck_assert_uint_eq(self->rig.done, RIG_TRANSFERS);
    ck_assert_uint_ne(self->rig.drained, self->drained_before);
    ck_assert_msg(!link->in && !link->out && !link->records, "an idle link holds a buffer");
    for (size_t i = 0; i < RIG_TRANSFERS; i++) {
        ck_assert(memcmp(self->fetched[i].data, source + i, self->fetched[i].length) == 0);
        free(self->fetched[i].data);
    }
    rig_end(&self->rig);
}

static void pass_traffic(uint64_t seed, bool encrypted) {
    for (size_t i = 0; i < SOURCE_SIZE; i += sizeof seed)
        opal__put64(source + i, test_random(&seed));
    int pair[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    side sides[2];
    start_side(&sides[0], pair[0], &seed);
    start_side(&sides[1], pair[1], &seed);
    if (encrypted) {
        rig_encrypt(&sides[0].rig, &sides[1].rig);
        opal__tcp_tls_limit_key(((tcp_link *)sides[0].rig.link.state)->tls, 50);
    }
    /* It ends when both sleep, so a lost wake-up shows as something missing. */
    for (int idle = 0, round = 0; idle < 3; round++)
        idle = step(&sides[round % 2], &seed) ? 0 : idle + 1;
    end_side(&sides[0]);
    end_side(&sides[1]);
}

START_TEST(traffic_survives_short_reads_and_writes) {
    pass_traffic(_i, false);
}
END_TEST

/* ---- Encrypted ---- */

/* One side changes its key often. */
START_TEST(encrypted_traffic_survives_short_reads_and_writes) {
    pass_traffic(_i, true);
}
END_TEST

/* What `near` writes comes out of `far`, and the test passes it on to `other` through `inlet`. */
static rig other;
static int inlet;

static void start_pair(void) {
    int pair[2];
    start_near();
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    rig_start(&other, pair[0]);
    inlet = pair[1];
    rig_encrypt(&near, &other);
}

static void end_pair(void) {
    end_near();
    rig_end(&other);
    close(inlet);
}

/* Passes on up to `most` bytes, and returns how many. */
static size_t pass_on(size_t most) {
    static char bytes[1 << 16];
    ssize_t got = read(far, bytes, tcp_min(most, sizeof bytes));
    if (got <= 0)
        return 0;
    ck_assert_int_eq(write(inlet, bytes, (size_t)got), got);
    while (rig_poll(&other, true))
        continue;
    return (size_t)got;
}

START_TEST(the_key_changes_after_so_many_records) {
    enum { LIMIT = 3, KEY_UPDATE_SIZE = TLS_OVERHEAD + 5 };
    opal__tcp_tls_limit_key(((tcp_link *)near.link.state)->tls, LIMIT);
    for (size_t i = 0; i < 10; i++) {
        ASSERT_OK(opal__tcp_send(&near.link, 0, NULL, 0, 0));
        ck_assert_uint_eq(pass_on(SIZE_MAX), WIRE_HEADER_SIZE + TLS_OVERHEAD +
                                                 (i > 0 && i % LIMIT == 0 ? KEY_UPDATE_SIZE : 0));
        ck_assert_uint_eq(other.delivered, i + 1);
    }
}
END_TEST

START_TEST(a_record_may_arrive_byte_by_byte) {
    ASSERT_OK(opal__tcp_send(&near.link, 0, "hi", 2, 0));
    for (size_t left = WIRE_HEADER_SIZE + 2 + TLS_OVERHEAD; left > 0; left--) {
        ck_assert_uint_eq(other.delivered, 0);
        ck_assert_uint_eq(pass_on(1), 1);
    }
    ck_assert(!other.down && other.delivered == 1);
}
END_TEST

/* The socket fills in the middle of a record. All that counts as sent must be readable without any
 * further call by the sender. */
START_TEST(a_record_that_is_held_has_not_left) {
    static char body[30000];
    const tcp_link *link = near.link.state;
    setsockopt(link->watch.fd, SOL_SOCKET, SO_SNDBUF, &(int){10000 + 3000 * _i}, sizeof(int));
    size_t complete = 0, length = _i % 2 ? sizeof body : 5000;
    while (opal__tcp_send(&near.link, 0, body, length, 0) == OPAL_OK)
        complete++;
    ck_assert(link->records && !link->out && !opal__tcp_settled(&near.link));
    while (pass_on(SIZE_MAX))
        continue;
    ck_assert(other.delivered == complete && near.drained == 0);
    while (rig_poll(&near, true) || pass_on(SIZE_MAX))
        continue;
    ck_assert(other.delivered == complete + 1 && near.drained == 1);
}
END_TEST

/* An empty message is a third of its record. */
START_TEST(the_bound_on_unread_bytes_counts_whole_records) {
    char bytes[64];
    size_t unread = 0;
    while (opal__tcp_send(&near.link, 0, NULL, 0, 0) == OPAL_OK)
        unread += (size_t)read(far, bytes, sizeof bytes);
    ck_assert(unread <= WIRE_UNREAD_MAX && unread > WIRE_UNREAD_MAX - sizeof bytes);
}
END_TEST

START_TEST(whole_records_outlive_a_failed_write) {
    for (int i = 0; i < 3; i++)
        ASSERT_OK(opal__tcp_send(&near.link, 0, NULL, 0, 0));
    char bytes[256];
    ssize_t size = read(far, bytes, sizeof bytes) - 1;
    ck_assert_int_eq(write(inlet, bytes, (size_t)size), size);
    shutdown(inlet, SHUT_RDWR);
    ASSERT_STATUS(opal__tcp_send(&other.link, 0, NULL, 0, 0), OPAL_AGAIN); /* and no SIGPIPE */
    while (rig_poll(&other, true))
        continue;
    ck_assert(other.down && other.delivered == 2);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tcp_wire");
    TCase *formats = test_group(suite, "formats");
    tcase_add_test(formats, an_address_has_a_fixed_form);
    tcase_add_test(formats, an_opening_has_a_fixed_form);
    tcase_add_loop_test(formats, traffic_survives_short_reads_and_writes, 0,
                        test_is_long() ? 500 : 16);
    TCase *frames = test_group(suite, "frames");
    tcase_add_checked_fixture(frames, start_near, end_near);
    tcase_add_test(frames, frames_have_a_fixed_form);
    tcase_add_test(frames, padding_delivers_nothing);
    tcase_add_test(frames, a_trailer_withdraws_its_frame);
    tcase_add_loop_test(frames, a_long_body_avoids_4k_aliasing, 0, 2);
    tcase_add_loop_test(frames, a_bad_frame_ends_the_link, 0, OPAL_COUNT(bad_frames));
    tcase_add_test(frames, a_transfer_that_is_withdrawn_early_is_read_no_more);
    tcase_add_test(frames, sends_behind_the_first_share_a_system_call);
    tcase_add_test(frames, whole_messages_outlive_a_failed_write);
    if (!opal__tcp_tls_is_built) {
        test_skip("encrypted frames", "this build has no OpenSSL");
        return suite;
    }
    tcase_add_loop_test(formats, encrypted_traffic_survives_short_reads_and_writes, 0,
                        test_is_long() ? 200 : 6);
    TCase *records = test_group(suite, "records");
    tcase_add_checked_fixture(records, start_pair, end_pair);
    tcase_add_test(records, the_key_changes_after_so_many_records);
    tcase_add_test(records, a_record_may_arrive_byte_by_byte);
    tcase_add_loop_test(records, a_record_that_is_held_has_not_left, 0, 4);
    tcase_add_test(records, the_bound_on_unread_bytes_counts_whole_records);
    tcase_add_test(records, whole_records_outlive_a_failed_write);
    return suite;
}
