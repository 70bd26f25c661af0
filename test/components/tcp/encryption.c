/*
 * Encrypted links: what is visible on the wire, what tampering causes, and when OpenSSL is loaded.
 * Each test has its own network namespace. This program is not linked with OpenSSL.
 */
#include "test/components/tcp/relay.h"

#include "opal/util/list.h"
#include "test/support/process.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define TELLING "transport_base_verbose", "info"

static party *a, *b; /* the caller and the listener */
static relay between;
static stream *const up = &between.streams[TO_LISTENER], *const down = &between.streams[TO_CALLER];
static opal_request first; /* the send that makes the link */

static void call(party *caller, party *listener) {
    introduce(a = caller, b = listener);
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &first));
}

static void call_through_relay(int id) {
    call(PLAIN_PARTY(id), PARTY(id + 1, ON_ONE_ADDRESS, TELLING));
    relay_start(&between, a, b);
}

static void receive_first(void) {
    char text[8];
    opal_request request;
    ASSERT_OK(opal_irecv(b->worker, envelope_of(a), text, sizeof text, &request));
    ASSERT_OK(relay_complete(&between, &request));
}

static void expect_log(const char *part) {
    const char *log = test_log();
    ASSERT_CONTAINS(log, part);
}

static void send_all(int fd, const void *bytes, size_t size) {
    ck_assert_int_eq(send(fd, bytes, size, MSG_NOSIGNAL), size);
}

static void await_close(int fd) {
    while (!is_closed(fd))
        run_all(0);
    close(fd);
}

static void add_loopback(void) {
    ck_assert(shell("ip address add 127.0.0.1/8 dev lo"));
}

/* ---- What can be read ---- */

static bool shows(const void *bytes, size_t size) {
    return memmem(up->bytes, up->size, bytes, size) || memmem(down->bytes, down->size, bytes, size);
}

/* Whether any 12 bytes in a row of the worker's address have passed. */
static bool shows_address(const party *self) {
    size_t length;
    const char *address = opal_worker_address(self->worker, &length);
    bool found = false;
    for (size_t at = 0; at + 12 <= length; at++)
        found |= shows(address + at, 12);
    return found;
}

/* The clear link shows that the search would find them. */
START_TEST(a_capture_holds_no_payload_and_nothing_of_an_address) {
    static const char mark[16] = "for your eyes";
    static char sent[200000], got[sizeof sent];
    for (size_t at = 0; at < sizeof sent; at += sizeof mark)
        memcpy(sent + at, mark, sizeof mark);
    bool clear = _i;
    const char *encrypt = clear ? "false" : "true";
    call(PARTY(0, "transport_tcp_encrypt", encrypt),
         PARTY(1, ON_ONE_ADDRESS, "transport_tcp_encrypt", encrypt));
    relay_start(&between, a, b);
    ASSERT_OK(relay_complete(&between, &first));
    receive_first();
    static const size_t lengths[] = {sizeof mark, 20000, sizeof sent};
    for (size_t i = 0; i < 2 * OPAL_COUNT(lengths); i++) {
        party *from = i % 2 ? a : b, *to = i % 2 ? b : a;
        opal_request sending, receiving;
        ASSERT_OK(opal_isend(from->worker, envelope_of(to), sent, lengths[i / 2], &sending));
        ASSERT_OK(opal_irecv(to->worker, envelope_of(from), got, sizeof got, &receiving));
        ASSERT_OK(relay_complete(&between, &receiving));
        ASSERT_OK(relay_complete(&between, &sending));
        ck_assert(memcmp(sent, got, lengths[i / 2]) == 0);
    }
    ck_assert_int_eq(shows(mark, sizeof mark), clear);
    ck_assert_int_eq(shows_address(a), clear);
    ck_assert_int_eq(shows_address(b), clear);
    ck_assert_int_eq(count_mappings("libssl") > 0, !clear);
    opal_peer_info ours = info_of(a, b), theirs = info_of(b, a);
    ASSERT_CONTAINS(ours.detail, clear ? "in the clear" : "encrypted (TLS 1.3");
    ASSERT_CONTAINS(theirs.detail, clear ? "in the clear" : "encrypted (TLS 1.3");
    relay_end(&between);
}
END_TEST

/* ---- What can be changed ---- */

typedef enum change {
    FLIP_BIT,
    FLIP_HEADER_BIT,
    DROP_BYTE,
    ADD_BYTE,
    DROP_RECORD,
    REPEAT_RECORD,
    SWAP_RECORDS,
    REFLECT_RECORD,
    CUT,
    CHANGES
} change;

