#!/bin/bash
# A deadlock of 600 real ranks is explained in a few lines, and soon.
. "$SOURCE/test/tools/top_support.sh"
ring=("Deadlock: ranks 0-599 wait for each other in a cycle"
    "Ranks 0-599 each wait to receive tag 7 from the previous rank")

start crowd opal_run -n 600 "$HANG" cycle
shows crowd "${ring[@]}"
(
    ulimit -n 32
    shows crowd "${ring[@]}"
)
before=$SECONDS
has_all crowd "${ring[@]}" || fail "the deadlock is not found again"
((SECONDS - before <= 3)) || fail "opal_top took $((SECONDS - before)) s"
end_all

times_out "${ring[0]}" -n 600 "$HANG" cycle
holds err "${ring[1]}"
counts err 1 "Deadlock"
(($(grep -c ^opal_run: err) <= 4)) || fail "too many lines: $(head err)"
