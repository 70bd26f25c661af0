# shellcheck shell=bash disable=SC2016
# opal_run keeps the ranks' lines whole, loses nothing, and ends a job whose reader is stuck.
. "$SOURCE/test/job/support.sh"

# The cases that wait for seconds run beside the others.
python3 "$SOURCE/test/tools/stuck_reader.py" &
slow=($!)
beside() {
    mkdir "$1"
    (cd "$1" && "$1") &
    slow+=($!)
}

# cut_at SIZE: a line of `text` that a buffer has cut waits for its rest, however long that takes.
cut_at() {
    export CUT=$1
    expect 0 opal_run -n 2 sh -c '
        if [ $OPAL_RANK = 0 ]; then
            dd if=text bs=$CUT count=1; touch cut
            until [ -e over ]; do sleep 0.1; done; tail -c +$((CUT + 1)) text
        else
            until [ -e cut ]; do sleep 0.1; done; sleep 3.5; echo "line of rank 1"; sleep 0.2; touch over
        fi'
    cmp <(sort out) <(echo "line of rank 1" | sort - text) || fail "a line cut at $CUT is torn"
}
cut_by_stdio() {
    seq -f "line %06g of rank 0" 500 >text
    cut_at 4096
}
cut_by_python() {
    seq -f "line %06g of rank 0" 500 >text
    cut_at 8177
}
cut_long_line() {
    seq -s ' ' 40000 >text
    cut_at 204800
}
beside cut_by_stdio
beside cut_by_python
beside cut_long_line

# A prompt appears, and does not keep the other ranks' lines back for ever.
prompt() {
    expect 0 opal_run -n 2 sh -c '
        if [ $OPAL_RANK = 0 ]; then
            printf "name? "; until grep -q meanwhile out; do sleep 0.1; done; echo thanks
        else
            until grep -q name out; do sleep 0.1; done; echo meanwhile
        fi'
    diff out <(printf 'name? \nmeanwhile\nthanks\n') || fail "wrong output around a prompt"
}
beside prompt

# A prompt appears after much text too.
late_prompt() {
    { seq 2000 && printf "name? "; } >text
    touch out
    # shellcheck disable=SC2094
    { eventually grep -q name out && echo Ada; } |
        opal_run -n 2 sh -c '[ $OPAL_RANK = 1 ] || { cat text; read -r name; }' | cat >out
}
beside late_prompt

# A rank that leaves its line open across each step's barrier holds the others up only once.
open_in_a_loop() {
    expect 0 opal_run -n 2 sh -c '
        await() { until "$@"; do sleep 0.05; done; }
        if [ $OPAL_RANK = 0 ]; then
            printf "first... "; await grep -q meanwhile out; echo done
            printf "second... "; sleep 0.2; touch begun; await test -e flooded; echo done
        else
            await grep -q first out; echo meanwhile; await test -e begun; seq 30000; touch flooded
        fi'
    lines "" "second... done"
}
beside open_in_a_loop

# whole COUNT: `out` has so many lines from each of four ranks, and each repeats only its number.
whole() {
    diff <(tr -s 0-3 <out | sort | uniq -c | xargs) <(echo "$1 0 $1 1 $1 2 $1 3") ||
        fail "torn lines"
}
cat >writer <<'END'
#!/usr/bin/env python3
"""writer LINES LENGTH PIECE: writes in pieces that have nothing to do with the lines."""
import os, sys
lines, length, piece = map(int, sys.argv[1:])
text = (os.environ["OPAL_RANK"].encode() * length + b"\n") * lines
for at in range(0, len(text), piece):
    os.write(1, text[at:at + piece])
    os.sched_yield()
END
chmod +x writer
for shape in "5000 40 4096" "200 40 7" "2 5000000 50000"; do
    read -r count length piece <<<"$shape"
    expect 0 opal_run -n 4 ./writer "$count" "$length" "$piece"
    whole "$count"
    opal_run -n 4 ./writer "$count" "$length" "$piece" | cat >out
    whole "$count"
    (($(wc -c <out) == 4 * count * (length + 1))) || fail "bytes were lost"
