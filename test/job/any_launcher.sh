# shellcheck shell=bash disable=SC2016
# What a job must do under every launcher. The caller sources the harness first, and sets the array
# `launch` to a command that starts four ranks.
export RANK=$BUILD/test/job/rank

# A wrapper script's way to its rank.
OWN_RANK='${OPAL_RANK:-${PMIX_RANK:-${PMI_ID:-$PMI_RANK}}}'

# ranks STATUS STEP...
ranks() {
    # shellcheck disable=SC2154 # the caller's
    expect "$1" "${launch[@]}" "$RANK" "${@:2}" </dev/null
}

# wrapped STATUS SCRIPT: the script has its rank in $rank.
wrapped() {
    expect "$1" "${launch[@]}" sh -c "rank=$OWN_RANK; $2" </dev/null
}

# job_sizes PROCESSES SIZE COMMAND...: so many ranks find themselves in jobs of that size.
job_sizes() {
    expect 0 "${@:3}" "$RANK" join place talk leave </dev/null
    counts out "$1" " of $2,"
    counts out "$1" "local"
}

# Each rank's place, with the local ranks counted by the machines' names.
# The argument is a script to run first.
check_places() {
    wrapped 0 "${1-true} &&"' "$RANK" join place talk leave >place.$rank && hostname >host.$rank'
    local rank before
    for rank in 0 1 2 3; do
        before=$(sort host.[0-"$rank"] | grep -cxFf "host.$rank")
        holds "place.$rank" "rank $rank of 4, local $((before - 1))"
    done
}

check_joins() {
    check_places
    ranks 0 join talk leave join join talk fork talk leave leave
    OPAL_MCA_transport=self,tcp ranks 0 join send-join talk leave leave

    # A join waits for the last rank.
    rm -f late
    wrapped 0 '[ $rank != 3 ] || { sleep 0.4; touch late; }; "$RANK" join leave && test -e late'

    # A program that a rank starts takes no place in the job, and is told how to run alone.
    ranks 0 join helper talk join talk leave leave
    holds err "rank 0 is process" job_singleton_ignore_launcher
    holds out "rank 0 of 1"
}

# The ranks' programs end at different times, so that some join while others have yet to exit.
check_programs_in_turn() {
    local rounds=1
    [[ ! ${OPAL_TEST_LONG-} ]] || rounds=20 # a launcher's races show in one round of several
    while ((rounds--)); do
        check_places 'for _ in 1 2 3 4 5; do "$RANK" join talk leave join talk leave || exit; done'
    done

    # What one program leaves behind neither takes the rank, nor keeps the next from holding it.
    rm -f "done"
    wrapped 0 '"$RANK" join background barrier leave && until [ -e done ]; do sleep 0.02; done &&
        "$RANK" join talk leave'
    holds behind "no longer descends" job_singleton_ignore_launcher
    rm "done"
    wrapped 0 '"$RANK" join daemon leave && "$RANK" join helper barrier leave && touch done'
}

# check_abort STATUS [THE LAUNCHER'S]
check_abort() {
    local step
    for step in abort-last abort-all abort-thread; do
        STATUS=$1 ranks "${2-$1}" join talk "$step" leave
        cat out err >both
        counts both 1 "aborted the job with status $1: 100% %s\\nbad input"
        holds both "last words"
    done
}

# For a `launch` of three ranks, of which rank 1 is alone on its machine.
check_early_leaver() {
    rm -f left probed
    wrapped 0 '"$RANK" join early-leaver leave && touch left'
    holds out "rank 1 has gone"
}
