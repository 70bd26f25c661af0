/* The wait policy: whether an idle worker polls again, yields its core, or sleeps.
 *
 * Waking from a sleep takes 20 to 45 us, and a spinning worker answers in under 1 us. The ranks of
 * a real program drift apart by milliseconds, and one rank's sleep delays the next rank until it
 * sleeps too. So the policy depends on who else wants the core:
 *
 *     nobody                   Spin: a job's rank for milliseconds, a service briefly.
 *     other waiting workers    Yield after each poll, since the awaited peer may be among them.
 *                              That hands the core over faster than a sleep and a wake-up.
 *     a process that computes  Sleep early. A yield would lose the core for a scheduler slice,
 *                              which a woken sleeper cuts short.
 *
 * The code calls the second case a "crowd" and the third a "hog". Only the scheduler knows which
 * case holds, so a spinning worker occasionally yields as a probe, and counts the context switches.
 * All times are in nanoseconds. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_SPIN_H
#define OPAL_MCA_TRANSPORT_WAIT_SPIN_H

#include <stdbool.h>
#include <stdint.h>

enum {
    OPAL__SPIN_SHORT = 50000, /* about what a sleep costs */
    OPAL__SPIN_LONG = 8000000 /* a sleep after this adds under 1% to the wait */
};

typedef enum opal__spin_step { OPAL__POLL, OPAL__YIELD, OPAL__SLEEP } opal__spin_step;

typedef struct opal__spin {
    int yields_left; /* above 0: yield after each poll, and count the switches after this many */
    int local_ranks;

    /* How long to spin. `budget` moves between `least` and `most`, depending on how recent waits
     * have ended. */
    int64_t least, budget, most;
    int64_t brief; /* replaces `budget` in a crowd, and `most` under a CPU quota */
    bool cpus_counted, may_be_outnumbered;

    /* The idle period, which lasts until something happens, across waits that time out. */
    int64_t idle_since;
    int64_t spin_since; /* `idle_since` plus the time not spent spinning */

    int64_t next_probe, probe_gap;
    int64_t crowded_until;             /* until then, assume that other workers share the core */
    int64_t hogged_until, hogged_span; /* the same for a process that computes */
} opal__spin;

/* `setting` is transport_base_spin, and `local_ranks` as in opal_worker_options. */
void opal__spin_init(opal__spin *spin, int64_t setting, int local_ranks);

/* Applies a new setting. This is safe in the middle of a wait. */
void opal__spin_set(opal__spin *spin, int64_t setting);

/* Reads the CPU set and the quota. Call it once, in the first wait that needs the policy: the host
 * has set its affinity by then. */
void opal__spin_count_cpus(opal__spin *spin);

static inline bool opal__spin_is_yielding(const opal__spin *spin) {
    return spin->yields_left > 0;
}

/* Starts an idle period. */
static inline void opal__spin_restart(opal__spin *spin, int64_t now) {
    spin->idle_since = spin->spin_since = now;
}

/* Excludes `time`, which the worker did not spend spinning, from the idle period's spin time. */
static inline void opal__spin_discount(opal__spin *spin, int64_t time) {
    spin->spin_since += time;
}

/* What to do after a poll that found nothing. A wait that may not sleep yields instead. */
opal__spin_step opal__spin_next(opal__spin *spin, int64_t now, bool may_sleep);

/* The worker has yielded between these times. */
void opal__spin_yielded(opal__spin *spin, int64_t before, int64_t after);

/* Call this when another thread has used the worker. That thread may want this core back, so a
 * probe is due. Switches between our own threads say nothing about other processes, so they are not
 * counted. */
void opal__spin_note_own_thread(opal__spin *spin);

/* Adjusts the spin budget after an event has ended a sleep. */
void opal__spin_woken(opal__spin *spin, int64_t now);

#endif