/* Changes the record at `start`, which has another behind it. */
static void spoil(change how, size_t start, uint64_t *seed) {
    size_t size = stream_record_size(up, start);
    size_t at = start + test_random(seed) % (how == FLIP_HEADER_BIT ? TLS_HEADER_SIZE : size);
    const unsigned char *record = up->bytes + start;
    size_t next = stream_record_size(up, start + size), welcome = WIRE_REPLY_SIZE + TLS_OVERHEAD;
    if (how == FLIP_BIT || how == FLIP_HEADER_BIT) {
        up->bytes[at] ^= 1 << test_random(seed) % 8;
    } else if (how == DROP_BYTE || how == DROP_RECORD) {
        stream_splice(up, how == DROP_BYTE ? at : start, how == DROP_BYTE ? 1 : size, "", 0);
    } else if (how == ADD_BYTE) {
        stream_splice(up, at, 0, &(unsigned char){~up->bytes[at]}, 1);
    } else if (how == REPEAT_RECORD) {
        stream_splice(up, start + size, 0, record, size);
    } else if (how == SWAP_RECORDS) {
        stream_splice(up, start + size + next, 0, record, size);
        stream_splice(up, start, size, "", 0);
    } else if (how == REFLECT_RECORD) {
        stream_splice(up, start, 0, down->bytes + down->size - welcome, welcome);
    } else {
        up->limit = at;
        up->ended = true;
    }
}

static bool ends_with_a_record(const stream *self) {
    size_t at = 0;
    while (at + TLS_HEADER_SIZE <= self->size)
        at += stream_record_size(self, at);
    return at == self->size;
}

/* Message n is a piece of `source` that begins at n. The last is long, so a record that is made to
 * seem longer does not wait for bytes for ever. */
START_TEST(a_change_ends_the_link_and_delivers_nothing_wrong) {
    enum { COUNT = 12, LONGEST = 40000 };
    static unsigned char source[LONGEST + COUNT], got[LONGEST];
    uint64_t seed = _i;
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (unsigned char)test_random(&seed);
    call_through_relay(0);
    ASSERT_OK(relay_complete(&between, &first));
    receive_first();

    size_t start = up->limit = up->size, lengths[COUNT], ends[COUNT];
    opal_request request;
    for (size_t i = 0; i < COUNT; i++) {
        lengths[i] = i == COUNT - 1 ? LONGEST : test_random(&seed) % (i % 3 ? 100 : LONGEST);
        size_t least = up->size + lengths[i];
        ASSERT_OK(opal_isend(a->worker, envelope_of(b), source + i, lengths[i], &request));
        ASSERT_OK(relay_complete(&between, &request));
        while (up->size <= least || !ends_with_a_record(up))
            relay_run(&between);
        ends[i] = up->size;
    }
    size_t target = start + test_random(&seed) % (ends[COUNT - 2] - start);
    if (_i / CHANGES % 2) /* or short records would seldom be met */
        target = ends[test_random(&seed) % (COUNT - 2)];
    while (start + stream_record_size(up, start) <= target)
        start += stream_record_size(up, start);
    change how = _i % CHANGES;
    size_t intact = how == REPEAT_RECORD ? start + stream_record_size(up, start) : start;
    up->limit = SIZE_MAX;
    spoil(how, start, &seed);

    size_t count = 0;
    for (;; count++) {
        opal_status status = opal_irecv(b->worker, envelope_of(a), got, sizeof got, &request);
        if (status != OPAL_OK || relay_complete(&between, &request) != OPAL_OK)
            break;
        ck_assert(count < COUNT - 1 && memcmp(got, source + count, lengths[count]) == 0);
    }
    ck_assert_msg(ends[count] > intact, "a message ahead of the change is lost");
    ck_assert_msg(count == 0 || ends[count - 1] <= intact, "a spoilt message has arrived");
    opal_peer_info info = info_of(b, a);
    ck_assert_int_eq(info.state, OPAL_PEER_GONE);
    ASSERT_CONTAINS(info.detail, how == CUT ? "closed the connection" : "may have been changed");
    while (info_of(a, b).state != OPAL_PEER_GONE)
        relay_run(&between);
    relay_end(&between);
}
END_TEST

/* Whether TLS lets a byte go unchecked: the version in the header of a record that is not
 * encrypted. */
static bool is_unchecked(size_t at) {
    return at == 1 || at == 2;
}

