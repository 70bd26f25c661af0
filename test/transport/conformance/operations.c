#include "test/transport/conformance/operations.h"

#include "test/support/process.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

bool is_over(const char *transport) {
    return strcmp(me.over->transport, transport) == 0;
}

typedef struct counting {
    atomic_size_t *count;
    size_t least;
} counting;

static bool has_reached(void *arg) {
    return *((counting *)arg)->count >= ((counting *)arg)->least;
}

void await_count(atomic_size_t *count, size_t least) {
    REQUIRE_OK(opal_worker_wait(me.worker, has_reached, &(counting){count, least}, OPAL_FOREVER));
}

typedef struct numbered {
    pthread_t thread;
    void (*body)(int number);
    int number;
} numbered;

static void *run_numbered(void *arg) {
    ((numbered *)arg)->body(((numbered *)arg)->number);
    return NULL;
}

void run_in_threads(void (*body)(int number), void (*meanwhile)(void)) {
    numbered threads[OPS_THREADS];
    for (int i = 0; i < OPS_THREADS; i++) {
        threads[i] = (numbered){.body = body, .number = i};
        CHECK(pthread_create(&threads[i].thread, NULL, run_numbered, &threads[i]) == 0);
    }
    if (meanwhile)
        meanwhile();
    for (int i = 0; i < OPS_THREADS; i++)
        pthread_join(threads[i].thread, NULL);
}

void run_in_child(void (*body)(void)) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        body();
        CHECK_OK(rank_close());
        _exit(EXIT_SUCCESS);
    }
    CHECK_EQUAL(wait_for(child), 0);
}

typedef struct call {
    void (*body)(void *arg);
    void *arg;
    atomic_size_t made;
} call;

static void make_call(opal_request *request, void *arg) {
    (void)request;
    call *self = arg;
    self->body(self->arg);
    self->made = 1;
}

void run_in_callback(void (*body)(void *arg), void *arg) {
    opal_request request;
    call self = {body, arg, 0};
    REQUIRE_OK(opal_isend(me.worker, at(OPAL_NULL_PEER, 0), NULL, 0, &request));
    opal_request_on_done(&request, make_call, &self);
    await_count(&self.made, 1);
}

void dawdle(uint64_t *seed, int64_t most) {
    for (int64_t end = opal__deadline((int64_t)(test_random(seed) % most)); opal__now() < end;)
        continue;
}

static int64_t cpu_time(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * SECOND + used.tv_nsec;
}

void check_sleeps(opal_status (*wait)(int64_t timeout)) {
    int64_t timeout = test_is_long() ? 2 * SECOND : MOMENT, start = opal__now(),
            before = cpu_time();
    check_status("a wait in vain", wait(timeout), OPAL_ERR_TIMEOUT);
    int64_t used = cpu_time() - before;
    REQUIRE(opal__now() - start >= timeout, "a wait has ended before its time");
    REQUIRE(!test_is_long() || used <= timeout / 100, "a wait used %.2f%% of a core",
            used * 100.0 / timeout);
}

/* ---- Active messages ---- */

static opal_status send_from(parcel *body, int peer, letter sent, opal_request *request) {
    static _Thread_local unsigned char header[OPAL_AM_HEADER_MAX + 1];
    pattern_fill(header + 1, sent.header_length, sent.key);
    pattern_fill(body->data, sent.length, sent.key + 1);
    opal_status status =
        opal_am_send(me.worker, peer, sent.id, sent.header_length ? header + 1 : NULL,
                     sent.header_length, sent.length ? body->data : NULL, sent.length, request);
    memset(header, 0, sizeof header);
    return status;
}

opal_status letter_send(int peer, letter sent) {
    parcel *body = parcel_create(sent.length);
    opal_status status = send_from(body, peer, sent, NULL);
    explicit_bzero(body->data, sent.length);
    free(body);
    return status;
}

parcel *letter_start(int peer, letter sent) {
    parcel *body = parcel_create(sent.length);
    send_from(body, peer, sent, &body->request);
    return body;
}

void letter_check(const opal_am_message *message, letter expected) {
    REQUIRE(message->id == expected.id && message->header_length == expected.header_length &&
                message->length == expected.length,
            "rank %d's message has the id %d and %zu + %zu bytes, not %d and %zu + %zu",
            message->peer, message->id, message->header_length, message->length, expected.id,
            expected.header_length, expected.length);
    bool is_long = expected.length > OPAL_AM_SHORT_MAX;
    REQUIRE(!message->body == is_long && !message->long_body != is_long,
            "a body of %zu bytes has come in the wrong way", expected.length);
    REQUIRE(((uintptr_t)message->header | (uintptr_t)message->body) % alignof(max_align_t) == 0,
            "the header at %p or the body at %p is not aligned", message->header, message->body);
    pattern_check(message->header, expected.header_length, expected.key);
    if (!is_long)
        pattern_check(message->body, expected.length, expected.key + 1);
}

