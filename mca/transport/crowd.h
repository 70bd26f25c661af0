/* Taking turns on a core that several workers share.
 *
 * If each just yields, the scheduler offers the core to all of them in a fixed circle, and most of
 * those switches find no message. But programs repeat themselves. So the workers count on a shared
 * roster how often any of them has found work on each core, and each remembers how many such turns
 * lay between its own last two. Where that gap stays the same, two guesses pay:
 *
 * - The worker that is next stays on the core, instead of sending it round the circle again.
 * - One that comes too late in the circle sleeps once, and its message wakes it in a better place.
 *
 * Peers may write anything to the roster: it only ever chooses between ways to wait. */
#ifndef OPAL_MCA_TRANSPORT_CROWD_H
#define OPAL_MCA_TRANSPORT_CROWD_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A core's line of the roster. */
typedef struct opal__core_note {
    /* Twice the turns, and 1 more if a worker has had the core in vain since the last. */
    alignas(64) _Atomic uint32_t turns;
} opal__core_note;

typedef enum opal__move { OPAL__STAY, OPAL__YIELD, OPAL__SLEEP } opal__move;

/* No worker stays longer than this, in nanoseconds, from one yield's return to the next yield. */
enum { OPAL__STAY_MOST = 40000 };

/* All zero at first. */
typedef struct opal__crowd {
    int64_t left_at;   /* when we last gave up the core */
    int64_t back_at;   /* when the core last came back from a yield; the caller sets it */
    uint32_t own, gap; /* the note after our last turn, and what others had added before that */
    int yields;        /* since that turn, up to 2 */
    int trust;         /* in the gap */
    int flops;         /* stays in vain, less those that were of use */
    int barred;        /* turns to let pass before the next */
    int sleeps;        /* those that have not proved useful yet */
    int rest;          /* late turns to let pass before the next */
    bool staying;
    bool late; /* it may sleep in this wait; the caller may clear it */
} opal__crowd;

/* What the worker should do, having found no work. */
opal__move opal__crowd_move(opal__crowd *crowd, opal__core_note *note, int64_t now);

/* It gives up the core, whatever it was told: a stay has then been in vain. */
void opal__crowd_leave(opal__crowd *crowd, int64_t now);

/* It has found work, after waiting. */
void opal__crowd_worked(opal__crowd *crowd, opal__core_note *note);

#endif
