// An exception leaves each kind of callback inside each kind of call, and the worker goes on.
#include <opal.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

#define CHECK(condition)                                                               \
    do {                                                                               \
        if (!(condition)) {                                                            \
            std::printf("line %d: %s; %s\n", __LINE__, #condition, opal_last_error()); \
            std::exit(EXIT_FAILURE);                                                   \
        }                                                                              \
    } while (0)

namespace {

struct thrown {};

opal_worker *worker, *other;
int calls;

// Of three callbacks that are due together, the second throws.
void count() {
    if (++calls == 2)
        throw thrown();
}

opal_envelope at(int peer, int tag) {
    return {peer, tag, 0};
}

void add(opal_worker *to, opal_worker *added) {
    size_t length = 0;
    const void *address = opal_worker_address(added, &length);
    CHECK(opal_worker_add_peer(to, address, length, nullptr) == OPAL_OK);
}

void make_requests_due() {
    static opal_request requests[3];
    for (opal_request &each : requests) {
        opal_irecv(worker, at(OPAL_NULL_PEER, 0), nullptr, 0, &each);
        opal_request_on_done(
            &each, [](opal_request *, void *) { count(); }, nullptr);
    }
}

void make_handlers_due(size_t length) {
    static opal_request requests[3];
    static char body[OPAL_AM_SHORT_MAX + 1];
    for (opal_request &each : requests)
        CHECK(opal_am_send(worker, 0, 1, nullptr, 0, body, length, &each) == OPAL_OK);
}

void make_ends_due() {
    for (int i = 0, peer = 0; i < 3; i++) {
        CHECK(opal_worker_connect(worker, opal_worker_address_text(other), &peer) == OPAL_OK);
        CHECK(opal_worker_disconnect(worker, peer) == OPAL_OK);
    }
}

// Overwrites the frames that the exception has left.
__attribute__((noinline)) void use_stack() {
    volatile char bytes[1 << 15];
    for (volatile char &each : bytes)
        each = -1;
}

void try_in(const std::function<void()> &make_due, const std::function<void()> &call) {
    calls = 0;
    make_due();
    try {
        call();
        CHECK(!"the call has returned");
    } catch (const thrown &) {
        use_stack();
    }
    while (calls < 3)
        CHECK(opal_worker_progress(worker, OPAL_MILLISECONDS(20000)) == OPAL_OK);
    while (opal_worker_progress(worker, 0) == OPAL_OK) {
    }

    opal_snapshot *snapshot = nullptr;
    CHECK(opal_worker_snapshot(worker, &snapshot) == OPAL_OK);
    CHECK(calls == 3 && snapshot->waiting == 0 && snapshot->request_count == 0);
    opal_snapshot_destroy(snapshot);
    CHECK(opal_send(worker, at(0, 1), "", 1) == OPAL_OK); // no receive or probe is left for it
    char byte = 1;
    CHECK(opal_recv(worker, at(0, 1), &byte, 1, nullptr) == OPAL_OK && byte == 0);
}

// A receive that is complete returns, and leaves the callbacks for later.
void keep_message() {
    char byte = 1;
    calls = 0;
    make_handlers_due(1);
    CHECK(opal_send(worker, at(0, 1), "", 1) == OPAL_OK);
    CHECK(opal_recv(worker, at(0, 1), &byte, 1, nullptr) == OPAL_OK && byte == 0);
    try_in([] {}, [] { opal_worker_progress(worker, 0); });
}

void try_all(opal_context *context, unsigned flags) {
    opal_worker_options options = {};
    options.size = sizeof options;
    options.flags = flags;
    CHECK(opal_worker_create(context, &options, &worker) == OPAL_OK);
    options.id = 1;
    CHECK(opal_worker_create(context, &options, &other) == OPAL_OK);
    add(worker, other);
    opal_am_register(
        worker, 1, [](void *, const opal_am_message *) { return count(), OPAL_OK; }, nullptr);
    opal_worker_on_peer_gone(
        worker, [](void *, int, const char *) { count(); }, nullptr);
    opal_queue *queue = nullptr;
    opal_region *region = nullptr;
    uint64_t signals = 0;
    CHECK(opal_queue_create(worker, &queue) == OPAL_OK);
    CHECK(opal_region_register(worker, &signals, sizeof signals, &region) == OPAL_OK);

    opal_completion completion = {};
    size_t taken = 0;
    const std::vector<std::function<void()>> waits = {
        [] {
            while (opal_worker_progress(worker, OPAL_FOREVER) == OPAL_OK) {
            }
        },
        [] { opal_recv(worker, at(0, 1), nullptr, 0, nullptr); },
        [] { opal_ssend(worker, at(0, 2), nullptr, 0); },
        [] { opal_probe(worker, at(0, 1), OPAL_FOREVER, nullptr, nullptr); },
        [&] { opal_queue_take(queue, &completion, 1, OPAL_FOREVER, &taken); },
        [&] { opal_region_wait(region, 1, OPAL_FOREVER, &signals); }};
    for (const auto &wait : waits) {
        try_in(make_requests_due, wait);
        try_in([] { make_handlers_due(1); }, wait);
        try_in([] { make_handlers_due(OPAL_AM_SHORT_MAX + 1); }, wait);
        try_in(make_ends_due, wait);
    }
    keep_message();
    try_in(make_requests_due, [] { opal_barrier(worker); });
    CHECK(opal_barrier(worker) == OPAL_ERR_PEER_GONE);
    CHECK(opal_worker_destroy(worker) == OPAL_OK && opal_worker_destroy(other) == OPAL_OK);
}

} // namespace

int main() {
    opal_context *context = nullptr;
    CHECK(opal_context_create(nullptr, &context) == OPAL_OK);
    try_all(context, 0);
    try_all(context, OPAL_WORKER_THREAD_SAFE);
    opal_context_destroy(context);
}
