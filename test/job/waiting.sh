# shellcheck shell=bash disable=SC2016
# Every launcher's ranks get the long spin, and a CPU quota takes it away. With OPAL_TEST_LONG set,
# the CPU time is measured too.
. "$SOURCE/test/job/support.sh"

export OPAL_MCA_transport_base_verbose=info OPAL_MCA_transport_tcp_if_include=lo TMPDIR=$WORK
export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 # libpmix keeps memory at exit

# under_quota CPUS COMMAND...: shows the command a cgroup tree, of either version, with that quota.
cat >under_quota <<'END'
#!/bin/sh -e
mount -t tmpfs tmpfs /sys/fs/cgroup
mkdir /sys/fs/cgroup/cpu
echo "${1}00000 100000" >/sys/fs/cgroup/cpu.max
echo "${1}00000" >/sys/fs/cgroup/cpu/cpu.cfs_quota_us
echo 100000 >/sys/fs/cgroup/cpu/cpu.cfs_period_us
shift
exec "$@"
END
chmod +x under_quota
quota=(unshare --mount)
((EUID == 0)) || quota+=(--user --map-root-user)
quota+=(./under_quota)
"${quota[@]}" 1 true 2>/dev/null || skip "this user may not make a mount namespace"

# spins MICROSECONDS RANKS COMMAND...
spins() {
    expect 0 "${@:3}" "$RANK" join idle leave
    counts err "$2" "spins for up to $1 us; $2 ranks of a job are on this machine"
}
spins 8000 1 "${quota[@]}" 4
spins 8000 3 "${quota[@]}" 3 opal_run -n 3
spins 50 3 "${quota[@]}" 2 opal_run -n 3
spins 700 3 "${quota[@]}" 2 opal_run -n 3 --mca transport_base_spin 700us
if have mpirun.openmpi && built job/pmix; then
    spins 8000 3 "${quota[@]}" 3 mpirun.openmpi --allow-run-as-root --oversubscribe -n 3 \
        --mca oob_tcp_if_include lo
else
    skip_part "the spin under mpirun: it or job/pmix is not installed"
fi

[[ ${OPAL_TEST_LONG-} ]] || exit 0

# uses_at_most PERCENT COMMAND...
uses_at_most() {
    expect 0 "${@:2}"
    cat out
    awk -v most="$1" '{ ok = $1 <= most } END { exit !ok }' out || fail "${*:2} used $(cat out)"
}
for transport in sm tcp; do
    uses_at_most 1 opal_run -n 2 --mca transport "self,$transport" "$RANK" join talk wait-3s leave
done

# A real group, with 1.5 CPUs for two ranks.
if [[ -f /sys/fs/cgroup/cgroup.subtree_control ]]; then
    group=/sys/fs/cgroup/libopal-test.$$ limit=cpu.max
else
    group=/sys/fs/cgroup/cpu/libopal-test.$$ limit=cpu.cfs_quota_us
fi
mkdir "$group" || skip "the rest needs a cgroup, which this user may not make"
trap 'rmdir "$group"; rm -rf "$WORK"' EXIT
echo 150000 >"$group/$limit" || skip "the rest needs the cpu controller of cgroups"
uses_at_most 10 sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$group" \
    opal_run -n 2 "$RANK" join talk wait-2ms leave
