#!/bin/bash
# Segments as a user meets them: the example, opal_info --segments, and jobs in a tight container.
if [[ ${1-} != inside ]] && unshare --map-root-user --mount --ipc true 2>/dev/null; then
    exec unshare --map-root-user --mount --ipc bash "$0" inside
fi
# shellcheck source=test/support/harness.sh
. "$SOURCE/test/support/harness.sh"
if [[ ${1-} != inside ]] || ! mount -t tmpfs -o size=1m tmpfs /dev/shm; then
    skip "it needs user, mount and IPC namespaces"
fi

mkdir tmp
export OPAL_MCA_transport=self,sm TMPDIR=$WORK/tmp

nothing_is_left() {
    local left
    left=$(find /dev/shm "$TMPDIR" -mindepth 1; tail -n +2 /proc/sysvipc/shm)
    [[ -z $left ]] || fail "$1 left behind: $left"
}

compile segment "$SOURCE/examples/segment.c"
compile maker "$SOURCE/test/tools/segment_maker.c"

expect 0 opal_info --segments
holds out "There are none."

head -c 1M /dev/zero >/dev/shm/filler
expect 0 opal_info --explain shmem --parsable
holds out "mca:shmem:sysv:verdict:selected" "its query lowered it" "/dev/shm"
rm /dev/shm/filler

for component in mmap posix sysv; do
    OPAL_MCA_shmem=$component expect 0 ./segment put greeting "hello, $component"
    expect 0 ./segment attach "$(cat out)"
    holds out "hello, $component"
    OPAL_MCA_shmem=$component expect 0 ./maker heap

    expect 0 opal_info --segments --clean --parsable
    holds out "orphans_removed:0" ":component:$component" ":kind:persistent" ":name:greeting" \
        ":user:0" ":orphan:false" ":name:heap" ":size:65536" ":heap:blocks:3" ":heap:roots:0"
    lacks out problem
    expect 0 opal_info --segments
    holds out "persistent, named greeting" "64 KiB" "user 0" "blocks: 3"

    expect 0 ./segment get greeting
    holds out "hello, $component"
    expect 0 ./segment remove greeting
    expect 0 ./segment remove heap
    expect 1 ./segment get greeting
    holds err 'no persistent segment "greeting"'
    nothing_is_left "the example over $component"
done

# A segment whose label was overwritten is listed with its problem, and can be removed.
OPAL_MCA_shmem=mmap expect 0 ./maker heap
dd if=/dev/zero of="$(find /dev/shm -type f)" bs=64 count=1 conv=notrunc status=none
expect 0 opal_info --segments --parsable
holds out :name:heap :problem:
expect 0 ./segment remove heap
nothing_is_left "removing a damaged segment"

for component in mmap posix; do
    OPAL_MCA_shmem=$component expect 0 ./maker orphan
    for _ in 1 2; do # listing removes nothing
        expect 0 opal_info --segments
        holds out "$component" "an orphan" "--clean"
    done
    expect 0 opal_info --segments --clean
    holds out "Removed 1 orphan." "There are none."
    nothing_is_left "--clean"

    OPAL_MCA_shmem=$component expect 0 opal_run -n 2 ./maker orphan
    nothing_is_left "a job over $component"
done

for components in mmap,posix,sysv mmap posix sysv; do
    expect 0 opal_run -n 2 --mca shmem $components opal_bench --parsable --scale 1000
    nothing_is_left "a job with 1 MiB of /dev/shm, over $components,"
done

# Ranks are killed at moments from their start into their traffic.
for component in mmap posix sysv; do
    for milliseconds in 001 002 003 004 006 009 015 040 150; do
        status=0
        timeout 300 opal_run -n 2 --mca shmem_base_hint $component \
            timeout --foreground --signal=KILL "0.$milliseconds" opal_bench >out 2>err || status=$?
        # A rank may notice its peer's death, and fail, before its own.
        ((status == 137 || status == 1)) || fail "the killed job exited $status: $(cat err)"
        nothing_is_left "a job over $component, killed after 0.$milliseconds s,"
    done
done

# What a process under another launcher has left goes when the next job starts.
expect 0 ./maker orphan
[[ -n $(ls -A /dev/shm) ]] || fail "no orphan was made"
expect 0 ./maker join
nothing_is_left "a process that was killed before a job"
