/* opal_request_wait_any() against a model, over parts of an array that move and overlap. */
#include "test/transport/rig.h"

enum { COUNT = 300, STEPS = 60000 };

static opal_request requests[COUNT];
static enum { IDLE, PENDING, DUE } model[COUNT];
static bool moves;

static void change(size_t i, uint64_t way) {
    opal_envelope own = {.tag = (int)i};
    if (model[i] == IDLE && way % 8 == 0) {
        requests[i] = (opal_request){0};
    } else if (model[i] == IDLE) { /* one from the null peer is complete at its start */
        own.peer = way % 8 == 1 ? OPAL_NULL_PEER : 0;
        ASSERT_OK(opal_irecv(workers[0], own, NULL, 0, &requests[i]));
        model[i] = own.peer ? DUE : PENDING;
    } else if (model[i] == PENDING) {
        ASSERT_OK(opal_send(workers[0], own, NULL, 0));
        ASSERT_OK(opal_worker_progress(workers[0], 0));
        model[i] = DUE;
    } else if (way % 4 == 0) {
        ASSERT_OK(opal_request_test(&requests[i]));
        model[i] = IDLE;
    } else if (moves && way % 4 == 1 &&
               model[way / 4 % COUNT] == IDLE) { /* a complete one may move */
        requests[way / 4 % COUNT] = requests[i];
        model[way / 4 % COUNT] = DUE;
        requests[i] = (opal_request){0};
        model[i] = IDLE;
    }
}

static void wait_among(size_t first, size_t count) {
    size_t counts[DUE + 1] = {0}, index;
    for (size_t i = first; i < first + count; i++)
        counts[model[i]]++;
    opal_status status = opal_request_wait_any(requests + first, count, 0, &index);
    if (status == OPAL_ERR_TIMEOUT && counts[DUE] && moves) /* such a one is found a little later */
        status = opal_request_wait_any(requests + first, count, OPAL_FOREVER, &index);
    opal_status expected = counts[DUE]       ? OPAL_OK
                           : counts[PENDING] ? OPAL_ERR_TIMEOUT
                                             : OPAL_ERR_NOT_FOUND;
    if (status != expected || (status ? index != count : model[first + index] != DUE))
        ck_abort_msg("%zu from %zu gave \"%s\" and %zu", count, first, opal_status_text(status),
                     index);
    if (!status)
        model[first + index] = IDLE;
}

START_TEST(it_agrees_with_the_model) {
    uint64_t seed = (uint64_t)_i;
    size_t first = 0, count = COUNT;
    moves = _i % 2;
    rig_open(1, "self", "mmap");
    for (int step = 0; step < STEPS; step++) {
        uint64_t bits = test_random(&seed);
        if ((bits >> 8) % (2U << 2 * _i) == 0) {
            first = test_random(&seed) % COUNT;
            count = test_random(&seed) % (COUNT - first + 1);
        }
        if (bits % 8 < (step / 3000 % 2 ? 7U : 3U))
            change((bits >> 24) % COUNT, bits >> 48);
        else
            wait_among(first, count);
    }
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("wait_any");
    tcase_add_loop_test(test_group(suite, "model"), it_agrees_with_the_model, 0, 7);
    return suite;
}
