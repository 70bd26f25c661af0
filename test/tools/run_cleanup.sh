# shellcheck shell=bash disable=SC2016
# opal_run passes signals on, and leaves nothing behind however the job ends.
. "$SOURCE/test/job/support.sh"
own_segments

# Each rank starts a child, an orphan in a session of its own that ignores SIGTERM, and a process
# that holds a segment. All four note their ids.
cat >family <<'END'
#!/bin/bash
sleep 600 &
echo $! >>pids
(setsid bash -c 'trap "" TERM; echo $$ >>pids; exec sleep 600' &)
"$RANK" segment pause >>made &
echo $! >>pids
echo $$ >>pids
until [[ -e go ]]; do sleep 0.02; done
exit "$(cat go)"
END
chmod +x family

start() {
    rm -f pids made go
    setsid opal_run -n 2 --grace 100ms ./family 2>err &
    launcher=$!
    eventually line_count_is pids 8
    eventually line_count_is made 2
    ! no_segments || fail "the ranks made no segment"
}

all_gone() {
    local pid
    while read -r pid; do
        [[ ! -e /proc/$pid ]] || return 1
    done <pids
    no_segments
}

ends_with() {
    local status=0
    wait "$launcher" 2>/dev/null || status=$?
    [[ $status == "$1" ]] || fail "opal_run exited $status, not $1: $(cat err)"
}

# By the time that opal_run has exited.
for status in 0 3; do
    start
    echo "$status" >go.new && mv go.new go
    ends_with "$status"
    all_gone || fail "something outlived ranks that exited $status"
done
start
kill -TERM "$launcher"
ends_with 143
all_gone || fail "something outlived a SIGTERM"
start
kill -KILL "$(pgrep -P "$launcher")"
ends_with 137
all_gone || fail "something outlived the keeper"

# Soon after opal_run is killed, alone or with its process group.
for group in "" -; do
    start
    kill -KILL -- "$group$launcher"
    ends_with 137
    eventually all_gone
done

# Signals reach the ranks, which may take their time to end.
cat >handler <<'END'
#!/bin/bash
trap 'echo usr1 >>heard' USR1
trap 'sleep 0.2; echo term >>heard; exit 0' TERM
echo ready >>heard
while :; do sleep 0.02; done
END
chmod +x handler
opal_run -n 2 --grace 60 ./handler 2>err &
launcher=$!
eventually line_count_is heard 2
kill -USR1 "$launcher"
eventually line_count_is heard 4
kill -TERM "$launcher"
ends_with 0
counts heard 2 usr1
counts heard 2 term

# A rank that will not end is killed, and a stopped one is woken to end.
opal_run -n 1 --grace 50ms sh -c 'trap "" TERM; touch deaf; exec sleep 600' 2>err &
launcher=$!
eventually test -e deaf
kill -TERM "$launcher"
ends_with 137
holds err "did not end in time"
expect 124 opal_run -n 1 --timeout 0.2 --grace 1h sh -c 'kill -STOP $$'

# Children that a shell hands over when it execs opal_run are not the job's.
expect 137 bash -c 'sleep 600 & echo $! >bystander; exec opal_run -n 1 sh -c "kill -9 \$PPID"'
kill "$(cat bystander)" || fail "a bystander was killed"

# Ranks that are killed at any moment of joining or talking leave nothing.
mkdir tmp
for delay in 0.001 0.003 0.005 0.008 0.012 0.02 0.05; do
    TMPDIR=$WORK/tmp expect 137 opal_run -n 3 \
        bash -c '(sleep "$0"; kill -9 $$) & exec "$RANK" join talk segment pause' "$delay"
    no_segments || fail "left after ${delay}s: $(ls segments)"
    [[ -z $(ls -A tmp) ]] || fail "left after ${delay}s: $(ls tmp)"
done

# With no launcher to clean up, the next job does.
expect 137 "$RANK" segment kill
! no_segments || fail "the killed process left no segment"
expect 0 "$RANK" join leave
no_segments || fail "a job of one reclaimed nothing"

python3 "$SOURCE/test/tools/terminal.py"
