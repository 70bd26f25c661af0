# shellcheck shell=bash disable=SC2016
# opal_run: its options, what the ranks get, and how a failure is told.
. "$SOURCE/test/job/support.sh"

# The command line.
expect 0 opal_run --help
holds out --keep-going --timeout --bind-to --mca --tag-output --report-bindings
expect 0 opal_run --version
holds out "opal_run (libopal) $(pkg-config --modversion opal)"
refused() {
    expect 1 opal_run "${@:2}"
    holds err "$1"
    [[ ! -e ran ]] || fail "opal_run ${*:2} started a rank"
}
refused "number of ranks is missing" touch ran
refused "program is missing" -n 2
for bad in 0 -1 two 2x "" 99999999999999999999; do
    refused "-n is \"$bad\"" -n "$bad" touch ran
done
refused "give core or none" -n 1 --bind-to socket touch ran
refused "--timeout is \"soon\"" -n 1 --timeout soon touch ran
refused "--timeout is \"\"" -n 1 --timeout "" touch ran
refused "--mca NAME VALUE" -n 1 --mca shmem
refused "as two words" -n 1 --mca shmem=sysv touch ran
refused "--help" -n 1 --frobnicate touch ran
(ulimit -n 64 && refused "raise ulimit -Hn" -n 100 touch ran)

# Each rank has its number, and its arguments as they were typed.
expect 0 opal_run -np 40 sh -c 'echo "$OPAL_RANK/$OPAL_SIZE [$1] [$2]"' - 'a  $b' --help
diff <(sort -n out) <(seq -f '%g/40 [a  $b] [--help]' 0 39) || fail "wrong ranks or arguments"

# It inherits the descriptors, the limits and the signal dispositions, and nothing of ours.
inherited='ls /proc/self/fd; ulimit -n; exec grep "^Sig[BI]" /proc/self/status'
(
    ulimit -Sn 200
    trap '' HUP
    bash -c "$inherited" >direct
    opal_run -n 1 bash -c "$inherited" >launched
    diff direct launched || fail "a rank inherits something else"
)
opal_run -n 2 "$RANK" join talk leave <&- >&- 2>&- || fail "closed streams are in the way"

# The soft limit on descriptors rises with the job's size, up to the hard one, and never falls.
# limit_is LIMIT SOFT HARD RANKS
limit_is() {
    (ulimit -Sn "$2" && ulimit -Hn "$3" && expect 0 opal_run -n "$4" sh -c 'ulimit -Sn; ulimit -Hn')
    [[ $(sort -nu out | xargs) == "$(printf '%s\n' "$1" "$3" | uniq | xargs)" ]] ||
        fail "limits $2 and $3 became $(sort -nu out | xargs)"
}
limit_is 288 32 1000 40
limit_is 200 32 200 40
limit_is 900 900 1000 40
(ulimit -Sn 24 && expect 0 opal_run -n 24 "$RANK" join join talk leave leave)

# With too few for the output's pipes, the job still runs.
limit_is 80 80 80 40
counts err 1 "lines may be torn"
(ulimit -n 64 && expect 0 opal_run -n 40 "$RANK" join leave)
(ulimit -n 104 && expect 0 opal_run -n 40 sh -c 'test -p /dev/stdout -a -f /dev/stderr')
(ulimit -n 80 && refused "raise ulimit -Hn" -n 40 --tag-output touch ran)
(ulimit -n 144 && expect 0 opal_run -n 40 "$RANK" join talk leave && quiet)

# Only rank 0 reads the input.
echo typed | expect 0 opal_run -n 3 sh -c 'echo "$OPAL_RANK:$(cat)"'
diff <(sort out) <(printf '0:typed\n1:\n2:\n') || fail "the input went astray"

# A program that cannot be run is reported once.
expect 127 opal_run -n 200 ./absent
counts err 1 "cannot run ./absent: No such file"
touch plain
expect 126 opal_run -n 3 ./plain
counts err 1 "Permission denied"
cp "$RANK" here
expect 127 opal_run -n 3 here
holds err "write ./here"
mkdir -m 0 locked
PATH=$WORK/locked:$PATH expect 127 opal_run -n 1 absent
holds err "No such file"
rmdir locked
PATH=$WORK:$PATH expect 126 opal_run -n 1 plain
mkdir folder
expect 127 opal_run -n 1 folder
lacks err "write ./folder"
echo '#!/absent/shell' >script
chmod +x script
expect 127 opal_run -n 2 ./script
counts err 1 "./script: the interpreter that it names does not exist"
expect 1 sh -c 'opal_run --help >/dev/full'
holds err "No space left"

