/* The table of peers against a model: ids of any size, which come, go and are forgotten. */
#include "test/transport/rig.h"

#include "opal/util/bytes.h"

enum { SLOTS = 400, STEPS = 12000 };

static struct {
    int id;
    enum { UNKNOWN, KNOWN, GONE } state;
} model[SLOTS];

/* The other worker's address under another id. It is never connected to. */
static int add(int id) {
    unsigned char address[4096];
    size_t length;
    const void *own = opal_worker_address(workers[1], &length);
    opal__put32((unsigned char *)memcpy(address, own, length) + 4, (uint32_t)id);
    ASSERT_OK(opal_worker_add_peer(workers[0], address, length, &id));
    return id;
}

static void check(size_t slot) {
    opal_peer_info info = {.size = sizeof info};
    opal_status status = opal_worker_peer_info(workers[0], model[slot].id, &info);
    bool agrees = model[slot].state == UNKNOWN
                      ? status == OPAL_ERR_ARGUMENT
                      : !status && info.state == (model[slot].state == GONE ? OPAL_PEER_GONE
                                                                            : OPAL_PEER_UNUSED);
    if (!agrees)
        ck_abort_msg("id %d is in state %d, and gave \"%s\"", model[slot].id, model[slot].state,
                     opal_status_text(status));
}

START_TEST(table_agrees_with_a_model) {
    static const int strides[] = {1, 4096, OPAL_PEER_MAX / (SLOTS + 1)};
    uint64_t seed = (uint64_t)_i + 1;
    rig_open(2, "self", "mmap");
    for (size_t slot = 0; slot < SLOTS; slot++)
        model[slot].id = (int)(slot + 1) * strides[_i];
    for (int step = 0; step < STEPS; step++) {
        size_t slot = test_random(&seed) % SLOTS, known = 0;
        if (model[slot].state == UNKNOWN) {
            model[slot].state = add(model[slot].id) == model[slot].id ? KNOWN : UNKNOWN;
        } else if (test_random(&seed) % 2) {
            model[slot].state = opal_worker_disconnect(workers[0], model[slot].id) ? KNOWN : GONE;
        } else {
            model[slot].state = opal_worker_forget(workers[0], model[slot].id) ? GONE : UNKNOWN;
        }
        check(slot);
        check(test_random(&seed) % SLOTS);
        for (size_t each = 0; each < SLOTS; each++)
            known += model[each].state != UNKNOWN;
        if (workers[0]->peers.count != known + 1 || (size_t)workers[0]->peers.others != known)
            ck_abort_msg("%zu peers are kept, not %zu", workers[0]->peers.count - 1, known);
    }
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("table");
    tcase_add_loop_test(test_group(suite, "model"), table_agrees_with_a_model, 0, 3);
    return suite;
}