/* A longer length leaves a side waiting for bytes, so the relay hangs up after a while. */
START_TEST(a_change_to_the_handshake_makes_no_link) {
    call_through_relay(0);
    ASSERT_OK(relay_complete(&between, &first));
    size_t sizes[] = {up->size, down->size}; /* the first message has not been read yet */
    relay_end(&between);
    uint64_t seed = _i;
    for (int round = 0; round < 6; round++) {
        parties_destroy();
        call_through_relay(0);
        stream *spoilt = &between.streams[round % 2];
        do
            spoilt->limit = test_random(&seed) % sizes[round % 2];
        while (is_unchecked(spoilt->limit));
        while (spoilt->size <= spoilt->limit)
            relay_run(&between);
        spoilt->bytes[spoilt->limit] ^= 1 << test_random(&seed) % 8;
        spoilt->limit = SIZE_MAX;
        for (int i = 0; i < 20 && first.status == OPAL_PENDING; i++)
            relay_run(&between);
        relay_end(&between);
        ASSERT_STATUS(complete(&first), OPAL_ERR_PEER_GONE);
    }
}
END_TEST

/* The listener has seen nothing of the original but its first message, or all of it. */
START_TEST(a_replayed_connection_is_dropped) {
    call_through_relay(0);
    if (_i) {
        ASSERT_OK(relay_complete(&between, &first));
        receive_first();
    } else {
        while (up->size == 0)
            relay_run(&between);
        up->limit = up->size;
        while (up->size == up->limit)
            relay_run(&between);
    }
    opal_peer_info before = info_of(b, a);
    int fd = connect_to(b->addrs[0]);
    send_all(fd, up->bytes, up->size);
    await_close(fd);
    expect_log("its TLS handshake failed");
    opal_peer_info after = info_of(b, a);
    ck_assert(after.state == before.state && after.messages_received == before.messages_received);
    up->limit = SIZE_MAX;
    ASSERT_OK(relay_complete(&between, &first));
    relay_end(&between);
}
END_TEST

/* ---- Downgrading a link to cleartext ---- */

/* The hello is the true one, as the last step shows. */
START_TEST(a_clear_hello_is_taken_only_on_loopback) {
    add_loopback();
    call(PLAIN_PARTY(0), PARTY(1, "transport_tcp_if_include", ("127.0.0.1," FAR_IP), TELLING));
    char hello[WIRE_HELLO_SIZE], reply[WIRE_REPLY_SIZE];
    ck_assert_int_eq(recv(intercept(b, a), hello, sizeof hello, MSG_WAITALL), sizeof hello);
    for (int i = 0; i < 3; i++) { /* beyond loopback, from beyond it, and on it */
        tcp_sockaddr from, to;
        socklen_t size = opal__tcp_to_sockaddr(b->addrs[i == 0], &to);
        opal__tcp_to_sockaddr((tcp_addr){b->addrs[i < 2].ip}, &from);
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        ck_assert(bind(fd, &from.any, size) == 0 && connect(fd, &to.any, size) == 0);
        send_all(fd, hello, sizeof hello);
        ssize_t got;
        while ((got = recv(fd, reply, sizeof reply, MSG_DONTWAIT)) < 0 && errno == EAGAIN)
            run_one(b, 1);
        ck_assert_int_eq(got > 0, i == 2);
        expect_log(i < 2 ? "it greeted in the clear" : "links rank 1 to rank 0");
        close(fd);
    }
}
END_TEST

/* Reads the caller's first message, which must be one record of TLS and no more. */
static size_t read_first_record(int fd, unsigned char bytes[1024]) {
    ssize_t got;
    while ((got = recv(fd, bytes, 1024, MSG_DONTWAIT)) < 0)
        run_one(a, 1);
    ck_assert(bytes[0] == 22 && (size_t)got == stream_record_size(&(stream){.bytes = bytes}, 0));
    return (size_t)got;
}

static const struct {
    char reply[WIRE_REPLY_SIZE];
    const char *reason;
} impostors[] = {{"OPAL\3\0\1\0", "does not answer in TLS"},
                 {"OPAL\3\0\2\0", "does not answer in TLS"},
                 {"OPAL\3\0\4\0", "cannot load OpenSSL"},
                 {"HTTP/1.1 400 Bad Request", "does not answer in TLS"},
                 {"\x15\3\3\0\2\2\x46", "the TLS handshake failed"}, /* an alert: an old version */
                 {"\x16\3\3\xff\xff", "the TLS handshake failed"}};

