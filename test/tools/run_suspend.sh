# shellcheck shell=bash disable=SC2016
# Suspending and resuming opal_run does the same to the job.
. "$SOURCE/test/job/support.sh"

# Each rank ignores SIGTSTP, and has a child in a session of its own.
cat >family <<'END'
#!/bin/bash
trap '' TSTP
setsid sleep 600 &
printf '%s\n' $! $$ >>pids
read -r <go
END
chmod +x family
mkfifo go

# start [OPTION]...: in a session of its own, and with the signals that a caller may have ignored.
start() {
    rm -f pids
    setsid env --default-signal=TSTP,TTIN,TTOU opal_run -n 2 "$@" ./family 2>err &
    launcher=$!
    trap 'kill -KILL "$launcher" 2>/dev/null || true; rm -rf "$WORK"' EXIT
    eventually line_count_is pids 4
}

# stopped COUNT: so many of opal_run and the job's four processes are stopped.
stopped() {
    [[ $(ps -o stat= -p "$launcher,$(paste -sd , pids)" | grep -c ^T) == "$1" ]]
}

all_gone() {
    ! ps -p "$(paste -sd , pids)" >/dev/null
}

ends_with() {
    local status=0
    wait "$launcher" 2>/dev/null || status=$?
    [[ $status == "$1" ]] || fail "opal_run exited $status, not $1: $(cat err)"
}

# With setsid before the ranks too, opal_run's process group is an orphaned one.
for wrapper in env setsid; do
    start "$wrapper"
    for signal in TSTP TTIN TTOU; do
        kill -"$signal" "$launcher"
        eventually stopped 5
        kill -CONT "$launcher"
        eventually stopped 0
    done
    # A SIGCONT that follows at once is not lost: the launcher lives to pass on the SIGTERM.
    kill -TSTP "$launcher"
    sleep 0.01
    kill -CONT "$launcher"
    kill -TERM "$launcher"
    ends_with 143
done

# Suspended time does not count towards the timeout, and the rest does.
start --timeout 2
kill -TSTP "$launcher"
eventually stopped 5
sleep 2.1
stopped 5 || fail "the timeout has ended a suspended job"
kill -CONT "$launcher"
eventually stopped 0
[[ ! -s err ]] || fail "the timeout has counted the suspension: $(cat err)"
ends_with 124

# A suspended job does not outlive opal_run.
start
kill -TSTP "$launcher"
eventually stopped 5
kill -KILL "$launcher"
ends_with 137
eventually all_gone
