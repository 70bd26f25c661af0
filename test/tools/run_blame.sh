# shellcheck shell=bash disable=SC2016
# opal_run blames the rank that failed first, and obeys opal_job_abort().
. "$SOURCE/test/job/support.sh"

export FAILING=$BUILD/test/tools/failing_rank
ulimit -c 0

# blames STATUS MESSAGE ARGUMENT...: that is all that opal_run says.
blames() {
    expect "$1" opal_run "${@:3}"
    holds err "opal_run: $2"
    counts err 1 opal_run:
}

for transport in sm tcp; do
    for _ in {1..5}; do
        launch=(-n 4 --mca transport "self,$transport" "$FAILING")
        blames 3 "rank 1 exited with status 3" "${launch[@]}" exit:3 exit:70
        blames 3 "rank 1 exited with status 3" "${launch[@]}" exit:3 raise:6
        blames 3 "rank 1 exited with status 3" "${launch[@]}" exit:3 raise:9
        blames 137 "rank 1 was killed by signal 9" "${launch[@]}" raise:9 exit:70
    done
done

# The cause ends long after those who noticed: it cleans up, or its wrapper does.
blames 3 "rank 1 exited with status 3" -n 3 "$FAILING" linger:3 exit:70
blames 3 "rank 1 exited with status 3" -n 3 \
    sh -c '"$FAILING" exit:3 exit:70; status=$?; [ $status = 70 ] || sleep 0.3; exit $status'
expect 3 opal_run -n 3 --keep-going "$FAILING" linger:3 exit:70
[[ $(head -n 1 err) == *"rank 1 exited with status 3"* ]] || fail "not the cause first: $(cat err)"
counts err 2 "exited with status 70"

# A rank that is missed but ends well, or not in time, is not the cause.
blames 70 "rank 0 exited with status 70" -n 2 "$FAILING" linger:0 exit:70
blames 70 "rank 0 exited with status 70; ending" -n 2 "$FAILING" pause:0 exit:70

# A signal cuts the wait short, and the rank that it kills is not the cause.
blames 70 "rank 0 exited with status 70" -n 2 bash -c '
    [ $OPAL_RANK = 0 ] && { echo $$ >noticer; exec "$FAILING" exit:0 exit:70; }
    "$FAILING" exit:0 exit:70
    while [ -e "/proc/$(cat noticer)" ]; do sleep 0.02; done
    kill -TERM $(ps -o ppid= $PPID); exec sleep 600'

# With channels of their own, ranks report nothing. One that dies of noticing is still second.
mkfifo channel
blames 3 "rank 1 exited with status 3" -n 2 bash -c '
    [ $OPAL_RANK = 1 ] && { exec 3>channel; exit 3; }
    read -r <channel; sleep 0.02; kill -ABRT $$'

# An abort ends the job with its status, whatever the other ranks make of it.
export REASON="no more coal"
for option in --bind-to=none --keep-going; do
    for reaction in exit:70 raise:9 abort:71 pause:0; do
        blames 9 "rank 1 aborted the job with status 9: $REASON" \
            -n 3 "$option" "$FAILING" abort:9 "$reaction"
    done
    REASON='' expect 0 opal_run -n 3 "$option" sh -c '"$FAILING" abort:0 exit:70; sleep 600'
    diff err - <<<"opal_run: rank 1 aborted the job with status 0"
done

# A failure before the abort keeps the blame, unless the job was meant to survive it.
for cause in exit:3 linger:3; do
    expect 3 opal_run -n 3 "$FAILING" "$cause" abort:9
    [[ $(head -n 1 err) == *"rank 1 exited with status 3"* ]] || fail "not the cause: $(cat err)"
    counts err 1 "$REASON"
done
expect 9 opal_run -n 3 --keep-going "$FAILING" exit:3 abort:9
counts err 1 "$REASON"
