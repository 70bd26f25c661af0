/* A note is written from its own core, so plain loads and stores do: a count that is lost to a
 * preemption costs one wrong guess. */
#include "mca/transport/crowd.h"

enum { IN_VAIN = 1, TURN = 2 };

/* A turn that comes when it was expected earns 1. */
enum { TRUSTED = 8, TRUST_MOST = 32, SURPRISE_COST = 4 };

/* Turns can go uncounted: another job's, say. So a stay in vain bars the next for a number of
 * turns. That doubles each time, more after a long stay, and it takes four useful stays to halve
 * it. It starts at one, since a stray stall is common, and each turn that is barred can upset a
 * good order. */
enum { FLOP_COST = 4, FLOPS_MOST = 40 };

/* The rest after a sleep doubles with every fourth that was of no use. */
enum { SLEEPS_MOST = 32 };

enum { STAY_LIMIT_LEAST = OPAL__STAY_MOST / 2 };

static uint32_t turns_of(uint32_t note) {
    return note & ~(uint32_t)IN_VAIN;
}

/* What a stay can save grows with the time for which a yield loses the core, and so does the wait
 * for a message that comes by way of another crowded core. */
static int longest_stay(const opal__crowd *crowd) {
    int64_t time = 3 * (crowd->back_at - crowd->left_at);
    if (time < STAY_LIMIT_LEAST)
        return STAY_LIMIT_LEAST;
    return time < OPAL__STAY_MOST ? (int)time : OPAL__STAY_MOST;
}

void opal__crowd_leave(opal__crowd *crowd, int64_t now) {
    if (crowd->staying) {
        crowd->staying = false;
        crowd->barred = 1 << crowd->flops / FLOP_COST;
        if (crowd->flops < FLOPS_MOST)
            crowd->flops += FLOP_COST * longest_stay(crowd) / STAY_LIMIT_LEAST;
    }
    crowd->left_at = now;
}

opal__move opal__crowd_move(opal__crowd *crowd, opal__core_note *note, int64_t now) {
    uint32_t turns = turns_of(atomic_load_explicit(&note->turns, memory_order_relaxed));
    if (turns - crowd->own == crowd->gap && crowd->trust >= TRUSTED && !crowd->barred &&
        now - crowd->back_at < longest_stay(crowd)) {
        crowd->staying = true;
        return OPAL__STAY;
    }
    opal__crowd_leave(crowd, now);
    if (turns != crowd->own) /* the yield that ends our own turn wastes nothing */
        atomic_store_explicit(&note->turns, turns | IN_VAIN, memory_order_relaxed);
    crowd->yields += crowd->yields < 2;
    if (crowd->yields < 2 || !crowd->late)
        return OPAL__YIELD;

    crowd->late = false;
    if (now / 100 % 2) /* a coin, or all that are late would move at once and gain nothing */
        return OPAL__YIELD;
    crowd->sleeps += crowd->sleeps < SLEEPS_MOST;
    crowd->rest = (1 << crowd->sleeps / 4) - 1;
    return OPAL__SLEEP;
}

void opal__crowd_worked(opal__crowd *crowd, opal__core_note *note) {
    uint32_t seen = atomic_load_explicit(&note->turns, memory_order_relaxed);
    uint32_t gap = turns_of(seen) - crowd->own;
    bool expected = gap == crowd->gap, wasteful = crowd->yields > 1;

    /* Where one yield is enough anyway, there is nothing to gain by starting to guess. */
    if (!expected)
        crowd->trust = crowd->trust > SURPRISE_COST ? crowd->trust - SURPRISE_COST : 0;
    else if (wasteful || crowd->trust >= TRUSTED)
        crowd->trust += crowd->trust < TRUST_MOST;

    crowd->flops -= crowd->staying && crowd->flops > 0;
    crowd->barred -= crowd->barred > 0;

    if (expected && !wasteful)
        crowd->sleeps -= crowd->sleeps > 0;
    crowd->late = expected && wasteful && seen & IN_VAIN && crowd->trust >= TRUSTED;
    if (crowd->late && crowd->rest > 0) {
        crowd->rest--;
        crowd->late = false;
    }

    crowd->gap = gap;
    crowd->own = turns_of(seen) + TURN;
    crowd->yields = 0;
    crowd->staying = false;
    atomic_store_explicit(&note->turns, crowd->own, memory_order_relaxed);
}
