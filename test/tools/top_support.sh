# shellcheck shell=bash
# What the tests of opal_top share. They give it process ids, so that it asks only their own workers.
. "$SOURCE/test/support/harness.sh"

export HANG=$BUILD/test/tools/hanging_rank OPAL_MCA_transport=self,sm
declare -A started=()

# Open MPI's mpirun sometimes hangs or crashes after it has ended the ranks, if one was in MPI_Finalize().
end_all() {
    local process deadline=$((SECONDS + 3))
    kill "${started[@]}" 2>/dev/null || true
    for process in "${started[@]}"; do
        while kill -0 "$process" 2>/dev/null; do
            ((SECONDS < deadline)) || kill -KILL "$process" || true
            sleep 0.02
        done
    done
    started=()
}
trap 'end_all; rm -rf "$WORK"' EXIT

# start NAME COMMAND...: runs it in the background until the test ends.
start() {
    "${@:2}" >"$1.log" 2>&1 </dev/null &
    started[$1]=$!
}

# The checks mostly wait, so they run side by side. `all_pass` awaits them.
checks=()
beside() {
    "$@" &
    checks+=($!)
}

all_pass() {
    local check
    for check in "${checks[@]}"; do
        wait "$check" || fail "see above"
    done
}

has_all() {
    local text
    opal_top "${started[$1]}" >"$1.out" || fail "opal_top failed"
    for text in "${@:2}"; do
        grep -qF -- "$text" "$1.out" || return
    done
}

# shows NAME TEXT...: opal_top comes to say all that of a job. Its output is left in NAME.out.
shows() {
    (eventually has_all "$@") || fail "$(head -c 4000 "$1.out" "$1.log")"
}

# times_out TEXT ARGUMENT...: opal_run says that in `err`, once the ranks have had the time to start.
times_out() {
    local seconds
    for seconds in 0.7 4 30; do
        expect 124 opal_run --timeout "$seconds" "${@:2}"
        ! grep -qF -- "$1" err || return 0
    done
    holds err "$1"
}

can_json() {
    [[ $(opal_info --config --parsable) == *json:yes* ]] ||
        { skip_part "--json: Jansson is not built in" && false; }
}