# A failure ends the others, and gives its status.
expect 7 opal_run -n 3 sh -c '[ $OPAL_RANK = 1 ] && exit 7; exec sleep 600'
holds err "rank 1 exited with status 7; ending the other ranks"
line_count_is err 1 || fail "more than the cause was told: $(cat err)"
expect 137 opal_run -n 3 sh -c '[ $OPAL_RANK = 2 ] && kill -9 $$; exec sleep 600'
holds err "rank 2 was killed by signal 9 (Killed)"

# --keep-going lets them finish.
expect 5 opal_run -n 3 --keep-going sh -c '[ $OPAL_RANK = 0 ] && exit 5; sleep 0.3; echo finished'
holds err "rank 0 exited with status 5; the others run on"
counts out 2 finished

# --timeout ends a stuck job, and only that.
expect 124 opal_run -n 2 --timeout 100ms sleep 600
holds err "timeout of 0.1s" "2 of 2 ranks"
expect 0 opal_run -n 2 --timeout 200 true
expect 0 opal_run -n 2 --timeout 0 sleep 0.1

# Binding.
allowed() {
    opal_run "$@" grep Cpus_allowed_list /proc/self/status | sort -u
}
everywhere=$(grep Cpus_allowed_list /proc/self/status)
[[ $(allowed -n 2 --bind-to none) == "$everywhere" ]] || fail "--bind-to none binds"
[[ $(allowed -n $(($(nproc) + 1))) == "$everywhere" ]] || fail "too many ranks are bound"
cores=$(allowed -n "$(nproc)" --bind-to core | wc -l)
if (($(nproc) > 2 || $(lscpu --parse=core | grep -v '^#' | sort -u | wc -l) == $(nproc))); then
    ((cores > 1 || $(nproc) == 1)) || fail "--bind-to core puts all ranks in one place"
fi
[[ $(allowed -n 1) == "$everywhere" ]] || fail "a lone rank does not keep all CPUs"
[[ $(allowed -n "$(nproc)" | wc -l) == "$(nproc)" ]] || fail "ranks share a CPU by default"
[[ $(allowed -n $((2 * cores)) --bind-to core | wc -l) == "$cores" ]] || fail "no wrapping round"
last=${everywhere##*[!0-9]}
expect 0 taskset -c "$last" opal_run -n 2 --bind-to core grep Cpus_allowed_list /proc/self/status
counts out 2 $'\t'"$last"

# --report-bindings tells what the ranks find.
for options in "-n 1" "-n 2" "-n 3 --bind-to core" "-n 2 --bind-to none"; do
    # shellcheck disable=SC2086
    expect 0 opal_run $options --report-bindings \
        sh -c 'echo "$OPAL_RANK $(grep Cpus_allowed_list /proc/self/status | cut -f 2)"'
    diff <(sort out) <(sed -E 's/^opal_run: rank (.) .* CPUs /\1 /' err) || fail "$options: a lie"
done
counts err 2 "is not bound"

# --mca reaches the ranks, and beats the environment in any spelling.
OPAL_MCA_SHMEM=mmap expect 0 opal_run -n 2 --mca shmem mmap -mca Shmem posix "$RANK" segment
counts out 2 "segment of posix"
[[ ! -s err ]] || fail "a good setting drew: $(cat err)"
echo "shmem = posix" >tuned.conf
expect 0 opal_run -n 1 --tune tuned.conf "$RANK" segment
holds out "segment of posix"
echo "--mca shmem sysv --mca shmem_sysv_priority 7" >more.conf
expect 0 opal_run -n 1 --tune tuned.conf --tune more.conf sh -c 'cd / && opal_info --all --parsable'
holds out :shmem:value:posix :shmem_sysv_priority:value:7

# A mistake in it is told once, and a bad value starts nothing.
refused shmem_posix_priority -n 3 --mca shmem_posix_priority high touch ran
line_count_is err 1 || fail "a bad value drew: $(cat err)"
refused carrier_pigeon -n 3 --mca transport carrier_pigeon touch ran
line_count_is err 1 || fail "a bad list drew: $(cat err)"
expect 0 opal_run -n 3 --mca shmem_posix_priorty 1 "$RANK" join talk leave
counts err 1 shmem_posix_priorty
holds err shmem_posix_priority
expect 0 opal_run -n 3 --mca shmem ^mmap,posx "$RANK" segment
counts err 1 posx
counts out 3 "segment of posix"
expect 0 opal_run -n 3 --mca shmem_base_hint posx "$RANK" segment
counts err 1 posx
expect 0 opal_run -n 1 --mca shmem_base_hint Posix "$RANK" segment
holds out "segment of posix"

# A wrapped program may have frameworks that opal_run cannot know.
expect 0 opal_run -n 2 --mca codec_zip_level '9 $x' sh -c 'echo "$OPAL_MCA_codec_zip_level"'
counts out 2 '9 $x'
counts err 1 codec_zip_level
