/* Taking turns on a core, against a model of a scheduler: it runs the workers in a fixed circle,
 * and one that is woken cuts in. Each worker's turn causes, by way of another core, the next
 * one's. */
#include "test/support.h"

#include "mca/transport/crowd.h"

enum { WORKERS = 4, TURNS = 4000, SEEDS = 24 };
enum { POLL = 100, SWITCH = 1500, WAKE = 4000, DETOUR = 1000 }; /* nanoseconds */

typedef struct core {
    opal__core_note notes[WORKERS];
    int rosters; /* how many of those are in use: each worker sees one */
    int64_t detour, switch_time;
    opal__crowd crowds[WORKERS];
    int circle[WORKERS]; /* the first runs */
    bool asleep[WORKERS];
    int64_t now;
    uint64_t seed;
    long moves[OPAL__SLEEP + 1];
} core;

static void move_in_circle(core *model, int from, int to) {
    int worker = model->circle[from];
    for (int step = to > from ? 1 : -1; from != to; from += step)
        model->circle[from] = model->circle[from + step];
    model->circle[to] = worker;
}

static core shuffled(uint64_t seed) {
    core model = {.rosters = 1,
                  .detour = DETOUR,
                  .switch_time = SWITCH,
                  .circle = {0, 1, 2, 3},
                  .seed = seed};
    for (int i = 1; i < WORKERS; i++)
        move_in_circle(&model, i, (int)(test_random(&model.seed) % (unsigned)(i + 1)));
    return model;
}

static void switch_to_next(core *model) {
    for (int tried = 0; tried == 0 || (tried < WORKERS && model->asleep[model->circle[0]]); tried++)
        move_in_circle(model, 0, WORKERS - 1);
    model->now += model->switch_time + (int64_t)(test_random(&model->seed) % 200);
    model->crowds[model->circle[0]].back_at = model->now;
}

static void wake(core *model, int worker) {
    model->asleep[worker] = false;
    model->now += WAKE;
    for (int place = 1; place < WORKERS; place++)
        if (model->circle[place] == worker)
            move_in_circle(model, place, 0);
    model->crowds[worker].back_at = model->now;
}

/* Runs the core until `due` has had its message, and returns how long that took. */
static int64_t take_turn(core *model, int due, bool only_yield) {
    int64_t start = model->now;
    for (;; model->now += POLL) {
        bool arrived = model->now >= start + model->detour;
        if (arrived && model->asleep[due])
            wake(model, due);
        int running = model->circle[0];
        opal__core_note *note = &model->notes[running % model->rosters];
        if (arrived && running == due) {
            opal__crowd_worked(&model->crowds[due], note);
            return model->now - start;
        }
        opal__move move = only_yield || model->asleep[running]
                              ? OPAL__YIELD
                              : opal__crowd_move(&model->crowds[running], note, model->now);
        model->moves[move]++;
        model->asleep[running] |= move == OPAL__SLEEP;
        if (move != OPAL__STAY)
            switch_to_next(model);
    }
}

static void assert_comes_to_one_switch_a_turn(core *model) {
    for (int turn = 0; turn < TURNS; turn++)
        take_turn(model, turn % WORKERS, false);
    memset(model->moves, 0, sizeof model->moves);
    for (int turn = 0; turn < TURNS; turn++)
        take_turn(model, turn % WORKERS, false);
    ck_assert_int_eq(model->moves[OPAL__YIELD], TURNS);
    ck_assert_int_eq(model->moves[OPAL__SLEEP], 0);
}

START_TEST(a_repeated_order_comes_to_one_switch_a_turn) {
    core model = shuffled((uint64_t)_i);
    assert_comes_to_one_switch_a_turn(&model);
}
END_TEST

/* The detour is then a few circles of such switches on the other core. */
START_TEST(so_it_does_where_switches_are_slow) {
    core model = shuffled((uint64_t)_i);
    model.switch_time = 2 * (int64_t)SWITCH;
    model.detour = model.switch_time * 5 / 2 * WORKERS;
    assert_comes_to_one_switch_a_turn(&model);
}
END_TEST

/* Only by staying is the next worker there when its message comes. */
START_TEST(a_detour_longer_than_a_switch_is_all_that_a_turn_takes) {
    core model = shuffled((uint64_t)_i);
    model.detour = 5 * (int64_t)DETOUR;
    int64_t time = 0;
    for (int turn = 0; turn < TURNS; turn++)
        time += take_turn(&model, turn % WORKERS, false);
    ck_assert_int_le(time / TURNS, model.detour + model.detour / 10);
}
END_TEST

