#include "test/transport/rig.h"

opal_context *context;
opal_worker *workers[WORKERS_MOST];
static int worker_count;

void rig_open(int count, const char *transport, const char *sharer) {
    rig_open_with(count, transport, "shmem", sharer);
}

void rig_open_with(int count, const char *transport, const char *setting, const char *value) {
    context =
        TEST_CONTEXT("transport", transport, setting, value, "transport_base_close_timeout", "0s");
    for (worker_count = 0; worker_count < count; worker_count++) {
        opal_worker_options options = {.size = sizeof options, .id = worker_count};
        ASSERT_OK(opal_worker_create(context, &options, &workers[worker_count]));
    }
}

void rig_close(void) {
    for (int id = 0; id < worker_count; id++)
        opal_worker_destroy(workers[id]);
    opal_context_destroy(context);
}

static void introduce(int id, int peer) {
    size_t length;
    const void *address = opal_worker_address(workers[peer], &length);
    ASSERT_OK(opal_worker_add_peer(workers[id], address, length, NULL));
}

void rig_link(int one, int other) {
    introduce(one, other);
    introduce(other, one);
    ASSERT_OK(pass(one, other));
}

void rig_share(int one, int other) {
    rig_link(one, other);
    while (!link_of(one, other)->reads_ring || !link_of(other, one)->reads_ring)
        progress_all();
}

void progress_all(void) {
    for (int id = 0; id < worker_count; id++) {
        opal_worker_wake(workers[id]); /* so that it polls its descriptors */
        opal_worker_progress(workers[id], 0);
    }
}

opal_status finish(opal_request *request) {
    opal_status status;
    while ((status = opal_request_test(request)) == OPAL_PENDING)
        progress_all();
    return status;
}

opal_status pass(int from, int to) {
    opal_request request;
    opal_status status = opal_irecv(workers[to], (opal_envelope){.peer = from}, NULL, 0, &request);
    if (status || (status = opal_bsend(workers[from], (opal_envelope){.peer = to}, "", 0)))
        return status;
    return finish(&request);
}

sm_link *link_of(int id, int peer) {
    return opal__peer_find(workers[id], peer)->link.state;
}
