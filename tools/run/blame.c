#include "tools/run/blame.h"

#include "tools/run/meeting.h"

#include <signal.h>

/*
 * Programs that communicate without libopal report no lost peers. For them, a rank that was already
 * dying of a signal is the likelier cause. SIGABRT and SIGPIPE do not count, since they commonly
 * result from noticing a dead peer.
 */
static bool was_dying(const suspect *rank, int64_t first_seen) {
    return rank->exiting && rank->signal != 0 && rank->signal != SIGABRT &&
           rank->signal != SIGPIPE && rank->ended_at - first_seen <= MEETING_LOSS_WINDOW;
}

static int64_t failure_time(const suspect *rank, int64_t first_seen) {
    int64_t seen = was_dying(rank, first_seen) ? first_seen : rank->ended_at;
    return rank->lost_at < seen && rank->ended_at - rank->lost_at <= MEETING_LOSS_WINDOW
               ? rank->lost_at
               : seen;
}

static bool goes_before(const suspect *a, const suspect *b, int64_t first_seen) {
    int64_t time_a = failure_time(a, first_seen), time_b = failure_time(b, first_seen);
    if (time_a != time_b)
        return time_a < time_b;
    if (was_dying(a, first_seen) != was_dying(b, first_seen))
        return was_dying(a, first_seen);
    return a->order < b->order;
}

/* The last time at which a running rank could exit and still be blamed before `first`, or 0. */
static int64_t last_chance(const suspect *rank, const suspect *first, int64_t first_seen) {
    suspect killed = {.lost_at = rank->lost_at,
                      .ended_at = first_seen + MEETING_LOSS_WINDOW,
                      .order = INT32_MAX,
                      .signal = SIGKILL,
                      .exiting = rank->exiting};
    if (goes_before(&killed, first, first_seen))
        return killed.ended_at;
    if (rank->lost_at >= first_seen)
        return 0;
    killed.ended_at = rank->lost_at + MEETING_LOSS_WINDOW;
    return goes_before(&killed, first, first_seen) ? killed.ended_at : 0;
}

verdict blame_judge(const suspect *ranks, int size) {
    int64_t first_seen = INT64_MAX;
    for (int i = 0; i < size; i++)
        if (ranks[i].failed && ranks[i].ended_at < first_seen)
            first_seen = ranks[i].ended_at;

    verdict result = {.rank = -1};
    for (int i = 0; i < size; i++)
        if (ranks[i].failed &&
            (result.rank < 0 || goes_before(&ranks[i], &ranks[result.rank], first_seen)))
            result.rank = i;

    for (int i = 0; i < size && result.rank >= 0; i++) {
        int64_t until =
            ranks[i].order == 0 ? last_chance(&ranks[i], &ranks[result.rank], first_seen) : 0;
        if (until > result.final_at)
            result.final_at = until;
    }
    return result;
}