/* An interrupt on the other core, say. */
START_TEST(one_stall_is_forgotten_within_a_round) {
    core model = shuffled((uint64_t)_i);
    int64_t usual = 5 * (int64_t)DETOUR;
    for (int turn = 0; turn < TURNS; turn++) {
        model.detour = turn == TURNS - 1 ? 2 * OPAL__STAY_MOST : usual;
        take_turn(&model, turn % WORKERS, false);
    }
    model.detour = usual;
    for (int turn = 0; turn < 8 * WORKERS; turn++) {
        if (turn == WORKERS)
            memset(model.moves, 0, sizeof model.moves);
        take_turn(&model, turn % WORKERS, false);
    }
    ck_assert_int_eq(model.moves[OPAL__YIELD], 7 * (long)WORKERS);
}
END_TEST

/* Over all seeds, since one circle may happen to suit plain yields. */
static void assert_no_worse_than_yielding(int rosters, bool at_random) {
    int64_t times[2] = {0};
    for (uint64_t run = 0; run < 2 * (uint64_t)SEEDS; run++) {
        uint64_t seed = run / 2, only_yield = run % 2;
        core model = shuffled(seed);
        model.rosters = rosters;
        model.detour *= 1 + (int64_t)(seed % 4);
        for (uint64_t turn = 0; turn < TURNS; turn++) {
            int due = (int)((at_random ? test_random(&seed) : turn) % WORKERS);
            times[only_yield] += take_turn(&model, due, only_yield);
        }
    }
    ck_assert_int_le(times[0], times[1] + times[1] / 25);
}

START_TEST(a_random_order_costs_no_more_than_yielding) {
    assert_no_worse_than_yielding(_i, true);
}
END_TEST

START_TEST(nor_do_turns_that_are_counted_on_other_rosters) {
    assert_no_worse_than_yielding(_i, false);
}
END_TEST

START_TEST(a_stay_is_as_long_as_the_last_yield_warrants) {
    static const int64_t away[] = {-1000, 0, 6000, 10000, 14000, INT32_MAX};
    static const int64_t stay[] = {20000, 20000, 20000, 30000, 40000, 40000};
    opal__core_note note = {0};
    opal__crowd crowd = {.left_at = -away[_i], .trust = 100};
    ck_assert_int_eq(opal__crowd_move(&crowd, &note, stay[_i] - 1), OPAL__STAY);
    ck_assert_int_eq(opal__crowd_move(&crowd, &note, stay[_i]), OPAL__YIELD);
}
END_TEST

/* A peer writes what would keep the worker on the core, or anything at all. */
START_TEST(no_roster_makes_a_long_stay_or_a_second_sleep) {
    uint64_t seed = (uint64_t)_i;
    opal__core_note note = {0};
    opal__crowd crowd = {0};
    long all_sleeps = 0;
    int64_t now = 0, longest = 0;
    for (int turn = 0; turn < TURNS; turn++) {
        int sleeps = 0;
        for (uint64_t moves = test_random(&seed) % (turn % 50 ? 8 : 100); moves > 0; moves--) {
            uint64_t chance = test_random(&seed);
            note.turns = chance % 64 ? crowd.own + (chance % 2 ? 6 : 2) : (uint32_t)(chance >> 32);
            now += (int64_t)(test_random(&seed) % (turn % 50 ? 1000 : 30000));
            opal__move move = opal__crowd_move(&crowd, &note, now);
            if (move != OPAL__STAY)
                crowd.back_at = now += (int64_t)(test_random(&seed) % 100000);
            else if (now - crowd.back_at > longest)
                longest = now - crowd.back_at;
            sleeps += move == OPAL__SLEEP;
        }
        if (sleeps > 1)
            ck_abort_msg("%d sleeps in one wait", sleeps);
        all_sleeps += sleeps;
        note.turns = crowd.own + 7;
        opal__crowd_worked(&crowd, &note);
    }
    ck_assert_int_gt(longest, 0);
    ck_assert_int_lt(longest, OPAL__STAY_MOST);
    ck_assert_int_gt(all_sleeps, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("crowd");
    TCase *group = test_group(suite, "model");
    tcase_add_loop_test(group, a_repeated_order_comes_to_one_switch_a_turn, 0, SEEDS);
    tcase_add_loop_test(group, so_it_does_where_switches_are_slow, 0, SEEDS);
    tcase_add_loop_test(group, a_detour_longer_than_a_switch_is_all_that_a_turn_takes, 0, SEEDS);
    tcase_add_loop_test(group, one_stall_is_forgotten_within_a_round, 0, SEEDS);
    tcase_add_loop_test(group, a_random_order_costs_no_more_than_yielding, 1, WORKERS + 1);
    tcase_add_loop_test(group, nor_do_turns_that_are_counted_on_other_rosters, 2, WORKERS + 1);
    tcase_add_loop_test(group, a_stay_is_as_long_as_the_last_yield_warrants, 0, 6);
    tcase_add_loop_test(group, no_roster_makes_a_long_stay_or_a_second_sleep, 0, SEEDS);
    return suite;
}
