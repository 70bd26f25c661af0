#include "test/components/tcp/support.h"

#include "opal/util/clock.h"
#include "opal/util/list.h"
#include "test/support/process.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DESCRIPTORS_MAX = 1024 };

const char *one_address = "127.0.0.1";

static party *parties[16];
static bool is_isolated; /* in a network namespace of its own */

static bool is_tcp_listener(int fd) {
    int listening = 0;
    socklen_t size = sizeof listening;
    return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 && listening &&
           opal__tcp_local_addr(fd).ip.family;
}

int job_size;

static opal_status look_up(void *arg, int peer, const void **address, size_t *length) {
    (void)arg, (void)address, (void)length;
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "rank %d has not been introduced", peer);
}

party *party_create(int id, unsigned flags, const char *const *settings) {
    bool known[DESCRIPTORS_MAX];
    for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
        known[fd] = is_tcp_listener(fd);

    opal_context *context = TEST_CONTEXT("transport", "self,tcp");
    for (; *settings; settings += 2)
        ASSERT_OK(opal_param_set(context, settings[0], settings[1]));
    party *self = calloc(1, sizeof *self);
    self->id = id;
    self->context = context;
    opal_worker_options options = {.size = sizeof options,
                                   .flags = flags,
                                   .id = id,
                                   .peers = job_size,
                                   .lookup = job_size ? look_up : NULL};
    ASSERT_OK(opal_worker_create(context, &options, &self->worker));
    opal_context_destroy(context);

    for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) {
        if (!known[fd] && is_tcp_listener(fd)) {
            self->addrs[self->listening] = opal__tcp_local_addr(fd);
            self->listeners[self->listening++] = fd;
        }
    }
    size_t slot = 0;
    while (parties[slot])
        slot++;
    return parties[slot] = self;
}

void party_destroy(party *self) {
    for (size_t i = 0; i < OPAL_COUNT(parties); i++)
        if (parties[i] == self)
            parties[i] = NULL;
    opal_worker_destroy(self->worker);
    free(self);
}

void parties_destroy(void) {
    for (size_t i = 0; i < OPAL_COUNT(parties); i++)
        if (parties[i])
            party_destroy(parties[i]);
}

static void tell(party *self, const party *peer) {
    size_t length;
    const void *address = opal_worker_address(peer->worker, &length);
    ASSERT_OK(opal_worker_add_peer(self->worker, address, length, NULL));
}

void introduce(party *one, party *other) {
    tell(one, other);
    tell(other, one);
}

opal_envelope envelope_of(const party *peer) {
    return (opal_envelope){.peer = peer->id};
}

opal_peer_info info_of(party *self, const party *peer) {
    opal_peer_info info = {.size = sizeof info};
    ASSERT_OK(opal_worker_peer_info(self->worker, peer->id, &info));
    return info;
}

int64_t party_counter(const party *self, const char *name) {
    int64_t value;
    ASSERT_OK(opal_counter_get(self->context, name, &value));
    return value;
}

void run_one(party *self, int milliseconds) {
    int64_t end = opal__deadline(OPAL_MILLISECONDS(milliseconds));
    for (int64_t now; (now = opal__now()) < end;)
        opal_worker_progress(self->worker, end - now);
}

void run_all(int milliseconds) {
    int64_t end = opal__deadline(OPAL_MILLISECONDS(milliseconds));
    do {
        for (size_t i = 0; i < OPAL_COUNT(parties); i++)
            if (parties[i])
                opal_worker_progress(parties[i]->worker, OPAL_MILLISECONDS(1) / 10);
    } while (opal__now() < end);
}

opal_status complete(opal_request *request) {
    opal_status status;
    while ((status = opal_request_test(request)) == OPAL_PENDING)
        run_all(0);
    return status;
}

static void pass(party *from, party *to) {
    char text[8] = "";
    opal_request sending, receiving;
    ASSERT_OK(opal_isend(from->worker, envelope_of(to), "hello", 6, &sending));
    ASSERT_OK(complete(&sending));
    ASSERT_OK(opal_irecv(to->worker, envelope_of(from), text, sizeof text, &receiving));
    ASSERT_OK(complete(&receiving));
    ck_assert_str_eq(text, "hello");
}

