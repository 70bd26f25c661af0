/* Buffers with a page that cannot be accessed, between two ends of a link on loopback. */
#include "test/components/tcp/rig.h"
#include "test/support/harness.h"
#include "test/support/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MESSAGE_SIZE = WIRE_MESSAGE_MAX, TRANSFER_SIZE = 3 * WIRE_DATA_MAX };

static rig sender, receiver;

static void start_link(void) {
    tcp_sockaddr address;
    tcp_addr loopback = {.ip = {4, {127, 0, 0, 1}}};
    socklen_t size = opal__tcp_to_sockaddr(loopback, &address);
    int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(bind(listener, &address.any, size) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, &address.any, &size) == 0 &&
              connect(fd, &address.any, size) == 0);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    rig_start(&sender, fd);
    rig_start(&receiver, accept4(listener, NULL, NULL, SOCK_NONBLOCK));
    close(listener);
}

static void start_encrypted_link(void) {
    start_link();
    rig_encrypt(&sender, &receiver);
}

static void end_link(void) {
    rig_end(&sender);
    rig_end(&receiver);
}

static void run_until(const size_t *count, size_t wanted) {
    for (unsigned round = 0; *count < wanted; round++) {
        rig_poll(&sender, round % 2);
        rig_poll(&receiver, round % 2);
        if (sender.down || receiver.down)
            ck_abort_msg("the link is down: %s%s", sender.reason, receiver.reason);
    }
}

enum { FIRST_PAGE, MIDDLE_PAGE, LAST_PAGE, BAD_PAGES, NO_PAGE = BAD_PAGES };

static char *map(size_t size, int bad_page) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const size_t offsets[] = {0, size / 2, size - page};
    if (bad_page != NO_PAGE)
        ck_assert_int_eq(mprotect(bytes + offsets[bad_page], page, PROT_NONE), 0);
    return bytes;
}

static bool expect_good(rig *self, uint64_t header, const void *data, size_t length) {
    (void)self, (void)data, (void)length;
    ck_assert_uint_eq(header, 0);
    return true;
}

/* With the socket empty, and with a backlog in the link's buffer. */
START_TEST(a_bad_message_is_refused_and_delivers_nothing) {
    receiver.deliver = expect_good;
    size_t good = 0;
    for (const tcp_link *link = sender.link.state; _i >= BAD_PAGES && !link->out; good++)
        opal__tcp_send(&sender.link, 0, (char[4000]){0}, 4000, 0);
    const char *bad = map(MESSAGE_SIZE, _i % BAD_PAGES);
    ASSERT_STATUS(opal__tcp_send(&sender.link, 1, bad, MESSAGE_SIZE, 0), OPAL_ERR_ARGUMENT);
    ck_assert_int_ne(opal__tcp_send(&sender.link, 0, NULL, 0, 0), OPAL_AGAIN);
    run_until(&receiver.delivered, good + 1);
}
END_TEST

/* The later cases forbid process_vm_readv(), as a container's filter may. */
START_TEST(a_bad_transfer_spoils_no_other) {
    const char *obstacle = _i >= 2 * BAD_PAGES ? confine_to_own_memory() : NULL;
    if (obstacle) {
        test_skip("bad buffers without process_vm_readv()", obstacle);
        return;
    }
    bool bad_source = _i / BAD_PAGES % 2 == 0;
    opal_transfer fetched[2];
    for (size_t i = 0; i < 2; i++) {
        int bad_page = i ? NO_PAGE : _i % BAD_PAGES;
        sender.offered[i] = (opal_transfer){.id = i, .length = TRANSFER_SIZE};
        fetched[i] = sender.offered[i];
        sender.offered[i].data = map(TRANSFER_SIZE, bad_source ? bad_page : NO_PAGE);
        fetched[i].data = map(TRANSFER_SIZE, bad_source ? NO_PAGE : bad_page);
    }
    memset(sender.offered[1].data, 'x', TRANSFER_SIZE);
    opal__tcp_fetch(&receiver.link, &fetched[0]);
    opal__tcp_fetch(&receiver.link, &fetched[1]);
    run_until(&receiver.done, 1);
    ck_assert_int_eq(receiver.outcome,
                     bad_source ? OPAL_TRANSFER_BAD_SOURCE : OPAL_TRANSFER_BAD_TARGET);
    opal__tcp_withdraw(&sender.link, &sender.offered[0]);
    run_until(&receiver.done, 2);
    ck_assert_int_eq(receiver.outcome, OPAL_TRANSFER_WHOLE);
    ck_assert(memcmp(fetched[1].data, sender.offered[1].data, TRANSFER_SIZE) == 0);
}
END_TEST

static void add_group(Suite *suite, const char *name, void (*start)(void), int kinds) {
    TCase *group = test_group(suite, name);
    tcase_add_checked_fixture(group, start, end_link);
    tcase_add_loop_test(group, a_bad_message_is_refused_and_delivers_nothing, 0, 2 * BAD_PAGES);
    tcase_add_loop_test(group, a_bad_transfer_spoils_no_other, 0, kinds * BAD_PAGES);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("tcp_buffers");
    add_group(suite, "buffers", start_link, 2);
    if (opal__tcp_tls_is_built)
        add_group(suite, "encrypted", start_encrypted_link, 4);
    else
        test_skip("bad buffers on an encrypted link", "this build has no OpenSSL");
    return suite;
}
