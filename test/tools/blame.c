/*
 * opal_run's verdict on which rank failed first, against simulated jobs whose true cause is known.
 */
#include "tools/run/blame.h"
#include "opal/util/list.h"
#include "test/support/harness.h"
#include "tools/run/meeting.h"

#include <signal.h>

#define NEVER INT64_MAX
#define WINDOW MEETING_LOSS_WINDOW
enum { RANKS = 6, START = 1000 };

/* Each rank as it will be once it has ended. */
typedef suspect story[RANKS];

static suspect as_of(const story ranks, int rank, int64_t now) {
    suspect seen = ranks[rank];
    if (seen.lost_at > now || seen.lost_at > seen.ended_at)
        seen.lost_at = NEVER;
    if (seen.ended_at > now)
        return (suspect){.lost_at = seen.lost_at, .exiting = seen.exiting};
    seen.order = 1;
    for (int other = 0; other < RANKS; other++)
        seen.order += ranks[other].ended_at < seen.ended_at ||
                      (ranks[other].ended_at == seen.ended_at && other < rank);
    return seen;
}

/* Asks for a verdict as the keeper does, at each exit and when one is due, until it is final. */
static int play(const story ranks, int64_t *when) {
    for (*when = 0;;) {
        story seen;
        int64_t next = NEVER;
        for (int rank = 0; rank < RANKS; rank++) {
            seen[rank] = as_of(ranks, rank, *when);
            if (ranks[rank].ended_at > *when && ranks[rank].ended_at < next)
                next = ranks[rank].ended_at;
        }
        verdict first = blame_judge(seen, RANKS);
        if (first.rank >= 0 && first.final_at <= *when)
            return first.rank;
        *when = first.rank >= 0 && first.final_at < next ? first.final_at : next;
        ck_assert(*when != NEVER);
    }
}

static int64_t below(uint64_t *seed, int64_t limit) {
    return (int64_t)(test_random(seed) % (uint64_t)limit);
}

/* The cause is reported lost at START. Each other rank fails of that, in any way and sooner or
 * later, or goes on, or has left the job before and will end well. */
START_TEST(the_cause_is_blamed_in_any_order_of_ends) {
    static const int signals[] = {0, 0, SIGABRT, SIGSEGV, SIGKILL};
    uint64_t seed = 15;
    for (int trial = 0; trial < 20000; trial++) {
        story ranks;
        int cause = below(&seed, RANKS);
        int64_t last_needed = 0, when;
        for (int rank = 0; rank < RANKS; rank++) {
            int role = rank == cause ? 0 : below(&seed, 4);
            suspect *made = &ranks[rank];
            *made = (suspect){.lost_at = NEVER, .ended_at = NEVER};
            if (role < 2) {
                made->failed = true;
                made->signal = signals[below(&seed, OPAL_COUNT(signals))];
                made->exiting = below(&seed, 2);
                made->ended_at = START + 1 + below(&seed, below(&seed, 2) ? 4 : WINDOW - 1);
                if (rank == cause || below(&seed, 2))
                    made->lost_at = rank == cause ? START : START + 1 + below(&seed, 4);
            } else if (role == 2) {
                made->lost_at = 1 + below(&seed, START - 1);
                made->ended_at = START + below(&seed, WINDOW / 2);
            }
            if ((rank == cause || role == 2) && made->ended_at > last_needed)
                last_needed = made->ended_at;
        }
        ck_assert_int_eq(play(ranks, &when), cause);
        ck_assert_int_eq(when, last_needed);
    }
}

#define EXITS(lost, end) \
    { .lost_at = (lost), .ended_at = (end), .failed = true, .exiting = true }
#define DIES(number, end, already)                                               \
    {                                                                            \
        .lost_at = NEVER, .ended_at = (end), .failed = true, .signal = (number), \
        .exiting = (already)                                                     \
    }

static const struct {
    suspect first, second;
    int blamed;
    int64_t when;
} pairs[] = {
    /* With no reports. */
    {EXITS(NEVER, 10), DIES(SIGKILL, 20, true), 1, 20},
    {EXITS(NEVER, 10), DIES(SIGSEGV, 10, true), 1, 10},
    {EXITS(NEVER, 10), DIES(SIGKILL, 20, false), 0, 10},
    {EXITS(NEVER, 10), DIES(SIGABRT, 20, true), 0, 20},
    {EXITS(NEVER, 10), DIES(SIGPIPE, 20, true), 0, 20},
    {EXITS(NEVER, 10), EXITS(NEVER, 20), 0, 20},
    {EXITS(NEVER, 10), DIES(SIGKILL, 2 * WINDOW, true), 0, 10 + WINDOW},
    {DIES(SIGSEGV, 10, true), DIES(SIGKILL, 20, true), 0, 10},
    /* A report outweighs a signal, but only within its window. */
    {EXITS(5, 10), DIES(SIGKILL, 20, true), 0, 10},
    {EXITS(8, 10), EXITS(5, 5 + WINDOW), 1, 5 + WINDOW},
    {EXITS(8, 10), EXITS(5, 6 + WINDOW), 0, 5 + WINDOW},
    {EXITS(NEVER, 2 * WINDOW), EXITS(5, 2 * WINDOW), 0, 2 * WINDOW},
};

START_TEST(two_failures) {
    story ranks = {pairs[_i].first, pairs[_i].second};
    for (int rank = 2; rank < RANKS; rank++)
        ranks[rank] = (suspect){.lost_at = NEVER, .ended_at = NEVER};
    int64_t when;
    ck_assert_int_eq(play(ranks, &when), pairs[_i].blamed);
    ck_assert_int_eq(when, pairs[_i].when);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("blame");
    TCase *group = test_group(suite, "blame");
    tcase_add_test(group, the_cause_is_blamed_in_any_order_of_ends);
    tcase_add_loop_test(group, two_failures, 0, OPAL_COUNT(pairs));
    return suite;
}