void converse(party *one, party *other) {
    pass(one, other);
    pass(other, one);
}

int connect_to(tcp_addr addr) {
    ck_assert(is_isolated || opal__tcp_is_loopback(&addr.ip));
    tcp_sockaddr address;
    socklen_t size = opal__tcp_to_sockaddr(addr, &address);
    int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
    ck_assert_msg(connect(fd, &address.any, size) == 0, "cannot connect: %s", strerror(errno));
    return fd;
}

int intercept(const party *self, party *caller) {
    int fd;
    while ((fd = accept(self->listeners[0], NULL, NULL)) < 0)
        run_one(caller, 1);
    return fd;
}

bool is_closed(int fd) {
    char bytes[256];
    ssize_t got;
    while ((got = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT)) > 0)
        continue;
    return got == 0 || errno != EAGAIN;
}

int count_descriptors(void) {
    int count = 0;
    for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

bool shell(const char *command) {
    return system(command) == 0; /* NOLINT(cert-env33-c): the tests' own commands */
}

static bool or_skip(bool done, const char *what, const char *why) {
    if (!done)
        test_skip(what, why);
    return done;
}

void set_loopback(bool up) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = up ? IFF_UP : 0};
    ck_assert_int_eq(ioctl(fd, SIOCSIFFLAGS, &request), 0);
    close(fd);
}

/* The commands of shell() keep their privileges only if this user is root in the namespace. */
static bool enter_user_namespace(void) {
    char map[32];
    int length = snprintf(map, sizeof map, "0 %u 1", (unsigned)geteuid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0)
        return false;
    int fd = open("/proc/self/uid_map", O_WRONLY);
    bool mapped = fd >= 0 && write(fd, map, (size_t)length) == length;
    if (fd >= 0)
        close(fd);
    return mapped;
}

static bool isolate(void) {
    return is_isolated = unshare(CLONE_NEWNET) == 0 || enter_user_namespace();
}

bool enter_network_namespace(const char *what) {
    if (isolate())
        set_loopback(true);
    return or_skip(is_isolated, what, "this user may not make a network namespace");
}

bool make_veth_pair(int process, const char *what) {
    char command[200];
    snprintf(command, sizeof command,
             "ip link add near0 type veth peer name far0 netns %d && ip link set near0 up",
             process);
    return or_skip(shell(command), what, "ip cannot make a veth pair");
}

bool drop_packets(const char *which, const char *what) {
    char command[400];
    snprintf(
        command, sizeof command,
        "nft 'flush ruleset; add table inet test; add chain inet test input { type filter hook "
        "input priority 0; }; add rule inet test input %s drop'",
        which);
    return or_skip(shell(command), what, "nft cannot filter packets");
}

/* ---- Encrypted links in one process ---- */

static void set_address(const char *label, const char *ip) {
    struct ifreq request = {0};
    struct sockaddr_in address = {.sin_family = AF_INET};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", label);
    inet_pton(AF_INET, ip, &address.sin_addr);
    memcpy(&request.ifr_addr, &address, sizeof address);
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    ck_assert_int_eq(ioctl(fd, SIOCSIFADDR, &request), 0);
    close(fd);
}

void leave_loopback(void) {
    ck_assert(isolate());
    write_text("/proc/sys/net/ipv6/conf/lo/disable_ipv6", "1"); /* a kernel may have no IPv6 */
    set_loopback(true);
    set_address("lo", one_address = FAR_IP);
    set_address("lo:1", OTHER_FAR_IP);
}

bool can_isolate(const char *what) {
    fflush(NULL);
    pid_t child = fork();
    if (child == 0)
        _exit(!isolate());
    int status = -1;
    waitpid(child, &status, 0);
    return or_skip(status == 0, what, "this user may not make a network namespace");
}

TCase *encrypted_group(Suite *suite, const char *name, void (*clean_up)(void)) {
    const char *what = "encrypted tcp links";
    if (!or_skip(opal__tcp_tls_is_built, what, "this build has no OpenSSL") || !can_isolate(what))
        return NULL;
    TCase *group = test_group(suite, name);
    tcase_add_checked_fixture(group, leave_loopback, clean_up);
    return group;
}