void letter_take(const opal_am_message *message, letter expected) {
    if (message->long_body) {
        parcel *body = parcel_create(message->length);
        REQUIRE_OK(opal_am_recv(message->long_body, body->data, body->size, NULL));
        pattern_check(body->data, body->size, expected.key + 1);
        free(body);
    }
    letter_check(message, expected);
}

atomic_size_t letters_taken;

static opal_status take_next(void *arg, const opal_am_message *message) {
    static uint64_t keys[RANKS_MAX];
    letter expected = *(letter *)arg;
    expected.key = keys[message->peer]++;
    letter_take(message, expected);
    letters_taken++;
    return OPAL_OK;
}

void letters_expect(letter like) {
    static letter expected;
    expected = like;
    REQUIRE_OK(opal_am_register(me.worker, like.id, take_next, &expected));
}

/* ---- Regions ---- */

exposed expose(region_kind kind, size_t size) {
    exposed own = {.size = size, .kind = strstr(me.over->name, "no_room") ? REGISTERED : kind};
    void *bytes = NULL;
    if (own.kind == CREATED) {
        REQUIRE_OK(opal_region_create(me.worker, size, &bytes, &own.region));
    } else {
        bytes = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(bytes != MAP_FAILED, "cannot map %zu bytes", size);
        REQUIRE_OK(opal_region_register(me.worker, bytes, size, &own.region));
    }
    own.bytes = bytes;
    return own;
}

void conceal(exposed own) {
    REQUIRE_OK(opal_region_destroy(own.region, OPAL_FOREVER));
    if (own.kind == REGISTERED)
        munmap(own.bytes, own.size + 1);
}

void key_give(int to, const exposed *own, unsigned rights) {
    opal_key key;
    REQUIRE_OK(opal_region_key(own->region, rights, &key));
    rank_write(to, &key, sizeof key);
}

opal_key key_take(int from) {
    opal_key key;
    REQUIRE(rank_read(from, &key, sizeof key), "rank %d has given no key", from);
    return key;
}

opal_remote *open_from(int owner) {
    opal_key key = key_take(owner);
    opal_remote *remote;
    REQUIRE_OK(opal_remote_open(me.worker, &key, OPAL_FOREVER, &remote));
    return remote;
}

opal_remote *ring_open(exposed *own, region_kind kind, size_t size) {
    *own = expose(kind, size);
    key_give(me.previous, own, BOTH_RIGHTS);
    return open_from(me.next);
}

void ring_close(exposed own, opal_remote *remote) {
    REQUIRE_OK(opal_remote_close(remote));
    rank_meet();
    conceal(own);
}

static unsigned flags_for(access_form form) {
    return form == UNTIL_FLUSH ? OPAL_RMA_UNTIL_FLUSH : 0;
}

static opal_request *request_for(access_form form, opal_request *request) {
    return form == WITH_REQUEST ? memset(request, 0xa5, sizeof *request) : NULL;
}

/* A failure to start must show in the request too. */
static opal_status finish(access_form form, opal_remote *remote, opal_request *request,
                          opal_status started) {
    if (form == WITH_REQUEST && started)
        check_status("a refused request", opal_request_test(request), started);
    if (started || form == BLOCKING)
        return started;
    return form == WITH_REQUEST ? opal_request_wait(request, OPAL_FOREVER)
                                : opal_remote_flush(remote, OPAL_FOREVER);
}

opal_status put_as(access_form form, opal_remote *remote, size_t offset, const void *data,
                   size_t length, unsigned flags) {
    opal_request request;
    return finish(form, remote, &request,
                  opal_put(remote, offset, data, length, flags | flags_for(form),
                           request_for(form, &request)));
}

opal_status get_as(access_form form, opal_remote *remote, size_t offset, void *buffer,
                   size_t length) {
    opal_request request;
    return finish(
        form, remote, &request,
        opal_get(remote, offset, buffer, length, flags_for(form), request_for(form, &request)));
}

opal_status atomic_as(access_form form, opal_remote *remote, size_t offset, opal_atomic_op op,
                      uint64_t operand, uint64_t expected, uint64_t *before, unsigned flags) {
    opal_request request;
    return finish(form, remote, &request,
                  opal_atomic(remote, offset, op, operand, expected, before,
                              flags | flags_for(form), request_for(form, &request)));
}

void check_filled(const void *bytes, size_t length, unsigned char value) {
    const unsigned char *first = bytes;
    REQUIRE(!length || (*first == value && memcmp(first, first + 1, length - 1) == 0),
            "some of %zu bytes are not 0x%x", length, value);
}

/* The ranks are forks of one process, so `me` has one address in all. */
bool may_copy_from(pid_t process) {
    int id;
    return process_vm_readv(process, &(struct iovec){&id, sizeof id}, 1,
                            &(struct iovec){&me.id, sizeof id}, 1, 0) > 0;
}

void stop_process(pid_t process) {
    REQUIRE(kill(process, SIGSTOP) == 0, "cannot stop the process %d", (int)process);
    for (char line[512] = ""; !strstr(line, ") T "); nap(OPAL_MILLISECONDS(1)))
        line[test_read(line, sizeof line - 1, "/proc/%d/stat", (int)process)] = '\0';
}