done
opal_run -n 4 sh -c './writer 3 300000 999 >&$((1 + OPAL_RANK % 2))' >out 2>&1
whole 3
expect 0 opal_run -n 4 sh -c 'printf $OPAL_RANK; sleep 0.2; echo $OPAL_RANK'
whole 1

# In one file, a rank's output and errors keep their order. Else they stay apart.
both='for i in $(seq 200); do echo "$OPAL_RANK out $i"; echo "$OPAL_RANK err $i" >&2; done'
opal_run -n 2 sh -c "$both" >out 2>&1
diff <(grep ^1 out) <(OPAL_RANK=1 sh -c "$both" 2>&1) || fail "a rank's order is not kept"
expect 0 opal_run -n 2 sh -c "$both"
counts out 400 out
counts err 400 err

# A rank's last words come out, and before the message about it.
expect 137 opal_run -n 2 sh -c \
    '[ $OPAL_RANK = 0 ] && exec sleep 600; seq 30000; printf last; printf words >&2; kill -9 $$'
cmp out <(seq 30000 && printf last) || fail "a dying rank's output is lost"
[[ $(cat err) == $'words\nopal_run: rank 1 was killed'* ]] || fail "wrong order: $(cat err)"

# The lines that the job's end cuts short stay apart.
expect 0 opal_run -n 3 sh -c 'printf "whole\ncut"; sleep 0.2'
diff <(sort out | uniq -c | xargs) <(echo 3 cut 3 whole) || fail "last lines are joined"

# Binary output gains and loses nothing.
head -c 3000000 /dev/urandom >binary
opal_run -n 3 sh -c '[ $OPAL_RANK != 1 ] || cat binary' | cmp - binary
expect 0 opal_run -n 3 cat binary
(($(wc -c <out) == 9000000)) || fail "binary output has changed its size"
expect 0 opal_run -n 3 printf abc
cmp out <(printf abcabcabc)
expect 0 opal_run -n 3 sh -c 'sleep 0.$OPAL_RANK; printf "\001\n\002"'
(($(wc -c <out) == 9)) || fail "binary output without a NUL has changed its size"
expect 0 opal_run -n 3 sh -c 'for i in $(seq 100); do printf "\000%s\n%s" $OPAL_RANK $OPAL_RANK; done'
(($(od -An -v -w4 -tx1 out | sort -u | wc -l) == 3)) || fail "binary records are torn"

# Tags.
expect 0 opal_run -n 11 --tag-output sh -c 'printf "a\n\nb"; sleep 0.1; echo c; echo d >&2'
diff <(grep -F '[10]' out) <(printf '[10] a\n[10] \n[10] bc\n') || fail "wrong tags"
line_count_is out 33 || fail "wrong tagged lines: $(cat out)"
counts err 11 "] d"
expect 0 opal_run -n 2 --tag-output printf unfinished
diff <(sort out) <(printf '[%d] unfinished\n' 0 1) || fail "unfinished lines are joined"
expect 0 opal_run -n 1 --tag-output ./writer 2 300000 999
diff <(tr -s 0 <out) <(printf '[0] 0\n[0] 0\n') || fail "a long line has more than one tag"

# Forwarding does not take the huge stack that is meant for the ranks. Sanitizers cannot run so.
(
    if { ulimit -s 4000000 -v 3000000 && opal_run --version; } &>/dev/null; then
        expect 0 opal_run -n 2 true
    fi
)

# What needs no forwarding gets none.
opal_run -n 2 sh -c 'test /dev/stdout -ef /dev/null' >/dev/null || fail "/dev/null is forwarded"
expect 0 opal_run -n 1 sh -c 'test /dev/stdout -ef out'

# A reader that leaves ends the writers, and a write that fails ends the job.
expect 141 env --default-signal=PIPE bash -o pipefail -c 'opal_run -n 2 yes | head -n 1'
holds err "was killed by signal 13"
for command in yes "echo once"; do
    expect 1 sh -c "opal_run -n 2 $command >/dev/full"
    diff err - <<<"opal_run: cannot write the ranks' standard output: No space left on device"
done
expect 1 sh -c 'opal_run -n 2 sh -c "echo once >&2" 2>/dev/full'

for pid in "${slow[@]}"; do
    wait "$pid"
done
