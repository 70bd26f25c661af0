/* sm's choice between pipeline and split, against a model of their costs: the pipeline is slow
 * until its whole pool is in the caches, a split displaces as much of that as it moves, and any
 * message may be delayed. */
#include "test/support.h"

#include "components/transport/sm/choice.h"

enum { POOL = 2 << 20, MESSAGES = 8192, SIZES = 15, SEEDS = 8 };

typedef struct machine {
    double cost[2]; /* nanoseconds a byte, of the warm pipeline and of the split */
    size_t length, cold;
    uint64_t seed; /* 0 for no delays */
    sm_choice choice;
} machine;

/* From 256 KiB to 32 MiB: the powers of two, and the sizes halfway between them. */
static size_t length_of(int index) {
    return (size_t)(2 + index % 2) << (17 + index / 2);
}

/* Returns how many were split. */
static int receive(machine *model, int messages) {
    int splits = 0;
    while (messages-- > 0) {
        bool split = opal__sm_choice_splits(&model->choice, model->length, POOL);
        double time = model->cost[split] * (double)model->length;
        time *= !split && model->cold ? 2 : 1;
        time *= model->seed && test_random(&model->seed) % 50 == 0 ? 100 : 1;
        opal__sm_choice_learn(&model->choice, model->length, split, (int64_t)time);
        size_t room = split ? POOL - model->cold : model->cold;
        size_t change = model->length < room ? model->length : room;
        model->cold = split ? model->cold + change : model->cold - change;
        splits += split;
    }
    return splits;
}

START_TEST(a_pipeline_that_wins_only_when_warm_is_found_at_once) {
    machine model = {.cost = {0.10, 0.12}, .length = length_of(_i), .cold = POOL};
    receive(&model, 16);
    ck_assert_int_eq(receive(&model, 32), 0);
}
END_TEST

START_TEST(the_loser_gets_few_messages_despite_delays) {
    for (int winner = 0; winner < 2; winner++)
        for (uint64_t seed = 1; seed <= SEEDS; seed++) {
            machine model = {
                .cost = {0.15, 0.15}, .length = length_of(_i), .cold = POOL, .seed = seed};
            model.cost[winner] = 0.10;
            receive(&model, MESSAGES);
            int splits = receive(&model, MESSAGES);
            ck_assert_int_le(winner ? MESSAGES - splits : splits, MESSAGES / 50);
        }
}
END_TEST

/* As when two virtual cores come to share a cache. */
START_TEST(a_loser_that_has_become_faster_takes_over) {
    machine model = {.cost = {0.30, 0.12}, .length = length_of(_i), .cold = POOL};
    ck_assert_int_gt(receive(&model, MESSAGES), MESSAGES / 2);
    model.cost[false] = 0.10;
    receive(&model, MESSAGES / 4);
    ck_assert_int_le(receive(&model, MESSAGES), MESSAGES / 50);
    model.cost[true] = 0.05;
    receive(&model, MESSAGES / 4);
    ck_assert_int_ge(receive(&model, MESSAGES), MESSAGES - MESSAGES / 50);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("choice");
    TCase *group = test_group(suite, "model");
    tcase_add_loop_test(group, a_pipeline_that_wins_only_when_warm_is_found_at_once, 0, SIZES);
    tcase_add_loop_test(group, the_loser_gets_few_messages_despite_delays, 0, SIZES);
    tcase_add_loop_test(group, a_loser_that_has_become_faster_takes_over, 0, SIZES);
    return suite;
}
