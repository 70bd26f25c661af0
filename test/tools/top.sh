#!/bin/bash
# opal_top and opal_run --timeout, on jobs that really hang.
. "$SOURCE/test/tools/top_support.sh"
needs python3

expect 0 opal_top --version
holds out "opal_top (libopal)"
expect 1 opal_top --no-such-option
expect 1 opal_top --json --parsable
expect 1 opal_top 12x
holds err '"12x" is no process id'
expect 1 opal_top 2147483647
holds err "there is no process"
expect 0 opal_top $$
holds out "No libopal worker"
! opal_top $$ >/dev/full 2>err || fail "a full disk is no error"

for job in cycle:4 sends:2 tests:2 tags:2 channels:2 handler:2 barrier:4 computing:3 stopped:3 \
    busy:2 phases:2 server:2 twice:2 timed:2 timed_probe:2; do
    start "${job%:*}" opal_run -n "${job#*:}" "$HANG" "${job%:*}"
done

never_alarmed() {
    shows "$1" "2 of 2 ranks"
    for _ in 1 2 3; do
        sleep 0.35 # into the second half of a phase
        has_all "$1"
        lacks "$1.out" eadlock
    done
}
beside shows computing "Ranks 0-1 wait, directly or through others, for rank 2, which is computing"
beside shows twice "Deadlock: ranks 0-1" " elsewhere"
beside never_alarmed busy
beside never_alarmed phases
beside python3 -B "$SOURCE/test/tools/top_terminal.py" "${started[cycle]}" "${started[busy]}"

# opal_run speaks of its own job only, and first.
times_out "Deadlock: ranks 0-1" -n 2 "$HANG" tags
diff - <(head -n 5 err | sed 's/of [0-9.]*s/of Ns/') <<'END' || fail "opal_run said: $(cat err)"
opal_run: Deadlock: ranks 0-1 wait for each other in a cycle.
opal_run:   Rank 0 waits to receive tag 41 from rank 1.
opal_run:   Rank 1 waits to receive tag 1 from rank 0.
opal_run: Rank 0 waits for tag 41 from rank 1, while tag 42 from rank 1 lies unmatched.
opal_run: the timeout of Ns has passed with 2 of 2 ranks running; ending them
END
times_out "Ranks 0-1 are exchanging messages" -n 2 "$HANG" busy
lacks err eadlock
# shellcheck disable=SC2016
times_out "Rank 1 has not called opal_job_join(), in which the others wait" -n 2 \
    sh -c '[ $OPAL_RANK = 0 ] || exec sleep 100; exec "$HANG" late'

shows cycle "Deadlock: ranks 0-3 wait for each other in a cycle" deadlocked "4 of 4 ranks" \
    "Rank 0 waits to receive tag 7 from rank 3"
counts cycle.out 1 "Job run."
shows sends "Deadlock: ranks 0-1" "Rank 1 waits to send tag 9 to rank 0"
shows tests "Probable deadlock: ranks 0-1"
shows timed "Probable deadlock: ranks 0-1"
shows timed_probe "Probable deadlock: ranks 0-1"
shows channels "tag 41 on channel 0 from rank 1, while tag 41 on channel 3 from rank 1 lies unmatched"
shows handler "Rank 1 has no handler for active message 12, which has come from rank 0"
shows barrier Deadlock "Ranks 0-2 are in a barrier (call 1 of a group of 4), while rank 3 waits to"
shows stopped "for rank 2, which is stopped"
shows server "2 of 2 ranks" listening
lacks server.out eadlock
all_pass
lacks computing.out eadlock
counts twice.out 2 "Job run."

# A rank's own id gives its job, and its own details.
expect 0 opal_top "$(cat channels.0.pid)"
holds out "2 of 2 ranks" "UNMATCHED MESSAGE" " WAITED"
counts out 1 "  Process "
counts out 1 "Counters of process $(cat channels.0.pid) (hanging_rank), with worker 0"
counts out 1 "Counters of"

# All of a snapshot is shown, and nothing of a message or an address.
shows tags "lies unmatched"
lacks tags.out " WAITED" COUNTER
holds tags.out --counters
expect 0 opal_top --counters "${started[tags]}"
counts out 2 transport_sm_links_unshared
grep -qE '^  transport_base_bytes_received +23 B$' out || fail "no counter in $(cat out)"
expect 0 opal_top --verbose "${started[tags]}"
counts out 2 " WAITED"
cat out >all
expect 0 opal_top --parsable "${started[tags]}"
lines job:0:worker:0: id:0 state:deadlocked command:hanging_rank ranks:2 request:0:operation:receive \
    request:0:{peer:1,tag:41,awaited:true} unmatched:0:{peer:1,tag:42,length:23}
lines job:0:finding: 0:kind:deadlock 1:kind:mismatch 1:ids:0:0
grep -q '^job:0:worker:0:peer:.*:transport:sm$' out || fail "no transport in $(cat out)"
cat out >>all
if can_json; then
    expect 0 opal_top --json "${started[channels]}"
    cat out >>all
    python3 - <<'END'
import json
everything = json.load(open("out"))
[job] = everything["job"]
first, second = job["worker"]
[peer] = [peer for peer in first["peer"] if peer["id"] == 1]
assert [finding["kind"] for finding in job["finding"]] == ["deadlock", "mismatch"], job
assert first["request"][0]["age_ns"] > 1e8 and peer["waited_ns"] > 1e8, first
assert peer["instance"] == second["instance"] and first["unmatched"][0]["channel"] == 3, job
[context] = [each for each in everything["context"] if each["id"] == first["context"]]
assert {"name": "transport_base_links", "kind": "level", "value": 1} in context["counter"], context
assert context["pid"] == first["pid"] and context["counter_count"] == len(context["counter"])
END
fi
lacks all payload
python3 - <<'END'
import os, re, socket
shown = open("all", "rb").read()
process = open("channels.0.pid").read()
[name] = set(re.findall(rf"@(libopal-top-{os.geteuid()}-{process}-\S*)", open("/proc/net/unix").read()))
with socket.socket(socket.AF_UNIX) as asker:
    asker.connect("\0" + name)
    shown += asker.makefile("rb").read()
assert b"payload" not in shown
secret = dict(each.split(b"=", 1) for each in open(f"/proc/{process}/environ", "rb").read().split(b"\0")
              if b"=" in each)[b"OPAL_JOB"][16:]
assert secret[:12] not in shown
# No run of random bytes of the address may show, but for the instance, which is public.
address = open("channels.0.address", "rb").read().replace(bytes.fromhex(name.split("-")[5])[::-1], b"")
runs = [address[i:i + 8] for i in range(len(address) - 7)]
runs = [run for run in runs if len(set(run)) == 8 and not run.isascii() and 0 not in run]
assert runs
for run in runs + [run[::-1] for run in runs]:
    assert run not in shown and run.hex().encode() not in shown, run
END

# With no process id it shows all. In a network namespace those are only this test's.
end_all
if ! unshare --net --map-root-user true 2>/dev/null; then
    skip_part "all workers: no network namespace can be made"
    exit
fi
# shellcheck disable=SC2016
expect 0 unshare --net --map-root-user bash -c '"$HANG" server & first=$!; "$HANG" server & second=$!
    until [[ $(opal_top | grep -c "^Job singleton") == 2 ]]; do sleep 0.05; done; kill $first $second'