/* Each first tells the caller, in the clear, to connect again. */
START_TEST(an_impostor_in_the_clear_gets_no_hello) {
    call(PLAIN_PARTY(0), PARTY(1, ON_ONE_ADDRESS));
    unsigned char bytes[1024];
    int fd = -1;
    for (int i = 0; i < 3; i++) {
        fd = intercept(b, a);
        read_first_record(fd, bytes);
        send_all(fd, i < 2 ? (char[WIRE_REPLY_SIZE]){"OPAL\3\0\3\0"} : impostors[_i].reply,
                 WIRE_REPLY_SIZE);
    }
    ASSERT_REFUSED(opal_request_wait(&first, OPAL_FOREVER), OPAL_ERR_PEER_GONE,
                   impostors[_i].reason);
    ck_assert_int_lt(recv(fd, bytes, sizeof bytes, 0), WIRE_OPENING_SIZE); /* at most an alert */
}
END_TEST

START_TEST(settings_that_differ_are_named_and_nothing_is_sent) {
    a = PARTY(0, "transport_tcp_encrypt", _i ? "true" : "false");
    b = PARTY(1, "transport_tcp_encrypt", _i ? "false" : "true");
    introduce(a, b);
    ASSERT_REFUSED(opal_send(a->worker, envelope_of(b), "hello", 6), OPAL_ERR_PEER_GONE,
                   _i ? "transport_tcp_encrypt is true here and false at the peer"
                      : "transport_tcp_encrypt is false here and true at the peer");
    for (size_t i = 0; i < b->listening; i++)
        ck_assert_int_lt(accept(b->listeners[i], NULL, NULL), 0);
}
END_TEST

/* ---- Slow peers and strangers ---- */

/* Each of the caller's calls is short, and comes long after greeting_timeout. */
START_TEST(a_host_may_compute_in_the_middle_of_a_handshake) {
    call(PLAIN_PARTY(0), PARTY(1, ON_ONE_ADDRESS, "transport_tcp_greeting_timeout", "10ms"));
    for (int calls = 0; first.status == OPAL_PENDING; calls++) {
        ck_assert_int_lt(calls, 10);
        run_one(b, 60);
        opal_worker_progress(a->worker, 0);
    }
    ASSERT_OK(complete(&first));
    converse(a, b);
}
END_TEST

START_TEST(a_stale_handshake_gives_up_its_descriptor_and_begins_again) {
    party *other = PLAIN_PARTY(2);
    call(PLAIN_PARTY(0),
         PARTY(1, ON_ONE_ADDRESS, TELLING, "transport_tcp_greeting_timeout", "10ms"));
    introduce(b, other);
    int before = count_descriptors();
    while (count_descriptors() == before)
        run_one(b, 1);
    run_one(b, 30);
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    int lowest_free = dup(0);
    close(lowest_free);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest_free, usual.rlim_max}), 0);
    opal_request request;
    opal_status status = opal_isend(b->worker, envelope_of(other), "hello", 6, &request);
    setrlimit(RLIMIT_NOFILE, &usual);
    ASSERT_OK(status);
    expect_log("it stayed silent");
    ASSERT_OK(complete(&request));
    ASSERT_OK(complete(&first));
}
END_TEST

/* Each sends the start of a record, or a recording of a first message. The true caller is in the
 * middle of its handshake all the while, and keeps its place. */
START_TEST(unfinished_handshakes_hold_few_descriptors) {
    enum { CROWD = 150, KEPT = 64 };
    call_through_relay(0);
    while (up->size == 0)
        relay_run(&between);
    up->limit = up->size;
    while (down->size == 0)
        relay_run(&between);
    int before = count_descriptors();
    for (int i = 0; i < CROWD; i++) {
        send_all(connect_to(b->addrs[0]), up->bytes, _i ? up->limit : 100);
        run_all(0);
    }
    run_all(20);
    ck_assert_int_le(count_descriptors(), before + CROWD + KEPT);
    up->limit = SIZE_MAX;
    ASSERT_OK(relay_complete(&between, &first));
    relay_end(&between);
}
END_TEST

/* The recordings all differ: they come from a caller that is told again and again that it is late.
 */
START_TEST(recorded_handshakes_hold_a_bounded_number_of_descriptors) {
    enum { CROWD = 300, KEPT = 256 };
    static unsigned char recordings[CROWD][1024];
    call(PLAIN_PARTY(0), PARTY(1, ON_ONE_ADDRESS));
    size_t size = 0;
    for (int i = 0; i < CROWD; i++) {
        int fd = intercept(b, a);
        size = read_first_record(fd, recordings[i]);
        send_all(fd, (char[WIRE_REPLY_SIZE]){"OPAL\3\0\3\0"}, WIRE_REPLY_SIZE);
        close(fd);
    }
    int before = count_descriptors();
    for (int i = 0; i < CROWD; i++) {
        send_all(connect_to(b->addrs[0]), recordings[i], size);
        opal_worker_progress(b->worker, 0);
    }
    run_one(b, 50);
    ck_assert_int_le(count_descriptors(), before + CROWD + KEPT);
    ASSERT_OK(complete(&first));
}
END_TEST

