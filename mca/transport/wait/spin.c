#include "mca/transport/wait/spin.h"

#include "opal/util/os.h"

#include <opal/declare.h>

enum {
    /* Also how long a wait spins before it probes, or sleeps beside a hog. */
    PROBE_GAP_LEAST = 8000,
    PROBE_GAP_MOST = 1000000,
    YIELD_COST = 1000,     /* the most that one yield counts against the spin budget */
    YIELD_HOGGED = 600000, /* a longer yield has cost a scheduler slice */
    /* A shorter wait may only reflect the time that a peer takes to wake. */
    IN_VAIN_LEAST = 1000000,
    HOGGED_MOST = 1000000000,
    /* How long a crowd is assumed to persist, since its other members may only be asleep. The brief
     * value applies if the job has enough CPUs, because the scheduler will soon spread the ranks
     * over them. */
    CROWD_MEMORY = 50000000,
    CROWD_MEMORY_BRIEF = 1000000
};

/* How many yields pass between two counts of the context switches. A crowd takes the core in at
 * least a quarter of the yields; a daemon that happens to run does not. */
enum { TRIAL_YIELDS = 16, CROWD_YIELDS = 64, CROWD_SHARE = 4 };

static int64_t clamp(int64_t value, int64_t least, int64_t most) {
    return value < least ? least : value > most ? most : value;
}

void opal__spin_init(opal__spin *spin, int64_t setting, int local_ranks) {
    *spin = (opal__spin){.local_ranks = local_ranks, .probe_gap = PROBE_GAP_LEAST};
    opal__spin_set(spin, setting);
}

void opal__spin_set(opal__spin *spin, int64_t setting) {
    spin->least = spin->brief = spin->most = setting;
    if (setting == OPAL_AUTO) {
        spin->least = spin->local_ranks ? OPAL__SPIN_SHORT : OPAL__SPIN_SHORT / 4;
        spin->brief = OPAL__SPIN_SHORT;
        spin->most = spin->local_ranks ? OPAL__SPIN_LONG : OPAL__SPIN_SHORT;
    }
    if (spin->cpus_counted)
        opal__spin_count_cpus(spin);
}

/* A CPU set smaller than the job does not prove oversubscription, since each rank may be bound to
 * its own core. A smaller CPU quota does, and no probe would detect it, because the cores are
 * idle. */
void opal__spin_count_cpus(opal__spin *spin) {
    spin->cpus_counted = true;
    spin->may_be_outnumbered = !spin->local_ranks || opal__os_cpus() < spin->local_ranks;
    if (spin->most > spin->brief && opal__os_cpu_quota() < spin->local_ranks)
        spin->most = spin->brief;
    spin->budget = spin->most;
}

opal__spin_step opal__spin_next(opal__spin *spin, int64_t now, bool may_sleep) {
    int64_t spun = now - spin->spin_since;
    int64_t budget = now < spin->crowded_until ? spin->brief : spin->budget;
    bool hogged = now < spin->hogged_until;
    if (spun >= budget || (hogged && spun >= PROBE_GAP_LEAST))
        return may_sleep ? OPAL__SLEEP : OPAL__YIELD;
    if (opal__spin_is_yielding(spin))
        return OPAL__YIELD;
    return !hogged && spun >= PROBE_GAP_LEAST && now >= spin->next_probe ? OPAL__YIELD : OPAL__POLL;
}

/* The kernel counts switches for each thread, and several threads may wait on one worker. */
static _Thread_local struct {
    bool counted;
    long switches;
    int yields; /* since `switches` was read */
} this_thread;

/* How often this thread has been switched out since its last call; 0 the first time. */
static long count_switches(void) {
    long now = opal__os_preemptions(), since = this_thread.counted ? now - this_thread.switches : 0;
    this_thread.counted = true;
    this_thread.switches = now;
    this_thread.yields = 0;
    return since;
}

/* Stops yielding for a while after a yield that lost the core for long. A single long yield may
 * only be another process starting up, so the pause starts short and grows with each long yield
 * that follows soon after. */
static void note_hog(opal__spin *spin, int64_t before, int64_t after) {
    int64_t took = after - before;
    bool again = before - spin->hogged_until < 2 * took;
    spin->hogged_span = clamp(again ? 8 * spin->hogged_span : 0, took, HOGGED_MOST);
    spin->hogged_until = after + spin->hogged_span;
    spin->yields_left = 0;
    spin->probe_gap = PROBE_GAP_LEAST;
}

static void end_probe(opal__spin *spin, int64_t now) {
    if (count_switches())
        spin->yields_left = TRIAL_YIELDS;
    spin->probe_gap = clamp(2 * spin->probe_gap, PROBE_GAP_LEAST, PROBE_GAP_MOST);
    spin->next_probe = now + spin->probe_gap;
}

static void end_yields(opal__spin *spin, int64_t now) {
    int yields = this_thread.yields;
    if (count_switches() * CROWD_SHARE >= yields) {
        spin->crowded_until = now + (spin->may_be_outnumbered ? CROWD_MEMORY : CROWD_MEMORY_BRIEF);
        spin->probe_gap = PROBE_GAP_LEAST;
    }
    spin->yields_left = now < spin->crowded_until ? CROWD_YIELDS : 0;
}

void opal__spin_yielded(opal__spin *spin, int64_t before, int64_t after) {
    int64_t took = after - before;
    if (took > YIELD_COST)
        opal__spin_discount(spin, took - YIELD_COST);
    this_thread.yields++;
    /* If there was no context switch, an interrupt or the hypervisor caused the long yield. */
    if (took >= YIELD_HOGGED && count_switches())
        note_hog(spin, before, after);
    else if (!opal__spin_is_yielding(spin))
        end_probe(spin, after);
    else if (--spin->yields_left == 0)
        end_yields(spin, after);
}

void opal__spin_note_own_thread(opal__spin *spin) {
    spin->next_probe = 0;
    spin->probe_gap = PROBE_GAP_LEAST;
    this_thread.counted = false;
}

/* A wait that outlasts the longest spin has wasted its spinning, so the budget is halved. One sleep
 * that the longest spin would have avoided restores the full budget. */
void opal__spin_woken(opal__spin *spin, int64_t now) {
    int64_t idle = now - spin->idle_since;
    bool in_vain = idle > spin->most && idle > IN_VAIN_LEAST;
    spin->budget = in_vain ? clamp(spin->budget / 2, spin->least, spin->most) : spin->most;
}
