/* sm's choice among its ways, against a model of their costs: the pipeline is slow until its whole
 * pool is in the caches, another way displaces as much of that as it moves, and any message may be
 * delayed. */
#include "test/support/harness.h"

#include "components/transport/sm/choice.h"

enum { POOL = 2 << 20, MESSAGES = 8192, SIZES = 15, SEEDS = 8 };

typedef struct machine {
    double cost[SM_BY_PULL + 1]; /* nanoseconds a byte; the pipeline's when it is warm */
    sm_way last;
    size_t length, pool, warm;
    uint64_t seed; /* 0 for no delays */
    sm_choice choice;
} machine;

/* From 256 KiB to 32 MiB: the powers of two, and the sizes halfway between them. */
static size_t length_of(int index) {
    return (size_t)(2 + index % 2) << (17 + index / 2);
}

static size_t least(size_t one, size_t other) {
    return one < other ? one : other;
}

/* Returns how many took another way than `expected`. */
static int receive(machine *model, int messages, sm_way expected) {
    int others = 0;
    while (messages-- > 0) {
        sm_way way = opal__sm_choice_way(&model->choice, model->last, model->length, model->pool);
        if (way > model->last)
            ck_abort_msg("way %d was not on offer", way);
        double time = model->cost[way] * (double)model->length;
        time *= way == SM_BY_PIPELINE && model->warm < model->pool ? 2 : 1;
        time *= model->seed && test_random(&model->seed) % 50 == 0 ? 100 : 1;
        opal__sm_choice_learn(&model->choice, way, model->length, (int64_t)time);
        if (way == SM_BY_PIPELINE)
            model->warm = least(model->warm + model->length, model->pool);
        else
            model->warm -= least(model->length, model->warm);
        others += way != expected;
    }
    return others;
}

/* With every pool that the messages of a trial can go round. */
START_TEST(a_pipeline_that_wins_only_when_warm_is_found_at_once) {
    for (size_t pool = 64 << 10; pool <= least(64 << 20, 8 * length_of(_i & ~1)); pool *= 2) {
        machine model = {
            .cost = {0.10, 0.12, 0.12}, .last = SM_BY_SPLIT, .length = length_of(_i), .pool = pool};
        receive(&model, 16, SM_BY_PIPELINE);
        ck_assert_int_eq(receive(&model, 32, SM_BY_PIPELINE), 0);
    }
}
END_TEST

START_TEST(the_losers_get_few_messages_despite_delays) {
    for (sm_way last = SM_BY_SPLIT; last <= SM_BY_PULL; last++)
        for (sm_way winner = SM_BY_PIPELINE; winner <= last; winner++)
            for (uint64_t seed = 1; seed <= SEEDS; seed++) {
                machine model = {{0.15, 0.15, 0.15}, last, length_of(_i), POOL, .seed = seed};
                model.cost[winner] = 0.10;
                receive(&model, MESSAGES, winner);
                ck_assert_int_le(receive(&model, MESSAGES, winner), MESSAGES / 50);
            }
}
END_TEST

/* As when two virtual cores come to share a cache. */
START_TEST(a_loser_that_has_become_faster_takes_over) {
    machine model = {{0.30, 0.12, 0.30}, SM_BY_PULL, length_of(_i), .pool = POOL};
    ck_assert_int_lt(receive(&model, MESSAGES, SM_BY_SPLIT), MESSAGES / 2);
    double cost = 0.10;
    for (sm_way way = SM_BY_PIPELINE; way <= SM_BY_PULL; way++) {
        model.cost[way] = cost;
        cost /= 2;
        receive(&model, MESSAGES / 4, way);
        ck_assert_int_le(receive(&model, MESSAGES, way), MESSAGES / 50);
    }
}
END_TEST

START_TEST(a_pull_must_win_clearly_where_a_cache_keeps_the_buffer) {
    machine model = {{0.20, 0.10, 0.09}, SM_BY_PULL, length_of(_i), .pool = POOL};
    sm_way expected = model.length < 8 << 20 ? SM_BY_SPLIT : SM_BY_PULL;
    ck_assert_int_le(receive(&model, MESSAGES, expected), MESSAGES / 25);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("choice");
    TCase *group = test_group(suite, "model");
    tcase_add_loop_test(group, a_pipeline_that_wins_only_when_warm_is_found_at_once, 0, SIZES);
    tcase_add_loop_test(group, the_losers_get_few_messages_despite_delays, 0, SIZES);
    tcase_add_loop_test(group, a_loser_that_has_become_faster_takes_over, 0, SIZES);
    tcase_add_loop_test(group, a_pull_must_win_clearly_where_a_cache_keeps_the_buffer, 0, SIZES);
    return suite;
}