START_TEST(a_long_first_message_is_not_awaited) {
    b = PARTY(1, TELLING, "transport_tcp_greeting_timeout", "900s");
    int fd = connect_to(b->addrs[0]);
    send_all(fd, "\x16\3\1\x3f\0", TLS_HEADER_SIZE);
    await_close(fd);
    expect_log("its TLS handshake failed");
}
END_TEST

/* ---- Loading OpenSSL ---- */

/* Both also listen beyond loopback, and the peer is busy for longer than an address's head start.
 * Their settings may differ. */
START_TEST(a_link_on_loopback_loads_no_openssl) {
    add_loopback();
    call(PLAIN_PARTY(0), PARTY(1, "transport_tcp_encrypt", _i ? "false" : "true"));
    ck_assert_uint_eq(b->listening, 3);
    run_one(a, _i ? 1 : 400);
    ASSERT_OK(complete(&first));
    converse(a, b);
    ck_assert_int_eq(count_mappings("libssl") + count_mappings("libcrypto"), 0);
}
END_TEST

/* In a mount namespace of the test's own, an empty file covers the library. */
START_TEST(a_missing_library_is_named) {
    if (unshare(CLONE_NEWNS) != 0 ||
        !shell(
            "mount --make-rprivate / && for file in $(PATH=$PATH:/sbin ldconfig -p | "
            "sed -n 's/.*libssl.so.3 .*=> //p'); do mount --bind /dev/null $file || exit; done")) {
        test_skip("a missing libssl", "the library cannot be covered by a mount");
        return;
    }
    introduce(a = PLAIN_PARTY(0), b = PLAIN_PARTY(1));
    ASSERT_REFUSED(opal_send(a->worker, envelope_of(b), "hello", 6), OPAL_ERR_PEER_GONE,
                   "OpenSSL cannot be loaded");
    ASSERT_CONTAINS(opal_last_error(),
                    "install libssl3, or on a trusted network set transport_tcp_encrypt=false");
    for (int i = 0; i < 2; i++) {
        int fd = connect_to(b->addrs[0]);
        unsigned char reply[WIRE_REPLY_SIZE];
        while (recv(fd, reply, sizeof reply, MSG_DONTWAIT) < 0)
            run_all(0);
        ck_assert_int_eq(opal__tcp_opening_read(reply), WIRE_NO_TLS);
        ck_assert_int_eq(strstr(test_log(), "OpenSSL cannot be loaded") != NULL, i == 0);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tcp_encryption");
    TCase *group = encrypted_group(suite, "encryption", parties_destroy);
    if (!group)
        return suite;
    int rounds = test_is_long() ? 50 : 1;
    tcase_add_loop_test(group, a_capture_holds_no_payload_and_nothing_of_an_address, 0, 2);
    tcase_add_loop_test(group, a_change_ends_the_link_and_delivers_nothing_wrong, 0,
                        2 * rounds * CHANGES);
    tcase_add_loop_test(group, a_change_to_the_handshake_makes_no_link, 0, 2 * rounds);
    tcase_add_loop_test(group, a_replayed_connection_is_dropped, 0, 2);
    tcase_add_test(group, a_clear_hello_is_taken_only_on_loopback);
    tcase_add_loop_test(group, an_impostor_in_the_clear_gets_no_hello, 0, OPAL_COUNT(impostors));
    tcase_add_loop_test(group, settings_that_differ_are_named_and_nothing_is_sent, 0, 2);
    tcase_add_test(group, a_host_may_compute_in_the_middle_of_a_handshake);
    tcase_add_test(group, a_stale_handshake_gives_up_its_descriptor_and_begins_again);
    tcase_add_loop_test(group, unfinished_handshakes_hold_few_descriptors, 0, 2);
    tcase_add_test(group, recorded_handshakes_hold_a_bounded_number_of_descriptors);
    tcase_add_test(group, a_long_first_message_is_not_awaited);
    tcase_add_loop_test(group, a_link_on_loopback_loads_no_openssl, 0, 2);
    tcase_add_test(group, a_missing_library_is_named);
    return suite;
}
